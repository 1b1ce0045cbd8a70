"""The usual faults of a loop, each of which one small change removes."""

import math
from collections import defaultdict
from collections.abc import Iterator

from rooftop.common.text import percent
from rooftop.events import Source
from rooftop.events.profile import Pattern, PatternKind
from rooftop.roofline import share
from rooftop.views.profile.breakdown import Breakdown
from rooftop.views.profile.findings import Finding, place
from rooftop.views.profile.operators import OperatorResult, combined

ATTAINABLE = 0.7  # of a roof: good kernels get about this far
_LEAST_WAIT = 0.05  # of the time
_LEAST_SAVING = 0.01  # of the time that is not spent waiting for data. The changes are small, so small gains count.
_MOST_WORKERS = 32
_SPARE_WORKERS = 1.25
# The share of an optimiser's work that fusing saves, from how often each version reads and writes the parameters.
_FUSING_SAVES = {"Adam": 0.65, "AdamW": 0.65, "Adagrad": 0.5, "SGD": 0.3}
_HAVE_FOREACH = ("Adadelta", "Adagrad", "Adamax", "ASGD", "NAdam", "RAdam", "RMSprop", "Rprop")
_LAUNCHES_SAVED = 0.8  # of the idle time between an optimiser's many small operators
_SOFTMAX_SAVED = 0.8  # of what written-out attention does between its two products
_PINNING_SAVES = 0.7  # of a copy's time
_SYNCS = {
    "aten::item": (".item()", "keep the value in a tensor, and read it only every few steps"),
    "aten::is_nonzero": ("a test of a tensor", "use torch.where, or test it only every few steps"),
    "aten::to": ("a copy to the CPU", "keep the values on the GPU, and fetch them only every few steps"),
    "aten::nonzero": ("nonzero()", "multiply by the mask, or use torch.where"),
    "aten::index": ("indexing by a mask", "multiply by the mask, or use torch.where"),
    "upload": ("a copy to the GPU", "pass non_blocking=True"),
    "synchronize": ("synchronize()", "remove it"),
}
_SYNCS["aten::copy_"] = _SYNCS["aten::to"]


def _subject(source: Source | None, otherwise: str = "The loop") -> str:
    return place(source) if source else otherwise


