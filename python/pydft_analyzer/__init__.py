"""Trace analysis and SQL for HPC and AI jobs, as Pandas, Polars and Arrow frames.

>>> import pydft_analyzer as dft
>>> trace = dft.read("traces/", frame="polars")
>>> trace.sql("select sum(bytes) from events where op = 'read'").item()
16384
"""

from importlib import import_module

# Every traced worker imports this file on its way to `.tracer`, so it loads nothing until a name is used.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._filters import Filter
    from ._plots import Figure
    from ._reading import compare, diff, read, set_memory_limit
    from ._trace import Trace
    from .errors import (
        AnalysisError,
        DamageWarning,
        FileError,
        InputError,
        MissingDataError,
        QueryError,
        TraceWarning,
        UsageError,
    )

    __version__: str

__all__ = [
    "AnalysisError",
    "DamageWarning",
    "Figure",
    "FileError",
    "Filter",
    "InputError",
    "MissingDataError",
    "QueryError",
    "Trace",
    "TraceWarning",
    "UsageError",
    "compare",
    "diff",
    "read",
    "set_memory_limit",
]

if not TYPE_CHECKING:
    _HOMES = {
        "compare": "_reading",
        "diff": "_reading",
        "read": "_reading",
        "set_memory_limit": "_reading",
        "Figure": "_plots",
        "Filter": "_filters",
        "Trace": "_trace",
    }

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return import_module("._core", __name__).VERSION
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("." + _HOMES.get(name, "errors"), __name__), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
