import jax.numpy as jnp
import ml_dtypes
import numpy as np

from kcode.models.pages import BITS, PAGE, Pages, narrowed

LENGTHS = np.array([0, 1, PAGE, PAGE + 1, 4 * PAGE, 900, 70, 3 * PAGE, 5])  # 900 is past the end.
ROOM = 4 * PAGE


def products(lengths, queries, weights, cache):
    pages, cache = Pages.filled(jnp.array(lengths), ROOM), jnp.array(cache)
    return np.array(pages.scores(queries, cache)), np.array(pages.weighted_sum(weights, cache))


def operands():
    random, shapes = np.random.RandomState(0), [(3, 8), (3, ROOM), (ROOM, 8)]
    return [random.randn(len(LENGTHS), 2, *shape).astype(np.float32) for shape in shapes]


def test_the_products_are_numpys_and_no_empty_page_is_read():
    queries, weights, cache = operands()
    is_read = (np.arange(ROOM) // PAGE * PAGE < LENGTHS[:, None])[:, None, :, None]
    scores, weighted_sum = products(LENGTHS, queries, weights, np.where(is_read, cache, np.nan))
    cache *= is_read
    np.testing.assert_allclose(scores, queries @ cache.swapaxes(2, 3), atol=1e-5)
    np.testing.assert_allclose(weighted_sum, weights @ cache, atol=1e-4)


def test_a_rows_bits_do_not_depend_on_the_other_rows():
    """Here its pages lie in one turn, and there across two."""
    here = products([1] * 6 + [70, 0, 0], *operands())
    there = products(LENGTHS + np.array([70] + [0] * 8), *operands())
    for one, other in zip(here, there, strict=True):
        np.testing.assert_array_equal(one[6], other[6])


def test_a_cache_of_bits_stands_for_the_nearest_bfloat16s():
    queries, weights, cache = operands()
    rounded = cache.astype(ml_dtypes.bfloat16).astype(np.float32)
    bits = narrowed(jnp.array(cache), jnp.dtype(BITS))
    assert bits.nbytes == cache.nbytes // 2
    np.testing.assert_array_equal(
        *(np.concatenate(products(LENGTHS, queries, weights, x), -1) for x in (bits, rounded))
    )
