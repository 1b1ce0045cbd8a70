"""The store as Prometheus series. What is unknown has no series, and a silent GPU has only its state."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from rooftop import __version__
from rooftop import events as ev
from rooftop.hardware import throttle
from rooftop.roofline import BOUNDS
from rooftop.state.devices import DeviceState, HostState
from rooftop.state.metrics import METRICS
from rooftop.state.store import State, Store
from rooftop.views import diagnosis, health
from rooftop.views.snapshot import ServerSnapshot, server_snapshots


class Series(NamedTuple):
    name: str  # a counter's ends in _total
    help: str
    value: float | None
    labels: tuple[tuple[str, str], ...] = ()


def _scaled(value: float | None, scale: float) -> float | None:
    return None if value is None else value * scale


def _readings(store: Store, device: DeviceState) -> Iterator[Series]:
    sample = device.sample
    assert sample
    dtype = device.point.dtype if device.point else store.assumed_dtype
    dtype_label = (("dtype", dtype),)
    for key, metric in METRICS.items():
        description = f"{metric.label}, estimated from hardware counters." if metric.derived else f"{metric.label}."
        labels = dtype_label if key == "tflops" else ()
        yield Series(metric.series, description, _scaled(metric.now(device), metric.scale), labels)
    at_most = device.point.at_most if device.point else None
    yield Series("flops_estimate_is_upper_bound", "1 if the estimated FLOPS are only an upper bound.", at_most)
    roof = device.roof(dtype)
    yield Series("peak_flops_per_second", "The dense peak.", _scaled(roof.tflops, 1e12), dtype_label)
    yield Series("peak_memory_bytes_per_second", "The peak memory bandwidth.", _scaled(roof.memory_gb_per_s, 1e9))
    yield Series("memory_capacity_bytes", "The memory's size.", device.info.memory_total_bytes)
    yield Series("energy_joules_total", "Energy used since rooftop started.", sample.energy_j)
    for bound in BOUNDS:
        yield Series("bound", "1 for what limits the work.", bound == device.bound, (("bound", bound),))
    if sample.throttle is None:
        return
    for reason in throttle.REASONS:
        seconds = device.throttled_seconds.get(reason.name, 0)
        yield Series("throttled_seconds_total", "Time throttled, as sampled.", seconds, (("reason", reason.name),))


def _counters(gpu: ev.Health) -> Iterator[Series]:
    for kind, count in (("corrected", gpu.ecc_corrected), ("uncorrectable", gpu.ecc_uncorrected)):
        yield Series("ecc_errors_total", "ECC errors since the driver loaded.", count, (("kind", kind),))
    yield Series("remapped_rows", "Memory rows remapped after uncorrectable errors.", gpu.remapped_uncorrectable)
    yield Series("remap_pending", "1 while a row remap waits for a reset.", gpu.remap_pending)
    yield Series("remap_failed", "1 if a row could not be remapped.", gpu.remap_failed)
    for state, count in (("up", gpu.nvlinks_up), ("down", gpu.nvlinks_down)):
        yield Series("nvlinks", "NVLinks in this state.", count, (("state", state),))
    for kind, count in (("crc", gpu.nvlink_crc_errors), ("recovery", gpu.nvlink_recoveries)):
        yield Series("nvlink_errors_total", "Errors on all its NVLinks.", count, (("kind", kind),))
    yield Series("pcie_replays_total", "Packets sent again on its PCIe link.", gpu.pcie_replays)


def _ports(adapter: ev.Adapter) -> Iterator[Series]:
    for port in adapter.ports:
        labels = ("adapter", adapter.name), ("port", str(port.number))
        is_up = None if port.state is None else port.state == "ACTIVE"
        yield Series("port_up", "1 while the InfiniBand or RoCE port is active.", is_up, labels)
        yield Series("port_rate_bytes_per_second", "Its link's rate.", _scaled(port.gbit_per_s, 1e9 / 8), labels)
        for counter, count in port.errors.items():
            yield Series("port_errors_total", "The port's error counters.", count, (*labels, ("counter", counter)))


def _host_health(host: HostState) -> Iterator[Series]:
    if not host.health or host.health.judged is None:
        return
    yield Series("health_timestamp_seconds", "When the check's passive rules last ran.", host.health.t)
    # One rule can find several faults in one place, and a series may appear only once.
    for index, check, status in dict.fromkeys((each.index, each.check, each.status) for each in health.findings(host)):
        labels = ("gpu", "" if index is None else str(index)), ("check", check), ("status", status)
        yield Series("finding", "1 while a rule of the check finds this.", 1, labels)
    for adapter in host.health.adapters:
        yield from _ports(adapter)


def _device_series(store: Store, device: DeviceState, found: diagnosis.Diagnosis | None) -> Iterator[Series]:
    present = store.state(device)
    for state in get_args(State):
        yield Series("device_state", "1 for the device's state.", state == present, (("state", state),))
    verdict = health.status(store, device)
    for status in get_args(health.Status):
        yield Series("health", "1 for the verdict of the check's rules.", status == verdict, (("status", status),))
    if device.info.kind == "gpu":
        yield Series("xid_errors_total", "Critical Xid errors since rooftop started.", device.xids)
    if present == "ok":
        yield from _readings(store, device)
        for gpu in device.host.health.gpus if device.host.health else ():
            if gpu.dev == device.info.dev:
                yield from _counters(gpu)
    if present == "ok" and device.info.kind == "gpu" and not device.info.parent:
        for kind in diagnosis.KINDS:
            is_found = found is not None and found.kind == kind
            yield Series("diagnosis", "1 for what is wrong with the GPU.", is_found, (("kind", kind),))


def _server_series(server: ServerSnapshot) -> Iterator[Series]:
    identity = ("url", server.url or ""), ("engine", server.engine or ""), ("model", server.model or "")
    gauges = (
        ("tokens_per_second", "Generated tokens.", server.tokens_per_s),
        ("prompt_tokens_per_second", "Prompt tokens that were computed.", server.prompt_tokens_per_s),
        ("ceiling_tokens_per_second", "What the roof allows at this load.", server.ceiling_tokens_per_s),
        ("batch", "The mean requests in a step.", server.batch),
        ("running_requests", "Requests that are being served.", server.running),
        ("waiting_requests", "Requests in the queue.", server.waiting),
        ("cache_ratio", "The share of the KV cache in use.", server.cache_share),
        ("flops_per_second", "Counted from the server's steps, per GPU.", _scaled(server.tflops, 1e12)),
        ("memory_bytes_per_second", "Counted from the server's steps, per GPU.", _scaled(server.memory_gb_per_s, 1e9)),
    )
    for name, description, value in gauges:
        yield Series(f"server_{name}", description, value, identity)
    for bound in BOUNDS:
        yield Series("server_bound", "1 for what limits it.", bound == server.bound, (*identity, ("bound", bound)))


def _series(store: Store) -> Iterator[Series]:
    header = next((host.header for host in store.hosts.values()), None)
    versions = ("version", __version__), ("driver", (header and header.driver) or "")
    yield Series("build_info", "Versions.", 1, versions)
    if header and (header.driver or header.problem):
        yield Series("driver_up", "0 while the NVIDIA driver cannot be used.", not header.problem)
    for host in store.hosts.values():
        yield from _host_health(host)
    for server in server_snapshots(store):
        if server.url:
            yield from _server_series(server)
    found = diagnosis.by_device(store)
    for device in store.ordered():
        identity = ("gpu", device.info.dev), ("uuid", device.info.uuid or ""), ("name", device.info.name)
        for series in _device_series(store, device, found.get(device)):
            yield series._replace(labels=identity + series.labels)


def all_series(store: Store) -> list[Series]:
    """A list, so that the store is not read after this returns."""
    return list(_series(store))


class SeriesCollector(Collector):
    def __init__(self, read_series: Callable[[], list[Series]]) -> None:
        self._read_series = read_series

    def collect(self) -> list[Metric]:
        families: dict[str, Metric] = {}
        for series in self._read_series():
            if series.value is None:
                continue
            name = f"rooftop_{series.name}"
            if name not in families:
                kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
                families[name] = kind(name, series.help)
            families[name].add_sample(name, dict(series.labels), float(series.value))
        return list(families.values())
