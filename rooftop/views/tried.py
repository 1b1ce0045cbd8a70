"""The settings that were tried, by a sweep or by turning knobs, and which of them are compared with each other."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rooftop import events as ev
from rooftop.common import text
from rooftop.models.finding import short_name
from rooftop.state.runs import Run
from rooftop.state.store import Store
from rooftop.views.results import RunResult, measured_plan, run_result

CUT_SHORT = "The recording does not hold the end of this run."
_LONGEST_NAME = 40  # characters
_MOST = 1000  # runs, and settings


class Setting(NamedTuple):
    result: RunResult
    given: dict[str, str]  # what the user set; the other parameters only follow these
    run: str = ""  # A run has several settings if its knobs were turned.


class Comparison(NamedTuple):
    """This is one workload on the same devices, at settings that differ in the parameters that `keys` names."""

    keys: tuple[str, ...]
    settings: list[Setting]

    @property
    def measured(self) -> list[RunResult]:
        return [each.result for each in self.settings if each.result.results]

    @property
    def unchanged(self) -> ev.Params:
        runs = self.measured
        return {
            name: value
            for name, value in (runs[0].params if runs else {}).items()
            if name not in self.keys and all(run.params.get(name) == value for run in runs)
        }


class Tried:
    """Call it with each event, once the store has it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._active: dict[str, Run] = {}  # by host
        self._settings: dict[tuple[str, str, str], Setting] = {}  # by host, run and parameters
        self.runs: list[RunResult] = []  # each at its last setting

    def __call__(self, event: ev.Event) -> None:
        run = self._active.get(event.host)
        if isinstance(event, ev.RunStarted):
            self._end(event.host)
            if started := self._store.hosts[event.host].run:
                self._active[event.host] = started
        elif run and run.ended is event:
            self._end(event.host)
        elif run and isinstance(event, ev.Retuned) and event.run == run.started.run:
            self._leave(run)

    def _leave(self, run: Run) -> None:
        self._keep(run, replace(run_result(self._store, run, {}), status="done", reason=None), was_left=True)

    def _end(self, host: str) -> None:
        if run := self._active.pop(host, None):
            result = run_result(self._store, run, {})
            if not run.ended:
                result = replace(result, reason=CUT_SHORT)
            if len(self.runs) < _MOST:
                self.runs.append(result)
            if run.ended and run.ended.status != "done" and run.plan and measured_plan(run) is not run.plan:
                # The fault is that of the next setting, which never got to its first step.
                result = replace(result, label=run.plan.label, params=run.plan.params, results=[])
            self._keep(run, result, was_left=bool(run.ended and run.ended.status == "done"))

    def _keep(self, run: Run, result: RunResult, was_left: bool) -> None:
        """A setting that was left before its first step is not kept. Of two visits, the longer counts."""
        key = run.started.host, run.started.run, str(sorted(result.params.items()))
        earlier = self._settings.get(key)
        if was_left and _seconds(result) <= (_seconds(earlier.result) if earlier else 0):
            return
        if earlier or len(self._settings) < _MOST:
            plan = measured_plan(run)
            self._settings[key] = Setting(result, plan.given if plan else {}, run.started.run)

    def finish(self, quit: bool = False) -> list[Setting]:
        """Returns the settings, in the order in which they were first tried. A run that the user `quit` is whole."""
        for host, run in list(self._active.items()):
            if quit:
                self._leave(run)
            else:
                self._end(host)
        return list(self._settings.values())


def _seconds(result: RunResult) -> float:
    return result.results[0].seconds if result.results else 0


def turned(params: Sequence[ev.Params], given: Iterable[str]) -> tuple[str, ...]:
    """Names the parameters that the user set differently, without those that merely follow them."""
    names = dict.fromkeys(name for each in params for name in each)
    changed = [name for name in names if len({each.get(name) for each in params}) > 1]
    chosen = set(given)
    return tuple([name for name in changed if name in chosen] or changed)


def turned_in(settings: Sequence[Setting]) -> tuple[str, ...]:
    planned = [each.result.params for each in settings if each.result.params]
    return turned(planned, (name for each in settings for name in each.given))


def comparisons(settings: Iterable[Setting]) -> list[Comparison]:
    """A comparison goes on through a run, and through later runs that each change one parameter."""
    groups: list[list[Setting]] = []
    latest: dict[tuple[str, ...], list[Setting]] = {}
    for setting in settings:
        workload, results = setting.result.workload, setting.result.results
        # A setting with no result does not say where it was to run, so it goes by its workload alone.
        place = (workload, *(f"{each.host} {each.kind} {each.index} {each.name}" for each in results))
        group = latest.get(place)
        if group is None and not any(each.result.results for each in latest.get((workload,), ())):
            group = latest.get((workload,))
        if group is None or (group[-1].run != setting.run and len(turned_in([group[-1], setting])) > 1):
            groups.append(group := [])
        group.append(setting)
        latest[place] = latest[(workload,)] = group
    return [Comparison(turned_in(group), group) for group in groups]


def places_of(compared: Sequence[Comparison]) -> list[str]:
    """Names where each comparison ran, by as much as tells them apart. The names are empty if all ran in one place."""
    firsts = [each.measured[0].results[0] if each.measured else None for each in compared]
    by_host = len({each.host for each in firsts if each}) > 1
    by_gpu = len({(each.host, each.index) for each in firsts if each and each.kind == "gpu"}) > 1
    names = []
    for each in firsts:
        host = each.host if each and by_host else ""
        names.append(f"{host} {each.title}".strip() if each and by_gpu else host)
    return names


def value_of(name: str, value: int | str) -> str:
    if isinstance(value, str):
        return value
    is_round = value % 1024 == 0 or value == float(f"{value:.3g}")
    return text.binary_size(value) if name == "bytes" and is_round else f"{value:,}"


def _name_of_one(name: str, params: ev.Params) -> str:
    value = value_of(name, params[name])
    if name == "weights":
        return f"{params.get('dtype', value) if value == 'full' else value} weights"
    if name == "fill":
        return {"randn": "random data", "zeros": "zeros", "integers": "integers"}.get(value, f"{value} data")
    if name in ("dtype", "bytes"):  # These explain themselves.
        return value
    if name == "model":
        value = short_name(value)
        return value if len(value) <= _LONGEST_NAME else f"{value[: _LONGEST_NAME - 1]}…"
    return f"{name} {value}"


def name_of_setting(params: ev.Params, names: Iterable[str]) -> str:
    """Returns words such as "batch 8, int4 weights"."""
    return ", ".join(_name_of_one(name, params) for name in dict.fromkeys(names) if name in params)


def has_order(one: ev.Params, other: ev.Params, names: Sequence[str]) -> bool:
    """Says whether a line may join two settings: they differ in one of these parameters, and it is a number."""
    differing = [name for name in names if one.get(name) != other.get(name)]
    return len(differing) == 1 and all(isinstance(each.get(differing[0]), int) for each in (one, other))
