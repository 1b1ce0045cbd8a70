"""A check that did not reach its end, or whose recording has gaps, is no pass."""

from collections.abc import Iterator

from rooftop.check.rules.base import Context, NodeRule, Result


def _judge(context: Context) -> Iterator[Result]:
    if not context.evidence.complete:
        message = "The check was stopped before its end, so this report is partial."
        yield Result("skipped", message, "Run it again.", required=True)
    if context.evidence.events_missing:
        message = "The recording has lines that cannot be read, and any of them may have recorded a fault."
        remedy = "Use an undamaged copy, and a rooftop as new as the one that recorded it."
        yield Result("skipped", message, remedy, required=True)


RULE = NodeRule("complete", _judge)
