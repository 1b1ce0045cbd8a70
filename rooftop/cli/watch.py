"""`rooftop` itself: the dashboard, or one snapshot."""

import os
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from rooftop import __version__
from rooftop.cli import Commands, options, output
from rooftop.common.errors import UsageError
from rooftop.config import Config

if TYPE_CHECKING:
    from rooftop.servers.watch import ServerWatch
    from rooftop.session.base import Session

_LONGER_LOOK_INTERVAL, _LONGER_LOOK_LIMIT = 0.25, 5.0  # seconds
_HEALTH_LIMIT = 3.0  # seconds; after that, health is unknown
_SERVER_LIMIT = 6.0  # seconds in which a server may show its rate


def on_terminal() -> bool:
    """Textual draws on stderr, and spins for ever on a stdin that has ended."""
    return all(os.isatty(number) for number in (0, 1, 2)) and os.environ.get("TERM") != "dumb"


def _session(
    config: Config,
    hosts: tuple[str, ...],
    remote_command: str | None,
    servers: tuple[str, ...],
    about_servers: dict[str, str],
    **source: Any,
) -> "tuple[Session, ServerWatch | None]":
    """Another host watches its own servers."""
    if not hosts:
        from rooftop.cli.sessions import Local
        from rooftop.servers.watch import ServerWatch

        local = Local(config, **source)
        return local, ServerWatch(local, servers, about_servers)
    from rooftop.session.remote import RemoteSession
    from rooftop.session.ssh import host_names

    flags = ["--gpus", ",".join(source["gpus"])] if source["gpus"] else []
    flags += ["--device", source["device"]] if source["device"] else []
    flags += ["--root", str(source["root"])] if source["root"] else []
    flags += [f"--server={url}" for url in servers]
    if about_servers:
        from rooftop.servers.settings import parse_settings

        flags += [f"--set={key}={value}" for key, value in parse_settings(about_servers, None).items()]
    return RemoteSession(config, host_names(hosts), source["interval"], remote_command, flags, source["counters"]), None


def _look_longer_if_suspect(session: "Session") -> None:
    """One sample cannot tell a fault from noise. A node that looks healthy at once is not kept waiting."""
    from rooftop.events.commands import SetInterval
    from rooftop.views.diagnosis import has_enough_samples, looks_suspect

    suspect = session.with_store(lambda store: [host for host in store.hosts.values() if looks_suspect(store, host)])
    for host in suspect:
        session.send(SetInterval(min(host.interval, _LONGER_LOOK_INTERVAL)), host.name)
    session.wait(lambda: all(has_enough_samples(session.store, host) for host in suspect), _LONGER_LOOK_LIMIT)


def _snapshot(session: "Session", servers: "ServerWatch | None", as_json: bool, ascii_only: bool) -> int:
    from rooftop.cli.sessions import say_why_no_counters
    from rooftop.cli.tables import snapshot_lines
    from rooftop.views import health
    from rooftop.views.diagnosis import remember
    from rooftop.views.snapshot import snapshot

    session.settle()
    if servers:
        servers.look()
    _look_longer_if_suspect(session)
    session.wait(lambda: not health.is_awaited(session.store), _HEALTH_LIMIT, poll=0.005)
    session.wait(lambda: all(each.has_settled for each in session.store.servers.values()), _SERVER_LIMIT)
    session.with_store(remember)
    present = session.with_store(snapshot)
    if as_json:
        output.show_json(present)
    else:
        output.show(snapshot_lines(present), ascii_only)
    say_why_no_counters(session, set())
    problems = [f"{host.host}: {host.problem}" for host in present.hosts if host.problem]
    if as_json or not sys.stdout.isatty():  # or the user has just read them
        for problem in problems:
            output.say(f"rooftop: {problem}")
    return 1 if problems else 0


@click.command(cls=Commands, invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--start", metavar="WORKLOAD", shell_complete=options.complete_workload,
              help="Start this workload at once, or your own FILE.py:FUNCTION.")  # fmt: skip
@options.settings
@click.option("--seconds", type=options.SECONDS, help="Each workload's time limit. Default: 10m.")
@click.option("-1", "--once", is_flag=True, help="Print one snapshot and exit.")
@options.as_json
@click.option("--host", "hosts", metavar="HOST", multiple=True, help="Watch this host over ssh. Repeat for more.")
@click.option("--remote-command", metavar="COMMAND", help="How to start rooftop on the other hosts.")
@options.ascii_only
@options.record
@options.source
@options.root
@options.counters
@options.servers
@click.version_option(__version__, "-V", "--version", prog_name="rooftop")
@click.pass_context
def command(
    ctx: click.Context,
    /,
    start: str | None,
    settings: tuple[tuple[str, str], ...],
    seconds: float | None,
    once: bool,
    as_json: bool,
    ascii_only: bool,
    record: Path | None,
    force: bool,
    **source: Any,
) -> int:
    """See what a GPU really achieves, and what limits it.

    With no command, opens the dashboard. It only watches until you press 1, 2 or 3.
    """
    if ctx.invoked_subcommand:
        early = [
            each
            for each in ctx.command.params
            if ctx.get_parameter_source(each.name or "") is ParameterSource.COMMANDLINE
        ]
        if early:
            flag = early[0].opts[-1]
            raise UsageError(f"{flag} must come after the command: rooftop {ctx.invoked_subcommand} {flag} …")
        return 0

    from rooftop.check.health_watch import HealthWatch
    from rooftop.cli.sessions import Local, opened, show_tried
    from rooftop.views.tried import Tried
    from rooftop.workloads.registry import lookup

    first = None
    if start:
        workload, given = lookup(start)
        first = workload.name, given | dict(settings)
        workload.parse(first[1])
    live = not once and not as_json and on_terminal()
    if start and not live:
        raise UsageError(f"--start needs the dashboard, and so a terminal. Use ssh -t, or rooftop run {start}.")

    session, servers = _session(about_servers={} if start else dict(settings), **source)
    tried = Tried(session.store)
    session.subscribe(tried)
    with opened(session, record, force, watching=True), servers.running() if servers else nullcontext():
        session.add_measured_cpu_roofs()
        if isinstance(session, Local):  # another host watches its own
            HealthWatch(session, delay=1 if live else 0, is_snapshot=not live).start()
        if live:
            from rooftop.tui.control import Control
            from rooftop.tui.opening import open_dashboard

            status = open_dashboard(Control(session, seconds, first), ascii_only or output.wants_ascii())
        else:
            if not once and not as_json:
                output.say("rooftop: not a terminal, so here is one snapshot. For the dashboard over SSH, use ssh -t.")
            return _snapshot(session, servers, as_json, ascii_only)
    if not status:  # After a signal or a hang-up, nobody may be there to read it.
        show_tried(session.with_store(lambda _: tried.finish(quit=True)), ascii_only)
    return status
