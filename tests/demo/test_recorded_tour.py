"""A recorded tour replays as the tour."""

import re
import subprocess
import sys

import msgspec
import pytest

from rooftop import events as ev
from rooftop.demo.recorded import H100, recorded_tour
from rooftop.demo.tour import CHAPTERS
from rooftop.logs.recording import Recording
from rooftop.session.replay import ReplaySession
from rooftop.tui.control import Control
from rooftop.tui.frame import draw_frame
from rooftop.tui.keys.load import show_recorded_tour
from rooftop.tui.model.tour_pictures import tour_content, tour_picture
from rooftop.views.scene import Scene
from support import DATA, END, RIGHT, dashboard, eventually, panel, rooftop


class Player:
    def __init__(self, config, path=H100):
        session = ReplaySession(config, Recording(path))
        self.control, self.now = Control(session, replay=session), 0
        self.tour = self.control.ui.recorded_tour = recorded_tour(Recording(path), config)
        show_recorded_tour(self.control.ui)

    def after(self, key, seconds=100, size=(120, 40)):
        self.control.press(key)
        self.control.move_dot(self.now)
        self.now += seconds
        self.control.move_dot(self.now)
        return "\n".join(draw_frame(self.control.ui, *size).canvas.lines())


def written(path, events):
    path.write_bytes(b"".join(map(ev.encode, events)))
    return path


def test_a_chapter_plays_its_runs_in_turn_and_is_judged_only_at_their_end(config):
    player = Player(config)
    early = player.after("3", seconds=3)
    cards = panel(early, "From the recording")
    assert re.search(r"A batch 1 .*\n *182 tokens/s.*● batch 16 .*\n *2,\d\d\d tokens/s.*\+ batch 128", cards, re.S)
    assert "claimed" not in early and "RECORDING" in early
    assert "As claimed. Batch 128 gave 83.2×" in player.after("x")
    assert "claimed" not in player.after("r", seconds=1)


def test_the_strip_holds_the_figures_of_the_result_that_is_discussed(config):
    screen = Player(config).after("8")
    held = [panel(screen, title).split("/")[0].strip() for title in ("TFLOPS", "Power W", "Clocks MHz")]
    assert held == ["680", "700", "1,324"] and "╰ random data ─" in screen
    assert re.search(r"680 TFLOPS of 989 *\n *700 W, 1,324 MHz", panel(screen, "From the recording"))


def test_a_small_screen_holds_them_in_one_line(config):
    assert " random data: 680 TFLOPS · 249 GB/s · 700 W · 1,324 MHz" in Player(config).after("8", size=(80, 24))


def test_the_power_wall_shows_its_watts_while_it_runs(config):
    screen = Player(config).after("8", seconds=8)
    assert (
        re.search(r"random data █+░* +(6[5-9]\d|7[0-4]\d) of 700", panel(screen, "Power · W"))
        and "claimed" not in screen
    )


def test_what_the_recording_lacks_is_said(config):
    player = Player(config)
    assert "The recording lacks the opening" in " ".join(player.after("home").split())
    assert "This chapter is not in the recording." in player.after("9")
    summary = player.after("end")
    assert "9  not in the recording" in summary and "8 of 64 experts: 4.5× the tokens/s" in summary


def test_each_chapter_takes_the_form_that_shows_its_claim(config):
    player, forms = Player(config), {}
    for key in "12345678":
        player.after(key)
        content = tour_content(player.tour)
        forms[key] = len(content.trail) if isinstance(content, Scene) else [chart.unit for chart in content]
    assert forms == {
        "1": 0, "3": 3, "4": 2, "6": 0,  # lines on a roofline
        "2": ["GB/s", "TFLOPS", "tokens/s"], "5": ["tokens/s", "tokens/s"],
        "7": ["TFLOPS"], "8": ["TFLOPS", "W", "MHz"],
    }  # fmt: skip
    player.after("5")
    title, subtitle, charts = tour_picture(player.tour)
    assert title == "Fewer bytes go faster" and subtitle.startswith("Decode of llama-3-8b and olmoe-7b on the H100")
    assert max((bar for chart in charts for bar in chart.bars), key=lambda bar: bar.value).label == "8 of 64 experts"


@pytest.mark.parametrize("size", [(80, 24), (40, 12), (9, 3), (200, 60)])
def test_it_plays_by_itself_to_the_summary_on_any_screen(config, size):
    player, places = Player(config), set()
    player.after(" ", 0)
    while not player.tour.at_end and player.now < 400:
        places.add(player.tour.place)
        screen = player.after("x", 4, size)
        assert size != (80, 24) or "…" not in "".join(screen.splitlines()[-4:])  # The verdict is whole.
    assert places == set(range(len(CHAPTERS))) and player.tour.at_end


