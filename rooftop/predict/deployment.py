"""A model on some number of one kind of GPU, and how long its work takes there."""

import math
from typing import NamedTuple

from rooftop.models.work import Share, Task, Work
from rooftop.predict.chips import Hardware
from rooftop.roofline import Bound, Roof


class Times(NamedTuple):
    """The least seconds that each part of the hardware needs for a step."""

    compute: float
    memory: float
    communication: float

    @property
    def step(self) -> float:
        """An engine can overlap all three, so only the longest is a bound."""
        return max(self)

    @property
    def bound(self) -> Bound:
        if self.communication > max(self.compute, self.memory):
            return "interconnect"
        return "compute" if self.compute >= self.memory else "memory"


class EngineCosts(NamedTuple):
    """What an engine's step has beyond its work at the measured rates: how many of each, or each one's seconds."""

    kernel: float  # to start, and to fall short of a large kernel's rate
    exchange: float  # An all-reduce takes one for each doubling of the GPUs.
    sequence: float  # to schedule, and to sample its token


# tools/fit_serving.py fits these to real servers, and docs/benchmarks.md gives their error.
ENGINE_SECONDS = EngineCosts(kernel=7.0e-6, exchange=4.3e-6, sequence=6.1e-6)
USUAL_PROMPT = 1024  # tokens, as on those servers


class Deployment:
    def __init__(self, share: Share, hardware: Hardware, dtype: str, tp: int) -> None:
        self.share, self._hardware, self._dtype = share, hardware, dtype
        self._tflops, self._gb_per_s = hardware.peaks(dtype)
        self._rates = hardware.rates(dtype)
        self._tp, self.nccl = tp, hardware.timed(tp)

    def dtype_of(self, task: Task) -> str:
        """Without faster arithmetic for a format, a GPU widens the weights as it reads them."""
        narrow = self._hardware.roofs.get(task.arithmetic or self._dtype)
        return narrow.dtype if narrow and (narrow.tflops or 0) > self._tflops else self._dtype

    def _peak(self, task: Task) -> float:
        return self._hardware.peaks(self.dtype_of(task))[0]

    def roof(self, work: Work) -> Roof:
        """That of the fastest dtype in use, so that no prediction stands above it."""
        return self._hardware.roofs[self.dtype_of(max(work.tasks, key=self._peak))]

    def ceiling(self, work: Work) -> Times:
        compute = sum(task.flops / (self._peak(task) * 1e12) for task in work.tasks)
        on_link = work.all_reduces and self._hardware.least_all_reduce_seconds(work.all_reduces * work.all_reduce_bytes)
        return Times(compute, work.bytes / (self._gb_per_s * 1e9), on_link)

    @property
    def was_measured(self) -> bool:
        """Only then are there typical figures: another chip's kernels and links may behave in any way."""
        return bool(self._rates and (self.nccl or self._tp == 1))

    def _running_seconds(self, work: Work) -> float:
        assert self._rates
        return sum(self._rates.seconds(task.flops, task.bytes, self._peak(task)) for task in work.tasks)

    def nccl_seconds(self, work: Work) -> float:
        return work.all_reduces * self.nccl.seconds(work.all_reduce_bytes) if self.nccl else 0

    def kernel_seconds(self, work: Work) -> float:
        """Real kernels run one after another, each at its own limit, and each takes time to start."""
        assert self._rates
        return self._running_seconds(work) + work.kernels * self._rates.seconds_per_kernel + self.nccl_seconds(work)

    def _engine_all_reduces(self, work: Work) -> tuple[float, float]:
        """Gives their seconds on the link, and their exchanges. Over NVLink, engines start sooner than NCCL does."""
        if not (self.nccl and self._hardware.has_nvlink):
            return self.nccl_seconds(work), 0
        return self.nccl_seconds(work) - work.all_reduces * self.nccl.latency, work.all_reduces * math.log2(self._tp)

    def engine_all_reduce_seconds(self, work: Work) -> float:
        on_link, exchanges = self._engine_all_reduces(work)
        return on_link + exchanges * ENGINE_SECONDS.exchange

    def engine_terms(self, work: Work) -> tuple[float, EngineCosts]:
        """Gives a decode step's seconds at the measured rates, and what it has beyond them.

        New prompts share a server's steps. They are taken to bring one token for each that is generated.
        """
        prompts = work.tokens * self.kernel_seconds(self.share.prefill(1, USUAL_PROMPT)) / USUAL_PROMPT
        on_link, exchanges = self._engine_all_reduces(work)
        return self._running_seconds(work) + prompts + on_link, EngineCosts(work.kernels, exchanges, work.tokens)

    def engine_seconds(self, work: Work) -> float:
        seconds, counts = self.engine_terms(work)
        return seconds + sum(count * each for count, each in zip(counts, ENGINE_SECONDS, strict=True))
