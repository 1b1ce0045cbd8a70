"""Collectives, long steps and stops."""

import json
import os
import queue
import subprocess
import sys

import pytest
import torch

from rooftop import events as ev
from rooftop.workloads.registry import WORKLOADS
from rooftop.workloads.runtime.context import Context
from rooftop.workloads.runtime.harness import Harness
from rooftop.workloads.runtime.jobs import Finish, Job
from rooftop.workloads.runtime.spec import Target
from support import document, rooftop, sets

OPS = {"all_reduce": 2 * 2 / 3, "all_gather": 2 / 3, "reduce_scatter": 2 / 3, "all_to_all": 2 / 3}
RANK = """
import json, sys, torch
from torch import distributed
from rooftop.workloads.runtime.collectives import Collective

rank = int(sys.argv[1])
distributed.init_process_group("gloo", store=distributed.FileStore(sys.argv[2], 2), rank=rank, world_size=2)
torch.manual_seed(rank)
torch.manual_seed = lambda seed: None  # as on unlike GPUs, where one seed gives other numbers
found = {}
for op in sys.argv[3:]:
    collective = Collective(op, 1000, rank, 2, torch.device("cpu"))
    sound, run = collective.verify(), collective.run
    collective.run = lambda: (run(), collective._received[7].add_(1))
    corrupt = collective.verify()
    collective.run = lambda: None
    found[op] = sound[1], corrupt[1], collective.verify()[1] > sound[0] / 3
print(json.dumps(found))
"""


@pytest.mark.load
@pytest.mark.slow
def test_each_collective_has_nccl_tests_bus_factor_and_verified_values():
    flags = [*sets(bytes=12 * 2**16, ranks=3), "--seconds", 0.2, "--device", "cpu"]
    runs = document("sweep", "allreduce", f"op={','.join(OPS)}", *flags, status=0)["runs"]
    for run, factor in zip(runs, OPS.values(), strict=True):
        (result,) = run["results"]
        assert result["bus_gb_per_s"] == pytest.approx(factor * 12 * 2**16 * result["steps"] / result["seconds"] / 1e9)
        assert result["values_checked"] >= 3 * 2**16 and not result["values_wrong"]


def test_verifying_trusts_no_seed_and_notices_a_wrong_value_or_a_collective_that_did_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    words = [[sys.executable, "-c", RANK, str(rank), tmp_path / "store", *OPS] for rank in range(2)]
    for rank in [subprocess.Popen(each, stdout=subprocess.PIPE) for each in words]:
        assert json.loads(rank.communicate()[0].splitlines()[-1]) == {op: [0, 1, True] for op in OPS}


@pytest.mark.slow
def test_a_step_that_would_outlast_the_stall_timeout_is_declined_before_it_starts(tmp_path):
    words = ["run", "matmul", *sets(dtype="fp64", size=16384)]
    run = document(*words, node="t4x2", status=1)
    assert run["status"] == "skipped" and "at least 35." in run["reason"] and "stall_timeout" in run["reason"]
    (tmp_path / "c.toml").write_text("[run]\nstall_timeout = 200")
    assert "stall_timeout" not in rooftop(*words, "--config", tmp_path / "c.toml", node="t4x2").stderr


def run_harness(config, workload, given, orders=()):
    events, inbox = [], queue.SimpleQueue()
    for order in orders:
        inbox.put(order)
    plan = WORKLOADS[workload].plan(given, Target("cpu", "CPU"), config)
    job = Job("run", ev.Device("cpu", 0, "cpu", "test", t=0), plan, 0.01)
    Harness(job, Context(torch.device("cpu"), 2**10), inbox, events.append).run()
    return [type(event) for event in events]


def test_a_stop_during_the_build_verifies_nothing(config):
    assert ev.Verified in run_harness(config, "pattern", {"bytes": "1MiB"})
    assert run_harness(config, "pattern", {"bytes": "1MiB"}, [Finish()])[-1] is ev.Ready


@pytest.mark.slow
def test_a_memory_test_that_is_slow_but_moving_is_no_hang(tmp_path):
    """One pass takes 8 s, against a stall timeout of 5 s."""
    slow = (
        "import time, torch\nfrom rooftop.workloads import pattern\npattern._LARGEST_BLOCK = 2**18\n"
        "equal = torch.equal\ntorch.equal = lambda *a: time.sleep(0.25) or equal(*a)"
    )
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nif sys.argv[0] == '-m': exec({slow!r})")
    start = {"command": "start", "workload": "pattern", "given": {"bytes": "4MiB"}, "seconds": 0.1, "patience": 5}
    script = (
        "from rooftop.events.commands import decode_command\nfrom rooftop.config import load_config\n"
        "from rooftop.session.local import LocalSession\n"
        "session = LocalSession(load_config(), cpu_only=True)\nsession.open()\n"
        f"session.send(decode_command({json.dumps(start).encode()}))\n"
        "host = session.store.hosts['']\nsession.wait(lambda: host.run and host.run.ended)\n"
        "print(host.run.ended.status, host.run.ended.reason)\nsession.close()"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True
    )
    assert done.stdout == b"done None\n", done.stderr
