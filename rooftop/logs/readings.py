"""A text log of GPUs' readings, as events."""

import itertools
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from rooftop import events as ev
from rooftop.common.errors import Failure
from rooftop.common.text import clean, whole
from rooftop.config import Config
from rooftop.hardware import catalogue
from rooftop.hardware.limits import is_impossible
from rooftop.logs import links, numbering
from rooftop.logs.base import Log
from rooftop.logs.entries import Entries, Entry
from rooftop.logs.rows import Reader
from rooftop.state.metrics import METRICS

_SAMPLED_ROWS = 400  # to learn the interval and the number of GPUs
_DEVICE_FACTS = ("memory_total_bytes", "max_sm_clock_mhz", "default_power_limit_w")
_HOW_TO_LOG_THE_CLOCK = {"dcgmi": "Add field 100 to dcgmi dmon -e.", "nvidia-smi": "Add c to nvidia-smi dmon -s."}
_LACKS_COUNTERS = {
    "dcgmi": "the log lacks DCGM's field 1004 (tensor) or 1005 (DRAM)",
    "nvidia-smi": "the log lacks the tensor and DRAM counters, which nvidia-smi dmon --gpm-metrics 5,10 gives",
}

Key = tuple[str, int]  # host, index


class Options(NamedTuple):
    """What the user says about a log."""

    columns: str | None = None
    interval: float | None = None
    gpu: str | None = None
    gpu_count: int | None = None


class ReadingsLog(Log):
    def __init__(self, path: Path, config: Config, reader_of: Callable[[Log], Reader], options: Options) -> None:
        super().__init__(path)
        self._config = config
        self._gpu_name = catalogue.find(options.gpu, config) if options.gpu else None
        self._link_limits: dict[Key, dict[str, float]] = {}
        reader = reader_of(self)
        self._tool = reader.tool
        self._entries = Entries(self, reader, ignore_stamps=bool(options.interval))
        head = list(itertools.islice(self._entries, _SAMPLED_ROWS))
        if not head:
            if self.skipped:
                raise Failure(f"No row of {path} can be read. In {self.first_skip}. Check the log, or its --columns.")
            raise Failure(f"{path} has no row of readings. Check that the log ran.")
        if sum(entry.set_back > 0 for entry in head) > max(1, len(head) / 3):
            raise Failure(f"The times in {path} run backwards. Sort its rows oldest first, or give --interval.")
        self._numbering = numbering.choose(self, head, options.gpu_count)
        self._interval = options.interval or self._infer_interval(head)
        self._longest_step = 2.5 + 2 * self._interval  # a longer gap is not known to have drawn anything

    def _infer_interval(self, head: list[Entry]) -> float:
        numbered = [((entry.texts.get("host"), index), entry.t) for index, entry in self._numbering(head)]
        first_gpu = [t for key, t in numbered if key == numbered[0][0]]
        times = [t for t in first_gpu if t is not None]
        if not times and len(first_gpu) > 1:
            self.note("The log has no times, so its samples are taken as 1 s apart. Set that with --interval.")
        gaps = [after - before for before, after in itertools.pairwise(times) if after > before]
        return statistics.median(gaps) if gaps else 1

    def _roofs(self, device: ev.Device, entry: Entry) -> ev.Roofs:
        listed = msgspec.structs.replace(device, name=_listed_name(device, self._config))
        roofs = catalogue.roofs_of(listed, self._config)
        self._note_other_memory(device)
        if "tensor_pct" in entry.figures and "sm_clock_mhz" not in entry.figures and roofs.tensor_clock_mhz:
            note = (
                f"The log has no SM clock, so TFLOPS assume {whole(roofs.tensor_clock_mhz)} MHz, and are too high "
                f"where the clock was lower. {_HOW_TO_LOG_THE_CLOCK[self._tool]}"
            )
            self.note(note)
            return msgspec.structs.replace(roofs, assumed_clock_mhz=roofs.tensor_clock_mhz, note=note)
        if not roofs.tflops:
            note = "The catalogue has no GPU of this name. Name it with --gpu, or add it under [gpus] in the config."
            return msgspec.structs.replace(roofs, note=note)
        return roofs

    def _note_other_memory(self, device: ev.Device) -> None:
        """--gpu a100 is the 80 GB model, whose memory is faster than the 40 GB one's."""
        if not self._gpu_name or not (logged := device.memory_total_bytes):
            return
        listed = catalogue.memory_of(catalogue.catalogue(self._config)[self._gpu_name])
        if listed and not 0.8 < logged / listed < 1.15:
            self.note(
                f"The log's GPU has {whole(logged / 2**30)} GiB of memory, unlike {self._gpu_name}, "
                "whose roofs are used. Check --gpu."
            )

    def _why_no_rates(self, entry: Entry, roofs: ev.Roofs | None) -> str | None:
        if "tensor_pct" not in entry.figures or "dram_pct" not in entry.figures:
            return _LACKS_COUNTERS[self._tool]
        if roofs and roofs.memory_gb_per_s:
            return None
        problem = (
            f"no GPU in the catalogue is called {clean(entry.texts.get('name', 'that'))}"
            if roofs
            else "the log does not name its GPU"
        )
        self.note(f"TFLOPS cannot be estimated, since {problem}. Name it with --gpu, such as --gpu a100.")
        return f"{problem}; name it with --gpu"

    def _describe_gpu(self, key: Key, entry: Entry, t: float) -> Iterator[ev.Event]:
        host, index = key
        texts = {name: clean(cell) for name, cell in entry.texts.items()}
        logged = texts.get("name")
        if self._gpu_name and logged and logged.rstrip(". ") not in self._gpu_name:
            self.note(f"The log says {logged}, and --gpu says {self._gpu_name}. The roofs are those of --gpu.")
        name = self._gpu_name or logged
        facts: dict[str, Any] = {fact: entry.figures.get(fact) for fact in _DEVICE_FACTS}
        device = ev.Device(str(index), index, "gpu", name or "unnamed GPU", texts.get("uuid"), **facts, t=t, host=host)
        specs, listed = catalogue.catalogue(self._config), _listed_name(device, self._config)
        if listed in specs and (capability := specs[listed].capability):
            device = msgspec.structs.replace(device, capability=round(10 * capability))
        yield device
        self._link_limits[key] = links.limits(specs, listed)
        roofs = self._roofs(device, entry) if name else None
        if roofs:
            yield msgspec.structs.replace(roofs, host=host)
        unlogged = (metric.key for metric in METRICS.values() if not metric.derived and metric.key not in entry.figures)
        missing = dict.fromkeys(unlogged, ev.NOT_IN_LOG)
        if why := self._why_no_rates(entry, roofs):
            missing |= dict.fromkeys(("tflops", "memory_gb_per_s"), why)
        yield ev.Absent(device.dev, missing, t=t, host=host)

    def _note_uneven_times(self, entry: Entry, since_before: float, behind: float) -> None:
        if entry.set_back > 1:
            self.note(
                "The log's times go back, and the rows from there on are taken to follow those above. "
                "If they are another GPU's or machine's, split the log."
            )
        if since_before > self._longest_step and "power_w" in entry.figures:
            self.note(f"The log has gaps of over {self._longest_step:.1f} s, and the energy leaves them out.")
        if behind > self._longest_step:
            self.note("The rows are not in order of time, so the dashboard shows some GPUs late. Sort them by time.")

    def events(self) -> Iterator[ev.Event]:
        hosts: set[str] = set()
        latest: dict[Key, ev.Sample | None] = {}
        lost: set[Key] = set()
        this_round: dict[str, set[int]] = defaultdict(set)  # by host, since their lines need not come in step
        rounds: Counter[str] = Counter()
        newest = -math.inf
        for index, entry in self._numbering(self._entries):
            key = host, _ = clean(entry.texts.get("host", "")), index
            if index in this_round[host]:
                rounds[host] += 1
                this_round[host].clear()
            this_round[host].add(index)
            t = rounds[host] * self._interval if entry.t is None else entry.t
            before = latest.get(key)
            t = max(t, before.t) if before else t
            newest = max(newest, t)
            self._note_uneven_times(entry, since_before=t - before.t if before else 0, behind=newest - t)
            if host not in hosts:
                hosts.add(host)
                driver = clean(entry.texts["driver"]) if "driver" in entry.texts else None
                yield ev.Header(ev.FORMAT, self._tool, clean(self.path.name), self._interval, driver, t=t, host=host)
            if key not in latest:
                latest[key] = None
                yield from self._describe_gpu(key, entry, t)
            if not entry.lost:
                lost.discard(key)
                figures = links.without_impossible(self, entry.figures, self._link_limits[key])
                latest[key] = sample = _sample(key, t, figures, before, self._longest_step)
                yield sample
                if entry.row.processes is not None:
                    yield ev.Processes(str(index), entry.row.processes, t=t, host=host)
            elif key not in lost:
                lost.add(key)
                latest[key] = None
                yield ev.Lost(str(index), "nvidia-smi says that it is lost", t=t, host=host)


