"""Predictions for decode, prefill and train. They count the model as it is, whatever rooftop's network can run."""

import bisect
import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

from rooftop.common import text
from rooftop.common.errors import UsageError
from rooftop.common.text import plural
from rooftop.config import Config
from rooftop.events import Params
from rooftop.models import finding, quantisation
from rooftop.models.attention import LatentAttention
from rooftop.models.doubts import Doubt
from rooftop.models.layers import Model
from rooftop.models.quantisation import Storage
from rooftop.models.reading import Description
from rooftop.models.work import Share, Work
from rooftop.predict.chips import USUAL_NODE, Hardware, set_up
from rooftop.predict.deployment import Deployment
from rooftop.predict.result import FullMemory, ModelSummary, Prediction, Typical
from rooftop.views.results import RoofResult
from rooftop.workloads.llm.workload import MOST_BATCH, MOST_TP, WEIGHTS, LlmWorkload
from rooftop.workloads.runtime.spec import ELEMENT_BYTES, choice, count, parse_params

TP = count("tp", "GPUs that share the model, by tensor parallelism", (), MOST_TP)
PARAMS = (
    TP,
    choice("weights", "how the weights are stored", ("checkpoint", "full", *quantisation.NAMED)),
    choice("cache", "how the KV cache is stored", ("full", "fp8")),
)
ASSUMES_MORE_MEMORY = "Where it does not fit, the speeds assume that it does."
_USUAL_CONTEXT = 8192  # to set beside a short default
_MIXED_PRECISION_COPIES = 4  # in 16-bit sizes: an fp32 copy of the weights adds two, and each fp32 moment one
_QUANTISED_NAME = re.compile(r"(?<![a-z0-9])((nv|mx)?fp[48]|int[48]|[48]bit|awq|gptq|gguf)(?![a-z0-9])", re.IGNORECASE)


def parsed(workload: LlmWorkload, given: Mapping[str, object]) -> Params:
    known = [*workload.params, *PARAMS] if WEIGHTS in workload.params else [*workload.params, TP]
    return parse_params(workload.name, known, given)


def _settled(workload: LlmWorkload, given: dict[str, str], hardware: Hardware, config: Config) -> tuple[Params, Params]:
    """What the user chose, and the workload's own parameters with their defaults."""
    chosen = parsed(workload, {**config.workloads.get(workload.name, {}), **given})
    for_a_run = {name: value for name, value in chosen.items() if name not in {param.name for param in PARAMS}}
    return chosen, workload.settle(for_a_run, hardware.target(), config)


def doubts_by_name(name: str) -> list[Doubt]:
    """Some checkpoints say only in their name that they are quantised."""
    if not (named := _QUANTISED_NAME.search(name)):
        return []
    return [
        Doubt("format", f"The model's name says {named[0]}, but its config does not. Give its format with -s weights=.")
    ]


def _withheld(answer: Prediction, doubts: list[Doubt]) -> Prediction:
    """Keeps only the figures that no doubt bears on. Every speed, and whether it fits, needs them all."""
    scopes, kept = {doubt.scope for doubt in doubts}, ["workload", "params", "gpu", "gpu_count", "memory_total_bytes"]
    if "layers" not in scopes:
        kept.append("kv_cache_bytes")
    if scopes == {"format"}:
        kept += ["model", "flops_per_step", "state_bytes"]
    reasons = [doubt.reason for doubt in doubts]
    figures = {name: getattr(answer, name) for name in kept}
    return Prediction(**figures, withheld=reasons, warnings=[*reasons, *answer.warnings])


def _summary(description: Description, storage: Storage) -> ModelSummary:
    model = description.model
    mixers = [layer.attention.kind for layer in model.layers if layer.attention]
    mlps = [layer.mlp.kind for layer in model.layers if layer.mlp]
    return ModelSummary(
        parameters=model.parameters,
        active_parameters=model.active_parameters,
        layers=len(model.layers),
        blocks=dict(Counter(mixers + mlps)),
        weight_formats=storage.names,
        left_out=list(description.left_out),
    )


def _first_batch(holds: Callable[[int], bool]) -> int | None:
    """The least for which something holds that goes on holding above it."""
    batches = range(1, MOST_BATCH + 1)
    return batches[bisect.bisect_left(batches, True, key=holds)] if holds(MOST_BATCH) else None


class _Split(NamedTuple):
    """Groups of `tp` GPUs, which divide the layers or the sequences among them."""

    tp: int
    groups: int = 1

    @property
    def gpus(self) -> int:
        return self.tp * self.groups


