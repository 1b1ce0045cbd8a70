"""Facts about the host that telemetry does not sample."""

import os
import platform
import re
import shutil
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Generic, Literal, TypeVar

import psutil

from rooftop import events as ev
from rooftop.check.probes import kernel_log, pci
from rooftop.common import sysfs
from rooftop.common.text import clean
from rooftop.telemetry import rdma

T = TypeVar("T")
_TIMEOUT = 5.0  # seconds; a sound host is read in a fraction of one
_CONTAINER_FILES = ("/.dockerenv", "/run/.containerenv", "/.singularity.d")
_CONTAINER_VARIABLES = ("KUBERNETES_SERVICE_HOST", "ENROOT_PID", "container")
_PEER_MEMORY_MODULES = ("nvidia_peermem", "nv_peer_mem", "efa_nv_peermem")
_DEBUG_VARIABLES = (
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_DEVICE_WAITS_ON_EXCEPTION",
    "CUDA_ENABLE_COREDUMP_ON_EXCEPTION",
    "CUDA_INJECTION64_PATH",
    "CUDA_FORCE_PTX_JIT",
    "NSIGHT_CUDA_DEBUGGER",
    "NCCL_P2P_DISABLE",
    "PYTORCH_NO_CUDA_MEMORY_CACHING",
)


def debug_variables() -> tuple[str, ...]:
    """The environment variables that are set here and slow GPU work down."""
    return tuple(name for name in _DEBUG_VARIABLES if os.environ.get(name, "") not in ("0", ""))


def free_temporary_bytes() -> int:
    try:
        return shutil.disk_usage(tempfile.gettempdir()).free
    except OSError:
        return 0  # Python finds no temporary folder when all are full


def nouveau_is_loaded(root: Path) -> bool:
    return os.path.exists(root / "sys/module/nouveau")


def memory_total_bytes(root: Path) -> int:
    found = re.search(r"^MemTotal: +([0-9]{1,15}) kB", sysfs.read(root / "proc/meminfo"), re.M)
    return int(found[1]) * 1024 if found else psutil.virtual_memory().total


def _in_container() -> bool:
    return any(map(os.path.exists, _CONTAINER_FILES)) or any(name in os.environ for name in _CONTAINER_VARIABLES)


def gpus_limited_by(on_bus: int, own_devices: Path = Path("/dev")) -> Literal["container", "job"] | None:
    """What keeps this process from some of the GPUs on the bus, whether or not they work."""
    files = list(own_devices.glob("nvidia[0-9]*"))
    allowed = [file for file in files if os.access(file, os.R_OK)]  # it heeds a cgroup, and wakes no GPU
    visible = os.environ.get("NVIDIA_VISIBLE_DEVICES", "")
    if visible[:1].isdigit() or visible.startswith(("GPU-", "MIG-")):
        if len(visible.split(",")) < on_bus:
            return "container"
    elif files and len(files) < on_bus and visible != "all" and _in_container():
        return "container"
    if len(allowed) < len(files):
        return "job"
    in_prolog = "SLURM_SCRIPT_CONTEXT" in os.environ
    if "SLURM_JOB_ID" in os.environ and not in_prolog and os.environ.get("SLURM_GPUS_ON_NODE") != str(on_bus):
        return "job"
    return None


def _ecc_count(root: Path, name: str) -> int | None:
    """Summed over the memory controllers."""
    counts = [sysfs.count(path) for path in root.glob(f"sys/devices/system/edac/mc/mc*/{name}")]
    known = [count for count in counts if count is not None]
    return min(sum(known), 2**62) if known else None


class _Part(Generic[T]):
    """Read on a thread of its own, since a read that asks a wedged device can block for minutes."""

    def __init__(self, name: ev.HostPart, source: Path, read: Callable[[], T]) -> None:
        self.name, self.source = name, source
        self.value: T | None = None
        self.thread = threading.Thread(target=lambda: setattr(self, "value", read()), daemon=True, name=name)
        self.thread.start()

    def timed_out(self) -> ev.Unread:
        reason = clean(f"Reading {self.source} did not finish in time.")
        return ev.Unread(self.name, reason, "Run the check again. If it repeats, look for errors in dmesg.", True)


class HostReader:
    """Starts reading at once, so that it can work while the check waits for the GPUs."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._adapters = _Part("adapters", root / rdma.ADAPTERS, lambda: rdma.read_adapters(root))
        self._pci = _Part("pci", root / pci.DEVICES, lambda: pci.read_paths(root))
        self._log = _Part("kernel_log", root / "dev/kmsg", lambda: kernel_log.read_kernel_log(root))

    @property
    def is_done(self) -> bool:
        return not any(part.thread.is_alive() for part in (self._adapters, self._pci, self._log))

    def result(self, timeout: float = _TIMEOUT) -> ev.HostRead:
        root = self._root
        deadline = time.monotonic() + timeout
        unread = []
        for part in (self._adapters, self._pci, self._log):
            part.thread.join(max(0, deadline - time.monotonic()))
            if part.value is None:
                unread.append(part.timed_out())
        log, paths = self._log.value, self._pci.value or ()
        if isinstance(log, ev.Unread):
            unread.append(log)
        driver = sysfs.read(root / "proc/driver/nvidia/version")
        return ev.HostRead(
            kernel=sysfs.line(root / "proc/sys/kernel/osrelease") or clean(platform.release()),
            uptime_s=sysfs.leading_number(root / "proc/uptime"),
            virtual_machine=bool(re.search(r"^flags.* hypervisor\b", sysfs.read(root / "proc/cpuinfo"), re.M)),
            container=root == Path("/") and _in_container(),
            gpus_limited_by=gpus_limited_by(sum(path.kind == "gpu" for path in paths)),
            open_driver="Open Kernel" in driver if driver else None,
            peer_memory_module=any(os.path.exists(root / "sys/module" / name) for name in _PEER_MEMORY_MODULES),
            ecc_corrected=_ecc_count(root, "ce_count"),
            ecc_uncorrected=_ecc_count(root, "ue_count"),
            adapters=self._adapters.value or (),
            pci=paths,
            kernel_log=log if isinstance(log, ev.KernelLog) else None,
            unread=tuple(unread),
            t=ev.now(),
        )
