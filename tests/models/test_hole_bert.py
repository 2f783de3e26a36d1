import jax
import numpy as np
import pytest

from kcode.data.batch import Example
from kcode.data.packing import pack
from kcode.models.hole_bert import SLOTS, HoleBert

HOLE = 3
CONFIG = {
    **{"vocab_size": 20, "hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 24},
    **{"num_hidden_layers": 2, "max_position_embeddings": 12, "hole_token_id": HOLE},
}


def lively(**more):
    """With weights large enough for a fault to show, biases and norms among them."""
    model, random = HoleBert(CONFIG | more), np.random.RandomState(0)
    for variable in model.variables:
        variable.assign(variable.value + random.normal(0, 0.3, variable.shape))
    return model


def logits_of(model, *rows, places=None):
    examples = [Example(row, HOLE, [0] * row[model.slots :].count(HOLE), 0) for row in rows]
    places = places or list(range(len(rows)))
    return np.asarray(
        jax.jit(model.call)(pack(examples, places, (max(places) + 1, model.slots + 12, 3)))
    )


def test_each_hole_of_packed_rows_gets_what_transformers_computes_there(transformers, torch):
    model = lively()
    theirs = transformers.BertForMaskedLM(transformers.BertConfig(**CONFIG)).eval()
    weights = {v.name: torch.tensor(np.array(v.value)) for v in model.variables}
    weights["bert.embeddings.token_type_embeddings.weight"] = torch.zeros(2, 16)
    weights["cls.predictions.decoder.bias"] = weights["cls.predictions.bias"]
    weights["cls.predictions.decoder.weight"] = weights[f"{model.embedding_name}.weight"]
    theirs.load_state_dict(weights)
    rows = [1, 7, HOLE, 9, HOLE, 2], [1, HOLE, 11, 12, 2]
    expected = [theirs(torch.tensor([row])).logits[0, np.equal(row, HOLE)] for row in rows]
    found = logits_of(model, *rows, places=[0, 0])[0]
    np.testing.assert_allclose(found, torch.cat(expected).detach(), atol=1e-4)


@pytest.mark.parametrize("directed", [False, True])
def test_a_step_puts_its_id_before_the_hole(directed):
    model = lively(feature_size=8 * directed)
    slots = ([5, 0, 40] + [0] * (SLOTS - 3)) * directed
    prompts = [*slots, 1, 7, HOLE, 2], [*slots, 1, HOLE, 8, 9, 2]
    context = pack([model.example(p) for p in prompts], [0, 0], (1, 2 * model.slots + 9, 0)).context
    state, step = (
        model.prefill(model.empty_state(2, model.slots + 5, 4), context),
        jax.jit(model.step),
    )
    for ids in [HOLE, HOLE], [10, 11], [12, 13]:
        hidden, state = step(state, np.array(ids))
    grown = [*slots, 1, 7, 10, 12, HOLE, 2], [*slots, 1, 11, 13, HOLE, 8, 9, 2]
    np.testing.assert_allclose(model.logits(hidden), logits_of(model, *grown)[:, 0], atol=1e-4)


def test_features_count_by_their_slot_and_not_by_their_row():
    model, row = lively(feature_size=8), [1, 7, HOLE, 2]
    one, swapped = ([*values, *[0] * (SLOTS - 2), *row] for values in ([5, 9], [9, 5]))
    logits = logits_of(model, one, swapped, one)[:, 0]
    np.testing.assert_allclose(logits[0], logits[2], atol=1e-5)
    assert np.abs(logits[0] - logits[1]).max() > 1e-3
