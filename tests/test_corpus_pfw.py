"""Real DFTracer traces, against figures computed line by line with Python's json module."""

import json

import pytest
from support import rows, run, sql

CASES = [
    "dlio-2023-trailing-comma",
    "profiler-0.0-quoted-posix",
    "profiler-0.0-quoted-dlio",
    "dftracer-1.0.5-hash16-cm1",
    "dftracer-1.0.8-hash64-dlio",
    "dftracer-2.0.3-preload",
    "dftracer-2.0.3-preload-aggregated",
    "dftracer-2.2.0-preload",
    "dftracer-2.2.0-preload-aggregated",
    "dftracer-2.2.0-preload-no-metadata",
    "dftracer-2.2.0-preload-ns-plain",
    "dftracer-2.2.0-ai",
    "dftracer-2.2.0-ai-aggregated",
]
WITHOUT_SIZES = ["dlio-2023-trailing-comma", "dftracer-2.2.0-preload-no-metadata"]


@pytest.mark.parametrize("case", CASES)
def test_reference_figures(corpus, case):
    folder = corpus / "pfw" / case
    expected = json.loads((folder / "expected.json").read_text())
    assert dict(sql("select cat, count(*) from events group by cat", folder)) == expected["events_per_category"]
    moved = ", ".join(
        f"coalesce(sum(bytes) filter (where layer = '{layer}' and op = '{op}'), 0) as {layer}_{op}"
        for layer in ("posix", "stdio")
        for op in ("read", "write")
    )
    files = "count(distinct file) filter (where cat in ('POSIX', 'STDIO'))"
    keys = ["posix_bytes_read", "posix_bytes_written", "stdio_bytes_read", "stdio_bytes_written", "distinct_files"]
    assert sql(f"select {moved}, {files} from events", folder) == [tuple(expected[key] for key in keys)]

    summary = rows("summary", folder, "--strict")
    assert summary["events"] == expected["duration_events"]
    assert summary["processes"] == expected["processes"]
    assert summary["wall_ns"] == expected["span"] * {"US": 1000, "NS": 1}[expected["time_unit"]]
    if case in WITHOUT_SIZES:
        assert summary["bytes_read"] is None
        assert "DFTRACER_INC_METADATA=1" in run("summary", folder).stderr
    elif "aggregated" not in expected:
        assert summary["files"] == expected["distinct_files"]
        assert summary["bytes_read"] == expected["posix_bytes_read"] + expected["stdio_bytes_read"]
        assert summary["bytes_written"] == expected["posix_bytes_written"] + expected["stdio_bytes_written"]


@pytest.mark.parametrize(
    ("case", "read", "written", "forked"),
    [
        ("dftracer-2.2.0-preload-aggregated", 44_820, 42_260, True),
        ("dftracer-2.0.3-preload-aggregated", 44_520, 41_960, True),
        ("dftracer-2.2.0-ai-aggregated", 786_432, 1_048_576, False),
    ],
)
def test_aggregates_give_what_the_program_really_moved(corpus, case, read, written, forked):
    folder = corpus / "pfw" / case
    by_layer = sql("select layer, sum(bytes_read), sum(bytes_written) from file_io group by 1 order by 1", folder)
    assert by_layer == [("posix", read, written), ("stdio", 800, 800)][: 1 + forked]
    assert sql("select name from aggregates where lower_bound", folder) == [("read",)] * forked
    assert (("repeated_aggregates",) in sql("select kind from problems", folder)) == forked


def test_records_that_forked_workers_repeat_are_reported(corpus):
    folder = corpus / "pfw" / "profiler-0.0-quoted-dlio"
    assert sql("select kind, count from problems", folder) == [("repeated_records", 4840)]


@pytest.mark.parametrize("case", CASES)
def test_merging_changes_no_table(corpus, case, tmp_path):
    folder, merged = corpus / "pfw" / case, tmp_path / "merged.pfw.gz"
    run("merge", folder, "-o", merged)
    digest = "md5(concat_ws('|', process, host, pid, tid, rank, name, cat, start_ns, dur_ns, file, bytes, file_offset, "
    digest += "failed, epoch, step, id, args))"
    queries = [f"select count(*), md5(string_agg(row, '' order by row)) from (select {digest} as row from events)"]
    queries += ["select * exclude (source) from processes"]
    queries += [f"select * from {table} order by all" for table in ("file_io", "aggregates", "metadata", "epochs")]
    for query in queries:
        expected = sql(query, folder)
        assert sql(query, merged) == expected, query
    assert rows("summary", folder, merged) | {"problems": []} == rows("summary", folder) | {"problems": []}


@pytest.mark.parametrize("case", CASES)
def test_rows_add_up_to_the_job(corpus, case):
    folder = corpus / "pfw" / case
    summary = rows("summary", folder)
    for table in ("epochs", "timeline", "files", "bandwidth('rank')"):
        totals = sql(f"select coalesce(sum(bytes_read), 0) r, coalesce(sum(bytes_written), 0) w from {table}", folder)
        assert totals == [(summary["bytes_read"] or 0, summary["bytes_written"] or 0)], table
    assert sql("select sum(events) from epochs", folder) == [(summary["events"],)]


@pytest.mark.parametrize("case", ["dftracer-1.0.8-hash64-dlio", "profiler-0.0-quoted-dlio"])
def test_dlio_has_five_epochs(corpus, case):
    assert [row["epoch"] for row in rows("epochs", corpus / "pfw" / case)] == [1, 2, 3, 4, 5, None]


def test_a_step_whose_wait_was_not_recorded_is_still_a_step(corpus):
    folder = corpus / "pfw" / "dftracer-1.0.8-hash64-dlio"
    computes = sql("select count(*) from events where name = 'TorchFramework.compute'", folder)
    assert sql("select count(*) from steps", folder) == computes


def test_a_parent_is_no_straggler_beside_its_child(corpus):
    assert rows("findings", corpus / "pfw" / "dftracer-2.2.0-preload-no-metadata") == []


def test_epochs_marked_in_several_ways_count_once_and_their_io_is_exposed(corpus):
    folder = corpus / "pfw" / "dftracer-2.2.0-ai"
    io_ns = dict(sql("select epoch, sum(dur_ns) from events where layer is not null group by 1", folder))
    found = sql("select epoch, bytes_read, bytes_written, exposed_io_ns from epochs where epoch is not null", folder)
    assert found == [(epoch, 262_144, 262_144, io_ns[epoch]) for epoch in (1, 2, 3)]
    steps = sql("select epoch, step, bytes_read from steps", folder)
    assert steps == [(epoch, step, 65_536) for epoch in (1, 2, 3) for step in (1, 2, 3, 4)]
