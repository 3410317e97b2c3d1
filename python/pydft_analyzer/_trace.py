"""The class that users hold: its constructors, its narrowed copies, and how it displays."""

from __future__ import annotations

import html
import math
import os
import re
from collections.abc import Iterable
from functools import cached_property, reduce
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from ._base import Duration, FrameT, Names, Ranks, StrPath, filters, listed
from ._filters import Filter
from ._frames import Library, to_arrow
from ._pipit import PipitOperations
from ._plots import Plots
from ._text import printable
from .errors import InputError, UsageError

if TYPE_CHECKING:
    from pathlib import Path

    from typing_extensions import Self, Unpack

    from ._reading import Options, Paths

_LONGEST_NS = 1 << 62
_NSIGHT_CATEGORIES = {
    "nvtx": ["nvtx"],
    "cuda_api": ["cuda_runtime"],
    "gpu_trace": ["kernel", "gpu_memcpy", "gpu_memset", "cuda_sync"],
}


class Trace(PipitOperations[FrameT], Plots[FrameT]):
    """One job. Make one with `read`; it never changes, and threads and forked children may share it.

    >>> print(trace)  # doctest: +ELLIPSIS
    Job        2 processes, 2 ranks, 2 hosts
    ...
    """

    @property
    def paths(self) -> list[Path]:
        """The input files."""
        return [path for path, _, _ in self._core.inputs()]

    @cached_property
    def origin_ns(self) -> int:
        """The `start_ns` of Pipit's timestamp 0: the input's own zero, or else the job's start."""
        return self._pipit.origin()

    def filter(
        self,
        *conditions: Any,
        expr: str | None = None,
        rank: Ranks | None = None,
        host: Names | None = None,
        path: StrPath | Iterable[StrPath] | None = None,
        start: Duration | None = None,
        end: Duration | None = None,
        **comparison: Any,
    ) -> Self:
        """A new trace with what passes every filter. Ranks and epochs stay as the whole job has them.

        Parameters
        ----------
        conditions, expr
            A field, an operator and a value, as for `Filter`; or any number of `Filter`s and SQL conditions. With a
            call stay the messages, instants and samples that fall within it.
        rank, host
            Keeps these, such as `[0, 3]` or `"0-7"`. A rank comes with its workers.
        path
            Of the I/O, keeps that on paths which start with one of these.
        start, end
            Keeps what starts in this window, counted from this trace's start, such as `"60s"`.

        Examples
        --------
        >>> len(trace.filter("op", "==", "read", rank=0).events)
        2
        >>> len(trace.filter("file like '%/3.npz'").events)
        2
        """
        if unknown := sorted(set(comparison) - {"field", "operator", "value"}):
            raise TypeError(f"filter() got an unexpected keyword argument {unknown[0]!r}")
        if comparison or (len(conditions) == 3 and re.fullmatch(r"[<>=!]+|[a-z-]+", str(conditions[1]))):
            conditions = (Filter(*conditions, **comparison),)
        parts = [Filter(expr=part) if isinstance(part, str) else part for part in (*conditions, *listed(expr))]
        if not all(isinstance(part, Filter) for part in parts):
            raise UsageError("a filter is a field, an operator and a value; a Filter; or a SQL condition")
        core = self._core
        # Conditions go first, as they can be about a call's place in the whole stack.
        if parts:
            core = self._pipit.filter(reduce(Filter.__and__, parts).sql)
        if any(value is not None for value in (rank, host, path, start, end)):
            core = core.narrow(filters(rank, host, path, start, end))
        return self._derived(core)

    def filter_by_label(self, label_name: str) -> Self:
        """A new trace with the ranges of this name, the calls within them, and the GPU work that those launched."""
        return self._derived(self._pipit.filter_by_label(label_name))

    def detect_pattern(
        self,
        start_event: str | None = None,
        iterations: int | None = None,
        window_size: int | None = None,
        process: int = 0,
        metric: str = "time.exc",
    ) -> list[FrameT]:
        """One process's rows of `enter_leave`, as a frame for each repeat of its loop; none if nothing repeats.

        The loop is found from the order of the calls, as by `iterations`, or begins at each `start_event`. At most
        `iterations` repeats are returned. Pipit's `window_size` and `metric` are not needed, and have no effect.

        >>> len(trace.detect_pattern("compute"))
        2
        """
        import numpy as np

        own = self.filter("Process", "==", process)
        windows = to_arrow(own._core.table("iterations", listed(start_event)))
        starts = windows["start_ns"].to_numpy() - own.origin_ns
        if len(starts) == 0:
            return []
        rows = own._pipit.enter_leave("plain", None)
        edges = to_arrow(rows)
        # An exit at the very moment at which a repeat begins belongs to the one before.
        is_exit = edges["Event Type"].cast("string").to_numpy() == "Leave"
        order = np.maximum.accumulate(2 * edges["Timestamp (ns)"].to_numpy() - is_exit)
        cuts = np.searchsorted(order, 2 * np.append(starts, starts[-1] + windows["wall_ns"][-1].as_py()))
        frame: Any = own._frame(rows)
        return [frame[first:last] for first, last in list(pairwise(cuts.tolist()))[:iterations]]

    def slice(self, start: float | None = None, end: float | None = None, clip_values: bool = True) -> Self:
        """A new trace with the calls that touch a closed window of Pipit's timestamps; see `origin_ns`.

        With `clip_values`, calls are cut to the window, and a read or write keeps its bytes in proportion.

        >>> list(trace.slice(0, 110_000).summary()["bytes_read"])
        [4096]
        """
        first = -_LONGEST_NS if start is None else math.ceil(min(max(start, -_LONGEST_NS), _LONGEST_NS))
        last = _LONGEST_NS if end is None else math.floor(min(max(end, -_LONGEST_NS), _LONGEST_NS))
        return self._derived(self._pipit.slice(first, last, clip_values))

    def _name(self) -> str:
        return os.path.commonpath(self.paths)

    @cached_property
    def _screen(self) -> str:
        text = self._core.summary_text()
        self._relay()
        return text.rstrip()

    def __str__(self) -> str:
        return self._screen

    def __repr__(self) -> str:
        return f"<Trace of {printable(self._name())}>"

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(self._screen)

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{html.escape(self._screen)}</pre>'

    @staticmethod
    def from_pfw(paths: Paths, *, frame: Library = "pandas", **options: Unpack[Options]) -> Trace[Any]:
        """Like `read`, for DFTracer's `.pfw` and `.pfw.gz` files only."""
        return _read_only("pfw", paths, frame, options)

    @staticmethod
    def from_darshan(paths: Paths, *, frame: Library = "pandas", **options: Unpack[Options]) -> Trace[Any]:
        """Like `read`, for Darshan logs only."""
        return _read_only("darshan", paths, frame, options)

    @staticmethod
    def from_otf2(
        dirname: Paths, num_processes: int | None = None, create_cct: bool = False, **options: Any
    ) -> Trace[Any]:
        """Like `read`, for OTF2 archives only. Here and below, `num_processes` is the number of threads to use."""
        return _read_like_pipit("otf2", dirname, num_processes, create_cct, options)

    @staticmethod
    def from_projections(
        dirname: Paths, num_processes: int | None = None, create_cct: bool = False, **options: Any
    ) -> Trace[Any]:
        """Like `read`, for Charm++ Projections logs only."""
        return _read_like_pipit("projections", dirname, num_processes, create_cct, options)

    @staticmethod
    def from_pytorch(
        dirname: Paths, num_processes: int | None = None, create_cct: bool = False, **options: Any
    ) -> Trace[Any]:
        """Like `read`, for traces of the PyTorch profiler, or any in Chrome's format."""
        return _read_like_pipit("chrome", dirname, num_processes, create_cct, options)

    @staticmethod
    def from_hpctoolkit(dirname: Paths, **options: Any) -> Trace[Any]:
        """Like `read`, for HPCToolkit databases only."""
        return _read_like_pipit("hpctoolkit", dirname, None, False, options)

    @staticmethod
    def from_nsight(filename: Paths, create_cct: bool = False, **options: Any) -> Trace[Any]:
        """Like `read`, for an NVTX report of Nsight Systems, as CSV."""
        return _read_like_pipit("csv", filename, None, create_cct, options)

    @staticmethod
    def from_nsight_sqlite(
        filename: Paths, create_cct: bool = False, trace_types: Names = "all", **options: Any
    ) -> Trace[Any]:
        """Like `read`, for a SQLite export of Nsight Systems. The types are `nvtx`, `cuda_api` and `gpu_trace`."""
        types = listed(trace_types)
        if unknown := [name for name in types if name not in ("all", *_NSIGHT_CATEGORIES)]:
            raise UsageError(f"'{unknown[0]}' is not one of all, {', '.join(_NSIGHT_CATEGORIES)}")
        trace = _read_like_pipit("nsight", filename, None, create_cct, options)
        return trace if "all" in types else trace.filter("cat", "in", [c for t in types for c in _NSIGHT_CATEGORIES[t]])

    @staticmethod
    def from_csv(filename: Paths, **options: Any) -> Trace[Any]:
        """Like `read`, for a CSV file with the columns of `enter_leave`."""
        return _read_like_pipit("csv", filename, None, False, options)


def _read_only(format: str, paths: Paths, frame: Library, options: Options) -> Trace[Any]:
    from ._reading import find_inputs, read

    inputs = find_inputs(paths)
    wanted = [path for path, found, _ in inputs if found == format]
    if not wanted:
        others = ", ".join(sorted({found for _, found, _ in inputs}))
        raise InputError(f"no {format} trace found in {', '.join(map(str, listed(paths)))}, only {others}")
    return read(paths if len(wanted) == len(inputs) else wanted, frame=frame, **options)


def _read_like_pipit(format: str, paths: Paths, threads: int | None, create_cct: bool, options: Any) -> Trace[Any]:
    options.setdefault("threads", threads)
    trace = _read_only(format, paths, options.pop("frame", "pandas"), options)
    if create_cct:
        _ = trace.cct
    return trace
