"""`kcode plan`, and training and decoding that fit the device which they find."""

import contextlib
import importlib.util
import json

import jax
import numpy as np
import pytest

import kcode
from kcode.data.batch import Example
from kcode.decoding import engine
from kcode.decoding.loop import Loop, Rows
from kcode.decoding.settings import DecodingSettings
from kcode.errors import InputError
from kcode.models.footprint import Footprint
from kcode.models.settings import ModelSettings
from kcode.models.sources import locate
from kcode.models.target import tracing_for
from kcode.tasks.code_search.batches import PairBatches
from kcode.tasks.code_search.settings import LossSettings
from kcode.training.memory import compiled, fitting, planning
from kcode.training.memory.work import Work, distribution
from kcode.training.objectives.contrastive import Contrastive
from kcode.training.objectives.sft import Supervised
from kcode.training.settings import TrainingSettings
from tests import embedders, toys
from tests.models.test_hole_bert import HOLE, lively
from tests.training.test_contrastive import LOSSES, PAIRS, encoder_folder  # noqa: F401

_QWEN = {"model_type": "qwen2", "num_hidden_layers": 28, "max_position_embeddings": 32768}
QWEN_7B = _QWEN | {"hidden_size": 3584, "intermediate_size": 18944, "vocab_size": 152064}
QWEN_7B |= {"num_attention_heads": 28, "num_key_value_heads": 4}
QWEN_1_5B = _QWEN | {"hidden_size": 1536, "intermediate_size": 8960, "vocab_size": 151936}
QWEN_1_5B |= {"num_attention_heads": 12, "num_key_value_heads": 2, "tie_word_embeddings": True}
WEIGHTS, ADAPTERS = 7_615_616_512, 40_370_176  # As transformers and PEFT count them, at rank 16.
LORA = {"lora_rank": 16, "precision": "bfloat16"}


@pytest.fixture
def folder(tmp_path):
    """Holds a config, and no weights."""

    def write(config):
        (tmp_path / "model").mkdir(exist_ok=True)
        (tmp_path / "model/config.json").write_text(json.dumps(config))
        return str(tmp_path / "model")

    return write


@pytest.fixture
def plan(folder):
    def planned(config=QWEN_7B, **flags):
        usual = {"hardware": "h100", "length": 8192, "estimate": True}
        return kcode.run("plan", model=folder(config), **usual | flags)

    return planned


def test_a_plan_counts_the_weights_and_moments_of_a_config(plan):
    adapted = plan(**LORA)
    assert adapted["parts"]["weights"] == pytest.approx((2 * WEIGHTS + 4 * ADAPTERS) / 1e9)
    assert adapted["parts"]["optimizer"] == pytest.approx(8 * ADAPTERS / 1e9)
    assert (adapted["fits"], adapted["remat"], adapted["method"]) == (True, True, "estimate")
    assert not plan(**LORA, length=512)["remat"]
    whole = plan(hardware="tpu-v5p", devices=8, shard_weights=True, tensor_parallel=2)
    assert whole["parts"]["optimizer"] == pytest.approx(8 * WEIGHTS / 8 / 1e9)


def test_the_flags_that_a_plan_names_do_make_it_fit(plan):
    small = {"hardware": "t4", "length": 512}
    assert not (refused := plan(**small))["fits"]
    assert "With --lora-rank=16 --frozen-weights=nf4 that would be" in str(refused)
    assert not plan(**small, lora_rank=16, frozen_weights="int8")["fits"]
    assert plan(**small, lora_rank=16, frozen_weights="nf4")["fits"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"length": None}, "Give --model, --hardware and --length"),
        ({"length": 40_000}, "over the model's 32768"),
        ({"devices": 8, "tensor_parallel": 8}, "does not divide the model's 4 key and value heads"),
        ({"frozen_weights": "nf4"}, "add --lora-rank"),
        ({"rl": "grpo", "batch_size": 4}, "--batch-size does nothing with --rl=grpo"),
        ({"rl": "grpo", "rollout_tokens": 8192}, "no room for a prompt"),
    ],
)
def test_what_cannot_be_planned_is_refused(flags, message, plan):
    with pytest.raises(InputError, match=message):
        plan(**flags)


