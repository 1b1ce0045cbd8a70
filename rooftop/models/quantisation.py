"""How each matrix is stored: by a format that the user names, or by a checkpoint's quantization_config."""

import fnmatch
import functools
import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct

from rooftop.common.errors import UsageError
from rooftop.common.text import first_few
from rooftop.models.doubts import Doubt
from rooftop.models.layers import Model

HEAD = (-1, "lm_head")
Place = tuple[int, str]  # a layer's number, and a matrix's name in it
SMALLEST_GROUP = 32  # rooftop pads the rows that it quantises to a multiple of this


def padded(inputs: int) -> int:
    return inputs + -inputs % SMALLEST_GROUP


def int4_group(inputs: int) -> int:
    """Gives how many weights share a scale and a zero in rooftop's int4: the most that divide a padded row."""
    return next(group for group in (128, 64, SMALLEST_GROUP) if padded(inputs) % group == 0)


class Format(NamedTuple):
    name: str
    bits: float
    group: int = 0  # the weights that share a scale; 0 for a row
    scale_bytes: float = 0  # with any zero point
    arithmetic: str | None = None  # the products' dtype, where the activations are quantised too
    is_ours: bool = False  # It has rooftop's padded rows and groups.

    def bytes_of(self, outputs: int, inputs: int) -> float:
        group = self.group
        if self.is_ours:
            inputs, group = padded(inputs), group and int4_group(inputs)
        return outputs * inputs * (self.bits / 8 + self.scale_bytes / (group or inputs))


FP8 = Format("fp8", 8, 128 * 128, 4, "fp8")
NVFP4 = Format("NVFP4", 4, 16, 1, "fp4")
MXFP4 = Format("MXFP4", 4, 32, 1)
INT8, INT4 = Format("int8", 8, 0, 2, is_ours=True), Format("int4", 4, 128, 4, is_ours=True)
NAMED = {"int8": INT8, "int4": INT4, "fp8": FP8, "fp4": NVFP4}
_MODELOPT = {
    "FP8": FP8,
    "FP8_PER_CHANNEL_PER_TOKEN": FP8,
    "FP8_PB_WO": FP8._replace(arithmetic=None),
    "NVFP4": NVFP4,
    "NVFP4_AWQ": NVFP4,
    "W4A16_NVFP4": NVFP4._replace(arithmetic=None),
    "MXFP4": MXFP4,
    "MXFP8": Format("MXFP8", 8, 32, 1, "fp8"),
    "W4A16_AWQ": Format("int4", 4, 128, 2),
    "W4A8_AWQ": Format("int4", 4, 128, 2, "fp8"),
}


class Storage(NamedTuple):
    """A matrix that is not in `formats` is stored in the model's dtype."""

    formats: dict[Place, Format]
    doubts: tuple[Doubt, ...] = ()
    offers_fp8_cache: bool = False
    table_bytes: float | None = None  # of all that lies outside the layers and the head, where a file tells it
    tensor_types: tuple[str, ...] | None = None  # where `formats` are only their averages

    @property
    def names(self) -> list[str]:
        return sorted({each.name for each in self.formats.values()} if self.tensor_types is None else self.tensor_types)


Bits = Annotated[int, Meta(ge=1, le=32)]
Group = Annotated[int, Meta(ge=-1, le=2**22)]  # -1 for a row


class _Scheme(Struct):
    num_bits: Bits
    type: Literal["int", "float"] = "int"
    group_size: Group | None = None
    symmetric: bool = True


class _Group(Struct):
    weights: _Scheme | None = None
    input_activations: _Scheme | None = None
    targets: tuple[str, ...] = ("Linear",)


class _LayerScheme(Struct):
    quant_algo: str


class _Settings(Struct):
    quant_method: str = ""
    quant_algo: str = ""
    bits: Bits = 4
    group_size: Group = 128
    lm_head: bool = False
    load_in_8bit: bool = False
    bnb_4bit_use_double_quant: bool = False
    config_groups: dict[str, _Group] | None = None
    quantized_layers: dict[str, _LayerScheme] | None = None
    expert_dtype: Literal["fp4", "fp8"] | None = None
    modules_to_not_convert: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    ignored_layers: tuple[str, ...] = ()
    exclude_modules: tuple[str, ...] = ()
    llm_int8_skip_modules: tuple[str, ...] = ()


