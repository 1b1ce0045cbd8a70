"""Plain sentences on what limits a device, true to where each figure comes from."""

from rooftop import events as ev
from rooftop import roofline
from rooftop.common import text
from rooftop.common.text import number, percent, whole
from rooftop.hardware.throttle import POWER_CAP
from rooftop.roofline import Point, Roof, share
from rooftop.state import use
from rooftop.state.devices import DeviceState
from rooftop.state.load import Settled
from rooftop.state.runs import DeviceRun
from rooftop.state.store import Store
from rooftop.views import binding, clocks, diagnosis
from rooftop.views.line import Line

_ABOVE = 1.005  # of a roof: less would be printed as 100%
_ONLY_A_PAUSE = 10  # seconds, after which a program is said to give its GPU no work
CHANGING = "The load is changing…"
_PROFILE = "To measure your own job, run it under rooftop profile."


def _own_traffic(device: DeviceState, point: Point, cost: ev.Cost) -> Line:
    (link, rate), bound = device.link_roof(cost.link), device.bound_of(point, cost)
    unit = "GB/s bus bandwidth" if cost.link == "peer" else "GB/s"
    line = binding.on_a_link(link, point.link_gb_per_s, rate, bound, unit)
    if bound == "overhead":
        return line.followed_by("Latency or a slower link is the limit.")
    if (share(point.link_gb_per_s, rate) or 0) <= _ABOVE:
        return line
    why = "A switch that sums in the network can exceed that" if link == "NVLink" else "The data must use a faster link"
    return line.followed_by(f"{why}.")


def _tokens_and_communication(work: DeviceRun, point: Point, roof: Roof) -> list[str]:
    assert work.ready
    sentences = []
    if point.tokens_per_s:
        figures = [f"{number(point.tokens_per_s)} tokens/s"]
        if ceiling := roof.tokens_per_s(work.cost):
            figures.append(f"{percent(point.tokens_per_s / ceiling)} of the ceiling")
        if work.ready.plan.traits.has_mfu and (mfu := share(point.tflops, roof.tflops)):
            figures.append(f"MFU {percent(mfu)}")
        sentences.append(f"{', '.join(figures)}.")
    if point.communication_share:
        sentences.append(f"Communication takes {percent(point.communication_share)} of each step.")
    return sentences


def own_work(device: DeviceState, work: DeviceRun, point: Point, mhz: float | None) -> Line:
    """`mhz` is the clock over the same time as the point."""
    cost = work.cost
    if cost.link:
        return _own_traffic(device, point, cost)
    peak = roofline.peak_at_clock(device.roofs, cost.dtype, mhz) if device.peak_now(cost.dtype) else None
    roof, at_clock = device.roof(cost.dtype), roofline.share_at_clock(point, peak)
    cycles = f"It reaches {percent(at_clock)} of the peak at {whole(mhz)} MHz."
    moved = None if work.shared else share(work.dram_pct.value, 100)
    source = binding.Source("", "", at_clock, cycles, moved)
    line = binding.on_a_roof(point, roof, device.bound_of(point, cost), source)
    return line.followed_by(*_tokens_and_communication(work, point, roof))


def _idle(device: DeviceState, sample: ev.Sample) -> Line:
    rested, held = sample.t - device.load.worked_at, use.held_unseen(device)
    if rested < _ONLY_A_PAUSE and (device.other_processes or held):
        return Line(f"Idle for the last {whole(max(1, rested))} s.")
    if (busy := roofline.busy_pct(sample) or 0) >= 0.5:
        return Line(f"Idle: busy only {percent(busy / 100)} of the time.")
    if device.other_processes:
        return Line("Idle: a program has this GPU open, but gives it no work.")
    if held:
        return Line(f"Idle: a program that can't be seen from here holds {text.memory(held)}, but gives it no work.")
    return Line("Idle: nothing is running on this device.")


def _without_rates(store: Store, device: DeviceState, sample: ev.Sample) -> Line:
    reason = device.absent.get("tflops")
    if reason == ev.COUNTERS_WARMING:
        return Line("Reading the counters…")
    if reason == ev.NO_COUNTERS or (reason is None and (sample.tensor_pct is None or sample.dram_pct is None)):
        return Line(f"This GPU can't report another program's TFLOPS. {_PROFILE}")
    if not reason and not sample.sm_clock_mhz:
        reason = "the GPU does not report its clock"
    return Line(f"TFLOPS are unknown: {reason or f'this GPU has no known roof for {store.assumed_dtype}'}. {_PROFILE}")


