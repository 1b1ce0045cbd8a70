"""Runs the check's passive rules beside the watching, on a thread of its own, and emits what they find."""

import threading
import time
from collections import Counter
from typing import TYPE_CHECKING

from rooftop import events as ev
from rooftop.check.probes.driver import CONFIRM_INTERVAL, CONFIRM_SAMPLES, PATIENCE, SHORT_PATIENCE, DriverWait
from rooftop.hardware import xid
from rooftop.session.local import LocalSession
from rooftop.state.store import STALE_AFTER, Store

if TYPE_CHECKING:
    from rooftop.check.evidence import Evidence

EVERY = 60.0  # seconds
_SOONEST = 5.0  # seconds between two passes, when Xids or lost GPUs call for them
_POLL = 0.02


class HealthWatch:
    def __init__(self, session: LocalSession, delay: float = 0, is_snapshot: bool = False) -> None:
        """The session must be open. `delay` keeps the first pass from slowing a dashboard's start."""
        self._session, self._delay = session, delay
        self._patience = SHORT_PATIENCE if is_snapshot else PATIENCE
        self._xids: Counter[tuple[str, int]] = Counter()  # by GPU and code
        self._wanted = threading.Event()

    def start(self) -> None:
        self._session.subscribe(self._hear)
        self._session.emit(ev.HealthJudged(t=ev.now()))
        threading.Thread(target=self._watch, daemon=True, name="health").start()

    def _hear(self, event: ev.Event) -> None:
        if isinstance(event, ev.Xid) and event.code not in xid.PROGRAM_FAULTS:  # programs crash on any node in use
            self._xids[event.dev, event.code] += 1
            self._wanted.set()
        elif isinstance(event, ev.Lost | ev.Header):
            self._wanted.set()

    def _take_xids(self) -> Counter[tuple[str, int]]:
        """Those that call for a reset are kept, as the kernel's log keeps them. The others count for one pass."""
        xids = self._xids
        self._xids = Counter({key: times for key, times in xids.items() if xid.meaning(key[1]).status == "fail"})
        return xids

    def _read_gpus(self) -> dict[str, ev.Health]:
        """A GPU that gives no sample or no answer is left out, and so is found unresponsive."""
        session, sampler = self._session, self._session.sampler
        limits = self._patience, session.config.check.stall_timeout
        since = ev.now() - STALE_AFTER - 2 * sampler.interval
        devices = session.with_store(Store.ordered)
        gpus = [device for device in devices if device.info.kind == "gpu" and not device.info.parent]

        def silent() -> list[int]:
            sampled = {gpu.info.index for gpu in gpus if gpu.sample and gpu.sample.t >= since} & set(sampler.monitors)
            return [gpu.info.index for gpu in gpus if not gpu.lost and gpu.info.index not in sampled]

        sampling = DriverWait(sampler.activity, *limits)
        session.wait(lambda: sampling.is_over(silent()), poll=_POLL)
        answers: dict[str, ev.Health] = {}
        activity = sampler.read_health_aside(lambda health: answers.update({health.dev: health}))
        asked = [gpu for gpu in gpus if gpu.info.index in activity.keys() - sampling.stuck.keys()]
        reading = DriverWait(activity, *limits)

        def unanswered() -> list[int]:
            return [gpu.info.index for gpu in asked if not gpu.lost and gpu.info.dev not in answers]

        session.wait(lambda: reading.is_over(unanswered()), poll=_POLL)
        return {gpu.info.dev: answers[gpu.info.dev] for gpu in asked if gpu.info.dev in answers}

    def _evidence(self, began: ev.CheckBegan) -> "Evidence":
        from rooftop.check.passive_pass import recent_evidence

        for _ in range(CONFIRM_SAMPLES):
            evidence = self._session.with_store(lambda store: recent_evidence(store, began))
            if not any(gpu.clocks.needs_more_samples for gpu in evidence.devices.values()):
                break
            time.sleep(CONFIRM_INTERVAL)
            self._session.sampler.wake()
        return evidence

    def _watch(self) -> None:
        time.sleep(self._delay)
        # Loaded here, so that the rules add nothing to the time until the first frame.
        from rooftop.check.passive_pass import Readings, judge_pass
        from rooftop.check.probes import host

        session, sampler = self._session, self._session.sampler
        sampler.opened.wait(self._patience)
        before, reader = None, None
        while not sampler.is_closed:
            self._wanted.clear()
            # A read that is stuck on a wedged device is not started again, or threads would pile up.
            reader = reader if reader and not reader.is_done else host.HostReader(session.root)
            gpus = self._read_gpus()
            on_cpu = not sampler.gpu_count and ("", ev.CPU) in session.store.devices
            nouveau = host.nouveau_is_loaded(session.root)
            began = ev.CheckBegan((ev.CPU,) if on_cpu else (), (), sampler.gpu_count, nouveau=nouveau, t=ev.now())
            now = Readings(gpus, reader.result())
            xids = session.with_store(lambda _: self._take_xids())
            session.emit(judge_pass(self._evidence(began), now, before, xids, session.config.check))
            before = now
            time.sleep(min(_SOONEST, EVERY))
            self._wanted.wait(EVERY - _SOONEST)
