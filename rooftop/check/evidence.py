"""Everything that the rules need, folded from events. Its memory is bounded, however long the soak."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import asdict

from rooftop import events as ev
from rooftop.check.probes.trials import PAIRS_TAG, SOAK, TRIALS, Trial
from rooftop.check.soak_log import SoakLog, name_in
from rooftop.common.series import Series
from rooftop.state.devices import DeviceState
from rooftop.state.runs import DeviceRun, Run
from rooftop.state.store import Store
from rooftop.views.clocks import LASTING, Tally, is_working

_SERIES_KEYS = ("power_w", "sm_clock_mhz", "temperature_c")
_START_UP_SECONDS = 60  # a slow driver can take this long before the check begins
_MOST_EARLY_XIDS = 1000
_MOST_HEALTHS = 32
_RATE_SECONDS = 60  # errors are also counted in spans this long, or a night would hide a burst
_RATED = ("nvlink_crc_errors", "pcie_replays")
_EVER_GROWING = ("t", "ecc_corrected", "sram_corrected", *_RATED)
_FAR_OVER_LIMIT = 1.5  # times the power limit; a healthy GPU's brief peaks stay well under it


class Drop:
    """A lasting fall of a reading from the highest value that it had reached."""

    def __init__(self, lasting: int) -> None:
        self._lasting = lasting  # samples
        self.fall: tuple[int, int] | None = None  # from, to
        self._highest = 0
        self._samples_under = 0

    def add(self, value: int | None) -> None:
        if not value:
            return
        self._highest = max(self._highest, value)
        self._samples_under = self._samples_under + 1 if value < self._highest else 0
        if self._samples_under >= self._lasting:
            self.fall = self._highest, value


class Growth(NamedTuple):
    errors: int
    seconds: float

    @classmethod
    def between(cls, first: ev.Health, last: ev.Health, key: str) -> "Growth":
        before, after = getattr(first, key), getattr(last, key)
        errors = 0 if before is None or after is None else max(0, after - before)
        return cls(errors, max(1, last.t - first.t))

    @property
    def rate(self) -> float:
        return self.errors / self.seconds


def _tells_news(health: ev.Health, others: list[ev.Health]) -> bool:
    """Says whether it has a state that none of the others has. A reading that failed once is no state."""
    return any(
        value is not None and all(value != getattr(other, key) for other in others)
        for key, value in asdict(health).items()
        if key not in (*_EVER_GROWING, "failed")
    )


@dataclass(eq=False)
class CheckedDevice:
    """What the check has seen of one device."""

    state: DeviceState
    at_rest: ev.Sample | None  # before any load of ours
    other_processes: list[ev.Process]
    lost: ev.Lost | None  # kept even if it answers again
    clocks: Tally
    healths: list[ev.Health] = field(default_factory=list)  # the first, the latest, and those between that differ
    span_began: ev.Health | None = None
    bursts: dict[str, Growth] = field(default_factory=dict)  # the worst span, by field of Health
    xids: Counter[int] = field(default_factory=Counter)
    samples: int = 0
    samples_with: Counter[str] = field(default_factory=Counter)  # by field of Sample
    samples_far_over_limit: int = 0  # of power
    run_clocks: dict[DeviceRun, Tally] = field(default_factory=dict)
    width_drop: Drop = field(default_factory=lambda: Drop(1))  # of the PCIe link
    generation_drop: Drop = field(default_factory=lambda: Drop(LASTING))
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    device_runs: dict[str, DeviceRun] = field(default_factory=dict)  # by trial
    refusals: dict[str, ev.RunEnded] = field(default_factory=dict)  # by trial
    readings: defaultdict[str, Series] = field(default_factory=lambda: defaultdict(Series))  # by field of Sample
    tflops: defaultdict[str, Series] = field(default_factory=lambda: defaultdict(Series))  # by trial

    @property
    def info(self) -> ev.Device:
        return self.state.info

    @property
    def is_whole_gpu(self) -> bool:
        return self.info.kind == "gpu" and not self.info.parent

    @property
    def is_desktop_card(self) -> bool:
        """These ship with ECC off, may sit in a narrow slot, and may narrow their link when idle."""
        return any(word in self.info.name for word in ("GeForce", "RTX", "Quadro", "TITAN"))

    @property
    def is_sxm(self) -> bool:
        """It is a module on a board with NVLink built in. A PCIe card's bridge is optional."""
        return bool(self.state.roofs and self.state.roofs.nvlink_gb_per_s)

    @property
    def is_denied(self) -> bool:
        """This user may not read it."""
        return bool(self.lost and self.lost.denied)

    @property
    def health(self) -> ev.Health:
        """The latest reading, or an empty one."""
        return self.healths[-1] if self.healths else ev.Health(self.info.dev, t=0)

    def run_of(self, trial: Trial) -> DeviceRun | None:
        return self.device_runs.get(trial.name)

    def clocks_in(self, run: DeviceRun) -> Tally:
        return self.run_clocks.setdefault(run, Tally(self.state))

    def least(self, key: str) -> float | None:
        """Of a field of Sample."""
        return self.ranges[key][0] if key in self.ranges else None

    def most(self, key: str) -> float | None:
        """Of a field of Sample."""
        return self.ranges[key][1] if key in self.ranges else None

    def highest_count(self, key: str) -> int:
        """Of a field of Health. It is 0 if the GPU never reported one."""
        return max((getattr(health, key) or 0 for health in self.healths), default=0)

    def growth(self, key: str) -> Growth:
        """Returns an error counter's growth in the check or in its worst minute. Earlier errors mean nothing."""
        healths = [health for health in self.healths if getattr(health, key) is not None]
        if not healths:
            return Growth(0, 1)
        whole = Growth.between(healths[0], healths[-1], key)
        return max(whole, self.bursts.get(key, whole), key=lambda growth: growth.rate)

    def add_health(self, health: ev.Health) -> None:
        kept = self.healths
        if len(kept) > 1 and (len(kept) >= _MOST_HEALTHS or not _tells_news(kept[-1], [*kept[:-1], health])):
            kept.pop()
        kept.append(health)
        began = self.span_began = self.span_began or health
        for key in _RATED:
            errors, seconds = Growth.between(began, health, key)
            span = Growth(errors, max(seconds, _RATE_SECONDS))
            self.bursts[key] = max(span, self.bursts.get(key, span), key=lambda growth: growth.rate)
        if health.t - began.t >= _RATE_SECONDS:
            self.span_began = health

    def observe(self, sample: ev.Sample, seconds: float) -> None:
        if self.at_rest is None:
            self.at_rest = sample
        for key, value in asdict(sample).items():
            if isinstance(value, int | float):
                least, most = self.ranges.get(key, (value, value))
                self.ranges[key] = min(least, value), max(most, value)
                self.samples_with[key] += 1
                if key in _SERIES_KEYS:
                    self.readings[key].add(seconds, value)
        self.samples += 1
        if sample.power_limit_w and (sample.power_w or 0) > _FAR_OVER_LIMIT * sample.power_limit_w:
            self.samples_far_over_limit += 1
        self.clocks.add(sample)
        run = self.state.device_run
        if run and run.ready:
            self.clocks_in(run).add(sample)
        under_load = bool(run and run.steps and is_working(sample))
        if under_load:  # an idle link slows itself
            self.generation_drop.add(sample.pcie_gen)
        if under_load or not self.is_desktop_card:
            self.width_drop.add(sample.pcie_width)


