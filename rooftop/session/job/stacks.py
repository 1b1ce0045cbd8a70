"""Samples a process's stack with py-spy, on a clock that ignores the job. The process is never paused."""

import contextlib
import importlib.metadata
import os
import shutil
import signal
import subprocess
import threading
from collections.abc import Callable
from pathlib import Path

import psutil

from rooftop import events as ev
from rooftop.common.errors import Failure
from rooftop.profile.stacks import StackReader

_RATE = 50  # samples a second
_FIRST_SECONDS, _SECONDS = 1, 2  # py-spy prints only as it ends, so it runs again and again
_OPTIONS = "--nonblocking", "--idle", "--threads", "--full-filenames", "--format=raw", "--output=/dev/stdout"
_MOST_FAILURES = 3

OnLines = Callable[[int, tuple[ev.LineSamples, ...], bool], None]  # the samples, their lines, and whether steady


def _py_spy() -> str:
    """Its folder need not be on the PATH."""
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("py-spy") or ():
            if file.name == "py-spy" and os.path.isfile(path := str(file.locate())):
                return path
    if found := shutil.which("py-spy"):
        return found
    raise Failure("The job's lines are sampled by py-spy, which is missing: pip install py-spy")


def _missing_permission(pid: int) -> str:
    with contextlib.suppress(psutil.Error):
        if os.geteuid() not in (0, (process := psutil.Process(pid)).uids().real):
            return f"it belongs to {process.username()}. Run rooftop as that user, or with sudo"
    with contextlib.suppress(OSError):
        scope = Path("/proc/sys/kernel/yama/ptrace_scope").read_text().strip()
        if scope == "3":
            return "kernel.yama.ptrace_scope is 3, which forbids that to everybody"
        if scope != "0" and os.geteuid():
            return f"kernel.yama.ptrace_scope is {scope}. Run rooftop with sudo, or set that to 0"
    return "that needs CAP_SYS_PTRACE. Run rooftop with sudo or, in Docker, add --cap-add SYS_PTRACE"


def _explained(pid: int, printed: str) -> str:
    if "ermission" in printed or "not permitted" in printed:
        return f"rooftop may not read the stack of process {pid}: {_missing_permission(pid)}."
    if "python version" in printed.lower():
        return f"Process {pid} has no lines to show, since it is not a Python that py-spy knows."
    cause = printed.strip().removeprefix("Error: ").partition("\n")[0]
    return f"py-spy could not read the stack of process {pid}: {cause or 'it gave no reason'}."


class StackSampler:
    def __init__(self, pid: int, on_lines: OnLines, on_failure: Callable[[str], None]) -> None:
        self._pid, self._on_lines, self._on_failure = pid, on_lines, on_failure
        self._steady = self._stopping = False
        self._lock = threading.Lock()
        self._running: subprocess.Popen[str] | None = None
        self._thread = threading.Thread(target=self._run, daemon=True, name="stacks")
        self._thread.start()

    def _is_alive(self) -> bool:
        with contextlib.suppress(psutil.Error):
            return bool(psutil.Process(self._pid).cmdline())  # one that is exiting has none
        return False

    def _run(self) -> None:
        reader, seconds, failures = StackReader(self._pid), _FIRST_SECONDS, 0
        try:
            command = [_py_spy(), "record", *_OPTIONS, f"--rate={_RATE}", f"--pid={self._pid}"]
            while self._is_alive():
                with self._lock:
                    if self._stopping:
                        return
                    steady = self._steady
                    self._running = running = subprocess.Popen(
                        [*command, f"--duration={seconds}"], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                        stderr=subprocess.PIPE, text=True, errors="replace", start_new_session=True,
                    )  # fmt: skip
                printed, errors = running.communicate()
                samples, lines = reader.read(printed)
                if samples:
                    self._on_lines(samples, lines, steady)
                    seconds, failures = _SECONDS, 0
                elif running.returncode > 0 and self._is_alive() and (failures := failures + 1) >= _MOST_FAILURES:
                    raise Failure(_explained(self._pid, errors))
        except (Failure, OSError) as error:
            self._on_failure(str(error))

    def _interrupt(self) -> None:
        if self._running:
            self._running.send_signal(signal.SIGINT)

    def begin_steady_loop(self) -> None:
        with self._lock:
            if not self._steady:
                self._steady = True
                self._interrupt()

    def stop(self) -> None:
        """The samples so far still arrive."""
        with self._lock:
            self._stopping = True
            self._interrupt()

    def wait(self) -> None:
        self._thread.join()
