"""A profile against an earlier one."""

import contextlib
import gzip
import json
import os
import random
import subprocess
import sys

import msgspec
import pytest

from rooftop import events as ev
from rooftop.cli.baseline import read_baseline
from rooftop.common.errors import Failure
from rooftop.views.profile.baseline import baseline_sentences, compared
from rooftop.views.profile.cells import scene_of_profile
from support import ROOT, document, rooftop
from traces import REAL, TraceBuilder, profile_of, real


def loop(path, steps=6, loading=0, forward=1000, jitter=0, seed=0):
    trace, pick = TraceBuilder(), random.Random(seed)
    for _ in range(steps):
        trace.step(loading, forward + pick.uniform(0, jitter))
    return trace.save(path)


def against(config, before, after):
    return profile_of(config, after, baseline=read_baseline(before, config, None))


@real
def test_the_real_pair_is_faster_by_its_loading(config):
    result = against(config, *(REAL / f"v100-resnet50-workers-{count}.json.gz" for count in (0, 4))).baseline
    assert result.summary == "1.25× faster: 175 → 140 ms; data 69.3 → 1.42 ms."
    assert (result.seconds, result.speedup) == pytest.approx((0.1748, 174.8 / 139.7), rel=1e-3)


def test_a_json_a_recording_and_a_trace_are_the_same_baseline(config, tmp_path):
    before, after = loop(tmp_path / "a.json", loading=5000, forward=3000), loop(tmp_path / "b.json", steps=9)
    saved = document("profile", before, "--record", tmp_path / "a.jsonl")
    (tmp_path / "saved.json").write_text(json.dumps(saved, indent=2), encoding="utf-16")
    (tmp_path / "replayed.json.gz").write_bytes(gzip.compress(json.dumps({"schema": 1, "profile": saved}).encode()))
    for name in ("a.json", "a.jsonl", "saved.json", "replayed.json.gz"):
        assert baseline_sentences(against(config, tmp_path / name, after).baseline) == [
            "3.0× faster: 10.5 → 3.50 ms; data 5.00 → 0 ms; forward 3.00 → 1.00 ms.",
            "Operators that changed, in one step: mm 5.00 → 3.00 ms.",
        ]
    assert against(config, after, before).baseline.summary.startswith("3.0× slower: 3.50 → 10.5 ms; data 0 → 5.00 ms")
    plot = tmp_path / "both.svg"
    printed = rooftop("profile", after, "--baseline", tmp_path / "saved.json", "--plot", plot, status=0).stdout
    assert "3.0× faster" in printed
    assert "before" in plot.read_text()


def test_both_dots_are_on_the_roofline(config, tmp_path):
    before = loop(tmp_path / "a.json", loading=5000)
    found = against(config, before, loop(tmp_path / "b.json"))
    scene = scene_of_profile(found)
    dots = {mark.kind: mark for mark in scene.marks}
    assert (dots["pinned"].tflops, dots["counted"].tflops) == (profile_of(config, before).tflops, found.tflops)
    assert scene.trail == ((dots["pinned"].place, dots["counted"].place),)


def test_two_runs_of_one_noisy_job_are_within_the_noise(config, tmp_path):
    def result(seed, forward):
        first = loop(tmp_path / "a.json", 12, jitter=4000, seed=seed)
        return against(config, first, loop(tmp_path / "b.json", 12, 0, forward, 4000, seed + 100)).baseline

    same = [result(seed, 1000) for seed in range(20)]
    assert sum(each.within_noise for each in same) >= 19
    assert all(each.summary.startswith("The change is within the noise") == each.within_noise for each in same)
    assert not any(each.operators for each in same if each.within_noise)
    assert any("Profile more steps" in " ".join(each.notes) for each in same)
    assert not any(result(seed, 5000).within_noise for seed in range(5))


def test_a_step_that_does_more_work_or_too_few_steps_are_pointed_out(config, tmp_path):
    before = read_baseline(loop(tmp_path / "a.json", steps=1), config, None)
    smaller = msgspec.structs.replace(before, seconds=before.seconds / 1.5, flops=before.flops / 2)
    result = profile_of(config, tmp_path / "a.json", baseline=smaller).baseline
    assert result.summary.startswith("1.50× slower")
    assert result.notes == [
        "There are too few steps to tell how much of that is noise.",
        "A step now does 2.00 times the FLOPs, so for the same work it is 1.33× faster.",
    ]


def test_a_released_recording_has_no_steps_but_gives_its_dot(config, tmp_path):
    old = ROOT / "tests" / "data" / "profile-recording-1.jsonl.gz"
    result = against(config, old, loop(tmp_path / "b.json")).baseline
    assert (result.speedup, result.tflops > 0) == (None, True)
    assert "has no steps" in result.summary
    assert "another device" in result.notes[0]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "holds no profile"),
        (b"a,b\n1,2\n", "holds no profile"),
        (b'{"schema": 1, "verdict": "pass"}', "holds no profile"),
        (b'{"schema": 1, "title": "x', "cut short"),
        ((ROOT / "tests" / "data" / "recording-1.jsonl.gz").read_bytes(), "not a profile"),
        (TraceBuilder().kernel("custom", 5).text().encode(), "nothing to compare with"),
    ],
    ids=range(6),
)
def test_a_file_that_is_no_baseline_is_refused_with_the_cause(config, tmp_path, data, words):
    (tmp_path / "old").write_bytes(data)
    with pytest.raises(Failure, match=words):
        read_baseline(tmp_path / "old", config, None)


def test_a_busy_machine_is_not_taken_for_a_fix_or_a_regression():
    quiet = ev.Baseline("quiet", seconds=0.011, error_seconds=0, t=0)
    busy = ev.Baseline("busy", seconds=0.045, error_seconds=0, other_programs_share=0.5, t=0)
    assert "45.0 → 11.0 ms, but other programs took 50% of the CPU during the baseline" in compared(busy, quiet).summary
    assert "during this run" in compared(quiet, busy).summary
    assert "3.0× faster" in compared(msgspec.structs.replace(quiet, seconds=0.135), busy).summary


@pytest.mark.load
@pytest.mark.slow
def test_a_jobs_own_workers_are_not_other_programs_but_a_neighbour_is():
    spin, cores = [sys.executable, "-c", "while True: pass"], len(os.sched_getaffinity(0))
    job = f"""
import subprocess, sys, time, torch
workers = [subprocess.Popen({spin}) for _ in range(int(sys.argv[1]))]
model, end = torch.nn.Linear(256, 256), time.time() + 4
while time.time() < end: model(torch.ones(64, 256)).sum().backward()
for worker in workers: worker.kill()
"""

    def taken(workers):
        done = rooftop("profile", "--json", "--device", "cpu", "--", sys.executable, "-c", job, workers, status=0)
        return json.loads(done.stdout)["other_programs_share"] or 0

    with contextlib.ExitStack() as stack:
        for _ in range(4 * cores):
            stack.callback(stack.enter_context(subprocess.Popen(spin)).kill)
        beside_others = taken(0)
    assert beside_others > 0.4 and taken(4 * cores) < min(0.5, beside_others)
