"""SGLang. It counts only with --enable-metrics, and its gauges can stay as they were when the work ended."""

from contextlib import suppress
from typing import Annotated

from msgspec import Meta, Struct

from rooftop.servers.client import Client, Missing, Refused
from rooftop.servers.engine import Counters, Engine, Launch, Reading, Setup, cache_bytes_named, dtype_named
from rooftop.servers.metrics import Metrics

_NAMES = (
    "realtime_tokens_total", "cuda_graph_passes_total", "inter_token_latency_seconds_count",
    "time_to_first_token_seconds_count", "time_to_first_token_seconds_sum", "spec_accept_length",
    "spec_num_draft_tokens", "num_running_reqs", "num_queue_reqs", "token_usage", "num_used_tokens",
    "decode_sum_seq_lens",
)  # fmt: skip
_NO_METRICS = "SGLang reports no metrics. To see it on the roofline, start it with --enable-metrics."
_NO_STEPS = "This SGLang has reported no steps. Old versions never do, but 0.5.23 does."
_DP_ATTENTION = "rooftop does not count data-parallel attention (--enable-dp-attention)."
_Size = Annotated[int, Meta(ge=1, le=2**20)]


class _Arguments(Struct):
    model_path: str | None = None
    served_model_name: str | None = None
    dtype: str | None = None
    quantization: str | None = None
    kv_cache_dtype: str | None = None
    tp_size: _Size | None = None
    pp_size: _Size | None = None
    dp_size: _Size | None = None
    enable_dp_attention: bool = False


def _asked(client: Client) -> _Arguments:
    try:
        return client.json("/server_info", _Arguments)
    except Missing:
        return client.json("/get_server_info", _Arguments)


def _typed(launch: Launch) -> _Arguments:
    return _Arguments(
        launch.option("--model-path", "--model"),
        launch.option("--served-model-name"),
        launch.option("--dtype"),
        launch.option("--quantization"),
        launch.option("--kv-cache-dtype"),
        launch.number("--tp-size", "--tp", "--tensor-parallel-size"),
        launch.number("--pp-size", "--pipeline-parallel-size"),
        launch.number("--dp-size", "--dp", "--data-parallel-size"),
        launch.has("--enable-dp-attention"),
    )


class Sglang(Engine):
    name = "sglang"
    usual_port = 30000
    _setup: Setup | None = None
    _name: str | None = None
    _before: Counters | None = None

    @staticmethod
    def runs_as(program: tuple[str, ...]) -> bool:
        return program[:2] == ("sglang", "serve") or program[0] == "sglang.launch_server"

    @staticmethod
    def answers(client: Client) -> bool:
        with suppress(Missing):
            if Metrics(client, "sglang:", _NAMES):
                return True
        return _asked(client).tp_size is not None

    def _describe(self, name: str | None) -> Setup:
        try:
            arguments = _asked(self.client)
        except (Refused, Missing):
            arguments = _typed(self.launch)
        cache = arguments.kv_cache_dtype
        return Setup(
            arguments.served_model_name or name or arguments.model_path,
            arguments.model_path,
            quantisation=arguments.quantization,
            dtype=dtype_named(arguments.dtype),
            cache_bytes=cache_bytes_named(cache) if cache else None,
            has_odd_cache=bool(cache) and cache_bytes_named(cache or "") is None,
            tp=arguments.tp_size,
            stages=arguments.pp_size or 1,
            replicas=arguments.dp_size or 1,
            no_sizing=_DP_ATTENTION if arguments.enable_dp_attention else "",
        )

    def _counters(self, metrics: Metrics) -> Counters:
        tokens = metrics.total("realtime_tokens_total", mode="decode")
        first = metrics.total("time_to_first_token_seconds_count")
        waited = metrics.total("time_to_first_token_seconds_sum")
        if tokens is None:  # An older one counts its prompts only as requests end.
            tokens = (metrics.total("inter_token_latency_seconds_count") or 0) + (first or 0)
            return Counters(tokens, first_tokens=first or 0, first_token_seconds=waited or 0)
        before = self._before or Counters(0)
        sequences = (tokens - before.tokens) / max(1, metrics.mean("spec_accept_length") or 1)
        drafted = sequences * max(0, (metrics.mean("spec_num_draft_tokens") or 0) - 1)
        return Counters(
            tokens,
            metrics.total("cuda_graph_passes_total", mode="decode"),
            (before.sequences or 0) + sequences,
            (before.drafted or 0) + drafted,
            metrics.total("realtime_tokens_total", mode="prefill_compute"),
            metrics.total("realtime_tokens_total", mode="prefill_cache"),
            metrics.total("cuda_graph_passes_total", mode="prefill"),
            first or 0,
            waited or 0,
        )

    def read(self) -> Reading:
        try:
            metrics = Metrics(self.client, "sglang:", _NAMES)
        except Missing:
            self._setup = self._setup or self._describe(None)
            return Reading(self.client.answered, self._setup._replace(no_count=_NO_METRICS))
        t, name = self.client.answered, metrics.labels("num_running_reqs").get("model_name")
        if not self._setup or name != self._name:
            self._setup, self._name = self._describe(name), name
        counters = self._counters(metrics)
        has_moved, self._before = counters != self._before, counters
        setup = self._setup._replace(no_count=_NO_STEPS if counters.steps is None and counters.tokens else "")
        running, waiting = map(metrics.total, ("num_running_reqs", "num_queue_reqs")) if has_moved else (0, 0)
        held = metrics.total("decode_sum_seq_lens") or metrics.total("num_used_tokens")
        context = held / running if held and running else None
        return Reading(t, setup, counters, running, waiting, metrics.mean("token_usage"), context)


ENGINE = Sglang
