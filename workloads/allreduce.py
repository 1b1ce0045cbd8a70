"""Collectives across ranks: NCCL between GPUs, gloo between CPU processes."""

from typing import TYPE_CHECKING, NamedTuple

from rooftop.common import text
from rooftop.common.errors import Declined
from rooftop.config import Config
from rooftop.events import Cost, Params, Plan, Shape
from rooftop.workloads.runtime.spec import (
    MOST_CPU_RANKS,
    Step,
    Target,
    Workload,
    choice,
    count,
    halve_to_fit,
    payload,
    powers,
)

if TYPE_CHECKING:
    from rooftop.workloads.runtime.context import Context


class Op(NamedTuple):
    passes: int  # nccl-tests' bus factor is this times (ranks − 1) / ranks
    buffers: float  # of the payload's size: its own, one to verify against, and room for the allocator


OPS = {"all_reduce": Op(2, 2.5), "all_gather": Op(1, 3), "reduce_scatter": Op(1, 3), "all_to_all": Op(1, 3.5)}


class AllReduce(Workload):
    name = "allreduce"
    summary = "summing across devices: interconnect-bound"
    params = (
        payload("the message size, as nccl-tests counts it", powers(2**10, 2**34, 4)),
        choice("op", "the collective", list(OPS)),
        count("ranks", "how many GPUs take part, or processes on a CPU", (), 2**16),
    )

    def is_collective(self, params: Params) -> bool:
        return True

    def needs_several(self, params: Params) -> bool:
        return True

    def settle(self, given: Params, target: Target, config: Config) -> Params:
        ranks = int(given.get("ranks", max(2, target.count) if target.is_cpu else target.count))
        if ranks < 2 or (target.count < 2 and not target.is_cpu):
            have = "ranks is 1" if target.is_cpu or target.count > 1 else "there is one here. Try transfer"
            raise Declined(f"All-reduce needs two {'ranks' if target.is_cpu else 'GPUs'} or more, and {have}.")
        most = max(MOST_CPU_RANKS, target.count) if target.is_cpu else target.count
        if ranks > most:
            raise Declined(f"{ranks} ranks are too many: there can be {most} here. Lower ranks.")
        op = str(given.get("op", "all_reduce"))
        size = int(
            given.get("bytes", halve_to_fit(2**24 if target.is_cpu else 2**30, int(OPS[op].buffers) + 1, target))
        )
        if op != "all_reduce" and size < 4 * ranks:
            raise Declined(f"{op} needs a value of 4 bytes for each of {ranks} ranks. Raise bytes.")
        return {"bytes": size, "ranks": ranks, "op": op}

    def processes(self, params: Params) -> int:
        return int(params["ranks"])

    def cost(self, params: Params, shape: Shape | None) -> Cost:
        size, ranks, op = 4 * _length(params), int(params["ranks"]), OPS[str(params["op"])]
        # nccl-tests' bus bandwidth: what each rank's link carries one way.
        return Cost(link="peer", link_bytes=size * op.passes * (ranks - 1) / ranks, memory_needed=op.buffers * size)

    def label(self, params: Params) -> str:
        name = self.name if params["op"] == "all_reduce" else params["op"]
        return f"{name} {text.binary_size(int(params['bytes']))}"

    def prepare(self, plan: Plan, context: "Context") -> Step:
        from rooftop.workloads.runtime.collectives import Collective

        params = plan.params | {"ranks": context.world}
        collective = Collective(str(params["op"]), _length(params), context.rank, context.world, context.device)
        return Step(collective.run, collective.verify, graph="if short", cost=self.cost(params, None))


def _length(params: Params) -> int:
    """In fp32 values. All but all-reduce cut them into an equal part for each rank."""
    length, ranks = int(params["bytes"]) // 4, int(params["ranks"])
    return length if params["op"] == "all_reduce" else max(1, length // ranks) * ranks
