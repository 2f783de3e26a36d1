"""`--tasks`: has a model write a repository's held-out functions, and runs their tests."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from kcode.decoding.settings import DecodingSettings
from kcode.environments.programs.task import ProgramTask
from kcode.environments.repository.environment import RepositoryEnvironment
from kcode.environments.repository.task_file import read_task_file
from kcode.environments.repository.vetting import vet
from kcode.errors import InputError
from kcode.execution.sandbox import Sandbox
from kcode.models.language_model import LanguageModel
from kcode.rollouts.benchmark import Benchmark, Judgement
from kcode.rollouts.engine_policy import Budget, EnginePolicy
from kcode.runs.provenance import HeldOut, Provenance
from kcode.tasks.causal_lm.memory import Reader

logger = logging.getLogger(__name__)

_LEAST_PROMPT = 512  # Tokens, or else a block's.


@dataclasses.dataclass(frozen=True)
class Functions:
    """The validation and test tasks of a file from `kcode tasks`, and how they are asked."""

    benchmark: Benchmark[ProgramTask]
    budget: Budget
    decoding: DecodingSettings
    seed: int

    @classmethod
    def of(
        cls,
        file: str,
        sandbox: Sandbox,
        provenance: Provenance[bytes],
        reader: Reader,
        block_size: int,
        decoding: DecodingSettings,
        seed: int,
        ks: Sequence[int] = (),
    ) -> Self:
        """Runs each task's real body, and leaves out those that fail."""
        found = read_task_file(Path(file).expanduser())
        if not (held_out := [*found.split("validation"), *found.split("test")]):
            raise InputError(f"{file} has no held-out task that can be used; run `kcode tasks`.")
        tasks = (vetted := vet(held_out, sandbox, found.left_out)).kept(held_out)
        examples = dataclasses.replace(reader.tasks(), passages=lambda task: [task.code])

        def notes() -> dict[str, Any]:
            seen = provenance.about(examples).notes(HeldOut(tasks, len(tasks)))
            return vetted.notes() | {"seen_in_training": seen["seen_in_training"]}

        budget = Budget(max(block_size, _LEAST_PROMPT), "--block-size")
        environment = RepositoryEnvironment(sandbox, ks, prompt_tokens=budget.tokens)
        return cls(Benchmark(environment, file, "held out", tasks, notes), budget, decoding, seed)

    def scores(self, model: LanguageModel) -> Judgement:
        logger.info("Writing %d held-out functions.", len(self.benchmark.tasks))
        policy = EnginePolicy.budgeted(model, self.decoding, self.seed, self.budget)
        return self.benchmark.attempted(policy)

    def report(
        self, results: Mapping[str, Any], before: Mapping[str, Any] | None = None
    ) -> tuple[dict[str, Any], str]:
        """What stands beside the scores in `results`, and their table."""
        notes = dict(self.benchmark.notes())
        own = {**results, **notes, "left_out_as_seen": 0}
        own["comparison"] = results.get("task_comparison")
        columns = {"before": before, "after": own} if before else {"": own}
        # The documents that were scored come first. An empty list must be certain of both.
        lists = results.get("seen_in_training", []), notes["seen_in_training"]
        seen = [name for names in lists for name in names or ()]
        notes["seen_in_training"] = seen if seen or None not in lists else None
        return notes, self.benchmark.text(columns)
