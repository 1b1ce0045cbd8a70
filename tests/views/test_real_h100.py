"""All that is said along the recordings of real H100s is held against the work that was counted there."""

import itertools
import re
from statistics import fmean

import pytest
from h100 import SWEEPS, Job, as_anothers, as_ours, counter_rows, events_of, from_outside, jobs_of, play, watching
from msgspec.structs import replace
from readings import figures

from rooftop import events as ev
from rooftop.roofline import Point
from rooftop.state.store import Store
from rooftop.tui.drawing.canvas import Box, Canvas
from rooftop.tui.model.scenes import live_marks
from rooftop.tui.panels.roofline import draw_roofline
from rooftop.views import explain, prometheus, summary
from rooftop.views.scene import Scene

PEAKS = {"bf16": 989, "fp16": 989, "tf32": 494.5, "fp8": 1979, "int8": 1979, "fp32": 67, "fp64": 67}
EVERY_RECORDING = (*SWEEPS, "five-jobs", "server", "check")

# These jobs timed themselves, and the server's clients counted its tokens.
LLAMA = Job("llama-train", 17.1, 20.7, Point(60.7 / 0.1813, None, "bf16", True))  # its products alone
GENERATE = Job("generate", 23.1, 26.6, None)  # 87% idle
VIT = Job("vit-fp32", 28.6, 32.3, Point(37.1, None, "fp32", True))
RESNET = Job("resnet-starved", 34.4, 37.9, None)  # 84% idle
GRAPH = Job("graph", 48.4, 51.9, Point(19.4, 2424, "bf16", True))
SERVED = [(3.3, 7, 1584), (8.3, 12, 1064), (13.3, 17, 879), (21, 23.5, 1140)]  # from, until, GB/s


def during(job, moments=None):
    found = [each for each in moments or as_anothers("five-jobs") if each.is_within(job)]
    assert found
    return found


def with_dots(name):
    """Yields each counted job with each moment that lies wholly in it and has a dot."""
    for job, moment in itertools.product(jobs_of(name), as_anothers(name)):
        if job.truth.tflops and moment.is_within(job) and moment.dot:
            yield job, moment


@pytest.mark.parametrize("name", SWEEPS)
def test_the_estimate_and_its_sentence_agree_with_the_counted_work(name):
    for job, moment in list(with_dots(name)) or pytest.fail("no dots"):
        dot, truth, sentence = moment.dot, job.truth, moment.headline
        (of_peak,), true_share = figures("#% of peak FLOPS", sentence), 100 * truth.tflops / PEAKS[truth.dtype]
        if moment.bound == "memory":
            assert "at most" in sentence and dot.at_most and dot.dtype == "bf16"
            assert dot.tflops >= truth.tflops and of_peak >= 100 * truth.tflops / PEAKS["bf16"]
            assert dot.memory_gb_per_s == pytest.approx(truth.memory_gb_per_s, rel=0.07)
            (of_bandwidth,) = figures("about #% of memory", sentence)
            assert of_bandwidth == pytest.approx(truth.memory_gb_per_s / 33.5, rel=0.07)
            continue
        assert moment.bound == "compute" and truth.intensity > 250 and not dot.at_most
        assert dot.dtype == truth.dtype or f"assuming {dot.dtype}" in sentence
        if truth.dtype in ("fp64", "int8"):  # these recordings have no DFMA or IMMA
            assert "can't tell bf16 from fp64 or int8" in moment.remarks
        if truth.dtype != "int8":
            assert 0.91 < of_peak / true_share < (1.07 if job.label.startswith("matmul") else 1.28), job.label


@pytest.mark.parametrize("name", SWEEPS)
def test_a_steady_job_has_a_dot_within_a_second_and_a_half(name):
    for job, moment in itertools.product(jobs_of(name), as_anothers(name)):
        if job.began + 1.5 < moment.t <= job.ended and not job.label.startswith("train"):  # that was still compiling
            assert moment.dot, (job.label, moment.t)


