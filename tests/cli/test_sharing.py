"""`run` and `sweep` on a node that other programs are using."""

import csv
import os
import subprocess

import pytest

from launching import launches, pretend_workers
from support import command, document, free_port, rooftop, strict_json

JOB_ON_1 = ["1.processes {parent}:9000000000", "1.mem_used 9000000000", "1.load_busy 1"]
UNSEEN_ON_2 = ["2.mem_used 9000000000"]
BRIEF = ("--seconds", 0.01)


@pytest.fixture
def node(tmp_path):
    return {"node": "v100x4", "settings": JOB_ON_1, "env": pretend_workers(tmp_path)}


def test_a_run_takes_the_free_gpus_and_names_the_rest(node):
    done = rooftop("run", "allreduce", *BRIEF, "--json", **node | {"settings": JOB_ON_1 + UNSEEN_ON_2}, status=0)
    run = strict_json(done.stdout)
    assert [(each["index"], each["shared"]) for each in run["results"]] == [(0, False), (3, False)]
    assert [(each["index"], each["use"]) for each in run["left_out"]] == [(1, "busy"), (2, "held")]
    assert "using GPU 1-2. This runs on GPU 0,3 only" in done.stderr


def test_a_sweep_keeps_to_the_free_gpus(node, tmp_path):
    shown = rooftop("sweep", "matmul", "size=256,512", *BRIEF, "--record", tmp_path / "r", **node, status=0).stdout
    assert launches(tmp_path / "r") == [("matmul", "0", "2", "3")] * 2
    assert "in use by another program: GPU 1." in shown and "shared" not in shown


@pytest.mark.parametrize(
    ("words", "name"),
    [
        (["run", "matmul"], "h100+training"),
        (["run", "matmul", "-g", "0,1"], "v100x4"),
        (["run", "allreduce"], "t4x2"),
        (["run", "matmul"], "h100+mig+training"),
        (["sweep", "matmul", "size=256,512", "-g", 1], "v100x4"),
    ],
)
def test_with_too_few_free_or_a_busy_one_named_it_refuses(node, words, name):
    settings = [] if "training" in name else JOB_ON_1
    found = document(*words, **node | {"node": name, "settings": settings}, status=1)
    for run in found.get("runs", [found]):
        assert (run["status"], run["results"]) == ("skipped", []) and "--share" in run["reason"]


def test_a_job_that_has_just_ended_is_waited_out_even_with_a_long_interval(node):
    settings = ["0.load_busy 1", "@0.5 0.load_busy 0"]
    assert document("run", "matmul", *BRIEF, "-i", 60, **node | {"node": "h100", "settings": settings}, status=0)


def test_a_shared_result_is_marked_in_every_form(node, tmp_path):
    run = document("run", "matmul", *BRIEF, "--share", **node, status=0)
    assert [each["shared"] for each in run["results"]] == [False, True, False, False] and run["left_out"] == []
    assert run["results"][1]["summary"].startswith("Shared with another program")
    rows = rooftop("run", "matmul", *BRIEF, "--share", **node).stdout.splitlines()
    assert [row[:5] for row in rows if row.endswith("shared")] == ["GPU 1"]
    flags = [*BRIEF, "--share", "-g", 1, "--csv", "--plot", tmp_path / "p.svg"]
    (row,) = csv.DictReader(rooftop("sweep", "matmul", "size=256", *flags, **node).stdout.splitlines())
    assert row["shared"] == "True" and "size 256, shared" in (tmp_path / "p.svg").read_text()


@pytest.mark.slow
def test_when_one_node_of_a_job_is_in_use_all_refuse_together(node):
    job = {"SLURM_STEP_ID": "0", "SLURM_NTASKS": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    ranks = [
        subprocess.Popen(
            command("run", "allreduce", *BRIEF, "--json", node=name),
            env=os.environ | node["env"] | job | {"SLURM_PROCID": str(rank)},
            stdout=subprocess.PIPE,
        )
        for rank, name in enumerate(["h100", "h100+training"])
    ]
    run, _ = (each.communicate(timeout=200)[0] for each in ranks)
    run = strict_json(run)
    assert [each.returncode for each in ranks] == [1, 1] and (run["status"], run["results"]) == ("skipped", [])
    assert run["reason"].startswith("Rank 1: Another program")


@pytest.mark.parametrize(
    ("listed", "flags", "settings", "words"),
    [
        ("0,9,1", ["-g", 1], [], "ends the list at '9'"),
        ("GPU-", ["-g", 1], [], "fits several GPUs"),
        ("1", ["-g", 1], ["0.name Tesla T4"], "CUDA_DEVICE_ORDER=PCI_BUS_ID"),
    ],
)
def test_cuda_visible_devices_is_read_against_the_whole_node(node, listed, flags, settings, words):
    options = {"node": "v100x4", "settings": settings, "env": node["env"] | {"CUDA_VISIBLE_DEVICES": listed}}
    assert words in rooftop("run", "matmul", *BRIEF, *flags, **options, status=2).stderr


def test_gpus_narrows_what_cuda_visible_devices_leaves_and_avoids_a_hung_gpu(node):
    env = node["env"] | {"CUDA_VISIBLE_DEVICES": "0,3"}
    run = document("run", "matmul", *BRIEF, "-g", "2,3", node="v100x4", settings=["1.name hang"], env=env, status=0)
    assert [each["index"] for each in run["results"]] == [3]
