"""Runs a loop with one fault and without it. It saves a trace of the first, and prints the share of a step saved.

Given no path for the trace, it only runs the faulty loop, for a live profile.
"""

import statistics
import sys
import time

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

torch.set_num_threads(1)
torch.manual_seed(0)


class Slow(Dataset):
    def __len__(self):
        return 10_000

    def __getitem__(self, _):
        time.sleep(0.02)
        return torch.ones(64)


def loading(fixed):
    batches = iter(DataLoader(Slow(), 4, num_workers=4 if fixed else 0))
    model = nn.Linear(64, 64)
    optimizer = torch.optim.SGD(model.parameters(), fused=True)

    def step():
        model(next(batches)).sum().backward()
        time.sleep(0.04)  # This stands for the model, and takes as long on a busy machine.
        optimizer.step()

    return step


def optimizer(fixed):
    model, inputs = nn.Sequential(*(nn.Linear(256, 256) for _ in range(32))), torch.randn(16, 256)
    adam = torch.optim.AdamW(model.parameters(), 1e-6, fused=fixed)

    def step():
        adam.zero_grad()
        (model(inputs) - 1).square().sum().backward()
        adam.step()

    return step


def attention(fixed):
    model, inputs, hidden = nn.Linear(32, 96), torch.randn(2, 4, 512, 32), torch.ones(512, 512).triu(1).bool()
    sgd = torch.optim.SGD(model.parameters(), 1e-6, fused=True)

    def attend(query, key, value):
        if fixed:
            return functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return (query @ key.mT / 32**0.5).masked_fill(hidden, -torch.inf).softmax(-1) @ value

    def step():
        attend(*model(inputs).chunk(3, -1)).sum().backward()
        sgd.step()

    return step


def seconds(step, clock):
    began = clock()
    for _ in range(4):
        step()
    return clock() - began


fault, *paths = sys.argv[1:]
clock = time.perf_counter if fault == "loading" else time.thread_time
faulty, sound = (globals()[fault](fixed) for fixed in (False, True))
if not paths:
    end = time.monotonic() + 4
    while time.monotonic() < end:
        faulty()
    sys.exit()
# They take turns, so that whatever else slows the machine slows both alike. The first turn warms up.
ratios = [seconds(sound, clock) / seconds(faulty, clock) for _ in range(4 if fault == "loading" else 12)][1:]
with torch.profiler.profile(record_shapes=True, with_stack=True) as profiler:
    for _ in range(10):
        faulty()
profiler.export_chrome_trace(paths[0])
print(1 - statistics.median(ratios))
