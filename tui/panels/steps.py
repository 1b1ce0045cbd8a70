"""A profile's step, the chart of its time, and the job's lines."""

from collections.abc import Sequence

from rooftop.common.text import duration
from rooftop.tui.drawing.canvas import Box, Canvas
from rooftop.tui.panels.history import Chart, draw_chart
from rooftop.views.profile.cells import step_figures
from rooftop.views.profile.report import Profile
from rooftop.views.profile.steps import LineResult, line_cells, step_sentence

_LONGEST_PLACE = 28
_WAITING = "loader", "generator", "sync", "copy"


def draw_step_line(canvas: Canvas, body: Box, profile: Profile) -> Box:
    """Returns the room under it. Its figures take a second row if they must."""
    assert profile.step
    sentence, figures = step_sentence(profile.step), " · ".join(step_figures(profile))
    fits = len(sentence) + len(figures) + 4 <= body.width
    box, rest = body.cut_top(1 if fits or body.height < 16 else 2)
    canvas.put(box.x + 1, box.y, sentence, "strong", box.width - 2)
    if fits:
        canvas.put(box.x + box.width - 1 - len(figures), box.y, figures, "muted")
    elif box.height > 1:
        canvas.put(box.x + 1, box.y + 1, figures, "muted", box.width - 2)
    return rest


def draw_step_chart(canvas: Canvas, box: Box, seconds: Sequence[float]) -> None:
    inside = canvas.frame(box, [("Step time", "strong")])
    if inside.height < 1 or inside.width < 1:
        return
    shown = seconds[-2 * inside.width :]
    end = canvas.put(inside.x, inside.y, f"latest {duration(shown[-1])}", "strong", inside.width)
    longest = f"longest {duration(max(shown))}"
    if end + len(longest) < inside.x + inside.width:
        canvas.put(inside.x + inside.width - len(longest), inside.y, longest, "muted")
    draw_chart(canvas, inside.cut_top(1)[1], shown, Chart("", "", "good", None, least_top=1.1 * max(shown)))


def draw_lines(canvas: Canvas, box: Box, lines: Sequence[LineResult], scroll: int | None = None) -> int:
    """Returns how many rows it can scroll. With no `scroll`, it is cut to fit."""
    limit = max(0, len(lines) - (box.height - 2))
    title = [("Lines", "strong"), (" · by Python's time", "muted")]
    inside = canvas.frame(box, title, right="press l for all" if limit and scroll is None else "")
    shown = lines[min(scroll or 0, limit) :][: inside.height]
    rows = [line_cells(each) for each in shown]
    place_width = min(_LONGEST_PLACE, max((len(row[1]) for row in rows), default=0))
    part_width = max((len(row[2]) for row in rows), default=0)
    for y, (line, (share, place, part, code)) in enumerate(zip(shown, rows, strict=True), inside.y):
        spans = [
            (f"{share:>4}  ", "strong"),
            (f"{place[-place_width:]:{place_width}}  ", ""),
            (f"{part:{part_width}}  ", "warn" if line.waits_in in _WAITING else "muted"),
            (code, "muted"),
        ]
        canvas.spans(inside.x, y, spans, inside.width)
    if not lines:
        canvas.paragraph(
            inside, "No line has been sampled. A saved trace has them if recorded with_stack=True.", "muted"
        )
    return limit
