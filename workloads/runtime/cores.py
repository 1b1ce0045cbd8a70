"""Who is using the cores that this process may run on."""

import os
import time
from typing import NamedTuple

import psutil

# So much of a core is the dashboard's, or the error of the kernel's counts. One busy thread takes at least half.
SLACK = 0.35
WINDOW = 0.25  # seconds; the kernel counts in hundredths


class Use(NamedTuple):
    """Each is a mean number of cores."""

    own: float
    others: float
    spare: float

    def threads(self, most: int, ranks: int = 1) -> int:
        """It gives how many threads can each have a core. The ranks of a job share the spare ones."""
        return max(1, min(most, int(self.own + self.spare / ranks + SLACK)))


class CoreMeter:
    def __init__(self) -> None:
        self._cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
        self._last = self._seconds()

    def _own_seconds(self) -> float:
        return time.process_time() + os.times().children_user + os.times().children_system  # The compiler is ours too.

    def _seconds(self) -> tuple[float, float, float]:
        """It counts busy time and not idle time, so that a sandbox which counts neither seems free."""
        times = [each for core, each in enumerate(psutil.cpu_times(percpu=True)) if core in self._cores]
        return time.monotonic(), self._own_seconds(), sum(each.user + each.nice + each.system for each in times)

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._last[0] >= WINDOW

    def read(self) -> Use:
        """It gives the use since the last reading, and first waits if that was too short a time to tell."""
        time.sleep(max(0, self._last[0] + WINDOW - time.monotonic()))
        before, self._last = self._last, self._seconds()
        return self._between(before, self._last)

    def _between(self, before: tuple[float, float, float], after: tuple[float, float, float]) -> Use:
        passed, own, busy = (now - then for now, then in zip(after, before, strict=True))
        return Use(own / passed, max(0, busy - own) / passed, len(self._cores) - busy / passed)
