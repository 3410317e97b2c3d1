"""Errors, warnings, interruption, threads and forks."""

import multiprocessing
import os
import pty
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import pydft_analyzer as dft
import pytest
from pydft_analyzer import _core
from support import Log, run

ENDLESS = "select sum(a.value * b.value % 7) from range(1000000) a, range(1000000) b"


def python(code, *arguments, **options):
    return subprocess.run([sys.executable, "-c", code, *arguments], text=True, timeout=60, check=True, **options)


def test_libraries_are_imported_on_first_use(folder):
    code = """
import sys
loaded = lambda: print(*(name for name in ("numpy", "pandas", "polars", "pyarrow", "pydft_analyzer._core") if name in sys.modules))
import pydft_analyzer as dft
loaded()
trace = dft.read(sys.argv[1], frame="polars")
loaded()
trace.events
print("polars" in sys.modules, "pandas" in sys.modules)
"""  # noqa: E501
    assert python(code, folder, capture_output=True).stdout.splitlines() == ["", "pydft_analyzer._core", "True False"]


def test_errors_are_one_family_with_the_commands_messages(trace, folder, tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    cases = [
        (dft.FileError, lambda: dft.read(tmp_path / "absent"), ["summary", tmp_path / "absent"]),
        (dft.InputError, lambda: dft.read(tmp_path / "notes.txt"), ["summary", tmp_path / "notes.txt"]),
        (dft.QueryError, lambda: trace.sql("select size from events"), ["sql", "select size from events", folder]),
        (dft.MissingDataError, trace.comm, ["comm", folder]),
    ]
    for kind, call, command in cases:
        with pytest.raises(kind) as raised:
            call()
        assert isinstance(raised.value, dft.AnalysisError)
        assert f"error: {raised.value}\n" == run(*command, status=1).stderr


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda trace: dft.read([]), "list of paths is empty"),
        (lambda trace: dft.read(trace.paths, frame="numpy"), "not one of pandas, polars, arrow"),
        (lambda trace: dft.read(trace.paths, regions={"idle": "x"}), "'idle' is not one of epoch"),
        (lambda trace: trace.bandwidth("colour"), "'colour' is not one of job"),
        (lambda trace: trace.timeline(100), "100 has no unit"),
        (lambda trace: trace.filter(rank=[]), "rank is empty"),
        (lambda trace: trace.filter("Name", "is", "x"), "'is' is not one of <"),
        (lambda trace: trace.table("event"), "no table named event"),
        (lambda trace: trace.slice(5, 1), "ends before it starts"),
        (lambda trace: trace.time_profile(0), "number of bins must be from 1"),
        (lambda trace: trace.time_profile(10**12), "number of bins must be from 1"),
        (lambda trace: trace.flat_profile("time"), "not a metric"),
        (lambda trace: trace.time_breakdown("("), "not a regular expression"),
    ],
)
def test_wrong_arguments(trace, call, message):
    with pytest.raises(dft.UsageError, match=message):
        call(trace)


def test_constructors_take_only_their_format(trace, folder, tmp_path):
    with pytest.raises(dft.InputError, match="no otf2 trace found in .*, only pfw"):
        dft.Trace.from_otf2(folder)
    trace.enter_leave.to_csv(tmp_path / "job.csv", index=False)
    assert dft.Trace.from_pfw([folder, tmp_path]).paths == trace.paths
    again = dft.Trace.from_csv([folder, tmp_path]).flat_profile()["time.exc"].to_dict()
    assert again == trace.flat_profile()["time.exc"].to_dict() | {"start": 0, "end": 0}


@pytest.mark.parametrize("preload", [True, False])
def test_damage_warns_once_at_the_callers_line(preload, tmp_path):
    log = Log(1)
    log.io("read", "/a", 0, 5, ret=9)
    path = log.save(tmp_path)
    path.write_text(path.read_text() + '{"name":"read","cat":"PO')
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        trace = dft.read(path, preload=preload)
        assert trace.events["bytes"].sum() == trace.filter(rank=0).summary()["bytes_read"][0] == 9
    assert [(warning.category, warning.filename) for warning in caught] == [(dft.DamageWarning, __file__)]
    assert f"warning: {caught[0].message}\n" == run("summary", path).stderr
    with pytest.raises(dft.InputError, match=path.name):
        dft.read(path, strict=True, preload=preload).summary()


@pytest.mark.parametrize("condition", ["true", "a.value < b.value"])
def test_a_long_call_lets_threads_run_and_stops_on_ctrl_c(condition, folder):
    code = f"""
import os, signal, sys, threading, pydft_analyzer as dft
signal.signal(signal.SIGINT, signal.default_int_handler)
trace = dft.read(sys.argv[1], frame="polars")
threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    trace.sql("{ENDLESS} where {condition}")
except KeyboardInterrupt:
    print(trace.sql("select count(*) from events").item())
"""
    assert python(code, folder, capture_output=True).stdout == "24\n"


def test_progress_shows_on_a_terminal_only(folder):
    code = f"""
import signal, sys, pydft_analyzer as dft
trace = dft.read(sys.argv[1], threads=1)
signal.signal(signal.SIGALRM, lambda *_: sys.exit())
signal.setitimer(signal.ITIMER_REAL, 1)
trace.sql("{ENDLESS}")
"""
    assert python(code, folder, capture_output=True).stderr == ""
    ours, theirs = pty.openpty()
    python(code, folder, stderr=theirs)
    shown = os.read(ours, 4096).decode()
    os.close(ours), os.close(theirs)
    assert shown.startswith("\ranalysing 0.") and shown.endswith(" \r")


def everything(trace):
    sizes = []
    for name in ("events", "calls", "epochs", "files", "profile", "findings"):
        sizes += [len(trace.table(name)), len(trace.sql(f"select * from {name}"))]
    return [*sizes, len(trace.filter("op", "==", "read").calc_exc_metrics())]


def test_threads_share_a_trace(job):
    trace = dft.read(job, frame="arrow", preload=False)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(everything, [trace] * 4)) == [everything(dft.read(job, frame="arrow"))] * 4


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_child_can_use_and_drop_what_it_inherits(job):
    traces = [dft.read(job, frame="arrow") for _ in range(2)]
    expected = [everything(trace) for trace in traces][0]

    def child():
        traces.pop()
        sys.exit(0 if everything(traces[0]) == everything(dft.read(job, frame="arrow")) == expected else 1)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


def test_the_module_needs_no_static_tls():
    """Loading it would fail once libraries such as PyTorch's have used up the little that there is."""
    assert "STATIC_TLS" not in subprocess.check_output(["readelf", "--dynamic", _core.__file__], text=True)


def test_the_module_is_the_command_too(folder):
    def module(*arguments):
        return subprocess.run([sys.executable, "-m", "pydft_analyzer", *arguments], capture_output=True, text=True)

    assert module("summary", folder).stdout == run("summary", folder).stdout
    assert module("summary", "--colour").returncode == 2
    assert module("--version").stdout == f"dft-analyze {dft.__version__}\n"
