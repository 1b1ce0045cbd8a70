"""Every link between a GPU or an adapter and the CPU is as fast as its siblings'. NVML sees only a GPU's last link."""

from collections import defaultdict
from collections.abc import Iterator

from rooftop.check.evidence import CheckedDevice
from rooftop.check.rules.base import Context, Result
from rooftop.check.rules.host.base import (
    HIDDEN_IN_VM,
    MOUNT_HOST,
    Host,
    HostRule,
    OnDevice,
    gpu_at,
    is_left_out,
    path_of,
    with_pass,
)
from rooftop.events import HostRead, PciDevice, PciPath

_GENERATIONS = {2.5: 1, 5.0: 2, 8.0: 3, 16.0: 4, 32.0: 5, 64.0: 6}  # by GT/s
_RESEAT = "Reboot. If the link stays slow, have the card, its riser and its cables reseated."


def _speed(link: PciDevice) -> float:
    """0 if it is unknown."""
    return (link.gt_per_s or 0) * (link.width or 0)


def _words(link: PciDevice) -> str:
    generation = _GENERATIONS.get(link.gt_per_s or 0)
    return f"Gen{generation} x{link.width}" if generation else f"{link.gt_per_s:g} GT/s x{link.width}"


def _links(path: PciPath) -> tuple[PciDevice, ...]:
    return (*path.bridges, path.device)


def _has_speeds(path: PciPath) -> bool:
    return any(map(_speed, path.bridges))


def _like_paths(read: HostRead) -> list[list[PciPath]]:
    """Devices of one model behind equally many bridges."""
    boards = {adapter.pci_address: adapter.board for adapter in read.adapters}
    groups: defaultdict[object, list[PciPath]] = defaultdict(list)
    for path in read.pci:
        groups[path.kind, path.model, boards.get(path.device.address), len(path.bridges)].append(path)
    return list(groups.values())


def _may_be_idle(link: PciDevice, path: PciPath) -> bool:
    """A GPU slows its own link, whose other end is the last bridge. The rule on NVML's readings judges that link."""
    return path.kind == "gpu" and link in _links(path)[-2:] and _speed(link) >= _speed(path.device)


def _slow_link(path: PciPath, like: list[PciPath], context: Context) -> OnDevice | None:
    slow = []
    for place, link in enumerate(_links(path)):
        best = max((_links(each)[place] for each in like), key=_speed)
        if 0 < _speed(link) < _speed(best) and not _may_be_idle(link, path):
            slow.append((link, best))
    if not slow:
        return None
    link, best = min(slow, key=lambda pair: _speed(pair[0]))
    noun = "GPU" if path.kind == "gpu" else "adapter"
    device = "this GPU" if gpu_at(path.device.address, context) else f"the {noun} at {path.device.address}"
    where = f"The PCIe link of {device}" if link is path.device else f"The PCIe bridge {link.address} above {device}"
    message = f"{where} runs at {_words(link)}, against {_words(best)} for another {noun} of its model."
    return OnDevice(path.device.address, Result("warn", message, _RESEAT))


def _bottleneck(path: PciPath) -> OnDevice | None:
    """Many hosts are built so, and it explains slow copies."""
    narrowest = min(filter(_speed, path.bridges), key=_speed, default=None)
    if path.kind != "gpu" or not narrowest or _speed(narrowest) >= _speed(path.device):
        return None
    message = f"The PCIe path to the CPU narrows to {_words(narrowest)}, from the GPU's own {_words(path.device)}."
    return OnDevice(path.device.address, Result("info", message))


def _judge(host: Host, context: Context) -> Iterator[Result | OnDevice]:
    if not context.gpus:
        return
    if host.last.virtual_machine:
        yield HIDDEN_IN_VM
        return
    groups = _like_paths(host.last)
    judged = [
        (path, like)
        for like in groups
        for path in like
        if path.kind != "gpu" or not is_left_out(path.device.address, host, context)
    ]
    found = [each for path, like in judged if (each := _slow_link(path, like, context) or _bottleneck(path))]
    gpus = [(path, like) for path, like in judged if path.kind == "gpu"]
    for path, like in gpus:
        if not _has_speeds(path) and any(map(_has_speeds, like)):
            message = f"sys/bus/pci gives no link speeds above {path.device.address}, though it does for its peers."
            result = Result("skipped", message, "Compare them with lspci -vv, as root.", required=True)
            found.append(OnDevice(path.device.address, result))
    if any(len(like) > 1 and any(map(_has_speeds, like)) for _, like in gpus):
        yield from with_pass(found, "The PCIe bridges above GPUs of the same model run at the same speed and width.")
        return
    yield from found
    if any(_has_speeds(path) for path, _ in gpus):
        yield Result("skipped", "There is no other GPU of this model with which to compare the PCIe bridges.")
    else:
        yield Result("skipped", "sys/bus/pci gives no link speeds above the GPUs.", MOUNT_HOST)


def _covers(gpu: CheckedDevice, host: Host) -> bool:
    path = path_of(gpu, host)
    return path is not None and _has_speeds(path) and any(path in like and like[1:] for like in _like_paths(host.last))


RULE = HostRule("pcie_path", _judge, needs="pci", covers=_covers)
