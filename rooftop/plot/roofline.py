"""A scene as a picture."""

import functools
import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from rooftop.common.text import clean, flops, flops_unit, number, percent
from rooftop.plot import figures
from rooftop.plot.figures import ALARM, COMPUTE, DOT, INK, MEMORY, MUTED
from rooftop.plot.labels import ABOVE, Labeller, Place
from rooftop.views.merging import is_numbered_gpu, merged
from rooftop.views.scene import HEADROOM, Mark, Scene

_SAME_PLACE = 1.15  # as a ratio, on either axis
_WHOLE_TIME_SIZE, _LEAST_NUMBERED_SIZE = 60, 17  # diameters of dots, in points
_KEY_NAME_LENGTH = 24
_FEW_DECADES = 2.5  # on an axis, which then needs ticks between the powers of ten
_MOST_NAMES, _NAMES_OF_MANY = 24, 10
_LEGENDS = {
    "estimated": "Hollow dots are estimates from hardware counters.",
    "predicted": "Crosses are predictions.",
    "operator": "An operator's area is its share of the time.",
}
_MARKERS = {  # shape, face, edge
    "counted": ("o", DOT, "white"),
    "pinned": ("o", DOT, "white"),
    "estimated": ("o", "white", DOT),
    "predicted": ("P", MUTED, "white"),
    "straggler": ("v", ALARM, "white"),
    "visited": ("o", DOT, "white"),
    "operator": ("o", MUTED, "white"),
}


def _outline(axes: Axes, tflops: float, gb_per_s: float) -> list[Place]:
    left, right = axes.get_xlim()
    return [(left, left * gb_per_s / 1000), (tflops * 1000 / gb_per_s, tflops), (right, tflops)]


def _frame(axes: Axes, scene: Scene) -> None:
    limits = scene._replace(fitted=True).axes()
    axes.set(
        xscale="log", yscale="log", xlim=(10**limits.left, 10**limits.right), ylim=(10**limits.bottom, 10**limits.top)
    )
    axes.set_xlabel("Arithmetic intensity (FLOP per byte moved)", color=MUTED)
    unit = flops_unit(10 ** (limits.top - HEADROOM))
    axes.set_ylabel(unit.name, color=MUTED)
    figures.tidy(axes)
    axes.yaxis.set_major_formatter(lambda tflops, _: figures.tick(tflops * unit.scale))
    for axis, span in ((axes.xaxis, limits.right - limits.left), (axes.yaxis, limits.top - limits.bottom)):
        if span < _FEW_DECADES:
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))


def _are_close(one: Mark, other: Mark) -> bool:
    ratios = one.intensity / other.intensity, one.tflops / other.tflops
    return all(1 / _SAME_PLACE < ratio < _SAME_PLACE for ratio in ratios)


def _operator_size(mark: Mark) -> float:
    return max(6, _WHOLE_TIME_SIZE * math.sqrt(mark.share or 0))


def _side_colour(mark: Mark) -> str:
    return MEMORY if mark.roof.side(mark.intensity) == "memory" else COMPUTE


def _number_operators(axes: Axes, labels: Labeller, operators: list[Mark], marks: list[Mark]) -> None:
    """Inside the dot, if that is large enough and no other dot covers its middle."""
    for mark in operators:
        above = [each for each in marks if each is not mark and (each.share or 0) <= (mark.share or 0)]
        if _operator_size(mark) >= _LEAST_NUMBERED_SIZE and not any(_are_close(mark, each) for each in above):
            axes.text(*mark.place, mark.letter, color="white", weight="bold", ha="center", va="center", zorder=7)
        else:
            labels.put(mark.letter, mark.place, _side_colour(mark))


def _draw_key(axes: Axes, operators: list[Mark]) -> None:
    """To the right of the axes."""
    write = functools.partial(axes.text, transform=axes.transAxes, va="top", size=12)
    step = min(0.06, 1 / len(operators))
    for row, mark in enumerate(operators):
        y = 1 - row * step
        write(1.05, y, mark.letter, color=_side_colour(mark), weight="bold", ha="right")
        write(1.125, y, percent(mark.share), color=MUTED, ha="right")
        write(1.14, y, clean(mark.label)[:_KEY_NAME_LENGTH], color=INK)


def _draw_mark(axes: Axes, labels: Labeller, mark: Mark, is_large: bool) -> None:
    shape, face, edge = _MARKERS[mark.kind]
    size = 20.0 if is_large else 13.0
    if mark.share is not None:  # its area shows the share, and its colour the side of the ridge
        size, face = _operator_size(mark), _side_colour(mark)
    axes.plot(*mark.place, shape, mfc=face, mec=edge, mew=1.6, markersize=size, zorder=5 + is_large)
    labels.avoid_dot(mark.place, size)
    if mark.at_most:
        arrow = {"arrowstyle": "-|>", "color": DOT, "linewidth": 1.6, "shrinkA": size / 2}
        axes.annotate("", mark.tail, mark.place, arrowprops=arrow, zorder=5)
        labels.avoid_line([mark.place, mark.tail])
    if is_large and (roof := mark.roof.attainable(mark.intensity)):
        axes.plot([mark.intensity] * 2, [mark.tflops, roof], color=DOT, linewidth=1.6, linestyle=":", zorder=4)
        labels.avoid_line([mark.place, (mark.intensity, roof)])


