"""The opening chapter, for someone who has never seen a roofline."""

from collections.abc import Sequence

from rooftop.common.text import number
from rooftop.demo.chapter import Chapter, Outcome, TourSetup
from rooftop.demo.experiment import Experiment


class Opening(Chapter):
    title = "How to read the picture"
    claim = (
        "A chip must fetch numbers from memory before it can calculate with them, and the slower of the two sets "
        "its speed. Here a table of numbers is multiplied by more and more rows of input."
    )

    def experiments(self, setup: TourSetup) -> list[Experiment]:
        plan = setup.plan("matmul", {})
        size = int(plan.params["size"]) if plan else 256
        return [
            Experiment(
                "1 row" if rows == 1 else f"{rows:,} rows",
                "matmul",
                {"size": str(size), "m": str(rows)},
                "tflops",
                follows=rows > 1,
            )
            for rows in (1, 8 if setup.target.is_cpu else 32, size)
        ]

    def outcome(self, setup: TourSetup, done: Sequence[Experiment]) -> Outcome | None:
        if len(done) < 2:
            return None
        first, last = done[0], done[-1]
        words = (
            f"With {first.label} the work was {first.bound}. With {last.label}, each byte served "
            f"{number(last.measured.intensity)} operations: the same chip calculated "
            f"{number(last.value / first.value)}× as fast, and was {last.bound}."
        )
        return Outcome(words, "", None)
