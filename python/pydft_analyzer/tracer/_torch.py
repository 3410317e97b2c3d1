"""Marks the epochs, batch waits, steps and checkpoints of a PyTorch program that has no marks of its own.

The preload library carries this file and runs it when PyTorch is about to be imported, in whatever Python the program
uses. So it stands alone, keeps to Python 3.8, and never imports PyTorch itself.
"""

from __future__ import annotations

import atexit
import ctypes
import functools
import json
import os
import sys
import threading
import weakref
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from time import time_ns
from typing import Any

# The wait for the first batch includes starting the workers, if the loop asks for it this soon afterwards.
PROMPT_NS = 5_000_000

_library = ctypes.PyDLL(None)
_library.dft_tracer_python_writer.restype = ctypes.py_object
_write = _library.dft_tracer_python_writer()


def head(cat: str, name: str) -> bytes:
    return f',"name":"{name}","cat":"{cat}"'.encode()


BATCH = head("data", "batch")


def record(cat: str, name: str, tags: str, start: int, end: int) -> None:
    _write(head(cat, name), tags.encode(), start, end)


def is_marked_by_program(cat: str, *names: str) -> bool:
    marked = getattr(sys.modules.get("pydft_analyzer.tracer._regions"), "MARKED", None)
    return marked is not None and any(head(cat, name) in marked for name in names)


def source_tag() -> str:
    """The place in the user's code that led here."""
    frame = sys._getframe(1)
    while frame.f_back and (frame.f_globals is globals() or "-packages" in frame.f_code.co_filename):
        frame = frame.f_back
    source = f"{frame.f_code.co_filename}:{frame.f_lineno}".encode(errors="backslashreplace").decode()
    return f',"source":{json.dumps(source)}'


class Loader:
    """What is known about one `DataLoader`."""

    def __init__(self, loader: Any, number: int) -> None:
        self.number = number
        self.passes = 0
        self.has_trained = False
        self.is_alive = weakref.ref(loader)
        self.dataset_id = id(getattr(loader, "dataset", None))
        sampler = getattr(getattr(loader, "batch_sampler", None), "sampler", getattr(loader, "sampler", None))
        is_shuffled = "Random" in type(sampler).__name__ or getattr(sampler, "shuffle", None) is True
        try:
            size = len(loader.dataset) if "Infinite" not in type(sampler).__name__ else 0
        except Exception:  # noqa: BLE001 - a dataset need not have a length, and may refuse in any way
            size = 0
        # Without an optimizer to go by, the training data is that which is shuffled, and then that which is largest.
        self.likelihood = (is_shuffled, size)


class Pass:
    """One iteration over a loader."""

    def __init__(self, loader: Loader) -> None:
        self.start = time_ns()
        self.ready = self.start
        self.loader = loader
        self.number = loader.passes
        self.source = source_tag()
        self.iterator_id = 0
        self.steps = 0
        self.body_start: int | None = None
        self.has_gradients = True
        self.has_trained = False
        self.is_exhausted = False
        loader.passes += 1

    def record_step(self, name: str, start: int, end: int) -> None:
        if not is_marked_by_program("dataloader", "fetch"):
            record(
                "dataloader", name, f',"step":{self.steps - 1},"loader":{self.loader.number}{self.source}', start, end
            )

    def end_body(self, now: int) -> None:
        if self.body_start is not None:
            self.record_step("fetch.block", self.body_start, now)
            self.body_start = None


