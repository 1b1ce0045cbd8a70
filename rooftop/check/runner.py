"""Runs the check's trials on a session. It only makes the events; `judge` makes the report."""

import copy
import os
import threading
import time
from collections.abc import Callable, Mapping

from rooftop import events as ev
from rooftop.check.evidence import CheckedDevice, Evidence
from rooftop.check.judge import judge_node
from rooftop.check.pairing import MOST_ROUNDS
from rooftop.check.probes import host
from rooftop.check.probes.driver import CONFIRM_INTERVAL, CONFIRM_SAMPLES, PATIENCE, SHORT_PATIENCE, DriverWait
from rooftop.check.probes.trials import PAIRS_TAG, TRIALS, Trial
from rooftop.check.results import Report
from rooftop.check.rules.base import Context
from rooftop.check.rules.load.collective import gpu_pairing, group_fault
from rooftop.check.rules.load.completion import would_fail_again
from rooftop.check.soak import FaultFinder, SoakTest, cycle
from rooftop.check.soak_log import tag_of
from rooftop.events.commands import Rendezvous, Start, Stop
from rooftop.session import placement
from rooftop.session.local import LocalSession
from rooftop.state.devices import DeviceState
from rooftop.state.runs import Run
from rooftop.state.store import Store

_HOST_SECONDS = 20.0  # between two readings of the host in a soak
_ANSWER_SECONDS = 0.1  # that a soak's load waits for the error counters
_SHORTEST_TURN = 0.2  # seconds


def _applies(trial: Trial, devices: list[DeviceState], on_cpu: bool, soak: float) -> bool:
    if trial.sustained:
        return soak > 0
    if trial.uses_host_link:
        return not on_cpu
    if trial.times_pairs or (trial.collective and not on_cpu):
        has_mig_slices = any(device.info.parent for device in devices)
        return len(devices) > 1 and not has_mig_slices
    return True


