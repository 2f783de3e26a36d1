import jax.numpy as jnp
import numpy as np
import pytest

from kcode.decoding.sampling import draw, greedy, probabilities
from tests.toys import assert_close


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"),
    [(1.0, 0, 1.0), (0.3, 5, 1.0), (2.0, 0, 0.7), (0.8, 20, 0.9), (1.0, 500, 1e-6)],
)
def test_probabilities_are_those_of_transformers(temperature, top_k, top_p, torch, transformers):
    logits = np.random.RandomState(0).normal(0, 3, (40, 300)).astype(np.float32)
    scores = transformers.TemperatureLogitsWarper(temperature)(None, torch.tensor(logits))
    scores = transformers.TopKLogitsWarper(top_k or 300)(None, scores)
    expected = transformers.TopPLogitsWarper(top_p)(None, scores).softmax(-1).numpy()
    weights = np.asarray(probabilities(jnp.array(logits), temperature, top_k, top_p))
    assert_close(weights / weights.sum(axis=1, keepdims=True), expected)
    assert ((weights > 0) == (expected > 0)).all()


def test_a_tiny_temperature_is_greedy():
    assert probabilities(jnp.array([[1.0, 90.0, -np.inf]]), 1e-300, 0, 1).tolist() == [[0, 1, 0]]


def test_draws_follow_the_weights_and_never_take_a_zero():
    uniform = jnp.array([0, *np.arange(0.005, 1, 0.01), 1 - 2**-24])
    ids = draw(jnp.tile(jnp.array([0, 2.0, 0, 7.0, 1.0, 0]), (102, 1)), uniform)
    assert np.bincount(ids, minlength=6).tolist() == [0, 21, 0, 70, 11, 0]


@pytest.mark.parametrize("vocab", [1, 127, 128, 1000])
def test_choosing_by_blocks_is_choosing_from_the_whole_row(vocab):
    random = np.random.RandomState(0)
    # Small whole numbers, so that sums are exact and there are ties. Some blocks are empty.
    weights = random.randint(1, 9, (200, vocab)) * (random.rand(200, vocab) < 0.01)
    weights[np.arange(200), random.randint(vocab, size=200)] += 1
    uniform = np.array([0, 1 - 2**-24, *random.randint(1, 256, 198) / 256], np.float32)
    expected = [
        np.searchsorted(row.cumsum(), max(share * row.sum(), 0.5))
        for row, share in zip(weights, uniform, strict=True)
    ]
    assert draw(jnp.array(weights, float), uniform).tolist() == expected
    assert greedy(jnp.array(weights - 20.0)).tolist() == weights.argmax(axis=1).tolist()
