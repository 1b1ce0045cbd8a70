"""Streams of events that are the same on every run, and a dashboard over them that needs no terminal."""

from rooftop import events as ev
from rooftop.session.base import Session
from rooftop.tui.control import Control
from rooftop.tui.frame import draw_frame

START = 1_750_000_000
TICKS = 40
END = START + TICKS / 2
GIB = 2**30


class FixedSession(Session):
    """Keeps the commands that it is sent, and runs nothing."""

    def __init__(self, config):
        super().__init__(config)
        self.sent = []

    def send(self, command, host=""):
        self.sent.append(command)


def control_of(config, events, keys=(), **options):
    session = FixedSession(config)
    for event in events:
        session.emit(event)
    control = Control(session, **options)
    for key in keys:
        control.press(key)
    return control


def shown(control, width=120, height=40):
    control.tick()
    return "\n".join(draw_frame(control.ui, width, height).canvas.lines())


def _opening(gpus):
    yield ev.Header(ev.FORMAT, "1.0", "node17", 0.5, "590.48", t=START)
    for index in range(gpus):
        yield ev.Device(
            str(index), index, "gpu", "NVIDIA H100 80GB HBM3", f"GPU-{index}", capability=90, sm_count=132,
            memory_total_bytes=80 * GIB, max_sm_clock_mhz=1980, pcie_max_gen=5, pcie_max_width=16, nvlinks_up=18,
            t=START,
        )  # fmt: skip
        peaks = {"bf16": 989, "fp16": 989, "fp8": 1979, "fp32": 67}
        yield ev.Roofs(str(index), "datasheet", peaks, 3350, nvlink_gb_per_s=450, tensor_clock_mhz=1830, t=START)


def _sample(index, tick, **readings):
    usual = {
        "sm_clock_mhz": 1980, "memory_clock_mhz": 2619, "power_w": 560 + 10 * (tick % 5), "power_limit_w": 700,
        "temperature_c": 55 + index, "utilization_pct": 100, "memory_used_bytes": 20 * GIB, "throttle": 0,
        "nvlink_tx_gb_per_s": 40, "nvlink_rx_gb_per_s": 41, "pcie_tx_gb_per_s": 1.5, "pcie_rx_gb_per_s": 3,
        "pcie_gen": 5, "pcie_width": 16,
    }  # fmt: skip
    return ev.Sample(str(index), **usual | readings, t=START + tick / 2)


def _host_sample(tick):
    return ev.HostSample(12, 100 * GIB, 1000 * GIB, t=START + tick / 2)


def training(gpus):
    """Another user's job. GPU 3 is too hot, and slow."""
    yield from _opening(gpus)
    for index in range(gpus):
        yield ev.Processes(str(index), (ev.Process(4100 + index, "ada", "python train.py", 19 * GIB),), t=START)
    for tick in range(1, TICKS + 1):
        yield _host_sample(tick)
        for index in range(gpus):
            if index == 3:
                yield _sample(index, tick, tensor_pct=55, dram_pct=35, sm_clock_mhz=1000, throttle=0x20)
            else:
                yield _sample(index, tick, tensor_pct=60 + tick % 3, dram_pct=30)


def shared(gpus=8, counters=True):
    """Ada trains on GPUs 0 to 3 under Slurm. Grace serves from a container on GPU 4, beside a process we cannot see."""
    yield from _opening(gpus)
    for index in range(min(4, gpus)):
        rank = ev.Process(
            4100 + index, "ada", "/opt/env/bin/python train.py --lr 3e-4", 19 * GIB, started=END - 11_520,
            launcher_pid=4000, rank=index, slurm_job="48213", gpu_pct=98, memory_busy_pct=30, cpu_pct=100 + index,
            host_memory_bytes=6 * GIB,
        )  # fmt: skip
        yield ev.Processes(str(index), (rank,), t=START)
    server = ev.Process(
        5200, "grace", "/opt/env/bin/python serve.py", 18 * GIB, started=END - 190_800, container="3f2a9c1b7d4e",
        gpu_pct=90, memory_busy_pct=78, cpu_pct=40, host_memory_bytes=2 * GIB,
    )  # fmt: skip
    if gpus > 4:
        yield ev.Processes("4", (ev.Process(5000, memory_bytes=GIB, note="not visible here"), server), t=START)
    for tick in range(1, TICKS + 1):
        yield _host_sample(tick)
        for index in range(gpus):
            load = {"tensor_pct": 60, "dram_pct": 30} if index < 4 else {"tensor_pct": 4, "dram_pct": 78}
            yield _sample(index, tick, memory_busy_pct=30, **load if counters else {})


