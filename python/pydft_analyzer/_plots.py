"""The HTML report, and its charts one by one."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

from . import _core
from ._base import Duration, FrameT, StrPath, TraceBase, duration_text
from .errors import UsageError

Output = Literal["size", "count"]


class Figure:
    """A chart, which a notebook shows inline. `svg` is its text."""

    def __init__(self, svg: str, trace: _core.Trace) -> None:
        self.svg, self._trace = svg, trace

    def save(self, output: StrPath) -> Path:
        """Writes the chart as an SVG file, and returns its path."""
        if Path(output).suffix.lower() != ".svg":
            raise UsageError(f"{output}: a chart is saved as SVG, so its name must end in .svg")
        _core.save_plot(self._trace, self.svg, output)
        return Path(output)

    def _repr_svg_(self) -> str:
        return self.svg

    def __repr__(self) -> str:
        return "<Figure: shows in a notebook, or call .save('chart.svg')>"


class Plots(TraceBase[FrameT]):
    """Where `bin` is left out, a width that fits is chosen. A trace without a plot's data raises `MissingDataError`."""

    def report(self, output: StrPath = "report.html") -> Path:
        """Writes one self-contained HTML page about the job, and returns its path.

        >>> trace.report("job.html").name
        'job.html'
        """
        self._core.load()
        self._relay()
        _core.report(self._core, output)
        return Path(output)

    def _plot(
        self, name: str, bin: Duration | None = None, layer: str | None = None, output: Output = "size", count: int = 1
    ) -> Figure:
        if count < 1:
            raise UsageError(f"{count} is not a whole number above 0")
        svg = _core.plot(self._core, name, duration_text(bin), layer, output, count)
        self._relay()
        return Figure(svg, self._core)

    def plot_timeline(self, bin: Duration | None = None) -> Figure:
        """A lane for each process, or each thread if there are few, with what it mostly did in each bin of time."""
        return self._plot("timeline", bin)

    def plot_bandwidth(self, bin: Duration | None = None) -> Figure:
        """Read and write bandwidth over time, with the epochs.

        >>> trace.plot_bandwidth("50us").save("bandwidth.svg").read_text()[:4]
        '<svg'
        """
        return self._plot("bandwidth", bin)

    def plot_heatmap(self, bin: Duration | None = None, *, layer: str | None = None) -> Figure:
        """Bytes by rank and time: the job's, or those through a layer such as `"mpiio"`."""
        return self._plot("heatmap", bin, layer)

    def plot_epochs(self) -> Figure:
        """Each epoch as compute, stall, checkpoint and communication."""
        return self._plot("epochs")

    def plot_flat_profile(self, top: int = 15) -> Figure:
        """The names with the most self time, summed over processes."""
        return self._plot("flat_profile", count=top)

    def plot_time_profile(self, num_bins: int = 50) -> Figure:
        """Each name's self time over time, as in `time_profile`."""
        return self._plot("time_profile", count=num_bins)

    def plot_comm_matrix(self, output: Output = "size") -> Figure:
        """The bytes, or the messages, from each rank to each other."""
        return self._plot("comm_matrix", output=output)

    def plot_message_histogram(self) -> Figure:
        """Messages by size, in powers of two."""
        return self._plot("message_histogram")

    def plot_comm_over_time(self, output: Output = "size", *, bin: Duration | None = None) -> Figure:
        """The bytes, or the messages, sent in each bin of time."""
        return self._plot("comm_over_time", bin, output=output)

    def plot_comm_by_process(self, output: Output = "size") -> Figure:
        """The bytes, or the messages, that each rank sent and received."""
        return self._plot("comm_by_process", output=output)
