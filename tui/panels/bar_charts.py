"""Bars against their ceilings, each chart in a frame of its own."""

from typing import NamedTuple

from rooftop.common.text import ABSENT, number, percent
from rooftop.roofline import share
from rooftop.tui.drawing.canvas import Box, Canvas, cell_width
from rooftop.views.bars import Bar, BarChart, Charts

_LEAST_BAR_WIDTH = 20  # With less, the share of the ceiling gives up its room.
_SHARE_WIDTH = 6
_SHAPES = (2, 1), (1, 1), (1, 0)  # rows of a bar and rows between bars, the roomiest first


class _Widths(NamedTuple):
    """All charts share them, so that their bars are in line."""

    label: int
    figure: int
    ceiling: int
    share: int


def _ceiling(bar: Bar) -> str:
    return f" of {number(bar.ceiling)}" if bar.ceiling else ""


def _widths(bars: list[Bar], box: Box, absent: str) -> _Widths:
    """A figure gets the room of its ceiling too, so that the bars do not move as figures arrive."""
    figures = [number(each) for bar in bars for each in (bar.value, bar.ceiling) if each is not None]
    widths = _Widths(
        min(max(cell_width(bar.label) for bar in bars), box.width * 2 // 5),
        max(map(len, [absent, *figures])),
        max(len(_ceiling(bar)) for bar in bars),
        _SHARE_WIDTH if any(bar.ceiling for bar in bars) else 0,
    )
    return widths if box.width - 6 - sum(widths) >= _LEAST_BAR_WIDTH else widths._replace(share=0)


def rows_needed(chart: BarChart, shape: tuple[int, int] = _SHAPES[-1]) -> int:
    thickness, gap = shape
    return 2 + len(chart.bars) * (thickness + gap) - gap


def _draw_chart(
    canvas: Canvas, box: Box, chart: BarChart, shape: tuple[int, int], widths: _Widths, absent: str
) -> None:
    legend = f"░ {chart.ceiling_name}" if any(bar.ceiling for bar in chart.bars) else ""
    inside = canvas.frame(box, [(chart.title, "strong"), (f" · {chart.unit}", "muted")], right=legend)
    (thickness, gap), right = shape, inside.x + inside.width
    x, room = inside.x + widths.label + 1, max(0, inside.width - sum(widths) - 2)
    top = inside.y + max(0, box.height - rows_needed(chart, shape)) // 2
    for y, bar in zip(range(top, inside.y + inside.height, thickness + gap), chart.bars, strict=False):
        filled, allowed = (round(room * (each or 0) / chart.top) for each in (bar.value, bar.ceiling))
        allowed = max(allowed, 1) if bar.ceiling else 0
        sliver = "▌" if bar.value and not filled else ""
        for row in range(y, y + thickness):
            canvas.put(x, row, ("█" * filled + sliver).ljust(allowed, "░"), bar.ink, room)
        canvas.put(inside.x, y, bar.label, "", widths.label)
        figure, style = (absent, "muted") if bar.value is None else (number(bar.value), "strong")
        used = share(bar.value, bar.ceiling) if widths.share else None
        figures = [
            (figure.rjust(widths.figure), style),
            (_ceiling(bar).ljust(widths.ceiling), "muted"),
            ("" if used is None else percent(used).rjust(widths.share), bar.ink),
        ]
        canvas.spans(x + room + 1, y, figures, right - x - room - 1)


def draw_charts(canvas: Canvas, box: Box, charts: Charts, absent: str = ABSENT) -> None:
    """They stand one over another. `absent` stands for a figure that is unknown."""
    widths = _widths([bar for chart in charts for bar in chart.bars], box, absent)
    fitting = (shape for shape in _SHAPES if sum(rows_needed(chart, shape) for chart in charts) <= box.height)
    shape = next(fitting, _SHAPES[-1])
    needed = [rows_needed(chart, shape) for chart in charts]
    for at, chart in enumerate(charts):
        place, box = box.cut_top(needed[at] + max(0, box.height - sum(needed[at:])) // (len(charts) - at))
        _draw_chart(canvas, place, chart, shape, widths, absent)
