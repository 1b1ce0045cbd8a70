"""A report for the terminal."""

import math
import textwrap

from rooftop.check.reports import brief, inventory, layout, matrix, soak
from rooftop.check.reports.layout import FigureRow, Item
from rooftop.check.results import Report
from rooftop.common import text
from rooftop.views.line import Line

_MOST_ROWS = 8
_MOST_NODES = 16
_MOST_UNREAD = 6
_INDENT = 8
_BARS = "▁▂▃▄▅▆▇█"
_HEAT = ((0.9, "good"), (0.6, "compute"), (0, "error"))  # green, amber and red, from this share of the fastest
LEVELS = {"fail": "error", "warn": "warn", layout.NOT_RUN: "warn", "unknown": "warn", "pass": "good"}


def _wrapped(label: str, words: str, width: int, level: str = "info") -> list[Line]:
    first = label.ljust(_INDENT)
    lines = textwrap.wrap(text.clean(words), max(30, width), initial_indent=first, subsequent_indent=" " * len(first))
    return [Line(line, level) for line in lines]


def _slowest(rows: list[FigureRow]) -> list[FigureRow]:
    """By the first rate, and in their own order. A missing rate counts as the slowest."""
    by_speed = sorted(rows, key=lambda row: row.rates[0] or 0)
    return [row for row in rows if row in by_speed[:_MOST_ROWS]]


def _row_level(row: FigureRow) -> str:
    return next((LEVELS[each] for each in ("fail", "unknown", "warn") if each in (*row.statuses, row.verdict)), "info")


def _left_out(count: int) -> list[Line]:
    return [Line(f"{text.and_more(count)}: use --report to list them all", "muted")] if count > 0 else []


def _figure_lines(report: Report, width: int, height: float) -> list[Line]:
    table = layout.figure_table(report)
    if table is None:
        return []
    shown = table.rows
    if len(report.nodes) > _MOST_NODES and height < math.inf:
        shown = shown[: _MOST_NODES - 1]  # the worst already come first
    elif len(report.nodes) < 2 and len(shown) > _MOST_ROWS + 1:  # the line that counts the rest takes a row too
        shown = _slowest(shown)
    names = ["", *(column.name for column in table.columns)]
    units = ["", *(column.unit for column in table.columns)]
    headings = [names, units] if any(names) else [units]
    figures = [*headings, *(row.cells for row in shown)]
    rows = figures + table.reference_rows
    if max(map(len, text.table(rows, "<>", 1))) > width:
        ends = table.healthy_row("healthy", [0]), table.healthy_row("  up to", [1])
        rows = figures + [row for row in (*ends, table.advertised_row) if row]
    gap = 1 if max(map(len, text.table(rows, "<>"))) > width else 2
    levels = ["info"] * len(headings) + [_row_level(row) for row in shown] + ["muted"] * (len(rows) - len(figures))
    lines = [Line(line, level) for line, level in zip(text.table(rows, "<>", gap), levels, strict=True)]
    notes = [line for note in layout.figure_notes(report) for line in textwrap.wrap(text.clean(note), max(30, width))]
    if len(kinds := inventory.variants(report).get("Devices", [])) > 1:  # or their rates would seem comparable
        notes += [f"  {kind.value} on {kind.nodes}" for kind in kinds]
    lines += [Line(line, "muted") for line in notes] + _left_out(len(table.rows) - len(shown))
    return [*lines, Line("")]


def _finding_lines(item: Item, width: int) -> list[Line]:
    words = f"{item.where} {item.checks}: {item.message}".strip()
    if not item.is_problem:
        label = "n/a" if item.status == "skipped" else item.status
        return _wrapped(label, f"{words} {item.remedy}", width, "muted")
    lines = _wrapped(item.status.upper(), words, width, LEVELS[item.status])
    return lines + _wrapped(" " * _INDENT + "→ ", item.remedy, width)


def _heat(cell: matrix.Cell, width: int) -> tuple[str, str]:
    """Its share of the fastest shows as a colour, and as a bar where there is no colour."""
    if cell.share is None:
        return " " * (width + 3), "info"
    level = next(level for least, level in _HEAT if cell.share >= least)
    return f" {cell.text:>{width}} {_BARS[round(cell.share * (len(_BARS) - 1))]}", level


