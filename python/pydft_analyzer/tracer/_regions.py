"""Timed regions: what `dft_fn` and `ai` share, and `dft_fn` itself."""

from __future__ import annotations

import enum
import functools
import inspect
import json
import math
import numbers
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from threading import get_ident
from time import time_ns
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, TypeVar, cast, overload

from . import _native

if TYPE_CHECKING:
    from typing_extensions import Self

Function = TypeVar("Function", bound=Callable[..., Any])
Item = TypeVar("Item")

TAG_NAMES = ("epoch", "step", "image_idx", "image_size")

# A thread's innermost `with` block: its start (0 once flushed), its source, and the block round it.
Entry = tuple[int, bytes, "Entry | None"]

# The heads of the regions that the program marks itself, so that PyTorch's automatic marks leave them alone.
MARKED: set[bytes] = set()
EPOCH = b',"name":"epoch","cat":"pipeline"'


class TagType(enum.IntEnum):
    KEY = 0
    VALUE = 1
    IGNORE = 2


class TagDType(enum.IntEnum):
    INT = 0
    FLOAT = 1
    STRING = 2


class TagValue:
    """An argument with a stated type. Plain values do just as well."""

    def __init__(self, value: Any, dtype: TagDType = TagDType.STRING, tag_type: TagType = TagType.KEY) -> None:
        self._value: int | float | str = (int, float, str)[dtype](value)
        self._tag_type = tag_type

    def value(self) -> tuple[int, int | float | str]:
        return int(self._tag_type), self._value


def _json(value: object) -> str:
    if isinstance(value, TagValue):
        value = value.value()[1]
    if isinstance(value, numbers.Integral):
        return str(int(value))
    if isinstance(value, numbers.Real):
        return repr(float(value)) if math.isfinite(value) else "null"
    # A lone surrogate, as in a file name that is not UTF-8, has no valid JSON form.
    return json.dumps(str(value).encode(errors="backslashreplace").decode())


@functools.lru_cache(maxsize=4096)
def _key(key: str) -> bytes:
    return f",{_json(str(key))}:".encode()


def encode(key: str, value: object) -> bytes:
    """A JSON member, after a comma."""
    return b"%b%d" % (_key(key), value) if type(value) is int else _key(key) + _json(value).encode()


@functools.lru_cache(maxsize=4096)
def encode_head(cat: str, name: str) -> bytes:
    return encode("name", str(name)) + encode("cat", str(cat))


@functools.lru_cache(maxsize=4096)
def _encode_source(file: str, line: int) -> bytes:
    return encode("source", f"{file}:{line}")


def source_of_frame(frame: FrameType) -> bytes:
    return _encode_source(frame.f_code.co_filename, frame.f_lineno)


def _source_of_function(function: Callable[..., Any]) -> bytes:
    code: CodeType | None = getattr(inspect.unwrap(function), "__code__", None)
    return _encode_source(code.co_filename, code.co_firstlineno) if code else b""


def _encode_whole(key: str, value: Any) -> bytes:
    try:
        return b"%b%d" % (_key(key), int(value))
    except (TypeError, ValueError, OverflowError):
        return encode(key, value)


class Region:
    """A category and a name, with tags that stay until they are changed. It may be open in several threads."""

    def __init__(self, cat: str, name: str, enable: bool) -> None:
        self._cat, self._name, self._enable = cat, name, enable
        self._head = encode_head(cat, name)
        self._tags: dict[str, bytes] = {}
        self._open: dict[int, Entry] = {}

    def update(
        self,
        epoch: int | None = None,
        step: int | None = None,
        image_idx: int | None = None,
        image_size: Any = None,
        args: Mapping[str, Any] | None = None,
    ) -> Self:
        """Sets tags for the events that end from now on."""
        tags = self._tags
        if epoch is not None:
            tags["epoch"] = _encode_whole("epoch", epoch)
            MARKED.add(EPOCH)
        if step is not None:
            tags["step"] = b',"step":%d' % step if type(step) is int else _encode_whole("step", step)
        if image_idx is not None:
            tags["image_idx"] = _encode_whole("image_idx", image_idx)
        if image_size is not None:
            tags["image_size"] = encode("image_size", image_size)
        if args:
            tags.update({key: encode(key, value) for key, value in args.items()})
        return self

    def _write(self, head: bytes, start: int, source: bytes) -> None:
        """Records an event that ends now."""
        if (write := _native.write_region) and self._enable:
            write(head, b"".join(self._tags.values()) + source, start, time_ns())

    def __enter__(self, depth: int = 1) -> Self:
        if _native.write_region:
            frame, thread = sys._getframe(depth), get_ident()
            source = _encode_source(frame.f_code.co_filename, frame.f_lineno)
            self._open[thread] = (time_ns(), source, self._open.get(thread))
            MARKED.add(self._head)
        return self

    def __exit__(self, kind: object = None, error: object = None, traceback: object = None) -> None:
        if entry := self._open.pop(get_ident(), None):
            start, source, outer = entry
            if outer:
                self._open[get_ident()] = outer
            if start:
                self._write(self._head, start, source)

    def _timed(self, function: Function, name: str, before: Callable[..., None] | None = None) -> Function:
        """Wraps a function so that each call is an event. `before` sees the call's arguments."""
        head, source = encode_head(self._cat, name), _source_of_function(function)

        def timed(*args: Any, **kwargs: Any) -> Any:
            if not _native.write_region:
                return function(*args, **kwargs)
            MARKED.add(head)
            if before:
                before(args, kwargs)
            start = time_ns()
            try:
                return function(*args, **kwargs)
            finally:
                self._write(head, start, source)

        async def timed_coroutine(*args: Any, **kwargs: Any) -> Any:
            if before:
                before(args, kwargs)
            start = time_ns()
            try:
                return await function(*args, **kwargs)
            finally:
                self._write(head, start, source)

        wrapper = timed_coroutine if inspect.iscoroutinefunction(function) else timed
        return cast(Function, functools.wraps(function)(wrapper))

    def _timed_loop(
        self, items: Iterable[Item], wait: str | None, body: str | None, counter: str, source: bytes
    ) -> Iterator[Item]:
        """Records each wait for an item and each loop body, both after the body, which may set their tags."""
        MARKED.add(EPOCH if counter == "epoch" else self._head)
        asked = time_ns()
        for number, item in enumerate(items, 1):
            arrived = time_ns()
            try:
                yield item
            finally:
                if (write := _native.write_region) and self._enable:
                    done = time_ns()
                    tags = b"".join({**self._tags, counter: encode(counter, number)}.values()) + source
                    if wait:
                        write(encode_head(self._cat, wait), tags, asked, arrived)
                    if body:
                        write(encode_head(self._cat, body), tags, arrived, done)
            asked = time_ns()


