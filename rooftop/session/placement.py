"""Which devices a run may use, and what it can count on there."""

import itertools
import os
from collections.abc import Sequence

from rooftop.common.errors import Declined, Failure, UsageError
from rooftop.session.visible import Visible, visible
from rooftop.state.devices import DeviceState, HostState
from rooftop.workloads.runtime.spec import Target

HOST_SHARE = 0.8  # of the host's available memory, which a run may count on


def _visible(devices: Sequence[DeviceState]) -> Visible:
    gpus = [each.info for each in devices if each.info.kind == "gpu" and not (each.lost and each.lost.denied)]
    on_node = sorted(itertools.chain(gpus, *devices[0].host.unwatched.values()), key=lambda each: each.index)
    return visible(on_node, os.environ)


def usable(devices: Sequence[DeviceState]) -> list[DeviceState]:
    """Returns those of one host's GPUs that this user may load, or its CPU where it has none at all."""
    if all(each.info.kind == "cpu" for each in devices):
        return list(devices)
    gpus = [each for each in devices if each.info.kind == "gpu" and not each.info.mig]
    if devices[0].host.name or "CUDA_VISIBLE_DEVICES" not in os.environ:  # another host applies its own
        return gpus
    devs = _visible(devices).devs
    return [each for each in gpus if each.info.dev in devs]


def place(host: HostState, devices: Sequence[DeviceState], devs: Sequence[str]) -> list[DeviceState]:
    named = [each for each in devices if each.info.dev in devs or each.info.parent in devs]
    if named and all(each.info.kind == "cpu" for each in named):
        return named
    if host.header and host.header.problem:
        raise Failure(f"{host.header.problem} {host.header.remedy} To load the CPU instead, use --device cpu.")
    permitted = usable(devices)
    chosen = [each for each in permitted if not devs or each in named]
    if not chosen:
        listed = os.environ.get("CUDA_VISIBLE_DEVICES")
        if listed is None or not devices:
            raise Failure("There is no GPU or MIG slice to run on. Create a slice, or choose another GPU.")
        which = f"GPU {', '.join(devs)}" if devs else "every GPU chosen"
        _, remark, remedy = _visible(devices)
        raise UsageError(
            " ".join(filter(None, [f"CUDA_VISIBLE_DEVICES='{listed}' rules out {which}.", remark, remedy]))
        )
    for each in chosen:
        if each.lost or (each.info.kind == "gpu" and not each.info.uuid):
            problem = f"is lost: {each.lost.reason}" if each.lost else "does not answer"
            raise Failure(f"{each.title} {problem}. Leave it out with --gpus, and run rooftop check.")
    return chosen


def free_bytes(device: DeviceState) -> float | None:
    """Our own workers' memory counts as free, since they give it back for the next plan."""
    total, used = device.info.memory_total_bytes, device.at_rest.sample.memory_used_bytes if device.at_rest else None
    return total and total - (device.info.memory_reserved_bytes or 0) - (used or 0)


def _slowest_peaks(devices: Sequence[DeviceState]) -> dict[str, float]:
    """A CPU's are measured, and so checked, by its worker."""
    known = [each.roofs.tflops for each in devices if each.roofs and each.info.kind == "gpu"]
    return {dtype: min(peaks[dtype] for peaks in known if dtype in peaks) for each in known for dtype in each}


def target_of(devices: Sequence[DeviceState], free: Sequence[float | None] = (), count: int | None = None) -> Target:
    first = devices[0].info
    capabilities = [each.info.capability for each in devices if each.info.capability]
    return Target(
        first.kind,
        "CPU" if first.kind == "cpu" else first.name,
        count or len(devices),
        min(capabilities, default=None),
        min((each for each in free if each is not None), default=None),
        first.cache_bytes or Target.cache_bytes,
        first.fast_dtypes,
        _slowest_peaks(devices),
    )


def can_be_linked(devices: Sequence[DeviceState]) -> bool:
    """Processes on a CPU can work as a group, and so can two whole GPUs or more."""
    on_cpu = all(each.info.kind == "cpu" for each in devices)
    return on_cpu or (len(devices) > 1 and not any(each.info.parent for each in devices))


def require_links(devices: Sequence[DeviceState]) -> None:
    if any(each.info.parent for each in devices):
        raise Declined("NCCL cannot join MIG slices. This needs two whole GPUs, or one slice on its own.")
