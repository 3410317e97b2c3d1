"""What counters say about a job, on traces small enough to work out by hand."""

import pytest
from support import START_US, Log, rows, run, sql

SECOND, TENTH, MIB = 1_000_000, 100_000, 1 << 20
IDLE = {
    "cpu.user_pct": 1,
    "process.cpu_pct": 0,
    "disk.sda.busy_pct": 0,
    "memory.dirty_bytes": 0,
    "process.read_bytes": 0,
}


def job(folder, *seconds):
    """Each second has a call that lasts throughout it (or None), and the counters that differ from idle."""
    log = Log(1)
    for second, (call, counters) in enumerate(seconds):
        if call in ("read", "write"):
            log.io(call, "/data", second * SECOND, SECOND, ret=100 * MIB)
        elif call:
            log.event(call[1], call[0], second * SECOND, SECOND, source=f"train.py:{second}")
        for tick in range(1, 11):
            for name, value in {**IDLE, **counters}.items():
                log.record(name, "sys", 2, {"value": value}, ts=START_US + second * SECOND + tick * TENTH)
    return log.save(folder, end=len(seconds) * SECOND)


LIMITS = {
    "CPU": (None, {"process.cpu_pct": 99}),
    "page cache": ("read", {"process.cpu_pct": 95}),
    "disk": ("read", {"disk.sda.busy_pct": 98, "disk.sdb.busy_pct": 1, "process.read_bytes": 10 * MIB}),
    "write-back": ("write", {"process.cpu_pct": 20, "disk.sda.busy_pct": 100, "memory.dirty_bytes": 900 * MIB}),
    "network": ("read", {"net.eth0.received_bytes": 10 * MIB}),
    "file system": ("read", {"net.lo.received_bytes": 10 * MIB}),
    "communication": (("MPI", "MPI_Wait"), {"process.cpu_pct": 100}),
    "waiting": (None, {}),
}


def test_each_phase_has_its_limit(tmp_path):
    trace = job(tmp_path, *LIMITS.values())
    expected = [(limit, second * 10**9, 10**9) for second, limit in enumerate(LIMITS)]
    assert sql("select limited_by, elapsed_ns, dur_ns from phases", trace) == expected
    assert [row["limited_by"] for row in rows("timeline", trace, "--bin", "1s")] == list(LIMITS)
    assert sql("select network_bandwidth from phases where limited_by = 'network'", trace) == [(100 * MIB,)]
    assert "write-back" in run("timeline", trace).stdout and "write-back" in run("phases", trace).stdout


def test_the_summary_has_the_limits_and_the_page_caches_share(tmp_path):
    # What is fetched while no data is read, such as libraries, does not count.
    loading = (None, {"process.cpu_pct": 99, "process.read_bytes": 50 * MIB})
    trace = job(tmp_path, loading, LIMITS["disk"], *[LIMITS["page cache"]] * 3)
    assert rows("summary", trace)["cached_share"] == 0.75
    text = run("summary", trace).stdout
    assert "75% from the page cache" in text and "page cache 60%, CPU 20%, disk 20%" in text


def test_a_short_read_gets_all_that_its_sample_fetched(tmp_path):
    log = Log(1)
    log.io("read", "/data", 4 * TENTH, TENTH // 2, ret=32 * MIB)
    log.record("process.read_bytes", "io", 2, {"value": 24 * MIB}, ts=START_US + SECOND)
    assert rows("summary", log.save(tmp_path, end=SECOND))["cached_share"] == 0.25


def test_a_little_reading_is_not_told_from_the_paging_in_of_libraries(tmp_path):
    log = Log(1)
    log.io("read", "/data", 0, 10, ret=4096)
    log.record("process.read_bytes", "io", 2, {"value": 9 * MIB}, ts=START_US + 10)
    assert rows("summary", log.save(tmp_path))["cached_share"] is None


def test_throttled_writes_are_a_finding_and_direct_ones_are_not(tmp_path):
    throttled = job(tmp_path / "a", LIMITS["CPU"], LIMITS["write-back"])
    assert sql("select cost_ns from findings where rule = 'write_back_throttling'", throttled) == [
        (pytest.approx(0.8e9),)
    ]
    direct = job(tmp_path / "b", LIMITS["CPU"], ("write", {"disk.sda.busy_pct": 100}))
    assert sql("select * from findings where rule = 'write_back_throttling'", direct) == []


@pytest.mark.parametrize(("busy_while_waiting", "costs"), [(10, [0.9e9]), (90, [])])
def test_a_gpu_that_idles_during_stalls_is_a_finding(busy_while_waiting, costs, tmp_path):
    computing = (("compute", "forward"), {"gpu.0.busy_pct": 100, "gpu.1.busy_pct": 0})
    waiting = (("dataloader", "fetch.iter"), {"gpu.0.busy_pct": busy_while_waiting, "gpu.1.busy_pct": 0})
    trace = job(tmp_path, computing, waiting, computing)
    found = sql("select cost_ns, evidence from findings where rule = 'idle_gpu'", trace)
    assert [cost for cost, _ in found] == pytest.approx(costs)
    assert all("at train.py:1" in evidence for _, evidence in found)


def test_a_finding_cites_the_line_that_waited_longest(tmp_path):
    log = Log(1)
    log.event("fetch.iter", "dataloader", 0, 10, source="validate.py:3")
    log.event("fetch.iter", "dataloader", 10, 900, source="train.py:12")
    ((evidence,),) = sql("select evidence from findings where rule = 'input_bound'", log.save(tmp_path))
    assert "for its next batch at train.py:12," in evidence


def test_without_counters_nothing_is_claimed(tmp_path):
    log = Log(1)
    log.io("read", "/data", 0, 10, ret=5)
    trace = log.save(tmp_path)
    assert rows("summary", trace)["cached_share"] is None and rows("timeline", trace)[0]["limited_by"] is None
    assert "need system counters" in run("phases", trace, status=1).stderr
