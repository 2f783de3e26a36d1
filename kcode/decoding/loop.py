"""The engine's compiled functions: prefill, copying KV cache rows, and decode steps."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kcode.data.batch import Array, Tokens
from kcode.decoding import sampling
from kcode.decoding.settings import DecodingSettings
from kcode.models.arithmetic import replicate, shard_heads, shard_rows
from kcode.models.generator import Generator, State
from kcode.models.layers import Linear


class Rows(NamedTuple):
    """Each row's decoding state apart from the KV cache. The host edits it between chunks."""

    last: Array  # [rows] int32: the id to feed next.
    tokens: Array  # [rows, max_new_tokens] int32: the output so far, or what is forced on it.
    lengths: Array  # [rows] int32: how much of `tokens` has been generated.
    forced: Array  # [rows] int32: the output must begin with so many of `tokens`.
    limits: Array  # [rows] int32: the length at which the row ends, whatever it has said.
    done: Array  # [rows] bool
    totals: Array  # [rows] float32: the output's log-probability, in beam search.
    keys: Array  # [rows, 3] uint32: the seed, and the example's and the sample's number.
    history: Array  # [rows, context_length + 1] int32: ids for the repetition penalty, or -1.

    @classmethod
    def idle(cls, rows: int, context_length: int, new_tokens: int) -> "Rows":
        def zeros(*shape: int, dtype: type = np.int32) -> np.ndarray:
            return np.zeros((rows, *shape), dtype)

        return cls(
            last=zeros(),
            tokens=zeros(new_tokens),
            lengths=zeros(),
            forced=zeros(),
            limits=zeros(),
            done=~zeros(dtype=bool),
            totals=zeros(dtype=np.float32),
            keys=zeros(3, dtype=np.uint32),
            history=zeros(context_length + 1) - 1,
        )


class Weights(NamedTuple):
    """A model's weights, with its matrices cast to the compute type once for all chunks."""

    values: list[jax.Array]  # One for each variable.
    output: jax.Array  # The output matrix. If it is the embedding too, `values` has it uncast.


def cast_weights(model: Generator) -> Weights:
    dtype, output = model.compute_dtype, model.output_matrix.value
    linears = (one for one in model.modules() if isinstance(one, Linear))
    matrices = {one.weight.name for one in linears if one.storage == "float32"}
    values = [v.value.astype(dtype) if v.name in matrices else v.value for v in model.variables]
    return Weights(values, output.astype(dtype) if output.dtype == "float32" else output)


def logits_of(model: Generator, output: jax.Array, hidden: jax.Array) -> jax.Array:
    """`model.logits`, by the `output` of its `Weights`."""
    with model.using([output if v is model.output_matrix else v.value for v in model.variables]):
        return model.logits(hidden)


