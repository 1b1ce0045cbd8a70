"""Results as text, so that the text and the JSON always give the same figures."""

import textwrap
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from rooftop.common import text
from rooftop.common.text import gibibytes, number, percent, whole
from rooftop.events import Params
from rooftop.roofline import NEAR_ENOUGH, share
from rooftop.views.results import DeviceResult, LeftOut, RunResult
from rooftop.views.snapshot import DeviceSnapshot, HostSnapshot, ProcessSnapshot, ServerSnapshot, Snapshot


class Column(NamedTuple):
    heading: str
    value: Callable[[DeviceResult], float | None]
    show: Callable[[float | None], str]
    above: str = ""  # A second line of headings keeps the table narrow.


_RESULT_COLUMNS = (
    Column("GB/s", lambda result: result.memory_gb_per_s, number),
    Column("FLOP/byte", lambda result: result.intensity, number),
    Column("tokens/s", lambda result: result.tokens_per_s, number),
    Column("tokens/s", lambda result: result.predicted_tokens_per_s, number, above="ceiling"),
    Column("MFU", lambda result: result.mfu, percent),
    Column("communication", lambda result: result.communication_share, percent),
    Column("link GB/s", lambda result: result.bus_gb_per_s, number),
    Column("W", lambda result: result.power_w, whole),
    Column("W", lambda result: result.power_limit_w, whole, above="limit"),
    Column("MHz", lambda result: result.sm_clock_mhz, whole),
)


def result_table(headings: list[str], rows: Sequence[tuple[list[str], DeviceResult | None]]) -> list[str]:
    """Each row begins with cells of its own, under `headings`. A column with nothing in it is left out."""
    results = [result for _, result in rows if result]
    unit = text.flops_unit(max((result.tflops or 0 for result in results), default=0))
    offered = Column(unit.name, lambda result: result.tflops, unit.number), *_RESULT_COLUMNS
    columns = [column for column in offered if any(column.value(each) is not None for each in results)]
    cells = [[*headings, *(column.heading for column in columns), "bound", ""]]
    if any(column.above for column in columns):
        cells.insert(0, [*("" for _ in headings), *(column.above for column in columns), "", ""])
    for leading, result in rows:
        figures = [column.show(column.value(result)) if result else "-" for column in columns]
        cells.append(
            [*leading, *figures, result.bound if result else "-", "shared" if result and result.shared else ""]
        )
    return text.table(cells, "<" * len(headings) + ">" * len(columns) + "<")


def left_out_lines(left_out: Sequence[LeftOut]) -> list[str]:
    whole_gpus = text.ranges(each.index for each in left_out if each.dev.isdigit())
    slices = ", ".join(each.dev for each in left_out if not each.dev.isdigit())
    names = [f"{kind} {listed}" for kind, listed in (("GPU", whole_gpus), ("MIG", slices)) if listed]
    return [f"Left out, as in use by another program: {text.joined_with_and(names)}."] if names else []


def shared_lines(results: Sequence[DeviceResult]) -> list[str]:
    if not any(each.shared for each in results):
        return []
    return ["A row marked shared ran beside another program, and may show only a part of the GPU's speed."]


def settings_of(params: Params) -> list[str]:
    """A prompt is left out, since it is shown with the text."""
    return [f"{key}={value}" for key, value in params.items() if key != "prompt"]


def run_lines(run: RunResult) -> list[str]:
    if not run.results:
        return []
    first = run.results[0]
    several_hosts = len({result.host for result in run.results}) > 1
    rows = [([f"{each.host} {each.title}" if several_hosts else each.title], each) for each in run.results]
    slowest = min(run.results, key=lambda each: each.steps / each.seconds)
    lines = [
        " ".join([run.workload, *settings_of(run.params)]),
        f"on {first.name}: {first.steps:,} steps in {first.seconds:.1f} s",
        "",
        *result_table(["device"], rows),
        "",
        f"Slowest, {slowest.title}: {slowest.summary}" if len(rows) > 1 else slowest.summary,
        *slowest.notes,
        *(() if slowest.shared else shared_lines(run.results)),
        *left_out_lines(run.left_out),
    ]
    if first.weight_bytes:
        cache = f", KV cache {text.memory(first.kv_cache_bytes)}" if first.kv_cache_bytes else ""
        lines.append(f"Weights {text.memory(first.weight_bytes)}{cache}.")
    if not first.link:
        roof = first.roof
        lines.append(
            f"Roof ({roof.source}): {text.flops(roof.tflops)} in {roof.dtype}, "
            f"{number(roof.memory_gb_per_s)} GB/s, ridge at {number(roof.ridge)} FLOP/byte."
        )
    if first.operators and first.profiled_seconds:
        from rooftop.cli.profile_report import operator_table

        lines += ["", *operator_table(first.operators, first.profiled_seconds)]
    if first.text is not None:
        lines.append("")
        for paragraph in f"{run.params.get('prompt', '')}{first.text}".splitlines():
            lines += textwrap.wrap(paragraph, 78, initial_indent="  ", subsequent_indent="  ") or [""]
    return lines


_DEVICE_HEADINGS = ["", "name", "util %", "TFLOPS", "GB/s", "W/limit", "MHz", "°C", "memory GiB", "use", "bound", ""]
_PROCESS_HEADINGS = ["", "pid", "user", "GPU %", "memory GiB", "command"]


class _Listed(NamedTuple):
    name: str
    device: DeviceSnapshot
    note: str  # its diagnosis, in a word or two


def _out_of(part: float | None, total: float | None, show: Callable[[float | None], str]) -> str:
    return text.ABSENT if part is None and total is None else f"{show(part)}/{show(total)}"


