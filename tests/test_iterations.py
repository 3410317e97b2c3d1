"""`iterations` finds a job's loop, and its true count, without marks."""

import gzip
import json
import random
import sys

import pytest
from support import ROOT, Log, rows, run

sys.path.insert(0, str(ROOT / "benches"))
from format_inputs import otf2_archive


def without_marks(folder, out, is_kept):
    out.mkdir()
    for path in folder.glob("*.pfw.gz"):
        records = [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]
        for record in records:
            record["args"] = {key: value for key, value in record["args"].items() if key not in ("epoch", "step")}
        (out / path.stem).write_text("".join(f"{json.dumps(record)}\n" for record in records if is_kept(record)))
    return out


KEPT = {
    "regions": lambda record: record["cat"] != "pipeline",
    "calls only": lambda record: record["cat"] in ("POSIX", "dftracer"),
}


@pytest.mark.parametrize("kept", KEPT)
@pytest.mark.parametrize(
    ("epochs", "ranks", "events", "seed"), [(2, 1, 4000, 1), (3, 2, 9000, 2), (7, 2, 20_000, 3), (25, 1, 12_000, 4)]
)
def test_epochs_are_found_with_their_bytes(epochs, ranks, events, seed, kept, make_trace, tmp_path):
    job = make_trace("--epochs", epochs, "--ranks", ranks, "--events", events, "--seed", seed)
    found = rows("iterations", without_marks(job, tmp_path / "bare", KEPT[kept]))
    truth = json.loads((job / "truth.json").read_text())["epochs"]
    assert len(found) == epochs
    if ranks == 1:
        assert [(it["bytes_read"], it["bytes_written"]) for it in found] == [
            (it["bytes_read"], it["bytes_written"]) for it in truth
        ]


@pytest.mark.parametrize(("ranks", "iterations"), [(2, 2), (3, 17), (4, 500)])
def test_an_mpi_loop_is_found(ranks, iterations, tmp_path):
    otf2_archive(tmp_path / "a", ranks, iterations)
    found = rows("iterations", tmp_path / "a")
    assert len(found) == iterations


def solver(folder, steps, slow=None, seed=0):
    """Start-up, a loop that reads a varying number of blocks and sometimes logs, and a last write."""
    log, numbers, time = Log(1), random.Random(seed), 0
    for number in range(30):
        time = log.io("close", f"/conf{number}", log.io("open", f"/conf{number}", time + 1, 3, ret=3), 1, ret=0)
    for step in range(steps):
        time = log.io("open", f"/in{step}", time + 1, 5, ret=3)
        for _ in range(numbers.randint(4, 5)):
            time = log.io("read", f"/in{step}", time, 10, ret=100)
        time = log.io("close", f"/in{step}", time, 1, ret=0)
        time = log.event("solve", "app", time, 5000 if step == slow else numbers.randint(950, 1050))
        if numbers.random() < 0.1:
            time = log.io("fsync", "/log", time, 2, ret=0)
    log.io("write", "/out", time, 50, ret=7)
    return log.save(folder)


@pytest.mark.parametrize("seed", range(8))
def test_start_up_and_stray_calls_do_not_change_the_count(seed, tmp_path):
    found = rows("iterations", solver(tmp_path, 20 + 7 * seed, slow=11, seed=seed))
    assert len(found) == 20 + 7 * seed
    assert [row["iteration"] for row in found if row["outlier"]] == [11]
    assert {row["bytes_read"] for row in found} <= {400, 500}


@pytest.mark.parametrize("body", range(2, 9))
def test_two_repeats_are_enough(body, tmp_path):
    log = Log(1)
    for start in (0, 100):
        # A region is written after those within it.
        for call in range(1, body):
            log.event(f"f{call}", "app", start + 10 * call, 5)
        log.event("step", "app", start, 100)
    assert [row["wall_ns"] for row in rows("iterations", log.save(tmp_path))] == [100_000] * 2


def test_a_short_loop_of_two_calls_is_found_among_others(tmp_path):
    log = Log(1)
    for nth, name in enumerate(["Init", "Size", "Rank", *["Send", "Recv"] * 8, "Barrier", "Reduce", "Finalize"]):
        log.event(name, "MPI", 10 * nth, 8)
    assert len(rows("iterations", log.save(tmp_path))) == 8


def test_a_finer_loop_is_named_and_can_be_chosen(make_trace, tmp_path):
    bare = without_marks(
        make_trace("--epochs", 3, "--ranks", 2, "--events", 9000, "--seed", 2), tmp_path / "b", KEPT["regions"]
    )
    text = run("iterations", bare).stdout
    assert "3 iterations" in text and "a finer loop has 33 repeats" in text
    assert len(rows("iterations", bare, "--each", "compute")) == 33
    assert "dft-analyze iterations" in run("epochs", bare).stdout
    assert "no call or region is named 'nothing'" in run("iterations", bare, "--each", "nothing", status=1).stderr


@pytest.mark.parametrize("marked", [True, False])
def test_a_long_start_and_end_do_not_make_their_calls_the_outer_loop(marked, tmp_path):
    """As in Python, where a few files are opened long before and after the three epochs that open the rest."""
    log = Log(1)

    def load(path, time):
        time = log.io("read", path, log.io("open", path, time, 5, ret=3), 10, ret=100)
        return log.io("close", path, time, 1, ret=0)

    time = load("/library", load("/settings", 0) + 100_000) + 100_000
    for _ in range(3):
        began = time
        for sample in range(100):
            time = load(f"/data/{sample}", time + 50)
        time = log.io("write", "/model", time, 1000, ret=7)
        if marked:
            log.event("epoch", "app", began, time - began)
    load("/log", time + 100_000)
    assert [row["bytes_written"] for row in rows("iterations", log.save(tmp_path))] == [7] * 3


@pytest.mark.parametrize(
    ("names", "events"), [(1, 300), (2, 60), (2, 500), (3, 30), (5, 40), (8, 2000), (30, 3000), (10**9, 200)]
)
def test_random_calls_have_no_repetition(names, events, tmp_path):
    for seed in range(30):
        log, numbers, time = Log(1), random.Random(seed), 0
        for _ in range(events):
            time = log.event(f"f{numbers.randrange(names)}", "app", time, 1 + int(numbers.expovariate(0.01)))
        assert "no repetition" in run("iterations", log.save(tmp_path / str(seed))).stdout, seed
