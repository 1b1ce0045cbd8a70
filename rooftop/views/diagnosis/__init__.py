"""One diagnosis for a whole node: which GPU is at fault, and why. docs/reference/rules.md lists the kinds."""

from collections.abc import Hashable, Iterable, Iterator
from typing import get_args

from rooftop.common import text
from rooftop.state.devices import DeviceState, HostState
from rooftop.state.diagnosis import Diagnosed, Kind
from rooftop.state.diagnosis import Diagnosis as Diagnosis
from rooftop.state.store import Store
from rooftop.views.diagnosis.rules import TO_KEEP, TO_RAISE, TO_SUSPECT, Case, judge
from rooftop.views.diagnosis.window import LEAST_SAMPLES, SECONDS, Window, job_of
from rooftop.views.line import Line

KINDS: tuple[Kind, ...] = get_args(Kind)
_PRIORITY: tuple[Kind, ...] = ("stalled", "straggler", "low_clock", "starved")
_EVERY = 1.0  # seconds: more often would only cost CPU, and make the figures hard to read
_EVERY_IF_HEALTHY = 2.0
_LEAST_SECONDS = 1.0  # utilisation can lag by this much


def _windows(store: Store, host: HostState) -> Iterator[Window]:
    for device in store.devices.values():
        if device.host is host and device.info.kind == "gpu" and not device.info.parent and store.state(device) == "ok":
            yield Window.recent(device, store.now)


def _is_long_enough(window: Window) -> bool:
    readings = window.readings
    return len(readings) >= LEAST_SAMPLES and readings[-1].sample.t - readings[0].sample.t >= _LEAST_SECONDS


def _cases(windows: Iterable[Window]) -> Iterator[Case]:
    """A GPU whose job is unknown is compared with no other."""
    groups: dict[Hashable, list[Window]] = {}
    for window in windows:
        device, job = window.device, job_of(window.device)
        groups.setdefault(device if job is None else (job, device.info.name), []).append(window)
    for group in groups.values():
        for window in group:
            yield Case(window, [each for each in group if each is not window], TO_RAISE)


def _lasts(case: Case, kind: Kind) -> bool:
    """In each part of the window, so that a job's start or a short slowdown is not taken for a fault."""
    # Each GPU needs two samples in a part, since its first sample has no counters.
    is_full = all(len(each.readings) >= 2 * LEAST_SAMPLES for each in (case.gpu, *case.siblings))
    count = 4 if is_full and kind != "starved" else 2  # a starved GPU may work in bursts, seconds apart
    parts = zip(case.gpu.parts(count), *(each.parts(count) for each in case.siblings), strict=True)
    return all(judge(Case(gpu, siblings, TO_SUSPECT)) for gpu, *siblings in parts)


def _work_out(store: Store, host: HostState) -> tuple[Diagnosis, ...]:
    earlier, memory = host.diagnosed, max(SECONDS, 2 * host.interval)
    standing = {each.dev for each in earlier.found} if earlier and store.now - earlier.t <= memory else set()
    found = []
    for case in _cases(filter(_is_long_enough, _windows(store, host))):
        if case.gpu.device.info.dev in standing:
            diagnosis = judge(case._replace(limits=TO_KEEP))
        else:
            diagnosis = judge(case)
            diagnosis = diagnosis if diagnosis and _lasts(case, diagnosis.kind) else None
        if diagnosis:
            found.append(diagnosis)
    return tuple(found)


def _present(store: Store, host: HostState) -> Diagnosed:
    earlier = host.diagnosed
    if earlier and store.now - earlier.t < (_EVERY if earlier.found else _EVERY_IF_HEALTHY):
        return earlier
    return Diagnosed(store.now, _work_out(store, host))


def remember(store: Store) -> None:
    """For commands that keep watching, every second or so: a diagnosis that stands is kept on less evidence."""
    for host in store.hosts.values():
        host.diagnosed = _present(store, host)


def diagnose(store: Store) -> list[Diagnosis]:
    """At most one for each GPU, the most serious first. Empty where nothing is wrong."""
    found = [each for host in store.hosts.values() for each in _present(store, host).found]
    found = [each for each in found if store.state(store.devices[each.key]) == "ok"]
    return sorted(found, key=lambda each: (_PRIORITY.index(each.kind), each.host, store.devices[each.key].info.index))


def by_device(store: Store) -> dict[DeviceState, Diagnosis]:
    return {store.devices[each.key]: each for each in diagnose(store)}


def concerning(store: Store, device: DeviceState) -> list[Diagnosis]:
    """Returns what is wrong with this GPU, or with another that its job runs on."""

    def shares_its_job(other: DeviceState) -> bool:
        return other.host is device.host and (job := job_of(device)) is not None and job == job_of(other)

    return [each for each in diagnose(store) if each.key == device.key or shares_its_job(store.devices[each.key])]


def waited_for(store: Store, device: DeviceState) -> DeviceState | None:
    """The stalled GPU that this one waits for."""
    stalled = (each for each in _present(store, device.host).found if device.info.dev in each.waiting)
    return next((store.devices[each.key] for each in stalled), None)


def looks_suspect(store: Store, host: HostState) -> bool:
    """Says whether the samples so far, however few, hint at a fault or show a load that is changing."""
    cases = _cases(each for each in _windows(store, host) if each.readings)
    return any(not case.gpu.device.load.settled or judge(case._replace(limits=TO_SUSPECT)) for case in cases)


def has_enough_samples(store: Store, host: HostState) -> bool:
    return all(_is_long_enough(each) and each.device.load.settled for each in _windows(store, host))


def lines(store: Store, about: DeviceState | None = None) -> list[Line]:
    """Where several GPUs of a host have the same fault, the first is described and the rest are listed."""
    alike: dict[tuple[str, Kind, str], list[Diagnosis]] = {}
    for diagnosis in concerning(store, about) if about else diagnose(store):
        alike.setdefault((diagnosis.host, diagnosis.kind, diagnosis.note), []).append(diagnosis)
    said = []
    for first, *rest in alike.values():
        indices = text.ranges(store.devices[each.key].info.index for each in rest)
        also = f" Likewise {'GPU' if len(rest) == 1 else 'GPUs'} {indices}." if rest else ""
        said.append(Line(first.summary + also, first.level))
    return said
