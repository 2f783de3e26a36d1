"""Ranks a benchmark's pools with an embedder, and with BM25 beside it."""

import collections
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from kcode.console import progress_bar
from kcode.data.functions.function import Function
from kcode.judging.comparison import comparison_lines
from kcode.judging.protocols import training_caveats
from kcode.judging.summary import row
from kcode.metrics.ranking import ranking_scores, ranks
from kcode.metrics.similarity import similarities
from kcode.models.embedder import Embedder
from kcode.tasks.code_search.benchmark import Benchmark, Pool
from kcode.tasks.code_search.bm25 import Bm25, words_of
from kcode.tasks.code_search.ranker import BM25_WEIGHT, Ranker, own_hubness
from kcode.tasks.code_search.settings import LossSettings
from kcode.training.objectives.contrastive import FLOOR

logger = logging.getLogger(__name__)

_QUERIES_AT_ONCE = 256
_COLLAPSED = 0.999  # A mean cosine between different texts that no working model has.


def code_vectors(
    model: Embedder, functions: Sequence[Function], whole: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """`[windows, width]`, and `[functions]` counts of windows. Unless `whole`, each has one."""
    windows = [pieces if whole else pieces[:1] for pieces in model.windows(functions)]
    texts = [piece for pieces in windows for piece in pieces]
    with progress_bar("embedding", len(texts)) as advance:
        vectors = model.vectors(texts, is_code=True, advance=advance)
    if len({function.code for function in functions}) >= 5:
        warn_if_collapsed(vectors, "code")
    return vectors, np.array([len(pieces) for pieces in windows], np.int64)


def warn_if_collapsed(vectors: np.ndarray, kind: str) -> None:
    lengths = np.sqrt(np.einsum("vw,vw->v", vectors, vectors))  # `norm` would copy them.
    mean = (1 / np.maximum(lengths, 1e-12)) @ vectors / len(vectors)
    if not lengths.any() or not mean @ mean < _COLLAPSED:
        logger.warning(
            "The %s vectors have collapsed: they all point the same way, so ranks mean little. "
            "Train longer, or at a lower --learning-rate.",
            kind,
        )


class _Embedded(NamedTuple):
    """A pool, as one model sees it."""

    pool: Pool
    functions: list[Function]
    queries: np.ndarray  # [queries, width]
    windows: np.ndarray  # [windows, width]
    counts: np.ndarray  # [functions]: of windows.

    def blocks(self, measure: str) -> Iterator[tuple[slice, np.ndarray]]:
        """Some of the queries, and their `[queries, windows]` similarities."""
        for start in range(0, len(self.queries), _QUERIES_AT_ONCE):
            part = slice(start, start + _QUERIES_AT_ONCE)
            yield part, similarities(measure, self.queries[part], self.windows)

    def best(self, scores: np.ndarray) -> np.ndarray:
        """`[queries, functions]`. A function scores as its best window does, as in an index."""
        return np.maximum.reduceat(scores, self.counts.cumsum() - self.counts, axis=1)


class Scorer:
    """Scores an embedder's current weights on fixed pools."""

    def __init__(
        self, benchmark: Benchmark, size: int | None, limit: int | None, seed: int
    ) -> None:
        self._pools = list(benchmark.pools(size or benchmark.usual_pool, limit, seed))
        self._used = np.unique([pool.candidates for pool in self._pools])
        self._codes = [benchmark.codes[index] for index in self._used]
        self.pool = len(self._pools[0].candidates)
        self.queries = [query for pool in self._pools for query in pool.queries]

    def scores(self, model: Embedder, ranker: Ranker = Ranker()) -> dict[str, Any]:  # noqa: B008
        """With BM25's under `bm25_NAME`, and each query's `rank` and `bm25_rank` under `rows`.

        `ranks` has the answers' by the model `alone`, by `bm25`, and by a `blend` of the two, which
        is `ranker` unless that has no BM25. Each pool is ranked as an index of it would be.
        """
        blend = ranker._replace(bm25_weight=ranker.bm25_weight or BM25_WEIGHT)
        ranked = collections.defaultdict[str, list[int]](list)
        for one in self._embedded(model):
            bm25 = Bm25.of(words_of(function.code) for function in one.functions)
            owners = np.arange(self.pool).repeat(one.counts)
            hubs = own_hubness(one.windows, owners) if ranker.is_hybrid else np.zeros(())
            for part, near in one.blocks(model.measure):
                texts, dense = one.pool.queries[part], one.best(ranker.corrected(near, hubs))
                ways = {"alone": one.best(near), "bm25": bm25.scores(texts)}
                ways["blend"] = blend.blended(dense, bm25, texts)
                ways["own"] = ways["blend"] if ranker.bm25_weight else dense
                for way, scores in ways.items():
                    ranked[way] += ranks(scores, one.pool.answers[part]).tolist()
        found, beside = np.array(ranked.pop("own")), np.array(ranked["bm25"])
        results = {"queries": len(found), "pool": self.pool, "ranks": dict(ranked)}
        results |= {"ranker": ranker.name, "bm25_weight": ranker.bm25_weight}
        results |= ranking_scores(found)
        results |= {f"bm25_{name}": value for name, value in ranking_scores(beside).items()}
        rows = zip(self.queries, found.tolist(), beside.tolist(), strict=True)
        return results | {"rows": [{"query": q, "rank": a, "bm25_rank": b} for q, a, b in rows]}

    def validation(self, model: Embedder, loss: LossSettings) -> dict[str, float]:
        """The loss has the rest of a query's pool as its negatives."""
        found, losses = [], []
        blocks = (
            (one.best(near), one.pool.answers[part])
            for one in self._embedded(model)
            for part, near in one.blocks(model.measure)
        )
        for scores, answers in blocks:
            found.append(ranks(scores, answers))
            gaps = scores - np.take_along_axis(scores, answers[:, None], axis=1)
            if loss.loss == "margin":
                others = np.maximum(FLOOR, loss.margin + gaps).sum(axis=1) - max(FLOOR, loss.margin)
                losses.append(others / (self.pool - 1))
            else:
                losses.append(logsumexp(gaps / loss.temperature, axis=1))
        return {
            "validation_loss": float(np.concatenate(losses).mean()),
            "validation_mrr": ranking_scores(np.concatenate(found))["mrr"],
        }

    def _embedded(self, model: Embedder) -> Iterator[_Embedded]:
        vectors, counts = code_vectors(model, self._codes)
        windows = np.split(np.arange(len(vectors)), counts.cumsum()[:-1])
        for pool in self._pools:
            members = self._used.searchsorted(pool.candidates)
            codes = vectors[np.concatenate([windows[member] for member in members])]
            queries = model.vectors(model.queries(pool.queries), is_code=False)
            if pool is self._pools[0] and len(set(pool.queries)) >= 5:
                warn_if_collapsed(queries, "query")
            functions = [self._codes[member] for member in members]
            yield _Embedded(pool, functions, queries, codes, counts[members])


def ranking_table(title: str, scores: Mapping[str, Any]) -> str:
    """BM25's column, and the model's under `title`."""
    sizes = f"{scores['queries']:,} queries, each among {scores['pool']:,} functions"
    lines = [f"{scores['data']}, {scores['split']}: {sizes}", *training_caveats(scores, "queries")]
    if scores["ranker"] == "hybrid" or scores["bm25_weight"]:
        lines.append(
            "The ranker is {ranker}, with BM25 at a weight of {bm25_weight}.".format(**scores)
        )
    lines.append(row("", ["BM25", title]))
    labels = {"mrr": "MRR and MAP", "ndcg": "NDCG"}
    for key in "mrr", "ndcg", "accuracy@1", "accuracy@5", "accuracy@10":
        cells = scores[f"bm25_{key}"], scores[key]
        lines.append(row(labels.get(key, key), [f"{cell:.3f}" for cell in cells]))
    return "\n".join(lines + comparison_lines(scores.get("comparison")))
