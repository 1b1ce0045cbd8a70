"""A profiled job, folded from its steps, lines and windows. Its memory is bounded, however long the job runs."""

from collections import defaultdict
from itertools import chain
from typing import TypeVar

import msgspec
from msgspec import Struct

from rooftop import events as ev
from rooftop.events.profile import MODEL_PARTS
from rooftop.profile.totals import ActivityTotals
from rooftop.state.steps import LineTotals, SizeTotals, StepTotals

_SAMPLE_ROWS, _TRACE_ROWS = 1000, 5000
_MOST_RANKS = 4096
_RECORDING_COST = 10e-6  # seconds that the profiler adds around an operator, with the views and calls that lead to it
T = TypeVar("T", bound=Struct)


def counted(activity: ev.Activity) -> tuple[float, float]:
    """Its FLOPs, and the bytes that it moved to and from the device's own memory."""
    local = [each for each in activity.operators if each.family not in ("collective", "transfer")]
    return sum(each.flops or 0 for each in local), sum(each.bytes or 0 for each in local)


def _scaled(value: T, times: float, pace: float) -> T:
    """Returns it as if it had happened that many times, each taking `pace` times as long."""
    changed: dict[str, object] = {}
    for name in value.__struct_fields__:
        amount = getattr(value, name)
        if amount and name in ("operators", "kernels", "patterns"):
            changed[name] = tuple(_scaled(each, times, pace) for each in amount)
        elif amount and name.endswith("seconds"):
            changed[name] = amount * times * pace
        elif amount and name == "calls":
            changed[name] = max(1, round(amount * times))
    if isinstance(value, ev.OperatorTime) and value.calls:  # so that the work of one call stays exact
        calls = max(1, round(value.calls * times))
        changed |= {
            name: getattr(value, name) / value.calls * calls for name in ("flops", "bytes") if getattr(value, name)
        }
    return msgspec.structs.replace(value, **changed)


class _Windows:
    """The windows over steps of one size."""

    def __init__(self) -> None:
        self._totals = ActivityTotals(_SAMPLE_ROWS)
        self._steps = 0
        self._model = self._asleep = self._queued = 0.0

    def add(self, window: ev.Window) -> None:
        self._totals.add(window.activity)
        self._steps += window.steps
        self._model += window.model_seconds
        self._asleep += window.asleep_seconds
        self._queued += window.queued_seconds

    def _cpu_pace(self, seen: ev.Activity, steps: SizeTotals) -> float:
        """A CPU's speed varies with what else it runs. So operators keep only their share of the model's time.

        That share leaves out what the profiler added between them, and any wait for a core.
        """
        if not seen.work_seconds or self._model < seen.work_seconds / 2:  # They mostly ran outside the model.
            return 1
        between = max(0, self._model - seen.work_seconds)
        asleep = min(between, self._asleep)
        outside = sum(map(steps.part_seconds, MODEL_PARTS)) * self._steps
        added = max(self._model - outside, self._queued + _RECORDING_COST * sum(each.calls for each in seen.operators))
        awake = min(self._model, seen.work_seconds) + max(0, between - asleep - added)
        return (outside - asleep) / awake if outside > asleep else 1

    def over(self, steps: SizeTotals, on_cpu: bool) -> ev.Activity:
        """The profiler stretches a step, so the work is that of the windows, and the time that of the other steps."""
        seen, seconds = self._totals.activity(), steps.count * steps.step_seconds
        times, loading = steps.count / self._steps, steps.count * steps.part_seconds("data")
        pace = self._cpu_pace(seen, steps) if on_cpu else 1
        if seen.busy_seconds:
            pace = min(pace, (seconds - loading if on_cpu else seconds) / (seen.busy_seconds * times))
        whole = _scaled(seen, times, pace)
        idle = max(0, seconds - whole.busy_seconds)
        loading = min(loading, idle)
        paused = min(seen.paused_seconds * times, idle - loading)
        return msgspec.structs.replace(whole, seconds=seconds, loading_seconds=loading, paused_seconds=paused)


