"""Moves the interface's state on: at a key, and before each frame. It knows neither Textual nor the screen's size."""

from typing import TYPE_CHECKING

from rooftop import events as ev
from rooftop.roofline import Point
from rooftop.session.base import Session
from rooftop.tui.keys import bindings, load, mouse, processes
from rooftop.tui.model.ui import UiState
from rooftop.views import diagnosis
from rooftop.views.scene import Place

if TYPE_CHECKING:  # only a replay should wait for it to load
    from rooftop.session.replay import ReplaySession

_STOP_PATIENCE = 3  # seconds
_GLIDE_PERIOD = 1 / 20


class Control:
    """Call its methods inside the session's `with_store`, except `pause`, which waits for events."""

    def __init__(
        self,
        session: Session,
        seconds: float | None = None,
        first: tuple[str, dict[str, str]] | None = None,
        replay: "ReplaySession | None" = None,
    ) -> None:
        self.session = session
        self.ui = UiState(session, seconds, replay)
        if first:  # a workload and its parameters
            self.ui.launcher.choose(*first)
            self.ui.deferred = lambda: load.launch(self.ui, first[0])
        self._load_was_stopped = False
        self._paused_chapter = 0

    @property
    def period(self) -> float:
        """Seconds between frames: a sample's, but soon enough to show a run's progress."""
        if self.ui.view.glide.travelling:
            return _GLIDE_PERIOD
        store = self.session.store
        hosts = store.hosts.values()
        interval = min((host.interval for host in hosts), default=1)
        starting = not store.devices or any(host.sample is None for host in hosts if not host.connection)
        if self.ui.screen == "profile" and not self.ui.replay:  # drawing must not take a CPU from the job
            return 0.5
        if self.ui.screen != "dashboard" or self.ui.deferred or starting:
            return min(interval, 0.25)
        runs = [host.active_run for host in hosts if host.active_run]
        if any(run.plan and run.plan.checkpoint for run in runs):  # so that the text flows
            return min(interval, 0.2)
        return min(interval, 0.5 if runs else 1)

    def tick(self) -> None:
        """Before each frame."""
        ui = self.ui
        diagnosis.remember(ui.view.store)
        self._update_profile()
        if ui.deferred:
            ui.once_use_is_known(ui.deferred)
        if ui.screen == "dashboard" and ui.view.device and ui.shows_workload:
            ui.launcher.update_plan(ui.view.device)

    def _update_profile(self) -> None:
        ui, store = self.ui, self.session.store
        if not store.job:
            return
        if not ui.profile:  # a replay has come to its job
            from rooftop.tui.model.profile import ProfileUi

            ui.profile = ProfileUi()
        ui.profile.update(store, store.job)
        if ui.profile.running and store.job.ended and not ui.profile.touched:
            ui.request = "quit"

    def move_dot(self, now: float) -> None:
        """Call it before each frame; a tour keeps its time by it too.

        Only our own work glides: an estimate jitters, and watching must stay cheap.
        """
        device = self.ui.view.device
        if tour := self.ui.tour:
            tour.tick(now)
            device = tour.running.seen if tour.running else None
        point = device.device_run.live if device and device.device_run else None
        if self.ui.profile and self.ui.profile.profile:
            job = self.ui.profile.profile
            point = Point(job.tflops, job.memory_gb_per_s, job.device.roof.dtype, counted=True)
        target = Place(point.intensity, point.tflops) if point and point.intensity and point.tflops else None
        self.ui.view.glide.follow(target, now)

    def press(self, key: str) -> None:
        """Any key closes a message, and Esc does nothing more. Any key but y declines a question."""
        ui = self.ui
        question, message = ui.messages.question, ui.messages.current
        ui.messages.dismiss()
        if question and (answer := {"y": question.on_yes, **question.answers}.get(key.lower())):
            answer()
            return
        if question and key not in ("q", "ctrl+c", "ctrl+z"):
            return
        if message and key == "escape":
            return
        if ui.processes.typing and processes.type_key(ui, key):
            return
        if binding := bindings.find(ui, key):
            if ui.screen in ("check", "tour") and not binding.scopes & {"overlay", "details"}:
                ui.overlay = None  # so that the key's effect can be seen
            binding.actions[key](ui)

    def paste(self, words: str) -> None:
        """Only into the filter: elsewhere its characters would act as keys."""
        if self.ui.processes.typing:
            processes.set_filter(self.ui, self.ui.processes.filter + words)

    def click(self, x: int, y: int) -> None:
        """Over a message or a question, it only closes that."""
        messages = self.ui.messages
        if messages.question or messages.current:
            messages.dismiss()
        else:
            mouse.click(self.ui, x, y)

    def wheel(self, step: int) -> None:
        mouse.wheel(self.ui, step)

    def close(self) -> None:
        load.leave_check_or_tour(self.ui)

    def pause(self) -> None:
        """Before a suspension. A stopped process can neither watch a workload nor end it, so none is left running."""
        if self.ui.replay:
            return
        self._load_was_stopped = self.session.with_store(lambda _: self._stop_load())
        self.session.wait(lambda: not self._has_load(), _STOP_PATIENCE)

    def resume(self) -> None:
        if self.ui.tour and not self.ui.replay:
            load.go_to_chapter(self.ui, self._paused_chapter)
        elif self._load_was_stopped:
            self.ui.messages.show("The load was stopped when rooftop was suspended.", since=ev.now())

    def _has_load(self) -> bool:
        checking = self.ui.check is not None and self.ui.check.report is None
        return checking or any(host.active_run for host in self.session.store.hosts.values())

    def _stop_load(self) -> bool:
        """Returns whether there was any."""
        ui, had_load = self.ui, self._has_load()
        if ui.tour:
            self._paused_chapter = ui.tour.place
            load.go_to_summary(ui)  # which runs nothing, and keeps what has been measured
        elif ui.check:
            load.stop_check(ui)
        else:
            load.stop_workload(ui)
        return had_load
