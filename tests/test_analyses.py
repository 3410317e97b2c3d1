"""Bandwidth, timelines, epochs, files, reuse, filters and comparisons, against figures worked out independently."""

import json
import random
import re

import pytest
from support import Log, rows, run, sql

SHAPES = [
    ("--events=30000", "--plain"),
    ("--events=9000", "--ranks=1", "--workers=1", "--epochs=1", "--seed=2"),
    ("--events=40000", "--ranks=13", "--workers=3", "--epochs=3", "--dialect=1", "--seed=3"),
    ("--events=100", "--ranks=5", "--workers=4", "--epochs=7", "--seed=4"),
]
EPOCHS = (
    "select epoch, bytes_read, bytes_written, read_calls, read_busy_ns, wall_ns from epochs where epoch is not null"
)
MS = 1000


def truth(folder):
    return json.loads((folder / "truth.json").read_text())


def true_epochs(folder):
    figures = [
        ("epoch", 1),
        ("bytes_read", 1),
        ("bytes_written", 1),
        ("read_calls", 1),
        ("read_busy_us", 1000),
        ("wall_us", 1000),
    ]
    return [tuple(epoch[key] * scale for key, scale in figures) for epoch in truth(folder)["epochs"]]


def rewritten(source, target, change):
    """A copy of a plain trace; `change` takes a file's name and its text."""
    target.mkdir()
    for path in source.glob("*.pfw"):
        (target / path.name).write_text(change(path.name, path.read_text()))
    return target


@pytest.mark.parametrize("shape", SHAPES)
def test_a_generated_job_equals_its_truth_also_after_merge(make_trace, shape, tmp_path):
    folder = make_trace(*shape)
    expected = truth(folder)
    run("merge", folder, "-o", tmp_path / "merged.pfw.gz")
    for path in (folder, tmp_path):
        summary = rows("summary", path)
        assert all(
            summary[key] == expected[key] for key in ("events", "processes", "files", "bytes_read", "bytes_written")
        )
        assert dict(sql("select cat, count(*) from events group by 1", path)) == expected["events_by_cat"]
        assert sql("select read_calls, read_busy_ns from bandwidth", path) == [
            (expected["read_calls"], expected["read_busy_us"] * 1000)
        ]
        assert sql(EPOCHS, path) == true_epochs(folder)
        for table in (
            "timeline",
            "timeline('777us')",
            "epochs",
            "rank_epochs",
            "files('dir')",
            "bandwidth('epoch')",
            "file_io",
        ):
            totals = sql(f"select sum(bytes_read), sum(bytes_written) from {table}", path)
            assert totals == [(expected["bytes_read"], expected["bytes_written"])], table
    for command in ("files", "reuse"):
        assert rows(command, folder) == rows(command, tmp_path)


def test_tags_alone_give_the_same_epochs(make_trace, tmp_path):
    source = make_trace(*SHAPES[0])
    folder = rewritten(source, tmp_path / "job", lambda _, text: re.sub(r'.*"epoch\.block".*\n', "", text))
    assert [row[:5] for row in sql(EPOCHS, folder)] == [row[:5] for row in true_epochs(source)]


@pytest.mark.parametrize("host", ["node000", "node001"])
@pytest.mark.parametrize("seconds", [60, -60])
def test_a_wrong_clock_changes_no_figure(make_trace, tmp_path, host, seconds):
    def shift(name, text):
        return re.sub(r'"ts":(\d+)', lambda ts: f'"ts":{int(ts[1]) + seconds * 10**6}', text) if host in name else text

    source = make_trace(*SHAPES[0])
    folder = rewritten(source, tmp_path / "job", shift)
    tables = ["epochs", "bandwidth", "bandwidth('rank')", "reuse", "(select wall_ns from summary)"]
    for table in tables + [
        f"(select * exclude (start_ns) from {table})" for table in ("rank_epochs", "steps", "timeline")
    ]:
        assert sql(f"select * from {table}", folder) == sql(f"select * from {table}", source), table
    first = f"select min(start_ns) from events where host = '{host}'"
    assert sql(first, folder)[0][0] - sql(first, source)[0][0] == seconds * 10**9
    assert "aligned clocks" in run("epochs", folder).stderr


