import shutil
from pathlib import Path
from typing import NamedTuple

import click

from rooftop.cli import options, output
from rooftop.cli.baseline import read_baseline
from rooftop.cli.profile_job import add_cpu_roofs, end_as_interrupted, run_job, wait_for_job, watch_running
from rooftop.cli.profile_report import profile_lines, profile_rows
from rooftop.cli.sessions import opened
from rooftop.cli.watch import on_terminal
from rooftop.common.errors import Failure, UsageError
from rooftop.common.files import require_distinct, require_writable
from rooftop.common.text import clean, to_ascii
from rooftop.config import Config
from rooftop.hardware import catalogue
from rooftop.profile.saving import save_trace
from rooftop.session.base import Session
from rooftop.session.job.output import JobLog
from rooftop.session.job.process import CannotStart
from rooftop.session.job.session import JobSession, ProfilingSession
from rooftop.session.traces import TraceSession, trace_files
from rooftop.state.store import Store
from rooftop.telemetry.cpu import describe_cpu
from rooftop.views.profile.cells import picture_of_profile
from rooftop.views.profile.report import Profile, job_profile, rank_position

_COMMAND = "rooftop.job_command"


class WithJob(click.Command):
    """All that follows `--` is the job's."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "--" in args:
            args, ctx.meta[_COMMAND] = args[: args.index("--")], args[args.index("--") + 1 :]
        elif args and (args[0].endswith(".py") or (shutil.which(args[0]) and ".json" not in args[0])):
            command = " ".join(["python", *args] if args[0].endswith(".py") else args)
            raise UsageError(f"To profile a command, put -- before it: rooftop profile -- {command}")
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return ["[OPTIONS]", "(-- COMMAND... | --pid PID | TRACE...)"]


class Outputs(NamedTuple):
    as_json: bool
    as_csv: bool
    summary: bool
    plot: Path | None
    rank: int | None
    ascii_only: bool
    seconds: float | None

    @property
    def wants_dashboard(self) -> bool:
        return not (self.as_json or self.as_csv or self.summary or self.seconds) and on_terminal()


def _profile(session: Session, rank: int | None) -> Profile:
    def build(store: Store) -> Profile:
        assert store.job
        return job_profile(store, store.job, None if rank is None else rank_position(store.job, rank))

    return session.with_store(build)


def _show(profile: Profile, outputs: Outputs, beside_a_job: bool = False) -> None:
    """Beside a job the text goes to stderr, as that of `time` does, so that stdout holds only the job's output."""
    if outputs.as_json:
        output.show_json(profile)
    elif outputs.as_csv:
        output.show_csv(profile_rows(profile))
    elif profile.has_results and beside_a_job:
        report = "\n".join(map(clean, profile_lines(profile)))
        output.say(to_ascii(report) if outputs.ascii_only else report)
    elif profile.has_results:
        output.show(profile_lines(profile), outputs.ascii_only)
    if not profile.has_results or (not profile.windows and (outputs.as_json or outputs.as_csv)):
        output.say(f"rooftop: {clean(' '.join([profile.summary, *profile.notes]))}")


def _save_plot(profile: Profile, path: Path) -> None:
    from rooftop.plot.pictures import save_picture

    if not (picture := picture_of_profile(profile)):
        raise Failure(f"{path} was not written. {' '.join(profile.notes) or 'There is no roof to draw.'}")
    save_picture(picture, path)
    output.say(f"Saved {clean(str(path))}")


def _open_traces(session: TraceSession, outputs: Outputs, on_this_cpu: bool, status: output.Status) -> int:
    status.clear()
    if on_this_cpu:
        add_cpu_roofs(session)
    profile = _profile(session, outputs.rank)
    if outputs.wants_dashboard and not outputs.plot:
        from rooftop.tui.control import Control
        from rooftop.tui.model.profile import ProfileUi
        from rooftop.tui.opening import open_dashboard

        control = Control(session)
        control.ui.profile = ProfileUi(outputs.rank)
        return open_dashboard(control, outputs.ascii_only)
    _show(profile, outputs)
    if outputs.plot:
        _save_plot(profile, outputs.plot)
    return 0


def _report(session: ProfilingSession, outputs: Outputs, trace: Path | None = None) -> None:
    if outputs.plot or (isinstance(session, JobSession) and session.ended.is_set()):
        add_cpu_roofs(session, for_plot=bool(outputs.plot))
    try:
        profile = _profile(session, outputs.rank)
    except UsageError as error:  # the job has run, and its profile must not be lost over a wrong rank
        output.say(f"rooftop: {error}")
        profile = _profile(session, None)
    _show(profile, outputs, beside_a_job=isinstance(session, JobSession))
    if outputs.plot and profile.has_results:
        _save_plot(profile, outputs.plot)
    if trace and isinstance(session, JobSession) and session.sampling:
        save_trace(session.sampling.latest_trace(profile.rank or 0), trace)
        output.say(f"Saved {clean(str(trace))}, which opens at ui.perfetto.dev")


def _profile_job(session: JobSession, command: list[str], outputs: Outputs, trace: Path | None) -> int:
    """Returns the job's exit status, whatever becomes of the report."""
    try:
        run_job(session, command, outputs.rank, outputs.ascii_only, outputs.seconds)
    except CannotStart as error:
        output.say(f"rooftop: {clean(str(error))}")
        return error.status
    try:
        _report(session, outputs, trace)
    except Failure as error:
        output.say(f"rooftop: {clean(str(error))}")
    if outputs.seconds:
        wait_for_job(session)
    return session.status or 0