def _listed_name(device: ev.Device, config: Config) -> str:
    """Old drivers leave out the brand. Tables cut long names: what is left and the memory may still fit one GPU."""
    specs, start = catalogue.catalogue(config), device.name.removesuffix("...")
    spellings = (start, f"NVIDIA {start}")
    if start == device.name:
        return next((name for name in spellings if name in specs), device.name)
    memory = device.memory_total_bytes
    if not memory or not any(letter.isdigit() for letter in start):
        return device.name
    alike = [name for name in specs if name.startswith(spellings)]
    fitting = [name for name in alike if 0.9 < (catalogue.memory_of(specs[name]) or 0) / memory < 1.1]
    return fitting[0] if len(fitting) == 1 else device.name


def _sample(key: Key, t: float, figures: dict[str, Any], before: ev.Sample | None, longest: float) -> ev.Sample:
    fields = ev.Sample.__struct_fields__
    values = {name: value for name, value in figures.items() if value is not None and name in fields}
    total, free = figures.get("memory_total_bytes"), figures.get("memory_free_bytes")
    if total and free is not None:
        values.setdefault("memory_used_bytes", max(0, total - free))
    energy = before.energy_j if before else None
    power = values.get("power_w")
    if power is not None and not is_impossible(power, values.get("power_limit_w")):
        energy, values["mean_power_w"] = energy or 0, power  # it is shown as it was logged
        if before and before.mean_power_w is not None and t - before.t <= longest:
            energy += (power + before.mean_power_w) / 2 * (t - before.t)
    host, index = key
    return ev.Sample(str(index), energy_j=energy, **values, t=t, host=host)
