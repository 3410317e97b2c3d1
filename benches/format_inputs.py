"""Generate inputs of every format but .pfw, for benchmarks and end-to-end tests."""

import gzip
import random
import sqlite3
import struct
import zlib
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

START = 1_700_000_000


def darshan_log(
    names: list[str], modules: dict[int, tuple[int, list[bytes]]], nprocs: int, start: int = START, jobid: int = 42
) -> bytes:
    """A log of version 3.41 and of 100 s. `modules` maps a slot to its version and each rank's records."""
    job = struct.pack("<7q", 1000, start, 0, start + 100, 0, nprocs, jobid)
    body = zlib.compress(job + b"lib_ver=3.4.7\n".ljust(1024, b"\0") + b"app\nlustre\t/data\0")
    named = b"".join(struct.pack("<Q", index + 1) + name.encode() + b"\0" for index, name in enumerate(names))
    header = struct.pack("<8sqB7xQ", b"3.41", 6567223, 0, 0)
    for streams in [[named]] + [modules.get(slot, (0, []))[1] for slot in range(64)]:
        stored = b"".join(zlib.compress(stream) for stream in streams)
        header += struct.pack("<2Q", 1328 + len(body), len(stored))
        body += stored
    return header + struct.pack("<64I", *(modules.get(slot, (0, []))[0] for slot in range(64))) + body


def record(file: int, rank: int, size: tuple[int, int], values: dict[int, float]) -> bytes:
    """`size` is the number of counters and of timers. They are zero but for the `values`, given by position."""
    fields = (values.get(position, 0) for position in range(sum(size)))
    return struct.pack(f"<Qq{size[0]}q{size[1]}d", file + 1, rank, *fields)


def posix_record(file: int, rank: int, reads: int) -> bytes:
    return record(file, rank, (69, 17), {0: 1, 3: reads, 14: reads * 4096, 31: reads, 77: reads * 1e-4})


def heatmap_record(name: int, rank: int, seconds: float, read: list[int]) -> bytes:
    return struct.pack(f"<Qqdq16x{2 * len(read)}q", name + 1, rank, seconds, len(read), *[0] * len(read), *read)


