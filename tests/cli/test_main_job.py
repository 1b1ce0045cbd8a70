"""Real work on the CPU: from the dashboard, from `run` and `sweep`, and when things go wrong."""

import contextlib
import csv
import importlib.metadata
import os
import signal
import subprocess
import sys

import psutil
import pytest

from support import END, RIGHT, ROOT, alive, command, dashboard, document, eventually, rooftop, sets, workers_of

CPU = ("--device", "cpu")
SMALL = sets(model="tiny-30m")


@pytest.mark.load
def test_a_newcomer_presses_1_2_and_3(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with dashboard(*CPU, size=(80, 24), XDG_CACHE_HOME=str(tmp_path)) as screen:
        screen.see("1 matmul")
        assert not workers_of(screen.process.pid)
        screen.press("1")
        screen.see("measuring this CPU")
        screen.see("Compute-bound: ", 120)
        screen.see_in("Roofline", "% of the roof", 10)
        screen.wait(1)
        assert "n/a: starting" not in screen.text()
        screen.press("p2")
        screen.see(r"Memory-bound: (?s:.*)tokens/s", 120)
        screen.see_in("Roofline", "◆", 10)
        screen.press(RIGHT)
        screen.see_in("Roofline", "batch 2")
        screen.press("w")
        screen.see("Saved")
        screen.press("3")
        screen.see("Sums verified", 120)
        workers = workers_of(screen.process.pid)
        screen.press("s")
        eventually(lambda: not any(map(alive, workers)), 5)
        screen.press("q")
        assert screen.ends() == 0 and len(workers) == 2
    assert (tmp_path / "roofline-1.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.load
@pytest.mark.parametrize("death", [signal.SIGTERM, signal.SIGKILL, "q", "hang-up"])
def test_the_load_dies_with_its_owner(death):
    with dashboard("--start", "allreduce", *CPU) as screen:
        screen.see("bus bandwidth")
        workers = workers_of(screen.process.pid)
        if death == "q":
            screen.press("q")
        elif death == "hang-up":
            screen.hang_up()
        else:
            screen.process.send_signal(death)
        eventually(lambda: not any(map(alive, workers)), 5)
        assert workers


@pytest.mark.load
@pytest.mark.slow
def test_the_dashboard_outlives_a_crashed_worker_and_a_run_has_a_time_limit():
    with dashboard("--start", "memory", *sets(bytes="1MiB"), "--seconds", 3, *CPU) as screen:
        eventually(lambda: screen.wait(0.05) or workers_of(screen.process.pid))[0].send_signal(signal.SIGSEGV)
        screen.see("worker crashed")
        screen.press("6")
        screen.see("-bound: ")
        screen.see("1-7 start")


@pytest.mark.load
def test_a_sweep_keeps_a_failed_row_and_saves_a_picture(tmp_path):
    flags = [*SMALL, "--seconds", 0.3, "--plot", tmp_path / "p.svg", *CPU]
    runs = document("sweep", "decode", "batch=1,zero,64", *flags, status=0)["runs"]
    assert [run["status"] for run in runs] == ["done", "failed", "done"] and "whole number" in runs[1]["reason"]
    one, many = runs[0]["results"][0], runs[2]["results"][0]
    assert many["intensity"] > 10 * one["intensity"]
    assert one["tflops"] == pytest.approx(one["flops_per_step"] * one["steps"] / one["seconds"] / 1e12)
    assert one["tokens_per_s"] == pytest.approx(one["steps"] / one["seconds"])
    assert {"power_w", "sm_clock_mhz", "power_limit_w", "predicted_tokens_per_s"} <= set(one)
    assert "<svg" in (tmp_path / "p.svg").read_text()


@pytest.mark.load
def test_all_reduce_gives_bus_bandwidth_and_no_dot():
    shown = rooftop("sweep", "allreduce", "ranks=3", *sets(bytes="3MiB"), "--seconds", 0.3, "--csv", *CPU).stdout
    (row,) = csv.DictReader(shown.splitlines())
    assert (row["status"], row["tflops"], row["bound"]) == ("done", "", "interconnect")
    assert float(row["bus_gb_per_s"]) == pytest.approx(4 * 2**20 * int(row["steps"]) / float(row["seconds"]) / 1e9)


@pytest.mark.load
def test_your_own_code_is_counted():
    result = document("run", f"{ROOT}/examples/mlp.py:build", "--seconds", 0.3, *CPU, status=0)["results"][0]
    assert result["flops_per_step"] == pytest.approx(2 * 2 * 256 * 2048 * 8192, rel=0.001)
    assert result["bytes_per_step"] == pytest.approx(4 * (2 * 2048 * 8192 + 256 * (2 * 2048 + 4 * 8192)), rel=0.01)


@pytest.mark.parametrize(
    ("step", "words"),
    [("1 / 0", "line 3: ZeroDivisionError"), ("torch.empty(2**60, dtype=torch.uint8)", "memory")],
)
@pytest.mark.slow
def test_a_fault_in_your_own_code_is_told_without_a_traceback(step, words, tmp_path):
    (tmp_path / "own.py").write_text(f"import torch\ndef build(device):\n    return lambda: {step}\n")
    assert words in rooftop("run", f"{tmp_path}/own.py:build", *CPU, status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "node", "status", "words"),
    [
        (["run", "matmull"], None, 2, "matmul"),
        (["run", "decode", "-s", "bach=2"], None, 2, "batch"),
        (["run", "matmul", "-s", "size=-4"], None, 2, "whole number"),
        (["run", "matmul", "-s", "size=99999999"], None, 2, "out of range"),
        (["run", "decode", "-s", "model=lama-3-8b", *CPU], None, 2, "llama-3-8b"),
        (["run", "decode", "-s", "model=llama-3-70b"], "h100", 1, "does not fit"),
        (["run", "allreduce"], "h100", 1, "needs two GPUs"),
        (["run", "matmul", "-s", "dtype=fp8"], "a100", 1, "compute capability 8.9"),
        (["run", "transfer", *CPU], None, 1, "needs a GPU"),
        (["run", "matmul", "-g", "9"], "h100", 2, "9"),
        (["sweep", "decode", "batch"], None, 2, "KEY=VALUE"),
        (["demo"], None, 2, "needs a terminal"),
    ],
)
def test_a_refusal_names_the_cause(arguments, node, status, words):
    assert words in rooftop(*arguments, node=node, status=status).stderr


def test_a_torch_that_cannot_use_the_gpu_gives_the_fix_and_no_result():
    if "+cpu" not in importlib.metadata.version("torch"):
        pytest.skip("needs the CPU build of torch")
    run = document("run", "matmul", node="h100", status=1)
    assert run["results"] == [] and "CPU-only build" in run["reason"] and "pip install" in run["reason"]


def test_no_torch_at_all(tmp_path):
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError(name='torch')")
    assert (
        "torch is not installed" in rooftop("run", "matmul", *CPU, env={"PYTHONPATH": str(tmp_path)}, status=1).stderr
    )


def test_a_worker_that_is_still_starting_dies_with_its_owner():
    with subprocess.Popen(command("run", "matmul", *CPU), stderr=subprocess.DEVNULL) as owner:
        workers = eventually(lambda: workers_of(owner.pid))
        os.kill(owner.pid, signal.SIGKILL)
    assert psutil.wait_procs(workers, 5) and eventually(lambda: not any(map(alive, workers)), 5)


@pytest.mark.load
def test_the_tour_measures_labels_what_it_did_not_and_sums_up():
    with dashboard("demo", *CPU, size=(80, 24)) as screen:
        screen.see("Up is speed")
        screen.press(RIGHT)
        assert "predicted, not run" in screen.see(r"FLOP/byte it was", 120)
        screen.press("8")
        assert "published" in screen.see("Random data ran at")
        screen.press(RIGHT + RIGHT)
        screen.see("ridge went")
        screen.press(END)
        summary = screen.see("on one roofline")
        assert "matmul: " in summary and "skipped" in summary
        screen.press("q")
        assert screen.ends() == 0


@pytest.mark.load
@pytest.mark.slow
def test_a_recorded_tour_gives_the_verdict_that_was_seen_and_the_cpus_tour_offers_the_h100s(tmp_path):
    def verdict(screen):
        return screen.see(r"Decode made", 120).split("╯")[-1].split("←→")[0].split()

    with dashboard("demo", *CPU, "--record", tmp_path / "tour", size=(80, 24)) as screen:
        screen.see("rooftop demo --recorded")
        screen.press("2")
        seen = verdict(screen)
        screen.press("h")
        assert "H100" in screen.see("RECORDING")
        screen.press("q")
        assert screen.ends() == 0
    with dashboard("replay", tmp_path / "tour", "--speed", 8, size=(80, 24)) as screen:
        screen.see("RECORDING")
        screen.press("2")
        assert verdict(screen) == seen
        screen.press("3")
        screen.see("not in the recording")


@pytest.mark.load
@pytest.mark.slow
def test_the_tour_names_a_busy_machine():
    rooftop("run", "matmul", "--seconds", 0.1, *CPU, status=0)  # The roofs are measured before the load begins.
    with contextlib.ExitStack() as stack:
        for _ in range(2 * len(os.sched_getaffinity(0))):
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"])).kill)
        with dashboard("demo", *CPU, size=(120, 24)) as screen:
            screen.see("q quit")
            screen.press("3")  # Its verdict does not rest on the cached roof, which other tests may have left low.
            assert "Not a fair test. The machine was busy: other programs took" in screen.see("Batch .* gave", 200)


@pytest.mark.load
def test_quitting_prints_the_table_that_the_recording_gives(tmp_path):
    with dashboard("--start", "decode", *SMALL, *CPU, "--record", tmp_path / "r") as screen:
        screen.see(r"tokens/s, \d+% of the ceiling", 120)
        screen.press(RIGHT)
        screen.see_in("Roofline", "batch 2")
        screen.press("q")
        assert screen.ends() == 0
        printed = b"".join(screen.bursts).rpartition(b"\x1b[?1049l")[2].decode().replace("\r", "")
    table = printed[printed.index("decode model=tiny-30m") :]
    assert [row.split()[0] for row in table.splitlines() if row.endswith(("memory", "overhead"))] == ["1", "2"]
    assert table in rooftop("replay", tmp_path / "r", "--summary", status=0, env={"LANG": "C.UTF-8"}).stdout
