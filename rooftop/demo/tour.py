"""The chapters in their order, the way through them, and the verdict on each."""

from rooftop.common.text import percent
from rooftop.demo import memory_wall, other_walls
from rooftop.demo.chapter import UNFAIR, Chapter, Outcome, TourSetup
from rooftop.demo.experiment import Experiment
from rooftop.demo.opening import Opening
from rooftop.events import CPU
from rooftop.state.devices import DeviceState
from rooftop.state.store import Store

CHAPTERS: tuple[Chapter, ...] = (
    Opening(),  # It has no number, so that a chapter's place is its number.
    memory_wall.BigMatmul(),
    memory_wall.MatrixVector(),
    memory_wall.Batching(),
    memory_wall.LongContext(),
    memory_wall.FewerBytes(),
    memory_wall.PrefillAndTraining(),
    other_walls.Precision(),
    other_walls.PowerWall(),
    other_walls.InterconnectWall(),
    other_walls.OverTime(),
)
_READING_SECONDS = 7  # for the outcome, when it plays by itself
_LEAST_SECONDS = 15  # for a whole chapter
_BUSY = 0.2  # of a run's time; with less lost than this, a claim that fails has failed by itself


def _disturbance(chapter: Chapter, outcome: Outcome, done: list[Experiment]) -> str | None:
    """Returns a sentence on what spoiled the test.

    A run that reached its roof on a busy machine still did so. But a ratio of two runs can be wrong either way.
    """
    if any(each.measured.shared for each in done):
        return "Another program was using the GPU."
    # Small messages wait for the host by their nature, and the CPU beside a GPU is no part of the claim.
    judged = [each for each in done if not each.on_cpu and not each.measured.link]
    worst = max(judged, key=lambda each: each.waiting_share, default=None)
    is_in_doubt = outcome.held is False or chapter.compares_runs
    if not is_in_doubt or not worst or worst.waiting_share < _BUSY:
        return None
    lost = percent(worst.waiting_share)
    if worst.measured.kind == "cpu":
        return f"The machine was busy: other programs took {lost} of the CPU's time."
    return f"The host was busy or slow, and kept the GPU waiting {lost} of the time."


class Tour:
    is_recorded = False

    def __init__(self, store: Store, device: DeviceState, setup: TourSetup, auto: bool) -> None:
        self.store, self.device, self.setup, self.auto = store, device, setup, auto
        self.experiments = [chapter.experiments(setup) for chapter in CHAPTERS]
        self.place = 0
        self.running: Experiment | None = None
        self._entered: float | None = None  # when this chapter was first shown
        self._last_running = 0.0

    @property
    def at_end(self) -> bool:
        return self.place == len(CHAPTERS)

    @property
    def offers_recording(self) -> bool:
        return self.setup.target.is_cpu and not self.is_recorded

    def dev_of(self, experiment: Experiment) -> str:
        return CPU if experiment.on_cpu else self.device.info.dev

    def device_of(self, experiment: Experiment) -> DeviceState | None:
        return self.store.devices.get(("", self.dev_of(experiment)))

    def outcome(self, place: int) -> Outcome | None:
        """Returns None until every experiment of the chapter is over."""
        experiments = self.experiments[place]
        if not all(experiment.is_over for experiment in experiments):
            return None
        done = [experiment for experiment in experiments if experiment.result]
        outcome = CHAPTERS[place].outcome(self.setup, done) if done or not experiments else None
        if not outcome:
            return self._not_measured([each.reason for each in experiments if each.reason])
        if outcome.held and CHAPTERS[place].needs_every_run and any(each.reason for each in experiments):
            outcome = Outcome(outcome.text, outcome.summary, None, "Only a part was tested.")
        if disturbance := _disturbance(CHAPTERS[place], outcome, done):
            return Outcome(f"{disturbance} {outcome.text}", outcome.summary, None, UNFAIR)
        return outcome

    def _not_measured(self, reasons: list[str]) -> Outcome:
        return Outcome(reasons[0] if reasons else "", "not measured here", None, "Not measured here.")

    def go(self, place: int) -> None:
        if place != self.place and 0 <= place <= len(CHAPTERS):
            self.place, self._entered = place, None
            self._enter()

    def tick(self, now: float) -> None:
        """Call it before each frame. It turns the pages while the tour plays by itself."""
        if self._entered is None:
            self._entered = self._last_running = now
        if self.running:
            self._last_running = now
        elif self.auto and now - self._last_running > _READING_SECONDS and now - self._entered > _LEAST_SECONDS:
            self.go(self.place + 1)

    def _enter(self) -> None:
        """Leaves whatever was running, and begins what the present chapter has yet to show."""
        raise NotImplementedError

    def again(self) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Ends any load."""
