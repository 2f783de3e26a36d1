"""The interface between an architecture and everything that trains it or decodes from it."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import keras
import numpy as np

from kcode.data.batch import Batch, Example, Tokens
from kcode.models.arithmetic import device_count, log_probs_of
from kcode.models.layers import Embedding, Matrix, Module, storing
from kcode.models.products import project

# The KV cache and positions: a pytree whose first axis is the row. Only its generator looks inside.
State = Any

# The most logits that `log_probs` holds at a time on one device: 256 MB.
MAX_LOGITS = 2**26


class Generator(keras.Model):
    """A model that can prefill, take one step and score a continuation.

    Args:
        config: the contents of a Hugging Face `config.json`.
        seed: seeds random weights. With None the matrices stay zero, ready to be loaded.
        storage: how its matrices are stored, as `--frozen-weights` names it.
        trains_tables: whether the embedding and the output matrix stay float32 all the same.
    """

    is_encoder_decoder: ClassVar[bool]
    transformers_class: ClassVar[str]
    tied_by_default: ClassVar[bool]
    embedding_name: ClassVar[str]
    embedding: Embedding
    head: Embedding | None  # None where the output matrix is the embedding.
    max_positions: int | None = None  # How many ids a context and a target may have together.

    def __init__(
        self,
        config: Mapping[str, Any],
        seed: int | None = 0,
        storage: str = "float32",
        trains_tables: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        # Keras would wrap a dict in a tracking class, which JSON and `copy` handle badly.
        object.__setattr__(self, "config", dict(config))
        self.remat, self.storage = False, storage
        with storing(storage, trains_tables):
            self.make_layers()
        self.built = True
        if seed is not None:
            random = np.random.RandomState(seed)
            for module in self.modules():
                module.randomize(random)

    # What an architecture defines.

    def make_layers(self) -> None:
        """Reads `self.config` and makes the layers."""
        raise NotImplementedError

    def example(self, prompt: Sequence[int], target: Sequence[int] = ()) -> Example:
        """Arranges the ids of a prompt and of its continuation as this architecture takes them."""
        raise NotImplementedError

    def hidden(self, context: Tokens, target: Tokens) -> jax.Array:
        """The final normed states, `[rows, target_length, width]`, that `logits` takes."""
        raise NotImplementedError

    def empty_state(self, rows: int, context_length: int, new_tokens: int) -> State:
        """An empty KV cache for `rows` contexts and continuations of these lengths."""
        raise NotImplementedError

    def prefill(self, state: State, context: Tokens) -> State:
        """Fills the KV cache of every row of `state` from its prompt, reusing its memory.

        `context` is packed in rows of its own: its segment `s` is the context of row `s - 1`.
        """
        raise NotImplementedError

    def step(self, state: State, ids: jax.Array) -> tuple[jax.Array, State]:
        """One decode step: feeds `ids: [rows]`, and returns the next states for `logits`."""
        raise NotImplementedError

    @property
    def shares_prefixes(self) -> bool:
        """Whether it has `after`."""
        return False

    def after(self, prefix: State, state: State) -> State:
        """For one `prefill` or `step`, makes every row go on from the one row of `prefix`."""
        raise NotImplementedError

    def idling(self, state: State, idle: jax.Array) -> State:
        """Makes steps cheap for the rows in `idle: [rows]`, whose logits will not be read."""
        return state

    def is_redundant(self, name: str) -> bool:
        """Whether checkpoints may hold a tensor of this name that the computation does not use."""
        return False

    @classmethod
    def own_config(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        """The part of a `config.json` that is about this model."""
        return dict(config)

    @classmethod
    def renamed(cls, weights: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        """A checkpoint's tensors, under the names that this model gives them."""
        return weights

    @classmethod
    def untied(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        """`config` with an output matrix of its own, and nothing else changed."""
        return {**config, "tie_word_embeddings": False}

    def exported_config(self) -> dict[str, Any]:
        """The `config.json` from which transformers computes what this model does."""
        return {**self.config, "tie_word_embeddings": self.head is None}

    # Shared by all architectures.

    @property
    def vocab_size(self) -> int:
        return self.embedding.weight.shape[0]

    @property
    def output_matrix(self) -> keras.Variable:
        return (self.embedding if self.head is None else self.head).weight

    def logits(self, hidden: jax.Array) -> jax.Array:
        """`[..., width]` states to `[..., vocab]` float32 logits."""
        return project(hidden, self.output_matrix.value, self.compute_dtype)

    def call(self, batch: Batch) -> jax.Array:
        """The `[rows, target_length, vocab]` logits. Training uses `log_probs` instead."""
        return self.logits(self.hidden(batch.context, batch.target))

    def log_probs(self, batch: Batch) -> jax.Array:
        """Each label's log-probability, `[rows, target_length]`, with 0 on padding."""
        return self.from_logits(log_probs_of, self.hidden(batch.context, batch.target), batch)

    def from_logits(
        self, function: Callable[[jax.Array, jax.Array], Any], hidden: jax.Array, batch: Batch
    ) -> Any:
        """`function(logits, labels)`, a pytree of `[rows, target_length]`, with 0 on padding.

        Past `MAX_LOGITS`, logits are made a slice at a time, and again in the backward pass.
        """
        rows, length = batch.labels.shape
        local_rows = max(1, rows // device_count())
        slices = -(-length // max(1, MAX_LOGITS // (local_rows * self.vocab_size)))
        if slices == 1:
            result = function(self.logits(hidden), batch.labels)
        else:

            def sliced(x: jax.Array) -> jax.Array:
                x = jnp.pad(x, [(0, 0), (0, -length % slices)] + [(0, 0)] * (x.ndim - 2))
                return x.reshape(rows, slices, -1, *x.shape[2:]).swapaxes(0, 1)

            of_slice = jax.checkpoint(lambda part: function(self.logits(part[0]), part[1]))
            result = jax.lax.map(of_slice, (sliced(hidden), sliced(batch.labels)))
            result = jax.tree.map(lambda x: x.swapaxes(0, 1).reshape(rows, -1)[:, :length], result)
        return jax.tree.map(lambda x: jnp.where(batch.scored, x, 0), result)

    def modules(self) -> list[Module]:
        """Every layer inside, at any depth, in order of name."""
        layers = self._flatten_layers(include_self=False)
        return sorted(layers, key=lambda layer: (layer.name, type(layer).__name__))

    def matrices(self) -> list[Matrix]:
        return [module for module in self.modules() if isinstance(module, Matrix)]

    def count_params(self) -> int:
        """As if no matrix were stored as codes."""
        coded = [one for one in self.matrices() if one.codes()]
        stored = sum(math.prod(v.shape) for one in coded for v in one.codes())
        return super().count_params() - stored + sum(math.prod(one.shape) for one in coded)

    def set_precision(self, precision: str) -> None:
        """Makes matrix products `float32` or `bfloat16`. Weights stay as they are stored."""
        layers: list[keras.layers.Layer] = [self, *self.modules()]
        for layer in layers:
            layer.dtype_policy = "mixed_bfloat16" if precision == "bfloat16" else precision

    @contextlib.contextmanager
    def using(self, values: Sequence[jax.Array]) -> Iterator[None]:
        """Inside `jit`, computes with `values` in place of `self.variables`."""
        with keras.StatelessScope(list(zip(self.variables, values, strict=True))):
            yield

    def get_config(self) -> dict[str, Any]:
        own = {"config": self.config, "storage": self.storage}
        return own | {"name": self.name, "dtype": self.dtype_policy.name}


def context_lengths(context: Tokens, rows: int) -> jax.Array:
    """How many ids the packed `context` holds for each of `rows` rows of a state."""
    return jnp.bincount(context.segments.ravel(), length=rows + 1)[1:]


def next_tokens(ids: jax.Array, positions: jax.Array) -> Tokens:
    """The `[rows, 1]` stream of one decoding step."""
    return Tokens(ids[:, None], jnp.ones_like(ids)[:, None], positions[:, None])
