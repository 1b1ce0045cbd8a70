"""A report's content, arranged once for the terminal, Markdown and HTML."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from rooftop.check.probes.trials import MEASURED
from rooftop.check.results import DeviceReport, Finding, Report, Verdict, severity
from rooftop.common import text
from rooftop.common.hostlist import fold_hosts
from rooftop.common.text import number, plural, whole

T = TypeVar("T")
Rows = list[list[str]]
NOT_RUN = "not run"  # the status shown for a check that was skipped, yet should have run
_WHY_NOT_ADVERTISED = "No GPU gets the advertised rates: they assume no power cap and no idle cycle."
_OUTCOMES: dict[Verdict, tuple[str, str]] = {
    "fail": ("fails", "fail"),
    "warn": ("warns", "warn"),
    "unknown": ("is unknown", "are unknown"),
}


class Item(NamedTuple):
    """Findings that say the same of several GPUs, nodes or checks, merged into one."""

    status: str
    checks: str
    message: str
    remedy: str
    hosts: tuple[str, ...] = ()
    gpus: tuple[int, ...] = ()

    @property
    def where(self) -> str:
        gpus = f"GPU {text.ranges(self.gpus)}" if self.gpus else ""
        return f"{fold_hosts(self.hosts)} {gpus}".strip()

    @property
    def is_problem(self) -> bool:
        return self.status in ("fail", "warn", NOT_RUN)


def _merged_by_place(findings: list[Finding]) -> list[Item]:
    gpus_of: dict[tuple[Item, str | None], list[int]] = {}
    for finding in findings:
        status = NOT_RUN if finding.required and finding.status == "skipped" else finding.status
        item = Item(status, finding.check, finding.message, finding.remedy or "")
        gpus = gpus_of.setdefault((item, finding.host), [])
        if finding.index is not None:
            gpus.append(finding.index)
    hosts_of: dict[Item, list[str]] = {}
    for (item, host), gpus in gpus_of.items():
        hosts = hosts_of.setdefault(item._replace(gpus=tuple(gpus)), [])
        if host:
            hosts.append(host)
    return [item._replace(hosts=tuple(hosts)) for item, hosts in hosts_of.items()]


def items(findings: list[Finding]) -> list[Item]:
    """The most severe first, and the passes last."""
    ordered = sorted(findings, key=lambda finding: (-severity(finding.verdict), finding.status == "pass"))
    checks_of: defaultdict[Item, list[str]] = defaultdict(list)
    for item in _merged_by_place(ordered):
        checks_of[item._replace(checks="")].append(item.checks)
    return [item._replace(checks=", ".join(checks)) for item, checks in checks_of.items()]


def unread_items(report: Report) -> list[Item]:
    """What a cluster's nodes could not read, and could with the remedy."""
    return items(
        [
            replace(finding, host=node.host)
            for node in report.nodes
            for finding in node.findings
            if finding.status == "skipped" and finding.remedy and not finding.required
        ]
    )


def _node_tally(verdicts: Sequence[Verdict]) -> str:
    """Such as "13 of 16 nodes pass, 2 fail, 1 is unknown"."""
    counts = Counter(verdicts)
    parts = [f"{counts['pass']:,} of {plural(len(verdicts), 'node')} pass"]
    for verdict, (of_one, of_many) in _OUTCOMES.items():
        if count := counts[verdict]:
            parts.append(f"{count:,} {of_one if count == 1 else of_many}")
    return ", ".join(parts)


def _cluster_outcome(report: Report) -> str:
    distinct = [node.verdict for node in report.nodes if not node.same_node_as]
    parts = [_node_tally(distinct)]
    if repeats := len(report.nodes) - len(distinct):
        parts.append(plural(repeats, "duplicate"))
    overall = Counter(finding.check for finding in report.problems if finding.host is None)
    parts += [finding.message.rstrip(".") for finding in report.problems if finding.check == "node_count"]
    if overall["network"]:
        parts.append("the network test did not pass")
    if overall["file"]:
        parts.append(f"{plural(overall['file'], 'file')} could not be read")
    if report.mode == "passive":
        parts.append("checked without load")
    return "; ".join(parts)


