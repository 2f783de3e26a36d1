"""The phases of CoTran's method (Jana et al., arXiv 2306.06755), and how they are validated.

A supervised baseline comes first. Each round then gives the model fresh adapters, trains them by
reinforcement learning, merges them, and trains all weights on the pairs again. The first round
starts from the baseline's best step.
"""

import dataclasses
import functools
import logging
import math
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

import keras

from kcode.data.batch import Example
from kcode.decoding.settings import DecodingSettings
from kcode.environments.translation.judge import Judge
from kcode.environments.translation.problem import Problem
from kcode.environments.translation.rewards import REWARDS, build_rewards
from kcode.errors import InputError
from kcode.judging.rewards import Rewards, read_weights
from kcode.models import lora
from kcode.runs.consensus import Consensus
from kcode.tasks.translate.settings import TrainSettings
from kcode.tasks.translate.translator import Translator
from kcode.training.phases import Phase, Progress
from kcode.training.rl import Prompt, Reinforcement
from kcode.training.settings import OptimizerSettings, TrainingSettings
from kcode.training.sft import loss_validation, supervised_phase

logger = logging.getLogger(__name__)

Validate = Callable[[], dict[str, float]]


class Kind(NamedTuple):
    """A kind of phase: what makes one from its number and its length, and its usual length."""

    make: Callable[[int, int], Phase]
    steps: int


def plan_phases(
    translator: Translator,
    judge: Judge,
    train: Sequence[Problem],
    validation: Sequence[Problem],
    settings: TrainSettings,
    reached: Progress,
) -> list[Phase]:
    """Each phase begins by merging the model's adapters, and drawing new ones."""
    method, seed, generator = settings.method, settings.common.seed, translator.model.generator
    is_used = method.rounds or _is_own(settings)
    rewards = build_rewards(settings.rl.reward, judge, train) if is_used else None
    validate = _validation(translator, judge, validation, rewards, settings)
    has_baseline, relearns = method.baseline_steps != 0, method.rounds and method.round_steps != 0
    pairs = _training_pairs(translator, train, settings) if has_baseline or relearns else []

    def supervised(training: TrainingSettings, optimizer: OptimizerSettings, name: str) -> Kind:
        def make(number: int, steps: int) -> Phase:
            planned = dataclasses.replace(training, max_steps=steps)
            own_seed = (seed + number * 0x9E3779B9) % 2**32
            plain = supervised_phase(generator, pairs, validate, planned, optimizer, own_seed)

            def objective() -> keras.Model:
                lora.train_only(generator, adapters=False)
                return plain.objective()

            return dataclasses.replace(plain, name=name, objective=objective)

        return Kind(make, training.steps(math.ceil(len(pairs) / training.batch_size)))

    kinds = []
    if has_baseline:
        training = dataclasses.replace(settings.training, max_steps=method.baseline_steps)
        kinds.append(supervised(training, settings.optimizer, "baseline"))
    if rewards and method.rounds:
        learner = _learner(translator, train, rewards, settings)
        epoch, remat = learner.steps_per_epoch, settings.training.remat
        reinforced = functools.partial(
            learner.phase, epoch_steps=method.rl_eval_steps or epoch, validate=validate, remat=remat
        )
        one_round = [Kind(reinforced, method.rl_steps or method.round_epochs * epoch)]
        if relearns:
            training = dataclasses.replace(
                settings.training,
                batch_size=method.round_batch_size,
                epochs=method.round_epochs,
                max_steps=method.round_steps,
            )
            optimizer = OptimizerSettings(
                method.round_learning_rate, 0, weight_decay=0, adam_epsilon=1e-8, max_grad_norm=1
            )
            one_round.append(supervised(training, optimizer, "supervised"))
        kinds += one_round * method.rounds

    lengths = [kind.steps for kind in kinds]
    if (current := reached.phase) < len(kinds):  # What --max-steps once lengthened stays so.
        lengths[0] += reached.step - reached.phase_step - sum(lengths[:current])
        lengths[current] = max(lengths[current], reached.phase_step)
    phases, left = [], settings.training.max_steps or sum(lengths)
    for number, ((make, _), steps) in enumerate(zip(kinds, lengths, strict=True)):
        # A phase that is cut short keeps its schedule, and one that is lengthened gets a new one.
        steps = max(steps, left) if number == len(kinds) - 1 else steps
        if taken := min(steps, left):
            begin = functools.partial(lora.restart_adapters, generator, seed, number)
            phase, from_best = make(number, steps), has_baseline and number == 1
            phases.append(dataclasses.replace(phase, steps=taken, begin=begin, from_best=from_best))
        left -= taken
    return phases


