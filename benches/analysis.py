#!/usr/bin/env python3
"""Time queries, analyses and merge on .pfw traces, beside the fastest peers.

Needs a release build and `pip install duckdb dftracer-utils`. Inputs are made in WORK on first use.
"""

import argparse
import gzip
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from timing import BINARY, ROOT, Command, Timing, in_turn

TOTALS = "select cat, name, count(*), sum(dur_ns), sum(bytes) from events group by 1, 2"
# DuckDB's fastest form: an explicit schema with only the columns that the query needs.
DUCKDB = """
import sys, duckdb
columns = "{name:'VARCHAR',cat:'VARCHAR',dur:'BIGINT',ph:'VARCHAR',args:'STRUCT(ret BIGINT)'}"
print(duckdb.execute(
    "select cat, name, count(*), sum(dur), sum(args.ret) "
    f"from read_json(?, format='newline_delimited', columns={columns}, ignore_errors=true) "
    "where ph in ('1', 'X') group by all", [sys.argv[1] + "/*.pfw*"]).fetchall())
"""
ANALYSES = [
    ["summary"],
    ["bandwidth"],
    ["bandwidth", "--by", "rank"],
    ["bandwidth", "--by", "file"],
    ["timeline"],
    ["epochs"],
    ["epochs", "--by", "step"],
    ["files"],
    ["files", "--by", "pattern"],
    ["reuse"],
    ["findings"],
    ["compare"],
]


def made(folder: Path, make: Callable[[Path], object]) -> Path:
    if not folder.exists():
        unfinished = folder.with_suffix(".part")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        make(unfinished)
        unfinished.rename(folder)
    return folder


def generated(folder: Path, events: int, *options: str) -> Path:
    def make(out: Path) -> None:
        subprocess.run(
            [sys.executable, ROOT / "benches/make_trace.py", out, f"--events={events}", *options], check=True
        )
        (out / "truth.json").rename(folder.with_suffix(".truth.json"))  # dftracer_view would take it for a trace

    return made(folder, make)


def joined(folder: Path, source: Path, name: str, compress: bool = False) -> Path:
    def make(out: Path) -> None:
        with gzip.open(out / name, "wb", 6) if compress else open(out / name, "wb") as sink:
            for path in sorted(source.iterdir()):
                sink.write(path.read_bytes())

    return made(folder, make)


def duckdb(traces: Path) -> Command:
    return [sys.executable, "-c", DUCKDB, traces]


def report(task: str, ours: Timing, peer: Timing) -> None:
    print(f"| {task} | {ours} | {peer} | {peer.wall / ours.wall:.1f} |", flush=True)


def totals(work: Path, base: Path, corpus: Path | None, runs: int) -> None:
    plain = generated(work / "plain", 5_000_000, "--plain")
    inputs = {
        "72 gzip files": base,
        "dialect 1": generated(work / "d1", 5_000_000, "--dialect=1"),
        "plain files": plain,
        "one gzip file": joined(work / "onegz", base, "all.pfw.gz"),
        "one plain file": joined(work / "oneplain", plain, "all.pfw"),
        "one gzip member": joined(work / "onemember", plain, "all.pfw.gz", compress=True),
        "1,000 events": generated(work / "tiny", 1000, "--ranks=2", "--epochs=2"),
    }
    for case in ["dftracer-1.0.5-hash16-cm1", "dftracer-1.0.8-hash64-dlio", "profiler-0.0-quoted-dlio"]:
        if corpus:
            inputs[case] = corpus / "pfw" / case
    for name, traces in inputs.items():
        query, summary, peer = in_turn(
            [[BINARY, "sql", TOTALS, traces], [BINARY, "summary", traces], duckdb(traces)], runs
        )
        report(f"totals, {name}", query, peer)
        report(f"summary, {name}", summary, peer)


def analyses(base: Path, runs: int) -> None:
    *timings, peer = in_turn([*([BINARY, *analysis, base] for analysis in ANALYSES), duckdb(base)], runs)
    for analysis, timing in zip(ANALYSES, timings, strict=True):
        report(" ".join(analysis), timing, peer)


def dftracer_merge(traces: Path, index: Path, output: Path) -> Command:
    """Builds the peer's index, which is not timed, and gives its command."""
    view: Command = [Path(sys.executable).with_name("dftracer_view"), "-d", traces, "--index-dir", index]
    subprocess.run([*view, "--group-by", "cat", "--agg", "count"], check=True, capture_output=True)
    return [*view, "--merge", "--no-index", "-o", output]


def merge(work: Path, base: Path, runs: int) -> None:
    peer = dftracer_merge(base, work / "index", work / "theirs.pfw.gz")
    report("merge, beside dftracer_view", *in_turn([[BINARY, "merge", base, "-o", work / "ours.pfw.gz"], peer], runs))


def growth(work: Path, base: Path, runs: int) -> None:
    large = generated(work / "large", 50_000_000)
    for analysis in [["sql", TOTALS], *ANALYSES]:
        small, big = in_turn([[BINARY, *analysis, traces] for traces in (base, large)], runs)
        report(f"{' '.join(analysis)[:20]}, 5 M beside 50 M", small, big)


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("work", type=Path)
    cli.add_argument("--only", choices=["totals", "analyses", "merge", "growth"], action="append")
    cli.add_argument("--corpus", type=Path, help="a folder of real traces to time as well")
    cli.add_argument("--runs", type=int, default=5)
    options = cli.parse_args()
    work, runs = options.work, options.runs
    base = generated(work / "d2", 5_000_000)
    parts = {
        "totals": lambda: totals(work, base, options.corpus, runs),
        "analyses": lambda: analyses(base, runs),
        "merge": lambda: merge(work, base, runs),
        "growth": lambda: growth(work, base, runs),
    }
    print("| Task | dft-analyze | Peer | Ratio |\n|---|---|---|---|")
    for part in options.only or parts:
        parts[part]()


if __name__ == "__main__":
    main()
