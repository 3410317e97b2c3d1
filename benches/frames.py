#!/usr/bin/env python3
"""Time the Python package: events to frames beside dftracer-utils, Pipit's operations, and the import.

Needs the package installed, and `pip install dftracer-utils otf2`. Inputs are made in WORK on first use.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pydft_analyzer as dft
from analysis import generated, made
from format_inputs import otf2_archive
from timing import in_turn

OURS = "import sys, pydft_analyzer as dft; print(dft.read(sys.argv[1], frame='{0}').events.shape)"
PEER = (
    "import sys; from dftracer.utils import TraceViewer; "
    "print(TraceViewer(sys.argv[1], index_path=sys.argv[2]).collect().to_{0}().shape)"
)
OPERATIONS: dict[str, Callable[[Any], object]] = {
    "enter_leave": lambda trace: trace._edges("plain"),
    "calc_inc_metrics": lambda trace: trace.calc_inc_metrics(),
    "calc_exc_metrics": lambda trace: trace.calc_exc_metrics(),
    "create_cct": lambda trace: trace.create_cct(),
    "flat_profile": lambda trace: trace.flat_profile(),
    "time_profile": lambda trace: trace.time_profile(),
    "load_imbalance": lambda trace: trace.load_imbalance(),
    "idle_time": lambda trace: trace.idle_time(mpi_events=True),
    "multirun_analysis": lambda trace: dft.Trace.multirun_analysis([trace, trace]),
    "comm_matrix": lambda trace: trace.comm_matrix(),
    "comm_by_process": lambda trace: trace.comm_by_process(),
    "message_histogram": lambda trace: trace.message_histogram(),
    "comm_over_time": lambda trace: trace.comm_over_time(),
    "time_breakdown": lambda trace: trace.time_breakdown(),
    "critical_path_analysis": lambda trace: trace.critical_path_analysis(),
    "filter": lambda trace: trace.filter("Name", "!=", "stencil"),
    "filter_by_label": lambda trace: trace.filter_by_label("step"),
    "slice": lambda trace: trace.slice(10**9, 10**10),
}


def frames(work: Path, runs: int, library: str) -> None:
    traces = generated(work / "d2", 5_000_000).resolve()
    # The peer reads over twice as fast with the index that its command builds as with the one that its module would.
    view = [Path(sys.executable).with_name("dftracer_view"), "-d", traces, "--index-dir", work / "index"]
    subprocess.run([*view, "--group-by", "cat", "--agg", "count"], check=True, capture_output=True)
    commands = [[sys.executable, "-c", code.format(library), traces, work / "index"] for code in (OURS, PEER)]
    ours, peer = in_turn(commands, runs)
    ratios = f"{peer.wall / ours.wall:.1f} times as fast, in {ours.peak_mb / peer.peak_mb:.0%} of the memory"
    print(f"| 5 M events to {library} | {ours} | {peer} | {ratios} |")


def pipit(work: Path, runs: int) -> None:
    archive = made(work / "otf2", otf2_archive)
    trace = dft.read(archive)
    for name, operation in {"read": lambda _: dft.read(archive), **OPERATIONS}.items():
        seconds = []
        for _ in range(runs):
            began = time.perf_counter()
            result = operation(trace)
            seconds.append(time.perf_counter() - began)
            del result
        print(f"| `{name}`, 5 M OTF2 events | {statistics.median(seconds):.3f} s | | |")


def importing(runs: int) -> None:
    codes = ["pass", "import pydft_analyzer", "from pydft_analyzer import read"]
    bare, *timings = in_turn([[sys.executable, "-c", code] for code in codes], runs)
    for code, timing in zip(codes[1:], timings, strict=True):
        print(f"| `{code}` | {1000 * (timing.wall - bare.wall):.0f} ms more than an empty program | | |")


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("work", type=Path)
    cli.add_argument("--only", choices=["polars", "pandas", "pipit", "import"], action="append")
    cli.add_argument("--runs", type=int, default=5)
    options = cli.parse_args()
    parts = {
        "polars": lambda: frames(options.work, options.runs, "polars"),
        "pandas": lambda: frames(options.work, options.runs, "pandas"),
        "pipit": lambda: pipit(options.work, options.runs),
        "import": lambda: importing(options.runs),
    }
    print("| Task | pydft_analyzer | dftracer-utils | Ratio |\n|---|---|---|---|")
    for part in options.only or parts:
        parts[part]()


if __name__ == "__main__":
    main()