def box_of_colleagues(seconds=20):
    """Ada's job on GPU 0 waits for its data. Grace's notebook holds GPU 1, and something unseen GPU 2. 3 is free."""
    yield from _opening(4)
    yield ev.Processes("0", (ev.Process(4100, "ada", "python train.py", 19 * GIB, gpu_pct=30),), t=START)
    yield ev.Processes("1", (ev.Process(5200, "grace", "python notebook.py", 38 * GIB, gpu_pct=0),), t=START)
    quiet = {"tensor_pct": 0, "dram_pct": 0, "utilization_pct": 0, "nvlink_tx_gb_per_s": 0, "nvlink_rx_gb_per_s": 0}
    for tick in range(1, 2 * seconds + 1):
        yield _host_sample(tick)
        yield _sample(0, tick, **quiet | {"tensor_pct": 15, "dram_pct": 8, "utilization_pct": 30}, power_w=210)
        for index, held in ((1, 38), (2, 9), (3, 0)):
            yield _sample(index, tick, **quiet, memory_used_bytes=held * GIB, power_w=70)


def cpu():
    """Its roofs have not been measured."""
    yield ev.Header(ev.FORMAT, "1.0", "laptop", 0.5, t=START)
    yield ev.Device("cpu", 0, "cpu", "Core i7 (4 cores)", memory_total_bytes=16 * GIB, t=START)
    for tick in range(1, TICKS + 1):
        yield ev.Sample("cpu", utilization_pct=2, memory_used_bytes=4 * GIB, t=START + tick / 2)


def idle(gpus=1):
    yield from _opening(gpus)
    yield _host_sample(TICKS)
    for index in range(gpus):
        quiet = {"nvlink_tx_gb_per_s": 0, "nvlink_rx_gb_per_s": 0}
        yield _sample(index, TICKS, utilization_pct=0, memory_used_bytes=0, power_w=70, **quiet)


def _running(plan, steps):
    cost = plan.cost
    yield from _opening(1)
    yield ev.RunStarted("r", plan.workload, ("0",), 600, plan, t=START)
    yield ev.Ready("r", "0", plan, t=START)
    for tick in range(1, TICKS + 1):
        yield _host_sample(tick)
        yield ev.Progress("r", "0", steps, 0.5, steps * cost.flops, steps * cost.bytes, t=START + tick / 2)
        yield _sample(0, tick)


def matmul():
    params = {"size": 4096, "dtype": "bf16", "fill": "randn"}
    cost = ev.Cost(2 * 4096**3, 6 * 4096**2, "bf16")
    return _running(ev.Plan("matmul", "matmul 4096", params, cost, {"size": "4096"}), steps=2500)


def real_model():
    params = {"model": "org/Llama-8B", "batch": 1, "context": 128, "dtype": "bf16", "prompt": "Once upon a time"}
    cost = ev.Cost(15e9, 15e9, "bf16", tokens=1, weight_bytes=16e9, kv_bytes=2e9)
    yield from _running(ev.Plan("decode", "decode at batch 1", params, cost, checkpoint="hub"), steps=85)
    story = ", there was a GPU that spent its days waiting for memory.\n\nIt could have done much more arithmetic"
    yield ev.Generated("r", "0", ev.TextChange(text=story, cursor=len(story)), t=END)