def basis_of(point: Point) -> str:
    """Says whether an estimate's dtype is known."""
    return f"assuming {point.dtype}" if point.assumed else f"in {point.dtype}"


def _estimated(device: DeviceState, settled: Settled, point: Point) -> Line:
    sample, over = settled.sample, f" over {whole(settled.seconds)} s" if settled.seconds else ""
    (pipe, active), busy = roofline.busiest_pipe(sample), roofline.busy_pct(sample)
    if roofline.is_spinning(sample):
        lead, hint = "Only spinning:", "A hung collective looks like this, and so does a wait for another GPU."
        words = f"busy {whole(busy)}% of the time, with next to no arithmetic or memory traffic."
        return Line(f"{lead} {words} {hint}", lead=lead, bound="overhead")
    cycles = f"The {pipe} pipe is active {percent(active)} of the time."
    source = binding.Source("about ", f"estimate{over}, {basis_of(point)}", active, cycles)
    line = binding.on_a_roof(point, device.roof(point.dtype), device.bound, source)
    if device.bound == "compute" and point.dtype == "fp32" and not point.assumed:
        return line.followed_by("The tensor cores are nearly idle.")
    if device.bound != "overhead" or busy is None:
        return line
    if busy < roofline.STARVED_PCT:
        return line.followed_by(f"It is starved of work: idle {whole(100 - busy)}% of the time.")
    hint = "tiny kernels look like this, and so does a wait for another GPU"
    return line.followed_by(f"It is busy {whole(busy)}% of the time, but hardly working: {hint}.")


def speaks_for(device: DeviceState) -> bool:
    """Says whether a server's sentence is the device's, which it is unless the counters know more."""
    if not device.servers or device.device_run:
        return False
    return bool(device.served or device.served_bound or (device.only_serves and not device.estimate))


def _others_work(store: Store, device: DeviceState) -> Line:
    if speaks_for(device):
        from rooftop.views import servers  # loaded when needed, for a quick start

        return servers.sentence(store, device.servers[0])
    settled, point, bound = device.load.settled, device.estimate, device.bound
    sample = settled.sample if settled and device.info.kind == "gpu" else device.sample
    assert sample
    if bound == "idle":
        return _idle(device, sample)
    if device.info.kind == "cpu":
        busy = "" if sample.utilization_pct is None else f" {whole(sample.utilization_pct)}%"
        return Line(f"Other programs keep the CPU{busy} busy. It has no counters to place them on the roofline.")
    if device.info.mig:
        return Line("This GPU is split into MIG slices, each with its own roofs.")
    if not settled:
        return Line(CHANGING)
    if bound in ("overhead", "unknown") and (stalled := diagnosis.waited_for(store, device)):
        return Line(f"Busy, but doing no work: it waits for {stalled.title}, which has stalled.")
    if bound == "interconnect" and (link := roofline.busiest_link(sample, device.roofs, point is not None)):
        return binding.on_a_link(link.name, link.used * link.gb_per_s, link.gb_per_s, bound)
    return _estimated(device, settled, point) if point else _without_rates(store, device, sample)


def headline(store: Store, device: DeviceState) -> Line:
    connection = device.host.connection
    if connection:
        return Line(f"Stale: {device.host.title}: {connection.reason or 'connecting'}", "warn")
    if device.lost:
        return Line(f"Lost: {device.lost.reason}. See dmesg, and run rooftop check.", "error")
    if store.state(device) == "stale":
        if not device.sample:
            return Line("No reading yet: the driver has not answered.")
        why = " A driver call may be stuck." if device.info.kind == "gpu" else ""
        return Line(f"Stale: no reading for {text.clock(store.now - device.sample.t)}.{why}", "warn")
    work = device.device_run
    if work is None:
        return _others_work(store, device)
    if work.stage:
        done = "" if work.stage.share is None else f" {percent(work.stage.share)}"
        return Line(f"Starting: {work.stage.text}…{done}")
    if not work.ready or not work.live:
        return Line("Starting: warming up…")
    return own_work(device, work, work.live, device.clock_mhz)


def power_wall(store: Store, device: DeviceState) -> Line | None:
    """Says why the clock is down, and what that costs."""
    sample, slow = device.sample, clocks.present(device)
    if not sample or not slow:
        return None
    line = Line(slow.sentence, slow.level)
    if slow.level != "info":
        return line.followed_by(slow.advice)
    is_at_cap = (
        sample.throttle == POWER_CAP
        and slow.cause == "cap"
        and clocks.draws_its_limit(sample.power_w, sample.power_limit_w)
    )
    if is_at_cap and clocks.is_ordinary(device, slow.mhz) and device not in diagnosis.by_device(store):
        return line.followed_by("Normal under heavy load.")
    return line


