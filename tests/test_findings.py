"""Each rule fires on a job that has its fault, and on no other."""

import random

import pytest
from support import Log, rows, sql

MS = 1000
MIB = 1 << 20


def training(
    folder, wait=1, load=20, workers=2, checkpoint=5, hidden=False, first_compute=100, slow_ranks=(), unit="item"
):
    """Four ranks on two hosts, three epochs of five steps. Times are in milliseconds; the defaults are healthy."""
    for number in range(4):
        host, ts = f"node{number // 2}", 0
        rank = Log(10 + number, host)
        loaders = [Log(100 + 10 * number + nth, host, ppid=rank.pid) for nth in range(workers)]
        for epoch in range(3):
            began = ts
            compute = (first_compute if epoch == 0 else 100) * MS
            for step in range(5):
                loader = loaders[step % workers] if workers else rank
                loader.io("read", f"/d/{number}-{epoch}-{step}", ts + wait * MS, 2 * MS, ret=8 * MIB)
                loader.event(unit, "data", ts, load * MS)
                ts = rank.event("fetch.iter", "dataloader", ts, wait * MS)
                ts = rank.event("forward", "compute", ts, compute * (2 if number in slow_ranks else 1))
                if slow_ranks and number not in slow_ranks:
                    ts = rank.event("all_reduce", "comm", ts, compute)
            saved = rank.event(
                "capture", "checkpoint", ts - hidden * checkpoint * MS, checkpoint * MS, tid=hidden * 999
            )
            ts = rank.event("epoch", "pipeline", began, saved - began)
        for log in (rank, *loaders):
            log.save(folder)


def calls(folder, each, count=400, ranks=1, busy_ranks=None, idle=0):
    """Each busy rank repeats some calls; `each` takes the call's number and gives (name, path, microseconds, args)."""
    for number in range(ranks):
        log, ts = Log(10 + number), 0
        for nth in range(count if busy_ranks is None or number in busy_ranks else 0):
            for name, path, dur, args in each(nth):
                ts = log.io(name, f"{path}.{number}", ts, dur, **args)
        log.save(folder, end=ts + idle)


def reads(size):
    return lambda _: [("read", "/f", 100, {"ret": size})]


def small_files(open_us):
    return lambda nth: [("open", f"/f{nth}", open_us, {"ret": 3}), ("read", f"/f{nth}", 100, {"ret": MIB})]


def lookups(ret):
    return lambda nth: [("open", f"/f{nth}", 30, {"ret": ret}), ("read", "/data", 100, {"ret": MIB})]


def at_offsets(blocks):
    return lambda nth: [("pread", "/f", 100, {"ret": MIB, "offset": blocks[nth] * MIB})]


def collective(mpiio_us):
    return lambda _: [
        ("MPI_File_write_all", "/f", mpiio_us, {"cat": "MPIIO", "bytes": MIB}),
        ("pwrite", "/f", 100, {"ret": MIB}),
    ]


SHUFFLED = random.Random(1).sample(range(400), 400)
# Each job, and exactly the rules that it must raise.
JOBS = {
    "healthy training": (training, {}, []),
    "slow storage": (training, {"wait": 50, "workers": 5}, ["input_bound"]),
    "one busy worker": (training, {"wait": 50, "load": 150, "workers": 1}, ["input_bound", "few_loader_workers"]),
    "one busy PyTorch worker": (
        training,
        {"wait": 50, "load": 150, "workers": 1, "unit": "batch"},
        ["input_bound", "few_loader_workers"],
    ),
    "idle PyTorch workers": (training, {"wait": 50, "workers": 5, "unit": "batch"}, ["input_bound"]),
    "long checkpoints": (training, {"checkpoint": 200}, ["blocking_checkpoints"]),
    "long checkpoints in the background": (training, {"checkpoint": 200, "hidden": True}, []),
    "slow start": (training, {"first_compute": 200}, ["slow_first_epoch"]),
    "slightly slow start": (training, {"first_compute": 110}, []),
    "one slow rank": (training, {"slow_ranks": [3]}, ["stragglers"]),
    "large reads": (calls, {"each": reads(MIB)}, []),
    "small reads": (calls, {"each": reads(512)}, ["small_requests"]),
    "small reads that cost little": (calls, {"each": reads(512), "idle": 10**7}, []),
    "slow opens": (calls, {"each": small_files(500)}, ["metadata_storm"]),
    "quick opens": (calls, {"each": small_files(5)}, []),
    "failing lookups": (calls, {"each": lookups(-1)}, ["failed_lookups"]),
    "successful lookups": (calls, {"each": lookups(3)}, []),
    "four passes": (calls, {"each": at_offsets(list(range(100)) * 4)}, ["rereads"]),
    "one pass": (calls, {"each": at_offsets(range(400))}, []),
    "one shuffled pass": (calls, {"each": at_offsets(SHUFFLED)}, ["random_access"]),
    "one strided pass": (calls, {"each": at_offsets(range(0, 800, 2))}, []),
    "long collective writes": (calls, {"each": collective(900), "ranks": 2}, ["mpiio_overhead"]),
    "collective writes that wait only for storage": (calls, {"each": collective(120), "ranks": 2}, []),
    "one reader": (calls, {"each": reads(MIB), "ranks": 4, "busy_ranks": [0]}, ["single_rank_io"]),
    "four readers": (calls, {"each": reads(MIB), "ranks": 4}, []),
}


