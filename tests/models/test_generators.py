"""The equivalences that every generator must keep. A new model joins by a row in `toys.CONFIGS`."""

import jax
import numpy as np
import pytest

from kcode.data.packing import pack
from kcode.errors import InputError
from kcode.models import generator as generator_module
from kcode.models import lora, masks
from kcode.models.settings import LoraSettings
from tests import toys
from tests.toys import assert_close, compiled, logits_alone

PAIRS = toys.random_pairs(4, longest=24)


@pytest.fixture(scope="module", params=toys.CONFIGS)
def model(request):
    return toys.toy_generator(request.param)


@pytest.fixture(scope="module")
def expected(model):
    """Each example's logits, computed alone, without padding or a cache."""
    return [logits_alone(model, *pair) for pair in PAIRS]


def packed(model, rows, keys=None, count=3):
    examples = [model.example(*pair) for pair in PAIRS]
    return pack(examples, rows, (count, 80, 72), keys)


def by_example(batch, values):
    return [np.asarray(values)[batch.target.segments == i + 1] for i in range(len(PAIRS))]


def test_an_example_packed_or_padded_equals_that_example_alone(model, expected):
    call = compiled(model, model.call)
    for rows in [0, 0, 0, 0], [0, 1, 2, 3]:
        batch = packed(model, rows, count=5)
        logits = call(batch)
        assert np.isfinite(logits).all()
        for actual, wanted in zip(by_example(batch, logits), expected, strict=True):
            assert_close(actual, wanted)


@pytest.mark.parametrize("paged", [False, True], ids=["whole", "paged"])
def test_cached_equals_uncached(model, expected, paged, monkeypatch):
    monkeypatch.setattr(masks, "is_paged", lambda cache: paged)
    batch, step = packed(model, [0, 1, 0, 1]), compiled(model, model.step)
    stale = jax.tree.map(lambda x: np.asarray(x) + 3, model.empty_state(len(PAIRS), 24, 24))
    state = compiled(model, model.prefill)(stale, batch.context)
    inputs = [np.resize(ids, 24) for ids in by_example(batch, batch.target.ids)]
    steps = []
    for ids in np.transpose(inputs):
        hidden, state = step(state, ids)
        steps.append(model.logits(hidden))
    for row, wanted in enumerate(expected):
        assert_close(np.array(steps)[: len(wanted), row], wanted)


@pytest.mark.parametrize("most_logits", [2**26, 7000], ids=["whole", "sliced"])
def test_log_probs(model, expected, most_logits, monkeypatch):
    monkeypatch.setattr(generator_module, "MAX_LOGITS", most_logits)
    batch = packed(model, [0, 1, 1, 0])
    log_probs = np.asarray(compiled(model, model.log_probs)(batch))
    assert not log_probs[batch.target.segments == 0].any()
    for actual, logits, (_, target) in zip(
        by_example(batch, log_probs), expected, PAIRS, strict=True
    ):
        probabilities = np.exp(logits.astype(float)) / np.exp(logits).sum(axis=1, keepdims=True)
        assert_close(actual, np.log(probabilities[range(len(target)), target]))


def test_dropout_follows_the_example_and_not_its_place(model, expected):
    keys, call = [(7, index) for index in range(len(PAIRS))], compiled(model, model.call)
    one, other = packed(model, [0, 0, 1, 1], keys), packed(model, [1, 0, 0, 0], keys)
    first, second = by_example(one, call(one)), by_example(other, call(other))
    assert_close(np.concatenate(first), np.concatenate(second))
    assert np.abs(first[1] - expected[1]).max() > 0.01


def test_bfloat16_is_near_float32_and_keeps_float32_weights(model, expected):
    model.set_precision("bfloat16")
    try:
        actual = logits_alone(model, *PAIRS[1])
        assert {variable.dtype for variable in model.variables} == {"float32"}
    finally:
        model.set_precision("float32")
    assert_close(actual, expected[1], 0.05)
    assert np.abs(actual - expected[1]).max() > 1e-4


def gradient(model, batch):
    """Of the batch's log-probability, over all the weights end to end."""

    def total(weights):
        with model.using(weights):
            return model.log_probs(batch).sum()

    parts = jax.jit(jax.grad(total))([variable.value for variable in model.variables])
    return np.concatenate([np.ravel(part) for part in parts])


@pytest.mark.slow
def test_bfloat16_gradients_and_steps_are_near_float32(model, expected):
    batch = packed(model, [0, 1, 0, 1])
    wide = gradient(model, batch)
    model.set_precision("bfloat16")
    try:
        narrow = gradient(model, batch)
        state = compiled(model, model.prefill)(model.empty_state(len(PAIRS), 24, 24), batch.context)
        firsts = np.array([ids[0] for ids in by_example(batch, batch.target.ids)])
        logits = model.logits(compiled(model, model.step)(state, firsts)[0])
    finally:
        model.set_precision("float32")
    assert 0 < np.linalg.norm(narrow - wide) < 0.15 * np.linalg.norm(wide)
    assert_close(logits, [own[0] for own in expected], 0.05)


@pytest.mark.parametrize(("name", "targets"), [("t5", ("q", "wo")), ("llama", ("all-linear",))])
def test_adapters_start_as_no_change_and_merge_without_one(name, targets):
    model = toys.toy_generator(name)
    names, plain = [v.name for v in model.variables], logits_alone(model, *PAIRS[1])
    lora.add_adapters(model, LoraSettings(lora_rank=2, lora_alpha=5, lora_targets=targets), 0)
    # T5: 6 attentions and 4 feed-forward networks. Llama: 7 projections in each of 2 layers.
    assert len(model.trainable_variables) == 2 * {"t5": 10, "llama": 14}[name]
    assert all("lora_" in variable.name for variable in model.trainable_variables)
    assert_close(logits_alone(model, *PAIRS[1]), plain)

    for variable in model.trainable_variables:
        variable.assign(np.random.RandomState(1).normal(0, 0.1, variable.shape))
    values = {variable.name: np.asarray(variable.value) for variable in model.variables}
    adapted = logits_alone(model, *PAIRS[1])
    stem = model.trainable_variables[0].name.removesuffix("lora_A.weight")
    lora.merge_adapters(model)
    assert [variable.name for variable in model.trainable_variables] == names
    assert_close(logits_alone(model, *PAIRS[1]), adapted)
    by_hand = (
        values[f"{stem}weight"]
        + 2.5 * values[f"{stem}lora_B.weight"] @ values[f"{stem}lora_A.weight"]
    )
    assert_close(model.variables[names.index(f"{stem}weight")].value, by_hand)


@pytest.mark.parametrize("targets", [("q_proj", "q"), ("proj",), ()])
def test_a_target_that_matches_nothing_is_refused(targets):
    model = toys.toy_generator("llama")
    with pytest.raises(InputError, match=r"matches no projection.*down_proj, gate_proj"):
        lora.add_adapters(model, LoraSettings(lora_rank=2, lora_targets=targets), 0)
    assert not model.non_trainable_variables
