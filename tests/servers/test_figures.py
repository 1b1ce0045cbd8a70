"""What a server's counters come to, and what is said of them."""

import json

import pytest
from doubles import URL, vllm_page
from feeding import Fed
from hypothesis import given
from hypothesis import strategies as st

from rooftop import events as ev
from rooftop import predict
from rooftop.models import hub
from rooftop.servers.engine import Launch
from rooftop.servers.llama_server import LlamaServer
from rooftop.servers.llama_slots import Slot, SlotCounter, _Progress
from rooftop.servers.sglang import Sglang
from rooftop.servers.vllm import Vllm
from rooftop.session.base import Session
from rooftop.state import use
from rooftop.tui.control import Control
from rooftop.tui.frame import draw_frame
from rooftop.views import diagnosis, explain
from rooftop.workloads.registry import WORKLOADS
from support import panel


def vllm(config, flags="", model="llama-3-8b", **options):
    return Fed(config, Vllm, {}, f"vllm serve /absent {flags}", model=model, **options)


def steady(t, **options):
    return vllm_page(100 * t, **options)


def screen(config, fed, width=120, height=40):
    session = Session(config)
    session.store = fed.store
    control = Control(session)
    control.tick()
    return "\n".join(draw_frame(control.ui, width, height).canvas.lines())


@pytest.mark.parametrize(("model", "tp"), [("llama-3-8b", 1), ("llama-3-70b", 4), ("olmoe-7b", 1)])
def test_a_server_and_a_prediction_agree(config, model, tp):
    found = vllm(config, f"--tensor-parallel-size={tp}", model, gpus=tp).run(lambda t: vllm_page(50 * t))
    asked = {"model": model, "batch": "4", "context": "1024", "tp": str(tp)}
    predicted = predict.predict(WORKLOADS["decode"], asked, predict.listed("h100", config), config)
    assert (found.tokens_per_s, found.tokens_per_s_per_user, found.batch) == (200, 50, 4)
    assert found.memory_gb_per_s == pytest.approx(50 * predicted.bytes_per_step / 1e9)
    assert found.tflops == pytest.approx(50 * predicted.flops_per_step / 1e12)
    assert found.ceiling_tokens_per_s == pytest.approx(predicted.predicted_tokens_per_s)
    assert found.typical_tokens_per_s == pytest.approx(predicted.typical.tokens_per_s)
    assert found.joules_per_token == pytest.approx(2 * tp) and found.gpus == list(range(tp))


def test_cached_prompts_are_no_work_and_computed_ones_share_the_steps(config):
    plain = vllm(config).run(steady)
    cached = vllm(config).run(lambda t: steady(t, cached=9000 * t))
    computed = vllm(config).run(lambda t: steady(t, prompt=400 * t, cached=1200 * t))
    assert (cached.tflops, cached.prompt_tokens_per_s, cached.prefix_hit_share) == (plain.tflops, 0, 1)
    assert computed.tflops - plain.tflops == pytest.approx(400 * 2 * 6.98e9 / 1e12, rel=0.03)
    assert computed.memory_gb_per_s == pytest.approx(plain.memory_gb_per_s, rel=0.01)
    assert computed.prefix_hit_share == 0.75 and "with prefill" in computed.summary


def test_speculation_adds_arithmetic_and_tokens_but_no_batch(config):
    plain = vllm(config).run(steady)
    found = vllm(config).run(lambda t: steady(t, drafted=1200 * t, accepted=600 * t))
    assert (found.tokens_per_s, found.batch) == (1000, 4) and "speculative decoding" in found.notes[0]
    assert found.tflops == pytest.approx(4 * plain.tflops)
    assert found.memory_gb_per_s == pytest.approx(plain.memory_gb_per_s, rel=0.02)


