"""Where a model comes from: a preset, a Hugging Face config.json, a GGUF file, a folder, or a hub id."""

import os
from pathlib import Path

from rooftop.common import file_kinds
from rooftop.common.errors import UsageError, suggest
from rooftop.config import Config
from rooftop.models import gguf, gguf_header, hub, reading
from rooftop.models.doubts import Doubt
from rooftop.models.quantisation import Storage
from rooftop.models.reading import Description


def _is_path(model: str) -> bool:
    return os.sep in model or model.lower().endswith((".json", ".gguf"))


def is_hub_id(model: str, config: Config) -> bool:
    """A preset or a folder of that name comes first."""
    return hub.looks_like_id(model) and model not in config.models and not os.path.exists(model)


def short_name(model: str) -> str:
    if not _is_path(model):
        return model
    path = Path(model).absolute()
    return path.parent.name if path.name == "config.json" else path.name.removesuffix(".json").removesuffix(".gguf")


def settled_name(typed: str, config: Config) -> str:
    if not os.path.exists(typed):
        typed = hub.id_in(typed) or typed
    if typed in config.models or _is_path(typed):
        return typed
    presets = [*config.models, *reading.presets()]
    if match := next((name for name in presets if name.lower() == typed.lower()), None):
        return match
    if os.path.exists(typed):
        return typed
    others = "A model's folder works too, or a hub id such as HuggingFaceTB/SmolLM2-135M-Instruct."
    raise UsageError(f"There is no model '{typed}'. {suggest(typed, presets)} {others}")


def fetch(model: str, config: Config, for_sizing: bool = False) -> None:
    if is_hub_id(model, config):
        hub.fetch_config(model, for_sizing)


def config_path(model: str, config: Config) -> Path:
    if is_hub_id(model, config):
        return hub.cached_config(model)
    path = Path(os.path.expanduser(model))
    if path.suffix in (".safetensors", ".bin") and os.path.isfile(path):
        raise UsageError(f"{path} holds weights. Give the model's folder, with its config.json and safetensors files.")
    return path / "config.json" if os.path.isdir(path) else path


def has_weights(model: str, config: Config) -> bool:
    """A preset, a config.json and a folder with nothing but that give only a shape."""
    if model in config.models or model in reading.presets():
        return False
    folder = Path(os.path.expanduser(model))
    patterns = ("*.safetensors*", "pytorch_model*.bin", "*.gguf")  # the last two only to be refused
    return is_hub_id(model, config) or (os.path.isdir(folder) and any(any(folder.glob(each)) for each in patterns))


def description_of(model: str, config: Config) -> Description:
    if model in config.models:
        return reading.from_spec(config.models[model], model)
    if model in reading.presets():
        return reading.from_fields(reading.presets()[model], model)
    if is_hub_id(model, config):
        found = reading.from_file(hub.cached_config(model), f"{model}'s config.json")
        if found.quantisation or hub.knows_quantisation(model):
            return found
        reason = (
            f"The hub could not be asked whether {model} has an {reading.QUANTISATION_FILE}, which would say that "
            "it is quantised. Try again with the network, or give weights=full or its format."
        )
        return found._replace(storage=Storage({}, (Doubt("format", reason),)))
    path = Path(os.path.expanduser(model))
    # A folder of GGUF files often has the unquantised model's config.json too.
    if os.path.isdir(path) and not (os.path.exists(path / "config.json") and any(path.glob("*.safetensors"))):
        path = gguf_header.only_model_in(path) or path
    with file_kinds.expecting(path, "a model", file_kinds.MODEL_CONFIG, file_kinds.GGUF):
        if gguf_header.is_gguf(path):
            return gguf.from_file(path)
        path = config_path(model, config)
        return reading.from_file(path, str(path))
