"""Starts, retunes and stops runs. All its state belongs to one thread, which is never the UI's."""

import os
import queue
import shutil
import tempfile
import threading
import time
from typing import NamedTuple

import msgspec

from rooftop import events as ev
from rooftop.common.errors import Declined, Failure, UsageError
from rooftop.common.threads import describe_bug
from rooftop.config import MAX_SECONDS
from rooftop.events.commands import Command, Retune, Start, Stop
from rooftop.session import placement
from rooftop.session.base import Session
from rooftop.session.process import WorkerProcess
from rooftop.session.worker_group import Worker, WorkerGroup
from rooftop.state import use
from rooftop.state.devices import DeviceState
from rooftop.state.store import Store
from rooftop.telemetry.cpu import available_memory
from rooftop.workloads.registry import WORKLOADS
from rooftop.workloads.runtime.jobs import Change, Group, Job, TrialCrash
from rooftop.workloads.runtime.spec import STEP_SHARE, Target

EXIT_GRACE = 0.9
MEMORY_LAG = 1.0  # seconds, on top of the interval, before a reading no longer counts our last worker
_SUSPENDED = 2.0  # seconds between two looks at the workers, which mean that this process was not running


class WorkerKey(NamedTuple):
    """A worker that is left running can take the next job with the same key."""

    dev: str
    rank: int  # on that device: several share a CPU
    visible: str  # the GPUs that it can see


class Planned(NamedTuple):
    plan: ev.Plan
    target: Target
    devices: list[DeviceState]  # one for each worker


