"""An LLM server's figures, and the sentence on what binds it. The fields are public JSON: add, never rename."""

from rooftop.common import text
from rooftop.common.text import number, percent, plural
from rooftop.roofline import NEAR_ENOUGH, share
from rooftop.state import served
from rooftop.state.devices import DeviceState
from rooftop.state.servers import STEADY_SECONDS, ServerState, Serving
from rooftop.state.store import Store
from rooftop.views import binding
from rooftop.views.line import Line
from rooftop.views.scene import Scene, joined, mark_of
from rooftop.views.snapshot import ServerSnapshot

_FULL = 0.9  # of the KV cache
_DISAGREES = 1.2  # as a ratio; on a real H100 the two are within 5%
_NOTICEABLE = 0.02  # of the bandwidth


def _idle(words: str) -> Line:
    return Line(f"Idle: {words}", lead="Idle:", bound="idle")


def _one_user(server: ServerState) -> list[str]:
    ceiling = server.info.ceiling_per_user
    return [f"One user could get at most {number(ceiling)} tokens/s."] if ceiling else []


def _on_cpu(server: ServerState) -> Line:
    info = server.info
    part = f"{percent(info.share_on_cpu)} of the model is"
    if info.layers_on_cpu:
        part = f"{info.layers_on_cpu} of {info.layers} layers {'is' if info.layers_on_cpu == 1 else 'are'}"
    return Line(f"{part} on the CPU, which {'sets the speed' if info.share_on_cpu >= 0.1 else 'slows it'}.", "warn")


def _without_rate(store: Store, server: ServerState) -> Line:
    sample, name = server.sample, server.title
    if silent := server.silent:
        return _idle(f"{name} {silent.reason}") if silent.asleep else Line(f"{name} {silent.reason}", "warn")
    if server.is_late:
        why = " It answers only between batches, so it may be in a long prefill." if server.info.in_turn else ""
        return Line(f"{name} has not answered for {text.age(store.now - server.heard_at)}.{why}", "warn")
    if sample and sample.running is None and server.info.no_dot:
        if server.info.share_on_cpu:
            return _on_cpu(server).followed_by(server.info.no_dot)
        return Line(" ".join([*_one_user(server), server.info.no_dot]))
    if sample and sample.running and sample.t - server.counted_at >= STEADY_SECONDS:
        requests, waited = plural(round(sample.running), "running request"), text.age(sample.t - server.counted_at)
        return Line(f"{name} has {requests}, and has generated no token for {waited}. A long prefill looks like this.")
    return Line(f"Reading {name}…")


def _waiting(count: int) -> str:
    return f"{plural(count, 'request')} {'waits' if count == 1 else 'wait'}"


def _queue(server: ServerState) -> str | None:
    """Says why requests wait, where the figures show why."""
    sample, info = server.sample, server.info
    if not sample or not (waiting := round(sample.waiting or 0)):
        return None
    wait = _waiting(waiting)
    if info.slots and (sample.running or 0) >= info.slots:
        return f"It runs at most {info.slots:,} at once, and {wait}: give it more slots."
    if (sample.cache_share or 0) >= _FULL:
        remedy = ": an fp8 cache would hold twice as many" if info.cache_can_halve else ""
        return f"The KV cache is full and {wait}{remedy}."
    return None


def _advice(server: ServerState, serving: Serving) -> list[str]:
    work = serving.work
    if not work or not serving.batch or (server.sample and server.sample.waiting):
        return []
    if work.bound == "compute":
        return ["More requests would not raise the ceiling."]
    if work.cheap_batch and not serving.has_prefill:
        gain = work.cheap_batch / serving.batch / work.cheap_batch_slowdown
        # On an H100, llama-server gained 4.3 times where the ceiling rose 7.5 times, and its steps took 86% longer.
        return [
            f"At batch {work.cheap_batch} the ceiling is {gain:.2g} times as high, though a server can gain far less."
        ]
    if work.bound == "memory" and work.cache_share_of_bytes >= 0.25 and server.info.cache_can_halve:
        gain = 1 / (1 - work.cache_share_of_bytes / 2) - 1
        cache = f"The KV cache is {percent(work.cache_share_of_bytes)} of its bytes"
        return [f"{cache}: an 8-bit cache would raise the ceiling by {percent(gain)}."]
    return []


def _on_the_roofline(store: Store, server: ServerState, serving: Serving) -> Line:
    devices, bound = served.devices_of(store, server), served.bound_of(store, server)
    if not serving.point or not devices:
        rate = f"{server.title} generates {number(serving.tokens_per_s)} tokens/s."
        return Line(f"{rate} {server.info.no_dot}".rstrip())
    reached = serving.share_of_ceiling
    if serving.is_prefill or not reached or not serving.steps_per_s:
        source = binding.Source(basis=serving.label)
        return binding.on_a_roof(serving.point, devices[0].roof(serving.point.dtype), bound, source)
    where = f"at {serving.label.removeprefix('decode, ')}"
    line = binding.in_steps(bound, where, serving.steps_per_s, reached)
    return line.followed_by(*_advice(server, serving)) if NEAR_ENOUGH <= reached <= 1 else line