class Job:
    """Tells training passes from the others, and numbers them."""

    def __init__(self) -> None:
        self.loaders: weakref.WeakKeyDictionary[Any, Loader] = weakref.WeakKeyDictionary()
        self.loader_count = 0
        self.likeliest: Loader | None = None
        self.open: list[Pass] = []
        self.epochs = 0
        self.epoch_end = 0
        self.has_trained = False
        self.has_rank = False
        self.fetching = threading.local()

    def loader(self, data_loader: Any) -> Loader:
        if data_loader not in self.loaders:
            new = self.loaders[data_loader] = Loader(data_loader, self.loader_count)
            self.loader_count += 1
            if not self.likeliest or new.likelihood > self.likeliest.likelihood:
                self.likeliest = new
        return self.loaders[data_loader]

    def begin(self, data_loader: Any) -> Pass:
        loader = self.loader(data_loader)
        for earlier in [each for each in self.open if each.loader is loader]:
            self.end(earlier)
        self.note_rank()
        current = Pass(loader)
        self.open.append(current)
        return current

    def note_rank(self) -> None:
        """Ranks that `torch.multiprocessing.spawn` started have no launcher to name them."""
        distributed = sys.modules.get("torch.distributed")
        if not self.has_rank and distributed and distributed.is_available() and distributed.is_initialized():
            self.has_rank = True
            _library.dft_tracer_init(None, None, distributed.get_rank())

    def note_optimizer_step(self) -> None:
        self.has_trained = True
        for each in self.open:
            if each.body_start is not None and each.has_gradients:
                each.has_trained = each.loader.has_trained = True

    def is_epoch(self, ended: Pass) -> bool:
        loader, likeliest = ended.loader, self.likeliest
        if ended.has_trained:
            return True
        if (ended.steps <= 1 and not ended.is_exhausted) or not likeliest:
            return False
        is_remade = loader.dataset_id == likeliest.dataset_id or not likeliest.is_alive()
        is_likeliest = loader.likelihood == likeliest.likelihood and (loader is likeliest or is_remade)
        if any(each.has_trained for each in self.loaders.values()):
            return loader.has_trained and ended.has_gradients
        return is_likeliest and (ended.has_gradients or (not self.has_trained and self.loader_count == 1))

    def end(self, ended: Pass) -> None:
        if ended not in self.open:
            return
        self.open.remove(ended)
        now = time_ns()
        ended.end_body(now)
        tags = f',"loader":{ended.loader.number},"pass":{ended.number},"steps":{ended.steps}{ended.source}'
        if is_marked_by_program("pipeline", "epoch"):
            return
        if not self.is_epoch(ended):
            record("pipeline", "evaluate" if ended.steps > 1 or ended.is_exhausted else "peek", tags, ended.start, now)
        elif self.is_alongside_another(ended, now):
            record("pipeline", "pass", tags, ended.start, now)
        else:
            record("pipeline", "epoch", f',"epoch":{self.epochs}{tags}', max(ended.start, self.epoch_end), now)
            self.epochs, self.epoch_end = self.epochs + 1, now

    def is_alongside_another(self, ended: Pass, now: int) -> bool:
        """Whether another training pass stands for this time, as when two loaders are zipped or one is cycled."""
        is_enclosed = any(
            each.has_trained and each.start < ended.start and each.steps > ended.steps for each in self.open
        )
        return is_enclosed or self.epoch_end - ended.start > now - self.epoch_end

    def end_all(self) -> None:
        for each in self.open[::-1]:
            self.end(each)

    def is_loading_samples(self) -> bool:
        worker = sys.modules.get("torch.utils.data._utils.worker")
        return getattr(self.fetching, "is_active", False) or bool(worker and worker.get_worker_info())


job = Job()


