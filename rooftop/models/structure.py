"""From a config's keys and its family to a list of layers."""

from rooftop.common.errors import UsageError
from rooftop.models.attention import Attention, CompressedAttention, Indexer, LatentAttention
from rooftop.models.doubts import Doubt
from rooftop.models.families import Family
from rooftop.models.keys import MOST_LAYERS, Keys, LayerKeys
from rooftop.models.layers import Block, Experts, Layer, Mlp, Model, part
from rooftop.models.recurrent import DeltaAttention, LinearAttention, Mamba, Mamba2

_LAYER_TYPES = {
    "full_attention": "full",
    "attention": "full",
    "indexed_attention": "full",
    "deepseek_sparse_attention": "full",
    "sliding_attention": "sliding",
    "chunked_attention": "chunked",
    "compressed_sparse_attention": "sparse",
    "heavily_compressed_attention": "compressed",
    "linear_attention": "recurrent",
    "mamba": "mamba",
    "mlp": "mlp",
    "moe": "moe",
}
_PATTERN_LETTERS = {"*": "full", "M": "mamba", "-": "mlp", "E": "moe"}
_WINDOW_LETTERS = {"L": "sliding", "G": "full"}
_COMPRESSED_KINDS = {0: "sliding", 4: "sparse", 128: "compressed"}  # by their usual ratios