_OTHER_NAMES = {"w_bit": "bits", "q_group_size": "group_size"}
_HARMLESS = re.compile(
    r"""
    # bookkeeping
    .*version|producer|meta|(checkpoint_)?format|fmt|model_(name_or_path|file_base_name)|quantization_status
    |global_compression_ratio|is_marlin_format|pack_dtype|_?load_in_[48]bit
    # how it was calibrated
    |damp_.*|desc_act|act_group_aware|static_groups|true_sequential|dataset|tokenizer|batch_size|model_seqlen|pad_token_id
    |cache_block_outputs|block_name_to_quantize|module_name_preceding_first_block
    # the kernels that run it
    |backend|(use|disable)_exllama|exllama_config|use_cuda_fp16|max_input_length|do_fuse|fuse_max_seq_len
    |modules_to_fuse|bnb_4bit_.*|llm_int8_(threshold|enable_fp32_cpu_offload)
    # scales and zero points, and the cache, which has a note of its own
    |sym|(has_)?zero_point|pre_quant_scale|scale_fmt|weight_block_size|activation_(scheme|scale_ub)|kv_cache_.*
    """,
    re.VERBOSE,
)
# Modules that are left out of the count, or that are never quantised in it.
_NEVER_QUANTISED = re.compile(
    r"vis(ion|ual)|audio|projector|merger|mtp|nextn|eh_proj|shared_head|embed|norm|bias|conv1d|router"
    r"|gate\W*$|in_proj_(a|b|ba)\W*$|indexers_proj|A_log"
)
_MODULE_NAMES = {
    "feed_forward": "mlp",
    "block_sparse_moe": "mlp",
    "shared_experts": "shared_expert",
    "shared_mlp": "shared_expert",
    "gate_up_proj": "(gate|up)_proj",
    "qkv_proj": "[qkv]_proj",
    "in_proj_qkvz": "in_proj_(qkv|z)",
    "mixer": r"\w+",
}
_MOST_WILDCARDS = 5
_MOST_KEYS_NAMED = 8


def _places(model: Model) -> list[Place]:
    return [
        (index, matrix.name)
        for index, layer in enumerate(model.layers)
        for block in layer.blocks
        for matrix in block.matrices(model.width, 1)
        if matrix.quantisable
    ]


def named_storage(name: str, model: Model) -> Storage:
    """int8 and int4 take in the output head, as rooftop's decode does. Published fp8 and fp4 checkpoints do not."""
    if name == "full":
        return Storage({})
    places = [*_places(model), HEAD] if name.startswith("int") else _places(model)
    return Storage(dict.fromkeys(places, NAMED[name]))


@functools.cache
def _compiled(pattern: str) -> re.Pattern[str] | None:
    """A module's name, a glob or a regular expression. None for one that is broken, or could take long to match."""
    if len(re.findall("[*+{?]", pattern)) > _MOST_WILDCARDS or re.search(r"\)[*+{]", pattern) or len(pattern) > 500:
        return None
    if pattern.startswith("re:"):
        source = re.sub(r"^\^?((language_model|model|backbone)\\?\.)+", "", pattern[3:])
    else:
        glob = re.sub(r"^((language_model|model|backbone)\.)+|\.weight$", "", pattern)
        source = r"(?<![^.])" + fnmatch.translate(glob).removesuffix(r"\Z").removesuffix(r"\z") + r"(?![^.])"
    for theirs, ours in _MODULE_NAMES.items():
        source = source.replace(theirs, ours)
    try:
        return re.compile(source)
    except re.error:
        return None


class _Matcher:
    """Finds the matrices that a checkpoint's list of modules means, and remembers the entries that mean none."""

    def __init__(self, model: Model) -> None:
        self.places = _places(model)
        self.unmatched: list[str] = []
        self._layers = len(model.layers)
        self._full_names = {place: f"model.layers.{place[0]}.{place[1]}" for place in self.places} | {HEAD: HEAD[1]}
        self._by_layer: dict[int, list[Place]] = {}
        for place in self.places:
            self._by_layer.setdefault(place[0], []).append(place)

    def _matches(self, pattern: str) -> list[Place] | None:
        """None for a layer past the last, which is for multi-token prediction."""
        one_layer = re.fullmatch(r"(?:(?:language_model|model|backbone)\.)*layers\.(\d{1,4})(?:\.(.+)|\*)?", pattern)
        if one_layer and int(one_layer[1]) >= self._layers:
            return None
        if one_layer and one_layer[2]:  # long lists name each layer in turn, so only that one is searched
            names = {place: place[1] for place in self._by_layer.get(int(one_layer[1]), [])}
            compiled = _compiled(one_layer[2])
        else:
            names, compiled = self._full_names, _compiled(pattern)
        return [place for place, name in names.items() if compiled and compiled.search(name)]

    def find(self, patterns: Iterable[str]) -> set[Place]:
        found: set[Place] = set()
        for pattern in patterns:
            uncounted = _NEVER_QUANTISED.search(pattern)
            if uncounted and not pattern.startswith("re:"):  # an expression may name others too
                continue
            places = self._matches(pattern if pattern.startswith("re:") else pattern.removesuffix("."))
            if places == [] and not uncounted:
                self.unmatched.append(pattern)
            found.update(places or ())
        return found


