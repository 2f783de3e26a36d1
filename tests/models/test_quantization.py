import json

import jax
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file

import kcode
from kcode.decoding.engine import Engine, Request
from kcode.decoding.settings import DecodingSettings
from kcode.decoding.text_model import TextModel
from kcode.errors import InputError
from kcode.models import lora, weight_export
from kcode.models.language_model import load_model
from kcode.models.quantization import NF4_LEVELS, quantized, restored
from kcode.models.settings import LoraSettings, ModelSettings
from kcode.models.sources import locate
from kcode.training.defaults import inference_values
from kcode.training.objectives.sft import Supervised
from tests import toys
from tests.api.test_api import SMALL, elsewhere  # noqa: F401
from tests.toys import assert_close

PAIR = toys.random_pairs(2)[1]


def test_the_levels_are_those_of_qloras_appendix():
    published = {0: -1, 1: -0.6961928, 6: -0.0910500, 7: 0, 8: 0.0795803, 14: 0.7229568, 15: 1}
    np.testing.assert_allclose(NF4_LEVELS[list(published)], list(published.values()), atol=1e-6)


@pytest.mark.parametrize(("columns", "group"), [(128, 64), (48, 16)])
@pytest.mark.parametrize("kind", ["int8", "nf4"])
def test_each_weight_becomes_the_nearest_level_of_its_group(kind, columns, group):
    matrix = np.random.RandomState(0).standard_t(4, (5, columns)).astype(np.float32)
    matrix[2] = 0
    levels, expected = NF4_LEVELS if kind == "nf4" else np.arange(-127, 128) / 127, []
    for part in matrix.reshape(-1, group):
        choices = levels * np.abs(part).max()
        expected += [choices[np.abs(choices - weight).argmin()] for weight in part]
    codes, scales = quantized(matrix, kind)
    assert_close(restored(codes, scales).ravel(), expected, 1e-6)
    assert codes.nbytes == matrix.size // (2 if kind == "nf4" else 1)


def adapted(folder, **flags):
    model = load_model(locate(str(folder)), ModelSettings(**flags))
    lora.add_adapters(model.generator, LoraSettings(lora_rank=2), seed=0)
    for variable in model.generator.trainable_variables:
        variable.assign(np.random.RandomState(0).normal(0, 0.1, variable.shape))
    return model


def gradient(generator):
    own = generator.trainable_variables, generator.non_trainable_variables
    step, batch = Supervised(generator).loss_and_gradients, toys.alone(generator.example(*PAIR))
    _, parts = jax.jit(step)(*([v.value for v in variables] for variables in own), batch)
    return np.concatenate([np.ravel(part) for part in parts])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kind"), [("small", "nf4"), ("gpt2", "int8"), ("small-flan", "bfloat16")]
)
def test_a_frozen_model_is_the_float32_one_of_its_rounded_weights(name, kind, tmp_path):
    toys.toy_model(name).save(tmp_path / "base")
    small, plain = adapted(tmp_path / "base", frozen_weights=kind), adapted(tmp_path / "base")
    before = toys.logits_alone(plain.generator, *PAIR)
    for matrix in plain.generator.matrices():
        value, is_coded = np.array(matrix.weight.value), hasattr(matrix, "adapter")
        if is_coded and kind != "bfloat16":
            matrix.store(restored(*quantized(value, kind)))
        else:
            matrix.store(value.astype(ml_dtypes.bfloat16))
    assert_close(gradient(small.generator), gradient(plain.generator))
    assert small.generator.count_params() == plain.generator.count_params()
    logits = toys.logits_alone(plain.generator, *PAIR)
    assert np.abs(logits - before).max() > 1e-3
    ours, theirs = (
        Engine(one, DecodingSettings(max_new_tokens=6)).generate([Request(PAIR[0])])
        for one in (small, plain)
    )
    assert ours == theirs

    TextModel(small).save(tmp_path / "small.keras")
    assert_close(
        toys.logits_alone(kcode.load_model(tmp_path / "small.keras").network, *PAIR), logits
    )
    lora.merge_adapters(small.generator)
    assert_close(toys.logits_alone(small.generator, *PAIR), logits, 0.03)
    small.save(tmp_path / "small")
    plain.save(tmp_path / "plain")
    ours, theirs = (load_file(tmp_path / one / "model.safetensors") for one in ("small", "plain"))
    assert ours.keys() == theirs.keys()
    for key, value in ours.items():
        assert value.dtype == ml_dtypes.bfloat16
        assert_close(value.astype(np.float32), theirs[key], 2**-8)


def test_a_large_export_is_in_shards_that_transformers_opens(
    torch, transformers, tmp_path, monkeypatch
):
    monkeypatch.setattr(weight_export, "SHARD_BYTES", 10_000)
    (model := toys.toy_model("small")).save(folder := tmp_path / "model")
    index = json.loads((folder / "model.safetensors.index.json").read_text())
    assert index["metadata"]["total_size"] == 4 * model.generator.count_params()
    assert len(list(folder.glob("*.safetensors"))) == len(set(index["weight_map"].values())) > 2
    expected = toys.torch_logits(torch, toys.torch_model(transformers, folder), *PAIR).detach()
    again = load_model(locate(str(folder)), ModelSettings())
    assert_close(toys.logits_alone(again.generator, *PAIR), expected)


@pytest.mark.slow
@pytest.mark.optimised
def test_a_step_holds_few_restored_matrices_at_a_time():
    sizes = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 6}
    model = toys.build(toys.CONFIGS["llama"] | sizes, "", None, "bfloat16")
    lora.add_adapters(model, LoraSettings(lora_rank=2), seed=0)
    objective = Supervised(model)
    groups = objective.trainable_variables, objective.non_trainable_variables
    weights = [[variable.value for variable in group] for group in groups]
    step = jax.jit(objective.loss_and_gradients).lower(*weights, toys.alone(model.example(*PAIR)))
    assert step.compile().memory_analysis().temp_size_in_bytes < 2 * model.count_params()


@pytest.mark.slow
def test_a_run_trains_adapters_on_codes_and_nothing_else():
    flags = SMALL | {"frozen_weights": "nf4"}
    with pytest.raises(InputError, match="this run trains them all"):
        kcode.train("mbpp", lora_rank=0, output_dir="whole", **flags)
    first = kcode.train("mbpp", **flags)
    assert first["validation_loss"] < first["before"]["validation_loss"]
    assert kcode.train("mbpp", **SMALL | {"max_steps": 3})["resumed_from_step"] == 2
    assert inference_values("mbpp", {}, {}, ())["frozen_weights"] == "bfloat16"
