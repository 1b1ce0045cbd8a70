"""The present state, folded from events. It reads no clock, and its memory is bounded."""

from collections import deque
from typing import TYPE_CHECKING, Literal

from rooftop import events as ev
from rooftop import roofline
from rooftop.hardware import throttle
from rooftop.roofline import share
from rooftop.state import use
from rooftop.state.devices import AtRest, DeviceState, Entry, HostState, Key, Reading
from rooftop.state.runs import DeviceRun, Run

if TYPE_CHECKING:
    from rooftop.state.profile import JobProfile
    from rooftop.state.servers import ServerState

TIMELINE = 200
STALE_AFTER = 2.5  # seconds, on top of the interval
THROTTLE_QUIET = 30  # seconds before the same reason is entered in the timeline again
OWN_LOAD_LINGERS = 3  # seconds for which readings may still show a worker of ours that has gone
State = Literal["ok", "stale", "lost"]


class Store:
    def __init__(self, assumed_dtype: str = "bf16") -> None:
        self.assumed_dtype = assumed_dtype
        self.hosts: dict[str, HostState] = {}
        self.devices: dict[Key, DeviceState] = {}
        self.servers: dict[Key, ServerState] = {}
        self.timeline: deque[Entry] = deque(maxlen=TIMELINE)
        self.notice: Entry | None = None
        self.job: JobProfile | None = None  # under `rooftop profile`
        self.baseline: ev.Baseline | None = None
        self.now = 0.0

    def state(self, device: DeviceState) -> State:
        if device.lost:
            return "lost"
        late = not device.sample or self.now - device.sample.t > STALE_AFTER + 2 * device.host.interval
        return "stale" if late or device.host.connection else "ok"

    def ordered(self) -> list[DeviceState]:
        """By host, then as nvidia-smi numbers them, each slice after its GPU and the CPU last."""
        places = {name: place for place, name in enumerate(self.hosts)}
        return sorted(
            self.devices.values(),
            key=lambda each: (places[each.host.name], each.info.kind == "cpu", each.info.index, each.info.dev),
        )

    def servers_near(self, device: DeviceState) -> "list[ServerState]":
        """Lists the device's servers, and then those of its host that have no known device."""
        unplaced = (each for (host, _), each in self.servers.items() if host == device.host.name and not each.info.devs)
        return [*device.servers, *unplaced]

    def assume(self, dtype: str) -> None:
        self.assumed_dtype = dtype
        for device in self.devices.values():
            device.interpret(dtype)

    def apply(self, event: ev.Event) -> None:
        self.now = max(self.now, event.t)
        host = self.hosts.get(event.host) or self.hosts.setdefault(event.host, HostState(event.host))
        device = self.devices.get((event.host, getattr(event, "dev", "")))
        if isinstance(event, ev.Sample):
            if device:
                self._sample(device, event)
        elif isinstance(event, ev.Device):
            if device:
                device.info = event
            else:
                self.devices[event.host, event.dev] = DeviceState(host, event)
        elif isinstance(event, ev.ServerEvent):
            self._server_event(event)
        elif isinstance(event, ev.RunStarted):
            host.run = Run(event)
        elif hasattr(event, "run"):
            if host.run and host.run.started.run == event.run:
                self._run_event(host.run, device, event)
        elif isinstance(event, ev.Baseline):
            self.baseline = event
        elif isinstance(event, ev.JobStarted):
            from rooftop.state.profile import JobProfile  # loaded when needed, for a quick start

            self.job = JobProfile(event)
        elif isinstance(event, ev.Window | ev.Steps | ev.Lines | ev.JobNote | ev.JobEnded | ev.CpuUse):
            if self.job and event.host == self.job.started.host and (device or not hasattr(event, "dev")):
                self.job.apply(event)
        elif device:
            self._device_event(device, event)
        else:
            self._host_event(host, event)

    def _server_event(self, event: ev.ServerEvent) -> None:
        from rooftop.state.servers import ServerState  # loaded when needed, for a quick start

        key = event.host, event.server
        if isinstance(event, ev.ServerEnded):
            self.servers.pop(key, None)
        elif key in self.servers:
            self.servers[key].apply(event)
        elif isinstance(event, ev.Server):
            self.servers[key] = ServerState(event)
        self._refresh_served(*(each for each in self.devices.values() if each.host.name == event.host))

    def _refresh_served(self, *devices: DeviceState) -> None:
        from rooftop.state import served

        served.refresh(self, devices)

    def _enter(self, event: ev.Event, level: str, text: str) -> Entry:
        self.timeline.append(Entry(event.t, event.host, getattr(event, "dev", None), level, text))
        return self.timeline[-1]

    def _host_event(self, host: HostState, event: ev.Event) -> None:
        match event:
            case ev.HostSample():
                host.sample = event
                host.cpu_history.append(event.cpu_pct)
                self._mark_missing_gpus(host, event.t)
                if self.servers:
                    self._refresh_served()
            case ev.RdmaSample():
                host.rdma = event
            case ev.HealthJudged():
                host.health = event
            case ev.Unwatched():
                host.unwatched[event.index] = event.devices
            case ev.Header():
                host.header, host.interval, host.connection = event, event.interval, None
                if host.name:  # A host that connects again announces its servers again.
                    for name, server in [key for key in self.servers if key[0] == host.name]:
                        self._server_event(ev.ServerEnded(server, t=event.t, host=name))
            case ev.Interval():
                host.interval = event.seconds
            case ev.Connection():
                if event.reason and event.reason != (host.connection and host.connection.reason):
                    self._enter(event, "warn", event.reason)
                host.connection = event
                for name, server in [key for key in self.servers if key[0] == host.name]:
                    reason = "cannot be seen while its host is not connected."
                    self._server_event(ev.ServerSilent(server, reason, t=event.t, host=name))
            case ev.Notice():
                self.notice = self._enter(event, event.level, event.text)

    def _mark_missing_gpus(self, host: HostState, t: float) -> None:
        """A new stream announces its GPUs before its first host sample, and slices before their GPU's first sample."""
        if not host.header or host.header.problem:
            return
        for device in self.devices.values():
            if device.host is not host or device.info.kind != "gpu" or device.lost or device.info.t >= host.header.t:
                continue
            reason = "the host came back with fewer GPUs, and may have renumbered the rest"
            if parent := self.devices.get((host.name, device.info.parent or "")):
                if parent.sample and parent.sample.t < host.header.t:
                    continue
                reason = "the host came back without this MIG slice"
            self._device_event(device, ev.Lost(device.info.dev, reason, t=t, host=host.name))

    def _device_event(self, device: DeviceState, event: ev.Event) -> None:
        match event:
            case ev.Roofs():
                device.roofs = event
                device.interpret(self.assumed_dtype)
            case ev.Absent():
                device.unread = event.reasons
            case ev.Processes():
                is_first, before = device.processes is None, {each.pid for each in device.other_processes}
                device.processes = event.processes
                present = {each.pid for each in device.other_processes}
                if present and not is_first and before.isdisjoint(present):
                    device.job_began = event.t
            case ev.Lost():
                device.lost, device.sample, device.estimate, device.processes = event, None, None, None
                device.at_rest = device.held_since = device.served = None
                self._enter(event, "error", f"lost: {event.reason}")
            case ev.Xid():
                from rooftop.hardware.xid import meaning

                device.xids += 1
                self._enter(event, "error", f"Xid {event.code}: {meaning(event.code).words}")

    def _leave_no_estimate(self, device: DeviceState, run: Run) -> None:
        """The counters still show our work, which must not pass for another program's."""
        work = run.device_runs.get(device.info.dev)
        if work and (work.ready or work.stage):
            device.load.interrupt()
            device.interpret(self.assumed_dtype)

    def _run_event(self, run: Run, device: DeviceState | None, event: ev.Event) -> None:
        run.apply(event)
        if isinstance(event, ev.RunEnded):
            for dev in run.started.devs:
                if loaded := self.devices.get((event.host, dev)):
                    loaded.last_loaded = event.t
                    self._leave_no_estimate(loaded, run)
            text = f"{run.started.workload}: {event.reason or event.status}"
            entry = self._enter(event, {"done": "info", "skipped": "warn", "failed": "error"}[event.status], text)
            if event.reason:
                self.notice = entry
        elif isinstance(event, ev.WorkerEnded) and device:
            self._leave_no_estimate(device, run)
        elif isinstance(event, ev.Progress) and device and (device_run := device.device_run):
            device_run.shared |= use.use_of(device) != "free"
            _raise_measured_roofs(device, device_run)
            if device_run.ready and not device_run.shared and (mean := device_run.mean):
                device.trail.visit(device_run.ready.plan, mean)

    def _sample(self, device: DeviceState, sample: ev.Sample) -> None:
        elapsed = sample.t - device.sample.t if device.sample else 0
        for reason in throttle.reasons(sample.throttle):
            if 0 <= elapsed <= STALE_AFTER + 2 * device.host.interval:
                device.throttled_seconds[reason.name] = device.throttled_seconds.get(reason.name, 0) + elapsed
            if not _is_event(device, sample, reason):
                continue
            if sample.t - device.last_throttled.get(reason.name, -THROTTLE_QUIET) >= THROTTLE_QUIET:
                self._enter(sample, reason.level, f"throttled: {reason.words}")
            device.last_throttled[reason.name] = sample.t
        if device.lost:
            self._enter(sample, "info", "answers again")
        sample = device.sensors.shown(sample, device.info)
        device.sample, device.lost = sample, None
        device.load.add(sample)
        device.interpret(self.assumed_dtype)
        if self.servers:
            self._refresh_served(device)
        device_run, processes = device.device_run, device.processes or ()
        if device_run or sample.has_workers or any(each.ours for each in processes):
            device.last_loaded = sample.t
        elif sample.t - device.last_loaded > OWN_LOAD_LINGERS:
            device.at_rest = AtRest(sample, processes)
        if device.bound != "idle" or use.shown_use(device) != "held":
            device.held_since = None
        elif device.held_since is None or elapsed > STALE_AFTER + 2 * device.host.interval:
            device.held_since = sample.t
        if device_run:
            device_run.observe(sample, device.sensors.instant_power_w)
        point = device.point
        is_mean = device.load.settled and device.load.settled.seconds
        if not device_run and not device.served and is_mean:  # the history holds no means
            point = device.estimate_from(sample, self.assumed_dtype)
        device.history.append(Reading(sample, point))
        device.sample_count += 1


def _is_event(device: DeviceState, sample: ev.Sample, reason: throttle.Reason) -> bool:
    """A healthy GPU meets its default power limit and the board's other limits all the time."""
    if reason.bit == throttle.POWER_CAP:
        return device.is_lowered(sample.power_limit_w)
    return reason.level != "info" or reason.bit == throttle.CLOCK_SETTING


def _raise_measured_roofs(device: DeviceState, device_run: DeviceRun) -> None:
    """The best sustained rates of the workloads that are built to find the roofs."""
    mean = device_run.mean
    if not (mean and device_run.ready and device_run.seconds >= 1) or device.info.kind == "cpu" or device_run.shared:
        return
    traits = device_run.ready.plan.traits
    if traits.measures_memory_roof and not device_run.ready.cached:
        device.measured_gb_per_s = max(device.measured_gb_per_s or 0, mean.memory_gb_per_s or 0)
    elif traits.measures_compute_roof:
        roof = device.roof(mean.dtype)
        if roof.side(mean.intensity) == "compute" and (share(mean.tflops, roof.tflops) or 0) > roofline.FAR_UNDER:
            device.measured_tflops[mean.dtype] = max(device.measured_tflops.get(mean.dtype, 0), mean.tflops or 0)
