"""`dft-analyze record`: status, signals, runs and ranks."""

import os
import pty
import re
import signal
import subprocess
import sys
import time

import pytest
from support import BINARY
from tracing import Trace, record, run

COUNT_SIGNALS = """
import signal, sys, time
seen = []
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP):
    signal.signal(number, lambda number, _: seen.append(number))
print("ready", flush=True)
while not seen:
    time.sleep(0.01)
time.sleep(0.2)
print("saw", *seen, sys.stdin.isatty())
"""


def start(traces, *command, **options):
    return subprocess.Popen(
        [BINARY, "record", "-o", traces, "--", *command], stdout=subprocess.PIPE, text=True, **options
    )


def test_streams_and_status_are_the_programs_own(traces):
    result = record(traces, ["sh", "-c", "cat; echo oops >&2; exit 7"], input="in", check=False)
    assert (result.returncode, result.stdout) == (7, "in") and result.stderr.startswith("oops\n")


def test_the_summary_is_of_this_run_alone(data, traces):
    record(traces, ["sh", "-c", "head -c 5000 /dev/zero > f"], cwd=data)
    result = record(traces, ["dd", "if=/dev/zero", "of=f", "bs=1M", "count=2", "status=none"], cwd=data)
    assert result.stdout == "" and re.search("Written +2.00 MiB", result.stderr)
    assert f"The trace is in {traces}" in result.stderr and "--only" in result.stderr
    assert "--run" in run([BINARY, "summary", traces], check=False).stderr


def test_the_summary_says_when_much_was_missed(build, data, traces):
    assert "the kernel counted" in record(traces, [build("hazards.c"), "raw_calls"], cwd=data).stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL, signal.SIGINT])
def test_death_by_a_signal_is_passed_up(number, data, traces):
    result = record(traces, ["sh", "-c", f"echo abc > f; kill -{int(number)} $$"], cwd=data, check=False)
    assert result.returncode == -number
    assert Trace(traces).totals(data)["bytes_written"] == 4


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP])
def test_a_signal_reaches_the_program_once(number, send, traces):
    with start(
        traces, sys.executable, "-c", COUNT_SIGNALS, start_new_session=True, stdin=subprocess.DEVNULL
    ) as recorder:
        assert recorder.stdout.readline() == "ready\n"
        send(recorder.pid, number)
        assert recorder.stdout.read() == f"saw {int(number)} False\n"
    assert recorder.returncode == 0


def test_the_terminal_and_its_ctrl_c_are_the_programs(traces):
    main, terminal = pty.openpty()
    options = {"stdin": terminal, "start_new_session": True, "preexec_fn": lambda: open(os.ttyname(terminal)).close()}
    with start(traces, sys.executable, "-c", COUNT_SIGNALS, **options) as recorder:
        assert recorder.stdout.readline() == "ready\n"
        os.write(main, b"\x03")
        assert recorder.stdout.read() == "saw 2 True\n"
    os.close(main)
    os.close(terminal)


def test_killing_record_kills_the_program(traces):
    with start(traces, "sh", "-c", "echo ready; exec sleep 600") as recorder:
        recorder.stdout.readline()
        recorder.kill()
        assert recorder.stdout.read() == ""


def test_an_ignored_signal_stays_ignored(traces):
    ignore = {"preexec_fn": lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)}
    assert record(traces, ["sh", "-c", "kill -HUP $$; echo alive"], **ignore).stdout == "alive\n"


def test_a_missing_program_is_named_and_leaves_no_folder(tmp_path):
    result = run([BINARY, "record", "--", "no-such-program"], cwd=tmp_path, check=False)
    assert result.returncode == 127 and "cannot run no-such-program" in result.stderr
    assert not list(tmp_path.iterdir())


def test_an_unwritable_folder_does_not_stop_the_program(tmp_path):
    (tmp_path / "file").touch()
    result = record(tmp_path / "file/traces", ["sh", "-c", "echo ran; exit 4"], check=False)
    assert (result.returncode, result.stdout) == (4, "ran\n")
    assert len(result.stderr.splitlines()) == 1 and f"cannot write a trace into {tmp_path}/file/traces" in result.stderr


@pytest.mark.parametrize("through_shell", [False, True])
def test_a_static_program_is_named(through_shell, build, data, traces):
    static = build("calls.c", "-static")
    result = record(traces, ["sh", "-c", f"{static}; true"] if through_shell else [static], cwd=data)
    assert Trace(traces).values("untraced") == [str(static)]
    assert "could not be traced" in result.stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_setuid_program_is_named(data, traces):
    run(["sh", "-c", "cp /bin/true . && chown 1 true && chmod u+s true"], cwd=data)
    record(traces, ["env", "./true"], cwd=data)
    assert Trace(traces).values("untraced") == ["./true"]


