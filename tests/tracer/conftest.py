import functools
import os
import shlex
from pathlib import Path

import pytest
from support import BINARY, ROOT
from tracing import PROGRAMS, require, run


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the unpacked library out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    commands = run([BINARY, "record", "--print-env", "-o", tmp_path_factory.mktemp("unused")]).stdout
    return dict(shlex.split(line)[1].split("=", 1) for line in commands.splitlines())["LD_PRELOAD"]


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Compiles a file of `programs`, once for each set of flags."""

    @functools.cache
    def build(name, *flags, compiler="cc"):
        program = tmp_path_factory.mktemp("bin") / os.path.splitext(name)[0]
        include = f"-I{ROOT}/crates/tracer/include"
        run(
            [
                compiler,
                "-O2",
                "-Wall",
                "-Wextra",
                "-pthread",
                include,
                *flags,
                "-o",
                program,
                PROGRAMS / name,
                "-ldl",
                "-lutil",
            ]
        )
        return program

    return build


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture
def traces(tmp_path):
    return tmp_path / "traces"


@pytest.fixture
def preload(library, traces):
    """The variables of a job script that was written for DFTracer."""
    return {"LD_PRELOAD": library, "DFTRACER_ENABLE": 1, "DFTRACER_INIT": "PRELOAD", "DFTRACER_LOG_FILE": traces / "t"}


class Mpi:
    def __init__(self, prefix):
        self.bin = Path(prefix) / "bin"
        self.is_open_mpi = (self.bin / "ompi_info").exists()

    def flags(self, library):
        prefix = self.bin.parent
        return f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib,--no-as-needed", f"-l{library}"

    def launch(self, ranks):
        as_root = ["--allow-run-as-root"] if os.geteuid() == 0 else []
        return [self.bin / "mpiexec", *(["--oversubscribe", *as_root] if self.is_open_mpi else []), "-n", ranks]


@pytest.fixture(params=["MPICH", "Open MPI"])
def mpi(request):
    """One of the installations that DFT_MPI_PREFIXES lists, each with its own Python and mpi4py."""
    installed = [Mpi(prefix) for prefix in os.environ.get("DFT_MPI_PREFIXES", "").split(":") if prefix]
    return require(request.param, [mpi for mpi in installed if mpi.is_open_mpi == (request.param == "Open MPI")])[0]
