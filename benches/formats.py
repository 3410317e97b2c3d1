#!/usr/bin/env python3
"""Time the reader of every format but .pfw, beside that format's own tools.

Needs a release build, `otf2-print` and `pip install otf2 darshan pandas`. Inputs are made in WORK on first use.
Pipit's package on PyPI is empty, so for its formats the peer only loads the records, as Pipit does first.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

import format_inputs as inputs
from shapes import made_apart
from timing import BINARY, Command, in_turn

PYDARSHAN = """
import pathlib, sys, darshan
for log in pathlib.Path(sys.argv[1]).iterdir():
    darshan.DarshanReport(str(log), read_all=True)
"""
JSON_LOAD = "import json, sys; json.load(open(sys.argv[1] + '/trace.json'))"
READ_CSV = "import pandas, sys; pandas.read_csv(sys.argv[1] + '/trace.csv')"
READ_SQL = """
import pandas, sqlite3, sys
for table in ["NVTX_EVENTS", "CUPTI_ACTIVITY_KIND_RUNTIME", "CUPTI_ACTIVITY_KIND_KERNEL"]:
    pandas.read_sql_query(f"select * from {table}", sqlite3.connect(sys.argv[1] + "/report.sqlite"))
"""
SPLIT_LINES = """
import gzip, pathlib, sys
for log in pathlib.Path(sys.argv[1]).glob("*.log.gz"):
    [line.split() for line in gzip.open(log, "rt")]
"""
UNPACK_SAMPLES = """
import pandas, struct, sys
content = open(sys.argv[1] + "/trace.db", "rb").read()
pandas.DataFrame(struct.iter_unpack("<QI", content[: len(content) // 12 * 12]))
"""


def python(program: str) -> Callable[[Path], Command]:
    return lambda folder: [sys.executable, "-c", program, folder]


# For each case: how to make its input, our command, the peer, and how many times as fast as the peer we aim to be.
CASES = {
    "otf2": (inputs.otf2_archive, "profile", lambda folder: ["otf2-print", "--silent", folder / "traces.otf2"], 1.5),
    "logs": (inputs.many_logs, "summary", python(PYDARSHAN), 5),
    "dxt": (inputs.dxt_log, "summary", python(PYDARSHAN), 5),
    "chrome": (inputs.chrome_trace, "profile", python(JSON_LOAD), 10),
    "nvtx": (inputs.nvtx_csv, "profile", python(READ_CSV), 1),
    "pipit": (inputs.pipit_csv, "profile", python(READ_CSV), 1),
    "nsight": (inputs.nsight_export, "profile", python(READ_SQL), 3),
    "projections": (inputs.projections_run, "profile", python(SPLIT_LINES), 3),
    "hpctoolkit": (inputs.hpctoolkit_database, "profile", python(UNPACK_SAMPLES), 3),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, metavar="WORK")
    parser.add_argument("--case", action="append", choices=CASES, help="may be repeated; default: all")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    missed = []
    for case in options.case or CASES:
        make, command, peer, target = CASES[case]
        folder = made_apart(options.work / case, make)
        ours, theirs = in_turn([[BINARY, command, folder], peer(folder)], options.runs)
        factor = theirs.wall / ours.wall
        print(f"{case}: {command} {ours}, peer {theirs}: {factor:.1f} times as fast (target {target})", flush=True)
        missed += [case] * (factor < target)
    if missed:
        sys.exit(f"below the target: {', '.join(missed)}")


if __name__ == "__main__":
    main()
