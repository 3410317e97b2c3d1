"""Pipit's operations against plain Python, hand-worked cases and Pipit's own figures."""

import json
import random
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import otf2
import polars as pl
import pydft_analyzer as dft
import pytest
from pydft_analyzer import Filter
from pytest import approx
from support import ROOT, START_US, Log

sys.path.insert(0, str(ROOT / "benches"))
from format_inputs import darshan_log, mpi_world, posix_record

SPAN = 600
TIME = "Timestamp (ns)"


@dataclass(eq=False)
class Call:
    """In microseconds."""

    rank: int
    path: tuple
    start: int
    end: int
    children: list = field(default_factory=list)

    @property
    def name(self):
        return self.path[-1]

    @property
    def own(self):
        """The microseconds in which it is the innermost call."""
        return set(range(self.start, self.end)).difference(*(range(c.start, c.end) for c in self.children))


@pytest.fixture(params=range(4))
def nested(request, tmp_path):
    """Random stacks on three ranks, with touching and equal intervals, and the calls in order of exit."""
    rng, calls = random.Random(request.param), []

    def fill(log, call):
        cuts = sorted(rng.choice([call.start, call.end, rng.randint(call.start, call.end)]) for _ in range(7))
        for start, end in zip(cuts, cuts[1:], strict=False):
            if start < end and len(call.path) < 5 and rng.random() < 0.7:
                call.children.append(Call(call.rank, (*call.path, rng.choice("abcde"[call.rank :])), start, end))
                fill(log, call.children[-1])
        log.event(call.name, "app", call.start, call.end - call.start)
        calls.append(call)

    for rank in range(3):
        log = Log(300 - rank, rank=rank)
        fill(log, Call(rank, ("main",), 0, SPAN - 100 * rank))
        log.save(tmp_path)
    return dft.read(tmp_path), calls


def sums(calls, value):
    totals = defaultdict(Counter)
    for call in calls:
        totals[call.name][call.rank] += 1000 * value(call)
    return totals


def test_flat_profile_load_imbalance_and_idle_time(nested):
    trace, calls = nested
    own, whole = sums(calls, lambda call: len(call.own)), sums(calls, lambda call: call.end - call.start)
    means = {name: sum(shares.values()) / len(shares) for name, shares in own.items()}
    assert trace.flat_profile()["time.exc"].to_dict() == approx(means)
    assert trace.flat_profile(groupby_column=["Name", "Thread"]).xs(0, level=1)["time.exc"].to_dict() == approx(means)
    per_process = trace.flat_profile(["time.inc", "time.exc"], per_process=True)["time.inc"].to_dict()
    assert per_process == {(name, rank): ns for name, shares in whole.items() for rank, ns in shares.items()}

    imbalance = trace.load_imbalance(num_processes=2)
    assert list(imbalance.columns) == ["time.exc.imbalance", "Top processes", "time.exc.mean"]
    assert list(imbalance["time.exc.mean"]) == approx(sorted(means.values(), reverse=True))
    for name, (ratio, top, _) in imbalance.dropna().iterrows():
        assert ratio == approx(max(own[name].values()) / means[name])
        assert [own[name][rank] for rank in top] == sorted(own[name].values(), reverse=True)[:2]

    idle = trace.idle_time(["a", "c", "absent"])
    assert idle.values.tolist() == [[rank, whole["a"][rank] + whole["c"][rank]] for rank in range(3)]

    runs = dft.Trace.multirun_analysis([trace, trace.filter(rank=2)])
    assert list(runs.index) == [3, 1] and runs.sum().is_monotonic_decreasing
    assert runs.loc[3].to_dict() == approx(means)
    assert runs.loc[1].dropna().to_dict() == {name: shares[2] for name, shares in own.items() if 2 in shares}


