"""What a set-up gives: against sums worked out here, and against the workloads' own counts."""

import itertools
import re
import statistics

import pytest
import serving
from questions import CONFIG, ask, saved

from rooftop import predict
from rooftop.cli import prediction_text
from rooftop.common.errors import UsageError
from rooftop.common.text import duration, number
from rooftop.hardware import measured
from rooftop.models.attention import Attention
from rooftop.workloads.registry import WORKLOADS
from rooftop.workloads.runtime.spec import Target
from support import document, rooftop, sets

H100 = "NVIDIA H100 80GB HBM3"


@pytest.mark.parametrize(
    ("workload", "given"),
    [
        ("decode", {"batch": 300, "context": 500}),
        ("decode", {"weights": "int4"}),
        ("decode", {"weights": "int8"}),
        ("prefill", {"batch": 3}),
        ("train", {}),
    ],
)
@pytest.mark.parametrize("model", ["llama-3-1b", "llama-3-8b"])
def test_a_llama_is_counted_as_the_workload_counts_it(workload, given, model):
    cost = WORKLOADS[workload].plan(given | {"model": model}, Target("gpu", ""), CONFIG).cost
    answer = ask(model, workload=workload, **given)
    found = answer.flops_per_step, answer.bytes_per_step, answer.weight_bytes, answer.kv_cache_bytes
    assert found == pytest.approx((cost.flops, cost.bytes, cost.weight_bytes, cost.kv_bytes))


def test_70b_on_eight_h100s():
    one, eight = (ask("llama-3-70b", context=8192, batch=4, tp=tp) for tp in (1, 8))
    assert (eight.weight_bytes, eight.kv_cache_bytes) == (one.weight_bytes / 8, one.kv_cache_bytes / 8)
    assert eight.communication_seconds == pytest.approx(160 * 4 * 8192 * 2 / 450e9)
    assert eight.seconds_per_step == pytest.approx(eight.bytes_per_step / 3350e9)
    assert eight.predicted_tokens_per_s == 4 * eight.tokens_per_s_per_user == 4 / eight.seconds_per_step
    prompt_flops = 2 * 68.45e9 * 8192 + 2 * 80 * 8192**3
    assert eight.seconds_to_first_token == pytest.approx(prompt_flops / 8 / 989e12, rel=0.001)
    all_reduces = 160 * measured.collective(H100, 8).seconds(8192 * 8192 * 2)
    assert eight.typical.seconds_to_first_token > prompt_flops / 8 / 703e12 + all_reduces


@pytest.mark.parametrize("model", ["llama-3-70b", "qwen3-235b-a22b", "gemma-3-27b"])
def test_the_sequences_that_fit_do_and_one_more_does_not(model):
    answer = ask(model, context=8192, tp=8)
    full, over = (ask(model, context=8192, tp=8, batch=answer.sequences_that_fit + more) for more in (0, 1))
    assert full.fits and not over.fits and answer.full_memory.tokens_per_s == full.predicted_tokens_per_s


def test_a_split_copies_the_kv_heads_and_the_latent_cache_that_it_cannot_divide():
    def cache(model, tp):
        return ask(model, tp=tp).kv_cache_bytes

    assert cache("qwen3-235b-a22b", 8) == cache("qwen3-235b-a22b", 4) == cache("qwen3-235b-a22b", 1) / 4
    assert cache("deepseek-v3", 8) == cache("deepseek-v3", 1) == 2 * ask("deepseek-v3", cache="fp8").kv_cache_bytes


def test_the_gpus_needed_are_a_split_that_the_heads_allow():
    assert [ask(model).gpus_needed for model in ("gpt-oss-120b", "qwen3-235b-a22b", "deepseek-v3")] == [1, 8, 16]
    with pytest.raises(UsageError, match="tp can be 1, 2, 4, 8, 16, 32, 64"):
        ask("qwen3-235b-a22b", tp=7)


