"""A small job in several formats, with every kind of record that a store has to keep.

Run as a script, it writes the job's store to the folder given.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from support import ROOT, START_US, Log, run
from test_darshan import heatmap_record, mpiio, posix, save, traced

CLOCK_US = 50_000


def write_job(folder):
    """Two ranks on hosts whose clocks differ. In each of two epochs a worker reads 4,096 bytes for each."""
    for rank in range(2):
        clock, host = rank * CLOCK_US, f"node{rank}"
        main, worker = Log(10, host, clock=clock), Log(11, host, ppid=10, clock=clock)
        for epoch in range(2):
            start, path = 1000 * epoch, f"/data/{rank}-{epoch}.npz"
            worker.io("open", path, start + 1, 9, ret=3)
            worker.io("pread", path, start + 10, 200, ret=4096, offset=512)
            worker.io("stat", "/missing", start + 220, 5, ret=-1)
            main.event("fetch.iter", "dataloader", start, 300, step=7)
            main.event("compute", "compute", start + 300, 600, source="train.py:12", note='a "b"')
            main.event("epoch", "pipeline", start, 1000, epoch=epoch)
        main.record("memory", "sys", "C", {"value": 1.5}, ts=START_US + clock + 5)
        main.record("write", "POSIX", 3, {"dft_cnt": 3, "dur_sum": 30, "ret_sum": 100}, ts=START_US + clock)
        main.save(folder)
        worker.save(folder, end=False)
    return folder


def write_other_formats(folder):
    shutil.copytree(ROOT / "crates/formats/tests/fixtures/otf2", folder)
    modules = {"posix": [posix()], "mpiio": [mpiio(3, 4)], "dxt": [traced(0, 1, 2)]}
    save(folder / "app.darshan", heatmap=[heatmap_record(2, 0, 10.0, [4096, 4096])], **modules)
    kernel = {"ph": "X", "cat": "kernel", "name": "gemm", "pid": 0, "tid": 7, "ts": 10, "dur": 5, "args": {"stream": 7}}
    marker = {"ph": "i", "cat": "app", "name": "ready", "pid": 1, "tid": 1, "ts": 3}
    (folder / "gpu.json").write_text(json.dumps({"traceEvents": [kernel, marker]}))
    return folder


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for name, write in [("training", write_job), ("formats", write_other_formats)]:
            write(Path(scratch, name))
            run("export", name, "--to=parquet", "-o", target / f"{name}.store", cwd=scratch)
