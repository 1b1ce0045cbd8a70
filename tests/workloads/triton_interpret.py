"""Runs the Triton kernels on CPU tensors, for test_triton.py, and prints what they gave."""

import json
import sys

import torch

import ptx
from models import generated
from rooftop.workloads.kernels import choice
from rooftop.workloads.kernels.gpu import tiles
from rooftop.workloads.kernels.gpu.kernels import TritonKernels
from rooftop.workloads.kernels.interface import Heads
from rooftop.workloads.kernels.verification import Sizes, deviations

CPU = torch.device("cpu")
# Each has its sizes, the GPU's SMs, and whether it has biases and normalises its heads. The interpreter's time goes
# by programs, so they are small. With few SMs, a program of the matvec walks far.
CASES = {
    "batch 1, even sizes": (Sizes(256, Heads(2, 1, 128), 512, 64, 1, 150), 2, False),
    "batch 1, padded rows and groups of 32": (Sizes(72, Heads(4, 2, 24), 200, 101, 1, 20), 1, True),
    "batch 1, groups of 64 and an odd width": (Sizes(192, Heads(3, 1, 8), 75, 33, 1, 20), 1, True),
    "a batch, in lanes": (Sizes(1096, Heads(1, 1, 64), 64, 101, 3, 20), 1, True),
    "a batch, in long rows that programs share": (Sizes(16, Heads(2, 1, 16), 8320, 0, 8, 0), 132, False),
    "a batch, in short rows that programs share": (Sizes(1024, Heads(1, 1, 64), 72, 40, 20, 0), 132, True),
    "several tiles of a batch": (Sizes(192, Heads(2, 2, 32), 75, 64, 130, 0), 4, True),
    "a context that programs share": (Sizes(32, Heads(6, 2, 80), 32, 0, 2, 600), 132, True),
    "more queries to a KV head than a tile has": (Sizes(32, Heads(21, 1, 16), 32, 0, 2, 2100), 8, False),
}


def values(weights, dtype):
    """Gives the largest error of each kernel in each case, or null if it wrote no number."""
    errors = {}
    for name, (sizes, sms, extras) in CASES.items():
        kernels = TritonKernels(weights, getattr(torch, dtype), CPU, 1e-5, tiles.Gpu(80, sms))
        for each in deviations(kernels, sizes, extras):
            errors.setdefault(f"{each.kernel}, {name}", []).append(each.error)
    return {name: max(found) if all(each >= 0 for each in found) else None for name, found in errors.items()}


def tokens(model, prompt, weights, batch, steps):
    # The interpreter's time goes by programs, so each gets many rows.
    tiles.matvec_tiles = lambda *_: tiles.MatvecTiles(512, 4, 1)
    tiles.product_tiles = lambda *_: tiles.ProductTiles(1024, 1, 4, 3, 1)
    choice.choose = lambda _, trial, context: (
        TritonKernels(weights, trial.dtype, CPU, trial.epsilon, tiles.Gpu(80, 2)),
        None,
    )
    settings = {"model": model, "prompt": prompt, "weights": weights, "batch": batch, "context": 16, "dtype": "fp16"}
    return generated(int(steps), **settings)[1].token_ids


ptx.install()
torch.manual_seed(0)
print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
