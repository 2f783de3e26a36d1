"""The scheduler's compiled functions: a pass over a stream of tokens, and choosing the next ids."""

import collections
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kcode.data.batch import Array, Tokens
from kcode.decoding import sampling
from kcode.decoding.loop import Weights, cast_weights, logits_of
from kcode.models.decoder import Decoder, DecoderState
from kcode.models.tiles import BLOCK

DRAFTED = 8  # The size of a pass that verifies one row's draft.
_SIZES = (1, DRAFTED, 16, 32, 128, 512)


@dataclasses.dataclass(frozen=True)
class Sampling:
    """How one request's ids are chosen. The names are those of `DecodingSettings` and OpenAI."""

    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    seed: int = 0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0  # Is taken from the logit of an id that the output has.
    frequency_penalty: float = 0.0  # Is taken for each time that it has.
    logit_bias: Mapping[int, float] = dataclasses.field(default_factory=dict)

    @property
    def alters_logits(self) -> bool:
        penalties = self.repetition_penalty - 1, self.presence_penalty, self.frequency_penalty
        return any(penalties) or bool(self.logit_bias)


class Span(NamedTuple):
    """Ids to feed to a row, from a position on."""

    row: int
    position: int
    ids: Sequence[int]


class Choice(NamedTuple):
    """An id that is to be chosen after one of a pass's tokens."""

    place: int  # That token's, in the pass.
    sampling: Sampling
    key: tuple[int, int]  # The request's, and the sample's number.
    prompt: Sequence[int]
    output: Sequence[int]  # So far.


class Passes:
    """Holds `rows` KV caches of `context` positions, and runs passes of a few `sizes` over them.

    Args:
        allowed: `[vocab]`, false for ids that are never generated.
    """

    def __init__(self, model: Decoder, allowed: np.ndarray, rows: int, context: int) -> None:
        self._model, self._allowed, self._weights = model, allowed, cast_weights(model)
        largest = next((size for size in _SIZES[-2:] if size >= 2 * rows), _SIZES[-1])
        self.sizes = [size for size in _SIZES if size <= largest]
        self.most_choices = max(rows, DRAFTED)
        room = context + -context % BLOCK
        self._state = jax.jit(model.empty_rows, static_argnums=(0, 1))(rows, room)
        self._pass = jax.jit(self._traced_pass, donate_argnames="state")

    def run(self, spans: Sequence[Span], choices: Sequence[Choice], size: int) -> list[int]:
        """Feeds the spans in one pass of `size` tokens, and makes the choices."""
        tokens, places, at = np.zeros((3, 1, size), np.int32), self._padded(size), 0
        for row, position, ids in spans:
            positions = np.arange(position, position + len(ids))
            tokens[:, 0, at : at + len(ids)] = ids, np.full(len(ids), row + 1), positions
            at += len(ids)
        places[: len(choices)] = [choice.place for choice in choices]
        self._state, logits, chosen = self._pass(self._weights, self._state, tokens, places)
        if any(choice.sampling.alters_logits for choice in choices):
            chosen = _greedy(logits := _altered(logits, *self._alterations(choices, len(places))))
        if any(choice.sampling.temperature for choice in choices):
            chosen = _sampled(logits, chosen, *self._draws(choices, len(places)))
        return np.asarray(chosen)[: len(choices)].tolist()

    def copy(self, source: int, target: int, length: int) -> None:
        """Gives the row `target` the first `length` positions of the row `source`."""
        self._state = _copied(self._state, source, target, -(-length // BLOCK))

    def compile(self, size: int) -> None:
        """All that a pass of this size may run, whatever is asked of it."""
        self.run([], [Choice(0, Sampling(1.0, repetition_penalty=2.0), (0, 0), [0], [])], size)
        self.copy(0, 0, 0)

    def _padded(self, size: int) -> np.ndarray:
        return np.zeros(min(size, self.most_choices), np.int32)

    def _traced_pass(
        self, weights: Weights, state: DecoderState, tokens: Array, places: Array
    ) -> tuple[DecoderState, jax.Array, jax.Array]:
        with self._model.using(weights.values):
            hidden, state = self._model.extend(state, Tokens(*tokens))
            logits = logits_of(self._model, weights.output, hidden[places])
        logits = jnp.where(self._allowed, logits, -jnp.inf)
        return state, logits, sampling.greedy(logits)

    def _alterations(self, choices: Sequence[Choice], count: int) -> tuple[np.ndarray, ...]:
        bias = np.zeros((count, len(self._allowed)), np.float32)
        seen, penalties = np.zeros(bias.shape, bool), np.ones((count, 1), np.float32)
        for index, (_, how, _, prompt, output) in enumerate(choices):
            seen[index, [*prompt, *output]], penalties[index] = True, how.repetition_penalty
            bias[index, list(how.logit_bias)] = list(how.logit_bias.values())
            for one, times in collections.Counter(output).items():
                bias[index, one] -= how.presence_penalty + times * how.frequency_penalty
        return seen, penalties, bias

    def _draws(self, choices: Sequence[Choice], count: int) -> tuple[np.ndarray, ...]:
        shaping, keys = np.zeros((3, count), np.float32), np.zeros((count, 4), np.uint32)
        shaping[2] = 1
        for index, (_, how, key, _, output) in enumerate(choices):
            if how.temperature:
                shaping[:, index] = max(how.temperature, 1e-30), how.top_k, how.top_p
                keys[index] = how.seed, *key, len(output)
        return *shaping, keys


_greedy = jax.jit(sampling.greedy)


@jax.jit
def _altered(logits: jax.Array, seen: Array, penalties: Array, bias: Array) -> jax.Array:
    return sampling.penalize(logits, seen, penalties) + bias


@jax.jit
def _sampled(
    logits: jax.Array, greedy: Array, temperatures: Array, top_k: Array, top_p: Array, keys: Array
) -> jax.Array:
    weights = sampling.each_rows_probabilities(logits, temperatures, top_k, top_p)
    drawn = sampling.draw(weights, sampling.uniforms(keys[:, :3], keys[:, 3]))
    return jnp.where(temperatures > 0, drawn, greedy)


@functools.partial(jax.jit, donate_argnames="state")
def _copied(state: DecoderState, source: Array, target: Array, blocks: Array) -> DecoderState:
    def copied(cache: jax.Array) -> jax.Array:
        size = 1, cache.shape[1], BLOCK, cache.shape[3]

        def copy_block(number: jax.Array, cache: jax.Array) -> jax.Array:
            block = jax.lax.dynamic_slice(cache, (source, 0, number * BLOCK, 0), size)
            return jax.lax.dynamic_update_slice(cache, block, (target, 0, number * BLOCK, 0))

        return jax.lax.fori_loop(0, blocks, copy_block, cache)

    return state._replace(caches=jax.tree.map(copied, state.caches))