class Supervisor:
    def __init__(self, session: Session) -> None:
        self._session, self._config, self._emit = session, session.config, session.emit
        self._inbox: queue.SimpleQueue[Command | tuple[WorkerProcess, ev.Event | None]] = queue.SimpleQueue()
        self._alive: list[WorkerProcess] = []
        self._workers: dict[WorkerKey, WorkerProcess] = {}
        self._group: WorkerGroup | None = None
        self._next: tuple[Start, Planned | None] | None = None
        self._keep = self._closed = False
        self._host_free: float | None = None
        self._last_exit = float("-inf")
        self._folder: str | None = None
        self._starting: Start | None = None
        self._last_look = time.monotonic()
        # A worker's death signal follows the thread that started it, so this one lasts as long as we do.
        threading.Thread(target=self._serve, daemon=True, name="supervisor").start()

    def send(self, command: Command) -> None:
        self._inbox.put(command)

    def pids_on(self, dev: str) -> list[int]:
        return [worker.pid for worker in list(self._alive) if dev in (worker.dev, *worker.peers)]

    def is_quiet(self, interval: float) -> bool:
        """No worker of ours is left, nor shows in the readings."""
        return not self._alive and time.monotonic() > self._last_exit + MEMORY_LAG + interval

    def close(self) -> None:
        self._closed = True
        self.send(Stop())
        deadline = time.monotonic() + 1.8
        while (self._alive or self._group) and time.monotonic() < deadline:
            time.sleep(0.01)
        for worker in list(self._alive):
            worker.kill()

    def _serve(self) -> None:
        message: object = self._inbox.get()
        while True:
            try:
                self._handle(message)
                self._supervise()
            except Exception as error:  # those who wait for a run's end would wait for ever
                self._fail_run(f"The run failed with {describe_bug(error)}")
            try:
                message = self._inbox.get(timeout=0.1 if self._alive or self._group else None)
            except queue.Empty:
                message = None

    def _fail_run(self, reason: str) -> None:
        start, self._starting = self._starting, None
        group, self._group, self._keep = self._group, None, False
        for worker in self._alive:
            worker.kill()
        self._workers.clear()
        if group:
            self._emit(ev.RunEnded(group.start.run, "failed", reason, t=ev.now()))
        elif start:
            self._refuse(start, Failure(reason))
        else:
            self._emit(ev.Notice(reason, t=ev.now()))

    def _handle(self, message: object) -> None:
        match message:
            case Start() if self._group and not message.awaited:
                self._replace_if_possible(self._group, message)
            case Start():
                self._make_way_for((message, None))
            case Stop():
                self._make_way_for(None)
            case Retune() if self._group and not self._group.stopped:
                self._retune(self._group, message)
            case (WorkerProcess() as worker, ev.Event() | None as event):
                if self._group:
                    self._group.receive(worker, event)
                if event is None:
                    self._alive.remove(worker)
                    self._workers = {key: each for key, each in self._workers.items() if each is not worker}
                    self._last_exit = time.monotonic()

    def _make_way_for(self, following: tuple[Start, Planned | None] | None) -> None:
        waiting, self._next, self._keep = self._next, following, following is not None
        if waiting and waiting[0].awaited:
            self._refuse(waiting[0], Declined("Another command came before it began."))
        if self._group:
            self._group.finish()

    def _replace_if_possible(self, group: WorkerGroup, start: Start) -> None:
        """It plans first, so that a refusal leaves the running workload alone."""
        try:
            self._make_way_for((start, self._plan(start)))
        except Failure as error:
            goes_on = "" if group.stopped else f" The {group.start.workload} run goes on."
            self._emit(ev.Notice(f"{start.workload}: {str(error).rstrip('. ')}.{goes_on}", "warn", t=ev.now()))

    def _supervise(self) -> None:
        gap, self._last_look = time.monotonic() - self._last_look, time.monotonic()
        if gap > _SUSPENDED:  # by Ctrl-Z, say: what the workers said meanwhile has not been read yet
            for worker in self._alive:
                worker.last_heard = self._last_look
        if group := self._group:
            limits, patience = self._config.run, group.start.patience
            group.enforce_timeouts(
                min(limits.start_timeout, 4 * (patience or MAX_SECONDS)), patience or limits.stall_timeout
            )
            if not group.working:
                self._end_run(group)
        if not self._group:
            following, self._next = self._next, None
            if following and not self._closed:
                self._begin(*following)
            if not self._group and not self._keep:
                self._retire(list(self._workers))
        for worker in self._alive:
            if time.monotonic() >= worker.kill_at:
                worker.kill()

    def _retire(self, keys: list[WorkerKey]) -> None:
        for key in keys:
            self._workers.pop(key).retire(EXIT_GRACE)

    def _end_run(self, group: WorkerGroup) -> None:
        self._retire(
            [key for key, each in self._workers.items() if each in group.workers and not group.workers[each].clean]
        )
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
            self._folder = None
        outcome, self._group = group.outcome(), None
        if group.trial_crash and not group.stopped and not self._closed:
            self._begin(msgspec.structs.replace(group.start, if_in_use=None), trial_crash=group.trial_crash)
        else:
            self._emit(outcome)

    def _refuse(self, start: Start, error: Failure) -> None:
        status: ev.Outcome = "skipped" if isinstance(error, Declined) else "failed"
        self._emit(ev.RunStarted(start.run, start.workload, (), 0, tag=start.tag, t=ev.now()))
        self._emit(ev.RunEnded(start.run, status, str(error), isinstance(error, UsageError), t=ev.now()))

    def _free_memory(self, devices: list[DeviceState]) -> list[float | None]:
        """As it was before our own workers took any, since they give it back for the next plan."""
        if self._host_free is None or self.is_quiet(devices[0].host.interval):
            self._host_free = placement.HOST_SHARE * available_memory()
        return [
            self._host_free if each.info.kind == "cpu" or each.info.unified_memory else placement.free_bytes(each)
            for each in devices
        ]

    def _place(self, store: Store, start: Start) -> tuple[list[DeviceState], Target]:
        devices = placement.place(store.hosts[""], store.ordered(), start.devs)
        if start.if_in_use and (taken := use.in_use(devices)):
            raise Declined(f"{use.describe(taken)} {start.if_in_use}")
        if start.group_size:
            devices.sort(key=lambda each: start.devs.index(each.info.dev))
        processes = start.rendezvous.members if start.rendezvous else 1
        count = start.group_size or len(devices) * processes
        return devices, placement.target_of(devices, self._free_memory(devices), count)

    def _plan(self, start: Start) -> Planned:
        if start.workload not in WORKLOADS:
            raise UsageError(f"This rooftop has no workload '{start.workload}'. Install the same version on both ends.")
        workload = WORKLOADS[start.workload]
        config = msgspec.structs.replace(self._config, workloads={}) if start.stock else self._config
        chosen = workload.chosen(start.given, config)
        workload.fetch(start.given, config)
        self._session.settle()
        devices, target = self._session.with_store(lambda store: self._place(store, start))
        if workload.is_collective(chosen) and target.count > 1:
            placement.require_links(devices)
        plan = workload.plan(start.given, target, config)
        wanted = workload.processes(plan.params)
        if wanted and not start.rendezvous and not start.group_size:
            devices = devices * wanted if target.is_cpu else devices[:wanted]
        return Planned(plan, target, devices)

    def _begin(self, start: Start, planned: Planned | None = None, trial_crash: TrialCrash | None = None) -> None:
        self._keep, self._starting = start.keep, start
        try:
            plan, target, devices = planned or self._plan(start)
            workers = self._launch(start, plan, devices, trial_crash)
        except Failure as error:
            self._refuse(start, error)
        except OSError as error:
            self._keep = False
            self._refuse(start, Failure(f"Cannot start a worker: {error}. Check ulimit and the temporary folder."))
        else:
            self._group = WorkerGroup(start, target, workers, self._emit)
            self._group.may_restart = not trial_crash and not start.rendezvous  # other nodes would not restart with us
        self._starting = None

    def _launch(
        self, start: Start, plan: ev.Plan, devices: list[DeviceState], trial_crash: TrialCrash | None
    ) -> list[Worker]:
        grouped = WORKLOADS[plan.workload].is_collective(plan.params) and (
            len(devices) > 1 or start.rendezvous is not None
        )
        # NCCL finds its fastest paths only among GPUs that it can see. Otherwise a worker sees its own
        # alone, so that one broken GPU cannot stop CUDA from starting on the others.
        together = ",".join(sorted(each.info.uuid or "" for each in devices if each.info.kind == "gpu"))
        peers = tuple(each.info for each in devices) if WORKLOADS[plan.workload].drives_all_devices else ()
        if peers:
            devices = devices[:1]
        sees_all = grouped or peers or start.sees_all
        keys = [
            WorkerKey(each.info.dev, devices[:place].count(each), together if sees_all else each.info.uuid or "")
            for place, each in enumerate(devices)
        ]
        used = {key.dev for key in keys}
        self._retire([key for key in self._workers if key not in keys and (key.dev in used or not start.keep)])
        if any(peer.compute_mode for peer in peers):  # such a GPU takes one process at a time
            self._retire(list(self._workers))
        new_keys = [key for key in keys if key not in self._workers]
        for key in new_keys:
            self._workers[key] = WorkerProcess(key.dev, key.visible, lambda *message: self._inbox.put(message))
            self._alive.append(self._workers[key])
        self._folder = tempfile.mkdtemp(prefix="rooftop-") if grouped else None

        seconds = min(start.seconds or self._config.run.time_limit, MAX_SECONDS)
        devs = tuple(dict.fromkeys(each.info.dev for each in devices))
        self._emit(
            ev.RunStarted(start.run, plan.workload, devs, seconds, plan, start.tag, start.group_size, t=ev.now())
        )
        header = devices[0].host.header
        driver = (header.driver, header.cuda_driver) if header else (None, None)
        size = start.group_size or len(devices)
        timeout = 4 * start.patience if start.patience else self._config.run.start_timeout
        longest_step = STEP_SHARE * (start.patience or self._config.run.stall_timeout)
        workers = []
        for place, (device, key) in enumerate(zip(devices, keys, strict=True)):
            number, rank = divmod(place, size)
            place_in_group = Group(rank, size, timeout, os.path.join(self._folder or "", str(number)), start.rendezvous)
            computes_on_cpu = device.info.kind == "cpu" and not plan.cost.link and not start.rendezvous
            threads = max(1, (device.info.sm_count or 1) // len(devices)) if computes_on_cpu else 1
            worker = self._workers[key]
            worker.last_heard = time.monotonic()
            job = Job(start.run, device.info, plan, seconds, *driver, threads, place_in_group if grouped else None)
            worker.peers += tuple(peer.dev for peer in peers)
            worker.send(msgspec.structs.replace(job, longest_step=longest_step, trial_crash=trial_crash, peers=peers))
            setup: ev.Setup | None = "torch" if key in new_keys else None  # it loads modules before it can say so
            workers.append(Worker(worker, number if grouped else None, reports=key.rank == 0, setup=setup))
        return workers

    def _retune(self, group: WorkerGroup, command: Retune) -> None:
        workload = WORKLOADS[group.start.workload]
        try:
            workload.fetch(command.given, self._config)
            plan = workload.plan(command.given, group.target, self._config)
        except Failure as error:
            self._emit(ev.Notice(str(error), "warn", t=ev.now()))
            return
        self._emit(ev.Retuned(group.start.run, plan, t=ev.now()))
        group.start = msgspec.structs.replace(group.start, given=command.given)
        group.send(Change(plan))
