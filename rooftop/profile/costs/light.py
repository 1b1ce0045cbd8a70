"""Operators that do at most a few FLOPs a byte, so that their bytes decide their time."""

import itertools
import math
import re

from rooftop.events.profile import Family
from rooftop.profile.costs.calls import Call, Formula, NotRecorded, OpCost, Tensor, bytes_of

ADAM_PASSES = 7  # A fused Adam reads four tensors, and writes three of them.
# These Inductor kernels do not read all of their first buffer: they pick from it, or only fill it.
_NOT_IN_PLACE = re.compile(r"index|embedding|gather|slice|select|split|pool|zeros|ones|full|fill|arange|rand")


def _arithmetic(inputs: list[Tensor], output: Tensor) -> OpCost:
    """One FLOP for each element of the largest tensor."""
    largest = max([*inputs, output], key=lambda tensor: tensor.elements)
    return OpCost(largest.elements, bytes_of([*inputs, output]), largest.dtype)


def _movement(moved: float, tensor: Tensor) -> OpCost:
    return OpCost(0, moved, tensor.dtype)


def _promoted(inputs: list[Tensor]) -> str | None:
    """As torch does it: floats over integers, then the widest. A tensor with no dimensions is a number."""
    ranked = [each for each in inputs if each.shape] or inputs
    return max(ranked, key=lambda each: ("p" in (each.dtype or "") or each.dtype == "bf16", each.element_bytes)).dtype


def _pointwise(arguments: int, output_dtype: str | None = None) -> Formula:
    def formula(call: Call) -> OpCost:
        inputs = call.tensors(arguments)
        if call.in_place:
            return _arithmetic(inputs, call.tensor(0).like())
        from_last = itertools.zip_longest(*(reversed(each.shape) for each in inputs), fillvalue=1)
        shape = tuple(0 if 0 in sizes else max(sizes) for sizes in from_last)[::-1]
        return _arithmetic(inputs, Tensor(shape, output_dtype or _promoted(inputs)))

    return formula


def _shaped_like(position: int, arguments: int | None = None) -> Formula:
    return lambda call: _arithmetic(call.tensors(arguments), call.tensor(position).like())


def _reduction(dims_position: int) -> Formula:
    def formula(call: Call) -> OpCost:
        source, dims = call.tensor(0), call.arg(dims_position)
        if isinstance(dims, Tensor):  # max(a, b) is maximum(a, b)
            return _pointwise(2)(call)
        kept: list[int] = []
        if source.shape and (type(dims) is int or (isinstance(dims, list) and dims)):
            named = [dims] if isinstance(dims, int) else call.numbers(dims_position)
            reduced = {dim % len(source.shape) for dim in named}
            kept = [size for dim, size in enumerate(source.shape) if dim not in reduced]
        return _arithmetic([source], source.like(kept))

    return formula


def _reads_only(call: Call) -> OpCost:
    """Its output is a few numbers."""
    return _arithmetic(call.tensors(2), call.tensor(0).like(()))


def _pool(dilation_position: int | None, index_bytes: int) -> Formula:
    def formula(call: Call) -> OpCost:
        source, kernel = call.tensor(0), call.numbers(1)
        stride = call.numbers(2) if call.arg(2) else kernel
        dilation = call.numbers(dilation_position) if dilation_position else [1]
        rounded = math.ceil if call.number(5 if dilation_position else 4) else math.floor
        sizes = []
        for axis, size in enumerate(source.shape[-2:]):
            width, step, padding, spread = (
                each[axis % len(each)] for each in (kernel, stride, call.numbers(3), dilation)
            )
            sizes.append(rounded((size + 2 * padding - spread * (width - 1) - 1) / step) + 1)
        output = source.like((*source.shape[:-2], *sizes))
        return OpCost(source.elements, source.bytes + output.bytes + output.elements * index_bytes, source.dtype)

    return formula


def _pool_backward(call: Call) -> OpCost:
    """The input gives only its shape."""
    gradient, source, *indices = call.tensors()
    return _arithmetic([gradient, *indices], source.like())


