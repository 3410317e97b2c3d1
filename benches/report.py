#!/usr/bin/env python3
"""Time the HTML report beside DuckDB's totals query, and weigh the page of very large jobs.

Needs a release build and `pip install duckdb`. Inputs are made in WORK on first use.
Exits with status 1 if the report is the slower one, or a page has 3 MB or more.
"""

import argparse
import sys
from pathlib import Path

from analysis import duckdb, generated
from timing import BINARY, in_turn, once

MAX_PAGE_BYTES = 3_000_000
LARGE_JOBS = {
    "large": (50_000_000,),
    "wide": (1_000_000, "--ranks=2000", "--epochs=2"),  # with their workers, 10,000 processes
}


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("work", type=Path)
    cli.add_argument("--only", choices=["speed", *LARGE_JOBS], action="append")
    cli.add_argument("--runs", type=int, default=5)
    options = cli.parse_args()
    page, met = options.work / "report.html", True
    for part in options.only or ["speed", *LARGE_JOBS]:
        if part == "speed":
            traces = generated(options.work / "d2", 5_000_000)
            ours, peer = in_turn([[BINARY, "report", traces, "-o", page], duckdb(traces)], options.runs)
            print(f"5 M events: report {ours}; DuckDB's totals {peer}; ratio {peer.wall / ours.wall:.2f}")
            met &= ours.wall <= peer.wall
        else:
            traces = generated(options.work / part, *LARGE_JOBS[part])
            print(f"{part}: report {once([BINARY, 'report', traces, '-o', page])}")
        print(f"  the page has {page.stat().st_size:,} bytes")
        met &= page.stat().st_size < MAX_PAGE_BYTES
    sys.exit(not met)


if __name__ == "__main__":
    main()