def test_a_run_that_cannot_fit_is_refused_before_its_weights_are_read(
    folder, monkeypatch, tmp_path
):
    monkeypatch.setattr(fitting, "device_bytes", lambda: 24 * 10**9)
    elsewhere = {"output_dir": tmp_path / "run"}
    message = "take 121.8 GB on each device, which has 24.0 GB. With --lora-rank=16 "
    with pytest.raises(InputError, match=f"{message}--frozen-weights=bfloat16 that would be"):
        kcode.train("causal_lm", model=folder(QWEN_7B), lora_rank=0, **elsewhere)
    with pytest.raises(InputError, match=r"row of 32,768 tokens, take over .* use shorter rows"):
        kcode.train("causal_lm", model=folder(QWEN_7B), block_size=10**5, **LORA, **elsewhere)
    monkeypatch.setattr(fitting, "device_bytes", lambda: 12 * 10**9)
    with pytest.raises(InputError, match="With --frozen-weights=nf4 that"):
        kcode.train("mbpp", model=folder(QWEN_7B), **LORA, **elsewhere)


def test_microbatches_shrink_before_anything_is_computed_twice():
    footprint, lengths = Footprint.of(toys.toy_generator("llama")), [100] * 8

    def fitted(tokens):
        memory = footprint.resident() + footprint.gradients() + footprint.step(tokens, 100, False)
        with tracing_for("gpu"):
            fitter = fitting.Fitter(footprint, int(memory / 0.9) + 9)
            training = fitter.training(TrainingSettings(batch_size=8), lengths)
        return training.accumulation, training.remat

    assert list(map(fitted, [1000, 600, 100])) == [(1, False), (2, False), (8, False)]
    assert fitted(90)[1]


def test_a_batch_is_not_split_where_summing_its_gradients_takes_more(folder):
    model = fitting.outline(locate(folder(QWEN_1_5B)), ModelSettings())
    assert fitting.Fitter(Footprint.of(model), 32 * 10**9).microbatch(256, 128) == (256, False)


@pytest.mark.slow
def test_a_run_that_is_fitted_learns_the_same(monkeypatch, tmp_path):
    toys.toy_model("small").save(tmp_path / "base")
    flags = {"model": tmp_path / "base", "block_size": 256, "batch_size": 4, "max_steps": 3}
    flags |= {"preset": "tiny", "max_validation_tokens": 256}
    roomy = kcode.train("causal_lm", output_dir=tmp_path / "roomy", **flags)
    footprint = Footprint.of(toys.toy_generator("small"))
    memory = int(footprint.resident() + 0.8 * footprint.step(256, 256, True))
    monkeypatch.setattr(fitting, "device_bytes", lambda: memory)
    tight = kcode.train("causal_lm", output_dir=tmp_path / "tight", **flags)
    assert tight["train_loss"] == pytest.approx(roomy["train_loss"], rel=1e-5)
    assert "256 tokens at a time, with --remat" in (tmp_path / "tight/train.log").read_text()
    assert "at a time" not in (tmp_path / "roomy/train.log").read_text()


def test_no_more_rows_are_decoded_than_fit(monkeypatch):
    model, rows = toys.toy_model("small"), []
    decoder = engine.Engine(model, DecodingSettings(max_new_tokens=4))
    requests = [engine.Request(prompt) for prompt, _ in toys.random_pairs(6)]
    idle = engine.Rows.idle
    monkeypatch.setattr(engine.Rows, "idle", lambda n, *rest: rows.append(n) or idle(n, *rest))
    roomy = decoder.generate(requests)
    # A row has 68 places of 32 numbers, and half as much that waits, and its logits.
    row, weights = 1.5 * 68 * 32 * 4 + 16 * toys.VOCAB, 4 * model.generator.count_params()
    monkeypatch.setattr(engine, "device_bytes", lambda: weights + 3 * 2.5 * row)
    assert decoder.generate(requests) == roomy
    assert rows == [6, 2]


