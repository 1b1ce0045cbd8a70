"""All of the interface's state, in one object. Use it only while the session holds events back: see `with_store`."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal

from rooftop.events import NO_COUNTERS
from rooftop.session.base import Session
from rooftop.state import use
from rooftop.telemetry.pm_sampling.reasons import unsupported
from rooftop.tui.model.launcher import Launcher
from rooftop.tui.model.messages import Messages
from rooftop.tui.model.process_list import ProcessList
from rooftop.tui.model.view import View

if TYPE_CHECKING:  # the first frame needs none of these, and would wait for them to load
    from rooftop.demo.tour import Tour
    from rooftop.session.replay import ReplaySession
    from rooftop.tui.model.check import LiveCheck
    from rooftop.tui.model.profile import ProfileUi

Screen = Literal["dashboard", "replay", "check", "tour", "profile"]
Overlay = Literal["help", "details"]


class UiState:
    def __init__(self, session: Session, seconds: float | None, replay: "ReplaySession | None") -> None:
        self.session = session
        self.replay = replay
        self.view = View(session)
        self.launcher = Launcher(session, seconds)
        self.messages = Messages(session, errors_expire=replay is not None)
        self.check: LiveCheck | None = None
        self.tour: Tour | None = None
        self.recorded_tour: Tour | None = None  # the one that a replay holds
        self.profile: ProfileUi | None = None
        self.overlay: Overlay | None = None
        self.overlay_scroll = 0
        self.processes = ProcessList()
        self.events_in_focus = False  # on the details screen, in place of the processes
        self.targets: Sequence[tuple[tuple[int, int, int, int], object]] = ()  # the frame's, for the mouse
        self.scroll_limit = 0  # how many rows the frame on the screen can scroll
        self.request: Literal["quit", "suspend"] | None = None  # for the app to carry out
        self.deferred: Callable[[], None] | None = None

    def once_use_is_known(self, action: Callable[[], None]) -> None:
        """In the first seconds it is not yet known who else uses the GPUs. Each frame tries a deferred action again."""
        self.deferred = None if use.is_known(self.session.store) else action
        if not self.deferred:
            action()

    @property
    def offers_counters(self) -> bool:
        """Says whether PM sampling is off, and could give the chosen GPU a dot."""
        device = self.view.device
        if not device or self.replay or self.session.counters or device.host.active_run:
            return False
        return device.absent.get("tflops") == NO_COUNTERS and not unsupported(device.info)

    @property
    def shows_workload(self) -> bool:
        """Whether the main screen is laid out for a workload, or for watching."""
        return self.launcher.is_open or any(host.active_run for host in self.view.store.hosts.values())

    @property
    def screen(self) -> Screen:
        if self.profile:
            return "profile"
        if self.check:
            return "check"
        if self.tour:
            return "tour"
        return "replay" if self.replay else "dashboard"
