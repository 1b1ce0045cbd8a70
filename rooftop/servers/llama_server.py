"""llama.cpp's server. Its own count of tokens moves only when a request ends, so that is never used."""

import os
from contextlib import suppress
from statistics import fmean

from msgspec import Struct

from rooftop.events import Count
from rooftop.models.gguf_header import TYPES
from rooftop.servers.client import Asleep, Client, Missing, Unreadable
from rooftop.servers.engine import Counters, Engine, Launch, Reading, Setup
from rooftop.servers.llama_slots import Slot, SlotCounter
from rooftop.servers.metrics import Metrics
from rooftop.servers.ollama import name_of_blob

_NAMES = (
    "n_decode_total", "n_busy_slots_per_decode", "prompt_tokens_total", "prompt_tokens_cached_total",
    "requests_processing", "requests_deferred", "spec_decode_num_draft_tokens_total",
)  # fmt: skip
_EXACT_UNTIL = 200_000  # tokens; it prints six digits, so beyond this a product of two is out by more than one
_SLOTS_PERIOD = 0.5  # seconds, since a request that begins and ends between two readings can be missed
_WORKING_CPU_SECONDS = 0.025  # in one period; answering /props takes less
_ELEMENT_BYTES = {name.lower(): size / weights for name, weights, size in TYPES.values()}
_TENSORS_ON_CPU = (
    "-ot",
    "--override-tensor",
    "-cmoe",
    "--cpu-moe",
    "-ncmoe",
    "--n-cpu-moe",
    "-nkvo",
    "--no-kv-offload",
)
_NO_COUNT = "llama-server reports no steps. To see it on the roofline, start it with --metrics."
_WORN_OUT = (
    "llama-server prints too few digits to count its steps any more. Restart it to see it on the roofline again."
)
_NO_PROMPTS = "Prompts are not counted: start it with --metrics, or with LLAMA_ARG_ENDPOINT_METRICS=1."


class _Props(Struct):
    model_path: str
    model_alias: str = ""
    total_slots: Count | None = None
    is_sleeping: bool = False
    role: str = ""


class _Meta(Struct):
    n_params: Count | None = None
    size: Count | None = None


class _Model(Struct):
    meta: _Meta | None = None


class _Models(Struct):
    data: list[_Model]


def _cache_bytes(launch: Launch) -> float | None:
    keys = launch.option("-ctk", "--cache-type-k", variable="LLAMA_ARG_CACHE_TYPE_K") or "f16"
    values = launch.option("-ctv", "--cache-type-v", variable="LLAMA_ARG_CACHE_TYPE_V") or "f16"
    if launch.words and keys in _ELEMENT_BYTES and values in _ELEMENT_BYTES:
        return (_ELEMENT_BYTES[keys] + _ELEMENT_BYTES[values]) / 2
    return None


