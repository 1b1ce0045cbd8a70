"""Hears what the hook in the job's processes sends, reads their windows, and has their stacks sampled."""

import contextlib
import functools
import itertools
import os
import shutil
import socket
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

import msgspec
from msgspec.structs import replace

import rooftop.profile
from rooftop import events as ev
from rooftop.common.errors import Failure
from rooftop.common.text import plural
from rooftop.common.threads import describe_bug
from rooftop.events.profile import MODEL_PARTS, Marker, StepStage
from rooftop.profile.activities import SAMPLE_ROWS, activities
from rooftop.profile.live_window import lost_kernels, read_window
from rooftop.session.job import notes
from rooftop.session.job.neighbours import Neighbours
from rooftop.session.job.stacks import StackSampler
from rooftop.telemetry.cpu import usable_cores

_HOOK = Path(rooftop.profile.__file__).with_name("hook")
_POLL = 0.03
_LONGEST_FOLDER = 70  # a socket's path has room for 107 characters
_LARGEST_DATAGRAM = 2**18
_MOST_LOST = 0.02  # of a window's kernels


class Devices(Protocol):
    def of_gpu(self, number: int | None, uuid: str, name: str) -> str:
        """Takes a GPU as the job knows it, or None for the CPU, and returns its dev."""

    def of_process(self, pid: int) -> str:
        """Returns the dev of a process that has told of none."""


class _Message(msgspec.Struct):
    kind: Literal["started", "process", "steps", "window", "no_window", "error"]
    pid: int
    rank: int | None = None
    world: int = 1
    gpu: int | None = None
    gpus: list[tuple[str, str]] = []  # each one's UUID and name
    peak_memory_bytes: int | None = None
    count: int = 0
    seconds: float = 0
    parts: ev.Parts | None = None
    stage: StepStage = "steady"
    marker: Marker = "optimizer"
    size: int = 0
    at_exit: bool = False
    times: dict[str, float] = {}  # a window's parts and waits
    file: str = ""
    threads: int = 1
    reason: str = ""


@dataclass(eq=False)
class _Process:
    """One that has imported torch."""

    identity: _Message
    rank: int | None = None  # once it has had a steady step
    early_steps: list[_Message] = field(default_factory=list)  # until then, its device is not known
    stacks: StackSampler | None = None


def _model_times(times: dict[str, float]) -> dict[str, float]:
    times = times | {"model": sum(times.get(part, 0) for part in MODEL_PARTS)}
    return {f"{name}_seconds": max(0, times.get(name, 0)) for name in ("model", "asleep", "queued")}


