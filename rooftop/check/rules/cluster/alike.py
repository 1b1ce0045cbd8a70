"""Nodes with the same model of GPU should have the same parts and software. This finds those that do not."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from rooftop.check.results import COMPARISON, POWER, Finding, Report
from rooftop.check.rules.base import Result
from rooftop.common.text import plural, size, whole
from rooftop.config import Thresholds
from rooftop.events import UNKNOWN_GPU, UNREADABLE_NAME

_OTHER_TYPE = "If it is meant to be another type of node, compare it with nodes of that type."
_MISSING_GPU = "Reboot it. If a GPU is still missing, ask the provider for a repair."
_SAME_DRIVER = "Install the same driver on every node."
_CHECK_CPUS = "Compare their SMT (hyper-threading) settings, and look for CPUs that are offline."
_CHECK_ADAPTERS = "Look for the adapters in lspci, and for their driver in dmesg."

T = TypeVar("T", int, str)
Nodes = dict[int, Report]  # by their place among all the reports
Differences = Iterator[tuple[int, Result]]


_VERSIONS: dict[str, Callable[[Report], str | None]] = {
    "driver": lambda node: node.driver or None,
    "kernel": lambda node: node.kernel or None,
    "VBIOS": lambda node: node.vbios,
    "adapters' firmware": lambda node: node.adapter_firmware,
}
_COUNTS: dict[str, tuple[Callable[[Report], int | None], str]] = {
    "CPU": (lambda node: node.cpu_count or None, _CHECK_CPUS),
    # A report without a kernel never read the host, so it says nothing of adapters.
    "network adapter": (lambda node: len(node.adapters) if node.kernel else None, _CHECK_ADAPTERS),
}


def _main_model(node: Report) -> tuple[str, int]:
    """Its most common device, and how many it has. A lost GPU may have no name."""
    return Counter(device.name for device in node.whole_devices).most_common(1)[0]


def _on_others(count: int) -> str:
    return f"on {plural(count, 'other node')}"


def _usual_count(counts: Counter[int]) -> int:
    """Nodes come in sizes that divide the largest. So 8 is the usual count even where most nodes have 7."""
    largest = max(counts)
    return max((count for count in counts if largest % count == 0), key=lambda count: (counts[count], count))


def _addresses(node: Report) -> set[str]:
    return {device.pci_address for device in node.whole_devices if device.pci_address}


def _empty_slots(node: Report, usual: set[str]) -> str:
    """Said only if its other GPUs are where the other nodes have theirs."""
    own = _addresses(node)
    if len(own) < len(node.whole_devices) or not own < usual:
        return ""
    return f" It has none at PCI {', '.join(sorted(usual - own))}."


def _unseen_gpus(node: Report) -> int:
    """Those that are there, but were left out or gave no name."""
    named = sum(device.name not in (UNKNOWN_GPU, UNREADABLE_NAME) for device in node.whole_devices)
    return max(node.gpu_count or 0, len(node.whole_devices)) - named


def _gpu_counts(model: str, nodes: Nodes) -> Differences:
    counts = {place: _main_model(node)[1] for place, node in nodes.items()}
    tally = Counter(counts.values())
    usual = _usual_count(tally)
    full_nodes = [nodes[place] for place, count in counts.items() if count == usual]
    usual_cpus = min(node.cpu_count or 0 for node in full_nodes)
    usual_addresses = set.intersection(*map(_addresses, full_nodes))
    for place, count in counts.items():
        if count == usual:
            continue
        message = f"It has {count}× {model}, against {usual} {_on_others(tally[usual])}."
        is_smaller_type = usual % count == 0 and 0 < (nodes[place].cpu_count or 0) < usual_cpus
        if count < usual <= count + _unseen_gpus(nodes[place]):
            message = f"Only {count} of its GPUs could be compared, against {usual} {_on_others(tally[usual])}."
            yield place, Result("skipped", message, "Check it again, with access to all its GPUs.", required=True)
        elif count > usual or is_smaller_type:
            yield place, Result("warn", message, _OTHER_TYPE)
        else:
            yield place, Result("fail", message + _empty_slots(nodes[place], usual_addresses), _MISSING_GPU)


def _memory(nodes: Nodes, limits: Thresholds) -> Differences:
    amounts = {place: node.memory_total_bytes for place, node in nodes.items() if node.memory_total_bytes}
    if not amounts:
        return
    usual = statistics.median_high(amounts.values())
    share = 1 - limits.host_memory
    odd = {place: amount for place, amount in amounts.items() if min(amount, usual) < share * max(amount, usual)}
    for place, amount in odd.items():
        message = f"It has {size(amount)} of RAM, against {size(usual)} {_on_others(len(amounts) - len(odd))}."
        if amount < usual:
            yield place, Result("fail", message, "Ask the provider: a memory module or a socket may have failed.")
        else:
            yield place, Result("warn", message, "Check which of the two amounts was ordered.")


def _unusual(nodes: Nodes, read: Callable[[Report], T | None]) -> Iterator[tuple[int, T, T, str]]:
    """Yields each node's place and value where that is not the usual one, with the usual one and where it is."""
    values = {place: value for place, node in nodes.items() if (value := read(node)) is not None}
    tally = Counter(values.values())
    # In a tie, the highest number or the latest version is the usual one.
    usual = max(tally, key=lambda each: (tally[each], [*map(int, re.findall("[0-9]{1,9}", str(each)))]), default=None)
    for place, value in values.items():
        if usual is not None and value != usual:
            yield place, value, usual, _on_others(tally[usual])