def dxt_record(file: int, rank: int, reads: bytes) -> bytes:
    return struct.pack("<Qqq64sqq", file + 1, rank, 0, b"n%d" % (rank // 8), 0, len(reads) // 32) + reads


def many_logs(folder: Path, count: int = 1000) -> None:
    """One job of `count` processes, each of which reads 50 of 5,000 files."""
    rng = random.Random(1)
    for pid in range(1000, 1000 + count):
        names = [f"/data/train/img_{index}.npz" for index in rng.sample(range(5000), 50)] + ["heatmap:POSIX"]
        reads = [rng.randrange(1, 1000) for _ in range(50)]
        records = b"".join(posix_record(file, 0, calls) for file, calls in enumerate(reads))
        heatmap = heatmap_record(50, 0, 2.0, [calls * 4096 for calls in reads])
        log = darshan_log(names, {1: (4, [records]), 15: (1, [heatmap])}, 1, START + pid % 50)
        (folder / f"user_app_id42-{pid}_1-1-1-{pid}_1.darshan").write_bytes(log)


def dxt_log(folder: Path, ranks: int = 64, files: int = 5, reads: int = 15_625) -> None:
    import numpy as np

    rng = np.random.default_rng(1)
    posix, dxt = [], []
    for rank in range(ranks):
        stream = b""
        for file in range(files):
            segments = np.zeros(reads, dtype=[("offset", "<i8"), ("length", "<i8"), ("start", "<f8"), ("end", "<f8")])
            edges = file * 10 + np.cumsum(rng.uniform(5e-5, 2e-4, 2 * reads))
            segments["offset"], segments["length"] = np.arange(reads) * 4096, 4096
            segments["start"], segments["end"] = edges[::2], edges[1::2]
            stream += dxt_record(file, rank, segments.tobytes())
        dxt.append(stream)
        posix.append(b"".join(posix_record(file, rank, reads) for file in range(files)))
    names = [f"/data/part_{file}" for file in range(files)]
    (folder / "dxt.darshan").write_bytes(darshan_log(names, {1: (4, posix), 10: (1, dxt)}, ranks, START))


def chrome_trace(folder: Path, size: int = 500_000_000) -> None:
    """Operators that launch kernels, laid out as the PyTorch profiler writes them."""
    rng = random.Random(1)
    operators = [f"aten::op_{index}" for index in range(150)]
    kernels = [
        f"void at::native::elementwise_kernel<{index}, {'at::native::Functor<float>, ' * 6}>" for index in range(60)
    ]

    def event(cat: str, name: str, lane: str, start: int, dur: int, args: str) -> str:
        return (
            f'  {{\n    "ph": "X", "cat": "{cat}", "name": "{name}", {lane},\n'
            f'    "ts": {start // 1000}.{start % 1000:03}, "dur": {dur // 1000}.{dur % 1000:03},\n'
            f'    "args": {{\n      {args}\n    }}\n  }},\n'
        )

    def flow(phase: str, lane: str, start: int, link: int) -> str:
        return (
            f'  {{\n    "ph": "{phase}", "id": {link}, {lane}, "ts": {start // 1000}.{start % 1000:03},\n'
            '    "cat": "ac2g", "name": "ac2g"\n  },\n'
        )

    cpu, gpu = '"pid": 1102, "tid": 1102', '"pid": 0, "tid": 7'
    now, link = START * 10**9, 0
    with (folder / "trace.json").open("w") as out:
        written = out.write('{\n  "schemaVersion": 1,\n  "distributedInfo": {"rank": 0},\n  "traceEvents": [\n')
        while written < size:
            now, link = now + rng.randrange(60_000, 90_000), link + 1
            ids = f'"External id": {link},"Ev Idx": {link}'
            text = [
                event("cpu_op", rng.choice(operators), cpu, now + 900 * n, 50_000 - 9000 * n, ids) for n in range(4)
            ]
            text.append(
                event("cuda_runtime", "cudaLaunchKernel", cpu, now + 9000, 7123, f'{ids}, "correlation": {link}')
            )
            launch = f'"device": 0, "stream": 7, "correlation": {link}, "registers per thread": 32, "grid": [64, 1, 1]'
            text.append(
                event("kernel", rng.choice(kernels), gpu, now + 20_000, rng.randrange(40_000), f"{ids}, {launch}")
            )
            text += [flow("s", cpu, now + 9000, link), flow("f", gpu, now + 20_000, link)]
            written += out.write("".join(text))
        out.write('  {"ph": "M", "name": "process_name", "pid": 1102, "tid": 0, "args": {"name": "python"}}\n  ]\n}\n')


def mpi_world(archive: Any, ranks: int) -> tuple[Any, list[Any]]:
    """Defines ranks of one thread each in an OTF2 archive. Returns their communicator, and each one's event writer."""
    import otf2

    defs = archive.definitions
    node = defs.system_tree_node("node0")
    groups = [defs.location_group(f"MPI Rank {rank}", system_tree_parent=node) for rank in range(ranks)]
    mpi = {"paradigm": otf2.Paradigm.MPI, "members": [defs.location("main", group=group) for group in groups]}
    defs.group("locations", group_type=otf2.GroupType.COMM_LOCATIONS, **mpi)
    world = defs.comm("MPI_COMM_WORLD", group=defs.group("world", group_type=otf2.GroupType.COMM_GROUP, **mpi))
    return world, [archive.event_writer_from_location(location) for location in mpi["members"]]


def otf2_archive(folder: Path, ranks: int = 16, iterations: int = 26_042) -> None:
    """A halo exchange with 12 records for each rank and iteration."""
    import otf2

    rng = random.Random(1)
    with otf2.writer.open(str(folder), timer_resolution=10**9) as archive:
        defs = archive.definitions
        step, work, send, receive, reduce = map(
            defs.region, ["step", "stencil", "MPI_Send", "MPI_Recv", "MPI_Allreduce"]
        )
        world, writers = mpi_world(archive, ranks)
        for rank, events in enumerate(writers):
            now = 0
            script = [
                *[(events.enter, step), (events.enter, work), (events.leave, work)],
                *[(events.enter, send), (events.mpi_send, (rank + 1) % ranks, world, 0, 8192), (events.leave, send)],
                *[(events.enter, receive), (events.mpi_recv, (rank - 1) % ranks, world, 0, 8192)],
                *[(events.leave, receive), (events.enter, reduce), (events.leave, reduce), (events.leave, step)],
            ]
            for write, *arguments in script * iterations:
                now += rng.randrange(1000, 100_000)
                write(now, *arguments)


def nested_ranges(count: int) -> Iterator[tuple[int, int, int]]:
    """The start, end and name's number of `count` ranges: steps that each hold four others."""
    rng = random.Random(1)
    for step in range(count // 5):
        start = 10**9 + step * 100_000
        yield start, start + 99_000, 0
        for part in range(start + 1000, start + 80_000, 20_000):
            yield part, part + rng.randrange(19_000), rng.randrange(1, 100)


def nvtx_csv(folder: Path, ranges: int = 2_000_000) -> None:
    with (folder / "trace.csv").open("w") as out:
        out.write("Start (ns),End (ns),Duration (ns),Name,PID,TID\n")
        out.writelines(
            f"{start},{end},{end - start},layer_{name},4001,4001\n" for start, end, name in nested_ranges(ranges)
        )


def pipit_csv(folder: Path, ranks: int = 8, calls: int = 125_000) -> None:
    edges = [
        (time, role, name)
        for start, end, name in nested_ranges(calls)
        for time, role in [(start, "Enter"), (end, "Leave")]
    ]
    with (folder / "trace.csv").open("w") as out:
        out.write("Timestamp (ns),Event Type,Name,Process\n")
        for time, role, name in sorted(edges):
            out.writelines(f"{time + rank}.0,{role},layer_{name},{rank}\n" for rank in range(ranks))


def nsight_export(folder: Path, launches: int = 700_000, environment: str = "PATH=/usr/bin") -> None:
    """An NVTX range, a launch and a kernel each, and the environment wherever `nsys` embeds it."""
    ranges, process = list(enumerate(nested_ranges(launches))), 4001 << 24
    tables: dict[str, list[tuple[object, ...]]] = {
        "StringIds (id integer primary key, value text)": [
            *((name, f"layer_{name}") for name in range(100)),
            (100, "cudaLaunchKernel"),
            (101, environment),
        ],
        "TARGET_INFO_SESSION_START_TIME (utcEpochNs)": [(START * 10**9,)],
        "TARGET_INFO_SYSTEM_ENV (name, value)": [("Hostname", "node0"), ("DeviceEnvironment", environment)],
        "META_DATA_CAPTURE (name, value)": [("PROCESS_0:ENVIRONMENT_VARIABLE", environment)],
        "ProcessStreams (globalPid, filenameId, contentId)": [(process, 0, 101)],
        "PROCESSES (globalPid, pid, name)": [(process, 4001, "train")],
        "NVTX_EVENTS (start, end, eventType, text, textId, globalTid)": [
            (start, end, 59, None, name, process + 4001) for _, (start, end, name) in ranges
        ],
        "CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, nameId, correlationId)": [
            (start + 10, start + 500, process + 4001, 100, link) for link, (start, _, _) in ranges
        ],
        "CUPTI_ACTIVITY_KIND_KERNEL (start, end, globalPid, deviceId, streamId, shortName, correlationId)": [
            (start + 600, start + 900, process, 0, 7, name, link) for link, (start, _, name) in ranges
        ],
    }
    with closing(sqlite3.connect(folder / "report.sqlite")) as database, database:
        for table, rows in tables.items():
            database.execute(f"create table {table}")
            database.executemany(f"insert into {table.split()[0]} values ({','.join('?' * len(rows[0]))})", rows)


def projections_run(folder: Path, elements: int = 16, messages: int = 50_000) -> None:
    """A ring, with five records for each message."""
    entries = "".join(f'ENTRY CHARE {entry} "method_{entry}(Msg* m)" 0 0\n' for entry in range(100))
    (folder / "ring.sts").write_text(f"VERSION 11.0\nPROCESSORS {elements}\nTOTAL_EPS 100\n{entries}END\n")
    for own in range(elements):
        before, lines = (own - 1) % elements, ["PROJECTIONS-RECORD\n6 1000\n"]
        for number in range(messages):
            now, entry = 2000 + 100 * number, number % 100
            lines.append(
                f"1 2 {entry} {now} {number} {own} 64 0\n14 {now + 5} {own}\n15 {now + 30} {own}\n"
                f"2 2 {entry} {now + 31} {number} {before} 64 0 0 0 0 0 0\n"
                f"3 2 {entry} {now + 90} {number} {before} 64 0\n"
            )
        lines.append(f"7 {2000 + 100 * messages}\n")
        (folder / f"ring.{own}.log.gz").write_bytes(gzip.compress("".join(lines).encode(), 4))


class DatabaseFile:
    """A file of an HPCToolkit database, built from the leaves up so that every pointer is known in time."""

    def __init__(self, tag: bytes) -> None:
        self.content = bytearray(b"HPCTOOLKIT" + tag + b"\4\0" + bytes(128))

    def add(self, content: bytes) -> int:
        self.content += content
        return len(self.content) - len(content)

    def words(self, *words: int) -> int:
        return self.add(struct.pack(f"<{len(words)}Q", *words))

    def section(self, index: int, *words: int) -> None:
        offset = self.words(*words)
        struct.pack_into("<2Q", self.content, 16 + 16 * index, 8 * len(words), offset)


def hpctoolkit_database(folder: Path, ranks: int = 16, samples: int = 100_000, depth: int = 6) -> None:
    """Samples that wander through a tree in which every function calls four others."""
    rng, contexts = random.Random(1), [1]
    meta, profiles, trace = DatabaseFile(b"meta"), DatabaseFile(b"prof"), DatabaseFile(b"trce")
    functions = [meta.words(meta.add(b"function_%d\0" % number)) for number in range(200)]

    def callees(levels: int) -> tuple[int, int]:
        words: list[int] = []
        for function in rng.sample(functions, 4 if levels else 0):
            below = callees(levels - 1)
            contexts.append(len(contexts) + 1)
            words += [*below, contexts[-1] | 1 << 32 | 1 << 56, 0, function]
        return 8 * len(words), meta.words(*words)

    meta.section(3, meta.words(*callees(depth), 1, meta.add(b"main thread\0")), 1 | 32 << 16)
    meta.section(1, meta.words(meta.add(b"RANK\0")), 1)
    infos = [word for rank in range(ranks) for word in (0, 0, 0, 0, profiles.words(1, rank << 32, 0), 0)]
    profiles.section(0, profiles.words(*infos), ranks | 48 << 32)
    entries, origin = [], START * 10**9
    for rank in range(ranks):
        start, place = len(trace.content), 0
        for sample in range(samples):
            place += rng.randrange(-3, 4)
            trace.add(struct.pack("<QI", origin + sample * 10**6, contexts[place % len(contexts)]))
        entries += [rank, start, len(trace.content)]
    trace.section(0, trace.words(*entries), ranks | 24 << 32, origin, origin + samples * 10**6)
    for name, file in [("meta.db", meta), ("profile.db", profiles), ("trace.db", trace)]:
        (folder / name).write_bytes(file.content)