def test_a_clock_that_cannot_be_aligned_changes_no_rank_s_bandwidth(tmp_path):
    for clock in (0, 60 * 10**6):
        for log in (Log(1, "a"), Log(1, "b", clock=clock)):
            log.io("read", "/f", 10, 20, ret=500)
            log.save(tmp_path / str(clock), end=100)
    assert rows("bandwidth", tmp_path / "60000000", "--by", "rank") == rows("bandwidth", tmp_path / "0", "--by", "rank")
    assert sql("select distinct read_sustained from bandwidth('host')", tmp_path / "0") == [(pytest.approx(5e6),)]


def trainer(mark_epoch, tags=True, names=(("fetch.iter", "dataloader"), ("forward", "compute"))):
    """Three epochs of 100 ms. In each, a worker reads for 15 ms; the rank waits for 10 and then computes for 80."""
    rank, worker = Log(1), Log(2, ppid=1)
    for epoch in range(3):
        start, tag = (1 + 110 * epoch) * MS, {"epoch": epoch + 7, "step": 1} if tags else {}
        worker.io("read", "/data", start, 15 * MS, ret=1000 + epoch)
        rank.event(*names[0], start, 10 * MS, **tag)
        rank.event(*names[1], start + 20 * MS, 80 * MS, **tag)
        mark_epoch(rank, start, tag)
    rank.event("train", "pipeline", 0, 400 * MS, **tag)
    return rank, worker


def markers(log, start, _):
    log.metadata("CM", "epoch.start", str(log.origin + start))
    log.metadata("CM", "epoch.end", str(log.origin + start + 100 * MS))


MARKINGS = {
    "epoch": lambda log, start, tag: log.event("epoch", "pipeline", start, 100 * MS, **tag),
    "block": lambda log, start, tag: log.event("epoch.block", "pipeline", start, 100 * MS, **tag),
    "dlio": lambda log, start, _: log.event("DLIOBenchmark._train", "dlio_benchmark", start, 100 * MS),
    "markers": markers,
    "tags only": lambda *_: None,
    "all at once": lambda *arguments: [MARKINGS[name](*arguments) for name in ("epoch", "block", "dlio", "markers")],
}
TIMES = "select epoch, wall_ns, stall_ns, compute_ns, exposed_io_ns, bytes_read from epochs where epoch is not null"


def expected_times(first):
    return [(first + nth, 100 * 10**6, 10 * 10**6, 80 * 10**6, 15 * 10**6, 1000 + nth) for nth in range(3)]


@pytest.mark.parametrize("marking", MARKINGS)
def test_every_marking_gives_the_same_epochs(tmp_path, marking):
    for log in trainer(MARKINGS[marking]):
        log.save(tmp_path)
    assert sql(TIMES, tmp_path) == expected_times(7)
    assert sql("select epoch, step from events where name = 'train'", tmp_path) == [(None, None)]
    assert sql("select rank, epoch from events where op = 'read'", tmp_path) == [(0, 7), (0, 8), (0, 9)]


def test_free_text_categories_with_tags(tmp_path):
    rank, worker = trainer(
        lambda log, start, tag: log.event("sync", "communication-except-io", start + 10 * MS, 4 * MS, **tag),
        names=(("real_IO", "IO"), ("model", "Compute")),
    )
    rank.save(tmp_path), worker.save(tmp_path)
    assert sql(TIMES, tmp_path) == expected_times(7)
    assert sql("select distinct comm_ns from steps", tmp_path) == [(4 * 10**6,)]


def test_regions_can_be_named_by_flags(tmp_path):
    names = (("next_batch", "mine"), ("fit_1", "mine"))
    for log in trainer(lambda log, start, _: log.event("pass", "mine", start, 100 * MS), tags=False, names=names):
        log.save(tmp_path)
    assert "no epochs" in run("epochs", tmp_path).stdout
    flags = ["--epoch-region", "pass", "--wait", "mine/next_batch", "--compute", "fit_*"]
    assert sql(TIMES, tmp_path, *flags) == expected_times(1)
    assert sql(TIMES, tmp_path, *flags[:2])[0] == (1, 100 * 10**6, None, None, None, 1000)
    assert "stall: mine/next_batch" in run("epochs", tmp_path, *flags).stdout
    assert "no region matches 'typo'" in run("epochs", tmp_path, "--compute", "typo", status=1).stderr


