"""What the package raises and warns of. The messages are those of the command."""

from ._text import printable


class _Printable(Exception):
    def __str__(self) -> str:
        return "\n".join(map(printable, super().__str__().split("\n")))


class AnalysisError(_Printable):
    """The base of every error of this package."""


class InputError(AnalysisError):
    """An input cannot be read as a trace, or the inputs cannot be taken together."""


class FileError(InputError, OSError):
    """The system could not open, read or write a file."""


class MissingDataError(AnalysisError):
    """The trace does not hold what an analysis needs."""


class QueryError(AnalysisError):
    """A SQL query is wrong, or failed."""


class UsageError(AnalysisError, ValueError):
    """An argument has a value that makes no sense."""


class TraceWarning(_Printable, UserWarning):
    """Some figures are unknown or are lower bounds. `trace.problems` has the details."""


class DamageWarning(TraceWarning):
    """Part of the input could not be read. Results cover the rest."""
