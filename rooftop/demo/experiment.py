"""One run of a real workload in the tour, and what came of it."""

import copy
import dataclasses
from dataclasses import dataclass, field

import msgspec

from rooftop import events as ev
from rooftop.state.devices import DeviceState
from rooftop.state.runs import DeviceRun, Mean, Run
from rooftop.state.store import Store
from rooftop.views.bars import Figure, ceiling_of
from rooftop.views.results import DeviceResult, device_result, run_result

_UTILISATION_LAG = 1  # seconds; an earlier reading covers time before the work began


def _copy_at_work(device: DeviceState, run: Run, work: DeviceRun) -> DeviceState:
    """Later events do not change the copy, and its run never ends."""
    unended, work = Run(run.started), copy.copy(work)
    work.text, work.power, work.clock = copy.copy(work.text), copy.copy(work.power), copy.copy(work.clock)
    work.ended = None
    unended.device_runs = {device.info.dev: work}
    return dataclasses.replace(
        device, host=dataclasses.replace(device.host, run=unended), history=device.history.copy()
    )


@dataclass
class Experiment:
    label: str
    workload: str
    given: dict[str, str]
    figure: Figure  # the rate that its chapter is about
    on_cpu: bool = False  # It runs on the CPU, for comparison with a GPU.
    seconds: float = 2.0
    follows: bool = False  # It is the experiment before it with one knob turned.
    plan: ev.Plan | None = None
    result: DeviceResult | None = None
    reason: str | None = None  # why there is no result
    seen: DeviceState | None = None  # its device at work, at the latest event; with a result, it holds the means
    utilization: Mean = field(default_factory=Mean)

    def copy(self) -> "Experiment":
        return dataclasses.replace(self, utilization=copy.copy(self.utilization))

    def forget(self) -> None:
        """Its run was interrupted, and is to begin again."""
        self.seen, self.utilization = None, Mean()

    def observe(self, store: Store, run: Run, event: ev.Event) -> None:
        """Takes in an event that came during its run, once the store has it. Of several devices, the first counts."""
        self.plan, dev = run.plan or self.plan, next(iter(run.device_runs), "")
        device, work = store.devices.get(("", dev)), run.device_runs.get(dev)
        if not device or not work or work.ended or getattr(event, "dev", None) != dev:
            return
        if isinstance(event, ev.Sample) and device.sample and work.ready and event.t - work.ready.t >= _UTILISATION_LAG:
            self.utilization.add(device.sample.utilization_pct)
        self.seen = _copy_at_work(device, run, work)

    def finish(self, store: Store, run: Run) -> None:
        ended = run_result(store, run, self.given)
        if ended.status != "done":
            self.reason, self.seen = ended.reason, None
            return
        self.result = result = ended.results[0]
        assert self.seen
        self.seen = seen = _copy_at_work(self.seen, run, run.device_runs[self.seen.info.dev])
        work = self.work
        assert work
        work.live = work.mean
        work.text.cursor = len(work.text.whole)  # A fast model has filled its context and begun again.
        if seen.sample:
            seen.sample = msgspec.structs.replace(
                seen.sample,
                power_w=result.power_w,
                sm_clock_mhz=result.sm_clock_mhz,
                utilization_pct=self.utilization.value,
            )

    @property
    def work(self) -> DeviceRun | None:
        return self.seen.device_run if self.seen else None

    @property
    def is_over(self) -> bool:
        return bool(self.result or self.reason)

    @property
    def rate(self) -> float | None:
        """This is its result, or its present rate while it runs."""
        if self.result:
            return self.value
        live = self.work.live if self.work else None
        return getattr(live, "link_gb_per_s" if self.figure == "bus_gb_per_s" else self.figure, None)

    @property
    def so_far(self) -> DeviceResult | None:
        """This is its result, or its means until now while it runs."""
        return self.result or (device_result(self.seen, self.work) if self.seen and self.work else None)

    @property
    def measured(self) -> DeviceResult:
        assert self.result
        return self.result

    @property
    def value(self) -> float:
        return float(getattr(self.measured, self.figure))

    @property
    def of_ceiling(self) -> float | None:
        ceiling = ceiling_of(self.measured, self.figure)
        return self.value / ceiling if ceiling else None

    @property
    def step_seconds(self) -> float:
        return self.measured.seconds / self.measured.steps

    @property
    def waiting_share(self) -> float:
        """This is the share of its time that the device lost to the host, or a CPU to other programs."""
        totals = self.work.totals if self.work else None
        return totals.waiting_seconds / totals.seconds if totals and totals.seconds else 0

    @property
    def bound(self) -> str:
        """These are words that can follow "was"."""
        words = {"overhead": "far under both roofs", "unknown": "under no known roof"}
        return words.get(self.measured.bound, f"{self.measured.bound}-bound")
