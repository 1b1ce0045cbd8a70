import collections
import shlex
from pathlib import Path
from typing import Literal

import click
import msgspec

from rooftop.cli import options, output
from rooftop.cli.comparisons import show_picture, tried_lines
from rooftop.cli.profile_report import profile_lines
from rooftop.cli.watch import on_terminal
from rooftop.common import text
from rooftop.common.errors import Failure, UsageError
from rooftop.common.files import require_distinct
from rooftop.config import Config
from rooftop.demo.recorded import recorded_tour
from rooftop.hardware import throttle
from rooftop.logs.base import Log
from rooftop.logs.opening import open_log
from rooftop.logs.readings import Options
from rooftop.state.metrics import METRICS
from rooftop.state.store import Store
from rooftop.views import summary
from rooftop.views.pictures import Picture, picture_of
from rooftop.views.summary import DeviceSummary, Summary
from rooftop.views.timeline import Timeline
from rooftop.views.tried import Comparison, Tried, comparisons


def _device_lines(device: DeviceSummary, with_host: bool) -> list[str]:
    name = text.device_title(device.kind, device.device)
    facts = [device.name, text.plural(device.samples, "sample")]
    if device.state == "lost":
        facts.append("LOST")
    if device.xids:
        facts.append(text.plural(device.xids, "Xid"))
    rows = [["", "min", "mean", "max", ""]]
    for key, spread in device.readings.items():
        if spread.mean is not None:
            metric = METRICS[key]
            rows.append([f"  {metric.label}", *map(metric.show, (spread.min, spread.mean, spread.max)), metric.unit])
    words = {reason.name: reason.words for reason in throttle.REASONS}
    throttled = ", ".join(f"{words[name]} {seconds:,.1f} s" for name, seconds in device.throttled_seconds.items())
    joules = device.energy_j
    energy = text.ABSENT if joules is None else f"{text.number(joules / 3600)} Wh ({text.whole(joules)} J)"
    return [
        "",
        f"{f'{device.host} {name}' if with_host else name}: {', '.join(facts)}",
        *text.table(rows, "<>>><"),
        f"  Energy {energy}. Throttled: {throttled or ('none seen' if device.has_throttle_readings else text.ABSENT)}.",
    ]


def _summary_lines(path: Path, found: Summary, compared: list[Comparison]) -> list[str]:
    lines = [f"{path.name}: {text.clock(found.seconds)}, {text.plural(len(found.devices), 'device')}"]
    several_hosts = len({device.host for device in found.devices}) > 1
    for device in found.devices:
        lines += _device_lines(device, several_hosts)
    if caveats := summary.caveats(found.devices):
        lines += ["", *caveats]
    lines += tried_lines(compared)
    if found.servers:
        lines.append("")
    for server in found.servers:
        work = f"{text.whole(server.tokens)} tokens in {text.clock(server.busy_seconds)} of work"
        lines.append(f"{server.engine} at {server.url} served {server.model}: {work}.")
    if found.profile:
        lines += ["", *profile_lines(found.profile)]
    if found.has_check:
        lines.append(f"It holds a check. To judge it again: rooftop check --replay {shlex.quote(str(path))}")
    return lines


def _picture_of_tour(log: Log, config: Config, found: Summary) -> Picture | None:
    """Its last screen has chosen the dots that tell its story. It serves only a recording that has no other runs."""
    from rooftop.tui.model.tour_pictures import tour_picture

    if not (tour := recorded_tour(log, config)) or tour.run_count < len(found.runs):
        return None
    tour.go(len(tour.experiments))
    return tour_picture(tour)


def _save_plot(found: Summary, picture: Picture | None, timeline: Timeline, name: str, path: Path) -> None:
    """A profile has its operators and a run has its settings. Any other recording has its readings over time."""
    from rooftop.plot import figures, pictures, timelines
    from rooftop.views.profile.cells import picture_of_profile

    if picture := (found.profile and picture_of_profile(found.profile)) or picture:
        pictures.save_picture(picture, path)
    else:
        devices = collections.Counter(each.name.removeprefix("NVIDIA ") for each in found.devices)
        names = [f"{count}× {device}" if count > 1 else device for device, count in devices.items()]
        title, subtitle = f"{name}: {text.first_few(names)}", " ".join(summary.caveats(found.devices))
        if not (figure := timelines.recording_figure(timeline, title, subtitle, found.seconds)):
            raise Failure(
                f"{path} was not written: {name} holds no run, and too few readings to draw. Record for longer."
            )
        figures.save(figure, path)
    output.say(f"Saved {text.clean(str(path))}")


