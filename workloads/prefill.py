"""Reading a prompt: every token goes through the weights at once."""

from typing import TYPE_CHECKING

from rooftop.events import Params, Plan, Traits
from rooftop.models.work import Share, Work
from rooftop.workloads.llm.workload import LlmWorkload
from rooftop.workloads.runtime.spec import Step

if TYPE_CHECKING:
    from rooftop.workloads.runtime.context import Context


class Prefill(LlmWorkload):
    name = "prefill"
    summary = "an LLM reading a prompt: compute-bound"
    exact_flops = True
    gpu_context, cpu_context = 2048, 128

    def traits(self, params: Params) -> Traits:
        return Traits(has_mfu=True)

    def work(self, share: Share, batch: int, context: int) -> Work:
        return share.prefill(batch, context)

    def prepare(self, plan: Plan, context: "Context") -> Step:
        import torch

        from rooftop.workloads.llm.network import random_network
        from rooftop.workloads.runtime.tensors import count_not_finite

        batch, length = int(plan.params["batch"]), int(plan.params["context"])
        network, _ = random_network(plan, context)
        cache, rotation = network.random_cache(batch, length), network.rotation(length)
        tokens = torch.randint(network.shape.vocab, (batch, length), device=context.device)
        latest = [tokens]

        @torch.no_grad()
        def step() -> None:
            latest[0] = network.logits(network.causal(tokens, rotation, cache)[:, -1])

        return Step(step, lambda: count_not_finite(latest[0][0]), graph="always", notes=network.kernels.notes)