class _Question:
    """One workload of one model on one kind of GPU."""

    def __init__(self, workload: LlmWorkload, params: Params, model: Model, storage: Storage, hardware: Hardware):
        self._workload, self._params, self._hardware = workload, params, hardware
        self._model, self._storage = model, storage
        self.batch, self.context, self.tp = int(params["batch"]), int(params["context"]), int(params.get("tp", 1))
        self._splits = model.splits(MOST_TP)
        if self.tp not in self._splits:
            allowed = ", ".join(map(str, self._splits[:16]))
            raise UsageError(f"This model's heads do not divide evenly among {self.tp} GPUs. tp can be {allowed}.")
        self.deployment = Deployment(self._share(self.tp), hardware, str(params["dtype"]), self.tp)

    def _share(self, tp: int) -> Share:
        element = ELEMENT_BYTES[str(self._params["dtype"])]
        return Share(self._model, self._storage, tp, element, 1 if self._params.get("cache") == "fp8" else element)

    def work(self, batch: int, context: int | None = None) -> Work:
        return self._workload.work(self.deployment.share, batch, context or self.context)

    def _memory_needed(self, tp: int) -> float:
        return self._workload.work(self._share(tp), self.batch, self.context).memory_needed

    def least_split(self, room: float) -> _Split:
        """The least tp that fits, unless there is none, or several nodes would do with half as many GPUs."""
        in_a_node = max(tp for tp in self._splits if tp <= USUAL_NODE)
        nodes = _Split(in_a_node, math.ceil(self._memory_needed(in_a_node) / room))
        rivals = (tp for tp in self._splits if tp < 2 * nodes.gpus)
        return next((_Split(tp) for tp in rivals if self._memory_needed(tp) <= room), nodes)

    def sequences_that_fit(self, room: float, context: int | None = None) -> int:
        none, one = (self.work(batch, context).memory_needed for batch in (0, 1))
        return max(0, math.floor((room - none) / (one - none)))

    def ridge_batch(self) -> int | None:
        """With a long context there is none: the cache grows as fast as the work."""

        def crosses(batch: int) -> bool:
            times = self.deployment.ceiling(self.work(batch))
            return times.compute >= times.memory

        return _first_batch(crosses)

    def full_memory(self) -> FullMemory | None:
        room = self._hardware.room
        batch = self.sequences_that_fit(room) if room else 0
        if not 0 < batch <= MOST_BATCH:
            return None
        seconds = self.deployment.ceiling(self.work(batch)).step
        return FullMemory(batch=batch, tokens_per_s=batch / seconds, tokens_per_s_per_user=1 / seconds)

    def prompt(self, context: int | None = None) -> Work:
        """One user's, with nothing else running."""
        return self.deployment.share.prefill(1, context or self.context)

    def typical(self) -> Typical | None:
        work, deployment = self.work(self.batch), self.deployment
        if not deployment.was_measured:
            return None
        if not self._workload.generates:
            seconds, talking = deployment.kernel_seconds(work), deployment.nccl_seconds(work)
            return Typical(
                seconds_per_step=seconds,
                tflops=work.flops / seconds / 1e12,
                tokens_per_s=work.tokens / seconds,
                communication_seconds=talking or None,
            )
        seconds = deployment.engine_seconds(work)
        return Typical(
            seconds_per_step=seconds,
            tflops=work.flops / seconds / 1e12,
            tokens_per_s=work.tokens / seconds,
            tokens_per_s_per_user=1 / seconds,
            seconds_to_first_token=deployment.kernel_seconds(self.prompt()),
            communication_seconds=deployment.engine_all_reduce_seconds(work) or None,
        )

    def short_context_notes(self) -> list[str]:
        longer = min(_USUAL_CONTEXT, self._model.longest_context or _USUAL_CONTEXT)
        if longer <= self.context:
            return []
        ceiling, room = self.deployment.ceiling, self._hardware.room
        rate = self.batch / ceiling(self.work(self.batch, longer)).step
        effects = f"gives at most {text.number(rate)} tokens/s in total"
        if room:
            sequences = self.sequences_that_fit(room, longer)
            holds = f"has room for {plural(sequences, 'sequence')}"
            effects = f"{holds} and {effects}" if sequences >= self.batch else holds
        return [
            f"The default context of {self.context} tokens flatters these figures: try -s context={longer}. "
            f"At {longer:,}, {set_up(self._hardware.name, self.tp)} {effects}, "
            f"and the first token takes at least {text.duration(ceiling(self.prompt(longer)).step)}."
        ]

    def memory_notes(self, room: float, split: _Split) -> list[str]:
        remedy = f"-s tp={split.tp} fits"
        if split.groups > 1:
            remedy = (
                f"it takes {split.groups:,} groups of tp={split.tp} that divide the layers or the sequences, "
                "whose speed rooftop does not count"
            )
        return [f"{ASSUMES_MORE_MEMORY} On the {self._hardware.name}, {text.size(room)} is usable, and {remedy}."]

    def training_notes(self) -> list[str]:
        dtype = self._params["dtype"]
        if WEIGHTS in self._workload.params or dtype == "fp32":
            return []
        more = text.size(_MIXED_PRECISION_COPIES * self.deployment.share.weight_bytes)
        return [
            f"Gradients and AdamW's moments are counted in {dtype}, and no activation is recomputed. "
            f"Mixed precision, with fp32 moments and an fp32 copy of the weights, needs {more} more on each GPU."
        ]

    def split_notes(self) -> list[str]:
        if self.tp == 1:
            return []
        notes = []
        if (timed := self.deployment.nccl) and timed.ranks != self.tp and self.deployment.was_measured:
            notes.append(f"Typical all-reduces on the {self._hardware.name} are from times among {timed.ranks} GPUs.")
        if self.tp > USUAL_NODE:
            notes.append(f"All {self.tp} GPUs are taken to share one node's links. Across nodes it is slower.")
        if any(isinstance(block, LatentAttention) for block in self._model.blocks) and self.work(1).kv_bytes:
            notes.append("Each GPU holds the whole latent cache. Data-parallel attention would fit more sequences.")
        return notes

    def format_notes(self) -> list[str]:
        dtype, notes = self._params["dtype"], []
        tasks = [task for task in self.work(self.batch).tasks if task.arithmetic]
        for arithmetic, used in {task.arithmetic: self.deployment.dtype_of(task) for task in tasks}.items():
            if used == dtype:
                why = "since it was typed"
                if not self._hardware.peak_is_typed:
                    why = f"since no faster one is known for the {self._hardware.name}"
                notes.append(f"The {arithmetic} products count at the {dtype} peak, {why}.")
            else:
                notes.append(f"The {used} products count at the {used} peak, and the rest at the {dtype} peak.")
        if self._storage.offers_fp8_cache and "cache" not in self._params:
            notes.append(f"The cache is counted in {dtype}. The checkpoint offers a quantised one: give -s cache=fp8.")
        return notes


