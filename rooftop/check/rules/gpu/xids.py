"""The Xid errors that the driver reported during the check."""

from collections.abc import Iterator

from rooftop.check.evidence import CheckedDevice
from rooftop.check.rules import readings
from rooftop.check.rules.base import Context, GpuRule, Result
from rooftop.common.text import plural
from rooftop.hardware import xid


def _judge(gpu: CheckedDevice, context: Context) -> Iterator[Result]:
    for code, times in gpu.xids.items():
        meaning = xid.meaning(code)
        yield Result(meaning.status, f"Xid {code}, {plural(times, 'time')}: {meaning.words}.", meaning.remedy or None)
    if not gpu.xids and not readings.gives(gpu, "listening_for_xids"):
        remedy = "Only the kernel's log shows them, so make sure that the kernel_log check ran."
        yield Result("skipped", "The driver does not let programs listen for Xids here.", remedy)


def _passed(gpus: list[CheckedDevice]) -> str:
    kind = "Xid that points to a fault" if any(gpu.xids for gpu in gpus) else "Xid error"
    return f"The driver reported no {kind} during the check."


RULE = GpuRule("xids", _judge, passed=_passed, reads=("listening_for_xids",))
