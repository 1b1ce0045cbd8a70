"""What goes in the picture's empty corners: the headline rate, and a key to numbered operators."""

from collections.abc import Sequence

from rooftop.common import text
from rooftop.tui.drawing.canvas import Span, cell_width, wrap
from rooftop.tui.drawing.digits import sizes_of
from rooftop.tui.panels.roofline.plot import Plot
from rooftop.views.scene import Headline, Mark

_KEY_NAME_WIDTH, _LEAST_NAME_WIDTH = 32, 6
_REGION_NAME_ROWS = 2
_INVITATION_WIDTH, _LEAST_INVITATION_WIDTH = 24, 10


def _put_if_free(plot: Plot, x: int, top: int, rows: list[Span]) -> bool:
    if not all(plot.is_free(x, y, cell_width(line)) for y, (line, _) in enumerate(rows, top)):
        return False
    for y, (line, style) in enumerate(rows, top):
        plot.put(x, y, line, style)
    return True


def _put_above_slope(plot: Plot, rows: list[Span]) -> bool:
    return _put_if_free(plot, plot.area.x, plot.area.y + 1, [(f" {line} ", style) for line, style in rows])


def _put_under_flat_roof(plot: Plot, rows: list[Span]) -> bool:
    width = max(cell_width(line) for line, _ in rows) + 2
    top = plot.floor - _REGION_NAME_ROWS - len(rows)
    boxed = [(f" {line}".ljust(width), style) for line, style in rows]
    return top > plot.roof_row + 2 and _put_if_free(plot, plot.right - width, top, boxed)


def draw_headline(plot: Plot, headline: Headline, may_go_under: bool) -> None:
    """It is as large as leaves the roof and the dots clear."""
    captions = [[f"{headline.unit}, {headline.subject}"], [headline.unit, headline.subject]]
    *digits, plain = sizes_of(headline.number, plot.canvas.ascii_only)
    choices = [(_put_above_slope, lines) for lines in digits]
    if may_go_under:
        choices += [(_put_under_flat_roof, lines) for lines in digits[-1:]]
    for put, lines in [*choices, (_put_above_slope, plain)]:
        for caption in captions if headline.subject else [[headline.unit]]:
            if put(plot, [*((line, "dot") for line in lines), *((line, "strong") for line in caption)]):
                return


def draw_invitation(plot: Plot, words: str) -> None:
    """It goes above the slope, in as few rows as leave the roof clear, or else in the middle, over the tint."""
    for width in range(min(plot.area.width - 2, _INVITATION_WIDTH), _LEAST_INVITATION_WIDTH, -2):
        if _put_above_slope(plot, [(line, "key") for line in wrap(words, width)]):
            return
    lines = wrap(words, plot.area.width // 2)
    width = max(map(len, lines))
    for y, line in enumerate(lines, max(plot.roof_row + 1, plot.floor - len(lines) - _REGION_NAME_ROWS)):
        plot.put(plot.right - width - 2, y, f" {line:{width}} ", "key")


def draw_key(plot: Plot, operators: Sequence[Mark], styles: Sequence[str]) -> int:
    """Above the slope, a row for each as far as there is room. Returns how many it listed."""
    x, letter_width = plot.area.x + 1, max((len(mark.letter) for mark in operators), default=0)
    top = plot.area.y + 1
    while top < plot.floor and plot.free_after(plot.area.x, top) == 0:  # under the headline
        top += 1
    widest = min(_KEY_NAME_WIDTH, max((cell_width(mark.label) for mark in operators), default=0))
    for listed, (mark, style) in enumerate(zip(operators, styles, strict=True)):
        y, share = top + listed, f" {text.percent(mark.share):>4} "
        lead = letter_width + len(share)
        room = min(plot.free_after(x, y) - lead - 1, widest)
        if room < min(cell_width(mark.label), _LEAST_NAME_WIDTH):
            return listed
        plot.put(x, y, " " * (lead + room + 1), "")
        spans = [(mark.letter.rjust(letter_width), style), (share, "muted"), (mark.label, "")]
        plot.canvas.spans(x, y, spans, lead + room)
    return len(operators)
