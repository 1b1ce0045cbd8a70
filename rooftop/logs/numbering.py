"""Which GPU each row of a log is about, as far as the log states it or its times show it.

A round is one row for each GPU.
"""

import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from rooftop.common.errors import UsageError
from rooftop.logs import cells
from rooftop.logs.base import Log
from rooftop.logs.columns import COLUMNS
from rooftop.logs.entries import Entry

MOST_GPUS = 256
_MOST_UNNAMED_GPUS = 16
_SLOW_GAP = 0.5  # seconds: reading one GPU seldom takes so long
_QUICK_GAP = 0.09  # seconds: rows that come evenly and no faster, as with -lms 100, were timed by a loop

Numbered = Iterator[tuple[int, Entry]]
Numbering = Callable[[Iterable[Entry]], Numbered]


class UnknownGpuCount(UsageError):
    def __init__(self, log: Log, evidence: str) -> None:
        super().__init__(
            f"{log.path} may hold one GPU or several: {evidence}, and no column tells them apart. "
            "Give their number, such as --gpu-count 1. If a column does, name it index or host in --columns."
        )


def _index(entry: Entry) -> int | None:
    return cells.gpu_index(entry.texts.get("index", ""))


def _hardware_id(entry: Entry) -> str | None:
    return entry.texts.get("uuid") or entry.texts.get("identity")


def _by_index(log: Log, only_index: int | None, entries: Iterable[Entry]) -> Numbered:
    """Uses the log's own numbers. Logs of two machines in one file both have a GPU 0, with different ids."""
    numbers: dict[tuple[str | None, int], dict[str | None, int]] = defaultdict(dict)  # by host and index, then id
    taken: dict[str | None, set[int]] = defaultdict(set)
    for entry in entries:
        host, hardware_id = entry.texts.get("host"), _hardware_id(entry)
        index = _index(entry) if COLUMNS["index"] in entry.row.cells else only_index
        if index is None or index >= MOST_GPUS:
            log.skip("it has no GPU's number", entry.row.line)
            continue
        known = numbers[host, index]
        if None in known and hardware_id:
            known[hardware_id] = known.pop(None)
        if known and not hardware_id:  # a GPU that fails reports no id
            hardware_id = next(reversed(known))
        if hardware_id not in known:
            if index in taken[host]:
                log.note("Different GPUs have the same number in the log, so the later ones are renumbered.")
                index = max(taken[host]) + 1
            if index >= MOST_GPUS:
                log.skip("it has too many GPUs", entry.row.line)
                continue
            known[hardware_id] = index
            taken[host].add(index)
        yield known[hardware_id], entry


def _by_text(log: Log, key: str, entries: Iterable[Entry]) -> Numbered:
    """Numbers the UUIDs, bus ids or the like, in their order of appearance."""
    numbers: dict[str | None, dict[str, int]] = defaultdict(dict)
    for entry in entries:
        known, text = numbers[entry.texts.get("host")], entry.texts.get(key)
        if text is None or (text not in known and len(known) >= MOST_GPUS):
            log.skip("it does not say which GPU it is about", entry.row.line)
        else:
            yield known.setdefault(text, len(known)), entry


def _in_turn(log: Log, count: int, entries: Iterable[Entry]) -> Numbered:
    for position, entry in enumerate(entries):
        if count > 1 and log.skipped:
            log.note("After a line that is skipped, rows may be given to the wrong GPU.")
        yield position % count, entry


def _by_round(log: Log, count: int, pause: float | None, entries: Iterable[Entry]) -> Numbered:
    """Leaves out a round that lacks a row, since the rest cannot be placed."""
    log.note(f"The log has no index column. Its rows come {count} at a time, so each is one GPU.")
    for this, following in itertools.pairwise(itertools.chain(_rounds(entries, pause), [[]])):
        if len(this) % count == 0 or not following:  # the last may be cut short
            yield from ((position % count, entry) for position, entry in enumerate(this))
            continue
        log.note(f"Samples that do not have {count} rows are left out: their rows can't be told apart by GPU.")
        for entry in this:
            log.skip("its sample lacks some GPUs' rows", entry.row.line)


def _rounds(entries: Iterable[Entry], pause: float | None) -> Iterator[list[Entry]]:
    """Splits where more than the pause passes between rows or, with no pause given, at each header."""
    this: list[Entry] = []
    for entry in entries:
        if this and (entry.row.after_header if pause is None else (entry.t or 0) - (this[-1].t or 0) > pause):
            yield this
            this = []
        this.append(entry)
    yield this


def _usual_size(head: list[Entry], pause: float | None) -> tuple[int, int, int]:
    """Returns the rounds' most common size, how many have it, and how many do not. The last may be cut short."""
    sizes = [len(each) for each in _rounds(head, pause)]
    size = max(statistics.multimode(sizes))
    return size, sizes.count(size), sum(each != size for each in sizes[:-1])


def _gaps(entries: list[Entry]) -> list[float]:
    return [abs(b.t - a.t) for a, b in itertools.pairwise(entries) if a.t is not None and b.t is not None]


def _in_rounds(log: Log, head: list[Entry], size: int, pause: float | None) -> Numbering:
    """Runs of one length that were added to one GPU's log look like rounds, but for their slow pace."""
    gaps = [gap for each in _rounds(head, pause) for gap in _gaps(each)]
    if gaps and statistics.fmean(gaps) >= _SLOW_GAP:
        raise UnknownGpuCount(log, f"its rows come {size} at a time, but slowly")
    return partial(_by_round, log, size, pause)


