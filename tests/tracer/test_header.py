"""The C and C++ API."""

import pytest
from tracing import Trace, run

BUILDS = {
    "c": (("-std=c99", "-pedantic", "-Werror"), "cc"),
    "c, not position-independent": (("-no-pie", "-fno-pie", "-Wl,-z,now"), "cc"),
    "c++": (("-std=c++11", "-xc++", "-pedantic", "-Werror"), "c++"),
}


@pytest.mark.parametrize("mode", ["api", "preload", "both"])
@pytest.mark.parametrize("language", BUILDS)
def test_marks_and_io_share_one_file(language, mode, build, data, traces, preload, library):
    flags, compiler = BUILDS[language]
    env = {"DFTRACER_ENABLE": 1, "DFTRACER_LIBRARY": library} if mode == "api" else preload
    run(
        [build("marks.c", *flags, compiler=compiler), *([] if mode == "preload" else [traces / "t"])], cwd=data, env=env
    )
    trace = Trace(traces)
    assert len(trace.files) == len(trace.named("start")) == len(trace.named("end")) == 1
    assert trace.totals(data) == {"bytes_read": 0, "bytes_written": 10}
    assert [event["args"]["epoch"] for event in trace.named("epoch")] == [0, 1]
    assert [event["args"]["step"] for event in trace.named("step")] == [7, 7]
    for work, write in zip(trace.named("work"), trace.named("fwrite"), strict=True):
        assert work["args"].items() >= {"rows": 10, "rate": 0.5, "table": "a\nb"}.items()
        assert work["ts"] < write["ts"] < work["ts"] + work["dur"]
    assert trace.values("model") == ['small "one"']
    assert trace.values("rank") == ([] if mode == "preload" else ["3"])


def test_without_the_tracer_the_marks_do_nothing(build, data):
    run([build("marks.c", *BUILDS["c"][0], compiler="cc")], cwd=data)
    assert [path.name for path in data.iterdir()] == ["f"]
