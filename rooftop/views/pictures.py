"""Chooses the picture that shows what a comparison found: a roofline, bars, or bars beside power and clock."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rooftop.common import text
from rooftop.events import Params
from rooftop.views import bars
from rooftop.views.bars import Charts
from rooftop.views.results import RunResult
from rooftop.views.scene import Mark, Place, Scene, pinned, scene_of
from rooftop.views.tried import CUT_SHORT, Comparison, has_order, name_of_setting, places_of, turned_in

_PLAIN = ("kernels", "auto"), ("tp", 1)  # Nobody would take these to be otherwise.
_MOVES = 2  # as a ratio of intensities; dots that move less would crowd one place on a roofline


class Picture(NamedTuple):
    title: str
    subtitle: str
    content: Scene | Charts


def subject_of(works: Sequence[tuple[str, Mapping[str, int | str]]], device_names: Sequence[str]) -> str:
    """Takes workloads with their parameters, and returns words such as "Decode of llama-3-8b on the H100"."""
    models = dict.fromkeys(name_of_setting(dict(params), ["model"]) for _, params in works if "model" in params)
    plain = list(dict.fromkeys(name for name, params in works if "model" not in params))
    parts = [text.joined_with_and(plain)] if plain else []
    if models:
        names = text.joined_with_and(list(dict.fromkeys(name for name, params in works if "model" in params)))
        parts.append(
            f"{names} of {text.joined_with_and(list(models)) if len(models) <= 3 else f'{len(models)} models'}"
        )
    words = ", and ".join(parts) + ("," if parts[1:] else "") or "work"
    devices = [name.removeprefix("NVIDIA ") for name in dict.fromkeys(device_names)]
    return f"{words[0].upper()}{words[1:]} on the {text.joined_with_and(devices)}"


def unchanged_in(params: Sequence[Params]) -> str:
    """Names the settings that all have, but for those that the title gives or that only repeat the size."""
    first, *others = params
    same = [name for name, value in first.items() if all(each.get(name) == value for each in others)]
    repeats = [name for name in ("m", "n", "k") if first.get(name) == first.get("size")]
    repeats += ["dtype"] if "weights" in same and first["weights"] == "full" else []
    shown = (name for name in same if name not in ("model", "prompt", *repeats) and (name, first[name]) not in _PLAIN)
    words = name_of_setting(first, shown)
    return f"With {words}." if words else ""


def _label(keys: Sequence[str], run: RunResult) -> str:
    """Where there is one key, the title names it, so a word needs no more."""
    label = name_of_setting(run.params, keys) or run.workload
    if len(keys) == 1 and isinstance(run.params.get(keys[0]), str):
        label = label.removeprefix(f"{keys[0]} ")
    return label if run.status == "done" else f"{label}, {'cut short' if run.reason == CUT_SHORT else run.status}"


def _lines(keys: tuple[str, ...], marked: list[tuple[RunResult, Mark]]) -> Iterator[tuple[Place, Place]]:
    """Joins each setting to the next larger value of one number, where all else is the same."""
    for key in keys:
        numbered = [(run.params, mark) for run, mark in marked if isinstance(run.params.get(key), int)]
        numbered.sort(key=lambda each: ([str(each[0].get(name)) for name in keys if name != key], each[0][key]))
        for (one, start), (other, end) in itertools.pairwise(numbered):
            if one[key] != other[key] and has_order(one, other, keys):
                yield start.place, end.place


def _roofline(compared: Sequence[Comparison]) -> Scene | None:
    marks: list[Mark] = []
    lines: list[tuple[Place, Place]] = []
    for comparison, place in zip(compared, places_of(compared), strict=True):
        workload, marked = comparison.measured[0].workload, []
        # Its dots must be told from those of the same workload in other comparisons too.
        keys = turned_in([one for each in compared for one in each.settings if one.result.workload == workload])
        for run in comparison.measured:
            names = [
                place,
                workload if compared[1:] and keys else "",
                _label(keys if compared[1:] else comparison.keys, run),
            ]
            if mark := pinned(", ".join(filter(None, names)), run.results[0]):
                marked.append((run, mark))
        marks += [mark for _, mark in marked]
        lines += _lines(comparison.keys, marked)
    scene = scene_of(marks)
    return scene._replace(trail=tuple(lines), fitted=True) if scene else None


def _moves_along_the_roofline(comparison: Comparison) -> bool:
    """A word such as int4 changes the intensity too, but there the question is which is faster."""
    runs = comparison.measured
    intensities = [run.results[0].intensity or 0 for run in runs]
    if not all(intensities):
        return False
    turns_a_number = any(isinstance(run.params.get(key), int) for run in runs for key in comparison.keys)
    return len(runs) == 1 or (turns_a_number and max(intensities) >= _MOVES * min(intensities))


def _charts(comparison: Comparison) -> tuple[Charts, list[str]]:
    """Returns the charts, and sentences on them. Settings that have no order of their own go by their ceilings."""
    figure = bars.main_figure([run.results[0] for run in comparison.measured])

    def order(run: RunResult) -> tuple[float, ...]:
        numbers = (value for key in comparison.keys if isinstance(value := run.params.get(key), int))
        return *numbers, bars.ceiling_of(run.results[0], figure) or 0, getattr(run.results[0], figure) or 0

    labelled = [(_label(comparison.keys, run), run.results[0]) for run in sorted(comparison.measured, key=order)]
    results = [result for _, result in labelled]
    title = f"Over {results[0].link.name}" if results[0].link else "Speed"
    rates = bars.rate_chart(title, figure, [bars.rate_bar(label, result, figure) for label, result in labelled])
    sentences = [bars.ceilings_explained(results, figure)]
    # The same products can differ in speed only through the clock.
    amounts = {(each.flops_per_step, each.bytes_per_step, each.roof.dtype) for each in results}
    if figure != "tflops" or len(amounts) > 1:
        return (rates,), sentences
    beside = (chart for chart in bars.power_charts(labelled) if any(bar.value for bar in chart.bars))
    return (rates, *beside), sentences


def picture_of(comparisons: Sequence[Comparison]) -> Picture | None:
    """Several workloads share one roofline. Returns None if nothing was measured."""
    compared = [each for each in comparisons if each.measured]
    if not compared:
        return None
    content: Scene | Charts | None = None
    remarks: list[str] = []
    if compared[1:] or _moves_along_the_roofline(compared[0]):
        content = _roofline(compared)
    if content:
        compared = [each for each in compared if any(run.results[0].intensity for run in each.measured)]
    else:
        compared = [max(compared, key=lambda each: len(each.measured))]
        content, remarks = _charts(compared[0])
    runs = [run for each in compared for run in each.measured]
    title = subject_of([(run.workload, run.params) for run in runs], [run.results[0].name for run in runs])
    if len(compared) == 1:
        title += f", by {text.joined_with_and(compared[0].keys)}" if compared[0].keys else ""
        remarks.insert(0, unchanged_in([run.params for run in runs]))
    if (count := max(len(run.results) for run in runs)) > 1:
        remarks.append(f"This shows only {runs[0].results[0].title}, the first of {count}.")
    empty = ((each.keys, one.result) for each in compared for one in each.settings if not one.result.results)
    if missing := [name_of_setting(run.params, keys) or "a run" for keys, run in empty]:
        remarks.append(f"There is no result for {text.first_few(missing)}.")
    return Picture(title, " ".join(filter(None, remarks)), content)
