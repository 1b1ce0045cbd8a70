"""Numbers and outside text, made fit to show."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

ABSENT = "n/a"
_UNLIMITED_WIDTH = 10_000

# Control characters, lone surrogates, and the marks that reorder or break a line.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069\ufeff]")
_LOOKALIKES = {
    "×": "x", "−": "-", "–": "-", "·": "-", "°": " ", "…": "~", "≈": "~", "÷": "/", "³": "3", "µ": "u",
    "←": "<", "→": ">", "↑": "^", "↓": "v", "◂": "<", "▸": ">", "●": "@", "○": "o", "◆": "#", "∙": ".",
    "─": "-", "━": "=", "╌": "-", "│": "|", "┊": ":", "╭": "+", "╮": "+", "╰": "+", "╯": "+", "┤": "|",
    "█": "#", "░": ".", "▁": "_", "▂": "_", "▃": ".", "▄": ".", "▅": "-", "▆": "=", "▇": "#", "▲": "^",
    "▼": "v", "≥": ">", "≤": "<", "└": "`", "┬": "-", "├": "|", "▾": "v", "▌": "|",
}  # fmt: skip
_TO_ASCII = str.maketrans(_LOOKALIKES)


def clean(text: str) -> str:
    """One line of literal text that no terminal or encoder will act on."""
    return _UNPRINTABLE.sub(lambda match: " " if match[0] in "\t\n\r" else "?", text)


def to_ascii(text: str) -> str:
    """The same number of characters, all ASCII."""
    return text if text.isascii() else text.translate(_TO_ASCII).encode("ascii", "replace").decode()


def number(value: float | None) -> str:
    """Three significant figures, and every digit before the point."""
    if value is None:
        return ABSENT
    if value == 0 or abs(value) >= 99.95:
        return f"{value:,.0f}"
    decimals = 2 - math.floor(math.log10(abs(float(f"{value:.3g}"))))
    return f"{value:.{decimals}f}" if decimals <= 6 else f"{value:.1e}"


class FlopsUnit(NamedTuple):
    name: str
    scale: int  # how many of it make a TFLOPS

    def number(self, tflops: float | None) -> str:
        return number(None if tflops is None else tflops * self.scale)


TFLOPS, GFLOPS = FlopsUnit("TFLOPS", 1), FlopsUnit("GFLOPS", 1000)


def flops_unit(tflops: float | None) -> FlopsUnit:
    """Returns the unit for a figure, or for the largest of several that share one."""
    return GFLOPS if tflops and tflops < 0.9995 else TFLOPS


def flops(tflops: float | None) -> str:
    unit = flops_unit(tflops)
    return f"{unit.number(tflops)} {unit.name}"


def flops_label(tflops: float) -> str:
    """A label on a roofline names its unit only where that is not TFLOPS."""
    return flops(tflops).removesuffix(" TFLOPS")


def whole(value: float | None) -> str:
    return ABSENT if value is None else f"{value:,.0f}"


def percent(share: float | None) -> str:
    if share is None:
        return ABSENT
    return f"{share:.1%}" if 0 < share < 0.0095 else f"{share:.0%}"


def gibibytes(count: float | None) -> str:
    return ABSENT if count is None else f"{count / 2**30:.1f}"


def _in_largest_unit(count: float, scales: dict[str, float]) -> str | None:
    return next((f"{number(count / scale)} {unit}" for unit, scale in scales.items() if count >= scale), None)


def memory(count: float) -> str:
    """What is held in memory, in powers of two, as the memory columns and nvidia-smi give it."""
    return _in_largest_unit(count, {"GiB": 2**30, "MiB": 2**20, "KiB": 2**10}) or f"{count:.0f} B"


def size(count: float) -> str:
    """Bytes in powers of ten, as bandwidths are quoted."""
    return _in_largest_unit(count, {"TB": 1e12, "GB": 1e9, "MB": 1e6, "kB": 1e3}) or f"{count:.0f} B"


def large_count(count: float) -> str:
    return _in_largest_unit(count, {"trillion": 1e12, "billion": 1e9, "million": 1e6}) or whole(count)


def binary_size(count: int) -> str:
    """A payload as the user would type it."""
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= scale and count % scale == 0:
            return f"{count // scale}{unit}"
    return size(count)


def duration(seconds: float) -> str:
    """Of a step or a kernel."""
    for unit, scale in (("s", 1), ("ms", 1e-3)):
        if seconds >= 0.9995 * scale:  # or it would round to 1,000 of the next unit
            return f"{number(seconds / scale)} {unit}"
    return f"{number(seconds * 1e6)} µs"


def clock(seconds: float) -> str:
    minutes, second = divmod(max(0, int(seconds)), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"


def age(seconds: float) -> str:
    """A length of time in few characters: 45s, 12m, 3h12m, 2d05h."""
    seconds = max(0, round(seconds))
    hours, minutes = divmod(seconds // 60, 60)
    if hours >= 24:
        return f"{hours // 24}d{hours % 24:02}h" if hours < 2400 else f"{hours // 24}d"
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m" if seconds >= 120 else f"{seconds}s"


def device_title(kind: str, number: int | str) -> str:
    return "CPU" if kind == "cpu" else f"GPU {number}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def joined_with_and(words: Sequence[str]) -> str:
    """Such as "a, b and c"."""
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"


def and_more(count: int) -> str:
    return f"and {count:,} more"


def first_few(names: Sequence[str], most: int = 4) -> str:
    """Such as "a, b, c, d and 12 more"."""
    listed = ", ".join(names[:most])
    return f"{listed} {and_more(len(names) - most)}" if len(names) > most else listed


def ranges(numbers: Iterable[int]) -> str:
    """0, 1, 2, 5 as "0-2,5", the form that --gpus takes."""
    runs: list[list[int]] = []
    for each in sorted(set(numbers)):
        if runs and each == runs[-1][1] + 1:
            runs[-1][1] = each
        else:
            runs.append([each, each])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


def table(rows: list[list[str]], align: str, gap: int = 2) -> list[str]:
    """Rows in columns. `align` has < or > for each column; the last one repeats."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table.grid(padding=(0, gap, 0, 0))
    for side in align.ljust(len(rows[0]), align[-1])[: len(rows[0])]:
        grid.add_column(justify="left" if side == "<" else "right", no_wrap=True)
    for row in rows:
        grid.add_row(*(Text(clean(cell)) for cell in row))
    lines = Console(width=_UNLIMITED_WIDTH, force_terminal=False).render_lines(grid, pad=False)
    return ["".join(segment.text for segment in line).rstrip() for line in lines]


def spreadsheet_cell(value: object) -> object:
    """Text that a spreadsheet will not run as a formula."""
    if not isinstance(value, str):
        return value
    text = clean(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
