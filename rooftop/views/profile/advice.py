"""What to do first about a profile. Each finding says what share of the time it could save, and the largest leads."""

from collections import Counter, defaultdict
from collections.abc import Callable

from rooftop.common.text import duration, joined_with_and, number, percent, plural
from rooftop.events import Source
from rooftop.events.profile import EXACT_FLOPS, Family, Uncounted
from rooftop.profile.totals import PAUSE_MS
from rooftop.roofline import roof_for, share
from rooftop.views.profile.breakdown import Breakdown
from rooftop.views.profile.faults import ATTAINABLE, Faults
from rooftop.views.profile.findings import Finding, saving, sentence
from rooftop.views.profile.operators import ON_LINKS, OperatorResult, combined, grouped, is_from_cache, main_source

WORTH_SAYING = 0.08  # of the time
_NEAR_PEAK = 0.6
_FUSING_SAVES = 0.6
_SHORT_KERNEL = 20e-6  # seconds
_SLOWEST_LAUNCH = 200e-6  # seconds of Python for each kernel
_FUSIBLE: dict[Family, str] = {
    "elementwise": "elementwise operators",
    "copy": "copies",
    "norm": "norms",
    "reduction": "reductions",
}
_EXACT_WORDS: dict[Family, str] = {"matmul": "matmuls", "attention": "attention", "convolution": "convolutions"}
HOW_TO_COUNT: dict[Uncounted, str] = {
    "graph": "ran in a graph, which hides its operators: profile once with graphs off",
    "before": "was launched before the trace began: call torch.cuda.synchronize() before starting the profiler",
    "cut": "belongs to operators that the trace ended in: call torch.cuda.synchronize() before stopping the profiler",
    "no_operator": "was launched outside any operator, or from another thread: register the kernels with torch.library",
    "no_shapes": "has no shapes: record with record_shapes=True",
    "details": "is in operators whose cost depends on what a trace leaves out, such as a list's dtype or shapes",
    "compiled": "is in compiled CPU code, which has no shapes: profile once with TORCHDYNAMO_DISABLE=1",
    "custom": "is in operators that rooftop has no formula for: Nsight Compute can measure such kernels",
}


def _subject(found: Breakdown) -> str:
    return "CPU" if found.device.kind == "cpu" else "GPU"


def _names(operators: list[OperatorResult], words: dict[Family, str]) -> str:
    """The families that have a tenth of their time or more."""
    seconds: dict[Family, float] = defaultdict(float)
    for each in operators:
        seconds[each.family] += each.seconds
    large = [family for family in seconds if seconds[family] >= 0.1 * sum(seconds.values())]
    return joined_with_and([words[family] for family in sorted(large, key=seconds.__getitem__, reverse=True)])


def _take(names: str, found: Breakdown, seconds: float) -> str:
    verb = "takes" if names.endswith("attention") and " and " not in names else "take"
    return f"{names} {verb} {percent(found.share_of_time(seconds))} of the time"


def _at(total: OperatorResult, roof: str) -> str:
    if total.share_of_roof is None:
        return ""
    return ", served from cache" if is_from_cache(total) else f" at {percent(total.share_of_roof)} of the {roof}"


def _launches(operators: list[OperatorResult]) -> tuple[int, Source | None]:
    """Returns how many calls Python makes, and the line that makes the most."""
    launches: Counter[Source | None] = Counter()
    for each in operators:
        launches[each.source] += sum(kernel.calls for kernel in each.kernels) or each.calls
    return launches.total(), max(launches, key=launches.__getitem__, default=None)


def _between_launches(found: Breakdown, seconds: float) -> tuple[str, Source | None]:
    """Returns why a GPU has short gaps, and the line that launches the most kernels."""
    if sum(each.seconds for each in found.operators if each.uncounted == "graph") > found.activity.work_seconds / 2:
        return "between its graphs: shorten the Python between their launches, or try a larger batch", None
    eager = [each for each in found.operators if each.uncounted != "graph"]
    count, source = _launches(eager)
    if seconds > count * _SLOWEST_LAUNCH:
        return "in gaps that are too long for launches: look for Python work between the operators", None
    kernels = f"{count / found.steps:,.0f} kernels a step" if found.steps else plural(count, "kernel")
    if (mean := sum(each.seconds for each in eager) / count) < _SHORT_KERNEL:
        kernels += f", of {duration(mean)} on average"
    graphs = 'CUDA graphs, as in torch.compile(model, mode="reduce-overhead")'
    return f"waiting for Python to launch {kernels}: try a larger batch or {graphs}", source


