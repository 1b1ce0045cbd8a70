"""A profile against an earlier one. The results' fields are public JSON: add, never rename."""

import math
from collections import defaultdict

import msgspec
from msgspec import Struct

from rooftop import events as ev
from rooftop.common.text import duration, number, percent
from rooftop.events.base import Amount
from rooftop.views.profile.operators import short_name

_LEAST_NOISE = 0.03  # of a step: two runs of one job differ by more than the steps within a run suggest
_MUCH_NOISE = 0.25
_LEAST_PART = 0.2  # of the change in the step
_LEAST_OPERATOR = 0.01  # of the longer step
_OPERATOR_NOISE = 0.15  # of an operator's own time, which comes from only a few steps
_OTHER_WORK = 1.15  # Steps whose FLOPs are further apart than this do different work.
_BUSIER = 0.15  # of the CPU
_MOST_OPERATORS = 6
_LONGEST_NAME = 40
_PARTS = {"data": "data", "forward": "forward", "backward": "backward", "optimizer": "optimiser", "other": "other"}


class _Step(Struct):
    seconds: Amount
    parts: ev.Parts | None = None
    error_seconds: Amount | None = None


class _Operator(Struct):
    name: str
    seconds: Amount


class _Roof(Struct):
    dtype: str = "fp32"


class _Device(Struct):
    name: str | None
    roof: _Roof


class _Compared(Struct):
    """The fields of a profile that a comparison needs. An older version's JSON lacks the last three."""

    device: _Device
    operators: list[_Operator]
    flops: Amount | None
    tflops: Amount | None
    intensity: Amount | None
    step: _Step | None = None
    operator_steps: Amount | None = None
    other_programs_share: Amount | None = None


class OperatorChange(Struct, frozen=True):
    """An operator's time in one step."""

    name: str
    before_seconds: float
    seconds: float


class BaselineResult(Struct, frozen=True, kw_only=True):
    title: str
    device: str | None
    seconds: float | None  # the baseline's step
    speedup: float | None = None  # the baseline's step over this one's
    within_noise: bool | None = None  # None with too few steps to tell
    parts: ev.Parts | None
    tflops: float | None
    intensity: float | None
    dtype: str
    summary: str
    notes: list[str] = []
    operators: list[OperatorChange] = []  # those that changed, the largest change first


def outline(profile: object, title: str = "", t: float = 0) -> ev.Baseline:
    """Takes a Profile or its decoded JSON. Raises msgspec.ValidationError for anything else."""
    found = msgspec.convert(profile, _Compared, from_attributes=True)
    step, steps = found.step, found.operator_steps
    operators: dict[str, float] = defaultdict(float)
    if steps:
        for each in found.operators:
            operators[each.name] += each.seconds / steps
    return ev.Baseline(
        title=title,
        device=found.device.name or "",
        seconds=step.seconds if step else None,
        error_seconds=step.error_seconds if step else None,
        parts=step.parts if step else None,
        flops=found.flops / steps if found.flops and steps else None,
        tflops=found.tflops,
        intensity=found.intensity,
        dtype=found.device.roof.dtype,
        operator_seconds=dict(operators),
        other_programs_share=found.other_programs_share,
        t=t,
    )


def _change(before: float, after: float) -> str:
    """Writes both times in the unit of the longer, as in "727 → 231 ms"."""
    unit = duration(max(before, after)).rpartition(" ")[2]
    scale = {"s": 1, "ms": 1e3}.get(unit, 1e6)
    first, second = (number(each * scale) if each * scale >= 0.01 else "0" for each in (before, after))
    return f"{first} → {second} {unit}"


def _ratio(speedup: float) -> str:
    ratio = max(speedup, 1 / speedup)
    return f"{ratio:.{2 if ratio < 2 else 1}f}× {'faster' if speedup > 1 else 'slower'}"


