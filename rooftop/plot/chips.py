"""Several chips' roofs in one picture, each with a prediction's place under it."""

from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from rooftop.common.text import clean, number
from rooftop.plot import figures
from rooftop.plot.figures import COLOURS, MUTED


class Chip(NamedTuple):
    name: str
    dtype: str
    tflops: float
    memory_gb_per_s: float
    intensity: float  # of the predicted work
    predicted_tflops: float
    label: str

    @property
    def ridge(self) -> float:
        return self.tflops * 1000 / self.memory_gb_per_s


def chips_figure(chips: list[Chip], title: str, settings: str) -> Figure:
    figure, axes = figures.slide(title, f"{settings}. Crosses are predicted ceilings.")
    axes.set_position((0.085, 0.11, 0.58, 0.75))  # the legend stands beside it
    marked = [chip for chip in chips if chip.intensity]  # a copy does no arithmetic, and has no place here
    left = min([0.5, *(chip.intensity / 3 for chip in marked)])
    right = max(max(10 * chip.ridge, 3 * chip.intensity) for chip in chips)
    lowest = min(left * chip.memory_gb_per_s / 1000 for chip in chips)
    axes.set(xscale="log", yscale="log", xlim=(left, right))
    axes.set_ylim(
        min([lowest, *(chip.predicted_tflops / 2 for chip in marked)]), 2 * max(chip.tflops for chip in chips)
    )
    axes.set_xlabel("Arithmetic intensity (FLOP per byte moved)", color=MUTED)
    axes.set_ylabel("TFLOPS for each chip", color=MUTED)
    figures.tidy(axes)

    for chip, colour in zip(sorted(chips, key=lambda chip: -chip.predicted_tflops), COLOURS, strict=False):
        outline = [(left, left * chip.memory_gb_per_s / 1000), (chip.ridge, chip.tflops), (right, chip.tflops)]
        roof = f"{number(chip.tflops)} TFLOPS {chip.dtype}, {number(chip.memory_gb_per_s)} GB/s"
        legend = "\n".join([clean(chip.name), roof, chip.label])
        axes.plot(*zip(*outline, strict=True), color=colour, linewidth=2.4, label=legend)
        if chip.intensity:
            axes.plot(chip.intensity, chip.predicted_tflops, "P", mfc=colour, mec="white", markersize=14, zorder=5)
    longest = max(len(chip.name) for chip in chips)
    size = min(12, 80 / len(chips), 420 / longest)
    axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1.02), fontsize=size, frameon=False, labelspacing=1)
    return figure


def save_chips(chips: list[Chip], title: str, settings: str, path: Path) -> None:
    figures.save(chips_figure(chips, title, settings), path)