class Loop:
    """Compiled functions for one model and one way of decoding. Each donates its state.

    Args:
        model: the generator. Its weights are arguments, so they may change between calls.
        settings: how to choose the next id.
        stop_ids: the ids that end a row.
        allowed: `[vocab]`, false for ids that are never generated.
    """

    def __init__(
        self,
        model: Generator,
        settings: DecodingSettings,
        stop_ids: Sequence[int],
        allowed: np.ndarray,
    ) -> None:
        self._model, self._settings = model, settings
        self._stop_ids, self._allowed = np.array(stop_ids, np.int32), allowed
        self.empty_state = jax.jit(self._empty_state, static_argnums=(0, 1, 2))
        self.prefill = jax.jit(self._prefill, donate_argnames="state")
        self.move = jax.jit(self._move, donate_argnames="state")
        self.run = jax.jit(self._run, donate_argnames="state")

    def weights(self) -> Weights:
        return cast_weights(self._model)

    def _empty_state(self, rows: int, context_length: int, new_tokens: int) -> State:
        return _sharded(self._model.empty_state(rows, context_length, new_tokens))

    def _prefill(
        self, weights: Weights, state: State, context: Tokens, prefix: State = None
    ) -> State:
        with self._model.using(weights.values):
            return _sharded(self._model.prefill(self._after(prefix, state), _sharded(context)))

    def _after(self, prefix: State, state: State) -> State:
        return state if prefix is None else self._model.after(prefix, state)

    def _move(self, state: State, waiting: State, sources: Array, targets: Array) -> State:
        """Copies rows of `waiting`, which may be shorter. A target past the last is skipped."""

        def moved(a: jax.Array, b: jax.Array) -> jax.Array:
            return a.at[targets, *map(slice, b.shape[1:])].set(b[sources], mode="drop")

        return _sharded(jax.tree.map(moved, state, waiting))

    def _run(
        self,
        weights: Weights,
        state: State,
        rows: Rows,
        steps: Array,
        prefix: State = None,
        allowed: Array | None = None,
    ) -> tuple[State, Rows]:
        """Takes `steps` decode steps, or fewer if every row ends. `allowed` is `[rows, vocab]`."""
        allowed = self._allowed if allowed is None else allowed & self._allowed

        def unfinished(carry: tuple[Array, State, Rows]) -> Array:
            taken, _, rows = carry
            return (taken < steps) & ~rows.done.all()

        def step(carry: tuple[Array, State, Rows]) -> tuple[Array, State, Rows]:
            taken, state, rows = carry
            return taken + 1, *self._step(weights.output, self._after(prefix, state), rows, allowed)

        with self._model.using(weights.values):
            _, state, rows = jax.lax.while_loop(unfinished, step, (0, state, _sharded(rows)))
        return _sharded(state), jax.tree.map(replicate, rows)

    def _step(
        self, output: jax.Array, state: State, rows: Rows, allowed: Array
    ) -> tuple[State, Rows]:
        settings, model = self._settings, self._model
        hidden, state = model.step(model.idling(state, rows.done), rows.last)
        logits = logits_of(model, output, hidden)
        if settings.repetition_penalty != 1:
            logits = sampling.penalize(logits, self._seen(rows), settings.repetition_penalty)
        logits = jnp.where(allowed, logits, -jnp.inf)
        index = jnp.arange(len(logits))
        # A row that has ended, or that is still in its forced beginning, has no choice.
        bound = rows.done | (rows.lengths < rows.forced)
        given = rows.tokens.at[index, rows.lengths].get(mode="clip")

        if settings.num_beams > 1:
            only_given = jnp.where(jnp.arange(logits.shape[1]) == given[:, None], 0, -jnp.inf)
            totals = jnp.where(bound[:, None], only_given, jax.nn.log_softmax(logits))
            totals += rows.totals[:, None]
            lengths = jnp.maximum(rows.lengths + ~rows.done - rows.forced, 1)
            parents, ids = sampling.best_beams(
                totals, lengths, settings.num_beams, settings.length_penalty
            )
            state, rows = _sharded(jax.tree.map(lambda x: x[parents], (state, rows)))
            rows = rows._replace(totals=totals[parents, ids])
        else:
            ids = jnp.where(bound, given, self._choose(logits, rows))

        place = jnp.where(rows.done, rows.tokens.shape[1], rows.lengths)
        lengths = rows.lengths + ~rows.done
        stopped = jnp.isin(ids, self._stop_ids) & (lengths > rows.forced)
        return state, rows._replace(
            last=ids,
            tokens=rows.tokens.at[index, place].set(ids, mode="drop"),
            lengths=lengths,
            done=rows.done | stopped | (lengths >= rows.limits),
        )

    def _choose(self, logits: jax.Array, rows: Rows) -> jax.Array:
        settings = self._settings
        if not settings.temperature:
            return sampling.greedy(logits)
        weights = sampling.probabilities(
            logits, settings.temperature, settings.top_k, settings.top_p
        )
        return sampling.draw(weights, sampling.uniforms(rows.keys, rows.lengths))

    def _seen(self, rows: Rows) -> jax.Array:
        """`[rows, vocab]`, true for the ids that the decoder has been fed."""
        vocab = len(self._allowed)
        generated = jnp.arange(rows.tokens.shape[1]) < rows.lengths[:, None]
        ids = jnp.concatenate([rows.history, jnp.where(generated, rows.tokens, -1)], axis=1)
        seen = jnp.zeros((len(ids), vocab), bool)
        index = jnp.arange(len(ids))[:, None], jnp.where(ids < 0, vocab, ids)
        return seen.at[index].set(True, mode="drop")


def _sharded(tree: State) -> State:
    """Only a KV cache has four axes."""
    return jax.tree.map(lambda x: shard_heads(x) if x.ndim == 4 else shard_rows(x), tree)
