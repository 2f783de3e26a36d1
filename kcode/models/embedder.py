"""The interface between a model that maps code and queries into one space, and its users."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import keras
import numpy as np

from kcode.data.batch import Tokens
from kcode.data.functions.function import Function
from kcode.data.packed_texts import Encoded, RowShape, best_fit, pack_texts
from kcode.models.arithmetic import device_count, replicate, shard_rows
from kcode.models.storable import Storable

_CHUNK = 4096  # Texts are laid out so many at a time.
_CPU_TOKENS = 512  # In one call. With more, the attention scores fall out of the cache.


class Embedder(Storable):
    """Embeds functions and queries. `measure` compares the vectors, which are `width` long."""

    measure: str
    width: int

    def __init__(self) -> None:
        super().__init__()
        self.built = True
        object.__setattr__(self, "_compiled", jax.jit(self._pure, static_argnums=(2, 3)))

    # What an architecture defines.

    def windows(self, functions: Sequence[Function]) -> list[list[Encoded]]:
        """Each function in as many pieces as cover it. Training reads the first alone."""
        raise NotImplementedError

    def queries(self, texts: Sequence[str]) -> list[Encoded]:
        raise NotImplementedError

    def shape(self, texts: Sequence[Encoded], is_code: bool) -> RowShape:
        """The shape of a row that holds any of `texts`. It is bucketed, since each one compiles."""
        raise NotImplementedError

    def embed(self, streams: tuple[Tokens, ...], slots: int, is_code: bool) -> jax.Array:
        """`[rows, slots, width]`. An empty slot's vector is finite, and means nothing."""
        raise NotImplementedError

    def spelled(self, text: Encoded, is_code: bool) -> str:
        """Decodes `text`, to show a person what the model reads."""
        raise NotImplementedError

    # Shared by all architectures.

    def codes(self, functions: Sequence[Function]) -> list[Encoded]:
        return [windows[0] for windows in self.windows(functions)]

    def vectors(
        self, texts: Sequence[Encoded], is_code: bool, advance: Callable[[], None] = lambda: None
    ) -> np.ndarray:
        """`[texts, width]`, without dropout. `advance` is called for each text."""
        weights = [variable.value for variable in self.variables]
        found = np.zeros((len(texts), self.width), np.float32)
        is_cpu = jax.default_backend() == "cpu"

        def of_rows(
            shape: RowShape, count: int, rows: list[list[int]]
        ) -> tuple[np.ndarray, np.ndarray]:
            packed = pack_texts(texts, rows, shape, count)
            vectors = np.asarray(self._compiled(weights, packed.streams, shape.slots, is_code))
            return packed.indices[packed.indices >= 0], vectors[packed.indices >= 0]

        # A small call leaves cores idle, so two run at once. A shape's first is alone, to compile.
        with ThreadPoolExecutor(2) as threads:
            spread: Callable[..., Any] = threads.map if is_cpu and jax.device_count() == 1 else map
            for shape, rows in self._layouts(texts, is_code):
                own = max(1, (_CPU_TOKENS if is_cpu else 32768) // max(shape.lengths))
                count = device_count() * (1 if len(rows) <= device_count() else own)
                first, *rest = (rows[start : start + count] for start in range(0, len(rows), count))
                embed = functools.partial(of_rows, shape, count)
                for indices, vectors in itertools.chain([embed(first)], spread(embed, rest)):
                    found[indices] = vectors
                    for _ in indices:
                        advance()
        return found

    def _layouts(
        self, texts: Sequence[Encoded], is_code: bool
    ) -> Iterator[tuple[RowShape, list[list[int]]]]:
        """Packs texts by shape. Only long texts start long rows, and short ones fill the gaps."""
        for start in range(0, len(texts), _CHUNK):
            left = list(range(start, min(start + _CHUNK, len(texts))))
            while left:
                waiting = [texts[index] for index in left]
                shape = self.shape(waiting, is_code)
                rows = [
                    [left[index] for index in row]
                    for row in best_fit(waiting, shape)
                    if self.shape([waiting[row[0]]], is_code) == shape
                ]
                yield shape, rows
                left = sorted(set(left).difference(itertools.chain(*rows)))

    def _pure(
        self, weights: Sequence[jax.Array], streams: tuple[Tokens, ...], slots: int, is_code: bool
    ) -> jax.Array:
        with keras.StatelessScope(list(zip(self.variables, weights, strict=True))):
            return replicate(self.embed(jax.tree.map(shard_rows, streams), slots, is_code))
