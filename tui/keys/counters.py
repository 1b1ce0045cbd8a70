"""This key turns PM sampling on and off."""

from rooftop.events.commands import SetCounters
from rooftop.tui.model.ui import UiState


def toggle(ui: UiState) -> None:
    on = not ui.session.counters
    gpus = [device for device in ui.session.store.devices.values() if device.info.kind == "gpu"]
    if on and not any(gpu.absent.get("tflops") for gpu in gpus):
        ui.messages.show("No GPU here lacks counters, so there is nothing to turn on.")
        return
    for name in ui.session.store.hosts:
        ui.session.send(SetCounters(on), name)
    if on:
        ui.messages.show("Sampling the counters. Nsight and DCGM may be blocked until you press g again.")
    else:
        ui.messages.show("The counters are released.")
