"""The Triton programs behind the interface: which one runs, on what grid, and with what tiles.

On an H100, starting each kernel sooner, or letting weights leave the caches first, moved a layer by 3% or less.
"""

from collections.abc import Hashable
from typing import Any

import torch
import triton
from torch import Tensor

from rooftop.workloads.kernels.gpu import attention, batched, elementwise, matvec, parts, tiles
from rooftop.workloads.kernels.gpu.layout import Packed, packed
from rooftop.workloads.kernels.gpu.tiles import Gpu, power_of_two
from rooftop.workloads.kernels.interface import Attend, Heads, Kernels, Position, Unavailable
from rooftop.workloads.kernels.linears import Linear
from rooftop.workloads.kernels.matrix import Matrix

_SWIGLU_COLUMNS = 1024


def _outputs(matrix: Linear | Packed) -> int:
    return matrix.outputs if isinstance(matrix, Packed) else len(matrix.weight)


class TritonKernels(Kernels[Linear | Packed]):
    name = "tuned"
    description = "in Triton"

    def __init__(self, weights: str, dtype: torch.dtype, device: torch.device, epsilon: float, gpu: Gpu) -> None:
        super().__init__(weights, dtype, device, epsilon)
        if weights == "int4" and not parts.CAN_UNPACK:
            raise Unavailable("in int4 they need Triton 3.3 or later, which comes with torch 2.7")
        self.layout, self.gpu = "plain" if weights == "full" else "triton", gpu
        self.overlap = gpu.capability >= 90 and parts.CAN_OVERLAP
        # Programs that share a task count their arrivals here, and leave each count at 0.
        self._arrivals = torch.zeros(tiles.MOST_PROGRAMS_PER_SM * gpu.sms, dtype=torch.int32, device=device)

    def variant(self, rows: int, heads: Heads, context: int) -> Hashable:
        return rows == 1, tiles.batch_tile(rows, self.gpu), tiles.attention_tiles(rows, heads, context, self.gpu)

    def store(self, matrix: Matrix, gated: bool = False) -> Linear | Packed:
        stored = Linear(matrix.values, matrix.bias) if matrix.scales is None else packed(matrix, gated, self.dtype)
        if self.device.type == "cuda":  # The matvec reads its weights without waiting for the kernel before it.
            torch.cuda.synchronize()
        return stored

    def launch(self, program: Any, grid: tuple[int, ...], *arguments: object, **options: object) -> None:
        program[grid](*arguments, **options)

    def _run(self, program: Any, grid: tuple[int, ...], *arguments: object, **options: object) -> None:
        overlap = {"launch_pdl": True} if self.overlap else {}
        self.launch(program, grid, *arguments, OVERLAP=self.overlap, **options, **overlap)

    def _new_parts(self, splits: int, size: int) -> Tensor:
        """Makes room for what the programs that share a task hand to the last of them."""
        return torch.empty(splits * size if splits > 1 else 1, dtype=torch.float32, device=self.device)

    def _normalised(self, x: Tensor, gain: Tensor) -> Tensor:
        out, width = self.new_output(*x.shape), x.size(1)
        self._run(elementwise.norm, (len(x),), x, gain, out, self.epsilon, width, power_of_two(width), num_warps=8)
        return out

    def _product(
        self, x: Tensor, gain: Tensor | None, matrix: Linear | Packed, out: Tensor, keep: int | None = None
    ) -> Tensor:
        """The product is gated if `out` has half the matrix's rows. `keep` is None if it never adds to `out`."""
        assert x.is_contiguous() and out.is_contiguous()
        (count, inputs), outputs, bits = x.shape, _outputs(matrix), tiles.BITS[self.weights]
        scales, group = (matrix.scales, matrix.group) if isinstance(matrix, Packed) else (None, 1)
        arguments = matrix.weight, scales, matrix.bias, out, keep, out.size(1)
        sizes = {"K": inputs, "BITS": bits, "GROUP": group, "GATED": out.size(1) < outputs}
        if count == 1 and (walk := tiles.matvec_tiles(self.weights, outputs, inputs, self.gpu)):
            programs = min(triton.cdiv(outputs, walk.rows), walk.programs_per_sm * self.gpu.sms)
            self._run(
                matvec.matvec, (programs,), x, gain, *arguments, self.epsilon, **sizes, ROWS=walk.rows,
                PADDED=power_of_two(max(inputs, group)) * bits // 32, num_warps=walk.warps, num_stages=1,
            )  # fmt: skip
            return out
        batch = max(tiles.batch_tile(count, self.gpu), parts.SMALLEST_BATCH_TILE)
        cut = tiles.product_tiles(self.weights, batch, outputs, inputs, self.gpu)
        tasks = triton.cdiv(outputs, cut.rows) * triton.cdiv(count, batch)
        turns = triton.cdiv(inputs, cut.lanes * tiles.STEP)
        splits = tiles.product_splits(cut, tasks, turns, self.gpu)
        self._run(
            batched.product, (tasks, splits), x if gain is None else self._normalised(x, gain), *arguments, count,
            turns, self._new_parts(splits, tasks * cut.rows * batch), self._arrivals, **sizes, ROWS=cut.rows,
            BATCH=batch, LANES=cut.lanes, STAGES=cut.stages, EVEN=inputs == turns * cut.lanes * tiles.STEP,
            num_warps=cut.warps,
        )  # fmt: skip
        return out

    def norm_product(self, x: Tensor, gain: Tensor, matrix: Linear | Packed) -> Tensor:
        if isinstance(matrix, Linear) and len(x) > tiles.MOST_PLAIN_BATCH:
            return matrix(self._normalised(x, gain))
        return self._product(x, gain, matrix, self.new_output(len(x), _outputs(matrix)))

    def gated_product(self, x: Tensor, gain: Tensor, matrix: Linear | Packed) -> Tensor:
        out = self.new_output(len(x), _outputs(matrix) // 2)
        if isinstance(matrix, Linear) and len(x) > tiles.MOST_PLAIN_BATCH:
            grid = len(x), triton.cdiv(out.size(1), _SWIGLU_COLUMNS)
            self._run(elementwise.swiglu, grid, self.norm_product(x, gain, matrix), out, out.size(1), _SWIGLU_COLUMNS)
            return out
        return self._product(x, gain, matrix, out)

    def add_product(self, total: Tensor, x: Tensor, matrix: Linear | Packed, keep: bool = True) -> Tensor:
        if isinstance(matrix, Linear) and len(x) > tiles.MOST_PLAIN_BATCH:
            return matrix.add_to(total, x, keep)
        return self._product(x, None, matrix, total, int(keep))

    def attention(self, rows: int, heads: Heads, position: Position) -> Attend:
        context, padded = len(position.rotation), max(16, power_of_two(heads.size))
        cut = tiles.attention_tiles(rows, heads, context, self.gpu)

        def attend(qkv: Tensor, cache: Tensor, gains: Tensor | None) -> Tensor:
            out = self.new_output(len(qkv), heads.queries * heads.size)
            query_gain, key_gain = (None, None) if gains is None else gains
            shares = self._new_parts(cut.splits, len(qkv) * heads.queries * (padded + attention.PART_EXTRA.value))
            self._run(
                attention.attention, (tiles.attention_tasks(len(qkv), heads) * cut.splits,), qkv, cache,
                position.rotation, query_gain, key_gain, position.current, out, shares, self._arrivals, self.epsilon,
                context, *heads, padded, cut.keys, cut.splits, num_warps=cut.warps, num_stages=cut.stages,
            )  # fmt: skip
            return out

        return attend
