"""What each kind of record means."""

import json

import pytest
from support import START_US, Log, rows, run, sql


def test_bytes_are_what_a_call_really_moved(tmp_path):
    log = Log(1)
    log.io("read", "/f", 1, 1, ret=10, count=99)
    log.io("read", "/f", 2, 1, ret=-1, count=99)
    log.io("pwrite64", "/f", 3, 1, ret="20", offset="7")
    log.io("write", "/f", 4, 1, ret=2**64 - 1)
    log.io("fread", "/f", 5, 1, cat="STDIO", ret=3, size=8, count=5)
    log.io("fgets", "/f", 6, 1, cat="STDIO", num=80)
    log.io("lseek", "/f", 7, 1, ret=4096, offset=0, whence=2)
    log.io("open", "/f", 8, 1, flags=0)
    log.event("wait", "POSIX", 9, 1, ret=5)
    log.event("read", "app", 10, 1, ret=5, shape=[1, 2])
    log.save(tmp_path)
    assert sql("select layer, op, bytes, file_offset, failed from events where cat != 'dftracer'", tmp_path) == [
        ("posix", "read", 10, None, False),
        ("posix", "read", 0, None, True),
        ("posix", "write", 20, 7, False),
        ("posix", "write", 0, None, True),
        ("stdio", "read", 24, None, False),
        ("stdio", "read", None, None, None),
        ("posix", "seek", None, 4096, False),
        ("posix", "open", None, None, None),
        (None, None, None, None, None),
        (None, None, None, None, None),
    ]
    assert sql(
        "select args, json_get_int(args, 'shape', 1) from events where args->>'ret' = '5' and cat = 'app'", tmp_path
    ) == [('{"ret":5,"shape":[1,2]}', 2)]


@pytest.mark.parametrize(
    ("unit", "ts", "start_ns", "dur_ns"),
    [
        (None, "1760000000000001", 1760000000000001000, 2_000),
        ("NS", "1760000000000000001", 1760000000000000001, 2),
        ("NS", "5", 5, 2),
        ("MS", "1760000000001", 1760000000001000000, 2_000_000),
        ("SEC", "1760000000.000000001", 1760000000000000001, 2_000_000_000),
        ("US", "1760000000000000.123", 1760000000000000123, 2_000),
    ],
)
def test_time_units_hold_only_for_their_own_part_of_a_joined_file(tmp_path, unit, ts, start_ns, dur_ns):
    declaration = {"name": "CM", "cat": "dftracer", "pid": 1, "ph": 4, "args": {"name": "time_metric", "value": unit}}
    event = f'{{"id":1,"name":"a","cat":"b","pid":1,"tid":1,"ts":{ts},"dur":2,"ph":1}}\n'
    (tmp_path / "t.pfw").write_text((json.dumps(declaration) + "\n") * bool(unit) + event + Log(2).text())
    expected = [(start_ns, dur_ns), (START_US * 1000, 0)]
    assert sql("select start_ns, dur_ns from events order by pid", tmp_path) == expected
    run("merge", tmp_path, "-o", tmp_path / "merged.pfw")
    assert sql("select start_ns, dur_ns from events order by pid", tmp_path / "merged.pfw") == expected


def test_colliding_hashes_take_the_latest_definition_and_unknown_ones_are_null(tmp_path):
    log = Log(1)
    for ts, path in enumerate(["/first", "/second"]):
        log.metadata("FH", path, 77)
        log.event("close", "POSIX", ts + 1, 1, fhash=77)
    log.event("close", "POSIX", 5, 1, fhash=78)
    log.save(tmp_path)
    assert sql("select file from events where op = 'close'", tmp_path) == [("/first",), ("/second",), (None,)]
    assert sql("select kind from problems", tmp_path) == [("unresolved_hash",)]


def test_a_pid_that_ends_and_starts_anew_is_a_new_process_but_exec_continues_one(tmp_path):
    Log(5).save(tmp_path, end=10)
    Log(5, start=20).save(tmp_path, end=30)
    before_exec = Log(6)
    before_exec.event("execvp", "POSIX", 5, 0)
    before_exec.save(tmp_path)
    Log(6, start=8).save(tmp_path, end=9)
    Log(7, ppid=5, start=25).save(tmp_path, end=False)
    Log(8, host="other", ppid=5, start=25).save(tmp_path)
    assert sql("select pid, parent, rank, rank_source, end_ns - start_ns, complete from processes", tmp_path) == [
        (5, None, 0, "root process", 10_000, True),
        (5, None, 1, "root process", 10_000, True),
        (6, None, 2, "root process", 9_000, True),
        (7, 1, 1, "ancestor", 0, False),
        (8, None, 3, "root process", 0, True),
    ]


def test_a_stated_rank_comes_before_the_file_name(tmp_path):
    (tmp_path / "trace-3-of-8.pfw").write_text(Log(1).text())
    (tmp_path / "trace-4-of-8.pfw").write_text(Log(2, rank=6).text())
    assert sql("select rank, rank_source from processes", tmp_path) == [(3, "file name"), (6, "record")]


def test_counters_become_samples_and_survive_a_merge(tmp_path):
    log = Log(1)
    log.record("cpu", "sys", 2, {"user_pct": 12.5, "idle_pct": 80}, ts=START_US)
    log.record("memory", "sys", "C", {"Dirty": 4}, ts=START_US + 1)
    log.save(tmp_path)
    run("merge", cwd=tmp_path)
    expected = [("node0", "cpu.idle_pct", 80.0), ("node0", "cpu.user_pct", 12.5), ("node0", "memory.Dirty", 4.0)]
    for path in (tmp_path, tmp_path / "merged.pfw.gz"):
        assert sql("select host, name, value from samples order by name", path) == expected


def test_aggregates_with_failures_are_lower_bounds(tmp_path):
    log = Log(1)
    sums = {"dft_cnt": 4, "dur_sum": 9, "ret_sum": 98, "ret_min": -1, "ret_max": 60}
    log.record("read", "POSIX", 3, sums, ts=START_US)
    log.record("write", "POSIX", "C", {"dft_cnt": 2, "dur_sum": 5, "ret": 8, "ret_sum": 12}, ts=START_US)
    log.save(tmp_path)
    assert sql("select calls, dur_ns, bytes, lower_bound from aggregates", tmp_path) == [
        (4, 9000, 99, True),
        (2, 5000, 12, False),
    ]
    assert (
        rows("bandwidth", tmp_path)[0].items()
        >= {"bytes_written": 12, "write_busy_ns": None, "write_bandwidth": None}.items()
    )


def test_separate_runs_are_not_summed_unasked(tmp_path):
    for nth, name in enumerate(["monday", "tuesday"]):
        log = Log(nth + 1, start=100 * nth)
        log.metadata("CM", "run_id", name)
        log.io("write", "/f", 100 * nth, 10, ret=nth + 1)
        log.save(tmp_path)
    message = run("summary", tmp_path, status=1).stderr
    assert all(word in message for word in ("monday", "tuesday", "--run", "compare"))
    assert (
        rows("summary", tmp_path, "--run", "tuesday").items()
        >= {"bytes_written": 2, "processes": 1, "wall_ns": 10_000}.items()
    )
    assert rows("summary", tmp_path, "--run", "all")["bytes_written"] == 3
    assert [row["bytes_written"] for row in rows("compare", tmp_path)] == [1, 2]
