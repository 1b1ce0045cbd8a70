"""The roofline, as a picture to be read from across a room."""

from rooftop.tui.drawing.canvas import Box, Canvas, wrap
from rooftop.tui.panels.roofline import roofs
from rooftop.tui.panels.roofline.corner import draw_headline, draw_invitation
from rooftop.tui.panels.roofline.marks import draw_dots, name_dots
from rooftop.tui.panels.roofline.plot import GUTTER, Plot
from rooftop.views.scene import HEADROOM, Axes, Scene

# The axes of a device whose roofs are not known yet.
CPU_AXES = Axes(-1, 3.1, -3, HEADROOM - 0.01)  # just under a TFLOPS, so that they are in GFLOPS
GPU_AXES = Axes(-1, 4.1, 0, 3 + HEADROOM)
_WIDEST_TEXT = 48


def _name_upright_axis(plot: Plot, scene: Scene) -> None:
    for name in (scene.axis_names[1].replace("TFLOPS", plot.unit.name), plot.unit.name):
        if plot.is_free(plot.area.x, plot.area.y, len(name)):
            plot.put(plot.area.x, plot.area.y, name, "muted")
            break


def _draw_scene(canvas: Canvas, box: Box, scene: Scene, invitation: str) -> None:
    roof, ceilings = scene.roof, scene.all_ceilings()
    plot = roofs.draw_backdrop(canvas, box, scene.axes(), roof, ceilings)
    _name_upright_axis(plot, scene)
    dots = draw_dots(plot, scene)
    if scene.headline:
        draw_headline(plot, scene.headline, may_go_under=not scene.fitted)
    elif invitation:
        draw_invitation(plot, invitation)
    name_dots(plot, scene, dots)
    for ceiling in ceilings:
        if ceiling.label:
            roofs.name_ceiling(plot, roof, ceiling)
    roofs.name_roof(plot, roof)
    for ceiling in ceilings:
        if ceiling.tflops and not ceiling.memory_gb_per_s:
            roofs.draw_level(plot, roof, ceiling)


def _draw_bare_axes(canvas: Canvas, box: Box, scene: Scene, axes: Axes) -> Box:
    """Returns the room for words between them."""
    plot = Plot(canvas, box, axes, 10 ** (axes.top - HEADROOM))
    roofs.draw_axes(plot)
    _name_upright_axis(plot, scene)
    return plot.area.cut_top(1)[1].inset(1)


def _draw_in_middle(canvas: Canvas, box: Box, missing: str, invitation: str) -> None:
    box = box.inset(max(0, box.width - _WIDEST_TEXT) // 2)
    rows = sum(len(wrap(words, box.width)) for words in (missing, invitation) if words)
    rest = canvas.paragraph(box.cut_top((box.height - rows) // 2)[1], missing, "muted")
    canvas.paragraph(rest, invitation, "key")


def draw_roofline(
    canvas: Canvas,
    box: Box,
    scene: Scene,
    missing: str = "",
    legend: str = "",
    invitation: str = "",
    bare_axes: Axes | None = None,
) -> Box:
    """Returns the inside of its frame. Without a roof, it draws any `bare_axes`, and `missing` says why."""
    roof = scene.roof
    detail = f" · {roof.dtype} · {roof.source}" if roof.ridge else ""
    title = [("Roofline", "strong"), (detail if len(detail) + 14 <= box.width else "", "muted")]
    inside = canvas.frame(box, title, right=legend)
    picture = Box(inside.x - 1, inside.y, inside.width + 1, inside.height)
    has_room = inside.width >= GUTTER + 12 and inside.height >= 4
    if roof.ridge and has_room:
        _draw_scene(canvas, picture, scene, invitation)
    elif bare_axes and has_room:
        _draw_in_middle(canvas, _draw_bare_axes(canvas, picture, scene, bare_axes), missing, invitation)
    else:
        if not roof.ridge:
            _draw_in_middle(canvas, inside, missing, invitation)
        return inside
    bottom = box.y + box.height - 1
    unit_x = box.x + box.width - len(scene.axis_names[0]) - 4
    if unit_x > box.x:
        canvas.put(unit_x, bottom, f" {scene.axis_names[0]} ", "muted")
    if scene.note and box.x + len(scene.note) + 4 < unit_x:
        canvas.put(box.x + 1, bottom, f" {scene.note} ", "muted")
    return inside
