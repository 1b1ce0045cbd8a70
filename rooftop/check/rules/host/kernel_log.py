"""The kernel's log holds no serious Xid or SXid since boot."""

from collections.abc import Iterator

from rooftop.check.rules.base import Context, Result
from rooftop.check.rules.host.base import Host, HostRule, OnDevice, gpu_at, is_left_out, with_pass
from rooftop.common.text import plural
from rooftop.events import KernelLog, LoggedError
from rooftop.hardware import xid

_SWITCH = "Drain the node and reboot. If it comes back, have the GPU board with its NVSwitches inspected."
_STAYS = "The log keeps it until the next boot."


def _span(seconds: float) -> str:
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * length:
            return plural(int(seconds // length), unit)
    return plural(int(seconds), "second")


def _key(error: LoggedError) -> tuple[str, str, int]:
    return error.kind, error.address, error.code


def _same(error: LoggedError, errors: tuple[LoggedError, ...]) -> list[LoggedError]:
    return [each for each in errors if _key(each) == _key(error) and each.fatal == error.fatal]


def _is_new(error: LoggedError, host: Host) -> bool:
    """It was logged during the check."""
    earlier = host.first.kernel_log.errors if host.first.kernel_log else ()
    return all(error.last_uptime_s > each.last_uptime_s or error.times > each.times for each in _same(error, earlier))


def _is_superseded(error: LoggedError, log: KernelLog) -> bool:
    """An SXid's further lines repeat its code without its severity, and a call for recovery can be withdrawn."""
    others = [each for each in log.errors if each is not error and _key(each) == _key(error)]
    if error.kind == "Xid" and error.code == xid.RECOVERY_CHANGED:
        return any(each.last_uptime_s > error.last_uptime_s for each in others)
    return error.fatal is None and any(each.fatal is not None for each in others)


def _when(error: LoggedError, host: Host) -> str:
    uptime = host.last.uptime_s
    if _is_new(error, host):
        when = "during the check"
    elif uptime is not None and uptime >= error.last_uptime_s:
        when = f"{_span(uptime - error.last_uptime_s)} ago"
    else:
        when = f"{_span(error.last_uptime_s)} after boot"
    return when if error.times == 1 else f"{error.times:,} times, last {when}"


def _switch_error(error: LoggedError, host: Host) -> Result:
    message = f'The NVSwitch at {error.address} logged SXid {error.code} {_when(error, host)}: "{error.last_line}"'
    if error.fatal is None:
        return Result("warn", message, "Look the code up in NVIDIA's Fabric Manager guide.")
    return Result("fail", message, _SWITCH) if error.fatal else Result("info", message)


def _gpu_error(error: LoggedError, host: Host, context: Context) -> Result:
    meaning = xid.meaning(error.code, error.fatal)
    where = "" if gpu_at(error.address, context) else f" from the GPU at {error.address}"
    what = f"Xid {error.code}" if "Xid" in error.last_line else "An error"
    message = f"{what}{where}, logged {_when(error, host)}: {meaning.words}."
    if is_left_out(error.address, host, context):
        return Result("info", f"{message} That GPU is not part of this check.")
    if error.fatal is False:
        return Result("info", f"{message} The driver says that it needs no action.")
    if error.code in xid.PROGRAM_FAULTS and not _is_new(error, host):
        return Result("info", f"{message} That is usually a program's fault.")
    status = "fail" if error.fatal else meaning.status
    if status == "info":
        return Result("info", message)
    return Result(status, f'{message} The line is "{error.last_line}"', f"{meaning.remedy} {_STAYS}")


def _faults(log: KernelLog, host: Host, context: Context) -> Iterator[Result | OnDevice]:
    for error in log.errors:
        if _is_superseded(error, log):
            continue
        if error.kind == "SXid":
            yield _switch_error(error, host)
            continue
        gpu = gpu_at(error.address, context)
        # The rule on NVML's own Xid events reports these, but only the log says which of them are fatal.
        if not (gpu and error.code in gpu.xids and _is_new(error, host) and not error.fatal):
            yield OnDevice(error.address, _gpu_error(error, host, context))


def _judge(host: Host, context: Context) -> Iterator[Result | OnDevice]:
    first, last = host.first.kernel_log, host.last.kernel_log
    if not first or not last:
        return
    # A flood of lines during the check can push older ones out.
    dropped = tuple(each for each in first.errors if not _same(each, last.errors))
    log = KernelLog(dropped + last.errors, first.from_uptime_s)
    message = "The kernel's log holds no serious Xid or SXid from before the check."
    if log.from_uptime_s:
        message += f" It no longer holds the first {_span(log.from_uptime_s)} after boot."
    yield from with_pass(_faults(log, host, context), message)


RULE = HostRule("kernel_log", _judge, needs="kernel_log", covers=lambda gpu, _: bool(gpu.info.pci_address))
