"""What a soak tells while it runs: a line a minute for a log, and the report so far for the disk."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from rooftop.check.evidence import Evidence
from rooftop.check.probes.trials import SOAK
from rooftop.check.reports.soak import place_of
from rooftop.check.results import Report, SoakFault
from rooftop.check.rules.load.speed import span
from rooftop.check.soak_report import soak_faults
from rooftop.cli import output
from rooftop.cli.verdicts import save
from rooftop.common import text
from rooftop.common.errors import Failure

MINUTE = 60.0
_SOONEST = 5.0  # seconds between two saves, however fast the faults come
SoFar = Callable[[], tuple[Report, Mapping[str, Evidence]]]  # the evidence is a copy, by host


def is_soaking(evidence: Evidence) -> bool:
    return evidence.soak.began is not None and evidence.phases[-1][1] == SOAK.name and not evidence.ended


def soak_line(evidence: Evidence) -> str:
    assert evidence.began
    log, devices = evidence.soak, evidence.loaded
    faults = len(soak_faults(evidence))
    parts = [f"soak {text.clock(log.seconds)} of {text.clock(evidence.began.soak_seconds)}"]
    parts.append(text.plural(faults, "fault") if faults else "no fault")
    if rates := [points[-1][1] for device in devices if (points := device.tflops[SOAK.name].points)]:
        parts.append(span(rates, SOAK.unit))
    if log.hottest:
        parts.append(f"{text.whole(max(log.hottest.values()))} °C")
    return " · ".join([*parts, f"{text.large_count(log.compared)} values compared"])


class SoakProgress:
    """Call `tell` often, while no event can be applied. Call `close` before the final report is written."""

    def __init__(
        self, paths: Sequence[Path], complete: Callable[[Report], Report], clock: Callable[[], float] = time.monotonic
    ) -> None:
        """`complete` adds to a report what the command's flags call for."""
        self._paths = [path for path in paths if path.is_file() or not path.exists()]  # a pipe takes only one report
        self._complete, self._clock = complete, clock
        self._is_logged = not output.can_rewrite_lines()
        self._minutes: dict[str, int] = {}  # by host, of its soak when its last line was printed
        self._told: set[tuple[str, SoakFault]] = set()  # with their hosts
        self._saved_at = self._save_due = float("-inf")
        self._saver: threading.Thread | None = None
        self._complaints: set[str] = set()

    def tell(self, evidence_of: Mapping[str, Evidence], so_far: SoFar) -> list[str]:
        """Returns the lines that are due in a log, and starts saving if that is due. This host's name is empty."""
        soaking = {host: evidence for host, evidence in evidence_of.items() if evidence.soak.began is not None}
        lines = [
            f"{host}: {line}" if host else line
            for host, evidence in soaking.items()
            for line in self._news(host, evidence)
        ]
        is_saving = self._saver is not None and self._saver.is_alive()
        if soaking and self._paths and self._clock() >= self._save_due and not is_saving:
            self._saved_at, self._save_due = self._clock(), self._clock() + MINUTE
            # On a thread of its own, since the load must not wait for pictures or a slow disk.
            self._saver = threading.Thread(target=self._save, args=(so_far,), daemon=True, name="report")
            self._saver.start()
        return [text.clean(line) for line in lines] if self._is_logged else []

    def _news(self, host: str, evidence: Evidence) -> list[str]:
        lines = []
        for fault in soak_faults(evidence):
            if (host, fault) in self._told:
                continue
            self._told.add((host, fault))
            where = f"{text.clock(fault.seconds)}, {place_of(fault)}, {fault.test}"
            lines.append(f"{fault.status.upper()} at {where}: {fault.message}")
            self._save_due = min(self._save_due, self._saved_at + _SOONEST)
        minutes = int(evidence.soak.seconds / MINUTE)
        if minutes > self._minutes.get(host, 0):
            self._minutes[host] = minutes
            lines.append(soak_line(evidence))
        return lines

    def _save(self, so_far: SoFar) -> None:
        report, evidence = so_far()
        report = self._complete(report)
        for path in self._paths:
            try:
                save(report, evidence, path)
            except Exception as error:  # a report that can't be written must not end the night's soak
                problem = str(error) if isinstance(error, Failure) else f"Cannot write {path}: {error!r}."
                if problem not in self._complaints:
                    self._complaints.add(problem)
                    output.say(f"rooftop: {text.clean(problem)} The soak goes on.")

    def close(self) -> None:
        if self._saver:
            self._saver.join()
