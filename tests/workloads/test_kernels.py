"""The C kernels and torch's against fp32 arithmetic, and quantising."""

import platform
import subprocess
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rooftop.events import Shape
from rooftop.models.quantisation import NAMED
from rooftop.workloads.kernels import linears
from rooftop.workloads.kernels.cpu import library
from rooftop.workloads.kernels.cpu.kernels import CpuKernels
from rooftop.workloads.kernels.interface import Heads
from rooftop.workloads.kernels.matrix import random_matrix, stored_as
from rooftop.workloads.kernels.torch_kernels import TorchKernels
from rooftop.workloads.kernels.verification import Sizes, deviations
from rooftop.workloads.llm.sharding import shard_of
from support import need

CPU = torch.device("cpu")
FORMATS = ("full", "int8", "int4")
ODD = [Sizes(72, Heads(6, 2, 24), 200, 1101, 1, 150), Sizes(576, Heads(9, 3, 64), 160, 101, 23, 70)]
# AVX-512's three intrinsics in plain C, so that its 16 lanes can be tested on any processor.
PRETEND_AVX512 = """
typedef int __m512i __attribute__((vector_size(64)));
#define _mm512_set1_epi32(x) ((__m512i){0} + (x))
static inline __m512i _mm512_dpbusd_epi32(__m512i sum, __m512i a, __m512i b) {
    for (int shift = 0; shift < 32; shift += 8) sum += (a >> shift & 255) * (b << (24 - shift) >> 24);
    return sum;
}"""
torch.set_num_threads(1)


def wrong(kernels, sizes, extras=True):
    found = list(deviations(kernels, sizes, extras))
    assert len(found) >= 9
    return [each for each in found if each.is_wrong]


@st.composite
def any_sizes(draw):
    kv, sharing, size = draw(st.integers(1, 5)), draw(st.integers(1, 9)), 8 * draw(st.integers(1, 16))
    width, ffn, vocab = (draw(st.integers(16, 700)) for _ in range(3))
    return Sizes(width, Heads(kv * sharing, kv, size), ffn, vocab, draw(st.sampled_from([1, 1, 2, 3, 8, 13, 130])), 140)


@settings(max_examples=25)
@given(any_sizes(), st.sampled_from(FORMATS), st.booleans(), st.integers(1, 3))
def test_the_c_kernels_are_right_at_any_size(sizes, weights, extras, threads):
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    try:
        assert wrong(CpuKernels(weights, torch.float32, CPU, 1e-5), sizes, extras) == []
    finally:
        torch.set_num_threads(1)


