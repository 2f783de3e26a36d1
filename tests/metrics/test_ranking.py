"""The measures of similarity and of ranking, against the method's worked values."""

import numpy as np
import pytest

from kcode.metrics.ranking import ranking_scores, ranks, scores_at
from kcode.metrics.similarity import MEASURES, similarities

WORKED = dict(zip(MEASURES, (0.6, 1.69, 0.921669, 0.527864, 0.439193, 0.679941, 0.6), strict=True))


@pytest.mark.parametrize("measure", MEASURES)
def test_each_pair_has_its_own_similarity(measure):
    codes, descriptions = np.array([[3.0, 1], [1, 0]]), np.array([[0.6, 0.8], [0, 0], [3, 1]])
    scores = similarities(measure, codes, descriptions)
    assert scores[1, 0] == pytest.approx(WORKED[measure], abs=1e-6)
    alone = [[similarities(measure, c[None], d[None]).item() for d in descriptions] for c in codes]
    np.testing.assert_allclose(scores, alone, equal_nan=False)


def test_the_worked_ranks():
    found = np.array([1, 3, 20])
    expected = {"accuracy": 0.666667, "mrr": 0.444444, "map": 0.444444, "ndcg": 0.5}
    assert scores_at(found, 10) == pytest.approx(expected, abs=1e-6)
    scores = ranking_scores(found)
    assert (scores["mrr"], scores["accuracy@1"]) == pytest.approx(((1 + 1 / 3 + 1 / 20) / 3, 1 / 3))


def test_ties_and_nan_never_flatter_a_rank():
    scores = np.array([[1, 1, 1], [0, 0, 0], [np.nan, 0, 0], [0.5, 0.5 - 1e-8, 0], [-1, -2, 0]])
    assert ranks(scores, np.zeros(5, int)).tolist() == [3, 3, 3, 2, 2]
