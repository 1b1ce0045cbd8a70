"""The roofline's picture: where things are drawn, and what they say."""

import itertools
import random
import re

import fixed_events
import pytest
from fixed_events import START, control_of, shown

from rooftop import events as ev
from rooftop.roofline import Roof
from rooftop.tui.drawing.canvas import Canvas
from rooftop.tui.drawing.digits import sizes_of
from rooftop.tui.model.scenes import dashboard_scene
from rooftop.tui.panels.roofline import draw_roofline
from rooftop.views.merging import merged
from rooftop.views.scene import Headline, Mark, Scene, joined, tick
from support import panel

H100 = Roof("bf16", 989, 3350, "datasheet")


def drawn(scene, width=100, height=24, ascii_only=False):
    canvas = Canvas(width, height, ascii_only)
    draw_roofline(canvas, canvas.box, scene)
    return canvas


def cells(canvas, *styles):
    return {(x, y) for y, row in enumerate(canvas.styles) for x, style in enumerate(row) if style in styles}


def turning(*settings):
    """Decode at 100 steps a second, with its knobs turned to each of the settings."""
    yield from fixed_events.idle()
    for at, (batch, weights) in enumerate(settings):
        cost = ev.Cost(15e9 * batch, 15e9 if weights == "full" else 4e9, "bf16", tokens=batch)
        params = {"model": "llama-3-8b", "batch": batch, "weights": weights}
        plan = ev.Plan("decode", "decode", params, cost, {"batch": str(batch), "weights": weights})
        t = fixed_events.END + at
        yield ev.Retuned("r", plan, t=t) if at else ev.RunStarted("r", "decode", ("0",), 600, plan, t=START)
        yield ev.Ready("r", "0", plan, t=t)
        yield ev.Progress("r", "0", 100, 1, 100 * cost.flops, 100 * cost.bytes, t=t)
        yield ev.Sample("0", utilization_pct=100, t=t)


def scene_after(config, *settings, keys=""):
    view = control_of(config, turning(*settings), keys).ui.view
    return dashboard_scene(view, view.device)


def test_the_trail_names_each_stop_by_the_knobs_that_were_turned(config):
    scene = scene_after(config, (1, "full"), (8, "full"), (8, "int4"))
    assert [mark.label for mark in scene.marks] == ["batch 1", "batch 8, full weights", "int4 weights"]
    assert scene.large_mark is scene.marks[-1]
    assert scene.trail == joined(scene.marks[:2])  # Weights have no order, so no line leads to int4.


def test_turning_a_knob_back_adds_no_stop_and_c_clears_the_trail(config):
    settings = (1, "full"), (8, "full"), (64, "full"), (8, "full")
    scene = scene_after(config, *settings)
    assert (len(scene.marks), len(scene.trail), scene.large_mark.label) == (3, 2, "batch 8")
    cleared = scene_after(config, *settings, keys="c")
    assert (len(cleared.marks), cleared.trail) == (1, ())


@pytest.mark.parametrize("size", [(80, 24), (120, 40)])
def test_a_run_shows_its_rate_in_large_digits_and_its_share_of_the_roof(config, size):
    picture = panel(shown(control_of(config, turning((1, "full"), (64, "full"))), *size), "Roofline")
    assert any(all(line in picture for line in lines) for lines in sizes_of("6,400", False)[:2])
    assert "45% of the roof" in picture  # 1,500 of 3,350 GB/s
    assert " batch 1 " in picture and " batch 64 " in picture


def test_the_trail_is_unbroken_from_one_dot_to_the_next():
    marks = Mark("", 1, 1, "visited", H100), Mark("", 2000, 100, "visited", H100)
    canvas = drawn(Scene(H100, marks, trail=joined(marks)))
    first, last = (x for x, y in sorted(cells(canvas, "strong")) if canvas.chars[y][x] == "●")
    assert {x for x, _ in cells(canvas, "good")} == set(range(first + 1, last))


def test_the_gap_runs_from_the_dot_to_the_roof():
    lines = drawn(Scene(H100, (Mark("", 2000, 10, "counted", H100),))).lines()
    x = next(line.index("▲") for line in lines if "▲" in line)
    assert re.fullmatch(" +.?▲│+[▄█▀]+[^│▲]*", "".join(line[x] for line in lines[1:]))
    assert "1% of the roof" in "".join(lines)


