from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import msgspec

from rooftop.cli import options, output
from rooftop.cli.claim import IF_IN_USE, Claim, claim_free
from rooftop.cli.comparisons import comparison_lines, show_picture
from rooftop.cli.progress import run_with_progress
from rooftop.cli.sessions import Local, interruption, opened
from rooftop.common.errors import Failure, UsageError, suggest
from rooftop.common.files import require_distinct
from rooftop.events.commands import Start
from rooftop.views.pictures import picture_of
from rooftop.views.results import DeviceResult, Sweep, SweepRun
from rooftop.views.tried import Comparison, Setting
from rooftop.workloads.registry import lookup

MOST_VALUES = 200
_CSV_FIELDS = (
    "index", "name", "steps", "seconds", "tflops", "memory_gb_per_s", "intensity", "tokens_per_s",
    "predicted_tokens_per_s", "mfu", "bus_gb_per_s", "power_w", "power_limit_w", "sm_clock_mhz", "bound",
)  # fmt: skip
_LATER_CSV_FIELDS = ("kernels", "communication_share", "shared")  # after the reason, so that no column moves


def _rows(sweep: Sweep) -> Iterator[tuple[SweepRun, DeviceResult | None]]:
    """One for each device of each run, and one for a run with no result."""
    for run in sweep.runs:
        if not run.results:
            yield run, None
        for result in run.results:
            yield run, result


def _csv_rows(sweep: Sweep) -> Iterator[list[object]]:
    yield [sweep.key, "status", *_CSV_FIELDS, "reason", *_LATER_CSV_FIELDS]
    for run, result in _rows(sweep):
        figures = [getattr(result, field) if result else None for field in _CSV_FIELDS]
        later = [getattr(result, field) if result else None for field in _LATER_CSV_FIELDS]
        yield [run.value, run.status, *figures, run.reason, *later]


@click.command(cls=options.WithWorkloads, short_help="Run a workload over one parameter's values.")
@options.workload
@click.argument("sweep", metavar="KEY=V1,V2,...", shell_complete=options.complete_setting)
@options.settings
@click.option("--seconds", type=options.SECONDS, default="3", help="How long to measure each value. Default: 3.")
@click.option("--plot", type=options.FILE, metavar="FILE", help="Save the picture, as .svg or .png.")
@options.share
@options.as_json
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@options.ascii_only
@options.record
@options.source
def command(
    workload: str,
    sweep: str,
    settings: tuple[tuple[str, str], ...],
    seconds: float,
    plot: Path | None,
    share: bool,
    as_json: bool,
    as_csv: bool,
    ascii_only: bool,
    record: Path | None,
    force: bool,
    **source: Any,
) -> int:
    """Run WORKLOAD once for each value, and print a table and a picture.

    \b
    rooftop sweep decode batch=1,8,64,512 --plot batch.svg
    rooftop sweep matmul fill=zeros,randn
    """
    chosen, given = lookup(workload)
    given |= dict(settings)
    params = chosen.chosen(given, source["config"])
    key, listed = options.split_setting(sweep)
    values = [value.strip() for value in listed.split(",") if value.strip()]
    if key not in (names := [param.name for param in chosen.params]):
        raise UsageError(f"{chosen.name} has no parameter '{key}'. {suggest(key, names)}")
    if not 0 < len(values) <= MOST_VALUES:
        raise UsageError(f"A sweep takes 1 to {MOST_VALUES} values, and this has {len(values):,}.")
    if as_json and as_csv:
        raise UsageError("Give --json or --csv, not both.")
    if plot:
        options.require_plot_path(plot, force)
    require_distinct([plot, record])

    session, stop = Local(**source), interruption()
    runs: list[SweepRun] = []
    with opened(session, record, force):
        session.await_use()
        # It is made once, so that every value is measured on the same GPUs.
        claim = Claim() if share or source["gpus"] else claim_free(session, chosen.needs_several(params))
        for place, value in enumerate(values, 1):
            if stop.is_set():
                break
            start = Start(
                chosen.name,
                given | {key: value},
                claim.devs,
                seconds,
                keep=True,
                if_in_use=None if share else IF_IN_USE,
            )
            _, result = run_with_progress(session, start, stop, f"[{place}/{len(values)}] {key}={value}: ")
            result = msgspec.structs.replace(result, left_out=claim.left_out)
            runs.append(SweepRun(**msgspec.structs.asdict(result), value=value))
            if result.results and "model" in result.params:  # or a larger batch would get a smaller model
                given.setdefault("model", str(result.params["model"]))

    found = Sweep(key=key, runs=runs)
    comparison = Comparison((key,), [Setting(run, {key: run.value}) for run in runs])
    picture = picture_of([comparison])
    if as_json:
        output.show_json(found)
    elif as_csv:
        output.show_csv(_csv_rows(found))
    else:
        output.show(comparison_lines(comparison), ascii_only)
        if picture:
            show_picture(picture, ascii_only or output.wants_ascii())
    if not picture or not any(run.status == "done" for run in runs):
        raise Failure(f"No value ran. {runs[0].reason if runs else ''}")
    if plot:
        from rooftop.plot.pictures import save_picture

        save_picture(picture, plot)
        output.say(f"Saved {plot}")
    return 130 if stop.is_set() else 0
