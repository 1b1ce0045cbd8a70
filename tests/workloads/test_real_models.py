"""Decode on real checkpoints: transformers' tokens, honest counts, and clear errors."""

import json
import shutil

import pytest
import safetensors.torch
import torch

from models import generated, greedy_tokens, prepared, save_tiny, smollm
from rooftop.common.errors import Failure
from support import DOWN, LEFT, RIGHT, dashboard, document, rooftop, sets

CPU = ("--device", "cpu")
PROMPT = "héllo, wörld\n"
LLAMA_3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
torch.set_num_threads(1)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("tiny"), "qwen2")


@pytest.fixture
def copy(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "copy")


def change_json(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", {"tie_word_embeddings": True, "rope_theta": 50.0}),
        ("llama", {"sharded": True, "attention_bias": True, "mlp_bias": True, "rms_norm_eps": 0.01}),
        ("llama", {"rope_scaling": LLAMA_3 | {"original_max_position_embeddings": 32}}),
        ("llama", {"rope_scaling": {"rope_type": "linear", "factor": 3.0}, "num_key_value_heads": 6}),
        ("mistral", {"num_key_value_heads": 1, "head_dim": 24}),
        ("qwen2", {"rope_scaling": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}}),
        ("qwen3", {"sharded": True, "num_key_value_heads": 2}),
    ],
)
def test_each_family_gives_transformers_greedy_tokens(family, settings, tmp_path):
    model = save_tiny(tmp_path, family, **settings)
    expected = greedy_tokens(model, PROMPT, 70)
    assert len(set(expected)) > 10
    for kernels in ("torch", "tuned"):
        assert list(generated(70, model=model, prompt=PROMPT, kernels=kernels, batch=3)[1].token_ids) == expected


def test_a_config_in_the_older_form_gives_the_same_tokens(tmp_path):
    model = save_tiny(tmp_path, rope_theta=50.0, rope_scaling={"rope_type": "linear", "factor": 3.0})
    expected = greedy_tokens(model, "x", 20)
    change_json(
        tmp_path / "config.json", rope_parameters=None, rope_theta=50, rope_scaling={"type": "linear", "factor": 3}
    )
    assert list(generated(20, model=model, prompt="x", kernels="torch")[1].token_ids) == expected


@pytest.mark.parametrize("weights", ["full", "int8"])
def test_a_tied_table_may_be_saved_as_the_head(weights, tmp_path):
    model = save_tiny(tmp_path, tie_word_embeddings=True)
    settings = {"model": model, "prompt": PROMPT, "kernels": "torch", "weights": weights}
    expected = list(generated(20, **settings)[1].token_ids)
    tensors = {key: value.clone() for key, value in safetensors.torch.load_file(tmp_path / "model.safetensors").items()}
    tensors["lm_head.weight"] = tensors.pop("model.embed_tokens.weight")
    safetensors.torch.save_file(tensors, tmp_path / "model.safetensors")
    assert list(generated(20, **settings)[1].token_ids) == expected
    assert weights != "full" or expected == greedy_tokens(model, PROMPT, 20)
    change_json(tmp_path / "config.json", tie_word_embeddings=False)
    with pytest.raises(Failure, match=r"has no tensor model\.embed_tokens"):
        generated(1, **settings)


@pytest.mark.load
@pytest.mark.parametrize("kernels", ["tuned", "torch"])
@pytest.mark.slow
def test_smollm2_gives_transformers_greedy_tokens(kernels):
    prompt = "The three largest cities of France are"
    settings = sets(model=smollm(), prompt=prompt, kernels=kernels, context=48)
    (result,) = document("run", "decode", *settings, "--seconds", 2, *CPU, status=0)["results"]
    assert result["kernels"] == kernels and result["text"].startswith(" Paris")
    assert result["token_ids"] == greedy_tokens(smollm(), prompt, len(result["token_ids"]))


def test_at_the_end_it_starts_again_and_counts_the_positions_attended(tiny):
    # A prompt of 4 tokens in a context of 10: steps attend to 4, 5, … 9 positions, and then to 4 again.
    settings = {"model": tiny, "prompt": "abcd", "context": 10, "batch": 2, "kernels": "torch"}
    (amounts, twice), (_, once) = generated(14, **settings), generated(6, **settings)
    assert list(twice.token_ids) == list(once.token_ids) == greedy_tokens(tiny, "abcd", 6)
    attended = 2 * sum(range(4, 10)) + 4 + 5
    weights = 3 * 72 * (2 * (6 + 3) * 16 + 3 * 200) + 301 * 72
    assert amounts.flops == 2 * (14 * 2 * weights + 4 * 3 * 6 * 16 * attended)
    full_context = prepared("decode", **settings)[0].bytes
    assert 14 * full_context - amounts.bytes == pytest.approx(2 * (14 * 10 - attended) * 2 * 3 * 3 * 16 * 4)


