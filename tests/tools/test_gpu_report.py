"""The one command for a real GPU."""

import contextlib
import gzip
import importlib.metadata
import os
import platform
import re
import socket
import subprocess
import sys
import tarfile
import time
import zipfile
from pathlib import Path

import pip
import pytest

from support import ROOT, document, rooftop

TOOL = ROOT / "tools" / "gpu-report"
SERIAL = "1654922006536"


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools" / "gpu_report")


def test_it_carries_on_past_a_failure_and_a_hang_and_reports_each(tmp_path):
    from parts import Part
    from report import run_all

    cases = [
        ("echo broke; exit 3", 60, False, "FAILED with exit status 3"),
        ("sleep 600", 0.1, False, "OUT OF TIME"),
        ("echo MISSED", 60, False, "MISSED a target"),
        ("echo a job was NOT RUN", 60, False, "partly NOT RUN"),
        ("echo '# fine'", 60, False, "ok"),
        ("echo one tile; sleep 600", 2, True, "ok"),
        ("sleep 600", 0.1, True, "OUT OF TIME"),
    ]
    parts = [Part(str(at), most, ["sh", "-c", script], cut) for at, (script, most, cut, _) in enumerate(cases)]
    assert run_all(parts, time.monotonic() + 200, tmp_path, tmp_path / "report.md") is False
    report = (tmp_path / "report.md").read_text()
    assert re.findall(r"^\| \d \| (.*?) \|", report, re.MULTILINE) == [case[-1] for case in cases]
    assert "    broke" in report and "    # fine" in report and "    one tile" in report
    assert run_all(parts[4:5], time.monotonic(), tmp_path, tmp_path / "late.md") is False
    assert "| 4 | NOT RUN" in (tmp_path / "late.md").read_text()


@pytest.mark.parametrize("host", ["dgx-17.example.org", "gpu"])
def test_nothing_names_the_machine_and_the_recordings_still_replay(host, tmp_path, monkeypatch):
    from parts import Outcome, Part
    from report import write

    recording = tmp_path / "check.jsonl"
    rooftop("check", "--passive", "--record", recording, node="t4x2", settings=[f"0.serial {SERIAL}"])
    real = recording.read_text().replace(f'"hostname":"{socket.gethostname()}"', f'"hostname":"{host}"')
    recording.write_text(real + '{"event":"sam')
    monkeypatch.setattr(socket, "gethostname", lambda: host)
    uuids = re.findall(r'"uuid":"GPU-(.*?)"', real)
    said = f"On {host}, or {host.partition('.')[0]}: GPU-{uuids[0]} has serial {SERIAL}, and GPU-{uuids[1][:8]}..."
    write([Part("a", 1, [])], [Outcome("ok", 1, said)], tmp_path, tmp_path / "r.md")

    report, packed = (tmp_path / "r.md").read_text(), gzip.decompress((tmp_path / "r.tar.gz").read_bytes()).decode()
    assert "On host-1, or host-1: GPU-uuid-1 has serial serial-1, and GPU-uuid-2..." in report and report in packed
    assert SERIAL in real and not any(name in packed for name in (SERIAL, "dgx-17", *uuids))
    with tarfile.open(tmp_path / "r.tar.gz") as archive:
        (tmp_path / "packed").write_bytes(archive.extractfile("gpu-report/check.jsonl").read())
    replayed = document("replay", tmp_path / "packed")
    assert replayed["skipped_lines"] == 0 and [each["name"] for each in replayed["devices"]] == ["Tesla T4"] * 2
    assert '"hostname":"host-1"' in packed and document("check", "--replay", tmp_path / "packed")["verdict"] != "fail"


