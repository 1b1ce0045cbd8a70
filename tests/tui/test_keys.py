"""The table of key bindings, and what its keys do to the state."""

import threading
from collections import Counter
from types import SimpleNamespace

import fixed_events
import pytest
from fixed_events import END, control_of, shown

from rooftop import events as ev
from rooftop.demo.live import LiveTour
from rooftop.events.commands import Retune, Start, Stop
from rooftop.tui.frame import draw_frame
from rooftop.tui.keys import bindings, load
from rooftop.tui.model import launcher
from support import footer, panel


def start_tour(config, gpus=1):
    control = control_of(config, fixed_events.idle(gpus))
    control.ui.tour = LiveTour(control.session, None)
    return control


@pytest.mark.parametrize("scope", ["dashboard", "replay", "check", "tour", "overlay", "details"])
def test_no_key_is_bound_twice(scope):
    keys = Counter(key for binding in bindings.BINDINGS if scope in binding.scopes for key in binding.actions)
    assert [key for key, count in keys.items() if count > 1] == []


def test_one_new_binding_reaches_dispatch_the_footer_and_the_help(config, monkeypatch):
    pressed = []
    new = bindings.Binding(bindings.DASHBOARD, {"z": pressed.append}, ("z", "zoom in"), (bindings.Hint("z", "zoom"),))
    monkeypatch.setattr(bindings, "BINDINGS", (new, *bindings.BINDINGS))
    control = control_of(config, fixed_events.idle(), "z")
    assert pressed == [control.ui]
    assert "z zoom" in footer(shown(control))
    control.press("?")
    assert "z  zoom in" in panel(shown(control), "Help")


def test_the_digits_follow_the_workloads_on_offer(config, monkeypatch):
    monkeypatch.setattr(launcher, "OFFERED", ["matmul", "memory", "custom"])
    control = control_of(config, fixed_events.idle(), "3")
    assert "Run a workload:  1 matmul  2 memory\n" in shown(control) and control.session.sent == []
    control.ui.launcher.choose("custom", {"target": "own.py:build"})
    assert "2 memory  3 custom\n" in shown(control)
    control.press("?")
    assert "1-3  start a workload" in panel(shown(control), "Help")
    control.press("3")
    assert [each.workload for each in control.session.sent] == ["custom"]


def test_a_replay_has_keys_of_its_own_and_starts_nothing(config):
    replay = SimpleNamespace(paused=False, ended=False, speed=1, reached=0, length=60)
    control = control_of(config, fixed_events.idle(), "1+ ?", replay=replay)
    assert (replay.speed, replay.paused, control.session.sent) == (2, True, [])
    keys = panel(shown(control), "Help")
    assert "seek a minute" in keys and "start a workload" not in keys


def test_the_tour_has_keys_of_its_own(config):
    control = start_tour(config)
    control.press("3")
    assert control.ui.tour.place == 3 and "←→ chapter  Space play  r again" in footer(shown(control))
    control.press("?")
    keys = panel(shown(control), "Help")
    assert "this chapter again" in keys and "start a workload" not in keys
    control.press("end")
    assert "← back  w save the picture  Esc dashboard" in footer(shown(control))
    control.press("escape")
    assert control.ui.screen == "dashboard"


@pytest.mark.parametrize("gpus", [1, 8])
def test_the_chapter_on_links_has_bars_in_place_of_a_roofline(config, gpus):
    control = start_tour(config, gpus)
    control.press("9")
    assert "memory's roof" in panel(shown(control), "Bandwidth over " + ("NVLink" if gpus > 1 else "PCIe"))
    control.press("w")
    assert "no picture to save" in control.ui.messages.current.text


def test_a_suspended_tour_runs_nothing_and_resumes_at_its_chapter(config):
    control = start_tour(config)
    control.press("3")
    control.pause()
    assert control.session.sent[-1] == Stop()
    control.resume()
    assert control.ui.tour.place == 3 and isinstance(control.session.sent[-1], Start)