def _sum_up(
    log: Log, config: Config, printed: Literal["text", "json"] | None, plot: Path | None, ascii_only: bool
) -> None:
    store = Store(config.display.assumed_dtype)
    tried, timeline = Tried(store), Timeline(store)
    found = summary.summarise(log.events(), store, tried, timeline if plot else None)
    found = msgspec.structs.replace(found, skipped_lines=log.skipped, notes=log.notes)
    if printed == "json":
        output.show_json(found)
        if not plot:
            return
    compared = comparisons(tried.finish())
    picture = _picture_of_tour(log, config, found) or picture_of(compared)
    if printed == "text":
        output.show(_summary_lines(log.path, found, compared), ascii_only)
        if picture:
            show_picture(picture, ascii_only or output.wants_ascii())
    if plot:
        _save_plot(found, picture, timeline, log.path.name, plot)


def play(log: Log, config: Config, ascii_only: bool, speed: float = 1, auto: bool = False) -> int:
    """Returns the exit status. `auto` turns a tour's pages."""
    from rooftop.session.replay import ReplaySession
    from rooftop.tui.control import Control
    from rooftop.tui.keys.load import show_recorded_tour
    from rooftop.tui.opening import open_dashboard

    session = ReplaySession(config, log, speed)
    control = Control(session, replay=session)
    if tour := recorded_tour(log, config):
        tour.auto, tour.speed, control.ui.recorded_tour = auto, speed, tour
        show_recorded_tour(control.ui)
    session.open()
    return open_dashboard(control, ascii_only or output.wants_ascii())


@click.command(short_help="Play a recording, or a log of nvidia-smi or dcgmi.")
@click.argument("file", type=options.FILE)
@click.option("--summary", "as_summary", is_flag=True, help="Print each GPU's ranges, and a table of the runs.")
@click.option("--csv", "as_csv", is_flag=True, help="Print every sample as CSV.")
@options.as_json
@click.option("--plot", type=options.FILE, metavar="FILE", help="Save a picture, as .svg or .png.")
@options.force
@click.option("--speed", type=click.FloatRange(0.25, 1024), default=1, help="Playback speed. Default: 1.")
@click.option("--columns", metavar="A,B,...", help="A log's columns, as in --query-gpu. Overrides its header.")
@click.option("-i", "--interval", type=options.SECONDS, help="Time between samples, for a log without timestamps.")
@click.option("--gpu", metavar="NAME", help="The GPU that a log does not name, such as a100.")
@click.option("--gpu-count", type=click.IntRange(1, 256), metavar="N", help="For a log that does not number its GPUs.")
@options.ascii_only
@options.config
def command(
    file: Path,
    as_summary: bool,
    as_csv: bool,
    as_json: bool,
    plot: Path | None,
    force: bool,
    speed: float,
    columns: str | None,
    interval: float | None,
    gpu: str | None,
    gpu_count: int | None,
    ascii_only: bool,
    config: Config,
) -> int:
    """Play FILE in the dashboard, or sum it up.

    FILE is a recording (--record, or rooftop stream), or the output of nvidia-smi (its table, --query-gpu or dmon)
    or of dcgmi dmon. It may be gzipped. Space pauses, the arrows seek, and + and - change the speed.
    A recording of rooftop demo plays as the tour.
    """
    if as_csv and (as_summary or as_json):
        raise UsageError("--csv prints every sample, and --summary or --json sums them up. Give one of them.")
    if plot:
        options.require_plot_path(plot, force)
        require_distinct([file, plot])
    log, status = open_log(file, config, Options(columns, interval, gpu, gpu_count)), 0
    if as_csv:
        output.show_csv(summary.rows(log.events(), Store(config.display.assumed_dtype)))
        if plot:
            _sum_up(log, config, None, plot, ascii_only)
    elif as_summary or as_json or plot or not on_terminal():
        _sum_up(log, config, "json" if as_json else "text", plot, ascii_only)
    else:
        status = play(log, config, ascii_only, speed)
    for remark in log.remarks():
        output.say(f"rooftop: {text.clean(remark)}")
    return status
