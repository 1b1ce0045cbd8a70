"""Profiles of jobs that time themselves, against their own clocks."""

import json
import statistics
import sys
from pathlib import Path

import pytest

from rooftop import events as ev
from rooftop.state.store import Store
from rooftop.views.profile.report import job_profile
from support import rooftop

TIMED = Path(__file__).with_name("jobs") / "timed.py"
PARTS = "data", "forward", "backward", "optimizer"
PLAIN = (
    "loader", "tiny_steps", "short_steps", "long_steps", "workers", "generator", "accumulation", "two_optimizers",
    "rollouts",
)  # fmt: skip
WITH_LIBRARIES = "compiled", "generate", "trainer"
pytestmark = pytest.mark.load


def profiled(folder, kinds, launcher=()):
    """Returns each rank's profile, with its own times."""
    job = sys.executable, *launcher, TIMED, 6, folder, *kinds
    rooftop("profile", "--device", "cpu", "--record", folder / "recording", "--", *job, status=0)
    store = Store()
    for line in (folder / "recording").read_bytes().splitlines():
        store.apply(ev.decode(line))
    return [
        (job_profile(store, store.job, at), json.loads((folder / f"{rank.rank}.json").read_text()))
        for at, rank in enumerate(store.job.ranks)
    ]


def assert_agrees(profile, own):
    """The profiler stretches all of a step but its wait for data."""
    steps = [each for each in own["steps"] if not each["recorded"]]
    parts = {part: statistics.mean(each.get(part, 0) for each in steps) for part in PARTS}
    working = statistics.mean(each["seconds"] for each in steps) - parts["data"]
    parts["data"] = statistics.mean(each.get("data", 0) for each in own["steps"])
    seconds = working + parts["data"]
    shares = {part: spent / seconds for part, spent in parts.items()}
    step = profile.step
    assert step.seconds == pytest.approx(seconds, rel=0.02)
    assert step.count == pytest.approx(len(own["steps"]), rel=0.1, abs=1)
    for part in own.get("only", PARTS):
        assert getattr(step.parts, part) / step.seconds == pytest.approx(shares[part], abs=0.05), part
    if "flops" in own:
        assert profile.flops / profile.operator_steps == pytest.approx(own["flops"], rel=0.1)
    if "only" not in own:
        (rank,) = [each for each in profile.ranks if each.rank == (profile.rank or 0)]
        assert rank.work_seconds / rank.seconds == pytest.approx(sum(shares.values()) - shares["data"], abs=0.05)
        calls = sum(each.calls for each in profile.operators if each.name == "aten::addmm")
        assert calls / step.count == pytest.approx(own["addmm"], rel=0.1)


def agreeing(folder, kinds, launcher=()):
    """Profiles the jobs until each has agreed with its own clock, three times at most.

    Six seconds hold few steps, so on a crowded machine one stall can decide a run. A bias misses every time.
    """
    agreed, misses = {}, []
    for attempt in range(3):
        (own_folder := folder / str(attempt)).mkdir()
        found = profiled(own_folder, kinds, launcher)
        for rank, (profile, own) in enumerate(found):
            try:
                assert_agrees(profile, own)
                agreed[rank] = profile, own
            except AssertionError as miss:
                misses.append((rank, miss))
        if len(agreed) == len(found):
            return [agreed[rank] for rank in sorted(agreed)]
    return pytest.fail(f"Some of {kinds} never agreed: {misses}")


def line_with(words):
    return next(at for at, line in enumerate(TIMED.read_text().splitlines(), 1) if words in line)


@pytest.mark.slow
def test_loops_of_many_kinds_agree_with_their_own_clocks_and_name_their_lines(tmp_path):
    found = dict(zip(PLAIN, agreeing(tmp_path, PLAIN), strict=True))
    loader, generator = found["loader"][0], found["generator"][0]
    for profile, words, part in (
        (loader, "the dataset's line", "loader"),
        (generator, "the generator's line", "generator"),
    ):
        line = next(each for each in profile.lines if each.waits_in == part)
        assert (line.line, line.called_from.file) == (line_with(words), str(TIMED))
        assert line.share == pytest.approx(profile.step.parts.data / profile.step.seconds, abs=0.2)
    (forward,) = [each for each in loader.operators if each.name == "aten::addmm"]
    assert forward.source.line == line_with("loss = model(batch)")
    assert loader.step.starting_seconds > 0.1


@pytest.mark.slow
def test_so_do_torch_compile_generate_and_a_trainer(tmp_path):
    found = dict(zip(WITH_LIBRARIES, agreeing(tmp_path, WITH_LIBRARIES), strict=True))
    assert [each.name for each in found["compiled"][0].phases] == ["starting", "compiling", "steady"]


@pytest.mark.slow
def test_so_do_two_ranks_and_the_slow_one_is_named(tmp_path):
    found = agreeing(tmp_path, ["ranks"], ("-m", "torch.distributed.run", "--standalone", "--nproc-per-node", 2))
    assert [profile.slowest_rank for profile, _ in found] == [1, 1]
