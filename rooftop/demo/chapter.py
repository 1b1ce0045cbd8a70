"""What a chapter is made of."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import msgspec

from rooftop.common.errors import Failure
from rooftop.config import Config
from rooftop.demo.experiment import Experiment
from rooftop.events import Plan
from rooftop.models.files import downloaded_models
from rooftop.session import placement
from rooftop.state.devices import DeviceState
from rooftop.views.scene import Scene
from rooftop.workloads.registry import WORKLOADS
from rooftop.workloads.runtime.spec import Target

# Against the tour's own model. A far smaller one is not held back by memory, and a larger one is slow to load.
_LEAST_REAL_SIZE, _MOST_REAL_SIZE = 1 / 8, 2
UNFAIR = "Not a fair test."
SAME = 0.03  # A smaller difference between two short runs is noise.


class Reference(NamedTuple):
    """A figure that was not measured here. `source` says what it is."""

    label: str
    figure: str
    source: str


class Outcome(NamedTuple):
    text: str
    summary: str  # for the last screen
    held: bool | None  # whether the measurements bear the claim out; None if they do not test it
    caveat: str = ""  # It stands in place of a verdict.


@dataclass(frozen=True)
class TourSetup:
    """This holds all that decides which experiments a tour has, so that a recording's can be planned again."""

    target: Target
    config: Config
    real_model: str | None = None  # It has weights, and so writes text.

    @classmethod
    def on(cls, device: DeviceState, peers: int, free_bytes: float | None, config: Config) -> "TourSetup":
        """The chapters' words rest on the stock defaults, so the user's own are left out."""
        return cls(placement.target_of([device], [free_bytes], peers), msgspec.structs.replace(config, workloads={}))

    @property
    def has_no_peer(self) -> bool:
        return not self.target.is_cpu and self.target.count == 1

    def plan(self, workload: str, given: dict[str, str]) -> Plan | None:
        try:
            return WORKLOADS[workload].plan(given, self.target, self.config)
        except Failure:
            return None

    @property
    def model(self) -> dict[str, str]:
        """One model serves all chapters, with room left for its cache."""
        plan = self.plan("decode", {"batch": "64", "context": "256", "weights": "full"})
        return {"model": str(plan.params["model"]), "weights": "full"} if plan else {}

    def downloaded_model(self) -> str | None:
        """Returns the one whose size is nearest to that of the tour's own model."""
        if not (usual := self.plan("decode", self.model)):
            return None
        plans = {model: self.plan("decode", {"model": model}) for model in downloaded_models()}
        sizes = {model: plan.cost.weight_bytes / usual.cost.weight_bytes for model, plan in plans.items() if plan}
        suitable = [model for model, size in sizes.items() if _LEAST_REAL_SIZE <= size <= _MOST_REAL_SIZE]
        return min(suitable, key=lambda model: abs(math.log(sizes[model])), default=None)

    def most(self, key: str, wanted: int, given: dict[str, str]) -> int:
        """Halves `wanted` until decode fits."""
        while wanted > 1 and not self.plan("decode", given | {key: str(wanted)}):
            wanted //= 2
        return wanted


def no_gains(done: Sequence[Experiment]) -> list[str]:
    """Returns a clause for each run that should have been faster than the one before it, and was not."""
    pairs = itertools.pairwise(done)
    return [f"{b.label} ran no faster than {a.label}" for a, b in pairs if b.value <= (1 + SAME) * a.value]


class Chapter:
    title: ClassVar[str]
    claim: ClassVar[str]
    form: ClassVar[Literal["roofline", "bars", "both_roofs", "power", "link"]] = (
        "roofline"  # of the picture that shows the claim
    )
    compares_runs: ClassVar[bool] = True  # Otherwise it holds each run against its own roof.
    needs_every_run: ClassVar[bool] = False  # Its claim has parts, which different runs test.
    shown_at_end: ClassVar[tuple[int, ...]] = ()  # the experiments whose dots go on the last screen

    def claim_on(self, setup: TourSetup) -> str:
        return self.claim

    def experiments(self, setup: TourSetup) -> list[Experiment]:
        return []

    def references(self, setup: TourSetup) -> list[Reference]:
        return []

    def scene(self, setup: TourSetup) -> Scene | None:
        """Returns a picture of its own, in place of the device's roofline."""
        return None

    def outcome(self, setup: TourSetup, done: Sequence[Experiment]) -> Outcome | None:
        """`done` holds the experiments that gave a result. Returns None if they are too few."""
        raise NotImplementedError
