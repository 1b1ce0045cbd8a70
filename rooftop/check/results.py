"""A check's report. Users store these: add fields with defaults, and rename nothing."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from rooftop import __version__
from rooftop.common import file_kinds
from rooftop.common.errors import Failure
from rooftop.common.files import read_text
from rooftop.events import DECODE_ERRORS, Amount
from rooftop.views.results import SCHEMA

Status = Literal["pass", "info", "warn", "fail", "skipped"]
Verdict = Literal["pass", "warn", "fail", "unknown"]
Outcome = Literal["pass", "warn", "fail", "unknown", "n/a"]  # of one rule on one GPU
EXIT_STATUS: dict[Verdict, int] = {"pass": 0, "warn": 1, "fail": 2, "unknown": 3}
_BY_SEVERITY: tuple[Verdict, ...] = ("pass", "warn", "unknown", "fail")
COMPARISON = "comparison"  # the check of a finding that a node is unlike the others
POWER = "power"  # the check that tells of a lowered limit
_LARGEST_BYTES = 200_000_000


class Finding(Struct, frozen=True):
    check: str
    index: int | None  # the GPU's; None for the node
    status: Status
    message: str
    remedy: str | None = None
    host: str | None = None  # in a cluster's report
    required: bool = False  # it was skipped, yet should have run

    @property
    def verdict(self) -> Verdict:
        if self.status == "warn" or self.status == "fail":
            return self.status
        return "unknown" if self.required else "pass"


class Measurement(Struct, frozen=True):
    value: Amount
    unit: str
    setup: str  # only equal setups are compared
    healthy: tuple[Amount, Amount] | None = None  # the lowest and highest that such a device should give
    healthy_source: str | None = None  # whose kernels gave that range
    advertised: Amount | None = None  # the datasheet's figure, or the ceiling that follows from it


class DeviceReport(Struct, frozen=True):
    index: int
    device: str
    kind: str
    name: str
    uuid: str | None = None
    measurements: dict[str, Measurement] = {}
    power_w: Amount | None = None  # under matmul
    power_limit_w: Amount | None = None
    sm_clock_mhz: Amount | None = None
    max_temperature_c: float | None = None
    serial: str | None = None
    pci_address: str | None = None
    vbios: str | None = None
    memory_total_bytes: Amount | None = None
    checks: dict[str, Outcome] = {}  # by rule; only a whole GPU has them


class AdapterReport(Struct, frozen=True):
    """An InfiniBand or RoCE adapter."""

    name: str
    model: str | None = None
    pci_address: str | None = None
    firmware: str | None = None
    guid: str | None = None


class PeerCopy(Struct, frozen=True):
    """One cell of the GPU-to-GPU matrix."""

    source: int
    target: int
    gb_per_s: Amount | None  # None if the copy failed


class PairReport(Struct, frozen=True):
    round: int
    hosts: tuple[str, str]
    bus_gb_per_s: Amount | None
    reason: str | None


class SoakFault(Struct, frozen=True):
    """The first time that a fault showed in a soak."""

    time: str  # ISO 8601, in UTC
    seconds: Amount  # into the check
    index: int | None  # the GPU's; None for the node
    test: str
    temperature_c: float | None
    check: str
    status: Status
    message: str


class SoakDevice(Struct, frozen=True):
    """Each list covers the soak in equal spans of time."""

    device: str
    temperature_c: list[float | None]  # the mean in each span
    faults: list[bool]


class SoakReport(Struct, frozen=True):
    planned_seconds: Amount
    seconds: Amount
    finished: bool
    cycles: int
    tests: list[str]
    values_compared: Amount
    faults: list[SoakFault]
    devices: list[SoakDevice]


class Report(Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    host: str
    verdict: Verdict
    reason: str | None = None  # the worst problem in one short line; a pass has none
    partial: bool = False
    mode: str = "full"
    started: str = ""
    seconds: Amount = 0
    version: str = __version__
    driver: str | None = None
    kernel: str | None = None
    hostname: str | None = None  # the node's own name, where `host` is the one that ssh was given
    same_node_as: str | None = None  # in a cluster, the host of another report on this very node
    behind: float | None = None  # in a cluster, its largest shortfall against the nodes with the same hardware
    gpu_count: int | None = None  # all that the driver has, with those that were left out
    cpu_count: int | None = None
    memory_total_bytes: Amount | None = None
    findings: list[Finding]
    devices: list[DeviceReport] = []
    adapters: list[AdapterReport] = []
    peer_copies: list[PeerCopy] = []
    soak: SoakReport | None = None
    nodes: "list[Report]" = []  # of a cluster, whose own report has no devices
    network: list[PairReport] = []

    @property
    def node_reports(self) -> list["Report"]:
        """A cluster's nodes, or this one node."""
        return self.nodes or [self]

    @property
    def reported(self) -> bool:
        """False if this only says why the node has no report."""
        return bool(self.started or self.devices)

    @property
    def vbios(self) -> str | None:
        return _listed(device.vbios for device in self.devices)

    @property
    def power_limit_w(self) -> float | None:
        """The lowest among its GPUs."""
        return min((device.power_limit_w for device in self.whole_devices if device.power_limit_w), default=None)

    @property
    def adapter_firmware(self) -> str | None:
        return _listed(adapter.firmware for adapter in self.adapters)

    @property
    def slowest(self) -> dict[str, float]:
        """Gives each measurement's lowest value among its devices."""
        lowest: dict[str, float] = {}
        for device in self.devices:
            for key, measured in device.measurements.items():
                lowest[key] = min(measured.value, lowest.get(key, measured.value))
        return lowest

    @property
    def rank(self) -> tuple[int, float]:
        """Sorts the worst node first."""
        return -severity(self.verdict), -(self.behind or 0)

    @property
    def problems(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.verdict != "pass"]

    @property
    def whole_devices(self) -> list[DeviceReport]:
        """Without the MIG slices."""
        return [each for each in self.devices if "/" not in each.device]

    @property
    def hardware(self) -> str:
        names = [each.name for each in self.whole_devices]
        return " + ".join(f"{names.count(name)}× {name}" for name in sorted(set(names))) or "no devices"

    def with_findings(self, added: list[Finding]) -> "Report":
        """The verdict never gets better."""
        findings = self.findings + added
        verdict = worst_verdict([self.verdict, verdict_of(findings)])
        return msgspec.structs.replace(self, findings=findings, verdict=verdict)