def _same_model(model: str, nodes: Nodes, limits: Thresholds) -> Differences:
    other_types = set()
    for place, result in _gpu_counts(model, nodes):
        yield place, result
        if result.remedy == _OTHER_TYPE:
            other_types.add(place)
    same_type = {place: node for place, node in nodes.items() if place not in other_types}
    yield from _memory(same_type, limits)
    # A node's own check only notes a cap on all its GPUs.
    for place, watts, usual, where in _unusual(same_type, lambda node: round(node.power_limit_w or 0) or None):
        if watts < usual and not any(finding.check == POWER for finding in nodes[place].problems):
            message = f"Its power limit is {whole(watts)} W, against {whole(usual)} W {where}."
            yield place, Result("warn", message, f"Unless that is intended, run nvidia-smi -pl {usual}.")
    for noun, (count_of, remedy) in _COUNTS.items():
        for place, count, usual, where in _unusual(same_type, count_of):
            yield place, Result("warn", f"It has {plural(count, noun)}, against {usual} {where}.", remedy)
    for noun, version_of in _VERSIONS.items():
        for place, version, usual_version, where in _unusual(nodes, version_of):
            message = f"Its {noun} is {version}, against {usual_version} {where}."
            # Firmware and kernels differ among healthy nodes, and one job can span them.
            yield place, Result("warn", message, _SAME_DRIVER) if noun == "driver" else Result("info", message)


def _not_loaded(nodes: Nodes) -> Differences:
    loaded = sum(node.mode == "full" for node in nodes.values())
    for place, node in nodes.items():
        if loaded and node.mode != "full":
            message = f"It had only a passive check, while a full one ran {_on_others(loaded)}."
            yield place, Result("skipped", message, "Run rooftop check on it without --passive.", required=True)


def differences(reports: Sequence[Report], limits: Thresholds) -> list[list[Finding]]:
    """In the order of `reports`."""
    nodes = {place: node for place, node in enumerate(reports) if node.whole_devices and not node.same_node_as}
    by_model: defaultdict[str, Nodes] = defaultdict(dict)
    for place, node in nodes.items():
        by_model[_main_model(node)[0]][place] = node

    found = list(_not_loaded(nodes))
    for model, group in by_model.items():
        found += _same_model(model, group, limits)
        if len(group) == 1 and len(nodes) > 1:
            found.append(
                (min(group), Result("info", f"No other node has the {model}, so there is nothing to compare it with."))
            )
    findings: list[list[Finding]] = [[] for _ in reports]
    for place, result in found:
        findings[place].append(result.finding(COMPARISON))
    return findings
