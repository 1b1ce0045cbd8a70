"""Predictions in words, and as a table with one set-up in each column."""

import shutil
import textwrap
from collections.abc import Callable, Iterable

from rooftop.cli.tables import settings_of
from rooftop.common import text
from rooftop.common.text import duration, number, percent, size
from rooftop.events import Params
from rooftop.hardware.measured import CREDIT
from rooftop.predict import chips
from rooftop.predict.language_models import ASSUMES_MORE_MEMORY
from rooftop.predict.result import ModelSummary, Prediction, Typical
from rooftop.views.results import RoofResult

_WIDEST_PROSE = 100
Cell = Callable[[Prediction], str | None]


def set_up(each: Prediction) -> str:
    return chips.set_up(each.gpu, each.gpu_count)


def shared_params(known: list[Prediction]) -> Params:
    """A default can differ from one GPU to the next."""
    return {key: value for key, value in known[0].params.items() if all(one.params.get(key) == value for one in known)}


def _fit(each: Prediction) -> str:
    if each.fits is None:
        return "give --memory"
    return "yes" if each.fits else f"no: needs {each.gpus_needed:,} GPUs"


def _memory(each: Prediction) -> str:
    needed = size(each.memory_needed_bytes or 0)
    return f"{needed} of {size(each.memory_usable_bytes)} usable" if each.memory_usable_bytes else needed


def _sequences(each: Prediction) -> str | None:
    if each.sequences_that_fit is None:
        return None
    return f"{each.sequences_that_fit:,} (context {each.params['context']:,})"


def _rate(tokens_per_s: float | None) -> str | None:
    return f"{number(tokens_per_s)} tokens/s" if tokens_per_s else None


def _time(seconds: float | None) -> str | None:
    return duration(seconds) if seconds else None


def _communication(times: Prediction | Typical) -> str | None:
    if not (times.communication_seconds and times.seconds_per_step):
        return None
    return f"{duration(times.communication_seconds)} ({percent(times.communication_seconds / times.seconds_per_step)})"


def _compute(tflops: float | None, each: Prediction) -> str | None:
    if not (tflops and each.roof and each.roof.tflops):
        return None
    on_each = " each" if each.gpu_count > 1 else ""
    return f"{number(tflops)} TFLOPS{on_each} ({percent(tflops / each.roof.tflops)})"


def _crossing(each: Prediction) -> str | None:
    if not each.predicted_tokens_per_s:
        return None
    if not each.ridge_batch:
        return "no batch, at this context"
    remark = " (does not fit)" if each.ridge_batch_fits is False else ""
    return f"batch {each.ridge_batch:,}{remark}"


def _typical(cell: Callable[[Typical], str | None]) -> Cell:
    return lambda each: cell(each.typical) if each.typical else None


def _of_roof(cell: Callable[[RoofResult], str]) -> Cell:
    return lambda each: cell(each.roof) if each.roof and each.intensity is not None else None


def _peak(roof: RoofResult) -> str:
    remark = " (est.)" if roof.source == "estimate" else ""
    return f"{number(roof.tflops)} TFLOPS {roof.dtype}{remark}"


_SECTIONS: dict[str, dict[str, Cell]] = {
    "": {
        "Fits": _fit,
        "Memory per GPU": _memory,
        "Sequences that fit": _sequences,
        "Bound by": lambda each: each.bound,
    },
    "Ceiling": {
        "Per user": lambda each: _rate(each.tokens_per_s_per_user),
        "Total": lambda each: _rate(each.predicted_tokens_per_s),
        "First token": lambda each: _time(each.seconds_to_first_token),
        "Step": lambda each: _time(each.seconds_per_step),
        "Communication": _communication,
        "Compute used": lambda each: _compute(each.predicted_tflops, each),
        "Compute-bound at": _crossing,
    },
    "Typical": {
        "Per user": _typical(lambda typical: _rate(typical.tokens_per_s_per_user)),
        "Total": _typical(lambda typical: _rate(typical.tokens_per_s)),
        "First token": _typical(lambda typical: _time(typical.seconds_to_first_token)),
        "Step": _typical(lambda typical: _time(typical.seconds_per_step)),
        "All-reduces": _typical(_communication),
        "Compute used": lambda each: _compute(each.typical.tflops, each) if each.typical else None,
    },
    "One GPU": {
        "Peak": _of_roof(_peak),
        "Bandwidth": _of_roof(lambda roof: f"{number(roof.memory_gb_per_s)} GB/s"),
        "Ridge": _of_roof(lambda roof: f"{number(roof.ridge)} FLOP/byte"),
        "Link": lambda each: f"{number(each.link_gb_per_s)} GB/s one way" if each.link_gb_per_s else None,
    },
}


