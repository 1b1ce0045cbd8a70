"""Events about a profiled job, or a saved trace of one."""

from typing import Literal

from rooftop.events.base import Amount, Count, Event, Value

Family = Literal[
    "matmul", "attention", "convolution", "collective", "copy", "transfer",
    "elementwise", "norm", "reduction", "indexing", "optimizer", "fused", "unknown",
]  # fmt: skip
# Their FLOPs are exact. Every other family does a few FLOPs an element, and is counted as doing one.
EXACT_FLOPS: tuple[Family, ...] = ("matmul", "attention", "convolution")
# Why an operator has a time, but no FLOPs or bytes.
Uncounted = Literal["graph", "before", "cut", "no_operator", "no_shapes", "details", "compiled", "custom"]
Shapes = tuple[tuple[Count, ...], ...]
# What a step is counted by: an optimiser's step, a backward pass, a model's call, a graph's replay, or ProfilerStep.
Marker = Literal["optimizer", "backward", "module", "graph", "profiler"]
# Only steady steps give the step's time. A window's steps belong to the loop, but the profiler stretches them.
StepStage = Literal["starting", "compiling", "steady", "window"]
# What a line of the job was in. A `generator` feeds the loop without a DataLoader. `.item()` is a `sync`.
WaitsIn = Literal[
    "loader", "generator", "forward", "backward", "optimizer", "sync", "copy", "collective", "compiler", "other",
]  # fmt: skip
MODEL_PARTS = "forward", "backward", "optimizer"
PatternKind = Literal["loading", "pause", "sync", "unpinned_copy", "loop_optimizer", "foreach_optimizer", "attention"]


class Source(Value, frozen=True):
    """A line in one of the user's own files."""

    file: str
    line: Count
    function: str
    exact: bool = True  # A saved trace's stacks give only the line on which the function begins.


class Pattern(Value, frozen=True):
    """Totals over the times that one of the usual faults was seen on one line."""

    kind: PatternKind
    detail: str  # the optimiser's class, the operator that waits, or "workers" for a DataLoader that has some
    calls: Count
    work_seconds: Amount = 0  # the device's work that it asked for
    idle_seconds: Amount = 0  # the time for which it left the device idle
    matmul_seconds: Amount = 0  # the part of its work that no fix would remove
    source: Source | None = None


class Parts(Value, frozen=True, omit_defaults=False):
    """Seconds that add up to a step, or to several."""

    data: Amount = 0
    forward: Amount = 0
    backward: Amount = 0
    optimizer: Amount = 0
    other: Amount = 0


class KernelTime(Value, frozen=True, array_like=True):
    name: str
    calls: Count
    seconds: Amount


class OperatorTime(Value, frozen=True):
    """Totals over the calls of one operator with one set of shapes."""

    name: str
    family: Family
    calls: Count
    seconds: Amount
    shapes: Shapes | None = None
    dtype: str | None = None
    flops: Amount | None = None
    bytes: Amount | None = None
    uncounted: Uncounted | None = None
    launched_by: str | None = None  # the operator around a kernel that is listed by its own name
    kernels: tuple[KernelTime, ...] = ()
    source: Source | None = None  # the line that asked for most of its time
    misaligned_size: Count | None = None  # a size that keeps a matmul from the fastest kernels


class Activity(Value, frozen=True):
    """What one device did over a stretch of time. Streams overlap, so each time here is a union."""

    seconds: Amount = 0
    busy_seconds: Amount = 0
    work_seconds: Amount = 0  # busy with anything but collectives
    communication_seconds: Amount = 0
    loading_seconds: Amount = 0  # idle while the job was in its DataLoader
    paused_seconds: Amount = 0  # idle for other reasons, in gaps too long to be the launch of an operator
    operators: tuple[OperatorTime, ...] = ()
    patterns: tuple[Pattern, ...] = ()
    traced_idle_seconds: Amount = 0  # idle outside the DataLoader, as the profiler stretched it, and the patterns too
    unseen_seconds: Amount = 0  # neither busy nor idle: the GPU ran work that the trace lacks
    loop_seconds: Amount = 0  # in a saved trace with steps: how long the steady loop takes to do this much work


class Window(Event, frozen=True):
    """One sample of a running job, or the whole of a saved trace."""

    dev: str
    activity: Activity
    rank: Count = 0
    world: Count = 1
    period: Amount = 0  # in recordings of 0.1, which have no steps: the seconds that the sample stands for
    steps: Count = 0  # the whole steps that it holds
    size: Count = 0  # as in `Steps`
    # In a running job on a CPU: those steps' forward, backward and optimiser parts, and the waits within them.
    model_seconds: Amount = 0
    asleep_seconds: Amount = 0
    queued_seconds: Amount = 0


class Steps(Event, frozen=True):
    """Steps that one process has finished. `seconds` and `parts` are totals over them."""

    dev: str
    count: Count
    seconds: Amount
    parts: Parts | None = None  # None if they were not timed in these steps
    stage: StepStage = "steady"
    marker: Marker = "optimizer"
    size: Count = 0  # tells a model's calls apart by the size of their input, such as prefill from decode
    rank: Count = 0
    world: Count = 1
    peak_memory_bytes: Count | None = None
    at_exit: bool = False  # they were told of only as the process left, which may be long after they ended


class LineSamples(Value, frozen=True):
    source: Source  # the innermost of the user's lines on the stack
    samples: Count
    waits_in: WaitsIn = "other"
    code: str = ""
    called_from: Source | None = None  # for a line that loads data, the loop's line that asked for it


class Lines(Event, frozen=True):
    """Where one process was, each time that its stack was sampled."""

    dev: str
    samples: Count  # with those that held none of the user's lines
    lines: tuple[LineSamples, ...] = ()
    steady: bool = False  # they were taken after the loop's first steady step
    rank: Count = 0


class JobStarted(Event, frozen=True):
    title: str  # its command, or the names of the trace files
    saved: bool = False  # the windows are whole traces, and not samples
    attached: bool = False  # it was already running, so it has only lines


class Baseline(Event, frozen=True):
    """An earlier profile, with which this one is compared. Its amounts are those of one step."""

    title: str
    device: str = ""
    seconds: Amount | None = None  # None if it has no steps
    error_seconds: Amount | None = None
    parts: Parts | None = None
    flops: Amount | None = None
    tflops: Amount | None = None
    intensity: Amount | None = None
    dtype: str = "fp32"
    operator_seconds: dict[str, Amount] = {}
    other_programs_share: Amount | None = None


class JobNote(Event, frozen=True):
    """What could not be sampled, and why."""

    text: str
    provisional: bool = False  # it holds only until the first step


class CpuUse(Event, frozen=True):
    """These are shares of the job's cores, since its steady loop began."""

    others: Amount  # what other programs took
    spare: Amount


class JobEnded(Event, frozen=True):
    status: int | None  # as a shell reports it; None if the job was left running


class RunProfiled(Event, frozen=True):
    """The operators of a user's own workload, from some steps after the timed ones."""

    run: str
    dev: str
    activity: Activity