@pytest.mark.parametrize(
    ("options", "readings", "words"),
    [
        ({"usage": 0.01}, {}, "Memory-bound at batch 4: 100 of a possible 222 steps a second. At batch 64 the ceiling"),
        (
            {"usage": 0.99, "waiting": 14},
            {},
            "The KV cache is full and 14 requests wait: an fp8 cache would hold twice",
        ),
        ({}, {"utilization_pct": 53}, "The GPU is busy 53% of the time: the rest of each step is spent on the host."),
        ({"running": 0}, {"utilization_pct": 20}, "Idle: vllm has requests only part of the time"),
    ],
)
def test_the_sentence_says_what_binds(config, options, readings, words):
    fed = vllm(config)
    assert words in fed.run(lambda t: steady(t, **options), 12, readings).summary
    assert explain.headline(fed.store, fed.store.devices["", "0"]).text == fed.figures.summary
    assert not diagnosis.diagnose(fed.store)


def test_a_server_with_a_queue_is_not_idle(config):
    """Requests for an embedding or for one token end in the step that takes them, so none is ever seen running."""
    scoring = vllm(config).run(lambda t: vllm_page(10 * t, batch=0, prompt=40_000 * t, waiting=200))
    assert scoring.bound == "compute" and "(prefill)" in scoring.summary
    stuck = vllm(config).run(lambda t: vllm_page(0, batch=0, waiting=14))
    assert stuck.summary == "vllm generates no tokens, and 14 requests wait."


def test_a_lightly_used_server_still_counts_as_using_its_device(config):
    fed = vllm(config)
    fed.apply(ev.Device("0", 0, "cpu", "A CPU", t=0))
    assert fed.run(lambda t: steady(t, running=0), readings={"utilization_pct": 40}).bound == "idle"
    assert use.shown_use(fed.store.devices["", "0"]) == "busy"


def test_a_disagreement_with_the_counters_is_said(config):
    def notes(dram_pct):
        return " ".join(vllm(config).run(steady, readings={"dram_pct": dram_pct, "tensor_pct": 3}).notes)

    assert "GPU 0's own counters show 2,680" in notes(80) and "own counters" not in notes(47)


def test_a_prompt_that_is_counted_in_one_lump_is_spread_over_its_time(config):
    fed = vllm(config)
    fed.tick(metrics=vllm_page(0, batch=1))
    waiting = fed.run(lambda t: vllm_page(0, batch=1), 3)
    assert waiting.tokens_per_s is None and "generated no token for 3s" in waiting.summary
    found = fed.tick(metrics=vllm_page(1, batch=1, prompt=80_000))
    assert found.prompt_tokens_per_s == 20_000 and found.bound == "compute" and "(prefill)" in found.summary


@pytest.mark.parametrize(
    "page",
    [vllm_page(3), vllm_page(900, name="other"), (401, "no"), (500, ""), "<html>", 'vllm:num_requests_running{a="',
     f"vllm:num_requests_running 1 {10**400}"],
    ids=["restart", "model", "refusal", "error", "html", "cut", "timestamp"],
)  # fmt: skip
def test_no_old_rate_outlasts_a_restart_another_model_or_a_bad_reply(config, page):
    fed = vllm(config)
    assert fed.run(steady).tokens_per_s == 400
    assert fed.tick(metrics=page).tokens_per_s is None and fed.store.devices["", "0"].dot is None


def test_no_old_rate_outlasts_a_hang(config):
    fed = vllm(config)
    fed.run(steady)
    fed.apply(ev.Sample("0", utilization_pct=100, t=fed.t + 5))
    assert fed.figures.tokens_per_s is None and fed.figures.summary == "vllm has not answered for 5s."
    assert fed.store.devices["", "0"].dot is None


@pytest.mark.parametrize(
    ("root", "flags", "settings", "words"),
    [
        ("someone/absent-model", "", {}, "Give -s model="),
        ("/models/Llama-3-8B-AWQ", "", {"model": "llama-3-8b"}, "name says AWQ"),
        ("/absent", "-q bitsandbytes", {"model": "llama-3-8b"}, "-s weights="),
        ("/absent", "-tp 3", {"model": "llama-3-8b"}, "do not divide"),
    ],
)
def test_without_the_model_there_are_tokens_but_no_dot(config, monkeypatch, root, flags, settings, words):
    monkeypatch.setattr(hub, "_fetch", lambda *_: pytest.fail("It asked the hub."))
    found = Fed(config, Vllm, {}, f"vllm serve {root} {flags}", **settings).run(steady)
    assert (found.tokens_per_s, found.tflops, found.bound) == (400, None, "unknown") and words in found.summary


