"""The method's two kinds of phase, and how a run's steps are shared among them."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import keras

from kcode.data.batch import Example
from kcode.decoding.settings import DecodingSettings
from kcode.environments.translation.environment import Translation
from kcode.environments.translation.problem import DEFAULT_REWARD, Problem
from kcode.errors import InputError
from kcode.models import lora
from kcode.rollouts.engine_policy import EnginePolicy
from kcode.tasks.translate.settings import TrainSettings
from kcode.tasks.translate.translator import banned_ids
from kcode.training.job import Job
from kcode.training.memory.fitting import Fitter
from kcode.training.phases import Phase, Validate
from kcode.training.rl import Reinforcement
from kcode.training.settings import OptimizerSettings, TrainingSettings
from kcode.training.sft import demonstrations, lengths_of, supervised_phase

logger = logging.getLogger(__name__)


class Stage(NamedTuple):
    """What makes a phase from its number and its length, and its usual length."""

    make: Callable[[int, int], Phase]
    steps: int


@dataclasses.dataclass
class Stages:
    job: Job[TrainSettings]
    policy: EnginePolicy
    environment: Translation
    train: Sequence[Problem]
    validate: Validate

    def supervised(
        self, name: str, training: TrainingSettings, optimizer: OptimizerSettings
    ) -> Stage:
        """SFT of all weights but the adapters."""
        generator, pairs = self.policy.model.generator, self._pairs
        fitter = Fitter.of(generator, self.job.settings, trains_all=True)
        training = fitter.training(training, lengths_of(pairs))

        def make(number: int, steps: int) -> Phase:
            planned = dataclasses.replace(training, max_steps=steps)
            seed = (self.job.seed + number * 0x9E3779B9) % 2**32
            plain = supervised_phase(generator, pairs, self.validate, planned, optimizer, seed)

            def objective(*kind: type) -> keras.Model:
                lora.train_only(generator, adapters=False)
                return plain.objective(*kind)

            return dataclasses.replace(plain, name=name, objective=objective)

        return Stage(make, training.steps(math.ceil(len(pairs) / training.batch_size)))

    def reinforced(self) -> Stage:
        """RL of the adapters, whose rollouts depend on no flag that may change on a used folder."""
        settings, environment = self.job.settings, self.environment
        method = settings.method
        decoding = DecodingSettings(
            banned_ids=banned_ids(self.policy.model, environment.direction),
            decode_batch_size=settings.decoding.decode_batch_size,
        )
        policy = dataclasses.replace(self.policy, decoding=decoding)
        rewards = self.job.rewards(environment)
        if settings.rl.reward == DEFAULT_REWARD and not any(
            problem.tests for problem in self.train
        ):
            logger.info("No training program has a test, so the reward is `compiler` alone.")
            rewards = dataclasses.replace(rewards, parts={"compiler": rewards.parts["compiler"]})
        fitter = Fitter.of(policy.model.generator, settings)
        learner = Reinforcement(policy, environment, self.train, rewards, settings.rl, fitter)
        make = functools.partial(
            learner.phase,
            epoch_steps=method.rl_eval_steps or learner.steps_per_epoch,
            validate=self.validate,
        )
        return Stage(make, method.rl_steps or method.round_epochs * learner.steps_per_epoch)

    def scheduled(self, stages: Sequence[Stage]) -> list[Phase]:
        """Each phase begins by merging the model's adapters, and drawing new ones."""
        settings, reached = self.job.settings, self.job.progress
        lengths, generator = [stage.steps for stage in stages], self.policy.model.generator
        if (current := reached.phase) < len(stages):  # What --max-steps once lengthened stays so.
            lengths[0] += reached.step - reached.phase_step - sum(lengths[:current])
            lengths[current] = max(lengths[current], reached.phase_step)
        phases, left = [], settings.training.max_steps or sum(lengths)
        for number, ((make, _), steps) in enumerate(zip(stages, lengths, strict=True)):
            # A phase that is cut short keeps its schedule, and a lengthened one gets a new one.
            steps = max(steps, left) if number == len(stages) - 1 else steps
            if taken := min(steps, left):
                phase = dataclasses.replace(
                    make(number, steps),
                    steps=taken,
                    begin=functools.partial(
                        lora.restart_adapters, generator, self.job.seed, number
                    ),
                    from_best=settings.method.baseline_steps != 0 and number == 1,
                    steps_per_epoch=None,
                )
                phases.append(phase)
            left -= taken
        return phases

    @functools.cached_property
    def _pairs(self) -> list[Example]:
        references = {problem: problem.reference for problem in self.train if problem.reference}
        if not references:
            raise InputError(
                "No training program has a translation to learn from. Add some, use --rl=rft, or "
                "give a trained --model with --round-steps=0 and --reward=equivalence."
            )
        most = self.job.settings.method.max_target_tokens
        return demonstrations(self.policy, self.environment, references, "train", most)