def _changed_parts(before: ev.Baseline, now: ev.Baseline, saved: float) -> list[str]:
    """Names the parts that account for the change."""
    if not before.parts or not now.parts:
        return []
    times = {word: (getattr(before.parts, part), getattr(now.parts, part)) for part, word in _PARTS.items()}
    shares = {word: (old - new) / saved for word, (old, new) in times.items()}
    largest = sorted(times, key=shares.__getitem__, reverse=True)
    return [f"{word} {_change(*times[word])}" for word in largest if shares[word] > _LEAST_PART]


def _changed_operators(before: ev.Baseline, now: ev.Baseline, least: float) -> list[OperatorChange]:
    old, new = before.operator_seconds, now.operator_seconds
    changes = [OperatorChange(name, old.get(name, 0), new.get(name, 0)) for name in old | new] if old and new else []

    def size(each: OperatorChange) -> float:
        return abs(each.seconds - each.before_seconds)

    large = [
        each for each in changes if size(each) > max(least, _OPERATOR_NOISE * max(each.seconds, each.before_seconds))
    ]
    return sorted(large, key=size, reverse=True)


def _without_steps(before: ev.Baseline, now: ev.Baseline) -> str:
    lacking = "This profile" if before.seconds else before.title
    rates = (
        f" The job went from {number(before.tflops)} to {number(now.tflops)} TFLOPS."
        if before.tflops and now.tflops
        else ""
    )
    return f"{lacking} has no steps, so there is no step time to compare.{rates}"


def compared(before: ev.Baseline, now: ev.Baseline) -> BaselineResult:
    notes = []
    if before.device != now.device:
        notes.append(f"The baseline ran on another device: {before.device or 'an unnamed GPU'}.")
    result = BaselineResult(
        title=before.title,
        device=before.device or None,
        seconds=before.seconds,
        parts=before.parts,
        tflops=before.tflops,
        intensity=before.intensity,
        dtype=before.dtype,
        summary=_without_steps(before, now),
        notes=notes,
    )
    if not before.seconds or not now.seconds:
        return result
    speedup, change = before.seconds / now.seconds, abs(before.seconds - now.seconds)
    steps, longer = _change(before.seconds, now.seconds), max(before.seconds, now.seconds)
    noise = max(_LEAST_NOISE * longer, 2.5 * math.hypot(before.error_seconds or 0, now.error_seconds or 0))
    within_noise: bool | None = change <= noise
    if within_noise:
        summary = f"The change is within the noise of ±{percent(noise / before.seconds)}: {steps}."
        if noise > _MUCH_NOISE * before.seconds:
            notes.append("The steps vary too much to judge from so few. Profile more steps.")
    else:
        summary = (
            f"{_ratio(speedup)}: {'; '.join([steps, *_changed_parts(before, now, before.seconds - now.seconds)])}."
        )
        if before.error_seconds is None or now.error_seconds is None:
            within_noise = None
            notes.append("There are too few steps to tell how much of that is noise.")
    slower, faster = (before, now) if speedup > 1 else (now, before)
    if not within_noise and (slower.other_programs_share or 0) - (faster.other_programs_share or 0) > _BUSIER:
        which, taken = "the baseline" if slower is before else "this run", percent(slower.other_programs_share)
        summary = (
            f"The step went {steps}, but other programs took {taken} of the CPU during {which}. Profile that again."
        )
        return msgspec.structs.replace(result, speedup=speedup, summary=summary)
    if before.flops and now.flops and not 1 / _OTHER_WORK < (work := now.flops / before.flops) < _OTHER_WORK:
        notes.append(
            f"A step now does {number(work)} times the FLOPs, so for the same work it is {_ratio(speedup * work)}."
        )
    operators = _changed_operators(before, now, noise if within_noise else _LEAST_OPERATOR * longer)
    return msgspec.structs.replace(
        result, speedup=speedup, within_noise=within_noise, summary=summary, operators=operators
    )


def baseline_sentences(result: BaselineResult) -> list[str]:
    """The summary comes first."""
    changes = [
        f"{short_name(each.name)[:_LONGEST_NAME]} {_change(each.before_seconds, each.seconds)}"
        for each in result.operators[:_MOST_OPERATORS]
    ]
    operators = [f"Operators that changed, in one step: {', '.join(changes)}."] if changes else []
    return [result.summary, *result.notes, *operators]
