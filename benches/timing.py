"""Times whole processes side by side."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent.parent
BINARY = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).absolute() / "release" / "dft-analyze"

Command = Sequence[str | Path]


@dataclass
class Timing:
    wall: float
    cpu: float
    peak_mb: float
    status: int = 0

    def __str__(self) -> str:
        return f"{self.wall:.3f} s ({self.cpu:.2f} s CPU, {self.peak_mb:.0f} MB)"


def once(command: Command, statuses: Sequence[int] = (0,)) -> Timing:
    began = time.perf_counter()
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    wall = time.perf_counter() - began
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in statuses:
        sys.exit(f"status {process.returncode}: {' '.join(map(str, command))}")
    return Timing(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, process.returncode)


def in_turn(commands: Sequence[Command], runs: int) -> list[Timing]:
    """Each command's medians. They take turns, after a warm-up, so that a drifting machine slows all alike."""
    rounds = [[once(command) for command in commands] for _ in range(runs + 1)][1:]
    return [
        Timing(*(statistics.median(getattr(run, figure) for run in timings) for figure in ("wall", "cpu", "peak_mb")))
        for timings in zip(*rounds, strict=True)
    ]
