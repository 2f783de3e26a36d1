"""Rounds of sample, judge and tune as a phase: rejection-sampling fine-tuning (RFT), and DPO.

A round is the steps between two validations. So it begins at a checkpoint, and a run that is killed
while sampling goes on with the weights that it was sampling from.
"""

import functools
import itertools
import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any, Generic

import keras

from kcode.data.batch import Example
from kcode.data.packing import Packer, PairPacker
from kcode.environments.environment import Environment
from kcode.environments.episode import T
from kcode.errors import InputError, KcodeError
from kcode.judging.extraction import Completion
from kcode.models.arithmetic import device_count
from kcode.rollouts.engine_policy import EnginePolicy
from kcode.rollouts.repair_settings import RepairSettings
from kcode.runs.folder import VERIFIED
from kcode.training.job import Job
from kcode.training.memory.fitting import Fitter
from kcode.training.objectives.dpo import DPO
from kcode.training.objectives.sft import Supervised
from kcode.training.optimizer import adamw, linear_schedule
from kcode.training.phases import Phase, Validate
from kcode.training.rl import Prompts
from kcode.training.rl_settings import RlSettings
from kcode.training.sampler import TaskSampler, Writer
from kcode.training.settings import OptimizerSettings, TrainingSettings
from kcode.training.sft import demonstration

logger = logging.getLogger(__name__)


class Rounds(Generic[T]):
    """Trains a model on its verified samples, or a teacher's.

    Args:
        policy: the model that learns.
        tasks: those that are too long, or that show all of their tests, are not sampled.
        references: solutions that join the samples.
        most_target: a longer program is not learned from.
        teacher: samples in the model's place.
    """

    def __init__(
        self,
        job: Job[Any],
        policy: EnginePolicy,
        environment: Environment[T],
        tasks: Sequence[T],
        references: Mapping[T, str],
        most_target: int,
        teacher: Writer[T] | None = None,
    ) -> None:
        self._settings, self._seed = job.settings.group(RlSettings), job.seed
        self._generator, self._noun, self._run = policy.model.generator, environment.noun, job.run
        prompts = Prompts(policy, environment, tasks, [environment.verdict], self._settings)
        self._prompts, self._record = prompts, environment.record
        self.tasks, self.too_long = prompts.tasks, prompts.too_long
        writer = teacher or (lambda: (prompts.sampler, environment))
        tidied = {
            task: environment.tidied(task, Completion(code)) for task, code in references.items()
        }
        self._fitter = Fitter.of(self._generator, job.settings)
        # The samples are yet to be written, so their limit stands for them.
        longest = min(most_target, prompts.sampler.decoding.max_new_tokens)
        outputs = longest * (2 if self._settings.rl == "dpo" else 1)
        self._lengths = [length + outputs for length in prompts.sampler.prompt_lengths]
        self._has_teacher = teacher is not None
        turns = job.settings.group(RepairSettings).repair_turns
        self._sampler = TaskSampler(
            job.run, writer, self.tasks, tidied, self._settings, job.seed, turns
        )
        self._example = functools.cache(
            functools.partial(demonstration, policy, environment, most_target=most_target)
        )

    def phase(
        self, validate: Validate, training: TrainingSettings, optimizer: OptimizerSettings
    ) -> Phase:
        """An epoch is a round. By default that has a step for each batch of its tasks."""
        settings, sampler = self._settings, self._sampler
        training = self._fitter.training(training, self._lengths)
        tasks = min(sampler.groups, len(self.tasks))
        length = training.eval_steps or math.ceil(tasks / training.batch_size)
        schedule = linear_schedule(optimizer, steps := training.steps(length))
        done, batches = 0, list[Packer]()

        base = DPO if settings.rl == "dpo" else Supervised

        def objective(kind: type = base) -> keras.Model:
            self._generator.remat = training.remat
            beta = {"beta": settings.kl_weight} if base is DPO else {}
            return kind(self._generator, training.accumulation, **beta)

        def collect(step: int) -> dict[str, Any]:
            nonlocal done
            notes: dict[str, float] = {}
            while done <= step // length:  # A resumed run reads its earlier rounds back.
                notes, done = sampler.round(lambda: bool(self._lessons())), done + 1
                batches[:] = [self._batches(training, done, notes, *batches)]
            if not notes or step % length:
                return {}
            records = itertools.starmap(self._record, sampler.pool.verified())
            self._run.write_jsonl(VERIFIED, records)
            logger.info(
                "Round %d: %d of %d samples pass. %d programs are verified, for %d of %d %s.",
                *(done, notes["passing_samples"], notes["samples"], notes["verified_programs"]),
                *(notes["solved_tasks"], len(self.tasks), self._noun),
            )
            return notes

        lessons = "pairs" if settings.rl == "dpo" else "programs"
        return Phase(
            name=str(settings.rl),
            steps=steps,
            epoch_steps=length,
            objective=objective,
            kind=base,
            optimizer=adamw(optimizer, schedule),
            batch=lambda step: batches[0].batch(step % length),
            rate=schedule,
            validate=validate,
            collect=collect,
            prompts=lambda step: [
                self._prompts.ids[task.id] for task in sampler.pool.wanted(training.batch_size, 1)
            ],
            steps_per_epoch=length,
            step_text=f"{training.batch_size} {lessons}, by {str(settings.rl).upper()}",
            peak_rate=optimizer.learning_rate,
        )

    def _lessons(self) -> list[tuple[Example, ...]]:
        """The example of each solution and repair, or each pair's two.

        A task that the model itself has never failed has nothing to teach it.
        """
        pool, example = self._sampler.pool, self._example
        if self._settings.rl == "dpo":
            made = [[example(task, good), example(task, bad)] for task, good, bad in pool.pairs()]
        else:
            made = [[example(task, code)] for task, code in pool.solutions(self._has_teacher)]
            made += [[example(task, code, repairs=shown)] for task, code, shown in pool.repairs()]
        return [tuple(filter(None, each)) for each in made if all(each)]

    def _batches(
        self,
        training: TrainingSettings,
        number: int,
        notes: Mapping[str, float],
        last: Packer | None = None,
    ) -> Packer:
        if not (lessons := self._lessons()):
            if last:  # All that it had to learn has been mastered since.
                return last
            raise self._nothing_to_learn(int(notes["samples"]), int(notes["passing_samples"]))
        seed = (self._seed + number * 0x9E3779B9) % 2**32
        sizes = training.batch_size, device_count() * training.accumulation
        if self._settings.rl == "dpo":
            return PairPacker(lessons, *sizes, seed, last)
        return Packer([only for (only,) in lessons], *sizes, seed, last)

    def _nothing_to_learn(self, samples: int, passing: int) -> KcodeError:
        if not samples:
            return InputError(
                f"None of the training {self._noun} was sampled: each cannot be verified, or has "
                "its --keep-per-task solutions already. Give others, or raise that."
            )
        if not passing:
            return KcodeError(
                f"None of {samples} samples passes its tests, so there is nothing to learn from. "
                "In another --output-dir, try more --rollouts, a stronger --model, --rl=rft with "
                f"a --teacher, or solutions for some of the {self._noun}."
            )
        pool, is_dpo = self._sampler.pool, self._settings.rl == "dpo"
        if not (pool.pairs() if is_dpo else pool.solutions(self._has_teacher)):
            return KcodeError(
                f"{passing} of {samples} samples pass, but no task has both a passing and a "
                "failing one, so there is nothing new to learn. In another --output-dir, try a "
                "larger --group-size or --rollout-temperature, or --rl=rft with a --teacher."
            )
        return InputError("Every passing sample is over --max-target-tokens; raise that limit.")
