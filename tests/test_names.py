"""Names from a trace stay text: no spreadsheet runs them, and no terminal obeys them."""

import contextlib
import csv
import io
import json
import os
import pty
import re
import subprocess
import warnings

import pydft_analyzer as dft
import pytest
from support import BINARY, Log, rows, run

# Each of these would change a terminal's title or colour, or turn the line about.
CONTROLS = "\x1b]0;x\x07\x9b35m\u202e\x7f"
OBEYED = re.compile("\x1b]0;x|\x9b|\u202e|\x7f|\x07")
FORMULAS = ["=1+1", "+A1", "-A1", "@SUM(A1)", " =1", "\t=1", "\r=1", "＝1", "-inf", '=a,"b"']


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """A damaged trace with findings and a loop, in which every name has control characters."""
    folder = tmp_path_factory.mktemp("names") / f"job{CONTROLS}"
    log, time = Log(1, f"host{CONTROLS}"), 0
    log.records[-1]["args"]["cmd"] = f"train{CONTROLS}"
    for epoch in range(4):
        began = time
        for _ in range(3):
            log.io("read", f"/data{CONTROLS}/a{CONTROLS}", time, 50, ret=10)
            time = log.event(f"{CONTROLS}.iter", f"cat{CONTROLS}", time, 100, source=f"a.py{CONTROLS}")
            time = log.event(f"work{CONTROLS}", "compute", time, 100)
        log.event("epoch", f"cat{CONTROLS}", began, time - began, epoch=epoch)
    path = log.save(folder)
    path.write_text(path.read_text() + f'{{"name":"{CONTROLS}')
    return folder


def on_terminal(*arguments, typed=None):
    """All that a command writes to a terminal."""
    ours, theirs = pty.openpty()
    stdin = subprocess.DEVNULL if typed is None else subprocess.PIPE
    with subprocess.Popen([BINARY, *arguments], stdin=stdin, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        if typed is not None:
            process.stdin.write(typed.encode())
            process.stdin.close()
        shown = b""
        with contextlib.suppress(OSError):
            while more := os.read(ours, 1 << 16):
                shown += more
    os.close(ours)
    return shown.decode()


@pytest.mark.parametrize("output_format", ["table", "csv", "json"])
@pytest.mark.parametrize(
    "command",
    [
        *(["summary"], ["findings"], ["epochs", "--by", "rank"], ["iterations"], ["files"], ["compare"]),
        *(["bandwidth", "--by", "host"], ["bandwidth", "--by", "dir"], ["profile"], ["profile", "--by", "tree"]),
        *(["timeline"], ["reuse"], ["phases"], ["comm"], ["diff", "JOB"], ["summary", "--host", "other"]),
        *(["merge", "-o", "JOB.pfw"], ["report", "-o", "JOB.html"], ["export", "--to", "perfetto", "-o", "JOB.json"]),
        ["sql", "select * from events"],
        ["sql", "select make_array(name), named_struct('n', name) from events"],
        ["sql", "select cast(name as int) from events where cat = 'compute'"],
        ["summary", "JOB/absent"],
    ],
    ids=" ".join,
)
def test_a_terminal_gets_no_control_characters(job, command, output_format):
    shown = on_terminal(*(word.replace("JOB", str(job)) for word in command), job, "--format", output_format)
    assert "]0;x" in shown and not OBEYED.search(shown)


def test_nor_from_a_usage_error():
    shown = on_terminal("summary", f"--{CONTROLS}")
    assert "unexpected argument" in shown and not OBEYED.search(shown)


def test_nor_from_the_shell(job):
    script = f'create view "v{CONTROLS}" as select name "c{CONTROLS}" from events;\n.tables\n.schema\n'
    script += "select * from events;\n.format csv\nselect * from events;\nselect name::int from events;\n"
    shown = on_terminal("shell", job, typed=script)
    assert shown.count("work\\u{1b}]0;x") >= 24 and "error" in shown and not OBEYED.search(shown)


def test_nor_from_record(tmp_path):
    shown = on_terminal("record", "-o", tmp_path, "--", f"absent{CONTROLS}")
    assert "cannot run" in shown and "\x1b" not in shown


def test_nor_from_python(job):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        trace = dft.read(job)
    with pytest.raises(dft.QueryError) as raised:
        trace.sql("select name::int from events where cat = 'compute'")
    for text in (str(trace), repr(trace), repr(trace.cct), str(caught[0].message), str(raised.value)):
        assert "]0;x" in text and not OBEYED.search(text)


def test_other_programs_get_names_exactly(job):
    query = "select name from events where cat = 'compute' limit 1"
    assert rows("sql", query, job) == [{"name": f"work{CONTROLS}"}]
    assert run("sql", query, job, "--format", "csv").stdout == f'name\n"work{CONTROLS}"\n'


def csv_rows(*arguments):
    text = subprocess.run([BINARY, *arguments, "--format", "csv"], capture_output=True, check=True).stdout.decode()
    return list(csv.DictReader(io.StringIO(text, newline="")))


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    log = Log(1)
    for time, name in enumerate(FORMULAS):
        log.event(name, "app", time, 1)
    log.save(tmp_path)
    guarded = sorted(f"'{name}" for name in FORMULAS)
    assert sorted(row["name"] for row in csv_rows("profile", tmp_path) if row["cat"] == "app") == guarded
    query = """select arrow_cast(name, 'Dictionary(Int32, Utf8)') as "=a", -1 as n, '-1.5' as t, null as x
               from events where cat = 'app' order by 1"""
    assert csv_rows("sql", query, tmp_path) == [{"'=a": name, "n": "-1", "t": "-1.5", "x": ""} for name in guarded]


def test_json_keeps_columns_of_one_name_and_the_order_of_many_rows(tmp_path):
    Log(1).save(tmp_path)
    query = "select a.value, b.value from range(50000) a join range(50001) b on a.value + 1 = b.value order by 1"
    printed = run("sql", query, tmp_path, "--format", "json").stdout
    assert json.loads(printed) == [{"value": n, "value_1": n + 1} for n in range(50_000)]
    lines = run("sql", query, tmp_path, "--format", "csv").stdout.splitlines()
    assert lines[1:] == [f"{n},{n + 1}" for n in range(50_000)]
