"""NVML has every GPU that is on the PCI bus."""

from collections.abc import Iterator

from rooftop.check.rules.base import Context, Result
from rooftop.check.rules.host.base import MOUNT_HOST, PASSED_THROUGH, Host, HostRule, gpu_at
from rooftop.common.text import first_few, plural
from rooftop.events import PciPath

_NOT_STARTED = "Look for NVRM errors in dmesg, and reboot. If the GPU is still missing, have it replaced."


def _lacking(on_bus: list[PciPath], host: Host, context: Context) -> Result:
    count, header = context.began.gpu_count, context.evidence.header
    counts = f"The PCI bus has {plural(len(on_bus), 'NVIDIA GPU')}"
    limited_by = host.last.gpus_limited_by or ("container" if host.last.container and not count else None)
    if limited_by:
        message = f"{counts}, and this {limited_by} can see {count}."
        return Result("skipped", message, "To check the others, run it with access to all the GPUs.")
    if not header or header.problem or not header.driver:
        return Result("info", f"{counts}, and no driver answers for them.")

    message = f"{counts}, and NVML has {count}."
    unmatched = [path for path in on_bus if not gpu_at(path.device.address, context)]
    if len(unmatched) != len(on_bus) - count:
        return Result("fail", message, _NOT_STARTED)  # not all of NVML's addresses are known
    message += f" NVML lacks {first_few([path.device.address for path in unmatched])}."
    working_models = {path.model for path in on_bus if path not in unmatched}
    if working_models and not any(path.model in working_models for path in unmatched):
        remedy = "If that is a display card that this driver does not support, nothing is wrong."
        return Result("warn", f"{message} That is a different model from the GPUs that work.", remedy)
    return Result("fail", message, _NOT_STARTED)


def _judge(host: Host, context: Context) -> Iterator[Result]:
    gpus = [path for path in host.first.pci if path.kind == "gpu"]
    on_bus = [path for path in gpus if path.driver not in PASSED_THROUGH]
    count = context.began.gpu_count
    if not gpus and any(gpu.info.unified_memory for gpu in context.gpus):
        yield Result("skipped", "This GPU is on its CPU's chip, and not on the PCI bus.")
        return
    if len(on_bus) < len(gpus):
        yield Result("info", f"The host keeps {plural(len(gpus) - len(on_bus), 'GPU')} for virtual machines.")
    if len(on_bus) > count:
        yield _lacking(on_bus, host, context)
    elif len(on_bus) < count:
        message = f"sys/bus/pci lists {len(on_bus) or 'none'} of NVML's {plural(count, 'GPU')}."
        yield Result("skipped", message, MOUNT_HOST)
    elif count:
        yield Result("pass", f"The PCI bus and NVML both have {plural(count, 'GPU')}.")


RULE = HostRule("pci_bus", _judge, needs="pci")
