"""Convolutions, forward and backward. Every backend's kernels lie under these two operators."""

import math

from rooftop.profile.costs.calls import Call, Formula, OpCost, Tensor, bytes_of


def _flops(source: Tensor, weight: Tensor, output: Tensor, transposed: bool) -> int:
    """The whole weight meets each position of the output or, if transposed, of the input.

    torch's FlopCounterMode counts a grouped convolution's weight gradient once for each group. This counts it once.
    """
    positions = source.shape[2:] if transposed else output.shape[2:]
    return 2 * source.shape[0] * math.prod(positions) * weight.elements


def _output(call: Call) -> Tensor:
    source, weight, transposed = call.tensor(0), call.tensor(1), call.number(6)
    sizes = []
    for axis, (size, kernel) in enumerate(zip(source.shape[2:], weight.shape[2:], strict=True)):
        # One number stands for every axis.
        stride, padding, dilation = (each[axis % len(each)] for each in map(call.numbers, (3, 4, 5)))
        reach = dilation * (kernel - 1) + 1
        if transposed:
            extra = call.numbers(7)
            sizes.append((size - 1) * stride - 2 * padding + reach + extra[axis % len(extra)])
        else:
            sizes.append((size + 2 * padding - reach) // stride + 1)
    channels = weight.shape[1] * call.number(8) if transposed else weight.shape[0]
    return source.like((source.shape[0], channels, *sizes))


def _forward(call: Call) -> OpCost:
    source, weight, output = call.tensor(0), call.tensor(1), _output(call)
    flops = _flops(source, weight, output, bool(call.number(6)))
    return OpCost(flops, bytes_of([*call.tensors(3), output]), source.dtype)


def _backward(call: Call) -> OpCost:
    """Each of the two gradients costs what the forward pass does, and reads the other's tensor."""
    gradient, source, weight = call.tensor(0), call.tensor(1), call.tensor(2)
    gradients = sum(call.numbers(10)[:2])
    flops = gradients * _flops(source, weight, gradient, bool(call.number(7)))
    return OpCost(flops, gradient.bytes + gradients * (source.bytes + weight.bytes), source.dtype)


FORMULAS: dict[str, Formula] = {"convolution": _forward, "_convolution": _forward, "convolution_backward": _backward}
