"""Chapters 7 to 10: precision, power, links, and how the hardware has grown."""

import math
from collections.abc import Sequence

from rooftop import predict
from rooftop.common import text
from rooftop.common.text import flops_unit, number, percent, whole
from rooftop.demo.chapter import SAME, Chapter, Outcome, Reference, TourSetup, no_gains
from rooftop.demo.experiment import Experiment
from rooftop.roofline import Roof, share
from rooftop.views.clocks import draws_its_limit
from rooftop.views.scene import Ceiling, Mark, Scene

_FAR_SLOWER = 0.5  # than memory
_GENERATIONS = ("V100", "A100", "H100", "B200")


class Precision(Chapter):
    title = "Lower precision raises the roof"
    claim = (
        "Narrower numbers let the same chip do more operations a second. "
        "The advertised figure is often the sparse one, twice what dense work can reach."
    )
    form = "bars"

    def experiments(self, setup: TourSetup) -> list[Experiment]:
        target = setup.target
        if target.is_cpu:
            dtypes = ["fp64", "fp32", *(each for each in ("bf16", "int8") if each in target.fast_dtypes)]
        else:
            dtypes = ["fp32", target.usual_dtype, *(each for each in ("fp8", "fp4") if not target.lacks(each))]
        return [Experiment(dtype, "matmul", {"dtype": dtype}, "tflops") for dtype in dtypes]

    def references(self, setup: TourSetup) -> list[Reference]:
        return [Reference("H100, bf16 TFLOPS", "1,979 sparse, 989 dense", "NVIDIA's datasheet")]

    def outcome(self, setup: TourSetup, done: Sequence[Experiment]) -> Outcome | None:
        if len(done) < 2:
            return None
        wide, narrow = done[0], done[-1]
        gain = f"{number(narrow.value / wide.value)}× {wide.label}"
        unit = flops_unit(max(each.value for each in done))
        figures = ", ".join(f"{each.label} {unit.number(each.value)}" for each in done)
        words = f"In {unit.name}: {figures}. So {narrow.label} ran at {gain}, on dense data."
        failed = no_gains(done)
        if failed and len(done) > 2:
            words += f" Here {', and '.join(failed)}."
        return Outcome(words, f"{narrow.label}: {gain}", not failed)


class PowerWall(Chapter):
    title = "The power wall"
    claim = (
        "Random data flips more transistors than zeros do, and so draws more power. "
        "At its power limit a GPU lowers its clock, and the same matmul runs slower."
    )
    form = "power"

    def experiments(self, setup: TourSetup) -> list[Experiment]:
        seconds = 2 if setup.target.is_cpu else 5  # a GPU's clock takes a while to settle under its cap
        fills = {"zeros": "zeros", "random data": "randn"}
        return [Experiment(label, "matmul", {"fill": fill}, "tflops", seconds=seconds) for label, fill in fills.items()]

    def references(self, setup: TourSetup) -> list[Reference]:
        if not setup.target.is_cpu:
            return []
        return [Reference("A100, zeros and random", "295 and 257 TFLOPS", "published: Horace He, 2024")]

    def outcome(self, setup: TourSetup, done: Sequence[Experiment]) -> Outcome | None:
        if len(done) < 2:
            return None
        zeros, randn = done
        pace = f"{percent(randn.value / zeros.value)} of zeros' speed"
        words = f"Random data ran at {pace}"
        hot, cool = randn.measured, zeros.measured
        if hot.power_w and cool.power_w:
            words += f". It drew {whole(hot.power_w)} W against {whole(cool.power_w)} W"
            if hot.sm_clock_mhz and cool.sm_clock_mhz:
                words += f", at {whole(hot.sm_clock_mhz)} MHz against {whole(cool.sm_clock_mhz)} MHz"
        if setup.target.is_cpu:
            words += ". That is no test of the claim, which needs a power-capped GPU such as the A100."
            return Outcome(words, f"random data: {pace}", None)
        # The driver's own flag is no evidence: an H100 sets it on zeros too, at two thirds of its limit.
        if not draws_its_limit(hot.power_w, hot.power_limit_w) or not (hot.sm_clock_mhz and cool.sm_clock_mhz):
            words += ". It was not seen at its power limit, so that is no test of the claim."
            return Outcome(words, f"random data: {pace}", None)
        words += f", and so met its limit of {whole(hot.power_limit_w)} W."
        held = hot.sm_clock_mhz < (1 - SAME) * cool.sm_clock_mhz and randn.value < (1 - SAME) * zeros.value
        return Outcome(words, f"random data: {pace}", held)


