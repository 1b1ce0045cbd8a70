"""The table of the settings that were tried, and the picture that is chosen for it."""

import math
import random

import msgspec
import pytest

from rooftop import events as ev
from rooftop.cli.comparisons import tried_lines
from rooftop.logs.recording import Recording
from rooftop.state.store import Store
from rooftop.views.pictures import picture_of, subject_of
from rooftop.views.scene import Scene
from rooftop.views.summary import summarise
from rooftop.views.tried import Tried, comparisons
from rooftop.workloads.registry import WORKLOADS
from rooftop.workloads.runtime.spec import Target
from support import DATA, document, rooftop

H100 = DATA / "h100"


class Knobs:
    """Plants a dashboard's events, in which work runs at half of its ceiling."""

    def __init__(self, config):
        self.config, self.t = config, 0
        opening = (ev.Header, ev.Device, ev.Roofs)
        self.events = [each for each in Recording(H100 / "batch.jsonl.gz").events() if isinstance(each, opening)]
        self.run = 0

    def add(self, kind, *fields, **more):
        self.events.append(kind(str(self.run), *fields, **more, t=self.events[-1].t + 0.1))

    def set(self, workload, seconds=1, start=False, ready=True, dev="0", **given):
        given = {key: str(value) for key, value in given.items()}
        plan = WORKLOADS[workload].plan(given, Target("gpu", "H100", 1, 90, 80e9), self.config)
        if start:
            self.run += 1
            self.add(ev.RunStarted, workload, (dev,), 600, plan)
        else:
            self.add(ev.Retuned, plan)
        if ready:
            self.add(ev.Ready, dev, plan)
        if ready and seconds:
            steps = math.ceil(seconds / 2 / max(plan.cost.flops / 989e12, plan.cost.bytes / 3350e9))
            self.add(ev.Progress, dev, steps, seconds, steps * plan.cost.flops, steps * plan.cost.bytes)

    def compared(self):
        store = Store()
        tried = Tried(store)
        summarise(self.events, store, tried)
        return comparisons(tried.finish())


@pytest.fixture
def knobs(config):
    return Knobs(config)


def test_each_setting_of_a_knob_has_its_own_row_and_one_that_was_only_passed_has_none(knobs):
    knobs.set("decode", start=True)
    knobs.set("decode", batch=2, seconds=0)
    knobs.set("decode", batch=4, seconds=3)
    knobs.set("decode", batch=8)
    knobs.set("decode", batch=4, seconds=0.5)
    knobs.set("decode", batch=16, ready=False)
    knobs.add(ev.RunEnded, "done", stopped=True)
    (comparison,) = knobs.compared()
    rows = [(run.params["batch"], run.status, run.results[0].seconds) for run in comparison.measured]
    assert comparison.keys == ("batch",) and rows == [(1, "done", 1), (4, "done", 3), (8, "done", 1)]
    for run in comparison.measured:
        assert run.results[0].tokens_per_s == pytest.approx(run.results[0].predicted_tokens_per_s / 2, rel=0.02)


def test_a_failure_is_that_of_the_setting_that_was_being_prepared(knobs):
    knobs.set("decode", start=True)
    knobs.set("decode", batch=64, ready=False)
    knobs.add(ev.RunEnded, "failed", "Out of memory.")
    lines = tried_lines(knobs.compared())
    assert "batch=64 failed: Out of memory." in lines and not any("batch=1 failed" in line for line in lines)


@pytest.mark.parametrize("seed", range(5))
def test_lines_join_only_neighbouring_numbers_and_every_dot_is_within_tight_axes(knobs, seed):
    chance = random.Random(seed)
    given = {"batch": 1, "weights": "full"}
    knobs.set("decode", start=True, **given)
    for key in ["batch", "weights"] * 5:
        given[key] = chance.choice([4, 16, 64, 256] if key == "batch" else ["full", "int8", "int4"])
        knobs.set("decode", **given)
    (comparison,) = knobs.compared()
    scene = picture_of([comparison]).content
    params = {mark.place: run.params for mark, run in zip(scene.marks, comparison.measured, strict=True)}
    assert len(scene.trail) == len(params) - len({each["weights"] for each in params.values()})
    for start, end in ((params[start], params[end]) for start, end in scene.trail):
        assert start["weights"] == end["weights"] and start["batch"] < end["batch"]
    axes = scene.axes()
    assert 0.2 < min(math.log10(mark.intensity) for mark in scene.marks) - axes.left < 0.6
    assert 0.2 < min(math.log10(mark.tflops) for mark in scene.marks) - axes.bottom < 0.6


