"""Seeking in a replay, runs that were cut short, and the counters in a log of nvidia-smi dmon."""

import gzip
import re

import pytest

from rooftop import events as ev
from rooftop.logs import base
from rooftop.logs.opening import open_log
from rooftop.logs.readings import Options
from rooftop.session.replay import ReplaySession
from rooftop.state.devices import HISTORY
from rooftop.state.store import Store
from rooftop.views.summary import summarise
from rooftop.views.tried import CUT_SHORT
from support import DATA, eventually, rooftop

T, SECONDS = 1_750_000_000, 2000
GPM = """\
# gpu    pwr  gtemp     sm   pclk    mmaact      dram     nvlrx     nvltx
# Idx      W      C      %    MHz     GPM:%     GPM:%  GPM:MiB/s GPM:MiB/s
    0    640     66    100   1830         -         -         -         -
    0    655     67    100   1830        50        40     20000     20000
    0    650     67    100   1830        50        40     20000     20000
"""


def long_recording():
    events = [ev.Header(ev.FORMAT, "0.1", "node", 1, t=T), ev.Device("0", 0, "gpu", "NVIDIA L4", t=T)]
    events += [ev.Sample("0", memory_used_bytes=second, t=T + second) for second in range(SECONDS + 1)]
    return gzip.compress(b"".join(map(ev.encode, events)))


def long_log():
    return "\n".join(["timestamp,memory.used [bytes]", *(f"{T + at},{at}" for at in range(SECONDS + 1)), ""]).encode()


@pytest.mark.parametrize("content", [long_recording, long_log])
def test_a_seek_past_an_unknown_end_finds_it_and_later_seeks_work(content, config, tmp_path, monkeypatch):
    monkeypatch.setattr(base, "_QUICK_BYTES", 0)
    (tmp_path / "long").write_bytes(content())
    session = ReplaySession(config, open_log(tmp_path / "long", config))
    assert session.length is None

    def charted():
        history = session.with_store(lambda store: [*store.ordered()[0].history] if store.devices else [])
        return [reading.sample.memory_used_bytes for reading in history]

    session.paused = True
    session.open()
    try:
        session.seek(1e10)
        assert session.reached <= SECONDS
        eventually(lambda: session.length)
        assert session.length == SECONDS and charted() == list(range(SECONDS + 1 - HISTORY, SECONDS + 1))
        session.seek(1000)
        eventually(lambda: charted() == list(range(1001 - HISTORY, 1001)))
    finally:
        session.close()


def test_a_run_that_was_cut_short_is_in_the_summary_with_what_it_reached(config, tmp_path):
    events = list(open_log(DATA / "recording-1.jsonl.gz", config).events())
    whole = summarise(events, Store()).runs
    unended = summarise((event for event in events if not isinstance(event, ev.RunEnded)), Store()).runs
    assert len(whole) > 1 and {(run.status, run.reason) for run in unended} == {("failed", CUT_SHORT)}
    assert [(run.label, run.results[0].steps) for run in unended] == [
        (run.label, run.results[0].steps) for run in whole
    ]

    first_end = next(at for at, event in enumerate(events) if isinstance(event, ev.RunEnded))
    (tmp_path / "cut").write_bytes(b"".join(map(ev.encode, events[:first_end])))
    said = rooftop("replay", tmp_path / "cut", "--summary", status=0).stdout
    assert re.search(rf"\nGPU 0 +\d.*\n(?s:.*) failed: {CUT_SHORT}", said)


@pytest.fixture
def read(config, tmp_path):
    def run(text, gpu=None):
        (tmp_path / "log").write_text(text)
        log = open_log(tmp_path / "log", config, Options(gpu=gpu))
        (device,) = summarise(log.events(), Store()).devices
        return {key: spread.max for key, spread in device.readings.items()}, " ".join(log.notes)

    return run


def test_gpm_metrics_give_a_dot(read):
    most, notes = read(GPM, "h100")
    found = most["tflops"], most["memory_gb_per_s"], most["nvlink_rx_gb_per_s"]
    assert found == pytest.approx((495, 1340, 20.97), rel=0.001) and "not understood" not in notes


def test_gpm_metrics_tell_fp64_and_int8_from_the_rest(config, tmp_path):
    (tmp_path / "log").write_text("# gpu mmaact dfmat hmmat immat dram gract\n0 90 60 10 20 15 99\n")
    log = open_log(tmp_path / "log", config)
    (sample,) = [event for event in log.events() if isinstance(event, ev.Sample)]
    assert (sample.dfma_pct, sample.imma_pct, sample.active_pct) == (60, 20, 99)
    assert "not understood" not in " ".join(log.notes)


def test_gpm_metrics_say_what_they_lack(read):
    most, notes = read(GPM)
    assert most["tflops"] is None and "Name it with --gpu" in notes
    most, notes = read(GPM.replace("pclk", "mclk"), "h100")
    assert most["tflops"] == pytest.approx(494.5) and "Add c to nvidia-smi dmon -s" in notes


@pytest.mark.parametrize(
    ("column", "key", "gpu", "possible", "impossible", "gb_per_s"),
    [
        ("rxpci", "pcie_rx_gb_per_s", "h100", 60_000, 300_000, 60),
        ("txpci", "pcie_tx_gb_per_s", "a100", 30_000, 60_000, 30),
        ("rxpci", "pcie_rx_gb_per_s", None, 100_000, 300_000, 100),
        ("pcitx", "pcie_tx_gb_per_s", "h100", 50_000, 90_000, 52.43),
        ("nvltx", "nvlink_tx_gb_per_s", "h100", 400_000, 700_000, 419.4),
    ],
)
def test_a_rate_that_the_link_cannot_carry_is_dropped(read, column, key, gpu, possible, impossible, gb_per_s):
    most, notes = read(f"# gpu pwr {column}\n0 200 {possible}\n0 300 {impossible}\n", gpu)
    assert (most[key], most["power_w"]) == (pytest.approx(gb_per_s, rel=0.001), 300) and "link can carry" in notes


def test_an_a100s_logged_tensor_work_is_an_upper_bound(tmp_path):
    (tmp_path / "gpm.txt").write_text(GPM)
    heading, *_, last = rooftop("replay", tmp_path / "gpm.txt", "--gpu", "a100", "--csv").stdout.splitlines()
    assert dict(zip(heading.split(","), last.split(","), strict=True))["tflops_at_most"] == "1"
