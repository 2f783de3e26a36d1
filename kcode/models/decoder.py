"""What every causal model shares: the block, the stack and its cache."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from kcode.data.batch import Example, Tokens
from kcode.models.arithmetic import dropout, shard_rows
from kcode.models.attention import KeysValues, SelfAttention, View
from kcode.models.generator import Generator, context_lengths, next_tokens
from kcode.models.layers import FeedForward, Module
from kcode.models.rotary import Rotation


class DecoderState(NamedTuple):
    positions: jax.Array  # [rows]: where the next id goes.
    caches: list[KeysValues]


class Block(Module):
    """Pre-norm attention, then a feed-forward network. Without `mlp_norm` they are side by side."""

    def __init__(
        self,
        name: str,
        attention_norm: Module,
        attention: SelfAttention,
        mlp_norm: Module | None,
        mlp: FeedForward,
        rate: float = 0.0,
    ) -> None:
        super().__init__(name)
        self.attention_norm, self.attention = attention_norm, attention
        self.mlp_norm, self.mlp, self.rate = mlp_norm, mlp, rate

    def call(
        self,
        x: jax.Array,
        tokens: Tokens,
        view: View,
        rotation: Rotation | None,
        cache: KeysValues | None,
    ) -> tuple[jax.Array, KeysValues]:
        normed, noise = self.attention_norm(x), tokens.noise
        mixed, memory = self.attention.attend_to_self(normed, tokens, view, cache, rotation)
        x += dropout(mixed, self.rate, noise, f"{self.name} attended")
        fed = self.mlp(normed if self.mlp_norm is None else self.mlp_norm(x), noise)
        return shard_rows(x + dropout(fed, self.rate, noise, f"{self.name} fed")), memory


class Decoder(Generator):
    """A family makes the `embedding`, the `blocks`, the last `norm` and the `head`."""

    is_encoder_decoder = False
    blocks: list[Block]
    norm: Module
    embedding_dropout = 0.0

    def embed(self, tokens: Tokens) -> jax.Array:
        """`[rows, length, width]`."""
        return self.embedding(tokens.ids)

    def rotation(self, positions: jax.Array) -> Rotation | None:
        return None

    def example(self, prompt: Sequence[int], target: Sequence[int] = ()) -> Example:
        *context, last = prompt
        return Example(context, last, list(target), offset=len(context))

    def hidden(self, context: Tokens, target: Tokens) -> jax.Array:
        # The mask goes by segment and position, so a target need not touch its context in the row.
        tokens = jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=1), context, target)
        x, _ = self._run(tokens, View.packed(tokens, tokens, causal=True))
        return self.norm(x[:, context.ids.shape[1] :])

    def empty_state(self, rows: int, context_length: int, new_tokens: int) -> DecoderState:
        length = min(context_length + new_tokens, self.max_positions or 2**31)
        caches = [block.attention.empty_cache(rows, length) for block in self.blocks]
        return DecoderState(jnp.zeros(rows, jnp.int32), caches)

    def prefill(self, state: DecoderState, context: Tokens) -> DecoderState:
        _, memories = self._run(context, View.packed(context, context, causal=True))
        return DecoderState(
            context_lengths(context, len(state.positions)),
            [
                old.with_packed(new, context)
                for old, new in zip(state.caches, memories, strict=True)
            ],
        )

    def step(self, state: DecoderState, ids: jax.Array) -> tuple[jax.Array, DecoderState]:
        view = View.cached(state.positions + 1, state.caches[0])
        x, caches = self._run(next_tokens(ids, state.positions), view, state.caches)
        return self.logits(self.norm(x[:, 0])), DecoderState(state.positions + 1, caches)

    def idling(self, state: DecoderState, idle: jax.Array) -> DecoderState:
        return state._replace(positions=jnp.where(idle, 0, state.positions))

    def _run(
        self, tokens: Tokens, view: View, caches: list[KeysValues] | None = None
    ) -> tuple[jax.Array, list[KeysValues]]:
        x = dropout(self.embed(tokens), self.embedding_dropout, tokens.noise, self.embedding_name)
        x, rotation, memories = shard_rows(x), self.rotation(tokens.positions), []
        for index, block in enumerate(self.blocks):
            cache = caches[index] if caches else None
            x, memory = self.run_block(block, x, tokens, view, rotation, cache)
            memories.append(memory)
        return x, memories