def replace(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Puts `wrapper` in the place of a function, which it gets as its first argument."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, replacement)


# Kept beside the iterators and not on them, so that copying or pickling one is unchanged.
_passes: weakref.WeakKeyDictionary[Any, Pass] = weakref.WeakKeyDictionary()


def create_loader(original: Callable[..., None], loader: Any, /, *args: Any, **kwargs: Any) -> None:
    original(loader, *args, **kwargs)
    if type(loader).__hash__ is not None:
        job.loader(loader)


def begin_pass(original: Callable[[Any], Any], loader: Any) -> Any:
    if type(loader).__hash__ is None or job.is_loading_samples():
        return original(loader)
    current = job.begin(loader)
    iterator = original(loader)
    current.ready = time_ns()
    if not isinstance(iterator, sys.modules["torch.utils.data.dataloader"]._BaseDataLoaderIter):
        job.open.remove(current)
        return iterator
    if iterator not in _passes:
        weakref.finalize(iterator, end_latest_pass, id(iterator)).atexit = False
    _passes[iterator] = current
    current.iterator_id = id(iterator)
    return iterator


def end_latest_pass(iterator_id: int) -> None:
    """A loop that is left early ends its pass by dropping the iterator."""
    for each in [each for each in job.open if each.iterator_id == iterator_id]:
        job.end(each)


def next_batch(original: Callable[[Any], Any], iterator: Any) -> Any:
    current = _passes.get(iterator)
    if current is None or current not in job.open:
        return original(iterator)
    asked = time_ns()
    current.end_body(asked)
    current.has_gradients = sys.modules["torch"].is_grad_enabled()
    job.fetching.is_active = True
    try:
        batch = original(iterator)
    except StopIteration:
        current.is_exhausted = True
        job.end(current)
        raise
    finally:
        job.fetching.is_active = False
    if current.steps == 0 and asked - current.ready < PROMPT_NS:
        asked = current.start
    current.steps += 1
    current.body_start = time_ns()
    current.record_step("fetch.iter", asked, current.body_start)
    return batch


def load_batch(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Runs in a worker, or without workers within the wait. A mark for each sample would slow down quick datasets."""
    start = time_ns()
    batch = original(*args, **kwargs)
    _write(BATCH, b"", start, time_ns())
    return batch


def checkpoint(name: str, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if job.is_loading_samples() or is_marked_by_program("checkpoint", name, "checkpoint"):
        return original(*args, **kwargs)
    start = time_ns()
    try:
        return original(*args, **kwargs)
    finally:
        record("checkpoint", name, source_tag(), start, time_ns())


def mark_loaders(module: Any) -> None:
    replace(module.DataLoader, "__init__", create_loader)
    replace(module.DataLoader, "__iter__", begin_pass)
    replace(module._BaseDataLoaderIter, "__next__", next_batch)


def mark_batches(module: Any) -> None:
    replace(module._MapDatasetFetcher, "fetch", load_batch)
    replace(module._IterableDatasetFetcher, "fetch", load_batch)


def mark_checkpoints(module: Any) -> None:
    torch = sys.modules["torch"]
    for function, name in (("save", "capture"), ("load", "restart")):
        replace(module, function, functools.partial(checkpoint, name))
        if function in vars(torch):
            setattr(torch, function, getattr(module, function))


def watch_optimizers(module: Any) -> None:
    def note_step(*_: Any) -> None:
        # `torch.compile` would trace into this hook, and compile anew whenever the job's state changes.
        if not is_compiling():
            job.note_optimizer_step()

    def is_compiling() -> bool:
        compiler = getattr(sys.modules["torch"], "compiler", None)
        return hasattr(compiler, "is_compiling") and bool(compiler.is_compiling())  # type: ignore[union-attr]

    module.register_optimizer_step_post_hook(note_step)


class Finder:
    """Patches each of a few modules when it has been imported, and then leaves `sys.meta_path`."""

    def __init__(self, patches: dict[str, Callable[[Any], None]]) -> None:
        self.patches = patches
        for name in [name for name in patches if name in sys.modules]:
            self.patch(sys.modules[name])

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name in self.patches else None
        if spec and spec.loader:
            replace(spec.loader, "exec_module", self.run_and_patch)
        return spec

    def run_and_patch(self, run: Callable[[Any], None], module: Any) -> None:
        run(module)
        self.patch(module)

    def patch(self, module: Any) -> None:
        try:
            self.patches.pop(module.__name__, lambda _: None)(module)
        except AttributeError as error:
            print(f"dft-analyze: some marks are missing with this version of PyTorch: {error}", file=sys.stderr)
        if not self.patches and self in sys.meta_path:
            sys.meta_path.remove(self)


def install() -> None:
    patches: dict[str, Callable[[Any], None]] = {
        "torch.utils.data.dataloader": mark_loaders,
        "torch.utils.data._utils.fetch": mark_batches,
        "torch.serialization": mark_checkpoints,
        "torch.optim.optimizer": watch_optimizers,
    }
    # There is no such file for `inspect` to look for.
    globals().pop("__file__", None)
    sys.meta_path.insert(0, Finder(patches))
    atexit.register(job.end_all)
    os.register_at_fork(after_in_child=job.open.clear)


if __name__ == "_dft_analyze_torch":
    install()
