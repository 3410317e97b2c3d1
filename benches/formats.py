#!/usr/bin/env python3
"""Time the OTF2, Darshan and Chrome readers beside each format's own tools.

Needs a release build, `otf2-print` and `pip install otf2 darshan`. Inputs are made in WORK on first use.
"""

import argparse
import sys
from pathlib import Path

from analysis import made
from format_inputs import chrome_trace, dxt_log, many_logs, otf2_archive
from timing import BINARY, in_turn

PYDARSHAN = """
import pathlib, sys, darshan
for log in pathlib.Path(sys.argv[1]).iterdir():
    darshan.DarshanReport(str(log), read_all=True)
"""
JSON_LOAD = "import json, sys; json.load(open(sys.argv[1] + '/trace.json'))"
# For each case: how to make its input, our command, the peer, and how many times as fast as the peer we aim to be.
CASES = {
    "otf2": (otf2_archive, "profile", lambda folder: ["otf2-print", "--silent", folder / "traces.otf2"], 1.5),
    "logs": (many_logs, "summary", lambda folder: [sys.executable, "-c", PYDARSHAN, folder], 5),
    "dxt": (dxt_log, "summary", lambda folder: [sys.executable, "-c", PYDARSHAN, folder], 5),
    "chrome": (chrome_trace, "profile", lambda folder: [sys.executable, "-c", JSON_LOAD, folder], 10),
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
        folder = made(options.work / case, make)
        ours, theirs = in_turn([[BINARY, command, folder], peer(folder)], options.runs)
        factor = theirs.wall / ours.wall
        print(f"{case}: {command} {ours}, peer {theirs}: {factor:.1f} times as fast (target {target})", flush=True)
        missed += [case] * (factor < target)
    if missed:
        sys.exit(f"below the target: {', '.join(missed)}")


if __name__ == "__main__":
    main()