def _figure(value: float | None, unit: float = 1) -> str | None:
    return number(value / unit) if value else None


def _if_it_fits(cell: Cell) -> Cell:
    return lambda each: None if each.fits is False else cell(each)


# Each has a heading of two lines. A set-up that does not fit shows no speed, so that it cannot be picked by one.
_SIZING_COLUMNS: dict[tuple[str, str], Cell] = {
    ("", "fits"): lambda each: None if each.fits is None else "yes" if each.fits else "no",
    ("needs", "GB"): lambda each: _figure(each.memory_needed_bytes, 1e9),
    ("has", "GB"): lambda each: _figure(each.memory_usable_bytes, 1e9),
    ("", "bound by"): _if_it_fits(lambda each: each.bound),
    ("ceiling", "step"): _if_it_fits(
        lambda each: None if each.predicted_tokens_per_s else _time(each.seconds_per_step)
    ),
    ("ceiling", "tokens/s"): _if_it_fits(lambda each: _figure(each.predicted_tokens_per_s)),
    ("typical", "tokens/s"): _if_it_fits(_typical(lambda typical: _figure(typical.tokens_per_s))),
    ("per", "user"): _if_it_fits(_typical(lambda typical: _figure(typical.tokens_per_s_per_user))),
    ("per", "GPU"): _if_it_fits(
        lambda each: _figure(each.typical.tokens_per_s, each.gpu_count) if each.typical else None
    ),
}
_SPARE_COLUMNS = (("per", "GPU"), ("", "bound by"), ("per", "user"), ("has", "GB"))


def _table(known: list[Prediction]) -> list[str]:
    rows = [["", *map(set_up, known)]]
    for section, cells in _SECTIONS.items():
        filled = {heading: row for heading, cell in cells.items() if any(row := [cell(each) for each in known])}
        if section and filled:
            rows.append([section, *[""] * len(known)])
        indent = "  " if section else ""
        rows += [[indent + heading, *(each or text.ABSENT for each in row)] for heading, row in filled.items()]
    return text.table(rows, "<")


def _tables(known: list[Prediction]) -> list[str]:
    """As many columns in each as the terminal has room for."""
    width = _terminal_width()
    for columns in range(len(known), 0, -1):
        table = _table(known[:columns])
        if not width or max(map(len, table)) <= width:
            break
    return [*table, "", *_tables(known[columns:])] if known[columns:] else table


def _sizing_lines(known: list[Prediction], varied: list[str], columns: dict[tuple[str, str], Cell]) -> list[str]:
    """Gives a row for each set-up under each GPU, since a deployment is chosen among many."""
    headings = zip(*[("", key) for key in varied], *columns, strict=True)
    rows = [
        [str(each.params.get(key, "")) for key in varied] + [cell(each) or text.ABSENT for cell in columns.values()]
        for each in known
    ]
    table = text.table([*map(list, headings), *rows], ">")
    shown, last_gpu = table[:2], None
    for each, line in zip(known, table[2:], strict=True):
        shown += [line] if each.gpu == last_gpu else [each.gpu, line]
        last_gpu = each.gpu
    return shown


def _sizing_table(known: list[Prediction], varied: list[str]) -> list[str]:
    """Leaves columns out until the terminal has room for it."""
    columns = {name: cell for name, cell in _SIZING_COLUMNS.items() if any(map(cell, known))}
    width = _terminal_width()
    for spare in _SPARE_COLUMNS:
        if width and max(map(len, _sizing_lines(known, varied, columns))) > width:
            columns.pop(spare, None)
    return _sizing_lines(known, varied, columns)


def _model(model: ModelSummary) -> str:
    sentence = f"The model has {text.large_count(model.parameters)} parameters"
    if model.active_parameters < 0.7 * model.parameters:
        sentence += f", of which a token is multiplied by {text.large_count(model.active_parameters)}"
    blocks = ", ".join(f"{'all' if n == model.layers else n} with {kind}" for kind, n in model.blocks.items())
    sentences = [f"{sentence}.", f"It has {text.plural(model.layers, 'layer')}: {blocks}."]
    if model.weight_formats:
        sentences.append(f"It is quantised to {' and '.join(model.weight_formats)}.")
    if model.left_out:
        sentences.append(f"Its {' and '.join(model.left_out)} {'is' if len(model.left_out) == 1 else 'are'} left out.")
    return " ".join(sentences)


def _amounts(first: Prediction) -> list[str]:
    on_each = " on each GPU" if first.gpu_count > 1 else ""
    sentences = []
    if first.intensity is not None:
        work = f"{number((first.flops_per_step or 0) / 1e9)} GFLOP and moves {size(first.bytes_per_step or 0)}"
        sentences.append(f"A step{on_each} does {work}, which is {number(first.intensity)} FLOP/byte.")
    parts = {"weights": first.weight_bytes, "KV cache": first.kv_cache_bytes, "fixed state": first.state_bytes}
    detail = ", ".join(f"{name} {size(amount)}" for name, amount in parts.items() if amount)
    return [*sentences, f"In memory{on_each}: {detail}."] if detail else sentences