def _copy(call: Call) -> OpCost:
    return _movement(call.tensor(0).like().bytes + call.tensor(1).bytes, call.tensor(0))


def _fill(call: Call) -> OpCost:
    return _movement(call.tensor(0).bytes, call.tensor(0))


def _rearrange(call: Call) -> OpCost:
    return _movement(2 * call.tensor(0).bytes, call.tensor(0))


def _concatenate(call: Call) -> OpCost:
    parts = call.tensor_list(0)
    return _movement(bytes_of(parts) + bytes_of(part.like() for part in parts), parts[0])


def _gathered(source: Tensor, elements: int, indices: list[Tensor]) -> OpCost:
    """Only what is picked is read."""
    return _movement(2 * elements * source.element_bytes + bytes_of(indices), source)


def _embedding(call: Call) -> OpCost:
    table, indices = call.tensor(0), call.tensor(1)
    return _gathered(table, indices.elements * table.shape[-1], [indices])


def _embedding_backward(call: Call) -> OpCost:
    gradient = call.tensor(0)
    return _arithmetic(call.tensors(2), gradient.like((call.number(2), gradient.shape[-1])))


def _index_select(call: Call) -> OpCost:
    source, indices = call.tensor(0), call.tensor(2)
    return _gathered(source, source.elements // source.shape[call.number(1)] * indices.elements, [indices])


def _gather(call: Call) -> OpCost:
    return _gathered(call.tensor(0), call.tensor(2).elements, [call.tensor(2)])


def _index(call: Call) -> OpCost:
    """A trace has neither the indices' shapes nor the output's."""
    if not call.outputs:
        raise NotRecorded
    return _gathered(call.tensor(0), call.outputs[0].elements, [])


def _scatter(call: Call) -> OpCost:
    """Only the places that are named are written, unless it returns a copy."""
    target, *others = call.tensors(4)
    copied = 0 if call.in_place else 2 * target.bytes
    return _movement(bytes_of(others) + others[-1].elements * target.element_bytes + copied, target)


def _nll_loss(call: Call) -> OpCost:
    return _gathered(call.tensor(0), call.tensor(1).elements, [call.tensor(1)])


def _nll_loss_backward(call: Call) -> OpCost:
    return _movement(call.tensor(1).like().bytes + call.tensor(2).bytes, call.tensor(1))


def foreach(call: Call) -> OpCost:
    """Every list is read. The first is written, or one like it."""
    first = call.tensor_list(0)
    lists = [arg for arg in call.args if isinstance(arg, list) and arg and isinstance(arg[0], Tensor)]
    moved = sum(map(bytes_of, lists))
    if not call.name.endswith(("zero_", "copy_", "_norm", "_max")):  # those only write the first, or only read it
        moved += bytes_of(first)
    return OpCost(sum(each.elements for each in first), moved, first[0].dtype)


def _fused_step(states: int) -> Formula:
    """The gradient is read. The parameter and each of the optimiser's states are read and written."""

    def formula(call: Call) -> OpCost:
        parameters = call.tensor_list(0)
        elements = sum(each.elements for each in parameters)
        return OpCost(elements, (3 + 2 * states) * bytes_of(parameters), parameters[0].dtype)

    return formula


def _fused_sgd(call: Call) -> OpCost:
    return _fused_step(1 if call.arg(2) else 0)(call)


def inductor_kernel(call: Call) -> OpCost:
    """Its arguments are the buffers that it changes in place, those that it reads, and those that it only writes.

    A trace does not say which is which. But a pointwise kernel writes a buffer with an element for each of its threads,
    so if the last buffer is too small for that, or there is no other, the first is both read and written.
    Every buffer counts whole, so the bytes are too many for a kernel that picks a few rows from one.
    """
    *others, last = tensors = call.tensors()
    first, counts = tensors[0], [arg for arg in call.args if type(arg) is int]
    if call.name.startswith("triton_poi_") and (not others or last.elements < first.elements):
        covers_first = first.elements in (*counts, math.prod(counts[-2:])) if counts else True
        if covers_first and not _NOT_IN_PLACE.search(call.name):
            return _arithmetic(tensors, first)
    return _arithmetic(others, last)


def _named(names: str, family: Family, formula: Formula) -> dict[str, tuple[Family, Formula]]:
    return dict.fromkeys(names.split(), (family, formula))


_UNARY = """abs neg exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal sin cos tan tanh sigmoid erf erfinv
    erfc floor ceil round trunc sign sgn relu gelu silu mish elu leaky_relu hardtanh hardswish hardsigmoid softplus
    threshold clamp clamp_min clamp_max nan_to_num bitwise_not log_sigmoid_forward logit atan asin acos"""
_BINARY = """add sub rsub mul div pow remainder fmod floor_divide maximum minimum atan2 bitwise_and bitwise_or
    bitwise_xor __lshift__ __rshift__ masked_fill _prelu_kernel threshold_backward gelu_backward silu_backward
    tanh_backward sigmoid_backward hardtanh_backward hardswish_backward hardsigmoid_backward leaky_relu_backward
    softplus_backward mish_backward native_dropout_backward"""
_COMPARISONS = "eq ne lt le gt ge logical_and logical_or logical_xor"
_NORMS = """_softmax _log_softmax _safe_softmax native_layer_norm native_group_norm _fused_rms_norm native_batch_norm
    cudnn_batch_norm miopen_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training
    _batch_norm_with_update batch_norm_elemt"""
_NORM_GRADIENTS = """native_layer_norm_backward native_group_norm_backward _fused_rms_norm_backward
    native_batch_norm_backward cudnn_batch_norm_backward miopen_batch_norm_backward batch_norm_backward
    batch_norm_backward_elemt"""

FORMULAS: dict[str, tuple[Family, Formula]] = {
    **_named(_UNARY, "elementwise", _pointwise(1)),
    **_named(_BINARY, "elementwise", _pointwise(2)),
    **_named("addcmul addcdiv lerp where mse_loss_backward", "elementwise", _pointwise(3)),
    **_named(_COMPARISONS, "elementwise", _pointwise(2, "bool")),
    **_named("isnan logical_not", "elementwise", _pointwise(1, "bool")),
    **_named("native_dropout", "elementwise", _shaped_like(0)),
    **_named("fill zero normal uniform bernoulli random exponential", "elementwise", _fill),
    **_named(_NORMS, "norm", _shaped_like(0)),
    **_named(_NORM_GRADIENTS, "norm", _shaped_like(0)),
    **_named("_softmax_backward_data _log_softmax_backward_data", "norm", _shaped_like(0, 2)),
    **_named("sum mean prod amax amin max min argmax argmin any all var std var_mean", "reduction", _reduction(1)),
    **_named("linalg_vector_norm norm", "reduction", _reduction(2)),
    **_named("mse_loss batch_norm_stats batch_norm_backward_reduce", "reduction", _reads_only),
    **_named("cumsum cumprod", "reduction", _shaped_like(0, 1)),
    **_named("max_pool2d_with_indices", "reduction", _pool(4, index_bytes=8)),
    **_named("avg_pool2d", "reduction", _pool(None, index_bytes=0)),
    **_named("max_pool2d_with_indices_backward avg_pool2d_backward", "reduction", _pool_backward),
    **_named("_adaptive_avg_pool2d_backward", "reduction", _pool_backward),
    **_named("copy", "copy", _copy),
    **_named("cat", "copy", _concatenate),
    **_named("flip roll triu tril", "copy", _rearrange),
    **_named("embedding", "indexing", _embedding),
    **_named("embedding_dense_backward", "indexing", _embedding_backward),
    **_named("index_select", "indexing", _index_select),
    **_named("gather", "indexing", _gather),
    **_named("index", "indexing", _index),
    **_named("index_copy index_add index_put _index_put_impl scatter scatter_add", "indexing", _scatter),
    **_named("nll_loss_forward", "indexing", _nll_loss),
    **_named("nll_loss_backward", "indexing", _nll_loss_backward),
    **_named("_fused_adam _fused_adamw", "optimizer", _fused_step(2)),
    **_named("_fused_adagrad", "optimizer", _fused_step(1)),
    **_named("_fused_sgd", "optimizer", _fused_sgd),
}
