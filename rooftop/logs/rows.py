"""What the reader of each text format gives: rows of cells, by column."""

import difflib
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from rooftop import events as ev
from rooftop.common.errors import UsageError
from rooftop.common.text import clean, first_few, plural
from rooftop.logs import columns
from rooftop.logs.base import Log
from rooftop.logs.columns import Column

_EXAMPLE = "--columns timestamp,index,utilization.gpu,power.draw"


class Row(NamedTuple):
    line: int
    cells: dict[Column, str]
    after_header: bool = False
    processes: tuple[ev.Process, ...] | None = None


class Reader(Protocol):
    tool: str  # the program that writes the format

    def rows(self) -> Iterator[Row]: ...


def given_names(option: str) -> list[str]:
    """The value of --columns, which may be pasted from the query."""
    return [name.strip() for name in option.removeprefix("--query-gpu=").split(",")]


def _listed(headings: list[str]) -> str:
    return first_few([clean(heading[:40]) for heading in headings], most=12)


def note_unknown(log: Log, headings: list[str]) -> None:
    if not headings:
        return
    log.note(f"Columns that were not understood are left out: {_listed(headings)}. {_fix(headings)}")


def _fix(headings: list[str]) -> str:
    dotted = [name for name in columns.COLUMNS if "." in name]
    for heading in headings[:12]:
        if near := difflib.get_close_matches(columns.plain_name(heading[:40]), dotted, n=1, cutoff=0.85):
            return f"If {clean(heading[:40])} is {near[0]}, name every column with --columns."
    return "If one is a reading that rooftop shows, name every column with --columns."


def require_a_reading(log: Log, layout: dict[Column, int], unknown: list[str]) -> None:
    if any(column.is_numeric for column in layout):
        return
    fix = "Log power.draw, utilization.gpu or the like."
    if unknown:
        fix = f"Not understood: {_listed(unknown)}. Name every column as in --query-gpu, such as {_EXAMPLE}."
    raise UsageError(f"{log.path} has no column that rooftop can show. {fix}")


def no_header(log: Log, count: int, example: str = _EXAMPLE) -> UsageError:
    return UsageError(
        f"{log.path} has no header line to name its {plural(count, 'column')}. Give the names: {example}."
    )


def require_count(log: Log, names: list[str], count: int) -> None:
    if len(names) != count:
        raise UsageError(f"--columns names {len(names)} columns, and {log.path} has {count}. Name each one.")
