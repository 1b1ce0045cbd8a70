"""The guided tour: a claim, what is predicted and measured, the picture that shows it, and the verdict."""

from typing import NamedTuple

from rooftop.common import text
from rooftop.common.text import number, whole
from rooftop.demo.chapter import UNFAIR, Outcome
from rooftop.demo.experiment import Experiment
from rooftop.demo.recorded import NOT_RECORDED
from rooftop.demo.tour import CHAPTERS, Tour
from rooftop.models.finding import short_name
from rooftop.tui.drawing.canvas import Box, Canvas, Span, wrap
from rooftop.tui.model.glide import Glide
from rooftop.tui.model.tour_pictures import LETTERS, ceiling_of, tour_content, unit_of
from rooftop.tui.panels import bars
from rooftop.tui.panels.bar_charts import draw_charts
from rooftop.tui.panels.generated import draw_generated
from rooftop.tui.panels.history import draw_history
from rooftop.tui.panels.roofline import draw_roofline
from rooftop.views.results import DeviceResult
from rooftop.views.scene import Scene

_LEADS = {True: ("As claimed.", "good"), False: ("Not as claimed.", "warn"), None: ("", "")}
_OFFER = "This is your CPU. For an H100's tour, press h or run rooftop demo --recorded."
_SIGNS = {"!": "not as claimed", "?": "not a fair test"}
_VERDICT_ROWS = 3
_LEAST_TEXT_WIDTH = 34
_EXPLANATION = (  # a lead, its style, the rest of its sentence, and more for a tall screen
    ("↑ Up is speed:", "strong", "operations done each second.", "Each tick is ten times the last."),
    ("→ Right is reuse:", "strong", "operations for each byte fetched.", ""),
    ("Under the slope,", "memory_bold", "the chip waits for memory.", "More reuse is more speed."),
    ("Under the flat roof,", "compute_bold", "arithmetic is the limit.", "More reuse gains nothing."),
    ("A dot", "dot", "is a program, as measured.", "The gap above it is speed left unused."),
)


class Card(NamedTuple):
    head: list[Span]
    figures: list[Span]
    detail: str


def _now(tour: Tour, experiment: Experiment) -> float | str:
    """Returns its figure, or in words why there is none."""
    if rate := experiment.rate:
        return rate
    if experiment.is_over:
        return NOT_RECORDED if experiment.reason == NOT_RECORDED else "not run"
    return "starting" if tour.running is experiment else "…"


def _card(tour: Tour, experiment: Experiment, letter: str, width: int) -> Card:
    now, ceiling = _now(tour, experiment), ceiling_of(tour, experiment)
    unit, scale = unit_of(experiment, ceiling if isinstance(now, str) else now)
    if experiment.result:
        glyph = letter, "brand"
    elif tour.running is experiment:
        glyph = "●", "dot"
    else:
        glyph = "+", "muted"
    figures = [(now, "muted") if isinstance(now, str) else (f"{number(now * scale)} {unit}", "dot")]
    if ceiling:
        aside = f"{'  ceiling' if isinstance(now, str) else ' of'} {number(ceiling * scale)}"
        figures.append((aside, "muted"))
    result, params = experiment.result, experiment.plan.params if experiment.plan else {}
    details = [short_name(str(params["model"]))] if "model" in params else []
    if result and result.power_w:
        details += [f"{whole(result.power_w)} W", f"{whole(result.sm_clock_mhz)} MHz"]
    while len(details) > 1 and len(", ".join(details)) > width:
        details.pop()
    reason = "" if now == NOT_RECORDED else experiment.reason
    return Card([glyph, (f" {experiment.label}", "strong")], figures, reason or ", ".join(details))


def _draw_cards(tour: Tour, canvas: Canvas, box: Box) -> None:
    experiments = tour.experiments[tour.place]
    source = "From the recording" if tour.is_recorded else "Measured here"
    inside = canvas.frame(box, [(source if experiments else "From the catalogue", "strong")])
    cards = [_card(tour, each, letter, inside.width - 2) for each, letter in zip(experiments, LETTERS, strict=False)]
    references = CHAPTERS[tour.place].references(tour.setup)
    cards += [Card([("○ ", "muted"), (each.label, "")], [(each.figure, "")], each.source) for each in references]
    spare = inside.height - 2 * len(cards) - len(references)  # a source always shows
    detailed = spare >= len(experiments)
    gap = 1 if spare >= len(experiments) + len(cards) - 1 else 0
    for place, card in enumerate(cards):
        rows = [card.head, [("  ", ""), *card.figures]]
        is_reference = place >= len(experiments)
        if card.detail and (detailed or is_reference):
            rows.append([("  " + card.detail, "muted")])
        for y, spans in zip(range(inside.y, inside.y + inside.height), rows, strict=False):
            canvas.spans(inside.x, y, spans, inside.width)
        inside = inside.cut_top(len(rows) + gap)[1]


