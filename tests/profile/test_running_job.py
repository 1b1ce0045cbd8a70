"""Real jobs under `rooftop profile`, on this CPU."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from rooftop.session.job.output import JobLog
from rooftop.session.job.process import JobProcess
from rooftop.telemetry.cpu import usable_cores
from support import DOWN, ROOFTOP, alive, dashboard, document, eventually, need, panel, rooftop, strict_json
from traces import TraceBuilder

JOBS = Path(__file__).with_name("jobs")
ON_CPU = "profile", "--device", "cpu"
ONE_THREAD = {"OMP_NUM_THREADS": "1"}
BUSY = """import time, torch
model, x = torch.nn.Linear(256, 256), torch.ones(256, 256)
print("begun", flush=True)
while True:
    model(x)
    time.sleep(0.01)
"""
NO_TORCH = "import time\nprint(flush=True)\nwhile True:\n    time.sleep(0.01)  # password=hunter2\n"


def python(code):
    return "--", sys.executable, "-c", code


def test_a_training_job_is_unchanged_and_profiled_and_can_be_replayed(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.own_sitecustomize = True")
    env, arguments = ONE_THREAD | {"PYTHONPATH": str(tmp_path)}, ["--json", "a b", "--"]
    job = [sys.executable, JOBS / "training.py"]
    alone = subprocess.Popen([*job, "0", *arguments], env=os.environ | env, stdout=subprocess.PIPE, text=True)
    files = "--record", tmp_path / "r.jsonl", "--save-trace", tmp_path / "t.json.gz"
    done = rooftop(*ON_CPU, "--json", *files, "--", *job, 3, *arguments, env=env, status=7)
    expected = alone.communicate()[0]
    assert expected.endswith(f"{arguments} [{signal.SIGUSR1:d}] True False\n")
    assert done.stderr.startswith(expected)
    found = strict_json(done.stdout)
    first_layer = [op for op in found["operators"] if op["name"] == "aten::addmm" and op["shapes"][-1] == [256, 512]]
    assert {op["flops"] / op["calls"] for op in first_layer} <= {2 * rows * 256 * 512 for rows in (128, 44)}
    assert first_layer[0]["recoverable_seconds"] is not None
    assert [rank["rank"] for rank in found["ranks"]] == [0]  # the loader's workers are not sampled
    assert ("torch uses 1 thread, and the roof" in " ".join(found["notes"])) == (usable_cores() > 1)
    assert document("replay", tmp_path / "r.jsonl")["profile"] == found
    assert document("profile", tmp_path / "t.json.gz")["operators"]


OWN_PROFILER = """
import time, torch
x, began = torch.ones(64, 64), time.monotonic()
while not torch.autograd._profiler_enabled() and time.monotonic() - began < 60: torch.nn.ReLU()(x)
assert torch.autograd._profiler_enabled()
with torch.profiler.profile() as own: x @ x
print(sum(event.name == "aten::mm" for event in own.events()))
"""


@pytest.mark.parametrize(
    ("code", "printed", "words"),
    [("print(input())", "typed\n", "never imported torch"), (OWN_PROFILER, "1\n", "runs its own profiler")],
    ids=["no torch", "own profiler"],
)  # fmt: skip
@pytest.mark.slow
def test_a_job_that_cannot_be_sampled_runs_and_is_told_why(code, printed, words):
    done = rooftop(*ON_CPU, *python(code), env=ONE_THREAD, stdin=None, input="typed\n", status=0)
    assert done.stdout == printed
    assert words in " ".join(done.stderr.split())


@pytest.mark.slow
def test_a_loop_with_no_step_gets_its_lines_the_gpus_readings_and_a_plot_after_some_seconds(tmp_path):
    (tmp_path / "loop.py").write_text(
        "import os, time, torch\nprint('begun')\nwhile not os.path.exists('plot.svg'):\n    time.sleep(0.1)\n"
    )
    job = "--plot", "plot.svg", "--seconds", 12, "--", sys.executable, "loop.py"
    done = rooftop("profile", *job, node="h100", cwd=tmp_path, status=0)
    assert done.stdout == "begun\n"
    for words in ("of its time on loop.py:4", "GPU 0, on average: utilisation", "No step was found", "Saved plot.svg"):
        assert words in done.stderr


@pytest.fixture
def running(tmp_path):
    (tmp_path / "old job.py").write_text(NO_TORCH)
    with subprocess.Popen([sys.executable, "old job.py"], cwd=tmp_path, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process
        process.kill()


def test_a_job_that_is_already_running_gives_its_lines_beside_its_gpus_readings(running):
    on_gpu = {"node": "h100x8+training", "settings": [f"2.processes {running.pid}:1024"]}
    found = document("profile", "--pid", running.pid, "--seconds", 3, **on_gpu)
    line = found["lines"][0]
    assert (Path(line["file"]).name, line["line"]) == ("old job.py", 4)
    assert line["share"] > 0.9
    assert line["code"] == "time.sleep(0.01)  # password=REDACTED"
    assert (found["gpu_readings"]["index"], found["rates_source"], found["step"]) == (2, "estimated", None)
    assert "no line of Python keeps it waiting" in found["summary"]
    assert "rooftop profile -- COMMAND" in found["notes"][0]


def test_a_key_on_the_process_list_opens_a_jobs_lines(running):
    with dashboard(node="h100", settings=[f"0.processes {running.pid}:1024"]) as screen:
        screen.see("old job.py")
        screen.press("e")
        screen.see("l lines")
        screen.press("l")
        screen.see_in("Lines", r"old job.py:4 +other +time.sleep")
        screen.press("\x1b")
        screen.see("u this user")
        screen.press("q")
        assert screen.ends() == 0


def test_inference_after_a_backward_pass_is_told_why_it_has_no_steps():
    code = "import torch; m, x = torch.nn.Linear(2, 2), torch.ones(2); m(x).sum().backward(); [m(x) for _ in range(99)]"
    assert "model alone does not count as a step" in " ".join(
        rooftop("profile", "--", sys.executable, "-c", code).stderr.split()
    )


def test_a_process_that_cannot_be_sampled_is_explained():
    assert "No process 4194305" in rooftop("profile", "--pid", 2**22 + 1, status=1).stderr
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        assert "not a Python" in rooftop("profile", "--pid", process.pid, status=1).stderr


def test_exit_statuses_are_a_shells():
    rooftop("profile", "--", "sh", "-c", "kill -KILL $$", status=137)
    rooftop("profile", "--json", "--", "sh", "-c", "exit 5", os.fsdecode(b"\xff"), status=5)
    assert "not found" in rooftop("profile", "--", "no-such-program", status=127).stderr
    assert "put -- before it" in rooftop("profile", "train.py", "--lr", "1", status=2).stderr


COUNTS_SIGNALS = """
import signal, sys
caught = []
for number in map(int, sys.argv[1:]): signal.signal(number, lambda *_: print("caught", flush=True))
print("begun", flush=True)
sys.exit(int(input()))
"""


def test_the_job_gets_each_signal_once_whoever_it_was_sent_to():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    others = signal.SIGTERM, signal.SIGALRM, signal.SIGXCPU, signal.SIGRTMIN + 2
    numbers = [f"{number:d}" for number in (signal.SIGINT, *others)]
    with subprocess.Popen([ROOFTOP, "profile", *python(COUNTS_SIGNALS), *numbers], **pipes) as process:
        assert process.stdout.readline() == "begun\n"
        os.killpg(process.pid, signal.SIGINT)
        assert process.stdout.readline() == "caught\n"
        for number in others:
            process.send_signal(number)
            assert process.stdout.readline() == "caught\n"
        assert (process.communicate("5\n")[0], process.returncode) == ("", 5)


def test_ctrl_c_ends_a_shells_loop():
    loop = f"for n in 1 2; do {ROOFTOP} profile -- sh -c 'echo $0; exec sleep 9' $n; done"
    with subprocess.Popen([need("bash"), "-c", loop], stdout=subprocess.PIPE, start_new_session=True) as shell:
        assert shell.stdout.readline() == b"1\n"
        os.killpg(shell.pid, signal.SIGINT)
        assert shell.communicate()[0] == b""


def test_output_that_the_disk_has_no_room_for_harms_no_job_and_is_not_lost(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    log = JobLog()
    log.path.unlink()
    log.path.symlink_to("/dev/full")
    job = JobProcess(log, output_to_stderr=False)
    job.start(["seq", "100000"], os.environ)
    assert job.wait() == 0
    eventually(lambda: log.pass_on_the_rest() and capfd.readouterr().out.split() == [*map(str, range(1, 100001))])


def test_the_dashboard_shows_the_job_and_can_leave_it_running(tmp_path):
    with dashboard(*ON_CPU, *python(BUSY), TMPDIR=str(tmp_path), **ONE_THREAD) as screen:
        screen.see_in("Output", "begun", timeout=120)
        screen.see_in("Operators", r"▸ addmm .* fp32")
        screen.see(r"Step \S+ ms: forward \d+%, other \d+%")
        screen.see_in("Step time", "ms")
        screen.see_in("Roofline", "the job")
        (job,) = [each for each in screen.family() if each.cmdline()[1:] == ["-c", BUSY]]
        try:
            screen.press("q")
            screen.see_in("Stop the job?", "leave it running")
            screen.press("l")
            assert screen.ends() == 0
            assert f"keeps running as process {job.pid}".encode() in b"".join(screen.bursts)
            used = job.cpu_times().user
            eventually(lambda: job.cpu_times().user > used + 0.05)
        finally:
            job.kill()
        assert [path.read_text() for path in tmp_path.glob("rooftop-*")] == ["begun\n"]


def test_stopping_waits_for_as_long_as_the_job_takes_and_then_prints_its_output():
    with dashboard(
        *ON_CPU, "--", "sh", "-c", "trap 'sleep 6; echo saved; exit 9' INT; echo begun; while :; do sleep 1; done"
    ) as screen:
        screen.see_in("Output", "begun", timeout=120)
        (job,) = [each for each in screen.family() if each.name() == "sh"]
        screen.press("q")
        screen.see_in("Stop the job?", "stop it")
        screen.press("s")
        assert screen.ends() == 9
        assert not alive(job)
        assert re.search(b"(?s)begun\r\n.*saved", b"".join(screen.bursts))


def test_the_table_sorts_and_opens_into_shapes_and_kernels(tmp_path):
    trace = TraceBuilder().matmul(4096, 200, kernel="big_gemm").matmul(1024, 20)
    for _ in range(3):
        trace.op("aten::relu", [[2**24]], 30)
    with dashboard("profile", trace.save(tmp_path / "t.json"), size=(100, 30)) as screen:
        assert re.search("(?s)▸ mm.*▸ relu", screen.see_in("Operators", "relu"))
        screen.press(f"\r{DOWN}\r")
        screen.see_in("Operators", "(?s)▾ mm.*▾ 4096×4096, 4096×4096.*big_gemm.*▸ 1024×1024")
        screen.press("s")
        screen.see("by calls")
        assert re.search("(?s)relu.*mm", panel(screen.text(), "Operators"))
        screen.press("?")
        screen.see("A numbered dot is an operator")
        screen.press("q")
        assert screen.ends() == 0


@pytest.mark.slow
def test_a_users_own_steps_may_vary_and_get_the_table_of_operators(tmp_path):
    (tmp_path / "own.py").write_text(
        "import itertools, torch\n"
        "def build(device):\n"
        "    sizes = itertools.chain([512] * 12, itertools.repeat(64))\n"
        "    inputs = {size: torch.ones(size, size, device=device) for size in (512, 64)}\n"
        "    return lambda: inputs[size := next(sizes)] @ inputs[size]\n"
    )
    (result,) = document("run", f"{tmp_path}/own.py:build", "--device", "cpu", "--seconds", 1)["results"]
    large_steps = (result["flops_per_step"] - 2 * 64**3) * result["steps"] / (2 * 512**3)
    assert 0 <= large_steps < 12
    assert "Its steps differ" in " ".join(result["notes"])
    assert [(op["name"], op["shapes"]) for op in result["operators"]] == [("aten::mm", [[64, 64], [64, 64]])]
