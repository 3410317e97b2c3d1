"""Pipit's filters, as SQL conditions."""

from __future__ import annotations

import math
import numbers
from typing import Any

from ._base import listed
from .errors import UsageError

_TIMESTAMP = "Timestamp (ns)"
_COMPARISONS = {"<": "<", "<=": "<=", "==": "=", ">=": ">=", ">": ">"}
_NEGATIONS = {"!=": "==", "not-in": "in"}


class Filter:
    """A condition on calls. Combine conditions with `&`, `|` and `~`.

    `field` is a column of `calls`, or one of Pipit's: `Name`, `Process`, `Thread`, `Timestamp (ns)`, `time.inc`,
    `time.exc`, `_depth`. `operator` is `<`, `<=`, `==`, `>=`, `>`, `!=`, `in`, `not-in` or `between`. `expr` is a
    SQL condition on the same columns, in place of all three.

    >>> reads = dft.Filter("op", "==", "read") & ~dft.Filter("file", "in", ["/data/0.npz", "/data/1.npz"])
    >>> sorted(trace.filter(reads).events["file"])
    ['/data/2.npz', '/data/3.npz']
    """

    def __init__(
        self, field: str | None = None, operator: str | None = None, value: Any = None, expr: str | None = None
    ) -> None:
        if expr is not None and field is None and operator is None:
            self.sql = expr
        elif expr is None and field is not None and operator is not None:
            self.sql = _condition(field, operator, value)
        else:
            raise UsageError("a filter takes a field, an operator and a value, or else an expression")

    # Line breaks end any comment in an expression.
    def __and__(self, other: Filter) -> Filter:
        return Filter(expr=f"({self.sql}\n) and ({other.sql}\n)")

    def __or__(self, other: Filter) -> Filter:
        return Filter(expr=f"({self.sql}\n) or ({other.sql}\n)")

    def __invert__(self) -> Filter:
        return Filter(expr=f"({self.sql}\n) is not true")

    def __bool__(self) -> bool:
        raise TypeError("combine filters with &, | and ~, not with and, or and not")

    def __repr__(self) -> str:
        return f"Filter(expr={self.sql!r})"


def _condition(field: str, operator: str, value: Any) -> str:
    if operator in _NEGATIONS:
        return f"({_condition(field, _NEGATIONS[operator], value)}) is not true"
    if operator == "==" and value is None:
        test = "is null"
    elif operator in _COMPARISONS:
        test = f"{_COMPARISONS[operator]} {_literal(value)}"
    elif operator == "in":
        test = f"in ({', '.join(map(_literal, listed(value))) or 'null'})"
    elif operator == "between":
        bounds = listed(value)
        if len(bounds) != 2:
            raise UsageError("between takes a lower and an upper bound")
        test = f"between {_literal(bounds[0])} and {_literal(bounds[1])}"
    else:
        raise UsageError(f"'{operator}' is not one of {', '.join([*_COMPARISONS, *_NEGATIONS, 'in', 'between'])}")
    column = '"' + field.replace('"', '""') + '"'
    # A call has two timestamps, and stays whole if either passes.
    return f"{column} {test} or {column} + dur_ns {test}" if field == _TIMESTAMP else f"{column} {test}"


def _literal(value: Any) -> str:
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, numbers.Integral):
        return str(int(value))
    if isinstance(value, numbers.Real):
        return repr(float(value)) if math.isfinite(value) else f"'{float(value)}'::double"
    if hasattr(value, "item"):
        return _literal(value.item())
    raise UsageError(f"a filter cannot compare with {value!r}")
