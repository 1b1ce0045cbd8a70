"""A log's rows, parsed: times, readings and the texts that tell GPUs apart."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from rooftop.common.errors import UsageError
from rooftop.common.text import clean
from rooftop.logs import cells, columns
from rooftop.logs.base import Log
from rooftop.logs.clock import Clock, NoSeconds, are_elapsed
from rooftop.logs.rows import Reader, Row
from rooftop.state.metrics import METRICS

_SAMPLED_ROWS = 100
_MOST_CLOCKS = 4096


class Entry(NamedTuple):
    row: Row
    t: float | None
    texts: dict[str, str]  # without those that are absent
    figures: dict[str, Any]
    lost: bool
    set_back: float  # the seconds by which its stamp is before that of its GPU's last row


def _throttle_mask(texts: dict[str, str]) -> int | None:
    if "mask" in texts:
        return int(texts["mask"], 16) & 0x7FFFFFFF
    if "decimal_mask" in texts:
        return int(texts["decimal_mask"]) & 0x7FFFFFFF
    flags = {bit: texts[key] for key, bit in columns.FLAG_BITS.items() if key in texts}
    if not flags:
        return None
    return sum(bit for bit, cell in flags.items() if cells.is_raised(cell))


def _stamp(texts: dict[str, str]) -> str | None:
    """None where the log has no column for it."""
    if "time" in texts and not texts.get("timestamp"):
        return f"{texts.get('date', '')} {texts['time']}".strip()
    if "timestamp" not in texts and ":" in texts.get("date", ""):
        return texts["date"]
    return texts.get("timestamp")


def _texts(row: Row) -> dict[str, str]:
    return {column.key: cell for column, cell in row.cells.items() if not column.is_numeric}


def _is_foreign(cell: str, column: columns.Column) -> bool:
    return cell[:1].isalpha() or cells.has_another_unit(cell, column)


def _label(column: columns.Column) -> str:
    return METRICS[column.key].label if column.key in METRICS else "A column"


class _Clocks:
    """One for each GPU, since a log may be sorted by GPU, or have a round's rows out of order."""

    def __init__(self, elapsed_unit: float | None) -> None:
        self._elapsed_unit = elapsed_unit
        self._by_gpu: dict[tuple[str | None, ...], Clock] = {}
        self._latest: dict[str | None, Clock] = {}  # by host

    def of(self, texts: dict[str, str]) -> Clock:
        host = texts.get("host")
        gpu = host, texts.get("index"), texts.get("uuid"), texts.get("identity")
        if host not in self._latest:
            self._by_gpu[gpu] = self._latest[host] = Clock(self._elapsed_unit)
        elif gpu not in self._by_gpu and len(self._by_gpu) < _MOST_CLOCKS:
            self._by_gpu[gpu] = self._latest[host].fork()
        clock = self._latest[host] = self._by_gpu.get(gpu, self._latest[host])
        return clock


class Entries:
    def __init__(self, log: Log, reader: Reader, ignore_stamps: bool) -> None:
        self._log, self._reader, self._ignore_stamps = log, reader, ignore_stamps
        head = list(itertools.islice(reader.rows(), _SAMPLED_ROWS))
        self._elapsed_unit = None if ignore_stamps else self._find_elapsed_unit(head)
        samples: dict[columns.Column, list[str]] = {}
        for row in head:
            for column, cell in row.cells.items():
                if column.is_numeric and not cells.is_absent(cell):
                    samples.setdefault(column, []).append(cell)
        self._foreign = self._find_foreign_columns(samples)
        self._decimal_marks = {column: self._find_decimal_mark(column, each) for column, each in samples.items()}

    def _find_foreign_columns(self, samples: dict[columns.Column, list[str]]) -> set[columns.Column]:
        """A script's "utilization" may be "high", and its "mem" 50 MiB. That is no reason to lose the other columns."""
        foreign = [column for column, sample in samples.items() if all(_is_foreign(cell, column) for cell in sample)]
        if len(foreign) == len(samples):
            return set()
        for column in foreign:
            example = clean(samples[column][0][:40])
            self._log.note(f"{_label(column)} is left out: it has cells such as '{example}'. Check the column's name.")
        return set(foreign)

    def _find_decimal_mark(self, column: columns.Column, sample: list[str]) -> str | None:
        mark = cells.decimal_mark(sample, column)
        if not mark and (cell := next((each for each in sample if cells.is_grouped_by_dots(each, column)), None)):
            self._log.note(f"{_label(column)}: the dot in '{clean(cell[:40])}' is taken to mark thousands.")
        return mark

    def _find_elapsed_unit(self, head: list[Row]) -> float | None:
        """In seconds, where the times are counted from the start."""
        if not are_elapsed([_stamp(_texts(row)) or "" for row in head]):
            return None
        units = {column.key: column.scale for column in head[0].cells}
        unit = units.get("timestamp") or units.get("time", 1)
        self._log.note(f"The times are plain numbers, taken as steps of {unit:g} s. If they are not, give --interval.")
        return unit

    def _parse(self, row: Row, clocks: _Clocks) -> Entry:
        texts = _texts(row)
        stamp = None if self._ignore_stamps else _stamp(texts)
        texts = {key: cell for key, cell in texts.items() if not cells.is_absent(cell)}
        figures: dict[str, Any] = {"throttle": _throttle_mask(texts)}
        for column, cell in row.cells.items():
            if column.is_numeric and column not in self._foreign:
                figures[column.key] = value = cells.number(cell, column, self._decimal_marks.get(column))
                if value is None and column.key in METRICS and not cells.is_absent(cell):
                    self._log.note(f"{_label(column)}: impossible readings are left out. Check its name and unit.")
        if (share := texts.get("flag:power_cap", "")).isdecimal() and 1 < int(share) < 100:
            self._log.note("If a row shows a power violation (pviol), its whole interval counts as throttled.")
        if "pstate" in texts:
            figures["pstate"] = cells.performance_state(texts["pstate"])
        lost = any("gpu is lost" in cell.lower() for cell in row.cells.values())
        if stamp is None:
            return Entry(row, None, texts, figures, lost, 0)
        clock = clocks.of(texts)
        return Entry(row, clock.read(stamp), texts, figures, lost, clock.set_back)

    def __iter__(self) -> Iterator[Entry]:
        clocks = _Clocks(self._elapsed_unit)
        for row in self._reader.rows():
            try:
                yield self._parse(row, clocks)
            except (ValueError, OverflowError) as error:
                self._log.skip(str(error), row.line)
            except NoSeconds:
                raise UsageError(
                    f"The timestamps in {self._log.path} have no seconds; a spreadsheet drops them when it saves. "
                    "Use the original log, or give the time between samples with --interval."
                ) from None
