"""One run of a workload, folded from its events."""

from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from rooftop import events as ev
from rooftop.roofline import Point

SETTLING = 0.5  # seconds after a start in which the throttle reasons may still show what came before
_SENSOR_LAG = 0.1  # seconds by which the counters, the energy and the instant power are late
_LEAST_ENERGY_SECONDS = 0.95  # over less, the energy counter's steps of 100 ms are too coarse
_LONG_WARM_UP = 1  # seconds that are not counted as work
_MOST_NOTES = 20


@dataclass
class Mean:
    total: float = 0
    count: int = 0

    def add(self, value: float | None) -> None:
        if value is not None:
            self.total += value
            self.count += 1

    @property
    def value(self) -> float | None:
        return self.total / self.count if self.count else None


class MeanPower(Mean):
    """The mean comes from the energy counter. Instant readings swing widely, so they serve only a short run."""

    def __init__(self) -> None:
        super().__init__()
        self._first: tuple[float, float] | None = None  # a time, and the joules until then
        self._latest: tuple[float, float] | None = None
        self._last_in_work: tuple[float, float] | None = None

    def meter(self, t: float, joules: float | None) -> None:
        if joules is not None and (self._latest is None or joules > self._latest[1]):
            self._latest = t, joules
            self._first = self._first or self._latest

    def confirm(self) -> None:
        """The work went on until now, so no rest after its end lowers the mean."""
        self._last_in_work = self._latest

    @property
    def value(self) -> float | None:
        if self.count and self._first and self._last_in_work:
            (began, joules_before), (ended, joules) = self._first, self._last_in_work
            if ended - began >= _LEAST_ENERGY_SECONDS:
                return (joules - joules_before) / (ended - began)
        return super().value


class Totals(NamedTuple):
    steps: int = 0
    seconds: float = 0
    flops: float = 0
    bytes: float = 0
    link_bytes: float = 0
    communication_seconds: float = 0
    waiting_seconds: float = 0

    def plus(self, progress: ev.Progress) -> "Totals":
        return Totals(*(total + getattr(progress, name) for name, total in self._asdict().items()))

    def rates(self, cost: ev.Cost) -> Point:
        seconds = self.seconds
        if cost.link:
            return Point(None, None, cost.dtype, True, link_gb_per_s=self.link_bytes / seconds / 1e9)
        return Point(
            self.flops / seconds / 1e12,
            self.bytes / seconds / 1e9,
            cost.dtype,
            counted=True,
            tokens_per_s=self.steps * cost.tokens / seconds if cost.tokens else None,
            communication_share=min(1, self.communication_seconds / seconds) or None,
        )


@dataclass
class Text:
    """What a real model has written, as far as it has ever got."""

    token_ids: tuple[int, ...] = ()
    whole: str = ""
    cursor: int = 0

    def apply(self, change: ev.TextChange) -> None:
        self.token_ids = self.token_ids[: change.tokens_kept] + change.token_ids
        self.whole, self.cursor = self.whole[: change.characters_kept] + change.text, change.cursor


class DeviceRun:
    """One device's part in a run. The totals start again at each retune."""

    def __init__(self) -> None:
        self.stage: ev.Stage | None = None
        self.ended: ev.WorkerEnded | None = None
        self.compared = self.wrong = 0
        self.begin(None)

    def begin(self, ready: ev.Ready | None) -> None:
        self.ready, self.stage = ready, None
        self.live: Point | None = None
        self.totals = Totals()
        self.shared = False  # another program was on the GPU during some of these totals
        self.text = Text()
        self.profiled: ev.Activity | None = None
        self._forget_readings()
        self.power_limit: float | None = None
        self.throttle = 0
        self._latest = Totals()

    def _forget_readings(self) -> None:
        self.power, self.clock, self.memory_clock = MeanPower(), Mean(), Mean()
        self.dram_pct = Mean()  # by the counters
        self._is_observed = False

    def add(self, progress: ev.Progress) -> None:
        if self.ready is None:
            return
        if not self.totals.steps and progress.t - progress.seconds - self.ready.t > _LONG_WARM_UP:
            self._forget_readings()  # The device was mostly idle, as while a first step loads its kernels.
        self.totals = self.totals.plus(progress)
        self.power.confirm()
        self.live = self._latest.plus(progress).rates(self.ready.plan.cost)
        self._latest = Totals().plus(progress)

    @property
    def steps(self) -> int:
        return self.totals.steps

    @property
    def seconds(self) -> float:
        return self.totals.seconds

    @property
    def cost(self) -> ev.Cost:
        """Of the mean step: a real model's steps grow as it attends to more positions, and a user's may vary."""
        assert self.ready
        cost, totals = self.ready.plan.cost, self.totals
        if not totals.steps or not totals.bytes:
            return cost
        return msgspec.structs.replace(cost, flops=totals.flops / totals.steps, bytes=totals.bytes / totals.steps)

    def observe(self, sample: ev.Sample, instant_power_w: float | None) -> None:
        if self.ready and sample.t - self.ready.t >= _SENSOR_LAG:
            self.power.add(instant_power_w)
            self.power.meter(sample.t, sample.energy_j)
            self.clock.add(sample.sm_clock_mhz)
            self.memory_clock.add(sample.memory_clock_mhz)
            if self._is_observed:  # the first sample's counters reach back to before the start
                self.dram_pct.add(sample.dram_pct)
            self._is_observed = True
        if self.ready and sample.t - self.ready.t >= SETTLING:
            self.throttle |= sample.throttle or 0
        self.power_limit = sample.power_limit_w

    @property
    def mean(self) -> Point | None:
        if not self.ready or not self.steps:
            return None
        return self.totals.rates(self.ready.plan.cost)


class Run:
    def __init__(self, started: ev.RunStarted) -> None:
        self.started = started
        self.plan = started.plan
        self.device_runs = {dev: DeviceRun() for dev in started.devs}
        self.ended: ev.RunEnded | None = None

    def apply(self, event: ev.Event) -> None:
        device_run = self.device_runs.get(getattr(event, "dev", ""))
        match event:
            case ev.Retuned():
                self.plan = event.plan
            case ev.RunEnded():
                self.ended = event
            case ev.Stage() if device_run:
                device_run.stage = event
            case ev.Ready() if device_run:
                device_run.begin(event)
                if self.plan and self.plan.given == event.plan.given:
                    self.plan = event.plan  # the worker may know more: a user's function has a cost only now
            case ev.Progress() if device_run:
                device_run.add(event)
            case ev.Generated() if device_run:
                device_run.text.apply(event.change)
            case ev.Noted() if device_run and device_run.ready:
                notes = (*device_run.ready.notes, event.text)[:_MOST_NOTES]
                device_run.ready = msgspec.structs.replace(device_run.ready, notes=notes)
            case ev.RunProfiled() if device_run:
                device_run.profiled = event.activity
            case ev.Verified() if device_run:
                device_run.compared += event.compared
                device_run.wrong += event.wrong
            case ev.WorkerEnded() if device_run:
                device_run.ended = event
