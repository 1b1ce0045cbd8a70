"""What is said of a job whose operators could not be sampled."""

_ONLY_STEPS = "Its steps and lines are still sampled."
# The keys are the reasons that the hook gives.
NO_WINDOW = {
    "no_gpu": "The job has not used a GPU, so its operators are not recorded. For a CPU job, add --device cpu.",
    "own_profiler": (
        "The job runs its own profiler, and a process can have only one, so rooftop records no more operators. "
        "Turn that profiler off, or open its trace: rooftop profile TRACE."
    ),
    "old_cuda": (
        "The job uses CUDA graphs, with which torch's profiler can hang before CUDA 12.6, so no more operators are "
        f"recorded. {_ONLY_STEPS} Use a newer build of torch, or profile once with graphs off."
    ),
    "too_large": (
        f"A step has too many operators to record within 200 MB, so no more are recorded. {_ONLY_STEPS} "
        "Profile once with a shorter step."
    ),
    "torchscript": (
        "A TorchScript call takes over a second, and recording cannot be stopped inside one, so no more operators are "
        "recorded. Profile once with PYTORCH_JIT=0."
    ),
    "swaps": "Steps that call torch.utils.swap_tensors are not recorded, since it fails under torch's profiler.",
}
UNREADABLE = "A trace of the job's steps could not be read. Is the temporary folder full? Set TMPDIR to another."
NO_KERNELS = (
    "torch's profiler recorded the job's operators, but no GPU kernel. If they run on the CPU, add --device cpu. "
    "Otherwise CUPTI did not start: another profiler may hold it, or the driver may be too old for this torch."
)
LOST_KERNELS = "CUPTI lost the records of some kernels. The recorded steps that lack them are left out."


def why_no_operators(heard: set[str]) -> str | None:
    if heard & {"window", "explained"}:
        return None
    if "started" not in heard:
        return (
            "The job never imported torch, so there is nothing to profile. If it did, it ran where PYTHONPATH "
            "does not reach, such as under python -I or in a container: run rooftop there."
        )
    if "steps" not in heard:
        return (
            "No step was found, so no operators were recorded: that is safe only between steps. A step is a call of "
            "an optimiser, a backward pass, a module or a CUDA graph, on the main thread. Put the loop's body in an "
            "nn.Module, or save a trace with torch.profiler."
        )
    if "no_gpu" in heard:
        return NO_WINDOW["no_gpu"]
    return (
        "The job had too few steps for its operators to be recorded. Run it for a few more steps and seconds. "
        "After its first backward pass, a call of the model alone does not count as a step."
    )
