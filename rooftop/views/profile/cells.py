"""A profile as table cells and short lines, and as a roofline. The dashboard and the printed report share them."""

from collections.abc import Callable
from typing import NamedTuple

from rooftop.common import text
from rooftop.common.text import number, percent, plural, size
from rooftop.roofline import share
from rooftop.views.pictures import Picture
from rooftop.views.profile.advice import HOW_TO_COUNT
from rooftop.views.profile.findings import place
from rooftop.views.profile.operators import OperatorResult, grouped, is_from_cache, short_name
from rooftop.views.profile.report import Profile, RankResult
from rooftop.views.scene import Mark, Place, Scene, joined

_LEAST_MARK = 0.02  # of the operators' time
_LEAST_INTENSITY = 0.125  # a copy does no FLOPs, and is drawn here, at its true share of the bandwidth


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return text.duration(seconds) if seconds >= 1e-8 else "0"


def shapes_text(operator: OperatorResult) -> str:
    if operator.shapes is None:
        return f"in {operator.launched_by}" if operator.launched_by else "other shapes"
    return ", ".join("×".join(map(str, shape)) for shape in operator.shapes) or "scalars"


def small_percent(part: float | None) -> str:
    return "<0.1%" if part is not None and 0 < part < 0.0005 else percent(part)


def _rate(value: float | None) -> str:
    if not value:
        return ""
    return number(value) if value >= 0.001 else "<0.001"


def _bound(operator: OperatorResult) -> str:
    return "not counted" if operator.uncounted else {"interconnect": "link"}.get(operator.bound, operator.bound)


class Column(NamedTuple):
    title: str
    width: int
    text: Callable[[OperatorResult, float], str]  # given the profile's seconds
    order: Callable[[OperatorResult], float | str]  # the greatest comes first


def _of_roof(operator: OperatorResult, _: float) -> str:
    if operator.share_of_roof is None:
        return ""
    return "cache" if is_from_cache(operator) else small_percent(operator.share_of_roof)


COLUMNS = (
    Column("time", 8, lambda op, _: duration(op.seconds), lambda op: op.seconds),
    Column("share", 5, lambda op, whole: small_percent(share(op.seconds, whole)), lambda op: op.seconds),
    Column("calls", 9, lambda op, _: f"{op.calls:,}", lambda op: op.calls),
    Column("dtype", 5, lambda op, _: (op.dtype or "")[:5], lambda op: op.dtype or ""),
    Column("TFLOPS", 7, lambda op, _: _rate(op.tflops), lambda op: op.tflops or 0),
    Column("GB/s", 7, lambda op, _: _rate(op.memory_gb_per_s), lambda op: op.memory_gb_per_s or 0),
    Column("bound", 11, lambda op, _: _bound(op), _bound),
    Column("of roof", 8, _of_roof, lambda op: op.share_of_roof or 0),
    Column("to save", 8, lambda op, _: duration(op.recoverable_seconds), lambda op: op.recoverable_seconds or 0),
)


def operator_sentence(operator: OperatorResult) -> str:
    each = f"{duration(operator.seconds / max(1, operator.calls))} a call"
    if operator.source:
        each += f" from {place(operator.source)}"
    if operator.uncounted:
        return f"{each}. It is not counted, since it {HOW_TO_COUNT[operator.uncounted]}."
    if operator.intensity is None:
        return f"{each}."
    moved = f"{size((operator.bytes or 0) / max(1, operator.calls))}"
    work = f"{each}, moving {moved}" + (f" at {number(operator.intensity)} FLOP/byte." if operator.flops else ".")
    if not operator.recoverable_seconds:
        return work
    least = (operator.seconds - operator.recoverable_seconds) / max(1, operator.calls)
    return f"{work} At the roof it would take {duration(least)}."


