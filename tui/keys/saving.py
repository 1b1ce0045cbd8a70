"""Saving what is on the screen: its picture, or a check's report."""

import itertools
import threading
from collections.abc import Callable
from pathlib import Path

from rooftop.common.errors import Failure
from rooftop.common.files import write_whole
from rooftop.state.devices import DeviceState
from rooftop.tui.model import scenes
from rooftop.tui.model.ui import UiState
from rooftop.views.pictures import Picture, subject_of, unchanged_in
from rooftop.views.scene import Scene


def save_numbered(ui: UiState, pattern: str, write: Callable[[Path], None]) -> None:
    """To the first free name, and off the UI loop, since matplotlib takes a second to load."""
    paths = (Path(pattern.format(number)) for number in itertools.count(1))
    path = next(path for path in paths if not path.exists())

    def save() -> None:
        try:
            write(path)
            text, level = f"Saved {path.absolute()}", "info"
        except Failure as error:
            text, level = str(error), "error"
        ui.session.with_store(lambda _: ui.messages.show(text, level))

    ui.messages.show(f"Saving {path}…")
    threading.Thread(target=save, name="saving").start()


def _picture_of_dashboard(ui: UiState, device: DeviceState) -> Picture:
    scene = scenes.dashboard_scene(ui.view, device)
    shows_ours = not device.served and any(mark.kind in ("counted", "visited") for mark in scene.marks)
    if shows_ours and (plans := [stop.plan for stop in device.trail.stops]):
        title = subject_of([(plan.workload, plan.params) for plan in plans], [device.info.name])
        return Picture(title, unchanged_in([plan.params for plan in plans]), scene)
    served = [("serving", {"model": each.info.model}) for each in device.servers if each.info.model]
    return Picture(subject_of(served, [device.info.name]), "", scene)


def _picture_on_screen(ui: UiState) -> Picture | None:
    if ui.profile and ui.profile.profile:
        from rooftop.views.profile.cells import picture_of_profile  # loaded when needed, for a quick start

        return picture_of_profile(ui.profile.profile)
    if ui.tour:
        from rooftop.tui.model.tour_pictures import tour_picture  # likewise

        return tour_picture(ui.tour)
    if not (device := ui.view.device):
        return None
    if ui.check:
        return Picture(f"The check of the {device.info.name}", "", scenes.check_scene(ui.view.store, device))
    return _picture_of_dashboard(ui, device)


def save_picture(ui: UiState) -> None:
    picture = _picture_on_screen(ui)
    if not picture or (isinstance(picture.content, Scene) and not picture.content.roof.ridge):
        ui.messages.show("There is no picture to save yet.")
        return

    def write(path: Path) -> None:
        from rooftop.plot import pictures

        pictures.save_picture(picture, path)

    name = "roofline" if not ui.tour else "tour-summary" if ui.tour.at_end else f"tour-chapter{ui.tour.place}"
    save_numbered(ui, name + "-{}.png", write)


def save_check(ui: UiState) -> None:
    """The report, or the roofline while there is none yet."""
    assert ui.check
    report, evidence = ui.check.report, ui.check.runner.evidence
    if not report:
        save_picture(ui)
        return

    def write(path: Path) -> None:
        from rooftop.check.reports.page import page

        write_whole(path, page(report, {report.host: evidence}).encode())

    save_numbered(ui, "check-{}.html", write)
