"""A node that colleagues share: which GPUs are free, whose faults are shown, and ending one's own process."""

import re
import signal
import string
import subprocess

import fixed_events
import psutil
import pytest
from fixed_events import END, GIB, START, box_of_colleagues, control_of, shown
from msgspec.structs import replace

from rooftop import events as ev
from rooftop.cli.tables import snapshot_lines
from rooftop.telemetry.identity import identify
from rooftop.tui.keys import bindings
from rooftop.views.snapshot import snapshot
from support import dashboard, eventually


def states(screen):
    return re.findall(r"(?m)\d/700 .* \d\d +(\D.*?)(?: +P\d)?$", screen)


@pytest.mark.parametrize("size", [(80, 24), (120, 40)])
def test_rows_tell_free_from_held_and_say_for_how_long(config, size):
    screen = shown(control_of(config, box_of_colleagues(seconds=150)), *size)
    assert states(screen) == ["▼ starved", "held 2m", "held 2m", "free"]
    assert "1 free" in screen.splitlines()[0]


@pytest.mark.parametrize(
    ("keys", "words"),
    [("]", "grace's notebook.py keeps 38.0 GiB"), ("]]", "a program that can't be seen from here keeps 9.00 GiB")],
)
def test_a_held_gpu_names_its_holder(config, keys, words):
    assert f"Held for at least 2m: {words}" in shown(control_of(config, box_of_colleagues(130), keys))


@pytest.mark.parametrize(("utilization", "gap"), [(80, 0.5), (0, 60)])
def test_work_or_a_gap_in_the_readings_starts_the_time_again(config, utilization, gap):
    control = control_of(config, box_of_colleagues())
    device = control.session.store.devices["", "1"]
    resting = device.sample
    assert device.held_since == START + 0.5
    control.session.emit(replace(resting, utilization_pct=utilization, t=END + gap))
    for later in (0.5, 1, 1.5, 2):  # until the readings have settled
        control.session.emit(replace(resting, t=END + gap + later))
    assert device.held_since >= END + gap


def test_a_snapshot_has_the_use_of_each_gpu_or_none_where_it_is_unknown(config):
    session = control_of(config, box_of_colleagues()).session
    assert [each.use for each in snapshot(session.store).devices] == ["busy", "held", "held", "free"]
    assert re.search(r"GPU 1 .* held +idle", "\n".join(snapshot_lines(snapshot(session.store))))
    session.emit(ev.Sample("1", memory_used_bytes=38 * GIB, t=END))  # as a MIG slice without counters reads
    session.emit(ev.Lost("3", "it fell off the bus", t=END))
    assert [each.use for each in snapshot(session.store).devices] == ["busy", None, "held", None]


def test_a_fault_is_shown_only_on_the_gpus_of_its_job(config):
    def shows(events, keys, words):
        return words in shown(control_of(config, events, keys))

    assert shows(box_of_colleagues(), "]", "GPU 0 is starved") and shows(box_of_colleagues(), "a", "GPU 0 is starved")
    assert not any(shows(box_of_colleagues(), keys, "starved") for keys in ("a]", "a]]", "a]]]"))
    assert shows(fixed_events.training(8), "a", "GPU 3 is")


def test_no_key_among_the_processes_starts_load(config):
    named = {key for binding in bindings.BINDINGS for key in binding.actions}
    for key in sorted(named | set(string.ascii_letters + string.digits)):
        control = control_of(config, fixed_events.idle(2), ["e", key])
        ui = control.ui
        assert not [each for each in control.session.sent if type(each).__name__ == "Start"], key
        assert not (ui.deferred or ui.messages.question or ui.check or ui.tour), key
        assert not (ui.messages.current and "ssh -t" in ui.messages.current.text), key  # as the check and tour answer


@pytest.fixture
def sleepers():
    started = [subprocess.Popen(["sleep", "60"]) for _ in range(3)]
    # Popen can return before the kernel shows the command line, by which a job's ranks are known.
    eventually(lambda: all(psutil.Process(each.pid).cmdline() == each.args for each in started))
    yield started
    for each in started:
        each.kill()
        each.wait()


def listing(config, processes, keys, **options):
    events = [*fixed_events.idle(), ev.Processes("0", tuple(processes), t=END)]
    return control_of(config, events, ["e", *keys], **options)


def listed(process, **changes):
    return replace(identify(process.pid, contained=False), **changes)