@pytest.mark.parametrize("bins", [1, 12, 600])
def test_time_profile(nested, bins):
    trace, calls = nested
    expected = defaultdict(lambda: [0] * bins)
    for name, moments in [(call.name, call.own) for call in calls] + [
        ("idle_time", [*range(500, 600), *range(400, 600)])
    ]:
        for moment in moments:
            expected[name][moment * bins // SPAN] += 1000
    profile = trace.time_profile(bins)
    assert list(profile.columns[:3]) == ["bin_end", "bin_start", "idle_time"]
    assert list(profile["bin_end"]) == approx([1000 * SPAN * (n + 1) / bins for n in range(bins)])
    for name in profile.columns[2:]:
        assert list(profile[name]) == approx(expected[name])
    assert set(expected) <= set(profile.columns)
    assert list(trace.time_profile(bins, normalized=True).iloc[:, 2:].sum(axis=1)) == approx([1] * bins)


def test_enter_leave_frame_and_tree(nested):
    trace, calls = nested
    rows, found = trace.calc_exc_metrics(), []
    assert rows[TIME].is_monotonic_increasing
    nodes, stacks = trace.create_cct()["Graph_Node"], defaultdict(list)
    for index, row in rows[~rows["Name"].isin(["start", "end"])].iterrows():
        stack = stacks[row["Process"]]
        if row["Event Type"] == "Enter":
            assert row["_depth"] == len(stack) and (not stack or row["_parent"] == stack[-1])
            stack.append(index)
            continue
        entered = stack.pop()
        entry = rows.loc[entered]
        assert (row["_matching_event"], entry["_matching_event"]) == (entered, index)
        assert (row["_matching_timestamp"], entry["time.inc"]) == (entry[TIME], row[TIME] - entry[TIME])
        children = list(rows.index[(rows["_parent"] == entered).fillna(False)])
        assert children == (entry["_children"] if isinstance(entry["_children"], list) else [])
        found.append((row["Process"], tuple(trace.cct[nodes[entered]].path()), entry[TIME], entry["time.exc"]))
    assert sorted(found) == sorted((call.rank, call.path, 1000 * call.start, 1000 * len(call.own)) for call in calls)
    assert sorted(tuple(node.path()) for node in trace.cct) == sorted({call.path for call in calls})


@pytest.mark.parametrize("merged", [False, True])
@pytest.mark.parametrize(("start", "end"), [(100, 101), (250, 420), (0, 37)])
def test_a_slice_keeps_each_moment_with_its_call(nested, start, end, merged, tmp_path_factory):
    trace, calls = nested
    if merged:
        trace = dft.read(trace.merge(tmp_path_factory.mktemp("merged") / "job.pfw"))
    touching = [call for call in calls if call.start <= end and call.end >= start]
    expected = sums(touching, lambda call: len(call.own.intersection(range(start, end))))
    sliced = trace.slice(1000 * start, 1000 * end)
    assert sliced.flat_profile(per_process=True)["time.exc"].to_dict() == {
        (name, rank): ns for name, shares in expected.items() for rank, ns in shares.items()
    }
    assert (sliced.enter_leave[TIME].min(), sliced.enter_leave[TIME].max()) == (1000 * start, 1000 * end)
    assert sliced.summary()["wall_ns"][0] == 1000 * (end - start)
    whole = trace.slice(1000 * start, 1000 * end, clip_values=False).filter("cat = 'app'").events
    assert sorted(whole["dur_ns"]) == sorted(1000 * (call.end - call.start) for call in touching)


def test_slices_share_out_the_bytes(trace):
    assert [trace.slice(*window).summary()["bytes_read"][0] for window in [(None, 60_000), (60_000, None)]] == (
        [2048, 16384 - 2048]
    )
    assert trace.origin_ns == trace.slice(60_000).origin_ns == 1000 * START_US
    assert trace.slice(10**9).events.empty


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        (Filter("Name", "in", ["c", "it's"]), lambda call: call.name == "c"),
        (Filter("Name", "==", "c' or '1' = '1"), lambda call: False),
        (Filter("Name", "not-in", []), lambda call: True),
        (Filter("Process", "!=", 1), lambda call: call.rank != 1),
        (Filter("file", "!=", "/a"), lambda call: True),
        (Filter("time.exc", ">", 20_000.5) | Filter("_depth", "==", 1), lambda c: len(c.own) > 20 or len(c.path) == 2),
        (
            ~Filter("Process", "<", 2) & Filter("time.inc", "<=", 50_000),
            lambda c: c.rank == 2 and c.end - c.start <= 50,
        ),
        (Filter(TIME, "between", [90_000, 300_000]), lambda call: 90 <= call.start <= 300 or 90 <= call.end <= 300),
        (Filter(expr="`Name` == 'd' and rank > 0 -- note"), lambda call: call.name == "d" and call.rank > 0),
    ],
)
def test_filter(nested, condition, holds):
    trace, calls = nested
    kept = trace.filter(condition).filter("cat", "==", "app").enter_leave
    kept = kept.loc[kept["Event Type"] == "Enter", ["Process", "Name", TIME]]
    assert sorted(kept.values.tolist()) == sorted([c.rank, c.name, 1000 * c.start] for c in calls if holds(c))


