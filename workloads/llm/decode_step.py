"""Puts a decode step together: the kernels that proved best, the weights, and the counting of what was done."""

import math
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor

from rooftop.common.errors import Declined
from rooftop.events import Cost, Plan, Shape, TextChange
from rooftop.models.finding import short_name
from rooftop.models.gguf_header import is_gguf
from rooftop.models.simplified import share_of
from rooftop.models.work import groups_used
from rooftop.workloads.kernels import choice
from rooftop.workloads.kernels.interface import Heads, Kernels
from rooftop.workloads.kernels.matrix import random_matrix
from rooftop.workloads.kernels.verification import Sizes
from rooftop.workloads.llm.architecture import Architecture
from rooftop.workloads.llm.checkpoint import Checkpoint, CheckpointWeights
from rooftop.workloads.llm.generation import Decoding, Generation, Transcript, prompt_tokens
from rooftop.workloads.llm.network import Network
from rooftop.workloads.llm.parallel import Exchange
from rooftop.workloads.llm.sharding import Shard, shard_of
from rooftop.workloads.llm.weights import RandomWeights
from rooftop.workloads.runtime.context import Context
from rooftop.workloads.runtime.spec import ELEMENT_BYTES, Amounts, Meter, Step
from rooftop.workloads.runtime.tensors import TORCH_DTYPES, allow_tf32, normal

_TRIAL_ROWS, _TRIAL_CONTEXT = 64, 2048
_GPU_TRIAL_ROWS, _GPU_TRIAL_KEYS = 512, 2**16
_GPU_TRIAL_BYTES = 2**30


class DecodeMeter(Meter):
    """Counts the positions that were really attended to, and the time that the ranks spent talking."""

    def __init__(self, cost_at: Callable[[float], Cost], context: int, exchange: Exchange | None) -> None:
        self._cost_at, self._context, self._exchange = cost_at, context, exchange
        self.generation: tuple[Generation, Transcript] | None = None
        self.gpu_exchange_seconds: float | None = None  # of one step
        self._state: Tensor | None = None

    def snapshot(self) -> tuple[Tensor | None, float]:
        state, talking = None, 0.0
        if self.generation:
            state = self.generation[0].state.to("cpu", non_blocking=True, copy=True)
        if self._exchange:
            talking, self._exchange.host_seconds = self._exchange.host_seconds, 0.0
        return state, talking

    def amounts(self, steps: int, snapshot: tuple[Tensor | None, float]) -> Amounts:
        (state, talking), attended = snapshot, float(self._context)
        if state is not None:
            before = 0 if self._state is None else Generation.positions_attended(self._state)
            attended, self._state = (Generation.positions_attended(state) - before) / steps, state
        if self.gpu_exchange_seconds is not None:
            talking = steps * self.gpu_exchange_seconds
        cost = self._cost_at(attended)
        return Amounts(steps * cost.flops, steps * cost.bytes, communication_seconds=talking)

    def text(self) -> TextChange | None:
        return self.generation[1].change(self._state) if self.generation and self._state is not None else None


