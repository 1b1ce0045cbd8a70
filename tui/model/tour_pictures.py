"""The picture of each chapter of the tour. The screen draws it, and the w key saves it."""

import itertools
from collections.abc import Sequence

from rooftop.common.text import flops_unit, number
from rooftop.demo.experiment import Experiment
from rooftop.demo.tour import CHAPTERS, Tour
from rooftop.roofline import share
from rooftop.views import bars
from rooftop.views.bars import UNITS, Bar, BarChart, Charts
from rooftop.views.pictures import Picture, subject_of, unchanged_in
from rooftop.views.scene import Headline, Mark, Scene, mark_of, pinned
from rooftop.views.tried import name_of_setting

LETTERS = "ABCDEF"  # of a chapter's experiments, on its cards and its roofline
_EXPLAINED_AXES = "operations for each byte fetched →", "↑ speed, in TFLOPS"


def _link_of(tour: Tour) -> tuple[str, float | None]:
    return tour.device.link_roof("host" if tour.setup.has_no_peer else "peer")


def ceiling_of(tour: Tour, experiment: Experiment) -> float | None:
    """Returns what the roofline allows, in the experiment's own unit."""
    if experiment.result:
        return bars.ceiling_of(experiment.result, experiment.figure)
    device = tour.device_of(experiment)
    if experiment.figure == "bus_gb_per_s":
        return _link_of(tour)[1]
    if not device or not experiment.plan:
        return None
    cost = experiment.plan.cost
    amounts = {"tflops": cost.flops / 1e12, "memory_gb_per_s": cost.bytes / 1e9, "tokens_per_s": cost.tokens}
    return share(amounts[experiment.figure], device.roof(cost.dtype).step_seconds(cost))


def unit_of(experiment: Experiment, figure: float | None) -> tuple[str, int]:
    """Returns the name of the unit for such a figure, and what to multiply the figure by."""
    return flops_unit(figure) if experiment.figure == "tflops" else (UNITS[experiment.figure], 1)


def _marks(tour: Tour, experiment: Experiment, letter: str) -> list[Mark]:
    device = tour.device_of(experiment)
    if not device or not experiment.plan or experiment.reason or not experiment.plan.cost.flops:
        return []
    cost, work = experiment.plan.cost, experiment.work
    roof = device.roof(cost.dtype)
    if experiment.result:
        label = f"CPU, {name_of_setting(experiment.plan.params, ['size'])}" if experiment.on_cpu else experiment.label
        mark = pinned(label, experiment.result)
        return [mark._replace(roof=roof, letter=letter)] if mark else []
    seconds = roof.step_seconds(cost)
    marks = [Mark("", cost.flops / cost.bytes, cost.flops / seconds / 1e12, "predicted", roof)] if seconds else []
    if work and (live := mark_of(experiment.label + (", shared" if work.shared else ""), work.live, "counted", roof)):
        marks.append(live)
    return marks


def _headline(experiments: Sequence[Experiment]) -> Headline | None:
    """It gives the latest figure. One measured on the CPU, beside a GPU, is only for comparison."""
    for experiment in reversed(experiments):
        if not experiment.on_cpu and (rate := experiment.rate):
            unit, scale = unit_of(experiment, rate)
            return Headline(number(rate * scale), unit, experiment.label)
    return None


def _scene(tour: Tour, lettered: Sequence[tuple[Experiment, str]], with_trail: bool) -> Scene:
    marks = [_marks(tour, experiment, letter) for experiment, letter in lettered]
    reached = [next((mark.place for mark in each if mark.kind != "predicted"), None) for each in marks]
    trail = tuple(
        (start, end)
        for (experiment, _), (start, end) in zip(lettered[1:], itertools.pairwise(reached), strict=True)
        if with_trail and experiment.follows and start and end
    )
    roof = tour.device.roof(tour.setup.target.usual_dtype)
    fitted = not any(each.on_cpu for each, _ in lettered)  # A CPU's dot is so low that the slope would be cut off.
    return Scene(roof, tuple(itertools.chain(*marks)), trail=trail, fitted=fitted)


def _shown_at_end(tour: Tour) -> list[tuple[Experiment, str]]:
    return [
        (experiments[index], str(place))
        for place, (chapter, experiments) in enumerate(zip(CHAPTERS, tour.experiments, strict=True))
        for index in chapter.shown_at_end
        if experiments[index].result
    ]


