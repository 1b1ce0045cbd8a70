"""Each kernel of an implementation against plain fp32 arithmetic, at a model's real sizes."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from rooftop.workloads.kernels.interface import Heads, Kernels, Position
from rooftop.workloads.kernels.matrix import Matrix, random_matrix
from rooftop.workloads.runtime.tensors import normal

_ELEMENTS_AT_ONCE = 2**22
_MOST_CACHE_ELEMENTS = 2**24


class Sizes(NamedTuple):
    width: int
    heads: Heads
    ffn: int
    vocab: int  # 0 leaves out the output head
    rows: int
    context: int  # 0 leaves out the attention


class Deviation(NamedTuple):
    kernel: str
    error: float  # the largest, as a share of the typical value; NaN if a value was not written
    allowed: float

    @property
    def is_wrong(self) -> bool:
        return not self.error <= self.allowed


def _typical(values: Tensor) -> Tensor:
    return values.square().mean().sqrt()


def _error(found: Tensor, expected: Tensor, magnified: Tensor | float = 0) -> float:
    """A large value is rounded more coarsely, so each error is set against its own value as well."""
    return float(((found.float() - expected).abs() / (_typical(expected) + expected.abs() + magnified)).max())


def _gated_error(found: Tensor, gate: Tensor, up: Tensor) -> float:
    """Each factor magnifies the other's rounding, so a large gate leaves a large error even where `up` is near 0."""
    opened = functional.silu(gate)
    return _error(found, opened * up, opened.abs() * _typical(up) + gate.sigmoid() * up.abs() * _typical(gate))


def _product(x: Tensor, matrix: Matrix) -> Tensor:
    rows = max(1, _ELEMENTS_AT_ONCE * (16 if x.is_cuda else 1) // matrix.inputs)
    parts = (matrix.rows(first, first + rows).dequantised(torch.float32) for first in range(0, matrix.outputs, rows))
    product = torch.cat([x @ part.t() for part in parts], 1)
    return product if matrix.bias is None else product + matrix.bias.float()


def _norm(x: Tensor, gain: Tensor, epsilon: float) -> Tensor:
    x = x.float()
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + epsilon) * gain.float()


def _products(kernels: Kernels[Any], sizes: Sizes, extras: bool) -> Iterator[tuple[str, float]]:
    dtype, device, heads = kernels.dtype, kernels.device, sizes.heads

    def matrix(outputs: int, inputs: int) -> Matrix:
        bias = normal((outputs,), dtype, device) if extras else None
        return dataclasses.replace(random_matrix(outputs, inputs, kernels.weights, dtype, device), bias=bias)

    x, gain = normal((sizes.rows, sizes.width), dtype, device, std=3), normal((sizes.width,), dtype, device)
    tokens, normalised = torch.arange(sizes.rows, device=device), _norm(x, gain, kernels.epsilon)
    for name, outputs in (("QKV product", (heads.queries + 2 * heads.kv) * heads.size), ("output head", sizes.vocab)):
        if not outputs:
            continue
        weights = matrix(outputs, sizes.width)
        found = kernels.norm_product(kernels.embed(tokens, x), gain, kernels.store(weights))
        yield name, _error(found, _product(normalised, weights))

    weights = matrix(2 * sizes.ffn, sizes.width)
    gate, up = _product(normalised, weights).chunk(2, 1)
    found = kernels.gated_product(kernels.embed(tokens, x), gain, kernels.store(weights, gated=True))
    yield "gated product", _gated_error(found[:, : sizes.ffn], gate, up)

    for name, inputs in (("attention's output product", heads.queries * heads.size), ("down product", sizes.ffn)):
        weights, hidden = matrix(sizes.width, inputs), normal((sizes.rows, inputs), dtype, device, std=3)
        stored, product = kernels.store(weights), _product(hidden.float(), weights)
        for keep in (True, False):
            found = kernels.add_product(kernels.embed(tokens, x), kernels.as_input(hidden), stored, keep)
            yield name, _error(found[:, : sizes.width], product + x.float() if keep else product)


def _attention(kernels: Kernels[Any], sizes: Sizes, extras: bool) -> Iterator[tuple[str, float]]:
    """Checks the code that the whole batch gets, on as many of its sequences as a small cache holds."""
    dtype, device, heads, context = kernels.dtype, kernels.device, sizes.heads, sizes.context
    if not context:
        return
    rows = min(sizes.rows, max(2, _MOST_CACHE_ELEMENTS // (context * 2 * heads.kv * heads.size)))
    angles = normal((context, heads.size // 2), torch.float32, device)
    table = torch.stack([angles.cos(), angles.sin()], 1)
    gains = normal((2, heads.size), dtype, device) if extras else None
    for now in sorted({0, context * 2 // 3, context - 1}):
        qkv = normal((rows, heads.queries + 2 * heads.kv, heads.size), dtype, device)
        cache = normal((rows, 2 * heads.kv, context, heads.size), dtype, device)
        queries, key, value = qkv.float().split([heads.queries, heads.kv, heads.kv], 1)
        if gains is not None:
            queries, key = _norm(queries, gains[0], kernels.epsilon), _norm(key, gains[1], kernels.epsilon)
        cos, sin = table[now].repeat(1, 2)
        half = heads.size // 2
        queries, key = (x * cos + torch.cat([-x[..., half:], x[..., :half]], -1) * sin for x in (queries, key))
        expected_cache = cache.to(torch.float32, copy=True)
        expected_cache[:, :, now] = torch.cat([key, value], 1)
        keys, values = expected_cache[:, :, : now + 1].chunk(2, 1)
        scores = queries.unflatten(1, (heads.kv, -1)) @ keys.mT / heads.size**0.5
        expected = (scores.softmax(-1) @ values).flatten(1)

        position = Position(torch.full((1,), now, device=device), table, always_last=False)
        found = kernels.attention(sizes.rows, heads, position)(qkv.flatten(1), cache, gains)
        yield "attention", _error(found.reshape(rows, -1), expected)
        yield "cache write", _error(cache, expected_cache)


@torch.no_grad()
def deviations(kernels: Kernels[Any], sizes: Sizes, extras: bool = False) -> Iterator[Deviation]:
    """`extras` adds biases, and the norm of queries and keys."""
    exact = kernels.dtype == torch.float32
    kernels.poison_outputs = True
    try:
        for name, error in _products(kernels, sizes, extras):
            yield Deviation(name, error, 1e-4 if exact and kernels.weights == "full" else 0.1)
        for name, error in _attention(kernels, sizes, extras):
            yield Deviation(name, error, 1e-4 if exact else 0.1)
    finally:
        kernels.poison_outputs = False
