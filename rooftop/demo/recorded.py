"""The tour as a recording holds it. Its chapters are planned again, and each experiment is given its recorded run."""

import bisect
import dataclasses
from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from rooftop import events as ev
from rooftop.config import Config
from rooftop.demo.chapter import Outcome, TourSetup
from rooftop.demo.experiment import Experiment
from rooftop.demo.tour import Tour
from rooftop.logs.base import Log
from rooftop.logs.recording import Recording
from rooftop.session import placement
from rooftop.state.store import Store

H100 = Path(__file__).with_name("h100.jsonl.gz")
NOT_RECORDED = "not recorded"
_SEARCHED = 5000  # events, for the start of a tour; reading more would delay the first frame of every long replay
_LONGEST_WAIT = 0.6  # seconds between two frames of a run, so that nobody sits through the loading of a model
_BORROWED = "The recording lacks the opening, so these two runs are those of chapters 2 and 1."


class _Frame(NamedTuple):
    seconds: float  # from the start of the run
    experiment: Experiment  # as it then stood


def _looks_like_opening(event: ev.Event) -> bool:
    plan = event.plan if isinstance(event, ev.RunStarted) else None
    return bool(plan and plan.workload == "matmul" and plan.given.keys() == {"size", "m"} and plan.given["m"] == "1")


def _unannounced_start(store: Store, first: ev.RunStarted, recording: Recording) -> ev.TourBegan | None:
    """The first release did not record that a tour began, so this works out what it knew then."""
    device, host = store.devices.get(("", first.devs[0])) if first.devs else None, store.hosts.get("")
    if not device or not host:
        return None
    free = placement.free_bytes(device)
    if device.info.kind == "cpu" and host.sample and host.sample.memory_total_bytes:
        free = placement.HOST_SHARE * (host.sample.memory_total_bytes - (host.sample.memory_used_bytes or 0))
    runs = [event for event in recording.events() if isinstance(event, ev.RunStarted)]
    model = next((run.plan.given.get("model") for run in runs if run.plan and run.plan.checkpoint), None)
    peers = sum(each.info.kind == device.info.kind and not each.info.parent for each in store.devices.values())
    return ev.TourBegan(device.info.dev, max(1, peers), free, model, t=first.t)


