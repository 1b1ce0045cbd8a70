"""Tells what a file is, and which command opens it, after a reader has refused the file."""

import contextlib
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rooftop.common.errors import Failure
from rooftop.common.files import READ_ERRORS, as_text, open_binary

_START = 200_000  # characters


class Kind(NamedTuple):
    name: str
    pattern: str  # It is searched for in the file's start.
    advice: str  # The path takes the place of {}.


def _printed_by(command: str, first_keys: str) -> Kind:
    advice = "No rooftop command opens it: it is meant for your own scripts."
    return Kind(f"the output of rooftop {command} --json", _OUR_JSON + first_keys, advice)


_EVENT = r'^\{\s*"event":\s*'
_OUR_JSON = r'\A\{\s*"schema":\s*\d+,\s*'
_PLAY = "To play it, run: rooftop replay {}"
_PREDICT = "To predict its speed, run: rooftop predict decode --gpu h100 -s model={}"

CHECK_RECORDING = Kind(
    "a recording of a check", _EVENT + '"check_began"', "To see its report, run: rooftop check --replay {}"
)
PROFILE_RECORDING = Kind("a recording of a profile", _EVENT + '"job_started"', _PLAY)
RECORDING = Kind("a plain recording", _EVENT, _PLAY)
REPORT = Kind("a check report", _OUR_JSON + r'"host":\s*"[^"]*",\s*"verdict"', "To read it, run: rooftop compare {}")
PROFILE = Kind(
    "a profile saved as JSON",
    _OUR_JSON + r'("title"|"seconds"(?s:.*)"profile":\s*\{)',
    "To compare your job with it, run: rooftop profile --baseline {} -- python train.py",
)
TRACE = Kind(
    "a torch.profiler trace", r'\A\{(?s:.*)"traceEvents"', "To see where its time goes, run: rooftop profile {}"
)
MODEL_CONFIG = Kind("a model's config", r'\A\{(?s:.*)"(model_type|architectures|num_hidden_layers)"', _PREDICT)
GGUF = Kind("a GGUF model", r"\AGGUF", _PREDICT)
CONFIG = Kind(
    "a rooftop config file",
    r"^ *\[(display|run|remote|check|workloads|gpus|models)(\..+)?\] *(#.*)?$",
    "To use its settings, run: rooftop --config {}",
)
LOG = Kind(
    "a log of nvidia-smi or dcgmi",
    r"^\| NVIDIA-SMI |^# ?((Date|Time) +)*(gpu +(pwr|sm|pid)|Entity +[A-Z]{4})"
    r"|^([\w.]+( \[[\w%]+\])?[,;\t] ?){0,50}(utilization|power|memory|temperature|clocks)\.[\w.]+( \[|[,;\t]|$)",
    _PLAY,
)
SAMPLES = Kind("the output of rooftop replay --csv", r"\Atime,seconds,host,index,", _PLAY)
# The first that matches is the file's kind.
_KINDS = (
    GGUF,
    CHECK_RECORDING,
    PROFILE_RECORDING,
    RECORDING,
    REPORT,
    PROFILE,
    _printed_by("--once", r'"host":\s*("[^"]*"|null),\s*"hosts"'),
    _printed_by("run", r'"workload":\s*"[^"]*",\s*"label"'),
    _printed_by("predict", '"workload"'),
    _printed_by("sweep", '"key"'),
    _printed_by("replay", '"seconds"'),
    _printed_by("compare", r'"verdict":\s*"\w+",\s*"nodes"'),
    TRACE,
    MODEL_CONFIG,
    Kind(
        "a check report in HTML or Markdown",
        r"\A(# |<!doctype html>(?s:.*)<title>)rooftop check",
        "No rooftop command opens it. To save one as JSON, run: rooftop check --report report.json",
    ),
    CONFIG,
    SAMPLES,
    LOG,
    Kind(
        "a Python program",
        r"^(import [\w., ]+|from [\w.]+ import .+)$",
        "To see why it is slow, run: rooftop profile -- python {}",
    ),
)


def _kind_of(path: Path) -> Kind | None:
    try:
        if not path.is_file():  # The reader has used up a pipe, and opening it again could wait for ever.
            return None
        with open_binary(path) as file:
            start = as_text(file).read(_START).lstrip("\ufeff \t\n")
    except (Failure, UnicodeError, *READ_ERRORS):
        return None
    return next((kind for kind in _KINDS if re.search(kind.pattern, start, re.MULTILINE)), None)


def wrong_kind(path: Path, needed: str, *readable: Kind) -> str | None:
    """Says what the file is and what opens it. Returns None if its kind is unknown, or is one of the `readable`."""
    kind = _kind_of(path)
    if not kind or kind in readable:
        return None
    word = f"./{path}" if str(path).startswith("-") else str(path)
    return f"{path} is {kind.name}, not {needed}. {kind.advice.format(shlex.quote(word))}"


@contextlib.contextmanager
def expecting(path: Path, needed: str, *readable: Kind) -> Iterator[None]:
    """If the reader inside refuses a file of the wrong kind, its error names the command that opens the file."""
    try:
        yield
    except Failure as error:
        if message := wrong_kind(path, needed, *readable):
            error.args = (message,)  # The error keeps its class, which decides the exit status.
        raise
