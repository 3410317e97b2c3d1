"""Runs programs under the tracer, and reads what they leave with nothing but gzip and json."""

import collections
import gzip
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support import BINARY

PROGRAMS = Path(__file__).parent / "programs"

READS = {"read", "pread", "readv", "preadv", "fread", "fgets", "getline", "getdelim", "fgetc", "fscanf"}
WRITES = {"write", "pwrite", "writev", "pwritev", "dprintf", "fwrite", "fputs", "fputc", "fprintf"}


def run(command, check=True, env=None, timeout=60, **options):
    """Runs a command with `env` added to the environment. A value of None removes the variable."""
    merged = {name: str(value) for name, value in {**os.environ, **(env or {})}.items() if value is not None}
    words = [os.fspath(word) if isinstance(word, os.PathLike) else str(word) for word in command]
    result = subprocess.run(
        words, env=merged, capture_output=True, timeout=timeout, errors="replace", check=False, **options
    )
    assert not check or result.returncode == 0, result.stderr
    return result


def record(folder, command, options=(), **settings):
    return run([BINARY, "record", "-o", folder, *options, "--", *command], **settings)


def require(what, found):
    """Skips a test whose outside program is missing, except in CI."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")
    return found


def program(name):
    return require(name, shutil.which(name))


def direction(event):
    if event["cat"] in ("POSIX", "STDIO"):
        if event["name"] in READS or event["name"].endswith(".read"):
            return "read"
        if event["name"] in WRITES or event["name"].endswith(".write"):
            return "write"
    return None


def moved(event):
    return event["args"].get("bytes", max(event["args"]["ret"], 0))


class Trace:
    """Every line must be valid JSON, every name must precede its use in its own process, and no event may recur."""

    def __init__(self, folder):
        self.events, self.metadata, self.counters = [], [], []
        self.files = sorted(Path(folder).glob("*.pfw*"))
        self.process_files = [path for path in self.files if not path.name.startswith("trace-system.")]
        names, seen = collections.defaultdict(dict), set()
        for path in self.files:
            is_tail = path.name.endswith(".tail.pfw")
            text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            for line in text.split(b"\n")[:-1]:
                if is_tail and (not line.startswith(b"{") or line in seen):
                    continue
                record = json.loads(line.decode())
                assert record["ph"] != 1 or line not in seen, line
                seen.add(line)
                self._add(record, names[record["pid"]])

    def _add(self, record, names):
        args = record["args"]
        if record["ph"] == 2:
            self.counters.append(record)
        elif record["ph"] == 1:
            record["file"] = names[args["fhash"]] if "fhash" in args else None
            record["target"] = names[args["newpath_hash"]] if "newpath_hash" in args else None
            record["command"] = names[args["cmd_hash"]] if "cmd_hash" in args else None
            self.events.append(record)
        elif record["name"] in ("FH", "SH", "HH"):
            names[args["value"]] = os.fsdecode(bytes.fromhex(args["hex"])) if "hex" in args else args["name"]
        else:
            self.metadata.append(record)

    def named(self, *names):
        return sorted((event for event in self.events if event["name"] in names), key=lambda event: event["ts"])

    def values(self, key):
        return [record["args"]["value"] for record in self.metadata if record["args"]["name"] == key]

    def under(self, folder):
        return [event for event in self.events if event["file"] and Path(event["file"]).is_relative_to(folder)]

    def bytes_by_file(self, folder):
        totals = collections.Counter()
        for event in self.under(folder):
            if direction(event) and moved(event):
                totals[event["file"], direction(event)] += moved(event)
        return totals

    def totals(self, folder):
        by_file = self.bytes_by_file(folder)
        read, written = (sum(n for (_, kind), n in by_file.items() if kind == side) for side in ("read", "write"))
        return {"bytes_read": read, "bytes_written": written}
