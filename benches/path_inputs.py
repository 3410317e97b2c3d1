"""An input of any size in each format, and in each awkward shape of `.pfw`."""

import gzip
import sqlite3
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from format_inputs import START, chrome_trace, dxt_log, many_logs, otf2_archive
from timing import BINARY, ROOT

Maker = Callable[[Path, int], object]
RANKS = 4


def training(folder: Path, events: int) -> None:
    subprocess.run([sys.executable, ROOT / "benches/make_trace.py", folder, f"--events={events}"], check=True)
    (folder / "truth.json").unlink()


def store(folder: Path, events: int) -> None:
    with tempfile.TemporaryDirectory() as traces:
        training(Path(traces), events)
        subprocess.run([BINARY, "export", traces, "--to=parquet", "-o", folder / "store"], check=True)


def scatter(number: int, bound: int) -> int:
    """A number below `bound` that looks random."""
    return (number * 0x9E3779B97F4A7C15 >> 40) % bound


def line(pid: int, nth: int, name: str = "read", args: str = "", tid: int = 0, ts: int = 0, dur: int = 0) -> str:
    """A process's n-th event: by default a read of one of 1,000 files, 10 microseconds after the last."""
    cat = "POSIX" if name == "read" else "app"
    args = args or (f'"ret":4096,"fname":"/data/{scatter(nth, 1000)}.npz"' if name == "read" else '"level":1')
    times = f'"ts":{START * 10**6 + (ts or 10 * nth)},"dur":{dur or 1 + scatter(nth, 8)}'
    ids = f'"pid":{pid},"tid":{pid + tid}'
    return f'{{"id":{nth},"name":"{name}","cat":"{cat}",{ids},{times},"ph":"X","args":{{"hostname":"n0",{args}}}}}\n'


