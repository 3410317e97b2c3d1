"""Pipit's operations, under its names and with its parameters. What is an index in Pandas is a column elsewhere."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast

from . import _core
from ._base import FrameT, Names, StrPath, listed
from ._frames import to_arrow, with_index
from ._tables import Tables
from ._tree import CallTree
from .errors import UsageError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Histogram = tuple[NDArray[Any], NDArray[np.float64]]

Output = Literal["size", "count"]


class PipitOperations(Tables[FrameT]):
    @property
    def _pipit(self) -> _core.Pipit:
        return _core.Pipit(self._core)

    def _indexed(self, rows: _core.Frame, *index: str) -> FrameT:
        return cast(FrameT, with_index(self._frame(rows), index))

    def _arrays(self, rows: _core.Frame) -> list[NDArray[np.int64]]:
        self._relay(rows.notes)
        return [column.to_numpy() for column in to_arrow(rows).columns]

    def _edges(self, detail: str, columns: Names | None = None) -> FrameT:
        return self._frame(self._pipit.enter_leave(detail, None if columns is None else listed(columns)))

    @cached_property
    def enter_leave(self) -> FrameT:
        """What Pipit calls `events`: a row for each entry, exit and instant, in order of time.

        Where Pipit adds columns to that frame, the methods here return it with those columns. `Attributes` is JSON.

        >>> list(trace.enter_leave.columns)
        ['Timestamp (ns)', 'Event Type', 'Name', 'Process', 'Thread', 'Attributes']
        """
        return self._edges("plain")

    def _match_events(self) -> FrameT:
        """`enter_leave` with `_matching_event` and `_matching_timestamp`."""
        return self._edges("matched")

    def _match_caller_callee(self) -> FrameT:
        """`_match_events()` with `_depth`, `_parent` and `_children` on each entry."""
        return self._edges("nested")

    def _match_messages(self) -> FrameT:
        """The same as `messages`."""
        return self.messages

    def calc_inc_metrics(self, columns: Names | None = None) -> FrameT:
        """`_match_events()` with `time.inc` and `COUNTER.inc` on each entry; by default for every counter."""
        return self._edges("inclusive", columns)

    def calc_exc_metrics(self, columns: Names | None = None) -> FrameT:
        """`_match_caller_callee()` with inclusive metrics, and `time.exc` and `COUNTER.exc` without the children.

        >>> rows = trace.calc_exc_metrics()
        >>> rows.loc[rows["Name"] == "fetch.iter", ["time.inc", "time.exc"]].iloc[0].tolist()
        [300000, 90000]
        """
        return self._edges("exclusive", columns)

    @cached_property
    def cct(self) -> CallTree:
        """The calling context tree: one node for each path of names, shared by all processes.

        >>> trace.cct
        epoch (4)
          compute (4)
          fetch.iter (4)
            read (4)
            open (4)
        """
        rows = self._core.table("call_tree", [])
        self._relay(rows.notes)
        table = to_arrow(rows)
        # PyArrow is slow to give a dictionary's values one by one.
        columns = (table[name].cast("string") if name == "name" else table[name] for name in CallTree.COLUMNS)
        return CallTree(zip(*(column.to_pylist() for column in columns), strict=True))

    def create_cct(self) -> FrameT:
        """`_match_caller_callee()` with `Graph_Node` on each entry: the index of its node in `cct`."""
        return self._edges("tree")

    def flat_profile(
        self, metrics: Names = "time.exc", groupby_column: Names = "Name", per_process: bool = False
    ) -> FrameT:
        """Each process's sum of the metrics for each name; then their mean over the processes that have the name.

        Calls can also be grouped by `Process`, `Thread`, `cat`, `layer`, `op`, `file` and `host`, or several of them.

        >>> trace.flat_profile()["time.exc"].to_dict()
        {'compute': 1200000.0, 'epoch': 200000.0, 'fetch.iter': 180000.0, 'open': 20000.0, 'read': 400000.0}
        """
        keys = listed(groupby_column)
        index = keys + ["Process"] if per_process and "Process" not in keys else keys
        return self._indexed(self._pipit.flat_profile(listed(metrics), keys, per_process), *index)

    def time_profile(self, num_bins: int = 50, normalized: bool = False) -> FrameT:
        """Each name's exclusive time in equal bins, summed over processes; or as shares of all their time.

        >>> trace.time_profile(num_bins=2, normalized=True)["compute"].tolist()
        [0.6, 0.6]
        """
        return self._frame(self._pipit.time_profile(num_bins, normalized))

    def load_imbalance(self, metric: str = "time.exc", num_processes: int = 1) -> FrameT:
        """For each name, the largest sum of a process over their mean, and the `num_processes` largest."""
        if num_processes < 0:
            raise UsageError(f"cannot list {num_processes} processes")
        return self._indexed(self._pipit.load_imbalance(metric, num_processes), "Name")

    def idle_time(self, idle_functions: Names = ("Idle",), mpi_events: bool = False) -> FrameT:
        """Each process's inclusive time in those functions. `mpi_events` adds MPI_Wait, MPI_Waitall and MPI_Recv."""
        waits = ["MPI_Wait", "MPI_Waitall", "MPI_Recv"] if mpi_events else []
        return self._frame(self._pipit.idle_time(listed(idle_functions) + waits))

    @staticmethod
    def multirun_analysis(
        traces: Iterable[PipitOperations[FrameT]], metric_column: str = "Timestamp (ns)", groupby_column: str = "Name"
    ) -> FrameT:
        """Each trace's exclusive flat profile as a row, indexed by its number of processes; largest column first."""
        traces = list(traces)
        if not traces:
            raise UsageError("there are no runs to compare")
        rows = traces[0]._pipit.multirun_analysis([trace._core for trace in traces], metric_column, groupby_column)
        for trace in traces:
            trace._relay()
        return traces[0]._indexed(rows, "Processes")

    def comm_matrix(self, output: Output = "size") -> NDArray[np.int64]:
        """The bytes, or the number, of point-to-point messages as `matrix[sender][receiver]`, by world rank."""
        import numpy as np

        ranks, cells = self._pipit.comm_matrix(output)
        senders, receivers, values = self._arrays(cells)
        matrix = np.zeros((ranks, ranks), np.int64)
        matrix[senders, receivers] = values
        return matrix

    def comm_by_process(self, output: Output = "size") -> FrameT:
        """What each rank `Sent` and `Received`."""
        return self._indexed(self._pipit.comm_by_process(output), "Process")

    def message_histogram(self, bins: int | str | Sequence[float] = 20, **kwargs: Any) -> Histogram:
        """The counts and edges of message sizes. The arguments are those of `numpy.histogram`."""
        import numpy as np

        (sizes,) = self._arrays(self._pipit.message_sizes())
        return cast("Histogram", np.histogram(sizes, bins=bins, **kwargs))

    def comm_over_time(
        self, output: Output = "size", message_type: str = "send", bins: int | Sequence[float] = 50, **kwargs: Any
    ) -> Histogram:
        """The bytes, or the number, of sends in bins over the whole trace. Any other type gives receives."""
        import numpy as np

        extent, rows = self._pipit.message_times(output, message_type == "send")
        times, weights = self._arrays(rows)
        return cast("Histogram", np.histogram(times, bins=bins, weights=weights, **{"range": extent, **kwargs}))

    def time_breakdown(self, filter_regex: Names | None = None, depth: int | None = None) -> FrameT:
        """For each name of a range, its time plus that of the GPU work that it launched.

        Ranges are those of NVTX and PyTorch or, in a trace without any, all regions. Names in which no `filter_regex`
        is found are summed as `Other`. `depth` selects the ranges within so many others, and -1 the innermost.

        >>> trace.time_breakdown("^comp", depth=1)["time.inc"].to_dict()
        {'Other': 1200000, 'compute': 2400000}
        """
        kept = None
        if filter_regex is not None:
            try:
                patterns = [re.compile(pattern) for pattern in listed(filter_regex)]
            except re.error as error:
                raise UsageError(f"{error.pattern!r} is not a regular expression: {error}") from None
            kept = [name for name in self._pipit.names() if any(pattern.search(name) for pattern in patterns)]
        return self._indexed(self._pipit.time_breakdown(kept, depth), "Name")

    def comm_comp_breakdown(self) -> FrameT:
        """Each process's GPU time as compute only, overlap, communication only and other; then their `Average`."""
        return self._indexed(self._pipit.comm_comp_breakdown(), "Process")

    def critical_path_analysis(self) -> list[FrameT]:
        """The exits that the job's end waited for, from the last backwards. Each collective ends one frame.

        The walk begins at the last MPI_Finalize, or else the last exit. It goes over to the sender of a message that
        was waited for, and to the last process to join a collective.
        """
        rows, lengths = self._pipit.critical_path()
        path: Any = self._frame(rows)
        return [path[start:end] for start, end in pairwise(accumulate(lengths, initial=0))]

    def to_chrome(self, filename: StrPath | None = None) -> Path:
        """Writes Chrome's trace format, by default to `trace.json`."""
        return self.export(filename or "trace.json", to="perfetto")