def test_its_own_files_come_before_the_users_word(config, tmp_path):
    sizes = {"hidden_size": 512, "intermediate_size": 1024, "num_hidden_layers": 2, "num_attention_heads": 8}
    (tmp_path / "config.json").write_text(
        json.dumps(sizes | {"vocab_size": 1000, "model_type": "llama", "dtype": "float16"})
    )
    found = Fed(config, Vllm, {}, f"vllm serve {tmp_path}", model="llama-3-70b").run(steady)
    assert found.memory_gb_per_s < 10 and "fp16, as its config says" in found.notes[0]


def test_a_named_server_is_placed_only_where_there_is_no_choice(config):
    alone, among_many = (Fed(config, Vllm, gpus=count, model="llama-3-8b").run(steady) for count in (1, 2))
    assert alone.gpus == [0] and "taken to run on the only device" in alone.notes[0]
    assert (among_many.gpus, among_many.tokens_per_s, among_many.tflops) == ([], 400, None)


def sglang_page(t):
    values = {'realtime_tokens_total{mode="decode",': 300 * t, 'cuda_graph_passes_total{mode="decode_none",': 50 * t}
    values |= {"num_running_reqs{": 2, "num_queue_reqs{": 1, "spec_accept_length{": 3, "spec_num_draft_tokens{": 4}
    return "".join(f'sglang:{key}tp_rank="{rank}"}} {value}\n' for key, value in values.items() for rank in (0, 1))


def test_sglangs_ranks_are_not_summed_and_its_stale_gauges_are_not_believed(config):
    pages = {"/server_info": {"tp_size": 2, "api_key": "hunter2"}}
    fed = Fed(config, Sglang, pages, "python -m sglang.launch_server --api-key hunter2", gpus=2, model="llama-3-8b")
    found = fed.run(sglang_page)
    assert (found.tokens_per_s, found.batch) == (300, 2)
    assert found.tflops == pytest.approx(50 * 2 * 4 * 15e9 / 2 / 1e12, rel=0.02)
    assert fed.tick().summary.startswith("Idle: sglang has no requests.")
    assert not any(b"hunter2" in ev.encode(each) for each in fed.events if isinstance(each, ev.ServerEvent))


def test_sglang_without_its_flag_gets_a_ceiling(config):
    found = Fed(config, Sglang, {}, "sglang serve --model-path /absent", model="llama-3-8b").tick()
    assert found.ceiling_tokens_per_s == pytest.approx(223, abs=1) and "--enable-metrics" in found.summary


def llama(config, flags="", **options):
    meta = {"n_params": 8_030_261_248, "size": 8_532_934_656}
    pages = {"/props": {"model_path": "m.gguf", "total_slots": 1}, "/v1/models": {"data": [{"meta": meta}]}}
    return Fed(config, LlamaServer, pages, f"llama-server {flags}", model="llama-3-8b", **options)


def llama_page(t, running=1):
    values = {"n_decode_total": 10 * t, "n_busy_slots_per_decode": 1, "requests_processing": running}
    return "".join(f"llamacpp:{name} {value}\n" for name, value in values.items())


def test_the_pieces_of_a_long_prompt_are_not_taken_for_slow_tokens(config):
    def tick(pieces, prompt=0, decoded=0):
        slot = {"id": 0, "is_processing": True, "id_task": 1, "next_token": [{"n_decoded": decoded}]}
        return fed.tick(slots=[slot], metrics=f"{llama_page(pieces / 10)}llamacpp:prompt_tokens_total {prompt}\n")

    fed = llama(config)
    *_, found = (tick(4 * second) for second in range(5))
    assert found.tokens_per_s is None and "A long prefill looks like this" in found.summary
    assert not fed.store.servers["", URL].trail
    assert tick(20, prompt=40_000, decoded=1).prompt_tokens_per_s == 8000


