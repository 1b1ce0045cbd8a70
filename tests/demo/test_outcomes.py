"""What the tour says of a chapter, against the figures on its cards. The rates are drawn at random."""

import itertools
import random
import re

import pytest

from rooftop.common.text import number
from rooftop.demo import memory_wall, other_walls
from rooftop.demo.chapter import TourSetup
from rooftop.demo.tour import CHAPTERS
from rooftop.roofline import Roof
from rooftop.views.results import DeviceResult, Link, RoofResult
from rooftop.workloads.runtime.spec import Target

ROOF = RoofResult.of(Roof("bf16", 989, 3350, "datasheet"))


def result(cost, chance):
    steps = chance.uniform(0.05, 1) / (ROOF.as_roof().step_seconds(cost) or 1)  # a second
    return DeviceResult(
        index=0, kind="gpu", name="H100", steps=100, seconds=100 / steps, roof=ROOF, bytes_per_step=int(cost.bytes),
        tflops=steps * cost.flops / 1e12, memory_gb_per_s=steps * cost.bytes / 1e9,
        intensity=cost.flops / cost.bytes if cost.bytes else None, tokens_per_s=steps * (cost.tokens or 0) or None,
        bound=chance.choice(["compute", "memory", "overhead"]), throttle=chance.choice([[], ["power_cap"]]),
        bus_gb_per_s=chance.uniform(10, 3000), link=Link("NVLink", 450) if cost.link else None,
        power_w=chance.choice([450, 699]), power_limit_w=700, sm_clock_mhz=chance.uniform(1200, 1980),
        predicted_tokens_per_s=ROOF.as_roof().tokens_per_s(cost),
        weight_bytes=cost.weight_bytes, kv_cache_bytes=cost.kv_bytes,
    )  # fmt: skip


@pytest.fixture
def outcomes(config):
    """Of many runs of a chapter, in some of which an experiment gave no result."""
    setup, chance = TourSetup(Target("gpu", "H100", 2, 90, 80e9), config), random.Random(1)

    def of(chapter):
        experiments, found = chapter.experiments(setup), 0
        for each in experiments:
            each.plan = setup.plan(each.workload, each.given)
        for _ in range(150):
            done = [each for each in experiments if chance.random() < 0.85]
            for each in done:
                each.result = result(each.plan.cost, chance)
            if (done or not experiments) and (outcome := chapter.outcome(setup, done)):
                found += 1
                yield outcome, done
        assert found > 50

    return of


@pytest.mark.parametrize("chapter", CHAPTERS[:-1], ids=lambda each: type(each).__name__)
def test_every_outcome_is_whole_and_leaves_the_picture_its_room(outcomes, chapter):
    for outcome, _ in outcomes(chapter):
        assert not re.search(r"n/a|None|\bnan\b|\binf\b", outcome.text + outcome.summary)
        assert len(f"Not as claimed. {outcome.text}") <= (3 if outcome.held else 5) * 74, outcome.text


@pytest.mark.parametrize(
    ("chapter", "words"),
    [
        (memory_wall.BigMatmul(), "was compute-bound"),
        (other_walls.PowerWall(), "met its limit of 700 W"),
    ],
)
def test_a_claim_holds_only_where_the_sentence_says_so(outcomes, chapter, words):
    assert {words in outcome.text for outcome, _ in outcomes(chapter) if outcome.held} == {True}


def test_each_narrower_dtype_must_be_faster_for_the_claim_to_hold(outcomes):
    for outcome, done in outcomes(other_walls.Precision()):
        gains = [after.value / before.value for before, after in itertools.pairwise(done)]
        assert outcome.held == (min(gains) > 1.03)
        assert all(f"{each.label} {number(each.value)}" in outcome.text for each in done)


def test_the_best_all_reduce_is_the_best_on_the_cards_and_a_link_as_fast_as_memory_is_no_wall(outcomes):
    for outcome, done in outcomes(other_walls.InterconnectWall()):
        assert f" {number(max(each.value for each in done))} GB/s at best" in outcome.summary
        assert not outcome.held or done[0].value < done[-1].value < ROOF.memory_gb_per_s / 2
        assert ("exceed the link's rate" in outcome.text) == (done[-1].value > 450)


def test_fewer_bytes_are_said_to_be_faster_only_if_every_ratio_shown_is_over_one(outcomes):
    for outcome, _ in outcomes(memory_wall.FewerBytes()):
        ratios = [float(each) for each in re.findall(r"([\d.]+)× as fast", outcome.text)]
        assert not outcome.held or min(ratios) >= 1
        assert f" {max(ratios):.1f}× " in outcome.summary


def test_a_long_context_is_said_to_cost_only_if_its_share_is_lower(outcomes):
    for outcome, (short, *_, long) in outcomes(memory_wall.LongContext()):
        kept = int(re.search(r"gave (\d+)%", outcome.text)[1])
        assert kept == round(100 * long.value / short.value) and (kept <= 97 or not outcome.held)
        assert "GiB of weights" in outcome.text  # as the memory chart under it
