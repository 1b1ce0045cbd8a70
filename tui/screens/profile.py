"""A profile: what to do first, where the time goes, the operators, and the job's output."""

from rooftop.common import text
from rooftop.state.profile import JobProfile
from rooftop.state.store import Store
from rooftop.tui.drawing.canvas import Box, Canvas, Span, wrap
from rooftop.tui.model.glide import Glide
from rooftop.tui.model.profile import ProfileUi
from rooftop.tui.panels.history import clock_chart, draw_framed_chart, draw_history, power_chart
from rooftop.tui.panels.operators import draw_chosen, draw_operators, draw_time_bar
from rooftop.tui.panels.roofline import draw_roofline
from rooftop.tui.panels.steps import draw_lines, draw_step_chart, draw_step_line
from rooftop.views.profile import cells
from rooftop.views.profile.baseline import baseline_sentences
from rooftop.views.profile.report import Profile
from rooftop.views.profile.steps import set_apart_sentence

_SIDE_BY_SIDE = 170  # columns, from which the table lies beside the roofline
_MOST_RANKS = 8


def _where(store: Store, job: JobProfile, state: ProfileUi, profile: Profile) -> str:
    parts = [(profile.device.name or "").removeprefix("NVIDIA ")]
    if profile.rank is not None:
        parts.append(f"rank {profile.rank} of {max(job.world, len(profile.ranks))}")
    if job.started.saved:
        parts.append(cells.duration(profile.seconds))
    elif job.ended and job.started.attached:
        parts.append("no longer sampled")
    elif job.ended:
        parts.append("left running" if job.ended.status is None else f"ended, status {job.ended.status}")
    else:
        parts.append(text.clock(store.now - job.started.t))
    return " · ".join(filter(None, parts))


