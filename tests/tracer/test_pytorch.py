"""A PyTorch program gets its epochs, waits and checkpoints marked with no change to its code."""

import os
import sys

import pytest
from support import ROOT, sql
from tracing import PROGRAMS, Trace, direction, moved, record, require, run

SAMPLES, SAMPLE_BYTES = 12, 5000
WORKERS = {"fork": 2, "spawn": 1, "persistent": 2}


@pytest.fixture(scope="module")
def python():
    """An interpreter that has PyTorch: the one that DFT_TORCH_PYTHON names, or else this one."""
    python = os.environ.get("DFT_TORCH_PYTHON", sys.executable)
    probe = run([python, "-c", "import importlib.util as u; exit(not u.find_spec('torch'))"], check=False)
    require("PyTorch", probe.returncode == 0)
    return python


@pytest.fixture
def train(python, data, traces):
    for folder, count in (("training", SAMPLES), ("validation", 4)):
        (data / folder).mkdir()
        for number in range(count):
            (data / folder / str(number)).write_bytes(bytes(SAMPLE_BYTES))

    def train(style, *flags):
        env = {"PYTHONPATH": ROOT / "python"} if style == "marked" else {}
        record(traces, [python, *flags, PROGRAMS / "train.py", style], cwd=data, env=env, timeout=300)
        return Trace(traces)

    return train


def within(window, events):
    return [event for event in events if window["ts"] <= event["ts"] < window["ts"] + window["dur"]]


@pytest.mark.parametrize("style", ["fork", "spawn", "persistent", "no optimizer", "remade", "break", "zip"])
def test_each_epoch_reads_the_dataset_and_nothing_else(style, train, data, traces):
    trace = train(style, "-I")
    epochs = trace.named("epoch")
    assert [epoch["args"]["epoch"] for epoch in epochs] == [0, 1]
    for epoch in epochs:
        assert (
            sum(moved(event) for event in within(epoch, trace.events) if direction(event) == "read")
            == SAMPLES * SAMPLE_BYTES
        )
        assert epoch["args"]["source"].startswith(f"{PROGRAMS}/train.py:")
        for name in ("fetch.iter", "fetch.block"):
            own = [
                event
                for event in within(epoch, trace.named(name))
                if event["args"]["loader"] == epoch["args"]["loader"]
            ]
            assert [event["args"]["step"] for event in own] == [0, 1, 2, 3]
        batches = within(epoch, trace.named("batch"))
        assert len(batches) == (8 if style == "zip" else 4)
        assert len({batch["pid"] for batch in batches} - {epoch["pid"]}) == WORKERS.get(style, 0)
    assert [event["args"]["pass"] for event in trace.named("evaluate")] == [0, 1, 2]
    full = "select epoch, bytes_read from epochs where stall_ns > 0 and compute_ns > 0 and epoch is not null"
    assert sql(full, traces) == [(0, SAMPLES * SAMPLE_BYTES), (1, SAMPLES * SAMPLE_BYTES)]
    captures = trace.named("capture")
    assert len(captures) == 2
    written = sum(moved(event) for event in within(captures[1], trace.under(data)) if direction(event) == "write")
    assert written == (data / "model.pt").stat().st_size


def test_a_program_that_marks_its_own_epochs_gets_no_second_set(train):
    trace = train("marked")
    assert (len(trace.named("epoch.block")), len(trace.named("epoch"))) == (2, 0)
    assert len(within(trace.named("epoch.block")[0], trace.named("fetch.iter"))) == 4 + 2


def test_other_programs_see_no_change(python, data, traces):
    (data / "sitecustomize.py").write_text("print('mine')")
    code = "import os, sys; print(sorted(sys.modules), sys.path, len(sys.meta_path), os.environ['PYTHONPATH'])"
    settings = {"env": {"PYTHONPATH": data}}
    traced = record(traces, [python, "-c", code], **settings).stdout
    assert traced == run([python, "-c", code], **settings).stdout and traced.startswith("mine\n")
