"""kernels=auto, with compilers that are missing, or that plant a fault in the real C source."""

import json
import os
import shutil
from pathlib import Path

import pytest

from support import document, rooftop, sets

HEADERS = "#include <math.h>\n#include <omp.h>\n#include <signal.h>\n#include <stdlib.h>\n#include <unistd.h>\n"
FAULTS = {
    "wrong": "#define sqrtf(x) (1.5f * sqrtf(x))",
    "crashes": "#define omp_get_thread_num() (abort(), 0)",
    "killed": "#define omp_get_thread_num() (raise(9), 0)",
    "slow": "#define omp_get_thread_num() (usleep(50000), omp_get_thread_num())",
}


@pytest.fixture
def model(tmp_path):
    (tmp_path / "c.toml").write_text("[models]\nm = { width = 64, layers = 1, heads = 2, ffn = 64, vocab = 128 }")
    return ["run", "decode", *sets(model="m"), "--config", tmp_path / "c.toml", "--seconds", 0.1, "--device", "cpu"]


@pytest.fixture(autouse=True)
def no_earlier_verdicts(tmp_path, monkeypatch):
    """The shared cache outlives a run of the tests, and pytest uses a temporary path again once /tmp is emptied."""
    (tmp_path / "rooftop").mkdir()
    for roofs in Path(os.environ["XDG_CACHE_HOME"]).glob("rooftop/cpu-roofs-*"):
        shutil.copy(roofs, tmp_path / "rooftop")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def with_fault(fault, folder):
    (folder / "fault.h").write_text(HEADERS + FAULTS[fault])
    return {"CC": f"gcc -include {folder / 'fault.h'}"}


def run(words, env, folder):
    """Its result, and whether it held a trial."""
    (result,) = document(*words, "--record", folder / "log", "--force", env=env, status=0)["results"]
    events = list(map(json.loads, (folder / "log").read_text().splitlines()))
    assert [each["status"] for each in events if each["event"] == "run_ended"] == ["done"]
    return result, any(each["event"] == "stage" and "values" in each["text"] for each in events)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("wrong", "wrong values here (the QKV product"),
        pytest.param("crashes", "crashed", marks=pytest.mark.slow),
        pytest.param("slow", "torch's speed", marks=pytest.mark.slow),
    ],
)
def test_a_bad_candidate_leaves_the_run_on_torch_and_is_remembered(model, fault, words, tmp_path):
    env = with_fault(fault, tmp_path)
    for first in (True, False):
        result, tried = run(model, env, tmp_path)
        assert (result["kernels"], tried) == ("torch", first) and words in " ".join(result["notes"])


@pytest.mark.slow
def test_a_verdict_ends_when_the_compiler_behind_the_same_name_changes(model, tmp_path):
    compiler = tmp_path / "cc"
    for named, kernels_are_wrong in ((with_fault("wrong", tmp_path)["CC"], True), ("gcc", False)):
        compiler.write_text(f'#!/bin/sh\nexec {named} "$@"')
        compiler.chmod(0o700)
        result, tried = run(model, {"CC": str(compiler)}, tmp_path)
        assert tried and ("wrong values" in " ".join(result["notes"])) == kernels_are_wrong


@pytest.mark.slow
def test_a_kill_during_the_trial_is_not_held_against_the_kernels(model, tmp_path):
    env = with_fault("killed", tmp_path)
    for _ in range(2):
        result, tried = run(model, env, tmp_path)
        assert tried and "it was killed" in " ".join(result["notes"])


@pytest.mark.slow
def test_a_crash_in_one_ranks_trial_restarts_them_all(model, tmp_path):
    result, _ = run([*model, *sets(tp=2)], with_fault("crashes", tmp_path), tmp_path)
    assert result["kernels"] == "torch" and "crashed" in " ".join(result["notes"])


def test_without_a_compiler_auto_runs_on_torch_and_tuned_is_declined(model, tmp_path):
    env = {"CC": str(tmp_path / "none")}
    result, _ = run(model, env, tmp_path)
    assert result["kernels"] == "torch" and "no C compiler" in " ".join(result["notes"])
    assert "Install gcc" in rooftop(*model, *sets(kernels="tuned"), env=env, status=1).stderr


def test_tuned_kernels_are_verified_even_when_asked_for(model, tmp_path):
    assert "wrong values" in rooftop(*model, *sets(kernels="tuned"), env=with_fault("wrong", tmp_path), status=1).stderr


def test_the_faster_is_kept_and_its_arithmetic_sets_the_roof(model, tmp_path):
    """torch is made slow, so that this does not depend on the machine."""
    slow = "import time, torch\nnorm = torch.rms_norm\ntorch.rms_norm = lambda *a: time.sleep(0.05) or norm(*a)"
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nif sys.argv[0] == '-m': exec({slow!r})")
    env = {"PYTHONPATH": str(tmp_path)}
    result, tried = run([*model, *sets(weights="int4")], env, tmp_path)
    assert (result["kernels"], tried, result["roof"]["dtype"]) == ("tuned", True, "w4a8") and result["roof"]["tflops"]
