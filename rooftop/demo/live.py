"""The tour as it is measured on this machine. Events drive its runs, so they go on while the screen is stalled."""

import dataclasses

from rooftop import events as ev
from rooftop.common.errors import Failure
from rooftop.demo.chapter import TourSetup
from rooftop.demo.experiment import Experiment
from rooftop.demo.tour import CHAPTERS, Tour
from rooftop.events.commands import Start, Stop
from rooftop.session import placement
from rooftop.session.base import Session
from rooftop.state.devices import DeviceState
from rooftop.state.runs import Run
from rooftop.telemetry.cpu import available_memory
from rooftop.workloads.registry import WORKLOADS


class LiveTour(Tour):
    """Use it only inside the session's `with_store`."""

    def __init__(
        self,
        session: Session,
        chosen: DeviceState | None,
        auto: bool = False,
        model: str | None = None,
        devs: tuple[str, ...] = (),
        share: bool = False,
    ) -> None:
        self._session, store = session, session.store
        self._peers = placement.place(store.hosts[""], store.ordered(), devs)
        device = chosen if chosen in self._peers and chosen else self._peers[0]
        if not placement.can_be_linked(self._peers):
            self._peers = [device]
        self._if_in_use = None if share else "Press r once it has ended."
        self._run = ""
        on_host = device.info.kind == "cpu" or device.info.unified_memory
        free = placement.HOST_SHARE * available_memory() if on_host else placement.free_bytes(device)
        setup = TourSetup.on(device, len(self._peers), free, session.config)
        setup = dataclasses.replace(setup, real_model=model or setup.downloaded_model())
        super().__init__(store, device, setup, auto)
        for experiments in self.experiments:
            self._plan(experiments)
        session.emit(ev.TourBegan(device.info.dev, len(self._peers), free, setup.real_model, t=store.now))
        session.subscribe(self._on_event)
        self._enter()

    def _plan(self, experiments: list[Experiment]) -> None:
        for experiment in (experiment for experiment in experiments if not experiment.on_cpu):
            target = dataclasses.replace(self.setup.target, count=len(self._devs(experiment)))
            try:
                experiment.plan = WORKLOADS[experiment.workload].plan(experiment.given, target, self.setup.config)
            except Failure as error:
                experiment.reason = str(error)

    def _devs(self, experiment: Experiment) -> tuple[str, ...]:
        if WORKLOADS[experiment.workload].needs_several({}):
            return tuple(each.info.dev for each in self._peers)
        return (self.dev_of(experiment),)

    def again(self) -> None:
        if not self.at_end:
            self.experiments[self.place] = CHAPTERS[self.place].experiments(self.setup)
            self._plan(self.experiments[self.place])
            self._enter()

    def _enter(self) -> None:
        interrupted = self.running
        if interrupted:
            interrupted.forget()
        experiments = [] if self.at_end else self.experiments[self.place]
        self.running = experiment = next((each for each in experiments if not each.is_over), None)
        if experiment:
            start = Start(
                experiment.workload,
                experiment.given,
                self._devs(experiment),
                experiment.seconds,
                keep=True,
                stock=True,
                if_in_use=self._if_in_use,
            )
            self._run = start.run
            self._session.begin_run(start, self._on_run_end)
        elif interrupted or self.at_end:
            self._session.send(Stop())

    def _on_event(self, event: ev.Event) -> None:
        run = self.store.hosts[""].run
        if self.running and run and run.started.run == self._run:
            self.running.observe(self.store, run, event)

    def _on_run_end(self, run: Run) -> None:
        if not self.running or run.started.run != self._run:  # The user has moved on.
            return
        self.running.finish(self.store, run)
        self.store.notice = None  # The chapter shows a failure in its own place.
        self.running = None
        self._enter()

    def close(self) -> None:
        self._session.unsubscribe(self._on_event)
        self.running = None
        self._session.emit(ev.TourEnded(t=self.store.now))
        self._session.send(Stop())
