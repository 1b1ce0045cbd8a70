"""Turning one server's readings into events. It reads no clock and asks nothing, so a test can feed it."""

from collections.abc import Mapping
from statistics import fmean

from msgspec import structs

from rooftop import events as ev
from rooftop.common import text
from rooftop.common.errors import Failure
from rooftop.common.masking import masked_text
from rooftop.config import Config
from rooftop.servers.engine import Counters, Reading, Setup
from rooftop.servers.model import ServedModel, served_model
from rooftop.servers.sizing import Place, Sizing, Watched, devices_of

_LONGEST_NAME, _LONGEST_SENTENCE = 80, 400
_RESIDENT = 0.8  # of the weights, since llama.cpp leaves the embedding on the CPU
_LONGEST_DECODE = 2.5  # seconds between two readings
_MOST_CONTEXT = 2**24
_MOST_TOKENS_PER_S = 1e8
_SPECULATES = "It uses speculative decoding. Verifying the drafts is counted, but drafting them is not."


def _shown(words: str, most: int) -> str:
    return text.clean(masked_text(words[:_LONGEST_SENTENCE]))[:most]


def _why_no_device(place: Place) -> str:
    if not place.is_here:
        return "It seems to run on another host. To see it on the roofline, watch that host with --host."
    if place.found:
        return "It runs on a GPU that is not watched."
    return "rooftop cannot tell which GPUs it runs on. Name them with --gpus, and give -s tp= for several."


def _difference(now: Counters, before: Counters) -> Counters | None:
    """Returns None if a counter fell or leapt, as after a restart."""
    moved = [None if new is None or old is None else new - old for new, old in zip(now, before, strict=True)]
    if any(each is not None and each < 0 for each in moved):
        return None
    return Counters(now.tokens - before.tokens, *moved[1:])