def _without_a_column(log: Log, head: list[Entry]) -> Numbering:
    """Finds a header before each round, or rows that come in bursts. Rows that come evenly are one GPU's."""
    size, usual, odd = _usual_size(head, None)
    if usual >= max(2, 3 * odd) and size <= _MOST_UNNAMED_GPUS:
        return _in_rounds(log, head, size, None) if size > 1 else partial(_in_turn, log, 1)
    gaps = _gaps(head)
    shares_times = gaps.count(0) > len(gaps) / 4
    if shares_times and min(filter(None, gaps), default=1) == 1:  # as do one GPU's, if it is read twice a second
        raise UnknownGpuCount(log, "its rows share whole seconds")
    for long, short in itertools.pairwise(sorted(set(gaps), reverse=True)):
        if long <= 3 * short:
            continue
        size, usual, odd = _usual_size(head, (short + long) / 2)
        if 1 < size <= _MOST_UNNAMED_GPUS and (short < _SLOW_GAP or usual > 3):  # or a log was stopped and started
            if usual < max(2, 1.5 * odd):
                raise UnknownGpuCount(log, "its rows come in bursts of varying size")
            return _in_rounds(log, head, size, (short + long) / 2)
    if shares_times or (gaps and len(head) <= _MOST_UNNAMED_GPUS and sum(gaps) < _SLOW_GAP):
        raise UnknownGpuCount(log, "several rows have about the same time")
    kinds = Counter((entry.texts.get("name"), entry.figures.get("memory_total_bytes")) for entry in head)
    if sum(count > 1 for kind, count in kinds.items() if any(kind)) > 1:  # one odd row is only damage
        raise UnknownGpuCount(log, "its rows differ in name or memory")
    take_turns = _readings_take_turns(head)
    if take_turns and (not gaps or statistics.median(gaps) < _QUICK_GAP):
        raise UnknownGpuCount(log, "its readings alternate")
    if take_turns or (not gaps and len(head) > 1):
        log.note("No column tells GPUs apart, so all rows are taken as one GPU's. If they are not, give --gpu-count.")
    return partial(_in_turn, log, 1)


def _readings_take_turns(head: list[Entry]) -> bool:
    """Says whether a row is much more like one that is further up than like the one above it."""
    for key in ("power_w", "memory_used_bytes", "temperature_c", "utilization_pct"):
        values = [entry.figures.get(key) or 0 for entry in head]
        lags = range(1, min(_MOST_UNNAMED_GPUS, len(values) // 3) + 1)
        changes = [statistics.fmean(abs(a - b) for a, b in zip(values, values[lag:], strict=False)) for lag in lags]
        if changes and 4 * min(changes) < changes[0]:
            return True
    return False


def _require_one_row_a_time(log: Log, numbered: Numbered) -> None:
    """Different readings of one GPU at one time come from several machines, unless the stamps are just coarse."""
    by_gpu: dict[object, list[Entry]] = defaultdict(list)
    for index, entry in numbered:
        by_gpu[entry.texts.get("host"), index].append(entry)
    for rows in by_gpu.values():
        clashes = sum(a.t is not None and a.t == b.t and a.figures != b.figures for a, b in itertools.pairwise(rows))
        if clashes >= max(2, len(rows) / 4):
            fix = "If they are several machines', split the log, or name its host column in --columns."
            if min(filter(None, _gaps(rows)), default=0) > 1:
                raise UsageError(f"One GPU has several rows for each time in {log.path}. {fix}")
            log.note(f"One GPU's rows share times. {fix}")


def _counts_rows(head: list[Entry]) -> bool:
    """pandas calls its row numbers "index" too. They never come again, and are too many or too slow for one round."""
    if len({_index(entry) for entry in head}) < len(head) or len({entry.t for entry in head}) <= 2:
        return False
    return len(head) > _MOST_UNNAMED_GPUS or (min(_gaps(head), default=0) >= _SLOW_GAP and not _hardware_id(head[0]))


def _key_that_takes_turns(head: list[Entry]) -> str | None:
    """Finds a column whose texts come round in order: the names of unlike GPUs, or the hosts of one GPU each."""
    for key in ("index", "name", "host"):
        texts = [entry.texts.get(key) for entry in head]
        count = len(set(texts))
        if 1 < count < len(texts) and None not in texts and texts[count:] == texts[:-count]:
            return key
    return None


def choose(log: Log, head: list[Entry], gpu_count: int | None) -> Numbering:
    indices = [index for entry in head if (index := _index(entry)) is not None]
    keys = [key for key in ("uuid", "identity") if sum(key in entry.texts for entry in head) > len(head) / 2]
    if len(indices) > len(head) / 2 and not _counts_rows(head):
        numbering = partial(_by_index, log, indices[0] if len(set(indices)) == 1 else None)
    elif gpu_count and not keys:
        return partial(_in_turn, log, gpu_count)
    elif key := keys[0] if keys else _key_that_takes_turns(head):
        numbering = partial(_by_text, log, key)
    else:
        return _without_a_column(log, head)
    if gpu_count:
        log.note("--gpu-count is not used, since a column tells the GPUs apart.")
    _require_one_row_a_time(log, numbering(head))
    return numbering
