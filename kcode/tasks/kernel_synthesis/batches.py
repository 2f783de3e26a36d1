"""Each step's kernels, with fresh holes and names, as a pure function of the step."""

import copy
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from kcode.data.batch import Batch
from kcode.data.packed_texts import RowShape, best_fit
from kcode.data.packing import pack
from kcode.errors import InputError
from kcode.execution.opencl.lexer import lex
from kcode.metrics.features import Features
from kcode.tasks.kernel_synthesis.corpus import Kernel
from kcode.tasks.kernel_synthesis.holes import Holes, Span
from kcode.tasks.kernel_synthesis.layouts import Lesson, Wish
from kcode.tasks.kernel_synthesis.settings import TrainSettings
from kcode.tasks.kernel_synthesis.slices import Slicer
from kcode.tasks.kernel_synthesis.synthesizer import Synthesizer
from kcode.tasks.kernel_synthesis.tokenizer import END, START

_KERNELS_IN_A_ROW = 16
_KEPT_SLICERS = 4096  # One takes many times the memory of its kernel.


class Draw(NamedTuple):
    """One visit to a kernel."""

    row: list[int]
    spans: list[Span]
    wish: Wish | None
    lesson: Lesson


class _Item(NamedTuple):
    ids: list[int]  # Unless `is_whole`, a slice for when no other is found.
    wish: Wish | None
    text: str  # To slice. Empty if the kernel is never sliced.
    is_whole: bool


