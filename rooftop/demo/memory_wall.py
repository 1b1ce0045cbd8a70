"""Chapters 1 to 6: the two sides of the roofline, and where an LLM's work falls."""

from collections.abc import Sequence

from rooftop import predict
from rooftop.common import text
from rooftop.common.text import number, percent
from rooftop.demo.chapter import SAME, UNFAIR, Chapter, Outcome, Reference, TourSetup, no_gains
from rooftop.demo.experiment import Experiment
from rooftop.roofline import NEAR_ENOUGH, peak_at_clock, share
from rooftop.workloads.registry import WORKLOADS

_WRITING_SECONDS = 3  # the same for each, so that the faster model is seen to write more
_SETS_THE_PACE = 0.5  # of a roof: the work then spends most of its time at that wall
_NEAR_PREDICTION = 1.5  # as a ratio, either way
_ALMOST_FREE = 2  # times the step of the smallest batch


def on_h100(setup: TourSetup, label: str, workload: str, given: dict[str, str]) -> list[Reference]:
    """For a tour on a CPU: the ceiling of a GPU's own default work."""
    if not setup.target.is_cpu:
        return []
    answer = predict.predict(WORKLOADS[workload], given, predict.listed("h100", setup.config), setup.config)
    tokens = answer.predicted_tokens_per_s
    figure = f"{number(tokens)} tokens/s" if tokens else f"{number(answer.predicted_tflops)} TFLOPS"
    return [Reference(f"H100, {label}", f"at most {figure}", "predicted, not run")]


def _decode(setup: TourSetup, label: str, follows: bool = False, **given: object) -> Experiment:
    settings = setup.model | {"batch": "1", "context": "64"} | {key: str(value) for key, value in given.items()}
    return Experiment(label, "decode", settings, "tokens_per_s", follows=follows)


def _of_peak(experiment: Experiment) -> str:
    return percent(share(experiment.measured.tflops, experiment.measured.roof.tflops))


class BigMatmul(Chapter):
    title = "A big matmul is compute-bound"
    claim = (
        "Multiplying two matrices takes 2·M·N·K operations on few bytes. "
        "Each byte is used hundreds of times, so the arithmetic sets the pace."
    )
    compares_runs = False
    shown_at_end = (0,)

    def experiments(self, setup: TourSetup) -> list[Experiment]:
        experiments = [Experiment("matmul", "matmul", {}, "tflops")]
        if not setup.target.is_cpu:  # at the CPU's own default size: one step of a GPU's could take it a minute
            experiments.append(Experiment("matmul on the CPU", "matmul", {}, "tflops", on_cpu=True))
        return experiments

    def references(self, setup: TourSetup) -> list[Reference]:
        return on_h100(setup, "8192³ bf16", "matmul", {"size": "8192", "dtype": "bf16"})

    def outcome(self, setup: TourSetup, done: Sequence[Experiment]) -> Outcome | None:
        ours, *beside = done
        if ours.on_cpu:
            return None
        reached = f"{text.flops(ours.value)}, {_of_peak(ours)} of peak"
        words = f"At {number(ours.measured.intensity)} FLOP/byte it was {ours.bound}: {reached}."
        # A GPU at its power limit lowers its clock, and the peak with it. That is another chapter's wall.
        roofs = ours.seen.roofs if ours.seen else None
        at_clock = share(ours.value, peak_at_clock(roofs, ours.measured.roof.dtype, ours.measured.sm_clock_mhz))
        reached_share = max(ours.of_ceiling or 0, at_clock or 0)
        held = ours.measured.bound == "compute" and reached_share >= _SETS_THE_PACE
        if ours.measured.bound == "compute" and not held:
            words = f"At {number(ours.measured.intensity)} FLOP/byte it was past the ridge, yet reached only {reached}."
        for cpu in beside:
            words += f" That is {number(ours.value / cpu.value)}× the CPU's speed in {cpu.measured.roof.dtype}."
        return Outcome(words, f"matmul: {reached}", held if ours.of_ceiling else None)


