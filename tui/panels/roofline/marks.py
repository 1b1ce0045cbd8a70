"""The dots, the trail that joins them, the gap from the large dot up to the roof, and their labels."""

import functools
import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

from rooftop.tui.drawing.canvas import Box, cell_width
from rooftop.tui.drawing.pixels import Pixel, cells_of, disc, line
from rooftop.tui.panels.roofline.corner import draw_key
from rooftop.tui.panels.roofline.plot import Cell, Plot, around, label_width
from rooftop.views.merging import is_numbered_gpu, merged
from rooftop.views.scene import Kind, Mark, Place, Scene


class Look(NamedTuple):
    glyph: str
    style: str
    letter_style: str
    label_style: str


_LOOKS: dict[Kind, Look] = {
    "counted": Look("●", "dot", "dot_solid", "dot"),
    "estimated": Look("○", "dot", "dot_solid", "dot"),
    "visited": Look("●", "strong", "dot_solid", ""),
    "pinned": Look("◆", "strong", "brand", ""),
    "predicted": Look("+", "strong", "chosen", "muted"),
    "straggler": Look("▼", "warn", "alarm", "warn"),
    "operator": Look("●", "strong", "chosen", ""),
}
_ROOMY = 56  # columns
_MERGE_COLUMNS, _MERGE_ROWS = 3, 0.8
_DISC_SHARE, _WIDE_SHARE, _SOLID_SHARE = 0.25, 0.1, 0.03  # of the time, from which an operator is drawn so
# So that operators that touch can be told apart. Each is an ink, and the same in reverse video.
_OPERATOR_STYLES = (("interconnect", "interconnect_solid"), ("key", "brand"), ("power", "power_solid"), ("", "chosen"))
_ASCII_DISCS = {False: ("/@@\\", "\\@@/"), True: ("/''\\", "\\../")}  # by whether it is hollow


class Drawn(NamedTuple):
    mark: Mark
    box: Box
    style: str


def _are_close(plot: Plot, one: Mark, other: Mark) -> bool:
    across, down = plot.x(one.intensity) - plot.x(other.intensity), plot.y(one.tflops) - plot.y(other.tflops)
    return abs(across) < _MERGE_COLUMNS and abs(down) < _MERGE_ROWS


def _draw_disc(plot: Plot, place: Place, radius: float, style: str, hollow: bool = False) -> Box:
    x, y = plot.pixel(place)
    centre = x, y + 1  # a shade low rather than high, so that it seems to be over the roof only when it is
    if plot.canvas.ascii_only:
        left, top = (x - 3) // 2, y // 2
        rows = enumerate(_ASCII_DISCS[hollow], top)
        return plot.draw({(at, row): glyph for row, glyphs in rows for at, glyph in enumerate(glyphs, left)}, style)
    if hollow:
        plot.draw(dict.fromkeys(cells_of(disc(centre, radius)), " "), style)
    return plot.draw(cells_of(disc(centre, radius, hollow)), style)


@functools.lru_cache(maxsize=16)
def _nudges(length: int) -> list[Cell]:
    """The nearest first, and down or right before up or left, which may cross the roof."""
    nudges = [(across, down) for down in range(-1, 4) for across in range(-length - 3, length + 4)]
    return sorted(nudges, key=lambda each: (abs(each[0]) + 1.9 * abs(each[1]) + 9 * (each[1] < 0), -each[0]))