def test_a_stop_token_ends_the_text(copy):
    tokens = greedy_tokens(str(copy), PROMPT, 12)
    change_json(copy / "generation_config.json", eos_token_id=[300, tokens[-1]])
    _, text = generated(40, model=copy, prompt=PROMPT, kernels="torch")
    assert list(text.token_ids) == tokens[: tokens.index(tokens[-1]) + 1] == greedy_tokens(str(copy), PROMPT, 40)


@pytest.mark.load
@pytest.mark.parametrize(("tp", "kernels"), [(2, "auto"), pytest.param(4, "torch", marks=pytest.mark.slow)])
def test_a_split_model_gives_the_same_tokens(tp, kernels, tmp_path):
    """Three KV heads go unevenly over two ranks, and are copied over four."""
    model = save_tiny(tmp_path, attention_bias=True, mlp_bias=True, tie_word_embeddings=tp == 2)
    settings = sets(model=model, prompt=PROMPT, tp=tp, kernels=kernels, batch=2, context=40)
    (result,) = document("run", "decode", *settings, "--seconds", 1, *CPU, status=0)["results"]
    assert result["token_ids"] == greedy_tokens(model, PROMPT, len(result["token_ids"]))
    assert 0 < result["communication_share"] < 1 and "Communication takes" in result["summary"]
    assert result["weight_bytes"] >= prepared("decode", model=model, kernels="torch")[0].weight_bytes


def cut(name):
    return lambda folder: (folder / name).write_bytes((folder / name).read_bytes()[:-2000])


def configured(**fields):
    return lambda folder: change_json(folder / "config.json", **fields)


def with_tensor(name):
    def add(folder):
        path = folder / "model.safetensors"
        tensors = {key: value.clone() for key, value in safetensors.torch.load_file(path).items()}
        safetensors.torch.save_file(tensors | {name: torch.ones(16)}, path)

    return add


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (cut("model.safetensors"), "model.safetensors is cut or damaged"),
        (cut("tokenizer.json"), "tokenizer.json is cut or damaged"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "has no tokenizer.json"),
        (lambda folder: (folder / "model.safetensors").rename(folder / "a.safetensors"), "lacks model.safetensors"),
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "only safetensors"),
        (
            lambda folder: (folder / "model.safetensors").write_text("version https://git-lfs.github.com"),
            "git lfs pull",
        ),
        (lambda folder: (folder / "model.safetensors").rename(folder / "model-1.safetensors"), "index.json"),
        (configured(model_type="gemma2"), "is a 'gemma2' model"),
        (configured(quantization_config={"bits": 4}), "already quantised"),
        (configured(auto_map={"AutoModel": "evil.Model"}), "code of its own"),
        (configured(hidden_act="gelu"), "activation 'gelu'"),
        (configured(rope_parameters={"rope_type": "longrope"}), "longrope"),
        (configured(rope_parameters={"rope_type": "linear", "factor": None}), "needs a factor"),
        (configured(intermediate_size=256), "where config.json implies"),
        (configured(num_hidden_layers=4, layer_types=None), "has no tensor model.layers.3"),
        (configured(num_hidden_layers=2, layer_types=None), "does not use"),
        (with_tensor("model.layers.0.self_attn.q_norm.weight"), "does not use"),
        (configured(use_sliding_window=True, sliding_window=32), "sliding window"),
        (configured(vocab_size=64), "Use its own tokenizer"),
    ],
)
def test_a_checkpoint_that_cannot_be_run_faithfully_is_refused(copy, damage, words):
    damage(copy)
    with pytest.raises(Failure, match=words):
        prepared("decode", model=copy, context=100, kernels="torch")


def test_the_command_says_what_is_wrong_with_a_checkpoint(copy):
    assert "no room for text" in rooftop("run", "decode", *sets(model=copy, context=8), *CPU, status=1).stderr
    configured(model_type="gpt_neox")(copy)
    assert "Llama, Mistral, Qwen2" in rooftop("run", "decode", *sets(model=copy), *CPU, status=2).stderr
    assert document("predict", "decode", *sets(model=copy), "--gpu", "h100")["params"]["context"] == 64


def test_a_config_alone_still_gives_random_weights_and_says_that_the_prompt_is_unused(copy):
    (copy / "model.safetensors").unlink()
    _, step = prepared("decode", model=copy, prompt="x", kernels="torch")
    assert "weights are random" in step.notes[0] and step.meter.text() is None


@pytest.mark.load
@pytest.mark.parametrize("size", [(80, 24), (120, 40)])
@pytest.mark.slow
def test_the_dashboard_shows_the_text_and_the_knobs_move_the_dot(size):
    with dashboard("--start", "decode", *sets(model=smollm()), *CPU, size=size) as screen:
        screen.see(r"Start\s(?s:.*) tokens/s ", 200)
        screen.see("tuned kernels, in C")
        screen.press(DOWN * 3 + LEFT)
        screen.see_in("Roofline", "int4 weights", 120)
        screen.press(DOWN * 3 + RIGHT)
        screen.see(r" batch 2 (?s:.*) tokens/s ", 120)
