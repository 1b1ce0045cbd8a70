"""Saved traces, as a session whose events all come at once."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import msgspec

from rooftop import __version__
from rooftop import events as ev
from rooftop.common import file_kinds
from rooftop.common.errors import Failure, UsageError
from rooftop.common.text import first_few
from rooftop.config import Config
from rooftop.events.commands import Command
from rooftop.hardware import catalogue
from rooftop.profile.activities import TRACE_ROWS, timelines
from rooftop.profile.blame import Host, Timeline
from rooftop.profile.trace import Gpu, NotATrace, Trace, read_trace, require_work, without_garbage_collection
from rooftop.profile.trace_steps import Loop
from rooftop.session.base import Session

_MOST_TITLES = 3
_RECORDED = -1e300, 1e300  # This leaves out only the work that was launched before the trace.
OnProgress = Callable[[Path, float], None]


def _properties(trace: Trace, gpu: int) -> Gpu:
    """ROCm numbers a kernel's device in another way than this list, so where all are alike any will do."""
    if len({each.name for each in trace.gpus}) == 1:
        return trace.gpus[0]
    return next((each for each in trace.gpus if each.id == gpu), Gpu())


def traced_device(
    trace: Trace, gpu: int, dev: str, config: Config, name: str | None, t: float
) -> tuple[ev.Device, ev.Roofs]:
    """`name` is a catalogue's, and overrides the trace's."""
    own = _properties(trace, gpu)
    device = ev.Device(dev, max(0, gpu), "gpu", name or own.name, t=t)
    roofs = catalogue.roofs_of(device, config)
    if not roofs.memory_gb_per_s:
        cause = f"The catalogue has no {own.name}" if own.name else "The trace names no GPU"
        fix = "Name it with --gpu, such as --gpu a100, or add it under [gpus] in your config."
        roofs = msgspec.structs.replace(roofs, note=f"{cause}, so there is no roof to judge by. {fix}")
    return device, roofs


def trace_files(paths: Sequence[Path]) -> list[tuple[Path, bool]]:
    """Each with whether it was named. A folder may hold other JSON beside its traces."""
    files: dict[Path, tuple[Path, bool]] = {}
    for path in paths:
        if not path.is_dir():
            files[path.resolve()] = path, True
            continue
        inside = sorted(each for each in path.iterdir() if each.name.lower().endswith((".json", ".json.gz")))
        if not inside:
            raise Failure(f"{path} holds no .json or .json.gz file. Give the folder that the traces are in.")
        for each in inside:
            if each.suffix != ".gz" or each.with_suffix("") not in inside:  # or it is the same trace, gzipped
                files.setdefault(each.resolve(), (each, False))
    return list(files.values())


class TraceSession(Session):
    """`cpu` is this machine's, for traces of a CPU that the user says were recorded here."""

    def __init__(
        self, config: Config, paths: Sequence[Path], gpu_name: str | None, cpu: ev.Device | None, progress: OnProgress
    ) -> None:
        super().__init__(config)
        self._paths, self._gpu_name, self._cpu, self._progress = paths, gpu_name, cpu, progress
        self._first_of_rank: dict[int, tuple[Path, set[str]]] = {}
        self._t = ev.now()

    def open(self) -> None:
        events: list[ev.Event] = []
        skipped: list[NotATrace] = []
        for path, named in trace_files(self._paths):
            try:
                events += self._events_of(path)
            except NotATrace as error:
                if named:
                    raise
                skipped.append(error)
                events.append(ev.JobNote(f"{path.name} is not a trace, and was left out.", t=self._t))
        if not self._first_of_rank:
            raise skipped[0]
        names = [path.name or str(path) for path in self._paths]
        self.emit(ev.Header(ev.FORMAT, __version__, "", self.config.display.interval, t=self._t))
        self.emit(ev.JobStarted(first_few(names, _MOST_TITLES), saved=True, t=self._t))
        for event in (*events, ev.JobEnded(None, t=self._t)):
            self.emit(event)

    def _events_of(self, path: Path) -> list[ev.Event]:
        self._progress(path, 0)
        with file_kinds.expecting(path, "a torch.profiler trace", file_kinds.TRACE):
            trace = read_trace(path, lambda share: self._progress(path, share))
        require_work(trace, path)
        with without_garbage_collection():
            rank, host = trace.rank or 0, Host(trace)
            found, loop = timelines(trace, host, TRACE_ROWS), Loop(trace, host)
        events: list[ev.Event] = []
        for place, (gpu, timeline) in enumerate(sorted(found.items())):
            dev = ev.CPU if gpu is None else f"{rank}.{place}"
            if gpu is None:
                events += self._cpu_events(trace, path)
            else:
                events += traced_device(trace, gpu, dev, self.config, self._gpu_name, self._t)
            events += self._loop_events(dev, loop, timeline, rank, trace.world)
        names = {event.name or "an unnamed GPU" for event in events if isinstance(event, ev.Device)}
        first, first_names = self._first_of_rank.setdefault(rank, (path, names))
        if names != first_names:
            both = f"{first} ran on {min(first_names)}, and {path} on {min(names)}"
            raise UsageError(f"{both}, so they are not one job. Give one job's traces at a time.")
        if first != path:
            events.append(ev.JobNote("Several traces are of the same rank, and are added up.", t=self._t))
        return events

    def _loop_events(self, dev: str, loop: Loop, timeline: Timeline, rank: int, world: int) -> Iterator[ev.Event]:
        steps, activity = loop.steps(timeline.blame), timeline.activity
        for step in steps:
            yield ev.Steps(dev, 1, step.seconds, step.parts, step.stage, loop.marker, rank=rank, world=world, t=self._t)
        # The trace's work need not be that of a whole number of steps.
        steady = [step for step in steps if step.stage == "steady"]
        if work := sum(step.work_seconds for step in steady):
            loop_seconds = sum(step.seconds for step in steady) * timeline.blame.work_seconds(*_RECORDED) / work
            activity = msgspec.structs.replace(activity, loop_seconds=loop_seconds)
        samples, lines = loop.lines()
        if lines:
            yield ev.Lines(dev, samples, lines, steady=True, rank=rank, t=self._t)
        yield ev.Window(dev, activity, rank, world, steps=len(steps), t=self._t)

    def _cpu_events(self, trace: Trace, path: Path) -> list[ev.Event]:
        if self._gpu_name:
            fix = "Leave --gpu out, or record with ProfilerActivity.CUDA."
            raise UsageError(f"{path} has no GPU kernels, so its times are a CPU's. {fix}")
        events: list[ev.Event] = [self._cpu or ev.Device(ev.CPU, 0, "cpu", "CPU", t=self._t)]
        if trace.gpus or trace.launches:
            note = "The trace has no GPU kernels. If the job used a GPU, these are only the times to launch its work"
            events.append(ev.JobNote(f"{note}: record with ProfilerActivity.CUDA.", t=self._t))
        if not self._cpu:
            note = "A trace does not name its CPU, so there is no roof. If it was recorded here, add --device cpu."
            events.append(ev.Roofs(ev.CPU, "measured", note=note, t=self._t))
        return events

    def send(self, command: Command, host: str = "") -> None:
        """There is nothing to command."""

    def close(self) -> None:
        """Nor anything to end."""
