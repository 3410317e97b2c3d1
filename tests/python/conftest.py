import pydft_analyzer as dft
import pytest
from support import Log


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """The job that docstrings use: two ranks, which in each of two epochs of 1 ms read a file and then compute."""
    folder = tmp_path_factory.mktemp("example") / "traces"
    for rank in range(2):
        log = Log(100 + rank, f"node{rank}", rank=rank)
        for epoch in range(2):
            start, path = 1000 * epoch, f"/data/{2 * rank + epoch}.npz"
            log.io("open", path, start, 10, ret=3)
            log.io("read", path, start + 10, 200, ret=4096)
            log.event("fetch.iter", "dataloader", start, 300)
            log.event("compute", "compute", start + 300, 600)
            log.event("epoch", "pipeline", start, 1000, epoch=epoch)
        log.save(folder)
    return folder


@pytest.fixture
def trace(folder):
    return dft.read(folder)


@pytest.fixture(scope="session")
def job(make_trace):
    """A training job with workers, large enough for several batches in each process."""
    return make_trace("--events", 150_000, "--ranks", 2, "--workers", 2, "--epochs", 2)