def _group_format(weights: _Scheme, activations: _Scheme | None) -> Format:
    bits, group = weights.num_bits, max(0, weights.group_size or 0)
    arithmetic = None
    if activations:
        arithmetic = f"{'fp' if activations.type == 'float' else 'int'}{activations.num_bits}"
    if weights.type == "int":
        return Format(f"int{bits}", bits, group, 2 if weights.symmetric else 2 + bits / 8, arithmetic)
    if bits == 4:
        return (MXFP4 if group == MXFP4.group else NVFP4)._replace(arithmetic=arithmetic)
    return Format(f"fp{bits}", bits, group, 1 if group == MXFP4.group else 2, arithmetic)


def _cannot_size(where: str, how: str) -> UsageError:
    return UsageError(
        f"{where} is quantised {how}, which rooftop cannot size. "
        f"Give the nearest format: weights=full, {', '.join(NAMED)}."
    )


def _single_format(settings: _Settings, where: str) -> Format:
    method, bits = settings.quant_method.lower(), settings.bits
    if method in ("fp8", "fbgemm_fp8"):
        return FP8
    if method in ("mxfp4", "nvfp4"):
        return MXFP4 if method == "mxfp4" else NVFP4
    if method in ("awq", "gptq"):  # a 16-bit scale, and a zero as wide as a weight
        return Format(f"{method.upper()} int{bits}", bits, max(0, settings.group_size), 2 + bits / 8)
    if method == "bitsandbytes":
        if settings.load_in_8bit:
            return Format("int8", 8, 0, 4)
        return Format("bitsandbytes 4-bit", 4, 64, 1 if settings.bnb_4bit_use_double_quant else 4)
    if settings.quant_algo.upper() in _MODELOPT:
        return _MODELOPT[settings.quant_algo.upper()]
    named = settings.quant_algo or settings.quant_method
    raise _cannot_size(where, f"by '{named[:40]}'" if named else "by a method that it does not name")


def checkpoint_storage(fields: Any, model: Model, where: str) -> Storage:
    """`fields` is the quantization_config."""
    if isinstance(fields, dict):
        fields = {_OTHER_NAMES.get(key, key): value for key, value in fields.items() if value is not None}
    try:
        settings = msgspec.convert(fields, _Settings, strict=False)
    except msgspec.ValidationError as error:
        raise _cannot_size(where, f"in a way of its own ({error})") from None
    matcher = _Matcher(model)
    formats: dict[Place, Format] = {}
    if settings.config_groups:
        # A group that names modules overrides one for every linear layer.
        for group in sorted(settings.config_groups.values(), key=lambda group: "Linear" not in group.targets):
            if group.weights:
                places = matcher.places if "Linear" in group.targets else matcher.find(group.targets)
                formats |= dict.fromkeys(places, _group_format(group.weights, group.input_activations))
    elif not settings.quantized_layers:
        places = [*matcher.places, HEAD] if settings.lm_head else matcher.places
        formats = dict.fromkeys(places, _single_format(settings, where))
    # A mixture's experts can be listed one by one, and the first stands for all.
    for name, scheme in (settings.quantized_layers or {}).items():
        if not re.search(r"\.experts\.[1-9]", name):
            own = _single_format(_Settings(quant_algo=scheme.quant_algo), where)
            formats |= dict.fromkeys(matcher.find([name]), own)
    if settings.expert_dtype == "fp4":
        formats |= {place: MXFP4 for place in matcher.places if "experts.0." in place[1]}
    spared = matcher.find(
        settings.modules_to_not_convert
        + settings.ignore
        + settings.ignored_layers
        + settings.exclude_modules
        + settings.llm_int8_skip_modules
    )

    reasons = []
    if unmatched := [f"'{each[:80]}'" for each in matcher.unmatched]:
        reasons.append(f"quantization_config names modules that rooftop cannot place ({first_few(unmatched, 1)}).")
    elif formats and spared >= formats.keys():
        reasons.append("As rooftop reads quantization_config, it excludes every module.")
    others = [key for key, value in fields.items() if value and key not in _Settings.__struct_fields__]
    if unread := [key[:40] for key in others if not _HARMLESS.fullmatch(key)]:
        reasons.append(f"rooftop does not know quantization_config's {first_few(unread, _MOST_KEYS_NAMED)}.")
    return Storage(
        {place: each for place, each in formats.items() if place not in spared},
        tuple(Doubt("format", f"{reason} Give the nearest format with -s weights=.") for reason in reasons),
        bool(fields.get("kv_cache_scheme") or fields.get("kv_cache_quant_algo")),
    )