def sentence(store: Store, server: ServerState) -> Line:
    serving = server.serving
    if not serving:
        return _without_rate(store, server)
    if not serving.is_working:
        if server.sample and server.sample.waiting:
            return Line(f"{server.title} generates no tokens, and {_waiting(round(server.sample.waiting))}.", "warn")
        return _idle(f"{server.title} has no requests.").followed_by(*_one_user(server))
    if serving.is_light:
        return _idle(
            f"{server.title} has requests only part of the time, and generates {number(serving.tokens_per_s)} tokens/s."
        )
    if server.info.share_on_cpu:
        return _on_cpu(server)
    queue = _queue(server)
    if busy := served.busy_while_host_bound(store, server):
        line = Line(f"The GPU is busy {percent(busy)} of the time: the rest of each step is spent on the host.")
    else:
        line = _on_the_roofline(store, server, serving)
    return line.followed_by(queue) if queue else line


def _disagreement(server: ServerState, device: DeviceState) -> str | None:
    serving = server.serving
    if not serving or not serving.is_steady or not serving.point or device.device_run:
        return None
    bandwidth = device.roof(serving.point.dtype).memory_gb_per_s
    active = served.mean_reading(device, server, lambda sample: sample.dram_pct)
    if active is None or not bandwidth or sum(each.is_working for each in device.servers) > 1:
        return None
    counted, seen = serving.point.memory_gb_per_s or 0, active / 100 * bandwidth
    if max(counted, seen) <= _DISAGREES * min(counted, seen) + _NOTICEABLE * bandwidth:
        return None
    return f"The server's counts give {number(counted)} GB/s, but {device.title}'s own counters show {number(seen)}."


def remarks(store: Store, server: ServerState) -> list[Line]:
    """Lists what else the reader must know to trust the figures."""
    info, serving = server.info, server.serving
    found = (_disagreement(server, device) for device in served.devices_of(store, server))
    lines = [Line(each, "warn") for each in found if each][:1]
    if serving and (serving.share_of_ceiling or 0) > 1.05:
        lines.append(
            Line("Above the ceiling: the roof is too low, a cache serves some bytes, or the model is misread.")
        )
    if info.no_dot and not server.silent and info.no_dot not in sentence(store, server).text:
        lines.append(Line(info.no_dot))
    return [*lines, *([Line(" ".join(info.notes))] if info.notes and not info.no_dot and not server.silent else [])]


def _joules_per_token(store: Store, server: ServerState) -> float | None:
    devices = served.devices_of(store, server)
    watts = [served.mean_reading(each, server, lambda sample: sample.power_w) for each in devices]
    if not server.serving or not all(watts) or not 0 < len(devices) == server.info.gpu_count:
        return None
    return share(sum(filter(None, watts)), server.serving.tokens_per_s)


def figures(store: Store, server: ServerState) -> ServerSnapshot:
    info, serving = server.info, server.serving
    sample = None if server.is_late else server.sample
    point = serving.point if serving else None
    rate = serving.tokens_per_s if serving else None
    ceiling = share(rate, serving.share_of_ceiling) if serving and rate else None
    is_idle = serving is not None and not serving.is_working
    if rate is None or is_idle:
        ceiling = None if server.silent or server.is_late else info.ceiling_per_user
    nothing = 0.0 if is_idle and not info.no_dot else None
    users = serving.batch if serving and not serving.is_light and not serving.is_prefill else None
    if users and info.pipelined:  # A step then has only some of the requests.
        users = sample.running if sample else None
    return ServerSnapshot(
        host=store.hosts[info.host].title,
        url=info.url,
        engine=info.engine,
        model=info.model,
        gpus=[each.info.index for each in served.devices_of(store, server) if each.info.kind == "gpu"],
        tokens_per_s=rate,
        tokens_per_s_per_user=share(rate, users),
        prompt_tokens_per_s=serving.prompt_tokens_per_s if serving else None,
        batch=serving.batch if serving else None,
        running=round(sample.running) if sample and sample.running is not None else None,
        waiting=round(sample.waiting) if sample and sample.waiting is not None else None,
        cache_share=sample.cache_share if sample else None,
        prefix_hit_share=server.prefix_hit_share,
        seconds_to_first_token=server.first_token_seconds,
        joules_per_token=_joules_per_token(store, server),
        ceiling_tokens_per_s=ceiling,
        typical_tokens_per_s=share(rate, serving.share_of_typical) if serving and not serving.is_prefill else None,
        tflops=point.tflops if point else nothing,
        memory_gb_per_s=point.memory_gb_per_s if point else nothing,
        bound=served.bound_of(store, server),
        summary=sentence(store, server).text,
        notes=[line.text for line in remarks(store, server)],
    )


def with_server_trail(scene: Scene, device: DeviceState) -> Scene:
    """The live dot stands in for the present stop. Lines join the batches in their order, and prefill stands alone."""
    server = device.servers[0]
    live = next((mark for mark in scene.marks if mark.kind == "counted"), None) if device.served else None
    present = server.serving.stop if live and server.serving else None
    marks = {}
    for key, stop in server.trail.items():
        label = f"batch {stop.batch}" if stop.batch else "prefill"
        if key != present and (mark := mark_of(label, stop.point, "visited", device.roof(stop.point.dtype))):
            marks[key] = mark
    visited = tuple(marks.values())
    if live and present is not None:
        marks[present] = live
    lines = joined(marks[key] for key in sorted(marks) if key)
    return scene._replace(marks=(*visited, *scene.marks), trail=(*scene.trail, *lines))
