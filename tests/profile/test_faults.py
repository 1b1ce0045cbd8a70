"""Each usual fault is recognised, on its line, and its fix saves about what the advice says."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from rooftop import events as ev
from rooftop.events.profile import Pattern
from rooftop.profile.activities import activities
from rooftop.profile.trace import read_trace
from rooftop.views.profile.advice import advice
from rooftop.views.profile.breakdown import Breakdown
from rooftop.views.profile.steps import LineResult, StepResult
from support import rooftop, strict_json
from traces import BF16, REAL, REAL_H100, TraceBuilder, profile_of, real

JOB = Path(__file__).parent / "jobs" / "faults.py"
SECONDS = {"s": 1, "ms": 1e-3, "µs": 1e-6}


def said(config, tmp_path, trace):
    found = profile_of(config, trace.save(tmp_path / "t.json"))
    return " ".join([found.summary, *found.advice])


def saved_seconds(sentence):
    amount, unit = re.search(r"([\d.]+) (\S+) a step\.$", sentence).groups()
    return float(amount) * SECONDS[unit]


def saving_predicted_live(fault, words):
    done = rooftop("profile", "--json", "--device", "cpu", "--", sys.executable, JOB, fault, status=0)
    found = strict_json(done.stdout)
    finding = next(each for each in (found["summary"], *found["advice"]) if re.match(words, each))
    return saved_seconds(finding) / found["step"]["seconds"]


@pytest.mark.slow
@pytest.mark.load
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("loading", r"step\(\) at faults.py:\d+ waits for the DataLoader .* set num_workers=[2-4]\b"),
        ("optimizer", r"step\(\) at faults.py:\d+ runs AdamW unfused, .*fused=True"),
        ("attention", r"attend\(\) at faults.py:\d+ writes attention out by hand, .*scaled_dot_product_attention"),
    ],
    ids=["loading", "optimizer", "attention"],
)
def test_following_the_advice_saves_about_what_it_says(config, tmp_path, fault, words):
    for _ in range(3):  # A busy machine can spoil a run, but cannot make a wrong estimate right.
        ran = subprocess.run([sys.executable, JOB, fault, tmp_path / "t.json"], capture_output=True, check=True)
        found = profile_of(config, tmp_path / "t.json")
        finding = next(each for each in (found.summary, *found.advice) if re.match(words, each))
        predicted, measured = saved_seconds(finding) / found.step.seconds, float(ran.stdout)
        if fault == "optimizer":  # The profiler stretches its many small operators, which only a live profile can undo.
            predicted = saving_predicted_live(fault, r"faults.py:\d+ runs AdamW unfused")
        if predicted == pytest.approx(measured, rel=0.3):
            break
    assert predicted == pytest.approx(measured, rel=0.3)
    assert all(op.source.file.endswith("faults.py") for op in found.operators[:3])
    if fault == "attention":
        assert {op.source.function for op in found.operators if "softmax" in op.name} == {"attend"}


@real
def test_real_jobs_get_the_advice_for_their_known_faults(config):
    starved = profile_of(config, REAL_H100 / "resnet-starved.json.gz")
    assert starved.step.seconds == pytest.approx(0.296, rel=0.02)
    assert starved.summary.startswith("loss_of() at jobs.py:33 waits for the DataLoader for 69% of each step: its work")
    assert starved.advice[0].startswith("loss_of() at jobs.py:33 copies to the GPU from unpinned memory")
    assert (starved.lines[0].function, starved.lines[0].waits_in) == ("loss_of", "loader")
    assert "to launch 5,870 kernels" in profile_of(config, REAL_H100 / "generate.json.gz").summary
    assert "writes attention out" in profile_of(config, REAL / "h100-timesformer.json.gz").summary
    before = profile_of(config, REAL / "v100-resnet50-workers-0.json.gz")
    assert "waits for the DataLoader for 40% of each step: set num_workers=2" in before.summary


def test_a_loader_is_blamed_only_for_the_time_that_the_gpu_waits(config, tmp_path):
    alone = TraceBuilder().step(loading=10_500).step(loading=10_500)
    assert "for 75% of each step: set num_workers=" in said(config, tmp_path, alone)
    workers = TraceBuilder()
    for _ in range(20):
        workers.step(loading=7500, loader="_MultiProcessingDataLoaderIter")
    assert "give it 4 times the num_workers" in said(config, tmp_path, workers)
    hidden = TraceBuilder().step().step()
    hidden.event("user_annotation", "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 1_000_010, 900)
    assert "DataLoader" not in said(config, tmp_path, hidden)


def with_syncs(waited, idle):
    trace = TraceBuilder()
    trace.event("python_function", "train.py(7): log", trace.now - 10, 1e6)
    for _ in range(4):
        trace.matmul(4096, 1000)
        trace.event("cpu_op", "aten::item", trace.now - waited, waited)
        trace.event("cuda_runtime", "cudaStreamSynchronize", trace.now - waited + 1, waited - 2, correlation=0)
        trace.now += idle
    return trace.matmul(4096, 1000)


def test_a_sync_is_blamed_only_for_the_idle_time_that_it_causes(config, tmp_path):
    text = said(config, tmp_path, with_syncs(waited=900, idle=500))
    assert re.search(r"log\(\) at train.py:7 waits for the GPU at .item\(\) 4 times, [^%]* up to 29% of the time", text)
    assert "is idle" not in text
    assert ".item()" not in said(config, tmp_path, with_syncs(waited=900, idle=0))
    assert ".item()" not in said(config, tmp_path, with_syncs(waited=5, idle=500))


@pytest.mark.parametrize("memory", ["Pageable", "Pinned"])
def test_only_copies_from_unpinned_memory_are_told_to_pin_it(config, tmp_path, memory):
    trace = TraceBuilder().matmul(4096, 200)
    trace.kernel(f"Memcpy HtoD ({memory} -> Device)", 900, launch="cudaMemcpyAsync", category="gpu_memcpy", bytes=1e7)
    assert ("pin_memory=True" in said(config, tmp_path, trace)) == (memory == "Pageable")


@pytest.mark.parametrize(
    ("name", "operator", "fix"),
    [
        ("AdamW", "aten::_foreach_addcdiv_", "torch.optim.AdamW(..., fused=True)"),
        ("RMSprop", "aten::addcdiv_", "torch.optim.RMSprop(..., foreach=True)"),
        ("RMSprop", "aten::_foreach_addcdiv_", None),
        ("AdamW", "aten::_fused_adamw_", None),
        ("Lion", "aten::add_", None),
    ],
)
def test_an_optimiser_is_offered_only_an_option_that_it_has_and_lacks(config, tmp_path, name, operator, fix):
    trace = TraceBuilder().matmul(4096, 200)
    began = trace.now
    trace.op("aten::add_", [[8], [8]], 5, gap=20).op(operator, [[8], [8], [8]], 100, gap=20)
    text = said(config, tmp_path, trace.mark(f"Optimizer.step#{name}.step", began))
    assert fix in text if fix else "torch.optim" not in text


@pytest.mark.parametrize(
    ("softmax", "around", "is_written_out"),
    [([8, 512, 512], None, True), ([8, 512, 7], None, False), ([8, 512, 512], "scaled_dot_product_attention", False)],
)
def test_attention_is_a_softmax_of_one_product_that_feeds_another(config, tmp_path, softmax, around, is_written_out):
    trace = TraceBuilder()
    if around:
        trace.event("cpu_op", f"aten::{around}", trace.now - 4, 500)
    trace.op("aten::bmm", [[8, 512, 64], [8, 64, 512]], 100).op("aten::_softmax", [softmax], 300)
    trace.op("aten::bmm", [[8, 512, 512], [8, 512, 64]], 100)
    assert ("writes attention out" in said(config, tmp_path, trace)) == is_written_out


@pytest.mark.parametrize(
    ("rows", "columns", "dtype", "duration", "is_named"),
    [
        (4096, 50257, BF16, 2000, True),
        (4096, 50257, BF16, 450, False),  # It is fast in spite of its size.
        (4095, 50304, BF16, 2000, False),
        (4096, 50257, "float", 20000, False),
    ],
)
def test_a_size_is_blamed_where_it_misaligns_a_slow_product(config, tmp_path, rows, columns, dtype, duration, is_named):
    trace = TraceBuilder().op("aten::mm", [[rows, 768], [768, columns]], duration, dtype=dtype)
    assert ("pad it to 50,304" in said(config, tmp_path, trace)) == is_named


def test_a_window_gives_each_operator_its_line_and_each_gradient_its_forward_line(tmp_path):
    built = TraceBuilder().matmul(64, 100)
    built.events[0]["args"]["Sequence number"] = 5
    built.op("aten::add", [[8], [8]], 100)
    built.event(
        "cpu_op", "autograd::engine::evaluate_function: MmBackward0", built.now - 4, 9, **{"Sequence number": 5}
    )
    trace = read_trace(built.matmul(128, 100).save(tmp_path / "t.json"))
    trace.lines = [(999_990 + 100 * at, ev.Source("train.py", 10 + at, "main")) for at in range(3)]
    lines = {op.shapes[0]: op.source.line for op in activities(trace, 10)[0].operators}
    assert lines == {(64, 64): 10, (8,): 11, (128, 128): 10}


def test_on_a_cpu_small_faults_are_named_and_shapes_are_not_blamed():
    matmul = ev.OperatorTime("aten::mm", "matmul", 1, 0.9, ((512, 512),), "fp32", 1e9, 1e6)
    patterns = Pattern("attention", "", 1, 0.03, 0, 0.02), Pattern("loop_optimizer", "Adam", 1, 0.2)
    activity, roofs = ev.Activity(1, 1, 1, operators=(matmul,), patterns=patterns), {"fp32": 1}
    found = Breakdown.of(activity, ev.Device("cpu", 0, "cpu", "CPU", t=0), ev.Roofs("cpu", "measured", roofs, 30, t=0))
    step = StepResult(count=1, seconds=1, parts=ev.Parts(forward=0.9, optimizer=0.1))
    optimizer, attention = advice(found._replace(step=step))
    assert "Adam unfused, for 10% of each step" in optimizer
    assert "writes attention out" in attention


def test_steps_and_lines_give_advice_without_any_operator():
    loop = ev.Source("/home/me/train.py", 31, "main")
    step = StepResult(count=10, seconds=0.727, parts=ev.Parts(data=0.48, other=0.247))
    found = Breakdown(ev.Activity(7.27), ev.Device("cpu", 0, "cpu", "CPU", t=0), None, [], step)

    def waiting_in(what, function="read"):
        line = LineResult(file="data.py", line=4, function=function, share=0.66, waits_in=what, called_from=loop)
        return advice(found._replace(lines=[line]))

    assert waiting_in("loader") == [
        "train.py:31 waits for the DataLoader for 66% of each step: set num_workers, or raise it. "
        "That could save up to 480 ms a step."
    ]
    assert "split it by get_worker_info()" in waiting_in("loader", "__iter__")[0]
    assert waiting_in("generator")[0].startswith("train.py:31 waits for data from read()")
    assert advice(found._replace(step=StepResult(count=10, seconds=0.727, parts=ev.Parts(other=0.727)))) == []
