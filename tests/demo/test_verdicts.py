"""A verdict tests its chapter's claim. Each case is the H100's real tour, with some of its runs slowed."""

import msgspec
import pytest

from rooftop import events as ev
from rooftop.demo.recorded import H100, recorded_tour
from rooftop.logs.recording import Recording


@pytest.fixture
def verdict(config, tmp_path):
    def of(place, slowed=lambda plan: 1, waiting=0, change=lambda event, plan: event):
        """`slowed` gives the factor by which a plan's steps take longer."""
        events, plan = [], None
        for event in Recording(H100).events():
            plan = event.plan if isinstance(event, ev.RunStarted) else plan
            if isinstance(event, ev.Progress):
                seconds = event.seconds * slowed(plan)
                event = msgspec.structs.replace(event, seconds=seconds, waiting_seconds=waiting * seconds)
            events.append(change(event, plan))
        (tmp_path / "tour").write_bytes(b"".join(map(ev.encode, events)))
        tour = recorded_tour(Recording(tmp_path / "tour"), config)
        return tour.outcome(place)

    return of


def only(factor, **given):
    return lambda plan: factor if given.items() <= plan.params.items() else 1


def test_every_claim_that_the_h100_measured_holds(config):
    tour = recorded_tour(Recording(H100), config)
    assert [tour.outcome(place).held for place in range(1, 9)] == [True] * 8


@pytest.mark.parametrize(
    ("place", "slowed", "words"),
    [
        (1, only(3, size=8192), "past the ridge, yet reached only 226 TFLOPS"),
        (2, only(5, model="llama-3-8b"), "36.4 tokens/s, 16% of the 223"),  # as 2.1 is of 13
        (2, only(0.4, model="llama-3-8b"), "204% of the 223"),
        (3, only(4, batch=128), "a step took 6.2× as long"),
        (4, only(0.35, context=4096), "102% of the tokens/s"),
        (4, only(3, context=4096), "explain only a part"),
        (5, only(1.4, weights="int4"), "So int4 weights ran no faster than int8 weights."),
        (6, only(3, model="llama-3-3b"), "MFU 15%"),
        (7, only(2, dtype="fp8"), "fp8 ran no faster than bf16"),
        (8, only(1.21, fill="zeros"), "100% of zeros' speed"),
    ],
)
def test_a_claim_fails_where_its_own_figures_contradict_it(verdict, place, slowed, words):
    outcome = verdict(place, slowed)
    assert outcome.held is False and words in outcome.text


def test_a_gpu_under_its_power_limit_does_not_test_the_power_wall_whatever_the_driver_flags(verdict):
    def with_a_higher_limit(event, _):
        return msgspec.structs.replace(event, power_limit_w=1000) if isinstance(event, ev.Sample) else event

    outcome = verdict(8, change=with_a_higher_limit)
    assert outcome.held is None and "no test of the claim" in outcome.text


def test_a_busy_host_is_named_only_where_it_lost_the_time_and_the_claim_failed(verdict):
    slowed = only(5, model="llama-3-8b")
    busy = verdict(2, slowed, waiting=0.8)
    assert (busy.held, busy.caveat) == (None, "Not a fair test.") and "waiting 80% of the time" in busy.text
    assert verdict(2, slowed, waiting=0.05).held is False
    assert verdict(2, waiting=0.3).held is True


def test_a_slowed_baseline_does_not_bear_a_claim_out(verdict):
    impossible = verdict(3, only(5, batch=1))
    assert impossible.held is None and "something else held batch 1 back" in impossible.text
    assert verdict(7, only(2, dtype="fp32"), waiting=0.5).caveat == "Not a fair test."


@pytest.mark.parametrize(("place", "workload", "model"), [(5, "decode", "olmoe-7b"), (6, "train", "llama-3-3b")])
def test_half_of_a_claim_is_not_the_claim(verdict, place, workload, model):
    def failing(event, plan):
        fails = isinstance(event, ev.RunEnded) and (plan.workload, plan.params.get("model")) == (workload, model)
        return msgspec.structs.replace(event, status="failed", reason="Out of memory.") if fails else event

    outcome = verdict(place, change=failing)
    assert (outcome.held, outcome.caveat) == (None, "Only a part was tested.")