class InterconnectWall(Chapter):
    title = "The interconnect wall"
    claim = (
        "Devices that train together must sum their gradients over links far slower than memory. "
        "Small messages are slower still, since latency sets their pace."
    )
    form = "link"

    def claim_on(self, setup: TourSetup) -> str:
        if not setup.has_no_peer:
            return self.claim
        return (
            "Links are far slower than memory, and latency slows small messages further. "
            "All-reduce needs a second GPU, so this measures the link to the host."
        )

    def experiments(self, setup: TourSetup) -> list[Experiment]:
        if setup.has_no_peer:
            sizes = ("16KiB", "1MiB", "64MiB")
            return [Experiment(f"transfer {size}", "transfer", {"bytes": size}, "bus_gb_per_s") for size in sizes]
        sizes = ("4KiB", "256KiB", "16MiB") if setup.target.is_cpu else ("1MiB", "16MiB", "1GiB")
        return [Experiment(f"all-reduce {size}", "allreduce", {"bytes": size}, "bus_gb_per_s") for size in sizes]

    def references(self, setup: TourSetup) -> list[Reference]:
        if not setup.target.is_cpu and setup.target.count > 1:
            return []
        return [Reference("8× H200 all-reduce", "1MiB 40, 1GiB 464 GB/s", "published: Stas Bekman")]

    def outcome(self, setup: TourSetup, done: Sequence[Experiment]) -> Outcome | None:
        if len(done) < 2:
            return None
        small, large = done[0], done[-1]
        assert large.measured.link
        size = text.binary_size(int(large.plan.params["bytes"])) if large.plan else large.given["bytes"]
        reached = f"{number(large.value)} GB/s"
        words = f"At {size} it reached {reached} over {large.measured.link.name}"
        if of_memory := share(large.value, large.measured.roof.memory_gb_per_s):
            words += f", {percent(of_memory)} of memory's bandwidth"
        words += f". At {small.given['bytes']} it got {percent(small.value / large.value)} of that."
        if large.value > (large.measured.link.gb_per_s or math.inf) and large.measured.link.name == "NVLink":
            words += " A switch that sums in the network can exceed the link's rate."
        held = small.value < (1 - SAME) * large.value and of_memory < _FAR_SLOWER if of_memory else None
        kind = "host transfer" if setup.has_no_peer else "all-reduce"
        return Outcome(words, f"{kind}: {number(max(each.value for each in done))} GB/s at best", held)


def _generations(setup: TourSetup) -> list[tuple[str, Roof, float]]:
    """Each with its 16-bit roof and its NVLink rate."""
    found = ((name, predict.listed(name, setup.config)) for name in _GENERATIONS)
    return [(name, hardware.roofs["fp16"], hardware.peer_gb_per_s or 0) for name, hardware in found]


class OverTime(Chapter):
    title = "The memory wall over time"
    claim = (
        "From the V100 to the B200, compute has grown faster than bandwidth and links. "
        "So the ridge has moved right, and more work is memory-bound."
    )

    def references(self, setup: TourSetup) -> list[Reference]:
        return [
            Reference(
                f"{name}: ridge {whole(roof.ridge)}",
                f"{whole(roof.tflops)} TFLOPS, {whole(roof.memory_gb_per_s)} GB/s",
                f"NVLink {whole(link)} GB/s; datasheet",
            )
            for name, roof, link in _generations(setup)
        ]

    def scene(self, setup: TourSetup) -> Scene:
        roofs = [(name, roof) for name, roof, _ in _generations(setup)]
        newest = roofs[-1][1]
        marks = (Mark(name, roof.ridge or 1, roof.tflops or 1, "pinned", newest) for name, roof in roofs)
        older = tuple(Ceiling("", each.tflops, each.memory_gb_per_s) for _, each in roofs[:-1])
        return Scene(newest, tuple(marks), older, fitted=True)

    def outcome(self, setup: TourSetup, done: Sequence[Experiment]) -> Outcome:
        (_, old, old_link), *_, (_, new, new_link) = _generations(setup)
        compute, memory = share(new.tflops, old.tflops), share(new.memory_gb_per_s, old.memory_gb_per_s)
        narrowest = predict.listed(_GENERATIONS[-1], setup.config).roofs["fp4"]
        words = (
            f"At 16 bits compute grew {whole(compute)}×, bandwidth {number(memory)}× and NVLink "
            f"{whole(share(new_link, old_link))}×. The ridge went from {whole(old.ridge)} to {whole(new.ridge)} "
            f"FLOP/byte, and to {whole(narrowest.ridge)} in fp4."
        )
        return Outcome(words, f"V100 to B200: ridge {whole(old.ridge)} to {whole(new.ridge)}", None)
