"""The node's diagnosis: what it finds, what it leaves alone, and that it holds steady."""

import itertools

import pytest
from readings import GIB, IDLE, NO_COUNTERS, TRAINING, UNCAPPED, WAITING, Node, process

from rooftop import events as ev
from rooftop.cli.tables import snapshot_lines
from rooftop.views import diagnosis, explain
from rooftop.views.prometheus import all_series
from rooftop.views.snapshot import snapshot
from support import document

HOT = {"sm_clock_mhz": 1200, "temperature_c": 89, "throttle": 0x20}
STARVED = UNCAPPED | {"utilization_pct": 35, "tensor_pct": 12, "dram_pct": 8, "power_w": 250}


@pytest.mark.parametrize(
    ("node", "settings", "kind", "index", "words"),
    [
        ("h100x8+training", ["3.load_tensor 0.2"], "straggler", 3, "GPU 3 is a straggler"),
        ("h100x8+lock-step-straggler", [], "straggler", 3, "holding back the job's other 7 GPUs: it is at 89 °C"),
        ("h100x8+waiting", ["5.load_busy 0"], "stalled", 5, "7 GPUs of its job are waiting"),
        ("a100x16+training", ["3.sm_mhz 600"], "low_clock", 3, "about half"),
        ("h100+starved", [], "starved", 0, "idle 65% of the time"),
        ("l4+training+stuck-clock", [], "low_clock", 0, "is slowed to 210 of 2,040 MHz"),
    ],
)
def test_once_names_the_fault(node, settings, kind, index, words):
    present = document("--once", node=node, settings=settings)
    (found,) = present["diagnosis"]
    assert (found["host"], found["kind"], found["index"]) == (present["host"], kind, index)
    assert words in found["summary"]
    gpu = present["devices"][index]
    assert kind != "low_clock" or "Normal" not in gpu["summary"]
    assert kind != "starved" or gpu["bound"] == "overhead"


# All GPUs' readings, GPU 3's, the kind, and the note in its row or what the headline must say.
FAULTS = {
    "slow for no reason": ({}, {"tensor_pct": 30}, "straggler", "50% slower than the job's other 7 GPUs. The readings"),
    "slow and hot": ({}, HOT, "straggler", "31% slower than the job's other 7 GPUs. It is at 89 °C, and its clock is"),
    "slower than its heat explains": ({}, HOT | {"tensor_pct": 15, "dram_pct": 8}, "straggler", "only part of that"),
    "slow at serving": ({"tensor_pct": 4, "dram_pct": 78}, {"dram_pct": 39}, "straggler", "moves memory 50% slower"),
    "idle among workers": ({}, IDLE, "straggler", "GPU 3 is idle"),
    "hot in lock step": (UNCAPPED, HOT | {"tensor_pct": 99}, "straggler", "holding back"),
    "hot memory": (NO_COUNTERS, HOT | {"temperature_c": 60, "memory_temperature_c": 95}, "low_clock", "too hot"),
    "thermal flag when cool": (NO_COUNTERS, HOT | {"temperature_c": 40}, "low_clock", "slowed"),
    "lowered limit": (NO_COUNTERS, {"sm_clock_mhz": 1300, "power_limit_w": 400}, "low_clock", "low limit"),
    "locked clock": (NO_COUNTERS, {"sm_clock_mhz": 1300, "throttle": 0x2}, "low_clock", "low clock"),
    "stuck clock": (NO_COUNTERS, {"sm_clock_mhz": 400}, "low_clock", "low clock"),
    "stalled": (WAITING, IDLE, "stalled", "GPU 3 has stalled"),
    "stalled without counters": (WAITING | NO_COUNTERS, IDLE | NO_COUNTERS, "stalled", "7 GPUs of its job"),
    "starved": ({}, STARVED, "starved", "idle 65% of the time"),
}  # fmt: skip


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_with_its_figures_and_holds_over_noise(fault):
    all_gpus, gpu3, kind, words = FAULTS[fault]
    node = Node()
    assert node.watch(3, all_gpus, gpu3=gpu3)[-1] == [(kind, 3)]
    assert words == diagnosis.diagnose(node.store)[0].note if kind == "low_clock" else words in node.headline
    assert all(found == [(kind, 3)] for found in node.watch(20, all_gpus, noise=0.1, gpu3=gpu3))
    assert node.watch(10)[-1] == []


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_however_many_samples_each_gpu_has_given(fault):
    """Each GPU is read by its own thread, and its first sample comes before its counters."""
    all_gpus, gpu3, kind, _ = FAULTS[fault]
    for own_count, others_count in itertools.product(range(5, 10), repeat=2):
        node = Node(4)
        for at, index in itertools.product(range(9), range(4)):
            node.t += 0.1
            count = own_count if index == 3 else others_count
            readings = TRAINING | all_gpus | (gpu3 if index == 3 else {})
            if at >= 9 - count:
                node.emit(ev.Sample, str(index), **readings | (NO_COUNTERS if at == 9 - count else {}))
        found = [(each.kind, each.dev) for each in diagnosis.diagnose(node.store)]
        assert found == [(kind, "3")], (own_count, others_count)


