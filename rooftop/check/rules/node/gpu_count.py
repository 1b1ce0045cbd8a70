"""The node has the GPUs that it should, and the check can reach them."""

from collections.abc import Iterator

from rooftop.check.results import Status
from rooftop.check.rules.base import Context, NodeRule, Result
from rooftop.common.text import plural, ranges
from rooftop.events import CPU

_MOST_GPUS = 1024  # a damaged recording may claim any number
_MISSING = "Reboot. If a GPU is still missing, look for NVRM errors in dmesg, and have it replaced."


def _count(context: Context) -> Result:
    count = context.began.gpu_count
    expected = context.began.expected_gpus
    found = f"{plural(count, 'GPU')} found"
    if expected is not None and count != expected:
        too_many = "Check --expect-gpus, and that this is the node that was ordered."
        return Result("fail", f"{found}, and {expected} expected.", _MISSING if count < expected else too_many)
    if expected is None and context.baseline:
        before = sum(device.kind == "gpu" for device in context.baseline.whole_devices)
        if count < before:
            return Result("fail", f"{found}, and the baseline has {before}.", _MISSING)
    if not count:
        remedy = "In a container, start it with --gpus all. To check the CPU, add --device cpu."
        return Result("skipped", "No NVIDIA GPU or driver was found.", remedy, required=True)
    if expected is None:
        return Result("info", f"{found}.", "Give --expect-gpus, so that a missing one is noticed.")
    return Result("pass", f"{found}, as expected.")


def _left_out(context: Context) -> Iterator[Result]:
    """Whoever expects a number of GPUs wants a verdict on all of them."""
    began = context.began
    whole_node = began.expected_gpus is not None
    status: Status = "skipped" if whole_node else "info"

    read = {device.info.index for device in context.devices}
    if unread := [index for index in range(min(began.gpu_count, _MOST_GPUS)) if index not in read]:
        remedy = "Leave out --gpus to check the whole node, or --expect-gpus to check a part." if whole_node else None
        yield Result(status, f"GPU {ranges(unread)} went unchecked, because of --gpus.", remedy, whole_node)

    if denied := [device.info.index for device in context.devices if device.is_denied]:
        remedy = "Run the check with access to all the GPUs, or name those that are yours with --gpus."
        yield Result("skipped", f"This user may not read GPU {ranges(denied)}.", remedy, required=True)

    if not (began.tests and began.devs):
        return
    idle = [device for device in context.devices if device.info.dev not in began.devs and not device.lost]
    if hidden := [device.info.index for device in idle if not device.info.mig]:
        remedy = "Unset it to check the whole node." if whole_node else None
        yield Result(status, f"CUDA_VISIBLE_DEVICES keeps the load off GPU {ranges(hidden)}.", remedy, whole_node)
    sliced = {device.info.parent for device in context.devices}
    if empty := [device.info.index for device in idle if device.info.mig and device.info.dev not in sliced]:
        message = f"GPU {ranges(empty)} was not tested: it is in MIG mode, and has no slices."
        yield Result("skipped", message, "Create a slice, turn MIG off, or leave it out with --gpus.", required=True)


def _judge(context: Context) -> Iterator[Result]:
    header = context.evidence.header
    if CPU in context.began.devs or (header and header.problem):
        return
    count = _count(context)
    left_out = list(_left_out(context))
    if count.status != "pass" or not any(result.required for result in left_out):
        yield count
    yield from left_out


RULE = NodeRule("gpu_count", _judge)
