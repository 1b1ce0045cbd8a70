"""--counters: each chip's metrics against the real CUPTI, and the rest against a double of its calls on a GPU."""

import contextlib
import ctypes
import runpy
import shlex
import signal
import subprocess
import sys
import threading
import time
import urllib.request
from ctypes.util import find_library
from pathlib import Path

import psutil
import pytest

from rooftop import events as ev
from rooftop.telemetry.pm_sampling import reasons, source
from rooftop.telemetry.pm_sampling.cupti import Cupti
from rooftop.telemetry.pm_sampling.metrics import Choice
from rooftop.telemetry.pm_sampling.reports import Report
from sshd import Sshd
from support import ROOFTOP, STAND, Screen, alive, eventually, free_port, need, on_node, strict_json

STEADY = ["*.load_busy 1", "*.gpm_tensor 50", "*.pm_dram_gbps 250", "*.sm_mhz 1410"]
CUPTI_12 = Path("/usr/local/cuda/extras/CUPTI/lib64/libcupti.so.12")
A100_TFLOPS = 156  # half of its peak, which is at this clock


def command(*arguments, node="a100", settings=(), state=None):
    need("g++")
    double = [sys.executable, str(STAND / "with-cupti")]
    return [*on_node(node, *STEADY, *settings, state=state), *double, ROOFTOP, *map(str, arguments)]


def once(words):
    done = subprocess.run([*words, "--once", "--json", "--counters"], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return strict_json(done.stdout)["devices"], done.stderr


def helpers_of(pid):
    found = []
    for child in psutil.Process(pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if "rooftop.telemetry.pm_sampling.helper" in child.cmdline():
                found.append(child)
    return found


class Stream:
    def __init__(self, *flags, **node):
        self.process = subprocess.Popen(command("stream", "--seconds", 100, *flags, **node), stdout=subprocess.PIPE)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def next(self, kind, condition=lambda _: True):
        return next(each for each in map(ev.decode, self.process.stdout) if isinstance(each, kind) and condition(each))

    def later_sample(self, seconds):
        moment = time.time() + seconds
        return self.next(ev.Sample, lambda sample: sample.t > moment)

    def counted(self):
        return self.next(ev.Sample, lambda sample: sample.tensor_pct is not None)


@pytest.fixture(scope="module")
def real_cupti():
    if sys.platform != "linux":
        pytest.skip("CUPTI needs Linux")
    folder = runpy.run_path(str(STAND / "with-cupti"))["real_cupti"]()
    return Cupti(ctypes.CDLL(str(folder / "lib" / "libcupti.so.13")))


@pytest.mark.parametrize(
    ("chips", "extras", "fp32_peak"),
    [
        ("TU102 TU104 TU106 TU116 TU117 GA100", "fp64_pct", 2),
        ("GA102 GA103 GA104 GA106 GA107 AD102 AD103 AD104 AD106 AD107", "", 4),
        ("GH100", "dfma_pct imma_pct", 4),
        ("GB100 GB102", "dfma_pct", 4),
        ("GB202 GB203 GB205 GB206 GB207", "imma_pct", 100),
    ],
)
def test_each_chips_metrics_can_be_counted_at_once(real_cupti, chips, extras, fp32_peak):
    """`fp32_peak` is what the fp32 metrics sum to at the peak: warp instructions a cycle, or a percentage."""
    for chip in chips.split():
        choice = Choice(chip, real_cupti.fits)
        assert set(choice.sources) == {"dram_gb_per_s", "tensor_pct", "fp32_pct", "active_pct", *extras.split()}, chip
        assert choice.sources["fp32_pct"].scale * fp32_peak == 100, chip
        assert set(choice.sources) - {"dram_gb_per_s"} <= set(ev.Sample.__struct_fields__)


def test_a_metric_that_needs_two_passes_does_not_fit_and_an_unknown_chip_is_named(real_cupti):
    assert not real_cupti.fits("TU104", ["sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed"])
    with pytest.raises(reasons.Unavailable, match="does not know the GPU's chip"):
        Choice("GZ900", real_cupti.fits)


def test_each_chosen_gpu_gets_its_own_dot_or_its_own_reason():
    settings = ["5.gpm_tensor 25", "5.pm_dram_gbps 900", "6.pm_enable_error 35", "7.pm_decode_error 999"]
    (first, second, denied, broken), said = once(command("-g", "2,5-7", node="a100x16", settings=settings))
    assert (first["tflops"], first["memory_gb_per_s"]) == pytest.approx((A100_TFLOPS, 250), rel=0.001)
    assert (second["tflops"], second["memory_gb_per_s"]) == pytest.approx((A100_TFLOPS / 2, 900), rel=0.001)
    assert (denied["tflops"], broken["tflops"]) == (None, None) and denied["power_w"] and broken["power_w"]
    assert "GPU 6: the driver lets only root" in said and "NVreg_RestrictProfilingToAdminUsers=0" in said
    assert "GPU 7: cuptiPmSamplingDecodeData failed with CUPTI_ERROR_UNKNOWN" in said


@pytest.mark.slow
@pytest.mark.parametrize(
    ("node", "settings", "tflops"),
    [
        ("t4x2", ["*.sm_mhz 1590"], 65 / 2),
        ("l4", ["*.sm_mhz 2040", "*.gpm_tensor 0", "*.pm_fma_per_cycle 3", "*.pm_dram_gbps 9"], 30.3 * 3 / 4),
        ("rtx3090", ["*.sm_mhz 1695", "*.gpm_tensor 45", "node.cuda_driver 13000"], 71 * 0.9),
        ("h100+gpm-refused", ["*.sm_mhz 1829"], 989 / 2),
    ],
)
def test_each_generation_gets_its_dot(node, settings, tflops):
    devices, said = once(command("-i", 60, node=node, settings=settings))
    assert devices[0]["tflops"] == pytest.approx(tflops, rel=0.01) and not said
    assert devices[0]["tensor_pct"] <= 50


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "words"),
    [("node.cuda_driver 12080", "pip install 'nvidia-cuda-cupti-cu12"), ("node.cuda_init_error 802", "error 802")],
)
def test_a_missing_library_or_a_broken_cuda_is_named(setting, words):
    if "cuda_driver" in setting and (find_library("cupti") == CUPTI_12.name or CUPTI_12.exists()):
        pytest.skip("this machine has a CUPTI for CUDA 12")
    (gpu,), said = once(command(settings=[setting]))
    assert gpu["tflops"] is None and words in said


