"""Copies between pinned host memory and the GPU."""

from typing import TYPE_CHECKING

from rooftop.common.errors import Declined
from rooftop.config import Config
from rooftop.events import Cost, Params, Plan, Shape
from rooftop.workloads.runtime.spec import Step, Target, Workload, choice, payload, powers

if TYPE_CHECKING:
    from rooftop.workloads.runtime.context import Context


class Transfer(Workload):
    name = "transfer"
    summary = "host to GPU and back, against PCIe"
    params = (
        choice("direction", "which way to copy", ("both", "to-device", "to-host")),
        payload("the size of each copy", powers(2**12, 2**32, 4)),
    )

    def settle(self, given: Params, target: Target, config: Config) -> Params:
        if target.is_cpu:
            raise Declined("transfer needs a GPU: a CPU has no link to its host. Try memory.")
        return {"direction": "both", "bytes": 2**26, **given}

    def cost(self, params: Params, shape: Shape | None) -> Cost:
        size = int(params["bytes"])
        copies = 2 if params["direction"] == "both" else 1
        return Cost(link="host", link_bytes=size * copies, memory_needed=size)

    def label(self, params: Params) -> str:
        return f"transfer {params['direction']}"

    def prepare(self, plan: Plan, context: "Context") -> Step:
        import torch

        from rooftop.workloads.runtime.tensors import normal

        direction = plan.params["direction"]
        on_device = normal((int(plan.params["bytes"]) // 4,), torch.float32, context.device)
        on_host = torch.empty(on_device.shape, pin_memory=True).copy_(on_device)
        original = on_host.clone()

        def step() -> None:
            if direction != "to-host":
                on_device.copy_(on_host, non_blocking=True)
            if direction != "to-device":
                on_host.copy_(on_device, non_blocking=True)

        def verify() -> tuple[int, int]:
            arrived = on_device.cpu() if direction == "to-device" else on_host
            return original.numel(), int(torch.count_nonzero(arrived != original))

        return Step(step, verify, graph="if short")
