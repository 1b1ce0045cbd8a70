"""Adds PM sampling's readings to the samples of GPUs that have none from GPM."""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from rooftop import events as ev
from rooftop.telemetry.pm_sampling import reasons, reports
from rooftop.telemetry.pm_sampling.metrics import DRAM_RATE
from rooftop.telemetry.pm_sampling.process import HelperProcess
from rooftop.telemetry.pm_sampling.reports import Report

START_PATIENCE = 12.0  # seconds; CUDA starts slowly on a node of many GPUs
_SILENCE = 3.0  # seconds for which the last readings stand
_GATHERING = 0.2  # seconds in which the GPUs of one tick come to share a helper
_MOST_REPORTS = 4096  # between two samples
_MOST_PCT = 110
_RATES = "tflops", "memory_gb_per_s"


@dataclass(eq=False)
class _Feed:
    """Holds what the helper has said of one GPU since sampling was last turned on."""

    info: ev.Device
    problem: str | None
    silent_at: float = field(default_factory=lambda: time.monotonic() + START_PATIENCE)
    unused: deque[Report] = field(default_factory=lambda: deque(maxlen=_MOST_REPORTS))
    latest: dict[str, float] | None = None

    def take(self, roofs: ev.Roofs | None) -> dict[str, float] | str:
        """Returns the fields for the next sample, or the reason why there are none."""
        if self.problem:
            return self.problem
        if self.unused:
            self.latest = reports.mean(self.unused).readings
            self.unused.clear()
        if time.monotonic() > self.silent_at:
            return reasons.SILENT
        if self.latest is None:
            return ev.COUNTERS_WARMING
        if not roofs or not roofs.memory_gb_per_s:
            return "this GPU's bandwidth is unknown. Add it under [gpus] in the config"
        fields = dict(self.latest)
        fields["dram_pct"] = 100 * fields.pop(DRAM_RATE) / roofs.memory_gb_per_s
        if not all(0 <= share <= _MOST_PCT for share in fields.values()):
            return reasons.IMPOSSIBLE
        return {key: round(share, 2) for key, share in fields.items()}


class PmSampling:
    """Lies between the sampler and `emit`, and changes nothing while it is off. `wake` asks for samples at once."""

    def __init__(self, emit: Callable[[ev.Event], None], wake: Callable[[], None]) -> None:
        self._emit, self._wake = emit, wake
        self._lock = threading.Lock()  # never held around `emit`, whose own lock may be held around `switch`
        self._on = False
        self._devices: dict[str, ev.Device] = {}
        self._roofs: dict[str, ev.Roofs] = {}
        self._absent_in_nvml: dict[str, dict[str, str]] = {}
        self._absent_emitted: dict[str, dict[str, str]] = {}
        self._feeds: dict[str, _Feed] = {}
        self._waiting: list[_Feed] = []  # for a helper
        self._helpers: list[HelperProcess] = []
        self._leaving: list[HelperProcess] = []
        self._announced: set[str] = set()

    def switch(self, on: bool) -> None:
        """Turning it off releases the counters, and turning it on again tries afresh. Neither waits."""
        with self._lock:
            self._on = on
            if not on:
                for helper in self._helpers:
                    helper.ask_to_end()
                self._leaving += self._helpers
                self._helpers, self._feeds, self._waiting, self._announced = [], {}, [], set()
        self._wake()

    def close(self) -> None:
        self.switch(False)
        self._await_leaving()

    def forward(self, event: ev.Event) -> None:
        """Takes each of the sampler's events. Those of one device come from one thread."""
        if isinstance(event, ev.Device):
            self._devices[event.dev] = event
        elif isinstance(event, ev.Roofs):
            self._roofs[event.dev] = event
        elif isinstance(event, ev.Absent):
            self._absent_in_nvml[event.dev] = event.reasons
            return  # it goes out with the sample that follows it
        elif isinstance(event, ev.Sample):
            self._forward_sample(event)
            return
        self._emit(event)

    def _forward_sample(self, sample: ev.Sample) -> None:
        absent = self._absent_in_nvml.get(sample.dev)
        with self._lock:
            feed = self._feed_for(sample)
            found = feed.take(self._roofs.get(sample.dev)) if feed else None
        if isinstance(found, str):
            absent = (absent or {}) | dict.fromkeys(_RATES, found)
        elif found:
            absent = {key: why for key, why in (absent or {}).items() if key not in (*_RATES, *found)}
            sample = replace(sample, **found)
        if absent is not None and absent != self._absent_emitted.get(sample.dev):
            self._absent_emitted[sample.dev] = absent
            self._emit(ev.Absent(sample.dev, absent, t=sample.t))
        self._emit(sample)
        if isinstance(found, str) and found != ev.COUNTERS_WARMING and found not in self._announced:
            self._announced.add(found)
            self._emit(ev.Notice(f"GPU {sample.dev}'s TFLOPS are unknown: {found}.", "warn", t=sample.t))

    def _feed_for(self, sample: ev.Sample) -> _Feed | None:
        """Returns None where sampling is off or not needed. A GPU's first need starts a helper."""
        why_no_rates = self._absent_in_nvml.get(sample.dev, {}).get("tflops")
        if not self._on or sample.dev == ev.CPU or why_no_rates in (None, ev.COUNTERS_WARMING):
            return None
        if sample.dev not in self._feeds:
            info = self._devices[sample.dev]
            feed = self._feeds[sample.dev] = _Feed(info, reasons.unsupported(info))
            if not feed.problem:
                self._waiting.append(feed)
                threading.Thread(target=self._start_helper, daemon=True, name="starting the counters").start()
        return self._feeds[sample.dev]

    def _await_leaving(self) -> None:
        for helper in self._leaving.copy():
            helper.await_end()
            with self._lock:
                self._leaving = [each for each in self._leaving if each is not helper]

    def _start_helper(self) -> None:
        """Starts one for all the GPUs that wait, since each helper takes about 160 MB."""
        time.sleep(_GATHERING)
        self._await_leaving()  # or our own last helper would be the other reader
        with self._lock:
            feeds, self._waiting = self._waiting, []
            if not feeds:
                return
            uuids = [feed.info.uuid or "" for feed in feeds]
            try:
                self._helpers.append(HelperProcess(uuids, lambda report: self._receive(feeds[report.device], report)))
            except OSError as error:
                for feed in feeds:
                    feed.problem = f"the process that reads the counters could not start ({error.strerror})"

    def _receive(self, feed: _Feed, report: Report) -> None:
        with self._lock:
            is_first_answer = not (feed.problem or feed.latest or feed.unused)
            if report.problem:
                feed.problem = feed.problem or report.problem
            else:
                feed.unused.append(report)
                feed.silent_at = time.monotonic() + _SILENCE
        if is_first_answer:  # the interval may be long
            self._wake()
