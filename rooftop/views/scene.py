"""What is on a roofline, apart from how it is drawn: in a terminal, or as a picture."""

import itertools
import math
from collections.abc import Iterable
from typing import Literal, NamedTuple

from rooftop.common.text import flops, flops_label, number, percent
from rooftop.roofline import Point, Roof
from rooftop.views.results import DeviceResult

HEADROOM = 0.3  # powers of ten over the highest roof
_MARGIN = 0.4  # powers of ten around the dots, where the axes are fitted to them
_TAIL = 5  # times fewer FLOPs at its end

Kind = Literal["counted", "estimated", "pinned", "predicted", "straggler", "visited", "operator"]


class Place(NamedTuple):
    intensity: float
    tflops: float


class Mark(NamedTuple):
    label: str
    intensity: float
    tflops: float
    kind: Kind
    roof: Roof  # its own, so that it is never shown above another's
    letter: str = ""  # in a terminal it stands for the dot, where dots crowd too closely for their labels
    share: float | None = None  # an operator's share of the time, from 0 to 1, which sets its size
    host: str = ""  # whose GPU the letter numbers, where several hosts are watched
    at_most: bool = False  # the work may lie anywhere on the line of the same bandwidth, down and to the left

    @property
    def place(self) -> Place:
        return Place(self.intensity, self.tflops)

    def share_of_roof(self) -> str:
        """In words; empty if its roof is unknown."""
        if not (roof := self.roof.attainable(self.intensity)):
            return ""
        hedge = "about " if self.kind == "estimated" else ""
        if self.at_most and self.roof.side(self.intensity) == "compute":  # under the slope, the share is bandwidth's
            hedge = "at most "
        return f"{hedge}{percent(self.tflops / roof)} of the roof"

    @property
    def tail(self) -> Place:
        """An upper bound has a tail, which points to where fewer FLOPs on the same bytes would put it."""
        return Place(self.intensity / _TAIL, self.tflops / _TAIL)

    @property
    def name(self) -> str:
        """This is the label without its aside in brackets."""
        return self.label.partition(" (")[0]

    @property
    def caption(self) -> str:
        """The caption is the label, with the TFLOPS of an upper bound that has no other."""
        if self.at_most and not self.label and not self.letter:
            return f"at most {flops(self.tflops)}"
        return self.label


class Ceiling(NamedTuple):
    """A further roof: another dtype's or device's, a measured one, or that at the present clock."""

    label: str
    tflops: float | None
    memory_gb_per_s: float | None = None


class Axes(NamedTuple):
    """Powers of ten."""

    left: float
    right: float
    bottom: float
    top: float


class Headline(NamedTuple):
    """A rate to show in large digits."""

    number: str
    unit: str
    subject: str = ""  # whose rate it is, if that is not plain


