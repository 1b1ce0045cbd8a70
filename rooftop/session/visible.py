"""Which GPUs CUDA_VISIBLE_DEVICES leaves, by CUDA's rules."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rooftop import events as ev

_NUMBER = re.compile(r"\s*\+?([0-9]{1,9})(?![0-9])")  # CUDA reads the digits, and ignores what follows them


class Visible(NamedTuple):
    devs: frozenset[str]  # of whole GPUs and MIG slices
    remark: str = ""  # why these are fewer than the list seems to name
    remedy: str = "Unset it, or choose a GPU in it."


def _are_unlike(gpus: Sequence[ev.Device]) -> bool:
    return len({(each.name, each.mig) for each in gpus if each.name not in (ev.UNKNOWN_GPU, ev.UNREADABLE_NAME)}) > 1


def _matches(word: str, kind: str, gpus: Sequence[ev.Device], devices: Sequence[ev.Device]) -> Sequence[ev.Device]:
    if kind:
        return [each for each in devices if word.startswith(kind) and (each.uuid or "").startswith(word)]
    number = _NUMBER.match(word)
    return gpus[int(number[1]) : int(number[1]) + 1] if number else []


def visible(devices: Sequence[ev.Device], env: Mapping[str, str]) -> Visible:
    """`devices` are all the GPUs and slices that this user may open, in NVML's order."""
    listed = env.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return Visible(frozenset(each.dev for each in devices))
    gpus = [each for each in devices if not each.parent]
    by_bus = env.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    if by_bus and all(each.pci_address for each in gpus):
        gpus.sort(key=lambda each: each.pci_address or "")
    kind = listed[:4] if listed.startswith(("GPU-", "MIG-")) else ""  # the first entry sets it for all
    chosen, remark = set(), ""
    for word in listed.split(",") if listed else ():
        found = _matches(word, kind, gpus, devices)
        if len(found) != 1:
            remark = f"CUDA ends the list at '{word}', which {'fits several GPUs' if found else 'it cannot match'}."
            break
        if found[0].dev in chosen:
            return Visible(frozenset(), f"CUDA sees no GPU if one is listed twice, as '{word}' is.", "List each once.")
        chosen.add(found[0].dev)
    if not kind and not by_bus and 0 < len(chosen) < len(gpus) and _are_unlike(gpus):
        return Visible(
            frozenset(),
            "These GPUs differ, so CUDA may number them differently from nvidia-smi.",
            "Set CUDA_DEVICE_ORDER=PCI_BUS_ID for nvidia-smi's numbers, or list UUIDs from nvidia-smi -L.",
        )
    return Visible(frozenset(each.dev for each in devices if {each.dev, each.parent} & chosen), remark)
