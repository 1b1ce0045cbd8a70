"""Running a job under `rooftop profile`, to its end. Whatever goes wrong here, the job runs on."""

import math
import os
import signal
import threading
import time
from collections.abc import Sequence

from rooftop import events as ev
from rooftop.cli import output
from rooftop.cli.sessions import interruption
from rooftop.common import threads
from rooftop.common.errors import Failure
from rooftop.common.text import clean
from rooftop.events.profile import EXACT_FLOPS
from rooftop.session.base import Session
from rooftop.session.cpu_roofs import cpu_roofs
from rooftop.session.job.attached import AttachedJob
from rooftop.session.job.output import JobLog
from rooftop.session.job.session import JobSession, ProfilingSession
from rooftop.state.store import Store

_PID_SECONDS = 10  # for which --pid samples, with no dashboard and no --seconds
_LAST_SAMPLES = 5  # seconds to wait for them


def _cpu_dtypes(store: Store, for_plot: bool) -> set[str]:
    if not (job := store.job):
        return set()
    ranks = [rank for rank in job.ranks if rank.dev == ev.CPU]
    operators = [each for rank in ranks for each in rank.activity(job.steps_of(rank), store.now).operators]
    dtypes = {each.dtype for each in operators if each.dtype and each.family in EXACT_FLOPS}
    return dtypes or ({"fp32"} if operators or (ranks and for_plot) else set())


def add_cpu_roofs(session: Session, dtypes: set[str] | None = None, for_plot: bool = False) -> None:
    """Adds them for these dtypes, or else for those that the profile's operators use on the CPU."""
    dtypes = dtypes or session.with_store(lambda store: _cpu_dtypes(store, for_plot))
    if not dtypes:
        return
    notice = "rooftop: measuring this CPU's roofs. They are kept for next time."
    if roofs := cpu_roofs(session.config, sorted(dtypes), lambda: output.say(notice)):
        session.emit(roofs)


def _report_thread_deaths(session: JobSession) -> None:
    """Other commands end on one, by a SIGINT, which here would be passed on to the job."""

    def report(death: threading.ExceptHookArgs) -> None:
        if death.exc_value:
            text = f"A part of rooftop failed, and the job goes on: {threads.describe_bug(death.exc_value)}"
            session.emit(ev.JobNote(text, t=ev.now()))

    threading.excepthook = report


def _pass_output_on(session: JobSession, log: JobLog) -> None:
    while not session.ended.wait(0.05):
        log.pass_on()
    if log.pass_on_the_rest():
        log.path.unlink(missing_ok=True)
    else:
        output.say(f"rooftop: the job's output is in {log.path}")


def _watch(session: JobSession, log: JobLog, rank: int | None, ascii_only: bool) -> None:
    from rooftop.tui.control import Control
    from rooftop.tui.model.profile import ProfileUi
    from rooftop.tui.opening import open_dashboard

    control, status = Control(session), 0
    control.ui.profile = profile = ProfileUi(rank, session)
    try:
        status = open_dashboard(control, ascii_only)
    except Exception as error:
        output.say(f"rooftop: the dashboard failed, and the job goes on: {clean(threads.describe_bug(error))}")
    session.process.pass_signals_on()
    signal.signal(signal.SIGTSTP, signal.SIG_DFL)
    if profile.decision == "leave" and not session.ended.is_set():
        session.leave_running()
        output.say(f"rooftop: the job keeps running as process {session.process.pid}. Its output goes to {log.path}")
        return
    if profile.decision == "stop":
        session.process.send(signal.SIGINT)
        output.say("rooftop: the job has been interrupted. Ctrl-C does so again, and Ctrl-\\ ends it at once.")
    elif status > 128:
        session.process.send(status - 128)
    _pass_output_on(session, log)


def _await_end(session: JobSession, seconds: float = math.inf) -> None:
    """A signal that reaches another thread is handled only between waits."""
    deadline = time.monotonic() + seconds
    while not session.ended.wait(0.05) and time.monotonic() < deadline:
        pass


def run_job(
    session: JobSession, command: Sequence[str], rank: int | None, ascii_only: bool, seconds: float | None
) -> None:
    """Returns when it is time for the report."""
    if (session.log or seconds) and not session.gpus:  # The CPU cannot be measured while the job uses it.
        add_cpu_roofs(session, {"fp32"})
    _report_thread_deaths(session)
    session.process.pass_signals_on()
    try:
        session.start_job(command)
    except BaseException:
        if session.log:
            session.log.path.unlink()
        raise
    if session.log:
        _watch(session, session.log, rank, ascii_only)
    else:
        _await_end(session, seconds or math.inf)
        if not session.ended.is_set():
            session.leave_running()
            return
    for number in (signal.SIGINT, signal.SIGTERM):  # with the job gone, they are for rooftop again
        signal.signal(number, signal.default_int_handler)


def wait_for_job(session: JobSession) -> None:
    if not session.ended.is_set():
        output.say(
            f"rooftop: the job keeps running as process {session.process.pid}, no longer sampled. Ctrl-C stops it."
        )
        _await_end(session)


def end_as_interrupted() -> None:
    """A shell leaves its loop only if the command died of the SIGINT, and not if it exited with 130."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.kill(os.getpid(), signal.SIGINT)


def watch_running(
    session: ProfilingSession, pid: int, on_dashboard: bool, rank: int | None, ascii_only: bool, seconds: float | None
) -> int:
    """Samples a job that rooftop did not start, and returns the exit status."""
    session.settle()
    job, status = AttachedJob(session, pid, session.emit), 0
    try:
        if on_dashboard:
            from rooftop.tui.control import Control
            from rooftop.tui.model.profile import ProfileUi
            from rooftop.tui.opening import open_dashboard

            control = Control(session)
            control.ui.profile = ProfileUi(rank)
            status = open_dashboard(control, ascii_only)
        else:
            interrupted = interruption()
            session.wait(lambda: job.ended.is_set() or interrupted.is_set(), seconds or _PID_SECONDS)
    finally:
        job.stop(_LAST_SAMPLES)
    if job.failure and not session.with_store(lambda store: store.job and store.job.lines):
        raise Failure(job.failure)
    return status
