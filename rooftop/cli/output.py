"""Data goes to stdout; progress and errors go to stderr."""

import contextlib
import csv
import io
import itertools
import os
import shutil
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

import msgspec

from rooftop.common.errors import Failure
from rooftop.common.text import clean, spreadsheet_cell, to_ascii

if TYPE_CHECKING:
    from rooftop.views.line import Line


def wants_ascii() -> bool:
    """Python quietly turns the C locale into UTF-8, so the user's own variables are what count."""
    environment = dict(os.environ)
    with contextlib.suppress(OSError), open("/proc/self/environ", "rb") as original:
        pairs = (entry.decode(errors="replace").partition("=") for entry in original.read().split(b"\0"))
        environment = {name: value for name, _, value in pairs}
    locale = next(filter(None, map(environment.get, ("LC_ALL", "LC_CTYPE", "LANG"))), "")
    unicode = all("utf8" in name.lower().replace("-", "") for name in (locale, sys.stdout.encoding))
    return not unicode or os.environ.get("TERM", "").startswith(("linux", "vt"))  # those fonts lack braille


def _discard(descriptor: int) -> None:
    """Or Python's last flush would fail too, and change the exit status."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def write(data: str) -> bool:
    """False once nobody reads any more, which is no error."""
    try:
        sys.stdout.write(data)
        sys.stdout.flush()
    except OSError as error:
        _discard(sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise Failure(f"Cannot write the output: {error.strerror}.") from None
        return False
    return True


def show(lines: Iterable[str], ascii_only: bool = False) -> None:
    body = "".join(f"{clean(line)}\n" for line in lines)
    write(to_ascii(body) if ascii_only or wants_ascii() else body)


def show_levels(lines: Iterable["Line"]) -> None:
    """In colour on a terminal."""
    from rooftop.tui.drawing.paint import Painter, palette

    painter, plain = Painter(palette()), to_ascii if wants_ascii() else str

    def painted(words: str, level: str) -> str:
        return painter.tinted(plain(clean(words)), level) if os.isatty(1) else plain(clean(words))

    write("".join("".join(painted(*span) for span in line.spans) + "\n" for line in lines))


def _flattened(value: object) -> object:
    """A device's `readings` follow the table of metrics, and in JSON each is a field of the device itself."""
    if isinstance(value, list):
        return [_flattened(each) for each in value]
    if not isinstance(value, dict):
        return value
    fields: dict[str, object] = {}
    for name, field in value.items():
        fields |= field if name == "readings" else {name: _flattened(field)}
    return fields


def as_json(document: object) -> str:
    encoded = msgspec.json.format(msgspec.json.encode(_flattened(msgspec.to_builtins(document))), indent=2).decode()
    if not encoded.isascii():  # right in any locale
        import json

        encoded = json.dumps(json.loads(encoded), indent=2)
    return encoded + "\n"


def show_json(document: object) -> None:
    write(as_json(document))


def show_csv(rows: Iterable[list[object]]) -> None:
    rows = iter(rows)
    while batch := list(itertools.islice(rows, 500)):
        buffer = io.StringIO()
        csv.writer(buffer, lineterminator="\n").writerows(map(spreadsheet_cell, row) for row in batch)
        if not write(buffer.getvalue()):
            return


def say(message: str, end: str = "\n") -> None:
    try:
        print(to_ascii(message) if wants_ascii() else message, end=end, file=sys.stderr, flush=True)
    except OSError:
        _discard(sys.stderr.fileno())


def can_rewrite_lines() -> bool:
    """Says whether progress on stderr can overwrite itself."""
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


class Status:
    """One line that rewrites itself on a terminal. In a log, a line for each new topic."""

    def __init__(self) -> None:
        self._live = can_rewrite_lines()
        self._last = ""

    def update(self, topic: str, detail: str = "") -> None:
        line = clean(f"{topic} {detail}")[: shutil.get_terminal_size().columns - 1] if self._live else clean(topic)
        if line != self._last:
            say(f"\r\x1b[K{line}" if self._live else line, end="" if self._live else "\n")
            self._last = line

    def clear(self) -> None:
        if self._live and self._last:
            say("\r\x1b[K", end="")
            self._last = ""