def _node_outcome(report: Report) -> str:
    statuses = [item.status for item in items(report.findings)]
    parts = []
    if "fail" in statuses:
        parts.append(plural(statuses.count("fail"), "failure"))
    if "warn" in statuses:
        parts.append(plural(statuses.count("warn"), "warning"))
    if any(finding.verdict == "unknown" for finding in report.findings):
        parts.append("not everything could be checked")
    if not parts and report.verdict != "pass":
        parts.append("its report gives no reason")
    if not parts:
        parts.append("no fault found without load" if report.mode == "passive" else "no fault found")
    return ", ".join(parts)


def headline(report: Report) -> str:
    partial = " (PARTIAL)" if report.partial else ""
    outcome = _cluster_outcome(report) if len(report.nodes) > 1 else _node_outcome(report)
    return f"{report.verdict.upper()}{partial}: {outcome}."


def title(report: Report) -> str:
    if len(report.nodes) > 1:
        return plural(sum(not node.same_node_as for node in report.nodes), "node")
    return report.node_reports[0].host


def _usual(values: Iterable[str | None]) -> list[str]:
    """The value that all share or, with a word of warning, that most do."""
    counts = Counter(value for value in values if value)
    return [
        value if len(counts) == 1 else f"mostly {value}"
        for value, count in counts.most_common(1)
        if 2 * count > counts.total()
    ]


def facts(report: Report) -> list[str]:
    """What was checked, and how."""
    nodes = [node for node in report.node_reports if node.reported]
    if not nodes:
        return []
    parts = _usual(node.hardware for node in nodes) + _usual(node.driver and f"driver {node.driver}" for node in nodes)
    return [*parts, f"{report.mode} check, {report.seconds:.0f} s"]


def byline(report: Report) -> str:
    return " · ".join(filter(None, [*facts(report), report.started, f"rooftop {report.version}"]))


class Column(NamedTuple):
    name: str
    unit: str


class FigureRow(NamedTuple):
    label: str
    rates: list[float | None]
    other_cells: list[str]  # a device's readings, or how far a node is behind
    statuses: list[str]  # for each rate, "fail", "warn" or ""
    verdict: Verdict | None = None  # a node's

    @property
    def cells(self) -> list[str]:
        rates = ("-" if rate is None else number(rate) for rate in self.rates)
        return [self.label, *rates, *self.other_cells, *filter(None, [self.verdict])]


class FigureTable(NamedTuple):
    columns: list[Column]  # after the labels
    rows: list[FigureRow]
    healthy: list[tuple[float, float] | None]  # for each rate, where all the devices have the same range
    advertised: list[float | None]

    def _reference_row(self, label: str, cells: list[str]) -> list[str]:
        return [label, *cells, *[""] * (len(self.columns) - len(cells))] if any(cells) else []

    @property
    def advertised_row(self) -> list[str]:
        return self._reference_row("advertised", [number(each) if each else "" for each in self.advertised])

    def healthy_row(self, label: str = "healthy", ends: Sequence[int] = (0, 1)) -> list[str]:
        """Gives these ends of the ranges as cells, or nothing if no range is known."""
        cells = ["–".join(dict.fromkeys(number(each[end]) for end in ends)) if each else "" for each in self.healthy]
        return self._reference_row(label, cells)

    @property
    def reference_rows(self) -> Rows:
        return [row for row in (self.healthy_row(), self.advertised_row) if row]

    @property
    def highest_rates(self) -> list[float]:
        return [max(rate or 0 for rate in rates) for rates in zip(*(row.rates for row in self.rows), strict=True)]

    @property
    def cells(self) -> Rows:
        """With one row of headings, in which a name and its unit share a cell."""
        headings = [f"{column.name} {column.unit}".strip() for column in self.columns]
        return [["", *headings], *(row.cells for row in self.rows), *self.reference_rows]


_READINGS: dict[Column, Callable[[DeviceReport], float | None]] = {
    Column("power", "W"): lambda device: device.power_w,
    Column("clock", "MHz"): lambda device: device.sm_clock_mhz,
    Column("heat", "°C"): lambda device: device.max_temperature_c,
}


