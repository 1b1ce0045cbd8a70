"""A weight matrix in the one form that every implementation starts from, and how it is quantised."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from rooftop.models.quantisation import SMALLEST_GROUP, int4_group, padded
from rooftop.workloads.runtime.tensors import integers, normal

_ELEMENTS_AT_ONCE = 2**20  # in fp32, while quantising on a CPU; a GPU takes 64 times as many


@dataclass(frozen=True)
class Matrix:
    """W as [outputs, inputs].

    int8: W = values × scale, with a scale for each output.
    int4: W = (values − 8) × scale + zero, with values of 0 to 15, and a scale and a zero for each group of inputs.
    Quantised values are padded to whole groups. Scales and zeros are [outputs, groups], in bf16.
    """

    weights: str
    inputs: int
    values: Tensor
    scales: Tensor | None = None
    zeros: Tensor | None = None
    bias: Tensor | None = None

    @property
    def outputs(self) -> int:
        return len(self.values)

    @property
    def group(self) -> int:
        """In int4, how many weights share a scale. In other formats, a size that divides a padded row."""
        return int4_group(self.inputs) if self.zeros is None else self.values.size(1) // self.zeros.size(1)

    def columns(self, part: range) -> "Matrix":
        """With the very same weights, unless the part begins inside the smallest group."""
        if len(part) == self.inputs:
            return self
        values = self.values[:, part.start : part.stop]
        if self.scales is None:
            return replace(self, inputs=len(part), values=values.contiguous())
        values = functional.pad(values, (0, -len(part) % SMALLEST_GROUP)).contiguous()
        if self.zeros is None:
            return replace(self, inputs=len(part), values=values)
        if part.start % SMALLEST_GROUP:
            rounded_again = stored_as("int4", self.dequantised(torch.float32)[:, part.start : part.stop], torch.float32)
            return replace(rounded_again, bias=self.bias)
        group = math.gcd(self.group, part.start, values.size(1))
        owners = torch.arange(part.start, part.stop, group, device=values.device) // self.group
        return Matrix("int4", len(part), values, self.scales[:, owners], self.zeros[:, owners], self.bias)

    def rows(self, first: int, end: int) -> "Matrix":
        scales, zeros, bias = (
            None if each is None else each[first:end] for each in (self.scales, self.zeros, self.bias)
        )
        return Matrix(self.weights, self.inputs, self.values[first:end], scales, zeros, bias)

    def dequantised(self, dtype: torch.dtype) -> Tensor:
        if self.scales is None:
            return self.values.to(dtype)
        groups = self.values.to(dtype).view(self.outputs, self.scales.size(1), -1)
        if self.zeros is not None:
            groups.sub_(8)
        groups.mul_(self.scales.to(dtype)[..., None])
        if self.zeros is not None:
            groups.add_(self.zeros.to(dtype)[..., None])
        return groups.flatten(1)[:, : self.inputs]

    def with_outputs_padded(self, multiple: int) -> "Matrix":
        """For kernels that work in tiles. The bias is left as it is."""
        extra = -self.outputs % multiple
        if not extra:
            return self

        def longer(tensor: Tensor) -> Tensor:
            return functional.pad(tensor, (0, 0, 0, extra))

        scales, zeros = (None if each is None else longer(each) for each in (self.scales, self.zeros))
        return replace(self, values=longer(self.values), scales=scales, zeros=zeros)


def _nonzero_bf16(scales: Tensor) -> Tensor:
    return scales.clamp_min(1e-20).bfloat16()


def _to_int8(weight: Tensor) -> tuple[Tensor, ...]:
    scales = _nonzero_bf16(weight.abs().amax(1, keepdim=True) / 127)
    return (weight / scales.float()).round_().clamp_(-127, 127).to(torch.int8), scales


def _to_int4(weight: Tensor) -> tuple[Tensor, ...]:
    groups = weight.unflatten(1, (-1, int4_group(weight.size(1))))
    least, most = groups.amin(2, keepdim=True), groups.amax(2, keepdim=True)
    scales = _nonzero_bf16((most - least) / 15)
    zeros = (least + 8 * scales).bfloat16()
    levels = (groups - zeros.float()).div_(scales.float()).add_(8).round_().clamp_(0, 15)
    return levels.to(torch.uint8).flatten(1), scales.squeeze(2), zeros.squeeze(2)


def stored_as(weights: str, weight: Tensor, dtype: torch.dtype, bias: Tensor | None = None) -> Matrix:
    """Quantising rounds each weight to the nearest level.

    Clipping each int4 group's range, or refitting its scale by least squares, did not lower SmolLM2's perplexity.
    """
    inputs = weight.size(1)
    bias = None if bias is None else bias.to(dtype)
    if weights == "full":
        return Matrix(weights, inputs, weight.to(dtype).contiguous(), bias=bias)
    quantise = _to_int8 if weights == "int8" else _to_int4
    rows = max(1, _ELEMENTS_AT_ONCE * (64 if weight.is_cuda else 1) // inputs)
    parts = [quantise(functional.pad(part.float(), (0, -inputs % SMALLEST_GROUP))) for part in weight.split(rows)]
    values, *scales_and_zeros = map(torch.cat, zip(*parts, strict=True))
    return replace(Matrix(weights, inputs, values, *scales_and_zeros), bias=bias)


def random_matrix(outputs: int, inputs: int, weights: str, dtype: torch.dtype, device: torch.device) -> Matrix:
    """Scaled so that outputs are as large as inputs. Every scale differs, so that a misplaced one shows."""
    if weights == "full":
        return Matrix(weights, inputs, normal((outputs, inputs), dtype, device, std=inputs**-0.5))
    size = (outputs, padded(inputs))

    def scales(groups: int, top: int) -> Tensor:
        usual = math.sqrt(3 / inputs) / top
        return torch.empty(outputs, groups, dtype=torch.bfloat16, device=device).uniform_(0.5 * usual, 1.5 * usual)

    if weights == "int8":
        return Matrix(weights, inputs, integers(size, -127, 128, torch.int8, device), scales(1, 127))
    groups = size[1] // int4_group(inputs)
    return Matrix(weights, inputs, integers(size, 0, 16, torch.uint8, device), scales(groups, 8), scales(groups, 16))