def draw_profile_header(canvas: Canvas, box: Box, store: Store, state: ProfileUi, badge: str) -> None:
    if not (box.height and store.job and state.profile):
        return
    right: list[Span] = [(f"{_where(store, store.job, state, state.profile)} ", "muted")]
    if badge:
        right = [(f" {badge} ", "alarm"), (" ", ""), *right]
    x = max(box.width // 3, box.width - sum(len(words) for words, _ in right))
    canvas.put(box.x, box.y, " rooftop ", "brand")
    canvas.put(box.x + 10, box.y, state.profile.title, "strong", x - 12)
    canvas.spans(x, box.y, right, box.width - x)


def _advice_rows(profile: Profile, width: int, with_summary: bool) -> list[Span]:
    rows: list[Span] = []

    def add(sentence: str, style: str) -> None:
        lines = wrap(sentence, width - 2)
        rows.extend((f"{'  ' if at else '∙ '}{line}", style) for at, line in enumerate(lines))

    if len(profile.ranks) > 1 and profile.windows:
        shown = sorted(profile.ranks, key=lambda rank: rank.rank != profile.rank)[:_MOST_RANKS]
        rows.append((f"{'rank':>6}{'work':>7}{'collectives':>13}{'idle':>7}", "muted"))
        for rank in sorted(shown, key=lambda rank: rank.rank):
            work, collectives, idle = cells.rank_cells(rank)
            style = "warn" if rank.rank == profile.slowest_rank else ""
            rows.append(
                (f"{'▸' if rank.rank == profile.rank else '':2}{rank.rank:4}{work:>7}{collectives:>13}{idle:>7}", style)
            )
    for sentence in baseline_sentences(profile.baseline)[0 if with_summary else 1 :] if profile.baseline else ():
        add(sentence, "")
    for sentence in (profile.summary, *profile.advice) if with_summary else profile.advice:
        add(sentence, "")
    remarks = [set_apart_sentence(profile.step)] if profile.step else []
    if profile.windows or profile.tflops is not None:
        remarks.append(cells.totals_line(profile))
    for sentence in (*remarks, *profile.notes):
        add(sentence, "muted")
    return rows


def _draw_advice(canvas: Canvas, box: Box, profile: Profile, scroll: int | None = None) -> int:
    """Returns how many rows it can scroll. With no `scroll`, it lies under the summary, and is cut to fit."""
    rows = _advice_rows(profile, box.width - 4, with_summary=scroll is not None)
    limit = max(0, len(rows) - (box.height - 2))
    more = "press e for all" if limit and scroll is None else ""
    inside = canvas.frame(box, [("Findings", "strong")], right=more)
    for y, (line, style) in enumerate(rows[min(scroll or 0, limit) :][: inside.height], inside.y):
        canvas.put(inside.x, y, line, style, inside.width)
    return limit


def _draw_output(canvas: Canvas, box: Box, state: ProfileUi, scroll: int = 0) -> int:
    """Returns how many rows it can scroll."""
    inside = canvas.frame(box, [("Output", "strong")], right="o closes" if state.pane == "output" else "o enlarges")
    limit = max(0, len(state.output) - inside.height)
    for y, line in enumerate(state.output[limit - min(scroll, limit) :][: inside.height], inside.y):
        canvas.put(inside.x, y, line, "", inside.width)
    return limit


def _has_charts(state: ProfileUi) -> bool:
    return len(state.step_seconds) > 1 or bool(state.device and state.device.history)


def _draw_charts(canvas: Canvas, box: Box, store: Store, state: ProfileUi) -> None:
    """The step's time comes first, and then as many of the card's readings as fit."""
    device, has_steps = state.device, len(state.step_seconds) > 1
    on_card = device and device.history and (device.info.kind != "cpu" or not has_steps)
    charts = [power_chart(device), clock_chart(device)] if device and on_card else []
    count = min(has_steps + len(charts), max(2, box.width // 18))
    places = list(box.columns(count) if box.width >= 36 or count == 1 else box.cut_top(box.height // 2))
    if has_steps:
        draw_step_chart(canvas, places.pop(0), state.step_seconds)
    for place, chart in zip(places, charts, strict=False):
        assert device
        draw_framed_chart(canvas, place, device, chart, store.state(device) == "ok")


def _draw_plot(canvas: Canvas, box: Box, profile: Profile, glide: Glide) -> None:
    scene = cells.scene_of_profile(profile, most_operators=max(3, box.height // 2 - 1))
    if scene:
        draw_roofline(canvas, box, glide.applied_to(scene))


def _draw_side(canvas: Canvas, box: Box, store: Store, state: ProfileUi, profile: Profile) -> None:
    """Draws the charts, the further findings and, in the room that they leave, the lines and the chosen row."""
    if _has_charts(state):
        charts, box = box.cut_top(box.height if box.width < 36 else min(7, box.height // 2))
        _draw_charts(canvas, charts, store, state)
    needed = len(_advice_rows(profile, box.width - 4, with_summary=False)) + 2
    if profile.lines and box.height >= 10:
        box, lines = box.cut_bottom(min(len(profile.lines) + 2, max(5, min(8, box.height - needed))))
        draw_lines(canvas, lines, profile.lines)
    if state.rows and box.height - needed >= 5:
        box, chosen = box.cut_top(needed)
        draw_chosen(canvas, chosen, state.rows[state.cursor_row])
    if box.height:
        _draw_advice(canvas, box, profile)


def _side_width(width: int, state: ProfileUi, has_roof: bool) -> int:
    if not has_roof:
        return width
    if width >= 96:
        return min(56, width * 2 // 5)
    return 19 if width >= 70 and _has_charts(state) else 0


def _draw_without_operators(
    canvas: Canvas, body: Box, store: Store, state: ProfileUi, profile: Profile, glide: Glide
) -> None:
    """The lines lie under the device's readings."""
    if rows := len(_advice_rows(profile, body.width - 4, with_summary=False)):
        body, findings = body.cut_bottom(min(rows + 2, body.height // 3))
        _draw_advice(canvas, findings, profile)
    top, lines = body.cut_bottom(min(len(profile.lines) + 2, body.height // 2) if profile.lines else 0)
    if profile.tflops and top.width >= 96 and top.height >= 10:
        plot, top = top.cut_left(top.width // 2)
        _draw_plot(canvas, plot, profile, glide)
    if len(state.step_seconds) > 1:
        _draw_charts(canvas, top, store, state)
    elif device := state.device:
        fresh = store.state(device) == "ok"
        draw_history(canvas, top, device, profile.device.roof.dtype, fresh, with_rates=profile.tflops is not None)
    if lines.height:
        draw_lines(canvas, lines, profile.lines)


def draw_profile(canvas: Canvas, body: Box, store: Store, state: ProfileUi, glide: Glide) -> int:
    """Returns how many rows it can scroll."""
    profile = state.profile
    if not profile:
        return 0
    if state.pane == "advice":
        return _draw_advice(canvas, body, profile, state.scroll)
    if state.pane == "lines":
        return draw_lines(canvas, body, profile.lines, state.scroll)
    if profile.step:
        body = draw_step_line(canvas, body, profile)
    if profile.baseline:
        change, body = body.cut_top(min(2, len(wrap(profile.baseline.summary, body.width - 2))))
        canvas.paragraph(change.inset(1), profile.baseline.summary, "strong")
    lines = min(len(wrap(profile.summary, body.width - 2)), 2 if profile.windows and body.height < 30 else 3)
    headline, body = body.cut_top(lines)
    canvas.paragraph(headline.inset(1), profile.summary, "strong")
    if profile.windows:
        bar, body = body.cut_top(2)
        draw_time_bar(canvas, bar.inset(1), profile)
    if state.running and (state.pane == "output" or not profile.has_results):
        return _draw_output(canvas, body, state, state.scroll)
    if not profile.has_results:
        return 0
    if any(state.output) and body.height >= 18:
        body, output = body.cut_bottom(max(3, min(8, body.height // 6)))
        _draw_output(canvas, output, state)
    if not profile.windows:
        _draw_without_operators(canvas, body, store, state, profile, glide)
        return 0
    has_roof = profile.device.roof.ridge is not None
    if body.width >= _SIDE_BY_SIDE and has_roof:
        plot, table = body.cut_left(body.width - 100)
        wanted = len(_advice_rows(profile, table.width - 4, with_summary=False)) + 2
        wanted += 7 if _has_charts(state) else 6  # the charts, or the chosen row
        table, side = table.cut_bottom(min(wanted, table.height // 2))
    else:
        tall = body.height >= 14 and not (state.opened and body.height < 24)
        plot, table = body.cut_top(body.height * (3 if has_roof else 2) // 5 if tall else 0)
        plot, side = plot.cut_left(plot.width - _side_width(plot.width, state, has_roof))
    if plot.width and plot.height:
        _draw_plot(canvas, plot, profile, glide)
    if side.width and side.height:
        _draw_side(canvas, side, store, state, profile)
    draw_operators(canvas, table, state, profile)
    return 0
