"""How a run's embedder is scored at its end, and what the run then reports."""

import numpy as np

from kcode.config.command import Result
from kcode.config.settings import Settings, group
from kcode.data.functions.function import Function
from kcode.judging.comparison import against_bm25
from kcode.metrics.ranking import ranking_scores
from kcode.models.deepcs import JointEmbedder
from kcode.models.embedder import Embedder
from kcode.rollouts.benchmark import Judgement
from kcode.runs.provenance import Provenance
from kcode.tasks.code_search import memory
from kcode.tasks.code_search.data import Data
from kcode.tasks.code_search.payoff import payoff, payoff_lines
from kcode.tasks.code_search.presets import DEFAULT_ENCODER, FAST_ENCODER, names_fast
from kcode.tasks.code_search.ranker import Ranker, default_ranker
from kcode.tasks.code_search.scoring import Scorer, ranking_table
from kcode.tasks.code_search.settings import (
    EvaluateSettings,
    RankingSettings,
    ScoringSettings,
    TrainSettings,
)
from kcode.training.plan import Evaluation, Metric, Trained

METRIC = Metric(
    lambda scores: (scores["validation_mrr"], -scores["validation_loss"]),
    "Training did not raise the validation MRR. Try a lower --learning-rate.",
)


class _Scored(Settings):
    scoring: ScoringSettings = group()
    ranking: RankingSettings = group()


class Ranking(Evaluation):
    """The ranks of the answers to a split's queries, beside BM25's."""

    scores_start = True

    def __init__(
        self,
        model: Embedder,
        data: Data,
        provenance: Provenance[Function],
        settings: TrainSettings | EvaluateSettings,
        validation_pool: int = 0,
    ) -> None:
        self._model, self._data, self._provenance = model, data, provenance
        self._settings, self._validation_pool, scoring = settings, validation_pool, settings.scoring
        self.split, self._benchmark, self._scored = memory.held_out(
            provenance, data, scoring.split, scoring.limit
        )
        self.settings = _Scored(scoring, settings.ranking)
        default = default_ranker(isinstance(model, JointEmbedder), model.measure)
        self._ranker = Ranker.chosen(settings.ranking, default, model.measure)

    def score(self) -> Judgement:
        settings, scoring = self._settings, self._settings.scoring
        scorer = Scorer(self._benchmark, scoring.pool, scoring.limit, settings.data.split_seed)
        scores = scorer.scores(self._model, self._ranker)
        rows, notes = scores.pop("rows"), self._provenance.notes(self._scored)
        scores["comparison"] = against_bm25(rows)
        return Judgement({"data": self._data.name, "split": self.split} | scores | notes, rows)

    def report(self, trained: Trained) -> Result:
        initial, best = trained.progress.initial, trained.progress.best
        scores, before = dict(trained.after.scores), dict(trained.before or {})
        rivals = before["ranks"] | {"untuned": before["ranks"]["alone"]}
        tuned = [row["rank"] for row in trained.after.rows or ()]
        scores["tuning"] = payoff(tuned, rivals, self.split)
        before = {name: before[name] for name in ranking_scores(np.ones(1))} | initial
        del scores["ranks"]
        rise = f"{initial['validation_mrr']:.3f} to {best['validation_mrr']:.3f}"
        lines = [
            ranking_table("trained", scores),
            "",
            *payoff_lines(scores["tuning"]),
            *self._other_rival(),
            f"\nValidation MRR went from {rise}, among {self._validation_pool:,} functions.",
            trained.where(),
        ]
        return Result(trained.results | {"before": before} | scores, "\n".join(lines))

    def _other_rival(self) -> list[str]:
        """A gain over the fast encoder need not be one over what `index` would use instead."""
        name = self._settings.model.model or ""
        if name != FAST_ENCODER and not names_fast(name):
            return []
        return [
            "`index` defaults to a stronger untuned encoder, which is not among those. To score "
            f"it, `evaluate --model={DEFAULT_ENCODER}` with the same data and scoring flags."
        ]