class Builder:
    def __init__(self, keys: Keys, family: Family, where: str) -> None:
        self._keys, self._family, self._where = keys, family, where
        self.assumptions: dict[str, None] = {}
        self.doubts: dict[Doubt, None] = {}

    def _refuse(self, what: str) -> UsageError:
        return UsageError(f"{self._where} {what}")

    def _need(self, key: str) -> int:
        if value := getattr(self._keys, key):
            return int(value)
        raise self._refuse(f"has no {key}. Add it, or give the whole config.json of a language model.")

    def _translated(self, key: str, meanings: dict[str, str]) -> list[str]:
        listed = getattr(self._keys, key)
        if unknown := [each for each in listed if each not in meanings]:
            raise self._refuse(
                f"has a layer of the kind '{unknown[0][:40]}' in {key}, which rooftop cannot count. "
                f"It knows {', '.join(meanings)}."
            )
        return [meanings[each] for each in listed]

    def _one_a_layer(self, key: str, listed: int, layers: int) -> None:
        if listed != layers:
            raise self._refuse(f"has {layers:,} layers, and {key} lists {listed:,}. Make them equal.")

    def _kinds(self) -> list[str]:
        keys = self._keys
        for key, meanings in (("layer_types", _LAYER_TYPES), ("hybrid_override_pattern", _PATTERN_LETTERS)):
            if kinds := self._translated(key, meanings):
                self._one_a_layer(key, len(kinds), keys.num_hidden_layers or min(len(kinds), MOST_LAYERS))
                return kinds
        if keys.hybrid_layer_pattern:
            self._one_a_layer("hybrid_layer_pattern", len(keys.hybrid_layer_pattern), self._need("num_hidden_layers"))
            return ["sliding" if each else "full" for each in keys.hybrid_layer_pattern]
        if keys.compress_ratios:  # The list goes on to the layers for multi-token prediction.
            kinds = [_COMPRESSED_KINDS[each] for each in keys.compress_ratios[: self._need("num_hidden_layers")]]
            self._one_a_layer("compress_ratios", len(kinds), keys.num_hidden_layers)
            return kinds
        if self._family.one_block_a_layer:
            self._need("hybrid_override_pattern")
        kinds = [self._kind_by_rule(index) for index in range(self._need("num_hidden_layers"))]
        return [*kinds[:-1], "full"] if self._family.ends_in_full_attention else kinds

    def _kind_by_rule(self, index: int) -> str:
        keys = self._keys

        def last_of_each(period: int, others: str) -> str:
            return "full" if period and (index + 1) % period == 0 else others

        if keys.linear_attn_config.kda_layers:
            return "recurrent" if index + 1 in keys.linear_attn_config.kda_layers else "full"
        if keys.linear_num_heads:
            self._need("layer_types")
        if keys.attn_layer_period:
            return "full" if index % keys.attn_layer_period == keys.attn_layer_offset else "mamba"
        if keys.full_attention_interval or self._family.recurrent:
            return last_of_each(keys.full_attention_interval, "recurrent")
        if keys.attention_chunk_size:
            if index < len(keys.no_rope_layers):
                return "chunked" if keys.no_rope_layers[index] else "full"
            return last_of_each(keys.no_rope_layer_interval, "chunked")
        if not (keys.sliding_window and keys.use_sliding_window):
            return "full"
        if self._family.lists_windows:
            self._need("layer_types")
        if index < keys.max_window_layers:
            return "full"
        if isinstance(keys.sliding_window_pattern, int):
            return last_of_each(keys.sliding_window_pattern, "sliding")
        pattern = self._translated("sliding_window_pattern", _WINDOW_LETTERS) or ["sliding"]
        return pattern[index % len(pattern)]

    def _head_size(self) -> int:
        if self._keys.head_dim:
            return self._keys.head_dim
        width, heads = self._need("hidden_size"), self._need("num_attention_heads")
        if width < heads:
            raise self._refuse(f"has more heads ({heads:,}) than its hidden_size ({width:,}). Correct one of them.")
        if self._family.usual_head_size not in (0, width // heads):
            self.assumptions[
                f"The config has no head_dim, so it is taken as hidden_size ÷ heads, {width // heads}. "
                f"transformers would take {self._family.usual_head_size}."
            ] = None
        return width // heads

    def _indexer(self, index: int) -> Indexer | None:
        keys = self._keys
        if not keys.index_topk:
            return None
        shared = max(index - keys.index_skip_topk_offset + 1, 0) % (keys.index_topk_freq or 1) > 0
        if index < len(keys.indexer_types):
            shared = keys.indexer_types[index] == "shared"
        return Indexer(self._need("index_n_heads"), self._need("index_head_dim"), keys.index_topk, shared)

    def _latent_attention(self, index: int) -> LatentAttention:
        keys = self._keys
        heads, key_size, value_size = map(self._need, ("num_attention_heads", "qk_nope_head_dim", "v_head_dim"))
        sizes = keys.q_lora_rank, keys.kv_lora_rank, key_size, keys.qk_rope_head_dim, value_size
        return LatentAttention(heads, *sizes, self._indexer(index), keys.mla_use_output_gate)

    def _compressed_attention(self, index: int, kind: str) -> CompressedAttention:
        if kind not in _COMPRESSED_KINDS.values():
            raise self._refuse(f"has {kind} attention with grouped outputs, which rooftop cannot count.")
        ratios = {name: ratio for ratio, name in _COMPRESSED_KINDS.items()}
        ratios |= {_LAYER_TYPES.get(name, name): ratio for name, ratio in (self._keys.compress_rates or {}).items()}
        heads, head_size, query_rank = map(self._need, ("num_attention_heads", "head_dim", "q_lora_rank"))
        groups, rank, window = map(self._need, ("o_groups", "o_lora_rank", "sliding_window"))
        indexer = self._indexer(index) if kind == "sparse" else None
        return CompressedAttention(heads, head_size, query_rank, groups, rank, window, ratios[kind], indexer)

    def _attention(self, index: int, kind: str, borrows_cache: bool) -> Attention:
        keys, heads = self._keys, self._need("num_attention_heads")
        own = LayerKeys()
        if keys.per_layer_config is not None:
            own = keys.per_layer_config.get(index, own)
        elif kind == "full":
            own = LayerKeys(keys.global_head_dim, keys.num_global_key_value_heads if keys.attention_k_eq_v else 0)
        kv_heads = own.num_key_value_heads or keys.num_key_value_heads or heads
        head_size, value_size = own.head_dim or self._head_size(), keys.v_head_dim
        if kind == "sliding":
            heads = keys.swa_num_attention_heads or heads
            kv_heads = keys.swa_num_key_value_heads or kv_heads * self._family.sliding_kv_factor
            head_size, value_size = keys.swa_head_dim or head_size, keys.swa_v_head_dim or value_size
        if keys.multi_query and not keys.new_decoder_architecture:
            kv_heads = 1
        if heads % kv_heads:
            raise self._refuse(
                f"has {heads:,} heads, which is not a multiple of its {kv_heads:,} KV heads. Correct one."
            )
        window = None
        if kind != "full":
            window = self._need("attention_chunk_size" if kind == "chunked" else "sliding_window")
        return Attention(
            heads,
            kv_heads,
            head_size,
            window,
            chunked=kind == "chunked",
            gated=keys.attn_output_gate,
            keys_are_values=keys.attention_k_eq_v and kind == "full",
            borrows_cache=borrows_cache,
            narrower_values=0 if value_size == head_size else value_size,
        )

    def _linear_attention(self) -> LinearAttention:
        keys, kimis = self._keys, self._keys.linear_attn_config
        if heads := kimis.num_heads or keys.linear_num_heads:
            size, conv_size = kimis.head_dim or self._need("linear_head_dim"), kimis.short_conv_kernel_size
            return DeltaAttention(heads, size, heads, size, conv_size or keys.conv_kernel, kimis.use_full_rank_gate)
        sizes = (
            keys.linear_num_key_heads,
            keys.linear_key_head_dim,
            keys.linear_num_value_heads,
            keys.linear_value_head_dim,
        )
        if all(sizes):
            return LinearAttention(*sizes, keys.conv_kernel)
        heads, size = self._need("num_attention_heads"), self._head_size()
        reason = "The config does not give the sizes of its linear layers. Give the model's whole config.json."
        self.doubts[Doubt("weights", reason)] = None
        return LinearAttention(heads, size, heads, size, keys.conv_kernel)

    def _mamba(self) -> Mamba | Mamba2:
        keys, width, state_size = self._keys, self._need("hidden_size"), self._need("state_size")
        channels = keys.expand * width
        if self._family.recurrent == "mamba" or not (self._family.recurrent or keys.mamba_num_heads):
            if not self._family.has_mlp:
                channels = keys.intermediate_size or channels
            rank = keys.time_step_rank if isinstance(keys.time_step_rank, int) else 0
            return Mamba(channels, state_size, keys.conv_kernel, rank or part(width, 16))
        heads = keys.mamba_num_heads or part(channels, self._need("head_dim"))
        head_size = keys.mamba_head_dim if isinstance(keys.mamba_head_dim, int) else 0
        return Mamba2(heads, head_size or part(channels, heads), keys.n_groups or 1, state_size, keys.conv_kernel)

    def _mixer(self, index: int, kind: str, borrows_cache: bool) -> Block:
        if kind == "mamba" or (kind == "recurrent" and self._family.recurrent):
            return self._mamba()
        if kind == "recurrent":
            return self._linear_attention()
        if self._keys.o_lora_rank or kind in ("sparse", "compressed"):
            return self._compressed_attention(index, kind)
        if not self._keys.kv_lora_rank:
            return self._attention(index, kind, borrows_cache)
        if kind != "full":
            raise self._refuse("has latent attention within a window, which rooftop cannot count.")
        return self._latent_attention(index)

    def _has_experts(self, index: int, layers: int) -> bool:
        keys = self._keys
        if keys.num_experts <= 1 or keys.enable_moe_block is False:
            return False
        if keys.mlp_layer_types:
            self._one_a_layer("mlp_layer_types", len(keys.mlp_layer_types), layers)
            return keys.mlp_layer_types[index] != "dense"
        if keys.moe_layers is not None:
            return index in keys.moe_layers
        if isinstance(keys.moe_layer_freq, tuple):
            self._one_a_layer("moe_layer_freq", len(keys.moe_layer_freq), layers)
            return bool(keys.moe_layer_freq[index])
        return (
            index >= keys.first_k_dense_replace
            and index not in keys.mlp_only_layers
            and (index + 1) % (keys.decoder_sparse_step or 1) == 0
            and index % (keys.moe_layer_freq or 1) == 0
            and index % (keys.expert_layer_period or 1) == keys.expert_layer_offset
        )

    def _experts(self) -> Experts:
        keys, count, active = self._keys, self._need("num_experts"), self._need("num_experts_per_tok")
        if active > count:
            raise self._refuse(f"sends each token to {active:,} experts, and has {count:,}. Correct one of them.")
        size = keys.moe_intermediate_size or self._need("intermediate_size")
        shared = keys.shared_expert_intermediate_size or keys.n_shared_experts * size
        if keys.enable_moe_block:
            shared = self._need("intermediate_size")
        return Experts(
            count, active, size, self._family.gated_mlp, shared, keys.moe_latent_size, bool(keys.enable_moe_block)
        )

    def _dense_mlp(self, borrows_cache: bool = False) -> Mlp:
        keys, family = self._keys, self._family
        size = keys.intermediate_size_mlp or keys.intermediate_size or family.mlp_ratio * keys.hidden_size
        if family.dense_is_shared:
            size = keys.shared_expert_intermediate_size
        size = size or self._need("intermediate_size")
        return Mlp(2 * size if keys.use_double_wide_mlp and borrows_cache else size, family.gated_mlp)

    def _layer(self, index: int, kinds: list[str], one_block: bool) -> Layer:
        kind = kinds[index]
        if kind in ("mlp", "moe"):
            return Layer(None, self._experts() if kind == "moe" else self._dense_mlp())
        borrows_cache = index >= len(kinds) - self._keys.num_kv_shared_layers
        mixer = self._mixer(index, kind, borrows_cache)
        if one_block or not self._family.has_mlp:
            return Layer(mixer, None)
        return Layer(mixer, self._experts() if self._has_experts(index, len(kinds)) else self._dense_mlp(borrows_cache))

    def _doubt_unused_keys(self, model: Model) -> None:
        """A config that sizes a kind of block which no layer has must place it in a way that rooftop missed."""
        keys, present = self._keys, {type(block) for block in model.blocks}
        sized: dict[str, set[type[Block]]] = {
            "state_size": {Mamba, Mamba2},
            "linear_num_value_heads": {LinearAttention},
            "qk_nope_head_dim": {LatentAttention},
            "q_lora_rank": {LatentAttention, CompressedAttention},
            "index_topk": {LatentAttention, CompressedAttention},
        }
        may_be_dense = self._family.dense_is_shared or self._family.one_block_a_layer or keys.enable_moe_block is False
        if keys.num_experts != 1 and not may_be_dense:
            shared = ("n_shared_experts", "shared_expert_intermediate_size")
            sized |= {key: {Experts} for key in ("num_experts_per_tok", "moe_intermediate_size", *shared)}
        if unused := [key for key, kinds in sized.items() if getattr(keys, key) and not kinds & present]:
            reason = f"The config sets {', '.join(unused)}, yet rooftop found no layer of that kind in it."
            self.doubts[Doubt("layers", reason)] = None

    def model(self) -> Model:
        keys, width, vocab = self._keys, self._need("hidden_size"), self._need("vocab_size")
        if keys.word_embed_proj_dim not in (0, width):
            raise self._refuse("has an embedding of another width than its layers, which rooftop cannot count.")
        kinds = self._kinds()
        one_block = self._family.one_block_a_layer or not {"mlp", "moe"}.isdisjoint(kinds)
        layers = tuple(self._layer(index, kinds, one_block) for index in range(len(kinds)))
        positions = keys.max_position_embeddings * width if self._family.learned_positions else 0
        # Each layer can have an embedding of its own, with a projection to it, a gate, and a projection back.
        layer_inputs = len(layers) * keys.hidden_size_per_layer_input
        # With several residual streams, each block projects them all to the factors by which it mixes them.
        mixing = keys.hc_mult**2 * width * (2 * len(layers) * (2 + keys.hc_mult) + 1)
        model = Model(
            width,
            vocab,
            layers,
            keys.tie_word_embeddings,
            extra_tables=positions + layer_inputs * keys.vocab_size_per_layer_input,
            extra_projections=3 * width * layer_inputs + mixing,
            fp32_state=keys.mamba_ssm_dtype == "float32",
            longest_context=keys.max_position_embeddings or None,
        )
        self._doubt_unused_keys(model)
        return model
