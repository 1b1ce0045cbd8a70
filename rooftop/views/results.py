"""What a run achieved, as commands print it. The fields are public JSON: add, never rename."""

from msgspec import Struct

from rooftop.common.text import device_title
from rooftop.events import Outcome, Params, Plan
from rooftop.hardware import throttle
from rooftop.roofline import Bound, Roof, share
from rooftop.state.devices import DeviceState, HostState
from rooftop.state.runs import DeviceRun, Run
from rooftop.state.store import Store
from rooftop.state.use import Use, use_of
from rooftop.views import clocks, explain
from rooftop.views.profile.operators import OperatorResult, operator_result

SCHEMA = 1
SHARED = "Shared with another program, so this may be only a part of the GPU's speed."


class RoofResult(Struct, frozen=True):
    dtype: str
    tflops: float | None
    memory_gb_per_s: float | None
    source: str
    ridge: float | None

    @classmethod
    def of(cls, roof: Roof) -> "RoofResult":
        return cls(roof.dtype, roof.tflops, roof.memory_gb_per_s, roof.source, roof.ridge)

    def as_roof(self) -> Roof:
        return Roof(self.dtype, self.tflops, self.memory_gb_per_s, self.source)


class Link(Struct, frozen=True):
    name: str
    gb_per_s: float | None


class DeviceResult(Struct, frozen=True, kw_only=True):
    index: int
    kind: str
    name: str
    uuid: str | None = None
    host: str = ""
    steps: int
    seconds: float
    flops_per_step: int = 0
    bytes_per_step: int = 0
    tflops: float | None = None
    memory_gb_per_s: float | None = None
    intensity: float | None = None
    bound: Bound
    shared: bool = False  # another program was on the GPU
    roof: RoofResult
    tokens_per_s: float | None = None
    predicted_tokens_per_s: float | None = None
    mfu: float | None = None
    bus_gb_per_s: float | None = None
    link: Link | None = None
    power_w: float | None = None
    power_limit_w: float | None = None
    sm_clock_mhz: float | None = None
    full_clock_mhz: float | None = None
    throttle: list[str] = []
    values_checked: int = 0
    values_wrong: int = 0
    weight_bytes: int | None = None
    kv_cache_bytes: int | None = None
    kernels: str | None = None
    communication_share: float | None = None
    text: str | None = None
    token_ids: list[int] | None = None
    summary: str = ""
    verification: str | None = None  # what checking the values found; it is among the notes too
    notes: list[str] = []
    profiled_seconds: float | None = None  # what the operators' times are a part of
    operators: list[OperatorResult] | None = None  # of a user's own workload

    @property
    def title(self) -> str:
        return device_title(self.kind, self.index)


class LeftOut(Struct, frozen=True):
    """A GPU or a MIG slice that a run did not take, because another program was using it."""

    index: int
    dev: str
    uuid: str | None
    use: Use

    @classmethod
    def of(cls, device: DeviceState) -> "LeftOut":
        return cls(device.info.index, device.info.dev, device.info.uuid, use_of(device))


class RunResult(Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    workload: str
    label: str
    params: Params
    status: Outcome
    reason: str | None
    results: list[DeviceResult]
    left_out: tuple[LeftOut, ...] = ()


class SweepRun(RunResult, frozen=True, kw_only=True):
    value: str


class Sweep(Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    key: str
    runs: list[SweepRun]


def host_problem(host: HostState) -> str | None:
    if host.connection:
        return host.connection.reason or "no answer yet"
    return f"{host.header.problem} {host.header.remedy}" if host.header and host.header.problem else None


def device_result(device: DeviceState, work: DeviceRun) -> DeviceResult | None:
    point = work.mean
    if not point or not work.ready:
        return None
    cost, plan = work.cost, work.ready.plan
    roof, verification = device.roof(cost.dtype), explain.verification(work)
    summary = explain.own_work(device, work, point, work.clock.value or device.clock_mhz).text
    return DeviceResult(
        index=device.info.index,
        kind=device.info.kind,
        name=device.info.name,
        uuid=device.info.uuid,
        host=device.host.title,
        steps=work.steps,
        seconds=work.seconds,
        flops_per_step=round(cost.flops),
        bytes_per_step=round(cost.link_bytes if cost.link else cost.bytes),
        tflops=point.tflops,
        memory_gb_per_s=point.memory_gb_per_s,
        intensity=point.intensity,
        bound=device.bound_of(point, cost),
        shared=work.shared,
        roof=RoofResult.of(roof),
        tokens_per_s=point.tokens_per_s,
        predicted_tokens_per_s=roof.tokens_per_s(cost),
        mfu=share(point.tflops, roof.tflops) if plan.traits.has_mfu else None,
        bus_gb_per_s=point.link_gb_per_s,
        link=Link(*device.link_roof(cost.link)) if cost.link else None,
        power_w=work.power.value,
        power_limit_w=work.power_limit,
        sm_clock_mhz=work.clock.value,
        full_clock_mhz=clocks.full_clock(device),
        throttle=throttle.names(work.throttle),
        values_checked=work.compared,
        values_wrong=work.wrong,
        weight_bytes=round(cost.weight_bytes) or None,
        kv_cache_bytes=round(cost.kv_bytes) or None,
        kernels=work.ready.kernels,
        communication_share=point.communication_share,
        text=work.text.whole if plan.checkpoint else None,
        token_ids=list(work.text.token_ids) if plan.checkpoint else None,
        summary=f"{SHARED} {summary}" if work.shared else summary,
        verification=verification.text if verification else None,
        notes=[line.text for line in explain.remarks(device, work, point)],
        profiled_seconds=work.profiled.seconds if work.profiled else None,
        operators=[operator_result(each, device.roofs) for each in work.profiled.operators] if work.profiled else None,
    )


def measured_plan(run: Run) -> Plan | None:
    """After a knob is turned, the totals are still those of the setting before, until the workers are ready."""
    worked = [work.ready.plan for work in run.device_runs.values() if work.ready and work.steps]
    return worked[0] if worked and run.plan and worked[0].given != run.plan.given else run.plan


def run_result(store: Store, run: Run, given: dict[str, str]) -> RunResult:
    """A run that did no work is never "done"."""
    plan, results = measured_plan(run), []
    for dev, work in run.device_runs.items():
        device = store.devices.get((run.started.host, dev))
        is_at_another_setting = plan and work.ready and work.ready.plan.given != plan.given
        if device and not is_at_another_setting and (result := device_result(device, work)):
            results.append(result)
    status: Outcome = run.ended.status if run.ended else "failed"
    reason = run.ended.reason if run.ended else "The run did not end."
    if status == "done" and len(results) < len(run.device_runs):
        status, reason = "failed", "It was stopped before every device had finished a step."
    return RunResult(
        workload=run.started.workload,
        label=plan.label if plan else run.started.workload,
        params=plan.params if plan else dict(given),
        status=status,
        reason=reason,
        results=results,
    )