def test_where_no_sensible_tp_fits_the_gpus_needed_are_groups_of_one_that_the_heads_allow(tmp_path):
    # Llama 4 Maverick's heads allow 8 GPUs and then 40, and its 800 GB need ten.
    sizes = {"hidden_size": 5120, "num_hidden_layers": 48, "num_attention_heads": 40, "num_key_value_heads": 8}
    maverick = ask(saved(tmp_path, **sizes, intermediate_size=8192, num_experts=64, num_experts_per_tok=1))
    assert maverick.gpus_needed == 16 and "2 groups of tp=8" in maverick.notes[0]
    crowd = ask("llama-3-8b", batch=4096, context=131072)
    assert crowd.gpus_needed == 856 and "107 groups of tp=8" in crowd.notes[0]


def test_experts_sets_how_many_a_token_uses():
    usual, fewer = ask("qwen3-30b-a3b"), ask("qwen3-30b-a3b", experts=3)
    assert usual.flops_per_step - fewer.flops_per_step == 2 * 48 * 5 * 3 * 2048 * 768
    assert fewer.weight_bytes == usual.weight_bytes and "3 of 128 experts" in fewer.model.blocks
    for model, words in (("llama-3-8b", "not a mixture"), ("qwen3-30b-a3b", "has 128 experts")):
        with pytest.raises(UsageError, match=words):
            ask(model, experts=129)


@pytest.mark.parametrize("context", [2048, 100_000])
def test_no_prediction_stands_above_its_roof(context):
    answer = ask("llama-3-8b", workload="prefill", weights="fp8", context=context)
    assert 989 < answer.predicted_tflops < answer.roof.tflops == 1979


def test_a_typed_peak_is_not_blamed_on_the_gpu():
    h100 = predict.listed("h100", CONFIG).with_figures(900, None, None)
    assert "since it was typed" in predict.predict(WORKLOADS["prefill"], {"weights": "fp8"}, h100, CONFIG).notes[0]
    assert "no faster one is known" in ask("llama-3-8b", "a100", "prefill", weights="fp8").notes[0]


@pytest.mark.parametrize(("tp", "batch"), [(1, 1), (4, 32), (8, 1024)])
def test_each_note_agrees_with_the_prediction_that_it_points_to(tp, batch):
    def again(**given):
        return ask("llama-3-70b", **{"tp": tp, "batch": batch} | given)

    answer, longer = again(), again(context=8192)
    shown = "\n".join(prediction_text.lines([answer]))
    there = re.search("At 8,192, (.*)", shown)[1]
    assert there.startswith(f"{prediction_text.set_up(answer)} has room for {longer.sequences_that_fit} sequences")
    assert there.endswith(f"at least {duration(longer.seconds_to_first_token)}.")
    assert (f"{number(longer.predicted_tokens_per_s)} tokens/s" in there) == longer.fits
    if answer.fits:
        full = again(batch=re.search(r"-s batch=(\d+)", shown)[1])
        assert full.fits and f"at most {number(full.predicted_tokens_per_s)} tokens/s in total" in shown
    else:
        assert again(tp=re.search(r"-s tp=(\d+) fits", shown)[1]).fits and "82.3 GB is usable" in shown
    assert ("All-reduces" in shown) == ("TFLOPS each" in shown) == (tp > 1)


def test_training_says_what_mixed_precision_would_add():
    assert "64.2 GB more" in ask("llama-3-8b", workload="train").notes[-1]  # 8 bytes for each parameter
    assert "Mixed" not in " ".join(ask("llama-3-8b", workload="train", dtype="fp32").notes + ask("llama-3-8b").notes)


