"""Choosing the kernels on the user's own device: the tuned ones must prove right first, and then faster."""

import contextlib
import hashlib
import itertools
import math
import time
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import platformdirs
import torch
from torch import Tensor, distributed

from rooftop.common.errors import Declined, Failure
from rooftop.common.files import write_whole
from rooftop.workloads.kernels.cpu import library
from rooftop.workloads.kernels.cpu.kernels import CpuKernels
from rooftop.workloads.kernels.gpu.tiles import Gpu
from rooftop.workloads.kernels.interface import Kernels, Unavailable
from rooftop.workloads.kernels.torch_kernels import TorchKernels
from rooftop.workloads.kernels.verification import Sizes, deviations
from rooftop.workloads.runtime.context import Context, is_out_of_memory
from rooftop.workloads.runtime.graphs import captured
from rooftop.workloads.runtime.timing import seconds_per_call

_TIMING_SECONDS = 0.2
_MOST_STEP_ERROR = 0.3  # rounding grows through the layers to a few percent; unrelated values give 1.4
_SLOWER_HOLDS = 600  # seconds; a busy moment can make the tuned kernels lose, so a loss is soon tried again
_TRITON_CAPABILITY = 80


class Trial(NamedTuple):
    weights: str
    dtype: torch.dtype
    epsilon: float
    sizes: Sizes
    extras: bool  # the model has biases, or normalises its queries and keys
    real_weights: bool  # torch's attention then needs a mask, and is slower
    other_rows: list[int]  # of the products that read a prompt, or that serve a group of experts
    experts: int
    memory_needed: float
    build: Callable[[Kernels[Any]], Callable[[], Tensor]]  # a whole step on random weights, which gives its logits


class Outcome(msgspec.Struct, frozen=True):
    fault: str | None = None  # as a clause
    speed: float = 0  # against torch's
    time: float = 0


def tuned_kernels(weights: str, dtype: torch.dtype, device: torch.device, epsilon: float) -> Kernels[Any]:
    if device.type == "cpu":
        return CpuKernels(weights, dtype, device, epsilon)
    properties = torch.cuda.get_device_properties(device)
    gpu = Gpu(10 * properties.major + properties.minor, properties.multi_processor_count)
    if gpu.capability < _TRITON_CAPABILITY:
        raise Unavailable("Triton needs an Ampere GPU or a later one")
    if dtype == torch.float32:
        raise Unavailable("on a GPU they need dtype=bf16 or fp16")
    try:
        from rooftop.workloads.kernels.gpu.kernels import TritonKernels
    except ImportError as error:
        raise Unavailable(f"Triton cannot be imported ({error})") from None
    return TritonKernels(weights, dtype, device, epsilon, gpu)


def _sizes_to_check(tuned: Kernels[Any], trial: Trial) -> dict[Hashable, Sizes]:
    """Gives the step's sizes, and those of any products that run other code, by the code that they run."""
    sizes = trial.sizes
    others = {
        tuned.variant(rows, sizes.heads, 1): sizes._replace(rows=rows, vocab=0, context=0) for rows in trial.other_rows
    }
    others.pop(tuned.variant(sizes.rows, sizes.heads, 1), None)
    return {tuned.variant(sizes.rows, sizes.heads, sizes.context): sizes} | others


def _record_path(tuned: Kernels[Any], trial: Trial, context: Context) -> Path:
    """A choice holds for one device, software and shape, and for the batches and contexts that run the same code."""
    sizes, folder = trial.sizes, Path(__file__).parent
    compiler = library.fingerprint() if context.device.type == "cpu" else _triton_version()
    software = torch.__version__, compiler, [path.read_bytes() for path in sorted(folder.rglob("*.py"))]
    code = list(_sizes_to_check(tuned, trial)), trial.real_weights
    model = trial.weights, trial.dtype, sizes._replace(rows=0, context=0), trial.extras, trial.experts
    key = context.device_name, context.threads.most, software, model, code
    name = hashlib.sha256(repr(key).encode()).hexdigest()[:16]
    return Path(platformdirs.user_cache_dir("rooftop"), "kernel-choices", f"{name}.json")


def _triton_version() -> str:
    import triton

    return str(triton.__version__)


def _recall(path: Path) -> Outcome | None:
    try:
        outcome = msgspec.json.decode(path.read_bytes(), type=Outcome)
    except (OSError, msgspec.MsgspecError):
        return None
    is_recent = 0 <= time.time() - outcome.time < _SLOWER_HOLDS
    return outcome if outcome.fault or outcome.speed > 1 or is_recent else None


def _remember(path: Path, outcome: Outcome) -> None:
    with contextlib.suppress(OSError, Failure):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, msgspec.json.encode(outcome))


def _whole_step(kernels: Kernels[Any], trial: Trial) -> tuple[Callable[[], object], list[Tensor]]:
    """As it will be run, and where it leaves its logits. Every implementation gets the same weights."""
    device, logits = kernels.device, [torch.empty(0)]
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(0)
        next_logits = trial.build(kernels)

    def step() -> None:
        logits[0] = next_logits()

    call = captured(step) if device.type == "cuda" else step
    return lambda: (call(), step), logits  # a graph's tensors live only as long as the step does


