"""A program written for pydftracer, with only its import line changed. Usage: marked.py [LOG_FILE]"""

import contextlib
import multiprocessing
import subprocess
import sys

from pydft_analyzer.tracer import ai, dft_fn, dftracer

log = dft_fn("reader")


class Reader:
    @log.log_init
    def __init__(self, epoch):
        self.epoch = epoch

    @log.log
    def read(self, step, image_idx=5):
        log.update(image_size=1000, args={"kind": 'a "b"'})
        with open("input", "rb") as file:
            return len(file.read())

    @log.log_static
    @staticmethod
    def fail():
        raise KeyError


@ai.data.item
def work(_):
    with open("input", "rb") as file:
        return len(file.read())


def main():
    tracer = dftracer.initialize_log(logfile=sys.argv[1], data_dir=None, process_id=-1) if sys.argv[1:] else None
    with open("input", "wb") as file:
        file.write(bytes(1000))
    for epoch in ai.pipeline.epoch.iter(range(2)):
        ai.update(epoch=epoch)
        reader = Reader(epoch)
        for step in log.iter(range(3)):
            with ai.compute.forward, dft_fn("app", name="block", step=step, epoch=epoch):
                reader.read(step)
    with contextlib.suppress(KeyError):
        Reader.fail()

    import sqlite3  # Loaded only now, with a library of its own.

    with sqlite3.connect("db") as database:
        database.execute("pragma journal_mode = off")
        database.execute("create table t(a)")
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            pool.map(work, range(2))
    subprocess.run(["/bin/cat", "input"], env={}, stdout=subprocess.DEVNULL, check=True)
    if tracer:
        tracer.finalize()


if __name__ == "__main__":
    main()
