"""Reading the earlier profile that `rooftop profile --baseline` names."""

from pathlib import Path

import msgspec

from rooftop import events as ev
from rooftop.common import file_kinds
from rooftop.common.errors import Failure
from rooftop.common.files import READ_ERRORS, as_text, open_binary, read_text
from rooftop.config import Config
from rooftop.logs.recording import Recording
from rooftop.profile.trace import NotATrace
from rooftop.session.traces import TraceSession
from rooftop.state.store import Store
from rooftop.views.profile.baseline import outline
from rooftop.views.profile.report import job_profile
from rooftop.views.summary import summarise

_HEAD = 4096  # characters, in which a file shows what it is
_LARGEST_JSON = 64_000_000
_WHAT_TO_GIVE = "Give --baseline the output of rooftop profile --json, a profile's --record, or a torch.profiler trace."


def _head(path: Path) -> str:
    try:
        with open_binary(path) as file:
            return as_text(file).read(_HEAD)
    except READ_ERRORS as error:
        raise Failure(f"Cannot read {path}: {error}. Copy it again.") from None


def _from_json(path: Path) -> object:
    try:
        document = msgspec.json.decode(read_text(path, _LARGEST_JSON))
    except (msgspec.DecodeError, RecursionError):
        raise Failure(f"{path} is cut short, or holds more than JSON. Save it again, from stdout alone.") from None
    return document.get("profile", document) if isinstance(document, dict) else None  # replay --json wraps it


def _profile_in(path: Path, config: Config, gpu_name: str | None) -> object:
    if path.exists() and not path.is_file() and not path.is_dir():
        raise Failure(f"{path} is not a regular file, and a baseline is read more than once. Save it to a file first.")
    if not path.is_dir():
        head = _head(path)
        if '"event"' in head.lstrip("\ufeff \t\n").partition("\n")[0]:
            return summarise(Recording(path).events(), Store(config.display.assumed_dtype)).profile
        if '"schema"' in head or '"advice"' in head:
            return _from_json(path)
    session = TraceSession(config, [path], gpu_name, None, lambda *_: None)
    try:
        session.open()
    except NotATrace:
        return None
    return job_profile(session.store, session.store.job) if session.store.job else None


def read_baseline(path: Path, config: Config, gpu_name: str | None) -> ev.Baseline:
    """It is read before the job starts, so that a wrong file costs no run."""
    with file_kinds.expecting(path, "a profile", file_kinds.PROFILE, file_kinds.PROFILE_RECORDING, file_kinds.TRACE):
        try:
            baseline = outline(_profile_in(path, config, gpu_name), path.name, ev.now())
        except msgspec.ValidationError:
            raise Failure(f"{path} holds no profile. {_WHAT_TO_GIVE}") from None
    if not baseline.seconds and not baseline.tflops:
        fix = "Profile a loop that runs for a few steps, or call the profiler's step() in it."
        raise Failure(f"{path} has no steps and no counted work, so there is nothing to compare with. {fix}")
    return baseline
