"""Greedy decoding, top-k and top-p sampling, and beam search, on `[rows, vocab]` logits."""

import jax
import jax.numpy as jnp

# A CPU takes an `argmax` or a `cumsum` one element at a time, which over a whole vocabulary costs
# as much as the model. So a block of ids is chosen first, and then an id in it.
_BLOCK = 128


def penalize(logits: jax.Array, seen: jax.Array, penalty: float | jax.Array) -> jax.Array:
    """The repetition penalty: lowers the logits of `seen` ids (Keskar et al., arXiv 1909.05858).

    >>> penalize(jnp.array([[4.0, -1.0, 3.0]]), jnp.array([[True, True, False]]), 2).tolist()
    [[2.0, -2.0, 3.0]]
    """
    return jnp.where(seen, jnp.where(logits > 0, logits / penalty, logits * penalty), logits)


def probabilities(logits: jax.Array, temperature: float, top_k: int, top_p: float) -> jax.Array:
    """Unnormalised probabilities after temperature, top-k and top-p. Ties at a cut are kept.

    >>> logits = jnp.log(jnp.array([[0.5, 0.1, 0.25, 0.15]]))
    >>> (probabilities(logits, 1.0, top_k=0, top_p=0.8) > 0).tolist()
    [[True, False, True, True]]
    """
    weights = _tempered(logits, max(temperature, 1e-30))
    if top_k:
        weights = _largest(weights, jnp.ones_like(weights), top_k)
    if top_p < 1:
        weights = _largest(weights, weights, top_p * weights.sum(axis=-1))
    return weights


def each_rows_probabilities(
    logits: jax.Array, temperature: jax.Array, top_k: jax.Array, top_p: jax.Array
) -> jax.Array:
    """`probabilities`, with `[rows]` settings that are traced. A cut that none asks for is free."""

    def cut(weights: jax.Array, masses: jax.Array, wanted: jax.Array, asks: jax.Array) -> jax.Array:
        wanted = jnp.where(asks, wanted, jnp.inf)
        return jax.lax.cond(asks.any(), lambda: _largest(weights, masses, wanted), lambda: weights)

    weights = _tempered(logits, jnp.maximum(temperature, 1e-30)[:, None])
    weights = cut(weights, jnp.ones_like(weights), top_k, top_k > 0)
    return cut(weights, weights, top_p * weights.sum(axis=-1), top_p < 1)


@jax.vmap
def uniforms(numbers: jax.Array, position: jax.Array) -> jax.Array:
    """A draw from [0, 1) for each row's `[rows, 3]` seed and numbers, and `[rows]` position."""
    key = jax.random.key(numbers[0])
    for number in (*numbers[1:], position):
        key = jax.random.fold_in(key, number)
    return jax.random.uniform(key)


def draw(weights: jax.Array, uniform: jax.Array) -> jax.Array:
    """Samples an id for each row of `weights`, by inverse CDF at `uniform: [rows]`."""
    blocks, rows = _in_blocks(weights, 0), jnp.arange(len(weights))
    sums = blocks.sum(axis=1).T
    block, rest = _reaching(sums, uniform * sums.sum(axis=-1))
    return block * _BLOCK + _reaching(blocks[block, :, rows], rest)[0]


def greedy(logits: jax.Array) -> jax.Array:
    """Each row's `argmax`."""
    blocks, rows = _in_blocks(logits, -jnp.inf), jnp.arange(len(logits))
    block = blocks.max(axis=1).argmax(axis=0)
    return block * _BLOCK + blocks[block, :, rows].argmax(axis=-1)


def best_beams(
    totals: jax.Array, lengths: jax.Array, beams: int, length_penalty: float
) -> tuple[jax.Array, jax.Array]:
    """The parent row and the id of the best candidates in each group of `beams` rows, best first.

    Args:
        totals: each candidate's log-probability, with its whole history.
        lengths: `[rows]`, the length of each row's candidates.
        beams: rows in a group.
        length_penalty: candidates rank by `total / length ** length_penalty`.
    """
    rows, vocab = totals.shape
    ranks = totals / lengths[:, None].astype(totals.dtype) ** length_penalty
    _, chosen = jax.lax.top_k(ranks.reshape(-1, beams * vocab), beams)
    parents = jnp.arange(0, rows, beams)[:, None] + chosen // vocab
    return parents.ravel(), (chosen % vocab).ravel()


def _tempered(logits: jax.Array, temperature: float | jax.Array) -> jax.Array:
    # Shifted first, so that a tiny temperature cannot overflow.
    return jnp.exp((logits - logits.max(axis=-1, keepdims=True)) / temperature)


def _in_blocks(values: jax.Array, padding: float) -> jax.Array:
    """`[blocks, _BLOCK, rows]`. The rows are last in memory too, as `project` leaves them."""
    padded = jnp.pad(values.T, [(0, -values.shape[1] % _BLOCK), (0, 0)], constant_values=padding)
    return padded.reshape(-1, _BLOCK, len(values))


def _reaching(weights: jax.Array, wanted: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Where each row's running sum reaches `wanted: [rows]`, and how much that place must add."""
    # A parallel cumulative sum is not exactly flat across zeros, so they are ruled out by name.
    cumulative = jnp.where(weights > 0, jnp.cumsum(weights, axis=-1), -1)
    wanted = jnp.minimum(wanted, cumulative.max(axis=-1))
    place = jnp.argmax(cumulative >= wanted[:, None], axis=-1)
    return place, jnp.maximum(wanted - (cumulative - weights)[jnp.arange(len(place)), place], 0)


def _largest(values: jax.Array, masses: jax.Array, wanted: jax.Array | int) -> jax.Array:
    """Keeps the fewest largest `values` whose `masses` add up to `wanted`, and zeroes the rest.

    Floats that are not negative order as their bits do, so the cut is found one bit at a time.
    That is 31 passes over the row, which costs far less than sorting it.
    """
    bits = jax.lax.bitcast_convert_type(values, jnp.int32)

    def refine(index: jax.Array, cut: jax.Array) -> jax.Array:
        higher = cut | (1 << (30 - index))
        enough = jnp.where(bits >= higher[:, None], masses, 0).sum(axis=-1) >= wanted
        return jnp.where(enough, higher, cut)

    cut = jax.lax.fori_loop(0, 31, refine, jnp.zeros(len(values), jnp.int32))
    return jnp.where(bits >= cut[:, None], values, 0)
