#!/usr/bin/env python3
"""Measures what the tracer adds to a program, beside DFTracer, and exits with 1 if a target is missed.

Run it with a Python that has both `dftracer` and `pydft_analyzer`, or give `--dftracer-python`. Each figure is the
median over rounds, in each of which the untraced program and both tracers run in turn. MPI is measured with each
installation that DFT_MPI_PREFIXES lists.
"""

import argparse
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from timing import BINARY, ROOT

CALLS = 400_000
STARTS = 100
REGIONS = 50_000

REGION_PROGRAM = """
import sys, time
from {module} import ai, dft_fn, dftracer
tracer = dftracer.initialize_log(None, None, -1)
@dft_fn("app").log
def decorated(): pass
def block():
    with dft_fn("app", name="block", step=1): pass
def compute():
    with ai.compute.forward: pass
def plain(): pass
def cost(function):
    start = time.process_time_ns()
    for _ in range({regions}): function()
    return (time.process_time_ns() - start) / {regions}
print(*(cost(function) - cost(plain) for function in (decorated, block, compute)))
tracer.finalize()
"""


@dataclass
class Cost:
    cpu_ns: float
    wall_ns: float
    trace_bytes: int
    output: str


class Bench:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.traces, self.data = options, scratch / "traces", scratch / "data"
        self.has_missed = False
        self.data.mkdir()
        (self.data / "file").write_bytes(os.urandom(1 << 20))
        self.program = str(scratch / "calls")
        subprocess.run(["cc", "-O2", "-pthread", "-o", self.program, ROOT / "benches/tracer_calls.c"], check=True)

        exports = subprocess.check_output([options.binary, "record", "--print-env", "-o", self.traces], text=True)
        ours = dict(shlex.split(line)[1].split("=", 1) for line in exports.splitlines())
        find = "import dftracer; print(dftracer.__path__[0])"
        theirs = subprocess.check_output([options.dftracer_python, "-c", find], text=True).strip()
        self.ours = {**ours, "DFTRACER_DATA_DIR": str(self.data)}
        self.theirs = {
            **self.ours,
            "DFTRACER_INC_METADATA": "1",
            "LD_PRELOAD": f"{theirs}/lib64/libdftracer_preload.so",
        }

    def once(self, command: Sequence[str], variables: dict[str, str], times: int = 1) -> Cost:
        shutil.rmtree(self.traces, ignore_errors=True)
        self.traces.mkdir()
        cpu, output, start = 0.0, "", time.perf_counter_ns()
        for _ in range(times):
            with subprocess.Popen(
                command, env={**os.environ, **variables}, cwd=self.traces, stdout=subprocess.PIPE, text=True
            ) as child:
                assert child.stdout
                output = child.stdout.read()
                _, status, usage = os.wait4(child.pid, 0)
                assert status == 0, command
                cpu += (usage.ru_utime + usage.ru_stime) * 1e9
        wall = time.perf_counter_ns() - start
        return Cost(cpu, wall, sum(path.stat().st_size for path in self.traces.glob("*.gz")), output)

    def added(self, command: Sequence[str], tracers: list[dict[str, str]], units: int, times: int = 1) -> list[Cost]:
        """What each tracer adds to the command, for each of its units of work."""
        rounds = [[self.once(command, each, times) for each in ({}, *tracers)] for _ in range(self.options.rounds)]
        return [
            Cost(
                statistics.median(costs[index].cpu_ns - costs[0].cpu_ns for costs in rounds) / units,
                statistics.median(costs[index].wall_ns - costs[0].wall_ns for costs in rounds) / units,
                rounds[0][index].trace_bytes,
                "",
            )
            for index in range(1, len(tracers) + 1)
        ]

    def row(self, what: str, unit: str, ours: float, theirs: float | None, target: float | None) -> None:
        """`target` is a share of the peer's figure, or a limit where there is no peer."""
        is_met = target is None or ours <= target * (theirs or 1)
        self.has_missed |= not is_met
        peer = f"{theirs:9.1f} {ours / theirs:6.2f}" if theirs else " " * 16
        verdict = "" if target is None else f"{'within' if is_met else 'MISSES'} {target:.3g}"
        print(f"{what:48} {unit:5} {ours:8.1f} {peer}  {verdict}", flush=True)

    def traced_calls(self) -> None:
        for kind, threads in [("pread", 1), ("pread", 8), ("read", 1), ("read", 8), ("fread", 1), ("open", 1)]:
            command = [self.program, kind, str(self.data / "file"), str(threads), str(CALLS // threads)]
            ours, theirs = self.added(command, [self.ours, self.theirs], CALLS)
            # `open` and `fread` may cost a system call more. Only for `pread` does DFTracer record the offset too.
            cpu_target, size_target = None if kind in ("fread", "open") else 1 / 6, 1.5 if kind == "pread" else None
            self.row(f"CPU added to {kind}, {threads} thread(s)", "ns", ours.cpu_ns, theirs.cpu_ns, cpu_target)
            self.row("  trace size per call", "B", ours.trace_bytes / CALLS, theirs.trace_bytes / CALLS, size_target)

    def untraced_calls(self) -> None:
        default_scope = {**self.ours, "DFTRACER_DATA_DIR": ""}
        for kind, calls, target in [("empty", 10 * CALLS, 20), ("open", CALLS, None), ("stat", CALLS, None)]:
            (ours,) = self.added([self.program, kind, "/etc/passwd", "1", str(calls)], [default_scope], calls)
            self.row(f"CPU added to an untraced {kind.replace('empty', 'pread')}", "ns", ours.cpu_ns, None, target)

    def start_and_exit(self) -> None:
        (ours,) = self.added([self.program], [self.ours], STARTS, STARTS)
        self.row("Time added to start and exit", "us", ours.wall_ns / 1000, None, 2000)

    def mpi_calls(self) -> None:
        for prefix in filter(None, os.environ.get("DFT_MPI_PREFIXES", "").split(":")):
            flags = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lmpi"]
            command = [f"{self.program}-mpi", str(CALLS)]
            subprocess.run(["cc", "-O2", "-o", command[0], ROOT / "benches/tracer_mpi.c", *flags], check=True)
            rounds = [
                [float(self.once(command, each).output) for each in ({}, self.ours)] for _ in range(self.options.rounds)
            ]
            added = statistics.median(traced - plain for plain, traced in rounds)
            self.row(f"CPU added to an MPI call, {Path(prefix).name}", "ns", added, None, 500)

    def sampler(self) -> None:
        seconds = 5
        command = [self.options.binary, "record", "-o", str(self.traces), "--", "sh", "-c"]
        # The program reads the CPU time of `record` itself, before and after, so that the summary is left out.
        sleepers = f"for i in 1 2 3 4; do sleep {seconds} & done; wait"
        script = f"t() {{ cat /proc/$PPID/task/*/schedstat; echo; }}; t; {sleepers}; t"
        readings = self.once([*command, script], {}).output.split("\n\n")[:2]
        before, after = (sum(int(line.split()[0]) for line in reading.splitlines()) for reading in readings)
        self.row("Sampler's share of a core, with 5 processes", "%", (after - before) / seconds / 1e7, None, 1)

    def regions(self) -> None:
        def costs(python: str, module: str, variables: dict[str, str]) -> list[float]:
            command = [python, "-c", REGION_PROGRAM.format(module=module, regions=REGIONS)]
            return [float(word) for word in self.once(command, {**variables, **api_only}).output.split()]

        api_only = {"LD_PRELOAD": "", "DFTRACER_INIT": "FUNCTION", "PYTHONPATH": str(ROOT / "python")}
        sides = [
            (sys.executable, "pydft_analyzer.tracer", self.ours),
            (self.options.dftracer_python, "dftracer.python", self.theirs),
        ]
        rounds = [[costs(*side) for side in sides] for _ in range(self.options.rounds)]
        for index, name in enumerate(["@dft_fn.log", "with dft_fn(step=)", "with ai.compute.forward"]):
            ours, theirs = (statistics.median(each[side][index] for each in rounds) for side in (0, 1))
            self.row(f"CPU of a Python region, {name}", "ns", ours, theirs, 1 / 3)


def main() -> int:
    parts = ["traced_calls", "untraced_calls", "start_and_exit", "regions", "mpi_calls", "sampler"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default=str(BINARY))
    parser.add_argument("--dftracer-python", default=sys.executable)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=parts, action="append")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options, Path(scratch))
        print(f"{'':48} {'':5} {'ours':>8} {'DFTracer':>9} {'ratio':>6}")
        for part in options.only or parts:
            getattr(bench, part)()
    return int(bench.has_missed)


if __name__ == "__main__":
    sys.exit(main())