def _matrix_lines(node: Report, width: int) -> list[Line]:
    """Columns that do not fit follow in another block."""
    copies = matrix.peer_matrix(node)
    if copies is None:
        return []
    digits = max(len(cell.text) for row in copies.cells for cell in row)
    labels = [f"GPU {gpu}" for gpu in copies.gpus]
    indent = max(map(len, labels)) + 1
    blocks = math.ceil(len(labels) / max(1, (width - indent) // (digits + 3)))
    columns = math.ceil(len(labels) / blocks)
    lines = [Line(""), Line(matrix.HEADING)]
    for first in range(0, len(labels), columns):
        block = slice(first, first + columns)
        lines.append(Line(" " * indent + "".join(f" {gpu:>{digits}}  " for gpu in copies.gpus[block]).rstrip()))
        for label, cells in zip(labels, copies.cells, strict=True):
            parts = ((label.ljust(indent), "info"), *(_heat(cell, digits) for cell in cells[block]))
            lines.append(Line("".join(words for words, _ in parts), parts=parts))
    return [*lines, Line("")]


def _soak_lines(node: Report) -> list[Line]:
    if not node.soak:
        return []
    rows = soak.strips(node.soak)
    lines = [
        Line(line, "error" if soak.FAULT in row[1] else "info")
        for row, line in zip(rows, text.table(rows, "<") if rows else [], strict=True)
    ]
    legend = [Line(f"  {soak.legend(node.soak)}", "muted")] if rows else []
    return [Line(""), Line(soak.heading(node.soak)), *lines, *legend, Line("")]


def _summary(report: Report, items: list[Item]) -> str:
    if report.nodes:
        return " ".join(item.message for item in items)
    return ", ".join(dict.fromkeys(item.checks for item in items))


def _provider_lines(report: Report, width: int) -> list[Line]:
    """They have no indent, so that they can be pasted."""
    paragraph = brief.for_provider(report)
    if not paragraph:
        return []
    lines = textwrap.wrap(paragraph, max(30, width), break_on_hyphens=False, break_long_words=False)
    return [Line(f"{brief.PROVIDER_HEADING}:", "muted"), *map(Line, lines), Line("")]


def _verdict_lines(report: Report, width: int, counts_only: bool = False) -> list[Line]:
    items = layout.items(report.findings)
    lines = []
    hints = set()
    for item in items:
        if item.is_problem:
            lines += _finding_lines(item, width)
        elif item.status == "info":
            lines += _finding_lines(item._replace(remedy="") if item.remedy in hints else item, width)
            hints.add(item.remedy)
    skipped = [item for item in items if item.status == "skipped"]
    passed = [item for item in items if item.status == "pass"]
    for label, listed in (("passed", passed), ("n/a", [item for item in skipped if not item.remedy])):
        summary = _summary(report, listed)
        if counts_only and len(summary) > width - _INDENT:
            checks = sum(len(item.checks.split(", ")) for item in listed)
            summary = f"{text.plural(checks, 'check')}: use --report to list them"
        lines += _wrapped(label, summary, width, "muted")
    unread = layout.unread_items(report)
    for item in [item for item in skipped if item.remedy] + unread[:_MOST_UNREAD]:
        lines += _finding_lines(item, width)
    lines += _left_out(len(unread) - _MOST_UNREAD)
    if lines:
        lines.append(Line(""))
    return [*lines, *_provider_lines(report, width), Line(layout.headline(report), LEVELS[report.verdict])]


def terminal_lines(report: Report, width: int, height: float = 24) -> list[Line]:
    """The verdict is the last line, after an empty one. What shows no fault is cut short if it does not fit."""
    if len(report.nodes) == 1:
        report = report.nodes[0].with_findings([finding for finding in report.problems if finding.host is None])
    lines = [Line(" · ".join([layout.title(report), *layout.facts(report)])), Line("")]
    lines += _figure_lines(report, width, height)
    lines += _soak_lines(report)[0 if lines[-1].text else 1 :]
    ending = _verdict_lines(report, width)
    if len(lines + ending) >= height and not report.nodes:
        lines.pop()  # the empty one
        ending = _verdict_lines(report, width, counts_only=True)
    copies = _matrix_lines(report, width)
    if len(lines + copies + ending) < height or any(finding.check == matrix.CHECK for finding in report.problems):
        lines += copies[0 if lines[-1].text else 1 :]
    return lines + ending
