import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rooftop.cli import options, output
from rooftop.cli.watch import on_terminal
from rooftop.common.errors import Failure, UsageError

if TYPE_CHECKING:
    from rooftop.config import Config


def _real_model(typed: str, config: "Config") -> str:
    """Refused here, and not in the middle of a talk."""
    from rooftop.workloads.registry import WORKLOADS
    from rooftop.workloads.runtime.spec import Target

    WORKLOADS["decode"].fetch({"model": typed}, config)
    plan = WORKLOADS["decode"].plan({"model": typed}, Target("cpu", "CPU"), config)
    if not plan.checkpoint:
        raise UsageError(f"{typed} has no weights, and so writes no text. Give a model's folder, or a hub id.")
    return str(plan.params["model"])


def _play_recorded(auto: bool, config: "Config", ascii_only: bool) -> int:
    from rooftop.cli.replay import play
    from rooftop.cli.sessions import show_tried
    from rooftop.demo.recorded import H100
    from rooftop.logs.recording import Recording
    from rooftop.state.store import Store
    from rooftop.views.summary import summarise
    from rooftop.views.tried import Tried

    if status := play(Recording(H100), config, ascii_only, auto=auto):
        return status
    tried = Tried(store := Store())
    summarise(Recording(H100).events(), store, tried)
    show_tried(tried.finish(), ascii_only)
    output.show(
        [
            "",
            "These were recorded on an H100. To print them again, run:",
            f"rooftop replay {shlex.quote(str(H100))} --summary",
        ]
    )
    return 0


@click.command(short_help="A guided tour of the walls, measured here or recorded.")
@click.option("--recorded", is_flag=True, help="Play the tour as it was recorded on an H100. It needs no GPU.")
@click.option("--auto", is_flag=True, help="Play all the chapters, in about four minutes.")
@click.option("--model", metavar="FOLDER|ID", help="A real model, to write the text. Default: one already downloaded.")
@options.ascii_only
@options.record
@options.source
def command(
    recorded: bool, auto: bool, model: str | None, ascii_only: bool, record: Path | None, force: bool, **source: Any
) -> int:
    """Ten claims about why a GPU sits mostly idle, each tried on this machine.

    The arrow keys move between chapters, Space plays or pauses, and w saves the picture.
    """
    measuring = {"model": model, "record": record, **{name: source[name] for name in ("gpus", "device", "interval")}}
    if recorded and (flag := next((name for name, value in measuring.items() if value is not None), None)):
        raise UsageError(f"--recorded measures nothing here, so --{flag} has no use. Give one of them.")
    if not on_terminal():
        raise UsageError("The tour needs a terminal. Over SSH, use ssh -t; for figures alone, rooftop sweep.")
    if recorded:
        return _play_recorded(auto, source["config"], ascii_only)
    from rooftop.cli.sessions import Local, opened, show_tried
    from rooftop.session import placement
    from rooftop.tui.control import Control
    from rooftop.tui.keys.load import start_tour
    from rooftop.tui.opening import open_dashboard
    from rooftop.views.tried import Tried

    session = Local(**source)
    if model is not None:
        model = _real_model(model, session.config)
    tried = Tried(session.store)
    session.subscribe(tried)
    with opened(session, record, force):
        session.await_use()
        control = Control(session)
        try:  # A node that cannot run the tour is refused before the screen opens.
            session.with_store(lambda store: placement.place(store.hosts[""], store.ordered(), ()))
        except Failure as error:
            raise type(error)(f"{error} For a tour that needs no GPU, run rooftop demo --recorded.") from None
        session.with_store(lambda _: start_tour(control.ui, auto, model))
        status = open_dashboard(control, ascii_only or output.wants_ascii())
    if not status:
        show_tried(session.with_store(lambda _: tried.finish(quit=True)), ascii_only)
    return status