class Scene(NamedTuple):
    roof: Roof
    marks: tuple[Mark, ...] = ()
    ceilings: tuple[Ceiling, ...] = ()
    trail: tuple[tuple[Place, Place], ...] = ()  # lines, each from one setting of a knob to the next
    gliding: Place | None = None  # where the large dot is, on its way to its mark
    note: str = ""  # where the dots come from, if they are not counted
    headline: Headline | None = None
    axis_names: tuple[str, str] = ("FLOP/byte", "TFLOPS")
    fitted: bool = False  # Its dots are known, so the axes need leave no room for others.

    @property
    def large_mark(self) -> Mark | None:
        """The one live dot. Counted work comes before an estimate of it, and among many live dots none is large."""
        for kind in ("counted", "estimated"):
            if live := [mark for mark in self.marks if mark.kind == kind]:
                return live[0] if len(live) == 1 and not live[0].letter else None
        return None

    def numbered_operators(self) -> list[Mark]:
        """They crowd too closely for their names. The longest is number 1, unless they come with numbers."""
        operators = sorted(
            (mark for mark in self.marks if mark.kind == "operator"), key=lambda each: -(each.share or 0)
        )
        return [mark._replace(letter=mark.letter or str(rank)) for rank, mark in enumerate(operators, 1)]

    def all_ceilings(self) -> tuple[Ceiling, ...]:
        found = {ceiling.label or str(ceiling): ceiling for ceiling in self.ceilings}
        for mark in self.marks:
            roof = mark.roof
            if roof.tflops and not math.isclose(roof.tflops, self.roof.tflops or 0, rel_tol=0.02):
                same_memory = math.isclose(roof.memory_gb_per_s or 0, self.roof.memory_gb_per_s or 0, rel_tol=0.3)
                label = f"{roof.dtype} {flops_label(roof.tflops)}"
                if not same_memory:  # It is another device's, and must not pass for this one's in that dtype.
                    label = f"{mark.name.partition(',')[0] or mark.letter}: {label}".removeprefix(": ")
                found.setdefault(label, Ceiling(label, roof.tflops, None if same_memory else roof.memory_gb_per_s))
        return tuple(found.values())

    def _fitted_axes(self, top: float) -> Axes:
        """The ridge stays in view, with some of the roof on either side, so that the picture is still a roofline."""
        assert self.roof.tflops and self.roof.ridge
        places = [place for mark in self.marks for place in (mark.place, mark.tail if mark.at_most else mark.place)]
        across = [self.roof.ridge / 4, self.roof.ridge * 4, *(place.intensity for place in places)]
        up = [self.roof.tflops / 4, *(place.tflops for place in places)]
        up += [ceiling.tflops for ceiling in self.all_ceilings() if ceiling.tflops]
        left, right, bottom = (math.log10(each) for each in (min(across), max(across), min(up)))
        # They move in steps, so that a live dot's jitter seldom moves them.
        left, bottom = (math.floor(5 * (each - _MARGIN) + 0.5) / 5 for each in (left, bottom))
        return Axes(left, right + _MARGIN, bottom, top)

    def axes(self) -> Axes:
        """They come from the roofs and from what is counted, which does not jitter, and so they hold still."""
        assert self.roof.tflops and self.roof.memory_gb_per_s and self.roof.ridge
        steady = [mark for mark in self.marks if mark.kind in ("counted", "pinned", "predicted", "visited", "operator")]
        ceilings = self.all_ceilings()
        top = math.log10(max([self.roof.tflops, *(ceiling.tflops or 0 for ceiling in ceilings)])) + HEADROOM
        if self.fitted and self.marks:
            return self._fitted_axes(top)
        lowest = [
            0.4 * self.roof.memory_gb_per_s / 1000,
            *(0.5 * ceiling.tflops for ceiling in ceilings if ceiling.tflops),
            *(
                0.4 * min(each.roof.tflops or 1e9, each.intensity * (each.roof.memory_gb_per_s or 1e9) / 1000)
                for each in steady
            ),
        ]
        bottom = max(top - 7, min(top - 2, math.floor(2 * math.log10(max(1e-9, min(lowest)))) / 2))
        left = -1.0
        for mark in steady:  # in whole powers of ten, which a live dot seldom crosses
            if mark.tflops < 10**bottom:
                bottom = max(top - 7, math.floor(math.log10(mark.tflops)))
            left = max(-3, min(left, math.floor(math.log10(mark.intensity))))
        bottom = min(bottom, math.floor(math.log10(self.roof.tflops)) - 1)
        right = max([self.roof.ridge * 20, 1000, *(mark.intensity * 1.5 for mark in steady)])
        return Axes(left, min(7, math.ceil(2 * math.log10(right)) / 2 + 0.1), bottom, top)


def mark_of(label: str, point: Point | None, kind: Kind, roof: Roof) -> Mark | None:
    """Work with no FLOPs, or on a link, has no place on a roofline."""
    if point and point.tflops and point.intensity:
        return Mark(label, point.intensity, point.tflops, kind, roof, at_most=point.at_most)
    return None


def pinned(label: str, result: DeviceResult) -> Mark | None:
    point = Point(result.tflops, result.memory_gb_per_s, result.roof.dtype, counted=True)
    if result.shared:
        label = f"{label}, shared"
    # A dot's height gives only TFLOPS, and of two models the lower dot can be the faster one.
    rate = f"{number(result.tokens_per_s)} tokens/s" if result.tokens_per_s else flops(result.tflops)
    aside = f"MFU {percent(result.mfu)}" if result.mfu else rate
    return mark_of(f"{label} ({aside})", point, "pinned", result.roof.as_roof())


def scene_of(marks: Iterable[Mark | None]) -> Scene | None:
    """Under the highest of the marks' roofs."""
    placed = tuple(mark for mark in marks if mark and mark.roof.ridge)
    return Scene(max((mark.roof for mark in placed), key=lambda roof: roof.tflops or 0), placed) if placed else None


def joined(marks: Iterable[Mark]) -> tuple[tuple[Place, Place], ...]:
    """A trail through the marks, in their order."""
    return tuple(itertools.pairwise(mark.place for mark in marks))


def tick(exponent: int) -> str:
    if exponent < -3 or exponent > 5:
        return f"1e{exponent}"
    return f"{10**exponent // 1000:,}k" if exponent >= 3 else f"{10.0**exponent:g}"