def _training_pairs(
    translator: Translator, train: Sequence[Problem], settings: TrainSettings
) -> list[Example]:
    if not (pairs := translator.examples(train, settings.method.max_target_tokens, "train")):
        raise InputError(
            "No training program has a translation to learn from. Add some, or give a trained "
            "--model with --round-steps=0 and --reward=equivalence."
        )
    return pairs


def _learner(
    translator: Translator, train: Sequence[Problem], rewards: Rewards, settings: TrainSettings
) -> Reinforcement:
    prompts = [Prompt(translator.request(problem), problem) for problem in train]
    prompts = [prompt for prompt in prompts if len(prompt.request.prompt) <= translator.limit]
    limit = f"{translator.limit} tokens (--max-source-tokens)"
    if not prompts:
        raise InputError(f"Every training program is over {limit}; raise the limit.")
    if too_long := len(train) - len(prompts):
        logger.warning("%d training programs are over %s, and get no rollouts.", too_long, limit)
    decoding, seed = translator.rollout_decoding, settings.common.seed
    return Reinforcement(translator.model, prompts, rewards, settings.rl, decoding, seed)


def _validation(
    translator: Translator,
    judge: Judge,
    problems: Sequence[Problem],
    rewards: Rewards | None,
    settings: TrainSettings,
) -> Validate:
    """Every phase is measured alike, so that their steps can be compared by `validation_score`.

    That is the mean of the compile rate, the pass rate and BLEU, since a model can learn to compile
    by saying less, and of equivalence if that is a reward. With a reward of the user's own, it is
    the mean reward. No flag that may change on a used folder has a say in it.
    """
    rows = translator.examples(problems, settings.method.max_target_tokens, "validation")
    loss = loss_validation(translator.model.generator, rows, settings.training)
    problems, hosts = problems[: settings.method.validation_limit], Consensus()
    length = settings.rl.rollout_tokens or settings.decoding.max_new_tokens
    greedy = DecodingSettings(length, decode_batch_size=settings.decoding.decode_batch_size)
    limit, seed = settings.translator.max_source_tokens, settings.common.seed
    translator = Translator(translator.model, judge.direction, limit, greedy, seed)
    is_own = _is_own(settings)
    compares = "equivalence" in read_weights(settings.rl.reward, REWARDS)

    def validate() -> dict[str, float]:
        outputs = translator.translate(problems)

        def measure() -> dict[str, float]:
            scores = judge.score(outputs, problems).scores
            scores["pass_rate"] = scores["strict_pass_rate"]
            found = {
                k: scores[k] for k in ("compile_rate", "pass_rate", "bleu") if scores[k] is not None
            }
            shares = judge.equivalent(outputs, problems) if compares else []
            if known := [share for share in shares if share is not None]:
                found["equivalence"] = statistics.fmean(known)
            own = rewards(outputs, problems).total if rewards and is_own else found.values()
            return found | {"score": statistics.fmean(own)}

        return loss() | {f"validation_{key}": value for key, value in hosts.first(measure).items()}

    return validate


def _is_own(settings: TrainSettings) -> bool:
    return any(":" in word for word in settings.rl.reward)
