"""A server's model on its devices, and what its steps cost there."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from rooftop import events as ev
from rooftop.common.errors import Failure
from rooftop.config import DTYPES, Config
from rooftop.models.layers import Experts
from rooftop.models.work import Share
from rooftop.predict.chips import Hardware, listed
from rooftop.predict.deployment import USUAL_PROMPT, Deployment
from rooftop.roofline import pcie_gb_per_s, roof_for
from rooftop.servers.discovery import Found
from rooftop.servers.engine import Counters, Setup
from rooftop.servers.model import ServedModel
from rooftop.workloads.runtime.spec import ELEMENT_BYTES

_CHEAP = 1.3  # times the step's seconds
_LARGER_BATCHES = (2, 4, 8, 16, 32, 64, 128, 256)
_MOST_ADVISED = 16  # times the present batch

Watched = tuple[ev.Device, ev.Roofs | None]


class Place(NamedTuple):
    """This is what rooftop knows of a server without asking it."""

    engine: str | None
    found: Found | None
    is_here: bool
    watched: tuple[Watched, ...]


def devices_of(place: Place, setup: Setup, settings: Mapping[str, str]) -> tuple[Watched, ...]:
    """Without its process, a server is taken to run on the watched devices if they are just as many as it needs."""
    if place.found:
        return tuple(each for each in place.watched if each[0].dev in place.found.devs)
    needed = (setup.tp or int(settings.get("tp", 1))) * setup.stages * setup.replicas
    return place.watched if place.is_here and len(place.watched) == needed else ()


def _hardware(device: ev.Device, roofs: ev.Roofs | None, config: Config) -> Hardware:
    hardware = Hardware(device.name, {})
    if roofs and roofs.source == "datasheet" and not device.parent:
        with suppress(Failure):
            hardware = listed(device.name, config)
    nvlink = roofs.nvlink_gb_per_s if roofs and device.nvlinks_up else None
    link = nvlink or pcie_gb_per_s(device.pcie_max_gen, device.pcie_max_width)
    return hardware._replace(roofs={dtype: roof_for(roofs, dtype) for dtype in DTYPES}, peer_gb_per_s=link)


class Sizing:
    """Its constructor raises Failure, with the reason, where the arithmetic would not be true."""

    def __init__(
        self,
        served: ServedModel,
        setup: Setup,
        devices: tuple[Watched, ...],
        settings: Mapping[str, str],
        config: Config,
    ) -> None:
        (device, roofs), model = devices[0], served.description.model
        self._setup, self.notes = setup, list(served.notes)
        is_cpu = device.kind == "cpu"
        if setup.no_sizing and not is_cpu:
            raise Failure(setup.no_sizing)
        if setup.replicas > 1 and setup.replicas_share_experts and any(isinstance(b, Experts) for b in model.blocks):
            raise Failure("Its replicas divide the experts among them, which rooftop does not count.")
        if len({each.name for each, _ in devices}) > 1:
            raise Failure("Its GPUs are of different models, and rooftop cannot tell how they share the work.")

        self._groups = len(devices) if setup.in_turn else setup.stages * setup.replicas
        tp = 1 if setup.in_turn else setup.tp or int(settings.get("tp", max(1, len(devices) // self._groups)))
        if tp not in model.splits(min(tp, 1024)):
            raise Failure(f"The model's heads do not divide among {tp} GPUs. Give the split with -s tp=.")
        self.gpu_count = tp * self._groups
        if setup.in_turn and self._groups > 1:
            self.notes.append(f"Its {self._groups} GPUs are taken to hold equal shares of the layers.")

        self.layers = len(model.layers) + 1  # llama.cpp counts the head as one
        on_gpus = self.layers if is_cpu or setup.gpu_layers is None else min(self.layers, setup.gpu_layers)
        self.layers_on_cpu = self.layers - on_gpus
        self.share_on_cpu = 0 if is_cpu else setup.share_on_cpu or self.layers_on_cpu / self.layers

        dtype = self._chosen_dtype(served, settings, is_cpu)
        element = ELEMENT_BYTES[dtype]
        self.cache_bytes = self._cache_bytes(settings, 2 if setup.is_gguf else element)
        self.share = Share(model, served.storage, tp, element, self.cache_bytes)
        self.weight_bytes = self.share.weight_bytes * tp
        # A CPU's roof is measured in fp32 first, and a GPU before Ampere has none for bf16.
        known = roofs.tflops if roofs else {}
        self._dtype = next((each for each in (dtype, "fp16", "fp32") if each in known), dtype)
        self._deployment: Deployment | None = None
        self.ceiling_per_user: float | None = None
        with suppress(Failure):  # Without roofs there are still rates.
            deployment = Deployment(self.share, _hardware(device, roofs, config), self._dtype, tp)
            step = deployment.ceiling(self.share.decode(1, 1)).step
            if not self.share_on_cpu:
                self._deployment, self.ceiling_per_user = deployment, 1 / step

    def _chosen_dtype(self, served: ServedModel, settings: Mapping[str, str], is_cpu: bool) -> str:
        if told := self._setup.dtype or settings.get("dtype"):
            return told
        if self._setup.is_gguf:
            return "fp32" if is_cpu else "fp16"
        dtype = "fp16" if served.dtype == "fp16" else "bf16"  # Engines narrow an fp32 checkpoint.
        self.notes.append(f"It is taken to run in {dtype}{', as its config says' if served.dtype == dtype else ''}.")
        return dtype

    def _cache_bytes(self, settings: Mapping[str, str], usual: float) -> float:
        if self._setup.cache_bytes is not None:
            return self._setup.cache_bytes or usual
        if "cache" in settings:
            return 1 if settings["cache"] == "fp8" else usual
        if self._setup.has_odd_cache:
            raise Failure("rooftop does not know its KV cache's format. Give the nearest with -s cache=.")
        self.notes.append(f"Its KV cache is taken to have {8 * usual:g} bits.")
        return usual

    def _cheap_batch(self, batch: float, context: float, most: float) -> tuple[int | None, float]:
        """Gives the largest batch that it has room for whose step is not much longer, and how many times as long."""
        assert self._deployment
        ceiling = self._deployment.ceiling
        present = ceiling(self.share.served(batch, context)).step
        for larger in reversed(_LARGER_BATCHES):
            if 1.5 * batch <= larger <= min(most, _MOST_ADVISED * batch):
                slowdown = ceiling(self.share.served(larger, context)).step / present
                if slowdown <= _CHEAP:
                    return larger, slowdown
        return None, 1

    def work(self, moved: Counters, context: float, cache_share: float | None) -> ev.ServedWork | None:
        """Prices an interval as so many passes over the weights, each with the mean of its tokens."""
        if moved.steps is None or moved.sequences is None:
            return None
        setup, sequences, prompt = self._setup, moved.sequences, moved.prompt_tokens or 0
        drafted = max(moved.drafted or 0, moved.tokens - sequences)
        tokens = sequences + drafted + prompt
        if not tokens:
            return None
        # A long prompt takes several passes, which engines count as one step or as none.
        passes = min(tokens, max(1, moved.steps + (moved.prefill_passes or 0), tokens / setup.pass_tokens))
        length = round(prompt / moved.first_tokens if moved.first_tokens else min(prompt, context or USUAL_PROMPT))
        work = self.share.served(sequences / passes, context, drafted / passes, prompt / passes, max(1, length))
        on_each = passes * (1 - self.share_on_cpu) / self._groups
        amounts = work.flops * on_each, work.bytes * on_each
        if not (deployment := self._deployment):
            return ev.ServedWork(self._dtype, *amounts)
        times, batch = deployment.ceiling(work), sequences / max(1, moved.steps)
        in_sequence = passes if setup.in_turn else passes / self._groups
        typical, cheap_batch, slowdown = None, None, 1.0
        if batch >= 1 and not drafted:
            if deployment.was_measured:
                typical = in_sequence * deployment.engine_seconds(self.share.decode(round(batch), context))
            most = min(setup.slots or _LARGER_BATCHES[-1], batch / (cache_share or 1e-9))
            cheap_batch, slowdown = self._cheap_batch(batch, context, most)
        return ev.ServedWork(
            deployment.roof(work).dtype,
            *amounts,
            times.bound,
            in_sequence * times.step,
            typical,
            cheap_batch,
            slowdown,
            min(1, work.kv_bytes / work.bytes),
        )