def test_columns_that_the_terminal_has_no_room_for_go_below(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    answers = [ask("llama-3-70b", gpu, tp=8) for gpu in ("h100", "b200", "mi300x", "trn2", "tpu-v5p")]
    shown = prediction_text.lines(answers)
    assert max(map(len, shown)) <= 80
    rows = " ".join(line for line in shown if line.startswith("  Total"))
    assert all(number(each.predicted_tokens_per_s) in rows for each in answers)


def test_the_interconnect_wall():
    assert [ask("llama-3-70b", gpu, "prefill", tp=8).bound for gpu in ("l40s", "h100")] == ["interconnect", "compute"]
    assert "half the card" in ask("llama-3-8b", "mi250x").notes[-1]


def test_every_chips_ceiling_follows_one_rule_and_only_a_measured_one_has_typical_figures():
    b200, mi300x, h100 = (ask("llama-3-70b", gpu, tp=8, batch=4) for gpu in ("b200", "mi300x", "h100"))
    assert b200.predicted_tokens_per_s > mi300x.predicted_tokens_per_s > h100.predicted_tokens_per_s
    assert mi300x.communication_seconds * 448 == pytest.approx(b200.communication_seconds * 900)
    assert b200.typical.tokens_per_s > h100.typical.tokens_per_s and mi300x.typical is None


@pytest.mark.parametrize("gpu", measured.names())
def test_no_measured_all_reduce_beats_its_ceiling(gpu):
    for ranks, size in itertools.product(("2", "4", "8"), ("1KiB", "512MiB")):
        given = {"ranks": ranks, "bytes": size}
        answer = predict.predict(WORKLOADS["allreduce"], given, predict.listed(gpu, CONFIG), CONFIG)
        assert answer.typical is None or answer.typical.seconds_per_step > answer.seconds_per_step


@pytest.mark.skipif(not serving.DATA.is_dir(), reason="needs the public table of servers' times")
def test_real_servers_stay_under_the_ceiling_and_near_the_typical_step(tmp_path):
    held_out = []
    for set_up, runs in serving.measured().items():
        answer = ask(gpu=set_up.gpu, **set_up.given(tmp_path))
        assert min(runs) > answer.seconds_per_step, set_up
        if set_up.model not in serving.FITTED_ON:
            held_out.append(answer.typical.seconds_per_step / statistics.median(runs))
    median_error, within_a_quarter = serving.errors(held_out)
    assert median_error < 0.15 and within_a_quarter > 0.75  # docs/benchmarks.md has the figures and aims


def test_lists_of_values_give_one_table():
    flags = ["predict", "decode", *sets(model="llama-3-70b", tp="2,8", batch="1,128", context="8,192"), "--gpu", "h100"]
    answers = document(*flags)["gpus"]
    assert [(each["params"]["tp"], each["params"]["batch"]) for each in answers] == [(2, 1), (2, 128), (8, 1), (8, 128)]
    lines = rooftop(*flags, status=0, env={"COLUMNS": "80"}).stdout.splitlines()
    too_large, fitting = (next(line.split() for line in lines if line.split()[:2] == [tp, "128"]) for tp in "28")
    assert too_large[2:] == ["no", number(answers[1]["memory_needed_bytes"] / 1e9), "82.3", *["n/a"] * 5]
    assert fitting[2] == "yes" and number(answers[3]["typical"]["tokens_per_s"]) in fitting
    assert max(map(len, lines)) <= 80
    many = ",".join(map(str, range(1, 99)))
    assert "limit is 200" in rooftop(*flags, *sets(context=many), status=2).stderr


def test_narrow_weights_use_narrow_arithmetic_only_where_the_gpu_has_it():
    def prefill(gpu, weights):
        return ask("llama-3-8b", gpu, "prefill", weights=weights, batch=4)

    assert [prefill(gpu, "fp4").roof.dtype for gpu in ("h100", "b200")] == ["bf16", "fp4"]
    assert prefill("a100", "fp8").seconds_per_step == pytest.approx(prefill("a100", "full").seconds_per_step)
    assert prefill("h100", "fp8").seconds_per_step < 0.6 * prefill("h100", "full").seconds_per_step
    assert prefill("b200", "fp4").weight_bytes == pytest.approx(6.979e9 * 9 / 16 + 2.101e9, rel=0.001)


@pytest.mark.parametrize("chunked", [False, True])
def test_a_windows_flops_follow_its_mask(chunked):
    length, window = 1000, 300
    pairs = sum(1 + (query % window if chunked else min(query, window - 1)) for query in range(length))
    assert Attention(1, 1, 1, window, chunked).prefill_flops(length, 1) == pytest.approx(4 * pairs, rel=0.005)


def test_no_kernels_limit_applies(tmp_path):
    assert ask(saved(tmp_path, head_dim=100), weights="int4").kv_cache_bytes == 4 * 2 * 2 * 100 * 64 * 2
    given = {"dtype": "int8", "m": "1", "n": "1001", "k": "1001"}
    assert predict.predict(WORKLOADS["matmul"], given, predict.listed("h100", CONFIG), CONFIG).bound == "memory"


def test_typical_figures_are_the_measured_ones_and_only_for_the_gpu_as_it_was_measured():
    h100 = predict.listed("h100", CONFIG)

    def typical(workload, hardware=h100, **given):
        return predict.predict(WORKLOADS[workload], given, hardware, CONFIG).typical

    assert typical("matmul").tflops == pytest.approx(703, rel=0.005)
    assert typical("matmul", m="1", size="4096").seconds_per_step == pytest.approx(16e-6, rel=0.01)
    assert typical("allreduce", bytes="1MiB").seconds_per_step == pytest.approx(25.4e-6)
    assert typical("decode", h100.with_figures(None, 6000, None)) is typical("matmul", dtype="fp32") is None


def test_the_table_describes_the_set_up_asked_for_and_says_what_flatters_it(tmp_path):
    def shown(**given):
        return "\n".join(prediction_text.lines([ask("llama-3-70b", gpu, **given) for gpu in ("h100", "b200")]))

    short, split = shown(), shown(context=8192, tp=8)
    assert short.count("default context of 64 tokens flatters") == 1 and "flatters" not in split
    assert "no: needs 2 GPUs" in short and "-s tp=2 fits" in short and "All-reduces" not in short
    assert prediction_text.lines([ask(saved(tmp_path, model_type=None))])[-1].startswith("Warning: ")
    assert "tokens/s" not in " ".join(prediction_text.lines([ask(saved(tmp_path, model_type="novel"))]))
    assert "23.0 GB of 82.3 GB usable" in shown(context=8192, tp=8, batch=16)
    assert f"8 × {H100}" in split and "Typical" in split and "aiconfigurator" in split


def test_the_command_warns_beside_its_json_and_plots_several_roofs(tmp_path):
    flags = ["predict", "decode", *sets(model=saved(tmp_path, model_type=None), tp=2), "--gpu", "h100,tpu-v6e,trn2"]
    done = rooftop(*flags, "--plot", tmp_path / "roofs.svg", "--json", status=0)
    assert "Warning: The config names no model_type" in done.stderr
    picture = (tmp_path / "roofs.svg").read_text()
    assert all(words in picture for words in (f"2 × {H100}", "989 TFLOPS", "918 TFLOPS", "667 TFLOPS", "tokens/s"))
    assert "--force" in rooftop(*flags, "--plot", tmp_path / "roofs.svg", status=2).stderr
    assert "--gpu H100 -s tp=8" in rooftop("predict", "decode", "--gpu", "8xH100", status=2).stderr
    assert "--link" in rooftop(*flags[:-2], "--peak", 1000, "--bandwidth", 3000, status=1).stderr
    assert document(*flags[:-2], "--peak", 1000, "--bandwidth", 3000, "--link", "50GB/s")["link_gb_per_s"] == 50


@pytest.mark.parametrize(("gpu", "tp", "link"), [("h100-nvl", 2, 300), ("h100-nvl", 4, 63), ("h200-nvl", 4, 450)])
def test_nvl_cards_talk_over_their_bridge_while_it_joins_them_all(gpu, tp, link):
    answer = ask("llama-3-70b", gpu, tp=tp)
    assert round(answer.link_gb_per_s) == link and any("bridge" in note for note in answer.notes) == (link > 63)


def test_a_name_that_two_cards_share_says_which_was_taken():
    assert "12 GB" in ask("llama-3-8b", "3060").notes[-1]
    assert round(ask("llama-3-8b", "4060", tp=2).link_gb_per_s) == 16  # It has eight lanes.


def sizing_table(gpu="h100", **given):
    return rooftop("predict", "decode", *sets(**given), "--gpu", gpu, status=0, env={"COLUMNS": "80"}).stdout


def test_a_wide_table_fits_the_terminal_and_keeps_the_notes_that_bear_on_it():
    shown = sizing_table("h100,h100-nvl", model="llama-3-8b,llama-3-70b", batch="50,100", tp="2,4", cache="full,fp8")
    rows = [line.split() for line in shown.splitlines()]
    assert max(map(len, shown.splitlines())) <= 80 and ["llama-3-70b", "100", "4", "fp8"] in [row[:4] for row in rows]
    assert "context of 64 tokens flatters" in shown and "bridge" in shown and "assume that it does" not in shown
