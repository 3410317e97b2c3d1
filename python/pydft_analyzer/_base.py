"""What the parts of `Trace` share: the extension's trace, the choice of frame, and warnings."""

from __future__ import annotations

import inspect
import os
import warnings
from collections.abc import Iterable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from . import _core
from ._frames import CONVERTERS, Library
from .errors import DamageWarning, InputError, TraceWarning, UsageError

if TYPE_CHECKING:
    from typing_extensions import Self

FrameT = TypeVar("FrameT")
StrPath = str | os.PathLike[str]
Duration = str | timedelta
"""Text such as `"250ms"` or `"1.5s"`, or a `timedelta`."""
Ranks = int | str | Iterable[int]
Names = str | Iterable[str]


class TraceBase(Generic[FrameT]):
    def __init__(self, core: _core.Trace, frame: Library, strict: bool, told: Iterable[str] = ()) -> None:
        if frame not in CONVERTERS:
            raise UsageError(f"'{frame}' is not one of {', '.join(CONVERTERS)}")
        self._core, self._library, self._strict, self._told = core, frame, strict, set(told)
        self.notes: list[str] = []
        """What was left out or adjusted, and how to take the results so far: the command's `note:` lines."""

    def _derived(self, core: _core.Trace) -> Self:
        derived = type(self)(core, self._library, self._strict, self._told)
        derived._relay()
        return derived

    def _frame(self, rows: _core.Frame) -> FrameT:
        self._relay(rows.notes)
        return cast(FrameT, CONVERTERS[self._library](rows))

    def _relay(self, notes: Iterable[str] = ()) -> None:
        """Passes on what the readers have met: each warning once."""
        for severity, message in [*self._core.messages(), *(("note", note) for note in notes)]:
            if severity == "note":
                if message not in self.notes:
                    self.notes.append(message)
            elif severity == "damage" and self._strict:
                raise InputError(message)
            elif message not in self._told:
                self._told.add(message)
                warnings.warn(message, DamageWarning if severity == "damage" else TraceWarning, _outside_level())


def _outside_level() -> int:
    """The `stacklevel`, for this function's caller, of the nearest frame that is the user's."""
    frame, level = inspect.currentframe(), 0
    while frame is not None and frame.f_globals.get("__name__", "").split(".")[0] in (__package__, "functools"):
        frame, level = frame.f_back, level + 1
    return level


def duration_text(value: Duration | None) -> str | None:
    if isinstance(value, timedelta):
        return f"{value // timedelta(microseconds=1)}us"
    if value is None or isinstance(value, str):
        return value
    # The command reads a bare number as seconds, and every table holds nanoseconds.
    raise UsageError(f"{value!r} has no unit; write a time such as '250ms', or give a timedelta")


def listed(value: Any) -> list[Any]:
    """One value or several as a list, and None as an empty one."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]


def filters(
    rank: Ranks | None = None,
    host: Names | None = None,
    path: StrPath | Iterable[StrPath] | None = None,
    start: Duration | None = None,
    end: Duration | None = None,
) -> dict[str, Any]:
    """The command's filters, for the extension."""
    lists = {"rank": rank, "host": host, "path": path}
    lists = {name: listed(value) for name, value in lists.items() if value is not None}
    for name, values in lists.items():
        if not values:
            raise UsageError(f"{name} is empty, so nothing would be kept")
    return {
        "ranks": [part for value in listed(lists.get("rank")) for part in str(value).split(",")],
        "hosts": listed(lists.get("host")),
        "paths": [os.fspath(prefix) for prefix in listed(lists.get("path"))],
        "start": duration_text(start),
        "end": duration_text(end),
    }
