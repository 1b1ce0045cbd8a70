"""A GGUF file as a model: its shape from the header's settings, and its bytes from its tensors."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

from rooftop.common.errors import UsageError
from rooftop.models import gguf_header, reading
from rooftop.models.doubts import Doubt
from rooftop.models.gguf_header import TYPES, Header, Tensor
from rooftop.models.layers import Model
from rooftop.models.quantisation import HEAD, Format, Place, Storage
from rooftop.models.reading import Description

# llama.cpp's names for the families, where they are not transformers'.
_FAMILIES = {
    "qwen2vl": "qwen2", "qwen3vl": "qwen3", "qwen2moe": "qwen2_moe", "qwen3moe": "qwen3_moe",
    "qwen3vlmoe": "qwen3_moe", "qwen3next": "qwen3_next", "qwen35": "qwen3_5", "qwen35moe": "qwen3_5_moe",
    "deepseek2": "deepseek_v2", "glm4moe": "glm4_moe", "gpt-oss": "gpt_oss", "minimax-m2": "minimax_m2",
    "mistral3": "ministral3", "command-r": "cohere", "phi2": "phi", "gptneox": "gpt_neox",
}  # fmt: skip
_KEYS = {
    "block_count": "num_hidden_layers",
    "embedding_length": "hidden_size",
    "context_length": "max_position_embeddings",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.value_length": "v_head_dim",
    "attention.sliding_window": "sliding_window",
    "attention.sliding_window_pattern": "sliding_window_pattern",
    "attention.q_lora_rank": "q_lora_rank",
    "attention.kv_lora_rank": "kv_lora_rank",
    "attention.shared_kv_layers": "num_kv_shared_layers",
    "expert_count": "num_experts",
    "expert_used_count": "num_experts_per_tok",
    "expert_shared_count": "n_shared_experts",
    "expert_feed_forward_length": "moe_intermediate_size",
    "expert_shared_feed_forward_length": "shared_expert_intermediate_size",
    "leading_dense_block_count": "first_k_dense_replace",
    "interleave_moe_layer_step": "decoder_sparse_step",
    "nextn_predict_layers": "num_nextn_predict_layers",
    "embedding_length_per_layer_input": "hidden_size_per_layer_input",
    "full_attention_interval": "full_attention_interval",
    "ssm.conv_kernel": "conv_kernel",
}
_LINEAR_KEYS = {
    "ssm.group_count": "linear_num_key_heads",
    "ssm.state_size": "linear_key_head_dim",
    "ssm.time_step_rank": "linear_num_value_heads",
}
# These settings can list a flag for each layer.
_LAYER_FLAGS = {
    "attention.sliding_window_pattern": "sliding_attention",
    "attention.recurrent_layers": "linear_attention",
}
_OTHER_PARTS = {"v": "vision part", "mm": "vision part", "a": "audio part", "mtp": "multi-token prediction part"}
_EXPERT = re.compile(r"_exps|\.ffn_\w+\.\d+\.")  # Older files have a tensor for each expert.
_UNQUANTISED = ("F64", "F32", "F16", "BF16")
_MOST_MISCOUNTED = 0.002  # of the weights; convolutions and positions can be stored in other shapes


def _windows(architecture: str, own: dict[str, Any]) -> dict[str, Any]:
    """Gives what llama.cpp makes of a header's window, where a config.json would mean something else."""
    window = own.get("attention.sliding_window")
    if architecture == "llama4":
        return {"attention_chunk_size": None} if window == 0 else {}
    if architecture == "olmo2":  # OLMo 3 has this name too.
        return {"sliding_window_pattern": 4}
    return {} if architecture == "gemma2" else {"sliding_window": window}


def _gemma4(fields: dict[str, Any], own: dict[str, Any], tensors: dict[str, Tensor]) -> dict[str, Any]:
    """Its header gives the full layers' head size first, and can list each layer's KV heads and MLP size."""
    kv_heads, sizes = (
        each if isinstance(each, list) else [each]
        for each in (fields["num_key_value_heads"], fields["intermediate_size"])
    )
    first_full = fields["layer_types"].index("full_attention")
    return {
        "head_dim": own["attention.key_length_swa"],
        "global_head_dim": fields["head_dim"],
        "v_head_dim": None,
        "num_key_value_heads": kv_heads[0],
        "num_global_key_value_heads": kv_heads[-1],
        "attention_k_eq_v": f"blk.{first_full}.attn_v.weight" not in tensors,
        "intermediate_size": sizes[0],
        "use_double_wide_mlp": sizes[-1] != sizes[0],
        "enable_moe_block": bool(fields.get("num_experts")),
    }