@pytest.mark.parametrize("name", EVERY_RECORDING)
@pytest.mark.parametrize("is_ours", [False, True])
def test_no_start_or_end_is_taken_for_a_state(name, is_ours):
    moments = as_ours(name)[0] if is_ours else as_anothers(name)
    for before, moment in itertools.pairwise(moments):
        read, sentence, where = moment.read, moment.headline, (moment.t, moment.headline, moment.clock)
        most_active = max(read.tensor_pct or 0, read.fp32_pct or 0, read.dram_pct or 0)
        assert not moment.faults, where
        if "starved" in sentence:  # after 52 s the five jobs run again, under a profiler
            is_starved = any(job.began < moment.t < job.ended + 0.5 for job in (GENERATE, RESNET)) or moment.t > 58
            assert name == "five-jobs" and is_starved, where
        assert not re.search("spinning|hardly working", sentence), where
        if sentence.startswith("Idle"):
            assert max(most_active, read.utilization_pct, before.read.utilization_pct) < 5, where
        if "nothing is running" in sentence:
            assert is_ours or read.memory_used_bytes < 2**28, where
        if moment.dot and not moment.dot.counted:
            assert moment.dot.memory_gb_per_s >= 33.5, where
        if moment.dot and not moment.dot.counted and " over " not in sentence:
            assert min(read.utilization_pct, before.read.utilization_pct) >= 5, where
        assert ("power cap" in moment.status) == bool(moment.clock), where
        if moment.clock:
            assert read.power_w > 440 and read.utilization_pct >= 40, where
        if drawn := figures("power cap, at # of 700 W", moment.clock):
            assert drawn[0] == pytest.approx(fmean([read.power_w, before.read.power_w]), rel=0.2), where
            assert not any(moment.is_within(job) for job in jobs_of("dtype") if name == "dtype"), where


def test_an_fp32_job_is_under_the_fp32_roof():
    for moment in during(VIT):
        assert (moment.dot.dtype, moment.dot.tflops) == ("fp32", pytest.approx(VIT.truth.tflops, rel=0.03))
        assert re.match("Compute-bound: about 5[45]% of peak.*in fp32.*tensor cores are nearly idle", moment.headline)


def test_jobs_that_memory_binds_get_an_upper_bound():
    for job, most in ((GRAPH, 1.05), (LLAMA, 1.25)):
        for moment in during(job):
            assert moment.dot.at_most and 1 < moment.dot.tflops / job.truth.tflops < most
    assert during(GRAPH)[0].dot.memory_gb_per_s == pytest.approx(2424, rel=0.002)
    for began, ended, gb_per_s in SERVED:
        dots = [each.dot for each in during(Job("", began, ended, None), as_anothers("server")) if each.dot]
        assert fmean(dot.memory_gb_per_s for dot in dots) == pytest.approx(gb_per_s, rel=0.04)


@pytest.mark.parametrize(("job", "idle_pct", "error"), [(RESNET, 84, 3), (GENERATE, 87, 7)])
def test_a_starved_job_is_called_starved_and_never_idle(job, idle_pct, error):
    said = [each.headline for each in during(job) if each.headline != explain.CHANGING]
    assert len(said) >= 3
    for sentence in said:
        assert figures("starved of work: idle #%", sentence) == [pytest.approx(idle_pct, abs=error)]


def test_a_starved_job_that_goes_on_stays_starved_and_is_diagnosed_until_it_ends():
    events, moments = events_of("five-jobs"), as_anothers("five-jobs")
    opening = [each for each in events if not isinstance(each, ev.Sample) and each.t < events[0].t + 20]
    bursts = [each.read for each in moments if RESNET.began < each.t < RESNET.ended]
    resting = next(each.read for each in moments if each.t > 40)
    samples = [*bursts * 10, *[resting] * 8]
    shown = play([*opening, *(replace(each, t=opening[-1].t + at / 2) for at, each in enumerate(samples, 1))])[0]
    assert all("starved" in each.headline and each.faults == ["starved"] for each in shown[16:70])
    assert not any("starved" in each.headline for each in shown[70:]) and not any(each.faults for each in shown[72:])


@pytest.mark.parametrize(
    ("work", "dtype", "least", "most"),
    [
        ("bf16", "bf16", 1, 1.04), ("fp16", "bf16", 1, 1.04), ("fp32", "fp32", 1, 1.04), ("fp64", "fp64", 1, 1.02),
        ("int8", "int8", 1, 1.65), ("bf16, 1 rows", "bf16", 1, 9), ("bf16, 32 rows", "bf16", 1, 1.07),
        ("bf16, 128 rows", "bf16", 0.99, 1.01), ("bf16, 512 rows", "bf16", 1, 1.07),
        ("causal attention", "bf16", 1, 1.17), ("elementwise", "bf16", 1, 2),
    ],
)  # fmt: skip
def test_the_full_counters_name_the_dtype_and_bound_the_error(work, dtype, least, most):
    tflops, readings = counter_rows()[work]
    dot = watching(readings)[1].dot
    assert dot.dtype == dtype and least <= dot.tflops / tflops <= most
    assert dot.at_most or most < 1.2