class LlamaServer(Engine):
    name = "llama-server"
    usual_port = 8080
    port_may_move = True

    def __init__(self, client: Client, launch: Launch) -> None:
        super().__init__(client, launch)
        self._props: _Props | None = None
        self._setup = Setup()
        self._last: Reading | None = None
        self._has_slots = self._has_metrics = True
        self._slot_counter = SlotCounter()
        self._from_slots = Counters(0, 0, 0, prompt_tokens=0)
        self._usual_prompt = 0.0
        self._cpu_seconds = 0.0

    @staticmethod
    def runs_as(program: tuple[str, ...]) -> bool:
        return program[0] == "llama-server"

    @staticmethod
    def answers(client: Client) -> bool:
        client.json("/props", _Props)
        return True

    def _describe(self, props: _Props) -> Setup:
        launch, meta = self.launch, _Meta()
        with suppress(Missing):
            meta = next((each.meta for each in self.client.json("/v1/models", _Models).data if each.meta), meta)
        split = launch.option("-sm", "--split-mode", variable="LLAMA_ARG_SPLIT_MODE")
        moved = next((flag for flag in _TENSORS_ON_CPU if launch.has(flag)), None)
        return Setup(
            name_of_blob(props.model_path)
            or os.path.basename(props.model_alias or props.model_path).removesuffix(".gguf"),
            props.model_path,
            is_gguf=True,
            parameters=meta.n_params,
            weight_bytes=meta.size,
            cache_bytes=_cache_bytes(launch),
            in_turn=split not in ("row", "tensor"),
            gpu_layers=launch.number("-ngl", "--gpu-layers", "--n-gpu-layers", variable="LLAMA_ARG_N_GPU_LAYERS"),
            may_spill=True,
            pass_tokens=launch.number("-ub", "--ubatch-size", variable="LLAMA_ARG_UBATCH") or 512,
            slots=props.total_slots,
            no_sizing=f"{moved} keeps some tensors on the CPU, and rooftop cannot tell which." if moved else "",
        )

    def _would_keep_it_awake(self) -> bool:
        """Each reading restarts its countdown to sleep. So an idle one is left alone until it uses the CPU."""
        if not self.launch.number("--sleep-idle-seconds") or (used := self.launch.cpu_seconds()) is None:
            return False
        before, self._cpu_seconds = self._cpu_seconds, used
        return self._last is not None and not self._last.running and used - before < _WORKING_CPU_SECONDS

    def _slots(self) -> list[Slot] | None:
        if self._has_slots:
            with suppress(Missing):
                return self.client.json("/slots", list[Slot])
        self._has_slots = False
        return None

    def _metrics(self) -> Metrics | None:
        if self._has_metrics:
            with suppress(Missing):
                return Metrics(self.client, "llamacpp:", _NAMES)
        self._has_metrics = False
        return None

    def _cache_share(self, slots: list[Slot], held: float) -> float | None:
        """Unless it is told how many slots to have, they share one cache, and each reports all of it."""
        launch = self.launch
        is_divided = launch.number("-np", "--parallel", variable="LLAMA_ARG_N_PARALLEL")
        is_shared = not is_divided or launch.has("-kvu", "--kv-unified")
        capacity = slots[0].n_ctx if is_shared else sum(slot.n_ctx for slot in slots)
        return min(1, held / capacity) if capacity > 0 and launch.words else None

    def _count_slots(self, slots: list[Slot], t: float) -> int:
        """Returns how many requests began."""
        moved, sums = self._slot_counter.advance(slots, t), self._from_slots
        self._from_slots = Counters(
            sums.tokens + moved.tokens,
            (sums.steps or 0) + moved.steps,
            sums.tokens + moved.tokens,
            prompt_tokens=(sums.prompt_tokens or 0) + moved.prompt_tokens,
        )
        return moved.requests

    def _counted(self) -> Reading:
        slots, t = self._slots() or [], self.client.answered
        metrics, requests = self._metrics(), self._count_slots(slots, t)
        if not slots and not metrics:
            return Reading(t, self._setup._replace(no_count=_NO_COUNT))
        busy = [slot for slot in slots if slot.is_processing]
        speculates = any(slot.speculative for slot in slots)
        tells_prompts = any(slot.n_prompt_tokens is not None for slot in slots)
        counters, running, waiting = self._from_slots, float(len(busy)), None
        self.period = _SLOTS_PERIOD
        if metrics:
            steps = metrics.total("n_decode_total") or 0
            sequences = steps * (metrics.total("n_busy_slots_per_decode") or 0)
            if sequences < _EXACT_UNTIL or not slots:
                # Rounding must not make the product fall, which would look like a restart.
                sequences = max(round(sequences), self._sequences_at(steps))
                counters = counters._replace(steps=steps, sequences=sequences)
                if not speculates:
                    counters, t, self.period = counters._replace(tokens=sequences), self.client.answered, Engine.period
            elif speculates:
                counters = counters._replace(steps=None, sequences=None)
            counters = counters._replace(
                drafted=metrics.total("spec_decode_num_draft_tokens_total"),
                prompt_tokens=metrics.total("prompt_tokens_total"),
                cached_tokens=metrics.total("prompt_tokens_cached_total"),
            )
            before = self._last.counters if self._last else None
            is_prefilling = busy and not any(self._slot_counter.decoded)
            if is_prefilling and before and before.prompt_tokens == counters.prompt_tokens:
                counters = before  # Each piece of a long prompt looks like a token, until the prompt is counted.
            running, waiting = metrics.total("requests_processing") or 0, metrics.total("requests_deferred")
        elif speculates:
            counters = counters._replace(steps=None, sequences=None)
        if not metrics and not tells_prompts:
            counters = counters._replace(prompt_tokens=None)

        setup, cache_share = self._setup, None
        if tells_prompts:
            contexts = [float(max(0, slot.n_prompt_tokens or 0)) for slot in busy]
            cache_share = self._cache_share(slots, sum(contexts))
        else:
            contexts = self._contexts_seen(counters, requests)
            if counters.tokens or busy:  # Before its first request, no slot shows what it would report.
                setup = setup._replace(notes=() if metrics else (_NO_PROMPTS,), guesses_context=True)
        if counters.steps is None:
            setup = setup._replace(no_count=_WORN_OUT if metrics else _NO_COUNT)
        return Reading(t, setup, counters, running, waiting, cache_share, fmean(contexts) if contexts else None)

    def _sequences_at(self, steps: float) -> float:
        before = self._last.counters if self._last else None
        return before.sequences or 0 if before and before.steps is not None and before.steps <= steps else 0

    def _contexts_seen(self, counters: Counters, requests: int) -> list[float]:
        before = self._last.counters if self._last else None
        computed = (counters.prompt_tokens or 0) - (before.prompt_tokens or 0) if before else 0
        if computed > 0:
            self._usual_prompt = computed / (requests or len(self._slot_counter.decoded) or 1)
        return [self._usual_prompt + decoded for decoded in self._slot_counter.decoded]

    def read(self) -> Reading:
        props = self.client.json("/props", _Props)
        if props.role == "router":
            raise Unreadable("is a router. Run rooftop on its host, where it finds each loaded model.")
        if props.is_sleeping:
            raise Asleep("is asleep, and rooftop does not wake it.")
        if props != self._props:
            self._props, self._setup = props, self._describe(props)
        if self._would_keep_it_awake() and self._last:
            return self._last._replace(t=self.client.answered)
        self._last = self._counted()
        return self._last


ENGINE = LlamaServer
