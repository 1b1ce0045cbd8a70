"""Keys that start, steer and stop load: workloads, the check and the tour."""

import functools
from collections.abc import Callable

from rooftop.common.errors import Failure
from rooftop.session import placement
from rooftop.state import use
from rooftop.state.devices import DeviceState
from rooftop.tui.model.destinations import Request, devices_of
from rooftop.tui.model.messages import Question
from rooftop.tui.model.ui import UiState
from rooftop.workloads.registry import WITHOUT_PEERS, WORKLOADS

_LOCAL_ONLY = "The check and the tour run on the host itself: ssh -t HOST rooftop."


def _confirm_if_in_use(
    ui: UiState,
    devices: list[DeviceState],
    what: str,
    start: Callable[[bool], None],
    offer: tuple[str, Callable[[], None]] | None = None,
) -> None:
    """`start` is told whether the user agreed to share. `offer` words and does the same on the free GPUs."""
    if not (taken := use.in_use(devices)):
        start(False)
        return
    who, share = use.describe(taken), functools.partial(start, True)
    if offer:
        words = f"{who} Press f to {offer[0]}, or y to share."
        ui.messages.question = Question(words, share, footer="f free GPUs  y share  n cancel", answers={"f": offer[1]})
    else:
        ui.messages.question = Question(f"{who} {what} would slow it. Start anyway? y/n", share)


def start_workload(ui: UiState, index: int) -> None:
    if index < len(ui.launcher.offered):
        name = ui.launcher.offered[index]
        launch(ui, name, WITHOUT_PEERS.get(name))


def launch(ui: UiState, name: str, substitute: str | None = None) -> None:
    ui.view.unfreeze()
    ui.overlay = None
    workload, shown = WORKLOADS[name], None if ui.view.overview else ui.view.device
    needs_several = workload.needs_several(workload.chosen(ui.launcher.given_for(name), ui.session.config))
    request = Request(ui.session.store, shown, name, needs_several, substitute)
    asked, on_free = request.as_asked(), request.on_free()
    if not asked:  # no host is connected
        return
    free = devices_of(on_free)

    def start_on_free() -> None:
        if ui.view.device not in free:
            ui.view.choose(free[0].key)
        ui.launcher.start(on_free, share=False)

    offer = (f"run {on_free[0].workload} on {use.names(free)}", start_on_free) if free else None
    what = asked[0].workload.capitalize()
    _confirm_if_in_use(ui, devices_of(asked), what, lambda share: ui.launcher.start(asked, share), offer)


def stop_workload(ui: UiState) -> None:
    ui.deferred = None
    ui.launcher.stop()


def _hosts_at_work(ui: UiState) -> list[str]:
    return [host.name for host in ui.session.store.hosts.values() if host.active_run]


def choose_knob_or_device(ui: UiState, step: int) -> None:
    if ui.view.overview and not _hosts_at_work(ui):
        ui.view.select(step, wrap=False)
    elif ui.view.device:
        ui.launcher.move(step)


def turn_knob(ui: UiState, direction: int) -> None:
    if not ui.view.device:
        return
    device = ui.session.store.devices[ui.view.device.key]  # the live one, if the display is frozen
    hosts = _hosts_at_work(ui) if ui.view.overview else [device.host.name]
    if refusal := ui.launcher.turn(device, direction, hosts):
        ui.messages.show(refusal, "warn")


def start_check(ui: UiState) -> None:
    from rooftop.session.local import LocalSession  # loaded when needed, for a quick start
    from rooftop.tui.model.check import LiveCheck

    session = ui.session
    if not isinstance(session, LocalSession):
        ui.messages.show(_LOCAL_ONLY, "warn")
        return

    def start(_share: bool) -> None:
        ui.check = LiveCheck(session)
        ui.check.start()

    ui.view.unfreeze()
    ui.once_use_is_known(lambda: _confirm_if_in_use(ui, placement.usable(session.store.ordered()), "The check", start))


def stop_check(ui: UiState) -> None:
    assert ui.check
    ui.check.stop.set()


def start_tour(ui: UiState, auto: bool = False, model: str | None = None) -> None:
    from rooftop.demo.live import LiveTour  # loaded when needed, for a quick start
    from rooftop.session.local import LocalSession

    if not isinstance(ui.session, LocalSession):
        ui.messages.show(_LOCAL_ONLY, "warn")
        return

    def start(devices: list[DeviceState], share: bool) -> None:
        try:
            devs = tuple(each.info.dev for each in devices)
            ui.tour = LiveTour(ui.session, ui.view.device, auto, model, devs, share)
        except Failure as error:
            ui.messages.show(str(error), "error")

    ui.view.unfreeze()
    usable = placement.usable(ui.session.store.ordered())
    free = use.free(usable)
    offer = (f"take the tour on {use.names(free)}", lambda: start(free, share=False)) if free else None
    _confirm_if_in_use(ui, usable, "The tour", lambda share: start(usable, share), offer)


def show_recorded_tour(ui: UiState) -> None:
    """A replay waits under its own tour."""
    if ui.replay and ui.recorded_tour:
        ui.tour, ui.replay.paused = ui.recorded_tour, True


def switch_to_h100(ui: UiState) -> None:
    from rooftop.demo.recorded import H100, recorded_tour  # loaded when needed, for a quick start
    from rooftop.logs.recording import Recording

    assert ui.tour
    if ui.tour.offers_recording and (recorded := recorded_tour(Recording(H100), ui.session.config)):
        ui.tour.close()
        recorded.auto, ui.tour = ui.tour.auto, recorded


def go_to_chapter(ui: UiState, index: int) -> None:
    assert ui.tour
    ui.tour.go(index)


def go_to_summary(ui: UiState) -> None:
    assert ui.tour
    ui.tour.go(len(ui.tour.experiments))


def step_chapter(ui: UiState, step: int) -> None:
    assert ui.tour
    ui.tour.go(ui.tour.place + step)


def toggle_autoplay(ui: UiState) -> None:
    assert ui.tour
    ui.tour.auto = not ui.tour.auto


def repeat_chapter(ui: UiState) -> None:
    assert ui.tour
    ui.tour.again()


def leave_check_or_tour(ui: UiState) -> None:
    if ui.check:
        ui.check.stop.set()
    if ui.tour:
        ui.tour.close()
        if ui.replay:
            ui.replay.paused = False
    ui.check = ui.tour = None
