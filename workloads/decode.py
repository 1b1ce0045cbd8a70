"""Generating tokens, one a sequence at a time: every weight is read for each step."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import msgspec

from rooftop.common.errors import Declined, UsageError
from rooftop.config import Config
from rooftop.events import Params, Plan
from rooftop.models import finding
from rooftop.models.work import Share, Work
from rooftop.workloads.llm.architecture import architecture_of
from rooftop.workloads.llm.workload import MOST_TP, LlmWorkload
from rooftop.workloads.runtime.spec import MOST_CPU_RANKS, Param, Step, Target, choice, count

if TYPE_CHECKING:
    from rooftop.workloads.runtime.context import Context

PROMPT = "Ten tips for a long walk in the mountains:\n\n1."
_TEXT_CONTEXT = 256  # a real model's default, if that leaves half for the text
_LONGEST_PROMPT = 100_000  # characters


def _prompt(typed: str) -> str:
    if len(typed) > _LONGEST_PROMPT:
        raise UsageError(f"it has {len(typed):,} characters, and the limit is {_LONGEST_PROMPT:,}. Shorten it.")
    try:
        typed.encode()
    except UnicodeEncodeError:
        raise UsageError("it is not valid UTF-8. Type it again in a UTF-8 terminal.") from None
    return typed


def _for_real_weights(params: Params, given: Params, config: Config) -> Params:
    model, prompt = str(params["model"]), str(given.get("prompt", PROMPT))
    architecture = architecture_of(model, finding.config_path(model, config))
    # No tokenizer makes more tokens than a text has bytes.
    wanted = max(_TEXT_CONTEXT, len(prompt.encode()) + _TEXT_CONTEXT // 2)
    context = int(given.get("context", min(wanted, architecture.usual_context)))
    if (longest := architecture.longest_context) and context > longest:
        raise Declined(
            f"Past {longest:,} tokens this model needs a sliding window or a changing RoPE, which rooftop lacks. "
            f"Give context={longest} or less."
        )
    return params | {"context": context, "prompt": prompt}


class Decode(LlmWorkload):
    name = "decode"
    summary = "an LLM generating tokens: memory-bound"
    exact_flops = exact_bytes = generates = True
    params = (
        *LlmWorkload.params,
        choice("kernels", "which kernels to run (auto picks the faster)", ("auto", "torch", "tuned")),
        Param("prompt", "the text that a real model continues", _prompt),
        count("tp", "devices that share one model: GPUs, or processes on a CPU", (), MOST_TP),
        count("experts", "how many of a mixture's experts each token uses", (), 4096),
    )
    # Short, since the cache grows with the batch: at 2,048 no batch reaches an H100's ridge.
    gpu_context = cpu_context = 64

    def is_collective(self, params: Params) -> bool:
        return int(params.get("tp", 1)) > 1

    needs_several = is_collective

    def processes(self, params: Params) -> int | None:
        return int(params["tp"]) if self.is_collective(params) else None

    def settle(self, given: Params, target: Target, config: Config) -> Params:
        tp, most = int(given.get("tp", 1)), max(MOST_CPU_RANKS, target.count) if target.is_cpu else target.count
        if tp > most:
            there = f"at most {most} processes can share a CPU" if target.is_cpu else f"this run has {most}"
            raise Declined(f"tp={tp} needs {tp} devices, and {there}. Lower tp.")
        if target.for_prediction:
            return super().settle(given, target, config)
        params = super().settle({"kernels": "auto", "tp": 1, **given}, target, config)
        if "model" in given and finding.has_weights(str(params["model"]), config):
            return _for_real_weights(params, given, config)
        return params

    def plan(self, given: Mapping[str, str], target: Target, config: Config) -> Plan:
        plan = super().plan(given, target, config)
        model = str(plan.params["model"])
        if not finding.has_weights(model, config):
            return plan
        return msgspec.structs.replace(plan, checkpoint="hub" if finding.is_hub_id(model, config) else "folder")

    def work(self, share: Share, batch: int, context: int) -> Work:
        return share.decode(batch, context)

    def label(self, params: Params) -> str:
        return super().label(params) + (f" tp={params['tp']}" if self.is_collective(params) else "")

    def shrink(self, plan: Plan) -> str:
        return f"{super().shrink(plan)} With several GPUs, tp=N splits it among N."

    def prepare(self, plan: Plan, context: "Context") -> Step:
        from rooftop.workloads.llm.decode_step import decode_step

        return decode_step(plan, context)
