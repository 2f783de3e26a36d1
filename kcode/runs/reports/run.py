"""What a report shows of one run, in terms that all recipes share."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Fields = Mapping[str, Any]

# Results that measure the model. The others count its data, or name it.
_SCORES = (
    *("pass@", "_rate", "bleu", "exact_match", "error_position", "perplexity", "bits_per_byte"),
    *("mrr", "ndcg", "accuracy@", "validation_", "train_loss", "unique", "novel"),
    "edit_similarity",
)


class Score(NamedTuple):
    value: float
    interval: Sequence[float] | None  # 95%.


class Column(NamedTuple):
    """What one model, or BM25, achieved."""

    title: str
    scores: dict[str, Score]
    verdicts: Mapping[str, int]


class Example(NamedTuple):
    title: str
    text: str
    verdict: str
    error: str


class Run(NamedTuple):
    """The files of a run folder, each empty where it has none.

    `tasks` are those that were scored, and `baseline` has the samples from before training.
    """

    name: str
    config: Fields
    results: Fields
    metrics: Sequence[Fields]
    samples: Sequence[Fields]
    tasks: Sequence[Fields] = ()
    baseline: Sequence[Fields] = ()

    @property
    def settings(self) -> Fields:
        return self.config.get("settings") or self.results.get("settings", {})

    def columns(self) -> list[Column]:
        """The baselines, and then the run's own model."""
        own = {k: v for k, v in self.results.items() if not k.startswith("bm25_")}
        own.setdefault("outcomes", collections.Counter(one.verdict for one in self.examples()))
        bm25 = {k.removeprefix("bm25_"): v for k, v in self.results.items() if k not in own}
        sides = {"BM25": bm25, "before": self.results.get("before") or {}}
        sides["after" if self.config else "scored"] = own
        columns = [Column(k, _scores(side), side.get("outcomes", {})) for k, side in sides.items()]
        return [column for column in columns if column.scores]

    def measured_on(self) -> list[str]:
        """The data's name, its split and its size."""
        results, data = self.results, self.results.get("data", "")
        names = [", ".join(data) if isinstance(data, list) else data, results.get("split", "")]
        units = "tasks", "programs", "queries", "tokens", "lines", "blocks", "samples"
        sizes = [f"{results[unit]:,} {unit}" for unit in units if results.get(unit)]
        pool = [f"among {results['pool']:,} functions"] if "pool" in results else []
        return [*filter(None, names), *sizes, *pool]

    def contamination(self) -> str:
        """How many of the scored examples were trained on, if any. Their names may be private."""
        count = len(self.results.get("seen_in_training") or ())
        return f"{count:,} of the scored examples were seen in training" if count else ""

    def examples(self) -> list[Example]:
        return [example(row, number) for number, row in enumerate(self.samples, 1)]


def _scores(results: Fields) -> dict[str, Score]:
    return {
        name: Score(value, results.get(f"{name}_interval"))
        for name, value in results.items()
        if type(value) in (int, float) and any(part in name for part in _SCORES)
    }


def example(row: Fields, number: int) -> Example:
    title = str(row.get("task_id", row.get("id", number)))
    if "rank" in row:
        rank = row["rank"]
        verdict = (
            "found first" if rank == 1 else "in the first 10" if rank <= 10 else "ranked lower"
        )
        return Example(title, row["query"], verdict, f"rank {rank}; BM25's is {row['bm25_rank']}")
    text = row.get("completion", row.get("prediction", row.get("text", "")))
    error = row.get("detail") or row.get("error") or ""
    verdict = row.get("verdict", "does not compile" if error else "compiles")
    return Example(title, text, verdict, error)
