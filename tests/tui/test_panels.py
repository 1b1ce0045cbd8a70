"""How rows are shared among panels, what they show, and that drawing them changes nothing."""

from collections import deque

import fixed_events
import pytest
from fixed_events import END, control_of, shown

from rooftop import events as ev
from rooftop.demo.live import LiveTour
from rooftop.tui.drawing.canvas import Box, Canvas
from rooftop.tui.frame import draw_frame
from rooftop.tui.panels.layout import Panel, Priority, Rows, arrange
from rooftop.tui.panels.sentences import draw_sentences
from rooftop.views.line import Line
from support import panel


def needing(least, wanted, priority, **more):
    return Panel(print, lambda _: Rows(least, wanted), priority, **more)


@pytest.mark.parametrize(
    ("height", "expected"),
    [
        (2, [0, 2, 0, 0]),
        (7, [5, 2, 0, 0]),
        (15, [12, 3, 0, 0]),  # too few are left for the extra panel, so the growing one has them
        (17, [10, 3, 4, 0]),
        (30, [21, 3, 6, 0]),
    ],
)
def test_rows_go_to_panels_by_priority(height, expected):
    panels = [
        needing(5, 10, Priority.MAIN, grows=True),
        needing(2, 3, Priority.MAIN),
        needing(4, 6, Priority.EXTRA),
        needing(1, 1, Priority.FIRST, applies=lambda _: False),
    ]
    boxes = arrange(panels, Box(0, 1, 80, height), context=None)
    assert [boxes[each].height if each in boxes else 0 for each in panels] == expected
    rows = [y for box in boxes.values() for y in range(box.y, box.y + box.height)]
    assert rows == list(range(1, height + 1))


def state_of(thing, seen):
    """Everything that can be reached from it, as plain values."""
    if isinstance(thing, dict):
        return {key: state_of(value, seen) for key, value in thing.items()}
    if isinstance(thing, list | tuple | deque):
        return [state_of(each, seen) for each in thing]
    if not hasattr(thing, "__dict__") or id(thing) in seen:
        return repr(thing)
    seen.add(id(thing))
    return state_of(vars(thing), seen)


@pytest.mark.parametrize("screen", ["main", "help", "details", "tour"])
@pytest.mark.parametrize("events", [fixed_events.matmul, fixed_events.real_model, lambda: fixed_events.training(8)])
def test_drawing_changes_no_state(config, events, screen):
    control = control_of(config, events())
    if screen == "tour":
        control.ui.tour = LiveTour(control.session, None)
    elif screen != "main":
        control.ui.overlay, control.ui.overlay_scroll = screen, 1000
    control.session.emit(ev.Notice("Not seen yet.", t=END))
    before = state_of(control, set())
    for size in [(80, 24), (120, 40), (30, 8)]:
        draw_frame(control.ui, *size)
    assert state_of(control, set()) == before


def test_our_own_work_is_a_filled_dot_and_another_programs_is_a_hollow_one(config):
    ours = panel(shown(control_of(config, fixed_events.matmul())), "Roofline")
    theirs = panel(shown(control_of(config, fixed_events.training(1))), "Roofline")
    assert "▜██▛" in ours and "▜▄▄▛" not in ours
    assert "▐▌   ▐▌" in theirs and "▐▌   ▐▌" not in ours


def test_a_pin_outlasts_its_run_until_it_is_cleared(config):
    control = control_of(config, fixed_events.matmul(), "1p")
    control.session.emit(ev.RunEnded("r", "done", t=END))
    assert "◆" in panel(shown(control), "Roofline")
    control.press("c")
    assert "◆" not in panel(shown(control), "Roofline")


def test_a_models_memory_is_shown_once(config):
    control = control_of(config, fixed_events.real_model(), "2")
    roomy, cramped = shown(control, 120, 50), shown(control, 80, 24)
    assert "weights  14.9 GiB" in panel(roomy, "Workloads") and "The weights take 14.9 GiB" not in roomy
    assert "The weights take 14.9 GiB" in cramped and "weights  14.9 GiB" not in cramped


def test_a_sentences_lead_has_the_colour_of_its_bound_whatever_its_words():
    canvas = Canvas(30, 2)
    draw_sentences(canvas, canvas.box, [Line("Starved: 80%", lead="Starved:", bound="memory"), Line("x-bound: y")])
    assert canvas.styles[0][1:10] == ["memory"] * 8 + ["info"]
    assert set(canvas.styles[1]) == {"", "muted"}


def test_hosts_that_have_not_answered_keep_their_rows(config):
    events = [ev.Connection("down", "timed out", t=END, host="one"), ev.Connection("connecting", t=END, host="two")]
    one, two = shown(control_of(config, events)).splitlines()[2:4]
    assert "DOWN: timed out" in one and "connecting…" in two