def split_parts(profile: Profile) -> list[tuple[str, str, float]]:
    """Each part's field, its words and its share of the time."""
    split = profile.split_seconds
    if not split or not profile.seconds:
        return []
    words = {"memory": "memory-bound", "unknown": "not counted" if profile.device.roof.ridge else "not judged"}
    parts = [(name, words.get(name, name), getattr(split, name) / profile.seconds) for name in split.__struct_fields__]
    return [part for part in parts if part[2] >= 0.005]


def _is_lower_bound(profile: Profile) -> bool:
    return profile.rates_source == "counted" and profile.unattributed_seconds > 0.02 * profile.busy_seconds


def totals_line(profile: Profile) -> str:
    if profile.tflops is None:
        return "Too little is counted to give the job's TFLOPS."
    least = "At least " if _is_lower_bound(profile) else "About " if profile.rates_source == "estimated" else ""
    rates = f"{least}{number(profile.tflops)} TFLOPS and {number(profile.memory_gb_per_s)} GB/s"
    return f"{rates}." if profile.mfu is None else f"{rates}; {percent(profile.mfu)} of the peak FLOPS (MFU)."


def extent(profile: Profile) -> str:
    if profile.sampled_seconds is None or not profile.windows:
        return duration(profile.seconds)
    sampled = f"{plural(profile.windows, 'window')} ({duration(profile.sampled_seconds)})"
    return f"{duration(profile.seconds)}, with operators from {sampled}"


def step_figures(profile: Profile) -> list[str]:
    """Returns what goes beside the step: steps/s, MFU and peak memory, where they are known."""
    figures = [f"{number(1 / profile.step.seconds)} steps/s"] if profile.step and profile.step.seconds else []
    if profile.mfu is not None:
        figures.append(f"MFU {percent(profile.mfu)}")
    if profile.peak_memory_bytes:
        figures.append(f"peak memory {text.memory(profile.peak_memory_bytes)}")
    return figures


def rank_cells(rank: RankResult) -> list[str]:
    """Work, collectives alone, and idle."""
    parts = rank.work_seconds, rank.busy_seconds - rank.work_seconds, rank.seconds - rank.busy_seconds
    return [percent(share(max(0, part), rank.seconds)) for part in parts]


def scene_of_profile(profile: Profile, most_operators: int = 10) -> Scene | None:
    roof = profile.device.roof.as_roof()
    if not roof.ridge or not profile.seconds:
        return None
    totals = [group.total for group in grouped(profile.operators)]
    whole = sum(total.seconds for total in totals if total.family != "collective")
    marks = []
    for total in totals:
        if total.intensity is None or not total.memory_gb_per_s or total.seconds < _LEAST_MARK * whole:
            continue
        intensity = max(total.intensity, _LEAST_INTENSITY)
        own_roof = roof
        if total.kind in ("matmul", "attention", "convolution") and total.dtype in profile.device.peaks_tflops:
            own_roof = roof._replace(dtype=total.dtype, tflops=profile.device.peaks_tflops[total.dtype])
        point = intensity, intensity * total.memory_gb_per_s / 1000
        marks.append(
            Mark(short_name(total.name), *point, "operator", own_roof, share=min(1, total.seconds / profile.seconds))
        )
    marks = marks[:most_operators]
    if profile.tflops and profile.intensity:
        marks.append(
            Mark(
                "the job, at least" if _is_lower_bound(profile) else "the job",
                profile.intensity,
                profile.tflops,
                profile.rates_source or "counted",
                roof,
            )
        )
    before = profile.baseline
    trail: tuple[tuple[Place, Place], ...] = ()
    if before and before.tflops and before.intensity and before.device == profile.device.name:
        peak = profile.device.peaks_tflops.get(before.dtype, roof.tflops)
        marks.append(
            Mark("before", before.intensity, before.tflops, "pinned", roof._replace(dtype=before.dtype, tflops=peak))
        )
        trail = joined(mark for mark in reversed(marks) if mark.kind != "operator")
    return Scene(roof, tuple(marks), trail=trail)


def picture_of_profile(profile: Profile) -> Picture | None:
    scene = scene_of_profile(profile)
    return Picture(f"{profile.title[:70]} on {profile.device.name}", "", scene) if scene else None
