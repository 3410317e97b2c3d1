#!/usr/bin/env python3
"""Time the totals query and `summary` on .pfw traces of awkward shapes, beside DuckDB's totals.

Needs a release build and `pip install duckdb`. Inputs are made in WORK on first use.
"""

import argparse
import gzip
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random

from analysis import TOTALS, duckdb, made
from timing import BINARY, Command, in_turn

START_US = 1_760_000_000_000_000
LINES = 1_200_000
HOST = '"hhash":"00aa00aa00aa00aa"'
DUCKDB_OTHER = """
import sys, duckdb
source = f"read_json(?, format='newline_delimited', columns={sys.argv[2]}, ignore_errors=true)"
print(duckdb.execute(sys.argv[3].replace("$lines", source), [sys.argv[1] + "/*.pfw*"]).fetchall())
"""


def made_apart(folder: Path, make: Callable[[Path], object]) -> Path:
    """A command's peak memory starts from that of this process, so inputs are made in another."""
    with ProcessPoolExecutor(1) as maker:
        return maker.submit(made, folder, make).result()


def event(number: int, name: str, cat: str, pid: int, dur: object, args: str = "", tid: int = 0, ts: object = 0) -> str:
    return (
        f'{{"id":{number},"name":"{name}","cat":"{cat}","pid":{pid},"tid":{tid or pid},'
        f'"ts":{ts or START_US + number * 1000},"dur":{dur},"ph":1,"args":{{{HOST}{args}}}}}\n'
    )


def definition(record: str, pid: int, name: str, value: str) -> str:
    return (
        f'{{"name":"{record}","cat":"dftracer","pid":{pid},"tid":{pid},"ph":4,'
        f'"args":{{{HOST},"name":"{name}","value":"{value}"}}}}\n'
    )


def reads(rng: Random, pid: int, lines: int, per_file: int = 10, threads: int = 1) -> Iterator[str]:
    for number in range(lines):
        if number % per_file == 0:
            fhash = f"{rng.getrandbits(64):016x}"
            yield definition("FH", pid, f"/p/lustre/train/n{number % 1000:08}/img_{pid}_{number}.jpg", fhash)
        args = f',"ret":{rng.randrange(1, 65536)},"count":65536,"fhash":"{fhash}"'
        yield event(number, "read", "POSIX", pid, rng.randrange(900), args, pid + rng.randrange(threads))


def region_names(rng: Random, pid: int, lines: int) -> Iterator[str]:
    for number in range(lines):
        yield event(number, f"package.module.function_{rng.randrange(5000)}", "app", pid, rng.randrange(900))


def long_arguments(rng: Random, pid: int, lines: int) -> Iterator[str]:
    """Forty options, a text, and a list whose length varies."""
    options = ["".join(f',"option_{key}":{rng.randrange(1000)}' for key in range(40)) for _ in range(100)]
    for number in range(lines):
        tokens = ",".join(str(rng.randrange(50_000)) for _ in range(rng.randrange(1, 60)))
        args = f'{rng.choice(options)},"prompt":"{"a few words " * rng.randrange(5, 40)}","tokens":[{tokens}]'
        yield event(number, "generate", "app", pid, rng.randrange(900), args)


def deep_stacks(rng: Random, pid: int, lines: int, depth: int = 2000) -> Iterator[str]:
    for number in range(lines):
        height = number % depth
        ts = START_US + (number - height) * 4 + depth - height
        yield event(number, f"solve_{rng.randrange(20)}", "app", pid, 2 * height + 1, ts=ts)


def quoted_numbers(rng: Random, pid: int, lines: int) -> Iterator[str]:
    for number in range(lines):
        yield (
            f'{{"id":"{number}","name":"read","cat":"POSIX","pid":"{pid}","tid":"{2 * pid}",'
            f'"ts":"{START_US + number * 1000}","dur":"{rng.randrange(900)}","ph":"X","args":{{"hostname":"node1",'
            f'"ret":"{rng.randrange(1, 65536)}","count":"65536","fname":"/data/img_{number // 10}.jpg","fd":3}}}}\n'
        )


def tagged(rng: Random, pid: int, lines: int) -> Iterator[str]:
    for number in range(lines):
        args = f',"image_idx":{rng.randrange(10**6)},"image_size":{rng.randrange(10**5)},"label":"c{number % 10}"'
        yield event(number, "item", "data", pid, rng.randrange(900), args)


def aggregates(rng: Random, pid: int, lines: int) -> Iterator[str]:
    for file in range(100):
        yield definition("FH", pid, f"/data/part_{file}", f"{file:016x}")
    for number in range(lines):
        yield (
            f'{{"name":"read","cat":"POSIX","ts":{START_US + number // 100 * 10**6},"ph":3,"pid":{pid},"tid":{pid},'
            f'"args":{{{HOST},"dft_cnt":4,"dur_sum":{rng.randrange(9, 900)},"dur_min":1,"dur_max":9,'
            f'"ret_sum":{rng.randrange(4096, 16384)},"ret_min":0,"ret_max":4096,"fhash":"{number % 100:016x}"}}}}\n'
        )