def _why_above(device: DeviceState, ready: ev.Ready | None, point: Point, over_bandwidth: bool) -> str:
    roof = device.roof(point.dtype)
    if over_bandwidth and ready:
        return "the data fits in the cache" if ready.cached else "a cache may serve some of the bytes counted"
    if roof.source == "measured":
        return "the roof was measured with other kernels, or on a busier machine"
    if roof.source != "datasheet":
        return "the roof is an estimate" if roof.source == "estimate" else "the roof comes from your config"
    clock = device.clock_mhz
    if not over_bandwidth and roofline.share_at_clock(point, roofline.peak_at_clock(device.roofs, point.dtype, clock)):
        return f"the clock, {whole(clock)} MHz, is higher than the datasheet assumes"
    return "the count or the catalogue is wrong for this work" if point.counted else "the estimate reads high"


def above_roof(device: DeviceState, ready: ev.Ready | None, point: Point | None) -> str | None:
    if point is None:
        return None
    roof = device.roof(point.dtype)
    of_peak = 0 if point.at_most else share(point.tflops, roof.tflops) or 0
    of_bandwidth = share(point.memory_gb_per_s, roof.memory_gb_per_s) or 0
    if max(of_peak, of_bandwidth) <= _ABOVE:
        return None
    return f"Above the roof: {_why_above(device, ready, point, of_bandwidth > of_peak)}."


def estimate_of_own_work(device: DeviceState) -> Line | None:
    """Shows how good the estimate is on this GPU, beside work that is counted."""
    work, point = device.device_run, device.estimate
    if not (work and work.live and work.live.tflops and point and work.dram_pct.count) or work.shared:
        return None
    hedge = "at most" if point.at_most else "about"
    return Line(f"Counted {number(work.live.tflops)} TFLOPS; the counters estimate {hedge} {number(point.tflops)}.")


def verification(device_run: DeviceRun) -> Line | None:
    if device_run.wrong:
        return Line(f"WRONG RESULTS: {device_run.wrong:,} of {device_run.compared:,} values.", "error")
    if not (device_run.compared and device_run.ready and device_run.ready.plan.cost.link == "peer"):
        return None
    what = "Copies" if device_run.ready.plan.params.get("op") in ("all_gather", "all_to_all") else "Sums"
    return Line(f"{what} verified: {device_run.compared:,} values, none wrong.")


def _may_be_fp64(device: DeviceState, point: Point | None) -> str | None:
    """Without DFMA's counter, fp64 products read as tensor work beside an idle fp64 pipe."""
    sample, peaks = device.sample, device.roofs.tflops if device.roofs else {}
    if not (sample and point and point.assumed and device.bound == "compute"):
        return None
    if sample.dfma_pct is not None or sample.fp64_pct is None or peaks.get("fp64", 0) < 0.75 * peaks.get("fp32", 0):
        return None
    return f"These readings can't tell {point.dtype} from fp64 or int8, so the TFLOPS may be far off."


def remarks(device: DeviceState, device_run: DeviceRun | None, point: Point | None) -> list[Line]:
    """What else the reader must know to trust the figures."""
    ready = device_run.ready if device_run else None
    notes = [above_roof(device, ready, point), *(ready.notes if ready else ()), device.roofs and device.roofs.note]
    notes.append(_may_be_fp64(device, point))
    if device_run and len(device_run.text.token_ids) == 1 and not device_run.text.whole and device_run.steps > 1:
        notes.insert(0, "The model ends its text at once after this prompt. Give a prompt that it can continue.")
    checked = verification(device_run) if device_run else None
    return [*([checked] if checked else []), *(Line(note) for note in notes if note)]


def per_joule(device: DeviceState) -> str | None:
    point, sample = device.dot, device.sample
    if not point or not sample or not (watts := sample.power_w):
        return None
    if device.info.kind == "gpu" and sample.t - device.load.changed_at < clocks.POWER_LAG:
        return None
    if point.tokens_per_s:
        return f"{number(point.tokens_per_s / watts)} tokens/J"
    return f"{point.sign('tflops')}{number(point.tflops / watts)} TFLOP/J" if point.tflops else None