def _draw_letter(plot: Plot, mark: Mark, style: str, lettered: set[Cell]) -> Drawn:
    """At its place, or as near to it as it can be without hiding another's letter."""
    letter, share = mark.letter, 1 if mark.share is None else mark.share
    if share >= _WIDE_SHARE:
        letter = f"[{letter}]" if plot.canvas.ascii_only else f" {letter} "
    middle, row = plot.cell(mark.place)
    length = cell_width(letter)
    first = max(plot.area.x, min(middle - length // 2, plot.right - length))
    for across, down in _nudges(length):
        x, y = first + across, row + down
        cells = {(at, y) for at in range(x, x + length)}
        if plot.holds(x, y, length) and not cells & lettered:
            plot.put(x, y, letter, style)
            lettered |= cells | {(x - 1, y), (x + length, y)}
            return Drawn(mark, Box(x, y, length, 1), style)
    return Drawn(mark, Box(first, row, length, 1), style)


def _draw_glyph(plot: Plot, mark: Mark) -> Drawn:
    x, y = plot.cell(mark.place)
    plot.put(x, y, _LOOKS[mark.kind].glyph, _LOOKS[mark.kind].style)
    return Drawn(mark, Box(x, y, 1, 1), _LOOKS[mark.kind].style)


def _large_radius(plot: Plot) -> float:
    if plot.area.height < 7:
        return 1.3
    return 2.0 if plot.area.height < 21 else 3.0


def _under_the_roof(plot: Plot, pixels: Iterable[Pixel]) -> list[Pixel]:
    """A cell has one colour, so where a line would share one with the roof, it passes just under it."""
    return [(x, y) if plot.is_free(x // 2, y // 2) else (x, y // 2 * 2 + 2) for x, y in pixels]


def _draw_trail(plot: Plot, scene: Scene) -> None:
    live = [mark.place for mark in scene.marks if mark.kind == "counted"]
    pixels: list[Pixel] = []
    for start, end in scene.trail:
        if scene.gliding and end in live:
            end = scene.gliding
        ends = plot.cell(start), plot.cell(end)
        pixels += [(x, y) for x, y in line(plot.pixel(start), plot.pixel(end)) if (x // 2, y // 2) not in ends]
    cells = cells_of(_under_the_roof(plot, pixels), "***" if plot.canvas.ascii_only else None)
    plot.draw({cell: glyph for cell, glyph in cells.items() if plot.is_free(*cell)}, "good")


def _draw_tail(plot: Plot, mark: Mark) -> None:
    """A tail runs down from an upper bound, beside the roof's slope, and ends in an arrowhead."""
    pixels = _under_the_roof(plot, line(plot.pixel(mark.place), plot.pixel(mark.tail)))
    cells = cells_of(pixels, "..." if plot.canvas.ascii_only else None)
    cells[pixels[-1][0] // 2, pixels[-1][1] // 2] = "<" if plot.canvas.ascii_only else "◂"
    plot.draw({cell: glyph for cell, glyph in cells.items() if plot.is_free(*cell)}, "dot")


def _draw_gap(plot: Plot, mark: Mark, dot: Box) -> Box | None:
    """An arrow from the dot up to its own roof, if there are rows between them."""
    x = plot.cell(mark.place)[0]
    roof_y = math.ceil(plot.y(mark.roof.attainable(mark.intensity) or mark.tflops) - 0.25)
    rows = [y for y in range(roof_y, dot.y) if plot.is_free(x, y)]
    for y in rows:
        plot.put(x, y, "▲" if y == rows[0] else "│", "strong")
    return Box(x, rows[0], 1, rows[-1] - rows[0] + 1) if rows else None


def _is_beside(dot: Box, x: int, y: int, length: int) -> bool:
    return dot.y <= y < dot.y + dot.height and x - 2 < dot.x + dot.width and dot.x < x + length + 2


def _name(plot: Plot, drawn: Drawn, dots: list[Drawn], reach: int) -> None:
    """Never where it would seem to be another dot's. Without its aside in brackets, if it has no room otherwise."""
    mark, others = drawn.mark, [each.box for each in dots if each is not drawn]
    for words in dict.fromkeys((mark.caption, mark.caption.partition(" (")[0])) if mark.caption else ():
        length = label_width(words)
        places = (
            (x, y)
            for x, y in around(drawn.box, length, reach)
            if _is_beside(drawn.box, x, y, length) or not any(_is_beside(box, x, y, length) for box in others)
        )
        if plot.label(words, _LOOKS[mark.kind].label_style, places):
            return


def _name_gap(plot: Plot, dot: Drawn, gap: Box | None) -> None:
    if words := dot.mark.share_of_roof():
        length = label_width(words)
        beside_gap = around(gap, length, 0) if gap else ()
        plot.label(words, "dot", itertools.chain(beside_gap, around(dot.box, length, 3)))


def draw_dots(plot: Plot, scene: Scene) -> list[Drawn]:
    large, operators = scene.large_mark, scene.numbered_operators()
    _draw_trail(plot, scene)
    others = [mark for mark in scene.marks if mark is not large and mark.kind != "operator"]
    if scene.gliding:  # the GPUs of one run travel together
        others = [mark._replace(**scene.gliding._asdict()) if mark.kind == "counted" else mark for mark in others]
    others = merged(others, functools.partial(_are_close, plot))
    for mark in (large, *others):
        if mark and mark.at_most:
            _draw_tail(plot, mark)
    drawn = []
    if large:
        place = scene.gliding or large.place
        box = _draw_disc(plot, place, _large_radius(plot), "dot", hollow=large.kind == "estimated")
        drawn.append(Drawn(large, box, "dot"))
    # A letter gives way downwards, so the faster stays on top. In lock step a straggler's rate is its siblings'.
    others.sort(key=lambda mark: (mark.kind == "straggler", -mark.tflops))
    styled = [(mark, _LOOKS[mark.kind].letter_style) for mark in others if mark.letter]
    for mark, (ink, solid) in zip(operators, itertools.cycle(_OPERATOR_STYLES)):
        share = mark.share or 0
        if share >= _DISC_SHARE and plot.area.height >= 16:
            _draw_disc(plot, mark.place, 2.0, ink)
        styled.append((mark, solid if share >= _SOLID_SHARE else "strong"))
    drawn += [_draw_glyph(plot, mark) for mark in others if not mark.letter]
    lettered: set[Cell] = set()
    return drawn + [_draw_letter(plot, mark, style, lettered) for mark, style in styled]


def name_dots(plot: Plot, scene: Scene, dots: list[Drawn]) -> None:
    """The most telling first, since a label with no room is left out."""
    operators = [each for each in dots if each.mark.kind == "operator" and each.mark.label]
    listed = draw_key(plot, [each.mark for each in operators], [each.style for each in operators])
    counted = [each for each in dots if each.mark.kind == "counted"]
    main = dots[0] if scene.large_mark else counted[0] if len(counted) == 1 else None
    if main and scene.gliding:
        _name(plot, main, dots, reach=1)
    elif main:
        gap = _draw_gap(plot, main.mark, main.box)
        _name(plot, main, dots, reach=3)
        _name_gap(plot, main, gap)
    others = [each for each in dots if each is not main and each.mark.kind != "operator"]
    for each in sorted(others, key=lambda each: each.mark.kind not in ("straggler", "counted")):
        has_card = each.mark.letter and not is_numbered_gpu(each.mark)  # which names it, if there is no room here
        _name(plot, each, dots, reach=2 if not has_card else 1 if plot.area.width >= _ROOMY else 0)
    for each in operators[listed:]:
        _name(plot, each, dots, reach=0)
