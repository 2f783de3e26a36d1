"""What every decoder-only model shares: the Transformer block, the stack and its KV cache."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from kcode.data.batch import Example, Tokens
from kcode.models.arithmetic import dropout, shard_rows
from kcode.models.attention import SelfAttention
from kcode.models.generator import Generator, context_lengths, next_tokens
from kcode.models.kv_cache import KVCache, Prefix
from kcode.models.layers import FeedForward, Module
from kcode.models.masks import AttentionMask
from kcode.models.rotary import Rotation
from kcode.models.stack import block_calls
from kcode.models.tiles import Tiles


class DecoderState(NamedTuple):
    positions: jax.Array  # [rows]: where the next id goes in the KV cache.
    caches: list[KVCache]
    prefixes: Sequence[Prefix] = ()  # Each layer's, during one call.


class Block(Module):
    """Pre-norm attention, then a feed-forward network. Without `mlp_norm` they are side by side.

    `post_norms` are those of the two's outputs, if there are any.
    """

    def __init__(
        self,
        name: str,
        attention_norm: Module,
        attention: SelfAttention,
        mlp_norm: Module | None,
        mlp: FeedForward,
        rate: float = 0.0,
        post_norms: Sequence[Module] = (),
    ) -> None:
        super().__init__(name)
        self.post_norms = list(post_norms)
        self.attention_norm, self.attention = attention_norm, attention
        self.mlp_norm, self.mlp, self.rate = mlp_norm, mlp, rate

    def call(
        self,
        x: jax.Array,
        tokens: Tokens,
        mask: AttentionMask,
        rotation: Rotation | None,
        cache: KVCache | None,
    ) -> tuple[jax.Array, KVCache]:
        normed, dropout_keys = self.attention_norm(x), tokens.dropout_keys
        y, kv = self.attention.attend_to_self(normed, tokens, mask, cache, rotation)
        y = self.post_norms[0](y) if self.post_norms else y
        x += dropout(y, self.rate, dropout_keys, f"{self.name} attended")
        fed = self.mlp(normed if self.mlp_norm is None else self.mlp_norm(x), dropout_keys)
        fed = self.post_norms[1](fed) if self.post_norms else fed
        return shard_rows(x + dropout(fed, self.rate, dropout_keys, f"{self.name} fed")), kv


class Decoder(Generator):
    """A decoder-only model. A subclass makes the `embedding`, the `blocks`, `norm` and `head`."""

    is_encoder_decoder = False
    blocks: list[Block]
    norm: Module
    embedding_dropout = 0.0
    windows: tuple[int | None, ...] = ()  # Each block's sliding window, or None for full attention.

    @property
    def shares_prefixes(self) -> bool:
        return not any(self.windows) and not self.blocks[0].attention.cap

    def embed(self, tokens: Tokens) -> jax.Array:
        """`[rows, length, width]`."""
        return self.embedding(tokens.ids)

    def rotation(self, positions: jax.Array, window: int | None) -> Rotation | None:
        """For the blocks that have this window."""
        return None

    def example(self, prompt: Sequence[int], target: Sequence[int] = ()) -> Example:
        *context, last = prompt
        return Example(context, last, list(target), offset=len(context))

    def hidden(self, context: Tokens, target: Tokens) -> jax.Array:
        # The mask goes by segment and position, so a target need not touch its context in the row.
        tokens = jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=1), context, target)
        x, _ = self._run(tokens, AttentionMask.packed(tokens, tokens, causal=True))
        return self.norm(x[:, context.ids.shape[1] :])

    def empty_state(self, rows: int, context_length: int, new_tokens: int) -> DecoderState:
        return self.empty_rows(rows, min(context_length + new_tokens, self.max_positions or 2**31))

    def empty_rows(self, rows: int, length: int) -> DecoderState:
        caches = [block.attention.empty_cache(rows, length) for block in self.blocks]
        return DecoderState(jnp.zeros(rows, jnp.int32), caches)

    def prefill(self, state: DecoderState, context: Tokens) -> DecoderState:
        mask = AttentionMask.packed(context, context, causal=True)
        _, kvs = self._run(context, mask, prefixes=state.prefixes)
        return DecoderState(
            context_lengths(context, len(state.positions)),
            [old.with_packed(new, context) for old, new in zip(state.caches, kvs, strict=True)],
        )

    def step(self, state: DecoderState, ids: jax.Array) -> tuple[jax.Array, DecoderState]:
        mask = AttentionMask.cached(state.positions + 1, state.caches[0])
        x, caches = self._run(next_tokens(ids, state.positions), mask, state.caches, state.prefixes)
        return self.norm(x[:, 0]), DecoderState(state.positions + 1, caches)

    def extend(self, state: DecoderState, tokens: Tokens) -> tuple[jax.Array, DecoderState]:
        """Feeds `tokens: [1, length]`, whose segment `s` goes on from row `s - 1` at its positions.

        It returns their `[length, width]` states for `logits`, and ignores `state.positions`.
        """
        mask = AttentionMask.packed(tokens, tokens, causal=True)
        x, caches = self._run(
            tokens, dataclasses.replace(mask, tiles=Tiles.of(tokens)), state.caches
        )
        return self.norm(x[0]), state._replace(caches=caches)

    def after(self, prefix: DecoderState, state: DecoderState) -> DecoderState:
        return state._replace(prefixes=[Prefix(one, prefix.positions) for one in prefix.caches])

    def idling(self, state: DecoderState, idle: jax.Array) -> DecoderState:
        return state._replace(positions=jnp.where(idle, 0, state.positions))

    def _run(
        self,
        tokens: Tokens,
        mask: AttentionMask,
        caches: list[KVCache] | None = None,
        prefixes: Sequence[Prefix] = (),
    ) -> tuple[jax.Array, list[KVCache]]:
        positions = tokens.positions + prefixes[0].length if prefixes else tokens.positions
        x = self.embed(tokens._replace(positions=positions))
        x = dropout(x, self.embedding_dropout, tokens.dropout_keys, self.embedding_name)
        x, kvs, windows = shard_rows(x), [], self.windows or (None,) * len(self.blocks)
        rotations = {one: self.rotation(positions, one) for one in dict.fromkeys(windows)}
        for index, block in enumerate(block_calls(self.blocks, self.remat)):
            cache, prefix = caches[index] if caches else None, prefixes[index] if prefixes else None
            mask = dataclasses.replace(mask, window=windows[index], prefix=prefix)
            x, kv = block(x, tokens, mask, rotations[mask.window], cache)
            kvs.append(kv)
        return x, kvs
