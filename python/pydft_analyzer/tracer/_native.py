"""Finds the tracer's shared library: the one that is preloaded, or else the one in this package."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable

DFTRACER_ENABLE = os.environ.get("DFTRACER_ENABLE") == "1"

library: ctypes.PyDLL | None = None
# Takes a region's name and its arguments as JSON members, then its start and end. None while nothing is recorded.
write_region: Callable[[bytes, bytes, int, int], object] | None = None


def _follow(loaded: ctypes.PyDLL) -> None:
    global library, write_region
    library = loaded
    loaded.dft_tracer_python_writer.restype = ctypes.py_object
    write_region = loaded.dft_tracer_python_writer() if loaded.dft_tracer_is_active() else None


def start(log_file: bytes | None, data_dirs: bytes | None, rank: int) -> None:
    if library or os.environ.get("DFTRACER_ENABLE") == "1":
        loaded = library or ctypes.PyDLL(_packaged_library(), ctypes.RTLD_GLOBAL)
        loaded.dft_tracer_init(log_file, data_dirs, rank)
        _follow(loaded)


def _packaged_library() -> str:
    path = os.path.join(os.path.dirname(os.path.abspath(__file__)), "libdft_tracer.so")
    return os.environ.get("DFTRACER_LIBRARY") or path


def stop() -> None:
    if library:
        library.dft_tracer_finalize()
        _follow(library)


def write_metadata(key: object, value: object) -> None:
    if library:
        library.dft_tracer_metadata(*(str(text).encode(errors="backslashreplace") for text in (key, value)))


if os.name == "posix" and hasattr(_process := ctypes.PyDLL(None), "dft_tracer_init"):
    _follow(_process)
