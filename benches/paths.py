#!/usr/bin/env python3
"""Time every command and every Python method on each format and awkward shape, beside a peer's reading of it.

Needs a release build, the package installed, `otf2-print` and `pip install duckdb darshan otf2 dftracer-utils`. Inputs
are made in WORK on first use. Prints tables of milliseconds, in which `-` is a task that the input has no data for.
With --growth, exits with status 1 if a task's CPU time grows faster than the input.
"""

import argparse
import re
import shutil
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import pydft_analyzer as dft
from analysis import TOTALS, dftracer_merge, duckdb, made
from formats import JSON_LOAD, PYDARSHAN
from path_inputs import INPUTS, PFW
from timing import BINARY, Command, Timing, once

TINY_EVENTS = 1000
# Four times the events may take this many times as long: n log n, and the cache's effects.
MOST_GROWTH = 6.5
# Shorter times are mostly noise.
LEAST_SECONDS = 0.1

ON_ARGS = "select count(*), sum(json_get_int(args, 'ret')) from events"
# The arguments of each row, where a command has more than its plain form. OUT stands for a scratch folder.
COMMANDS: dict[str, dict[str, list[str]]] = {
    "sql": {
        "totals": [TOTALS],
        "on args": [ON_ARGS],
        "on calls": ["select depth, sum(self_ns) from calls group by 1"],
        **{f"all as {form}": ["select * from events", f"--format={form}"] for form in ("csv", "json", "table")},
    },
    "bandwidth": {"": [], "by file": ["--by=file"]},
    "epochs": {"": [], "by step": ["--by=step"]},
    "files": {"": [], "by pattern": ["--by=pattern"]},
    "profile": {"": [], **{f"by {by}": [f"--by={by}"] for by in ("process", "tree", "gpu")}},
    "comm": {"": [], "by time": ["--by=time"]},
    "merge": {"": ["-o", "OUT/merged.pfw.gz"]},
    "report": {"": ["-o", "OUT/report.html"]},
    "export": {
        "parquet": ["--to=parquet", "-o", "OUT/store"],
        "perfetto": ["--to=perfetto", "-o", "OUT/trace.json"],
        "flamegraph": ["--to=flamegraph", "-o", "OUT/stacks.svg"],
    },
    "diff": {"": ["IN"]},
}
# These read no trace. `benches/tracer.py` times `record`.
WITHOUT_INPUT = {"cluster", "completions", "help", "record", "tables"}
# The methods that need arguments, given the trace and a scratch folder.
METHODS: dict[str, Callable[[Any, Path], object]] = {
    # Each repeat is a frame, which costs Pandas some 60 microseconds.
    "detect_pattern": lambda trace, _: trace.detect_pattern(iterations=1000),
    "diff": lambda trace, _: trace.diff(trace),
    "export": lambda trace, out: trace.export(out / "stacks.txt", to="flamegraph"),
    "filter": lambda trace, _: trace.filter("dur_ns > 4000"),
    "filter_by_label": lambda trace, _: trace.filter_by_label("step"),
    "merge": lambda trace, out: trace.merge(out / "merged.pfw.gz"),
    "multirun_analysis": lambda trace, _: trace.multirun_analysis([trace, trace]),
    "report": lambda trace, out: trace.report(out / "report.html"),
    "scan": lambda trace, _: trace.scan().select("name", "dur_ns").collect(),
    "slice": lambda trace, _: trace.slice(10**6, 10**9),
    "sql": lambda trace, _: trace.sql(TOTALS),
    "table": lambda trace, _: trace.table("latencies"),
    "to_chrome": lambda trace, out: trace.to_chrome(out / "trace.json"),
}
CSV_TOTALS = """
import sys, duckdb
duckdb.execute("select Name, count(*) from read_csv(?) group by 1", [sys.argv[1]]).fetchall()
"""
DUCKDB_TASK = """
import sys, duckdb
args = "JSON" if "copy" in sys.argv[2] else "STRUCT(ret BIGINT, fhash TEXT, fname TEXT, name TEXT, value TEXT)"
columns = dict(name="TEXT", cat="TEXT", ph="TEXT", pid="BIGINT", tid="BIGINT", ts="BIGINT", dur="BIGINT", args=args)
lines = f"read_json(?, format='newline_delimited', columns={columns}, ignore_errors=true)"
duckdb.execute(sys.argv[2].replace("LINES", lines), [sys.argv[1] + "/*.pfw*"]).fetchall()
"""
EVENTS = "(select * from LINES where ph in ('1', 'X'))"
# The nearest that DuckDB comes to some of our commands. One pass finds both the sums and the names of hashed paths.
DUCKDB_TASKS = {
    "files": "select coalesce(args.fname, args.fhash, args.value), max(args.name), count(*), sum(dur), "
    "sum(args.ret) as bytes from LINES group by 1 order by bytes desc limit 20",
    "all as csv": f"copy {EVENTS} to '/dev/null' (format csv)",
    "all as json": f"copy {EVENTS} to '/dev/null' (format json)",
    "parquet": f"copy {EVENTS} to 'OUT/peer.parquet' (compression zstd)",
}
SQLITE_ROWS = """
import sqlite3, sys
database = sqlite3.connect(sys.argv[1])
for (table,) in database.execute("select name from sqlite_master").fetchall():
    database.execute(f"select * from {table}").fetchall()
"""

