"""Events about runs of a workload."""

from typing import Literal

from rooftop.events.base import Amount, Count, Event, Outcome, Params, Positive, Value

Cause = Literal["setup", "memory", "hang", "peer", "crash", "wrong"]  # of a worker's failure
Setup = Literal["torch", "ranks"]
MOST_BAD_WORDS = 8  # that are told at a time


class Shape(Value, frozen=True):
    """A Llama-style model. With experts, `ffn` is the width of one."""

    width: int
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    ffn: int
    vocab: int
    experts: int = 1
    active_experts: int = 1
    tied_head: bool = False

    @property
    def expert_groups(self) -> int:
        """Experts run in groups of those that one token uses. A dense model is one group."""
        return self.experts // self.active_experts


class Cost(Value, frozen=True):
    """What one step takes, on one device."""

    flops: Amount = 0
    bytes: Amount = 0
    dtype: str = "fp32"  # whose peak is the roof
    tokens: Amount = 0
    link: Literal["peer", "host"] | None = None  # set when the link is the work
    link_bytes: Amount = 0
    memory_needed: Amount = 0
    weight_bytes: Amount = 0
    kv_bytes: Amount = 0


class Traits(Value, frozen=True):
    """What a workload says of its own figures."""

    has_mfu: bool = False  # it is judged by its share of the peak, and not by its bandwidth
    measures_compute_roof: bool = False
    measures_memory_roof: bool = False


class Plan(Value, frozen=True):
    """A workload with every parameter settled."""

    workload: str
    label: str
    params: Params
    cost: Cost
    given: dict[str, str] = {}  # what the user set; the rest are defaults
    shape: Shape | None = None
    checkpoint: Literal["folder", "hub"] | None = None  # where real weights come from
    declared_traits: Traits | None = None
    notes: tuple[str, ...] = ()  # how it differs from what was asked for

    @property
    def traits(self) -> Traits:
        if self.declared_traits is not None:
            return self.declared_traits
        # A plan that an earlier release recorded, or sends from another host, declares none.
        return Traits(
            has_mfu=self.workload in ("prefill", "train"),
            measures_compute_roof=self.workload == "matmul" and self.params.get("fill") == "randn",
            measures_memory_roof=self.workload == "memory",
        )


class RunStarted(Event, frozen=True):
    run: str
    workload: str
    devs: tuple[str, ...]
    seconds: Amount
    plan: Plan | None = None  # None when the run is refused
    tag: str = ""
    group_size: Count = 0  # devices are grouped in this many, in order


class TourBegan(Event, frozen=True):
    """This holds what decided the tour's experiments, so that a replay can tell which chapter each run is for."""

    dev: str
    peers: Count  # the devices that can work together, this one included
    free_bytes: Amount | None = None
    real_model: str | None = None


class TourEnded(Event, frozen=True):
    """Later runs are no part of the tour."""


class Retuned(Event, frozen=True):
    run: str
    plan: Plan


class Stage(Event, frozen=True):
    run: str
    dev: str
    text: str
    share: Amount | None = None
    trial: bool = False  # unproven kernels are running; if the worker dies now, the run goes on without them
    setup: Setup | None = None  # what is being set up; if the worker dies or hangs now, the hardware is not to blame


class Heartbeat(Event, frozen=True):
    """A worker is getting on with something long. Only its supervisor hears this."""

    run: str
    dev: str


class Ready(Event, frozen=True):
    """From here on, this device's progress belongs to this plan."""

    run: str
    dev: str
    plan: Plan
    cached: bool = False  # the data may sit in the device's cache
    notes: tuple[str, ...] = ()
    kernels: str | None = None


class Noted(Event, frozen=True):
    run: str
    dev: str
    text: str


class Progress(Event, frozen=True, gc=False):
    run: str
    dev: str
    steps: Count
    seconds: Positive  # the device's own time
    flops: Amount = 0
    bytes: Amount = 0
    link_bytes: Amount = 0
    communication_seconds: Amount = 0  # the part of `seconds` in a split model's collectives
    waiting_seconds: Amount = 0  # the part in which the device had no work, because the host had not sent any


class TextChange(Value, frozen=True):
    """The first sequence's new tokens and their text: so many of those already told stay, and these follow."""

    tokens_kept: Count = 0
    token_ids: tuple[Count, ...] = ()
    characters_kept: Count = 0
    text: str = ""
    cursor: Count = 0  # how far into the text it is now, since at the end it starts again


class Generated(Event, frozen=True):
    run: str
    dev: str
    change: TextChange


class BadWord(Value, frozen=True):
    """Four bytes of memory that did not keep what was written."""

    address: Count  # a virtual one, since CUDA shows no other
    flipped_bits: Count


class Verified(Event, frozen=True):
    run: str
    dev: str
    compared: Count
    wrong: Count
    bad_words: tuple[BadWord, ...] = ()


class PeerCopied(Event, frozen=True):
    """One timed copy from a GPU to another."""

    run: str
    source: str
    target: str
    bytes: Amount
    seconds: Positive
    intact: bool = True


class WorkerEnded(Event, frozen=True):
    run: str
    dev: str
    status: Outcome
    reason: str | None = None
    cause: Cause | None = None
    remedy: str | None = None  # where the software or the host is at fault

    @property
    def says_nothing_of_hardware(self) -> bool:
        """It was ended by the software, the host or another rank."""
        return self.status == "skipped" or self.cause in ("setup", "memory", "peer")


class RunEnded(Event, frozen=True):
    run: str
    status: Outcome
    reason: str | None = None
    usage: bool = False  # refused for a bad parameter
    stopped: bool = False  # ended by a command, before its time
