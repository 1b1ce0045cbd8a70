"""config.toml, then the user's file, then --config. The defaults live only in config.toml."""

import os
import re
import sys
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Struct
from platformdirs.unix import Unix

from rooftop.common import file_kinds
from rooftop.common.errors import Failure, UsageError, suggest
from rooftop.common.files import read_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Dtype = Literal["fp64", "fp32", "tf32", "fp16", "bf16", "fp8", "int8", "fp4"]
DTYPES: tuple[str, ...] = get_args(Dtype)
MIN_INTERVAL, MAX_INTERVAL = 0.1, 60.0
MAX_SECONDS = 30 * 86400

Figure = Annotated[float, Meta(ge=1e-3, le=1e7)]
Share = Annotated[float, Meta(ge=0, le=1)]
Floor = Share | Literal["auto"]
Seconds = Annotated[float, Meta(gt=0, le=MAX_SECONDS)]
Limit = Annotated[float, Meta(ge=0, le=1e15)]
Dimension = Annotated[int, Meta(gt=0, le=2**22)]


class Section(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Display(Section, frozen=True):
    interval: Annotated[float, Meta(ge=MIN_INTERVAL, le=MAX_INTERVAL)]
    ascii: bool
    assumed_dtype: Dtype
    cell_diff: bool
    mouse: bool


class RunLimits(Section, frozen=True):
    time_limit: Seconds
    start_timeout: Seconds
    stall_timeout: Seconds


class Remote(Section, frozen=True):
    ssh: Annotated[str, Meta(min_length=1)]
    command: Annotated[str, Meta(min_length=1)]
    owner_timeout: Annotated[float, Meta(ge=2, le=3600)]


class Thresholds(Section, frozen=True):
    seconds: Seconds
    stall_timeout: Seconds
    join_timeout: Seconds
    sibling_warn: Share
    sibling_fail: Share
    transfer_warn: Share
    baseline_warn: Share
    baseline_fail: Share
    healthy_warn: Share
    healthy_fail: Share
    matmul_floor: Floor
    matmul_floor_low_power: Floor
    memory_floor: Floor
    decode_floor: Floor
    transfer_floor: Floor
    allreduce_floor: Floor
    allreduce_floor_switched: Floor
    network_suspect: Share
    fade: Share
    power_draw_floor: Share
    clock_floor: Share
    hot_margin_c: Annotated[float, Meta(ge=-100, le=100)]
    pcie_replays_per_minute: Limit
    nvlink_errors_per_second: Limit
    corrected_ecc: Limit
    corrected_sram: Limit
    remapped_rows: Limit
    remapped_rows_warn: Limit
    retired_pages: Limit
    host_memory: Share
    disk_free_gb: Limit
    expect_pcie_width: Limit
    expect_cpus: Limit
    expect_memory_gb: Limit
    expect_ports: Limit
    # A whole number at its default is left out of the order for another host, whose rooftop may not know the key.
    expect_power_limit_w: Annotated[int, Meta(ge=0, le=10**6)] = 0


class GpuSpec(Section, frozen=True):
    capability: Figure | None = None
    sm_count: Dimension | None = None
    boost_clock_mhz: Figure | None = None
    tensor_clock_mhz: Figure | None = None
    fp64: Figure | None = None
    fp64_tensor: Figure | None = None
    fp32: Figure | None = None
    tf32: Figure | None = None
    fp16: Figure | None = None
    bf16: Figure | None = None
    fp8: Figure | None = None
    int8: Figure | None = None
    fp4: Figure | None = None
    memory_gb: Figure | None = None
    memory_mib: Figure | None = None
    memory_gb_per_s: Figure | None = None
    power_w: Figure | None = None
    nvlink_gb_per_s: Figure | None = None
    pcie_gen: Dimension | None = None
    pcie_lanes: Dimension | None = None
    bridge_gb_per_s: Figure | None = None  # A card's bridge is optional, while nvlink_gb_per_s marks a module.
    bridged_gpus: Dimension | None = None


class ModelSpec(Section, frozen=True):
    width: Dimension
    layers: Annotated[int, Meta(gt=0, le=1024)]
    heads: Dimension
    ffn: Dimension
    vocab: Dimension
    kv_heads: Dimension | None = None
    head_size: Dimension | None = None
    experts: Dimension = 1
    active_experts: Dimension = 1
    tied_head: bool = False


class Config(Section, frozen=True):
    display: Display
    run: RunLimits
    remote: Remote
    check: Thresholds
    workloads: dict[str, dict[str, int | float | str]]
    gpus: dict[str, GpuSpec]
    models: dict[str, ModelSpec]


_NAMED_ENTRIES: dict[str, type[Section]] = {"gpus": GpuSpec, "models": ModelSpec}


def user_config_path() -> Path:
    """Under ~/.config on macOS too, so that one set of dotfiles serves a laptop and its nodes."""
    return Unix("rooftop").user_config_path / "config.toml"


def _defaults_path() -> Path:
    packaged = Path(__file__).with_name("config.toml")
    return packaged if packaged.exists() else Path(__file__).parent.parent / "config.toml"


def _read(path: Path) -> dict[str, Any]:
    try:
        text = read_text(path, limit=1_000_000)
        return tomllib.loads(text)
    except Failure as error:
        raise UsageError(str(error)) from None
    except (ValueError, RecursionError) as error:
        hint = 'Fix that line: a setting looks like interval = 0.5 or command = "rooftop".'
        if re.search("[“”‘’\u00a0]", text):
            hint = "It holds curly quotes or no-break spaces; retype them as plain ones."
        raise UsageError(f"{path} is not valid TOML: {error}. {hint}") from None


def _merge(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in over.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if both_tables else value
    return merged


def convert(fields: object, kind: Any, where: str) -> Any:
    """`fields` as `kind`, or an error that names the setting and the fix."""
    try:
        return msgspec.convert(fields, kind, strict=False)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).replace("`", "'").partition(" - at '$.")
        place = place.rstrip("'")
        if unknown := re.search("unknown field '(.*)'", problem):
            section = kind.__annotations__.get(place, kind)
            problem = f"there is no setting '{unknown[1]}'"
            fix = suggest(unknown[1], section.__struct_fields__)
        elif kind is Config:
            fix = f"Correct it, or remove the line to get the default in {_defaults_path()}."
        else:
            fix = "Add it." if "missing required field" in problem else "Correct that value."
        if place:
            where = f"{where}: {place}"
        raise UsageError(f"{where}: {problem}. {fix}") from None


def _check_named_entries(settings: dict[str, Any], path: Path) -> None:
    """One at a time, since msgspec's own error would not say which GPU or model is wrong."""
    for section, kind in _NAMED_ENTRIES.items():
        if isinstance(settings[section], dict):
            for name, fields in settings[section].items():
                convert(fields, kind, f"{path}: [{section}] {name}")


def load_config(extra: Path | None = None) -> Config:
    paths = []
    if os.path.isfile(user_config_path()):
        paths.append(user_config_path())
    if extra:
        paths.append(extra)
    settings = tomllib.loads(_defaults_path().read_text("utf-8"))
    for path in paths:
        with file_kinds.expecting(path, "a rooftop config file", file_kinds.CONFIG):
            settings = _merge(settings, _read(path))
        _check_named_entries(settings, path)
        convert(settings, Config, str(path))  # now, so that an error names this file
    config: Config = convert(settings, Config, "config.toml")
    return config
