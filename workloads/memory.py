"""Streaming through buffers far larger than the caches."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from rooftop.config import Config
from rooftop.events import Cost, Params, Plan, Shape, Traits
from rooftop.workloads.runtime.spec import Step, Target, Workload, choice, halve_to_fit, payload, powers

if TYPE_CHECKING:
    import torch

    from rooftop.workloads.runtime.context import Context

# Arrays moved and FLOPs an element, as STREAM counts them.
KERNELS = {"read": (1, 1), "copy": (2, 0), "triad": (3, 2)}


def stream(kernel: str, size: int, device: "torch.device") -> Callable[[], object]:
    import torch

    from rooftop.workloads.runtime.tensors import normal

    a, *others = (normal((size // 4,), torch.float32, device) for _ in range(KERNELS[kernel][0]))
    if kernel == "read":
        return a.sum
    if kernel == "copy":
        return lambda: a.copy_(others[0])
    return lambda: torch.add(others[0], others[1], alpha=0.4, out=a)


class Memory(Workload):
    name = "memory"
    summary = "read, copy or triad: the memory roof"
    exact_flops = exact_bytes = True
    params = (
        choice("kernel", "the operation", list(KERNELS)),
        payload("the size of each array", powers(2**20, 2**34, 4)),
    )

    def settle(self, given: Params, target: Target, config: Config) -> Params:
        wanted = 2**30 if target.cache_bytes <= 2**27 else 2**32
        return {"kernel": "read", "bytes": halve_to_fit(wanted, 3, target), **given}

    def traits(self, params: Params) -> Traits:
        return Traits(measures_memory_roof=True)

    def cost(self, params: Params, shape: Shape | None) -> Cost:
        arrays, flops = KERNELS[str(params["kernel"])]
        size = int(params["bytes"])
        return Cost(flops * size / 4, arrays * size, memory_needed=arrays * size)

    def label(self, params: Params) -> str:
        return f"memory {params['kernel']}"

    def prepare(self, plan: Plan, context: "Context") -> Step:
        return Step(stream(str(plan.params["kernel"]), int(plan.params["bytes"]), context.device), graph="if short")