def _best_times(steps: list[Callable[[], object]], device: torch.device) -> list[float]:
    """They take turns, so that whatever else slows the machine slows all alike."""
    calls, deadline = 10 if device.type == "cuda" else 2, time.monotonic() + _TIMING_SECONDS
    rounds: list[list[float]] = []
    while len(rounds) < 3 or time.monotonic() < deadline:
        rounds.append([seconds_per_call(step, calls, device) for step in steps])
    return [min(times) for times in zip(*rounds, strict=True)]


def _wrong_kernel(tuned: Kernels[Any], trial: Trial) -> str | None:
    # A model with biases has them on some products only, and a product without is another program.
    for each, extras in itertools.product(_sizes_to_check(tuned, trial).values(), sorted({False, trial.extras})):
        for deviation in deviations(tuned, each, extras):
            if deviation.is_wrong:
                how = "wrote no number" if math.isnan(deviation.error) else f"was off by {deviation.error:.2%}"
                return f"the {deviation.kernel} {how}"
    return None


def _try_out(tuned: Kernels[Any], reference: Kernels[Any], trial: Trial, context: Context, may_crash: bool) -> Outcome:
    if context.free_bytes() < trial.memory_needed:
        context.forget()
    context.stage("checking the tuned kernels' values", trial=may_crash)
    if wrong := _wrong_kernel(tuned, trial):
        return Outcome(f"they gave wrong values here ({wrong})")
    context.stage("timing the tuned kernels against torch's", trial=may_crash)
    (step, logits), (usual_step, usual_logits) = _whole_step(tuned, trial), _whole_step(reference, trial)
    seconds, usual_seconds = _best_times([step, usual_step], context.device)
    found, expected = logits[0].float(), usual_logits[0].float()
    if not float((found - expected).norm() / expected.norm()) <= _MOST_STEP_ERROR:
        return Outcome("they gave wrong values here (a whole step differs from torch's)")
    return Outcome(speed=usual_seconds / seconds, time=time.time())


def _own_choice(wanted: str, reference: Kernels[Any], trial: Trial, context: Context) -> tuple[Kernels[Any], Outcome]:
    try:
        context.stage("loading the tuned kernels")
        tuned = tuned_kernels(trial.weights, trial.dtype, context.device, trial.epsilon)
    except Unavailable as error:
        return reference, Outcome(str(error))
    path = _record_path(tuned, trial, context)
    if crash := context.trial_crash:
        outcome = Outcome(f"their trial crashed a worker ({crash.how})")
        if crash.is_their_fault:
            _remember(path, outcome)
            # They stay off for this run, but it was only this plan that they crashed on.
            context.trial_crash = msgspec.structs.replace(crash, is_their_fault=False)
        return reference, outcome
    remembered = _recall(path)
    if remembered and not (remembered.fault and wanted == "tuned"):
        return tuned, remembered
    try:
        outcome = _try_out(tuned, reference, trial, context, may_crash=wanted == "auto")
        _remember(path, outcome)
    except Exception as error:  # Triton raises many kinds, as when it finds no C compiler
        if context.device.type == "cuda":
            torch.cuda.synchronize()  # raises if the context is dead, and then only a new worker can go on
        cause = "there was no memory for their trial" if is_out_of_memory(error) else None
        last_line = str(error).strip().rpartition("\n")[2][:160]
        outcome = Outcome(cause or f"they could not run ({type(error).__name__}: {last_line})")
    context.stage("choosing the kernels")
    context.release()
    return tuned, outcome


def _on_every_rank(yes: bool, context: Context) -> bool:
    """The ranks' all-reduces differ in size between implementations, so all must run the same."""
    if context.world == 1:
        return yes
    votes = torch.tensor([int(yes)], device=context.device)
    distributed.all_reduce(votes)
    return int(votes) == context.world


def choose(wanted: str, trial: Trial, context: Context) -> tuple[Kernels[Any], str | None]:
    """`wanted` is auto, torch or tuned. Also gives a sentence on why."""
    reference = TorchKernels(trial.weights, trial.dtype, context.device, trial.epsilon)
    if wanted == "torch":
        return reference, None
    tuned, outcome = _own_choice(wanted, reference, trial, context)
    usable = not outcome.fault and (wanted == "tuned" or outcome.speed > 1)
    if _on_every_rank(usable, context):
        return (
            tuned,
            f"Running the tuned kernels, {tuned.description}: {outcome.speed:.2f}× torch's speed in their trial.",
        )
    why = outcome.fault or f"they ran at {outcome.speed:.2f}× torch's speed in their trial"
    if usable:
        why = "another rank cannot use them"
    if wanted == "tuned":
        raise Declined(f"The tuned kernels cannot be used: {why}. Use kernels=auto or kernels=torch.")
    again = "" if tuned is reference and not context.trial_crash else " To try them again, give kernels=tuned."
    return reference, f"Running torch's kernels, and not the tuned ones: {why}.{again}"
