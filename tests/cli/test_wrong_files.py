"""Given the wrong kind of file, each command names the one that opens it."""

import gzip
import os
import shlex
from pathlib import Path

import pytest

from rooftop.cli.output import as_json
from rooftop.common import file_kinds
from rooftop.views.results import RunResult, Sweep
from support import BIN, DATA, ROOT, rooftop
from traces import TraceBuilder

NAME = "my $file's"  # It needs quoting, and has no ending to go by.
QUOTED = shlex.quote(NAME)
REPLAY, NONE = f"rooftop replay {QUOTED}\n", "No rooftop command opens it"
PREDICT = f"rooftop predict decode --gpu h100 -s model={QUOTED}\n"
DMON = "# gpu    pwr  gtemp\n# Idx      W      C\n    0    100     40\n    0    120     41\n"
DCGM = "#Entity   SMACT   DRAMA\nID\nGPU 0     0.500   0.200\nGPU 0     0.600   0.200\n"
QUERY = "timestamp, index, power.draw [W]\n2026/01/01 10:00:00.000, 0, 100 W\n2026/01/01 10:00:01.000, 0, 120 W\n"
TRACE = TraceBuilder().matmul(4096, 300).text()
RUN = RunResult(workload="matmul", label="matmul", params={}, status="done", reason=None, results=[])

# Each kind has its content, and what the error must say about it.
STORED = {
    "recording": (gzip.decompress((DATA / "h100/batch.jsonl.gz").read_bytes()), REPLAY),
    "recorded check": (gzip.decompress((DATA / "h100/check.jsonl.gz").read_bytes()), f"check --replay {QUOTED}\n"),
    "recorded profile": (gzip.decompress((DATA / "profile-recording-1.jsonl.gz").read_bytes()), REPLAY),
    "query log": (QUERY.encode(), REPLAY),
    "dmon log": (DMON.encode("utf-16"), REPLAY),
    "dcgm log": (DCGM.encode(), REPLAY),
    "trace": (TRACE.encode(), f"rooftop profile {QUOTED}\n"),
    "report": ((DATA / "report-1.json").read_bytes(), f"rooftop compare {QUOTED}\n"),
    "model": ((DATA / "models/fp4-experts.json").read_bytes(), PREDICT),
    "gguf": (b"GGUF\3" + bytes(19), PREDICT),
    "config": ((ROOT / "config.toml").read_bytes(), f"rooftop --config {QUOTED}\n"),
    "program": (b"import torch\n", f"rooftop profile -- python {QUOTED}\n"),
    "run": (as_json(RUN).encode(), NONE),
    "sweep": (as_json(Sweep(key="size", runs=[])).encode(), NONE),
}
# These kinds are written by a command: to stdout, or to the file that it names last.
WRITTEN = {
    "cluster": (("compare", DATA / "report-1.json", "--report", "out.json"), f"rooftop compare {QUOTED}\n"),
    "page": (("compare", DATA / "report-1.json", "--report", "out.html"), NONE),
    "markdown": (("compare", DATA / "report-1.json", "--report", "out.md"), NONE),
    "comparison": (("compare", DATA / "report-1.json", "--json"), NONE),
    "snapshot": (("--json", "--device", "cpu"), NONE),
    "prediction": (("predict", "decode", "--gpu", "h100", "--json"), NONE),
    "summary": (("replay", DATA / "h100/batch.jsonl.gz", "--json"), NONE),
    "samples": (("replay", DATA / "h100/batch.jsonl.gz", "--csv"), REPLAY),
    "profile": (("profile", "trace", "--json"), f"rooftop profile --baseline {QUOTED} -- "),
}
LOGS = {"recording", "recorded check", "recorded profile", "query log", "dmon log", "dcgm log", "samples"}
# Each place has its arguments, the kinds that it reads, its exit statuses, and a kind for the quick test.
PLACES = {
    "replay": (("replay", NAME), LOGS, (1, 2), "trace"),
    "profile": (("profile", NAME), {"trace"}, (1,), "recorded profile"),
    "profile --baseline": (
        ("profile", "trace", "--baseline", NAME),
        {"trace", "recorded profile", "profile"},
        (1,),
        "model",
    ),
    "compare": (("compare", NAME), {"report", "cluster"}, (3,), "recorded check"),
    "check --replay": (("check", "--replay", NAME), {"recorded check"}, (3,), "report"),
    "check --baseline": (
        ("check", "--replay", DATA / "h100/check.jsonl.gz", "--baseline", NAME),
        {"report", "cluster"},
        (3,),
        "config",
    ),
    "--config": (("--once", "--config", NAME), {"config"}, (2,), "gguf"),
    "model=": (("predict", "decode", "--gpu", "h100", "-s", f"model={NAME}"), {"model", "gguf"}, (2,), "query log"),
    "demo": (("demo", "--recorded", NAME), set(), (2,), "recording"),
    "check": (("check", NAME), set(), (3,), "recorded check"),
    "command": ((NAME,), set(), (2,), "recording"),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("trace").write_text(TRACE)


def assert_named(place, advice):
    arguments, _, statuses, _ = PLACES[place]
    done = rooftop(*arguments)
    assert f"{NAME} is " in done.stderr and advice in done.stderr, place
    assert done.returncode in statuses, place


@pytest.mark.parametrize("place", PLACES)
def test_each_place_names_the_command_for_a_gzipped_file_of_another_kind(place):
    content, advice = STORED[PLACES[place][-1]]
    Path(NAME).write_bytes(gzip.compress(content))
    assert_named(place, advice)


@pytest.mark.parametrize("kind", STORED)
def test_each_kind_is_known_by_its_content(kind):
    content, advice = STORED[kind]
    Path(NAME).write_bytes(content)
    assert advice in file_kinds.wrong_kind(Path(NAME), "this") + "\n"


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*STORED, *WRITTEN])
def test_each_kind_in_each_place_that_does_not_read_it(kind):
    if kind in STORED:
        content, advice = STORED[kind]
    else:
        arguments, advice = WRITTEN[kind]
        printed = rooftop(*arguments, status=0).stdout
        content = Path(arguments[-1]).read_bytes() if "--report" in arguments else printed.encode()
    Path(NAME).write_bytes(content)
    for place, (_, readable, _, _) in PLACES.items():
        if kind not in readable:
            assert_named(place, advice)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [kind for kind in STORED if kind not in ("gguf", "run", "sweep")])
def test_the_command_that_is_named_opens_the_file(kind):
    Path("-a b").write_bytes(STORED[kind][0])
    named = rooftop("--", "./-a b", status=2).stderr.partition("run: rooftop ")[2]
    assert named
    rooftop(*shlex.split(named), status=0, env={"PATH": f"{BIN}:{os.environ['PATH']}"})


def test_a_wrong_file_is_not_reported_to_the_provider():
    done = rooftop("compare", DATA / "report-1.json", "trace", status=3)
    assert "rooftop profile trace" in done.stdout and "provider" not in done.stdout


def test_an_unknown_file_and_a_pipe_are_left_to_the_reader():
    Path("notes").write_text("nvidia-smi --query-gpu=index,power.draw\n# gpu notes\n[check] done\n")
    os.mkfifo("pipe")
    assert not any(file_kinds.wrong_kind(Path(name), "this") for name in ("notes", "pipe", "missing", "."))
