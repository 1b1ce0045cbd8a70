"""A trial that the GPUs run together, and which of them is at fault if it goes wrong."""

from collections.abc import Iterator

from rooftop.check.evidence import CheckedDevice
from rooftop.check.pairing import Pairing
from rooftop.check.probes.trials import Trial
from rooftop.check.results import Finding
from rooftop.check.rules.base import Context, Result
from rooftop.check.rules.load.causes import Loss, explained
from rooftop.check.rules.load.completion import run_fault, says_nothing_of_hardware, would_fail_again
from rooftop.check.rules.load.speed import speed_fault, speed_summary
from rooftop.check.rules.tolerance import shortfall
from rooftop.common.text import number, ranges


def _members(trial: Trial, context: Context) -> list[CheckedDevice]:
    return [device for device in context.loaded if device.run_of(trial)]


def _has_links_down(device: CheckedDevice) -> bool:
    return device.highest_count("nvlinks_down") > 0


def gpu_pairing(trial: Trial, context: Context) -> Pairing[str]:
    rates: dict[tuple[str, str], float | None] = {}
    for run in context.evidence.pair_runs:
        devs = run.started.devs
        for first, second in zip(devs[::2], devs[1::2], strict=False):
            both = [run.device_runs[first], run.device_runs[second]]
            failures = [each for each in both if each.ended and each.ended.status != "done"]
            if failures and all(map(says_nothing_of_hardware, failures)):
                continue
            done = all(each.ended and each.ended.status == "done" for each in both)
            rates[first, second] = trial.rate_of(both[0].mean) if done else None
    members = [device.info.dev for device in _members(trial, context) if not device.lost]
    return Pairing(members, rates, 1 - context.limits.sibling_fail)


def group_fault(trial: Trial, context: Context) -> Result | None:
    """One answer for the group. It comes from the member that is most likely to be the cause."""
    members = _members(trial, context) or context.loaded
    members.sort(key=lambda each: (would_fail_again(each.run_of(trial)), _has_links_down(each)), reverse=True)
    faults = [fault for device in members if (fault := run_fault(device, trial, context))]
    if faults:
        return max(faults, key=lambda fault: fault.status == "fail")
    return next((fault for device in members if (fault := speed_fault(device, trial, context))), None)


def _only_suspect(trial: Trial, context: Context) -> CheckedDevice | None:
    """Pairing cannot tell two GPUs apart, but their readings may."""
    members = _members(trial, context)
    suspects = [device for device in members if device.lost or _has_links_down(device)]
    if not suspects:
        suspects = [device for device in members if would_fail_again(device.run_of(trial))]
    return suspects[0] if len(suspects) == 1 else None


def _blame(fault: Result, trial: Trial, context: Context) -> Iterator[Finding]:
    if fault.status == "skipped":
        yield fault.finding(trial.name)
        return
    pairing = gpu_pairing(trial, context)
    for dev in pairing.culprits:
        device = context.evidence.devices[dev]
        rate = pairing.rate_of(dev)
        outcome = f"reaches {number(rate)} {trial.unit}" if rate else "fails"
        message = f"Paired with a good GPU, it {outcome}. Good pairs reach {number(pairing.best)} {trial.unit}."
        loss = Loss(shortfall(rate or 0, pairing.best), "siblings")
        yield explained(Result(fault.status, message), loss, device, trial, context).finding(trial.name, device)
    suspect = None if pairing.culprits else _only_suspect(trial, context)
    if pairing.rates and not pairing.culprits and not suspect:
        fault = fault._replace(message=f"{fault.message} Testing the GPUs in pairs did not point to any one of them.")
    yield fault.finding(trial.name, suspect)


def collective_findings(trial: Trial, context: Context) -> Iterator[Finding]:
    """It passes only if every device took part."""
    members = _members(trial, context)
    left_out = [device for device in context.loaded if members and device not in members]
    if fault := group_fault(trial, context):
        yield from _blame(fault, trial, context)
    elif left_out:
        summary = speed_summary(members, trial, context)
        among = ranges(device.info.index for device in members)
        yield Result("info", f"Among GPUs {among} only: {summary.message}").finding(trial.name)
    else:
        yield speed_summary(members, trial, context).finding(trial.name)
    for device in left_out:
        if fault := run_fault(device, trial, context):
            yield fault.finding(trial.name, device)
