"""What the tour compares, and the real model that it shows."""

import itertools
import json

import pytest
from huggingface_hub import constants

from rooftop.common.errors import UsageError
from rooftop.demo import memory_wall
from rooftop.demo.chapter import TourSetup
from rooftop.demo.tour import CHAPTERS
from rooftop.workloads.registry import WORKLOADS
from rooftop.workloads.runtime.spec import Target

H100, CPU = Target("gpu", "H100", 2, 90, 80e9), Target("cpu", "CPU", free_bytes=16e9)


@pytest.fixture
def download(tmp_path, monkeypatch):
    """Puts a model of this many layers, of 0.44 GB each, in an empty hub cache."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))

    def add(name, layers, files=("model.safetensors", "tokenizer.json"), model_type="llama"):
        repository = tmp_path / f"models--org--{name}"
        folder = repository / "snapshots" / "abc"
        folder.mkdir(parents=True)
        (repository / "refs").mkdir()
        (repository / "refs" / "main").write_text("abc")
        shape = {"hidden_size": 4096, "num_attention_heads": 32, "intermediate_size": 12288, "vocab_size": 1000}
        (folder / "config.json").write_text(json.dumps(shape | {"model_type": model_type, "num_hidden_layers": layers}))
        for file in files:
            (folder / file).touch()

    return add


@pytest.mark.parametrize("target", [H100, CPU])
def test_compared_runs_differ_in_one_setting(config, download, target):
    setup, compared = TourSetup(target, config), set()
    for chapter in CHAPTERS:
        for before, after in itertools.pairwise(chapter.experiments(setup)):
            if after.follows:
                one, other = (setup.plan(each.workload, each.given).params for each in (before, after))
                (turned,) = (name for name in one | other if one.get(name) != other.get(name))
                compared.add(turned)
    assert compared == {"m", "batch", "context", "weights", "experts"}


def test_fewer_experts_read_fewer_of_the_same_weights(config, download):
    setup = TourSetup(H100, config)
    every, few = (setup.plan("decode", each.given).cost for each in memory_wall.FewerBytes().experiments(setup)[-2:])
    assert every.weight_bytes == pytest.approx(few.weight_bytes, rel=0.001)
    assert few.bytes / every.bytes == pytest.approx(1.18 / 6.82, rel=0.03)  # OLMoE's parameters, less the embedding


@pytest.mark.parametrize(
    ("model", "experts", "words"),
    [("llama-3-8b", 2, "not a mixture"), ("olmoe-7b", 5, "divides 64"), ("olmoe-7b", 128, "or fewer")],
)
def test_a_number_of_experts_that_a_model_cannot_have_is_refused(config, model, experts, words):
    with pytest.raises(UsageError, match=words):
        WORKLOADS["decode"].plan({"model": model, "experts": str(experts)}, H100, config)


def test_prefill_and_training_share_a_model_and_a_length(config):
    setup = TourSetup(Target("gpu", "L4", 1, 89, 23e9), config)
    prefill, train = (
        setup.plan(each.workload, each.given) for each in memory_wall.PrefillAndTraining().experiments(setup)
    )
    assert prefill.shape == train.shape and prefill.cost.tokens == train.cost.tokens


def test_only_a_whole_download_of_a_suitable_size_writes_the_text(config, download):
    setup = TourSetup(H100, config)
    download("tiny", 1)
    download("huge", 120)
    download("no-weights", 36, files=["tokenizer.json"])
    download("encoder", 36, model_type="bert")
    assert setup.downloaded_model() is None
    download("small", 8)
    download("near", 30)
    setup = TourSetup(H100, config, setup.downloaded_model())
    plans = [setup.plan("decode", each.given) for each in memory_wall.FewerBytes().experiments(setup)[:3]]
    assert {(plan.params["model"], plan.checkpoint) for plan in plans} == {("org/near", "hub")}