class MatrixVector(Chapter):
    title = "Matrix × vector, and so decode, is memory-bound"
    claim = (
        "To make one token, an LLM reads every weight and uses it once. "
        'So tokens/s ≈ bandwidth ÷ weight bytes, even while "utilisation" says 100%.'
    )
    compares_runs = False
    form = "both_roofs"
    shown_at_end = (1,)

    def experiments(self, setup: TourSetup) -> list[Experiment]:
        size = 8192 if setup.target.is_cpu else 16384
        thin = Experiment("matrix × vector", "matmul", {"size": str(size), "m": "1"}, "memory_gb_per_s")
        return [thin, _decode(setup, "decode")]

    def references(self, setup: TourSetup) -> list[Reference]:
        return on_h100(setup, "llama-3-8b", "decode", {"model": "llama-3-8b", "batch": "1"})

    def outcome(self, setup: TourSetup, done: Sequence[Experiment]) -> Outcome | None:
        decode = done[-1]
        if decode.measured.tokens_per_s is None:  # only the matrix × vector ran
            return None
        used, rate, reached = (
            f"{_of_peak(decode)} of peak FLOPS",
            decode.measured.roof.memory_gb_per_s,
            decode.of_ceiling,
        )
        words = f"Decode made {number(decode.value)} tokens/s"
        if rate and reached:
            division = f"{number(rate)} GB/s ÷ {text.size(decode.measured.bytes_per_step)} a token"
            words += f", {percent(reached)} of the {number(decode.value / reached)} that {division} predicts"
        busy = decode.utilization.value
        words += f". It used {used}" + ("." if busy is None else f" while utilisation read {busy:.0f}%.")
        held = decode.measured.bound == "memory" and 1 / _NEAR_PREDICTION <= (reached or 0) <= _NEAR_PREDICTION
        return Outcome(words, f"decode: {used}", held if reached else None)


class Batching(Chapter):
    title = "A larger batch walks up the slope"
    claim = (
        "A batch of sequences shares one reading of the weights. "
        "The extra tokens come almost free, until the dot crosses the ridge."
    )
    shown_at_end = (-1,)

    def experiments(self, setup: TourSetup) -> list[Experiment]:
        wanted = (1, 4, 16, 128) if setup.target.is_cpu else (1, 16, 128, 1024)
        batches = dict.fromkeys(setup.most("batch", each, setup.model | {"context": "64"}) for each in wanted)
        return [_decode(setup, f"batch {batch:,}", batch > 1, batch=batch) for batch in batches]

    def outcome(self, setup: TourSetup, done: Sequence[Experiment]) -> Outcome | None:
        if len(done) < 2:
            return None
        first, *larger = done
        last, ridge = done[-1], first.measured.roof.ridge or 0
        # Near the ridge the arithmetic takes as long as the reading, so the claim is about batches well short of it.
        on_slope = [each for each in larger if (each.measured.intensity or 0) <= ridge / 2]
        free = on_slope[-1] if on_slope else larger[0]
        words = (
            f"{free.label.capitalize()} gave {number(free.value / first.value)}× the tokens/s of {first.label}: "
            f"a step took {free.step_seconds / first.step_seconds:.1f}× as long."
        )
        if last is not free and ridge:
            side = "past" if (last.measured.intensity or 0) >= ridge else "near"
            longer = last.step_seconds / first.step_seconds
            words += f" At {last.label}, {side} the ridge of {number(ridge)} FLOP/byte, it took {longer:.1f}× as long."
        held = free.step_seconds <= _ALMOST_FREE * first.step_seconds and free.value > first.value
        summary = f"{last.label}: {number(last.value / first.value)}× the tokens/s"
        if _NEAR_PREDICTION * free.step_seconds < first.step_seconds:
            words += f" More work cannot take less time, so something else held {first.label} back."
            return Outcome(words, summary, None, UNFAIR)
        return Outcome(words, summary, held if on_slope else None)


class LongContext(Chapter):
    title = "A long context pulls it back"
    claim = (
        "Each sequence reads its own KV cache for every token, and no batch can share that. "
        "A long context eats both bandwidth and capacity."
    )
    shown_at_end = (-1,)

    def experiments(self, setup: TourSetup) -> list[Experiment]:
        batch = 16 if setup.target.is_cpu else 64
        held = setup.model | {"batch": str(batch)}
        wanted = (64, 512, 2048) if setup.target.is_cpu else (64, 1024, 4096)
        lengths = dict.fromkeys(setup.most("context", each, held) for each in wanted)
        return [_decode(setup, f"context {length:,}", length > 64, batch=batch, context=length) for length in lengths]

    def outcome(self, setup: TourSetup, done: Sequence[Experiment]) -> Outcome | None:
        if len(done) < 2:
            return None
        short, long = done[0], done[-1]
        kept = f"{percent(long.value / short.value)} of the tokens/s"
        more_bytes = long.measured.bytes_per_step / short.measured.bytes_per_step
        cache, weights = (text.memory(each or 0) for each in (long.measured.kv_cache_bytes, long.measured.weight_bytes))
        words = (
            f"At batch {long.given['batch']}, {long.label} gave {kept} of {short.label}. A step read "
            f"{more_bytes:.1f}× the bytes: the cache grew to {cache}, beside {weights} of weights."
        )
        slowdown = short.value / long.value
        is_explained = slowdown <= _NEAR_PREDICTION * more_bytes
        if not is_explained:
            words += " The bytes explain only a part of the loss."
        return Outcome(words, f"{long.label}: {kept}", slowdown > 1 + SAME and is_explained)


