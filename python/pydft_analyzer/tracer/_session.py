"""Starts and stops tracing from inside a program."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from typing import Any, ClassVar

from . import _native
from ._regions import encode, encode_head

_UNIT_NS = {"NS": 1, "MS": 10**6, "SEC": 10**9}.get(os.environ.get("DFTRACER_TIME_METRIC", ""), 1000)


class dftracer:
    """The process's tracer."""

    _instance: ClassVar[dftracer | None] = None

    @classmethod
    def get_instance(cls) -> dftracer:
        if cls._instance is None:
            cls._instance = cls()
        return cls._instance

    @staticmethod
    def initialize_log(
        logfile: str | os.PathLike[str] | None = None,
        data_dir: str | os.PathLike[str] | None = None,
        process_id: int | None = -1,
    ) -> dftracer:
        """Traces this process and its descendants from now on, if ``DFTRACER_ENABLE`` is 1.

        A process that is traced already keeps its file and folders.

        Parameters
        ----------
        logfile
            What the trace files' paths start with. By default ``DFTRACER_LOG_FILE``, or else ``./trace``.
        data_dir
            Colon-separated folders to trace, or ``all``. By default ``DFTRACER_DATA_DIR``, or else all data files.
        process_id
            The process's rank. Events always carry the real process id.
        """
        rank = -1 if process_id is None or process_id == os.getpid() else int(process_id)
        _native.start(os.fsencode(logfile) if logfile else None, os.fsencode(data_dir) if data_dir else None, rank)
        return dftracer.get_instance()

    def finalize(self) -> None:
        """Ends a trace that `initialize_log` began. Nothing is lost without this call."""
        _native.stop()

    def get_time(self) -> int:
        """The time for `log_event`: microseconds since the Unix epoch, unless ``DFTRACER_TIME_METRIC`` differs."""
        return time.time_ns() // _UNIT_NS

    def log_event(
        self,
        name: str,
        cat: str,
        start_time: int,
        duration: int,
        int_args: Mapping[str, Any] | None = None,
        float_args: Mapping[str, Any] | None = None,
        string_args: Mapping[str, Any] | None = None,
    ) -> None:
        """Records a region that the caller has timed. An argument is a value, or what `TagValue.value` returns."""
        if write := _native.write_region:
            given = {**(int_args or {}), **(float_args or {}), **(string_args or {})}
            tags = (encode(key, value[1] if isinstance(value, tuple) else value) for key, value in given.items())
            start = int(start_time * _UNIT_NS)
            write(encode_head(cat, name), b"".join(tags), start, start + int(duration * _UNIT_NS))

    def log_metadata_event(self, key: str, value: object) -> None:
        """Records a fact about the whole process."""
        _native.write_metadata(key, value)

    set_app_metadata_int = set_app_metadata_string = log_metadata_event

    def enter_event(self) -> None:
        """Does nothing: nesting follows from the events' times."""

    exit_event = enter_event
