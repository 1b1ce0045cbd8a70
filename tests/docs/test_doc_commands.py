"""Every rooftop command in the manual is parsed, run if it can be here, and held to the output that is shown.

Load runs on the CPU, briefly and with a small model. All else runs over the NVML double. Where an output comes from
a recording or a prediction it must match exactly, and elsewhere its figures may differ.
"""

import contextlib
import os
import re
import shutil
import subprocess
import sys

import click
import pytest
from manual import examples

from rooftop.cli import COMMANDS
from rooftop.cli.watch import command as cli
from servers.doubles import busy_vllm, serving
from support import BIN, DATA, ROOT, STAND, Screen, command, empty_host, on_node, rooftop

EXAMPLES = examples()
TRACE = DATA / "h100" / "resnet-starved.json.gz"
FAULTY_NODES = {"--once": "h100x8+lock-step-straggler", "--reason": "h100x8+remap-pending"}
OUTPUT_FLAGS = "--record", "--report", "--plot"
CONFIG = '[check]\nseconds = 2\n[workloads.decode]\nmodel = "tiny-30m"\n'
JOB = """
import time, torch
torch.set_num_threads(1)
model, began = torch.nn.Linear(256, 256), time.monotonic()
while time.monotonic() - began < 2:
    model(torch.ones(64, 256)).sum().backward()
"""
INPUTS = {  # these make the files that the commands read
    "train.py": lambda path: path.write_text(JOB),
    "run.jsonl.gz": lambda path: shutil.copy(DATA / "h100" / "five-jobs.jsonl.gz", path),
    "tour.jsonl.gz": lambda path: shutil.copy(DATA / "h100" / "tour.jsonl.gz", path),
    "node.json": lambda path: shutil.copy(DATA / "report-1.json", path),
    "reports/": lambda path: path.mkdir() or shutil.copy(DATA / "report-1.json", path),
    "before.json": lambda path: path.write_text(rooftop("profile", TRACE, "--json", status=0).stdout),
    "gpu.csv": lambda path: path.write_text("timestamp, index, power.draw [W]\n2025/01/02 03:04:05.000, 0, 70 W\n"),
    "dcgm.txt": lambda path: path.write_text("#Entity TENSO DRAMA\n" + "GPU 0 0.100 0.800\n" * 3),
}


def name_of(example):
    return next((word for word in example.arguments[:1] if word in COMMANDS), "watch")


def click_command(example):
    return cli if name_of(example) == "watch" else cli.get_command(None, name_of(example))


def is_only_named(example):
    """Says whether the text only names the command, or has placeholders such as FILE for its arguments."""
    takes_arguments = any(isinstance(param, click.Argument) for param in click_command(example).params)
    has_placeholder = any(re.fullmatch(r"[A-Z]+(=\S+)?…?|…", word) for word in example.arguments)
    return has_placeholder or (takes_arguments and len(example.arguments) == 1)


def can_run(example):
    needs_a_launcher = example.launcher and not example.launcher[0].endswith("with-node")
    downloads = any(re.match(r"(model=)?HuggingFaceTB/", word) for word in example.arguments)
    needs_hosts_or_hours = {"--host", "--soak"} & set(example.arguments)
    return not (needs_a_launcher or downloads or needs_hosts_or_hours or is_only_named(example))


def is_load(example):
    words = set(example.arguments)
    if name_of(example) == "check":
        return len(words) == 1  # the flags are tried in passive checks, since a full one takes long
    starts_work = name_of(example) in ("run", "sweep", "demo") or words & {"--start", "--"}
    return bool(starts_work) and not words & {"--help", "--recorded"}


def cases(chosen):
    load = [pytest.mark.load, pytest.mark.slow]
    return [pytest.param(each, id=str(each), marks=load if is_load(each) else []) for each in filter(can_run, chosen)]


@pytest.fixture
def folder(example, tmp_path, monkeypatch):
    """Enters a folder that has the files that the command reads."""
    monkeypatch.chdir(tmp_path)
    for name in ("tests", "examples"):
        (tmp_path / name).symlink_to(ROOT / name)
    for before, word in zip(example.arguments, example.arguments[1:], strict=False):
        if word in INPUTS and before not in OUTPUT_FLAGS:
            INPUTS[word](tmp_path / word)
    (tmp_path / "rooftop").mkdir()
    (tmp_path / "rooftop" / "config.toml").write_text(CONFIG)
    if is_load(example):
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"{BIN}:{os.environ['PATH']}")
    return tmp_path


