import functools
from pathlib import Path
from typing import Any

import click

from rooftop.check.evidence import Evidence
from rooftop.check.judge import judge
from rooftop.check.many_nodes import expecting
from rooftop.check.results import Report, Verdict, load_report
from rooftop.check.rules.node.ordered_model import expecting_model
from rooftop.check.runner import Runner
from rooftop.cli import COULD_NOT_CHECK, options, output
from rooftop.cli.sessions import Local, interruption, opened
from rooftop.cli.soak_progress import SoakProgress, is_soaking, soak_line
from rooftop.cli.verdicts import (
    attempt,
    deliver,
    expect_nodes_option,
    fail_on_option,
    report_option,
    require_safe_reports,
    status_after_failure,
    with_reasons,
)
from rooftop.common import file_kinds, text
from rooftop.common.errors import Failure, UsageError
from rooftop.common.files import require_distinct
from rooftop.config import Config
from rooftop.hardware import catalogue
from rooftop.logs.opening import open_log
from rooftop.session import launcher
from rooftop.state.store import Store
from rooftop.views import explain


def _recorded(path: Path, config: Config) -> Evidence:
    with file_kinds.expecting(path, "a recording from rooftop check --record", file_kinds.CHECK_RECORDING):
        log = open_log(path, config)
        evidence = Evidence.of(log.events())
        for remark in log.remarks():
            output.say(f"rooftop: {remark}")
        if not evidence.began:
            raise Failure(f"{path} holds no check. Record one with rooftop check --record FILE.")
    return evidence


def _show_progress(runner: Runner, status: output.Status, soak: SoakProgress) -> None:
    def describe(store: Store) -> str:
        if is_soaking(runner.evidence):
            return soak_line(runner.evidence)
        busy = next((device for device in store.ordered() if device.device_run), None)
        headline = explain.headline(store, busy).text if busy else ""
        return f"{text.clock(runner.evidence.seconds)}  {headline}"

    status.update(runner.topic, runner.session.with_store(describe))
    for line in runner.session.with_store(lambda _: soak.tell({"": runner.evidence}, runner.so_far)):
        output.say(line)