class Meter:
    def __init__(self, server: str, url: str | None, settings: Mapping[str, str], config: Config) -> None:
        self.server, self._url, self._settings, self._config = server, url, settings, config
        self._setup: Setup | None = None
        self._model: tuple[object, ServedModel | str] | None = None  # with what it was found for
        self._sized: tuple[object, Sizing | str] | None = None
        self._announced: ev.Server | None = None
        self._before: Reading | None = None
        self._context: float | None = None
        self._speculates = self._is_open = False

    def _served_model(self, setup: Setup, place: Place) -> ServedModel | str:
        key = (
            setup._replace(notes=(), no_count="", share_on_cpu=0, guesses_context=False),
            place.found and place.found.pid,
        )
        if not self._model or self._model[0] != key:
            try:
                self._model = key, served_model(setup, place.found, place.is_here, self._settings, self._config)
            except Failure as missing:
                self._model = key, str(missing)
            except (OSError, ValueError, ArithmeticError, LookupError, TypeError):  # The server chose what was read.
                self._model = key, "The model's files cannot be read. Give a copy of its config with -s model=."
        return self._model[1]

    def _sizing(self, setup: Setup, place: Place, devices: tuple[Watched, ...]) -> Sizing | str:
        """Gives the reason where there can be no dot."""
        if not devices:
            return _why_no_device(place)
        served = self._served_model(setup, place)
        if isinstance(served, str):
            return served
        key = id(served), setup, devices
        if not self._sized or self._sized[0] != key:
            try:
                self._sized = key, Sizing(served, setup, devices, self._settings, self._config)
            except Failure as reason:
                self._sized = key, str(reason)
        sizing, held = self._sized[1], place.found.gpu_memory_bytes if place.found else 0
        if isinstance(sizing, str) or not setup.may_spill or sizing.share_on_cpu:
            return sizing
        if 0 < held < _RESIDENT * sizing.weight_bytes:
            return (
                f"The watched GPUs hold only {text.memory(held)} of its {text.memory(sizing.weight_bytes)} of weights. "
                "The rest are on the CPU, or on another GPU."
            )
        return sizing

    def _describe(self, place: Place, t: float) -> tuple[list[ev.Event], Sizing | None]:
        setup, found = self._setup or Setup(), place.found
        devices = devices_of(place, setup, self._settings) if place.engine else ()
        sizing = self._sizing(setup, place, devices) if self._setup else ""
        notes = [*setup.notes, *([_SPECULATES] if self._speculates else [])]
        if setup.guesses_context and "context" not in self._settings:
            notes.append("It does not report its contexts, so they are estimated from the tokens seen.")
        if found and self._url and not found.url:
            notes.insert(0, f"It is taken to be PID {found.pid}, whose own port cannot be seen.")
        if devices and not found:
            notes.insert(0, f"It is taken to run on the {'devices' if devices[1:] else 'only device'} watched here.")
        server = ev.Server(
            self.server,
            place.engine,
            self._url,
            _shown(setup.name, _LONGEST_NAME) if setup.name else None,
            tuple(device.dev for device, _ in devices),
            tuple(sorted({each.pid for each in found.places})) if found else (),
            setup.no_count or (_shown(sizing, _LONGEST_SENTENCE) if isinstance(sizing, str) else ""),
            gpu_count=len(devices),
            in_turn=setup.in_turn,
            pipelined=setup.stages * setup.replicas > 1,
            share_on_cpu=setup.share_on_cpu if devices and devices[0][0].kind == "gpu" else 0,
            slots=setup.slots and setup.slots * setup.replicas,
            t=0,
        )
        if isinstance(sizing, Sizing):
            notes += sizing.notes
            server = structs.replace(
                server,
                ceiling_per_user=sizing.ceiling_per_user,
                gpu_count=sizing.gpu_count,
                layers=sizing.layers,
                layers_on_cpu=sizing.layers_on_cpu,
                share_on_cpu=sizing.share_on_cpu,
                cache_can_halve=sizing.cache_bytes >= 2,
            )
        server = structs.replace(server, notes=tuple(notes))
        events: list[ev.Event] = [] if server == self._announced else [structs.replace(server, t=t)]
        self._announced = server
        return events, sizing if isinstance(sizing, Sizing) else None

    def described(self, place: Place) -> list[ev.Event]:
        return self._describe(place, ev.now())[0]

    def silent(self, place: Place, reason: str, asleep: bool = False) -> list[ev.Event]:
        self._before = None
        place = place._replace(engine=place.engine or (self._announced.engine if self._announced else None))
        return [*self.described(place), ev.ServerSilent(self.server, reason, asleep, t=ev.now())]

    def _mean_context(self, before: Reading, reading: Reading, moved: Counters) -> float:
        """A context that is not reported stays as it last was, or else counts as the tokens of this interval."""
        if reported := [each.context for each in (before, reading) if each.context is not None]:
            self._context = fmean(reported)
        if "context" in self._settings and (not reported or reading.setup.guesses_context):
            return float(self._settings["context"])
        seen = ((moved.prompt_tokens or 0) + moved.tokens / 2) / max(1, moved.first_tokens or 0, reading.running or 0)
        return min(_MOST_CONTEXT, seen if self._context is None else self._context)

    def add(self, reading: Reading, place: Place) -> list[ev.Event]:
        before, self._before, self._setup = self._before, reading, reading.setup
        moved, was_open, self._is_open = None, self._is_open, False
        if before and before.counters and reading.counters and before.setup[:2] == reading.setup[:2]:
            moved = _difference(reading.counters, before.counters)
        if moved and before and (reading.t <= before.t or moved.tokens > _MOST_TOKENS_PER_S * (reading.t - before.t)):
            moved = None
        self._speculates |= bool(moved and moved.drafted)
        events, sizing = self._describe(place, reading.t)
        sample = ev.ServerSample(
            self.server,
            running=reading.running,
            waiting=reading.waiting,
            cache_share=reading.cache_share and min(1, reading.cache_share),
            t=reading.t,
        )
        if not moved or not before:
            return [*events, sample]
        if reading.running and not (moved.tokens or moved.prompt_tokens):
            # vLLM counts a long prompt only at its end, and all that time belongs to it.
            self._before = before._replace(running=reading.running) if was_open else before
            self._is_open = True
            return [*events, sample]
        context = self._mean_context(before, reading, moved)
        if moved.prompt_tokens is None and reading.t - before.t > _LONGEST_DECODE:
            sizing = None  # That time probably went on a prompt, which was not counted.
        sample = structs.replace(
            sample,
            seconds=round(reading.t - before.t, 4),
            tokens=moved.tokens,
            prompt_tokens=moved.prompt_tokens,
            cached_tokens=moved.cached_tokens,
            steps=moved.steps,
            sequences=moved.sequences,
            first_tokens=moved.first_tokens or 0,
            first_token_seconds=moved.first_token_seconds or 0,
            rested=any(each.running == 0 and not each.waiting for each in (before, reading)),
            work=sizing.work(moved, context, reading.cache_share) if sizing else None,
        )
        return [*events, sample]