def test_only_a_gpu_that_spins_is_said_to():
    rows = {work: readings for work, (_, readings) in counter_rows().items()}
    rows["hashing"] = rows["spinning"] | {"integer_pct": 80}
    rows["copying"] = rows["spinning"] | {"pcie_rx_gb_per_s": 5}
    said = {work: explain.headline(*watching(readings)).text for work, readings in rows.items()}
    assert [work for work in said if said[work].startswith("Only spinning")] == ["spinning"]
    assert "integer pipe is active 80%" in said["hashing"] and watching(rows["spinning"])[1].dot is None


def test_power_at_the_cap_is_steady_and_a_runs_mean_is_the_energy_counters():
    moments, runs = as_ours("dtype")
    assert [round(result.power_w) for _, result in runs] == [pytest.approx(698.5, abs=1.5)] * 7
    at_cap = [each for each in moments if runs[0][0].began + 1.2 < each.t < runs[-1][0].ended]
    assert min(each.read.power_w for each in at_cap) < 500 and max(each.read.power_w for each in at_cap) > 780
    assert all(670 < each.shown.power_w < 720 for each in at_cap)
    assert all(430 < result.power_w < 715 for _, result in as_ours("batch")[1])  # each ran for under a second


def test_our_own_matmul_says_once_what_it_needs_and_what_it_moves():
    moments, runs = as_ours("dtype")
    assert "it needs 7% of memory bandwidth but uses 24%. It reaches 96% of the peak" in runs[0][1].summary
    for job, _ in runs:
        for moment in during(job, moments):
            assert moment.dot.counted and f"{moment.headline} {moment.remarks}".count("bandwidth") == 1
            counted, estimated = figures("Counted # TFLOPS; the counters estimate [a-z ]+ #", moment.remarks)
            if job.truth.dtype == "int8":
                assert "at most" in moment.remarks and estimated > counted
            else:
                assert estimated == pytest.approx(job.truth.tflops, rel=0.08)
    assert not any("moves" in result.summary for name in ("weights", "memory") for _, result in as_ours(name)[1])


@pytest.mark.parametrize("name", [*SWEEPS, "check"])
def test_our_own_work_leaves_no_estimate_behind(name):
    assert [each.t for each in as_ours(name)[0] if each.dot and not each.dot.counted] == []


def test_an_upper_bound_is_drawn_with_its_tail_and_its_words():
    for work, is_upper_bound in (("bf16, 32 rows", True), ("bf16, 512 rows", False)):
        store, device = watching(counter_rows()[work][1])
        scene, canvas = Scene(device.roof("bf16"), tuple(live_marks(store, device))), Canvas(80, 24)
        draw_roofline(canvas, Box(0, 0, 80, 24), scene)
        drawn = "\n".join(canvas.lines())
        assert ("◂" in drawn) == ("at most 94.9 TFLOPS" in drawn) == is_upper_bound


def test_every_export_marks_an_upper_bound():
    for work, at_most in (("bf16, 1 rows", True), ("bf16", False)):
        series = {each.name: each.value for each in prometheus.all_series(watching(counter_rows()[work][1])[0])}
        assert series["flops_estimate_is_upper_bound"] is at_most
    heading, *rows = summary.rows(from_outside(events_of("dashboard")), Store())
    marks = {(row[heading.index("bound")], row[heading.index("tflops_at_most")]) for row in rows}
    assert {each for each in marks if each[0] in ("compute", "memory")} == {("compute", 0), ("memory", 1)}


@pytest.mark.parametrize("is_ours", [False, True])
def test_work_per_joule_waits_for_the_power_and_ends_with_the_work(is_ours):
    moments = as_ours("dashboard")[0] if is_ours else as_anothers("dashboard")
    assert all(each.dot for each in moments if "/J" in each.status)
    of_matmul = [figure for each in moments if each.t < 12 for figure in figures("# TFLOP/J", each.status)]
    assert len(of_matmul) >= 6 and of_matmul == pytest.approx([680 / 700] * len(of_matmul), rel=0.07)
