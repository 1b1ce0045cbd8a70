"""One matrix product, of any shape, precision and content."""

import itertools
import math
from typing import TYPE_CHECKING

from rooftop.common.errors import Declined
from rooftop.config import DTYPES, Config
from rooftop.events import Cost, Params, Plan, Shape, Traits
from rooftop.workloads.runtime.spec import ELEMENT_BYTES, Step, Target, Workload, choice, count, powers

if TYPE_CHECKING:
    from rooftop.workloads.runtime.context import Context

FILLS = ("randn", "zeros", "uniform", "integers", "sparse", "constant")
_RESULT_BYTES = ELEMENT_BYTES | {"fp8": 2, "fp4": 2, "int8": 4}
_MULTIPLES = {"fp8": 16, "int8": 8, "fp4": 32}  # of n and k, as cuBLAS demands
_MOST = 2**20
_MOST_COPIES = 16


def _sides(params: Params) -> tuple[int, int, int]:
    return int(params["m"]), int(params["n"]), int(params["k"])


class Matmul(Workload):
    name = "matmul"
    summary = "a large matrix product: compute-bound"
    exact_flops = exact_bytes = True
    params = (
        count("size", "sets m, n and k at once", powers(256, 32768), _MOST, resets=("m", "n", "k")),
        choice("dtype", "precision", DTYPES),
        choice("fill", "the data (sparse is 75% zeros)", FILLS),
        count("m", "rows of the result; 1 is matrix × vector", powers(1, 32768), _MOST),
        count("n", "columns of the result", (), _MOST),
        count("k", "the inner dimension", (), _MOST),
    )

    def settle(self, given: Params, target: Target, config: Config) -> Params:
        dtype = str(given.get("dtype", target.usual_dtype))
        target.require(dtype)
        usual = 8192
        if target.is_cpu:
            usual = (4096 if target.cache_bytes > 2**27 else 2048) if dtype in target.fast_dtypes else 512
        while usual > 256 and 4 * usual**2 * max(4, ELEMENT_BYTES[dtype]) > target.room:
            usual //= 2
        size = given.get("size", usual)
        params: Params = {"size": size, "m": size, "n": size, "k": size, "dtype": dtype, "fill": "randn"} | given
        m, n, k = _sides(params)
        if not (target.is_cpu or target.for_prediction):
            if dtype == "int8" and m <= 16:
                raise Declined("int8 products on CUDA need m above 16. Raise m, or use another dtype.")
            if n % (multiple := _MULTIPLES.get(dtype, 1)) or k % multiple:
                raise Declined(f"{dtype} products on CUDA need n and k to be multiples of {multiple}.")
        return params

    def traits(self, params: Params) -> Traits:
        return Traits(measures_compute_roof=params["fill"] == "randn")

    def cost(self, params: Params, shape: Shape | None) -> Cost:
        m, n, k = _sides(params)
        dtype = str(params["dtype"])
        inputs = m * k + n * k
        scale_bytes = 1 / 16 if dtype == "fp4" else 0
        moved = (ELEMENT_BYTES[dtype] + scale_bytes) * inputs + _RESULT_BYTES[dtype] * m * n
        # Narrow operands are made from wider ones.
        return Cost(2 * m * n * k, moved, dtype, memory_needed=moved + 4 * max(m, n) * k)

    def label(self, params: Params) -> str:
        m, n, k = _sides(params)
        words = ["matmul", f"{m}³" if m == n == k else f"{m}×{n}×{k}", str(params["dtype"])]
        if params["fill"] != "randn":
            words.append(str(params["fill"]))
        return " ".join(words)

    def prepare(self, plan: Plan, context: "Context") -> Step:
        from rooftop.workloads.kernels.products import make_product

        cost = plan.cost
        # A thin product would be served from the cache, so it takes turns among several matrices.
        copies = 1
        if cost.flops < 64 * cost.bytes and cost.bytes * _MOST_COPIES > 2 * context.cache_bytes:
            wanted = math.ceil(4 * context.cache_bytes / cost.bytes)
            copies = max(1, min(_MOST_COPIES, wanted, int(context.free_bytes() / 2 / cost.memory_needed)))
        products = [
            make_product(*_sides(plan.params), cost.dtype, str(plan.params["fill"]), context.device)
            for _ in range(copies)
        ]
        turns = itertools.cycle(products)
        step = products[0] if copies == 1 else lambda: next(turns)()
        return Step(step, graph="if short", cycle=copies, footprint=copies * cost.bytes)
