"""The steps of a saved trace, their parts, and the user's functions that the host spent them in."""

import bisect
import itertools
from collections import Counter
from typing import NamedTuple

from rooftop.events import LineSamples, Parts, Source
from rooftop.events.profile import Marker, StepStage, WaitsIn
from rooftop.profile.blame import Blame, Host
from rooftop.profile.intervals import MICROSECOND, Coverage, Interval, Spans, union
from rooftop.profile.trace import Trace

_MOST_LINES = 200
_SAME_WORK = 0.1  # A first step whose count of operators is further than this from the next one's is not a usual step.
_KEEPING_UP = 0.05  # of the steps' time: a GPU that falls less far behind than this leaves the host's clock true


_WAITS_IN: dict[str, WaitsIn] = {
    "data": "loader",
    "forward": "forward",
    "backward": "backward",
    "optimizer": "optimizer",
}


class TracedStep(NamedTuple):
    stage: StepStage
    seconds: float
    parts: Parts
    work_seconds: float


def _count(starts: list[float], span: Interval) -> int:
    return bisect.bisect_left(starts, span[1]) - bisect.bisect_left(starts, span[0])


def _by_optimizer(trace: Trace, host: Host) -> list[Interval]:
    """A step ends with the last optimiser before the next backward pass."""
    backward = sorted(start for start, _, _ in trace.backward)
    ends: list[float] = []
    for _, end in union(each[:2] for each in trace.optimizing):
        if _count(backward, (ends[-1] if ends else host.span[0], end)):
            ends.append(end)
        elif ends:
            ends[-1] = end
    return list(itertools.pairwise([host.span[0], *ends]))


def _stages(trace: Trace, host: Host) -> dict[Interval, StepStage]:
    operators = sorted(op.start for ops in trace.ops.values() for op in ops)
    starts = operators or sorted(launch.start for launched in trace.launches.values() for launch in launched)
    marked = sorted(each[:2] for each in trace.steps if _count(starts, each[:2]))
    spans = marked or _by_optimizer(trace, host)
    stages: dict[Interval, StepStage] = dict.fromkeys(spans, "steady")
    # Without marks, the trace may begin inside the first step, or with the job's start-up.
    if not marked and len(spans) > 1:
        first, second = (_count(operators, span) for span in spans[:2])
        if abs(first - second) > _SAME_WORK * second:
            stages[spans[0]] = "starting"
    elif not marked and spans and not _count(operators, (host.span[0], min(each[0] for each in trace.backward))):
        return {}
    compiling = Coverage(each[:2] for each in trace.compiling)
    return {span: "compiling" if compiling.seconds(*span) else stage for span, stage in stages.items()}


def _parts(trace: Trace, host: Host, steps: list[Interval]) -> Spans[str]:
    """A forward pass runs from its first operator to the backward pass, or to the step's last operator."""
    marks = [(each.start, each.end, "data") for each in trace.loading]
    marks += [(each.start, each.end, "optimizer") for each in trace.optimizing + trace.zeroing]
    taken = Spans([*marks, *((start, end, "backward") for start, end, _ in trace.backward)])
    free = [span for span in union(op[:2] for op in trace.ops.get(host.thread, ())) if not taken.at(span[0])]
    starts = [start for start, _ in free]
    breaks = sorted([*starts, *(start for start, _ in steps)])
    passes: list[Interval] = []
    for start, end in union(each[:2] for each in trace.backward):
        if passes and not _count(breaks, (passes[-1][1], start)):
            start = passes.pop()[0]
        passes.append((start, end))
    marks += [(start, end, "backward") for start, end in passes]
    # Operators between the optimiser and the next forward pass, such as the loss's .item(), need no gradient.
    tracked = sorted(span[0] for _, _, number in trace.backward if (span := host.forward_span(number))) or starts
    backward = Spans((start, end, end) for start, end in passes)
    for step in steps:
        since, own = step[0], list(backward.within(step))
        for start, end, _ in own:
            if _count(tracked, (since, start)):
                marks.append((tracked[bisect.bisect_left(tracked, since)], start, "forward"))
            since = end
        if not own and (inside := free[bisect.bisect_left(starts, step[0]) : bisect.bisect_left(starts, step[1])]):
            marks.append((inside[0][0], inside[-1][1], "forward"))
    return Spans(marks)


class Loop:
    def __init__(self, trace: Trace, host: Host) -> None:
        self.marker: Marker = "profiler" if trace.steps else "optimizer"
        self._host, self._stages = host, _stages(trace, host)
        self._parts = _parts(trace, host, list(self._stages))

    def _split(self, span: Interval, seconds: float, blame: Blame) -> Parts:
        """Data is the host's time in the DataLoader. The other parts share the rest by what each cost the device."""
        spent, loading = dict.fromkeys(_WAITS_IN, 0.0), 0.0
        for start, end, part in self._parts.within(span):
            spent[part] += blame.seconds(start, end)
            if part == "data":
                loading += (end - start) * MICROSECOND
        spent["other"] = max(0, blame.seconds(*span) - sum(spent.values()))
        del spent["data"]
        rest, total = max(0, seconds - loading), sum(spent.values())
        if not total:
            return Parts(loading, other=rest)
        return Parts(loading, **{part: rest * each / total for part, each in spent.items()})

    def steps(self, blame: Blame) -> list[TracedStep]:
        """Steps are timed by the host's clock, unless the GPU fell further and further behind it."""
        on_host = [(end - start) * MICROSECOND for start, end in self._stages]
        on_device = [blame.seconds(*span) for span in self._stages]
        times = on_host if sum(on_device) < (1 + _KEEPING_UP) * sum(on_host) else on_device
        return [
            TracedStep(stage, seconds, self._split(span, seconds, blame), blame.work_seconds(*span))
            for (span, stage), seconds in zip(self._stages.items(), times, strict=True)
        ]

    def lines(self) -> tuple[int, tuple[LineSamples, ...]]:
        """Returns the microseconds of the steady steps, or else of the whole trace, and each function's part."""
        spans = [span for span, stage in self._stages.items() if stage == "steady"] or [self._host.span]
        spent: Counter[tuple[Source, WaitsIn]] = Counter()
        for span in spans:
            for start, end, source in self._host.lines.within(span):
                spent[source, "other"] += round(end - start)
                for since, until, part in self._parts.within((start, end)):
                    spent[source, _WAITS_IN[part]] += round(until - since)
                    spent[source, "other"] -= round(until - since)
        lines = (LineSamples(source, samples, part) for (source, part), samples in spent.most_common(_MOST_LINES))
        return round(sum(end - start for start, end in spans)), tuple(each for each in lines if each.samples > 0)
