"""The command line itself: formats, errors, the shell and merge."""

import csv
import gzip
import io
import json
import random
import resource
import signal
import subprocess

import pytest
from support import BINARY, ROOT, Log, rows, run, sql

EXAMPLE = ROOT / "examples" / "training"
SIMPLE_COMMANDS = ["summary", "bandwidth", "timeline", "epochs", "files", "reuse", "findings", "compare"]


def test_the_table_reference_is_current():
    assert (ROOT / "docs" / "tables.md").read_text() == run("tables").stdout


@pytest.mark.parametrize("command", SIMPLE_COMMANDS)
def test_formats_hold_the_same_rows(command):
    as_json = rows(command, EXAMPLE)
    as_csv = list(csv.DictReader(io.StringIO(run(command, EXAMPLE, "--format", "csv").stdout)))
    as_json = [as_json] if command == "summary" else as_json
    assert len(as_csv) == len(as_json) > 0
    for row, same in zip(as_csv, as_json, strict=True):
        assert all(row[key] == str(value) for key, value in same.items() if type(value) in (int, str))
    assert rows(command, EXAMPLE, "--threads", "1") == rows(command, EXAMPLE, "--threads", "5")
    assert "null" not in run(command, EXAMPLE).stdout


def test_an_empty_result_is_still_well_formed():
    assert rows("sql", "select name from events where false", EXAMPLE) == []
    assert run("sql", "select name from events where false", EXAMPLE, "--format", "csv").stdout == "name\n"


@pytest.mark.parametrize(
    ("query", "hint"),
    [("select dur from events", "dur_ns"), ("select ts from events", "start_ns"), ("select * from event", "events")],
)
def test_a_wrong_name_suggests_the_right_one(query, hint):
    assert f"Did you mean {hint}?" in run("sql", query, EXAMPLE, status=1).stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ["bandwidth", "--by", "moon"],
        ["timeline", "--bin", "1ns"],
        ["timeline", "--bin", "0"],
        ["summary", "--rank", "x"],
    ],
)
def test_wrong_usage_exits_2(arguments):
    assert run(*arguments, EXAMPLE, status=2).stderr.startswith("error")


@pytest.mark.parametrize("output_format", ["table", "csv", "json"])
def test_a_closed_pipe_is_a_normal_end(output_format):
    command = [BINARY, "sql", "select * from events", EXAMPLE, "--format", output_format]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.read(10)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_the_shell_runs_a_script():
    script = """.tables
        .schema events
        .format csv
        create view r as
        select * from processes; select count(*) as "a;b"
        from r; select ';' as c"""
    out = run("shell", EXAMPLE, input=script).stdout
    assert "file_io" in out and "dur_ns" in out
    assert out.endswith('"a;b"\n28\nc\n";"\n')


def test_completions_know_the_commands():
    assert "bandwidth" in run("completions", "bash").stdout


@pytest.mark.parametrize("seed", range(8))
def test_merge_then_read_equals_read(seed, tmp_path):
    rng = random.Random(seed)
    for nth in range(rng.randint(1, 5)):
        log = Log(10 + nth // 2, f"host{nth % 2}", ppid=10, rank=rng.choice([None, nth]))
        log.metadata("CM", "note", 'a "b"')
        for _ in range(rng.randint(0, 200)):
            # Few hashes and few moments, so that both collide.
            if rng.random() < 0.2:
                log.metadata(
                    "FH", f"/d/{rng.choice(['é', 'a b', chr(10), chr(92)])}{rng.randrange(9)}", rng.randrange(4)
                )
            name, cat = rng.choice(
                [("read", "POSIX"), ("lseek", "POSIX"), ("fwrite", "STDIO"), ("epoch", "app"), ("x", "compute")]
            )
            args = {
                "ret": rng.randint(-1, 99),
                "size": 4,
                "fhash": rng.randrange(4),
                "step": rng.randrange(3),
                "odd": [{"k": 0.5}],
            }
            log.event(
                name,
                cat,
                rng.randrange(300),
                rng.randrange(20),
                tid=rng.randint(1, 2),
                **dict(rng.sample(sorted(args.items()), 3)),
            )
        log.save(tmp_path / "job", end=rng.choice([True, False]))
    merged = tmp_path / rng.choice(["m.pfw", "m.pfw.gz"])
    run("merge", tmp_path / "job", "-o", merged)
    for table in ("events", "file_io", "metadata", "epochs", "(select * exclude (source) from processes)"):
        assert sql(f"select * from {table} order by all", merged) == sql(
            f"select * from {table} order by all", tmp_path / "job"
        )
    text = gzip.decompress(merged.read_bytes()) if merged.suffix == ".gz" else merged.read_bytes()
    records = [json.loads(line) for line in text.splitlines()]
    times = [record["ts"] for record in records if "ts" in record]
    assert times == sorted(times)
    hashes = [record["args"]["value"] for record in records if record["name"] == "FH"]
    assert len(hashes) == len(set(hashes))


def test_merge_never_overwrites_an_input_or_leaves_half_a_file(tmp_path):
    trace = Log(1).save(tmp_path)
    before = trace.read_bytes()
    (tmp_path / "link.pfw").symlink_to(trace)
    assert "one of the inputs" in run("merge", trace, "-o", tmp_path / "link.pfw", status=1).stderr
    assert trace.read_bytes() == before

    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    out = tmp_path / "out"
    out.mkdir()
    assert "m.pfw" in run("merge", EXAMPLE, "-o", out / "m.pfw", status=1, preexec_fn=small_disk).stderr
    assert list(out.iterdir()) == []


def test_every_column_name_works_unquoted():
    columns = sql("select table_name, column_name from information_schema.columns", EXAMPLE)
    script = "".join(f"select {column} from {table} where {column} is null and false;\n" for table, column in columns)
    out = run("shell", EXAMPLE, "--format", "csv", input=script).stdout
    assert out.splitlines() == [column for _, column in columns]


def test_order_by_all_takes_any_expression(tmp_path):
    log = Log(1)
    for name in "abbccc":
        log.event(name, "app", 1, 1)
    path, counts = log.save(tmp_path), "select count(*), upper(name) from events where cat = 'app' group by all"
    assert sql(f"{counts} order by all desc", path) == [(3, "C"), (2, "B"), (1, "A")]
    assert sql(f"{counts} union all select 2, 'A' order by all", path) == [(1, "A"), (2, "A"), (2, "B"), (3, "C")]


def test_top_gives_the_first_files_and_counts_the_rest(tmp_path):
    log = Log(1)
    for number in range(50):
        log.io("read", f"/data/{number}", 10 * number, 5, ret=1 + 7 * number % 50)
    trace = log.save(tmp_path)
    done = run("files", trace, "--top=2", "--format=json")
    assert [(row["path"], row["bytes_read"]) for row in json.loads(done.stdout)] == [("/data/7", 50), ("/data/14", 49)]
    assert "48 more rows not shown" in done.stderr
    assert "10 more rows not shown" in run("files", trace).stdout
    assert len(rows("files", trace)) == 50 and "not shown" not in run("files", trace, "--top=0").stdout


def test_a_long_table_has_one_header_and_aligned_rows(tmp_path):
    query = "select value as n, 'é' || value as text from generate_series(30000, 1, -1) order by n desc"
    header, _, *lines = run("sql", query, Log(1).save(tmp_path)).stdout.splitlines()
    assert [header, *lines] == ["    n  text", *(f"{n:5}  é{n}" for n in range(30000, 0, -1))]
