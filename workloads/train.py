"""A training step: forward, backward and AdamW, data-parallel on several GPUs."""

from typing import TYPE_CHECKING

from rooftop.events import Params, Plan, Traits
from rooftop.models.work import Share, Work
from rooftop.workloads.llm.workload import BATCH, CONTEXT, DTYPE, MODEL, LlmWorkload
from rooftop.workloads.runtime.spec import Step

if TYPE_CHECKING:
    from rooftop.workloads.runtime.context import Context


class Train(LlmWorkload):
    name = "train"
    summary = "forward, backward and optimiser, with MFU"
    params = (BATCH, CONTEXT, MODEL, DTYPE)
    gpu_context, cpu_context = 4096, 256
    cpu_models = ("tiny-30m",)

    def is_collective(self, params: Params) -> bool:
        return True

    def traits(self, params: Params) -> Traits:
        return Traits(has_mfu=True)

    def work(self, share: Share, batch: int, context: int) -> Work:
        return share.train(batch, context)

    def prepare(self, plan: Plan, context: "Context") -> Step:
        import torch

        from rooftop.workloads.llm.network import random_network
        from rooftop.workloads.llm.training import Trainer
        from rooftop.workloads.runtime.tensors import count_not_finite

        network, parameters = random_network(plan, context, trainable=True)
        trainer = context.keep_beside("trainer", lambda: Trainer(network, parameters, context.world))
        tokens = torch.empty(int(plan.params["batch"]), int(plan.params["context"]) + 1, dtype=torch.long)
        tokens = tokens.to(context.device)
        return Step(lambda: trainer.step(tokens.random_(network.shape.vocab)), lambda: count_not_finite(trainer.loss))
