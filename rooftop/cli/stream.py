import os
import select
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from rooftop.check.health_watch import HealthWatch
from rooftop.cli import options
from rooftop.cli.sessions import Local, interruption, opened, say_why_no_counters
from rooftop.common.errors import Failure
from rooftop.events.commands import Ping, decode_command
from rooftop.servers.watch import ServerWatch
from rooftop.session.recorder import Recorder

_STDIN, _STDOUT = 0, 1
_LONGEST_COMMAND = 2**16
_FIRST_SAMPLES = 0.5  # seconds


def _forward_commands(session: Local, owner_timeout: float, stop: threading.Event) -> None:
    """Until stdin ends. A link can drop without closing, so silence for `owner_timeout` counts as its end."""
    partial = b""
    while select.select([_STDIN], [], [], owner_timeout)[0]:
        data = os.read(_STDIN, _LONGEST_COMMAND)
        if not data:
            break
        *lines, partial = (partial[-_LONGEST_COMMAND:] + data).split(b"\n")
        for command in map(decode_command, lines):
            if command and not isinstance(command, Ping):
                session.send(command)
    stop.set()


@contextmanager
def streaming(session: Local, owner_timeout: float | None) -> Iterator[threading.Event]:
    """Opens the session and prints its events. It yields an event that is set once the work should stop."""
    stop = interruption()
    recorder = Recorder(_STDOUT, compress=False, on_error=lambda _: stop.set())
    session.subscribe(recorder)
    with opened(session):
        if owner_timeout:
            threading.Thread(
                target=_forward_commands, args=(session, owner_timeout, stop), daemon=True, name="commands"
            ).start()
        yield stop
    recorder.drain(give_up=stop)
    recorder.close()
    if recorder.error and not isinstance(recorder.error, BrokenPipeError):
        raise Failure(f"Cannot write the stream: {recorder.error.strerror}. What came before is kept.")


@click.command(short_help="Print every reading as JSON Lines.")
@click.option("--seconds", type=options.SECONDS, help="Stop after this long. Default: never.")
@click.option("--controlled", type=options.SECONDS, hidden=True, help="Take commands on stdin: the far end of --host.")
@options.source
@options.root
@options.counters
@options.servers
@options.settings
def command(
    seconds: float | None,
    controlled: float | None,
    servers: tuple[str, ...],
    settings: tuple[tuple[str, str], ...],
    **source: Any,
) -> int:
    """Print every event as a line of JSON. Saved to a file, this is a recording for rooftop replay."""
    session = Local(**source)
    said: set[str] = set()
    watch = ServerWatch(session, servers, dict(settings))
    with streaming(session, controlled) as stop, watch.running():
        deadline = time.monotonic() + (seconds or float("inf"))
        # A snapshot at the other end waits for the health, so the servers are announced before that.
        session.wait(
            lambda: all(each.sample or each.lost for each in session.store.devices.values()), _FIRST_SAMPLES, 0.02
        )
        watch.look()
        HealthWatch(session).start()
        # In short waits, since a signal that another thread receives is handled only when this one wakes.
        while not stop.is_set() and (remaining := deadline - time.monotonic()) > 0:
            stop.wait(min(remaining, 0.5))
            say_why_no_counters(session, said)
    return 0
