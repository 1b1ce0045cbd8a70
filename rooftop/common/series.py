"""A reading over any length of time, in bounded memory."""

_MOST_POINTS = 300


class Series:
    """Means over spans of time. The spans double in length whenever there are too many."""

    def __init__(self) -> None:
        self.span = 0.5
        self._sums: dict[int, tuple[float, int]] = {}

    def _add_to_span(self, place: int, total: float, count: int) -> None:
        old_total, old_count = self._sums.get(place, (0, 0))
        self._sums[place] = old_total + total, old_count + count

    def add(self, seconds: float, value: float) -> None:
        self._add_to_span(int(seconds / self.span), value, 1)
        if len(self._sums) > _MOST_POINTS:
            finer = self._sums
            self._sums = {}
            self.span *= 2
            for place, (total, count) in finer.items():
                self._add_to_span(place // 2, total, count)

    @property
    def points(self) -> list[tuple[float, float]]:
        return [(place * self.span, total / count) for place, (total, count) in sorted(self._sums.items())]
