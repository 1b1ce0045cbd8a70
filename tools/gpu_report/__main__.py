"""Runs what needs a real GPU, on this Python and its torch, and writes a report. See docs/real-gpus.md.

PYTHON names another Python than python3. The exit status is 0 only if every part ran and was ok.
"""

import argparse
import importlib.util
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from environment import WHEELS, make_python, make_wheels
from parts import USUAL_PARTS, all_parts, versions
from report import archive_of, run_all

_MINUTES = 9.0
_NAMES = list(all_parts(Path(), Path()))


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/gpu-report", description=__doc__)
    parser.add_argument("report", nargs="?", type=Path, default=Path(time.strftime("gpu-report-%Y%m%d-%H%M%S.md")))
    parser.add_argument("--parts", default=",".join(USUAL_PARTS), help=f"of {', '.join(_NAMES)} (default: %(default)s)")
    parser.add_argument("--minutes", type=float, default=_MINUTES, help="at most, for everything (default: 9)")
    parser.add_argument("--make-wheels", metavar="3.N", help="only make gpu-wheels/, for that version of Python")
    parser.add_argument("--machine", choices=["x86_64", "aarch64"], default="x86_64", help="for the wheels")
    options = parser.parse_args()
    if options.make_wheels is not None:
        if not re.fullmatch(r"3\.[1-9]\d", options.make_wheels):
            parser.error("--make-wheels takes the version of the GPU machine's Python, 3.10 or later, such as 3.12.")
        return options
    options.parts = [name.strip() for name in options.parts.split(",")]
    if unknown := [name for name in options.parts if name not in _NAMES]:
        parser.error(f"there is no part '{unknown[0]}'. Choose from: {', '.join(_NAMES)}.")
    if not 0 < options.minutes <= 600:
        parser.error("--minutes must be above 0, and at most 600.")
    for path in (options.report, archive_of(options.report)):
        if path.exists():
            parser.error(f"{path} exists. Choose another name.")
    if not importlib.util.find_spec("torch"):
        parser.error(f"{sys.executable} has no torch. Name a Python that has, as in: PYTHON=.venv/bin/python")
    return options


def _record_at_rest(python: Path, recording: Path) -> None:
    """This recording also holds the serial numbers that must be kept out of the report."""
    command = [str(python), "-m", "rooftop", "--once", "--record", str(recording)]
    subprocess.run(command, stdin=subprocess.DEVNULL, stdout=sys.stderr)
    if not recording.exists():
        sys.exit("rooftop did not start, as it says above.")
    if '"kind":"cpu"' in recording.read_text(encoding="utf-8"):
        sys.exit("This machine has no NVIDIA GPU. For a CPU, run ./test and the scripts in benchmarks/.")


def _report(options: argparse.Namespace, scratch: Path) -> bool:
    deadline = time.monotonic() + 60 * options.minutes
    # Or Python would write bytecode beside the borrowed packages.
    os.environ["PYTHONPYCACHEPREFIX"] = str(scratch / "bytecode")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["ROOFTOP_TEST_ALL"] = "gpu"  # or the tests would be skipped, and pass, where the driver is broken
    python, recordings = make_python(scratch / "venv", WHEELS), scratch / "recordings"
    recordings.mkdir()
    _record_at_rest(python, recordings / "at-rest.jsonl")
    chosen = [part for name, part in all_parts(python, recordings).items() if name in options.parts]
    stretch = max(1, options.minutes / _MINUTES)
    parts = [part._replace(most_seconds=part.most_seconds * stretch) for part in (versions(python), *chosen)]
    return run_all(parts, deadline, recordings, options.report)


def main() -> int:
    options = _options()
    if options.make_wheels:
        make_wheels(options.make_wheels, options.machine)
        return 0
    for number in (signal.SIGTERM, signal.SIGHUP):  # a part has a session of its own, and must end with this
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="gpu-report-", ignore_cleanup_errors=True) as scratch:
            sound = _report(options, Path(scratch))
    except OSError as error:
        sys.exit(f"Cannot write {error.filename or options.report}: {error.strerror}. Choose another path.")
    except KeyboardInterrupt:
        sound = False
    if options.report.exists():
        print(f"\nWrote {options.report}, and {archive_of(options.report)} with the recordings.", file=sys.stderr)
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