@pytest.mark.parametrize(
    ("workload", "key", "values", "units"),
    [
        ("decode", "batch", [64, 1, 8], None),
        ("matmul", "size", [512, 4096], None),
        ("decode", "context", [64, 4096], ["tokens/s"]),  # At batch 1 the intensity hardly moves.
        ("decode", "model", ["llama-3-1b", "llama-3-8b"], ["tokens/s"]),
        ("matmul", "dtype", ["bf16", "fp16"], ["TFLOPS"]),
        ("memory", "bytes", ["1GiB", "4GiB"], ["GB/s"]),
        ("memory", "kernel", ["read", "copy"], ["GB/s"]),
    ],
)
def test_the_picture_takes_the_form_that_shows_the_difference(knobs, workload, key, values, units):
    for value in values:
        knobs.set(workload, start=True, **{key: value})
    title, _, content = picture_of(knobs.compared())
    assert (None if isinstance(content, Scene) else [chart.unit for chart in content]) == units
    assert title.startswith(workload.capitalize()) and title.endswith(f"on the H100 80GB HBM3, by {key}")
    assert ("llama-3-8b" in title) == (workload == "decode")


def test_a_model_that_is_given_by_its_config_is_named_by_its_folder():
    assert subject_of([("decode", {"model": "/m/Qwen3/config.json"})], ["H100"]) == "Decode of Qwen3 on the H100"


def test_runs_on_different_gpus_are_not_compared_as_settings(knobs):
    knobs.events += [msgspec.structs.replace(each, dev="1") for each in knobs.events if isinstance(each, ev.Roofs)]
    knobs.events.append(ev.Device("1", 1, "gpu", "NVIDIA H100 80GB HBM3", t=knobs.events[-1].t))
    knobs.events.append(knobs.events[-2])
    knobs.set("matmul", start=True, fill="zeros")
    knobs.set("matmul", start=True, fill="randn", dev="1")
    knobs.add(ev.RunEnded, "done")
    labels = [mark.name for mark in picture_of(knobs.compared()).content.marks]
    assert labels == ["GPU 0, matmul, zeros, cut short", "GPU 1, matmul, random data"]


def test_a_narrower_dtype_is_drawn_as_faster_where_memory_binds_and_a_failure_is_marked(knobs):
    for dtype, status in (("fp32", "done"), ("int8", "failed")):
        knobs.set("matmul", start=True, dtype=dtype, m=20, size=32768)
        knobs.add(ev.RunEnded, status)
    knobs.set("matmul", start=True, dtype="bf16", m=20, size=32768, ready=False)
    knobs.add(ev.RunEnded, "failed")
    _, subtitle, (chart,) = picture_of(knobs.compared())
    wide, narrow = chart.bars
    assert narrow.label == "int8, failed" and narrow.value > 3 * wide.value and "no result for bf16" in subtitle


def test_the_summary_of_a_real_sweep_has_each_settings_rate_power_and_clock():
    shown = rooftop("replay", H100 / "dtype.jsonl.gz", "--summary", status=0).stdout
    heading, *rows = (line.split() for line in shown[shown.index("\ndtype ") :].strip().splitlines()[:8])
    table = {row[0]: dict(zip(reversed(heading), reversed(row), strict=True)) for row in rows}
    assert list(table) == ["bf16", "fp8", "tf32", "fp32", "fp16", "int8", "fp64"]
    assert [table[dtype]["TFLOPS"] for dtype in ("fp8", "tf32", "fp32")] == ["1,222", "352", "49.8"]
    assert all(697 <= int(row["W"]) <= 700 for row in table.values()) and table["fp32"]["MHz"].startswith("1,95")


def test_a_long_warm_up_does_not_lower_a_runs_power():
    (train,) = (run for run in document("replay", H100 / "tour.jsonl.gz")["settings"] if run["workload"] == "train")
    assert train["results"][0]["power_w"] > 650  # It idled at 131 W for two seconds before its first step.


def test_a_plot_never_replaces_a_file_unasked_nor_the_recording_itself(tmp_path):
    (tmp_path / "p.svg").write_bytes(recording := (H100 / "fill.jsonl.gz").read_bytes())
    assert "--force" in rooftop("replay", H100 / "fill.jsonl.gz", "--plot", tmp_path / "p.svg").stderr
    rooftop("replay", tmp_path / "p.svg", "--plot", tmp_path / "p.svg", "--force", status=2)
    assert (tmp_path / "p.svg").read_bytes() == recording


def test_the_summary_says_that_other_programs_rates_are_estimates_and_upper_bounds():
    shown = rooftop("replay", H100 / "five-jobs.jsonl.gz", "--summary", status=0).stdout
    assert "estimates from counters, assuming bf16" in shown and "only upper bounds" in shown
    assert "estimates" not in rooftop("replay", DATA / "tour-recording-1.jsonl.gz", "--summary", status=0).stdout


def test_a_log_without_throttle_readings_does_not_say_that_there_was_none(tmp_path):
    (tmp_path / "log.csv").write_text("timestamp, index, power.draw [W]\n1700000000, 0, 70\n1700000001, 0, 80\n")
    assert "Throttled: n/a." in rooftop("replay", tmp_path / "log.csv", "--summary", status=0).stdout
    assert "Throttled: none seen." in rooftop("replay", H100 / "weights.jsonl.gz", "--summary", status=0).stdout
