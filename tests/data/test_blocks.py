"""Blocks for a model that expects a BOS, against a plain loop over the tokens."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kcode.data.blocks import Blocks, Stream
from kcode.data.source_folders import Skipped
from kcode.data.token_cache import TokenizedCorpus
from kcode.errors import InputError

END = 2


def stream_of(documents):
    index = np.array([(len(ids), 1) for ids in documents], [("tokens", int), ("bytes", int)])
    return Stream(TokenizedCorpus(np.concatenate(documents), index, Skipped()))


def rows_of(blocks):
    for _, target, labels in map(blocks.batch, range(blocks.steps_per_epoch)):
        for fed, wanted, real in zip(target.ids, labels, target.segments > 0, strict=True):
            if real.any():
                yield fed[real].tolist(), wanted[real].tolist()


def test_the_worked_example():
    stream = stream_of([[1, 10, 11, 12, 13, END], [1, 14, 15, END]])
    assert list(rows_of(Blocks(stream, 4, 2, prefix=[1]))) == [
        ([1, 10], [10, 11]),
        ([1, 11, 12, 13], [-1, 12, 13, END]),
        ([1, 14], [14, 15]),
        ([1, 15], [-1, END]),
    ]
    with pytest.raises(InputError, match="use at least 3"):
        Blocks(stream, 2, 2, prefix=[1])


@given(
    st.lists(st.integers(1, 12), min_size=1, max_size=6),
    st.sampled_from([[1], [END], [1, 3]]),
    st.integers(5, 30),
)
def test_every_block_begins_with_the_prefix_and_the_rest_is_predicted_once(lengths, prefix, size):
    words = iter(range(10, 999))
    texts = [[*(next(words) for _ in range(length)), END] for length in lengths]
    stream = stream_of([prefix + text for text in texts])
    whole, predicted = "".join(chr(i) for text in texts for i in prefix + text), []
    for fed, wanted in rows_of(Blocks(stream, size, 3, 2, prefix=prefix)):
        assert fed[: len(prefix)] == prefix
        assert "".join(map(chr, fed[len(prefix) :])) in whole
        assert all(label in (-1, after) for label, after in zip(wanted, fed[1:], strict=False))
        if wanted[len(prefix) - 1] > 0:  # Only a text's first id follows the prefix.
            assert wanted[len(prefix) - 1] in [text[0] for text in texts]
        predicted += [label for label in wanted if label >= 0]
    assert predicted == [index for text in texts for index in text]
    assert len(predicted) == stream.predicted(prefix)