def test_the_helper_is_light_and_its_crash_costs_only_the_dot():
    with Stream("--counters", "-i", 0.1, node="t4x2") as stream:
        stream.counted()
        helpers = helpers_of(stream.process.pid)
        for helper in helpers:
            assert not any("torch" in each.path for each in helper.memory_maps())
            helper.send_signal(signal.SIGSEGV)
        assert "has ended (Segmentation fault)" in stream.next(ev.Notice).text
        assert stream.next(ev.Sample, lambda sample: sample.tensor_pct is None).power_w


def test_the_helper_dies_with_us_even_while_it_is_stuck():
    with Stream("--counters", settings=["*.pm_decode_error hang"]) as stream:
        (helper,) = eventually(lambda: helpers_of(stream.process.pid))
        eventually(lambda: any("counters-0" in file.path for file in helper.open_files()))
        stream.later_sample(0.5)  # by then it is in its first read
    eventually(lambda: not alive(helper))


@pytest.mark.slow
def test_another_reader_is_named_and_keeps_its_dot(tmp_path):
    with Stream("--counters", state=tmp_path) as first:
        first.counted()
        (gpu,), said = once(command(state=tmp_path))
        assert gpu["tflops"] is None and "another program is reading the counters" in said
        assert first.later_sample(0).tensor_pct == 50


def test_the_screen_offers_a_key_that_takes_the_counters_and_releases_them():
    with Screen(command(settings=["*.reasons 4"]), (80, 24)) as screen:
        screen.see("Press g to estimate TFLOPS")
        assert not helpers_of(screen.process.pid)
        screen.press("g")
        screen.see(f"≤{A100_TFLOPS}")
        (helper,) = helpers_of(screen.process.pid)
        screen.press("g")
        screen.see("Press g to estimate TFLOPS")
        eventually(lambda: not alive(helper))