class HoleBatches:
    """The kernels cycle in a shuffled order, each once bare and once for each directed space.

    Args:
        model: lays them out.
        kernels: the data.
        features: by space, each kernel's, or None where it has none.
        settings: say how to draw. `batch_size` is the number of rows.
        row_multiple: what the rows must divide by. Spare ones are all padding.
        seed: seeds the order, the holes, the names and the dropout keys.
    """

    def __init__(
        self,
        model: Synthesizer,
        kernels: Sequence[Kernel],
        features: Mapping[str, Sequence[Features | None]],
        settings: TrainSettings,
        row_multiple: int,
        seed: Sequence[int],
    ) -> None:
        self._layout, self._settings, self._seed = model.layout, settings.examples, seed
        self._holes = Holes(model.tokenizer, settings.holes)
        self._rows = settings.training.batch_size
        self._encode, self._items, self.too_long = model.tokenizer.encode, list[_Item](), 0
        self._slicer = functools.lru_cache(_KEPT_SLICERS)(lambda text: Slicer(lex(text)))
        self._add(kernels, features)
        if not self._items:
            raise InputError(
                "No kernel fits in a row. Raise --sequence-length, or use --long-kernels=cut."
            )

        self._slots = _KERNELS_IN_A_ROW if self._settings.pack else 1
        lengths = self._layout.shape(self._slots * self._settings.max_predictions)
        self._shape = self._rows + -self._rows % row_multiple, *lengths
        self._order = functools.lru_cache(maxsize=4)(
            lambda turn, size: np.random.RandomState([*seed, 0, turn]).permutation(size)
        )
        self._count = self._rows
        if self._settings.pack:  # As many as fill the rows, on average.
            mean = np.mean([_size(self._draw(n).lesson) for n in range(min(512, 4 * len(self)))])
            self._count = max(self._rows, round(self._rows * (lengths[0] or lengths[1]) / mean))
        self.steps_per_epoch = -(-len(self) // self._count)

    def __len__(self) -> int:
        return len(self._items)

    def joined(
        self, kernels: Sequence[Kernel], features: Mapping[str, Sequence[Features | None]]
    ) -> Self:
        """With these kernels too, and as many draws in a step."""
        more = copy.copy(self)
        more._add(kernels, features)
        return more

    def draws(self, step: int) -> list[Draw]:
        return [self._draw(n) for n in range(step * self._count, (step + 1) * self._count)]

    def batch(self, step: int, without: Sequence[int] = ()) -> Batch:
        """The `draws` that the rows have room for. Those in `without` are read and not scored."""
        batch, chosen = self.packed(self.draws(step), step)
        dropped = [segment for segment, number in enumerate(chosen, 1) if number in without]
        batch.labels[np.isin(batch.target.segments, dropped)] = -1
        return batch

    def packed(self, draws: Sequence[Draw], step: int | None) -> tuple[Batch, list[int]]:
        """With the draw that each segment is. With no step, there is no dropout."""
        _, context, target = self._shape
        sizes = [(range(_size(draw.lesson)),) for draw in draws]
        rows = best_fit(sizes, RowShape((context or target,), self._slots))[: self._rows]
        chosen = [number for row in rows for number in row]
        lessons = [draws[number].lesson for number in chosen]
        places = [place for place, row in enumerate(rows) for _ in row]
        keys = None if step is None else [(*self._seed, 2, step, number) for number in chosen]
        batch = pack([lesson.example for lesson in lessons], places, self._shape, keys)
        unscored = np.array([0, *(lesson.unscored for lesson in lessons)])
        batch.labels[batch.target.positions < unscored[batch.target.segments]] = -1
        return batch, chosen

    def _add(
        self, kernels: Sequence[Kernel], features: Mapping[str, Sequence[Features | None]]
    ) -> None:
        self._items = list(self._items)
        for number, kernel in enumerate(kernels):
            ids = self._encode(lex(kernel.text))
            wishes = [None, *((s, f) for s in features if (f := features[s][number]))]
            self.too_long += len(ids) + 2 > self._layout.longest_row()
            self._items += filter(None, (self._item(kernel.text, ids, wish) for wish in wishes))

    def _item(self, text: str, ids: list[int], wish: Wish | None) -> _Item | None:
        """A slice has other features than its kernel, so one with a wish is not sliced."""
        settings = self._settings
        most = self._layout.longest_row(wish[0] if wish else None) - 2
        may_slice = not wish and (settings.slices or settings.long_kernels == "slice")
        if len(ids) <= most or (settings.long_kernels == "cut" and most > 0):
            return _Item(ids[:most], wish, text if may_slice else "", is_whole=True)
        if may_slice and settings.long_kernels == "slice":
            spare = self._sliced(Slicer(lex(text)), most, np.random.RandomState(0))
            return _Item(spare, None, text, is_whole=False) if spare else None
        return None

    def _sliced(self, slicer: Slicer, longest: int, random: np.random.RandomState) -> list[int]:
        """Of a third to nine tenths of `longest`, or else empty."""
        tokens = slicer.slice(round(longest * random.uniform(1 / 3, 0.9)), random)
        return ids if len(ids := self._encode(tokens or ())) <= longest else []

    def _draw(self, number: int) -> Draw:
        turn, place = divmod(number, len(self._items))
        random = np.random.RandomState([*self._seed, 1, number])
        return self.visit(self._order(turn, len(self._items))[place], random)

    def visit(self, item: int, random: np.random.RandomState) -> Draw:
        (ids, wish, text, is_whole), settings = self._items[item], self._settings
        if text and (not is_whole or random.rand() < settings.slices):
            longest = len(ids) if is_whole else self._layout.longest_row() - 2
            ids = self._sliced(self._slicer(text), longest, random) or ids
        row = [START, *ids, END]
        row = self._holes.renamed(row, random) if settings.names == "random" else row
        hidden = min(settings.max_predictions, max(1, round((len(row) - 1) * settings.mask_prob)))
        room = self._layout.sizes.sequence_length - len(row)
        spans = self._holes.spans(row, random, room, hidden, settings.open_holes)
        return Draw(row, spans, wish, self._layout.lesson(row, spans, wish))


def _size(lesson: Lesson) -> int:
    """In the stream that fills up."""
    return len(lesson.example.context or lesson.example.target)