Row = dict[str, Timing | None]


def peer(name: str, folder: Path) -> Command | None:
    """The fastest other program's plainest reading of the input."""
    python = [sys.executable, "-c"]
    return {
        **dict.fromkeys(PFW, duckdb(folder)),
        **dict.fromkeys(["darshan", "dxt"], [*python, PYDARSHAN, folder]),
        **dict.fromkeys(["nvtx", "csv"], [*python, CSV_TOTALS, folder / "trace.csv"]),
        "otf2": ["otf2-print", "--silent", folder / "traces.otf2"],
        "chrome": [*python, JSON_LOAD, folder],
        "nsight": [*python, SQLITE_ROWS, folder / "trace.sqlite"],
    }.get(name)


def time_peers(name: str, folder: Path, scratch: Path, is_wanted: Callable[[str], object]) -> Row:
    """The plainest reading, and for .pfw the peers that do what one of our commands does."""

    def duckdb_task(sql: str) -> Command:
        return [sys.executable, "-c", DUCKDB_TASK, folder, sql.replace("OUT", str(scratch))]

    def merge_of_copy() -> Command:
        # It writes further traces beside its inputs.
        copy = made(scratch / f"{folder.name}-copy", partial(shutil.copytree, folder, dirs_exist_ok=True))
        return dftracer_merge(copy, scratch / f"{folder.name}.index", scratch / "peer.pfw.gz")

    commands: dict[str, Callable[[], Command | None]] = {
        **{f"DuckDB: {task}": partial(duckdb_task, sql) for task, sql in DUCKDB_TASKS.items()},
        "dftracer_view: merge": merge_of_copy,
    }
    commands = {"the peer": partial(peer, name, folder)} | {
        task: command if name in PFW else lambda: None for task, command in commands.items()
    }
    wanted = {task: command() for task, command in commands.items() if is_wanted(task)}
    return {task: once(command) if command else None for task, command in wanted.items()}


def time_commands(folder: Path, scratch: Path, is_wanted: Callable[[str], object]) -> Row:
    usage = subprocess.run([BINARY, "--help"], capture_output=True, text=True, check=True).stdout
    commands = re.findall(r"^  ([a-z]+)  ", usage.split("\n\nOptions")[0], re.MULTILINE)
    row: Row = {}
    for command in (command for command in commands if command not in WITHOUT_INPUT):
        for form, arguments in COMMANDS.get(command, {"": []}).items():
            arguments = [str(folder) if word == "IN" else word.replace("OUT", str(scratch)) for word in arguments]
            if is_wanted(task := f"{command} {form}".strip()):
                timing = once([BINARY, command, *arguments, folder], statuses=(0, 1))
                row[task] = None if timing.status else timing
    return row


