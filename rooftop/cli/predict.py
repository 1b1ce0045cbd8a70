import itertools
import math
import os
import re
from pathlib import Path

import click
import msgspec

from rooftop import predict
from rooftop.cli import options, output, prediction_text
from rooftop.cli.tables import settings_of
from rooftop.common import units
from rooftop.common.errors import Declined, Failure, UsageError
from rooftop.common.text import clean, number
from rooftop.config import Config, load_config
from rooftop.hardware import catalogue
from rooftop.models.finding import short_name
from rooftop.predict import Prediction, Predictions, language_models
from rooftop.workloads.registry import lookup
from rooftop.workloads.runtime.spec import Workload

_MOST_PLOTTED = 10
_MOST_SET_UPS = 200


class _WithModelSettings(options.WithWorkloads):
    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        super().format_epilog(ctx, formatter)
        with formatter.section("In a prediction, the LLM workloads also take"):
            formatter.write_dl([(param.name, param.help) for param in language_models.PARAMS])


def _save_plot(known: list[Prediction], path: Path) -> None:
    from rooftop.plot.chips import Chip, save_chips

    chips = []
    for each in known:
        roof, tflops, tokens = each.roof, each.predicted_tflops, each.predicted_tokens_per_s
        if not (roof and roof.tflops and roof.memory_gb_per_s) or each.intensity is None or tflops is None:
            raise UsageError(f"{each.workload} is bound by a link, so it has no place on a roofline. Leave --plot out.")
        label = f"at most {number(tokens)} tokens/s" if tokens else f"at most {number(tflops)} TFLOPS"
        label += " (does not fit)" if each.fits is False else ""
        name = prediction_text.set_up(each)
        chips.append(Chip(name, roof.dtype, roof.tflops, roof.memory_gb_per_s, each.intensity, tflops, label))
    params = prediction_text.shared_params(known)
    model = f" of {short_name(str(params.pop('model')))}" if "model" in params else ""
    save_chips(chips, known[0].workload + model, ", ".join(settings_of(params)), path)


def _memory(typed: str) -> int:
    if (amount := units.parse_bytes(typed)) < 1e9:
        raise UsageError(f"'{typed}' is under 1 GB. Give a unit, such as 80GB.")
    return amount


def _listed(name: str, config: Config) -> predict.Hardware:
    several = re.fullmatch(r"(\d+) ?[x×*] ?(.+)", name, re.IGNORECASE)
    if several and name not in config.gpus:
        raise UsageError(f"--gpu takes one GPU's name. For '{name}', give --gpu {several[2]} -s tp={several[1]}.")
    return predict.listed(name, config)


def _values(key: str, typed: str) -> list[str]:
    """A path can hold a comma, and so can a number: 8,192 is one. But 8,128 is two, and so is a batch of 50,100."""
    parts = [part.strip() for part in typed.split(",") if part.strip()]
    if re.fullmatch(r"\s*\d{1,3}(,\d{3})+\s*", typed):
        is_list = all(int(part).bit_count() == 1 for part in parts)
        if key == "batch":
            is_list = int("".join(parts)).bit_count() != 1
        is_list &= not any(part.startswith("0") for part in parts)
    else:
        is_list = bool(parts) and key != "prompt" and not os.path.exists(os.path.expanduser(typed))
    return list(dict.fromkeys(parts)) if is_list else [typed]


def _predicted(workload: Workload, given: dict[str, str], hardware: predict.Hardware, config: Config) -> Prediction:
    try:
        return predict.predict(workload, given, hardware, config)
    except Declined as error:
        params = predict.parsed(workload, given)
        return Prediction(workload=workload.name, params=params, gpu=hardware.name, reason=str(error))


def _complete_gpu(ctx: click.Context, param: click.Parameter, begun: str) -> list[str]:
    return [name for name in catalogue.short_names(load_config()) if name.startswith(begun.lower())]


