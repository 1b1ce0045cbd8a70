"""The node's diagnosis at the top of the screen, and the sentences on what limits the selected device."""

from collections.abc import Sequence

from rooftop.common.text import age, memory
from rooftop.state import use
from rooftop.state.devices import DeviceState
from rooftop.state.jobs import jobs_on_each
from rooftop.state.store import Store
from rooftop.tui.drawing.canvas import Box, Canvas, wrap
from rooftop.tui.panels import stage
from rooftop.tui.panels.layout import Context, Panel, Priority, Rows
from rooftop.tui.panels.processes import clock_for_running_times
from rooftop.tui.panels.table import BOUND_STYLES
from rooftop.views import clocks, diagnosis, explain, health
from rooftop.views.line import Line
from rooftop.views.results import SHARED

_MOST_HEADLINE_ROWS = 4


def _about_launch(context: Context) -> list[Line]:
    device, launch = context.device, context.ui.launcher.launch_of(context.device)
    lines = [Line(SHARED, "warn")] if device.device_run and device.device_run.shared else []
    if device.device_run and launch and launch.in_place_of:
        why = "can't join MIG slices" if device.info.parent else "needs a second GPU"
        lines.append(Line(f"{launch.in_place_of.capitalize()} {why}, so this measures the link to the host."))
    return lines


def _held(store: Store, device: DeviceState, since: float) -> Line:
    assert device.sample
    jobs = [job for job in jobs_on_each([device]).get(device, ()) if not job.process.graphics]
    who, kept = "a program that can't be seen from here", device.sample.memory_used_bytes
    if jobs:
        job, kept = jobs[0], jobs[0].gpu_memory_bytes
        who = f"{job.process.user}'s {job.name}" if job.process.user and job.name else f"PID {job.process.pid}"
    seconds = int(clock_for_running_times(store) - since)
    lead = f"Held for at least {age(seconds)}:" if seconds >= 1 else "Held:"
    return Line(f"{lead} {who} keeps {memory(kept) if kept else 'memory'} here, but gives it no work.", lead=lead)


def _is_clock_judged(device: DeviceState, found: diagnosis.Diagnosis | None) -> bool:
    """Beside a diagnosis, the same loss against another clock would contradict it, and a usual cap seem its cause."""
    slow = clocks.present(device)
    return bool(found and slow and (found.kind == "low_clock" or slow.cause == "cap" or slow.note == found.note))


def _about_servers(store: Store, device: DeviceState) -> list[Line]:
    """A server with no known device is told of on each device of its host."""
    from rooftop.views import servers  # loaded when needed, for a quick start

    lines = []
    for server in store.servers_near(device):
        if not (explain.speaks_for(device) and server is device.servers[0]):
            lines.append(servers.sentence(store, server))
        lines += servers.remarks(store, server)
    return lines


def _about_device(context: Context, with_model_memory: bool) -> list[Line]:
    store, device = context.store, context.device
    lines = [explain.headline(store, device)]
    if store.state(device) != "ok":
        return lines
    found = diagnosis.by_device(store).get(device)
    if device.held_since is not None and not found and not explain.speaks_for(device):
        lines = [_held(store, device, device.held_since)]
    lines += _about_launch(context)
    if not _is_clock_judged(device, found) and (power_wall := explain.power_wall(store, device)):
        lines.append(power_wall)
    if context.ui.offers_counters and device.bound != "idle" and not device.served:  # only a warning comes before it
        offer = Line("Press g to estimate TFLOPS from its counters. That can block Nsight and DCGM.")
        lines.insert(1 + sum(line.level != "info" for line in lines[1:]), offer)
    device_run = device.device_run
    if store.servers:
        lines += _about_servers(store, device)
    lines += explain.remarks(device, device_run, None if device.served and not device_run else device.point)
    if device_run and device_run.ready and device_run.live:
        cost = device_run.ready.plan.cost
        if estimate := explain.estimate_of_own_work(device):
            lines.append(estimate)
        if with_model_memory and cost.weight_bytes and (total := device.info.memory_total_bytes):
            weights, cache, capacity = map(memory, (cost.weight_bytes, cost.kv_bytes, total))
            lines.append(Line(f"The weights take {weights} and the KV cache {cache}, of {capacity}."))
    elif device.bound == "idle" and not context.ui.replay and not use.in_use([device]) and not device.servers:
        lines.append(Line("Press 1 (compute-bound), 2 (memory-bound), 3 (interconnect) or t (the tour)."))
    return lines


def _about_all_devices(context: Context) -> list[Line]:
    headline, *rest = _about_device(context, with_model_memory=False)
    prefix = f"{context.device.title}: "
    return [headline._replace(text=prefix + headline.text, lead=prefix + headline.lead if headline.lead else ""), *rest]


def draw_sentences(canvas: Canvas, box: Box, lines: Sequence[Line]) -> None:
    """The first is the headline. Each later one is cut to a row, if that lets all be seen."""
    box = box.inset(1)
    for index, line in enumerate(lines):
        if not box.height:
            return
        is_headline = index == 0
        least = 2 if is_headline else 1
        lines_to_come = len(lines) - index - 1
        rows = min(len(wrap(line.text, box.width)), max(least, box.height - lines_to_come))
        area, box = box.cut_top(rows)
        canvas.paragraph(area, line.text, "muted" if line.level == "info" and not is_headline else line.level)
        if line.lead:
            canvas.put(area.x, area.y, line.lead, BOUND_STYLES.get(line.bound, "strong"), area.width)


def _draw(canvas: Canvas, box: Box, context: Context) -> None:
    if context.ui.view.overview:
        lines = _about_all_devices(context)
    else:
        lines = _about_device(context, with_model_memory=not stage.shows_model_memory(context))
    draw_sentences(canvas, box, lines)


def _faults(context: Context) -> list[Line]:
    """The view of one GPU leaves out what is wrong with other people's jobs on the others."""
    return health.headline(context.store, None if context.ui.view.overview else context.device)


def _headline_rows(context: Context) -> Rows:
    needed = sum(len(wrap(line.text, context.width - 2)) for line in _faults(context))
    return Rows(least=1, wanted=min(needed, _MOST_HEADLINE_ROWS, max(3, context.height // 8)))


def _draw_headline(canvas: Canvas, box: Box, context: Context) -> None:
    """Each fault is given whole, the most serious first. The GPUs' rows mark those that there is no room for."""
    box = box.inset(1)
    for line in _faults(context):
        area, box = box.cut_top(min(len(wrap(line.text, box.width)), box.height))
        if area.height:
            canvas.paragraph(area, line.text, line.level)


HEADLINE = Panel(_draw_headline, _headline_rows, Priority.FIRST, lambda context: bool(_faults(context)))
PANEL = Panel(_draw, lambda _: Rows(least=2, wanted=3), Priority.MAIN)