def _fields(header: Header, where: str) -> dict[str, Any]:
    """Gives the config.json that says the same."""
    architecture = str(header.settings.get("general.architecture", ""))
    own = {key.removeprefix(f"{architecture}."): value for key, value in header.settings.items()}
    tensors = {tensor.name: tensor for tensor in header.tensors}
    if "block_count" not in own or "token_embd.weight" not in tensors:
        raise UsageError(
            f"{where} holds no whole language model. Give the model's own GGUF, not an adapter or projector."
        )
    names = _KEYS | (_LINEAR_KEYS if "full_attention_interval" in own else {"ssm.state_size": "state_size"})
    # A list that is the same for every layer is one number.
    single = {
        key: value[0]
        for key, value in own.items()
        if isinstance(value, list) and value and value == value[:1] * len(value)
    }
    fields = _windows(architecture, own) | {name: (own | single)[key] for key, name in names.items() if key in own}
    fields |= {"multi_query": None, "mamba_ssm_dtype": "float32"}  # llama.cpp keeps every fixed state in fp32.
    try:
        fields["num_hidden_layers"] -= fields.get("num_nextn_predict_layers", 0)
        for key, kind in _LAYER_FLAGS.items():
            if isinstance(own.get(key), list):
                flags = own[key][: fields["num_hidden_layers"]]
                fields["layer_types"] = [kind if flag else "full_attention" for flag in flags]
                fields.pop("sliding_window_pattern", None)
        if architecture == "gemma4":
            fields |= _gemma4(fields, own, tensors)
        if "linear_num_value_heads" in fields:
            fields["linear_value_head_dim"] = own["ssm.inner_size"] // fields["linear_num_value_heads"]
        if "kv_lora_rank" in fields:
            rope_size = own["rope.dimension_count"]
            key_size, value_size = (
                own.get(f"attention.{each}_length_mla") or own[f"attention.{each}_length"] for each in ("key", "value")
            )
            fields |= {
                "qk_rope_head_dim": rope_size,
                "qk_nope_head_dim": key_size - rope_size,
                "v_head_dim": value_size,
            }
            fields.setdefault("q_lora_rank", None)
        elif isinstance(heads := fields.get("num_attention_heads"), int) and heads:
            # These are llama.cpp's defaults, not the family's.
            fields = {"num_key_value_heads": heads, "head_dim": fields["hidden_size"] // heads} | fields
        vocab = tensors["token_embd.weight"].shape[-1]
    except (LookupError, TypeError, ValueError, ZeroDivisionError):
        raise UsageError(
            f"The header of {where} lacks some of the model's sizes. Convert or download it again."
        ) from None
    tied = "output.weight" not in tensors
    return fields | {
        "model_type": _FAMILIES.get(architecture, architecture),
        "vocab_size": vocab,
        "tie_word_embeddings": tied,
    }


def _layer_of(tensor: Tensor) -> int | None:
    numbered = re.match(r"blk\.(\d{1,9})\.", tensor.name)
    return int(numbered[1]) if numbered else None


def _storage(model: Model, tensors: list[Tensor]) -> Storage:
    """Gives a layer's experts the mean bits of their tensors, and likewise its other matrices."""
    stored: Counter[tuple[int | None, bool]] = Counter()
    for tensor in tensors:
        stored[_layer_of(tensor), bool(_EXPERT.search(tensor.name))] += tensor.bytes
    formats: dict[Place, Format] = {}
    for index, layer in enumerate(model.layers):
        matrices = [matrix for block in layer.blocks for matrix in block.matrices(model.width, 1)]
        for routed in (False, True):
            alike = [matrix for matrix in matrices if (matrix.copies > 1) == routed]
            weights = sum(matrix.outputs * matrix.inputs * matrix.copies for matrix in alike)
            formats |= {(index, matrix.name): Format("GGUF", 8 * stored[index, routed] / weights) for matrix in alike}
    head = next(each for each in tensors if each.name == ("token_embd.weight" if model.tied_head else "output.weight"))
    formats[HEAD] = Format("GGUF", 8 * head.bytes / (model.vocab * model.width))
    unknown = sorted({tensor.type for tensor in tensors} - TYPES.keys())
    doubts = [
        Doubt("format", f"rooftop does not know GGUF's tensor type {each}. Give the nearest format with -s weights=.")
        for each in unknown[:1]
    ]
    types = {TYPES[tensor.type][0] for tensor in tensors if tensor.type in TYPES}.difference(_UNQUANTISED)
    return Storage(formats, tuple(doubts), table_bytes=stored[None, False] - head.bytes, tensor_types=tuple(types))


def from_file(path: Path) -> Description:
    return from_header(gguf_header.read(path), str(path))


def from_header(header: Header, where: str) -> Description:
    found = reading.from_fields(_fields(header, where), where)
    model = found.model
    # Ollama keeps a model's other parts in the same file.
    parts = {each: _OTHER_PARTS.get(each.name.partition(".")[0]) for each in header.tensors}
    found = found._replace(left_out=tuple(dict.fromkeys([*filter(None, parts.values()), *found.left_out])))
    tensors = [each for each, part in parts.items() if not part and (_layer_of(each) or 0) < len(model.layers)]
    # The tensors know the truth, so a shape that was misread shows here.
    in_matrices = sum(each.elements for each in tensors if len(each.shape) > 1 and not each.name.endswith(".bias"))
    if not found.doubts and abs(in_matrices - model.parameters) > _MOST_MISCOUNTED * in_matrices:
        reason = (
            f"The file has {in_matrices:,} weights, and the layers that rooftop read from its header have "
            f"{model.parameters:,}. Give the model's config.json."
        )
        found = found._replace(doubts=(Doubt("layers", reason),))
    return found._replace(storage=_storage(model, tensors))
