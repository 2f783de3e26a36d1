"""Ranks a benchmark's pools with an embedder, and with BM25 beside it."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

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
from kcode.tasks.code_search.benchmark import Benchmark
from kcode.tasks.code_search.bm25 import Bm25, blend, words_of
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

    def scores(self, model: Embedder, bm25_weight: float = 0) -> dict[str, Any]:
        """With BM25's under `bm25_NAME`, and each query's `rank` and `bm25_rank` under `rows`."""
        own, plain = [], []
        for dense, sparse, answers in self._blocks(model, with_bm25=True):
            own.append(ranks(blend(dense, sparse, bm25_weight), answers))
            plain.append(ranks(sparse, answers))
        found, beside = np.concatenate(own), np.concatenate(plain)
        results = {"queries": len(found), "pool": self.pool, "bm25_weight": bm25_weight}
        results |= ranking_scores(found)
        results |= {f"bm25_{name}": value for name, value in ranking_scores(beside).items()}
        rows = zip(self.queries, found.tolist(), beside.tolist(), strict=True)
        return results | {"rows": [{"query": q, "rank": a, "bm25_rank": b} for q, a, b in rows]}

    def validation(self, model: Embedder, loss: LossSettings) -> dict[str, float]:
        """The loss has the rest of a query's pool as its negatives."""
        found, losses = [], []
        for scores, _, answers in self._blocks(model, with_bm25=False):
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

    def _blocks(
        self, model: Embedder, with_bm25: bool
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Some queries' `[queries, pool]` scores by the model and by BM25, and their answers.

        A function scores as its best window does, as in an index.
        """
        vectors, counts = code_vectors(model, self._codes)
        windows = np.split(np.arange(len(vectors)), counts.cumsum()[:-1])
        for pool in self._pools:
            members = self._used.searchsorted(pool.candidates)
            codes = vectors[np.concatenate([windows[member] for member in members])]
            starts = counts[members].cumsum() - counts[members]
            queries = model.vectors(model.queries(pool.queries), is_code=False)
            if pool is self._pools[0] and len(set(pool.queries)) >= 5:
                warn_if_collapsed(queries, "query")
            bm25 = Bm25.of(words_of(self._codes[m].code) for m in members) if with_bm25 else None
            for start in range(0, len(queries), _QUERIES_AT_ONCE):
                part = slice(start, start + _QUERIES_AT_ONCE)
                dense = similarities(model.measure, queries[part], codes)
                dense = np.maximum.reduceat(dense, starts, axis=1)
                yield dense, bm25.scores(pool.queries[part]) if bm25 else dense, pool.answers[part]


def ranking_table(title: str, scores: Mapping[str, Any]) -> str:
    """BM25's column, and the model's under `title`."""
    sizes = f"{scores['queries']:,} queries, each among {scores['pool']:,} functions"
    lines = [f"{scores['data']}, {scores['split']}: {sizes}", *training_caveats(scores, "queries")]
    if weight := scores["bm25_weight"]:
        lines.append(f"The model's scores are blended with BM25's, at a weight of {weight}.")
    lines.append(row("", ["BM25", title]))
    labels = {"mrr": "MRR and MAP", "ndcg": "NDCG"}
    for key in "mrr", "ndcg", "accuracy@1", "accuracy@5", "accuracy@10":
        cells = scores[f"bm25_{key}"], scores[key]
        lines.append(row(labels.get(key, key), [f"{cell:.3f}" for cell in cells]))
    return "\n".join(lines + comparison_lines(scores.get("comparison")))
