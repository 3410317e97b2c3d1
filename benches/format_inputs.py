"""Generate Darshan, Chrome and OTF2 inputs for benchmarks and end-to-end tests."""

import random
import struct
import zlib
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
