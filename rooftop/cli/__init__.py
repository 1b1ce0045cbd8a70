"""The command line. Each command is one file, imported only when it is asked for."""

import importlib
import os
import sys
import threading
from pathlib import Path
from typing import NoReturn

import click

from rooftop.cli.output import say
from rooftop.common import file_kinds, threads
from rooftop.common.errors import Failure, UsageError
from rooftop.common.text import clean

_DASHBOARD = ""  # It has no command's name.
_USES = {
    "Watch a GPU": (_DASHBOARD, "replay", "stream", "serve"),
    "Show the walls that limit a GPU": ("demo", "run", "sweep", "predict"),
    "Find why a job is slow": ("profile",),
    "Check a node": ("check", "compare"),
    "Set up your shell": ("completion",),
}
COMMANDS = tuple(name for names in _USES.values() for name in names if name != _DASHBOARD)
_VERDICT_COMMANDS = ("check", "compare")  # there, exit status 2 means "drain the node"
_FAIL_VERDICT, COULD_NOT_CHECK = 2, 3
recording_lost = threading.Event()  # the command goes on without it, and then exits as a failure


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        is_unknown = args[0] not in COMMANDS and not ctx.resilient_parsing
        if is_unknown and (message := file_kinds.wrong_kind(Path(args[0]), "a command")):
            raise UsageError(message)
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        """A file that is given to a command which takes none is a file of the wrong kind too."""
        words = list(ctx.args)
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            unwanted = (Path(word) for word in words if "extra argument" in error.message and word in error.message)
            needed = f"an argument of {ctx.invoked_subcommand}"
            if message := next(filter(None, (file_kinds.wrong_kind(path, needed) for path in unwanted)), None):
                raise UsageError(message) from None
            raise

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """The uses come before the options, which a newcomer needs less."""
        width = max(map(len, COMMANDS))  # One width lines up all the sections.
        for use, names in _USES.items():
            with formatter.section(use):
                formatter.write_dl([(f"rooftop {name:{width}}", self._summary(ctx, name)) for name in names])
        with formatter.section("The dashboard's options (for a command's, run rooftop COMMAND --help)"):
            formatter.write_dl([row for param in self.get_params(ctx) if (row := param.get_help_record(ctx))])

    def _summary(self, ctx: click.Context, name: str) -> str:
        command = self.get_command(ctx, name)
        return command.get_short_help_str() if command else "Open the live dashboard, or print it with --once."


def _status(arguments: list[str], judging: bool) -> int:
    from rooftop.cli.watch import command

    try:
        status = command.main(arguments, prog_name="rooftop", standalone_mode=False)
        sys.stdout.flush()
        return int(status or 0)
    except click.ClickException as error:
        error.message = clean(error.message)  # type: ignore[misc]
        error.show()
        return COULD_NOT_CHECK if judging else error.exit_code
    except Failure as error:
        say(f"rooftop: {clean(str(error))}")
        if judging:
            return COULD_NOT_CHECK
        return 2 if isinstance(error, UsageError) else 1
    except (click.Abort, KeyboardInterrupt):
        return COULD_NOT_CHECK if judging else 130
    except Exception:
        if not judging:
            raise
        sys.excepthook(*sys.exc_info())  # a bug of ours must not read as exit status 1, "warn"
        return COULD_NOT_CHECK


def main() -> NoReturn:
    for number, name in ((0, "stdin"), (1, "stdout"), (2, "stderr")):
        if getattr(sys, name) is None:  # started with it closed
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
            setattr(sys, name, os.fdopen(number, "w" if number else "r"))
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    arguments = sys.argv[1:]
    judging = next((word for word in arguments if word in COMMANDS), None) in _VERDICT_COMMANDS
    threads.end_on_thread_death()
    status = _status(arguments, judging)
    if cause := threads.first_death():
        say(f"rooftop: {clean(cause)}")
    if (cause or recording_lost.is_set()) and not (judging and status == _FAIL_VERDICT):  # a fault still stands
        status = COULD_NOT_CHECK if judging else 1
    sys.exit(status)