def save_wheel(folder, name, files):
    about = {
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n",
        "WHEEL": "Wheel-Version: 1.0\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(folder / f"{name}-1-py3-none-any.whl", "w") as wheel:
        for path, content in (files | {f"{name}-1.dist-info/{key}": value for key, value in about.items()}).items():
            wheel.writestr(path, content)


def test_its_python_borrows_the_packages_at_hand_and_installs_the_rest_apart(tmp_path):
    from environment import THIS_VERSION, make_python, requirements

    with pytest.raises(SystemExit, match="--make-wheels 3"):
        make_python(tmp_path / "venv", tmp_path)
    source = Path(pip.__file__).parent
    files = [path for path in source.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    save_wheel(tmp_path, "pip", {f"pip/{path.relative_to(source)}": path.read_bytes() for path in files})
    save_wheel(tmp_path, "lacking", {"lacking.py": ""})
    (tmp_path / "requirements.txt").write_text("lacking\nmsgspec\n")
    (tmp_path / "target").write_text("3.9 --machine x86_64")
    with pytest.raises(SystemExit, match=r"made for Python 3\.9"):
        make_python(tmp_path / "venv", tmp_path)
    (tmp_path / "target").write_text(f"{THIS_VERSION} --machine {platform.machine()}")
    python = make_python(tmp_path / "venv", tmp_path)
    code = "import lacking, msgspec, rooftop; print(lacking.__file__, msgspec.__file__, rooftop.__file__)"
    lacking, borrowed, ours = subprocess.check_output([python, "-c", code], cwd="/", text=True).split()
    assert lacking.startswith(str(tmp_path)) and not borrowed.startswith(str(tmp_path))
    assert Path(ours) == ROOT.resolve() / "rooftop" / "__init__.py"
    assert subprocess.check_output([python.with_name("rooftop"), "--version"]).startswith(b"rooftop")
    if sys.version_info >= (3, 11):
        assert "pytest" in requirements() and not any(each.startswith("torch") for each in requirements())


JOB = """
import json, os, sys, time, torch
x, began, profiled = torch.ones(256, 256), time.perf_counter(), "ROOFTOP_PROFILE" in os.environ
while profiled and time.perf_counter() - began < 2: torch.nn.ReLU()(x), time.sleep(0.01)
times = {"steps": 80 if profiled else 100, "seconds": 2, "warm_up_seconds": 0}
json.dump(times, open(sys.argv[1], "w"))
"""


@pytest.mark.slow
def test_a_jobs_own_clock_stands_beside_the_profiles(tmp_path, capsys, monkeypatch):
    import profiled_jobs

    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(profiled_jobs, "PROFILE", [*profiled_jobs.PROFILE, "--device=cpu"])
    profiled_jobs.compare([sys.executable, "-c", JOB], 1e12, tmp_path / "job.jsonl")
    alone, profiled, profile, step, *_ = capsys.readouterr().out.splitlines()
    assert "20.0 ms a step" in alone and "50.0 TFLOPS" in alone
    assert "25.0 ms a step" in profiled and "1.250× as long" in profiled
    assert f"{document('replay', tmp_path / 'job.jsonl')['profile']['seconds']:.1f} s, of which" in profile
    assert step.startswith("    Step ")


def test_a_job_that_lacks_its_package_is_not_run_and_one_that_fails_says_why(tmp_path, capsys, monkeypatch):
    import jobs
    import profiled_jobs

    monkeypatch.setattr(
        jobs, "JOBS", {"a": jobs.Job(None, "no_such_package", None), "b": jobs.Job(None, "torch", None)}
    )
    assert profiled_jobs.main(tmp_path) == 1
    said = capsys.readouterr().out
    assert "a: NOT RUN, since this Python lacks no_such_package" in said
    assert "FAILED: exit status 2" in said and "invalid choice" in said


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(["r.md"], "r.tar.gz exists"), (["--parts", "jobs,tile"], "no part 'tile'"), (["--make-wheels", "12"], "such as")],
)
def test_bad_usage_is_refused_and_an_earlier_report_is_kept(arguments, words, tmp_path):
    (tmp_path / "r.tar.gz").write_text("mine")
    env = os.environ | {"PYTHON": sys.executable}
    done = subprocess.run([TOOL, *arguments], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 2 and words in done.stderr and (tmp_path / "r.tar.gz").read_text() == "mine"


def test_no_wheel_asks_for_a_torch_of_its_own():
    import environment

    for wanted in environment.requirements():
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):  # a backport for another Python
            needs = importlib.metadata.requires(re.split(r"[^\w-]", wanted)[0]) or []
            assert [each for each in needs if re.match(r"torch\b", each) and "extra" not in each] == [], wanted