@click.command(cls=WithJob, short_help="Show where a PyTorch job's time goes, and what to fix.")
@click.argument("traces", type=options.FILE, nargs=-1)
@click.option("--pid", type=click.IntRange(1), metavar="PID", help="Sample the lines of a job that is already running.")
@click.option(
    "--seconds", type=options.SECONDS, help="Report after this long, with no dashboard. The job keeps running."
)
@click.option("--gpu", metavar="NAME", help="Name the GPU that a trace ran on, such as h100 or mi300x.")
@click.option(
    "--rank",
    type=click.IntRange(0),
    metavar="N",
    help="Show this rank's operators. Default: the rank that the others wait for.",
)
@click.option(
    "--baseline",
    type=options.FILE,
    metavar="FILE",
    help="Compare with an earlier profile: its JSON, recording or trace.",
)
@click.option(
    "--summary", is_flag=True, help="Print the report, with no dashboard. The job's output stays on the terminal."
)
@options.as_json
@click.option("--csv", "as_csv", is_flag=True, help="Print the operators as CSV.")
@click.option("--plot", type=options.FILE, metavar="FILE", help="Save the roofline, as .svg or .png.")
@click.option(
    "--save-trace",
    "trace",
    type=options.FILE,
    metavar="FILE",
    help="Save the last recorded steps as a trace for Perfetto.",
)
@options.record
@click.option("--device", type=click.Choice(["cpu"], case_sensitive=False),
              help="The job or the trace uses this machine's CPU, and no GPU.")  # fmt: skip
@options.interval
@options.ascii_only
@options.config
@click.pass_context
def command(
    ctx: click.Context,
    /,
    traces: tuple[Path, ...],
    pid: int | None,
    seconds: float | None,
    gpu: str | None,
    rank: int | None,
    baseline: Path | None,
    summary: bool,
    as_json: bool,
    as_csv: bool,
    plot: Path | None,
    trace: Path | None,
    record: Path | None,
    force: bool,
    device: str | None,
    interval: float | None,
    ascii_only: bool,
    config: Config,
) -> int:
    """Show where a PyTorch job's time goes: its step, its lines and its operators, and what to fix first.

    \b
    rooftop profile -- python train.py --lr 3e-4
    rooftop profile -- torchrun --nproc-per-node 8 train.py
    rooftop profile --pid 4242
    rooftop profile trace.json.gz

    A job runs unchanged, and its exit status is rooftop's. TRACE is a file that torch.profiler saved, one for
    each rank, or their folder.
    """
    job: list[str] = ctx.meta.get(_COMMAND, [])
    if sum(map(bool, (job, pid, traces))) != 1:
        raise UsageError("Give exactly one of -- COMMAND, --pid or traces, as in: rooftop profile -- python train.py")
    if seconds and traces:
        raise UsageError("--seconds is for a running job. A trace is read whole.")
    if pid and (as_csv or trace or baseline):
        raise UsageError("--csv, --save-trace and --baseline do not work with --pid. Use rooftop profile -- COMMAND.")
    if as_json and as_csv:
        raise UsageError("--json and --csv both print to stdout. Give one of them.")
    if gpu and not traces:
        raise UsageError("--gpu is for a saved trace. rooftop detects a running job's GPU.")
    if trace and traces:
        raise UsageError("--save-trace is for a running job. The trace that you gave opens in Perfetto as it is.")
    if plot:
        options.require_plot_path(plot, force)
    if trace:
        require_writable(trace, force)
    for read in [*(path for path, _ in trace_files(traces)), *options.input_files(), *map(Path, job), baseline]:
        require_distinct([read, plot, trace, record])
    outputs = Outputs(as_json, as_csv, summary, plot, rank, ascii_only or output.wants_ascii(), seconds)

    name = catalogue.find(gpu, config) if gpu else None
    before = [read_baseline(baseline, config, name)] if baseline else []

    if job:
        log = JobLog() if outputs.wants_dashboard else None
        running = JobSession(config, interval, device == "cpu", log, output_to_stderr=as_json or as_csv)
        with opened(running, record, force, keep_status=True):
            for event in before:
                running.emit(event)
            exit_status = _profile_job(running, job, outputs, trace)
        if running.process.died_of_our_interrupt:
            end_as_interrupted()
        return exit_status

    if pid:
        with opened(beside := ProfilingSession(config, interval, device == "cpu"), record, force):
            exit_status = watch_running(beside, pid, outputs.wants_dashboard, rank, outputs.ascii_only, seconds)
            _report(beside, outputs)
            return exit_status

    status = output.Status()
    cpu = describe_cpu() if device else None
    saved = TraceSession(config, traces, name, cpu, lambda path, share: _reading(status, path, share))
    try:
        with opened(saved, record, force):
            for event in before:
                saved.emit(event)
            return _open_traces(saved, outputs, cpu is not None, status)
    finally:
        status.clear()


def _reading(status: output.Status, path: Path, share: float) -> None:
    """A small file is read before it has any progress to tell."""
    if share:
        status.update(f"reading {path.name}", f"{share:.0%}")
