"""Files as people really have them: reformatted, joined, copied, cut off, or not traces at all."""

import gzip
import json
import os
import resource
import shutil
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import BINARY, ROOT, START_US, Log, rows, run, sql

sys.path.insert(0, str(ROOT / "benches"))
import format_inputs

EVENTS = "select * from events order by host, pid, start_ns, id"


def job_logs():
    """Two hosts with equal pids, and a child that uses a hash which only its parent defines."""
    logs = [Log(10, "a"), Log(10, "b"), Log(11, "a", ppid=10, start=5)]
    logs[2].files.add("/data/x")
    for nth, log in enumerate(logs):
        for call in range(40):
            log.io("read", "/data/x", 10 + 20 * call + nth, 7 + nth, ret=100 + call, count=4096, note="é")
        log.event("end", "dftracer", 1000 + nth, 0)
    return logs


def write(folder, files):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


@pytest.fixture(scope="module")
def texts():
    return [log.text() for log in job_logs()]


@pytest.fixture
def clean(texts, tmp_path):
    return write(tmp_path / "clean", {f"{nth}.pfw": text for nth, text in enumerate(texts)})


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


def reversed_keys(value):
    return {key: reversed_keys(value[key]) for key in reversed(value)} if isinstance(value, dict) else value


def as_floats(line):
    """As a data frame with gaps in its columns writes them."""
    record = json.loads(line)
    return json.dumps({key: float(value) if isinstance(value, int) else value for key, value in record.items()})


