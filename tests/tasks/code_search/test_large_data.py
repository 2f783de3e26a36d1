"""What is done sparingly for the sake of large data gives what the plain way gives."""

import hashlib
import json
import tracemalloc

import bm25s
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kcode.data.functions import api_sequences
from kcode.data.functions.extractor import functions_in
from kcode.data.functions.languages import language_named
from kcode.data.source_folders import Skipped
from kcode.tasks.code_search.benchmark import Benchmark
from kcode.tasks.code_search.bm25 import Bm25, Postings, words_of
from kcode.tasks.code_search.data import load_data
from kcode.tasks.code_search.mining import hard_negatives, highest
from kcode.tasks.code_search.settings import DataSettings, LossSettings
from tests import embedders


@given(st.lists(st.sampled_from([0.0, 0.5, 1.0, -np.inf, np.nan]), min_size=1), st.integers(1, 9))
def test_the_highest_scores_are_those_of_a_full_sort(scores, count):
    scores, count = np.array(scores), min(count, len(scores))
    assert highest(scores, count).tolist() == np.argsort(-scores, kind="stable")[:count].tolist()


def test_mining_keeps_no_row_of_scores():
    pairs = embedders.pairs(2000)
    tracemalloc.start()
    try:
        hard_negatives(None, pairs, LossSettings(hard_negatives=1))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2 * len(pairs) ** 2  # A rank for each two of them takes four times as much.


@given(st.integers(2, 40), st.integers(2, 9))
def test_a_pool_has_its_queries_in_their_order(count, size):
    queries = [(f"{n:02}", n * 3 % count) for n in range(2 * count)]
    for pool in Benchmark(embedders.pairs(count), queries).pools(size, None, seed=0):
        assert pool.queries == sorted(pool.queries)


def test_bm25_is_bm25s_with_documents_hidden_and_added():
    documents = [words_of(pair.code) for pair in embedders.pairs(30)]
    plain = bm25s.BM25()
    plain.index([words.split() for words in documents], show_progress=False)
    expected = [plain.get_scores(words.split()) for words in documents]
    parts = Postings.of(["ba é ba", *documents[:20]]), Postings.of([]), Postings.of(documents[20:])
    # To the bit, as released runs mined their negatives with it.
    np.testing.assert_array_equal(Bm25(parts, np.arange(31) > 0).scores(documents)[:, 1:], expected)


def test_the_fingerprint_is_that_of_all_the_pairs_as_json():
    data = load_data(DataSettings())
    whole = json.dumps([data.train, *(data.held_out[s].codes for s in ("validation", "test"))])
    assert data.fingerprint == hashlib.sha256(whole.encode()).hexdigest()[:16]


def test_a_java_class_is_read_once_for_all_of_its_methods(monkeypatch):
    read, declared = [], api_sequences._declared_fields
    monkeypatch.setattr(
        api_sequences, "_declared_fields", lambda node: read.append(node.id) or declared(node)
    )
    text = """class A { List x; Map y;
        class B { Set x; void f() { x.add(y.get()); } }
        void g() { x.add(y.get()); }
    }"""
    found = functions_in(text, language_named("java"), "", Skipped())
    assert [f.features.api for f in found] == [
        ("Map", "get", own, "add") for own in ("Set", "List")
    ]
    assert len(read) == len(set(read))
