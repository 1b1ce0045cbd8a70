"""A job's profile, as `rooftop profile` prints it. The fields are public JSON: add, never rename."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from rooftop import events as ev
from rooftop.common.errors import UsageError
from rooftop.common.text import percent, plural, ranges
from rooftop.events.profile import EXACT_FLOPS, MODEL_PARTS
from rooftop.roofline import Bound, roof_for, share
from rooftop.state.devices import DeviceState
from rooftop.state.profile import JobProfile, RankProfile
from rooftop.state.steps import StepTotals
from rooftop.state.store import Store
from rooftop.views.profile.advice import advice, uncounted_sentences
from rooftop.views.profile.baseline import BaselineResult, compared, outline
from rooftop.views.profile.breakdown import Breakdown, Split
from rooftop.views.profile.operators import OperatorResult, is_from_cache
from rooftop.views.profile.readings import Estimate, GpuReadings, estimate, gpu_readings, readings_between, slow_clock
from rooftop.views.profile.steps import (
    LineResult,
    StepResult,
    each_line_once,
    lasting_slowdown,
    line_cells,
    line_results,
    step_result,
)
from rooftop.views.results import SCHEMA, RoofResult

_WAITING = 0.1  # of the time: how much longer the others must spend in collectives than the rank they wait for
_OVER_PEAK = 1.05
_LEAST_UNSAMPLED = 0.02  # of the time
_BUSY_PCT = 90
_CROWDED = 0.2  # of the CPU, taken by other programs or left spare
_MOSTLY_IN_SYNCS = 0.2  # of the host's time
_ONLY_A_LAUNCH = (
    "Steps, operators and their FLOPs need a hook inside the job. To get them, start it as rooftop profile -- COMMAND."
)


class ProfiledDevice(Struct, frozen=True):
    name: str | None
    kind: str | None
    roof: RoofResult
    peaks_tflops: dict[str, float] = {}


class RankResult(Struct, frozen=True):
    rank: int
    device: str
    seconds: float
    busy_seconds: float
    work_seconds: float
    communication_seconds: float


class PhaseResult(Struct, frozen=True):
    name: Literal["starting", "compiling", "steady"]
    began: float
    seconds: float
    tflops: float | None = None
    memory_gb_per_s: float | None = None
    intensity: float | None = None
    longest_operator: str | None = None


class Profile(Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    title: str
    device: ProfiledDevice
    rank: int | None = None
    seconds: float = 0
    sampled_seconds: float | None = None  # None for a saved trace, which is read whole
    windows: int = 0
    busy_seconds: float = 0
    communication_seconds: float = 0
    unattributed_seconds: float = 0
    split_seconds: Split | None = None
    flops: float | None = None
    bytes: float | None = None
    tflops: float | None = None
    memory_gb_per_s: float | None = None
    intensity: float | None = None
    rates_source: Literal["counted", "estimated"] | None = None  # from the operators, or from the GPU's counters
    mfu: float | None = None
    bound: Bound = "unknown"
    summary: str
    advice: list[str] = []  # after the summary, in the order of what they could save
    notes: list[str] = []
    slowest_rank: int | None = None
    ranks: list[RankResult] = []
    phases: list[PhaseResult] = []
    step: StepResult | None = None
    peak_memory_bytes: int | None = None
    lines: list[LineResult] = []
    gpu_readings: GpuReadings | None = None
    other_programs_share: float | None = None  # of the CPU, where that may have slowed the job
    exit_status: int | None = None
    baseline: BaselineResult | None = None
    operator_steps: float | None = None  # how many steps' work the operators add up to
    operators: list[OperatorResult] = []

    @property
    def has_results(self) -> bool:
        return bool(self.windows or self.step or self.lines)


def device_of(store: Store, job: JobProfile, rank: RankProfile) -> DeviceState:
    return store.devices[job.started.host, rank.dev]


def _rank_result(rank: RankProfile, activity: ev.Activity) -> RankResult:
    times = activity.seconds, activity.busy_seconds, activity.work_seconds, activity.communication_seconds
    return RankResult(rank.rank, rank.dev, *times)


def _waiting(rank: RankResult) -> float:
    return share(rank.busy_seconds - rank.work_seconds, rank.seconds) or 0


def _slowest(ranks: list[RankResult]) -> tuple[RankResult, str] | None:
    """A collective's time includes waiting, so the rank that comes last spends the least in them."""
    talking = sorted((each for each in ranks if each.communication_seconds), key=_waiting)
    if len({each.rank for each in talking}) < 2:
        return None
    last, *others = talking
    theirs, own = _waiting(others[len(others) // 2]), _waiting(last)
    if theirs - own < _WAITING or theirs < 1.5 * own:
        return None
    alike = [each.rank for each in others if _waiting(each) - own < _WAITING / 2]
    company = f" So does rank {ranges(alike)}." if alike else ""
    who = "it spends" if len(others) == 1 else "they spend"
    return last, (
        f"{'The other rank waits' if len(others) == 1 else 'The other ranks wait'} for rank {last.rank}: "
        f"{who} {percent(theirs)} of the time in collectives, and rank {last.rank} only {percent(own)}.{company}"
    )


def _phases(profile: Profile) -> list[PhaseResult]:
    if not (step := profile.step):
        return []
    rates = profile.tflops, profile.memory_gb_per_s, profile.intensity
    longest = profile.operators[0].name if profile.operators else None
    began = step.starting_seconds + step.compiling_seconds
    phases = (
        PhaseResult("starting", 0, step.starting_seconds),
        PhaseResult("compiling", step.starting_seconds, step.compiling_seconds),
        PhaseResult("steady", began, step.count * step.seconds, *rates, longest),
    )
    return [each for each in phases if each.seconds]


def _notes(found: Breakdown, job: JobProfile) -> list[str]:
    notes = uncounted_sentences(found)
    if found.roofs and found.roofs.note:
        notes.append(found.roofs.note)
    exact = [each for each in found.operators if each.family in EXACT_FLOPS and each.dtype]
    roofless = sorted({str(each.dtype) for each in exact if not roof_for(found.roofs, str(each.dtype)).tflops})
    if roofless and found.roof.memory_gb_per_s:
        notes.append(f"The peak for {' and '.join(roofless)} is not known here, so those operators are not judged.")
    cached = sum(each.seconds for each in found.operators if is_from_cache(each))
    if found.share_of_time(cached) > 0.02:
        notes.append("Some operators lie above the roof: their data came from a cache, and not from memory.")
    if any(each.bound == "compute" and (each.share_of_roof or 0) > _OVER_PEAK for each in found.operators):
        notes.append(
            "Some operators lie above the peak. Either the roof is not this device's, or their kernels skip work "
            "that is counted, as Winograd convolutions and masked attention do."
        )
    if found.device.kind == "cpu" and found.roof.ridge and len(job.ranks) > 1:
        notes.append(f"The roof is the whole CPU's, which {len(job.ranks)} processes share.")
    seen = len({each.rank for each in job.ranks})
    if seen < job.world and found.activity.communication_seconds:
        how = "Give every rank's trace" if job.started.saved else "Only this node's ranks are seen, so run it on each"
        notes.append(
            f"This covers {plural(seen, 'rank')} of {job.world:,}. {how} to find one that the others wait for."
        )
    return notes


def _sampling_notes(found: Breakdown, job: JobProfile, steps: StepTotals) -> list[str]:
    notes = [_ONLY_A_LAUNCH] if job.started.attached else []
    in_syncs = sum(each.share for each in found.lines if each.waits_in == "sync")
    if found.device.kind != "cpu" and in_syncs > _MOSTLY_IN_SYNCS:
        notes.append(
            "The lines' shares are of host time. A line that syncs also waits for work that earlier lines launched."
        )
    if job.started.saved or not found.step:
        return notes
    unsampled = 1 - found.activity.seconds / (found.step.count * found.step.seconds or 1)
    if found.activity.seconds and unsampled > _LEAST_UNSAMPLED:
        notes.append(
            f"Steps with inputs of another size take {percent(unsampled)} of the time. None of them has been recorded, "
            "so the operators and totals leave them out."
        )
    if found.device.kind != "cpu" and (slowdown := lasting_slowdown(steps)):
        notes.append(slowdown)
    return notes


def _other_programs_share(job: JobProfile, device: DeviceState) -> float | None:
    """A job on a GPU needs few cores, so other programs matter to it only when they leave none."""
    use = job.cpu_use
    is_crowded = use and use.others >= _CROWDED and (device.info.kind == "cpu" or use.spare < _CROWDED)
    return use.others if use and is_crowded else None


def _why_empty(job: JobProfile) -> str:
    if job.started.attached:
        return "No line of Python was seen." if job.ended else "Sampling the job's lines."
    return job.waiting or "Waiting for the job's first steps."


def _sentences(found: Breakdown, job: JobProfile, readings: GpuReadings | None) -> list[str]:
    """Gives at least one. The host runs ahead of a busy GPU, so the line on which it then waits is not at fault."""
    utilisation = (readings.utilization_pct or 0) if readings else 0
    if found.lines and not found.step and not found.operators and utilisation >= _BUSY_PCT:
        return [f"The GPU runs kernels {utilisation:.0f}% of the time, so no line of Python keeps it waiting for long."]
    if sentences := advice(found) if found.activity.seconds or found.step or found.lines else []:
        return sentences
    if lines := each_line_once(found.lines):
        share_of_time, where, *_ = line_cells(lines[0])
        return [f"The job spends {share_of_time} of its time on {where}, more than on any other line."]
    return job.notes[:1] or [_why_empty(job)]


def _with_estimate(profile: Profile, device: DeviceState, found: Estimate) -> Profile:
    """Where the operators cannot be counted, the job's dot comes from the GPU's counters."""
    point = found.point
    return replace(
        profile,
        device=replace(profile.device, roof=RoofResult.of(device.roof(point.dtype))),
        tflops=point.tflops,
        memory_gb_per_s=point.memory_gb_per_s,
        intensity=point.intensity,
        rates_source="estimated",
        bound=found.bound if profile.bound == "unknown" else profile.bound,
        notes=[*profile.notes, "The job's rates are estimated from the GPU's counters, which see every program on it."],
    )


def _empty_profile(job: JobProfile) -> Profile:
    return Profile(
        title=job.started.title,
        device=ProfiledDevice(None, None, RoofResult.of(roof_for(None, "fp32"))),
        summary=job.notes[0] if job.notes else _why_empty(job),
        notes=job.notes[1:],
        exit_status=job.ended.status if job.ended else None,
    )


def rank_position(job: JobProfile, number: int) -> int:
    numbers = [each.rank for each in job.ranks]
    if number not in numbers:
        raise UsageError(f"There is no rank {number} in this profile. Choose from {ranges(numbers)}.")
    return numbers.index(number)


def job_profile(store: Store, job: JobProfile, position: int | None = None) -> Profile:
    """Describes the rank at `position` in `job.ranks`, or else the one that the others wait for, or else the first."""
    ranks, until = job.ranks, job.ended.t if job.ended else store.now
    if not ranks:
        return _empty_profile(job)
    activities = [each.activity(job.steps_of(each), until) for each in ranks]
    results = list(map(_rank_result, ranks, activities))
    slowest = _slowest(results)
    if position is None:
        position = results.index(slowest[0]) if slowest else 0
    rank, activity = ranks[position], activities[position]
    device = device_of(store, job, rank)
    steps, lines = job.steps_of(rank), line_results(job.lines.get(rank.rank))
    step = step_result(steps, () if job.started.saved else lines, on_cpu=device.info.kind == "cpu")
    if not step and not any(each.waits_in in MODEL_PARTS for each in lines):
        # With no model to feed, a generator may well be the job's own work.
        lines = [replace(each, waits_in="other") if each.waits_in == "generator" else each for each in lines]
    found = Breakdown.of(activity, device.info, device.roofs)._replace(step=step, lines=lines)
    flops, moved = found.amounts or (None, None)
    readings = readings_between(device, *((steps.began, steps.latest) if step else (job.started.t, until)))
    means, found = gpu_readings(device, readings), found._replace(slow_clock=slow_clock(device, readings))
    sentences = [slowest[1], *_sentences(found, job, means)] if slowest else _sentences(found, job, means)
    notes = *job.notes, *_sampling_notes(found, job, steps), *_notes(found, job)
    if taken := _other_programs_share(job, device):
        notes = (
            *notes,
            f"The machine was busy: other programs took {percent(taken)} of the CPU, which may have slowed the job.",
        )
    peaks = device.roofs.tflops if device.roofs else {}
    profile = Profile(
        title=job.started.title,
        device=ProfiledDevice(device.info.name or None, device.info.kind, RoofResult.of(found.roof), peaks),
        rank=rank.rank if len(ranks) > 1 or job.world > 1 else None,
        seconds=activity.seconds or (step.count * step.seconds if step else until - job.started.t),
        sampled_seconds=None if job.started.saved else rank.sampled_seconds,
        windows=rank.windows,
        busy_seconds=activity.busy_seconds,
        communication_seconds=activity.communication_seconds,
        unattributed_seconds=found.uncounted_seconds,
        split_seconds=found.split if activity.seconds else None,
        flops=flops,
        bytes=moved,
        tflops=share(flops, found.recorded_seconds * 1e12),
        memory_gb_per_s=share(moved, found.recorded_seconds * 1e9),
        intensity=share(flops, moved),
        rates_source=None if flops is None else "counted",
        mfu=found.mfu,
        bound=found.bound if activity.seconds else "unknown",
        summary=sentences[0],
        advice=sentences[1:],
        notes=[note for note in notes if note not in sentences],
        slowest_rank=slowest[0].rank if slowest else None,
        ranks=results,
        exit_status=job.ended.status if job.ended else None,
        step=found.step,
        peak_memory_bytes=steps.peak_memory_bytes,
        lines=each_line_once(lines),
        gpu_readings=means,
        other_programs_share=taken,
        operator_steps=found.steps,
        operators=found.operators,
    )
    if flops is None and (estimated := estimate(device, readings)):
        profile = _with_estimate(profile, device, estimated)
    profile = replace(profile, phases=[] if job.started.saved else _phases(profile))
    return replace(profile, baseline=compared(store.baseline, outline(profile))) if store.baseline else profile
