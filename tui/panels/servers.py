"""LLM servers: a row for each, and the figures of one beside the roofline."""

from collections.abc import Callable

from rooftop.common import text
from rooftop.common.text import ABSENT, number, percent, whole
from rooftop.roofline import share
from rooftop.state.servers import ServerState
from rooftop.tui.drawing.canvas import Box, Canvas, Span, cell_width
from rooftop.tui.panels.columns import IMPORTANT, OPTIONAL, USEFUL, Column, Width, draw_heading, draw_row, place
from rooftop.tui.panels.layout import Context
from rooftop.tui.panels.table import BOUND_STYLES
from rooftop.views.servers import figures
from rooftop.views.snapshot import ServerSnapshot

_LABEL_WIDTH = 10


def _where(server: ServerSnapshot, with_host: bool) -> str:
    return f"{server.host if with_host else ''} {text.ranges(server.gpus) or '-'}".lstrip()


def _state(server: ServerSnapshot) -> list[Span]:
    if server.bound != "unknown":
        return [(server.bound.replace("interconnect", "link"), BOUND_STYLES.get(server.bound, "muted"))]
    return [("no rate" if server.tokens_per_s is None else "busy", "muted")]


def draw_rows(canvas: Canvas, box: Box, context: Context) -> None:
    store = context.store
    chosen = context.device.servers[:1]
    ordered = sorted(store.servers.values(), key=lambda each: (each.info.host, each.info.devs))
    page = box.height - 1
    first = max(0, ordered.index(chosen[0]) + 1 - page) if chosen else 0
    rows = [figures(store, each) for each in ordered[first : first + page]]

    def words(heading: str, read: Callable[[ServerSnapshot], str], least: int, style: str) -> Column[ServerSnapshot]:
        wanted = max(len(heading), *(cell_width(read(each)) for each in rows))
        return Column(heading, Width(min(least, wanted), wanted=wanted), lambda each, _: [(read(each), style)], True)

    columns: list[Column[ServerSnapshot]] = [
        words("GPU", lambda each: _where(each, len(store.hosts) > 1), 8, "strong"),
        words("server", lambda each: each.engine or each.url or "", 6, ""),
        words("model", lambda each: each.model or ABSENT, 12, "strong"),
        Column("tokens/s", Width(8), lambda each, _: number(each.tokens_per_s)),
        Column("ceiling", Width(7, IMPORTANT), lambda each, _: number(each.ceiling_tokens_per_s)),
        Column("batch", Width(5, IMPORTANT), lambda each, _: whole(each.batch)),
        Column("waiting", Width(7, USEFUL), lambda each, _: whole(each.waiting)),
        Column("KV cache", Width(8, OPTIONAL), lambda each, _: percent(each.cache_share)),
        Column("J/token", Width(7, OPTIONAL), lambda each, _: number(each.joules_per_token)),
        Column("state", Width(8), lambda each, _: _state(each), True),
    ]
    placed = place(columns, box.x + 1, box.width - 2)
    for column in placed:
        draw_heading(canvas, box.y, column)
    for y, row in enumerate(rows, box.y + 1):
        draw_row(canvas, y, placed, row)


def _pair(first: str, unit: str, second: str, other_unit: str) -> list[Span]:
    """Leaves out a figure that is not known."""
    spans = [(first, "strong"), (f" {unit}", "muted")] if first != ABSENT else []
    if second != ABSENT:
        spans += [(", " if spans else "", "muted"), (second, "strong"), (f" {other_unit}", "muted")]
    return spans or [(ABSENT, "muted")]


def card_rows(found: ServerSnapshot) -> list[tuple[str, list[Span]]]:
    """Lists a label and its figures for each row, the most wanted first."""
    reached = share(found.tokens_per_s or None, found.ceiling_tokens_per_s)
    ceiling = _pair(number(found.ceiling_tokens_per_s), "total" if reached else "per user", percent(reached), "reached")
    if reached:
        ceiling[1] = ("", "")
    waited = found.seconds_to_first_token
    return [
        ("tokens/s", _pair(number(found.tokens_per_s), "total", number(found.tokens_per_s_per_user), "each")),
        ("ceiling", ceiling),
        ("typical", _pair(number(found.typical_tokens_per_s), "total", ABSENT, "")),
        ("prefill", _pair(number(found.prompt_tokens_per_s), "tokens/s", ABSENT, "")),
        ("requests", _pair(whole(found.running), "run", whole(found.waiting), "wait")),
        ("KV cache", _pair(percent(found.cache_share), "used", percent(found.prefix_hit_share), "hits")),
        ("1st token", _pair(text.duration(waited) if waited else ABSENT, "", ABSENT, "")),
        ("energy", _pair(number(found.joules_per_token), "J/token", ABSENT, "")),
    ]


def draw_card(canvas: Canvas, box: Box, context: Context, server: ServerState) -> Box:
    """Returns the room that is left under it. Where rows are short, those without a figure go first."""
    found = figures(context.store, server)
    rows = card_rows(found)
    while len(rows) > box.height - 2 and (empty := [row for row in rows[1:] if row[1][0][0] == ABSENT]):
        rows.remove(empty[-1])
    card, rest = box.cut_top(len(rows) + 2 if box.height >= len(rows) + 6 else box.height)
    inside = canvas.frame(card, [(found.model or server.title, "strong")], right=server.title if found.model else "")
    for y, (label, spans) in enumerate(rows[: inside.height], inside.y):
        canvas.put(inside.x, y, label, "muted", inside.width)
        canvas.spans(inside.x + _LABEL_WIDTH, y, spans, inside.width - _LABEL_WIDTH)
    return rest
