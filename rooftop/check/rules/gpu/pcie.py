"""The PCIe link is as wide and as fast as it should be, stays so, and does not replay."""

from collections.abc import Iterator

from rooftop.check.evidence import CheckedDevice
from rooftop.check.probes.trials import TRANSFER
from rooftop.check.results import Status
from rooftop.check.rules.base import Context, GpuRule, Result
from rooftop.check.rules.load.topology import SXM_PCIE_WIDTH
from rooftop.common.text import number, whole

_RESEAT = "Reboot. If the fault remains, have the card reseated."
_CHECK_SLOT = "Have the slot's speed checked in the BIOS, and the card reseated."
_LEAST_WIDTH = 8  # many healthy cards are wired at x8
_USELESS_WIDTH = 2
_LEAST_GENERATION = 3  # every GPU that the drivers still support has it


def _cost(width: float, full: float) -> str:
    return f"That costs {1 - width / full:.0%} of its bandwidth to the host."


def _width(gpu: CheckedDevice, context: Context) -> Iterator[Result]:
    width = gpu.most("pcie_width")
    if not width:
        return
    expected = context.limits.expect_pcie_width
    widest = max((each.most("pcie_width") or 0 for each in context.siblings(gpu)), default=0)
    status: Status = "fail" if width <= _USELESS_WIDTH and not gpu.is_desktop_card else "warn"
    if fall := gpu.width_drop.fall:
        yield Result("fail", f"PCIe fell from x{fall[0]} to x{fall[1]} during the check.", _RESEAT)
    elif width < expected:
        yield Result("fail", f"PCIe runs at x{width}, and x{whole(expected)} is expected.", _RESEAT)
    elif width < widest:
        message = f"PCIe runs at x{width}, against x{widest} on another GPU of its model."
        yield Result(status, f"{message} {_cost(width, widest)}", _RESEAT)
    elif gpu.is_sxm and width < SXM_PCIE_WIDTH and not expected:
        message = f"PCIe runs at x{width}. An SXM module has x{SXM_PCIE_WIDTH}."
        remedy = "Reboot. If the link stays narrow, ask the node's provider to have the board inspected."
        yield Result(status, f"{message} {_cost(width, SXM_PCIE_WIDTH)}", remedy)
    elif width < _LEAST_WIDTH and not expected:
        remedy = f"{_RESEAT} If the slot is wired that way, set check.expect_pcie_width."
        yield Result(status, f"PCIe runs at x{width}. Healthy GPUs have x16, or x8 in some hosts.", remedy)


def _generation(gpu: CheckedDevice, context: Context) -> Iterator[Result]:
    siblings = context.siblings(gpu)
    possible = gpu.info.pcie_max_gen or 0
    best_possible = max((each.info.pcie_max_gen or 0 for each in siblings), default=0)
    generation = gpu.most("pcie_gen") or 0
    best = max((each.most("pcie_gen") or 0 for each in siblings), default=0)
    copies = gpu.run_of(TRANSFER)
    if fall := gpu.generation_drop.fall:
        yield Result("warn", f"PCIe fell from Gen{fall[0]} to Gen{fall[1]} under load.", _RESEAT)
    elif 0 < possible < best_possible:
        message = f"PCIe is capped at Gen{possible}, against Gen{best_possible} on another GPU of its model."
        yield Result("warn", message, _CHECK_SLOT)
    elif 0 < possible < _LEAST_GENERATION:
        yield Result("warn", f"PCIe is capped at Gen{possible}, and this GPU can do Gen3 or more.", _CHECK_SLOT)
    elif copies and copies.steps and 0 < generation < possible:  # a card's idle link slows itself
        yield Result("warn", f"PCIe stayed at Gen{generation} under load, on a Gen{possible} link.", _RESEAT)
    elif gpu.is_sxm and 0 < generation < best:  # a module's does not
        yield Result("warn", f"PCIe runs at Gen{generation}, against Gen{best} on another GPU of its model.", _RESEAT)


def _replays(gpu: CheckedDevice, context: Context) -> Iterator[Result]:
    replays = gpu.growth("pcie_replays")
    per_minute = 60 * replays.errors / max(replays.seconds, 60)
    limit = context.limits.pcie_replays_per_minute
    if per_minute > limit:
        message = f"{number(per_minute)} PCIe replays in a minute, against a limit of {whole(limit)}."
        yield Result("warn", message, _RESEAT)


def _judge(gpu: CheckedDevice, context: Context) -> Iterator[Result]:
    if gpu.info.unified_memory or gpu.state.is_on_grace:  # they have a token link, such as Gen1 x1
        yield Result("skipped", "These GPUs do not reach their CPU over PCIe.")
        return
    yield from _width(gpu, context)
    yield from _generation(gpu, context)
    yield from _replays(gpu, context)


def _link(gpu: CheckedDevice) -> str:
    width = f"x{whole(gpu.most('pcie_width'))}"
    return f"Gen{gpu.info.pcie_max_gen} {width}" if gpu.info.pcie_max_gen else width


def _passed(gpus: list[CheckedDevice]) -> str:
    return f"The PCIe links are {' and '.join(sorted({_link(gpu) for gpu in gpus}))}."


RULE = GpuRule(
    "pcie", _judge, passed=_passed, needs=("pcie_width",), reads=("pcie_gen", "pcie_max_gen", "pcie_replays")
)