def test_a_gliding_dot_is_drawn_on_its_way_and_makes_no_claim_there():
    scene = Scene(H100, (Mark("", 2000, 500, "counted", H100),))
    on_its_way = drawn(scene._replace(gliding=Mark("", 1, 2, "counted", H100).place))
    assert set() < cells(on_its_way, "dot") < cells(drawn(Scene(H100, (Mark("", 1, 2, "counted", H100),))), "dot")
    assert cells(on_its_way, "dot").isdisjoint(cells(drawn(scene), "dot"))
    assert "of the roof" not in "".join(on_its_way.lines())


def test_dots_carry_their_gpus_numbers(config):
    picture = panel(shown(control_of(config, fixed_events.training(8))), "Roofline")
    assert " 0-2,4-7 " in picture and " 3  slow " in picture


def test_gpus_of_several_hosts_are_not_mistaken_for_one_anothers():
    def letters(*gpus):
        marks = [Mark("", 1, 1, "estimated", H100, letter, host=host) for host, letter in gpus]
        return [mark.letter for mark in merged(marks, lambda *_: True)]

    assert letters(("a", "0"), ("a", "1")) == ["a 0-1"]
    assert letters(("a", "0"), ("b", "0")) == ["2 GPUs"]


@pytest.mark.parametrize("seed", range(10))
def test_a_label_never_stands_beside_another_dot(seed):
    dice = random.Random(seed)
    places = [(dice.uniform(1, 4), dice.uniform(1.5, 3)) for _ in range(5)]
    marks = (Mark(f"is {name}", x, x * y, "pinned", H100, name) for name, (x, y) in zip("ABCDE", places, strict=True))
    named = re.findall(r"([A-E])?  is ([A-E]) ?( [A-E])?", "\n".join(drawn(Scene(H100, tuple(marks)), 48, 15).lines()))
    assert all(name in (left, right.strip()) for left, name, right in named if left or right)


def operators(dice):
    places = [10 ** dice.uniform(-0.8, 0.3) for _ in range(7)] + [dice.uniform(600, 1500) for _ in range(5)]
    shares = sorted((dice.random() / 6 for _ in places), reverse=True)
    return tuple(
        Mark(f"op_{name}", x, dice.uniform(0.4, 0.9) * H100.attainable(x), "operator", H100, share=share)
        for name, x, share in zip("abcdefghijkl", places, shares, strict=True)
    )


@pytest.mark.parametrize("seed", range(10))
def test_a_dozen_operators_each_have_a_number_in_the_picture_and_a_row_in_the_key(seed):
    marks = operators(random.Random(seed))
    lines = drawn(Scene(H100, (*marks, Mark("the job", 100, 100, "counted", H100))), 120, 26).lines()
    key = [found for line in lines if (found := re.search(r"(\d+) +[\d.]+% (op_\w)", line))]
    assert [found.groups() for found in key] == [(str(rank), mark.label) for rank, mark in enumerate(marks, 1)]
    picture = "\n".join(
        re.sub(r"\d+ +[\d.]+% op_\w|ridge 295|\S+ (GB/s|TFLOPS|of the)", "", line[7:]) for line in lines[1:-2]
    )
    assert sorted(map(int, re.findall(r"\d+", picture))) == list(range(1, 13))


@pytest.mark.parametrize("seed", range(4))
def test_any_scene_at_any_size_stays_inside_its_frame(seed):
    dice = random.Random(seed)
    kinds = itertools.cycle(["counted", "visited", "pinned", "predicted", "straggler", "operator", "estimated"])
    for _ in range(60):
        roof = Roof("bf16", 10 ** dice.uniform(-2, 4), 10 ** dice.uniform(0, 4), "measured")
        marks = tuple(
            Mark("漢字 x", 10 ** dice.uniform(-5, 8), 10 ** dice.uniform(-7, 5), kind, dice.choice([roof, H100]),
                 dice.choice(["", "3"]), dice.random() if kind == "operator" else None)
            for kind in itertools.islice(kinds, dice.randint(0, 8))
        )  # fmt: skip
        scene = Scene(roof, marks, trail=joined(marks), headline=Headline("1,234", "tokens/s", "GPU 0"))
        width, height, ascii_only = dice.randint(20, 130), dice.randint(3, 30), dice.random() < 0.5
        lines = drawn(scene, width, height, ascii_only).chars
        assert all(row[0] in "│|" and row[-1] in "│|" and len(row) == width for row in lines[1:-1])
        assert not ascii_only or all("".join(row).isascii() for row in lines)


def test_a_tick_is_never_cut_into_another_number():
    assert [tick(exponent) for exponent in (-4, -3, 0, 3, 5, 6)] == ["1e-4", "0.001", "1", "1k", "100k", "1e6"]
