"""DPO's packed loss, against a loop over pairs."""

import jax
import numpy as np

from kcode.data.packing import Packer, PairPacker
from kcode.models import lora
from kcode.models.settings import LoraSettings
from kcode.training.objectives.dpo import DPO
from tests import toys

BETA, NLL_WEIGHT = 0.3, 0.02


def pairs_of(model, count):
    texts = zip(toys.random_pairs(count, 1, 9), toys.random_pairs(count, 2, 9), strict=True)
    return [(model.example(p, a), model.example(p, [*b, 7])) for (p, a), (_, b) in texts]


def test_the_loss_and_its_gradient_are_the_papers():
    model, base, random = (
        toys.toy_generator("llama"),
        toys.toy_generator("llama"),
        np.random.RandomState(0),
    )
    lora.add_adapters(model, LoraSettings(2), seed=0)
    objective, pairs = DPO(model, 2, BETA, NLL_WEIGHT), pairs_of(model, 5)
    trainable = [
        random.normal(0, 0.1, v.shape).astype("float32") for v in model.trainable_variables
    ]
    frozen = [v.value for v in objective.non_trainable_variables]
    batch = PairPacker(pairs, 5, 4, seed=0).batch(0)
    assert batch.target.dropout_keys is None
    loss, gradients = jax.jit(objective.loss_and_gradients)(trainable, frozen, batch)

    # One output in each row, and a model that never had adapters for the reference.
    apart = toys.pack([one for pair in pairs for one in pair], range(10), (10, 10, 10))
    reference = toys.compiled(base, base.log_probs)(apart).sum(axis=1)

    def plain(trainable):
        log_probs = objective.log_probs(trainable, frozen, apart).sum(axis=1)
        ratios, total = log_probs - reference, 0
        for i, (chosen, _) in zip(range(0, 10, 2), pairs, strict=True):
            total -= jax.nn.log_sigmoid(BETA * (ratios[i] - ratios[i + 1]))
            total -= NLL_WEIGHT * log_probs[i] / len(chosen.target)
        return total / 5

    expected, slopes = jax.jit(jax.value_and_grad(plain))(trainable)
    np.testing.assert_allclose(loss, expected, rtol=1e-4)
    for ours, theirs in zip(gradients, slopes, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-5)


def test_a_round_keeps_the_last_ones_shape_where_its_batches_fit():
    examples = [one for pair in pairs_of(toys.toy_generator("t5"), 40) for one in pair]
    large, small = Packer(examples, 16, seed=0), Packer(examples[:3], 16, seed=0)
    shape = large.batch(0).labels.shape
    assert small.batch(0).labels.shape != shape
    assert Packer(examples[:3], 16, seed=0, like=large).batch(0).labels.shape == shape
    assert Packer(examples, 16, seed=0, like=small).batch(0).labels.shape == shape