class Evidence:
    """A sink for events. `store` holds whatever came before. If a stream has several checks, the last one counts."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.events_missing = False  # a recording had lines that could not be read
        self._early_xids: deque[ev.Xid] = deque(maxlen=_MOST_EARLY_XIDS)
        self._reset(None)

    @classmethod
    def of(cls, events: Iterable[ev.Event]) -> "Evidence":
        evidence = cls(Store())
        for event in events:
            evidence(event)
        return evidence

    def _reset(self, began: ev.CheckBegan | None) -> None:
        self.began = began
        self.ended: ev.CheckEnded | None = None
        self.header = next((host.header for host in self.store.hosts.values()), None)
        self.now = began.t if began else 0
        self.devices: dict[str, CheckedDevice] = {}
        self.host_reads: list[ev.HostRead] = []  # none in older recordings
        self.pair_runs: list[Run] = []
        self.peer_copies: dict[tuple[str, str], ev.PeerCopied] = {}  # each pair's fastest, or one that was not intact
        self.peers: dict[int, ev.PeerChecked] = {}
        self.node_pairs: list[ev.PairTested] = []
        self.phases: list[tuple[float, str]] = []  # when each trial began
        self.soak = SoakLog(self.now)
        self._run: Run | None = None
        self._trial = ""  # the name of the one whose figures that run gives
        if began is None:
            return
        for state in self.store.ordered():
            # The CPU may have joined a dashboard of GPUs, for the tour.
            if state.info.kind == "gpu" or state.info.dev in began.devs:
                self._add_device(state)
        while self._early_xids:
            xid = self._early_xids.popleft()
            if xid.t >= began.t - _START_UP_SECONDS and xid.dev in self.devices:
                self.devices[xid.dev].xids[xid.code] += 1

    def _add_device(self, state: DeviceState) -> None:
        device = CheckedDevice(state, None, state.other_processes, state.lost, Tally(state))
        if state.sample:
            device.observe(state.sample, 0)
        self.devices[state.info.dev] = device

    @property
    def seconds(self) -> float:
        return self.now - self.began.t if self.began else 0

    @property
    def complete(self) -> bool:
        return bool(self.ended and not self.ended.interrupted)

    @property
    def loaded(self) -> list[CheckedDevice]:
        """The devices that were chosen to take load."""
        chosen = self.began.devs if self.began else ()
        return [device for dev, device in self.devices.items() if dev in chosen]

    def __call__(self, event: ev.Event) -> None:
        self.store.apply(event)
        if isinstance(event, ev.CheckBegan):
            self._reset(event)
        elif isinstance(event, ev.SkippedLine):
            self.events_missing |= not self.ended
        elif self.began and not self.ended:
            self.now = max(self.now, event.t)
            self.soak.add(event)
            if device := self.devices.get(getattr(event, "dev", "")):
                self._device_event(device, event)
            else:
                self._other_event(event)
        elif isinstance(event, ev.Xid):
            self._early_xids.append(event)

    def _device_event(self, device: CheckedDevice, event: ev.Event) -> None:
        match event:
            case ev.Sample():
                device.observe(event, self.seconds)
            case ev.Health():
                device.add_health(event)
            case ev.Xid():
                device.xids[event.code] += 1
            case ev.Lost():
                device.lost = event
            case ev.Processes() if not self.phases:
                device.other_processes = device.state.other_processes
            case ev.Progress() if self._run:
                trial = TRIALS.get(self._trial)
                if trial and trial.charts_tflops:
                    device.tflops[trial.name].add(self.seconds, event.flops / event.seconds / 1e12)

    def _other_event(self, event: ev.Event) -> None:
        match event:
            case ev.Device() if event.kind == "gpu":
                self._add_device(self.store.devices[event.host, event.dev])
            case ev.RunStarted():
                self._run_started(event)
            case ev.RunEnded() if self._run and self._run.ended is event and not self._run.device_runs:
                for device in self.devices.values():
                    device.refusals[self._trial] = event
            case ev.HostRead():
                self.host_reads[1:] = [event]  # the first and the latest
            case ev.Xid() | ev.Lost() | ev.Health():  # of no known GPU, so its line is damaged
                self.events_missing = True
            case ev.PeerCopied():
                pair = event.source, event.target
                copies = event, self.peer_copies.get(pair, event)
                self.peer_copies[pair] = min(copies, key=lambda copy: (copy.intact, copy.seconds))
            case ev.PeerChecked():
                self.peers[event.rank] = event
            case ev.PairTested():
                self.node_pairs.append(event)
            case ev.CheckEnded():
                self.ended = event

    def _run_started(self, started: ev.RunStarted) -> None:
        run = self._run = self.store.hosts[started.host].run
        assert run
        phase = self._trial = started.tag
        if test := name_in(started.tag):
            self.soak.begin(test, run)
            phase = SOAK.name
            if test == self.soak.tests[0]:
                self._trial = SOAK.name
        if not self.phases or self.phases[-1][1] != phase:
            self.phases.append((self.seconds, phase))
        if started.tag == PAIRS_TAG:
            self.pair_runs.append(run)
        for dev, device_run in run.device_runs.items():
            if dev in self.devices:
                self.devices[dev].device_runs[self._trial] = device_run
