"""`check --host`, through a real sshd."""

import gzip
import json
import re
import shlex
import signal
import subprocess

import pytest

from rooftop import events as ev
from rooftop.check.ssh_hosts import HostCheck
from rooftop.cli.host_progress import progress_lines
from sshd import Sshd
from support import DATA, ROOFTOP, alive, command, document, eventually, rooftop, strict_json, workers_of

RECORDED = gzip.decompress((DATA / "recording-1.jsonl.gz").read_bytes()).decode().splitlines(keepends=True)
LOAD_BEGINS = next(place for place, line in enumerate(RECORDED) if '"progress"' in line)
BEFORE_LOAD, FROM_LOAD = RECORDED[:LOAD_BEGINS], RECORDED[LOAD_BEGINS:]


@pytest.fixture
def server(tmp_path):
    with Sshd(tmp_path) as running:
        yield running


def t4_node(name, *settings):
    own = [f"{gpu}.{key} {key}-{name}-{gpu}" for gpu in (0, 1) for key in ("uuid", "serial")]
    return shlex.join(command(node="t4x2", settings=[*own, *settings]))


def sends(folder, name, lines, then=":", gpus=None):
    """A far end that sends these lines of a recorded check, as from GPUs of its own."""
    (folder / name).write_text("".join(lines).replace('"GPU-', f'"GPU-{gpus or name}-'))
    return f"cat {folder / name}; {then}; :"


def outcomes(report):
    return {
        node["host"]: (
            node["verdict"],
            " ".join(each["message"] for each in node["findings"] if each["check"] == "ssh"),
        )
        for node in report["nodes"]
    }


def test_each_host_gets_its_own_verdict_and_the_page_has_what_a_return_needs(server, tmp_path):
    far = {"node01": "printf 'Welcome!\\n{'; " + t4_node("a"), "node02": t4_node("b", "1.ecc_uncorrected 2")}
    flags = [*server.hosts_that_run(far), "--host", "node[01-02]", "--host", "dead,password", "--expect-nodes", 4]
    done = rooftop("check", "--passive", *flags, "--json", "--report", tmp_path / "r.html", status=2)
    report = strict_json(done.stdout)
    assert [verdict for verdict, _ in outcomes(report).values()] == ["pass", "fail", "unknown", "unknown"]
    assert report["nodes"][3]["findings"][0]["remedy"] == "Run ssh-copy-id password, or ssh-add."
    assert report["findings"][-1]["message"] == "2 nodes reported, and 4 expected."
    assert "node02: FAIL: GPU 1" in done.stderr
    page = (tmp_path / "r.html").read_text()
    findings = page[page.index("<h2>Findings") : page.index("<h2>Hardware")]
    assert "serial serial-b-1" in findings and "serial-b-0" not in findings and "uuid-a-0" in page


def test_a_host_whose_check_does_not_arrive_whole_is_neither_passed_nor_blamed(server, tmp_path):
    with server.rooftop_config.open("a") as config:
        config.write("[check]\njoin_timeout = 5\n")
    far = {
        "whole": sends(tmp_path, "whole", RECORDED),
        "crashes": sends(tmp_path, "crashes", RECORDED[: LOAD_BEGINS + 3], "kill -9 $$"),
        "freezes": sends(tmp_path, "freezes", BEFORE_LOAD, "cat >/dev/null"),
        "garbles": sends(tmp_path, "garbles", [*BEFORE_LOAD, '{"event":"xid","dev":"0","co\n', *FROM_LOAD]),
        "mute": "true",
    }
    found = outcomes(document("check", *server.hosts_that_run(far), "--host", ",".join(far), status=3))
    assert found.pop("whole") == ("pass", "")
    assert {verdict for verdict, _ in found.values()} == {"unknown"}
    assert re.fullmatch(r"Its check ended after 0:\d\d: ssh ended with status \d+\..*", found["crashes"][1])
    assert found["freezes"][1].endswith("nothing came from it for 5 s.")
    assert re.fullmatch(r"1 event from its rooftop \S+ could not be read\.", found["garbles"][1])
    assert found["mute"][1].startswith("It was not checked: ")


def test_a_host_with_the_first_release_is_checked_but_its_unverified_soak_is_no_pass(server, tmp_path):
    far = {"old": f'echo "$3" > {tmp_path}/order; {sends(tmp_path, "old", RECORDED)}'}
    flags = ["check", *server.hosts_that_run(far), "--host=old"]
    assert outcomes(document(*flags, status=0)) == {"old": ("pass", "")}
    limits = json.loads((tmp_path / "order").read_text())["limits"]
    assert "expect_ports" in limits and "expect_power_limit_w" not in limits  # that release refuses the second
    verdict, why = outcomes(document(*flags, "--soak=8h", status=3))["old"]
    assert verdict == "unknown" and "soak verifies nothing" in why


def test_a_login_that_a_busy_sshd_turns_away_is_tried_again(server, tmp_path):
    refusal = "echo kex_exchange_identification: reset >&2; exit 255"
    far = {"one": f"mkdir {tmp_path}/tried && {{ {refusal}; }}; {sends(tmp_path, 'one', RECORDED)}"}
    assert document("check", *server.hosts_that_run(far), "--host=one", status=0)["verdict"] == "pass"


def test_a_node_under_two_names_is_loaded_only_once(server, tmp_path):
    waits = sends(tmp_path, "alias", BEFORE_LOAD, f"cat >/dev/null; touch {tmp_path}/stopped", gpus="node")
    rest = f"touch {tmp_path}/began; until [ -e {tmp_path}/stopped ]; do sleep 0.1; done; "
    rest += sends(tmp_path, "rest", FROM_LOAD)
    far = {
        "node": sends(tmp_path, "node", BEFORE_LOAD, rest),
        "alias": f"until [ -e {tmp_path}/began ]; do sleep 0.1; done; sleep 1; {waits}",
    }
    report = document("check", *server.hosts_that_run(far), "--host", "alias,node", status=3)
    assert [(node["verdict"], node["same_node_as"]) for node in report["nodes"]] == [
        ("unknown", "node"),
        ("pass", None),
    ]


@pytest.mark.load
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGSTOP])
@pytest.mark.slow
def test_the_far_load_ends_when_the_near_end_is_interrupted_or_falls_silent(server, ending):
    with server.rooftop_config.open("a") as config:
        config.write("owner_timeout = 4\n")
    flags = [*server.hosts_that_run({"one": ROOFTOP}), "--host=one", "--device=cpu", "--soak=10m", "--json"]
    check = subprocess.Popen(command("check", *flags), stdout=subprocess.PIPE)
    try:
        workers = eventually(lambda: workers_of(server.process.pid))
        check.send_signal(ending)
        eventually(lambda: not any(map(alive, workers)))
        check.send_signal(signal.SIGCONT)
        (node,) = json.loads(check.communicate(timeout=60)[0])["nodes"]
    finally:
        check.kill()
    assert check.returncode == 3 and node["partial"]


def test_progress_shows_each_hosts_test_and_rate_and_fits_the_screen():
    checks = [HostCheck(f"node{number}") for number in range(30)]
    checks[29].connecting = True
    for line in RECORDED[: LOAD_BEGINS + 60]:
        checks[29].evidence(ev.decode(line.encode()))
    *_, busy, count = lines = [line.text for line in progress_lines(checks, 10)]
    assert len(lines) == 10 and count == "0 of 30 hosts done"
    assert busy.startswith("node29") and busy.endswith("[1/8] matmul: 711 TFLOPS on the slowest GPU")