def predict(workload: LlmWorkload, given: dict[str, str], hardware: Hardware, config: Config) -> Prediction:
    chosen, params = _settled(workload, given, hardware, config)
    finding.fetch(str(params["model"]), config, for_sizing=chosen.get("weights", "checkpoint") == "checkpoint")
    description = workload.description(params, config)
    if "weights" in params and (description.quantisation or description.storage):
        params["weights"] = "checkpoint"
    params |= {param.name: chosen[param.name] for param in PARAMS if param.name in chosen}
    model, storage = description.model, description.stored_as(str(params.get("weights", "full")))

    hardware = hardware.among(int(params.get("tp", 1)))
    question = _Question(workload, params, model, storage, hardware)
    deployment, room, generates = question.deployment, hardware.room, workload.generates
    work = question.work(question.batch)
    times, crossing = deployment.ceiling(work), question.ridge_batch()
    split = question.least_split(room) if room else None
    fits = None if room is None else work.memory_needed <= room

    notes = question.memory_notes(room, split) if room and split and not fits else []
    if generates and "context" not in chosen:
        notes += question.short_context_notes()
    if model.longest_context and question.context > model.longest_context:
        notes.append(f"The model's config allows a context of only {model.longest_context:,} tokens.")
    answer = Prediction(
        workload=workload.name,
        params=params,
        gpu=hardware.name,
        gpu_count=question.tp,
        model=_summary(description, storage),
        flops_per_step=round(work.flops),
        bytes_per_step=round(work.bytes),
        intensity=work.flops / work.bytes,
        bound=times.bound,
        roof=RoofResult.of(deployment.roof(work)),
        seconds_per_step=times.step,
        predicted_tflops=work.flops / times.step / 1e12,
        predicted_tokens_per_s=work.tokens / times.step,
        tokens_per_s_per_user=1 / times.step if generates else None,
        seconds_to_first_token=deployment.ceiling(question.prompt()).step if generates else None,
        communication_seconds=times.communication if question.tp > 1 else None,
        link_gb_per_s=hardware.peer_gb_per_s if question.tp > 1 else None,
        typical=question.typical(),
        weight_bytes=round(deployment.share.weight_bytes),
        kv_cache_bytes=round(work.kv_bytes),
        state_bytes=round(work.state_bytes),
        memory_needed_bytes=round(work.memory_needed),
        memory_total_bytes=round(hardware.memory_bytes) if hardware.memory_bytes else None,
        memory_usable_bytes=round(room) if room else None,
        fits=fits,
        gpus_needed=split.gpus if split else None,
        sequences_that_fit=None if room is None else question.sequences_that_fit(room),
        full_memory=question.full_memory() if generates else None,
        ridge_batch=crossing,
        ridge_batch_fits=question.work(crossing).memory_needed <= room if crossing and room else None,
        warnings=list(description.assumptions),
        notes=[*notes, *question.split_notes(), *question.format_notes(), *question.training_notes()],
    )
    doubts = [*description.doubts, *storage.doubts]
    if "weights" in params and not (storage.formats or storage.doubts or chosen.get("weights") == "full"):
        doubts += doubts_by_name(finding.short_name(str(params["model"])))
    return _withheld(answer, doubts) if doubts else answer
