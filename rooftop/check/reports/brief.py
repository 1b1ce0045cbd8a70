"""A report's problems in brief: one line for a scheduler, and a paragraph for the node's provider."""

import textwrap

from rooftop.check.probes.trials import TRIALS
from rooftop.check.reports import inventory, layout
from rooftop.check.reports.layout import Item
from rooftop.check.results import Report
from rooftop.common import text

PROVIDER_HEADING = "To send to the provider"
_LONGEST_REASON = 160  # characters
_MOST_PROBLEMS = 3


def _problems(report: Report) -> list[list[Item]]:
    """Groups the problems by their check and status, the worst first. Several GPUs often have one fault."""
    items = layout.items(report.problems)
    failed = {item.hosts for item in items if item.status == "fail"}
    groups: dict[tuple[str, str], list[Item]] = {}
    for item in items:
        if item.status != layout.NOT_RUN or item.hosts not in failed:  # a failure keeps much else from running
            groups.setdefault((item.status, item.checks), []).append(item)
    return list(groups.values())


def _words(group: list[Item]) -> str:
    first, *others = group
    # Another program's command line is not for a third party, or for all the users of a cluster.
    message = "Another program is on the GPU." if first.checks == "processes" and first.status == "warn" else None
    words = f"{first.where} {first.checks}: {message or first.message}".strip()
    if places := dict.fromkeys(item.where for item in others if item.where not in (first.where, "")):
        return f"{words} That check also names {text.first_few(list(places))}."
    return f"{words} That check has {text.plural(len(others), 'more finding')}." if others else words


def reason(report: Report) -> str | None:
    """It is plain ASCII with no quotes, and starts with what matters, since sinfo cuts it short."""
    if report.verdict == "pass":
        return None
    worst, *others = _problems(report) or [[]]
    words = _words(worst) if worst else layout.headline(report)
    line = text.to_ascii(text.clean(f"rooftop {report.verdict}: {words}")).replace('"', "")
    more = f" ({text.and_more(len(others))})" if others else ""
    return textwrap.shorten(line, _LONGEST_REASON - len(more), placeholder="...") + more


def for_provider(report: Report) -> str | None:
    """Names the node, the faults and the serials, and leaves out the remedies, which are for whoever ran the check."""
    groups = [group for group in _problems(report) if group[0].checks != "file"]  # A wrong file is no node's fault.
    # A test that could not run, as with a torch that lacks CUDA, says nothing against the node.
    only_unrun_tests = all(
        item.status == layout.NOT_RUN and item.checks.partition(",")[0] in TRIALS for group in groups for item in group
    )
    if report.verdict == "pass" or only_unrun_tests:
        return None
    when = f" at {report.started}" if report.started else ""
    facts = "; ".join([*layout.facts(report), f"rooftop {report.version}"])
    sentences = [f"We checked {layout.title(report)}{when} ({facts}), and it did not pass."]
    shown = groups[:_MOST_PROBLEMS]
    sentences += map(_words, shown)
    if left_out := len(groups) - len(shown):
        sentences.append(f"The full report has {left_out} more.")
    identities = {group[0].where: inventory.identity(group[0], report) for group in shown}
    sentences += [f"{where}: {identity.replace(' · ', ', ')}." for where, identity in identities.items() if identity]
    request = "Please fix this, or replace the node." if report.verdict == "fail" else "Please look into this."
    return text.clean(" ".join([*sentences, request]))
