"""vLLM. Its /metrics needs no key, and its counters move with each step."""

from contextlib import suppress

from msgspec import Struct

from rooftop.servers.client import Client, Missing, Refused
from rooftop.servers.engine import Counters, Engine, Reading, Setup, cache_bytes_named, count_in, dtype_named
from rooftop.servers.metrics import Metrics

_NAMES = (
    "generation_tokens_total", "iteration_tokens_total_count", "inter_token_latency_seconds_count",
    "time_to_first_token_seconds_count", "time_to_first_token_seconds_sum", "spec_decode_num_draft_tokens_total",
    "prompt_tokens_total", "prompt_tokens_by_source_total", "prompt_tokens_cached_total", "prefix_cache_hits_total",
    "num_requests_running", "num_requests_waiting", "kv_cache_usage_perc", "cache_config_info",
)  # fmt: skip
_NO_COUNT = "vLLM reports no metrics. To see it on the roofline, start it without --disable-log-stats."


class _Model(Struct):
    id: str
    root: str | None = None
    owned_by: str = ""


class _Models(Struct):
    data: list[_Model]


class Vllm(Engine):
    name = "vllm"
    usual_port = 8000
    _setup: Setup | None = None
    _described: tuple[str | None, dict[str, str]] | None = None
    _prompt_tokens = 0.0

    @staticmethod
    def runs_as(program: tuple[str, ...]) -> bool:
        return program[:2] == ("vllm", "serve") or program[0] == "vllm.entrypoints.openai.api_server"

    @staticmethod
    def answers(client: Client) -> bool:
        with suppress(Missing):
            if Metrics(client, "vllm:", _NAMES):
                return True
        return any(each.owned_by == "vllm" for each in client.json("/v1/models", _Models).data)

    def _describe(self, name: str | None, metrics: Metrics) -> Setup:
        launch, source = self.launch, self.launch.option("--model")
        if launch.program[1:2] == ("serve",) and launch.program[2:] and not launch.program[2].startswith("-"):
            source = launch.program[2]
        with suppress(Refused, Missing):  # The command line names the model too.
            for model in self.client.json("/v1/models", _Models).data[:1]:
                name, source = name or model.id, model.root or source
        cache = metrics.labels("cache_config_info").get("cache_dtype") or launch.option("--kv-cache-dtype")
        return Setup(
            name or source,
            source,
            quantisation=launch.option("--quantization", "-q"),
            dtype=dtype_named(launch.option("--dtype")),
            cache_bytes=cache_bytes_named(cache) if cache else None,
            has_odd_cache=bool(cache) and cache_bytes_named(cache or "") is None,
            tp=launch.number("--tensor-parallel-size", "-tp"),
            stages=launch.number("--pipeline-parallel-size", "-pp") or 1,
            replicas=len(metrics.values("generation_tokens_total")) or 1,
            replicas_share_experts=True,
            pass_tokens=launch.number("--max-num-batched-tokens") or 8192,
            slots=launch.number("--max-num-seqs"),
            no_count="" if metrics.total("iteration_tokens_total_count") is not None else _NO_COUNT,
            no_sizing="Some weights are on the CPU (--cpu-offload-gb)." if launch.has("--cpu-offload-gb") else "",
        )

    def _prompts(self, metrics: Metrics) -> tuple[float | None, float | None]:
        """Gives the prompt tokens that were computed, and those found in the cache."""
        computed = metrics.total("prompt_tokens_by_source_total", source="local_compute")
        if computed is not None:
            return computed, metrics.total("prompt_tokens_cached_total")
        # An older vLLM counts a hit before the prompt that it belongs to, so their difference can fall for a while.
        hits = metrics.total("prefix_cache_hits_total")
        self._prompt_tokens = max(self._prompt_tokens, (metrics.total("prompt_tokens_total") or 0) - (hits or 0))
        return self._prompt_tokens, hits

    def read(self) -> Reading:
        metrics, t = Metrics(self.client, "vllm:", _NAMES), self.client.answered
        name, cache = metrics.labels("generation_tokens_total").get("model_name"), metrics.labels("cache_config_info")
        if not self._setup or (name, cache) != self._described:
            self._setup, self._described = self._describe(name, metrics), (name, cache)
        tokens = metrics.total("generation_tokens_total")
        if tokens is None:
            return Reading(t, self._setup)
        first = metrics.total("time_to_first_token_seconds_count")
        later = metrics.total("inter_token_latency_seconds_count")
        counters = Counters(
            tokens,
            metrics.total("iteration_tokens_total_count"),
            tokens if later is None else later + (first or 0),
            metrics.total("spec_decode_num_draft_tokens_total"),
            *self._prompts(metrics),
            first_tokens=first,
            first_token_seconds=metrics.total("time_to_first_token_seconds_sum"),
        )
        running, waiting = metrics.total("num_requests_running"), metrics.total("num_requests_waiting")
        capacity = (count_in(cache.get("num_gpu_blocks")) or 0) * (count_in(cache.get("block_size")) or 0)
        held = (metrics.total("kv_cache_usage_perc") or 0) * capacity
        context = held / running if held and running else None
        return Reading(t, self._setup, counters, running, waiting, metrics.mean("kv_cache_usage_perc"), context)


ENGINE = Vllm
