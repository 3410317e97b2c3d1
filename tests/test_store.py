"""The Parquet store: the same answers as its source, readable by other tools, whole or absent, and counted once."""

import json
import re
import resource
import shutil
import signal
import subprocess
import time

import duckdb
import polars as pl
import pyarrow.parquet as pq
import pydft_analyzer as dft
import pytest
from pydft_analyzer._core import table_names
from stored_job import CLOCK_US, write_job, write_other_formats
from support import BINARY, ROOT, Log, found, rows, run, sql

LARGE = ("--events=700000", "--ranks=4")
VERSION_1 = ROOT / "tests/fixtures/store-version-1"
FILTERS = [
    ["--rank=1"],
    ["--from=1ms"],
    ["--path=/data/0"],
    ["--compute=fetch.iter"],
    ["--host=node0", "--until=1.5ms"],
]


def export(source, store, *options, **keywords):
    run("export", source, "--to=parquet", "-o", store, *options, **keywords)
    return store


def everything(path, **options):
    """Each table, or why the trace cannot give it."""
    trace, tables = dft.read(path, frame="arrow", **options), {}
    for name in table_names():
        try:
            tables[name] = trace.table(name).to_pylist()
        except dft.AnalysisError as error:
            tables[name] = str(error)
    return tables


@pytest.fixture(scope="module")
def large(make_trace, tmp_path_factory):
    source = make_trace(*LARGE)
    return source, export(source, tmp_path_factory.mktemp("large") / "run.store")


@pytest.fixture
def small(tmp_path):
    return write_job(tmp_path / "job")


@pytest.mark.filterwarnings("ignore::pydft_analyzer.TraceWarning")
@pytest.mark.parametrize("write", [write_job, write_other_formats])
def test_every_table_is_that_of_the_source(write, tmp_path):
    source = write(tmp_path / "job")
    store = export(source, tmp_path / "run.store")
    assert everything(store) == everything(source)
    assert everything(export(store, tmp_path / "again.store")) == everything(source)


@pytest.mark.filterwarnings("ignore::pydft_analyzer.TraceWarning", "ignore::pydft_analyzer.DamageWarning")
def test_every_table_of_the_corpus_is_that_of_the_source(corpus, tmp_path):
    cases = [case for case in sorted(corpus.glob("*/*")) if case.is_dir()]
    assert len(cases) > 40
    for case in cases:
        store = export(case, tmp_path / "run.store", "--run=all")
        ours, theirs = (dft.read(path, frame="arrow", run="all") for path in (store, case))
        for name in ["calls", "file_io", "processes", "epochs", "messages", "problems", "summary", "darshan_posix"]:
            assert ours.table(name).equals(theirs.table(name)), (case, name)


def test_commands_print_the_same_for_a_large_store(large, tmp_path):
    source, store = large
    truth = json.loads((source / "truth.json").read_text())
    assert dict(sql("select cat, count(*) from events group by 1", store)) == truth["events_by_cat"]
    for command in ("summary", "epochs", "files", "reuse", "profile", "timeline"):
        assert rows(command, store) == rows(command, source), command
    query = "select * from calls where call_id % 997 = 0 order by call_id"
    assert sql(query, store) == sql(query, source) == sql(query, store, "--run=all")
    for name, path in [("a.pfw", source), ("b.pfw", store)]:
        run("merge", path, "-o", tmp_path / name)
    assert (tmp_path / "a.pfw").read_bytes() == (tmp_path / "b.pfw").read_bytes()


@pytest.mark.parametrize("options", FILTERS)
def test_options_apply_alike_before_and_after_the_export(small, tmp_path, options):
    whole, narrowed = export(small, tmp_path / "whole.store"), export(small, tmp_path / "part.store", *options)
    for command in (["summary"], ["epochs"], ["sql", "select * from calls order by call_id"]):
        assert rows(*command, whole, *options) == rows(*command, narrowed) == rows(*command, small, *options)


def test_other_tools_read_it(large):
    source, store = large
    truth = json.loads((source / "truth.json").read_text())
    read = "select count(*), sum(bytes) filter (op = 'read') from read_parquet(?)"
    assert duckdb.execute(read, [f"{store}/events/*.parquet"]).fetchall() == [(truth["events"], truth["bytes_read"])]
    assert pl.scan_parquet(store / "file_io").select(pl.sum("bytes_read")).collect().item() == truth["bytes_read"]
    assert pl.scan_parquet(store / "calls").select(pl.sum("self_ns")).collect().rows() == sql(
        "select sum(self_ns) from calls", source
    )
    for table in ("processes", "epochs", "steps", "messages", "samples", "aggregates", "problems"):
        assert pq.read_table(store / table).to_pylist() == rows("sql", f"select * from {table}", source), table


def test_it_is_smaller_than_its_source_and_filters_skip_most_of_it(large):
    source, store = large
    size = sum(path.stat().st_size for path in store.rglob("*") if path.is_file())
    assert size < sum(path.stat().st_size for path in source.glob("*.gz"))
    files = [pq.read_metadata(path) for path in store.glob("events/*")]
    groups = [file.row_group(index) for file in files for index in range(file.num_row_groups)]
    ((moment,),) = sql("select min(start_ns) + 1000000 from events", store)
    for column, value in [("name", "close"), ("rank", 3), ("start_ns", moment)]:
        ranges = [(group.num_rows, group.column(files[0].schema.names.index(column)).statistics) for group in groups]
        touched = sum(count for count, known in ranges if known.min <= value <= known.max)
        assert 0 < touched < (0.9 if column == "start_ns" else 0.4) * sum(count for count, _ in ranges), column


