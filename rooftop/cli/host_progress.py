"""The progress of `check --host`, on stderr."""

import shutil
from collections import Counter

from rooftop.check.probes.trials import TRIALS
from rooftop.check.reports import layout
from rooftop.check.reports.terminal import LEVELS
from rooftop.check.results import severity
from rooftop.check.ssh_hosts import HostCheck
from rooftop.cli import output
from rooftop.cli.soak_progress import is_soaking, soak_line
from rooftop.common import text
from rooftop.tui.drawing.paint import Painter, palette
from rooftop.views.line import Line

_BAR_WIDTH = 12


def _trials(check: HostCheck) -> tuple[list[str], int]:
    """Returns the trials that have begun, and how many there will be."""
    tests = check.evidence.began.tests if check.evidence.began else ()
    tags = {tag for _, tag in check.evidence.phases}
    return [test for test in tests if test in tags], len(tests)


def _topic(check: HostCheck) -> str:
    if check.report:
        problems = layout.items(check.report.problems)
        first = [problems[0].where, problems[0].message] if problems else []
        return ": ".join(filter(None, [check.report.verdict.upper(), *first]))
    if not check.evidence.store.hosts:
        return "connecting" if check.connecting else "waiting for its turn"
    begun, count = _trials(check)
    return f"[{len(begun)}/{count}] {begun[-1]}" if begun else "reading the devices"


def _slowest_rate(check: HostCheck) -> str:
    trial = TRIALS.get(check.evidence.phases[-1][1]) if check.evidence.phases else None
    if check.report or not trial:
        return ""
    runs = [device.run_of(trial) for device in check.evidence.loaded]
    rates = [rate for run in runs if run and (rate := trial.rate_of(run.live))]
    if not rates:
        return ""
    side_by_side = len(runs) > 1 and not trial.collective and not trial.one_at_a_time
    return f": {text.number(min(rates))} {trial.unit}" + (" on the slowest GPU" if side_by_side else "")


def _share_done(check: HostCheck) -> float:
    if check.report:
        return 0 if not check.report.reported else 1
    begun, count = _trials(check)
    return (len(begun) - 0.5) / count if begun else 0


def _row(check: HostCheck, name_width: int) -> Line:
    done = round(_BAR_WIDTH * _share_done(check))
    bar = "█" * done + "░" * (_BAR_WIDTH - done)
    seconds = check.report.seconds if check.report else check.evidence.seconds
    words = f"{check.host:{name_width}}  {bar} {text.clock(seconds):>5}  {_topic(check)}"
    detail = (
        f": {soak_line(check.evidence)}" if is_soaking(check.evidence) and not check.report else _slowest_rate(check)
    )
    return Line(words + detail, LEVELS[check.report.verdict] if check.report else "info")


def _interest(check: HostCheck) -> tuple[int, float]:
    """Lowest first: the hosts with a problem, those at work, those that wait, and those that passed."""
    if not check.report:
        return (1 if check.connecting else 2), _share_done(check)
    return (3 if check.report.verdict == "pass" else 0), -severity(check.report.verdict)


def progress_lines(checks: list[HostCheck], height: int) -> list[Line]:
    """A row for each host, or for as many as fit, and a count."""
    chosen = set(sorted(checks, key=_interest)[: max(0, height - 1)])
    shown = [check for check in checks if check in chosen]
    name_width = max((len(check.host) for check in shown), default=0)
    verdicts = Counter(check.report.verdict for check in checks if check.report)
    counts = [f"{verdicts.total():,} of {text.plural(len(checks), 'host')} done"]
    counts += [f"{count:,} {verdict}" for verdict, count in sorted(verdicts.items())]
    return [*(_row(check, name_width) for check in shown), Line(" · ".join(counts), "muted")]


class HostProgress:
    """On a terminal, rows that rewrite themselves. In a log, a line whenever a host begins something new."""

    def __init__(self, checks: list[HostCheck]) -> None:
        self._checks = checks
        self._live = output.can_rewrite_lines()
        self._painter = Painter(palette())
        self._shown: list[Line] = []
        self._logged: dict[str, str] = {}
        self._unfinished = checks

    def show(self) -> None:
        if self._live:
            columns, rows = shutil.get_terminal_size()
            lines = progress_lines(self._checks, rows - 1)
            self._draw([Line(text.clean(line.text)[: columns - 1], line.level) for line in lines])
            return
        for check in self._unfinished:
            if check.connecting and self._logged.get(check.host) != (topic := _topic(check)):
                self._logged[check.host] = topic
                output.say(text.clean(f"{check.host}: {topic}"))
        self._unfinished = [check for check in self._unfinished if not check.report]

    def _draw(self, lines: list[Line]) -> None:
        if lines != self._shown:
            to_top = f"\x1b[{len(self._shown)}A" if self._shown else ""
            rows = "".join(f"{self._painter.tinted(line.text, line.level)}\x1b[K\n" for line in lines)
            output.say(f"\r{to_top}{rows}\x1b[J", end="")
            self._shown = lines

    def clear(self) -> None:
        self._draw([])