class FewerBytes(Chapter):
    title = "Fewer bytes go faster"
    claim = (
        "Quantised weights are smaller, and a mixture of experts reads only the experts that a token needs. "
        "Both win by moving fewer bytes."
    )
    form = "bars"
    shown_at_end = (2, 4)
    needs_every_run = True

    def experiments(self, setup: TourSetup) -> list[Experiment]:
        """Two comparisons, each within one model."""
        real = setup.real_model
        given = {"model": real} if real else setup.model | {"context": "64"}
        quantised = [
            Experiment(
                f"{setup.target.usual_dtype if weights == 'full' else weights} weights",
                "decode",
                given | {"weights": weights},
                "tokens_per_s",
                seconds=_WRITING_SECONDS if real else 2,
                follows=weights != "full",
            )
            for weights in ("full", "int8", "int4")
        ]
        mixture = "olmoe-7b" if setup.model.get("model") == "llama-3-8b" else "small-moe"
        spec = setup.config.models[mixture]
        every, few = spec.experts, spec.active_experts
        return [
            *quantised,
            _decode(setup, f"all {every} experts", model=mixture, experts=every),
            _decode(setup, f"{few} of {every} experts", follows=True, model=mixture, experts=few),
        ]

    def outcome(self, setup: TourSetup, done: Sequence[Experiment]) -> Outcome | None:
        sentences, no_faster = [], []
        gains: dict[str, float] = {}
        for is_mixture in (False, True):
            series = [each for each in done if ("experts" in each.given) == is_mixture]
            if len(series) < 2 or series[0].follows:
                continue
            first, *others = series
            gains |= {each.label: each.value / first.value for each in others}
            results = (
                f"{each.label.removesuffix(' weights')} {gains[each.label]:.1f}× as fast on "
                f"{percent(each.measured.bytes_per_step / first.measured.bytes_per_step)} of the bytes"
                for each in others
            )
            sentences.append(f"Against {first.label}: {', '.join(results)}.")
            no_faster += no_gains(series)
        if not gains:
            return None
        if no_faster:
            sentences.append(f"So {', and '.join(no_faster)}.")
        best = max(gains, key=gains.__getitem__)
        return Outcome(" ".join(sentences), f"{best}: {gains[best]:.1f}× the tokens/s", not no_faster)


class PrefillAndTraining(Chapter):
    title = "Prefill and training sit on the other side"
    claim = (
        "With N weights, reading a prompt costs 2N operations a token and training 6N, for many tokens at once. "
        "MFU is the share of peak FLOPS that this reaches; 30–50% is good."
    )
    compares_runs = False
    shown_at_end = (0, 1)
    needs_every_run = True

    def experiments(self, setup: TourSetup) -> list[Experiment]:
        """On one model and one length, which training's need of memory decides."""
        plan = setup.plan("train", {})
        same = {name: str(plan.params[name]) for name in ("model", "batch", "context")} if plan else {}
        return [Experiment(workload, workload, same, "tokens_per_s") for workload in ("prefill", "train")]

    def outcome(self, setup: TourSetup, done: Sequence[Experiment]) -> Outcome | None:
        shares = [f"MFU {_of_peak(each)}" for each in done]
        pairs = list(zip(done, shares, strict=True))
        words = " ".join(
            f"{each.label.capitalize()} was {each.bound}, at {number(each.measured.intensity)} FLOP/byte and {mfu}."
            for each, mfu in pairs
        )
        summary = ", ".join(f"{each.label}: {mfu}" for each, mfu in pairs)
        held = all(each.measured.bound == "compute" and (each.of_ceiling or 0) >= NEAR_ENOUGH for each in done)
        return Outcome(words, summary, held if all(each.of_ceiling for each in done) else None)
