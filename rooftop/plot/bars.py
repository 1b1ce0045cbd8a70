"""Bars against their ceilings as a picture, with its charts side by side."""

import math
import textwrap

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rooftop.common.text import ABSENT, clean, number, percent
from rooftop.plot import figures
from rooftop.plot.figures import INK, MUTED
from rooftop.views.bars import BarChart, Charts, Ink

_COLOURS: dict[Ink, str] = {
    "compute": figures.COMPUTE,
    "memory": figures.MEMORY,
    "interconnect": figures.LINK,
    "power": "#d6336c",
    "clock": "#0e8f9c",
}
_WIDTH = 0.68  # of a bar, where bars stand 1 apart
_LEAST_PLACES = 2  # for bars in a chart, so that a lone one is not as wide as the slide
_MOST_LEVEL, _MOST_NAMED = 9, 40  # bars in a picture; over these, words stand on end, and then only some are named
_CHARACTERS_ACROSS, _LONGEST_UPRIGHT = 96, 16
_TEXT_HEIGHT = 0.145  # as a share of the tallest bar, for a figure with a line under it


def _write(axes: Axes, words: str, place: tuple[float, float], rise: float, colour: str, size: float = 13) -> None:
    weight = "bold" if size > 13 else "normal"
    axes.annotate(
        words, place, (0, rise), textcoords="offset points", ha="center", va="bottom",
        color=colour, size=size, weight=weight, zorder=5,
    )  # fmt: skip


def _write_figures(axes: Axes, chart: BarChart) -> None:
    """A bar's own figure goes inside it where there is room, so that it is not taken for the ceiling's."""
    least, ceilings = _TEXT_HEIGHT * chart.top, {bar.ceiling for bar in chart.bars}
    # White digits that overhung their bar would vanish, and leave another number.
    bar_points = axes.get_position().width * figures.SLIDE_POINTS * _WIDTH / (max(_LEAST_PLACES, len(chart.bars)) + 0.1)
    size = min(22, bar_points / (0.72 * max(len(number(bar.value)) for bar in chart.bars)))
    for x, bar in enumerate(chart.bars):
        value, ceiling = bar.value or 0, bar.ceiling or 0
        figure = ABSENT if bar.value is None else number(value)
        if value >= least:
            _write(axes, figure, (x, value), -30, "white", size)
            _write(axes, percent(value / ceiling) if ceiling else "", (x, value), -48, "white")
        elif ceiling - value >= least or not ceiling:
            _write(axes, figure, (x, value), 5, INK, size)
        else:
            _write(axes, figure, (x, max(value, ceiling)), 22, INK, size)
        if ceiling and len(ceilings) > 1:
            words = f"{chart.ceiling_name} {number(ceiling)}"
            _write(axes, words, (x, max(value, ceiling)), 5, MUTED, min(13, bar_points / _WIDTH / (0.62 * len(words))))
    if len(ceilings) == 1 and (shared := chart.bars[0].ceiling):
        _write(axes, f"{chart.ceiling_name} {number(shared)}", ((len(chart.bars) - 1) / 2, chart.top), 5, MUTED)


def _name_bars(axes: Axes, chart: BarChart, all_bars: int) -> None:
    places, labels = range(len(chart.bars)), [clean(bar.label) for bar in chart.bars]
    axes.tick_params(axis="x", length=0, pad=8, labelcolor=INK)
    if all_bars > _MOST_LEVEL:
        step = math.ceil(all_bars / _MOST_NAMED)
        axes.set_xticks(places[::step], [each[-_LONGEST_UPRIGHT:] for each in labels[::step]], rotation=90)
        return
    width = _CHARACTERS_ACROSS // all_bars
    labels = [textwrap.fill(each, width, max_lines=2, placeholder="…") for each in labels]
    axes.set_xticks(places, labels, size=15)
    for x, (bar, label) in enumerate(zip(chart.bars, labels, strict=True)):
        if len(bar.note) <= width - 4:
            _write(axes, bar.note, (x, 0), -44 - 17 * label.count("\n"), MUTED)


def _draw_chart(axes: Axes, chart: BarChart, all_bars: int) -> None:
    figures.tidy(axes)
    axes.grid(visible=False)
    axes.locator_params(axis="y", nbins=5)
    for x, bar in enumerate(chart.bars):
        if bar.ceiling:
            axes.bar(x, bar.ceiling, _WIDTH, color=figures.GRID)
            axes.hlines(bar.ceiling, x - _WIDTH / 2, x + _WIDTH / 2, color=INK, linewidth=2, zorder=4)
    values, colours = [bar.value or 0 for bar in chart.bars], [_COLOURS[bar.ink] for bar in chart.bars]
    drawn = axes.bar(range(len(values)), values, _WIDTH, color=colours)
    if all_bars <= _MOST_LEVEL:
        _write_figures(axes, chart)
    elif all_bars <= _MOST_NAMED:
        axes.bar_label(drawn, [number(bar.value) for bar in chart.bars], padding=4, color=INK, rotation=90, zorder=5)
    _name_bars(axes, chart, all_bars)
    spare = max(0, _LEAST_PLACES - len(chart.bars)) / 2
    axes.set(xlim=(-0.55 - spare, len(chart.bars) - 0.45 + spare), ylim=(0, 1.1 * chart.top))
    axes.set_title(clean(f"{chart.title}, {chart.unit}"), loc="left", color=INK, size=16, pad=10)


def bars_figure(charts: Charts, title: str, subtitle: str) -> Figure:
    figure, all_bars = figures.titled(title, subtitle), sum(len(each.bars) for each in charts)
    grid = {
        "left": 0.085,
        "right": 0.97,
        "top": 0.79,
        "bottom": 0.13 if all_bars <= _MOST_LEVEL else 0.24,
        "wspace": 0.26,
    }
    widths = [max(_LEAST_PLACES, len(chart.bars)) for chart in charts]
    row = figure.subplots(1, len(charts), width_ratios=widths, squeeze=False, gridspec_kw=grid)[0]
    for axes, chart in zip(row, charts, strict=True):
        _draw_chart(axes, chart, all_bars)
    return figure
