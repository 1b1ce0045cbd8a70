"""A whole stream of events, summed up or laid out as rows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timezone
from typing import TYPE_CHECKING

from msgspec import Struct

from rooftop import events as ev
from rooftop.hardware import throttle
from rooftop.state.devices import DeviceState, Key
from rooftop.state.metrics import METRICS
from rooftop.state.store import State, Store
from rooftop.views.results import SCHEMA, RunResult
from rooftop.views.timeline import Timeline
from rooftop.views.tried import Tried

if TYPE_CHECKING:  # the dashboard loads this file, and must start quickly
    from rooftop.views.profile.report import Profile

REAL_DATES = 1e8  # a log without dates counts from zero


class Spread(Struct, frozen=True):
    min: float | None = None
    mean: float | None = None
    max: float | None = None


class DeviceSummary(Struct, frozen=True, kw_only=True):
    """Its fields, like Summary's, are public JSON: add, never rename."""

    index: int
    device: str
    kind: str
    name: str
    host: str
    state: State
    samples: int
    readings: dict[str, Spread]  # by metric; in JSON, each is a field of the device
    energy_j: float | None
    throttled_seconds: dict[str, float]
    has_throttle_readings: bool = False
    xids: int
    assumed_dtype: str | None = None  # It is set if any of the rates is an estimate.
    tflops_at_most: bool = False  # Some of the TFLOPS are only an upper bound.


class ServerSummary(Struct, kw_only=True):
    host: str
    url: str | None
    engine: str | None
    model: str | None
    tokens: float = 0  # generated
    prompt_tokens: float = 0  # computed
    busy_seconds: float = 0


class Summary(Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    seconds: float
    devices: list[DeviceSummary]
    runs: list[RunResult]  # each at its last setting
    settings: list[RunResult] = []
    has_check: bool
    servers: list[ServerSummary] = []
    profile: "Profile | None" = None
    skipped_lines: int = 0
    notes: list[str] = []


class _Range:
    def __init__(self, first: float) -> None:
        self.least = self.most = self.total = first
        self.count = 1

    def add(self, value: float) -> None:
        self.least, self.most = min(self.least, value), max(self.most, value)
        self.total += value
        self.count += 1


class _Tally:
    def __init__(self) -> None:
        self._samples = 0
        self._ranges: dict[str, _Range] = {}
        self._energy_j: float | None = None
        self._meter: float | None = None
        self._has_estimate = self._has_upper_bound = self._has_throttle = False

    def add(self, device: DeviceState) -> None:
        reading = device.history[-1]
        self._samples += 1
        self._has_throttle |= reading.sample.throttle is not None
        if device.dot and reading.point and not reading.point.counted:
            self._has_estimate = True
            self._has_upper_bound |= reading.point.at_most
        for key, metric in METRICS.items():
            value = metric.of(reading)
            if value is None:
                continue
            if key in self._ranges:
                self._ranges[key].add(value)
            else:
                self._ranges[key] = _Range(value)
        if (meter := reading.sample.energy_j) is not None:  # it starts again when a remote host reconnects
            used = 0 if self._meter is None else max(0, meter - self._meter)
            self._energy_j, self._meter = (self._energy_j or 0) + used, meter

    def summary(self, store: Store, device: DeviceState) -> DeviceSummary:
        spreads = {key: Spread(each.least, each.total / each.count, each.most) for key, each in self._ranges.items()}
        return DeviceSummary(
            index=device.info.index,
            device=device.info.dev,
            kind=device.info.kind,
            name=device.info.name,
            host=device.host.title,
            state=store.state(device),
            samples=self._samples,
            readings={key: spreads.get(key, Spread()) for key in METRICS},
            energy_j=self._energy_j,
            throttled_seconds={name: round(seconds, 3) for name, seconds in device.throttled_seconds.items()},
            has_throttle_readings=self._has_throttle,
            xids=device.xids,
            assumed_dtype=store.assumed_dtype if self._has_estimate else None,
            tflops_at_most=self._has_upper_bound,
        )


def caveats(devices: Sequence[DeviceSummary]) -> list[str]:
    """Returns sentences on how far the rates can be trusted."""
    sentences = []
    if dtype := next((each.assumed_dtype for each in devices if each.assumed_dtype), None):
        sentences.append(f"Outside rooftop's runs, rates are estimates from counters, assuming {dtype}.")
    if any(each.tflops_at_most for each in devices):
        sentences.append("Some of those TFLOPS are only upper bounds.")
    return sentences


def _count_served(store: Store, sample: ev.ServerSample, totals: dict[tuple[Key, str | None], ServerSummary]) -> None:
    key = sample.host, sample.server
    if key in store.servers and (sample.tokens or sample.prompt_tokens):
        info = store.servers[key].info
        first = ServerSummary(host=store.hosts[info.host].title, url=info.url, engine=info.engine, model=info.model)
        total = totals.setdefault((key, info.model), first)
        total.tokens += sample.tokens
        total.prompt_tokens += sample.prompt_tokens or 0
        total.busy_seconds += sample.seconds


def summarise(
    events: Iterable[ev.Event], store: Store, tried: Tried | None = None, timeline: Timeline | None = None
) -> Summary:
    from rooftop.views.profile.report import job_profile

    tried = tried or Tried(store)
    tallies: defaultdict[Key, _Tally] = defaultdict(_Tally)
    servers: dict[tuple[Key, str | None], ServerSummary] = {}
    began, has_check = None, False
    for event in events:
        store.apply(event)
        began = event.t if began is None else began
        if isinstance(event, ev.Sample):
            if device := store.devices.get((event.host, event.dev)):
                tallies[device.key].add(device)
            if timeline:
                timeline(event)
        elif isinstance(event, ev.ServerSample):
            _count_served(store, event, servers)
        elif isinstance(event, ev.CheckBegan):
            has_check = True
        else:
            tried(event)
    settings = tried.finish()
    return Summary(
        seconds=round(store.now - began, 3) if began is not None else 0,
        devices=[tallies[device.key].summary(store, device) for device in store.ordered()],
        runs=tried.runs,
        settings=[each.result for each in settings],
        has_check=has_check,
        servers=list(servers.values()),
        profile=job_profile(store, store.job) if store.job else None,
    )


def _cell(figure: float | None) -> float | None:
    if figure is None:
        return None
    return int(figure) if figure == int(figure) else round(figure, 4)


def rows(events: Iterable[ev.Event], store: Store) -> Iterator[list[object]]:
    """A heading, then a row for each sample. The slice has its own column: a spreadsheet makes a date of 0/1."""
    where = "time", "seconds", "host", "index", "slice", "name"
    yield [*where, *METRICS, "energy_j", "throttle", "bound", "source", "tflops_at_most"]
    began = None
    for event in events:
        store.apply(event)
        began = event.t if began is None else began
        if isinstance(event, ev.Sample) and (device := store.devices.get((event.host, event.dev))):
            reading, info = device.history[-1], device.info
            moment = datetime.fromtimestamp(event.t, timezone.utc).isoformat(timespec="milliseconds")
            figures = [*(metric.of(reading) for metric in METRICS.values()), event.energy_j]
            yield [
                moment if event.t > REAL_DATES else None,
                round(event.t - began, 3),
                device.host.title,
                info.index,
                info.dev.partition("/")[2],
                info.name,
                *map(_cell, figures),
                " ".join(throttle.names(event.throttle)),
                device.bound,
                reading.point and ("counted" if reading.point.counted else "estimated"),
                reading.point and int(reading.point.at_most),
            ]