@pytest.mark.slow
def test_serve_exports_the_estimate():
    port = free_port()

    def exported():
        with contextlib.suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as reply:
            lines = reply.read().decode().splitlines()
            return [float(line.split()[-1]) for line in lines if line.startswith("rooftop_estimated_flops")]

    with subprocess.Popen(command("serve", "--counters", "--listen", port)) as server:
        try:
            assert eventually(exported) == [pytest.approx(A100_TFLOPS * 1e12)]
        finally:
            server.terminate()


@pytest.mark.slow
def test_the_flag_and_the_key_reach_another_host(tmp_path):
    with Sshd(tmp_path) as server:
        words = [
            ROOFTOP,
            "--config",
            str(server.rooftop_config),
            "--remote-command",
            shlex.join(command()),
            "--host=one",
        ]
        (gpu,), _ = once(words)
        assert gpu["tflops"] == pytest.approx(A100_TFLOPS)
        with Screen(words, (120, 40)) as screen:
            screen.see("Press g to estimate TFLOPS")
            screen.press("g")
            screen.see(f"≤{A100_TFLOPS}")


class Fed:
    """Feeds one GPU's events to a PmSampling that is on, and plays its helper."""

    def __init__(self, monkeypatch, why=ev.NO_COUNTERS, **facts):
        self.events, self.listeners = [], []
        monkeypatch.setattr(source, "_GATHERING", 0)
        monkeypatch.setattr(source, "HelperProcess", lambda uuids, listener: self.listeners.append(listener))
        self._sampling = source.PmSampling(self.events.append, wake=lambda: None)
        self._sampling.switch(True)
        self._sampling.forward(ev.Device("0", 0, "gpu", "A", **{"uuid": "GPU-0", "capability": 80} | facts, t=0))
        self._sampling.forward(ev.Roofs("0", "datasheet", memory_gb_per_s=2000, t=0))
        self._sampling.forward(ev.Absent("0", {"tflops": why} if why else {}, t=0))
        self.sample()

    def report(self, seconds, tensor_pct, dram_gb_per_s=500):
        eventually(lambda: self.listeners)[0](
            Report(0, seconds, {"tensor_pct": tensor_pct, "dram_gb_per_s": dram_gb_per_s})
        )

    def sample(self):
        self._sampling.forward(ev.Sample("0", t=0))
        return self._last(ev.Sample)

    def _last(self, kind):
        return [event for event in self.events if isinstance(event, kind)][-1]

    @property
    def reason(self):
        return self._last(ev.Absent).reasons.get("tflops")


def test_a_sample_has_the_mean_since_the_last_and_old_readings_do_not_stand(monkeypatch):
    gpu = Fed(monkeypatch)
    assert gpu.reason == ev.COUNTERS_WARMING
    gpu.report(0.1, 80)
    gpu.report(0.3, 40)
    assert (gpu.sample().tensor_pct, gpu.sample().dram_pct, gpu.reason) == (50, 25, None)
    gpu.report(0.1, 10, dram_gb_per_s=9000)
    assert (gpu.sample().tensor_pct, gpu.reason) == (None, reasons.IMPOSSIBLE)
    monkeypatch.setattr(source, "_SILENCE", -1)
    gpu.report(0.1, 10)
    assert (gpu.sample().tensor_pct, gpu.reason) == (None, reasons.SILENT)


@pytest.mark.parametrize(
    ("facts", "words"),
    [
        ({"virtual": True}, "vGPU"),
        ({"mig": True}, "MIG"),
        ({"capability": 70}, "older than Turing"),
        ({"why": None}, None),
    ],
)
def test_no_helper_starts_where_it_cannot_help_or_gpm_works(monkeypatch, facts, words):
    gpu = Fed(monkeypatch, **facts)
    assert words in gpu.reason if words else gpu.reason is None
    assert not any(thread.name == "starting the counters" for thread in threading.enumerate()) and not gpu.listeners
