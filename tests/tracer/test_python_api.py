"""`pydft_analyzer.tracer`, in each of its modes."""

import collections
import shutil
import sys
import textwrap
from pathlib import Path

import pytest
from support import ROOT
from tracing import PROGRAMS, Trace, run

MARKED = PROGRAMS / "marked.py"


@pytest.fixture
def api_only(library):
    return {"PYTHONPATH": ROOT / "python", "DFTRACER_ENABLE": 1, "DFTRACER_LIBRARY": library}


@pytest.fixture
def traced(api_only, preload, data, traces):
    """Runs a snippet with the library preloaded, and returns its trace."""

    def traced(code):
        imports = "from pydft_analyzer.tracer import *\n"
        run([sys.executable, "-c", imports + textwrap.dedent(code)], cwd=data, env={**api_only, **preload})
        return Trace(traces)

    return traced


def tags(event):
    return {key: value for key, value in event["args"].items() if key not in ("hhash", "source")}


@pytest.mark.parametrize("mode", ["api", "preload", "both", "both, started by the api"])
def test_a_pydftracer_program_is_traced_whole(mode, api_only, preload, data, traces):
    env = api_only if mode == "api" else {**api_only, **preload}
    if mode.endswith("by the api"):
        env["DFTRACER_INIT"] = "FUNCTION"
    run([sys.executable, MARKED, *([] if mode == "preload" else [traces / "t"])], cwd=data, env=env)
    trace = Trace(traces)

    by_file = trace.bytes_by_file(data)
    assert (by_file[f"{data}/input", "read"], by_file[f"{data}/input", "write"]) == (11_000, 1000)
    assert by_file[f"{data}/db", "write"] == (data / "db").stat().st_size
    whole_files = [path for path in trace.files if path.suffix == ".gz"]
    assert len(whole_files) == len({event["pid"] for event in trace.events})

    regions = collections.Counter((event["cat"], event["name"]) for event in trace.events if event["type"] == 6)
    assert regions == {
        ("pipeline", "epoch.iter"): 2,
        ("pipeline", "epoch.block"): 2,
        ("reader", "Reader.__init__"): 2,
        ("reader", "loop.iter"): 6,
        ("reader", "loop.yield"): 6,
        ("reader", "Reader.read"): 6,
        ("reader", "Reader.fail"): 1,
        ("compute", "forward"): 6,
        ("app", "block"): 6,
        ("data", "item"): 4,
    }
    assert [tags(event) for event in trace.named("epoch.block")] == [{"epoch": 0, "count": 1}, {"epoch": 1, "count": 2}]
    assert tags(trace.named("block")[-1]) == {"epoch": 1, "step": 2}
    expected = {"epoch": 1, "step": 2, "image_idx": 5, "image_size": 1000, "kind": 'a "b"'}
    assert tags(trace.named("Reader.read")[-1]) == expected
    for name, text in [("block", "dft_fn("), ("forward", "ai.compute"), ("item", "@ai"), ("loop.iter", "log.iter(")]:
        file, line = trace.named(name)[0]["args"]["source"].rsplit(":", 1)
        assert Path(file) == MARKED and text in MARKED.read_text().splitlines()[int(line) - 1]


def test_children_are_traced_when_the_package_lies_under_a_space(api_only, library, data, traces, tmp_path):
    (tmp_path / "my env").mkdir()
    env = {**api_only, "DFTRACER_LIBRARY": shutil.copy(library, tmp_path / "my env"), "DFTRACER_LOG_FILE": traces / "t"}
    code = "from pydft_analyzer.tracer import *; import os; dftracer.initialize_log(); os.system('echo a > f')"
    assert run([sys.executable, "-c", code], cwd=data, env=env).stderr == ""
    assert Trace(traces).totals(data)["bytes_written"] == 2


def test_without_the_variable_nothing_is_written(api_only, data, traces):
    run([sys.executable, MARKED, traces / "t"], cwd=data, env={**api_only, "DFTRACER_ENABLE": None})
    assert not traces.exists()


def test_importing_loads_no_engine(api_only):
    code = "import pydft_analyzer.tracer; print(open('/proc/self/maps').read())"
    assert "pydft_analyzer" not in run([sys.executable, "-c", code], env=api_only).stdout


def test_a_second_trace_can_follow_the_first(api_only, data, tmp_path):
    code = """
        import sys
        from pydft_analyzer.tracer import dftracer
        with open("f", "wb", buffering=0) as file:
            for size in (10, 200):
                tracer = dftracer.initialize_log(f"../{size}/t", ".", process_id=2)
                file.write(bytes(size))
                tracer.finalize()
                file.write(bytes(3000))
    """
    run([sys.executable, "-c", textwrap.dedent(code)], cwd=data, env=api_only)
    for size in (10, 200):
        trace = Trace(tmp_path / str(size))
        assert trace.totals(data)["bytes_written"] == size
        assert len(trace.files) == len(trace.named("end")) == 1 and trace.values("rank") == ["2"]


def test_one_region_can_be_open_in_several_threads_and_in_itself(traced):
    trace = traced("""
        import threading, time
        def work(seconds):
            with ai.data.item:
                time.sleep(seconds)
                with ai.data.item:
                    pass
        threads = [threading.Thread(target=work, args=(seconds,)) for seconds in (0.01, 0.02, 0.03)]
        for thread in threads: thread.start()
    """)
    by_thread = collections.defaultdict(list)
    for event in trace.named("item"):
        by_thread[event["tid"]].append(event)
    assert len(by_thread) == 3
    assert all(outer["ts"] + 10**7 <= inner["ts"] <= outer["ts"] + outer["dur"] for outer, inner in by_thread.values())


def test_the_rest_of_the_interface(traced):
    trace = traced("""
        import asyncio
        for _ in ai.dataloader.fetch.iter(range(9), include_block=False):
            break
        with ai.checkpoint.io.write(step=4, args={"odd": "\\udcff", "nan": float("nan"), "big": "x" * 300_000}):
            pass
        ai.comm.disable()
        with ai.comm.barrier: pass
        ai.comm.enable()
        ai.comm.all_reduce.start(); ai.comm.all_reduce.stop()
        ai.pipeline.epoch.start(metadata=True)
        ai.data.init(lambda: None)()
        with ai.other.log.derive("x"): pass
        with dft_fn("app", "twice") as region:
            region.flush(); region.reset()
        @dft_fn("app").log(name="nap")
        async def nap(): await asyncio.sleep(0.01)
        asyncio.run(nap())
        tracer = dftracer.get_instance()
        tracer.log_event("timed", "app", tracer.get_time(), 5, int_args={"n": TagValue(3, TagDType.INT).value()})
        tracer.set_app_metadata_int("batch", 32)
    """)
    names = [event["name"] for event in trace.events if event["type"] == 6]
    assert names == [
        "fetch.iter",
        "checkpoint.io.write",
        "all_reduce",
        "data.init",
        "other.log.x",
        "twice",
        "twice",
        "nap",
        "timed",
    ]
    assert tags(trace.named("checkpoint.io.write")[0]) == {
        "step": 4,
        "odd": "\\udcff",
        "nan": None,
        "big": "x" * 300_000,
    }
    assert trace.named("nap")[0]["dur"] >= 10**7
    assert (trace.named("timed")[0]["dur"], tags(trace.named("timed")[0])) == (5000, {"n": 3})
    assert trace.values("batch") == ["32"]
    assert trace.named("all_reduce")[0]["ts"] < int(trace.values("epoch.start")[0]) < trace.named("data.init")[0]["ts"]