@click.command(short_help="Accept or reject this node, or a cluster.")
@click.option("--passive", is_flag=True, help="Only read the GPUs' state. This runs no load and needs no torch.")
@click.option("--expect-gpus", type=click.IntRange(0, 1024), metavar="N", help="Fail unless there are this many GPUs.")
@click.option("--expect-model", metavar="NAME", help="Fail unless every GPU is this model, such as h100-sxm.")
@click.option(
    "--host", "hosts", metavar="HOST", multiple=True, help="Check this host over ssh. Repeat it, or give 'node[01-16]'."
)
@click.option("--remote-command", metavar="COMMAND", help="The command that starts rooftop on the other hosts.")
@click.option("--controlled", hidden=True, help="Run this order, and print the events: the far end of --host.")
@expect_nodes_option
@click.option("--baseline", type=options.FILE, metavar="FILE", help="Compare with this earlier JSON report.")
@click.option("--soak", type=options.SECONDS, metavar="TIME", help="Also burn the node in for so long: 10m, or 8h.")
@fail_on_option
@click.option("--reason", "as_reason", is_flag=True, help="Print only the worst problem, in one line for scontrol.")
@report_option
@click.option("--replay", type=options.FILE, metavar="FILE", help="Judge a recorded check again, and run nothing.")
@options.as_json
@options.record
@options.source
@options.root
def command(
    passive: bool,
    expect_gpus: int | None,
    expect_model: str | None,
    hosts: tuple[str, ...],
    remote_command: str | None,
    controlled: str | None,
    expect_nodes: int | None,
    baseline: Path | None,
    soak: float | None,
    fail_on: Verdict,
    as_reason: bool,
    reports: tuple[Path, ...],
    replay: Path | None,
    as_json: bool,
    record: Path | None,
    force: bool,
    **source: Any,
) -> int:
    """Load every GPU for about a minute, and say whether the node is sound.

    With --host, it checks those nodes side by side, and compares them. Started on each node by torchrun or srun, it
    also tests the network, and rank 0 reports on all.

    Exit status: 0 pass, 1 warn, 2 fail, 3 could not check.
    """
    if controlled:
        from rooftop.cli.check_hosts import obey

        return obey(controlled, source)
    config = source["config"]
    on_cpu = source["device"] == "cpu"
    if passive and soak:
        raise UsageError("--soak puts load on the GPUs, which --passive forbids. Give one of them.")
    if on_cpu and (expect_gpus or expect_model):
        flag = "--expect-gpus" if expect_gpus else "--expect-model"
        raise UsageError(f"--device cpu looks at no GPU, so {flag} cannot be checked. Give one of them.")
    if as_json and as_reason:
        raise UsageError('--reason and --json both print to stdout. Give one of them: the JSON has a "reason" too.')
    model = None if expect_model is None else catalogue.find(expect_model, config)
    if replay and (passive or soak or record or source["root"] or expect_gpus is not None):
        raise UsageError("--replay judges what was recorded. Only --config, --baseline and --expect-model change that.")
    if hosts and (record or replay):
        raise UsageError("--record and --replay are for one node, and do not go with --host. Save --report FILE.json.")
    if remote_command and not hosts:
        raise UsageError("--remote-command is for other hosts. Name them with --host.")
    launch = None if replay else launcher.detect()
    if launch and hosts:
        raise UsageError("Under srun or torchrun each node checks itself. Leave --host out, or run it outside them.")
    if launch and launch.local_world > 1:
        raise UsageError("Start one check on each node: --nproc-per-node 1 for torchrun, --ntasks-per-node 1 for srun.")
    rank = launch.rank if launch else 0
    if rank > 0:  # only rank 0 writes files
        reports, record = (), None
    # Only a JSON report may replace the baseline: that is how a baseline is refreshed.
    require_distinct([baseline, record, *(path for path in reports if path.suffix.lower() != ".json")])
    require_safe_reports(reports, force, [record, replay])
    baseline_report = load_report(baseline) if baseline else None

    def complete(report: Report) -> Report:
        return with_reasons(expecting_model(report, model))

    soak_progress = SoakProgress(reports, complete)

    def conclude(report: Report, *evidence: Evidence) -> int:
        """`evidence` is in the order of the report's nodes."""
        report = complete(expecting(report, expect_nodes))
        by_host = {node.host: each for node, each in zip(report.node_reports, evidence, strict=False)}
        if as_reason:
            return deliver(report, by_host, reports, report.reason or "", fail_on)
        return deliver(report, by_host, reports, report if as_json else None, fail_on)

    if replay:
        recorded = _recorded(replay, config)
        return conclude(judge(recorded, config.check, baseline_report), recorded)
    if hosts:
        from rooftop.cli.check_hosts import Order, check_hosts

        order = Order(passive, expect_gpus, soak or 0, config.check, config.remote.owner_timeout)
        report, evidence = check_hosts(hosts, remote_command, order, baseline_report, source, soak_progress)
        return conclude(report, *evidence)

    session = Local(**source)
    stop = interruption()
    progress = output.Status()
    cluster = None
    with opened(session, record, force):
        runner = Runner(session, stop, baseline_report)
        if launch:
            from rooftop.check.job_ranks import Cluster

            cluster = Cluster(runner, launch)
        if not passive and rank == 0:
            runner.while_waiting.append(lambda: _show_progress(runner, progress, soak_progress))
        runner.begin(passive, on_cpu, expect_gpus, soak or 0, launch.world if launch else 1)
        runner.load()
        if cluster and rank > 0:
            try:
                return cluster.follow()
            except Failure as error:
                own = complete(runner.own_report())
                if stop.is_set() and all(finding.required for finding in own.problems):
                    return COULD_NOT_CHECK  # or a cancelled job's log would hold every rank's report, interleaved
                output.say(f"rooftop: {text.clean(str(error))} This is rank {rank}'s own result.")
                # Its own pass says nothing of the cluster.
                return deliver(own, {}, (), own if as_json else None) or COULD_NOT_CHECK
        if cluster:
            cluster.lead(with_network=not passive)
        runner.end()
    progress.clear()
    soak_progress.close()

    exit_status = conclude(judge(runner.evidence, config.check, baseline_report), runner.evidence)
    if cluster and not attempt(functools.partial(cluster.announce, exit_status)):
        return status_after_failure(exit_status)
    return exit_status
