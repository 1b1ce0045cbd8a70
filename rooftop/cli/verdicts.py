"""Handing over a verdict. An output that fails costs no other output, and never hides a failed node."""

import functools
import math
import shutil
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import click
from msgspec.structs import replace

from rooftop.check.evidence import Evidence
from rooftop.check.reports import brief
from rooftop.check.reports.markdown import markdown
from rooftop.check.reports.page import page
from rooftop.check.reports.terminal import terminal_lines
from rooftop.check.results import EXIT_STATUS, Report, Verdict, status_for
from rooftop.cli import COULD_NOT_CHECK, options, output
from rooftop.common.errors import Failure, UsageError
from rooftop.common.files import require_distinct, require_writable, write_whole
from rooftop.common.text import clean
from rooftop.views.line import Line

_WIDEST = 110  # columns
# Each takes the report, and the evidence by host for the page's pictures.
_RENDERERS: dict[str, Callable[[Report, Mapping[str, Evidence]], str]] = {
    ".json": lambda report, _: output.as_json(report),
    ".md": lambda report, _: markdown(report),
    ".html": page,
    ".htm": page,
}

report_option = click.option(
    "--report",
    "reports",
    type=options.FILE,
    metavar="FILE",
    multiple=True,
    help="Save the report as .json, .md or .html.",
)
expect_nodes_option = click.option(
    "--expect-nodes", type=click.IntRange(1, 100_000), metavar="N", help="Fail unless this many different nodes report."
)
fail_on_option = click.option(
    "--fail-on",
    type=click.Choice(["warn", "unknown", "fail"]),
    default="warn",
    show_default=True,
    help="Exit 0 for any verdict milder than this one. The mildest is warn, then unknown, then fail.",
)


def require_safe_reports(paths: Sequence[Path], force: bool, others: Sequence[Path | None]) -> None:
    """No report may replace another, or one of the `others`, which the command reads or writes too."""
    for other in others or [None]:
        require_distinct([*paths, other])
    for path in paths:
        if path.suffix.lower() not in _RENDERERS:
            raise UsageError(f"{path} must end in .json, .md or .html.")
        require_writable(path, force)


def _show(report: Report, document: object) -> None:
    if isinstance(document, str):
        output.show_levels([Line(line) for line in document.splitlines()])
    elif document:
        output.show_json(document)
    else:
        columns, rows = shutil.get_terminal_size()
        height = rows if sys.stdout.isatty() else math.inf
        output.show_levels(terminal_lines(report, min(_WIDEST, columns - 1), height))


def save(report: Report, evidence: Mapping[str, Evidence], path: Path) -> None:
    write_whole(path, _RENDERERS[path.suffix.lower()](report, evidence).encode())


def attempt(write: Callable[[], None]) -> bool:
    """If it fails, this says why and returns False."""
    try:
        write()
    except Failure as error:
        output.say(f"rooftop: {clean(str(error))}")
        return False
    except Exception:  # a bug of ours, or a broken matplotlib
        output.say(traceback.format_exc(), end="")
        return False
    return True


def status_after_failure(status: int) -> int:
    """A failed node must still be drained."""
    return status if status == EXIT_STATUS["fail"] else COULD_NOT_CHECK


def with_reasons(report: Report) -> Report:
    """Call it last, since a further finding can change a reason."""
    return replace(report, reason=brief.reason(report), nodes=list(map(with_reasons, report.nodes)))


def deliver(
    report: Report, evidence: Mapping[str, Evidence], paths: Iterable[Path], document: object, fail_on: Verdict = "warn"
) -> int:
    """Tries every output, and returns the exit status. A `document` is printed in the report's place: text, or JSON."""
    written = [attempt(lambda: _show(report, document))]
    written += [attempt(functools.partial(save, report, evidence, path)) for path in paths]
    status = status_for(report.verdict, fail_on)
    return status if all(written) else status_after_failure(status)