class Runner:
    """Call `begin`, `load` and `end` in turn, on one thread. Setting `stop` cuts the check short."""

    def __init__(self, session: LocalSession, stop: threading.Event, baseline: Report | None = None) -> None:
        self.session = session
        self.stop = stop
        self.baseline = baseline
        self.limits = session.config.check
        self.topic = "reading the devices"
        self.while_waiting: list[Callable[[], None]] = []  # each is called a few times a second
        self._driver: DriverWait
        self._host_reader: host.HostReader | None = None  # one that a soak has started
        self._host_due = 0.0
        self.evidence = session.with_store(self._subscribe)

    def _subscribe(self, store: Store) -> Evidence:
        evidence = Evidence(copy.deepcopy(store))
        self.session.subscribe(evidence)
        return evidence

    def _tick(self) -> None:
        for callback in self.while_waiting:
            callback()

    def wait(self, condition: Callable[[], object], timeout: float = float("inf")) -> None:
        deadline = time.monotonic() + timeout
        while not self.session.wait(condition, min(0.2, deadline - time.monotonic()), poll=0.02):
            self._tick()
            if time.monotonic() >= deadline:
                return

    def begin(
        self, passive: bool, on_cpu: bool, expected_gpus: int | None = None, soak: float = 0, nodes: int = 1
    ) -> None:
        self._stop_workload()
        root = self.session.root
        host_reader = host.HostReader(root)
        self._wait_for_readings(passive)

        def announce(store: Store) -> None:
            of_kind = [device for device in store.ordered() if (device.info.kind == "cpu") == on_cpu]
            devices = [device for device in placement.usable(of_kind) if not (device.lost and device.lost.denied)]
            trials = [name for name, trial in TRIALS.items() if _applies(trial, devices, on_cpu, soak)]
            began = ev.CheckBegan(
                devs=tuple(device.info.dev for device in devices),
                tests=() if passive else tuple(trials),
                gpu_count=self.session.sampler.gpu_count,
                expected_gpus=expected_gpus,
                cpu_count=os.cpu_count(),
                memory_total_bytes=host.memory_total_bytes(root),
                disk_free_bytes=host.free_temporary_bytes(),
                debug_variables=() if on_cpu else host.debug_variables(),
                nouveau=host.nouveau_is_loaded(root),
                nodes=nodes,
                soak_seconds=soak,
                t=ev.now(),
            )
            self.session.emit(began)

        self.session.with_store(announce)
        self._read_health()
        self.session.emit(host_reader.result())

    def _stop_workload(self) -> None:
        """The dashboard's own workload would be reported as another program."""
        if not self.session.is_quiet():
            self.topic = "stopping the workload"
            self.session.send(Stop())
            self.wait(lambda: self.session.is_quiet() or self.stop.is_set())

    def _wait_for_gpus(self, unfinished: Callable[[], list[int]]) -> None:
        self.wait(lambda: self.stop.is_set() or self._driver.is_over(unfinished()))
        if self.stop.is_set():  # a partial report still wants what comes at once
            self.wait(lambda: not unfinished(), SHORT_PATIENCE)

    def _wait_for_readings(self, passive: bool) -> None:
        sampler = self.session.sampler
        patience = SHORT_PATIENCE if passive else PATIENCE
        self._driver = DriverWait(sampler.activity, patience, self.limits.stall_timeout)
        self.wait(lambda: sampler.opened.is_set() or self.stop.is_set(), self.limits.stall_timeout)

        def unread() -> list[int]:
            gpus = [each for each in self.session.store.devices.values() if each.info.kind == "gpu"]
            return [each.info.index for each in gpus if not (each.sample or each.lost)]

        self._wait_for_gpus(unread)
        if not self._driver.stuck:
            self.session.settle()

    def _read_health(self) -> None:
        def latest_readings(_: Store) -> dict[CheckedDevice, float]:
            return {device: device.health.t for device in self.evidence.devices.values() if device.is_whole_gpu}

        before = self.session.with_store(latest_readings)

        def unanswered() -> list[int]:
            return [gpu.info.index for gpu, t in before.items() if not gpu.lost and gpu.health.t == t]

        self.session.sampler.ask_health()
        self._wait_for_gpus(unanswered)
        self._confirm_slowdowns(list(before))

    def _confirm_slowdowns(self, gpus: list[CheckedDevice]) -> None:
        """Only more samples can tell a slowdown from a flag that passes."""

        def is_settled() -> bool:
            return self.stop.is_set() or not any(gpu.clocks.needs_more_samples for gpu in gpus)

        for _ in range(CONFIRM_SAMPLES):
            if self.session.wait(is_settled, CONFIRM_INTERVAL):
                return
            self.session.sampler.wake()

    def working_devices(self) -> list[CheckedDevice]:
        """Those that can still take load."""

        def works(device: CheckedDevice) -> bool:
            if device.lost or self.evidence.store.state(device.state) != "ok":
                return False
            # A collective's failure may be another device's fault.
            alone = [trial for trial in TRIALS.values() if not trial.uses_peer_links]
            runs = [device.run_of(trial) for trial in alone] + self.evidence.soak.lone_runs(device.info.dev)
            return not any(map(would_fail_again, runs))

        return self.session.with_store(lambda _: [device for device in self.evidence.loaded if works(device)])

    def run_workload(
        self,
        trial: Trial,
        devs: list[str],
        seconds: float,
        params: Mapping[str, str],
        tag: str,
        group_size: int = 0,
        rendezvous: Rendezvous | None = None,
        sees_all: bool = False,
    ) -> Run:
        start = Start(
            trial.workload,
            dict(params),
            tuple(devs),
            seconds,
            tag=tag,
            keep=True,
            group_size=group_size,
            patience=self.limits.stall_timeout,
            rendezvous=rendezvous,
            stock=True,
            sees_all=sees_all,
        )
        return self.session.run_to_end(start, self.stop, self._tick)

    def _run_trial(self, trial: Trial) -> None:
        if trial.sustained:
            self._soak()
            return
        devices = self.working_devices()
        devs = [device.info.dev for device in devices]
        params = trial.params_for(devs == [ev.CPU], any(device.other_processes for device in devices))
        seconds = trial.share * self.limits.seconds
        turns = [[dev] for dev in devs] if trial.one_at_a_time else [devs]
        for turn in turns:
            if turn and not self.stop.is_set():
                self.run_workload(trial, turn, seconds / len(turns), params, trial.name)

    def _soak(self) -> None:
        """Runs the cycle until the time is up, and at least once."""
        assert self.evidence.began
        seconds, devices = self.evidence.began.soak_seconds, self.working_devices()
        if not devices:
            return
        tests = cycle(devices, seconds)
        finder = self.session.with_store(lambda _: FaultFinder(Context.of(self.evidence, self.limits, self.baseline)))
        deadline, is_first_cycle = time.monotonic() + seconds, True
        while tests:
            for test in list(tests):
                left = test.seconds if is_first_cycle else deadline - time.monotonic()
                if left <= 0:
                    self.session.emit(ev.SoakEnded(t=ev.now()))
                    return
                self.wait(lambda: self.stop.is_set() or self.working_devices(), self.limits.stall_timeout)
                if self.stop.is_set() or not self.working_devices():
                    return
                if not self._take_turn(test, max(_SHORTEST_TURN, min(test.seconds, left))):
                    tests.remove(test)
                self._look_for_faults(finder, test)
                if self.stop.is_set():
                    return
            is_first_cycle = False

    def _take_turn(self, test: SoakTest, seconds: float) -> bool:
        """Returns whether the test is worth another turn. A collective that hangs would take the night's time."""
        devs = [device.info.dev for device in self.working_devices()]
        sees_all = self.session.with_store(lambda _: placement.can_be_linked([d.state for d in self.evidence.loaded]))
        run = self.run_workload(test.trial, devs, seconds, test.params, tag_of(test.name), sees_all=sees_all)
        parts = run.device_runs.values()
        if run.ended and run.ended.status == "skipped" and not any(part.steps for part in parts):
            return False
        if not any(part.steps for part in parts):  # it was refused, and may be again at once
            self.wait(self.stop.is_set, seconds)
        return not (test.trial.collective and any(map(would_fail_again, parts)))

    def _look_for_faults(self, finder: FaultFinder, test: SoakTest) -> None:
        """The GPUs idle meanwhile, so a late answer is left for the next look."""
        asked = ev.now()
        self.session.sampler.read_health_aside(self.session.emit)
        if time.monotonic() >= self._host_due:
            self._host_due = time.monotonic() + _HOST_SECONDS
            self._host_reader = self._host_reader or host.HostReader(self.session.root)
        gpus = [device for device in self.evidence.loaded if device.is_whole_gpu]
        self.session.wait(lambda: all(gpu.lost or gpu.health.t >= asked for gpu in gpus), _ANSWER_SECONDS, poll=0.005)
        if self._host_reader and self._host_reader.is_done:
            self.session.emit(self._host_reader.result(0))
            self._host_reader = None
        for noticed in self.session.with_store(lambda _: finder.new_faults(test.name, self.evidence.soak.hottest)):
            self.session.emit(noticed)

    def _next_pairs(self, trial: Trial) -> list[tuple[str, str]]:
        context = Context.of(self.evidence, self.limits, self.baseline)
        fault = group_fault(trial, context)
        pairing = gpu_pairing(trial, context)
        if not fault or fault.status == "skipped" or len(pairing.members) < 3:
            return []
        return pairing.next_round()

    def _find_faulty_gpu(self, trial: Trial) -> None:
        seconds = trial.share * self.limits.seconds / 2
        pairs: list[tuple[str, str]] = []
        for _ in range(MOST_ROUNDS):
            before, pairs = pairs, self.session.with_store(lambda _: self._next_pairs(trial))
            if not pairs or pairs == before or self.stop.is_set():  # pairs that could not be set up have no result
                return
            self.topic = f"{trial.description} in pairs, to find the GPU at fault"
            devs = [dev for pair in pairs for dev in pair]
            self.run_workload(trial, devs, seconds, trial.params, PAIRS_TAG, group_size=2)

    def load(self) -> None:
        assert self.evidence.began
        trials = [TRIALS[name] for name in self.evidence.began.tests]
        if not trials:
            return
        for place, trial in enumerate(trials, 1):
            self.topic = f"[{place}/{len(trials)}] {trial.description}"
            self._run_trial(trial)
            if trial.collective:
                self._find_faulty_gpu(trial)
        self.session.send(Stop())
        self.topic = "reading the error counters"
        self._read_health()
        self.session.emit(host.HostReader(self.session.root).result())

    def own_report(self) -> Report:
        """This node's report, as if the check ended here."""

        def judge_so_far(_: Store) -> Report:
            evidence = copy.copy(self.evidence)
            evidence.ended = ev.CheckEnded(self.stop.is_set(), t=ev.now())
            return judge_node(evidence, self.limits, self.baseline)

        return self.session.with_store(judge_so_far)

    def so_far(self) -> tuple[Report, dict[str, Evidence]]:
        """Returns the partial report that would stand if the node died now, and a copy of its evidence by host."""
        evidence = self.session.with_store(lambda _: copy.deepcopy(self.evidence))
        report = judge_node(evidence, self.limits, self.baseline)
        return report, {report.host: evidence}

    def end(self) -> None:
        self.session.emit(ev.CheckEnded(self.stop.is_set(), t=ev.now()))
        self.session.unsubscribe(self.evidence)