def _draw_explanation(canvas: Canvas, box: Box) -> None:
    inside = canvas.frame(box, [("What it shows", "strong")])
    entries = [(lead, style, f"{lead} {words}", more) for lead, style, words, more in _EXPLANATION]
    whole_rows = sum(len(wrap(f"{words} {more}", inside.width)) + 1 for _, _, words, more in entries) - 1
    is_roomy = whole_rows <= inside.height
    for lead, style, words, more in entries:
        rest = canvas.paragraph(inside, f"{words} {more}" if is_roomy else words)
        if inside.height:
            canvas.put(inside.x, inside.y, lead, style, inside.width)
        inside = rest.cut_top(1)[1] if is_roomy else rest


def _draw_texts(canvas: Canvas, box: Box, writers: list[Experiment]) -> None:
    """They stand side by side, or only the latest does where they would be too narrow."""
    if box.width < _LEAST_TEXT_WIDTH * len(writers):
        writers = [next((each for each in reversed(writers) if each.work), writers[0])]
    for experiment, place in zip(writers, box.columns(len(writers)), strict=True):
        if experiment.plan and experiment.work:
            draw_generated(canvas, place, experiment.work, experiment.label, str(experiment.plan.params["prompt"]))
        else:
            canvas.frame(place, [(experiment.label, "muted")])


def _in_one_line(result: DeviceResult) -> str:
    figures = (
        (result.tflops, text.flops(result.tflops)),
        (result.memory_gb_per_s, f"{number(result.memory_gb_per_s)} GB/s"),
        (result.bus_gb_per_s, f"{number(result.bus_gb_per_s)} GB/s"),
        (result.power_w, f"{whole(result.power_w)} W"),
        (result.sm_clock_mhz, f"{whole(result.sm_clock_mhz)} MHz"),
    )
    return " · ".join(words for value, words in figures if value)


def _draw_strip(tour: Tour, canvas: Canvas, box: Box) -> None:
    """It follows a run, and then holds that run's means, since the device is idle while they are discussed."""
    latest = next((each for each in reversed(tour.experiments[tour.place]) if each.rate and not each.on_cpu), None)
    is_fresh = tour.store.state(tour.device) == "ok"
    if box.height == 1:
        if latest and (result := latest.so_far):
            spans = [(f"{latest.label}: ", "key"), (_in_one_line(result), "muted")]
            canvas.spans(box.x + 1, box.y, spans, box.width - 2)
    elif latest and latest.seen and latest.plan:
        is_fresh = is_fresh or latest.is_over or tour.is_recorded
        draw_history(canvas, box, latest.seen, latest.plan.cost.dtype, is_fresh, latest.label)
    elif not tour.is_recorded:
        draw_history(canvas, box, tour.device, tour.setup.target.usual_dtype, is_fresh)


def _verdict(tour: Tour, outcome: Outcome | None) -> tuple[Span, Span]:
    """Returns its lead and its words, each with a style."""
    if outcome:
        return (outcome.caveat, "warn") if outcome.caveat else _LEADS[outcome.held], (outcome.text, "")
    if not (running := tour.running):
        return ("", ""), ("", "")
    doing = "playing the recording" if tour.is_recorded else "measuring"
    if stage := running.work.stage if running.work else None:
        doing = f"{stage.text} {text.percent(stage.share) if stage.share else ''}"
    return ("", ""), (f"{running.label}: {doing}", "muted")


def _draw_picture(tour: Tour, glide: Glide, canvas: Canvas, box: Box) -> None:
    content = tour_content(tour)
    if isinstance(content, Scene):
        # The cards give the rates, so the dots need only their names.
        content = content._replace(marks=tuple(mark._replace(label=mark.name) for mark in content.marks))
        has_legend = tour.place and tour.experiments[tour.place] and box.width > 60
        legend = "+ ceiling  A measured" if has_legend else ""
        draw_roofline(canvas, box, glide.applied_to(content), "The roof appears once it has been measured.", legend)
    else:
        draw_charts(canvas, box, content, "…" if tour.running else text.ABSENT)


