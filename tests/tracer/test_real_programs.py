"""Real programs behave the same traced and untraced, and their traced bytes agree with `strace`."""

import collections
import os
import random
import re
import shutil
import sys

import pytest
from tracing import PROGRAMS, Trace, program, record, require, run

GIT = "git -c user.name=a -c user.email=a@example.com -c gc.auto=0"
SQL = (
    "create table t(a, b); insert into t select value, hex(value) from generate_series(1, 20000); select sum(a) from t"
)
FIO = "--thread --numjobs=3 --size=1m --rw=randrw --verify=crc32c --output=/dev/null"

# Each job is a shell command, with the files whose contents or names differ from run to run.
JOBS = {
    "cp": ("cp --reflink=never tree/big copy && cp -r tree tree2", None),
    "tar": ("tar --mtime=@0 --sort=name -cf a.tar tree && mkdir out && tar -xf a.tar -C out", None),
    "dd": ("dd if=tree/big of=copy bs=3000 skip=2 status=none", None),
    "gzip": ("gzip -n -k tree/big && gzip -dc tree/big.gz > copy", None),
    "sort": ("sort -o sorted tree/lines && sort -r < tree/lines > reversed", None),
    "git": (f"cd tree && {GIT} init -q && {GIT} add . && {GIT} commit -qm m && {GIT} ls-tree HEAD", r"\.git/"),
    "sqlite3": (f"sqlite3 db '{SQL}'", None),
    "make": ("make -s -C tree -j2 && tree/main", None),
    "fio": (f"fio --name=sync --ioengine=sync {FIO} && fio --name=vector --ioengine=pvsync {FIO}", r"sync|vector"),
    "h5py": (f"{sys.executable} {PROGRAMS}/arrays.py", None),
}

CALL = re.compile(r"(\w+)\((.*)\) += (\d+)$")
SIDES = {
    **dict.fromkeys(["read", "pread64", "readv", "preadv", "preadv2"], ("read",)),
    **dict.fromkeys(["write", "pwrite64", "writev", "pwritev", "pwritev2"], ("write",)),
    "copy_file_range": ("read", "write"),
    "sendfile": ("write", "read"),
}


def prepare(folder):
    shutil.rmtree(folder)
    tree, numbers = folder / "tree", random.Random(7)
    tree.mkdir(parents=True)
    (tree / "big").write_bytes(numbers.randbytes(300_000) + b"x" * 700_000)
    (tree / "lines").write_text("".join(f"{numbers.random()}\n" for _ in range(5000)))
    (tree / "main.c").write_text('#include <stdio.h>\nint part(void);\nint main(void) { printf("%d\\n", part()); }\n')
    (tree / "part.c").write_text("int part(void) { return 7; }\n")
    (tree / "Makefile").write_text("main: main.o part.o\n")


def contents(folder, varying):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {
        path: path.read_bytes() for path in files if not (varying and re.search(varying, str(path.relative_to(folder))))
    }


def straced_bytes(logs, folder):
    totals = collections.Counter()
    for line in (line for log in logs.iterdir() for line in log.read_text().splitlines()):
        if call := CALL.match(line):
            for side, file in zip(SIDES[call[1]], re.findall(r"\d+<([^>]*)>", call[2]), strict=False):
                if file.startswith(f"{folder}/") and int(call[3]):
                    totals[file, side] += int(call[3])
    return totals


@pytest.mark.parametrize("name", JOBS)
def test_behaves_the_same_and_agrees_with_strace(name, data, traces, tmp_path):
    script, varying = JOBS[name]
    if name == "h5py":
        require("h5py", run([sys.executable, "-c", "import h5py"], check=False).returncode == 0)
    else:
        program(name)
    strace = [
        program("strace"),
        "-ff",
        "-qq",
        "-y",
        "-s0",
        "-e",
        f"trace={','.join(SIDES)}",
        "-o",
        tmp_path / "logs/log",
    ]
    (tmp_path / "logs").mkdir()
    settings = {"cwd": data, "env": {"LC_ALL": "C"}}

    prepare(data)
    plain = run(["sh", "-c", script], **settings)
    plain_files = contents(data, varying)
    prepare(data)
    # One run under both, so that temporary files have the same names.
    traced = record(traces, [*strace, "sh", "-c", script], **settings)
    assert traced.stdout == plain.stdout
    assert contents(data, varying) == plain_files

    trace = Trace(traces)
    ours, kernel = trace.bytes_by_file(data), straced_bytes(tmp_path / "logs", data)
    # Through stdio the kernel also sees read-ahead: up to a buffer, each time a stream is opened or moved.
    refills = collections.Counter(event["file"] for event in trace.named("fopen", "fseek", "fclose"))
    assert kernel
    for file, side in kernel.keys() | ours.keys():
        slack = refills[file] * data.stat().st_blksize if side == "read" else 0
        assert abs(ours[file, side] - kernel[file, side]) <= slack, (os.path.relpath(file, data), side)