def test_layers_on_the_cpu(config):
    whole, part = llama(config).run(llama_page), llama(config, "-ngl 21").run(llama_page)
    assert part.summary == "12 of 33 layers are on the CPU, which sets the speed."
    assert part.memory_gb_per_s == pytest.approx(whole.memory_gb_per_s * 21 / 33) and not part.ceiling_tokens_per_s
    unsaid = llama(config, held=4e9).run(llama_page)
    assert unsaid.tflops is None and "hold only 3.73 GiB" in " ".join([unsaid.summary, *unsaid.notes])


def test_gpus_that_hold_different_layers_share_the_work_and_raise_no_ceiling(config):
    one, two = (llama(config, gpus=count).run(llama_page) for count in (1, 2))
    assert two.memory_gb_per_s == pytest.approx(one.memory_gb_per_s / 2)
    assert two.ceiling_tokens_per_s == pytest.approx(one.ceiling_tokens_per_s)


def test_llama_server_is_neither_woken_nor_kept_awake(config):
    used = [1.0]
    fed = llama(config, launch=Launch(("llama-server", "--sleep-idle-seconds", "5"), {}, lambda: used[0]))
    assert fed.run(lambda t: llama_page(0, running=0)).bound == "idle" and fed.client.asked.count("/metrics") == 1
    used[0] += 1
    assert fed.tick(metrics=llama_page(1)).tokens_per_s > 0
    fed.client.asked.clear()
    assert "asleep" in fed.tick(props={"model_path": "m.gguf", "is_sleeping": True}).summary
    assert fed.client.asked == ["/props"]


def test_ollamas_llama_server_is_named_after_its_manifest(config, tmp_path):
    manifest = tmp_path / "manifests/registry/library/smol/latest"
    manifest.parent.mkdir(parents=True)
    manifest.write_text('{"layers": [{"digest": "sha256:abc"}]}')
    assert llama(config).tick(props={"model_path": f"{tmp_path}/blobs/sha256-abc"}).model == "smol:latest"


@given(
    st.lists(st.sampled_from(["0", "1", "0.001", "7", "1e15", "1e300", "NaN", "-1", "+Inf"]), min_size=30, max_size=30)
)
def test_absurd_counters_break_nothing(config, values):
    fed, left = vllm(config), iter(values)
    fed.tick(metrics=vllm_page(0))
    for _ in range(2):
        fed.tick(metrics="\n".join(f"{line.rpartition(' ')[0]} {next(left)}" for line in vllm_page(0).splitlines()))
        assert "inf" not in fed.figures.summary and "Roofline" in screen(config, fed, 80, 24)


@given(st.integers(60, 400), st.integers(5, 50), st.integers(1, 4), st.booleans())
def test_slots_alone_count_requests_that_follow_each_other(length, steps, users, has_limit):
    counter, counted = SlotCounter(), 0
    for reading in range(40):
        done = [divmod(reading * steps + 17 * user, length) for user in range(users)]
        slots = [
            Slot(user, True, id_task=task, next_token=_Progress(True, length - at - 1 if has_limit else -1, at + 1))
            for user, (task, at) in enumerate(done)
        ]
        counted += counter.advance(slots, reading).tokens
    assert counted == pytest.approx(39 * steps * users, rel=0.03)


@pytest.mark.parametrize(("width", "height"), [(80, 24), (120, 40)])
def test_the_dashboard_shows_the_dot_its_trail_and_the_figures(config, width, height):
    fed, name = vllm(config), "[b]m\x1b[2J"
    fed.run(lambda t: vllm_page(100 * t, batch=1, name=name))
    fed.run(lambda t: vllm_page(100 * t, batch=32, name=name))
    shown = screen(config, fed, width, height)
    assert "batch 1" in panel(shown, "Roofline") and "batch 32" in panel(shown, "Roofline")
    assert "3,200 total, 100 each" in panel(shown, "[b]m?[2J")


def test_on_many_gpus_a_server_has_a_row_until_it_ends(config):
    fed = vllm(config, "-tp 2", gpus=2)
    fed.run(steady)
    assert ["0-1", "vllm", "m", "400"] in [line.split()[:4] for line in screen(config, fed, 80, 24).splitlines()]
    fed.apply(ev.ServerEnded(URL, t=fed.t))
    assert not fed.store.servers and fed.store.devices["", "0"].dot is None
