"""Real files of every format but .pfw, through the command, against the figures of other tools."""

import json

import pytest
from support import rows, run, sql


def cases(corpus, *formats):
    found = [path for name in formats for path in sorted((corpus / name).glob("*/expected.json"))]
    assert found
    return [(path.parent, json.loads(path.read_text())) for path in found]


def assert_regions(found, expected, case, rounded=False):
    """Converting each time from ticks, in place of their sum, can cost a nanosecond at each edge."""
    slack = 2 * sum(calls for calls, *_ in found.values()) if rounded else 0
    for region in expected["top_regions"]:
        calls, inclusive, own = found[region["name"]]
        assert calls == region["calls"], (case, region)
        assert abs(inclusive - region["inclusive_ns"]) <= (calls if rounded else 0), (case, region, inclusive)
        assert abs(own - region["exclusive_ns"]) <= slack, (case, region, own)


def regions(case, condition="true"):
    query = f"select name, count(*), sum(dur_ns), sum(self_ns) from calls where {condition} group by name"
    return {name: figures for name, *figures in sql(query, case)}


def test_top_regions(corpus):
    for case, expected in cases(corpus, "otf2", "chrome", "hpctoolkit", "projections", "nsight"):
        if "top_regions" in expected:
            profile = {
                r["name"]: [r["calls"], r["inclusive_ns"], r["self_ns"]] for r in rows("profile", case, "--strict")
            }
            assert_regions(profile, expected, case, rounded="timer_resolution" in expected)
            assert regions(case) == profile, case


def test_messages_and_locations(corpus):
    for case, expected in cases(corpus, "otf2", "hpctoolkit", "projections"):
        sent = sql("select count(*), coalesce(sum(bytes), 0) from messages", case)
        assert sent == [(expected["messages"]["count"], expected["messages"]["bytes"])], case
        if first_row := expected.get("pipit", {}).get("comm_matrix_size_row0"):
            matrix = {cell["receiver"]: cell["bytes"] for cell in rows("comm", case) if cell["sender"] == 0}
            assert sum(matrix.values()) == sum(first_row), case
            # There Pipit takes a sub-communicator's rank for a world rank.
            if case.name != "sst-macro-mpi":
                assert [matrix.get(rank, 0) for rank in range(len(first_row))] == first_row, case
        if "timer_resolution" not in expected:
            assert rows("summary", case)["processes"] == expected["locations"], case


def test_counts_of_calls(corpus):
    for case, expected in cases(corpus, "hpctoolkit", "projections", "nsight"):
        [(calls, names, last)] = sql(
            "select count(*), count(distinct name), max(start_ns + dur_ns) - min(start_ns) from events", case
        )
        left_out = dict(sql("select kind, sum(count) from problems group by 1", case))
        kinds = expected.get("events_by_kind", {})
        if "rows_by_event_type" in expected:
            assert (calls, last) == (
                expected["rows_by_event_type"]["Enter"],
                expected["last_ns"] - expected["first_ns"],
            )
        elif "calls" in expected:
            assert (calls, names) == (expected["calls"], expected["regions"])
        elif "events" in expected:
            begun, ended = (sum(kinds[str(kind + side)] for kind in (2, 6, 14, 16, 18)) for side in (0, 1))
            assert (begun - calls, ended - calls) == tuple(
                left_out.get(f"unmatched_{side}", 0) for side in ("enter", "leave")
            )
        else:
            assert calls == expected["memcpy"]["count"] + sum(
                expected[group]["calls"] for group in ("cuda_api", "kernels", "nvtx")
            )


def test_projections_entries(corpus):
    for case, expected in cases(corpus, "projections"):
        query = (
            "select json_get_int(args, 'entry_id'), count(*), sum(dur_ns) from events where cat = 'entry' group by 1"
        )
        assert {tuple(entry.values()) for entry in expected["top_entries"]} <= set(sql(query, case)), case


def test_nsight_exports(corpus):
    for case, expected in cases(corpus, "nsight"):
        if "cuda_api" in expected:
            for group, cat in [("cuda_api", "cuda_runtime"), ("kernels", "kernel"), ("nvtx", "nvtx")]:
                found = regions(case, f"cat = '{cat}'")
                assert_regions(found, expected[group], case)
                assert (len(found), sum(row[0] for row in found.values())) == (
                    expected[group]["regions"],
                    expected[group]["calls"],
                )
            copies = sql("select count(*), sum(json_get_int(args, 'bytes')) from events where cat = 'gpu_memcpy'", case)
            assert copies == [(expected["memcpy"]["count"], expected["memcpy"]["bytes"])]


def test_darshan_totals(corpus):
    layers = {
        "POSIX": "posix",
        "MPI-IO": "mpiio",
        "STDIO": "stdio",
        "H5D": "hdf5",
        "PNETCDF_VAR": "pnetcdf",
        "DFS": "dfs",
        "DAOS": "daos",
    }
    for name, expected in json.loads((corpus / "darshan/expected.json").read_text()).items():
        log, modules = corpus / "darshan" / name, expected["modules"]
        totals = {
            layer: moved
            for layer, *moved in sql("select layer, sum(bytes_read), sum(bytes_written) from file_io group by 1", log)
        }
        for module in modules.keys() & layers.keys():
            assert totals[layers[module]] == [modules[module]["bytes_read"], modules[module]["bytes_written"]], (
                name,
                module,
            )
        summary = rows("summary", log, "--strict")
        assert summary["processes"] == expected["nprocs"], name
        for estimate in summary["darshan_estimate"]:
            assert estimate["agg_perf_by_slowest"] == pytest.approx(
                modules[estimate["module"]]["agg_perf_by_slowest"], rel=1e-9
            )
        if "HEATMAP" in modules:
            assert sql("select sum(bytes_read), sum(bytes_written) from timeline", log) == [
                (summary["bytes_read"], summary["bytes_written"])
            ], name
        for finding in summary["findings"]:
            assert sql(finding["sql"], log), (name, finding)


def test_darshan_folders(corpus):
    expected = json.loads((corpus / "darshan/expected.json").read_text())
    logs = [log["modules"]["POSIX"] for name, log in expected.items() if name.startswith("dlio_logs/")]
    query = "select count(*), sum(posix_bytes_read) from darshan_posix"
    assert sql(query, corpus / "darshan/dlio_logs") == [
        (sum(log["records"] for log in logs), sum(log["bytes_read"] for log in logs))
    ]
    assert len(rows("compare", corpus / "darshan/dlio_logs")) == 1
    assert len(rows("compare", corpus / "darshan/pydarshan_workflow")) == 3
    assert "lower bounds" in run("summary", corpus / "darshan/imbalanced_io").stderr
