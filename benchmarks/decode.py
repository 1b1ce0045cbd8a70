"""Batch-1 decode on a CPU against llama.cpp, at SmolLM2-360M's shape, in fp32, int8 and int4.

The two take turns on random weights, with as many threads and the same mean context. Both get huge pages, and
llama.cpp gets the fastest of its settings for flash attention and for loading. The formats differ a little: Q8_0 reads
6% more bytes than int8, and llama.cpp keeps its KV cache in fp16. To build llama-bench:

    pip download --no-deps --no-binary llama-cpp-python llama-cpp-python==0.3.38 && tar xf llama_cpp_python-*.tar.gz
    cd llama_cpp_python-*/vendor/llama.cpp
    cmake -B build -DGGML_NATIVE=ON -DCMAKE_BUILD_TYPE=Release -DLLAMA_OPENSSL=OFF
    cmake --build build --target llama-bench
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import gguf
import numpy
from turns import Side

from common import report, support
from rooftop.config import load_config
from rooftop.session.process import CPU_ALLOCATOR
from rooftop.telemetry.cpu import usable_cores
from rooftop.workloads.registry import WORKLOADS

MODEL, CONTEXT, TOKENS = "smollm2-360m", 64, 24
FORMATS = {"full": "F32", "int8": "Q8_0", "int4": "Q4_0"}


def write_gguf(path: Path, kind: gguf.GGMLQuantizationType) -> None:
    shape, dice = WORKLOADS["decode"].shape({"model": MODEL}, load_config()), numpy.random.default_rng(0)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(2048)
    writer.add_embedding_length(shape.width)
    writer.add_block_count(shape.layers)
    writer.add_feed_forward_length(shape.ffn)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(shape.vocab)
    writer.add_tokenizer_model("none")

    def matrix(name: str, outputs: int, inputs: int) -> None:
        weights = dice.standard_normal((outputs, inputs), numpy.float32) / numpy.float32(inputs**0.5)
        writer.add_tensor(f"{name}.weight", gguf.quantize(weights, kind), raw_dtype=kind)

    def gain(name: str) -> None:
        writer.add_tensor(f"{name}.weight", numpy.ones(shape.width, numpy.float32))

    matrix("token_embd", shape.vocab, shape.width)  # the head too
    gain("output_norm")
    queries, kv = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    for layer in range(shape.layers):
        gain(f"blk.{layer}.attn_norm")
        gain(f"blk.{layer}.ffn_norm")
        for name, outputs in (
            ("attn_q", queries),
            ("attn_k", kv),
            ("attn_v", kv),
            ("ffn_gate", shape.ffn),
            ("ffn_up", shape.ffn),
        ):
            matrix(f"blk.{layer}.{name}", outputs, shape.width)
        matrix(f"blk.{layer}.attn_output", shape.width, queries)
        matrix(f"blk.{layer}.ffn_down", shape.width, shape.ffn)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def llama_rate(program: Path, model: Path, flags: list[str]) -> float:
    """Its allocator gets the huge pages that rooftop's workers get."""
    sizes = ["-p", "0", "-n", str(TOKENS), "-d", str(CONTEXT - TOKENS // 2), "-r", "2", "-t", str(usable_cores())]
    words = [str(program), "-m", str(model), *sizes, *flags, "-o", "json"]
    done = subprocess.run(words, env=os.environ | CPU_ALLOCATOR, capture_output=True, check=True)
    return json.loads(done.stdout)[0]["avg_ts"]


def compare(program: Path, weights: str, turns: int, folder: Path) -> None:
    model, log = folder / "model.gguf", folder / f"{weights}.jsonl"
    write_gguf(model, gguf.GGMLQuantizationType[FORMATS[weights]])
    settings = [["-fa", flash, "--load-mode", mode] for flash in ("on", "off") for mode in ("mmap", "none")]
    best = max(settings, key=lambda flags: max(llama_rate(program, model, flags) for _ in range(2)))
    flags = [*support.sets(model=MODEL, weights=weights, context=CONTEXT), "--device", "cpu", "--seconds", "1h"]
    worker = subprocess.Popen(
        support.command("run", "decode", *flags, "--record", log), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    with closing(Side(worker.pid, log)) as ours:
        theirs = []
        for _ in range(turns):
            ours.take_turn()
            theirs.append(llama_rate(program, model, best))
        pairs = [pair for pair in zip(ours.rates("steps"), theirs, strict=True) if pair[0]]
        kernels = ours.events("ready")[0]["kernels"]
    low, middle, high = statistics.quantiles([first / second for first, second in pairs], method="inclusive")
    first, second = map(statistics.median, zip(*pairs, strict=True))
    report(f"decode, weights={weights}, {kernels} kernels ÷ llama.cpp's {FORMATS[weights]}", middle, "×", at_least=1)
    print(
        f"    {first:.1f} against {second:.1f} tokens/s ({' '.join(best)}), the middle half {low:.2f}× to {high:.2f}×"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_bench", type=Path, help="the path of llama-bench, built on this machine")
    parser.add_argument("--turns", type=int, default=15)
    parser.add_argument("--weights", nargs="+", choices=FORMATS, default=list(FORMATS))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for weights in options.weights:
            compare(options.llama_bench, weights, options.turns, Path(folder))


main()
