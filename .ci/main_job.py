"""Runs the main job with the rooftop that this Python has installed, and fails unless it behaves."""

import json
import subprocess
import sys
from pathlib import Path

import rooftop
from rooftop.demo.recorded import H100

ROOFTOP = str(Path(sys.executable).with_name("rooftop"))

assert Path(rooftop.__file__).is_relative_to(sys.prefix), f"{rooftop.__file__} is not the installed copy"


def run(workload: str, *settings: str) -> dict:
    flags = [word for setting in settings for word in ("-s", setting)]
    words = [ROOFTOP, "run", workload, *flags, "--device", "cpu", "--seconds", "1", "--json"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)["results"][0]
    assert not result["values_wrong"], result
    print(f"{' '.join([workload, *settings])}: {result['summary']}")
    return result


assert run("matmul")["intensity"] > 100 > 1 > run("decode")["intensity"]
assert run("allreduce")["bound"] == "interconnect"
real = ("model=HuggingFaceTB/SmolLM2-135M-Instruct", "prompt=one, two, three,")
for settings in (("weights=int4", "kernels=tuned"), ("tp=2", "kernels=torch")):
    assert run("decode", *real, *settings)["text"].startswith(" four")
job = """import time, torch
model, x, end = torch.nn.Linear(128, 128, bias=False), torch.ones(128, 128), time.time() + 1.5
while time.time() < end: model(x)"""
words = [ROOFTOP, "profile", "--device", "cpu", "--json", "--", sys.executable, "-c", job]
profile = json.loads(subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout)
assert [(op["name"], op["flops"] / op["calls"]) for op in profile["operators"][:1]] == [("aten::mm", 2 * 128**3)], (
    profile
)
print(f"profile: {profile['summary']}")
shown = subprocess.run([ROOFTOP, "replay", H100, "--plot", "tour.svg", "--force"], capture_output=True, text=True)
assert "on NVIDIA H100" in shown.stdout and "All of the tour" in Path("tour.svg").read_text(), shown.stderr
subprocess.run(
    [
        sys.executable,
        "-c",
        "import rooftop.tui.app, rooftop.plot.roofline, rooftop.views.prometheus, rooftop.check.reports.page",
    ],
    check=True,
)
