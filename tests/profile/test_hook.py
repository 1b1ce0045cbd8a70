"""The code that runs inside a job, made to open windows far more often than it would."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOFTOP, rooftop, strict_json

HAZARDS = Path(__file__).with_name("jobs") / "hazards.py"


@pytest.mark.slow
def test_nothing_that_a_job_does_in_a_window_harms_it_or_stalls_the_hook():
    expected = {
        "exceptions_from_a_signal_handler": 100,
        "a_dispatch_mode": ["aten.mm.default"],
        "a_child_that_leaves_by_sys_exit": [3, "kept"],
        "swapping_tensors": True,
        "closing_every_descriptor": 0,
        "a_loop_that_ends_inside_a_window": True,
        "a_first_call_of_torchscript": False,
        "tracing_a_model": [],
        "its_own_profiler_on_another_thread": ["aten::add"],
    }
    done = rooftop("profile", "--device", "cpu", "--json", "--", sys.executable, HAZARDS, *expected, status=0)
    assert [line for line in done.stderr.splitlines() if "CPU's roofs" not in line] == [
        json.dumps([*expected.values()])
    ]
    notes = " ".join(strict_json(done.stdout)["notes"])
    assert "swap_tensors" in notes
    assert "failed" not in notes


FORKS = """
import os, sys, torch
print(flush=True)
input()
model = torch.nn.ReLU()
for _ in range(300):
    if not (child := os.fork()):
        model(torch.ones(1))
        os._exit(0)
    os.waitpid(child, 0)
print("finished", flush=True)
"""


@pytest.mark.slow
def test_a_job_that_forks_runs_on_while_rooftop_is_suspended():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([ROOFTOP, "profile", "--", sys.executable, "-c", FORKS], **pipes) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGSTOP)
        try:
            os.write(process.stdin.fileno(), b"\n")
            assert process.stdout.readline() == b"finished\n"
        finally:
            process.send_signal(signal.SIGCONT)


@pytest.mark.cuda_double
def test_on_cuda_it_times_steps_spares_other_gpus_and_captures_and_says_when_no_kernel_is_traced():
    double = sys.executable, os.environ["ROOFTOP_CUDA_DOUBLE"], "h100x8", "--cuda", sys.executable, "--"
    job = sys.executable, HAZARDS, "captures_on_the_second_gpu"
    done = subprocess.run([*double, ROOFTOP, "profile", "--json", "--", *job], capture_output=True, text=True)
    assert done.stderr.startswith("[[true, false]]\n"), done.stderr
    found = strict_json(done.stdout)
    assert (found["gpu_readings"]["index"], found["step"]["marker"]) == (1, "module")
    assert "but no GPU kernel" in done.stderr
