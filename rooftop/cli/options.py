"""Flags that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from rooftop.common import units
from rooftop.common.errors import UsageError
from rooftop.common.files import require_writable
from rooftop.config import MAX_INTERVAL, MAX_SECONDS, MIN_INTERVAL, Config, load_config, user_config_path

F = TypeVar("F", bound=Callable[..., Any])
_CONFIG_PATH = "rooftop.config_path"
FILE = click.Path(path_type=Path, readable=False)


class Parsed(click.ParamType):  # type: ignore[type-arg]
    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except UsageError as error:
            self.fail(str(error), param, ctx)


def _seconds(least: float, most: float) -> Parsed:
    def parse(text: str) -> float:
        if not least <= (value := units.parse_seconds(text)) <= most:
            raise UsageError(f"'{text}' is out of range. Give {least:g} to {most:,.0f} seconds.")
        return value

    return Parsed("seconds", parse)


SECONDS = _seconds(0.01, MAX_SECONDS)


def split_setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if equals and key.strip() and not value.strip():
        raise UsageError(f"{key.strip()} is empty. Give KEY=VALUE, or leave it out for its default.")
    if not equals or not key.strip():
        raise UsageError(f"'{text}' is not KEY=VALUE, such as batch=8.")
    return key.strip().lower(), value  # a prompt's spaces count; every other parameter trims its own


def complete_workload(ctx: click.Context, param: click.Parameter, begun: str) -> list[str]:
    from rooftop.workloads.registry import OFFERED

    return [name for name in OFFERED if name.startswith(begun)]


def complete_setting(ctx: click.Context, param: click.Parameter, begun: str) -> list[str]:
    from rooftop.workloads.registry import WORKLOADS

    words = [ctx.params.get("workload"), ctx.params.get("start"), *ctx.args]
    workload = next((WORKLOADS[word] for word in words if word in WORKLOADS), None)
    if workload is None:
        return []
    if "=" not in begun:
        return [f"{each.name}=" for each in workload.params if each.name.startswith(begun)]
    knobs = workload.knobs(load_config())
    return [word for each in knobs for stop in each.stops if (word := f"{each.name}={stop}").startswith(begun)]


def input_files() -> list[Path]:
    """What the present command reads, and so must never write over: its config, and the user's own code."""
    ctx = click.get_current_context()
    files = [ctx.meta.get(_CONFIG_PATH), user_config_path()]
    for typed in filter(None, (ctx.params.get("workload"), ctx.params.get("start"))):
        files.append(Path(typed.rpartition(":")[0]).expanduser())
    return [file for file in files if file and file.is_file()]


def require_plot_path(plot: Path, force: bool) -> None:
    if plot.suffix.lower() not in (".svg", ".png"):
        raise UsageError(f"{plot} must end in .svg or .png.")
    require_writable(plot, force)


def _load(ctx: click.Context, param: click.Parameter, path: Path | None) -> Config | None:
    if ctx.resilient_parsing:
        return None
    from rooftop.workloads.registry import validate_defaults

    config = load_config(path)
    ctx.meta[_CONFIG_PATH] = path
    validate_defaults(config)
    return config


def _stack(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return apply


workload = click.argument("workload", shell_complete=complete_workload)
settings = click.option(
    "-s",
    "--set",
    "settings",
    type=Parsed("key=value", split_setting),
    multiple=True,
    shell_complete=complete_setting,
    help="Set a parameter of a workload or an LLM server. Repeat for more.",
)
config = click.option(
    "--config",
    type=FILE,
    metavar="FILE",
    callback=_load,
    help="Read settings from this TOML file. They override your usual config.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
ascii_only = click.option("--ascii", "ascii_only", is_flag=True, help="Draw with ASCII characters only.")
force = click.option("--force", is_flag=True, help="Replace output files that exist.")
share = click.option("--share", is_flag=True, help="Also load GPUs that are in use, and mark their results.")
root = click.option(
    "--root", type=FILE, metavar="DIR", help="In a container, read the host's sys, proc and dev from this folder."
)
counters = click.option(
    "--counters",
    is_flag=True,
    help="Estimate TFLOPS on GPUs older than Hopper, through CUPTI. This can block Nsight and DCGM.",
)


def _server_url(typed: str) -> str:
    from rooftop.servers.settings import parse_url

    return parse_url(typed)


servers = click.option("--server", "servers", type=Parsed("url", _server_url), multiple=True, metavar="URL",
                       help="Also watch the LLM server at this URL. Repeat for more.")  # fmt: skip
record = _stack(
    click.option(
        "--record",
        type=FILE,
        metavar="FILE",
        help="Save a recording for rooftop replay. It is gzipped if FILE ends in .gz.",
    ),
    force,
)
interval = click.option(
    "-i", "--interval", type=_seconds(MIN_INTERVAL, MAX_INTERVAL), help="Time between samples. Default: 0.5."
)
source = _stack(
    click.option("-g", "--gpus", type=Parsed("list", units.parse_gpus), help="Use only these GPUs: 0,2,4-7, or UUIDs."),
    click.option("--device", type=click.Choice(["cpu", "gpu", "cuda"], case_sensitive=False), metavar="cpu|gpu",
                 help="Choose the device. Default: the GPUs, or the CPU if there are none."),
    interval,
    config,
)  # fmt: skip


class WithWorkloads(click.Command):
    """Its help lists the workloads and their parameters."""

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        from rooftop.workloads.registry import OFFERED, WORKLOADS

        for name in OFFERED:
            if not WORKLOADS[name].needs_target:
                with formatter.section(f"{name} ({WORKLOADS[name].summary})"):
                    formatter.write_dl([(param.name, param.help) for param in WORKLOADS[name].params])