@contextlib.contextmanager
def working(model, platform, **flags):
    settings = planning.resolved({"model": model, "hardware": "h100"} | flags)
    with distribution(settings, jax.devices()).scope(), tracing_for(platform):
        yield Work.of(locate(model), settings)


@pytest.mark.slow
@pytest.mark.parametrize("rl", ["rft", "dpo", "grpo", "ppo"])
def test_training_and_decoding_lower_for_a_tpu(rl, folder):
    """Rejection sampling has the supervised step, whose rows are long enough for splash."""
    config = toys.SMALL["small-flan" if rl == "ppo" else "small"] | {"head_dim": 64}
    config |= {"attention_dropout": 0}
    with working(folder(config), "tpu", rl=rl, length=512, **LORA) as work:
        steps = compiled.Steps(work)
        programs = [steps.training(), *steps.decoding()[1]]
        texts = [one.lower(lowering_platforms=("tpu",)).as_text() for one in programs]
    assert ["tpu_custom_call" in text for text in texts] == [rl == "rft", False, False]


@pytest.mark.slow
def test_so_do_beams_and_the_other_recipes_steps(encoder_folder):  # noqa: F811
    def products(function, *arguments):
        with tracing_for("tpu"):
            lowered = jax.jit(function).trace(*arguments).lower(lowering_platforms=("tpu",))
        return lowered.as_text().count("dot_general")

    holes, beams = lively(), DecodingSettings(4, num_beams=2)
    batch = toys.alone(Example([1, 7, HOLE, 2], HOLE, [5], 0))
    assert products(Supervised(holes).loss_and_gradients, values(holes), [], batch)
    for model in holes, toys.toy_generator("small"):
        loop = Loop(model, beams, [2], np.ones(model.vocab_size, bool))
        state = loop.empty_state.eval_shape(2, 6, 4)
        assert products(loop.run, loop.weights(), state, Rows.idle(2, 6, 4), 8)
    for model in embedders.joint(), embedders.load(encoder_folder):
        batches = PairBatches(model, PAIRS, 12, LossSettings(), None, 1, seed=0)
        objective = Contrastive(model, LOSSES["infonce"], batches.counts)
        assert products(objective.loss_and_gradients, values(objective), batches.batch(0))


def values(model):
    return [variable.value for variable in model.trainable_variables]


@pytest.mark.slow
@pytest.mark.optimised
def test_the_estimate_is_near_the_compilers_account(folder):
    config = QWEN_1_5B | {"num_hidden_layers": 4, "vocab_size": 8192}
    with working(folder(config), "cpu", length=1024, lora_rank=16) as work:
        assert work.estimate() == pytest.approx(compiled.measured(work), rel=0.5)


NF4 = {"lora_rank": 16, "frozen_weights": "nf4"}
EIGHT = {"devices": 8, "shard_weights": True}
BOUNDS = {
    "lora": (QWEN_7B, LORA, 30),
    "long": (QWEN_7B, LORA | EIGHT | {"length": 32768}, 63.7),
    "whole": (QWEN_7B, EIGHT | {"precision": "bfloat16"}, 63.7),
    "t4": (QWEN_7B, NF4 | {"hardware": "t4", "length": 1024}, 11),
    "grpo": (QWEN_1_5B, LORA | {"rl": "grpo", "rollouts": 64, "length": 1024, "remat": True}, 16),
}


@pytest.mark.slow
@pytest.mark.skipif(
    not importlib.util.find_spec("jax_cuda12_plugin"), reason="needs the plan extra"
)
@pytest.mark.parametrize("name", BOUNDS)
def test_real_sizes_fit_by_the_gpus_compiler(name, plan):
    config, flags, gigabytes = BOUNDS[name]
    found = plan(config, estimate=False, **flags)
    assert found["method"] == "compiler"
    assert found["gigabytes_per_device"] <= gigabytes
