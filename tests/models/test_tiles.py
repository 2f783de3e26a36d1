"""Spans of a stream over a KV cache, against each text by itself with no cache."""

import numpy as np
import pytest

from kcode.data.batch import Tokens
from tests import toys

# Each pass's spans, as a row and a count. Some end one token into a tile, or cross a block.
PASSES = [[(2, 33), (0, 2), (1, 1)], [(0, 1), (2, 1), (1, 37)], [(2, 7), (0, 30)], [(1, 1)]]


@pytest.mark.parametrize("name", ["llama", "codegen", "gpt2", "gemma2"])
def test_a_text_fed_in_spans_gets_the_logits_of_the_whole(name, monkeypatch):
    monkeypatch.setattr("kcode.models.tiles.BLOCK", 16)
    model, texts = toys.toy_generator(name), np.random.RandomState(0).randint(3, 264, (3, 42))

    def extended(state, tokens):
        hidden, state = model.extend(state, tokens)
        return model.logits(hidden), state

    extend, state = toys.compiled(model, extended), model.empty_rows(3, 64)
    found = [[], [], []]
    for spans in PASSES:
        places = [(row, len(found[row]) + i) for row, count in spans for i in range(count)]
        stream = [(texts[row, at], row + 1, at) for row, at in places] + [(0, 0, 0)] * 40
        logits, state = extend(state, Tokens(*np.array(stream[:40], np.int32).T[:, None]))
        for (row, _), one in zip(places, np.asarray(logits), strict=False):
            found[row].append(one)
    wanted = toys.logits_together(model, [(text[:1], text[1:]) for text in texts.tolist()])
    for ours, theirs in zip(found, wanted, strict=True):
        toys.assert_close(ours, theirs[: len(ours)])