def _rate_chart(tour: Tour, title: str, experiments: Sequence[Experiment]) -> BarChart:
    figure = experiments[0].figure
    ink: bars.Ink = "interconnect" if figure == "bus_gb_per_s" else "compute" if figure == "tflops" else "memory"
    drawn = [
        bars.rate_bar(each.label, each.result, figure)
        if each.result
        else Bar(each.label, each.rate, ceiling_of(tour, each), ink)
        for each in experiments
    ]
    return bars.rate_chart(title, figure, drawn)


def _model_of(experiment: Experiment) -> str:
    """This titles a chart of rates."""
    return name_of_setting(dict(experiment.given), ["model"]) or "Speed"


def _against_both_roofs(tour: Tour, experiments: Sequence[Experiment]) -> Charts:
    """Work that fills one bar and leaves the other empty is plainly bound by the first."""
    roof = tour.device.roof(tour.setup.target.usual_dtype)
    traffic, arithmetic = [], []
    for each in experiments:
        result = each.so_far
        traffic.append(Bar(each.label, result.memory_gb_per_s if result else None, roof.memory_gb_per_s, "memory"))
        arithmetic.append(Bar(each.label, result.tflops if result else None, roof.tflops, "compute"))
    return (
        bars.rate_chart("Memory", "memory_gb_per_s", traffic),
        bars.rate_chart("Arithmetic", "tflops", arithmetic)._replace(ceiling_name="peak"),
        _rate_chart(tour, _model_of(experiments[-1]), experiments[-1:]),
    )


def _charts(tour: Tour) -> Charts:
    form, experiments = CHAPTERS[tour.place].form, tour.experiments[tour.place]
    if form == "link":
        link, _ = _link_of(tour)
        chart = _rate_chart(tour, f"Bandwidth over {link}", experiments)
        memory = Bar("memory's roof", tour.device.roof("").memory_gb_per_s, None, "memory")
        return (chart._replace(bars=(*chart.bars, memory)),)
    if form == "both_roofs":
        return _against_both_roofs(tour, experiments)
    if form == "power":
        beside = bars.power_charts([(each.label, each.so_far) for each in experiments])
        on_gpu = not tour.setup.target.is_cpu  # A GPU has these readings, so their charts stand ready for them.
        shown = (chart for chart in beside if on_gpu or any(bar.value for bar in chart.bars))
        return _rate_chart(tour, "Speed", experiments), *shown
    # Each model has its own chart, since only its own bars can be compared.
    by_model = itertools.groupby(experiments, key=_model_of)
    return tuple(_rate_chart(tour, model, list(group)) for model, group in by_model)


def tour_content(tour: Tour) -> Scene | Charts:
    if tour.at_end:
        return _scene(tour, _shown_at_end(tour), with_trail=False)
    chapter, experiments = CHAPTERS[tour.place], tour.experiments[tour.place]
    if chapter.form != "roofline":
        return _charts(tour)
    if own := chapter.scene(tour.setup):
        return own
    scene = _scene(tour, list(zip(experiments, LETTERS, strict=False)), with_trail=True)
    if tour.place == 0:  # It shows nothing that has not been explained yet.
        marks = tuple(mark for mark in scene.marks if mark.kind != "predicted")
        scene = scene._replace(marks=marks, axis_names=_EXPLAINED_AXES, fitted=False)
    return scene._replace(headline=_headline(experiments))


def tour_picture(tour: Tour) -> Picture | None:
    """A chapter's title is its claim, so it heads the picture only where the claim held."""
    content = tour_content(tour)
    shown = [each for each, _ in _shown_at_end(tour)] if tour.at_end else tour.experiments[tour.place]
    if not shown and not tour.at_end:
        return Picture(CHAPTERS[tour.place].title, "The figures are from NVIDIA's datasheets.", content)
    plans = [each.plan for each in shown if each.plan and each.rate and not each.on_cpu]
    if not plans:
        return None
    subject = subject_of([(plan.workload, plan.params) for plan in plans], [tour.device.info.name])
    settings = unchanged_in([plan.params for plan in plans]) if len({plan.workload for plan in plans}) == 1 else ""
    if not isinstance(content, Scene) and (done := [each for each in shown if each.result]):
        settings = f"{settings} {bars.ceilings_explained([each.measured for each in done], done[0].figure)}".lstrip()
    if tour.at_end:
        return Picture("All of the tour on one roofline", f"{subject}.", content)
    outcome = tour.outcome(tour.place)
    if outcome and outcome.held:
        return Picture(CHAPTERS[tour.place].title, f"{subject}. {settings}".strip(), content)
    return Picture(subject, f"{settings} {outcome.caveat if outcome else ''}".strip(), content)
