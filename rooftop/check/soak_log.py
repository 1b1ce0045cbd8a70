"""What a soak has seen, folded from its events. Of its thousands of runs it keeps the sums and the first faults."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import NamedTuple

from rooftop import events as ev
from rooftop.common.series import Series
from rooftop.common.text import clock, whole
from rooftop.state.runs import DeviceRun, Run

_TAG = "soak: "
_MOST_NOTICED = 1000


def tag_of(test: str) -> str:
    return _TAG + test


def name_in(tag: str) -> str | None:
    """Returns the name of the soak's test that a run with this tag belongs to."""
    return tag.removeprefix(_TAG) if tag.startswith(_TAG) else None


class Moment(NamedTuple):
    t: float
    seconds: float  # into the check
    test: str
    temperature_c: float | None  # the device's highest in that turn of the test

    @property
    def time(self) -> datetime:
        return datetime.fromtimestamp(self.t, timezone.utc)

    @property
    def words(self) -> str:
        heat = "" if self.temperature_c is None else f", at {whole(self.temperature_c)} °C"
        return f"{clock(self.seconds)} into the check ({self.time:%H:%M:%S} UTC), in {self.test}{heat}"


@dataclass
class WrongValues:
    first: Moment
    last: Moment
    bad_words: list[ev.BadWord] = field(default_factory=list)  # the first few


class Failed(NamedTuple):
    moment: Moment
    ended: ev.WorkerEnded


class RepeatedRun(DeviceRun):
    """Holds one device's part in all the runs of one test, as if they were one run."""

    def __init__(self, dev: str) -> None:
        self.ready = None
        super().__init__()
        self.dev = dev
        self.workload = ""
        self.is_collective = False
        self.turns = 0  # in which it compared values
        self.has_compared = False  # in the present turn
        self.least_bytes: int | None = None  # where the test has such a parameter
        self.wrong_values: WrongValues | None = None
        self.failure: Failed | None = None  # the first that may be the hardware's
        self.mishap: ev.WorkerEnded | None = None  # the latest that is the software's, the host's or another rank's

    def begin(self, ready: ev.Ready | None) -> None:
        if self.ready is None:
            super().begin(ready)
        self.ready, self.stage, self.live = ready, None, None
        if ready and isinstance(size := ready.plan.params.get("bytes"), int):
            self.least_bytes = min(size, self.least_bytes or size)


class SoakLog:
    def __init__(self, check_began: float) -> None:
        self._check_began = check_began
        self.began: float | None = None
        self.seconds = 0.0
        self.finished = False  # it ran for all of its time
        self.test = ""  # the one that is running
        self.turns: Counter[str] = Counter()  # by test, in the order of the cycle
        self.runs: dict[tuple[str, str], RepeatedRun] = {}  # by test and device
        self.refusals: dict[str, ev.RunEnded] = {}  # by test
        self.noticed: list[tuple[Moment, ev.Noticed]] = []
        self.wrong_at: defaultdict[str, Series] = defaultdict(Series)  # by device
        self.hottest: dict[str, float] = {}  # by device, in the present test
        self._temperatures: dict[str, float] = {}
        self._run: Run | None = None

    @property
    def tests(self) -> list[str]:
        return list(self.turns)

    @property
    def cycles(self) -> int:
        """Counts those that have begun."""
        return next(iter(self.turns.values()), 0)

    @property
    def compared(self) -> int:
        return sum(run.compared for run in self.runs.values())

    def lone_runs(self, dev: str) -> list[DeviceRun | None]:
        """Returns the device's part in the tests that involve no other."""
        return [run for run in self.runs.values() if run.dev == dev and not run.is_collective]

    def fault_times(self, device: ev.Device) -> list[float]:
        """Returns the seconds into the check at which a fault first showed on the device, or it gave wrong values."""
        times = [moment.seconds for moment, noticed in self.noticed if noticed.index == device.index]
        times += [run.failure.moment.seconds for run in self.runs.values() if run.failure and run.dev == device.dev]
        return times + [seconds for seconds, _ in self.wrong_at.get(device.dev, Series()).points]

    def begin(self, test: str, run: Run) -> None:
        """It puts its own sums into the run, so that the store adds to those."""
        self.began = run.started.t if self.began is None else self.began
        self.test, self._run, self.hottest = test, run, dict(self._temperatures)
        self.turns[test] += 1
        for dev in run.device_runs:
            repeated = self.runs.setdefault((test, dev), RepeatedRun(dev))
            repeated.ended, repeated.has_compared = None, False
            repeated.workload = run.started.workload
            repeated.is_collective = bool(run.plan and run.plan.cost.link)
            run.device_runs[dev] = repeated

    def _moment(self, t: float, test: str, temperature_c: float | None) -> Moment:
        return Moment(t, max(0, t - self._check_began), test, temperature_c)

    def add(self, event: ev.Event) -> None:
        if isinstance(event, ev.Sample):
            if (degrees := event.temperature_c) is not None:
                self._temperatures[event.dev] = degrees
                self.hottest[event.dev] = max(degrees, self.hottest.get(event.dev, degrees))
        elif isinstance(event, ev.SoakEnded):
            self.finished = True
        elif isinstance(event, ev.Noticed):
            if len(self.noticed) < _MOST_NOTICED:
                self.noticed.append((self._moment(event.t, event.test, event.temperature_c), event))
        elif self._run and getattr(event, "run", None) == self._run.started.run:
            self._run_event(self._run, event)

    def _run_event(self, present: Run, event: ev.Event) -> None:
        assert self.began is not None
        self.seconds = max(self.seconds, event.t - self.began)
        if isinstance(event, ev.RunEnded) and not present.device_runs:
            self.refusals[self.test] = event
        if not isinstance(event, ev.Verified | ev.WorkerEnded) or not (run := self.runs.get((self.test, event.dev))):
            return
        moment = self._moment(event.t, self.test, self.hottest.get(event.dev))
        if isinstance(event, ev.Verified):
            self._verified(run, event, moment)
        elif event.says_nothing_of_hardware:
            run.mishap = event
        elif event.status == "failed" and not (event.cause == "wrong" and run.wrong_values):
            run.failure = run.failure or Failed(moment, event)

    def _verified(self, run: RepeatedRun, event: ev.Verified, moment: Moment) -> None:
        if event.compared and not run.has_compared:
            run.turns, run.has_compared = run.turns + 1, True
        if not event.wrong:
            return
        found = run.wrong_values = run.wrong_values or WrongValues(moment, moment)
        found.last = moment
        found.bad_words = list(dict.fromkeys([*found.bad_words, *event.bad_words]))[: ev.MOST_BAD_WORDS]
        self.wrong_at[event.dev].add(moment.seconds, 1)
