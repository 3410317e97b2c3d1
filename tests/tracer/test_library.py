"""The preload library: what it records, its settings, and that it harms nothing."""

import os
import random
import resource
import shutil
import subprocess
import sys
import time

import pytest
from tracing import Trace, direction, moved, record, require, run

HAZARDS = [
    "errno_and_dlerror",
    "descriptor_numbers",
    "takes_every_number",
    "out_of_descriptors",
    "cancelled_thread",
    "exit_among_threads",
    "many_threads",
    "longjmp_from_handler",
    "small_signal_stack",
    "fork_without_handlers",
    "vfork_rearranges_descriptors",
    "failed_exec",
    "shell_without_environment",
    "long_path",
    "new_terminal",
    "closed_by_another_thread",
]


@pytest.mark.parametrize("flags", [(), ("-D_FORTIFY_SOURCE=2", "-D_FILE_OFFSET_BITS=64"), ("-fsanitize=address",)])
def test_each_call_has_its_file_bytes_offset_and_errno(flags, build, data, traces, preload):
    result = run([build("calls.c", *flags)], env={**preload, "ASAN_OPTIONS": "detect_leaks=0"}, cwd=data)
    events = sorted(Trace(traces).under(data), key=lambda event: event["ts"])
    recorded = [
        f"{event['name']} {os.path.relpath(event['file'], data)} {moved(event) if direction(event) else -1} "
        f"{event['args'].get('offset', -1)} {event['args'].get('errno', 0)}"
        for event in events
    ]
    assert recorded == result.stderr.splitlines()
    assert [event["target"] for event in events if event["name"] == "rename"] == [f"{data}/d/g"]


@pytest.mark.parametrize("name", HAZARDS)
def test_the_program_is_unharmed_and_its_writes_are_exact(name, build, data, traces):
    result = record(traces, [build("hazards.c"), name], cwd=data)
    assert Trace(traces).totals(data)["bytes_written"] == int(result.stdout) == (data / "f").stat().st_size


def test_sigkill_at_any_moment_loses_no_completed_call(build, data, tmp_path):
    delays = random.Random(1)
    for attempt in range(12):
        traces, file = tmp_path / str(attempt), data / "f"
        file.unlink(missing_ok=True)
        pause = f"until [ -s f ]; do :; done; sleep {delays.random() / 200}"
        script = f"{build('hazards.c')} until_killed & {pause}; kill -9 $!; wait"
        record(traces, ["sh", "-c", script], cwd=data)
        # The one write that may be missing had not returned to the program.
        assert file.stat().st_size - Trace(traces).totals(data)["bytes_written"] in (0, 1)


def test_memory_stays_constant_over_many_files(build, data, preload, traces):
    run([build("hazards.c"), "long_run"], cwd=data, env=preload)
    assert [path.suffixes[-2:] for path in traces.iterdir()] == [[".pfw", ".gz"]]


def test_a_limit_on_file_size_stops_the_trace_and_not_the_program(build, data, traces, preload):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    result = run([build("hazards.c"), "steady"], cwd=data, env=preload, preexec_fn=limit)
    assert result.stdout == "100000\n"
    assert len(result.stderr.splitlines()) == 1 and "file size limit reached" in result.stderr
    trace = Trace(traces)
    assert set(trace.values("incomplete")) == {"the trace could not be written: file size limit reached"}
    assert 0 < trace.totals(data)["bytes_written"] < 100_000


@pytest.mark.parametrize("size", ["4k", "100k", "400k"])
def test_a_full_disk_stops_the_trace_and_not_the_program(size, build, data, traces, tmp_path, library):
    isolated = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    traces.mkdir()
    if not shutil.which("unshare") or run([*isolated, f"mount -t tmpfs none {traces}"], check=False).returncode:
        pytest.skip("a small file system cannot be mounted here")
    variables = f"DFTRACER_ENABLE=1 DFTRACER_RUN_ID=r DFTRACER_LOG_FILE={traces}/ LD_PRELOAD={library}"
    steady = f"{build('hazards.c')} steady"
    mount = f"mount -t tmpfs -o size={size} none {traces}"
    script = f"{mount} && {variables} sh -c '{steady}; {steady}' && cp -r {traces} ../kept"
    result = run([*isolated, script], cwd=data)
    assert result.stdout == "100000\n200000\n"
    assert len(result.stderr.splitlines()) == 1 and "no space left on device" in result.stderr
    trace = Trace(tmp_path / "kept")
    assert (
        len(trace.named("end")) < len(trace.named("start"))
        or trace.values("incomplete")
        or not all(path.stat().st_size for path in trace.files)
    )


def test_an_unwritable_folder_gives_one_message(data, preload):
    (data / "file").touch()
    script = "echo a > f; cat f; cat f | cat"
    result = run(["sh", "-c", script], cwd=data, env={**preload, "DFTRACER_LOG_FILE": data / "file/sub/t"})
    assert result.stdout == "a\na\n"
    assert result.stderr == (
        f"dft-analyze: cannot write {data}/file/sub/t-*: no such folder. "
        "The program goes on; its trace is incomplete.\n"
    )


