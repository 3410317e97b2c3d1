#!/usr/bin/env python3
"""Time and check what large jobs need: the memory limit, the Parquet store and the cluster.

Needs a release build and `pip install duckdb`. Inputs are made in WORK on first use.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from analysis import TOTALS, duckdb, generated, report
from timing import BINARY, Command, in_turn

LIMIT = "--memory-limit=1G"
MOST_PEAK_BYTES = 1.3e9
MOST_GROWTH = 12
LEAST_STORE_SPEEDUP = 15


def printed(*arguments: str | Path) -> dict | list:
    return json.loads(subprocess.run([BINARY, *arguments, "--format=json"], check=True, capture_output=True).stdout)


def size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def untrue(trace: Path, truth: dict) -> list[str]:
    """The figures of a trace, read under the limit, that differ from those that its generator summed."""
    summary = printed("summary", trace, LIMIT)
    wrong = [
        key for key in ("events", "processes", "files", "bytes_read", "bytes_written") if summary[key] != truth[key]
    ]
    epochs = {row["epoch"]: row for row in printed("epochs", trace, LIMIT)}
    for true in truth["epochs"]:
        row = epochs[true["epoch"]]
        wrong += [key for key in ("bytes_read", "bytes_written", "read_calls") if row[key] != true[key]]
        wrong += [key for key in ("wall", "read_busy") if row[f"{key}_ns"] != 1000 * true[f"{key}_us"]]
    return [f"{trace.name}: {key} is untrue" for key in wrong]


def memory(work: Path, base: Path, runs: int) -> list[str]:
    large, missed = generated(work / "large", 50_000_000), []
    outputs = {"report": "limited.html", "merge": "limited.pfw.gz", "export": "limited.store"}
    for name, *options in [["summary"], ["epochs"], ["report"], ["merge"], ["export", "--to=parquet"]]:
        options += ["-o", work / outputs[name]] if name in outputs else []
        small, big = in_turn([[BINARY, name, *options, traces, LIMIT] for traces in (base, large)], runs)
        report(f"{name} under 1G, 5 M beside 50 M", small, big)
        missed += [f"{name}: memory"] * (big.peak_mb * 2**20 > MOST_PEAK_BYTES)
        missed += [f"{name}: growth"] * (big.wall > MOST_GROWTH * small.wall)
    truth = json.loads(large.with_suffix(".truth.json").read_text())
    results = (large, work / outputs["merge"], work / outputs["export"])
    return missed + [fault for trace in results for fault in untrue(trace, truth)]


def store(work: Path, base: Path, runs: int) -> list[str]:
    path = work / "d2.store"
    commands: list[Command] = [[BINARY, "export", base, "--to=parquet", "-o", path]]
    commands += [[BINARY, "sql", TOTALS, path], [BINARY, "summary", path], duckdb(base)]
    export, totals, summary, peer = in_turn(commands, runs)
    for task, timing in [("export", export), ("totals of the store", totals), ("summary of the store", summary)]:
        report(task, timing, peer)
    print(f"| size of the store | {size(path) / 1e6:.1f} MB | {size(base) / 1e6:.1f} MB | |")
    return ["store: size"] * (size(path) >= size(base)) + ["store: totals"] * (
        peer.wall < LEAST_STORE_SPEEDUP * totals.wall
    )


def cluster(work: Path, _base: Path, _runs: int) -> list[str]:
    """Two executors of one thread each. Their logs give each task's time and the bytes that it wrote."""
    os.environ["DFT_CLUSTER_SECRET"] = str(work / "secret.pem")
    large, log = generated(work / "large", 50_000_000), work / "executors.log"
    scheduler = subprocess.Popen([BINARY, "cluster", "scheduler", "--port=0"], stdout=subprocess.PIPE, text=True)
    address = scheduler.stdout.readline().strip()
    log.unlink(missing_ok=True)
    with log.open("a") as sink:
        command = [BINARY, "cluster", "executor", "--scheduler", address, "--threads=1"]
        services = [subprocess.Popen(command, stderr=sink) for _ in range(2)] + [scheduler]
    tiny, stored = generated(work / "tiny", 1000, "--ranks=2", "--epochs=2"), work / "cluster.store"
    commands = {
        "summary of 1,000 events": ["summary", tiny],
        "summary": ["summary", large],
        "totals": ["sql", TOTALS, large],
        "export": ["export", large, "--to=parquet", "-o", stored],
        "totals of the store": ["sql", TOTALS, stored],
    }
    try:
        with log.open() as lines:
            for name, arguments in commands.items():
                began = time.perf_counter()
                subprocess.run([BINARY, *arguments, "--cluster", address], check=True, capture_output=True)
                print(f"| on a cluster, {name} | {time.perf_counter() - began:.2f} s | | |")
                stages: dict[tuple[str, str], list[tuple[int, int]]] = {}
                for stage, job, ms, written in re.findall(
                    r"stage (\d+) of job (\w+) in (\d+) ms, with (\d+)", lines.read()
                ):
                    stages.setdefault((job, stage), []).append((int(ms), int(written)))
                for (_, stage), tasks in stages.items():
                    ms, written = map(sum, zip(*tasks, strict=True))
                    print(
                        f"| stage {stage} | {len(tasks)} tasks of {ms / len(tasks):.0f} ms | {written / 1e6:.2f} MB | |"
                    )
    finally:
        for service in services:
            service.terminate()
            service.wait()
    return []


def main() -> None:
    parts = {"store": store, "memory": memory, "cluster": cluster}
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("work", type=Path)
    cli.add_argument("--only", choices=list(parts), action="append")
    cli.add_argument("--runs", type=int, default=3)
    options = cli.parse_args()
    base = generated(options.work / "d2", 5_000_000)
    print("| Task | dft-analyze | Beside | Ratio |\n|---|---|---|---|")
    missed = [miss for part in options.only or parts for miss in parts[part](options.work, base, options.runs)]
    sys.exit(f"missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