def time_call(call: Callable[[], object]) -> Timing | None:
    wall, cpu = time.perf_counter(), time.process_time()
    try:
        _kept_until_timed = call()
    except (dft.MissingDataError, dft.UsageError):
        return None
    return Timing(time.perf_counter() - wall, time.process_time() - cpu, 0)


def use_member(name: str, trace: Any, _scratch: Path) -> object:
    member = getattr(trace, name)
    # A property would keep its frame in memory.
    vars(trace).pop(name, None)
    return member() if callable(member) else member


def time_methods(folder: Path, scratch: Path, is_wanted: Callable[[str], object]) -> Row:
    members = [name for name in dir(dft.Trace) if not name.startswith(("_", "from_"))]
    members = [name for name in members if is_wanted(f"trace.{name}")]
    if not members:
        return {}
    row, trace = {"dft.read": time_call(partial(dft.read, folder))}, dft.read(folder)
    for name in members:
        row[f"trace.{name}"] = time_call(partial(METHODS.get(name, partial(use_member, name)), trace, scratch))
    return row


def fastest(rows: list[Row]) -> Row:
    """Whichever task first needs more memory than those before it pays for the fresh pages, so one run can mislead."""
    return {
        task: timing and min(filter(None, (row[task] for row in rows)), key=lambda it: it.cpu)
        for task, timing in rows[0].items()
    }


def measure(options: argparse.Namespace, events: int) -> dict[str, Row]:
    """For each input, each task's timing."""
    scratch, is_wanted, table = made(options.work / "scratch", lambda _: None), re.compile(options.task).search, {}
    for name in options.input or INPUTS:
        folder = made(options.work / f"{name}-{events}", partial(lambda make, out: make(out, events), INPUTS[name]))
        table[name] = {}
        for time_tasks in (partial(time_peers, name), time_commands, time_methods):
            table[name] |= fastest([time_tasks(folder, scratch, is_wanted) for _ in range(options.runs)])
    return table


def show(table: dict[str, Row], events: int, figure: str) -> None:
    print(f"\n| {events:,} events | {' | '.join(table)} |\n|{'---|' * (len(table) + 1)}")
    for task in next(iter(table.values())):
        cells = (f"{1000 * getattr(row[task], figure):,.0f}" if row[task] else "-" for row in table.values())
        print(f"| {task} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("work", type=Path, metavar="WORK")
    cli.add_argument("--events", type=int, action="append", help=f"may be repeated; default: {TINY_EVENTS} and 1000000")
    cli.add_argument("--input", action="append", choices=INPUTS, help="may be repeated; default: all")
    cli.add_argument("--task", default="", help="a regular expression for the rows to time")
    cli.add_argument("--runs", type=int, default=2, help="of each task, of which the cheapest counts")
    cli.add_argument("--figure", choices=["wall", "cpu"], default="wall")
    cli.add_argument("--growth", action="store_true", help="also time a quarter of the largest size, and compare")
    options = cli.parse_args()
    warnings.simplefilter("ignore", dft.TraceWarning)
    # Their first use would be charged to whichever method comes first.
    for library in ("pandas", "polars", "pyarrow.compute"):
        import_module(library)
    for events in sorted(options.events or [TINY_EVENTS, 1_000_000]):
        table = measure(options, events)
        show(table, events, options.figure)
    steep = [
        f"{task} on {name}: {small.cpu:.2f} s, then {large.cpu:.2f} s"
        for name, row in (measure(options, events // 4) if options.growth else {}).items()
        for task, small in row.items()
        if small and (large := table[name][task]) and large.cpu > max(MOST_GROWTH * small.cpu, LEAST_SECONDS)
    ]
    if steep:
        sys.exit("\n".join(["these grow faster than their input:", *steep]))


if __name__ == "__main__":
    main()