def test_a_run_that_the_presenter_left_is_not_a_result_and_a_cut_recording_still_plays(config, tmp_path):
    events = list(Recording(H100).events())
    int8 = next(at for at, each in enumerate(events) if isinstance(each, ev.Ready) and "int8" in each.plan.label)
    run = next(each.run for each in events if isinstance(each, ev.Ready) and each.plan.params.get("batch") == 1024)
    changed = [
        msgspec.structs.replace(each, stopped=True) if isinstance(each, ev.RunEnded) and each.run == run else each
        for each in events[: int8 + 8]
    ]
    player = Player(config, written(tmp_path / "cut", changed))
    assert re.search(r"batch 1,024 *\n *not recorded", panel(player.after("3"), "From the recording"))
    assert "This chapter is not in the recording." in player.after("5")


def test_the_tour_is_planned_from_what_the_recording_says_and_not_from_this_machine(config, tmp_path):
    events = list(Recording(H100).events())
    first = next(at for at, each in enumerate(events) if isinstance(each, ev.RunStarted))
    events.insert(first, ev.TourBegan("0", 1, 12e9, "org/absent", t=events[first].t))
    tour = recorded_tour(Recording(written(tmp_path / "small", events)), config)
    assert tour.setup.model["model"] == "llama-3-3b" and tour.experiments[5][0].given["model"] == "org/absent"


def test_a_stored_tour_keeps_its_chapters_and_its_models_text(config):
    player = Player(config, DATA / "tour-recording-1.jsonl.gz")
    assert all(each.result for experiments in player.tour.experiments[1:] for each in experiments)
    assert "419 tokens/s" in player.after("5") and panel(player.after("x"), "int4 weights").strip()


@pytest.mark.parametrize("name", ["batch", "dashboard", "check", "five-jobs"])
def test_other_recordings_are_no_tour(config, name):
    assert recorded_tour(Recording(DATA / "h100" / f"{name}.jsonl.gz"), config) is None


def test_a_sweep_that_begins_with_a_run_of_the_tour_is_no_tour(config, tmp_path):
    events = list(Recording(H100).events())
    starts = [at for at, each in enumerate(events) if isinstance(each, ev.RunStarted)]
    for first, last in ((0, 1), (3, 4)):  # the opening's matrix × vector, and chapter 2's
        sweep = events[: starts[0]] + events[starts[first] : starts[last]]
        assert recorded_tour(Recording(written(tmp_path / "sweep", sweep)), config) is None


def test_runs_after_the_tour_are_no_part_of_it_and_keep_their_place_in_the_picture(config, tmp_path):
    events = list(Recording(H100).events())
    later = list(Recording(DATA / "h100" / "weights.jsonl.gz").events())
    first = next(at for at, each in enumerate(events) if isinstance(each, ev.RunStarted))
    chapter_2 = [at for at, each in enumerate(events) if isinstance(each, ev.RunStarted)][3]
    for end in (ev.TourEnded(t=events[chapter_2].t), later[0]):
        began = ev.TourBegan("0", 1, 85e9, t=events[first].t)
        left_at_once = [began, ev.TourEnded(t=began.t)]
        mixed = [*events[:first], *left_at_once, began, *events[first:chapter_2], end, *events[chapter_2:]]
        tour = recorded_tour(Recording(written(tmp_path / "mixed", mixed)), config)
        assert tour.outcome(1).held and tour.outcome(2).summary == "not in the recording"
    rooftop("replay", tmp_path / "mixed", "--plot", tmp_path / "p.svg", status=0)
    assert "olmoe-7b" in (tmp_path / "p.svg").read_text()


def test_the_h100s_tour_plays_in_a_terminal_and_saves_its_pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with dashboard("demo", "--recorded", size=(80, 24)) as screen:
        assert "RECORDING" in screen.see("How to read the picture")
        screen.press(RIGHT + END)
        screen.see("matmul: 677 TFLOPS")
        screen.press("w")
        assert eventually((tmp_path / "tour-summary-1.png").exists)
        screen.see("Saved")
        screen.press("\x1b")
        screen.wait(0.5)
        screen.press("\x1b")
        screen.see("REPLAY 0:01")
        screen.press("t")
        screen.see("on one roofline")
        screen.press("q")
        assert screen.ends() == 0
        assert re.search(rb"zeros +822 +301 +2,731 +461 +700 +1,654", b"".join(screen.bursts))


def test_it_needs_no_torch_and_refuses_the_flags_of_a_measurement():
    code = "import sys, rooftop.cli.replay, rooftop.tui.screens.tour; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
    assert "--gpus has no use" in rooftop("demo", "--recorded", "-g", 0, status=2).stderr
