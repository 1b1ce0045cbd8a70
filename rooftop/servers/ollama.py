"""Ollama. It counts nothing, so it gets only a ceiling. From 0.30 it starts a llama-server, which is read instead."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct

from rooftop.events import Count
from rooftop.models.gguf_header import TYPES, Header, Tensor
from rooftop.servers.client import Asleep, Client, Missing
from rooftop.servers.engine import Engine, Launch, Reading, Setup, count_in

_NO_COUNT = (
    "Ollama reports no token counts. rooftop can measure version 0.30 or later, if it can see Ollama's processes."
)
_TYPE_NUMBERS = {name: number for number, (name, _, _) in TYPES.items()}


class _Loaded(Struct):
    name: str
    digest: str = ""
    size: Count = 0
    size_vram: Count = 0


class _Running(Struct):
    models: list[_Loaded]


class _Tensor(Struct):
    name: str
    type: str
    shape: tuple[Count, ...]


class _Shown(Struct):
    model_info: dict[str, Any] = {}
    tensors: list[_Tensor] = []


def name_of_blob(path: str) -> str | None:
    """Ollama's llama-server knows its model only as a file named after its digest, which a manifest lists."""
    blob = Path(path)
    if blob.name.startswith("sha256-") and blob.parent.name == "blobs":
        with suppress(OSError, ValueError):
            for manifest in sorted(blob.parent.parent.glob("manifests/*/*/*/*")):
                if manifest.is_file() and blob.name.replace("-", ":").encode() in manifest.read_bytes():
                    return f"{manifest.parent.name}:{manifest.name}"
    return None


class Ollama(Engine):
    name = "ollama"
    usual_port = 11434
    period = 2.0
    _header: Header | None = None
    _digest: str | None = None

    @staticmethod
    def runs_as(program: tuple[str, ...]) -> bool:
        return program[:2] == ("ollama", "serve")

    @staticmethod
    def port_given(launch: Launch) -> int | None:
        return count_in(launch.environment.get("OLLAMA_HOST", "").rstrip("/").rpartition(":")[2])

    @staticmethod
    def answers(client: Client) -> bool:
        client.json("/api/ps", _Running)
        return True

    def _header_of(self, name: str) -> Header | None:
        """Asks for it, since Ollama's files usually belong to a user of its own. This loads no model."""
        with suppress(Missing):
            shown = self.client.json("/api/show", _Shown, {"model": name})
            tensors = [Tensor(each.name, each.shape, _TYPE_NUMBERS.get(each.type, -1)) for each in shown.tensors]
            return Header(shown.model_info, tensors) if tensors else None
        return None

    def read(self) -> Reading:
        loaded = self.client.json("/api/ps", _Running).models
        if not loaded:
            raise Asleep("has no model loaded.")
        model = max(loaded, key=lambda each: each.size)
        if model.digest != self._digest:
            self._header, self._digest = self._header_of(model.name), model.digest
        setup = Setup(
            model.name,
            header=self._header,
            is_gguf=True,
            in_turn=True,
            share_on_cpu=max(0, 1 - model.size_vram / model.size) if model.size else 0,
            no_count=_NO_COUNT,
            notes=(f"This is the largest of its {len(loaded)} loaded models.",) if loaded[1:] else (),
        )
        return Reading(self.client.answered, setup)


ENGINE = Ollama
