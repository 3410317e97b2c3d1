"""Real traces give the figures that Pipit gives, but for its known faults."""

import json

import pydft_analyzer as dft
import pytest
from pytest import approx

pytestmark = pytest.mark.filterwarnings("ignore::pydft_analyzer.TraceWarning")
TIME = "Timestamp (ns)"
OTF2 = ["generated-posix-io", "generated-threads-subcomm", "mi300-gpu-metrics", "ping-pong", "ping-pong-papi"]
OTF2 += ["sst-macro-mpi", "stencil4d-32"]


def expected_of(folder):
    return json.loads((folder / "expected.json").read_text())


def shape(trace):
    rows = trace._match_events()
    return {
        "rows": len(rows),
        "processes": rows["Process"].nunique(),
        "rows_by_event_type": rows["Event Type"].value_counts().to_dict(),
        "first_ns": approx(rows[TIME].min(), abs=1),
        "last_ns": approx(rows[TIME].max(), abs=1),
        "unmatched_enters": ((rows["Event Type"] == "Enter") & rows["_matching_event"].isna()).sum(),
    }


def check_top_regions(trace, expected):
    sums = trace.flat_profile(["time.inc", "time.exc"], per_process=True).groupby("Name", observed=True).sum()
    for region in expected["top_regions"]:
        figures = [region["inclusive_ns"], region["exclusive_ns"]]
        assert list(sums.loc[region["name"]]) == approx(figures, abs=region["calls"])


@pytest.mark.parametrize("case", OTF2)
def test_otf2(case, corpus):
    trace, expected = dft.Trace.from_otf2(corpus / "otf2" / case), expected_of(corpus / "otf2" / case)["pipit"]
    if case == "mi300-gpu-metrics":
        # Pipit drops the GPU's locations.
        trace = trace.filter("Thread", "==", 0)
    found = shape(trace)
    assert found == {key: expected[key] for key in found}
    top = trace.flat_profile()["time.exc"].nlargest(5)
    calls = trace.profile().groupby("name", observed=True)["calls"].sum()
    for name, mean in expected["flat_profile_time_exc_top5"].items():
        # Each timestamp is rounded to a nanosecond here.
        assert trace.flat_profile().loc[name, "time.exc"] == approx(mean, abs=calls.sum() / found["processes"])
    assert top.min() == approx(min(expected["flat_profile_time_exc_top5"].values()), rel=1e-4)
    if case == "sst-macro-mpi":
        # Four bytes go to rank 1 of a communicator of the world's ranks 0 and 6. Pipit gives them to world rank 1.
        expected["comm_matrix_size_row0"][1] -= 4
        expected["comm_matrix_size_row0"][6] += 4
    if "comm_matrix_size_row0" in expected:
        assert list(trace.comm_matrix()[0]) == expected["comm_matrix_size_row0"]


def test_a_sub_communicators_ranks_are_not_taken_for_the_worlds(corpus):
    matrix = dft.read(corpus / "otf2" / "generated-threads-subcomm").comm_matrix("count")
    assert (matrix[3][2], matrix[3][1], matrix.sum()) == (1, 0, 1)


def test_papi_counters_add_up(corpus):
    rows = dft.read(corpus / "otf2" / "ping-pong-papi").calc_exc_metrics()
    assert rows["PAPI_TOT_CYC.exc"].sum() == rows.loc[rows["_depth"] == 0, "PAPI_TOT_CYC.inc"].sum() > 0


def test_projections(corpus):
    folder = corpus / "projections" / "ping-pong"
    trace, expected = dft.Trace.from_projections(folder), expected_of(folder)
    found = shape(trace)
    # Pipit's unstable sort leaves 16 entries unmatched, and it skips broadcasts.
    pipit, broadcasts = expected["pipit"], expected["events_by_kind"]["20"]
    pipit["unmatched_enters"] = expected["unmatched_enters"]
    pipit["rows"] += broadcasts
    pipit["rows_by_event_type"]["Instant"] += broadcasts
    assert found == {key: pipit[key] for key in found}
    check_top_regions(trace, expected)


def test_hpctoolkit(corpus):
    folder = corpus / "hpctoolkit" / "ping-pong"
    trace, expected = dft.Trace.from_hpctoolkit(folder), expected_of(folder)
    found = shape(trace)
    # Loops are no regions here, so their rows are missing.
    kinds = {kind: count for kind, count in expected["rows_by_event_type"].items() if "Loop" not in kind}
    assert found == {key: expected[key] for key in found} | {"rows": sum(kinds.values()), "rows_by_event_type": kinds}
    check_top_regions(trace, expected)


def test_nsight(corpus):
    folder = corpus / "nsight" / "nbody-nvtx-csv"
    trace, expected = dft.Trace.from_nsight(folder), expected_of(folder)
    assert len(trace.enter_leave) == expected["pipit_read"]["rows"]
    check_top_regions(trace, expected)
    ranges = dft.Trace.from_nsight_sqlite(corpus / "nsight" / "saxpy-mpi-sqlite", trace_types=["nvtx"])
    assert set(ranges.events["cat"]) == {"nvtx"}


@pytest.mark.parametrize("case", ["chrome/two-ranks", "chrome/alexnet", "nsight/saxpy-mpi-sqlite", "otf2/stencil4d-32"])
def test_the_operations_agree_with_each_other(case, corpus):
    trace = dft.read(corpus / case)
    total = trace.flat_profile(per_process=True)["time.exc"].sum()
    assert trace.calc_exc_metrics()["time.exc"].sum() == total
    assert trace.time_profile().iloc[:, 3:].sum().sum() == approx(total, rel=1e-3)
    assert trace.create_cct()["Graph_Node"].nunique() == len(trace.cct)
    assert trace.time_breakdown()["time.inc"].min() >= 0
    assert all(part[TIME].notna().all() and len(part) for part in trace.critical_path_analysis())
