"""`ai`: ready-made regions for the phases of a training job, under the names that the analyses look for."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from time import time_ns
from typing import TYPE_CHECKING, Any, overload

from . import _native
from ._regions import MARKED, Function, Item, Region, source_of_frame

_IO = ("open", "read", "write", "close")
_COLLECTIVES = ("bcast", "reduce", "all_reduce", "gather", "all_gather", "scatter", "reduce_scatter", "all_to_all")
_CATEGORIES = {
    "pipeline": ("epoch", "train", "evaluate", "test"),
    "compute": ("forward", "backward", "step"),
    "data": ("item", "preprocess"),
    "dataloader": ("fetch",),
    "comm": ("send", "receive", "barrier", *_COLLECTIVES),
    "device": ("transfer",),
    "checkpoint": ("capture", "restart"),
    "other": (),
}


class DFTracerAI(Region):
    """A decorator and context manager. Its attributes are finer regions, which `update` and `enable` reach too."""

    def __init__(self, *, cat: str, name: str | None = None, enable: bool = True, **tags: Any) -> None:
        super().__init__(cat, name or cat, enable)
        self._children: dict[str, DFTracerAI] = {}
        Region.update(self, **tags)

    if TYPE_CHECKING:
        # Children are plain attributes. At run time this method would slow down every other one.
        def __getattr__(self, name: str) -> DFTracerAI: ...

    @property
    def cat(self) -> str:
        return self._cat

    @property
    def name(self) -> str:
        return self._name

    def _copy(self, name: str, cat: str | None = None) -> DFTracerAI:
        copy = DFTracerAI(cat=cat or self._cat, name=name, enable=self._enable)
        copy._tags.update(self._tags)
        return copy

    def _add(self, attribute: str, name: str, cat: str | None = None) -> DFTracerAI:
        child = self._children[attribute] = vars(self)[attribute] = self._copy(name, cat)
        return child

    @overload
    def __call__(self, fn: Function, *, enable: bool | None = None, **tags: Any) -> Function: ...
    @overload
    def __call__(self, fn: None = None, *, enable: bool | None = None, **tags: Any) -> DFTracerAI: ...
    def __call__(self, fn: Any = None, *, enable: bool | None = None, **tags: Any) -> Any:
        """Decorates `fn`, or returns a copy of this region with the tags of `update` and with `enable`."""
        region = self
        if fn is None or enable is not None:
            region = self._copy(self._name)
            region._enable = self._enable if enable is None else enable
        if tags:
            Region.update(region, **tags)
        return region if fn is None else region._timed(fn, self._name)

    def init(self, fn: Any = None, **options: Any) -> Any:
        """Like a call of this region, but for set-up code: the name ends in ``.init``."""
        return self.derive("init")(fn, **options)

    def derive(self, name: str) -> DFTracerAI:
        """A region of the same category, named ``NAME.name``."""
        full_name = f"{self._name}.{name}"
        if full_name not in self._children:
            self._children[full_name] = self._copy(full_name)
        return self._children[full_name]

    def update(
        self,
        epoch: int | None = None,
        step: int | None = None,
        image_idx: int | None = None,
        image_size: Any = None,
        args: Mapping[str, Any] | None = None,
    ) -> DFTracerAI:
        """Sets tags on this region and on those below it."""
        tags = Region(self._cat, self._name, True).update(epoch, step, image_idx, image_size, args)._tags
        self._for_each(lambda region: region._tags.update(tags))
        return self

    def enable(self) -> None:
        self._for_each(lambda region: setattr(region, "_enable", True))

    def disable(self) -> None:
        self._for_each(lambda region: setattr(region, "_enable", False))

    def _for_each(self, change: Callable[[DFTracerAI], object]) -> None:
        change(self)
        for child in self._children.values():
            child._for_each(change)

    def start(self, metadata: bool = False) -> None:
        """Opens the region. With `metadata`, writes the record ``NAME.start`` at once instead."""
        if metadata:
            self._mark("start")
        else:
            self.__enter__(2)

    def stop(self, metadata: bool = False) -> None:
        """Closes the region. With `metadata`, writes the record ``NAME.end`` instead."""
        if metadata:
            self._mark("end")
        else:
            self.__exit__()

    def _mark(self, edge: str) -> None:
        if self._enable:
            MARKED.add(self._head)
            _native.write_metadata(f"{self._name}.{edge}", time_ns())

    def iter(
        self,
        iterator: Iterable[Item],
        *,
        include_block: bool = True,
        include_iter: bool = True,
        iter_name: str | None = None,
        block_name: str | None = None,
    ) -> Iterator[Item]:
        """Yields the items, recording each wait as ``NAME.iter`` and each loop body as ``NAME.block``."""
        wait = (iter_name or f"{self._name.removesuffix('.iter')}.iter") if include_iter else None
        body = (block_name or f"{self._name.removesuffix('.block')}.block") if include_block else None
        return self._timed_loop(iterator, wait, body, "count", source_of_frame(sys._getframe(1)))


def _tree() -> DFTracerAI:
    root = DFTracerAI(cat="ai_root")
    for cat, names in _CATEGORIES.items():
        category = root._add(cat, cat, cat)
        for name in names:
            category._add(name, name)
        if cat in ("data", "checkpoint", "other"):
            io = category._add("io", f"{cat}.io")
            for name in _IO:
                io._add(name, f"{cat}.io.{name}")
    root.other._add("log", "other.log")
    return root


ai = _tree()
