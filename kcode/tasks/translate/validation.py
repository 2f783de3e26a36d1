"""How the phases are validated, and what a run then reports."""

import dataclasses
import statistics
from collections.abc import Sequence

from kcode.config.command import Result
from kcode.decoding.settings import DecodingSettings
from kcode.environments.rewards import read_weights
from kcode.environments.translation.environment import Translation
from kcode.environments.translation.problem import Problem
from kcode.environments.translation.rewards import REWARDS
from kcode.rollouts.engine_policy import EnginePolicy
from kcode.rollouts.rollout import rollout
from kcode.runs.consensus import Consensus
from kcode.tasks.translate.settings import TrainSettings
from kcode.tasks.translate.translator import policy_of
from kcode.training.job import Job
from kcode.training.phases import Phase, Validate
from kcode.training.plan import Metric, OnBenchmark, Trained
from kcode.training.sft import demonstrations, loss_validation

METRIC = Metric(
    lambda scores: (scores["validation_score"], -scores.get("validation_loss", 0)),
    "No step validated better than the starting model. The best of them is exported all the same.",
)
_MEASURES = {"compile_rate": "compile_rate", "pass_rate": "strict_pass_rate", "bleu": "bleu"}


def reference_loss(
    job: Job[TrainSettings],
    policy: EnginePolicy,
    environment: Translation,
    problems: Sequence[Problem],
) -> Validate:
    """Measures the `validation_loss` of the references, if there are any."""
    references = {problem: problem.reference for problem in problems if problem.reference}
    most = job.settings.method.max_target_tokens
    rows = demonstrations(policy, environment, references, "validation", most)
    return loss_validation(policy.model.generator, rows, job.settings.training)


def validation_of(
    job: Job[TrainSettings],
    policy: EnginePolicy,
    environment: Translation,
    problems: Sequence[Problem],
) -> Validate:
    """Every phase is measured alike, so that their steps can be compared by `validation_score`.

    That is the mean of the compile rate, the pass rate and BLEU, since a model can learn to compile
    by saying less, and of equivalence if that is a reward. With a reward of the user's own, it is
    the mean reward. No flag that may change on a used folder has a say in it.
    """
    settings, model = job.settings, policy.model
    loss = reference_loss(job, policy, environment, problems)
    length = settings.rl.rollout_tokens or settings.decoding.max_new_tokens
    decoding = DecodingSettings(length, decode_batch_size=settings.decoding.decode_batch_size)
    greedy = policy_of(model, environment.direction, settings, decoding)
    names = read_weights(settings.rl.reward, REWARDS)
    rewards = job.rewards(environment) if names.keys() - set(REWARDS) else None
    chosen, hosts = problems[: settings.method.validation_limit], Consensus()

    def validate() -> dict[str, float]:
        episodes = rollout(greedy, environment, chosen, judge=False)

        def measure() -> dict[str, float]:
            scores = environment.summarize(environment.judge(episodes))
            found = {
                name: scores[key] for name, key in _MEASURES.items() if scores[key] is not None
            }
            shares = environment.equivalent(episodes) if "equivalence" in names else []
            if known := [share for share in shares if share is not None]:
                found["equivalence"] = statistics.fmean(known)
            own = [one.reward for one in rewards(episodes)] if rewards else found.values()
            return found | {"score": statistics.fmean(own)}

        return loss() | {f"validation_{key}": value for key, value in hosts.first(measure).items()}

    return validate


@dataclasses.dataclass
class BesideBaseline(OnBenchmark):
    """The best step beside the model that the rounds began from, if there were any."""

    phases: Sequence[Phase] = ()

    def report(self, trained: Trained) -> Result:
        phase, before = self.phases[trained.progress.best_phase].name, trained.before
        results = trained.results | {"best_phase": phase} | self.benchmark.results(trained.after)
        columns = ({"baseline": before} if before else {}) | {"best": results}
        text = self.benchmark.text(columns, trained.after.episodes)
        return Result(results | {"before": before}, f"{text}\n\n{trained.where(phase)}")
