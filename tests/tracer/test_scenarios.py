"""Workloads whose byte totals are known: the trace must have exactly those, with default settings."""

import json
import sys

import pytest
from programs.io_scenarios import SCENARIOS
from support import sql
from tracing import PROGRAMS, Trace, record, run

IN_C = ["items", "lines", "fortified", "vfork", "posix_spawn", "signal_handler", "atexit"]
RACES = ["threads", "fork_with_threads", "signal_handler"]


@pytest.fixture
def command(build, data):
    def command(name):
        if name in IN_C:
            return [build("stdio_scenarios.c", "-D_FORTIFY_SOURCE=2"), data, name]
        return [sys.executable, "-S", PROGRAMS / "io_scenarios.py", data, name]

    return command


def truth(result):
    return json.loads(result.stdout.splitlines()[-1])


def as_analysed(traces, data):
    ((read, written),) = sql("select sum(bytes_read), sum(bytes_written) from file_io", traces, "--path", data)
    return {"bytes_read": read, "bytes_written": written}


@pytest.mark.parametrize("name", [*SCENARIOS, *IN_C])
def test_is_exact_with_one_file_for_each_process(name, command, data, traces):
    result = record(traces, command(name))
    trace = Trace(traces)
    assert trace.totals(data) == truth(result) == as_analysed(traces, data)
    pids = {event["pid"] for event in trace.events}
    assert sorted(int(path.name.split("-")[-1].removesuffix(".pfw.gz")) for path in trace.process_files) == sorted(pids)
    ids = [(event["pid"], event["tid"], event["id"]) for event in trace.events]
    assert len(set(ids)) == len(ids)


@pytest.mark.parametrize("name", RACES)
def test_races_are_exact_every_time(name, command, data, tmp_path, preload):
    for attempt in range(20):
        traces = tmp_path / str(attempt)
        result = run(command(name), env={**preload, "DFTRACER_LOG_FILE": f"{traces}/"})
        assert Trace(traces).totals(data) == truth(result)


@pytest.mark.parametrize("name", ["worker_sigkill", "spawn_pool_terminate", "exec_chain", "close_all_fds"])
@pytest.mark.parametrize("compression", [0, 1])
def test_plain_preloading_is_exact_too(name, compression, command, data, traces, preload):
    result = run(command(name), env={**preload, "DFTRACER_TRACE_COMPRESSION": compression, "DFTRACER_DATA_DIR": data})
    trace = Trace(traces)
    assert trace.totals(data) == truth(result) == as_analysed(traces, data)
    assert sql("select * from problems where severity = 'damage'", traces) == []
    assert any(path.suffix == ".gz" for path in trace.files) == bool(compression)


def test_names_are_kept_whole(command, data, traces):
    record(traces, command("odd_names"))
    assert {file for file, _ in Trace(traces).bytes_by_file(data)} == {str(path) for path in data.iterdir()}


def test_one_relative_name_is_two_files(command, data, traces):
    record(traces, command("relative_paths"))
    assert {file for file, _ in Trace(traces).bytes_by_file(data)} == {f"{data}/same.bin", f"{data}/sub/same.bin"}