def _idle(found: Breakdown, faults: Faults) -> Finding:
    """Covers the idle time that no particular fault explains."""
    idle, on_cpu = max(0, found.split.idle - faults.idle_seconds), found.device.kind == "cpu"
    amount = percent(found.share_of_time(idle))
    if idle < 0.9 * found.split.idle:
        amount = f"for another {amount}"
    opening = f"The {_subject(found)} {'runs no operator' if on_cpu else 'is idle'} {amount} of the time"
    paused, source = faults.pauses()
    paused = min(paused, idle)
    at_stake = max(paused, idle - paused)
    mostly = "mostly " if at_stake < 0.8 * idle else ""
    if paused >= idle / 2:
        cause = f"in pauses of over {PAUSE_MS} ms: look for I/O or other Python work, and move it out of the loop"
    elif on_cpu:
        cause = "waiting for Python: try a larger batch or torch.compile(model)"
        _, source = _launches(found.operators)
    else:
        cause, source = _between_launches(found, at_stake)
    return Finding(found.share_of_time(idle), sentence(f"{opening}, {mostly}{cause}.", source), at_stake)


def _finding(found: Breakdown, seconds: float, text: str, operators: list[OperatorResult]) -> Finding:
    return Finding(found.share_of_time(seconds), sentence(text, main_source(operators)), seconds)


def _communication(found: Breakdown, _: Faults) -> Finding | None:
    exposed = found.activity.busy_seconds - found.activity.work_seconds
    text = (
        f"Collectives take {percent(found.share_of_time(exposed))} of the time with no other work beside them, waits "
        "for other ranks included: try a larger batch for each rank, or overlap them with compute."
    )
    return _finding(found, exposed, text, [each for each in found.operators if each.family == "collective"])


def _transfers(found: Breakdown, faults: Faults) -> Finding | None:
    """Those that other work hides cost nothing."""
    copies = [each for each in found.operators if each.family == "transfer"]
    copying = sum(each.seconds for each in copies)
    other_work = sum(each.seconds for each in found.operators if each.family not in ON_LINKS)
    exposed = min(copying, found.activity.work_seconds - other_work) - faults.work_seconds("unpinned_copy")
    advice = "keep data on the GPU, or copy from pinned memory with non_blocking=True"
    text = f"Copies to and from the GPU take {percent(found.share_of_time(copying))} of the time: {advice}."
    return _finding(found, exposed, text, copies)


def _unused_tensor_cores(found: Breakdown, _: Faults) -> Finding | None:
    slow = [each for each in found.operators if each.family in EXACT_FLOPS and each.dtype == "fp32"]
    slow = [each for each in slow if found.side_of(each) == "compute"]
    half = "bf16" if roof_for(found.roofs, "bf16").tflops else "fp16"
    peak, half_peak = roof_for(found.roofs, "fp32").tflops, roof_for(found.roofs, half).tflops
    if found.device.kind == "cpu" or not slow or not peak or not half_peak or half_peak < 1.5 * peak:
        return None
    seconds = sum(each.seconds for each in slow)
    cause = "the tensor cores are unused"
    if found.device.name.startswith("AMD"):  # its matrix cores do fp32 too
        cause = f"the {half} peak is {number(half_peak / peak)} times as high"
    fix = 'torch.autocast("cuda", torch.bfloat16)' if half == "bf16" else 'torch.autocast("cuda"), with a GradScaler'
    taken = _take(f"fp32 {_names(slow, _EXACT_WORDS)}", found, seconds)
    text = f"{taken}: {cause}. Run the forward pass under {fix}."
    return _finding(found, seconds * (1 - peak / half_peak), text, slow)


def _unfused(found: Breakdown, faults: Faults) -> Finding | None:
    light = [each for each in found.operators if each.family in _FUSIBLE and not each.uncounted]
    if not light:
        return None
    total = combined(light)
    taken = _take(_names(light, _FUSIBLE), found, total.seconds)
    text = f"{taken[0].upper()}{taken[1:]}{_at(total, 'bandwidth')}: fusing them would help, with torch.compile(model)."
    unexplained = total.seconds - faults.work_seconds("attention") - faults.work_seconds("loop_optimizer")
    return _finding(found, unexplained * _FUSING_SAVES, text, light)


def _thin_matmuls(found: Breakdown, faults: Faults) -> Finding | None:
    thin = [each for each in found.operators if each.family == "matmul" and found.side_of(each) == "memory"]
    if not (thin := [each for each in thin if not faults.explains(each)]):
        return None
    total = combined(thin)
    text = (
        f"{_take('Memory-bound matmuls', found, total.seconds)}{_at(total, 'bandwidth')}: "
        "a larger batch or quantised weights would do more work per byte read."
    )
    return _finding(found, total.seconds / 2, text, thin)