REFORMATS = {
    "whole numbers as floats": each_line(as_floats),
    "escaped slashes": lambda text: text.replace("/", "\\/"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "blank and padded lines": each_line(lambda line: f"\n \t {line}  "),
    "commas": each_line(lambda line: line + ","),
    "comma before a brace": each_line(lambda line: line[:-2] + ",}}"),
    "brackets": lambda text: f"[\n{text}]",
    "no last newline": str.rstrip,
    "reordered keys": each_line(lambda line: json.dumps(reversed_keys(json.loads(line)), ensure_ascii=False)),
    "sorted keys and spaces": each_line(lambda line: json.dumps(json.loads(line), sort_keys=True)),
    "indented": each_line(lambda line: json.dumps(json.loads(line), indent=2)),
    "one array": lambda text: json.dumps([json.loads(line) for line in text.splitlines()]),
    "zero padding": lambda text: text + "\0" * 5000,
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip with zero padding": lambda text: gzip.compress(text.encode()) + bytes(512),
    "gzip members that split lines": lambda text: b"".join(
        gzip.compress(text.encode()[at : at + 333]) for at in range(0, len(text.encode()), 333)
    ),
}


@pytest.mark.parametrize("reformat", REFORMATS)
@pytest.mark.parametrize("joined", [False, True])
def test_reformatted_files_equal_clean_ones(texts, clean, tmp_path, reformat, joined):
    files = write(tmp_path / "odd", {f".{nth}.pfw": REFORMATS[reformat](text) for nth, text in enumerate(texts)})
    if joined:
        files = write(tmp_path / "joined", {"all.pfw": b"".join(path.read_bytes() for path in sorted(files.iterdir()))})
    done = run("sql", EVENTS, files, "--strict")
    assert (done.stdout, done.stderr) == (run("sql", EVENTS, clean).stdout, "")


def test_the_clean_job(clean):
    by_process = (
        "select host, pid, rank, file, sum(bytes), sum(dur_ns) from events where op = 'read' group by all order by 1, 2"
    )
    read = sum(range(100, 140))
    assert sql(by_process, clean) == [
        ("a", 10, 0, "/data/x", read, 280_000),
        ("a", 11, 0, "/data/x", read, 360_000),
        ("b", 10, 1, "/data/x", read, 320_000),
    ]


@pytest.mark.parametrize("compressed", [(0,), (1,), (0, 2), (1, 2)])
def test_plain_and_gzip_joined_in_one_file(texts, clean, tmp_path, compressed):
    parts = [gzip.compress(text.encode()) if nth in compressed else text.encode() for nth, text in enumerate(texts)]
    assert sql(EVENTS, write(tmp_path / "mixed", {"all.pfw": b"".join(parts)}), "--strict") == sql(EVENTS, clean)


def test_other_files_are_passed_over_and_nothing_is_written(clean):
    expected = sql(EVENTS, clean)
    write(clean, {"empty.pfw": "", "e.pfw.gz": gzip.compress(b""), "truth.json": '{"a": 1}', "0.pfw.zindex": b"SQLite"})
    os.rename(clean / "1.pfw", os.fsencode(clean) + b"/not-utf8-\xff.pfw")
    before = sorted(os.listdir(clean))
    clean.chmod(0o555)
    assert sql(EVENTS, clean, "--strict") == expected
    assert sql(EVENTS, f"{clean}/*") == expected
    assert rows("summary", cwd=clean)["events"] == len(expected)
    assert sorted(os.listdir(clean)) == before


def test_what_is_not_a_trace_is_an_error_that_names_it(tmp_path):
    write(tmp_path, {"notes.txt": "hello\n"})
    assert "notes.txt: not a trace" in run("summary", tmp_path / "notes.txt", status=1).stderr
    assert f"no trace found in {tmp_path}" in run("summary", cwd=tmp_path, status=1).stderr
    assert "gone.pfw: No such file" in run("summary", tmp_path / "gone.pfw", status=1).stderr
    write(tmp_path, {"wide.pfw": Log(1).text().encode("utf-16")})
    assert "UTF-16" in run("summary", tmp_path, status=1).stderr


@pytest.mark.parametrize(
    ("written", "shown"),
    [(b"a\nb", "a\nb"), (b"caf\xe9", r"caf\xe9"), (b'say "hi"', 'say "hi"'), (rb"a\d", r"a\d"), (b"tab\t", "tab\t")],
)
def test_file_names_that_the_tracer_did_not_escape(tmp_path, written, shown):
    line = b'{"id":"%d","name":"read","cat":"POSIX","pid":"7","tid":"14","ts":"1700000000000000","dur":"9","ph":"X",'
    line += b'"args":{"hostname":"n1","ret":"4096","fname":"%s","fd":3}}\n'
    write(tmp_path, {"t.pfw": line % (1, b"plain") + line % (2, written) + line % (3, written)})
    found = sql("select file, bytes from events order by id", tmp_path, "--strict")
    assert found == [("plain", 4096), (shown, 4096), (shown, 4096)]


def test_numbers_that_json_lacks_cost_no_event(tmp_path):
    line = '{"name":"step","cat":"app","pid":7,"tid":7,"ts":%d,"dur":9,"ph":"X","args":{"loss":%s,"note":"nan"}}\n'
    words = ["NaN", "-nan", "inf", "-Infinity"]
    write(tmp_path, {"t.pfw": "".join(line % pair for pair in enumerate(words))})
    found = sql("select args from events order by start_ns", tmp_path, "--strict")
    assert found == [(f'{{"loss":"{word}","note":"nan"}}',) for word in words]


COPIES = {
    "combined": lambda texts: {"combined.pfw": "".join(texts)},
    "combined twice over": lambda texts: {"combined.pfw": "".join(texts * 2)},
    "gzip beside plain": lambda texts: {"0.pfw.gz": gzip.compress(texts[0].encode())},
    "an early, shorter copy": lambda texts: {"early.pfw": "".join(texts[1].splitlines(keepends=True)[:20])},
    "pieces": lambda texts: {
        f"piece{at}.pfw": "".join("".join(texts).splitlines(keepends=True)[at : at + 25]) for at in range(0, 150, 25)
    },
    "renumbered": lambda texts: {"other.pfw": texts[0].replace('"id":', '"id":9')},
}


@pytest.mark.parametrize("copy", COPIES)
def test_copies_count_once(texts, clean, copy):
    query = "select * exclude (id) from events order by host, pid, start_ns, name"
    expected = sql(query, clean), sql("select * exclude (source) from processes", clean)
    write(clean / "split", COPIES[copy](texts))
    assert (sql(query, clean), sql("select * exclude (source) from processes", clean)) == expected
    assert "were skipped" in run("summary", clean, "--strict").stderr


def test_copies_that_disagree_stop_with_both_names(texts, clean):
    write(clean, {"edited.pfw": texts[0].replace('"ret":120', '"ret":999')})
    message = run("summary", clean, status=1).stderr
    assert "0.pfw" in message and "edited.pfw" in message


def test_equal_pids_without_hosts_stay_apart_also_when_joined_or_merged(tmp_path):
    def text(shift):
        events = [("start", "dftracer", 0), ("read", "POSIX", 5 + shift), ("end", "dftracer", 20 + shift)]
        records = (
            {"id": nth, "name": name, "cat": cat, "pid": 7, "tid": 7, "ts": START_US + ts, "dur": 0, "ph": "X"}
            for nth, (name, cat, ts) in enumerate(events)
        )
        return "[\n" + "".join(json.dumps(record) + "\n" for record in records) + "]"

    folder = write(tmp_path / "job", {"a.pfw": text(0), "b.pfw": text(1)})
    query = "select count(*), count(distinct process), count(host) from events"
    assert sql(query, folder) == [(6, 2, 0)]
    assert sql(query, write(tmp_path / "joined", {"all.pfw": text(0) + text(1)})) == [(6, 2, 0)]
    run("merge", folder, "-o", tmp_path / "merged.pfw")
    assert sql(query, tmp_path / "merged.pfw") == [(6, 2, 0)]
    assert sql(query, tmp_path) == [(6, 2, 0)]


def test_equal_calls_without_ids_are_not_repeats(tmp_path):
    line = '{"name":"lseek","cat":"POSIX","pid":7,"tid":8,"ts":1424,"dur":0,"ph":"X","args":{}}\n'
    assert sql("select count(*) from events", write(tmp_path, {"a.pfw": line * 3})) == [(3,)]
    assert sql("select count(*) from events", write(tmp_path, {"b.pfw": line * 3})) == [(3,)]


def test_a_streamed_query_sees_copies_and_damage_too(make_trace, tmp_path):
    source = make_trace("--events=30000", "--plain")
    events = json.loads((source / "truth.json").read_text())["events"]
    folder = shutil.copytree(source, tmp_path / "job")
    assert sql("select count(*) from events", folder) == [(events,)]
    first = min(folder.glob("*.pfw"))
    first.write_text(first.read_text()[:-20])
    assert run("sql", "select count(*) from events", folder, "--strict", status=3).stderr.count("warning") == 1
    (folder / "combined.pfw").write_bytes(b"".join(path.read_bytes() for path in source.glob("*.pfw")))
    assert sql("select count(*) from events", folder) == [(events,)]


@pytest.mark.parametrize("compress", [False, True])
def test_a_killed_job_gives_everything_before_the_cut(texts, tmp_path, compress):
    content = texts[0].encode()
    cut = gzip.compress(content, 0)[:3000] if compress else content[:3000]
    folder = write(tmp_path, {"killed.pfw": cut})
    whole_lines = cut[: cut.rindex(b"\n")]
    assert sql("select count(*) from events", folder) == [(whole_lines.count(b'"ph":1'),)]
    assert sql("select kind, severity from problems", folder) == [("truncated", "damage")]
    assert sql("select complete from processes", folder) == [(False,)]
    warnings = run("summary", folder, "--strict", status=3).stderr.splitlines()
    assert len(warnings) == 1 and "killed.pfw" in warnings[0]


@pytest.mark.parametrize("compress", [False, True])
def test_what_follows_a_cut_file_in_a_joined_one_is_read(texts, tmp_path, compress):
    first, second = (gzip.compress(text.encode(), 0) if compress else text.encode() for text in texts[:2])
    folder = write(tmp_path, {"all.pfw": first[:3000] + second})
    assert sql("select count(*) from events where host = 'b'", folder) == [(42,)]
    assert sql("select count(*) from problems where severity = 'damage'", folder) == [(1,)]


def test_a_member_that_fails_its_checksum_gives_no_wrong_figures(texts, tmp_path):
    bad = gzip.compress(texts[0].encode(), 0).replace(b'"ret":120', b'"ret":920')
    folder = write(tmp_path, {"all.pfw.gz": bad + gzip.compress(texts[1].encode())})
    assert sql("select distinct host from events", folder) == [("b",)]
    assert sql("select kind from problems", folder) == [("corrupt",)]


def test_a_bad_line_is_reported_by_number(texts, tmp_path):
    lines = texts[0].splitlines(keepends=True)
    folder = write(tmp_path, {"t.pfw": "".join([*lines[:9], "Segmentation fault\n", *lines[9:]])})
    assert sql("select count(*) from events", folder) == [(42,)]
    assert "line 10" in run("summary", folder).stderr


def test_limits_are_refused_by_name(tmp_path):
    def trace(value):
        line = f'{{"name":"a","cat":"b","pid":1,"tid":1,"ts":1,"dur":1,"ph":"X","args":{{"x":{value}}}}}\n'
        return write(tmp_path, {"t.pfw": line}) / "t.pfw"

    assert sql("select length(args) from events", trace("[" * 126 + "]" * 126)) == [(258,)]
    assert (
        "t.pfw: JSON is nested deeper than the limit of 128"
        in run("summary", trace("[" * 127 + "]" * 127), status=1).stderr
    )
    assert "nested deeper" in run("summary", trace("[" * 100_000), status=1).stderr
    assert sql("select length(args) from events", trace(f'"{"x" * (8 << 20)}"')) == [((8 << 20) + 8,)]
    assert (
        "t.pfw: a line is longer than the limit of 64 MiB"
        in run("summary", trace(f'"{"x" * (64 << 20)}"'), status=1).stderr
    )


def test_an_nsight_export_keeps_its_environment_to_itself(tmp_path):
    trace = write(tmp_path / "trace", {})
    format_inputs.nsight_export(trace, launches=20, environment="TOKEN=hunter2")
    assert b"hunter2" in (trace / "report.sqlite").read_bytes()
    tables = [line[3:] for line in run("tables").stdout.splitlines() if line.startswith("## ")]
    # A table that needs arguments, or other data, fails; its message must not tell either.
    command = [BINARY, "sql", "--format", "json"]
    answers = [subprocess.run([*command, f"select * from {table}", trace], capture_output=True) for table in tables]
    outputs = [answer.stdout + answer.stderr for answer in answers]
    assert sum(b"layer_" in output for output in outputs) >= 3
    for command in [["report"], ["merge"], ["export", "--to", "perfetto"], ["export", "--to", "flamegraph"]]:
        run(*command, trace, "-o", tmp_path / command[-1])
        outputs.append((tmp_path / command[-1]).read_bytes())
        assert b"layer_" in outputs[-1], command
    run("export", trace, "--to", "parquet", "-o", tmp_path / "store")
    outputs += [str(pq.read_table(path).to_pylist()).encode() for path in (tmp_path / "store").glob("*/*.parquet")]
    outputs.append(pa.input_stream(tmp_path / "store/_job.msgpack.zst", compression="zstd").read())
    assert b"layer_" in outputs[-1]
    assert not any(b"hunter2" in output for output in outputs)


def test_an_nvtx_report_beside_its_export_counts_once(tmp_path):
    format_inputs.nsight_export(tmp_path, launches=20)
    format_inputs.nvtx_csv(tmp_path, ranges=20)
    report = (tmp_path / "trace.csv").rename(tmp_path / "report_nvtx_pushpop_trace.csv")
    for path in [tmp_path, report]:
        assert sql("select count(*) from events where cat = 'nvtx'", path) == [(20,)]


def each_file(name, content):
    return lambda folder, count: write(folder, {name % nth: content(nth) for nth in range(count)})


def nsight_exports(folder, count):
    format_inputs.nsight_export(folder, launches=5)
    content = (folder / "report.sqlite").read_bytes()
    for nth in range(1, count):
        start = (format_inputs.START * 10**9 + nth).to_bytes(8, "big")
        write(folder, {f"{nth}.sqlite": content.replace((format_inputs.START * 10**9).to_bytes(8, "big"), start)})


MANY = {
    "pfw": each_file("%d.pfw.gz", lambda pid: gzip.compress(Log(pid + 1).text().encode())),
    "chrome": each_file("%d.json", lambda pid: json.dumps([{"ph": "X", "name": "a", "pid": pid, "ts": 1, "dur": 1}])),
    "csv": each_file("%d.csv", lambda pid: f"Start (ns),End (ns),Name,PID,TID\n1,2,a,{pid},1\n"),
    "nsight": nsight_exports,
    "darshan": format_inputs.many_logs,
    "otf2": lambda folder, count: format_inputs.otf2_archive(folder, count, iterations=1),
    "projections": lambda folder, count: format_inputs.projections_run(folder, count, messages=1),
    "hpctoolkit": lambda folder, count: format_inputs.hpctoolkit_database(folder, count, samples=2, depth=1),
}


@pytest.mark.parametrize("format", MANY)
def test_more_inputs_than_may_be_open(tmp_path, format):
    MANY[format](tmp_path, 150)
    summary = rows(
        "summary", tmp_path, "--strict", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    )
    assert summary["processes"] == 150