def test_a_check_is_stopped_and_left_by_its_own_keys(config):
    control = control_of(config, fixed_events.idle())
    runner = SimpleNamespace(topic="matmul", evidence=SimpleNamespace(seconds=3))
    control.ui.check = check = SimpleNamespace(stop=threading.Event(), report=None, runner=runner)
    assert footer(shown(control)) == " s stop  Esc dashboard  q quit"
    control.press("1")
    control.press("s")
    assert check.stop.is_set() and control.session.sent == []
    control.press("escape")
    assert control.ui.screen == "dashboard"


def test_the_check_and_the_tour_refuse_a_session_that_is_not_local(config):
    for start in (load.start_check, load.start_tour):
        control = control_of(config, fixed_events.idle())
        start(control.ui)
        assert "ssh -t" in panel(shown(control), "Cannot do that")


@pytest.mark.parametrize(("answer", "started"), [("y", 1), ("Y", 1), ("n", 0), ("2", 0), ("escape", 0)])
def test_only_y_starts_a_workload_on_a_gpu_in_use(config, answer, started):
    control = control_of(config, fixed_events.training(1), "1")
    assert "python train.py" in panel(shown(control), "In use")
    control.press(answer)
    assert len(control.session.sent) == started and "In use" not in shown(control)


@pytest.mark.parametrize(("keys", "devs"), [(["1"], ()), (["down", "enter", "1"], ("1",)), (["enter", "3"], ())])
def test_a_workload_starts_on_the_gpus_on_the_screen_unless_it_needs_several(config, keys, devs):
    (start,) = control_of(config, fixed_events.idle(8), keys).session.sent
    assert start.devs == devs


def test_a_turn_that_the_session_never_takes_up_is_forgotten(config):
    control = control_of(config, fixed_events.matmul(), ["right"])
    assert control.session.sent == [Retune({"size": "8192"})]
    control.tick()
    assert control.ui.launcher.given == {"size": "4096"}


def test_turns_in_one_burst_add_up_though_the_session_has_not_answered(config):
    control = control_of(config, fixed_events.matmul())
    for key in ("left", "left", "down", "right"):
        control.press(key)
        control.tick()
    assert [each.given["size"] for each in control.session.sent] == ["2048", "1024", "1024"]
    assert len(control.session.sent[-1].given) == 2


def test_a_turn_after_a_refusal_starts_from_what_runs(config):
    control = control_of(config, fixed_events.matmul(), ["left"])
    control.session.emit(ev.Notice("It does not fit.", "warn", t=END))
    control.press("left")
    assert control.session.sent == [Retune({"size": "2048"})] * 2


def test_an_error_stays_until_a_key_and_esc_closes_only_the_message(config):
    control = control_of(config, fixed_events.idle(), "?")
    control.session.emit(ev.Notice("It broke.", t=END))
    control.session.emit(ev.HostSample(t=END + 60))
    assert "It broke." in panel(shown(control), "Error")
    control.press("escape")
    assert "It broke." not in shown(control) and control.ui.overlay == "help"


def test_scrolling_stops_at_the_end_so_that_the_way_back_starts_at_once(config):
    control = control_of(config, fixed_events.idle(), "?")
    control.ui.scroll_limit = draw_frame(control.ui, 80, 12).scroll_limit
    for _ in range(100):
        control.press("down")
    bottom = shown(control, 80, 12)
    assert "◆ pinned" in panel(bottom, "Help")
    control.press("up")
    assert shown(control, 80, 12) != bottom


def test_w_saves_the_roofline_even_before_it_has_been_drawn(config, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    control = control_of(config, fixed_events.matmul(), "w")
    assert control.session.wait(lambda: control.ui.messages.current.text.startswith("Saved"), 100)
    assert (tmp_path / "roofline-1.png").read_bytes().startswith(b"\x89PNG")
