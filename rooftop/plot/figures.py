"""The look that all pictures share, and saving them."""

import io
import textwrap
import warnings
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from rooftop.common.files import write_whole
from rooftop.common.text import clean

SLIDE_POINTS = 12.8 * 72  # across
_SUBTITLE_WIDTH = 120  # characters
INK, MUTED, GRID = "#1f2430", "#6b7280", "#e8eaee"
MEMORY, COMPUTE, LINK, DOT, ALARM = "#1f6fd0", "#d97706", "#8b5cf6", "#0f9d6b", "#dc2626"
COLOURS = (MEMORY, COMPUTE, DOT, LINK, ALARM, "#0e7490", "#db2777", "#4d7c0f", "#92400e", INK)

# Outside text must never be read as mathematics, and an SVG keeps its words as text.
matplotlib.rcParams.update({"text.parse_math": False, "svg.fonttype": "none", "font.size": 13})
warnings.filterwarnings("ignore", "Glyph .* missing")


def new_figure(width: float = SLIDE_POINTS / 72, height: float = 7.2) -> Figure:
    figure = Figure((width, height), dpi=150, facecolor="white")
    FigureCanvasAgg(figure)
    return figure


def tick(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:g}"


def tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(MUTED)
    axes.tick_params(which="both", colors=MUTED)
    axes.grid(color=GRID)
    axes.set_axisbelow(True)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: tick(value)))
        axis.set_minor_formatter(NullFormatter())


def title_size(title: str) -> float:
    return min(21, 1250 / max(1, len(title)))


def titled(title: str, subtitle: str) -> Figure:
    """A long title is set smaller and a long subtitle takes two lines, so that they stay on the slide."""
    figure = new_figure()
    title, subtitle = clean(title), clean(subtitle)
    figure.text(0.085, 0.935, title, size=title_size(title), weight="bold", color=INK)
    lines = textwrap.wrap(subtitle, _SUBTITLE_WIDTH, max_lines=2, placeholder="…")
    figure.text(0.085, 0.89, "\n".join(lines), size=12 if lines[1:] else 13, va="center", color=MUTED)
    return figure


def slide(title: str, subtitle: str) -> tuple[Figure, Axes]:
    figure = titled(title, subtitle)
    return figure, figure.add_axes((0.085, 0.11, 0.885, 0.75))


def rendered(figure: Figure, kind: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(
        buffer, format=kind, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")) if kind == "svg" else None
    )
    return buffer.getvalue()


def save(figure: Figure, path: Path) -> None:
    write_whole(path, rendered(figure, path.suffix[1:].lower()))