def _full_memory(known: list[Prediction]) -> list[str]:
    return [
        f"With its memory full (-s batch={full.batch}), {set_up(each)} gives at most "
        f"{_rate(full.tokens_per_s)} in total, and {number(full.tokens_per_s_per_user)} per user."
        for each in known
        if (full := each.full_memory) and full.batch != each.params["batch"]
    ]


def _note_endings(known: list[Prediction]) -> dict[str, dict[str, None]]:
    """Groups the notes by their first sentence, so that it is said once for all the set-ups."""
    endings: dict[str, dict[str, None]] = {}
    for note in (note for each in known for note in each.notes):
        first, _, rest = note.partition(". ")
        endings.setdefault(first.rstrip(".") + ".", {})[rest] = None
    return endings


def _notes(known: list[Prediction]) -> list[str]:
    return [" ".join([first, *rest]).rstrip() for first, rest in _note_endings(known).items()]


def _sizing_notes(known: list[Prediction]) -> list[str]:
    """An ending that differs among the rows is left out. So is the note on speeds that the table does not show."""
    endings = _note_endings(known)
    endings.pop(ASSUMES_MORE_MEMORY, None)
    return [" ".join([first, *rest]).rstrip() if len(rest) == 1 else first for first, rest in endings.items()]


def _basis(known: list[Prediction]) -> str:
    ceiling = "Nothing was run. The ceiling follows from the datasheet alone, and no engine reaches it."
    if not any(each.typical for each in known):
        return f"{ceiling} No typical figures are known for this set-up."
    if not known[0].tokens_per_s_per_user:
        return f"{ceiling} The typical figures are from times that {CREDIT} measured for single kernels."
    return (
        f"{ceiling} The typical step is that of a serving engine, fitted to times that {CREDIT} measured. "
        "It is usually right to within a quarter. The typical first token includes no time in a queue."
    )


def _withheld(answer: Prediction) -> list[str]:
    """Gives what little can be said of a model that rooftop does not wholly understand."""
    said = [_model(answer.model)] if answer.model else []
    if answer.kv_cache_bytes:
        said.append(f"Its KV cache takes {size(answer.kv_cache_bytes)} on each GPU.")
    rest = "its weights' size, its speed or whether it fits" if said else "any figure for this model"
    return [*_wrapped([*said, f"rooftop cannot give {rest}:"]), *_wrapped(answer.withheld, "- ")]


def warnings_of(predictions: list[Prediction]) -> list[str]:
    return list(dict.fromkeys(f"Warning: {warning}" for each in predictions for warning in each.warnings))


def _terminal_width() -> int:
    """0 where the output goes to a file or a pipe."""
    return shutil.get_terminal_size((0, 0)).columns


def _wrapped(paragraphs: Iterable[str], bullet: str = "") -> list[str]:
    """Only on a terminal, so that a sentence stays on one line for grep."""
    width = min(_WIDEST_PROSE, _terminal_width())
    if width < 40:
        return [bullet + paragraph for paragraph in paragraphs]
    wrapper = textwrap.TextWrapper(width, bullet, " " * len(bullet), break_long_words=False, break_on_hyphens=False)
    return [line for paragraph in paragraphs for line in wrapper.wrap(text.clean(paragraph))]


def lines(predictions: list[Prediction], varied: list[str] | None = None) -> list[str]:
    """`varied` names the settings that were given several values."""
    possible = [each for each in predictions if not each.reason]
    known = [each for each in possible if not each.withheld]
    if not known:
        return [" ".join([possible[0].workload, *settings_of(possible[0].params)]), *_withheld(possible[0])]
    first = known[0]
    about = [_model(first.model)] if first.model and all(each.model == first.model for each in known) else []
    below = list(dict.fromkeys(f"{each.gpu}: {each.reason}" for each in predictions if each.reason))
    if varied:
        tables = _sizing_table(possible, varied)
        below += _sizing_notes(known)
        below.append("Memory figures are per GPU. Give one value of each setting to see that set-up in full.")
    else:
        about, tables = [*about, *_amounts(first)], _tables(known)
        below += [*_full_memory(known), *_notes(known)]
    title = " ".join([first.workload, *settings_of(shared_params(known))])
    shown = [title, *_wrapped(about), "", *tables, "", *_wrapped([*below, _basis(known)], "- ")]
    if warnings := warnings_of(possible):  # last, where they cannot scroll out of sight
        shown += ["", *_wrapped(warnings)]
    return shown