def test_raw_system_calls_show_as_missed(build, data, traces, preload):
    run([build("hazards.c"), "raw_calls"], cwd=data, env=preload)
    (end,) = Trace(traces).named("end")
    assert end["args"]["missed_write_bytes"] == pytest.approx(8 << 20, rel=0.01)
    assert end["args"]["missed_read_bytes"] == pytest.approx(4 << 20, rel=0.01)


def test_pipes_children_and_system_files_are_not_missed(data, traces, preload):
    script = f"head -c 20000000 /dev/zero | cat > f; cat f {sys.executable} | md5sum"
    run(["sh", "-c", script], cwd=data, env=preload)
    ends = Trace(traces).named("end")
    assert len(ends) == 5 and not [key for end in ends for key in end["args"] if key.startswith("missed")]


def test_the_environment_is_not_recorded(traces, preload):
    run(["sh", "-c", "env true"], env={**preload, "TOKEN": "hunter2", "DFTRACER_TRACE_COMPRESSION": 0})
    texts = [path.read_text() for path in traces.iterdir()]
    assert texts and not any("hunter2" in text for text in texts)


def test_an_earlier_trace_of_the_same_pid_is_left_alone(traces, preload, library):
    traces.mkdir()
    script = f"echo old > {traces}/t-true-$(uname -n)-$$.pfw.gz; LD_PRELOAD={library} exec true"
    run(["sh", "-c", script], env={**preload, "LD_PRELOAD": None})
    old, new = sorted(traces.iterdir())
    assert old.read_text() == "old\n" and new.name.startswith("t-true.1-")


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, {"a/x", "a/b/x", "ab/x", "c/x"}),
        ({"DFTRACER_DATA_DIR": "a"}, {"a/x", "a/b/x"}),
        ({"DFTRACER_DATA_DIR": "./a/b:a:c/"}, {"a/x", "a/b/x", "c/x"}),
        ({"DFTRACER_DATA_DIR": "link"}, {"c/x"}),
        ({"DFTRACER_DATA_DIR": "all", "DFTRACER_EXCLUDE_DIR": "a/b"}, {"a/x", "ab/x", "c/x"}),
        ({"DFTRACER_DISABLE_IO": 1}, set()),
        ({"DFTRACER_DISABLE_POSIX": 1}, set()),
        ({"DFTRACER_DISABLE_STDIO": 1}, {"a/x", "a/b/x", "ab/x", "c/x"}),
    ],
)
def test_variables_choose_the_files_even_after_chdir(variables, expected, data, traces, preload):
    for name in ("a/x", "a/b/x", "ab/x", "c/x"):
        (data / name).parent.mkdir(exist_ok=True)
        (data / name).write_text("text")
    (data / "link").symlink_to("c")
    variables = {**preload, **variables, "DFTRACER_LOG_FILE": "../traces/job.pfw"}
    run(["sh", "-c", "cd c; cat x ../a/x ../a/b/x ../ab/x"], cwd=data, env=variables)
    trace = Trace(traces)
    assert {os.path.relpath(file, data) for file, _ in trace.bytes_by_file(data)} == expected
    assert sorted(path.name.split("-")[:2] for path in trace.files) == [["job", "cat"], ["job", "sh"]]


@pytest.mark.parametrize(
    "variables", [{"DFTRACER_ENABLE": 0}, {"DFTRACER_ENABLE": None}, {"DFTRACER_INIT": "FUNCTION"}]
)
def test_variables_keep_it_off(variables, traces, preload):
    assert run(["sh", "-c", "echo a | cat"], env={**preload, **variables}).stdout == "a\n"
    assert not traces.exists()


def test_log_level_info_names_the_file(traces, preload):
    result = run(["true"], env={**preload, "DFTRACER_LOG_LEVEL": "INFO"})
    assert result.stderr == f"dft-analyze: tracing into {next(traces.iterdir())}\n"


def test_times_are_nanoseconds_since_the_epoch(traces, preload):
    before = time.time_ns()
    subprocess.run(["true"], env={name: str(value) for name, value in preload.items()}, check=True)
    trace = Trace(traces)
    assert trace.values("time_metric") == ["NS"]
    assert before < trace.named("start")[0]["ts"] < trace.named("end")[0]["ts"] < time.time_ns()


def test_dftracer_view_reads_the_trace(build, data, traces, preload, tmp_path):
    view = require(
        "dftracer-utils", shutil.which("dftracer_view", path=f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    )
    run([build("hazards.c"), "steady"], cwd=data, env=preload)
    result = run(
        [view, "-d", traces, "--index-dir", tmp_path / "index", "--group-by", "name", "--agg", "count,sum:ret"]
    )
    (row,) = [line for line in result.stdout.splitlines() if '"write"' in line]
    assert row.count("100000") == 2
