"""Opens traces."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, overload

from . import _core
from ._base import Duration, Names, Ranks, StrPath, filters, listed
from ._frames import CONVERTERS, Library
from ._progress import ProgressLine, is_watched
from ._trace import Trace
from .errors import UsageError

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    import pyarrow as pa
    from typing_extensions import Unpack

Paths = StrPath | Iterable[StrPath]

# About how many bytes of memory a byte of compressed or binary trace becomes.
_GROWTH = 12
_LONG_READ_BYTES = 16 << 20


class Options(TypedDict, total=False):
    rank: Ranks | None
    host: Names | None
    path: Paths | None
    start: Duration | None
    end: Duration | None
    run: str | int | None
    regions: Mapping[str, Names] | None
    strict: bool
    preload: bool | None
    threads: int | None
    cluster: str | None
    progress: bool | None


@overload
def read(paths: Paths = ..., *, frame: Literal["pandas"] = ..., **options: Unpack[Options]) -> Trace[pd.DataFrame]: ...
@overload
def read(paths: Paths = ..., *, frame: Literal["polars"], **options: Unpack[Options]) -> Trace[pl.DataFrame]: ...
@overload
def read(paths: Paths = ..., *, frame: Literal["arrow"], **options: Unpack[Options]) -> Trace[pa.Table]: ...
@overload
def read(paths: Paths = ..., *, frame: Library, **options: Unpack[Options]) -> Trace[Any]: ...
def read(
    paths: Paths = ".",
    *,
    frame: Library = "pandas",
    rank: Ranks | None = None,
    host: Names | None = None,
    path: Paths | None = None,
    start: Duration | None = None,
    end: Duration | None = None,
    run: str | int | None = None,
    regions: Mapping[str, Names] | None = None,
    strict: bool = False,
    preload: bool | None = None,
    threads: int | None = None,
    cluster: str | None = None,
    progress: bool | None = None,
) -> Trace[Any]:
    """Reads files, folders and globs, in any supported format or a mix, as one job.

    Parameters
    ----------
    frame
        What every result is: `"pandas"`, `"polars"` or `"arrow"`.
    rank, host, path, start, end
        The command's filters; see `Trace.filter`.
    run
        Of several runs in the inputs, the one to read, or `"all"` to take them as one workflow.
    regions
        Globs for the regions that play each role, such as `{"compute": "model-*"}`. The roles are `epoch`, `step`,
        `compute`, `wait`, `checkpoint`, `comm` and `sample`.
    strict
        Raise `InputError` on damage, in place of a `DamageWarning`.
    preload
        Read everything now, and never again. Otherwise each call reads what it needs and lacks, and simple queries
        stream. The default is to preload inputs that should fit in half of the memory limit.
    threads
        The default is one for each core.
    cluster
        A scheduler's address, such as `"node1:50050"`. SQL, the analyses and `export(to="parquet")` then run there.
    progress
        Whether long calls show a line on standard error. The default is to show it in terminals and notebooks.

    Examples
    --------
    >>> dft.read("traces/", frame="polars", rank=1).events["host"].unique().to_list()
    ['node1']
    """
    if threads is not None and threads < 1:
        raise UsageError(f"cannot use {threads} threads")
    core = _core.Trace(
        _sources(paths),
        None if run is None else str(run),
        filters(rank, host, path, start, end),
        [(role, pattern) for role, patterns in (regions or {}).items() for pattern in listed(patterns)],
        (threads or 0, cluster),
        partial(ProgressLine, is_watched() if progress is None else progress),
    )
    trace: Trace[Any] = Trace(core, frame, strict)
    if (cluster is None and _fits_in_memory(core)) if preload is None else preload:
        _load(core, frame)
    trace._relay()
    return trace


def set_memory_limit(size: int | str | None) -> None:
    """Keeps this package's own memory to a size such as `"8G"`, and spills the rest to `TMPDIR`.

    None restores the default: three quarters of what the machine or its cgroup allows.
    """
    _core.set_memory_limit(None if size is None else str(size))


def _sources(paths: Paths) -> list[str]:
    """Absolute, as the trace may be read after the working folder has changed."""

    def absolute(source: str) -> str:
        is_pattern = glob.escape(source) != source and not os.path.exists(source)
        return str(Path(glob.escape(os.getcwd()) if is_pattern else os.getcwd(), source))

    sources = [absolute(os.path.expanduser(os.fsdecode(source))) for source in listed(paths)]
    if not sources:
        raise UsageError("the list of paths is empty")
    return sources


def find_inputs(paths: Paths) -> list[tuple[Path, str, int]]:
    """Each trace file's path, format and size."""
    return _core.Trace(_sources(paths), None, filters(), [], (0, None), partial(ProgressLine, False)).inputs()


def _load(core: _core.Trace, frame: Library) -> None:
    if sum(size for _, _, size in core.inputs()) < _LONG_READ_BYTES:
        return core.load()
    from concurrent.futures import ThreadPoolExecutor

    # The interpreter is idle during the reading, and importing a library of frames takes a tenth of a second or more.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(import_module, "pyarrow" if frame == "arrow" else frame)
        core.load()


def _fits_in_memory(core: _core.Trace) -> bool:
    needed = sum(size * (1 if path.suffix in (".pfw", ".json") else _GROWTH) for path, _, size in core.inputs())
    return needed < _core.memory_limit() // 2


def _opened(run: Paths | Trace[Any], frame: Library, options: Options) -> Trace[Any]:
    lazily: Options = {"preload": False, **options}
    return run if isinstance(run, Trace) else read(run, frame=frame, **lazily)


def _library_of(runs: Iterable[object], frame: Library | None) -> Library:
    chosen = frame or next((run._library for run in runs if isinstance(run, Trace)), "pandas")
    if chosen not in CONVERTERS:
        raise UsageError(f"'{chosen}' is not one of {', '.join(CONVERTERS)}")
    return chosen


def diff(
    base: Paths | Trace[Any], new: Paths | Trace[Any], *, frame: Library | None = None, **options: Unpack[Options]
) -> Any:
    """What changed between two runs, the largest first. Each is a trace, or paths to `read` with `options`."""
    library = _library_of([base, new], frame)
    traces = [_opened(run, library, options) for run in (base, new)]
    rows = traces[0]._core.diff(traces[1]._core)
    for trace in traces:
        trace._relay()
    return CONVERTERS[library](rows)


def compare(*runs: StrPath | Trace[Any], frame: Library | None = None, **options: Unpack[Options]) -> Any:
    """A row for each run, with scaling efficiency. A folder that holds several runs gives a row for each.

    >>> list(dft.compare("traces/", trace.filter(rank=0))["ranks"])
    [2, 1]
    """
    library = _library_of(runs, frame)

    def named() -> Iterator[tuple[str, _core.Trace]]:
        for run in runs:
            trace = _opened(run, library, options)
            yield trace._name() if isinstance(run, Trace) else os.fspath(run), trace._core
            trace._relay()

    return CONVERTERS[library](_core.Trace.compare(named()))
