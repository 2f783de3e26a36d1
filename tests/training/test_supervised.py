import jax
import numpy as np
import pytest
from scipy import special

from kcode.data.packing import Packer
from kcode.models import generator as generator_module
from kcode.models.hugging_face import build
from kcode.models.lora import add_adapters
from kcode.models.settings import LoraSettings
from kcode.models.target import tracing_for
from kcode.training.objectives.sft import MeanLoss, Supervised
from kcode.training.settings import OptimizerSettings, TrainingSettings
from kcode.training.sft import supervised_phase
from tests import toys
from tests.toys import assert_close

PAIRS = toys.random_pairs(7)
CODET5_BASE = toys.CONFIGS["t5"] | {
    "vocab_size": 32100,
    "d_model": 768,
    "d_ff": 3072,
    "d_kv": 64,
    "num_heads": 12,
    "num_layers": 12,
    "relative_attention_num_buckets": 32,
    "relative_attention_max_distance": 128,
}


def examples_of(model, pairs=PAIRS):
    return [model.example(*pair) for pair in pairs]


def gradients(model, microbatches):
    batch = Packer(examples_of(model), len(PAIRS), microbatches, seed=0).batch(0)
    weights = [variable.value for variable in model.variables]
    return jax.jit(Supervised(model, microbatches).loss_and_gradients)(weights, [], batch)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["t5", "llama"])
def test_saving_memory_changes_neither_loss_nor_gradients(name, monkeypatch):
    """With dropout on. Eight parts of seven examples leave one part all padding."""
    model = toys.toy_generator(name)
    expected = gradients(model, microbatches=1)
    jax.tree.map(assert_close, gradients(model, microbatches=8), expected)
    model.remat = True
    monkeypatch.setattr(generator_module, "MAX_LOGITS", 5000)
    jax.tree.map(assert_close, gradients(model, microbatches=3), expected)
    with tracing_for("gpu"):
        jax.tree.map(assert_close, gradients(model, microbatches=1), expected)


def test_validation_counts_each_token_once():
    model = toys.toy_generator("llama")
    losses = [
        -special.log_softmax(toys.logits_alone(model, *pair), axis=1)[range(len(pair[1])), pair[1]]
        for pair in PAIRS[:4]
    ]
    mean_loss = MeanLoss(model, Packer(examples_of(model, PAIRS[:4]), 3, 2), accumulation=2)
    assert mean_loss() == pytest.approx(np.concatenate(losses).mean(), rel=1e-5)


def objective_of(model, examples, **training):
    settings = TrainingSettings(**training), OptimizerSettings()
    phase = supervised_phase(model, examples, dict, *settings, seed=0)
    objective = phase.compiled()
    groups = objective.trainable_variables, objective.non_trainable_variables
    groups += objective.optimizer.variables, objective.metrics_variables
    state = tuple([variable.value for variable in group] for group in groups)
    return objective, (state, (phase.batch(0),))


def test_frozen_weights_have_no_optimizer_state():
    model = toys.toy_generator("t5")
    add_adapters(model, LoraSettings(lora_rank=2), seed=0)
    objective, _ = objective_of(model, examples_of(model))
    moments = [name for name, variable in objective.optimizer.state().items() if variable.shape]
    assert len(moments) == 2 * len(model.trainable_variables)
    assert all(".lora_" in name for name in moments)


@pytest.mark.slow
def test_accumulation_remat_and_sliced_logits_each_need_less_memory(monkeypatch):
    model = build(toys.CONFIGS["llama"] | {"num_hidden_layers": 4, "vocab_size": 2000}, "", 0)
    examples = examples_of(model, [([5] * 60, [6] * 68)] * 16)

    def scratch_bytes(**training):
        objective, arguments = objective_of(model, examples, **training)
        compiled = jax.jit(objective.train_step).lower(*arguments).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    plain = scratch_bytes()
    assert scratch_bytes(accumulation=4) < 0.4 * plain
    with_remat = scratch_bytes(remat=True)
    assert with_remat < 0.8 * plain
    monkeypatch.setattr(generator_module, "MAX_LOGITS", 100_000)
    assert scratch_bytes(remat=True) < with_remat


@pytest.mark.slow
def test_a_step_of_codet5_base_fits_12_gb_and_lowers_for_a_tpu(monkeypatch):
    """The original's batch at its fullest: 16 rows of 48 + 128 ids."""
    model = build(CODET5_BASE, "", seed=None)
    assert model.count_params() == 222_882_048
    objective, arguments = objective_of(model, examples_of(model, [([5] * 48, [6] * 128)] * 16))
    step = jax.jit(objective.train_step, donate_argnums=0)
    memory = step.lower(*arguments).compile().memory_analysis()
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    assert 2.6e9 < held < held + memory.temp_size_in_bytes < 12e9

    model.set_precision("bfloat16")
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    step = jax.jit(lambda *arguments: objective.train_step(*arguments))
    exported = jax.export.export(step, platforms=["tpu"])(*arguments)
    assert exported.platforms == ("tpu",)
    assert "xbf16>" in exported.mlir_module()
