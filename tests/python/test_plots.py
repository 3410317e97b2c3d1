"""`report` and the plots."""

from xml.etree import ElementTree

import pydft_analyzer as dft
import pytest
from support import ROOT, Log, run

SVG = "{http://www.w3.org/2000/svg}"
MESSAGES = ROOT / "crates/formats/tests/fixtures/otf2"


def words(figure):
    """A figure must be well-formed and have marks."""
    root = ElementTree.fromstring(figure._repr_svg_())
    assert any(path.get("fill") for path in root.iter(f"{SVG}path")) and "NaN" not in figure.svg
    return {text.text for text in root.iter(f"{SVG}text")}


def test_the_report_is_the_commands(trace, folder, tmp_path):
    run("report", folder, "-o", tmp_path / "command.html")
    assert trace.report(tmp_path / "r.html").read_text() == (tmp_path / "command.html").read_text()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("timeline", {"rank 0", "rank 1", "read", "compute", "epoch 1"}),
        ("bandwidth", {"read", "epoch 0", "30 MiB/s"}),
        ("epochs", {"epoch 0", "compute", "stall", "1000 µs"}),
        ("heatmap", {"rank", "0", "1"}),
        ("flat_profile", {"compute", "read", "fetch.iter"}),
        ("time_profile", {"compute", "read", "2 ms"}),
    ],
)
def test_plots_of_a_training_job(trace, name, expected):
    assert expected <= words(getattr(trace, f"plot_{name}")())


@pytest.mark.filterwarnings("ignore::pydft_analyzer.TraceWarning")
@pytest.mark.parametrize("name", ["comm_matrix", "comm_over_time", "comm_by_process", "message_histogram"])
def test_plots_of_messages(trace, name):
    plot = getattr(dft.read(MESSAGES), f"plot_{name}")
    assert any("bytes" in word for word in words(plot()))
    if name != "message_histogram":
        assert any("messages" in word for word in words(plot(output="count")))
    with pytest.raises(dft.MissingDataError, match="needs point-to-point messages"):
        getattr(trace, f"plot_{name}")()


def test_odd_names_stay_text(tmp_path):
    log = Log(1)
    log.event("</text><a>&\x01", "app", 0, 10)
    assert "</text><a>&\ufffd" in words(dft.read(log.save(tmp_path)).plot_flat_profile())


def test_bad_options_are_refused(trace, tmp_path):
    calls = [
        lambda: trace.plot_bandwidth("1ns"),
        lambda: trace.plot_time_profile(0),
        lambda: trace.plot_heatmap(layer="tape"),
        lambda: trace.plot_epochs().save(tmp_path / "epochs.png"),
    ]
    for call in calls:
        with pytest.raises(dft.UsageError):
            call()
    assert list(tmp_path.iterdir()) == []