def _listed(values: Iterable[str | None]) -> str | None:
    return ", ".join(sorted({value for value in values if value})) or None


def severity(verdict: Verdict) -> int:
    return _BY_SEVERITY.index(verdict)


def worst_verdict(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=severity, default="unknown")


def status_for(verdict: Verdict, fail_on: Verdict) -> int:
    return EXIT_STATUS[verdict] if severity(verdict) >= severity(fail_on) else 0


def verdict_of(findings: Iterable[Finding]) -> Verdict:
    return worst_verdict(finding.verdict for finding in findings)


def parse_report(content: str, source: object) -> Report:
    fix = "Make one with rooftop check --report FILE.json."
    try:
        fields: Any = msgspec.json.decode(content)
    except DECODE_ERRORS as error:
        raise Failure(f"{source} is not valid JSON ({error}). {fix}") from None
    if isinstance(fields, dict) and isinstance(fields.get("schema"), int) and fields["schema"] > SCHEMA:
        raise Failure(f"{source} has schema {fields['schema']}, and this rooftop reads up to {SCHEMA}. Upgrade it.")
    try:
        return msgspec.convert(fields, Report, strict=False)
    except DECODE_ERRORS as error:
        reason = str(error).replace("`", "'")
        raise Failure(f"{source} is not a check report ({reason}). {fix}") from None


def load_report(path: Path) -> Report:
    with file_kinds.expecting(path, "a check report in JSON", file_kinds.REPORT):
        return parse_report(read_text(path, _LARGEST_BYTES), path)