def outcomes(sleepers):
    """Ends each with a signal of its own, which is delivered after any that rooftop has sent."""
    for each in sleepers:
        each.send_signal(signal.SIGPROF)
    return [None if each.wait() == -signal.SIGPROF else -each.returncode for each in sleepers]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (["k", "y"], [signal.SIGTERM, signal.SIGTERM, None]),
        (["down", "down", "k", "y"], [None, signal.SIGTERM, None]),
        (["end", "k", "9"], [None, None, signal.SIGKILL]),
        (["k"], [None] * 3),
        (["k", "n", "y"], [None] * 3),
        (["k", "k", "enter"], [None] * 3),
        (["tab", "k", "y"], [None] * 3),
    ],
)
def test_k_ends_the_chosen_job_or_rank_once_confirmed(config, sleepers, keys, expected):
    first, second, other = sleepers
    listing(config, [listed(first), listed(second), listed(other, short_command="other")], keys)
    assert outcomes(sleepers) == expected


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"started": START}, "has already ended"),  # a newer process has its id
        ({"note": "in a container this id may be another process's"}, "can't be identified"),
        ({"ours": True}, "Press s to stop it"),
    ],
)
def test_k_refuses_a_process_that_may_not_be_the_listed_one(config, sleepers, changes, words):
    control = listing(config, [listed(sleepers[0], **changes)], "k")
    assert words in control.ui.messages.current.text
    control.press("y")
    assert outcomes(sleepers) == [None] * 3


def test_k_refuses_another_users_process(config, sleepers, monkeypatch):
    other_user = psutil.Process().uids().real + 1
    monkeypatch.setattr("os.getuid", lambda: other_user)
    control = listing(config, [listed(sleepers[0])], "k")
    assert "only your own" in control.ui.messages.current.text and not control.ui.messages.question


def test_k_never_takes_a_recorded_or_remote_process_for_a_local_one(config, sleepers):
    process = listed(sleepers[0])
    listing(config, [process], "ky", replay=object())
    remote = [replace(each, host="far") for each in (*fixed_events.idle(), ev.Processes("0", (process,), t=END))]
    assert "ssh -t far rooftop" in control_of(config, remote, "ek").ui.messages.current.text
    assert outcomes(sleepers) == [None] * 3


def test_k_ends_a_process_from_a_real_terminal():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        with dashboard(node="h100", settings=[f"0.processes {process.pid}:9000000000"]) as screen:
            screen.see("Held")
            screen.press("ek")
            if "can't be identified" in screen.see(rf"End cat \(PID {process.pid}\)|can't be identified"):
                pytest.skip("in a container, rooftop can't vouch for a process that has no GPU open")
            screen.press("y")
            screen.see("Sent SIGTERM")
        assert process.wait(10) == -signal.SIGTERM


def node_where_gpu_0_reads(**readings):
    for event in fixed_events.training(4):
        if isinstance(event, ev.Sample):
            usual = {"sm_clock_mhz": 1740, "throttle": 0x4, "power_w": 695, "temperature_c": 65, "tensor_pct": 80}
            event = replace(event, **usual | (readings if event.dev == "0" else {}))
        yield event


@pytest.mark.parametrize(
    ("readings", "state", "cause"),
    [
        ({"tensor_pct": 50}, "▼ slow", "The readings show no cause."),
        ({"sm_clock_mhz": 1200, "throttle": 0x20, "temperature_c": 89}, "▼ too hot", "its clock is down 31%."),
    ],
)
def test_a_slow_gpu_is_given_one_cause_and_one_figure_for_its_clock(config, readings, state, cause):
    screen = shown(control_of(config, node_where_gpu_0_reads(**readings)), 160, 50)
    assert state in screen and cause in screen and "GPU 0: Compute-bound" in screen
    assert "of 1,980 MHz" not in screen


def test_a_spinning_gpus_row_agrees_with_its_sentence(config):
    quiet = {"tensor_pct": 0, "dram_pct": 0, "fp32_pct": 0, "active_pct": 100, "utilization_pct": 100}
    events = [each for each in box_of_colleagues() if not isinstance(each, ev.Sample) or each.dev != "0"]
    spins = [ev.Sample("0", **quiet, sm_clock_mhz=1980, t=END - 2 + tick / 2) for tick in range(5)]
    screen = shown(control_of(config, [*events, *spins]))
    assert "GPU 0: Only spinning" in screen and re.search(r"(?m)^▸.* spinning", screen)