def _draw_chapter(tour: Tour, glide: Glide, canvas: Canvas, body: Box) -> None:
    chapter, experiments = CHAPTERS[tour.place], tour.experiments[tour.place]
    writers = [each for each in experiments if each.plan and each.plan.checkpoint]
    is_opening, gap = tour.place == 0, 1 if body.height > 26 else 0
    claim = body.inset(1)._replace(width=min(100, body.width - 2))
    rest = canvas.paragraph(claim, chapter.claim_on(tour.setup))
    if is_opening and tour.offers_recording:
        rest = canvas.paragraph(rest, _OFFER, "key")
    body = body.cut_top(claim.height - rest.height + gap)[1]
    is_tall = body.height >= 30
    if is_opening or not experiments:
        rows_below = 0
    elif writers:  # On a short screen their text goes under the picture.
        rows_below = 9 if is_tall else 0
    else:
        rows_below = 7 if is_tall else 1
    body, below = body.cut_bottom(rows_below)
    (lead, lead_style), (words, style) = _verdict(tour, tour.outcome(tour.place))
    verdict = f"{lead} {words}".strip()
    stage, place = body.cut_bottom(max(_VERDICT_ROWS, len(wrap(verdict, body.width - 2))))
    canvas.paragraph(place.inset(1), verdict, style)
    canvas.put(place.x + 1, place.y, lead, lead_style, place.width - 2)
    # Bars carry their own names and figures, so on a narrow screen they need cards only for what else there is to say.
    has_more = chapter.references(tour.setup) or any(each.reason for each in experiments)
    needs_cards = chapter.form == "roofline" or stage.width >= 110 or has_more
    cards, picture = stage.cut_left(0 if not needs_cards else 32 if stage.width < 110 else 38)
    if writers and not is_tall:
        picture, below = picture.cut_bottom(4)
    if is_opening:
        explanation, cards = cards.cut_bottom(8 if cards.height >= 28 else 0)
        _draw_explanation(canvas, explanation)
    _draw_cards(tour, canvas, cards)
    _draw_picture(tour, glide, canvas, picture)
    if writers:
        _draw_texts(canvas, below, writers)
    elif below.height:
        _draw_strip(tour, canvas, below)


def _sign(outcome: Outcome | None) -> str:
    if outcome and outcome.caveat == UNFAIR:
        return "?"
    return "!" if outcome and outcome.held is False else ""


def _draw_summary(tour: Tour, canvas: Canvas, body: Box) -> None:
    picture, gists = body.cut_bottom(6 if body.height > 26 else 5)
    if isinstance(scene := tour_content(tour), Scene):
        draw_roofline(canvas, picture, scene, "Nothing was measured. Press Home to begin.")
    for place in range(1, len(CHAPTERS)):
        side, row = divmod(place - 1, 5)
        column, outcome = gists.inset(1).columns(2)[side], tour.outcome(place)
        spans = [
            (f"{place:2}", "key"),
            (f"{_sign(outcome):2}", "warn"),
            (outcome.summary, "") if outcome else ("skipped", "muted"),
        ]
        if row < column.height:
            canvas.spans(column.x - 1, column.y + row, spans, column.width)


def draw_tour(canvas: Canvas, tour: Tour, glide: Glide, keys: list[tuple[str, str]]) -> None:
    top, body = canvas.box.cut_top(1)
    body, foot = body.cut_bottom(1)
    if body.height > 28:
        body = body.cut_top(1)[1]
    title, body = body.cut_top(1)
    if tour.at_end:
        where, heading = "tour, summary", "All of it on one roofline"
        signs = {_sign(tour.outcome(place)) for place in range(1, len(CHAPTERS))}
        aside = "  ".join(f"{sign} {words}" for sign, words in _SIGNS.items() if sign in signs)
        _draw_summary(tour, canvas, body)
    else:
        where, heading = "tour", CHAPTERS[tour.place].title
        if tour.place:
            where, heading = f"tour {tour.place} of {len(CHAPTERS) - 1}", f"{tour.place}. {heading}"
        aside = ""
        _draw_chapter(tour, glide, canvas, body)
    states = ("RECORDING", tour.is_recorded), ("AUTO", tour.auto and not tour.at_end)
    badge = ", ".join(word for word, is_so in states if is_so)
    bars.draw_header(canvas, top, tour.store, tour.device, where, badge, with_load=not tour.is_recorded)
    canvas.put(title.x + title.width - len(aside) - 1, title.y, aside, "warn")
    canvas.put(title.x + 1, title.y, heading, "key", title.width - 2)
    bars.draw_keys(canvas, foot, keys)