def test_workers_are_processes_of_their_own(job):
    trace = dft.read(job, frame="polars")
    assert trace.idle_time()["Process"].to_list() == trace.processes["process"].to_list()
    one = trace.filter("Process", "==", 3)
    assert one.flat_profile(per_process=True)["Process"].unique().to_list() == [3]
    assert one.summary()["processes"].item() == 1
    by_file = trace.flat_profile("time.inc", "file", per_process=True).drop_nulls()
    assert by_file["time.inc"].sum() == trace.events.filter(pl.col("file").is_not_null())["dur_ns"].sum()
    rows = trace.calc_exc_metrics()
    assert (rows.height, rows["time.exc"].sum()) == (2 * trace.events.height, trace.calls["self_ns"].sum())


def test_totals_are_profiled_and_never_half_filtered(tmp_path):
    log = darshan_log(["/data/a"], {1: (4, [posix_record(0, 0, 100), posix_record(0, 1, 300)])}, 2)
    (tmp_path / "a.darshan").write_bytes(log)
    trace = dft.Trace.from_darshan(tmp_path)
    assert trace.flat_profile().loc["read", "time.exc"] == approx(200 * 1e5)
    assert trace.filter("rank", "==", 1).summary()["bytes_read"][0] == 300 * 4096
    assert list(trace.darshan_posix["posix_reads"]) == [100, 300]
    for call in (lambda: trace.filter("op", "==", "write"), lambda: trace.slice(0, 1), trace.time_profile):
        with pytest.raises(dft.MissingDataError):
            call()


@pytest.fixture(scope="module")
def mpi(tmp_path_factory):
    """Rank 0 works and sends to 1, which waited. 1 sends to 2, which did not. All join a barrier, 1 last."""
    folder = tmp_path_factory.mktemp("mpi") / "run"
    programs = [
        [("work", 0, 30), ("MPI_Send", 30, 34, 1, 100), ("MPI_Barrier", 35, 80), ("MPI_Finalize", 81, 90)],
        [("setup", 0, 5), ("MPI_Recv", 5, 36, 0, 100), ("MPI_Send", 37, 40, 2, 900), ("work", 40, 70)]
        + [("MPI_Barrier", 75, 80), ("MPI_Finalize", 81, 90)],
        [("work", 0, 50), ("MPI_Recv", 50, 55, 1, 900), ("MPI_Barrier", 55, 80), ("tidy", 80, 90)]
        + [("MPI_Finalize", 90, 100)],
    ]
    with otf2.writer.open(str(folder), timer_resolution=10**9) as archive:
        defs = archive.definitions
        cycles = defs.metric("cycles", value_type=otf2.Type.UINT64)
        world, writers = mpi_world(archive, 3)
        for events, program in zip(writers, programs, strict=True):

            def mark(edge, name, time, events=events):
                events.metric(time, cycles, time * time)
                edge(time, defs.region(name))

            mark(events.enter, "main", 0)
            for name, start, end, *message in program:
                mark(events.enter, name, start)
                if name == "MPI_Send":
                    events.mpi_send(start + 1, message[0], world, 0, message[1])
                elif name == "MPI_Recv":
                    events.mpi_recv(end - 1, message[0], world, 0, message[1])
                elif name == "MPI_Barrier":
                    events.mpi_collective_begin(start + 1)
                    events.mpi_collective_end(end - 1, otf2.CollectiveOp.BARRIER, world, 2**32 - 1, 0, 0)
                mark(events.leave, name, end)
            mark(events.leave, "main", 100)
    return dft.Trace.from_otf2(folder, num_processes=2, create_cct=True)


