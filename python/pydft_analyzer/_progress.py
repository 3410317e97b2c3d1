"""A progress line for calls that take long."""

import sys
import time

_QUIET_SECONDS = 0.5
_PAUSE_SECONDS = 0.1
_BAR_CELLS = 30


def is_watched() -> bool:
    """Whether standard error leads to a terminal or a notebook."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class ProgressLine:
    """One call's line on standard error. It appears only after a while, and is wiped at the end."""

    def __init__(self, shown: bool) -> None:
        self._began = time.monotonic()
        self._due = self._began + _QUIET_SECONDS if shown else float("inf")
        self._width = 0

    def show(self, done: int, total: int) -> None:
        now = time.monotonic()
        if now < self._due:
            return
        share = min(done / total, 1) if total else 0
        state = f"{'█' * round(share * _BAR_CELLS):░<{_BAR_CELLS}} {share:4.0%}" if total else "analysing"
        line = f"{state} {now - self._began:.1f} s".ljust(self._width)
        self._due, self._width = now + _PAUSE_SECONDS, len(line)
        print(f"\r{line}", end="", file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._width:
            print(f"\r{'':{self._width}}\r", end="", file=sys.stderr, flush=True)
