"""predict, the pictures, and the tour's words."""

import itertools
import random

import pytest

from rooftop.demo.chapter import TourSetup
from rooftop.demo.tour import CHAPTERS
from rooftop.plot.roofline import roofline_figure
from rooftop.roofline import Roof
from rooftop.views.scene import Mark, Scene
from rooftop.workloads.runtime.spec import Target
from support import document, rooftop, sets

LLAMA_70B = ("predict", "decode", *sets(model="llama-3-70b"))


def test_70b_at_3_tb_per_s_follows_the_bandwidth_alone():
    plain, faster, wider = (
        document(*LLAMA_70B, "--bandwidth", rate, "--peak", peak)
        for rate, peak in [("3TB/s", 1000), (3000, 2000), (6000, 1000)]
    )
    assert plain["weight_bytes"] == pytest.approx(140e9, rel=0.01) and plain["bound"] == "memory"
    assert plain["predicted_tokens_per_s"] == pytest.approx(21, rel=0.03)
    assert faster["predicted_tokens_per_s"] == plain["predicted_tokens_per_s"]
    assert wider["predicted_tokens_per_s"] == pytest.approx(2 * plain["predicted_tokens_per_s"])


def test_an_h100_by_its_short_name():
    answer = document(*LLAMA_70B, "--gpu", "H100")
    assert (answer["gpu"], answer["fits"], answer["gpus_needed"]) == ("NVIDIA H100 80GB HBM3", False, 2)
    assert answer["roof"]["ridge"] == pytest.approx(295, abs=1)


def test_the_ridge_batch_is_the_first_that_is_compute_bound_and_a_long_context_has_none():
    def ask(**given):
        return document("predict", "decode", "--gpu", "h100", *sets(**given))

    crossing = ask()["ridge_batch"]
    assert [ask(batch=batch)["bound"] for batch in (crossing - 1, crossing)] == ["memory", "compute"]
    assert ask(context=8192)["ridge_batch"] is None


def test_several_gpus_side_by_side_and_an_unknown_one():
    shown = rooftop("predict", "decode", "--gpu", "a100", "--gpu", "b200", status=0).stdout
    assert any("A100-SXM4-80GB" in line and "B200" in line for line in shown.splitlines())
    assert "h100" in rooftop("predict", "decode", "--gpu", "h10o", status=2).stderr.lower()


@pytest.mark.parametrize("seed", range(3))
def test_no_labels_overlap_in_a_crowded_picture(seed):
    roof, dice = Roof("bf16", 989, 3350, "datasheet"), random.Random(seed)
    places = [10 ** dice.uniform(0, 3) for _ in range(8)] + [2000] * 4
    marks = (Mark(f"batch={at}", x, 0.8 * min(989, 3.35 * x), "pinned", roof) for at, x in enumerate(places))
    figure = roofline_figure(Scene(roof, tuple(marks)), "Crowded $1$")
    figure.draw_without_rendering()
    labels = [each for each in figure.axes[0].texts if each.get_text()]
    boxes = [type(figure.texts[0]).get_window_extent(each) for each in labels]  # the words, without their leader
    assert len(boxes) >= 17 and not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


def test_a_long_sweep_has_its_ends_named_and_a_few_dots_between():
    roof = Roof("bf16", 989, 3350, "datasheet")
    marks = (Mark(f"batch={batch}", batch, batch, "pinned", roof) for batch in range(1, 41))
    names = [each.get_text() for each in roofline_figure(Scene(roof, tuple(marks)), "").axes[0].texts]
    assert {"batch=1", "batch=40"} < set(names) and sum(name.startswith("batch") for name in names) <= 10


@pytest.mark.parametrize(("capability", "free"), [(100, 180e9), (90, 80e9), (89, 23e9), (75, 15e9), (86, 3e9)])
def test_the_tour_plans_only_what_fits(config, capability, free):
    setup = TourSetup(Target("gpu", "GPU", 2, capability, free), config)
    experiments = [
        experiment for chapter in CHAPTERS for experiment in chapter.experiments(setup) if not experiment.on_cpu
    ]
    assert [
        experiment.label for experiment in experiments if not setup.plan(experiment.workload, experiment.given)
    ] in ([], ["all-reduce 1GiB"])


def test_a_saved_picture_names_its_gpus_and_has_a_key_to_its_operators():
    roof = Roof("bf16", 989, 3350, "datasheet")
    gpus = [Mark("", 600, 600 + index, "estimated", roof, str(index)) for index in range(4)]
    operators = [Mark(name, 1, 2, "operator", roof, share=share) for name, share in (("add", 0.1), ("mul", 0.3))]
    words = [each.get_text() for each in roofline_figure(Scene(roof, (*gpus, *operators)), "").axes[0].texts]
    assert words[:6] == ["1", "30%", "mul", "2", "10%", "add"]
    assert "GPU 0-3" in words and words.count("1") == words.count("2") == 2


def test_a_saved_picture_fits_its_axes_even_to_the_dashboards_dots():
    roof = Roof("bf16", 989, 3350, "datasheet")
    axes = roofline_figure(Scene(roof, (Mark("matmul", 2731, 680, "counted", roof),)), "").axes[0]
    assert 10 < axes.get_xlim()[0] < roof.ridge and 50 < axes.get_ylim()[0] < 680
