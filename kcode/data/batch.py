"""The packed batch: the arrays that a generator is trained and scored on.

An example has a *context*, which the model only reads, and a *target*, which it predicts. A batch
holds the two as separate streams, and each row of a stream holds several examples end to end. Two
examples of a causal model, `a b c -> x y` and `d e -> z`, share a row like this:

                 context       target
    ids          a b d .       c x e .
    segments     1 1 2 0       1 1 2 0
    positions    0 1 0 0       2 3 1 0
    labels                     x y z .
"""

from typing import Any, NamedTuple

# A NumPy array on the host, a JAX array inside a step.
Array = Any


class Example(NamedTuple):
    """One tokenised example."""

    context: list[int]
    first: int  # The id fed in to predict `target[0]`: a start id, or the prompt's last id.
    target: list[int]
    offset: int  # The position of `first`.


class Tokens(NamedTuple):
    """One stream of packed rows. Every field is `[rows, length]`."""

    ids: Array
    segments: Array  # Segment ids: equal within an example, and 0 on padding.
    positions: Array
    dropout_keys: Array | None = None  # uint32, one for each token. None turns dropout off.
    parents: Array | None = None  # A further segment that it sees: a context that several share.


class Batch(NamedTuple):
    """Packed examples. An example's context and target lie in the same row."""

    context: Tokens
    target: Tokens
    labels: Array  # [rows, target_length]. A negative one is not predicted.

    @property
    def scored(self) -> Array:
        """The loss mask, `[rows, target_length]`: true where there is a label to predict."""
        return (self.target.segments > 0) & (self.labels >= 0)
