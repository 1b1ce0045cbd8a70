"""Putting each label in the nearest place where it covers no other label, dot or line."""

import math
from collections.abc import Iterator, Sequence

from matplotlib.axes import Axes
from matplotlib.path import Path
from matplotlib.transforms import Bbox

from rooftop.common.text import clean
from rooftop.plot.figures import MUTED

_POINTS_AN_INCH = 72
_DISTANCES = range(20, 900, 16)  # pixels
# Angles to try, in degrees from the right.
BELOW = -35, -90, 0, -145, 180, 145, 90, 35, -60, -120, -20, -75, -105, 60, 120
ABOVE = 90, 135, 45, 180, -90, -45, -135, 0

Place = tuple[float, float]


class Labeller:
    def __init__(self, axes: Axes) -> None:
        self._axes = axes
        self._dots: list[Bbox] = []
        self._labels: list[Bbox] = []
        self._lines: list[Path] = []

    def avoid_line(self, points: Sequence[Place]) -> None:
        self._lines.append(Path(self._axes.transData.transform(points)))

    def avoid_dot(self, point: Place, diameter: float = 13) -> None:
        """The diameter is in points, as a marker's size is."""
        x, y = self._axes.transData.transform(point)
        radius = diameter / 2 * self._axes.figure.dpi / _POINTS_AN_INCH
        self._dots.append(Bbox.from_bounds(x, y, 0, 0).padded(radius))

    def _is_free(self, box: Bbox) -> bool:
        frame = self._axes.bbox
        return (
            frame.contains(box.x0, box.y0)
            and frame.contains(box.x1, box.y1)
            and not box.count_overlaps([*self._dots, *self._labels])
            and not any(line.intersects_bbox(box, filled=False) for line in self._lines)
        )

    @staticmethod
    def _places(x: float, y: float, size: Bbox, angles: Sequence[int]) -> Iterator[Bbox]:
        for distance in _DISTANCES:
            for angle in map(math.radians, angles):
                across, up = math.cos(angle), math.sin(angle)
                left = x + distance * across + (max(-1, min(1, 2 * across)) - 1) * size.width / 2
                bottom = y + distance * up + (max(-1, min(1, 2 * up)) - 1) * size.height / 2
                yield Bbox.from_bounds(left, bottom, size.width, size.height)

    def put(self, words: str, point: Place, colour: str, angles: Sequence[int] = BELOW, leader: bool = True) -> None:
        """A label with no free place is left out."""
        axes, to_data = self._axes, self._axes.transData.inverted().transform
        label = axes.text(*point, clean(words), color=colour, ha="left", va="bottom", zorder=6)
        x, y = axes.transData.transform(point)
        size = label.get_window_extent()
        # A leader that passes through another dot seems to start there. Crossing a label is the last resort.
        other_dots = [dot.expanded(0.7, 0.7) for dot in self._dots if not dot.contains(x, y)]
        for obstacles in ([*self._labels, *other_dots], self._labels, []) if leader else ([],):
            for box in self._places(x, y, size, angles):
                end = min(max(x, box.x0), box.x1), min(max(y, box.y0), box.y1)
                line = Path([(x, y), end])
                if self._is_free(box.padded(4)) and not any(line.intersects_bbox(each, False) for each in obstacles):
                    label.set_position(tuple(to_data((box.x0, box.y0))))
                    self._labels.append(box)
                    if leader:
                        axes.plot(*zip(point, to_data(end), strict=True), color=MUTED, linewidth=0.7, zorder=3)
                        self._lines.append(line)
                    return
        label.remove()
