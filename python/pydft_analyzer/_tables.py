"""The command's tables and analyses, as frames."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from . import _core
from ._base import Duration, FrameT, StrPath, TraceBase, duration_text
from ._frames import as_stream, to_polars
from .errors import UsageError

if TYPE_CHECKING:
    import polars as pl

_SCANNED_PIECES = 16
# Small inputs give short pieces, of which more are taken at a time.
_SHORT_ROWS = 1000


class Tables(TraceBase[FrameT]):
    def table(self, name: str, *arguments: object) -> FrameT:
        """Any table that `dft-analyze tables` lists, with the arguments that it takes in SQL.

        >>> list(trace.table("bandwidth", "rank")["bytes_read"])
        [8192, 8192]
        """
        return self._frame(self._core.table(name, [str(argument) for argument in arguments if argument is not None]))

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            # Tables without a member below, such as `darshan_posix`, are properties too.
            if name not in _core.table_names():
                raise AttributeError(f"'Trace' object has no attribute {name!r}", name=name, obj=self)
            return self.__dict__.setdefault(name, self.table(name))

        def __dir__(self):
            return {*super().__dir__(), *_core.table_names()}

    @cached_property
    def events(self) -> FrameT:
        """Every timed call or region. Like the other tables that are properties, it is made once and kept.

        >>> trace.events.groupby("op", observed=True)["bytes"].sum().to_dict()
        {'open': 0, 'read': 16384}
        """
        return self.table("events")

    @cached_property
    def calls(self) -> FrameT:
        """The events with their place in the call stack: `depth`, `parent` and `self_ns`."""
        return self.table("calls")

    @cached_property
    def file_io(self) -> FrameT:
        """Totals for each process, file and layer. Every format fills this table."""
        return self.table("file_io")

    @cached_property
    def aggregates(self) -> FrameT:
        """Calls that the tracer summed over an interval."""
        return self.table("aggregates")

    @cached_property
    def processes(self) -> FrameT:
        """Each process, with its parent, host and rank."""
        return self.table("processes")

    @cached_property
    def messages(self) -> FrameT:
        """Each point-to-point message, between world ranks."""
        return self.table("messages")

    @cached_property
    def collectives(self) -> FrameT:
        """Each process's part in each collective operation."""
        return self.table("collectives")

    @cached_property
    def samples(self) -> FrameT:
        """Each reading of a counter."""
        return self.table("samples")

    @cached_property
    def metadata(self) -> FrameT:
        """Facts that the tracer or the program wrote about each process."""
        return self.table("metadata")

    @cached_property
    def problems(self) -> FrameT:
        """Each kind of damage or doubt in each input."""
        return self.table("problems")

    def summary(self) -> FrameT:
        """The whole job in one row. `print(trace)` gives the command's screen.

        >>> int(trace.summary()["processes"][0])
        2
        """
        return self.table("summary")

    def findings(self) -> FrameT:
        """What held the job up, the costliest first, with evidence and advice."""
        return self.table("findings")

    def epochs(self, by: Literal["epoch", "rank", "step"] = "epoch") -> FrameT:
        """Each epoch's time as compute, stall and I/O. The row with a null epoch is what lies outside them all.

        >>> list(trace.epochs().dropna(subset="epoch")["stall_ns"])
        [300000, 300000]
        """
        tables = {"epoch": "epochs", "rank": "rank_epochs", "step": "steps"}
        if by not in tables:
            raise UsageError(f"'{by}' is not one of {', '.join(tables)}")
        return self.table(tables[by])

    def rank_epochs(self) -> FrameT:
        """The same as `epochs(by="rank")`."""
        return self.table("rank_epochs")

    def steps(self) -> FrameT:
        """The same as `epochs(by="step")`."""
        return self.table("steps")

    def bandwidth(self, by: str = "job", *, layer: str | None = None) -> FrameT:
        """Bytes, busy time, bandwidth and latency by `job`, `host`, `rank`, `process`, `file`, `dir` or `epoch`.

        `layer` counts one layer, such as `mpiio`, in place of the job's own bytes.
        """
        return self.table("bandwidth", by, layer)

    def timeline(self, bin: Duration | None = None) -> FrameT:
        """Bandwidth, call rates and concurrency in bins of time.

        >>> int(trace.timeline("500us")["bytes_read"].sum())
        16384
        """
        return self.table("timeline", duration_text(bin))

    def files(self, by: str = "file") -> FrameT:
        """Sizes, sharing, access patterns and repeated reads, by `file`, `dir` or `pattern`."""
        return self.table("files", by)

    def reuse(self) -> FrameT:
        """How much of the reading a cache of each size would serve."""
        return self.table("reuse")

    def profile(self, by: Literal["name", "process", "tree", "gpu"] = "name") -> FrameT:
        """Calls, inclusive time and self time, summed over processes."""
        return self.table("profile", by)

    def iterations(self, each: str | None = None) -> FrameT:
        """The repeated phases of a job that marks none. `each` names a call that begins every repeat."""
        return self.table("iterations", each)

    def phases(self) -> FrameT:
        """Stretches of time, and what limited each: from the counters that `record` samples."""
        return self.table("phases")

    def comm(
        self, by: Literal["pair", "rank", "size", "time", "collective"] = "pair", *, bin: Duration | None = None
    ) -> FrameT:
        """Messages and their bytes. `bin` is a width of time, and implies `by="time"`."""
        return self._frame(self._core.comm(by if bin is None else "time", duration_text(bin)))

    def diff(self, new: TraceBase[Any]) -> FrameT:
        """What changed from this run to `new`, the largest first."""
        rows = self._core.diff(new._core)
        new._relay()
        return self._frame(rows)

    def merge(self, output: StrPath = "merged.pfw.gz") -> Path:
        """Writes one time-ordered `.pfw` or `.pfw.gz`, and returns its path."""
        self._relay(self._core.merge(output))
        return Path(output)

    def export(self, output: StrPath, *, to: Literal["parquet", "perfetto", "flamegraph"]) -> Path:
        """Writes the job as a Parquet store or for another tool, and returns the path."""
        self._relay(self._core.export(to, output))
        return Path(output)

    def sql(self, query: str, /, **frames: Any) -> FrameT:
        """Runs SQL over the tables. Each keyword adds a Pandas, Polars or Arrow frame, for this query only.

        >>> import pandas as pd
        >>> racks = pd.DataFrame({"host": ["node0", "node1"], "rack": ["a", "b"]})
        >>> trace.sql("select rack, sum(bytes) as bytes from events join racks using (host) group by 1 order by 1",
        ...           racks=racks)
          rack  bytes
        0    a   8192
        1    b   8192
        """
        return self._frame(self._core.sql(query, [(name, as_stream(name, frame)) for name, frame in frames.items()]))

    def scan(self, table: Literal["events", "calls"] = "events") -> pl.LazyFrame:
        """`events` or `calls` as a Polars LazyFrame.

        Only the columns that the query uses are made, and its filter is applied piece by piece, so the whole table
        is never in memory.

        >>> import polars as pl
        >>> trace.scan().filter(pl.col("op") == "read").select(pl.col("bytes").sum()).collect().item()
        16384
        """
        from polars.io.plugins import register_io_source

        if table not in ("events", "calls"):
            raise UsageError(f"'{table}' is not one of events, calls")
        schema = to_polars(self._core.empty(table)).schema

        def source(
            columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _batch_size: int | None
        ) -> Iterator[pl.DataFrame]:
            # Rows cannot be counted without a column.
            scan = self._core.scan(table, ["dur_ns"] if columns == [] else columns)
            self._relay()
            first, count = 0, _SCANNED_PIECES
            while first < max(len(scan), 1):
                part = to_polars(scan.read(first, count))
                first += count
                count = _SCANNED_PIECES * (16 if part.height < _SHORT_ROWS * count else 1)
                if limit is not None:
                    part = part.head(limit)
                    limit -= part.height
                yield part if predicate is None else part.filter(predicate)
                if limit == 0:
                    return

        return register_io_source(source, schema=schema)
