"""Call stacks, profiles, messages and exports."""

import gzip
import json
import random
import shutil
from xml.etree import ElementTree

import pytest
from support import ROOT, Log, rows, run, sql

ARCHIVE = ROOT / "crates/formats/tests/fixtures/otf2"


def chrome(folder, events, name="trace.json", **members):
    """Events are a name, a start and a duration, and then any other members."""
    records = [
        {"ph": "X", "name": event, "cat": "op", "pid": 9, "tid": 1, "ts": ts, "dur": dur, **(more[0] if more else {})}
        for event, ts, dur, *more in events
    ]
    (folder / name).write_text(json.dumps({"traceEvents": records, **members}))
    return folder / name


@pytest.fixture
def job(tmp_path):
    """Two ranks call `load` within `main`. A tracer writes a call when it ends, so the inner one comes first."""
    for rank, load in enumerate([10, 30]):
        log = Log(100, host=f"node{rank}", rank=rank)
        log.io("read", "/data/a", 20, load, ret=64)
        log.event("load", "app", 20, load)
        log.event("main", "app", 10, 100)
        log.save(tmp_path / "job")
    return tmp_path / "job"


def test_calls_have_their_place_in_the_stack(job):
    query = """select c.name, c.depth, c.self_ns, p.name as caller, c.parent_name, c.bytes from calls c
               left join calls p on c.parent = p.call_id where c.rank = 1 and c.cat <> 'dftracer' order by c.depth"""
    expected = [("main", 0, 70_000, None, None, None), ("load", 1, 0, "main", "main", None)]
    assert sql(query, job) == [*expected, ("read", 2, 30_000, "load", "load", 64)]
    assert sql("select count(*) from calls", job) == sql("select count(*) from events", job)