def trial_sizes(batch: int, context: int, kv_heads: int, on_gpu: bool) -> tuple[int, int]:
    """Cuts a batch and a context down to sizes that run the same code."""
    if not on_gpu:
        return min(batch, _TRIAL_ROWS), min(context, _TRIAL_CONTEXT)
    # With few sequences, a longer context is split among more programs.
    rows = min(batch, _GPU_TRIAL_ROWS)
    return rows, min(context, max(_TRIAL_CONTEXT, _GPU_TRIAL_KEYS // (rows * kv_heads)))


def _trial(
    plan: Plan, shape: Shape, checkpoint: Checkpoint | None, prompt: list[int], context: Context
) -> choice.Trial:
    """On a few of the model's layers, enough to outgrow the caches, with a vocabulary in proportion."""
    weights, dtype = str(plan.params["weights"]), plan.cost.dtype
    architecture = checkpoint.architecture if checkpoint else Architecture()
    extras = architecture.normalises_heads or bool(
        checkpoint and any(name.endswith(".bias") for name in checkpoint.files)
    )
    on_gpu = context.device.type == "cuda"
    rows, length = trial_sizes(int(plan.params["batch"]), int(plan.params["context"]), shape.kv_heads, on_gpu)
    read = share_of(shape, weights, ELEMENT_BYTES[dtype]).decode(rows, length).bytes
    wanted = _GPU_TRIAL_BYTES if on_gpu else 4 * context.cache_bytes / rows
    layers = min(shape.layers, math.ceil(shape.layers * wanted / read))
    vocab = max(1, shape.vocab * layers // shape.layers // 128) * 128
    experts = groups_used(shape.expert_groups, rows) * shape.active_experts
    small = msgspec.structs.replace(shape, layers=layers, vocab=vocab, experts=experts, tied_head=False)

    def build(kernels: Kernels[Any]) -> Callable[[], Tensor]:
        source = RandomWeights(small, small.vocab, weights, kernels.dtype, context.device)
        return Decoding.at_full_context(
            Network(small, architecture, source, kernels), rows, length, masked=bool(checkpoint)
        ).logits

    heads = Heads(shape.heads, shape.kv_heads, shape.head_size)
    sizes = Sizes(shape.width, heads, shape.ffn * shape.active_experts, shape.vocab, rows, length)
    batch = int(plan.params["batch"])
    groups = groups_used(shape.expert_groups, batch)
    other_batches = {len(prompt) - 1, batch // groups, math.ceil(batch / groups)}
    other_rows = [trial_sizes(each, 1, 1, on_gpu)[0] for each in sorted(other_batches) if each > 0]
    one_network = share_of(small, weights, ELEMENT_BYTES[dtype]).decode(rows, length).memory_needed
    needed = 2 * one_network + 6 * shape.vocab * shape.width
    return choice.Trial(
        weights,
        TORCH_DTYPES[dtype],
        architecture.epsilon,
        sizes,
        extras,
        bool(checkpoint),
        other_rows,
        shape.experts,
        needed,
        build,
    )


def _network(
    plan: Plan, shard: Shard, checkpoint: Checkpoint | None, kernels: Kernels[Any], context: Context
) -> Network:
    """Built once, and kept while batch and context turn."""
    whole = plan.shape
    assert whole
    shape, name = shard.shape_in(whole), short_name(str(plan.params["model"]))

    def build() -> Network:
        if checkpoint is None:
            random = RandomWeights(shape, whole.vocab, kernels.weights, kernels.dtype, context.device)
            return Network(shape, Architecture(), random, kernels, partial(context.stage, f"building {name}"))
        real = CheckpointWeights(checkpoint, whole, shard, kernels.weights, kernels.dtype, context.device)
        doing = f"loading {name}" if kernels.weights == "full" else f"quantising {name}"
        network = Network(shape, checkpoint.architecture, real, kernels, partial(context.stage, doing))
        real.require_all_read()
        return network

    source = checkpoint and checkpoint.folder
    network = context.keep((source, whole, shard, kernels.dtype, kernels.weights, kernels.layout), build)
    network.kernels = kernels
    network.exchange = Exchange(context, shard.vocab.start, whole.vocab) if context.world > 1 else None
    return network


def _cost_function(plan: Plan, kernels: Kernels[Any], context: Context) -> Callable[[float], Cost]:
    """This device's cost, by the positions attended to. On a CPU all the ranks share one device."""
    whole, params = plan.shape, plan.params
    assert whole
    ranks = range(context.world) if context.device.type == "cpu" else [context.rank]
    element, fused = ELEMENT_BYTES[plan.cost.dtype], kernels.name == "tuned"
    shapes = [shard_of(whole, rank, context.world).shape_in(whole) for rank in ranks]
    shares = [share_of(shape, kernels.weights, element, fused=fused) for shape in shapes]

    def cost_at(attended: float) -> Cost:
        parts = [share.decode(int(params["batch"]), attended) for share in shares]
        summed = {key: sum(getattr(part, key) for part in parts) for key in ("flops", "bytes", "kv_bytes")}
        summed["weight_bytes"] = sum(share.weight_bytes for share in shares)
        return msgspec.structs.replace(plan.cost, dtype=kernels.arithmetic or plan.cost.dtype, **summed)

    return cost_at


def _peak_product(kernels: Kernels[Any]) -> Callable[[int], Callable[[], object]]:
    def square_product(size: int) -> Callable[[], object]:
        matrix = kernels.store(random_matrix(size, size, kernels.weights, kernels.dtype, kernels.device))
        x, out = (normal((size, size), kernels.dtype, kernels.device) for _ in range(2))
        return lambda: kernels.add_product(out, x, matrix, keep=False)

    return square_product


def decode_step(plan: Plan, context: Context) -> Step:
    params, whole = plan.params, plan.shape
    assert whole
    model, batch, length = str(params["model"]), int(params["batch"]), int(params["context"])
    if context.world != int(params["tp"]):
        raise Declined(f"This job has {context.world} devices, and tp is {params['tp']}. Make them equal.")
    allow_tf32(False)
    checkpoint, prompt = None, []
    if plan.checkpoint:
        report = partial(context.stage, f"downloading {short_name(model)}")
        checkpoint = Checkpoint(model, plan.checkpoint == "hub", report)
        prompt = prompt_tokens(
            checkpoint.tokenizer, str(params["prompt"]), length, whole.vocab, checkpoint.architecture.usual_context
        )
    shard = shard_of(whole, context.rank, context.world)
    trial = _trial(plan, shard.shape_in(whole), checkpoint, prompt, context)
    kernels, why = choice.choose(str(params["kernels"]), trial, context)
    network = _network(plan, shard, checkpoint, kernels, context)

    cost_at = _cost_function(plan, kernels, context)
    meter, notes = DecodeMeter(cost_at, length, network.exchange), [*kernels.notes, *filter(None, [why])]
    decoding: Decoding
    if checkpoint:
        report = partial(context.stage, "reading the prompt")
        decoding = Generation(network, batch, length, prompt, checkpoint.stop_tokens, report)
        meter.generation = decoding, Transcript(checkpoint.tokenizer, prompt)
    else:
        decoding = Decoding.at_full_context(network, batch, length)
        if "prompt" in params:
            notes.insert(0, "The weights are random, so the prompt is not used. For text, set model to a hub id.")
        elif os.path.isdir(os.path.expanduser(model)):
            notes.insert(0, "The weights are random, since the model's folder has no safetensors file.")
        elif is_gguf(Path(os.path.expanduser(model))):
            notes.insert(0, "The weights are random, in the GGUF file's shape. Only safetensors files are run.")
    if network.exchange and context.device.type == "cuda":
        context.stage("timing the all-reduces")
        residual = kernels.embed(torch.zeros(batch, dtype=torch.long, device=context.device), network.embedding)
        meter.gpu_exchange_seconds = network.exchange.seconds_on_gpu(residual.zero_(), sums=2 * whole.layers)
    meter.snapshot()  # leaves out what preparing took
    return Step(
        decoding.step,
        decoding.verify,
        graph="always",
        cost=cost_at(length),
        notes=tuple(notes),
        meter=meter,
        kernels=kernels.name,
        peak_product=_peak_product(kernels) if kernels.arithmetic else None,
    )
