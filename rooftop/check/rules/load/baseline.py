"""A baseline that itself failed, or that nothing could be compared with, is no pass."""

from collections.abc import Iterator

from rooftop.check.probes.trials import MEASURED
from rooftop.check.rules.base import Context, NodeRule, Result
from rooftop.check.rules.load.measurements import baseline_rate, measurement


def _judge(context: Context) -> Iterator[Result]:
    baseline = context.baseline
    if baseline is None:
        return
    if baseline.verdict == "fail":
        failed = ", ".join(dict.fromkeys(each.check for each in baseline.findings if each.status == "fail"))
        message = f"The baseline itself failed ({failed or 'it does not say why'}), so its speeds are not used."
        yield Result("skipped", message, "Give the report of a check that passed, or no --baseline.", required=True)
        return
    measured = [
        (device, trial) for device in context.loaded for trial in MEASURED.values() if measurement(device, trial)
    ]
    if measured and not any(baseline_rate(device, trial, baseline) for device, trial in measured):
        message = f"The baseline ({baseline.hardware}, {baseline.mode}) has no sound figure for this hardware."
        yield Result(
            "skipped", message, "Give the report of a full check that passed on the same hardware.", required=True
        )


RULE = NodeRule("baseline", _judge)