def _device_row(name: str, device: DeviceSnapshot, note: str) -> list[str]:
    readings, about = device.readings, "≈" if device.source == "estimated" else ""
    return [
        name,
        device.name.removeprefix("NVIDIA "),
        whole(readings["utilization_pct"]),
        ("≤" if device.tflops_at_most else about) + number(readings["tflops"]),
        about + number(readings["memory_gb_per_s"]),
        _out_of(readings["power_w"], readings["power_limit_w"], whole),
        whole(readings["sm_clock_mhz"]),
        whole(readings["temperature_c"]),
        _out_of(readings["memory_used_bytes"], device.memory_total_bytes, gibibytes),
        device.use or text.ABSENT,
        device.bound if device.state == "ok" else device.state.upper(),
        note,
    ]


def _process_row(name: str, process: ProcessSnapshot) -> list[str]:
    command = (process.short_command or process.command or "")[:80]
    if process.note:
        command = f"{command} ({process.note})".lstrip()
    return [
        name,
        str(process.pid),
        process.user or "?",
        whole(process.gpu_pct),
        gibibytes(process.memory_bytes),
        command,
    ]


def _host_line(host: HostSnapshot) -> str:
    facts = [host.host]
    if host.memory_total_bytes:
        if host.driver:
            facts.append(f"driver {host.driver}")
        facts.append(f"CPU {whole(host.cpu_pct)}%")
        facts.append(f"RAM {gibibytes(host.memory_used_bytes)} / {gibibytes(host.memory_total_bytes)} GiB")
    return " · ".join(facts)


def _situation(device: DeviceSnapshot, note: str) -> Hashable:
    """The same for devices whose sentences differ only in their figures."""
    if device.state != "ok" or not device.processes:
        return device.summary
    programs = frozenset((each.user, each.short_command) for each in device.processes)
    work = device.bound, _nearest_roof(device) < NEAR_ENOUGH, device.absent.get("tflops")
    return device.name, programs, work, note, tuple(device.throttle), device.readings["power_limit_w"]


def _nearest_roof(device: DeviceSnapshot) -> float:
    keys = "tflops", "memory_gb_per_s"
    return max(share(device.readings[key], getattr(device.roof, key)) or 0 for key in keys)


def _names(group: Sequence[_Listed]) -> str:
    if len(group) > 1 and all(each.name.startswith("GPU") for each in group):
        return f"GPUs {text.ranges(each.device.index for each in group)}"
    return ", ".join(each.name.strip() for each in group)


def _sentences(listed: Sequence[_Listed]) -> list[str]:
    groups: dict[Hashable, list[_Listed]] = {}
    for each in listed:
        groups.setdefault(_situation(each.device, each.note), []).append(each)
    lines = []
    for first, *rest in groups.values():
        summary = first.device.summary
        if all(each.device.summary == summary for each in rest):
            lines.append(f"{_names([first, *rest])}: {summary}")
        else:
            lines.append(f"{_names([first])}: {summary} Much the same on {_names(rest)}.")
    return lines


def _listed_on(snapshot: Snapshot, host: str) -> list[_Listed]:
    notes = {each.index: each.note for each in snapshot.diagnosis if each.host == host}
    for each in sorted(snapshot.findings, key=lambda each: each.status != "fail"):
        if each.host == host and each.index is not None and not each.required:
            notes.setdefault(each.index, f"{each.status.upper()} {each.check}")
    listed = []
    for device in (each for each in snapshot.devices if each.host == host):
        title = text.device_title(device.kind, device.index)
        listed.append(_Listed(title, device, notes.get(device.index, "") if device.kind == "gpu" else ""))
        listed += [_Listed(f" MIG {device.index}/{place}", each, "") for place, each in enumerate(device.slices)]
    return listed


def _server_lines(servers: Sequence[ServerSnapshot], said: Sequence[str]) -> list[str]:
    """A sentence that a device's line has already given is not repeated."""
    rows = [["server", "GPU", "model", "tokens/s", "each", "ceiling", "batch", "waiting", "KV cache", "URL"]]
    sentences = []
    for each in servers:
        names = each.engine or text.ABSENT, text.ranges(each.gpus) or "-", each.model or text.ABSENT
        rates = map(number, (each.tokens_per_s, each.tokens_per_s_per_user, each.ceiling_tokens_per_s))
        rows.append([*names, *rates, whole(each.batch), whole(each.waiting), percent(each.cache_share), each.url or ""])
        unsaid = [] if any(each.summary in line for line in said) else [each.summary]
        if words := " ".join([*unsaid, *each.notes]):
            sentences.append(f"{each.url}: {words}" if servers[1:] and each.url else words)
    return ["", *text.table(rows, "<<<>>>>>><"), *sentences]


def snapshot_lines(snapshot: Snapshot) -> list[str]:
    lines = [*snapshot.headline, ""] if snapshot.headline else []
    for host in snapshot.hosts:
        lines += filter(None, [_host_line(host), host.problem, host.note])
        if listed := _listed_on(snapshot, host.host):
            rows = [_DEVICE_HEADINGS, *(_device_row(*each) for each in listed)]
            lines += ["", *text.table(rows, "<<>>>>>>><"), "", *_sentences(listed)]
        if servers := [each for each in snapshot.servers if each.host == host.host]:
            lines += _server_lines(servers, lines)
        if processes := [_process_row(each.name, process) for each in listed for process in each.device.processes]:
            lines += ["", *text.table([_PROCESS_HEADINGS, *processes], "<><>><")]
    return lines