def node_for(example):
    if example.launcher:
        return example.launcher[1]
    if is_load(example):
        return None
    if "--counters" in example.arguments:
        return "a100+training"
    faulty = (FAULTY_NODES[word] for word in example.arguments if word in FAULTY_NODES)
    return next(faulty, "h100x8+training" if name_of(example) == "watch" else "h100x8")


@contextlib.contextmanager
def command_line(example):
    """Gives the command as it runs here: shortened, and aimed only at a server or a job that the test has started."""
    name, words = name_of(example), list(example.arguments)
    with contextlib.ExitStack() as stack:
        if "--server" in words:
            words[words.index("--server") + 1], _ = stack.enter_context(serving(busy_vllm()))
        if "--pid" in words:
            job = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: sum(range(99))"]))
            stack.callback(job.kill)
            words[words.index("--pid") + 1] = str(job.pid)
        if name in ("run", "sweep", "stream") or "--pid" in words:
            words += ["--seconds", "1"]
        if name == "serve":
            words += ["--listen", "127.0.0.1:0"]
        if name == "watch":
            words += ["--root", str(empty_host())]
        if name == "check" and not is_load(example) and "--replay" not in words:
            words.append("--passive")
        if "torchrun" in words:
            words.insert(words.index("torchrun") + 1, "--standalone")  # on a port that is free
        if is_load(example):
            if "-g" in words:
                del words[words.index("-g") : words.index("-g") + 2]
            words.insert(0 if name == "watch" else 1, "--device=cpu")
        cupti = [sys.executable, str(STAND / "with-cupti")] if "--counters" in words else []
        yield [*on_node(node_for(example)), *cupti, *command(*words)]


def expected_statuses(example):
    if name_of(example) not in ("check", "compare"):
        return {0}
    return {2} if node_for(example) in FAULTY_NODES.values() else {0, 1}  # this host may earn a warning


def output_of(example):
    with command_line(example) as words:
        done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", timeout=200)
    said = done.stdout + done.stderr
    assert done.returncode in expected_statuses(example) and "Traceback" not in said, said
    return said


def opens_a_screen(example):
    prints = {"--once", "--json", "--csv", "--summary", "--plot", "--help", "--", "--pid"} & set(example.arguments)
    return name_of(example) in ("watch", "replay", "demo", "profile") and not prints


def test_the_scan_finds_commands_of_every_use():
    assert {"watch", "profile", "check", "run", "predict"} <= set(map(name_of, filter(can_run, EXAMPLES)))


@pytest.mark.parametrize("example", [each for each in EXAMPLES if not can_run(each)], ids=str)
def test_a_command_that_cannot_run_here_is_parsed(example):
    words = example.arguments if name_of(example) == "watch" else example.arguments[1:]
    assert name_of(example) != "watch" or not words or words[0].startswith("-"), "There is no such command."
    allowed = (click.BadParameter,) if is_only_named(example) else ()
    with contextlib.suppress(*allowed):
        click_command(example).make_context("rooftop", list(words))


@pytest.mark.parametrize("example", cases(each for each in EXAMPLES if each.output))
def test_a_command_prints_what_the_manual_shows(example, folder):
    is_exact = name_of(example) == "predict" or any(word.startswith("tests/data/") for word in example.arguments)

    def normal(text):
        return " ".join((text if is_exact else re.sub(r"\d[\d,.]*", "0", text)).split())

    said = output_of(example)
    rest = normal(said)
    for piece in filter(None, map(normal, re.split(r"^…$", example.output, flags=re.M))):
        _, found, rest = rest.partition(piece)
        assert found, f"The manual shows:\n{example.output}\nBut rooftop prints:\n{said}"


@pytest.mark.slow
@pytest.mark.parametrize("example", cases(each for each in EXAMPLES if not each.output))
def test_a_command_runs(example, folder):
    if name_of(example) == "serve":
        with command_line(example) as words, Screen(words) as screen:
            screen.see("Serving http")
    elif opens_a_screen(example):
        with command_line(example) as words, Screen(words) as screen:
            screen.see("q quit")
            screen.press("q")
            assert screen.ends() == 0
    else:
        assert output_of(example)
    for flag, file in zip(example.arguments, example.arguments[1:], strict=False):
        assert flag not in OUTPUT_FLAGS or (folder / file).stat().st_size