def counters(rng: Random, pid: int, lines: int) -> Iterator[str]:
    for number in range(lines):
        args = "".join(f',"{state}_pct":{rng.random() * 30:.2f}' for state in ("user", "system", "iowait"))
        yield (
            f'{{"name":"cpu{number % 64}","cat":"sys","ts":{START_US + number // 64 * 10**6},"ph":2,'
            f'"pid":{pid},"tid":{pid},"args":{{{HOST}{args}}}}}\n'
        )


def fractional_times(rng: Random, pid: int, lines: int) -> Iterator[str]:
    for number in range(lines):
        ts = f"{START_US + number * 1000}.{rng.randrange(1000):03}"
        yield event(number, "step", "app", pid, rng.randrange(900_000) / 1000, ts=ts)


def escaped_strings(rng: Random, pid: int, lines: int) -> Iterator[str]:
    for number in range(lines):
        args = rf',"message":"opened \"C:\\data\\caf\u00e9_{rng.randrange(1000)}\"\n"'
        yield event(number, "log", "app", pid, rng.randrange(900), args)


def trailing_commas(rng: Random, pid: int, lines: int) -> Iterator[str]:
    for number in range(lines):
        yield (
            f'{{"name":"read","cat":"POSIX","pid":{pid},"tid":81,"ts":{number * 1000},"dur":{rng.randrange(900)},'
            f'"ph":"X","args":{{"ret":{rng.randrange(1, 65536)},}}}}\n'
        )


@dataclass
class Shape:
    lines_of: Callable[[Random, int, int], Iterator[str]]
    files: int = 8
    lines: int = LINES
    analysis: str = "summary"
    query: str = TOTALS
    # DuckDB's columns and query, where the plain totals would not be the same question.
    peer: tuple[str, str] | None = None

    def make(self, folder: Path) -> None:
        rng = Random(1)
        for pid in range(1000, 1000 + self.files):
            text = definition("HH", pid, "node1", "00aa00aa00aa00aa")
            text += "".join(self.lines_of(rng, pid, self.lines // self.files))
            (folder / f"job-{pid}.pfw.gz").write_bytes(gzip.compress(text.encode(), 4, mtime=0))

    def duckdb(self, folder: Path) -> Command:
        return [sys.executable, "-c", DUCKDB_OTHER, folder, *self.peer] if self.peer else duckdb(folder)


SHAPES = {
    "one-member": Shape(reads, files=1, lines=2_000_000),
    "small-files": Shape(reads, files=20_000, lines=1_000_000),
    "distinct-paths": Shape(partial(reads, per_file=1), lines=1_000_000),
    "region-names": Shape(region_names),
    "long-arguments": Shape(long_arguments, lines=300_000),
    "threads": Shape(partial(reads, threads=2000)),
    "deep-stacks": Shape(deep_stacks, analysis="profile"),
    "quoted-numbers": Shape(quoted_numbers),
    "args": Shape(
        tagged,
        query="select args->>'label', sum(json_get_int(args, 'image_size')) from events group by 1",
        peer=(
            "{args:'STRUCT(label VARCHAR, image_size BIGINT)'}",
            "select args.label, sum(args.image_size) from $lines group by 1",
        ),
    ),
    "aggregates": Shape(
        aggregates,
        query="select cat, name, sum(calls), sum(dur_ns), sum(bytes) from aggregates group by 1, 2",
        peer=(
            "{name:'VARCHAR',cat:'VARCHAR',args:'STRUCT(dft_cnt BIGINT, dur_sum BIGINT, ret_sum BIGINT)'}",
            "select cat, name, sum(args.dft_cnt), sum(args.dur_sum), sum(args.ret_sum) from $lines group by all",
        ),
    ),
    "counters": Shape(
        counters,
        lines=400_000,
        query="select name, avg(value) from samples group by 1",
        peer=(
            "{name:'VARCHAR',args:'STRUCT(user_pct DOUBLE, system_pct DOUBLE, iowait_pct DOUBLE)'}",
            "select name, avg(args.user_pct), avg(args.system_pct), avg(args.iowait_pct) from $lines group by 1",
        ),
    ),
    "fractional-times": Shape(fractional_times),
    "escaped-strings": Shape(escaped_strings),
    "trailing-commas": Shape(trailing_commas),
}


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("work", type=Path)
    cli.add_argument("--only", choices=SHAPES, action="append")
    cli.add_argument("--runs", type=int, default=3)
    options = cli.parse_args()
    print("| Shape | DuckDB | Our query | Ratio | Analysis | Ratio |\n|---|---|---|---|---|---|")
    for name in options.only or SHAPES:
        shape = SHAPES[name]
        traces = made_apart(options.work / name, shape.make)
        commands = [shape.duckdb(traces), [BINARY, "sql", shape.query, traces], [BINARY, shape.analysis, traces]]
        peer, *ours = in_turn(commands, options.runs)
        cells = " | ".join(f"{timing} | {peer.wall / timing.wall:.1f}" for timing in ours)
        print(f"| {name} | {peer} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