class Faults:
    """Finds them, and keeps what they explain, so that no general finding claims the same time again."""

    def __init__(self, found: Breakdown) -> None:
        self._found, activity = found, found.activity
        self._whole = activity.loop_seconds or activity.seconds
        # The profiler slows the host, so the idle time that it saw is scaled to what the job has without it.
        idle = max(0, found.split.idle - activity.loading_seconds)
        # A trace has no mark for a generator, so the wait for one looks like any other pause.
        self._unmarked_loading = 0 if self._patterns("loading") else activity.loading_seconds
        self._unstretch = min(1, idle / max(activity.traced_idle_seconds - self._unmarked_loading, 1e-9))
        self._explained: set[int] = set()
        self._work: dict[PatternKind, float] = defaultdict(float)
        self.idle_seconds = activity.loading_seconds
        self._least = _LEAST_SAVING * (activity.seconds - activity.loading_seconds)
        finders = self._loading, self._unpinned, self._syncs, self._optimizers, self._attention, self._misaligned
        self.findings = [finding for find in finders for finding in find()]

    def explains(self, operator: OperatorResult) -> bool:
        return id(operator) in self._explained

    def work_seconds(self, kind: PatternKind) -> float:
        return self._work[kind]

    def pauses(self) -> tuple[float, Source | None]:
        """Returns the time in long pauses, and the line with the most of it."""
        pauses = self._patterns("pause")
        if not pauses:
            return self._found.activity.paused_seconds, None
        return max(0, sum(each.idle_seconds for each in pauses) - self._unmarked_loading), pauses[0].source

    def _share(self, seconds: float) -> float:
        return min(1, share(seconds, self._whole) or 0)

    def _patterns(self, kind: PatternKind) -> list[Pattern]:
        return [each for each in self._found.activity.patterns if each.kind == kind]

    def _idle(self, patterns: list[Pattern]) -> float:
        return sum(each.idle_seconds for each in patterns) * self._unstretch

    def _of_step(self, seconds: float) -> str:
        return f"{percent(self._share(seconds))} of {'each step' if self._found.step else 'the time'}"

    def _times(self, patterns: list[Pattern]) -> str:
        calls = sum(each.calls for each in patterns)
        if not (steps := self._found.steps):
            return "once" if calls == 1 else f"{calls:,} times"
        if calls < 0.6 * steps:
            return "in some steps"
        count = round(calls / steps)
        return {1: "in each step", 2: "twice a step"}.get(count, f"{count:,} times a step")

    def _finding(self, patterns: list[Pattern], seconds: float, text: str, is_estimate: bool) -> Iterator[Finding]:
        # A fix that torch has ready is offered wherever the code that it replaces takes a noticeable time.
        taken = sum(each.work_seconds for each in patterns) if is_estimate else 0
        if seconds > 0 and max(seconds, taken / 2) > self._least:
            self.idle_seconds += self._idle(patterns)
            self._work[patterns[0].kind] += sum(each.work_seconds - each.matmul_seconds for each in patterns)
            yield Finding(self._share(seconds), text, seconds, is_estimate)

    def _loading(self) -> Iterator[Finding]:
        found, patterns = self._found, self._patterns("loading")
        lines = [each for each in found.lines if each.waits_in in ("loader", "generator")]
        if found.step and found.step.seconds:
            waiting = found.step.parts.data / found.step.seconds
        else:
            waiting = sum(each.share for each in lines) or found.share_of_time(found.activity.loading_seconds)
        # A GPU that still has work queued loses nothing while the host loads.
        lost = min(waiting, found.share_of_time(found.split.idle)) if found.operators else waiting
        if found.device.kind == "cpu":
            lost = waiting
        if lost < _LEAST_WAIT:
            return
        self.idle_seconds = max(self.idle_seconds, lost * found.activity.seconds)  # The hook sees no generator.
        source = patterns[0].source if patterns else None
        if lines and (source is None or source.exact):
            source = lines[0].called_from or Source(lines[0].file, lines[0].line, lines[0].function)
        what, ratio = "the DataLoader", waiting / max(1 - lost, 1e-3)
        if lines and lines[0].waits_in == "generator":
            what, fix = f"data from {lines[0].function}()", "load it in a DataLoader with num_workers"
        elif not patterns:
            fix = "set num_workers, or raise it"
        elif patterns[0].detail == "workers":
            times = math.ceil(1 / max(1 - lost, 0.01))
            fix = f"its workers cannot keep up, so give it {times} times the num_workers, or load less"
        else:
            workers = max(2, math.ceil(_SPARE_WORKERS * ratio))
            fix = f"set num_workers={workers}" if workers <= _MOST_WORKERS else "set num_workers, and load less"
        if lines and lines[0].waits_in == "loader" and lines[0].function.endswith(("__iter__", "__next__")):
            fix += ". Each worker repeats an IterableDataset, unless you split it by get_worker_info()"
        of = "each step" if found.step else "the time"
        text = f"{_subject(source)} waits for {what} for {percent(waiting)} of {of}: {fix}."
        yield Finding(lost, text, lost * self._whole)

    def _unpinned(self) -> Iterator[Finding]:
        if not (copies := self._patterns("unpinned_copy")):
            return
        copying, idle = sum(each.work_seconds for each in copies), self._idle(copies)
        fix = "give the DataLoader pin_memory=True, and pass non_blocking=True to .to()"
        if copying < 20e-6 * sum(each.calls for each in copies):
            fix = "make these small tensors on the GPU, or once before the loop"
        text = f"{_subject(copies[0].source)} copies to the GPU from unpinned memory {self._times(copies)}: {fix}."
        yield from self._finding(copies, _PINNING_SAVES * copying + idle, text, is_estimate=False)

    def _syncs(self) -> Iterator[Finding]:
        for sync in self._patterns("sync"):
            if sync.detail == "synchronize" and sync.calls == 1:  # That one is for the profiler.
                continue
            name = f"{sync.detail.removeprefix('aten::')}()"
            what, fix = _SYNCS.get(sync.detail, (name, "move it out of the loop, or call it only every few steps"))
            waits = f"{_subject(sync.source)} waits for the GPU at {what} {self._times([sync])}"
            text = f"{waits}, and the GPU then runs out of work: {fix}."
            yield from self._finding([sync], self._idle([sync]), text, is_estimate=False)

    def _optimizers(self) -> Iterator[Finding]:
        by_name = defaultdict(list)
        for each in self._patterns("loop_optimizer") + self._patterns("foreach_optimizer"):
            by_name[each.detail].append(each)
        on_gpu = self._found.device.kind != "cpu"
        for name, steps in by_name.items():
            if name in _FUSING_SAVES and not (on_gpu and name == "Adagrad"):  # Older torch fuses that only on a CPU.
                fault, option, saved = "unfused", "fused", _FUSING_SAVES[name]
            elif on_gpu and name in _HAVE_FOREACH and steps[0].kind == "loop_optimizer":
                fault, option, saved = "one parameter at a time", "foreach", 0
            else:
                continue
            work, idle = sum(each.work_seconds for each in steps), self._idle(steps)
            if (step := self._found.step) and step.parts.optimizer and work + idle:
                # The whole loop's timing is surer than that of the few steps whose operators were recorded.
                scale = min(1, step.parts.optimizer / step.seconds * self._whole / (work + idle))
                work, idle = work * scale, idle * scale
            text = (
                f"{_subject(steps[0].source)} runs {name} {fault}, for {self._of_step(work + idle)}: "
                f"create it with torch.optim.{name}(..., {option}=True)."
            )
            yield from self._finding(steps, saved * work + _LAUNCHES_SAVED * idle, text, is_estimate=True)

    def _attention(self) -> Iterator[Finding]:
        if not (written := self._patterns("attention")):
            return
        whole = sum(each.work_seconds for each in written) + self._idle(written)
        matmuls = sum(each.matmul_seconds for each in written)
        text = (
            f"{_subject(written[0].source, 'The model')} writes attention out by hand, for {self._of_step(whole)}: "
            'call F.scaled_dot_product_attention, or load a transformers model with attn_implementation="sdpa".'
        )
        for finding in self._finding(written, _SOFTMAX_SAVED * (whole - matmuls), text, is_estimate=True):
            batched = [each for each in self._found.operators if each.name in ("aten::bmm", "aten::baddbmm")]
            if matmuls > sum(each.seconds for each in batched) / 2:
                self._explained.update(map(id, batched))
            yield finding

    def _misaligned(self) -> Iterator[Finding]:
        by_size = defaultdict(list)
        for each in self._found.operators:
            if each.misaligned_size and each.share_of_roof is not None and not self.explains(each):
                by_size[each.misaligned_size].append(each)
        for size, operators in by_size.items():
            total = combined(operators)
            seconds = total.seconds * (1 - (total.share_of_roof or 0) / ATTAINABLE)
            if seconds > self._least:
                self._explained.update(map(id, operators))
                padded = size + -size % (64 if size > 1024 else 8)
                text = (
                    f"{_subject(total.source, 'The model')} multiplies matrices with a side of {size:,}, which is "
                    f"not a multiple of 8, at {percent(total.share_of_roof)} of the roof: pad it to {padded:,}."
                )
                yield Finding(self._share(seconds), text, seconds)
