"""Measures how much of the CPU other programs take while a job runs."""

import contextlib
import time

import psutil

from rooftop import events as ev
from rooftop.workloads.runtime.cores import CoreMeter

_FIRST_PERIOD, _LONGEST_PERIOD = 0.5, 5.0  # seconds; listing a busy host's processes takes a while


class Neighbours(CoreMeter):
    """The job descends from this process, so all of this process's family counts as its own."""

    def __init__(self) -> None:
        super().__init__()
        self._latest, self._period = self._last, _FIRST_PERIOD

    def _own_seconds(self) -> float:
        seconds = super()._own_seconds()
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                seconds += sum(process.cpu_times()[:4])  # with the children that it has waited for
        return seconds

    def event_if_due(self) -> ev.CpuUse | None:
        """It covers all the time since this meter was made."""
        if time.monotonic() - self._latest[0] < self._period:
            return None
        now, self._period = self._seconds(), min(2 * self._period, _LONGEST_PERIOD)
        if now[1] < self._latest[1]:  # A process has left the family, and its time would pass for another program's.
            self._latest = (now[0], *self._latest[1:])
            return None
        self._latest = now
        use, cores = self._between(self._last, now), len(self._cores)
        return ev.CpuUse(min(1, use.others / cores), max(0, use.spare / cores), t=ev.now())
