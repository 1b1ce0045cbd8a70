"""Nothing but the power cap holds the clock down, and that only as far as it does on healthy GPUs."""

from collections.abc import Iterator

from rooftop.check.evidence import CheckedDevice
from rooftop.check.probes.trials import MATMUL
from rooftop.check.rules import remedies
from rooftop.check.rules.base import Context, GpuRule, Result
from rooftop.common.text import whole
from rooftop.views import clocks


def _fault(gpu: CheckedDevice, slow: clocks.SlowClock, context: Context) -> Result:
    if gpu.clocks.needs_more_samples and gpu.samples == 1:
        return Result("skipped", f"{slow.sentence} One sample is too few to judge by.", "Check again.", required=True)
    is_thermal = slow.cause == "thermal"
    slowed_our_load = (
        context.began.tests and slow.lost >= clocks.SLOWED and gpu.clocks.counts[slow.cause] >= clocks.LASTING
    )
    fails = slow.level == "error" or (is_thermal and slowed_our_load)
    remedy = remedies.COOLING if is_thermal else slow.advice
    if slow.cause in ("setting", "very_low_limit"):
        remedy = f"{remedies.ASK_OWNER} If you have root, {remedy}"
    return Result("fail" if fails else "warn", slow.sentence, remedy)


def _under_floor(gpu: CheckedDevice, context: Context) -> Result | None:
    """It needs no catalogue, so it also holds for a GPU whose speed has nothing to be compared with."""
    run, full = gpu.run_of(MATMUL), clocks.full_clock(gpu.state)
    clock, floor = run.clock.value if run and run.steps else None, context.limits.clock_floor
    if not clock or not full or clock >= floor * full:
        return None
    message = f"Its clock was {whole(clock)} of {whole(full)} MHz under matmul, under the floor of {floor:.0%}"
    if lowered := clocks.lowered_limit(gpu.state, gpu.least("power_limit_w")):
        return Result("warn", f"{message}: {lowered}.", remedies.ASK_OWNER)
    return Result("fail", f"{message}.", f"Have the power supplies and cables checked. {remedies.RESET}")


def _judge(gpu: CheckedDevice, context: Context) -> Iterator[Result]:
    tally = gpu.clocks
    is_flagged = any(slow.cause in (*clocks.SLOWDOWNS, "setting") for slow in tally.faults)
    if not is_flagged and (too_low := _under_floor(gpu, context)):
        yield too_low
    else:
        yield from (_fault(gpu, slow, context) for slow in tally.faults)
    real = {slow.cause: slow for slow in tally.real}
    if tally.counts["hardware"] and "hardware" not in real:
        shown = f"{tally.counts['hardware']} of {gpu.samples:,} samples"
        yield Result("info", f"The hardware slowdown flag showed in {shown}, as it does when the clock changes.")
    if "false_flag" in real and "thermal" not in real:
        yield Result("info", real["false_flag"].sentence)


RULE = GpuRule(
    "slowdown",
    _judge,
    passed="No hardware or thermal slowdown.",
    needs=("throttle",),
    reads=("sm_clock_mhz", "max_sm_clock_mhz"),
)
