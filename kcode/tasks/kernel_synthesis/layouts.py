"""How each kind of model is shown a kernel with a hole, and the features that are wanted of it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kcode.data.batch import Example
from kcode.metrics.features import GREWE_COUNTS, SPACES, Features
from kcode.models import hole_bert
from kcode.tasks.kernel_synthesis.holes import Span, holed
from kcode.tasks.kernel_synthesis.settings import ArchitectureSettings
from kcode.tasks.kernel_synthesis.tokenizer import END_HOLE, HOLE, MASK

Wish = tuple[str, Features]  # A space, and a point in it.

# What a model reads of each space, in the order of BenchDirect's slots. Ratios are left out.
_READ = {
    "grewe": sorted(GREWE_COUNTS),
    "autophase": sorted(SPACES["autophase"]),
    "instcount": sorted(SPACES["instcount"]),
}
_BINS = 48


class Lesson(NamedTuple):
    """An example, of whose target the first `unscored` ids are only read."""

    example: Example
    unscored: int = 0


class Layout:
    """For a tokenizer of `vocab_size` ids, and a model of those `sizes`."""

    def __init__(self, vocab_size: int, sizes: ArchitectureSettings) -> None:
        self.vocab_size, self.sizes = vocab_size, sizes

    def config(self) -> dict[str, Any]:
        """Of a new model."""
        sizes = self.sizes
        return {
            "hidden_size": sizes.hidden_size,
            "intermediate_size": sizes.intermediate_size,
            "num_attention_heads": sizes.heads,
            "num_hidden_layers": sizes.layers,
            "max_position_embeddings": sizes.sequence_length,
        }

    def longest_row(self, space: str | None = None) -> int:
        """The most ids of a kernel, with its start and end, beside a wish in that space."""
        raise NotImplementedError

    def prompt(self, row: Sequence[int], wish: Wish | None) -> list[int]:
        """What the model goes on from, to fill the first hole of `row`."""
        raise NotImplementedError

    def lesson(self, row: Sequence[int], spans: Sequence[Span], wish: Wish | None) -> Lesson:
        raise NotImplementedError

    def shape(self, holes: int) -> tuple[int, int]:
        """The context and target lengths of a batch whose rows have up to so many holes."""
        raise NotImplementedError


class Causal(Layout):
    """`wish [HOLE] suffix [END] [START] prefix`, and then what is hidden and `[ENDHOLE]`.

    The fill goes straight on from the prefix. So the prefix is itself the fill of a longer hole,
    and one row teaches every hole that ends where its own does.
    """

    def config(self) -> dict[str, Any]:
        return super().config() | {
            "model_type": "llama",
            "vocab_size": self.vocab_size + (len(_READ) + _BINS) * bool(self.sizes.directed),
            "attention_dropout": self.sizes.dropout,
            "tie_word_embeddings": True,
        }

    def longest_row(self, space: str | None = None) -> int:
        return self.sizes.sequence_length - 2 - (1 + len(_READ[space]) if space else 0)

    def prompt(self, row: Sequence[int], wish: Wish | None) -> list[int]:
        place = row.index(HOLE)
        suffix = [i for i in row[place:] if i not in (HOLE, MASK)]  # Later holes are not seen.
        return [*self._wished(wish), HOLE, *suffix, *row[:place]]

    def lesson(self, row: Sequence[int], spans: Sequence[Span], wish: Wish | None) -> Lesson:
        stop = spans[0][1]
        read = [*self._wished(wish), HOLE, *row[stop:], row[0]]
        return Lesson(Example([], read[0], [*read[1:], *row[1:stop], END_HOLE], 0), len(read) - 1)

    def shape(self, holes: int) -> tuple[int, int]:
        return 0, self.sizes.sequence_length

    def _wished(self, wish: Wish | None) -> list[int]:
        """The space's id, then each value's. They are binned, as a small corpus has few."""
        if wish is None:
            return []
        values = (max(0, wish[1][name]) for name in _READ[wish[0]])
        bins = (min(_BINS - 1, round(v if v < 8 else 4 * math.log2(v) - 4)) for v in values)
        ids = [list(_READ).index(wish[0]), *(len(_READ) + one for one in bins)]
        return [self.vocab_size + one for one in ids]


class Bert(Layout):
    """The row with its holes. Each teaches the first id that it hides, or `[ENDHOLE]`."""

    def config(self) -> dict[str, Any]:
        return super().config() | {
            "model_type": hole_bert.MODEL_TYPE,
            "vocab_size": self.vocab_size,
            "hole_token_id": HOLE,
            "hidden_dropout_prob": self.sizes.dropout,
            "feature_size": min(512, -(-self.sizes.hidden_size // 8) * 8)
            * bool(self.sizes.directed),
        }

    def longest_row(self, space: str | None = None) -> int:
        return self.sizes.sequence_length

    def prompt(self, row: Sequence[int], wish: Wish | None) -> list[int]:
        return [*self._slots(wish), *(HOLE if i == MASK else i for i in row)]

    def lesson(self, row: Sequence[int], spans: Sequence[Span], wish: Wish | None) -> Lesson:
        targets = [row[start] if start < stop else END_HOLE for start, stop in spans]
        return Lesson(Example(self.prompt(holed(row, spans), wish), HOLE, targets, 0))

    def shape(self, holes: int) -> tuple[int, int]:
        return len(self._slots(None)) + self.sizes.sequence_length, holes

    def _slots(self, wish: Wish | None) -> list[int]:
        """Values under 512 have an id each, and higher ones a bin that is 2,048 wide."""
        slots = []
        for space, names in _READ.items():
            features: Mapping[str, float] = wish[1] if wish and wish[0] == space else {}
            values = (max(0, round(features[n])) if features else -1 for n in names)
            slots += [1 + (v if v < 512 else 512 + min(15, (v - 512) // 2048)) for v in values]
        return (slots + [0] * (hole_bert.SLOTS - len(slots))) * bool(self.sizes.directed)


LAYOUTS: dict[str, type[Layout]] = {"causal": Causal, "bert": Bert}