def shaped(event: Callable[[int, int], str], files: Callable[[int], int] = lambda _: RANKS) -> Maker:
    def make(folder: Path, events: int) -> None:
        count = max(files(events), 1)
        for pid in range(1000, 1000 + count):
            text = "".join(event(pid, nth) for nth in range(events // count))
            (folder / f"{pid}.pfw.gz").write_bytes(gzip.compress(text.encode(), 1))

    return make


def nested(pid: int, nth: int, depth: int = 1000) -> str:
    """Stacks of `depth` calls, each written after those within it."""
    stack, level = nth // depth, depth - 1 - nth % depth
    return line(pid, nth, f"f{level % 7}", ts=1 + 4 * depth * stack + level, dur=2 * (depth - level))


def quoted(pid: int, nth: int) -> str:
    numbers = {"id": nth, "pid": pid, "tid": pid, "ts": START * 10**6 + 10 * nth, "dur": 1 + scatter(nth, 8)}
    fields = ",".join(f'"{key}":"{value}"' for key, value in numbers.items())
    args = f'"hostname":"n0","ret":"4096","fname":"/data/{scatter(nth, 1000)}.npz"'
    return f'{{"name":"read","cat":"POSIX",{fields},"ph":"X","args":{{{args}}}}}\n'


def steps(events: int, calls_in_step: int) -> Iterator[tuple[int, int, int]]:
    """The rank, number and start in nanoseconds of each step of 100 microseconds."""
    return ((rank, nth, 100_000 * nth) for rank in range(RANKS) for nth in range(events // RANKS // calls_in_step))


def pipit_csv(folder: Path, events: int) -> None:
    with (folder / "trace.csv").open("w") as out:
        out.write("Timestamp (ns),Event Type,Name,Process\n")
        for rank, nth, start in steps(events, 2):
            name = f"kernel{scatter(nth, 50)}"
            edges = [(0, "Enter", "step"), (10, "Enter", name), (5000, "Leave", name), (90_000, "Leave", "step")]
            out.writelines(f"{start + at},{edge},{called},{rank}\n" for at, edge, called in edges)


def nvtx_csv(folder: Path, events: int) -> None:
    with (folder / "trace.csv").open("w") as out:
        out.write("Start (ns),End (ns),Name,PID,TID\n")
        for rank, nth, start in steps(events, 2):
            out.write(f"{start},{start + 90_000},step,{rank + 1},1\n")
            out.write(f"{start + 10},{start + 5000},layer{scatter(nth, 50)},{rank + 1},1\n")


def nsight_export(folder: Path, events: int) -> None:
    """Ranges that each launch a kernel."""
    ranges, launches, kernels = [], [], []
    for rank, nth, start in steps(events, 3):
        process = (rank + 1) << 24
        ranges.append((start, start + 90_000, 59, "step", None, process + 1))
        launches.append((start + 10, start + 5000, process + 1, 0, nth))
        kernels.append((start + 6000, start + 60_000, process, rank, 7, 1 + scatter(nth, 50), nth))
    tables = {
        "StringIds (id integer primary key, value)": list(enumerate(["launch", *(f"kernel{n}" for n in range(50))])),
        "NVTX_EVENTS (start, end, eventType, text, textId, globalTid)": ranges,
        "CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, nameId, correlationId)": launches,
        "CUPTI_ACTIVITY_KIND_KERNEL (start, end, globalPid, deviceId, streamId, shortName, correlationId)": kernels,
    }
    database = sqlite3.connect(folder / "trace.sqlite")
    for table, rows in tables.items():
        database.execute(f"create table {table}")
        database.executemany(f"insert into {table.split()[0]} values ({','.join('?' * len(rows[0]))})", rows)
    database.commit()
    database.close()


def projections(folder: Path, events: int) -> None:
    """Entry methods that each send a message to the next processing element."""
    entries = "".join(f'ENTRY CHARE {entry} "method{entry}()" 0 0\n' for entry in range(50))
    (folder / "a.prj.sts").write_text(f"VERSION 11.0\nPROCESSORS {RANKS}\nTOTAL_EPS 50\n{entries}END\n")
    logs = [["PROJECTIONS-RECORD\n"] for _ in range(RANKS)]
    for rank, nth, start in steps(events, 1):
        now, entry, sender = start // 1000, scatter(nth, 50), (rank - 1) % RANKS
        logs[rank].append(f"2 4 {entry} {now} {nth} {sender} 64\n")
        logs[rank].append(f"1 2 {scatter(nth + 1, 50)} {now + 10} {nth + 1} {rank} 64 0\n")
        logs[rank].append(f"3 0 {entry} {now + 90} {nth} {sender} 0\n")
    for rank, log in enumerate(logs):
        (folder / f"a.prj.{rank}.log.gz").write_bytes(gzip.compress("".join(log).encode(), 1))


class DatabaseFile(bytearray):
    """A file of HPCToolkit's, built from the leaves up so that every pointer is known when it is written."""

    def __init__(self, tag: bytes) -> None:
        super().__init__(b"HPCTOOLKIT" + tag + b"\x04\0" + bytes(128))

    def add(self, data: bytes) -> int:
        self.extend(data)
        return len(self) - len(data)

    def words(self, *words: int) -> int:
        return self.add(struct.pack(f"<{len(words)}Q", *words))

    def section(self, index: int, *words: int) -> None:
        struct.pack_into("<2Q", self, 16 + 16 * index, 8 * len(words), self.words(*words))


def hpctoolkit(folder: Path, events: int, functions: int = 50) -> None:
    """Each sample lies in another function than the one before."""
    meta, profiles, trace = map(DatabaseFile, [b"meta", b"prof", b"trce"])
    names = [meta.words(meta.add(b"f%d\0" % number)) for number in range(functions)]
    contexts = [meta.words(0, 0, 2 + number | 1 << 32 | 1 << 56, 0, name) for number, name in enumerate(names)]
    entry = meta.words(40 * functions, contexts[0], 1, meta.add(b"main thread\0"))
    meta.section(1, meta.words(meta.add(b"RANK\0")), 1)
    meta.section(3, entry, 1 | 32 << 16)
    identities = [profiles.words(1, rank << 32, 0) for rank in range(RANKS)]
    headers = [profiles.words(0, 0, 0, 0, identity, 0) for identity in identities]
    profiles.section(0, headers[0], RANKS | 48 << 32)
    count = events // RANKS
    samples = b"".join(struct.pack("<QI", 100_000 * (nth + 1), 2 + nth % functions) for nth in range(count))
    first = len(trace) + 24 * RANKS + 32
    lines = [trace.words(rank, *(first + len(samples) * end for end in (rank, rank + 1))) for rank in range(RANKS)]
    trace.section(0, lines[0], RANKS | 24 << 32, 100_000, 100_000 * (count + 1))
    trace.add(samples * RANKS)
    for name, content in {"meta.db": meta, "profile.db": profiles, "trace.db": trace}.items():
        (folder / name).write_bytes(content)


LONG_ARGUMENT = "x" * 300
PFW: dict[str, Maker] = {
    "pfw": training,
    "member": shaped(line, lambda _: 1),
    "small": shaped(line, lambda events: events // 50),
    "paths": shaped(lambda pid, nth: line(pid, nth, args=f'"ret":4096,"fname":"/data/{pid}/{nth % 999}/{nth}.jpg"')),
    "names": shaped(lambda pid, nth: line(pid, nth, f"module.function_{scatter(nth, 5000)}")),
    "args": shaped(lambda pid, nth: line(pid, nth, "step", f'"ret":{nth},"note":"{nth}{LONG_ARGUMENT}"')),
    "threads": shaped(lambda pid, nth: line(pid, nth, tid=scatter(nth, 500))),
    "deep": shaped(nested),
    "quoted": shaped(quoted),
}
INPUTS: dict[str, Maker] = {
    **PFW,
    "store": store,
    "darshan": lambda folder, events: many_logs(folder, max(events // 1000, 1)),
    "dxt": lambda folder, events: dxt_log(folder, 16, 5, events // 80),
    "otf2": lambda folder, events: otf2_archive(folder, 16, events // 80),
    "chrome": lambda folder, events: chrome_trace(folder, 300 * events),
    "nsight": nsight_export,
    "nvtx": nvtx_csv,
    "csv": pipit_csv,
    "charm": projections,
    "hpctk": hpctoolkit,
}
