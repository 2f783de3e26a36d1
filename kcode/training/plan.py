"""What a recipe hands to the driver: a model, its phases, its evaluation and its metric."""

import dataclasses
import itertools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from kcode.config.command import Result
from kcode.config.settings import Settings
from kcode.models.language_model import LanguageModel
from kcode.models.storable import Storable
from kcode.rollouts.benchmark import Benchmark, Judgement
from kcode.rollouts.rollout import Policy
from kcode.training.phases import Phase, Progress
from kcode.training.settings import TrainingSettings

logger = logging.getLogger(__name__)


class Metric(NamedTuple):
    """Picks the best step: that whose validation scores have the highest `key`."""

    key: Callable[[Mapping[str, float]], Any]
    no_gain: str  # What to say if that is no better than before training.
    later_wins: bool = False  # In a tie.


LOWEST_LOSS = Metric(
    lambda scores: -scores["validation_loss"],
    "Training did not lower the validation loss. Try a lower --learning-rate.",
)
HIGHEST_REWARD = Metric(
    lambda scores: scores["validation_reward"], "Training did not raise the validation reward."
)


class Trained(NamedTuple):
    """What a run came to.

    Attributes:
        results: what every run reports, with the best step's validation scores, and the
            `comparison` if each task was scored before and after.
        after: the exported model's scores.
        before: those of the model that it is set against, if that was scored.
        seconds: of this start's training.
    """

    results: dict[str, Any]
    progress: Progress
    after: Judgement
    before: dict[str, Any] | None
    seconds: float

    def where(self, phase: str = "") -> str:
        step = f"{self.progress.best_step}" + f" ({phase})" * bool(phase)
        return f"The model of step {step} is in {self.results['model']}."


class Evaluation:
    """How a run is scored, and what it then reports."""

    scores_start = False  # Whether the starting model is scored too.
    settings = Settings()  # Those that a score depends on and that may change on a used folder.

    def score(self) -> Judgement:
        """Of the weights that the model has now. By default, validation is all that there is."""
        return Judgement({})

    def tasks(self) -> Sequence[Mapping[str, str]]:
        """The `summary` of each task that is scored."""
        return ()

    def report(self, trained: Trained) -> Result:
        raise NotImplementedError


@dataclasses.dataclass
class OnBenchmark(Evaluation):
    """A policy's episodes before and after, side by side."""

    benchmark: Benchmark[Any]
    policy: Policy
    settings: Settings = dataclasses.field(default_factory=Settings)
    scores_start: bool = True

    def score(self) -> Judgement:
        tasks, noun = self.benchmark.tasks, self.benchmark.environment.noun
        logger.info("Scoring on %d %s %s.", len(tasks), self.benchmark.split, noun)
        return self.benchmark.attempted(self.policy)

    def tasks(self) -> Sequence[Mapping[str, str]]:
        return [task.summary() for task in self.benchmark.tasks]

    def report(self, trained: Trained) -> Result:
        results = trained.results | self.benchmark.results(trained.after)
        results["before"] = (trained.before or {}) | trained.progress.initial
        columns = {"before": results["before"], "after": results}
        text = self.benchmark.text(columns, trained.after.episodes)
        return Result(results, f"{text}\n\n{trained.where()}")


class Hooks:
    """For what a recipe keeps in the run folder itself. A dry run calls none."""

    def before_start(self) -> None: ...

    def after_start(self) -> None: ...

    def after_finish(self, trained: Trained, result: Result) -> None: ...


@dataclasses.dataclass
class Plan:
    """A run, ready to be driven.

    Attributes:
        model: a language model gets the adapters that the settings ask for.
        counts: the data's size, for `--dry-run`.
        metric: None where nothing is validated.
        exports_best: whether the best step is exported, or the last.
        trains_all: whether the phases change frozen weights too, so that an adapter alone is not
            the result, and checkpoints hold every weight.
        training: when to validate and save, where that is not as the settings have it.
        first_batch: for `--dry-run`, where the model is no language model.
    """

    model: LanguageModel | Storable
    phases: Sequence[Phase]
    evaluation: Evaluation
    counts: Mapping[str, int]
    metric: Metric | None = LOWEST_LOSS
    exports_best: bool = True
    trains_all: bool = False
    projects_duration: bool = False
    training: TrainingSettings | None = None
    first_batch: Callable[[], Sequence[Mapping[str, str]]] | None = None
    hooks: Hooks = dataclasses.field(default_factory=Hooks)

    @property
    def steps(self) -> int:
        return sum(phase.steps for phase in self.phases)

    def has_rl_after(self, step: int) -> bool:
        ends = itertools.accumulate(phase.steps for phase in self.phases)
        return any(end > step for i, end in enumerate(ends) if self.phases[i].collect)