def test_a_store_of_version_1_opens():
    store = VERSION_1 / "training.store"
    summary = rows("summary", store)
    figures = [summary[key] for key in ("events", "processes", "ranks", "bytes_read", "bytes_written", "wall_ns")]
    assert figures == [30, 4, 2, 4 * 4096, 200, 2_000_000]
    assert f"{CLOCK_US // 1000}" in summary["problems"][0]["detail"]
    reads = "select rank, epoch, file, file_offset from events where op = 'read' order by all"
    assert sql(reads, store) == [(rank, epoch, f"/data/{rank}-{epoch}.npz", 512) for rank in (0, 1) for epoch in (0, 1)]
    # With an option, tables are made from the job's own records, and not read from their files.
    tables = [table for table in VERSION_1.glob("*/*") if table.is_dir() and table.name not in ("calls", "problems")]
    assert len(tables) > 30
    for table in tables:
        stored = pq.read_table(table)
        if table.name == "events":
            stored = stored.sort_by("call_id").select(stored.column_names[:-5])
        query = f"select {', '.join(stored.column_names)} from {table.name.replace('events', 'calls order by call_id')}"
        assert rows("sql", query, table.parent, "--run=all") == stored.to_pylist(), table


def test_a_newer_version_is_refused_by_name(small, tmp_path):
    store = export(small, tmp_path / "run.store")
    (store / "_dft-analyze.json").write_text('{"version": 2}')
    assert re.search(r"run\.store: .*version 2.* up to 1", run("summary", store, status=1).stderr)


@pytest.mark.parametrize("name", ["events/part-00000.parquet", "_job.msgpack.zst", "_dft-analyze.json"])
@pytest.mark.parametrize("harm", ["cut", "flip", "remove"])
def test_damage_is_an_error_that_names_the_file(small, tmp_path, name, harm):
    store = export(small, tmp_path / "run.store")
    path = store / name
    data = bytearray(path.read_bytes())
    data[0 if name.endswith("json") else len(data) // 2] ^= 1
    path.unlink() if harm == "remove" else path.write_bytes(data[:-9] if harm == "cut" else data)
    expected = "no trace found" if (harm, name) == ("remove", "_dft-analyze.json") else name
    assert expected in run("summary", store, status=1).stderr
    if name.startswith("events") and harm != "flip":
        assert name in run("sql", "select count(*) from events", store, status=1).stderr


def figures(*paths):
    summary = rows("summary", *paths)
    assert sql("select count(*) from events", *paths) == [(summary["events"],)]
    return summary["events"], summary["processes"], summary["bytes_read"]


def test_a_job_beside_its_store_counts_once(small, tmp_path):
    expected = figures(small)
    store = export(small, small / "run.store")
    assert figures(small) == expected
    run("merge", small, "-o", tmp_path / "merged.pfw.gz")
    assert figures(store, tmp_path / "merged.pfw.gz") == expected
    assert figures(store, shutil.copytree(store, tmp_path / "copy")) == expected
    assert figures(store, export(small, tmp_path / "part.store", "--rank=1")) == expected
    assert figures(store, next(small.glob("*.pfw"))) == expected

    late = Log(12, "node0")
    late.io("read", "/data/late", 5, 5, ret=1)
    added = late.save(small)
    assert figures(small) == figures(store, added) == (expected[0] + 3, expected[1] + 1, expected[2] + 1)
    some = [added, next(small.glob("node1-*.pfw"))]
    assert "name only the one" in run("summary", store, *some, status=1).stderr


def test_only_a_store_is_replaced(small, tmp_path):
    store = export(small, tmp_path / "run.store", "--rank=0")
    assert figures(export(small, store)) == figures(small)
    assert "one of the inputs" in run("export", store, "--to=parquet", "-o", store, status=1).stderr
    (store / "events/notes.txt").write_text("mine")
    for output in (store, small, store / "events/notes.txt"):
        assert "more than a store" in run("export", small, "--to=parquet", "-o", output, status=1).stderr
    assert (store / "events/notes.txt").read_text() == "mine"


def test_a_full_disk_or_an_interrupt_leaves_nothing(large, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    arguments = ["export", large[0], "--to=parquet", "-o", tmp_path / "run.store"]
    assert "run.store: File too large" in run(*arguments, status=1, preexec_fn=limit_files).stderr
    assert not list(tmp_path.iterdir())
    with subprocess.Popen([BINARY, *arguments, "--threads=1"]) as export:
        while export.poll() is None and not found(tmp_path, ".*/*/file_io"):
            time.sleep(0.002)
        export.send_signal(signal.SIGINT)
    assert export.returncode == 130
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["a b#[1]%20?*.store", "caf\udce9", "line\nbreak"])
def test_any_name_serves(small, tmp_path, name):
    store = tmp_path / name
    dft.read(small).export(store, to="parquet")
    assert figures(store) == figures(small)
