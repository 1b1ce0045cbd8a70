"""The table of the settings that were tried, and its picture in the terminal. A sweep and a replay share them."""

import os
import shutil
import textwrap
from collections.abc import Sequence

from rooftop.cli import output, tables
from rooftop.tui.drawing.canvas import Canvas
from rooftop.tui.drawing.paint import Painter, palette
from rooftop.tui.panels.bar_charts import draw_charts, rows_needed
from rooftop.tui.panels.roofline import draw_roofline
from rooftop.views.pictures import Picture
from rooftop.views.results import DeviceResult, RunResult
from rooftop.views.scene import Scene
from rooftop.views.tried import Comparison, places_of, value_of

_ROOFLINE_ROWS = 20


def _values(run: RunResult, keys: Sequence[str]) -> list[str]:
    return [value_of(key, run.params[key]) if key in run.params else "-" for key in keys]


def _name(run: RunResult, keys: Sequence[str]) -> str:
    known = [key for key in keys if key in run.params]
    return " ".join(map("=".join, zip(known, _values(run, known), strict=True))) or run.workload


def _table(comparison: Comparison) -> list[str]:
    runs, keys = [each.result for each in comparison.settings], list(comparison.keys)
    by_device = not keys or any(len(run.results) > 1 for run in runs)
    rows: list[tuple[list[str], DeviceResult | None]] = []
    for run in runs:
        values = _values(run, keys)
        rows += [([*values, each.title] if by_device else values, each) for each in run.results]
        if not run.results and keys and run.params:
            rows.append(([*values, ""] if by_device else values, None))
    return tables.result_table([*keys, "device"] if by_device else keys, rows)


def _notes(comparison: Comparison) -> list[str]:
    """A note that every setting has is given once."""
    runs = comparison.measured
    names_by_note: dict[str, list[str]] = {}
    for run in runs:
        first = run.results[0]
        for note in first.notes:
            if first.values_wrong or note != first.verification:
                names_by_note.setdefault(note, []).append(_name(run, comparison.keys))
    lines = [runs[0].results[0].summary] if len(runs) == 1 and len(runs[0].results) == 1 else []
    lines += [
        note if len(names) == len(runs) else f"{', '.join(dict.fromkeys(names))}: {note}"
        for note, names in names_by_note.items()
    ]
    lines += tables.shared_lines([result for run in runs for result in run.results])
    return lines + tables.left_out_lines(runs[0].left_out)


def comparison_lines(comparison: Comparison, place: str = "") -> list[str]:
    runs = [each.result for each in comparison.settings]
    failures = [f"{_name(run, comparison.keys)} {run.status}: {run.reason}" for run in runs if run.status != "done"]
    if not (measured := comparison.measured):
        return failures
    first = measured[0].results[0]
    return [
        " ".join([measured[0].workload, *tables.settings_of(comparison.unchanged)]),
        f"on {first.name}" + (f" ({place})" if place else ""),
        "",
        *_table(comparison),
        *failures,
        *_notes(comparison),
    ]


def tried_lines(comparisons: Sequence[Comparison]) -> list[str]:
    """A blank line goes before each comparison."""
    placed = zip(comparisons, places_of(comparisons), strict=True)
    return [line for each, place in placed for line in ("", *comparison_lines(each, place))]


def show_picture(picture: Picture, ascii_only: bool) -> None:
    width, content = max(40, min(100, shutil.get_terminal_size().columns)), picture.content
    if isinstance(content, Scene):
        canvas = Canvas(width, _ROOFLINE_ROWS, ascii_only)
        draw_roofline(canvas, canvas.box, content)
    else:
        canvas = Canvas(width, sum(map(rows_needed, content)), ascii_only)
        draw_charts(canvas, canvas.box, content)
    lines = Painter(palette()).lines(canvas) if os.isatty(1) else canvas.lines()
    output.write("".join(f"{line}\n" for line in ["", *lines]))
    output.show(textwrap.wrap(picture.subtitle, width), ascii_only)
