"""The trail as part of a scene: its stops, labelled with the knobs' values, and the lines that join them."""

from rooftop.events import Plan
from rooftop.state.devices import DeviceState
from rooftop.state.trail import TrailStop
from rooftop.views.scene import Mark, Scene, mark_of
from rooftop.views.tried import has_order, name_of_setting, turned


def _turned(one: Plan, other: Plan) -> tuple[str, ...]:
    return turned([one.params, other.params], one.given | other.given)


def name_of(plan: Plan) -> str:
    """Names a dot that stands alone, as in "decode, batch 8"."""
    if "batch" not in plan.params:
        return plan.label
    set_by_user = (name for name in plan.given if name in ("context", "weights", "tp", "experts"))
    return f"{plan.workload}, {name_of_setting(plan.params, ['batch', *set_by_user])}"


def _label(stop: TrailStop, stops: list[TrailStop]) -> str:
    """Names a stop by the knobs that were turned on the way to it and from it."""
    neighbours = [each for each in stops if each is stop.came_from or each.came_from is stop]
    names = (name for each in neighbours for name in _turned(stop.plan, each.plan))
    return name_of_setting(stop.plan.params, names) or name_of(stop.plan)


def with_trail(scene: Scene, device: DeviceState) -> Scene:
    """While our work runs, its live dot stands in for the present stop."""
    stops, device_run = device.trail.stops, device.device_run
    marks: dict[TrailStop, Mark] = {}
    for stop in stops:
        if mark := mark_of(_label(stop, stops), stop.point, "visited", device.roof(stop.point.dtype)):
            marks[stop] = mark
    visited, others = list(marks.values()), list(scene.marks)
    if stops and device_run and device_run.ready and device_run.ready.plan.params == stops[-1].plan.params:
        for at, mark in enumerate(others):
            is_here = not mark.letter or (mark.letter, mark.host) == (device.info.dev, device.host.name)
            if mark.kind == "counted" and is_here:
                others[at] = marks[stops[-1]] = mark._replace(label=visited.pop().label)
                break
    lines = tuple(
        (marks[before].place, marks[stop].place)
        for stop in stops
        if (before := stop.came_from)
        and has_order(before.plan.params, stop.plan.params, _turned(before.plan, stop.plan))
    )
    return scene._replace(marks=(*visited, *others), trail=lines)