class RecordedTour(Tour):
    """It has a store of its own, which stands at the end of the tour, so it can be shown over any session."""

    is_recorded = True

    def __init__(self, store: Store, began: ev.TourBegan, config: Config, events: Iterable[ev.Event]) -> None:
        device = store.devices["", began.dev]
        setup = TourSetup.on(device, began.peers, began.free_bytes, config)
        super().__init__(store, device, dataclasses.replace(setup, real_model=began.real_model), auto=False)
        self.speed = 1.0
        self.run_count = 0  # also those that were left unfinished
        self._films: dict[tuple[int, int], list[_Frame]] = {}  # by chapter and experiment
        self._planned = self.experiments
        self._read(events)
        self._finished = [
            [
                film[-1].experiment
                if (film := self._films.get((place, at)))
                else dataclasses.replace(experiment, reason=NOT_RECORDED)
                for at, experiment in enumerate(experiments)
            ]
            for place, experiments in enumerate(self.experiments)
        ]
        self._played: set[int] = set()
        self._playing_since: float | None = None
        self._borrows_opening = False
        self._borrow_opening()
        self._enter()

    def _match(self, started: ev.RunStarted, last: tuple[int, int]) -> tuple[int, int] | None:
        """Two chapters have a run in common. It is the next one of the present chapter, or else opens the other."""
        found = [
            (place, at)
            for place, experiments in enumerate(self._planned)
            for at, each in enumerate(experiments)
            if started.plan
            and (started.workload, started.plan.given, started.seconds) == (each.workload, each.given, each.seconds)
            and self.dev_of(each) in started.devs
            and not started.host
        ]
        return min(found, key=lambda each: (each != (last[0], last[1] + 1), each[1]), default=None)

    def _read(self, events: Iterable[ev.Event]) -> None:
        store, key = self.store, (0, -1)
        experiment: Experiment | None = None
        film: list[_Frame] = []
        latest = 0.0
        for event in events:
            if isinstance(event, ev.TourEnded | ev.Header):  # After a header, it may be another machine's recording.
                return
            store.apply(event)
            if isinstance(event, ev.RunStarted):
                self.run_count += 1
                experiment, film, latest = None, [], event.t
                if found := self._match(event, key):
                    key, experiment = found, self._planned[found[0]][found[1]].copy()
            if not experiment or not (run := store.hosts[""].run):
                continue
            experiment.observe(store, run, event)
            if run.ended is event:
                if not run.ended.stopped:  # Or the presenter moved on, and the tour did not count it.
                    experiment.finish(store, run)
                    film.append(_Frame(film[-1].seconds, experiment))
                    self._films[key] = film
                experiment = None
            elif not film or (experiment.rate and experiment.seen is not film[-1].experiment.seen):
                seconds = film[-1].seconds + max(0, min(_LONGEST_WAIT, event.t - latest)) if film else 0
                film.append(_Frame(seconds, experiment.copy()))
                latest = event.t

    def _borrow_opening(self) -> None:
        """A presenter often hurries past the opening. Later chapters have runs that teach the same."""
        thin, large = self._finished[2][0], self._finished[1][0]
        if thin.result and large.result and large.plan and not any(each.result for each in self._finished[0]):
            self._finished[0] = [
                dataclasses.replace(thin, label="1 row", figure="tflops"),
                dataclasses.replace(large, label=f"{large.plan.params['m']:,} rows"),
            ]
            self._borrows_opening = True
            self._played.add(0)

    def bears_out(self, first: ev.Event) -> bool:
        """Says whether there is a tour to show. One that was not announced must open as a tour does, and go on."""
        if isinstance(first, ev.RunStarted):
            return self._match(first, (0, -1)) == (0, 0) and any(place for place, _ in self._films)
        return bool(self._films)

    def outcome(self, place: int) -> Outcome | None:
        outcome = super().outcome(place)
        if outcome and place == 0 and self._borrows_opening:
            return outcome._replace(text=f"{outcome.text} {_BORROWED}")
        return outcome

    def _not_measured(self, reasons: list[str]) -> Outcome:
        if failures := [each for each in reasons if each != NOT_RECORDED]:
            return Outcome(failures[0], "failed when recorded", None, "It failed when it was recorded.")
        return Outcome(
            "To measure it, run rooftop demo.", "not in the recording", None, "This chapter is not in the recording."
        )

    def _enter(self) -> None:
        self.experiments = list(self._finished)
        self.running = self._playing_since = None
        if not self.at_end and self.place not in self._played:
            self._show(0)

    def again(self) -> None:
        if self.place or not self._borrows_opening:
            self._played.discard(self.place)
            self._enter()

    def _show(self, seconds: float) -> None:
        """Sets the present chapter's experiments as they stood so long after its start."""
        shown, self.running = [], None
        for at, finished in enumerate(self._finished[self.place]):
            film = self._films.get((self.place, at), [_Frame(0, finished)])
            reached = bisect.bisect_right(film, seconds, key=lambda frame: frame.seconds)
            shown.append(film[max(0, reached - 1)].experiment)
            if not self.running and not shown[-1].is_over:
                self.running = shown[-1]
            seconds -= film[-1].seconds
        self.experiments[self.place] = shown
        if not self.running:
            self._played.add(self.place)

    def tick(self, now: float) -> None:
        if self.running:
            self._playing_since = now if self._playing_since is None else self._playing_since
            self._show((now - self._playing_since) * self.speed)
        super().tick(now)


def _may_begin_a_tour(event: ev.Event) -> bool:
    return isinstance(event, ev.TourBegan) or _looks_like_opening(event)


def recorded_tour(recording: Log, config: Config) -> RecordedTour | None:
    """Returns its first tour that measured anything, or None."""
    # Decoding alone is quick, and rules out most recordings.
    if not isinstance(recording, Recording) or not any(map(_may_begin_a_tour, islice(recording.events(), _SEARCHED))):
        return None
    store, events = Store(), recording.events()
    for event in islice(events, _SEARCHED):
        began = event if isinstance(event, ev.TourBegan) else None
        if isinstance(event, ev.RunStarted) and _looks_like_opening(event):
            began = _unannounced_start(store, event, recording)
        if not began or ("", began.dev) not in store.devices:
            store.apply(event)
        elif (tour := RecordedTour(store, began, config, chain([event], events))).bears_out(event):
            return tour
    return None
