"""What decode, prefill and train share: the choice of a model, and its weights."""

import dataclasses
from collections.abc import Mapping
from typing import ClassVar

from rooftop.common import text
from rooftop.common.errors import UsageError
from rooftop.config import Config
from rooftop.events import Cost, Params, Plan, Shape
from rooftop.models import finding, simplified
from rooftop.models.reading import Description
from rooftop.models.work import Share, Work
from rooftop.workloads.llm.sharding import shard_of
from rooftop.workloads.runtime.spec import ELEMENT_BYTES, Param, Target, Workload, choice, count, powers

MOST_BATCH, MOST_TP = 2**16, 1024
MODEL = Param("model", "a preset, a config.json, a model's folder or a hub id", str.strip, stops=("llama-3-8b",))
BATCH = count("batch", "sequences processed at once", powers(1, 4096), MOST_BATCH)
CONTEXT = count("context", "tokens in each sequence", powers(16, 131072), 2**24)
DTYPE = choice("dtype", "precision of activations, cache and full weights", ("fp32", "fp16", "bf16"))
WEIGHTS = choice("weights", "how the weights are stored", ("full", "int8", "int4"))

_GPU_MODELS = ("llama-3-8b", "llama-3-3b", "llama-3-1b", "small-600m", "small-300m", "tiny-30m")


class LlmWorkload(Workload):
    params: ClassVar[tuple[Param, ...]] = (BATCH, CONTEXT, MODEL, WEIGHTS, DTYPE)
    generates: ClassVar[bool] = False  # users wait for its tokens, one a step
    gpu_context: ClassVar[int]
    cpu_context: ClassVar[int]
    cpu_models: ClassVar[tuple[str, ...]] = ("smollm2-360m", "smollm2-135m", "tiny-30m")

    def fetch(self, given: Mapping[str, str], config: Config) -> None:
        if (typed := self.chosen(given, config).get("model")) is not None:
            finding.fetch(finding.settled_name(str(typed), config), config)

    def parse(self, given: Mapping[str, object]) -> Params:
        if WEIGHTS in self.params and (weights := str(given.get("weights")).strip().lower()) in ("fp8", "fp4"):
            raise UsageError(f"No kernel here runs {weights} weights. Give int8 or int4, or use rooftop predict.")
        return super().parse(given)

    def work(self, share: Share, batch: int, context: int) -> Work:
        raise NotImplementedError

    def cost(self, params: Params, shape: Shape | None) -> Cost:
        """Counts the largest part of a split model."""
        assert shape
        dtype, tp, costs = str(params["dtype"]), int(params.get("tp", 1)), []
        for part in {shard_of(shape, rank, tp).shape_in(shape) for rank in range(tp)}:
            share = simplified.share_of(part, str(params.get("weights", "full")), ELEMENT_BYTES[dtype], shape.vocab)
            work = self.work(share, int(params["batch"]), int(params["context"]))
            costs.append(
                Cost(
                    work.flops,
                    work.bytes,
                    dtype,
                    work.tokens,
                    memory_needed=work.memory_needed,
                    weight_bytes=share.weight_bytes,
                    kv_bytes=work.kv_bytes,
                )
            )
        return max(costs, key=lambda cost: cost.memory_needed)

    def settle(self, given: Params, target: Target, config: Config) -> Params:
        context = self.cpu_context if target.is_cpu else self.gpu_context
        params: Params = {"model": "", "batch": 1, "context": context, "dtype": target.usual_dtype}
        params |= {"weights": "full"} if WEIGHTS in self.params else {}
        params |= given
        target.require(str(params["dtype"]))
        if "model" in given:
            return params | {"model": finding.settled_name(str(given["model"]), config)}
        for model in self.cpu_models if target.is_cpu else _GPU_MODELS:
            params["model"] = model
            if self.memory_needed(params, self.shape(params, config), target) <= target.room:
                break
        return params

    def description(self, params: Params, config: Config) -> Description:
        found = finding.description_of(str(params["model"]), config)
        return found.with_active_experts(int(params["experts"])) if "experts" in params else found

    def shape(self, params: Params, config: Config) -> Shape:
        shape = simplified.shape_of(self.description(params, config))
        if "experts" in params and shape.experts % shape.active_experts:
            raise UsageError(f"This model has {shape.experts} experts. Give a number that divides {shape.experts}.")
        return shape

    def notes(self, params: Params, config: Config) -> tuple[str, ...]:
        return simplified.notes_on(self.description(params, config), int(params["context"]))

    def knobs(self, config: Config) -> list[Param]:
        by_size = sorted(config.models, key=lambda name: config.models[name].layers * config.models[name].width ** 2)
        return [
            dataclasses.replace(param, stops=by_size) if param is MODEL else param for param in super().knobs(config)
        ]

    def label(self, params: Params) -> str:
        weights = params.get("weights", "full")
        return f"{self.name} at batch {params['batch']:,}" + ("" if weights == "full" else f" in {weights}")

    def shrink(self, plan: Plan) -> str:
        cost = plan.cost
        parts = f"The weights take {text.size(cost.weight_bytes)}"
        parts += f" and the KV cache {text.size(cost.kv_bytes)}" if cost.kv_bytes else ""
        narrower = ", weights=int4" if plan.params.get("weights") in ("full", "int8") else ""
        return f"{parts}: try a smaller model{narrower}, or less batch or context."