def test_each_run_gets_a_new_folder_and_its_own_id(tmp_path, traces):
    for _ in range(2):
        run([BINARY, "record", "true"], cwd=tmp_path)
    assert len(list(tmp_path.glob("dft-trace-*"))) == 2
    for _ in range(2):
        record(traces, ["true"])
    assert len(set(Trace(traces).values("run_id"))) == 2


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], {"a/f", "b/f"}),
        (["--only", "a"], {"a/f"}),
        (["--exclude", "a"], {"b/f"}),
        (["--include", "/etc"], {"a/f", "b/f", "/etc/passwd"}),
        (["--all-files", "--exclude", "/proc"], {"a/f", "b/f", "/etc/passwd"}),
    ],
)
def test_options_choose_the_files(options, expected, data, traces):
    record(traces, ["sh", "-c", "mkdir a b; cat /etc/passwd | tee a/f b/f"], options, cwd=data)
    assert {file.removeprefix(f"{data}/") for file, _ in Trace(traces).bytes_by_file("/")} == expected


def test_pythons_own_files_are_left_out_and_shared_memory_is_not(traces):
    code = "import json, tempfile, decimal; tempfile.NamedTemporaryFile(dir='/dev/shm', buffering=0).write(b'abc')"
    record(traces, [sys.executable, "-c", code])
    assert Trace(traces).totals("/") == {"bytes_read": 0, "bytes_written": 3}


def test_so_are_those_of_an_environment_that_is_only_on_the_path(traces, tmp_path):
    run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"])
    record(traces, ["python", "-c", "pass"], env={"PATH": tmp_path / "venv/bin", "VIRTUAL_ENV": None})
    assert Trace(traces).totals("/") == {"bytes_read": 0, "bytes_written": 0}


def test_resolving_a_modules_path_is_not_io(traces):
    record(traces, [sys.executable, "-c", "import os, pytest; os.path.realpath(pytest.__file__)"])
    assert not Trace(traces).named("lstat")


def test_print_env_sets_up_a_shell(data, tmp_path):
    folder = tmp_path / "it's here"
    run(["sh", "-c", 'eval "$("$0" record --print-env -o "$1")"; cp /bin/true f', BINARY, folder], cwd=data)
    assert Trace(folder).totals(data)["bytes_written"] == (data / "f").stat().st_size


def test_a_cache_that_cannot_hold_the_library_is_passed_over(data, traces, tmp_path):
    record(traces, ["sh", "-c", "echo a > f"], cwd=data, env={"XDG_CACHE_HOME": tmp_path / "with space"})
    assert Trace(traces).totals(data)["bytes_written"] == 2


def test_a_daemon_does_not_hold_up_the_end(traces):
    began = time.monotonic()
    daemon = int(record(traces, ["sh", "-c", "sleep 50 > /dev/null 2>&1 & echo $!"]).stdout)
    os.kill(daemon, signal.SIGKILL)
    assert time.monotonic() - began < 45


LAUNCHERS = {
    "srun": lambda rank: {"SLURM_PROCID": rank, "SLURM_STEP_NUM_TASKS": 3, "SLURM_JOB_ID": 9, "SLURM_STEP_ID": 0},
    "torchrun in srun": lambda rank: {"RANK": rank, "WORLD_SIZE": 3, "SLURM_PROCID": 0, "SLURM_STEP_ID": 0},
}


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_ranks_share_a_run_and_the_next_launch_is_another(launcher, data, traces):
    for _ in range(2):
        for rank in range(3):
            record(traces, ["sh", "-c", "echo a > f"], cwd=data, env=LAUNCHERS[launcher](rank))
    trace = Trace(traces)
    run_of = {record["pid"]: record["args"]["value"] for record in trace.metadata if record["args"]["name"] == "run_id"}
    ranks = [(run_of[record["pid"]], record["args"]["value"]) for record in trace.metadata if record["name"] == "PR"]
    assert sorted(ranks) == [(run_id, rank) for run_id in sorted(set(run_of.values())) for rank in "012"]
    assert len(ranks) == 6


def test_mpiexec_ranks_agree_on_a_new_folder(mpi, tmp_path):
    for launches in (1, 2):
        stderr = run([*mpi.launch(2), BINARY, "record", "--", "true"], cwd=tmp_path).stderr
        assert stderr.count("2 processes, 2 ranks") == stderr.count("The trace is in") == 1
        assert len(list(tmp_path.glob("dft-trace-*"))) == launches
    for folder in tmp_path.glob("dft-trace-*"):
        trace = Trace(folder)
        assert sorted(trace.values("rank")) == ["0", "1"] and len(set(trace.values("run_id"))) == 1
