"""Runs the built command, and writes small traces for it."""

import json
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parent.parent
BINARY = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).absolute() / "release" / "dft-analyze"
START_US = 1_760_000_000_000_000


def run(*arguments, status=0, **options):
    done = subprocess.run([BINARY, *arguments], capture_output=True, encoding="utf-8", timeout=120, **options)
    assert done.returncode == status, done.stderr
    return done


def rows(*arguments, **options):
    """The JSON that a command prints."""
    return json.loads(run(*arguments, "--format", "json", **options).stdout)


def sql(query, *arguments):
    """A query's rows, as tuples."""
    return [tuple(row.values()) for row in rows("sql", query, *arguments)]


class Log:
    """One process's trace, in dialect G. Times are microseconds from a fixed date."""

    def __init__(self, pid, host="node0", ppid=0, rank=None, start=0, clock=0):
        self.pid, self.host, self.origin = pid, host, START_US + clock
        self.records, self.files, self.ids, self.reach = [], set(), 0, start
        self.metadata("HH", host, f"hash-{host}")
        if rank is not None:
            self.metadata("PR", "rank", str(rank))
        self.event("start", "dftracer", start, 0, ppid=ppid)

    def record(self, name, cat, phase, args, **fields):
        args = {"hhash": f"hash-{self.host}", **args}
        self.records.append(
            {"name": name, "cat": cat, "pid": self.pid, "tid": self.pid, **fields, "ph": phase, "args": args}
        )

    def metadata(self, record, name, value):
        self.record(record, "dftracer", 4, {"name": name, "value": value})

    def event(self, name, cat, ts, dur, tid=None, **args):
        """Returns when the event ends."""
        self.ids += 1
        self.reach = max(self.reach, ts + dur)
        self.record(name, cat, 1, args, id=self.ids, tid=tid or self.pid, ts=self.origin + ts, dur=dur)
        return ts + dur

    def io(self, name, path, ts, dur, cat="POSIX", **args):
        if path not in self.files:
            self.files.add(path)
            self.metadata("FH", path, f"hash-{path}")
        return self.event(name, cat, ts, dur, fhash=f"hash-{path}", **args)

    def text(self):
        return "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in self.records)

    def save(self, folder, end=True):
        """Ends the process after its last event, or at the time given; False leaves it unfinished."""
        if end is not False:
            self.event("end", "dftracer", self.reach if end is True else end, 0)
        folder.mkdir(exist_ok=True)
        path = folder / f"{self.host}-{self.pid}-{self.records[-1].get('ts')}.pfw"
        path.write_text(self.text())
        return path


def found(folder, pattern):
    """As `folder.glob`, which fails if a running command removes a folder under it."""
    paths = (Path(parent, name) for parent, folders, files in os.walk(folder) for name in folders + files)
    return [path for path in paths if path.match(f"{folder}/{pattern}")]
