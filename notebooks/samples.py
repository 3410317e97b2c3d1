"""Synthetic traces for the notebooks, in a folder that goes when the kernel ends."""

import random
import subprocess
import sys
import tempfile
from pathlib import Path

BENCHES = Path(__file__).resolve().parent.parent / "benches"
sys.path.insert(0, str(BENCHES))

_scratch = tempfile.TemporaryDirectory(prefix="dft-samples-")


def _new_path(name: str) -> Path:
    return Path(tempfile.mkdtemp(dir=_scratch.name)) / name


def training_job() -> Path:
    """DFTracer traces of four ranks, whose loader workers start anew in each of three epochs."""
    folder = _new_path("traces")
    options = ["--events=100000", "--ranks=4", "--workers=2", "--epochs=3"]
    subprocess.run([sys.executable, BENCHES / "make_trace.py", folder, *options], check=True, capture_output=True)
    return folder


def darshan_logs() -> Path:
    """A log for each of the 64 processes of one job."""
    from format_inputs import many_logs

    folder = _new_path("logs")
    folder.mkdir()
    many_logs(folder, 64)
    return folder


def mpi_run(ranks: int, iterations: int = 40) -> Path:
    """An OTF2 archive of a ring exchange in which rank 1 has half as much work again. Needs `pip install otf2`."""
    import otf2
    from format_inputs import mpi_world

    folder, rng = _new_path(f"ring-{ranks}"), random.Random(1)
    with otf2.writer.open(str(folder), timer_resolution=10**6) as archive:
        defs = archive.definitions
        main, stencil, send, receive, reduce = map(
            defs.region, ["main", "stencil", "MPI_Send", "MPI_Recv", "MPI_Allreduce"]
        )
        world, writers = mpi_world(archive, ranks)
        for events in writers:
            events.enter(0, main)
        now = 10
        for _ in range(iterations):
            sent = [now + int(8000 / ranks * rng.uniform(1, 1.1) * (1.5 if rank == 1 else 1)) for rank in range(ranks)]
            sizes = [1024 * rng.randint(4, 64) for _ in range(ranks)]
            received = [max(sent[rank], sent[rank - 1]) + 40 for rank in range(ranks)]
            done = max(received) + 30
            for rank, events in enumerate(writers):
                events.enter(now, stencil)
                events.leave(sent[rank] - 2, stencil)
                events.enter(sent[rank] - 1, send)
                events.mpi_send(sent[rank], (rank + 1) % ranks, world, 0, sizes[rank])
                events.leave(sent[rank] + 10, send)
                events.enter(sent[rank] + 11, receive)
                events.mpi_recv(received[rank], (rank - 1) % ranks, world, 0, sizes[rank - 1])
                events.leave(received[rank] + 1, receive)
                events.enter(received[rank] + 2, reduce)
                events.mpi_collective_begin(received[rank] + 3)
                events.mpi_collective_end(done - 1, otf2.CollectiveOp.ALLREDUCE, world, 2**32 - 1, 8, 8)
                events.leave(done, reduce)
            now = done + 1
        for events in writers:
            events.leave(now, main)
    return folder
