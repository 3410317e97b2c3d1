"""Past the memory limit, and with few file descriptors, results stay the same. Peak memory is for the benchmarks."""

import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import BINARY, Log, rows, run, sql

LARGE = ("--events=700000", "--ranks=4")
LEAST = "--memory-limit=128M"
QUERIES = [
    "select sum(n * id) from (select id, row_number() over (order by args, file, start_ns, process, id) n from events)",
    "select count(*), max(n) from (select count(*) n from events group by args, file, start_ns, process)",
    "select count(*), max(a.args || b.file) from events a join events b using (process, id)",
]


def limited(kind, value):
    return lambda: resource.setrlimit(kind, (value, value))


def is_spilling(pid, folder):
    return str(folder) in Path(f"/proc/{pid}/maps").read_text()


@pytest.mark.parametrize(
    "command", [["summary"], ["epochs", "--by=step"], ["files"], ["reuse"], ["profile"], *(["sql", q] for q in QUERIES)]
)
def test_results_do_not_depend_on_the_limit(make_trace, command):
    assert rows(*command, make_trace(*LARGE), LEAST) == rows(*command, make_trace(*LARGE))


@pytest.mark.parametrize("command", [["merge"], ["report"], ["export", "--to=perfetto"]])
def test_outputs_do_not_depend_on_the_limit(make_trace, command, tmp_path):
    for name, options in [("free", []), ("limited", [LEAST])]:
        run(*command, make_trace(*LARGE), "-o", tmp_path / name, *options)
    assert (tmp_path / "free").read_bytes() == (tmp_path / "limited").read_bytes()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_spilled_data_goes_with_the_process(make_trace, tmp_path, ending):
    command = [BINARY, "sql", "select * from events order by args", make_trace(*LARGE), LEAST, "--format=csv"]
    with subprocess.Popen(command, env={**os.environ, "TMPDIR": str(tmp_path)}, stdout=subprocess.PIPE) as query:
        while not is_spilling(query.pid, tmp_path):
            assert query.poll() is None
            time.sleep(0.01)
        query.send_signal(ending)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", [["summary"], ["merge"], ["export", "--to=parquet", "-o", "run.store"]])
def test_no_room_to_spill_is_a_clear_error(make_trace, tmp_path, command):
    options = {"env": {**os.environ, "TMPDIR": str(tmp_path)}, "cwd": tmp_path, "status": 1}
    done = run(*command, make_trace(*LARGE), LEAST, preexec_fn=limited(resource.RLIMIT_FSIZE, 1 << 20), **options)
    assert f"{tmp_path}: cannot spill here: File too large" in done.stderr
    assert not done.stdout and not list(tmp_path.iterdir())


def test_a_limit_that_cannot_be_kept_is_refused():
    assert "the least is 128 MiB" in run("summary", "--memory-limit=1M", status=2).stderr


def test_a_forked_child_keeps_spilled_frames_that_its_parent_frees(make_trace, tmp_path):
    program = """
import os, sys, pyarrow.compute as pc, pydft_analyzer as dft
dft.set_memory_limit("128M")
events = dft.read(sys.argv[1], frame="arrow").events
assert os.environ["TMPDIR"] in open("/proc/self/maps").read()
expected, (wait, go) = pc.sum(events["dur_ns"]).as_py(), os.pipe()
if (child := os.fork()) == 0:
    os.read(wait, 1)
    same = sum(chunk.to_numpy().sum() for chunk in events["dur_ns"].chunks) == expected
    own = dft.read(sys.argv[1], frame="arrow").sql("select sum(dur_ns) from calls")[0][0].as_py()
    os._exit(0 if same and own == expected else 1)
del events
again = dft.read(sys.argv[1], frame="arrow").calls
os.write(go, b"x")
assert os.waitpid(child, 0)[1] == 0 and pc.sum(again["dur_ns"]).as_py() == expected
"""
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", program, make_trace(*LARGE)], env=environment, check=True, timeout=120)


def test_20000_files_with_256_descriptors(tmp_path):
    for pid in range(1, 20_001):
        log = Log(pid, f"node{pid % 100}")
        log.io("read", f"/data/{pid}", pid, 5, ret=pid)
        log.save(tmp_path / "job")
    options = {"cwd": tmp_path, "preexec_fn": limited(resource.RLIMIT_NOFILE, 256)}
    for command in (["merge"], ["report"], ["export", "--to=parquet", "-o", "run.store"]):
        run(*command, "job", "--threads=64", **options)
    for path in ("job", "merged.pfw.gz", "run.store"):
        summary = rows("summary", path, **options)
        assert (summary["processes"], summary["bytes_read"]) == (20_000, 20_000 * 20_001 // 2)
    assert rows("sql", "select count(*) n from events", "job", **options) == [{"n": 60_000}]
    assert sql("select count(distinct file) from events", tmp_path / "run.store") == [(20_000,)]
