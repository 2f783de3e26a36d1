import jax
import jax.numpy as jnp
import numpy as np
import pytest

from kcode.models.arithmetic import dropout, log_probs_of
from kcode.models.products import for_each_row, product, project
from tests.toys import assert_close


def test_dropout_drops_its_share_independently():
    dropout_keys, ones = np.arange(400, dtype=np.uint32), jnp.ones((400, 500))
    first, second = (np.asarray(dropout(ones, 0.25, dropout_keys, site)) for site in "ab")
    assert np.unique(first).tolist() == pytest.approx([0, 4 / 3])
    dropped = first == 0
    # Five standard errors of 200,000 draws.
    assert dropped.mean() == pytest.approx(0.25, abs=0.005)
    for other in second == 0, np.roll(dropped, 1, axis=0), np.roll(dropped, 1, axis=1):
        assert (dropped & other).mean() == pytest.approx(0.25**2, abs=0.003)


@pytest.mark.parametrize("rows", [3, 200])
def test_project_is_a_matrix_product_for_few_rows_and_many(rows):
    random = np.random.RandomState(0)
    x, weight = random.normal(size=(rows, 2, 8)), random.normal(size=(5, 8))
    assert_close(project(jnp.array(x), jnp.array(weight), "float32"), x @ weight.T)


def test_every_product_of_a_bfloat16_gradient_takes_bfloat16():
    def gradient(dtype):
        return jax.grad(lambda *ab: jnp.sin(product("ri,oi->ro", *ab, dtype)).sum(), (0, 1))

    a, b = np.random.RandomState(0).normal(0, 0.3, (2, 6, 4)).astype(np.float32)
    dots = [
        line
        for line in jax.jit(gradient("bfloat16")).lower(a, b).as_text().splitlines()
        if "dot_general" in line
    ]
    assert len(dots) == 3
    assert all(line.count("xbf16>") == 2 and line.endswith("xf32>") for line in dots)
    assert_close(gradient("bfloat16")(a, b), gradient("float32")(a, b), 0.02)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("stack", "rows", "inputs", "outputs"),
    [
        ((), 1, 96, 160),
        ((), 48, 96, 160),
        ((), 48, 160, 8),
        ((), 300, 96, 160),
        ((), 300, 160, 96),
        ((), 300, 160, 1),
        ((2, 3), 48, 32, 48),
        ((2, 3), 130, 32, 130),
    ],
)
def test_the_gradients_of_every_form_of_a_product(stack, rows, inputs, outputs, dtype):
    random = np.random.RandomState(0)
    # Small whole numbers, which bfloat16 holds exactly.
    x, matrix, cotangent = (
        random.randint(-9, 9, (*stack, *shape)).astype(np.float32)
        for shape in ((rows, inputs), (outputs, inputs), (rows, outputs))
    )

    @jax.jit
    def gradients(x, matrix, cotangent):
        return jax.vjp(lambda *both: project(*both, dtype), x, matrix)[1](cotangent)

    expected = cotangent @ matrix, cotangent.swapaxes(-1, -2) @ x
    np.testing.assert_equal(jax.device_get(gradients(x, matrix, cotangent)), expected)


def test_gradients_written_by_hand_are_those_of_automatic_differentiation():
    random = np.random.RandomState(0)
    bias, logits = random.normal(0, 3, (1, 4, 9)), random.normal(0, 3, (3, 4, 9))
    labels, weights = random.randint(9, size=(3, 4)), random.normal(size=(3, 4))

    def ours(bias, logits):
        return (weights * log_probs_of(logits + for_each_row(bias, 3), labels)).sum()

    def plain(bias, logits):
        chosen = jax.nn.log_softmax(logits + bias) * jax.nn.one_hot(labels, 9)
        return (weights * chosen.sum(axis=-1)).sum()

    results = (jax.value_and_grad(f, (0, 1))(bias, logits) for f in (ours, plain))
    jax.tree.map(assert_close, *results)