def _far_from_roof(found: Breakdown, faults: Faults) -> Finding | None:
    """A CPU's roof is that of all its cores, so few threads or other programs also keep an operator far under it."""
    others = (each for each in found.operators if each.family not in _FUSIBLE and each.share_of_roof is not None)
    totals = [group.total for group in grouped(each for each in others if not faults.explains(each))]
    if not totals or found.device.kind == "cpu":
        return None

    def attainable_saving(total: OperatorResult) -> float:
        return total.seconds * (1 - (total.share_of_roof or 0) / ATTAINABLE)

    worst = max(totals, key=attainable_saving)
    text = (
        f"{worst.name} takes {percent(found.share_of_time(worst.seconds))} of the time{_at(worst, 'roof')}, where "
        f"good kernels reach {percent(ATTAINABLE)}: look at its shapes."
    )
    return _finding(found, attainable_saving(worst), text, [worst])


def _slowed(found: Breakdown, _: Faults) -> Finding | None:
    if not (slow := found.slow_clock):
        return None
    seconds = slow.lost * found.activity.work_seconds
    return Finding(found.share_of_time(seconds), f"The GPU is slowed. {slow.sentence} {slow.advice}", seconds)


def uncounted_sentences(found: Breakdown) -> list[str]:
    """The largest first."""
    seconds: dict[Uncounted, float] = defaultdict(float)
    for each in found.operators:
        if each.uncounted:
            seconds[each.uncounted] += each.seconds
    work = sum(each.seconds for each in found.operators if each.family != "collective")
    how = HOW_TO_COUNT
    if found.device.kind == "cpu":
        how = how | {"custom": "is in operators that rooftop has no formula for"}
    sentences = [
        f"{percent(seconds[why] / work)} of the {_subject(found)}'s work is not counted, since it {how[why]}."
        for why in sorted(seconds, key=seconds.__getitem__, reverse=True)
        if seconds[why] > 0.005 * work
    ]
    if found.share_of_time(unseen := found.activity.unseen_seconds) > 0.005:
        sentences.append(
            f"For {duration(unseen)} the job waited for GPU work that the trace lacks, such as work from before it "
            "began. That is not idle time, and the rates leave it out."
        )
    return sentences


def _mostly_uncounted(found: Breakdown, faults: Faults) -> Finding | None:
    """It gives way to a large fault, which can be fixed without counting anything. The notes then say it."""
    sentences = uncounted_sentences(found)
    if found.amounts is not None or not sentences or any(each.gain >= WORTH_SAYING for each in faults.findings):
        return None
    return Finding(share(found.uncounted_seconds, found.recorded_seconds) or 0, sentences[0])


def _overview(found: Breakdown, has_findings: bool) -> str:
    dense = [each for each in found.operators if found.side_of(each) == "compute"]
    if found.bound == "compute" and dense:
        total = combined(dense)
        taken = _take(_names(dense, _EXACT_WORDS), found, total.seconds)
        text = f"Compute-bound: {taken} at {percent(total.share_of_roof)} of the peak."
        if has_findings or not _NEAR_PEAK <= (total.share_of_roof or 0) <= 1:
            return text
        return f"{text} Only less work or a lower precision would help much."
    longest = grouped(found.operators)[0].total
    return f"{longest.name} takes the most time: {percent(found.share_of_time(longest.seconds))}{_at(longest, 'roof')}."


_FINDERS: tuple[Callable[[Breakdown, Faults], Finding | None], ...] = (
    _idle, _communication, _transfers, _unused_tensor_cores, _unfused, _thin_matmuls, _far_from_roof, _mostly_uncounted,
    _slowed,
)  # fmt: skip


def advice(found: Breakdown) -> list[str]:
    """Gives at least one sentence, unless there is a step or a line but no operator to judge by."""
    faults = Faults(found)
    if not found.operators and (found.step or found.lines):
        return [saving(each, found) for each in faults.findings]
    # A slowed clock keeps operators under their roofs, and swings so that a window's kernels misjudge the idle time.
    unsure = (_far_from_roof, _idle) if found.slow_clock and found.share_of_time(found.split.idle) < 0.5 else ()
    finders = [find for find in _FINDERS if find not in unsure]
    general = [finding for find in finders if (finding := find(found, faults)) and finding.gain >= WORTH_SAYING]
    findings = sorted(
        [*faults.findings, *general], key=lambda each: -(each.seconds or each.gain * found.activity.seconds)
    )
    worthwhile = [saving(each, found) for each in findings]
    if not found.operators:
        return worthwhile or ["Nothing ran."]
    # Small gains are said second where the job is mostly at a roof, or where no roof is known to judge it by.
    least_first = 2 * WORTH_SAYING if found.bound in ("compute", "unknown") else WORTH_SAYING / 2
    if not findings or findings[0].gain < least_first:
        return [_overview(found, bool(worthwhile)), *worthwhile]
    return worthwhile
