"""Every table, in every library, holds what the command prints."""

import doctest
import gc
import importlib
import pkgutil
import re
import shutil

import pandas as pd
import polars as pl
import pyarrow as pa
import pydft_analyzer as dft
import pytest
from pydft_analyzer import _core
from support import START_US, Log, rows, run

LIBRARIES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.Table}


def records(frame):
    if isinstance(frame, pd.DataFrame):
        frame = pa.Table.from_pandas(frame, preserve_index=False)
    return frame.to_dicts() if isinstance(frame, pl.DataFrame) else frame.to_pylist()


@pytest.mark.parametrize("module", [m.name for m in pkgutil.iter_modules(dft.__path__) if not m.ispkg] + [""])
def test_docstring_examples(module, folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    module = importlib.import_module(f"pydft_analyzer.{module}".rstrip("."))
    assert doctest.testmod(module, globs={"dft": dft, "trace": dft.read("traces/")}).failed == 0


@pytest.mark.parametrize("name", _core.table_names())
def test_every_table_is_a_member_and_equals_the_commands(name, folder):
    assert name in dir(dft.read(folder))
    try:
        arrow = dft.read(folder, frame="arrow").table(name)
    except dft.MissingDataError:
        run("sql", f"select * from {name}", folder, status=1)
        return
    expected = sorted(rows("sql", f"select * from {name}", folder), key=repr)
    for library, kind in LIBRARIES.items():
        frame = dft.read(folder, frame=library).table(name)
        assert isinstance(frame, kind)
        assert list(frame.column_names if library == "arrow" else frame.columns) == arrow.column_names
        assert sorted(records(frame), key=repr) == expected


def test_tables_without_a_member_of_their_own_are_properties(trace):
    assert records(trace.call_tree) == records(trace.profile("tree"))
    assert trace.darshan_posix.empty and not hasattr(trace, "event")


def test_every_command_is_a_method():
    commands = set(re.findall(r"^  ([a-z]+)  ", run("--help").stdout, re.MULTILINE))
    assert {"summary", "merge", "profile"} <= commands
    for command in commands - {"shell", "tables", "completions", "record", "cluster", "help"}:
        assert callable(getattr(dft.Trace, command, None) or getattr(dft, command))


@pytest.mark.parametrize(
    ("command", "call"),
    [
        ("bandwidth --by dir", lambda trace: trace.bandwidth("dir")),
        ("bandwidth --layer posix", lambda trace: trace.bandwidth(layer="posix")),
        ("timeline --bin 250us", lambda trace: trace.timeline(pd.Timedelta(microseconds=250))),
        ("epochs --by rank", lambda trace: trace.epochs("rank")),
        ("files --by pattern", lambda trace: trace.files("pattern")),
        ("profile --by tree", lambda trace: trace.profile("tree")),
        ("files --rank 1 --from 1ms", lambda trace: trace.filter(rank=1, start="1ms").files()),
        ("files --host node0 --path /data/1", lambda trace: trace.filter(host="node0", path="/data/1").files()),
    ],
)
def test_arguments_mean_what_the_commands_options_do(command, call, trace, folder):
    assert records(call(trace)) == rows(*command.split(), folder)


def test_options_of_read(folder):
    trace = dft.read(folder, rank="1", end="1ms", regions={"compute": ["fetch.*"]}, threads=1)
    assert records(trace.epochs()) == rows("epochs", folder, "--rank", "1", "--to", "1ms", "--compute", "fetch.*")
    assert trace.notes[0].startswith("the filters keep")


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_large_table_is_exact_and_outlives_its_trace(library, job):
    events = dft.read(job, frame=library).events
    gc.collect()
    dft.read(job).events  # noqa: B018 (reuses the memory that was freed)
    table = pl.from_pandas(events) if library == "pandas" else pl.DataFrame(events)
    some = table.filter(pl.col("id") % 37 == 0).sort("process", "id")
    assert some.to_dicts() == rows("sql", "select * from events where id % 37 = 0 order by process, id", job)


def test_types(trace, folder):
    kinds = {name: str(kind) for name, kind in trace.events.dtypes.items()}
    assert [kinds[name] for name in ("name", "file", "start_ns", "bytes", "failed")] == (
        ["category", "category", "int64", "Int64", "boolean"]
    )
    assert list(trace.filter(rank=1).events["file"].cat.categories) == ["/data/2.npz", "/data/3.npz"]
    schema = dft.read(folder, frame="polars").events.schema
    assert (schema["host"], schema["args"], schema["bytes"]) == (pl.Categorical, pl.String, pl.Int64)
    assert pa.types.is_dictionary(dft.read(folder, frame="arrow").events.schema.field("op").type)


@pytest.mark.parametrize("library", LIBRARIES)
def test_times_stay_exact_beside_nulls(library, folder):
    query = "select case when op = 'read' then start_ns + 1 end as t from events order by t limit 5"
    times = [row["t"] for row in records(dft.read(folder, frame=library).sql(query))]
    assert times == [(START_US + at) * 1000 + 1 for at in (10, 10, 1010, 1010)] + [None]


@pytest.mark.parametrize("count", [126, 127, 128, 129, 32_768, 70_000])
def test_any_number_of_labels(count, folder):
    query = f"select 'n' || value as text from range({count}) union all select null order by 1"
    for library in LIBRARIES:
        texts = [row["text"] for row in records(dft.read(folder, frame=library).sql(query))]
        assert texts == sorted(f"n{number}" for number in range(count)) + [None]


@pytest.mark.parametrize("library", LIBRARIES)
def test_sql_gives_other_types_and_repeated_names(library, folder):
    trace = dft.read(folder, frame=library)
    (row,) = records(trace.sql("select [1, 2] as l, date '2025-01-02' as d, 1.5 as f, null as n, 3::int as \"^.*$\""))
    assert (row["l"], str(row["d"])[:10], row["f"], row["n"], row["^.*$"]) == ([1, 2], "2025-01-02", 1.5, None, 3)
    pairs = trace.sql("select a.host, b.host from processes a join processes b on a.rank < b.rank")
    assert records(pairs) == [{"host": "node0", "host_1": "node1"}]


def test_pandas_frames_can_be_changed(trace):
    events = trace.table("events")
    events.loc[0, ["dur_ns", "bytes", "name"]] = [7, 8, "read"]
    assert events.loc[0, ["dur_ns", "bytes", "name"]].tolist() == [7, 8, "read"]
    assert trace.events.loc[0, "dur_ns"] == 0


def test_sql_joins_frames_of_every_library(trace):
    racks = {"host": ["node0", "node1"], "rack": [7, None]}
    by_host = pd.DataFrame(racks).astype({"host": "category", "rack": "Int64"}).set_index("host")
    categorical = pl.DataFrame(racks).cast({"host": pl.Categorical})
    for frame in (by_host, by_host["rack"], categorical, categorical.lazy(), pa.table(racks)):
        query = "select rack, sum(bytes) as bytes from events join Racks using (host) group by 1 order by 1"
        assert records(trace.sql(query, Racks=frame)) == [{"rack": 7, "bytes": 8192}, {"rack": None, "bytes": 8192}]
    assert records(trace.sql("select count(*) as n from own", own=trace.events)) == [{"n": 24}]
    with pytest.raises(dft.QueryError, match="no table named racks"):
        trace.sql("select * from racks")
    with pytest.raises(dft.UsageError, match="already a table named events"):
        trace.sql("select 1", events=by_host)
    with pytest.raises(TypeError, match="racks is a dict"):
        trace.sql("select 1", racks=racks)


def test_views_last(trace):
    trace.sql("create view reads as select * from events where op = 'read'")
    assert len(trace.sql("select * from reads")) == 4


def test_scan_reads_only_what_the_query_needs(job, monkeypatch):
    trace = dft.read(job, frame="polars")
    queries = [
        lambda frame: frame.filter(pl.col("op") == "read").group_by("rank").agg(pl.col("bytes").sum()).sort("rank"),
        lambda frame: frame.filter(pl.col("op") == "open").select("file").head(5),
        lambda frame: frame.head(70_000).filter(pl.col("op") == "open").select("start_ns", "file"),
        lambda frame: frame.filter(pl.col("name") == "absent"),
        lambda frame: frame.select(pl.len()),
    ]
    for query in queries:
        assert query(trace.scan()).collect().equals(query(trace.events.lazy()).collect())
    assert trace.scan("calls").select(pl.col("self_ns").sum()).collect().item() == trace.calls["self_ns"].sum()

    from pydft_analyzer import _frames, _tables

    made = []
    monkeypatch.setattr(_tables, "to_polars", lambda rows: made.append(_frames.to_polars(rows)) or made[-1])
    scan = trace.scan()
    assert "SELECTION" in queries[0](scan).explain()
    queries[0](scan).collect()
    assert {frozenset(part.columns) for part in made[1:]} == {frozenset(["op", "rank", "bytes"])}


def test_files_are_read_once(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    kept, lazy = dft.read(copy), dft.read(copy, preload=False)
    assert len(lazy.epochs()) == len(kept.epochs())
    shutil.rmtree(copy)
    assert len(kept.events) == len(kept.sql("select args from events")) == len(kept.filter(rank=[0, 1]).calls) == 24
    assert len(lazy.files()) == 4


def test_relative_paths_and_globs_outlast_the_working_folder(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "run [1]"))
    traces = [dft.read(source, preload=False) for source in (".", "*.pfw", ["node0*", b"node1*"])]
    monkeypatch.chdir(tmp_path)
    assert [len(trace.events) for trace in traces] == [24] * 3


def test_diff_compare_merge_and_export(trace, folder, tmp_path):
    log = Log(1)
    log.io("read", "/data/0.npz", 0, 5000, ret=1)
    other = log.save(tmp_path / "other")
    assert records(dft.diff(folder, other)) == records(trace.diff(dft.read(other))) == rows("diff", folder, other)
    assert records(dft.compare(folder, other, frame="polars")) == rows("compare", folder, other)
    merged = dft.read(trace.filter("op", "==", "read").merge(tmp_path / "reads.pfw.gz"))
    assert merged.summary()["bytes_read"][0] == 16384
    assert "compute" not in set(merged.events["name"])
    assert "epoch;fetch.iter;read" in trace.export(tmp_path / "stacks.txt", to="flamegraph").read_text()
    assert len(dft.Trace.from_pytorch(trace.to_chrome(tmp_path / "job.json")).events) >= 20


def test_a_trace_displays_as_its_summary_and_names_stay_text(tmp_path):
    log = Log(1)
    log.event("<script>x</script>", "app", 0, 10)
    trace = dft.read(log.save(tmp_path))
    assert str(trace) == run("summary", tmp_path).stdout.rstrip()
    assert "&lt;script&gt;x" in trace._repr_html_() and "<script>" not in trace._repr_html_()