@click.command(cls=_WithModelSettings, short_help="Predict a workload's ceiling on any known GPU.")
@options.workload
@options.settings
@click.option(
    "--gpu",
    "gpus",
    metavar="NAME",
    multiple=True,
    shell_complete=_complete_gpu,
    help="The GPU to predict for, such as h100. Repeat for more.",
)
@click.option(
    "--bandwidth", type=options.Parsed("gb/s", units.parse_bandwidth), help="Memory bandwidth, such as 3350 or 3TB/s."
)
@click.option("--peak", type=options.Parsed("tflops", units.parse_tflops), help="Dense peak in the workload's dtype.")
@click.option("--memory", type=options.Parsed("size", _memory), help="Memory of one GPU, such as 80GB.")
@click.option(
    "--link", type=options.Parsed("gb/s", units.parse_bandwidth), help="Bandwidth between GPUs, in one direction."
)
@click.option("--plot", type=options.FILE, metavar="FILE", help="Save the GPUs' roofs together, as .svg or .png.")
@options.force
@options.as_json
@options.config
def command(
    workload: str,
    settings: tuple[tuple[str, str], ...],
    gpus: tuple[str, ...],
    bandwidth: float | None,
    peak: float | None,
    memory: int | None,
    link: float | None,
    plot: Path | None,
    force: bool,
    as_json: bool,
    config: Config,
) -> None:
    """Say whether WORKLOAD fits, what limits it and how fast it can go. This needs no GPU and no torch.

    Name GPUs with --gpu, or give --bandwidth and --peak. With --gpu, any figure that you give replaces that GPU's own.

    \b
    rooftop predict decode -s model=llama-3-70b -s tp=8 --gpu h100
    rooftop predict decode -s context=8192 -s tp=2,4,8 -s batch=1,64 --gpu h100
    rooftop predict decode -s model=gpt-oss-120b --gpu h100,b200 --plot a.svg
    """
    chosen, given = lookup(workload)
    if chosen.needs_target:
        raise UsageError("Your own code has a cost only once it has run. Use rooftop run FILE.py:FUNCTION.")
    names = [name.strip() for typed in gpus for name in typed.split(",") if name.strip()]
    if not names and not (bandwidth and peak):
        raise UsageError("Name a GPU (--gpu h100), or give both figures (--bandwidth 3TB/s --peak 989).")
    if plot:
        options.require_plot_path(plot, force)
        if len(names) > _MOST_PLOTTED:
            raise UsageError(f"A plot takes up to {_MOST_PLOTTED} GPUs, and this has {len(names)}. Name fewer.")

    values = {key: _values(key, typed) for key, typed in (given | dict(settings)).items()}
    varied = [key for key in values if len(values[key]) > 1]
    if (count := math.prod(map(len, values.values())) * max(1, len(names))) > _MOST_SET_UPS:
        raise UsageError(f"That makes {count:,} set-ups, and the limit is {_MOST_SET_UPS}. Give fewer values or GPUs.")
    if plot and varied:
        raise UsageError(f"A plot compares GPUs at one set-up. Give one value of {varied[0]}, or leave --plot out.")
    predictions = [
        _predicted(
            chosen, dict(zip(values, each, strict=True)), hardware.with_figures(peak, bandwidth, memory, link), config
        )
        for hardware in [_listed(name, config) for name in names] or [predict.UNNAMED]
        for each in itertools.product(*values.values())
    ]
    known = [each for each in predictions if not each.reason]
    if not known:
        raise Declined(predictions[0].reason)
    if plot and known[0].withheld:
        raise Failure(f"There is nothing to plot. {known[0].withheld[0]}")
    if plot:
        _save_plot(known, plot)
    if as_json:
        output.show_json(Predictions(**msgspec.structs.asdict(predictions[0]), gpus=predictions))
        for warning in prediction_text.warnings_of(known):
            output.say(clean(warning))
    else:
        output.show(prediction_text.lines(predictions, varied))
    if plot:
        output.say(f"Saved {plot}")