def test_stacks_equal_those_that_were_generated(tmp_path):
    rng, events, expected = random.Random(1), [], {}

    def call(start, end, depth, tid):
        name, cuts = f"f{len(events)}", sorted(rng.sample(range(start, end), min(end - start, 6) // 2 * 2))
        events.append((name, start, end - start, {"tid": tid}))
        children = list(zip(cuts[::2], cuts[1::2], strict=True))
        expected[name] = (depth, (end - start - sum(stop - first for first, stop in children)) * 1000)
        for first, stop in children:
            call(first, stop, depth + 1, tid)

    for tid in range(20):
        call(0, 100_000, 0, tid)
    rng.shuffle(events)
    found = sql("select name, depth, self_ns from calls", chrome(tmp_path, events))
    assert len(found) > 8192 and {name: (depth, own) for name, depth, own in found} == expected


def test_profile_views(job):
    flat = [(r["name"], r["calls"], r["inclusive_ns"], r["self_ns"], r["imbalance"]) for r in rows("profile", job)]
    assert flat == [
        ("main", 2, 200_000, 160_000, 1.125),
        ("read", 2, 40_000, 40_000, 1.5),
        ("load", 2, 40_000, 0, None),
    ]
    assert sql("select slowest_rank from profile where name = 'read'", job) == [(1,)]
    by_process = rows("profile", job, "--by", "process")
    assert [(r["rank"], r["self_ns"]) for r in by_process if r["name"] == "main"] == [(0, 90_000), (1, 70_000)]
    tree = [(r["name"], r["depth"], r["parent"]) for r in rows("profile", job, "--by", "tree")]
    assert tree == [("main", 0, None), ("load", 1, 0), ("read", 2, 1)]
    assert "    read" in run("profile", job, "--tree").stdout


def test_aggregates_feed_the_profile(tmp_path):
    log = Log(100)
    log.record("read", "POSIX", 3, {"dft_cnt": 5, "dur_sum": 40, "ret_sum": 500}, ts=log.origin)
    log.record("train", "app", 3, {"dft_cnt": 2, "dur_sum": 90}, ts=log.origin)
    found = sql("select name, calls, inclusive_ns, self_ns from profile", log.save(tmp_path))
    assert found == [("train", 2, 90_000, None), ("read", 5, 40_000, 40_000)]


def test_gpu_time_is_split_into_parts_that_add_up(tmp_path):
    def on_gpu(name, cat, stream, ts, dur):
        return name, ts, dur, {"cat": cat, "pid": 0, "tid": stream}

    events = [
        ("launch", 0, 1),
        on_gpu("gemm", "kernel", 7, 10, 30),
        on_gpu("ncclDevKernel_AllReduce", "kernel", 8, 35, 15),
        on_gpu("Memcpy HtoD", "gpu_memcpy", 9, 48, 6),
        on_gpu("forward", "gpu_user_annotation", 7, 0, 100),
        on_gpu("gemm", "kernel", 7, 60, 2),
    ]
    query = "select span_ns, compute_ns, comm_ns, overlap_ns, copy_ns, idle_ns from gpu_time"
    assert sql(query, chrome(tmp_path, events)) == [(52_000, 27_000, 10_000, 5_000, 4_000, 6_000)]
    assert "no work on a GPU" in run("profile", chrome(tmp_path, events[:1]), "--by", "gpu", status=1).stderr


def test_comm_views(job):
    def view(*options):
        return [tuple(row.values()) for row in rows("comm", ARCHIVE, *options)]

    assert view() == [(0, 1, 3, 666), (0, 2, 2, 999), (1, 2, 1, 666)]
    assert view("--by", "rank") == [(0, 5, 1665, 0, 0), (1, 1, 666, 3, 666), (2, 0, 0, 3, 1665)]
    assert view("--by", "size") == [(64, 127, 1, 111), (128, 255, 1, 222), (256, 511, 2, 777), (512, 1023, 2, 1221)]
    assert view("--bin", "50us") == [(0, 50_000, 5, 1665), (50_000, 50_000, 1, 666), (100_000, 50_000, 0, 0)]
    assert view("--by", "collective") == [("allreduce", 1, 16, 24, 8000)]
    assert sql("select sender, receiver, tag, recv_ns - send_ns from messages where bytes = 111", ARCHIVE) == [
        (0, 1, 7, 12_000)
    ]
    assert "no messages" in run("comm", job, status=1).stderr


def test_perfetto_keeps_hosts_apart_and_names_files(job):
    run("export", job, "--to", "perfetto", "-o", job / "out.json.gz")
    events = json.loads(gzip.decompress((job / "out.json.gz").read_bytes()))["traceEvents"]
    names = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
    reads = [(names[e["pid"]], e["ts"], e["dur"], e["args"]["file"]) for e in events if e["name"] == "read"]
    assert reads == [("node0 rank 0 (pid 100)", 20, 10, "/data/a"), ("node1 rank 1 (pid 100)", 20, 30, "/data/a")]
    assert rows("summary", job)["events"] == 10, "the export is not counted beside its sources"
    assert rows("summary", job / "out.json.gz")["events"] == 10


def test_perfetto_gets_overlapping_calls_on_lanes_of_their_own(tmp_path):
    trace = chrome(tmp_path, [("a", 0, 10), ("b", 5, 10), ("c", 12, 1)])
    run("export", trace, "--to", "perfetto", "-o", tmp_path / "out.json")
    lanes = {
        e["name"]: e["tid"] for e in json.loads((tmp_path / "out.json").read_text())["traceEvents"] if e["ph"] == "X"
    }
    assert lanes["a"] == lanes["c"] != lanes["b"]


def test_perfetto_uses_no_more_lanes_than_calls_overlap(tmp_path):
    run("export", chrome(tmp_path, [("a", ts, 20) for ts in range(100)]), "--to", "perfetto", "-o", tmp_path / "o.json")
    slices = [e for e in json.loads((tmp_path / "o.json").read_text())["traceEvents"] if e["ph"] == "X"]
    assert len({e["tid"] for e in slices}) == 20
    assert len({(e["tid"], e["ts"] + tick) for e in slices for tick in range(20)}) == 100 * 20


def test_flame_graphs_keep_odd_names_as_text(tmp_path):
    trace = chrome(tmp_path, [("<b>;\nx", 0, 10), ("layer 2", 1, 3)])
    run("export", trace, "--to", "flamegraph", "-o", tmp_path / "out.folded")
    assert (tmp_path / "out.folded").read_text() == "<b>, x 7000\n<b>, x;layer_2 3000\n"
    run("export", trace, "--to", "flamegraph", "-o", tmp_path / "out.svg")
    titles = ElementTree.parse(tmp_path / "out.svg").iter("{http://www.w3.org/2000/svg}title")
    assert "<b>, x (10,000 ns, 100.00%)" in [title.text for title in titles]
    assert "one of the inputs" in run("export", trace, "--to", "flamegraph", "-o", trace, status=1).stderr


def test_merge_takes_other_formats_and_says_what_is_lost(tmp_path, job):
    shutil.copytree(ARCHIVE, job / "otf2")
    chrome(job, [("outer", 5, 3), ("inner", 5, 3)], distributedInfo={"rank": 7})
    assert "cannot hold 6 messages, 1 collective operation" in run("merge", job, "-o", tmp_path / "all.pfw").stderr
    columns = "host, rank, name, start_ns, dur_ns, layer, op, file, bytes, file_offset, depth, self_ns"
    query = f"select {columns} from calls order by start_ns, rank, name"
    assert sql(query, tmp_path / "all.pfw") == sql(query, job)


def test_writing_to_stdout_is_not_the_jobs_io():
    assert sql("select cat, file, bytes from events where name = 'write' order by start_ns", ARCHIVE) == [
        ("POSIX", "/data/in", 8),
        ("stream_io", "<STDOUT>", 5),
    ]
    assert rows("summary", ARCHIVE)["bytes_written"] == 8


def test_a_converted_trace_is_not_counted_beside_its_sources(tmp_path):
    shutil.copytree(ARCHIVE, tmp_path / "run")
    run("merge", cwd=tmp_path / "run")
    (tmp_path / "run").rename(tmp_path / "moved")
    assert rows("summary", tmp_path)["events"] == 9
    assert (
        rows("summary", tmp_path / "moved/merged.pfw.gz", chrome(tmp_path, [("a", 0, 1)]), "--strict")["events"] == 10
    )