@pytest.mark.parametrize("seed", range(5))
def test_busy_and_exposed_time_equal_counting_every_microsecond(tmp_path, seed):
    rng = random.Random(seed)
    reading, durations, exposed = set(), [], []
    for number in range(3):
        rank, worker = Log(10 + number), Log(20 + number, ppid=10 + number)
        io, compute = set(), set()
        for _ in range(40):
            log, ts, dur = rng.choice([rank, worker]), rng.randrange(1, 900), rng.randrange(30)
            log.io("read", "/f", ts, dur, ret=100)
            io.update(range(ts, ts + dur))
            durations.append(dur * 1000)
            ts, dur = rng.randrange(1, 900), rng.randrange(20)
            rank.event("step", "compute", ts, dur)
            compute.update(range(ts, ts + dur))
        rank.event("epoch", "pipeline", 0, 1000)
        rank.save(tmp_path), worker.save(tmp_path)
        reading |= io
        exposed.append((len(io) * 1000, len(compute) * 1000, len(io - compute) * 1000))
    assert sql("select io_ns, compute_ns, exposed_io_ns from rank_epochs where epoch = 1", tmp_path) == exposed
    [job] = rows("bandwidth", tmp_path)
    durations.sort()
    assert job["read_busy_ns"] == len(reading) * 1000
    assert job["read_bandwidth"] == pytest.approx(12_000 / len(reading) * 1e6)
    assert job["read_sustained"] == pytest.approx(12_000 / 1000 * 1e6)
    assert [job[f"read_{p}_ns"] for p in ("p50", "p95", "p99", "max")] == [durations[at] for at in (59, 113, 118, 119)]


def test_a_timeline_spreads_bytes_in_proportion(tmp_path):
    log = Log(1)
    log.io("write", "/f", 5, 20, ret=1000)
    log.io("close", "/f", 25, 2)
    log.save(tmp_path, end=40)
    found = sql("select elapsed_ns, bytes_written, writes, meta_calls, concurrency from timeline('10us')", tmp_path)
    assert found == [(0, 250, 1, 0, 0.5), (10_000, 500, 0, 0, 1.0), (20_000, 250, 0, 1, 0.7), (30_000, 0, 0, 0, 0.0)]


def test_files_show_access_patterns_sharing_and_repeats(tmp_path):
    for pid in (1, 2):
        log, ts = Log(pid), 1
        ts = log.io("open", "/d/img_1.jpg", ts, 1)
        for _ in range(10):
            ts = log.io("read", "/d/img_1.jpg", ts, 1, ret=100)
        for block in range(10) if pid == 1 else ():
            ts = log.io("pread", "/d/img_22.jpg", ts, 1, ret=10, offset=100 * block)
            ts = log.io("lseek", "/e/db", ts, 1, ret=10 * (7 * block % 10), whence=0)
            ts = log.io("read", "/e/db", ts, 1, ret=10)
        log.save(tmp_path)
    assert sql(
        "select path, size_bytes, bytes_read, bytes_reread, ranks, access from files order by path", tmp_path
    ) == [
        ("/d/img_1.jpg", 1000, 2000, 1000, 2, "sequential"),
        ("/d/img_22.jpg", 910, 100, 0, 1, "strided"),
        ("/e/db", 100, 100, 0, 1, "random"),
    ]
    by_pattern = sql("select path, files, shared_files, bytes_read from files('pattern')", tmp_path)
    assert by_pattern == [("/d/img_#.jpg", 2, 1, 2100), ("/e/db", 1, 0, 100)]