@pytest.mark.parametrize("weights", FORMATS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_torchs_kernels_are_right_at_odd_sizes(weights, dtype):
    assert [each for sizes in ODD for each in wrong(TorchKernels(weights, dtype, CPU, 1e-5), sizes)] == []


@pytest.mark.parametrize(("weights", "op"), [("int8", "_weight_int8pack_mm"), ("int4", "_weight_int4pack_mm_for_cpu")])
def test_without_its_private_op_torch_still_multiplies_and_says_so(monkeypatch, weights, op):
    monkeypatch.delattr(torch, op)
    linears.quantised_kernel.cache_clear()
    kernels = TorchKernels(weights, torch.float32, CPU, 1e-5)
    linears.quantised_kernel.cache_clear()
    assert wrong(kernels, ODD[0]) == [] and "widened" in kernels.notes[0]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the flags are x86's")
@pytest.mark.parametrize(
    ("compiler", "instructions"),
    [("gcc -mno-avx", "portable vectors"), ("gcc -D__AVX512VNNI__ -D__AVX512BW__ -I {folder}", "AVX-512")],
)
def test_the_other_vector_widths_are_right(compiler, instructions, tmp_path, monkeypatch):
    (tmp_path / "immintrin.h").write_text(PRETEND_AVX512)
    monkeypatch.setenv("CC", compiler.format(folder=tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(library, "load", library.load.__wrapped__)
    for weights in FORMATS:
        kernels = CpuKernels(weights, torch.float32, CPU, 1e-5)
        assert instructions in kernels.description and [each for sizes in ODD for each in wrong(kernels, sizes)] == []


@pytest.mark.parametrize(("arch", "instructions"), [("armv8-a", "portable vectors"), ("armv8.2-a+dotprod", "NEON")])
def test_on_arm_the_kernels_build_and_their_vector_operations_are_right(arch, instructions, tmp_path):
    compiler = [need("aarch64-linux-gnu-gcc"), f"-march={arch}", *library.FLAGS, "-Wall", "-Werror"]
    subprocess.run([*compiler, "-c", library.SOURCES / "kernels.c", "-o", tmp_path / "kernels.o"], check=True)
    source = Path(__file__).with_name("vectors_check.c")
    subprocess.run([*compiler, "-static", "-I", library.SOURCES, source, "-o", tmp_path / "check", "-lm"], check=True)
    done = subprocess.run([need("qemu-aarch64"), tmp_path / "check"], capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip()) == (0, instructions)


@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_right_kernels_stay_far_from_being_called_wrong_whatever_values_are_drawn(weights):
    """A verdict of wrong values is remembered. Short rows and many outputs give the most extreme gates."""
    kernels, sizes = CpuKernels(weights, torch.float32, CPU, 1e-5), Sizes(16, Heads(2, 1, 16), 8320, 0, 32, 0)
    found = [each for _ in range(20) for each in deviations(kernels, sizes)]
    assert [each for each in found if not each.error < 0.6 * each.allowed] == []


def test_verification_notices_one_wrong_value_and_one_that_is_never_written():
    class OneWrong(CpuKernels):
        def gated_product(self, *arguments):
            out = super().gated_product(*arguments)
            out[-1, 77] += 3 * (1 + out[-1, 77].abs())
            return out

        def attention(self, rows, heads, position):
            return lambda *_: self.new_output(rows, heads.queries * heads.size)

    found = wrong(OneWrong("int4", torch.float32, CPU, 1e-5), ODD[1])
    assert {each.kernel for each in found} == {"gated product", "attention", "cache write"}


@pytest.mark.parametrize("weights", FORMATS)
def test_a_value_that_is_not_finite_reaches_the_output(weights):
    kernels, x = CpuKernels(weights, torch.float32, CPU, 1e-5), torch.ones(1, 64)
    x[0, 40] = torch.nan
    matrix = kernels.store(random_matrix(32, 64, weights, torch.float32, CPU))
    assert kernels.add_product(torch.zeros(1, 32), x, matrix).isnan().all()


@given(st.integers(1, 1000), st.sampled_from(["int8", "int4"]), st.sampled_from([0, 1e-3, 50]))
def test_quantising_any_width_rounds_to_the_nearest_level_and_takes_the_counted_bytes(width, weights, size):
    weight = size * torch.randn(64, width, generator=torch.Generator().manual_seed(width))
    matrix = stored_as(weights, weight, torch.float32)
    step = weight.abs().amax(1, keepdim=True) / (127 if weights == "int8" else 7.5)
    assert ((matrix.dequantised(torch.float32) - weight).abs() <= 0.56 * step + 1e-15).all()
    held = CpuKernels(weights, torch.float32, CPU, 1e-5).store(matrix).words.nbytes
    widened_scales = 2 * 64 if weights == "int8" else 0
    assert held - widened_scales == pytest.approx(NAMED[weights].bytes_of(64, width))


@given(st.sampled_from(["int8", "int4"]), st.sampled_from([200, 576, 1024]), st.data())
def test_a_ranks_columns_are_the_whole_matrixs_own_weights(weights, width, data):
    first = 32 * data.draw(st.integers(0, width // 32 - 1))
    part = range(first, data.draw(st.integers(first + 1, width)))
    whole = random_matrix(16, width, weights, torch.float32, CPU)
    own, x = whole.columns(part), torch.ones(1, len(part))
    assert torch.equal(own.dequantised(torch.float32), whole.dequantised(torch.float32)[:, part.start : part.stop])
    kernels = CpuKernels(weights, torch.float32, CPU, 1e-5)
    found = kernels.add_product(torch.zeros(1, 16), x, kernels.store(own))
    torch.testing.assert_close(found, x @ own.dequantised(torch.float32).t(), atol=1e-4, rtol=1e-4)


def test_a_long_int4_prefill_goes_through_the_cuda_kernel_in_parts_that_int32_can_index(monkeypatch):
    meta, calls = torch.device("meta"), []
    linear = linears.Int4Cuda(random_matrix(2 * 14336, 4096, "int4", torch.bfloat16, meta))
    monkeypatch.setattr(torch, "_weight_int4pack_mm", lambda x, *_: calls.append(len(x)) or x.new_empty(len(x), 28672))
    assert linear(torch.empty(64 * 2048, 4096, device=meta)).shape == (64 * 2048, 28672)
    assert max(calls) * 28672 < 2**31


@given(st.integers(1, 8), st.integers(1, 8), st.integers(64, 3000), st.data())
def test_the_shards_hold_every_head_column_and_word_once(kv_heads, sharing, ffn, data):
    shape = Shape(64, 1, kv_heads * sharing, kv_heads, 8, ffn, 1001)
    world = data.draw(st.integers(1, shape.heads))
    shards = [shard_of(shape, rank, world) for rank in range(world)]
    for part in ("heads", "ffn", "vocab"):
        assert [each for shard in shards for each in getattr(shard, part)] == list(range(getattr(shape, part)))
        assert all(getattr(shard, part) for shard in shards)
    assert all(set(shard.kv_heads) == {head // sharing for head in shard.heads} for shard in shards)
