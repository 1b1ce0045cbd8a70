"""The middle of the dashboard: the picker, the roofline, and a real model's text, side by side."""

from typing import NamedTuple

from rooftop.common.text import number
from rooftop.events import Plan
from rooftop.roofline import share
from rooftop.state import use
from rooftop.state.devices import DeviceState
from rooftop.tui.drawing.canvas import Box, Canvas, bar
from rooftop.tui.model.scenes import dashboard_scene
from rooftop.tui.model.view import reports_rates
from rooftop.tui.panels import picker
from rooftop.tui.panels.generated import draw_generated
from rooftop.tui.panels.layout import Context, Panel, Priority, Rows
from rooftop.tui.panels.roofline import CPU_AXES, GPU_AXES, draw_roofline
from rooftop.views.scene import Scene

_LEGEND = "● counted  ○ estimate  ◆ pinned"
_LEAST_WIDTH_TO_SHARE = 60  # under this the roofline stands alone
_LEAST_WIDTH_FOR_THREE = 150
_TEXT_ROWS = 9


class Parts(NamedTuple):
    picker: Box | None
    roofline: Box
    text: Box | None


def _why_no_roof(device: DeviceState) -> str:
    if device.info.kind == "cpu" and device.device_run:
        return "The roof appears once it has been measured."
    if device.info.kind == "cpu":
        return "This CPU has no roofs yet."
    if device.roofs:
        return device.roofs.note or "The catalogue has no roof for this GPU. Add it under [gpus] in the config."
    return "This GPU is not identified, so it has no roof."


def _invitation(context: Context, scene: Scene) -> str:
    device = context.device
    if scene.marks or context.ui.replay or device.host.active_run or context.store.state(device) != "ok":
        return ""
    shown = context.store.devices.values() if context.ui.view.overview else [device]
    if any(reports_rates(each) and use.use_of(each) == "busy" for each in shown):  # its dot is between two bursts
        return ""
    if scene.roof.ridge and any(each.servers for each in shown):  # A matmul would slow its users.
        return ""
    if scene.roof.ridge:
        return "Press 1 to put a matmul's dot here."
    return "Press 1 to measure them and run a matmul. It takes a few seconds." if device.info.kind == "cpu" else ""


def draw_link_gauge(canvas: Canvas, inside: Box, device: DeviceState) -> None:
    """Work on a link has no place on the roofline, so its gauge lies over it."""
    device_run = device.device_run
    if not (device_run and device_run.ready and device_run.live) or inside.height < 5:
        return
    plan, traffic = device_run.ready.plan, device_run.live.link_gb_per_s
    if traffic is None:
        return
    name, rate = device.link_roof(plan.cost.link)
    width = min(inside.width, 52)
    place = Box(inside.x + inside.width - width, inside.y + (inside.height - 4) * 3 // 5, width, 4)
    box = canvas.frame(place, [(plan.label, "strong")], right=f"over {name}", style="interconnect")
    figures = [(f"{number(traffic)} GB/s", "strong"), (f" of {number(rate)} " if rate else " ", "muted")]
    end = canvas.spans(box.x, box.y, figures, box.width)
    room = box.x + box.width - end
    canvas.spans(end, box.y, bar(share(traffic, rate), room, "interconnect"), room)
    canvas.put(box.x, box.y + 1, "The link is the limit, so there is no dot.", "muted", box.width)


def _real_model_plan(device: DeviceState) -> Plan | None:
    run = device.host.active_run
    return run.plan if run and run.plan and run.plan.checkpoint and device.device_run else None


def _split(box: Box, context: Context) -> Parts:
    if box.width < _LEAST_WIDTH_TO_SHARE:
        return Parts(None, box, None)
    has_text = _real_model_plan(context.device) is not None
    left = None
    if not context.ui.replay:
        if has_text and box.width < _LEAST_WIDTH_FOR_THREE:  # so that the roofline stays wide
            left, box = box.cut_left(28 if box.width < 110 else 34)
            above, below = left.cut_top(max(min(8, left.height // 2), left.height - _TEXT_ROWS))
            return Parts(above, box, below)
        left, box = box.cut_left(28 if box.width >= 110 else 26)
    if not has_text:
        return Parts(left, box, None)
    if box.width < 80:
        return Parts(None, box, None)
    middle, right = box.cut_left(box.width - max(28, box.width // 3))
    return Parts(left, middle, right)


def shows_model_memory(context: Context) -> bool:
    box = context.boxes.get(PANEL)
    place = _split(box, context).picker if box else None
    return place is not None and picker.shows_capacity(place, context.ui.launcher, context.device)


def draw_dashboard_roofline(canvas: Canvas, box: Box, context: Context) -> None:
    device = context.device
    scene = dashboard_scene(context.ui.view, device)
    legend = _LEGEND if box.width > 70 else ""
    axes = CPU_AXES if device.info.kind == "cpu" else GPU_AXES
    inside = draw_roofline(canvas, box, scene, _why_no_roof(device), legend, _invitation(context, scene), axes)
    draw_link_gauge(canvas, inside, device)


def _draw(canvas: Canvas, box: Box, context: Context) -> None:
    device, parts = context.device, _split(box, context)
    if parts.picker:
        picker.draw_picker(canvas, parts.picker, context.ui.launcher, device, context.store.now)
    plan = _real_model_plan(device)
    if parts.text and plan and device.device_run:
        model, prompt = str(plan.params.get("model", "")), str(plan.params.get("prompt", ""))
        draw_generated(canvas, parts.text, device.device_run, model, prompt)
    draw_dashboard_roofline(canvas, parts.roofline, context)


PANEL = Panel(_draw, lambda _: Rows(least=5, wanted=13), Priority.MAIN, grows=True)
