"""Chooses each step's pairs and negatives, as a pure function of the step, and lays them out."""

import functools
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from kcode.data.functions.function import Function, Words
from kcode.data.packed_texts import Encoded, RowShape, best_fit, pack_texts
from kcode.models.embedder import Embedder
from kcode.tasks.code_search.settings import LossSettings
from kcode.training.objectives.contrastive import Pairs, Side

_PLANNED_STEPS = 32  # The shape is the one that holds the first so many batches.
_SEARCHES = (
    "{language} {}",
    "{} {language}",
    "{} in {language}",
    "{language} how to {}",
    "how to {} {language}",
)


class _Texts(NamedTuple):
    encoded: list[Encoded]
    kinds: np.ndarray  # [texts, 2]


class PairBatches:
    """An epoch takes the pairs in a new order, less those that do not fill a batch.

    Args:
        model: encodes the texts.
        pairs: the training data.
        size: pairs in a step, over all devices.
        loss: says which side has negatives, and how many.
        mined: `[pairs, n]`, the hard negatives to draw from, or None.
        row_multiple: what the number of rows must divide by.
        seed: seeds the order, the negatives, the noise and the dropout keys.
    """

    def __init__(
        self,
        model: Embedder,
        pairs: Sequence[Function],
        size: int,
        loss: LossSettings,
        mined: np.ndarray | None,
        row_multiple: int,
        seed: int,
    ) -> None:
        self._model, self._pairs, self._loss, self._mined = model, pairs, loss, mined
        self._multiple, self._seed, self.size = row_multiple, 0, min(size, len(pairs))
        self.steps_per_epoch = len(pairs) // self.size
        self._order = functools.lru_cache(maxsize=2)(
            lambda seed, epoch: np.random.RandomState([seed, 0, epoch]).permutation(len(pairs))
        )
        planned = zip(*map(self._texts, range(_PLANNED_STEPS)), strict=True)
        self._seed = seed  # The shapes are those of seed 0, so that all share a compiled step.
        self._plans, counts = [], []
        for is_code, sides in enumerate(planned):
            shape = model.shape([text for side in sides for text in side.encoded], bool(is_code))
            self._plans.append((shape, max(len(best_fit(side.encoded, shape)) for side in sides)))
            counts.append(len(sides[0].encoded))
        self.counts = counts[0], counts[1]  # Of descriptions and of codes.

    def batch(self, step: int) -> Pairs:
        random = np.random.RandomState([self._seed, 2, step])
        descriptions, codes = (
            self._side(texts, *self._plans[is_code], bool(is_code), random)
            for is_code, texts in enumerate(self._texts(step))
        )
        return Pairs(codes, descriptions)

    def shown(self, step: int) -> list[dict[str, str]]:
        """A step's pairs as the model reads them, without their negatives."""
        descriptions, codes = (side.encoded[: self.size] for side in self._texts(step))
        spelled = self._model.spelled
        return [
            {"description": spelled(description, False), "code": spelled(code, True)}
            for description, code in zip(descriptions, codes, strict=True)
        ]

    def members(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        """The places of a step's pairs, and `[negatives, pairs]` of each one's negatives."""
        epoch, index = divmod(step, self.steps_per_epoch)
        own = self._order(self._seed, epoch)[index * self.size : (index + 1) * self.size]
        random, total = np.random.RandomState([self._seed, 1, step]), len(self._pairs)
        drawn = int(self._loss.loss == "margin")
        negatives = (own + random.randint(1, total, (drawn, len(own)))) % total
        if self._mined is not None:
            hard = [
                random.permutation(row)[: self._loss.hard_negatives] for row in self._mined[own]
            ]
            negatives = np.concatenate([negatives, np.transpose(hard)])
        return own, negatives

    def _texts(self, step: int) -> tuple[_Texts, _Texts]:
        """The descriptions and the codes."""
        own, negatives = self.members(step)
        pairs = [self._pairs[index] for index in (*own, *negatives.ravel())]
        codes, plain = self._model.codes(pairs), self._model.queries([p.description for p in pairs])
        kinds = np.stack([_kinds(codes), _kinds(plain)], axis=1)
        random = np.random.RandomState([self._seed, 3, step])
        noisy = [_as_searched(pair, self._loss.query_noise, random) for pair in pairs]
        left, right = (len(pairs), len(own))[:: 1 if self._loss.loss == "margin" else -1]
        descriptions = self._model.queries(noisy[:left]) if self._loss.query_noise else plain[:left]
        return _Texts(descriptions, kinds[:left]), _Texts(codes[:right], kinds[:right])

    def _side(
        self,
        texts: _Texts,
        shape: RowShape,
        count: int,
        is_code: bool,
        random: np.random.RandomState,
    ) -> Side:
        shape = max(shape, self._model.shape(texts.encoded, is_code))
        rows = best_fit(texts.encoded, shape)
        while count < len(rows):  # Rare, and coarse, because a new shape compiles.
            count = math.ceil(count * 1.2)
        packed = pack_texts(texts.encoded, rows, shape, count + -count % self._multiple, random)
        return Side(packed, texts.kinds[packed.indices])


def _kinds(texts: Sequence[Encoded]) -> np.ndarray:
    """Numbers that are equal where the model cannot tell two texts apart."""
    numbers: dict[Hashable, int] = {}
    return np.array(
        [numbers.setdefault(tuple(map(tuple, t)), len(numbers)) for t in texts], np.int32
    )


def _as_searched(pair: Function, share: float, random: np.random.RandomState) -> str:
    """People name the language and ask how, and neither says which function they want."""
    is_noisy, form = random.rand() < share, _SEARCHES[random.randint(len(_SEARCHES))]
    if not is_noisy:
        return pair.description
    text = form.format(pair.description.lower(), language=pair.language).strip()
    return Words(text) if isinstance(pair.description, Words) else text
