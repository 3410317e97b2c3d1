"""Finds the tracer's shared library: the one that is preloaded, or else the one in this package."""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import os
from collections.abc import Callable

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
        loaded = library or ctypes.PyDLL(_library_path(), ctypes.RTLD_GLOBAL)
        loaded.dft_tracer_init(log_file, data_dirs, rank)
        _follow(loaded)


def _library_path() -> str:
    path = os.path.abspath(os.environ.get("DFTRACER_LIBRARY") or f"{os.path.dirname(__file__)}/libdft_tracer.so")
    if " " not in path and ":" not in path:
        return path
    # Children get the library through LD_PRELOAD, which cannot hold such a path.
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    link = f"{cache}/dft-analyze/link-{hashlib.sha256(os.fsencode(path)).hexdigest()[:16]}/libdft_tracer.so"
    os.makedirs(os.path.dirname(link), exist_ok=True)
    with contextlib.suppress(FileExistsError):
        os.symlink(path, link)
    return link


def stop() -> None:
    if library:
        library.dft_tracer_finalize()
        _follow(library)


def write_metadata(key: object, value: object) -> None:
    if library:
        library.dft_tracer_metadata(*(str(text).encode(errors="backslashreplace") for text in (key, value)))


if os.name == "posix" and hasattr(_process := ctypes.PyDLL(None), "dft_tracer_init"):
    _follow(_process)

DFTRACER_ENABLE = write_region is not None or os.environ.get("DFTRACER_ENABLE") == "1"