@pytest.mark.parametrize("job", JOBS)
def test_rules(tmp_path, job):
    make, options, rules = JOBS[job]
    make(tmp_path, **options)
    findings = rows("summary", tmp_path)["findings"]
    assert [finding["rule"] for finding in findings] == rules
    for finding in findings:
        assert 0 < finding["cost_share"] <= 1 and finding["evidence"] and finding["advice"]
        assert sql(finding["sql"], tmp_path)


def test_findings_are_ranked_by_the_time_that_they_cost(tmp_path):
    training(tmp_path, wait=50, workers=5, checkpoint=400)
    assert sql("select rule, cost_ns from findings", tmp_path) == [
        ("blocking_checkpoints", 3 * 400 * 10**6),
        ("input_bound", 15 * 50 * 10**6),
    ]


@pytest.mark.parametrize(("slow_ranks", "culprit"), [([3], "Rank 3"), ([2, 3], "Host node1")])
def test_a_straggler_is_named(tmp_path, slow_ranks, culprit):
    training(tmp_path, slow_ranks=slow_ranks)
    assert sql("select title, cost_ns from findings", tmp_path) == [(f"{culprit} is a straggler", 15 * 100 * 10**6)]


@pytest.mark.parametrize("unit", ["item", "batch"])
def test_loading_without_workers_is_named(tmp_path, unit):
    training(tmp_path, wait=250, load=250, workers=0, unit=unit)
    [(evidence, advice)] = sql("select evidence, advice from findings where rule = 'few_loader_workers'", tmp_path)
    assert evidence == "samples are loaded in the training thread; loading takes 3.75 s for 1.50 s of compute"
    assert "at least 3 loader workers" in advice


@pytest.mark.parametrize(("later_ms", "cost_ms"), [(1000, [2000]), (100, [200]), (1, [])])
def test_reading_again_costs_only_what_it_takes(tmp_path, later_ms, cost_ms):
    log, ts = Log(1), 0
    for dur in (1000 * MS, later_ms * MS, later_ms * MS):
        log.io("pread", "/f", ts, dur, ret=MIB, offset=0)
        ts = log.event("epoch", "pipeline", ts, dur)
    found = sql("select cost_ns / 1e6 from findings where rule = 'rereads'", log.save(tmp_path))
    assert [cost for (cost,) in found] == pytest.approx(cost_ms)


def test_waiting_for_an_aggregator_is_not_mpiios_overhead(tmp_path):
    """Four ranks are in a collective write for a second, and one of them writes for all."""
    for folder, write_ms in (("storage", 900), ("library", 100)):
        for rank in range(4):
            log = Log(10 + rank, rank=rank)
            log.io("MPI_File_write_all", "/f", 0, 1000 * MS, cat="MPIIO", bytes=MIB)
            if rank == 0:
                log.io("pwrite", "/f", 0, write_ms * MS, ret=8 * MIB)
            log.save(tmp_path / folder)
    query = "select cost_ns, evidence from findings where rule = 'mpiio_overhead'"
    assert sql(query, tmp_path / "storage") == []
    [(cost_ns, evidence)] = sql(query, tmp_path / "library")
    assert cost_ns == 900 * 10**6 and evidence.endswith("4.00 MiB through MPI-IO became 8.00 MiB in POSIX")


def test_a_real_job_that_is_held_up_within_mpiio(corpus):
    """PyDarshan has 97.6 hours in MPI-IO over 512 ranks, and 284 s for the slowest rank in POSIX."""
    [(rule, cost_ns)] = sql("select rule, cost_ns from findings", corpus / "darshan/e3sm_io_heatmaps_and_dxt")
    assert rule == "mpiio_overhead" and cost_ns / 1e9 == pytest.approx(97.6 * 3600 / 512 - 284, rel=0.01)
