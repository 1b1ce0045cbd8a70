"""Chooses the reader for a recording or a log, by the file's content."""

import itertools
from pathlib import Path

from rooftop.common import file_kinds
from rooftop.common.errors import Failure, UsageError
from rooftop.config import Config
from rooftop.logs import dcgm, delimited, plain
from rooftop.logs.base import Log
from rooftop.logs.readings import Options, ReadingsLog
from rooftop.logs.recording import Recording
from rooftop.logs.rows import Reader

_SEARCHED = 2000  # lines, for a table in the output of a job
_NO_OPTIONS = Options()
_READABLE = (
    file_kinds.RECORDING,
    file_kinds.CHECK_RECORDING,
    file_kinds.PROFILE_RECORDING,
    file_kinds.LOG,
    file_kinds.SAMPLES,
)


def _reader(log: Log, columns: str | None) -> Reader:
    head = [line[:4000] for line in itertools.islice(log.lines(), _SEARCHED)]
    top = head[: delimited.SEARCHED]
    if dcgm.is_dcgm(top):
        return dcgm.Dcgm(log, columns)
    # A job may print the table once, and then log to the same file.
    if plain.is_plain(head) and not delimited.has_log([line for line in top if "|" not in line]):
        if columns:
            raise UsageError(f"{log.path} holds nvidia-smi's own table, whose columns are known. Leave out --columns.")
        return plain.Plain(log, head)
    if any("=NVSMI LOG=" in line for line in top) and not delimited.has_log(
        [line for line in top if " : " not in line]
    ):
        raise Failure(f"{log.path} is the output of nvidia-smi -q, which replay does not read. Log with --query-gpu.")
    return delimited.Delimited(log, columns)


def open_log(path: Path, config: Config, options: Options = _NO_OPTIONS) -> Log:
    with file_kinds.expecting(path, "a recording or a log", *_READABLE):
        return _open(path, config, options)


def _open(path: Path, config: Config, options: Options) -> Log:
    if path.exists() and not path.is_file() and not path.is_dir():
        raise Failure(f"{path} is not a regular file, and replay reads it more than once. Save it to a file first.")
    head = list(itertools.islice(Log(path).lines(), 50))
    if not head:
        raise Failure(f"{path} is empty. Check the path, or record again.")
    if any(line.startswith("{") and '"event"' in line for line in head):
        recording = Recording(path)
        if next(recording.events(), None) is None:
            raise Failure(f"{path} holds no event that can be read. Record again.")
        return recording
    if head[0].startswith(("{", "# rooftop check:")):  # A Markdown report's table would pass for a log.
        raise Failure(f"{path} is not a recording or a log. Make a recording with rooftop --record FILE.")
    return ReadingsLog(path, config, lambda log: _reader(log, options.columns), options)
