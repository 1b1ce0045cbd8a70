"""Who is on the GPUs: a row for each job, and under it a row for each of its ranks."""

import functools
from collections.abc import Callable, Sequence

from rooftop.common import text
from rooftop.state.devices import DeviceState
from rooftop.state.jobs import Job, jobs_on
from rooftop.state.store import Store
from rooftop.tui.drawing.canvas import Box, Canvas, Span, cell_width
from rooftop.tui.model.process_list import ProcessRow, gpus_of, slurm_job_or_container, with_ranks
from rooftop.tui.model.targets import Target
from rooftop.tui.panels.columns import ESSENTIAL, OPTIONAL, USEFUL, Column, Placed, Width, draw_heading, draw_row, place
from rooftop.tui.panels.layout import Context, Panel, Priority, Rows

_FRAME_AND_HEADINGS = 3  # rows
_CLOCK_STEP = 3  # seconds, as between two readings of the processes


def clock_for_running_times(store: Store) -> int:
    return int(store.now // _CLOCK_STEP * _CLOCK_STEP)


def running_time(job: Job, now: float) -> str:
    return text.ABSENT if job.process.started is None else text.age(now - job.process.started)


def _pid(row: ProcessRow, width: int) -> str | list[Span]:
    if not row.job.ranks:
        return str(row.job.process.pid)
    return [(f"{'▸' if row.folded else '▾'} {len(row.job.ranks)} ranks".rjust(width), "key")]


def _command(row: ProcessRow, _: int) -> list[Span]:
    job, process = row.job, row.job.process
    if row.rank_of:
        words = [] if process.rank is None else [f"rank {process.rank}"]
        if job.command != row.rank_of.command or not words:
            words.append(job.command)
        return [("└ " if row.is_last_rank else "├ ", "border"), (": ".join(words), "muted")]
    if process.ours:
        return [("rooftop's worker", "good")]
    remarks = ", ".join(filter(None, ["graphics" if process.graphics else "", process.note]))
    remarks = f" ({remarks})" if remarks and job.command else remarks
    return [(job.name, "strong"), (job.command.removeprefix(job.name), ""), (remarks, "muted")]


def _text_column(
    heading: str, rows: Sequence[ProcessRow], words: Callable[[Job], str | None], least: int, need: int = ESSENTIAL
) -> Column[ProcessRow]:
    """As wide as its longest entry, where there is room. A rank has its job's entry, dimmed."""
    longest = min(24, max([len(heading), *(cell_width(words(row.job) or "") for row in rows)]))
    width = Width(min(least, longest), need, longest)
    return Column(heading, width, lambda row, _: [(words(row.job) or "", "muted" if row.rank_of else "")], True)


def _columns(rows: Sequence[ProcessRow], now: float) -> list[Column[ProcessRow]]:
    pid_width = max([3, *(len(f"▾ {len(job.ranks)} ranks" if job.ranks else str(job.process.pid)) for job, *_ in rows)])
    columns: list[Column[ProcessRow]] = [
        _text_column("GPU", rows, gpus_of, 12),
        Column("PID", Width(pid_width), _pid),
        _text_column("user", rows, lambda job: job.process.user or "?", 8),
        Column("GPU %", Width(5, USEFUL), lambda row, _: text.whole(row.job.gpu_pct)),
        Column("mem busy %", Width(10, OPTIONAL), lambda row, _: text.whole(row.job.memory_busy_pct)),
        Column("GPU GiB", Width(7), lambda row, _: text.gibibytes(row.job.gpu_memory_bytes)),
        Column("CPU %", Width(5, USEFUL), lambda row, _: text.whole(row.job.cpu_pct)),
        Column("RAM GiB", Width(7, USEFUL), lambda row, _: text.gibibytes(row.job.host_memory_bytes)),
        Column("time", Width(6, USEFUL), lambda row, _: running_time(row.job, now)),
    ]
    if any(slurm_job_or_container(row.job) for row in rows):
        columns.append(_text_column("runs in", rows, slurm_job_or_container, 14, USEFUL))
    return [*columns, Column("command", Width(16, wanted=36, most=1000), _command, is_text=True)]


def place_columns(inside: Box, rows: Sequence[ProcessRow], now: float) -> list[Placed[ProcessRow]]:
    return place(_columns(rows, now), inside.x, inside.width)


def why_empty(devices: Sequence[DeviceState]) -> str:
    if all(device.processes is None for device in devices):
        return "n/a: this device gives no process list"
    if any(device.bound not in ("idle", "unknown") for device in devices):
        return "No process is listed, though there is work. In a container, other containers' processes can be hidden."
    return "No process is listed."


def _devices(context: Context) -> list[DeviceState]:
    return context.store.ordered() if context.ui.view.overview else [context.device]


def _rows_within(jobs: Sequence[Job], room: int) -> list[ProcessRow]:
    """Every job, and as many of their ranks as there is room for."""
    rows, spare = [], max(0, room - len(jobs))
    for job in jobs:
        ranks = with_ranks(job, job.ranks)[1 : 1 + spare]
        rows += [ProcessRow(job, folded=not ranks), *ranks]
        spare -= len(ranks)
    return rows


def _rows_with_all_ranks(jobs: Sequence[Job]) -> int:
    return sum(1 + len(job.ranks) for job in jobs)


@functools.lru_cache(maxsize=2)  # the processes are read less often than frames are drawn
def _picture(jobs: tuple[Job, ...], now: int, width: int, height: int, ascii_only: bool) -> Canvas:
    canvas, room = Canvas(width, height, ascii_only), height - _FRAME_AND_HEADINGS
    rows = _rows_within(jobs, room)
    hidden = (len(jobs) if len(jobs) >= room else _rows_with_all_ranks(jobs)) - room
    more = f"press e for {hidden} more" if hidden > 0 else ""
    inside = canvas.frame(canvas.box, [("Processes", "strong")], right=more)
    columns = place_columns(inside, rows[:room], now)
    for column in columns:
        draw_heading(canvas, inside.y, column)
    for y, row in enumerate(rows[:room], inside.y + 1):
        draw_row(canvas, y, columns, row)
    return canvas


def _draw(canvas: Canvas, box: Box, context: Context) -> None:
    devices = _devices(context)
    canvas.targets.append((box, Target("processes")))
    if jobs := jobs_on(devices):
        picture = _picture(jobs, clock_for_running_times(context.store), box.width, box.height, canvas.ascii_only)
        canvas.paste(picture, box.x, box.y)
        canvas.has_wide = canvas.has_wide or picture.has_wide
    else:
        canvas.paragraph(canvas.frame(box, [("Processes", "strong")]), why_empty(devices), "muted")


def _rows(context: Context) -> Rows:
    most = max(2, context.height // 4)
    jobs = jobs_on(_devices(context))
    listed = _rows_with_all_ranks(jobs) if _rows_with_all_ranks(jobs) <= most else min(most, len(jobs))
    return Rows(least=_FRAME_AND_HEADINGS + min(1, listed), wanted=_FRAME_AND_HEADINGS + listed)


def _applies(context: Context) -> bool:
    return any(device.processes is not None for device in _devices(context))


PANEL = Panel(_draw, _rows, Priority.EXTRA, _applies)
