"""Readings over time, a curve for each device."""

import itertools
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MultipleLocator

from rooftop.common.text import clean, clock
from rooftop.plot import figures
from rooftop.state.metrics import METRICS
from rooftop.views.timeline import Timeline

_LONGEST_LABEL = 128  # characters
_GAP = 3  # times the usual time between two points
_LONG = 600  # seconds; a longer time is shown as a clock would
_TICKS = (120, 300, 600, 1800, 3600, 7200, 21600, 86400, 604800)  # seconds


class Curve(NamedTuple):
    name: str
    points: list[tuple[float, float]]
    flagged: bool
    faults: Sequence[float] = ()  # their times
    colour: str | None = None  # Without one, it is pale among its peers.


class _Span(NamedTuple):
    start: float
    end: float
    name: str


def _spans(phases: list[tuple[float, str]], seconds: float) -> list[_Span]:
    ends = [start for start, _ in phases[1:]] + [seconds]
    return [_Span(start, end, name) for (start, name), end in zip(phases, ends, strict=False)]


def _draw_chart(axes: Axes, heading: str, curves: list[Curve], spans: list[_Span]) -> None:
    figures.tidy(axes)
    for curve in sorted(curves, key=lambda curve: curve.flagged):  # the flagged ones on top
        times, values = zip(*curve.points, strict=True)
        if curve.flagged:
            axes.plot(times, values, color=figures.ALARM, linewidth=1.6, alpha=0.9)
        else:
            axes.plot(
                times, values, color=curve.colour or figures.MEMORY, linewidth=1.6, alpha=1 if curve.colour else 0.5
            )
        if curve.faults:
            heights = [min(curve.points, key=lambda point: abs(point[0] - at))[1] for at in curve.faults]
            axes.plot(curve.faults, heights, "x", color=figures.INK, markersize=9, markeredgewidth=2, zorder=5)
    for span in spans[::2]:
        axes.axvspan(span.start, span.end, color=figures.MUTED, alpha=0.07, linewidth=0)
    highest = max(value for curve in curves for _, value in curve.points)
    axes.set_ylim(0, 1.15 * highest or 1)
    axes.set_ylabel(heading, color=figures.MUTED)


def _label_spans(axes: Axes, spans: list[_Span], seconds: float) -> None:
    for span in spans:
        has_room = span.end - span.start > seconds / 60
        if has_room:
            axes.text(
                (span.start + span.end) / 2,
                1.04,
                span.name,
                transform=axes.get_xaxis_transform(),
                ha="center",
                va="bottom",
                rotation=90,
                size=11,
                color=figures.MUTED,
            )


def _time_label(charts: dict[str, list[Curve]], seconds: float) -> str:
    flagged = dict.fromkeys(curve.name for curves in charts.values() for curve in curves if curve.flagged)
    label = "Time from the start." if seconds > _LONG else "Seconds."
    if any(curve.faults for curves in charts.values() for curve in curves):
        label += " A cross marks a fault."
    return f"{label} In red: {', '.join(flagged)}."[:_LONGEST_LABEL] if flagged else label


def timeline_figure(charts: dict[str, list[Curve]], phases: list[tuple[float, str]], seconds: float) -> Figure:
    """One chart for each heading. `phases` gives the start and name of each. Flagged curves are red, and named."""
    figure = figures.new_figure(height=1.6 + 2 * len(charts))
    figure.set_layout_engine("constrained")
    panels = figure.subplots(len(charts), sharex=True, squeeze=False)[:, 0]
    spans = _spans(phases, seconds)
    for axes, (heading, curves) in zip(panels, charts.items(), strict=True):
        _draw_chart(axes, heading, curves, spans)
    _label_spans(panels[0], spans, seconds)
    panels[-1].set_xlabel(_time_label(charts, seconds), color=figures.MUTED)
    if seconds > _LONG:
        tick = next((each for each in _TICKS if seconds <= 10 * each), seconds / 10)
        panels[-1].xaxis.set_major_locator(MultipleLocator(tick))
        panels[-1].xaxis.set_major_formatter(FuncFormatter(lambda value, _: clock(value)))
    panels[-1].set_xlim(0, seconds)
    return figure


def _with_gaps(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """A point with no value breaks the line where readings are missing."""
    usual = statistics.median(after[0] - before[0] for before, after in itertools.pairwise(points))
    broken = points[:1]
    for before, after in itertools.pairwise(points):
        if after[0] - before[0] > _GAP * usual:
            broken.append((before[0], math.nan))
        broken.append(after)
    return broken


def recording_figure(timeline: Timeline, title: str, subtitle: str, seconds: float) -> Figure | None:
    """Returns None if no reading was taken twice. Devices get a colour each, where there are colours enough."""
    devices = list(dict.fromkeys(device for by_device in timeline.readings.values() for device in by_device))
    colours = dict(zip(devices, figures.COLOURS, strict=False)) if len(devices) <= len(figures.COLOURS) else {}
    charts = {}
    for key, by_device in timeline.readings.items():
        curves = [
            Curve(device.full_title, _with_gaps(points), flagged=False, colour=colours.get(device))
            for device, series in by_device.items()
            if len(points := series.points) > 1
        ]
        if curves:
            charts[f"{METRICS[key].label}, {METRICS[key].unit}"] = curves
    if not charts:
        return None
    figure = timeline_figure(charts, [], seconds)
    figure.suptitle(clean(title), size=figures.title_size(title), weight="bold", color=figures.INK)
    figure.align_ylabels()
    figure.axes[0].set_title(subtitle, size=10, color=figures.MUTED)
    if len(colours) > 1:
        lines = [Line2D([], [], color=colour, label=clean(device.full_title)) for device, colour in colours.items()]
        figure.legend(handles=lines, loc="outside lower center", ncols=5, frameon=False)
    return figure