def _worth_naming(marks: list[Mark]) -> list[Mark]:
    """Of a long sweep, the first, the last and some between: more would hide the dots, and take minutes to place."""
    if len(marks) <= _MOST_NAMES:
        return marks
    kept = {round(step * (len(marks) - 1) / (_NAMES_OF_MANY - 1)) for step in range(_NAMES_OF_MANY)}
    return [mark for at, mark in enumerate(marks) if at in kept or mark.kind != "pinned"]


def _name(mark: Mark, is_large: bool) -> str:
    parts = [mark.caption]
    if is_numbered_gpu(mark):
        parts.insert(0, f"GPU {mark.letter}" if mark.letter[0].isdigit() and not mark.host else mark.letter)
    if is_large:
        parts.append(mark.share_of_roof())
    return ", ".join(filter(None, parts))


def roofline_figure(scene: Scene, title: str, subtitle: str = "") -> Figure:
    roof, kinds = scene.roof, {mark.kind for mark in scene.marks}
    assert roof.tflops and roof.memory_gb_per_s and roof.ridge
    legend = "".join(f" {words}" for kind, words in _LEGENDS.items() if kind in kinds)
    if any(mark.at_most for mark in scene.marks):
        legend += " An arrow marks an upper bound."
    figure, axes = figures.slide(title, f"{subtitle} Roof: {roof.dtype}, {roof.source}.{legend}".lstrip())
    _frame(axes, scene)
    if operators := scene.numbered_operators():
        axes.set_position(axes.get_position().shrunk(0.74, 1).anchored("W", axes.get_position()))
        _draw_key(axes, operators)
    labels, floor = Labeller(axes), axes.get_ylim()[0]

    outline = _outline(axes, roof.tflops, roof.memory_gb_per_s)
    for part, colour in ((outline[:2], MEMORY), (outline[1:], COMPUTE)):
        across, up = zip(*part, strict=True)
        axes.fill_between(across, up, floor, color=colour, alpha=0.07, linewidth=0)
        axes.plot(across, up, color=colour, linewidth=3.2, solid_capstyle="round", zorder=4)
    labels.avoid_line(outline)
    named = []
    for ceiling in scene.all_ceilings():
        line = _outline(axes, ceiling.tflops or roof.tflops, ceiling.memory_gb_per_s or roof.memory_gb_per_s)
        anchor = line[2] if ceiling.tflops else (line[1][0] / 30, line[1][1] / 30)
        if not ceiling.memory_gb_per_s:
            line = [min(outline[1], line[1]), *line[1:]]
        line = line if ceiling.tflops else line[:2]
        axes.plot(*zip(*line, strict=True), color=MUTED, linewidth=1.3, linestyle=(0, (4, 3)))
        labels.avoid_line(line)
        if ceiling.label:
            named.append((ceiling.label, anchor))
    for start, end in scene.trail:
        axes.plot(*zip(start, end, strict=True), color=DOT, linewidth=1.6, zorder=4)
        labels.avoid_line([start, end])
    others = merged((mark for mark in scene.marks if mark.kind != "operator"), _are_close)
    marks = [*operators, *others]
    for mark in marks:
        _draw_mark(axes, labels, mark, is_large=mark is scene.large_mark)

    labels.put(f"{flops(roof.tflops)} peak", outline[2], COMPUTE, (135, -135), leader=False)
    for words, anchor in named:
        labels.put(words, anchor, MUTED, (-135, 135, -45))
    _number_operators(axes, labels, operators, marks)
    for mark in _worth_naming(others):
        if words := _name(mark, is_large=mark is scene.large_mark):
            labels.put(words, mark.place, DOT if mark is scene.large_mark else INK)
    in_view = min(roof.ridge / outline[0][0], roof.tflops / floor)  # the part of the slope, as a ratio
    slope = roof.ridge / in_view**0.45, roof.tflops / in_view**0.45
    labels.put(f"{number(roof.memory_gb_per_s)} GB/s", slope, MEMORY, ABOVE[1:], leader=False)
    labels.put("memory-bound", (roof.ridge, floor), MEMORY, (135, 160), leader=False)
    labels.put("compute-bound", (roof.ridge, floor), COMPUTE, (45, 20), leader=False)
    labels.put(f"ridge: {number(roof.ridge)} FLOP/byte", outline[1], MUTED, (135, *ABOVE))
    return figure