class Sampling:
    def __init__(self, emit: Callable[[ev.Event], None], devices: Devices, needs_gpu: bool) -> None:
        self._emit, self._devices, self._needs_gpu = emit, devices, needs_gpu
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        try:
            parent = "/tmp" if len(os.fsencode(tempfile.gettempdir())) > _LONGEST_FOLDER else None
            self._folder = Path(tempfile.mkdtemp(prefix="rooftop-", dir=parent))
            self._socket.bind(str(self._folder / "socket"))
        except OSError as error:
            raise Failure(f"Cannot make a folder for the job's traces: {error.strerror}. Set TMPDIR.") from None
        self._socket.setblocking(False)
        self._began = ev.now()
        self._processes: dict[int, _Process] = {}
        self._heard: set[str] = set()
        self._neighbours: Neighbours | None = None
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True, name="sampling")
        self._thread.start()

    def environment(self) -> dict[str, str]:
        path = os.pathsep.join(filter(None, [str(_HOOK), os.environ.get("PYTHONPATH")]))
        setting = f"{os.getpid()}:{'gpu' if self._needs_gpu else 'cpu'}:{self._folder}"
        return os.environ | {"PYTHONPATH": path, "ROOFTOP_PROFILE": setting}

    def latest_trace(self, rank: int) -> Path:
        return self._folder / f"rank-{rank}.json"

    def end(self) -> None:
        """Reads what the job has sent. The hook then finds nobody listening, and stops."""
        self._ending.set()
        self._thread.join()

    def close(self) -> None:
        self.end()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _note(self, text: str) -> None:
        self._emit(ev.JobNote(text, t=ev.now()))

    def _explain(self, text: str) -> None:
        """Says why windows are missing."""
        self._heard.add("explained")
        self._note(text)

    def _run(self) -> None:
        try:
            while not self._ending.is_set():
                if self._neighbours and (use := self._neighbours.event_if_due()):
                    self._emit(use)
                if not self._receive():
                    self._ending.wait(_POLL)  # Waking at each message would take the core from the job that sent it.
            self._socket.shutdown(socket.SHUT_RD)
            while self._receive():
                pass
        except Exception as error:
            self._explain(f"Sampling stopped, and the job goes on: {describe_bug(error)}")
        finally:
            self._socket.close()
        samplers = [each.stacks for each in self._processes.values() if each.stacks]
        for sampler in samplers:
            sampler.stop()
        for sampler in samplers:
            sampler.wait()
        if reason := notes.why_no_operators(self._heard):
            self._note(reason)

    def _receive(self) -> bool:
        data = b""
        with contextlib.suppress(BlockingIOError):
            data = self._socket.recv(_LARGEST_DATAGRAM)
        for message in msgspec.json.decode(data or b"[]", type=list[_Message]):
            self._take(self._processes.setdefault(message.pid, _Process(message)), message)
        return bool(data)

    def _take(self, process: _Process, message: _Message) -> None:
        if message.kind == "started":
            self._started(process, message)
        elif message.kind == "process":
            process.identity = message
        elif message.kind == "steps":
            self._steps(process, message)
        elif message.kind == "window":
            self._window(process, message)
        elif message.kind == "error":
            self._explain(f"Profiling failed in the job, which went on without it: {message.reason}")
        elif message.reason == "no_gpu":
            self._heard.add("no_gpu")
            self._emit(ev.JobNote(notes.NO_WINDOW["no_gpu"], provisional=True, t=ev.now()))
        else:
            self._explain(notes.NO_WINDOW[message.reason])

    def _started(self, process: _Process, message: _Message) -> None:
        """Until steps show which processes matter, the first of each rank is sampled, or else the first of all."""
        process.early_steps = [_Message("steps", message.pid, seconds=ev.now() - self._began, stage="starting")]
        sampled = {each.identity.rank: each.stacks for each in self._processes.values() if each.stacks}
        if "started" not in self._heard or (message.rank is not None and message.rank not in sampled):
            if launcher := sampled.get(None):
                launcher.stop()
            self._sample_stacks(process)
        self._heard.add("started")

    def _sample_stacks(self, process: _Process) -> StackSampler:
        process.stacks = StackSampler(process.identity.pid, functools.partial(self._lines, process), self._note)
        return process.stacks

    def _lines(self, process: _Process, samples: int, lines: tuple[ev.LineSamples, ...], steady: bool) -> None:
        if process.rank is not None:
            self._emit(ev.Lines(self._dev(process), samples, lines, steady, process.rank, t=ev.now()))
        elif "steady" not in self._heard:
            dev = self._devices.of_process(process.identity.pid)
            self._emit(ev.Lines(dev, samples, lines, rank=process.identity.rank or 0, t=ev.now()))

    def _dev(self, process: _Process, gpu: int | None = None) -> str:
        gpu = process.identity.gpu if gpu is None else gpu
        known = dict(enumerate(process.identity.gpus))
        return self._devices.of_gpu(gpu, *known.get(-1 if gpu is None else gpu, ("", "")))

    def _steps(self, process: _Process, message: _Message) -> None:
        self._heard.add("steps")
        process.early_steps.append(message)
        if process.rank is None and message.stage != "steady":
            return
        if process.rank is None:
            process.rank = self._rank_of(process)
            (process.stacks or self._sample_stacks(process)).begin_steady_loop()
            for other in self._processes.values():
                if other.stacks and other.identity.rank is None and other.rank is None:  # it only launches others
                    other.stacks.stop()
            self._heard.add("steady")
            self._neighbours = self._neighbours or Neighbours()
        dev, identity = self._dev(process), process.identity
        for each in process.early_steps:
            times = each.count, each.seconds, each.parts, each.stage, each.marker, each.size
            whose = process.rank, identity.world, identity.peak_memory_bytes
            self._emit(ev.Steps(dev, *times, *whose, at_exit=each.at_exit, t=ev.now()))
        process.early_steps = []

    def _rank_of(self, process: _Process) -> int:
        """A process with no rank of its own takes the first number that is free."""
        if process.identity.rank is not None:
            return process.identity.rank
        taken = {each.rank for each in self._processes.values()}
        return next(rank for rank in itertools.count() if rank not in taken)

    def _window(self, process: _Process, message: _Message) -> None:
        file, rank, identity = self._folder / message.file, process.rank or 0, process.identity
        try:
            trace = read_window(file)
        except Failure:
            file.unlink(missing_ok=True)
            self._explain(notes.UNREADABLE)
            return
        lost, launched = lost_kernels(trace)
        if identity.gpu is not None and trace.ops and not trace.launches:
            self._explain(notes.NO_KERNELS)
        elif lost > _MOST_LOST * launched:
            self._explain(notes.LOST_KERNELS)
        else:
            file.replace(self.latest_trace(rank))
            for gpu, activity in activities(trace, SAMPLE_ROWS, identity.gpu).items():
                window = ev.Window(self._dev(process, gpu), activity, rank, identity.world, t=ev.now())
                self._emit(replace(window, steps=message.count, size=message.size, **_model_times(message.times)))
            if identity.gpu is None and identity.world == 1 and "window" not in self._heard:
                self._note_unused_cores(message.threads)
            self._heard.add("window")
        file.unlink(missing_ok=True)

    def _note_unused_cores(self, threads: int) -> None:
        if threads < (cores := usable_cores()):
            self._note(
                f"torch uses {plural(threads, 'thread')}, and the roof is that of all {cores} cores. "
                "See OMP_NUM_THREADS and torch.set_num_threads."
            )
