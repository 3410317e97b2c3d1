"""`detect_pattern` gives the events of each repeat."""

import pydft_analyzer as dft
import pytest
from support import Log

REPEAT = ["step", "solve", "solve", "exchange", "exchange", "step"]


@pytest.mark.parametrize("frame", ["pandas", "polars", "arrow"])
def test_each_repeat_has_its_own_rows(frame, tmp_path):
    for rank, steps in enumerate([5, 7]):
        log = Log(100 + rank, rank=rank)
        log.event("set up", "app", 1, 9)
        for start in range(10, 10 + 100 * steps, 100):
            log.event("solve", "app", start + 1, 60)
            log.event("exchange", "app", start + 61, 30)
            log.event("step", "app", start, 100)
        log.save(tmp_path, end=2000)
    trace = dft.read(tmp_path, frame=frame)

    def names(*arguments, **options):
        return [[str(name) for name in repeat["Name"]] for repeat in trace.detect_pattern(*arguments, **options)]

    assert names() == [REPEAT] * 5
    assert names(process=1) == [REPEAT] * 7
    assert names("step", iterations=2) == [REPEAT] * 2


def test_without_repetition_there_are_no_frames(tmp_path):
    log = Log(1)
    for number in range(5):
        log.event(f"f{number}", "app", 10 * number, 5)
    assert dft.read(log.save(tmp_path)).detect_pattern() == []
