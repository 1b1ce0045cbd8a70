"""Opening a session from the shared flags, and ending it in order."""

import os
import signal
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rooftop import events as ev
from rooftop.cli import recording_lost
from rooftop.cli.options import input_files
from rooftop.cli.output import say, show
from rooftop.common import text
from rooftop.common.errors import Failure, UsageError
from rooftop.common.files import require_distinct
from rooftop.config import Config
from rooftop.session.base import Session
from rooftop.session.local import LocalSession
from rooftop.session.recorder import FileRecorder
from rooftop.state.store import Store

if TYPE_CHECKING:
    from rooftop.views.tried import Setting


class Local(LocalSession):
    """This machine, as --gpus, --device, --interval, --root and --counters describe it."""

    def __init__(
        self,
        config: Config,
        gpus: tuple[str, ...] | None,
        device: str | None,
        interval: float | None,
        root: Path | None = None,
        counters: bool = False,
    ) -> None:
        if gpus and device == "cpu":
            raise UsageError("--gpus and --device cpu contradict each other. Give one of them.")
        if root and not os.path.isdir(root / "sys"):
            raise UsageError(f"--root {root} has no folder sys. Give the folder that holds the host's sys and proc.")
        super().__init__(config, interval, device == "cpu", gpus or (), root or Path("/"), counters)
        self._needs_gpu = device in ("gpu", "cuda")

    def open(self) -> None:
        super().open()
        if self._needs_gpu and ("", ev.CPU) in self.store.devices:
            raise Failure("No NVIDIA GPU or driver was found here. Leave --device out to use the CPU.")


@contextmanager
def opened(
    session: Session, record: Path | None = None, force: bool = False, watching: bool = False, keep_status: bool = False
) -> Iterator[None]:
    """Opens the session, records it and closes it. A command that is `watching` need not start a workload.

    If the recording fails, the command still does its work and prints its result. Then it exits as a failure, unless
    it must `keep_status`.
    """

    def problem(error: OSError) -> str:
        assert recorder
        return f"Recording to {record} failed: {error.strerror}. {recorder.what_is_on_disk()}"

    def on_error(error: OSError) -> None:
        host = session.with_store(lambda store: next(iter(store.hosts), ""))
        session.emit(ev.Notice(problem(error), t=ev.now(), host=host))

    for file in input_files() if record else ():
        require_distinct([file, record])
    recorder = FileRecorder(record, force, watching, on_error) if record else None
    if recorder:
        session.subscribe(recorder)
    try:
        session.open()
        here = session.store.hosts.get("")
        if here and here.header and here.header.note and not watching:  # a watcher shows it with the readings
            say(f"rooftop: {text.clean(here.header.note)}")
        yield
        if recorder:
            recorder.succeed()
    finally:
        session.close()
        if recorder:
            recorder.close()
            if recorder.error:
                say(f"rooftop: {text.clean(problem(recorder.error))}")
                if not keep_status:
                    recording_lost.set()
            elif recorder.kept_old_file:
                say(f"rooftop: {text.clean(str(record))} was left as it was, since no work began.")


def say_why_no_counters(session: Session, said: set[str]) -> None:
    """Tells a command's user, once for each reason, why --counters gives a GPU no dot. It adds to `said`."""

    def find(store: Store) -> dict[str, list[str]]:
        gpus_by_reason = defaultdict(list)
        for device in store.ordered():
            reason = device.absent.get("tflops")
            if reason and reason != ev.COUNTERS_WARMING and device.info.kind == "gpu" and reason not in said:
                gpus_by_reason[reason].append(device.full_title)
        return gpus_by_reason

    if not session.counters:
        return
    for reason, gpus in session.with_store(find).items():
        said.add(reason)
        say(text.clean(f"rooftop: --counters cannot estimate TFLOPS on {text.first_few(gpus)}: {reason}."))


def show_tried(settings: "list[Setting]", ascii_only: bool) -> None:
    """The dashboard's screen goes when it closes, so this leaves its figures in the terminal."""
    if any(each.result.results for each in settings):
        from rooftop.cli.comparisons import tried_lines
        from rooftop.views.tried import comparisons

        show(tried_lines(comparisons(settings))[1:], ascii_only)


def interruption() -> threading.Event:
    """Set by Ctrl-C, a kill or a hang-up, so that the command can end in order."""
    asked = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup means it
            signal.signal(number, lambda *_: asked.set())
    return asked
