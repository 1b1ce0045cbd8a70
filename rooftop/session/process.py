"""One worker process, from its owner's side."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import psutil

import rooftop
from rooftop import events as ev
from rooftop.common.text import clean
from rooftop.workloads.runtime.jobs import Order

# A launcher's variables describe the owner. The worker is told its own place.
_LAUNCHER_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "TORCHELASTIC_USE_AGENT_STORE")
_MARK_VARIABLE = "ROOFTOP_WORKER"  # by which the reaper knows a worker's descendants
_LAST_OUTPUT_SECONDS = 0.5
_FAIR_CPU_SHARE = 0.75  # of a core
# glibc would map and fault in fresh pages for each large result, which halves a training step's speed.
CPU_ALLOCATOR = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}


def _environment(visible: str, mark: str) -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if name not in _LAUNCHER_VARIABLES}
    environment |= {"CUDA_VISIBLE_DEVICES": visible, _MARK_VARIABLE: mark}
    if not visible:
        environment = CPU_ALLOCATOR | environment
    if Path.cwd() != Path(rooftop.__file__).parent.parent:
        environment["PYTHONSAFEPATH"] = "1"  # a torch.py in the user's folder is not torch
    return environment


class _Usage(NamedTuple):
    at: float
    status: str
    cpu_seconds: float
    read_bytes: int


Listener = Callable[["WorkerProcess", ev.Event | None], None]


class WorkerProcess:
    """`listener` gets each event, and None once the process has ended."""

    def __init__(self, dev: str, visible: str, listener: Listener) -> None:
        self.dev = dev
        self.last_heard = time.monotonic()
        self.kill_at = float("inf")
        self.peers: tuple[str, ...] = ()  # other GPUs on which it has had a context
        self._noted: _Usage | None = None
        self._last_lines: deque[bytes] = deque(maxlen=5)
        self._listener, mark = listener, os.urandom(8).hex()
        self._process = subprocess.Popen(
            [sys.executable, "-m", "rooftop.workloads.runtime.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=_environment(visible, mark),
            start_new_session=True,  # Ctrl-C is for the owner, which stops the ranks together
        )
        self.pid = self._process.pid
        words = [sys.executable, "-I", "-S", str(Path(__file__).with_name("reaper.py")), str(self.pid)]
        try:
            self._reaper = subprocess.Popen(
                [*words, f"{_MARK_VARIABLE}={mark}"],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        except OSError:
            self.kill()
            raise
        self._readers = [threading.Thread(target=read, daemon=True) for read in (self._read_events, self._read_stderr)]
        for thread in (*self._readers, threading.Thread(target=self._await_exit, daemon=True)):
            thread.start()

    def _read_stderr(self) -> None:
        assert self._process.stderr
        with self._process.stderr as stream:
            while line := stream.readline(4096):
                if line.strip():
                    self._last_lines.append(line)

    def _read_events(self) -> None:
        assert self._process.stdout
        with self._process.stdout as stream:
            for line in stream:
                if event := ev.decode(line):
                    self._listener(self, event)

    def _await_exit(self) -> None:
        """It does not wait for the pipes to close, since a child of the user's code may hold them."""
        self._process.wait()
        self._reaper.communicate()
        for reader in self._readers:
            reader.join(_LAST_OUTPUT_SECONDS)
        self.retire(0)
        self._listener(self, None)

    def send(self, order: Order) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError, ValueError):
            self._process.stdin.write(ev.encode(order))
            self._process.stdin.flush()

    def retire(self, grace: float) -> None:
        assert self._process.stdin
        self.kill_at = min(self.kill_at, time.monotonic() + grace)
        with contextlib.suppress(OSError):
            self._process.stdin.close()

    def kill(self) -> None:
        self._process.kill()

    def _usage(self) -> _Usage | None:
        try:
            process = psutil.Process(self.pid)
            read_bytes = process.io_counters().read_bytes if hasattr(process, "io_counters") else 0
            return _Usage(time.monotonic(), process.status(), sum(process.cpu_times()[:2]), read_bytes)
        except (psutil.Error, OSError):
            return None

    def note_silence(self) -> None:
        """`is_reading` and `is_held_up` look at what it has done since the first call of this silence."""
        if not self._noted or self._noted.at < self.last_heard:
            self._noted = self._usage()

    def is_reading(self) -> bool:
        """CUDA's libraries are read as they are first used, which is slow from a network file system."""
        before, now = self._noted, self._usage()
        return bool(before and now and before.at >= self.last_heard and now.read_bytes > before.read_bytes)

    def is_held_up(self) -> bool:
        """It is stopped, or ready to run and short of CPU time. One that waits for a GPU sleeps, or spins freely."""
        before, now = self._noted, self._usage()
        if now and now.status == psutil.STATUS_STOPPED:
            return True
        if not before or not now or before.at < self.last_heard or now.status != psutil.STATUS_RUNNING:
            return False
        return now.cpu_seconds - before.cpu_seconds < _FAIR_CPU_SHARE * (now.at - before.at)

    @property
    def had_bus_error(self) -> bool:
        return self._process.returncode == -signal.SIGBUS

    @property
    def has_exited(self) -> bool:
        return self._process.returncode is not None

    @property
    def was_killed(self) -> bool:
        return self._process.returncode == -signal.SIGKILL

    @property
    def ending(self) -> str:
        """In words that can follow "it"."""
        code = self._process.returncode
        if self.was_killed:
            return "was killed"
        return f"crashed ({signal.strsignal(-code)})" if code < 0 else f"crashed with exit status {code}"

    def exit_reason(self) -> str:
        if self.was_killed:
            return "The worker was killed (SIGKILL), perhaps because the host ran out of memory. Try a smaller size."
        return f"The worker {self.ending}.{self.last_words}"

    @property
    def last_words(self) -> str:
        """A sentence to append, if it has printed anything."""
        said = clean(self._last_lines[-1].decode(errors="replace").strip())[:300] if self._last_lines else ""
        return f" Its last output was: {said}" if said else ""
