"""Watching applies the check's passive rules: in the dashboard, in `--once` and in `serve`."""

import os
import subprocess
import sys
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

from support import STAND, command, dashboard, document, empty_host, eventually, free_port, on_node, rooftop

FAULTY = "h100x8+remap-pending+nvlink-down"


def health_of(snapshot):
    return [device["health"] for device in snapshot["devices"]]


def test_a_snapshot_has_the_checks_own_findings():
    snapshot = document("--once", "--root", empty_host(), node=FAULTY, status=0)
    checked = [each for each in document("check", "--passive", node=FAULTY)["findings"] if each["status"] == "fail"]
    assert [each | {"host": None} for each in snapshot["findings"]] == checked and len(checked) == 2
    assert health_of(snapshot) == ["fail", "fail", *["pass"] * 6]
    printed = rooftop("--once", "--root", empty_host(), node=FAULTY).stdout
    assert printed.startswith("FAIL GPU 0: A row remap") and "FAIL nvlink" in printed


@pytest.mark.parametrize("node", ["h100x8+training", "a100+mig", None])
def test_a_node_in_use_is_healthy(node):
    snapshot = document("--once", "--root", empty_host(), node=node, env={"CUDA_LAUNCH_BLOCKING": "1"})
    assert set(health_of(snapshot)) == {"pass"} and snapshot["findings"] == []


def test_the_dashboard_marks_the_row_and_is_headed_by_the_remedy():
    with dashboard("--root", empty_host(), node=FAULTY, size=(80, 24)) as screen:
        lines = screen.see("FAIL nvlink").splitlines()
    assert "FAIL GPU 0: A row remap" in lines[1] and "reset the GPU" in " ".join(map(str.strip, lines[1:4]))


@pytest.mark.slow
def test_serve_follows_faults_as_they_come_and_go(tmp_path):
    """Passes come five times a second here. GPU 2's Xid is a program's own, and GPU 3's health never answers."""
    subprocess.run([sys.executable, STAND / "make-host", tmp_path], check=True)
    quick = "from rooftop.check import health_watch as watch\nwatch.EVERY, watch.PATIENCE = 0.2, 1.5"
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nif 'serve' in sys.argv: exec({quick!r})")
    port, opener = free_port(), urllib.request.build_opener(urllib.request.ProxyHandler({}))
    settings = ["0.remap_pending 1", "0.ecc_corrected 12", "1.pcie_replays 0+1000", "@2 2.xid 31"]
    settings += ["3.pcie_replays hang", "@2 4.xid 48"]

    def series(name):
        try:
            body = opener.open(f"http://127.0.0.1:{port}/metrics", timeout=10).read().decode()
        except OSError:
            return {}
        samples = (each for family in text_string_to_metric_families(body) for each in family.samples)
        return {
            tuple(value for label, value in sorted(each.labels.items()) if label not in ("uuid", "name")): each.value
            for each in samples
            if each.name == f"rooftop_{name}"
        }

    standing = {("remapping", "0", "fail"), ("pcie", "1", "warn"), ("responding", "3", "fail"), ("xids", "4", "fail")}
    words = [*on_node("h100x8", *settings), *command("serve", "--listen", port, "--root", tmp_path)]
    with subprocess.Popen(words, env=os.environ | {"PYTHONPATH": str(tmp_path)}) as server:
        try:
            eventually(lambda: set(series("finding")) == standing)
            assert series("ecc_errors_total")["0", "corrected"] == 12 and series("remap_pending")["0",] == 1
            assert series("nvlinks")["0", "up"] == 18 and series("health")["2", "pass"] == 1
            assert series("device_state")["3", "ok"] == 1  # its samples do not wait for its health
            state = tmp_path / "sys/class/infiniband/mlx5_4/ports/1/state"
            for written, found in (("1: DOWN", {("infiniband", "", "fail")}), ("4: ACTIVE", set())):
                state.write_text(written)
                eventually(lambda: set(series("finding")) == standing | found)  # noqa: B023
                assert series("port_up")["mlx5_4", "1"] == (not found)
        finally:
            server.terminate()