def test_a_cyclic_scan_hits_only_in_a_cache_that_holds_it_all(tmp_path):
    for host in ("a", "b"):
        log, ts = Log(1, host), 1
        for file in list(range(16)) * 4:
            ts = log.io("pread", f"/d/{file}", ts, 1, ret=1 << 20, offset=0)
        log.save(tmp_path)
    curve = {row["cache_bytes"] >> 10: row for row in rows("reuse", tmp_path)}
    assert [curve[size]["hit_rate"] for size in (1024, 8192, 16384)] == [0, 0, 0.75]
    assert [curve[size]["shared_hit_rate"] for size in (512, 1024, 16384)] == [0, 0.5, 0.875]
    assert curve[1024]["footprint_bytes"] == 16 << 20


@pytest.mark.parametrize(
    ("flags", "condition"),
    [
        (["--rank", "1,4-5"], "rank in (1, 4, 5)"),
        (["--host", "node001"], "host = 'node001'"),
        (["--path", "/p/lustre1/ckpt"], "layer is null or file like '/p/lustre1/ckpt%'"),
        (["--from", "50ms", "--to", "0.12s"], "start_ns - 1760000000000000000 between 50000000 and 119999999"),
    ],
)
def test_filters_equal_a_where_clause_and_say_what_they_keep(make_trace, flags, condition):
    folder = make_trace(*SHAPES[0])
    query = "select epoch, count(*), coalesce(sum(bytes), 0) from events where {} group by 1 order by 1"
    expected = sql(query.format(condition), folder)
    assert sql(query.format("true"), folder, *flags) == expected
    assert (
        sql("select epoch, events, bytes_read + bytes_written from epochs where events > 0", folder, *flags) == expected
    )
    assert sql("select sum(bytes_read + bytes_written) from timeline", folder, *flags) == [
        (sum(row[2] for row in expected),)
    ]
    assert f"the filters keep {sum(row[1] for row in expected):,} of" in run("summary", folder, *flags).stderr


def test_an_analysis_says_what_the_trace_lacks(tmp_path):
    log = Log(1)
    log.event("work", "app", 1, 5)
    log.save(tmp_path)
    assert "has no I/O calls" in run("timeline", tmp_path, status=1).stderr
    assert "reuse needs single reads" in run("reuse", tmp_path, status=1).stderr
    assert "no reads or writes" in run("bandwidth", tmp_path).stdout


def scaled_run(folder, ranks, wall, read_us):
    for rank in range(ranks):
        log = Log(rank + 1)
        log.io("read", f"/d/part{rank}.bin", 0, read_us, ret=1200 // ranks)
        log.event("solve", "app", read_us, 20)
        log.save(folder, end=wall)
    return folder


def test_diff_gives_signed_changes_and_checks_limits(tmp_path):
    base, new = scaled_run(tmp_path / "base", 1, 1000, 500), scaled_run(tmp_path / "new", 2, 1200, 100)
    changes = {(row["scope"], row["name"]): (row["change_ns"], row["change_calls"]) for row in rows("diff", base, new)}
    assert changes["job", "wall"] == (200_000, 1)
    assert list(changes.items())[-3:] == [
        (("operation", "POSIX/read"), (-300_000, 1)),
        (("pattern", "/d/part#.bin"), (-300_000, 1)),
        (("region", "app/solve"), (20_000, 1)),
    ]
    assert sql(f"select change_ns from diff('{base}', '{new}') where name = 'wall'", base) == [(200_000,)]
    for limit, status in [
        ("wall>10%", 3),
        ("wall>20%", 0),
        ("wall>150us", 3),
        ("read_time<-50%", 3),
        ("bytes_read>0", 0),
    ]:
        run("diff", base, new, "--fail-on", limit, status=status)
    assert "stall is unknown" in run("diff", base, new, "--fail-on", "stall>1%", status=1).stderr
    run("diff", base, new, "--fail-on", "speed>1%", status=2)


def test_compare_gives_scaling_efficiency(tmp_path):
    runs = [scaled_run(tmp_path / str(ranks), ranks, wall, 100) for ranks, wall in [(4, 500), (1, 1000)]]
    found = [(row["ranks"], row["wall_ns"], row["speedup"], row["efficiency"]) for row in rows("compare", *runs)]
    assert found == [(4, 500_000, 2.0, 0.5), (1, 1_000_000, 1.0, 1.0)]