HEALTHY = {
    "training at the cap": {},
    "serving": UNCAPPED | {"tensor_pct": 4, "dram_pct": 78},
    "no counters": NO_COUNTERS,
    "a cap that halves the clock": {"sm_clock_mhz": 800},
    "idle at a low clock": IDLE | {"sm_clock_mhz": 345, "throttle": 0x1},
    "all in a collective": WAITING,
}


@pytest.mark.parametrize("noise", [0.05, 0.25])
@pytest.mark.parametrize("load", HEALTHY)
def test_a_healthy_node_is_left_in_peace(load, noise):
    assert not any(Node(seed=len(load)).watch(45, HEALTHY[load], noise))


def test_a_gpu_on_the_edge_does_not_flicker():
    found = Node().watch(100, noise=0.05, gpu3={"tensor_pct": 60 * 0.85})
    assert found[-1] and len(list(itertools.groupby(found))) == 2


def test_a_checkpoint_or_one_bad_sample_is_no_fault():
    node = Node()
    found = node.watch(8) + node.watch(3, WAITING, gpu0=IDLE) + node.watch(8) + node.watch(6, IDLE) + node.watch(8)
    assert not any(found + node.watch(0.5, gpu3=HOT | {"tensor_pct": 0}) + node.watch(8))


def test_a_slowdown_of_a_few_seconds_is_an_event_but_no_diagnosis():
    node = Node()
    assert not any(node.watch(8) + node.watch(5, gpu3=HOT) + node.watch(8)) and node.store.timeline


def test_a_gpu_that_works_in_bursts_is_starved():
    node, found = Node(1), []
    for _ in range(10):
        found += node.watch(1) + node.watch(3, IDLE)
    assert all(each == [("starved", 0)] for each in found[20:])


@pytest.mark.parametrize("other", [process(9, user="bob"), process(9, command="python eval.py"), ev.Process(9), None])
@pytest.mark.parametrize("fault", ["slow for no reason", "idle among workers", "stalled"])
def test_gpus_of_different_jobs_are_not_compared(fault, other):
    all_gpus, gpu3, *_ = FAULTS[fault]
    node = Node()
    node.runs(3, *filter(None, [other]))
    assert not any(node.watch(4, all_gpus, gpu3=gpu3))


def test_a_gpu_that_the_job_only_opened_has_not_stalled():
    assert not any(Node().watch(4, WAITING, gpu3=IDLE | {"memory_used_bytes": GIB / 2}))


def test_a_new_job_is_not_judged_on_the_last_ones_readings():
    node = Node()
    node.runs(3, process(9, user="bob"))
    node.watch(8, gpu3={"tensor_pct": 20})
    node.runs(3, process(103))
    assert not any(node.watch(8))


def test_two_slow_gpus_are_each_compared_with_those_that_are_not():
    node = Node()
    node.watch(3, gpu3={"tensor_pct": 30}, gpu6={"tensor_pct": 30})
    assert "50% slower than 6 of the job's other GPUs" in node.headline and node.headline.endswith("Likewise GPU 6.")


def test_a_slow_gpu_is_found_in_our_own_workload_without_counters():
    node, plan = Node(4), ev.Plan("matmul", "matmul", {}, ev.Cost(1e12, 1e9, "bf16"))
    node.emit(ev.RunStarted, "r", "matmul", ("0", "1", "2", "3"), 600, plan)
    for index in range(4):
        node.runs(index)
        node.emit(ev.Ready, "r", str(index), plan)
    for _ in range(8):
        for index, steps in enumerate([350, 280, 350, 350]):
            node.emit(ev.Progress, "r", str(index), steps, 0.5, steps * 1e12, steps * 1e9)
        node.tick(lambda _: NO_COUNTERS)
    assert node.headline.startswith("GPU 1 is a straggler: it computes 20% slower than the job's other 3 GPUs.")


def test_hosts_are_diagnosed_apart_and_named():
    first = Node(2, host="a")
    second = Node(2, host="b", store=first.store)
    for _ in range(6):
        first.tick(lambda _: {"tensor_pct": 30})
        second.tick(lambda index: STARVED if index else {})
    assert [(each.host, each.kind, each.index) for each in snapshot(first.store).diagnosis] == [("b", "starved", 1)]
    assert first.headline.startswith("b GPU 1 is starved")


def test_a_lost_gpu_has_no_diagnosis():
    node = Node()
    assert node.watch(3, gpu3=HOT)[-1]
    node.emit(ev.Lost, "3", "it fell off the bus")
    assert diagnosis.diagnose(node.store) == []


def test_every_output_gives_the_same_diagnosis():
    node = Node()
    node.watch(3, WAITING, gpu5=IDLE)
    assert snapshot_lines(snapshot(node.store))[0] == node.headline
    assert "it waits for GPU 5" in explain.headline(node.store, node.device(0)).text
    series = [each for each in all_series(node.store) if each.name == "diagnosis"]
    raised = [dict(each.labels) for each in series if each.value]
    assert len(series) == 8 * 4 and [(each["gpu"], each["kind"]) for each in raised] == [("5", "stalled")]


@pytest.mark.parametrize(
    ("readings", "is_event"), [({}, False), ({"throttle": 0x400}, False), ({"power_limit_w": 400}, True), (HOT, True)]
)
def test_an_ordinary_power_cap_is_not_an_event(readings, is_event):
    node = Node(1)
    node.watch(2, readings)
    assert len(node.store.timeline) == is_event and node.device().throttled_seconds
