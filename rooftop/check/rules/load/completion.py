"""Whether a trial ran on a device, did work and gave the right values. Its speed is judged elsewhere."""

from rooftop.check.evidence import CheckedDevice
from rooftop.check.probes.trials import Trial
from rooftop.check.rules.base import Context, Result
from rooftop.events import WorkerEnded
from rooftop.state.runs import DeviceRun

_AFTER_HANG = "Look in dmesg for an Xid, and reset the GPU. If it hangs again, have it replaced."
_AFTER_CRASH = "Look in dmesg for an Xid, and reboot. If it fails again, have the hardware replaced."
AFTER_WRONG_VALUES = "Take it out of service and have it replaced: it corrupts results without any error."
_REMEDY_BY_CAUSE = {"hang": _AFTER_HANG, "wrong": AFTER_WRONG_VALUES}


def remedy_after(ended: WorkerEnded) -> str:
    return ended.remedy or _REMEDY_BY_CAUSE.get(ended.cause or "", _AFTER_CRASH)


def would_fail_again(run: DeviceRun | None) -> bool:
    """The worker failed in a way that further trials on this device would only repeat."""
    if run is None or run.ended is None:
        return False
    return run.ended.status == "failed" and run.ended.cause not in ("wrong", "memory", "peer")


def says_nothing_of_hardware(run: DeviceRun) -> bool:
    return run.ended is not None and run.ended.says_nothing_of_hardware


def _why_not_run(device: CheckedDevice, trial: Trial, context: Context) -> str:
    if refusal := device.refusals.get(trial.name):
        return f"Not run: {refusal.reason}"
    if device.lost or any(would_fail_again(run) for run in device.device_runs.values()):
        return "Not run, because of an earlier failure."
    if context.evidence.complete:
        return "Not run, because the GPU did not answer."
    return "Not run, because the check was stopped."


def run_fault(device: CheckedDevice, trial: Trial, context: Context) -> Result | None:
    run = device.run_of(trial)
    if run is None:
        return Result("skipped", _why_not_run(device, trial, context), required=True)
    if run.wrong:
        return Result("fail", f"Wrong results: {run.wrong:,} of {run.compared:,} values compared.", AFTER_WRONG_VALUES)
    ended = run.ended
    if ended and ended.status != "done":
        if says_nothing_of_hardware(run):
            return Result("skipped", f"Could not run: {ended.reason}", ended.remedy, required=True)
        return Result("fail", ended.reason or "The worker failed.", remedy_after(ended))
    did_work = run.steps and (run.compared or not trial.checks_values)
    if ended and did_work:
        return None
    if context.evidence.complete:
        return Result("fail", "It did no work in the time allowed.", _AFTER_HANG)
    return Result("skipped", "Stopped before it had a result.", "Run the check again.", required=True)
