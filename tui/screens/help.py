"""The keys, and the roofline in a few lines."""

from rooftop.tui.drawing.canvas import Box, Canvas, Span, wrap
from rooftop.tui.keys import bindings
from rooftop.tui.model.ui import UiState

_ROOFLINE = (
    "The x axis is arithmetic intensity (FLOPs per byte moved), and the y axis is speed. Left of the ridge, memory "
    "cannot feed the cores, so work is memory-bound. Right of it, work is compute-bound. A dot far under the roof "
    "is waiting on something else.",
    "",
)
_MARKS = (
    "● counted from our own work   ○ estimated from hardware counters   ◆ pinned",
    "A numbered dot is the GPU with that number. The line joins the settings that you have tried, "
    "and ▲ is the gap up to the roof.",
)
_PROFILE_MARKS = (
    "A numbered dot is an operator, and its size shows its share of the time. The job's dot is all its counted work "
    "divided by all its time, and ▲ is the gap up to the roof.",
)
_MOUSE = "Click a heading to sort, or a user to filter. The wheel scrolls. Hold Shift to select text."


def _key_rows(title: str, keys: list[tuple[str, str]], across: int) -> list[list[Span]]:
    rows: list[list[Span]] = [[(title, "strong")]]
    for first in range(0, len(keys), across):
        row: list[Span] = []
        for key, words in keys[first : first + across]:
            row += [(f"{key:>8}  ", "key"), (f"{words:27}", "")]
        rows.append(row)
    return rows


def draw_help(canvas: Canvas, body: Box, ui: UiState) -> int:
    """Returns how many rows it can scroll."""
    inside = canvas.frame(body, [("Help", "strong")], right="Esc closes")
    across = max(1, min(3, (inside.width + 2) // 37))
    rows = _key_rows("Keys", bindings.help_entries(ui, ui.screen), across)
    if ui.screen == "dashboard":
        rows.append([("A workload starts on the GPUs in view: all of them, or the one you opened.", "muted")])
    if ui.screen in bindings.WATCHING:
        rows += [[], *_key_rows("In the process list", bindings.help_entries(ui, "details"), across)]
        rows += [[(line, "muted")] for line in wrap(_MOUSE, inside.width)]
    rows += [[], [("Reading the roofline", "strong")]]
    for paragraph in (*_ROOFLINE, *(_PROFILE_MARKS if ui.profile else _MARKS)):
        rows += [[(line, "")] for line in wrap(paragraph, min(inside.width, 90))]
    scroll_limit = max(0, len(rows) - inside.height)
    first = min(ui.overlay_scroll, scroll_limit)
    for y, spans in enumerate(rows[first : first + inside.height], inside.y):
        canvas.spans(inside.x, y, spans, inside.width)
    return scroll_limit
