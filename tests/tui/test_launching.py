"""What the dashboard's keys load, and what they leave alone."""

import fixed_events
import pytest
from fixed_events import END, GIB, control_of, shown
from msgspec.structs import replace

from launching import launches, pretend_workers
from rooftop import events as ev
from rooftop.demo.live import LiveTour
from support import DOWN, dashboard, panel

JOB = ev.Process(4100, "ada", "python train.py", 19 * GIB)


def test_a_split_key_starts_nothing_and_only_a_gpu_in_use_is_asked_about(tmp_path):
    words, settings = ("--record", tmp_path / "r"), ["1.load_busy 1", "2.mem_used 9000000000"]
    with dashboard(*words, node="v100x4", settings=settings, **pretend_workers(tmp_path)) as screen:
        screen.see("All GPUs")
        screen.press("?")
        screen.see("Reading the roofline")  # it reads the keys by now
        screen.press("a\x1b[")
        screen.wait(0.5)
        screen.press("5~\r1")
        screen.see("GPU 0 of 4(?s:.*)matmul ●")
        screen.press("]1")
        screen.see_in("In use", "GPU 1(?s:.*)giving it work")
        screen.press("n]1")
        screen.see_in("In use", "GPU 2(?s:.*)8.38 GiB")
        screen.press("na3")
        screen.see_in("In use", r"GPU 1-2(?s:.*)allreduce\s+on\s+GPU\s+0,3")
        screen.press("f")
        screen.see("allreduce ●")
        screen.press("q")
        assert screen.ends() == 0
    assert launches(tmp_path / "r") == [("matmul", "0"), ("allreduce", "0", "3")]


def test_on_one_gpu_3_runs_the_transfer_and_a_refused_launch_leaves_it_running(tmp_path):
    (tmp_path / "c.toml").write_text('[workloads.decode]\nmodel = "llama-3-70b"')
    words = "--record", tmp_path / "r", "--config", tmp_path / "c.toml"
    with dashboard(*words, node="h100", **pretend_workers(tmp_path)) as screen:
        screen.see("Idle")
        screen.press("3")
        screen.see("PCIe(?s:.*)needs a second GPU")
        screen.press("2")
        screen.see_in("Cannot do that", r"does not fit(?s:.*)transfer\s+run\s+goes\s+on")
        screen.press(DOWN)  # the knobs are the running workload's again
        screen.see_in("Workloads", "◂ 64MiB ▸")
        screen.press("q")
        assert screen.ends() == 0
    assert launches(tmp_path / "r") == [("transfer", "0")]


def test_a_key_before_the_first_reading_loads_no_gpu_in_use(tmp_path):
    words, env = ("--record", tmp_path / "r"), pretend_workers(tmp_path)
    with dashboard(*words, node="h100+training", settings=["0.attach_ms 1800"], **env) as screen:
        screen.press("1")
        screen.see("Another program")
        screen.press("\x03")
        screen.ends()
    assert launches(tmp_path / "r") == []


def node(gpus, taken=(), host=""):
    held = [ev.Processes(str(index), (JOB,), t=END) for index in taken]
    return [replace(event, host=host) for event in (*fixed_events.idle(gpus), *held)]


@pytest.mark.parametrize(
    ("events", "keys", "started"),
    [
        (node(4, [0, 2]), ["1", "f"], [("matmul", "1", "3")]),
        (node(4, [0, 2]), ["1", "y"], [("matmul",)]),
        (node(4, [0, 2]), ["enter", "1", "f"], [("matmul", "1")]),
        (node(4, [0, 2]), ["down", "enter", "1"], [("matmul", "1")]),
        (node(2, [0]), ["3", "f"], [("transfer", "1")]),
        (node(2, [0, 1]), ["1", "f"], []),
        (node(2, [0, 1], "a") + node(2, [0], "b"), ["1", "f"], [("matmul", "1")]),
        (node(1, host="a") + node(2, host="b"), ["3"], [("transfer",), ("allreduce",)]),
    ],
)
def test_f_takes_the_free_gpus_and_y_takes_all(config, events, keys, started):
    assert [(each.workload, *each.devs) for each in control_of(config, events, keys).session.sent] == started


@pytest.mark.parametrize(
    ("keys", "chosen"), [("1f", "1"), (["down"] * 3 + ["1", "f"], "3"), (["enter", "1", "f"], "1")]
)
def test_after_f_the_screen_is_about_a_gpu_that_runs_the_workload(config, keys, chosen):
    assert control_of(config, node(4, [0, 2]), keys).ui.view.device.info.dev == chosen


@pytest.mark.parametrize("answer", ["f", "y"])
def test_only_y_agrees_to_share_though_a_free_gpu_is_taken_while_the_question_is_open(config, answer):
    control = control_of(config, node(2, [0]), "1")
    control.session.emit(ev.Processes("1", (JOB,), t=END))
    control.press(answer)
    assert [each.if_in_use is None for each in control.session.sent] == [answer == "y"]


def test_start_asks_too(config):
    control = control_of(config, node(2, [0]), first=("decode", {"batch": "8"}))
    assert "decode on GPU 1" in panel(shown(control), "In use") and not control.session.sent
    control.press("f")
    assert [(each.given, each.devs) for each in control.session.sent] == [({"batch": "8"}, ("1",))]


def test_a_shared_workload_says_so_and_raises_no_roof(config):
    events = list(fixed_events.matmul())
    control = control_of(config, [*events[:3], ev.Processes("0", (JOB,), t=END), *events[3:]], "p")
    assert "Shared with another program" in shown(control) and control.ui.view.pins[0].label.endswith("(shared)")
    assert not control.ui.view.device.measured_tflops


@pytest.mark.parametrize(
    ("gpus", "devs", "started"), [(1, (), ("transfer", "0")), (4, ("1", "3"), ("allreduce", "1", "3"))]
)
def test_the_tour_measures_a_link_on_the_gpus_that_it_was_given(config, gpus, devs, started):
    control = control_of(config, node(gpus))
    control.ui.tour = LiveTour(control.session, None, devs=devs)
    control.press("9")
    start = control.session.sent[-1]
    assert (start.workload, *start.devs) == started and start.if_in_use
    assert ("link to the host" in shown(control, 200)) == (gpus == 1)