def _statuses(node: Report, devices: list[DeviceReport], keys: list[str]) -> list[str]:
    places = {None, *(device.index for device in devices)}
    found = {(finding.check, finding.status) for finding in node.findings if finding.index in places}
    return [next((each for each in ("fail", "warn") if (MEASURED[key].name, each) in found), "") for key in keys]


def _common(values: Iterable[T]) -> T | None:
    """Returns None unless they are all the same."""
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def figure_notes(report: Report) -> list[str]:
    """Says why the advertised rates are out of reach, and whose kernels are behind each figure."""
    devices = [device for node in report.node_reports for device in node.devices]
    measured = [
        (trial, device.measurements[key])
        for key, trial in MEASURED.items()
        for device in devices
        if key in device.measurements
    ]
    tests_of: defaultdict[str, list[str]] = defaultdict(list)
    for source, test in dict.fromkeys((each.healthy_source, trial.name) for trial, each in measured):
        if source:
            tests_of[source].append(test)
    on_torch = dict.fromkeys(trial.name for trial, _ in measured if trial.params.get("kernels") == "torch")
    sentences = [f"The {test} test runs torch's kernels." for test in on_torch]
    if tests_of:
        sources = "; ".join(f"{text.joined_with_and(tests)} from {source}" for source, tests in tests_of.items())
        sentences.insert(0, f"Healthy figures: {sources}.")
    notes = [_WHY_NOT_ADVERTISED] if any(each.advertised for _, each in measured) else []
    return [*notes, " ".join(sentences)] if sentences else notes


def worst_first(nodes: Iterable[Report]) -> list[Report]:
    return sorted(nodes, key=lambda node: node.rank)


def figure_table(report: Report) -> FigureTable | None:
    """A row for each device that measured something. For several nodes, a row for each, by its slowest device."""
    devices = [device for node in report.node_reports for device in node.devices if device.measurements]
    keys = [key for key in MEASURED if any(key in device.measurements for device in devices)]
    columns = [Column(MEASURED[key].name, MEASURED[key].unit) for key in keys]
    measurements = [[device.measurements[key] for device in devices if key in device.measurements] for key in keys]
    healthy = [_common(each.healthy for each in column) for column in measurements]
    advertised = [_common(each.advertised for each in column) for column in measurements]
    if len(report.nodes) > 1:
        behind = [Column("", "behind")] if any(node.behind is not None for node in report.nodes) else []
        rows = [
            FigureRow(
                node.host,
                list(map(node.slowest.get, keys)),
                ["-" if node.behind is None else text.percent(node.behind) for _ in behind],
                _statuses(node, node.devices, keys),
                node.verdict,
            )
            for node in worst_first(report.nodes)
        ]
        return FigureTable([*columns, *behind, Column("", "verdict")], rows, healthy, advertised)
    if not devices:
        return None
    readings = {column: read for column, read in _READINGS.items() if any(read(device) for device in devices)}
    rows = [
        FigureRow(
            device_label(device),
            [device.measurements[key].value if key in device.measurements else None for key in keys],
            [whole(read(device)) for read in readings.values()],
            _statuses(report.node_reports[0], [device], keys),
        )
        for device in devices
    ]
    return FigureTable([*columns, *readings], rows, healthy, advertised)


def device_label(device: DeviceReport) -> str:
    return text.device_title(device.kind, device.device)


def judged_rows(node: Report) -> Rows:
    """Each rule's outcome on each GPU. With a row of headings, unless the report has none."""
    gpus = [device for device in node.devices if device.checks]
    rules = dict.fromkeys(rule for gpu in gpus for rule in gpu.checks)
    rows = [[rule, *(gpu.checks.get(rule, "") for gpu in gpus)] for rule in rules]
    return [["", *map(device_label, gpus)], *rows] if rows else []


def network_rows(report: Report) -> Rows:
    """With a row of headings, unless no pair was tested."""
    if not report.network:
        return []
    rows = [[str(pair.round), *pair.hosts, pair.reason or number(pair.bus_gb_per_s)] for pair in report.network]
    return [["round", "node", "node", "bus GB/s"], *rows]