class dft_fn(Region):
    """Times ``with`` blocks, functions and loops under one category.

    A block's `name` defaults to that of the calling function. The other arguments are tags, as for `update`.
    """

    def __init__(
        self,
        cat: str,
        name: str | None = None,
        epoch: int | None = None,
        step: int | None = None,
        image_idx: int | None = None,
        image_size: Any = None,
        enable: bool = True,
    ) -> None:
        Region.__init__(self, cat, name or sys._getframe(1).f_code.co_name, enable)
        self._since = time_ns()
        if epoch is not None or step is not None or image_idx is not None or image_size is not None:
            self.update(epoch, step, image_idx, image_size)

    def flush(self) -> dft_fn:
        """Ends the region now. Outside a ``with`` block it began at its creation or at the last `reset`."""
        start, source = self._since, source_of_frame(sys._getframe(1))
        if entry := self._open.get(get_ident()):
            start, source, outer = entry
            self._open[get_ident()] = (0, source, outer)
        if start:
            self._write(self._head, start, source)
        return self

    def reset(self) -> dft_fn:
        """Begins the region anew."""
        self._since = time_ns()
        if entry := self._open.get(get_ident()):
            self._open[get_ident()] = (self._since, *entry[1:])
        return self

    @overload
    def log(self, func: Function, name: str | None = None) -> Function: ...
    @overload
    def log(self, func: None = None, name: str | None = None) -> Callable[[Function], Function]: ...
    def log(self, func: Any = None, name: str | None = None) -> Any:
        """Decorates a function or method. Parameters, or attributes of ``self``, that are named like tags set them."""
        if func is None:
            return functools.partial(self.log, name=name)
        if isinstance(func, staticmethod | classmethod):
            return type(func)(self.log(func.__func__, name))
        return self._timed(func, name or func.__qualname__, self._tagger(func))

    def log_init(self, init: Any = None, name: str | None = None) -> Any:
        """Decorates ``__init__``."""
        if init is None:
            return functools.partial(self.log_init, name=name)
        return self._timed(init, name or init.__qualname__, self._tagger(init, has_attributes=False))

    def log_static(self, func: Any = None, name: str | None = None) -> Any:
        """Decorates a static method, above or below ``@staticmethod``."""
        return self.log(func, name)

    def log_metadata(self, key: str, value: str) -> None:
        """Records a fact about the whole process."""
        if self._enable:
            _native.write_metadata(key, value)

    def iter(self, func: Iterable[Item], name: str = "loop", iter_name: str = "step") -> Iterator[Item]:
        """Yields the items, recording each wait as ``NAME.iter`` and each loop body as ``NAME.yield``.

        The tag `iter_name` counts them from 1.
        """
        return self._timed_loop(func, f"{name}.iter", f"{name}.yield", iter_name, source_of_frame(sys._getframe(1)))

    def _tagger(self, function: Callable[..., Any], has_attributes: bool = True) -> Callable[..., None] | None:
        """Returns what takes tags from a call's arguments, or None if this function has none to give."""
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):
            return None
        is_method = has_attributes and bool(parameters) and parameters[0].name == "self"
        tagged = [
            (parameter.name, sys.maxsize if parameter.kind == parameter.KEYWORD_ONLY else index, parameter.default)
            for index, parameter in enumerate(parameters)
            if parameter.name in TAG_NAMES
        ]

        def take_tags(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            found = {}
            if is_method and args:
                for tag in TAG_NAMES:
                    if (value := getattr(args[0], tag, None)) is not None:
                        found[tag] = value
            for tag, index, default in tagged:
                found[tag] = args[index] if index < len(args) else kwargs.get(tag, default)
            # Anything else, such as an optimizer's `step` method, only shares the name.
            if found := found and {tag: value for tag, value in found.items() if isinstance(value, numbers.Real)}:
                self.update(**found)

        return take_tags if is_method or tagged else None