class RankProfile:
    """One process's work on one device."""

    def __init__(self, rank: int, dev: str, saved: bool) -> None:
        self.rank, self.dev, self._saved = rank, dev, saved
        self.steps = StepTotals()
        self._forget_windows()

    def _forget_windows(self) -> None:
        self.windows = 0
        self.sampled_seconds = 0.0
        self.by_size: dict[int, _Windows] = defaultdict(_Windows)
        self._whole = ActivityTotals(_TRACE_ROWS if self._saved else _SAMPLE_ROWS)
        self._latest: ev.Window | None = None

    def add_steps(self, steps: ev.Steps) -> None:
        if self.steps.add(steps) and not self._saved:
            self._forget_windows()

    def add_window(self, window: ev.Window) -> None:
        self.windows += 1
        self.sampled_seconds += window.activity.seconds
        if window.steps and not self._saved:
            self.by_size[window.size].add(window)
            return
        if self._latest:
            self._whole.add(self._latest.activity, _times(self._latest, window.t))
        self._latest = window

    def activity(self, steps: StepTotals, until: float) -> ev.Activity:
        """A running job's is that of its steady loop, less any size of step that no window has seen."""
        totals = ActivityTotals(_TRACE_ROWS if self._saved else _SAMPLE_ROWS)
        if self._latest:
            totals.add(self._whole.activity())
            totals.add(self._latest.activity, _times(self._latest, until))
        for size, same in steps.sizes.items():
            if size in self.by_size:
                totals.add(self.by_size[size].over(same, on_cpu=self.dev == ev.CPU))
        return totals.activity()


def _times(window: ev.Window, until: float) -> int:
    """A trace counts once. A window that has no steps stands for the time until the next."""
    seconds = window.activity.seconds
    period = min(window.period, seconds + until - window.t)
    return max(1, round(min(period / seconds, 1e6))) if seconds else 1


class JobProfile:
    def __init__(self, started: ev.JobStarted) -> None:
        self.started = started
        self.ended: ev.JobEnded | None = None
        self.cpu_use: ev.CpuUse | None = None
        self.world = 1
        self.notes: list[str] = []
        self.waiting: str | None = None  # why there are no operators yet
        self.lines: dict[int, LineTotals] = defaultdict(LineTotals)  # by rank
        self.changes = 0
        self._ranks: dict[tuple[int, str], RankProfile] = {}
        self._with_only_lines: dict[int, RankProfile] = {}

    @property
    def ranks(self) -> list[RankProfile]:
        return sorted((self._ranks or self._with_only_lines).values(), key=lambda each: (each.rank, each.dev))

    def steps_of(self, rank: RankProfile) -> StepTotals:
        """A process with several GPUs has its steps timed on one."""
        siblings = (each for each in self._ranks.values() if each.rank == rank.rank)
        return next((each.steps for each in chain([rank], siblings) if each.steps.sizes), rank.steps)

    def apply(self, event: ev.Window | ev.Steps | ev.Lines | ev.JobNote | ev.JobEnded | ev.CpuUse) -> None:
        self.changes += 1
        if isinstance(event, ev.JobEnded):
            self.ended = event
            if event.status == 0:  # A job that had to be stopped shows the line on which it hung.
                for lines in self.lines.values():
                    lines.drop_those_after_the_loop()
        elif isinstance(event, ev.CpuUse):
            self.cpu_use = event
        elif isinstance(event, ev.JobNote) and event.provisional:
            self.waiting = event.text
        elif isinstance(event, ev.JobNote):
            self.notes = list(dict.fromkeys([*self.notes, event.text]))[:20]
        elif isinstance(event, ev.Lines):
            if event.rank in self.lines or len(self.lines) < _MOST_RANKS:
                self.lines[event.rank].add(event)
                self._with_only_lines[event.rank] = RankProfile(event.rank, event.dev, self.started.saved)
        elif (key := (event.rank, event.dev)) in self._ranks or len(self._ranks) < _MOST_RANKS:
            rank = self._ranks.get(key) or self._ranks.setdefault(key, RankProfile(*key, self.started.saved))
            if isinstance(event, ev.Steps):
                rank.add_steps(event)
                if not event.at_exit and event.rank in self.lines:
                    self.lines[event.rank].note_step()
            else:
                rank.add_window(event)
            self.world = max(self.world, event.world)
