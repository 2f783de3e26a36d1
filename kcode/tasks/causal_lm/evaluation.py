"""What a run reports before and after: perplexity, and the held-out lines that it fills in."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kcode.config.command import Result
from kcode.models.language_model import LanguageModel
from kcode.rollouts.benchmark import Judgement
from kcode.runs.reports.pairing import comparisons
from kcode.tasks.causal_lm import filling
from kcode.tasks.causal_lm.holes import Hole
from kcode.tasks.causal_lm.perplexity import perplexity_table
from kcode.tasks.causal_lm.settings import TrainSettings
from kcode.training.job import Job
from kcode.training.plan import Evaluation, Trained


@dataclasses.dataclass
class BeforeAndAfter(Evaluation):
    """The scores of a run, beside the `facts` of its data.

    Attributes:
        start: the same weights as `model`, with the tokenizer that they were last trained with.
    """

    job: Job[TrainSettings]
    start: LanguageModel
    model: LanguageModel
    holes: Sequence[Hole]
    block_size: int
    facts: Callable[[], dict[str, Any]]

    def __post_init__(self) -> None:
        self.scores_start, self.settings = bool(self.holes), self.job.settings.holes

    def score(self) -> Judgement:
        model = self.model if self.job.trainer else self.start
        return filling.hole_scores(model, self.holes, self.block_size)

    def tasks(self) -> Sequence[Mapping[str, str]]:
        return [hole.summary() for hole in self.holes]

    def report(self, trained: Trained) -> Result:
        progress, before = trained.progress, trained.before or {}
        results = trained.results | trained.after.scores | self.facts()
        results["before"], tables = before | progress.initial, []
        if progress.initial:
            columns = {"before": progress.initial, "after": progress.best}
            tables.append(perplexity_table(columns, results, "validation"))
        if trained.after.rows:
            baseline = self.job.run.read_json("baseline.json") or {}
            results |= comparisons(baseline["samples"], trained.after.rows)
            tables.append(filling.holes_table({"before": before, "after": results}, results))
        return Result(results, "\n\n".join(filter(None, [*tables, trained.where()])))