def test_messages(mpi):
    assert mpi.comm_matrix().tolist() == [[0, 100, 0], [0, 0, 900], [0, 0, 0]]
    assert mpi.comm_matrix("count").tolist() == [[0, 1, 0], [0, 0, 1], [0, 0, 0]]
    assert mpi.comm_by_process().to_dict("list") == {"Sent": [100, 900, 0], "Received": [0, 100, 900]}
    assert [part.tolist() for part in mpi.message_histogram(2)] == [[1, 1], [100, 500, 900]]
    assert [part.tolist() for part in mpi.comm_over_time(bins=2)] == [[1000, 0], [0, 50, 100]]
    assert mpi.comm_over_time("count", "receive", 4)[0].tolist() == [0, 1, 1, 0]
    assert list(mpi.idle_time(mpi_events=True)["Idle Time"]) == [0, 31, 5]
    assert mpi.filter("Name", "==", "MPI_Send").comm_matrix().sum() == 1000
    assert mpi.filter("Name", "==", "work").comm_matrix().sum() == 0
    assert mpi.filter("Process", "==", 1).comm_matrix().sum() == mpi.slice(35, 60).comm_matrix().sum() == 900
    sends = mpi.enter_leave[mpi.enter_leave["Name"] == "MpiSend"]
    assert [json.loads(text)["msg_length"] for text in sends["Attributes"]] == [100, 900]


def test_counters_are_metrics(mpi):
    rows = mpi.calc_exc_metrics()
    main = rows[(rows["Name"] == "main") & (rows["Process"] == 0)]
    assert list(main["cycles"]) == [0, 100**2]
    assert main[["cycles.inc", "cycles.exc"]].iloc[0].tolist() == [
        100**2,
        35**2 - 34**2 + 81**2 - 80**2 + 100**2 - 90**2,
    ]
    assert mpi.flat_profile("cycles.exc").loc["work", "cycles.exc"] == (30**2 + 70**2 - 40**2 + 50**2) / 3
    assert "time.inc" not in mpi.calc_inc_metrics(["cycles"])
    with pytest.raises(dft.MissingDataError, match="no metric flops, only time, cycles"):
        mpi.flat_profile("flops.inc")


def test_the_critical_path_follows_only_waits(mpi):
    def steps(trace):
        return [[f"{row.Process}:{row.Name}" for row in part.itertuples()] for part in trace.critical_path_analysis()]

    assert steps(mpi) == [
        ["2:main", "2:MPI_Finalize", "2:tidy", "2:MPI_Barrier"],
        ["1:work", "1:MPI_Send", "1:MPI_Recv", "0:MPI_Send", "0:work"],
    ]
    assert steps(mpi.slice(0, 55, clip_values=False).filter("name in ('MPI_Recv', 'MPI_Send') or dur_ns = 50")) == [
        ["2:MPI_Recv", "2:work"]
    ]


def test_gpu_ranges(tmp_path):
    def event(cat, name, ts, dur, stream=None, **args):
        lane = {"pid": 9, "tid": 9} if stream is None else {"pid": 0, "tid": stream}
        args |= {} if stream is None else {"device": 0, "stream": stream}
        return {"ph": "X", "cat": cat, "name": name, "ts": ts, "dur": dur, **lane, "args": args}

    for rank in range(2):
        events = [
            event("user_annotation", "step", 0, 50),
            event("user_annotation", "forward", 5, 10),
            event("user_annotation", "reduce", 20, 10),
            event("cuda_runtime", "cudaLaunchKernel", 6, 2, correlation=1),
            event("cuda_runtime", "cudaLaunchKernel", 21, 2, correlation=2),
            event("cuda_runtime", "cudaMemcpyAsync", 60, 2, correlation=3),
            event("kernel", "gemm", 100, 40, 7, correlation=1),
            event("kernel", "ncclKernel_AllReduce", 130, 20 + 10 * rank, 8, correlation=2),
            event("gpu_memcpy", "Memcpy DtoH", 170, 10, 7, correlation=3),
        ]
        text = json.dumps({"schemaVersion": 1, "distributedInfo": {"rank": rank}, "traceEvents": events})
        (tmp_path / f"{rank}.json").write_text(text)
    trace = dft.Trace.from_pytorch(tmp_path)
    assert (trace.comm_comp_breakdown() / 1000).T.to_dict("list") == {
        "0": [30, 10, 10, 30],
        "1": [30, 10, 20, 20],
        "Average": [30, 10, 15, 25],
    }
    first = trace.filter(rank=0)

    def breakdown(*arguments, **options):
        return (first.time_breakdown(*arguments, **options)["time.inc"] / 1000).to_dict()

    assert breakdown() == {"step": 110, "forward": 50, "reduce": 30}
    assert breakdown(depth=0) == {"step": 110}
    assert breakdown(["^f", "x"], depth=-1) == {"forward": 50, "Other": 30}
    assert sorted(first.filter_by_label("forward").events["name"]) == ["cudaLaunchKernel", "forward", "gemm"]
