"""CoTran (Jana et al., arXiv 2306.06755): `kcode translate train`.

A supervised baseline comes first. Each round then gives the model fresh adapters, trains them by
reinforcement learning on the compiler's and the tests' verdicts, merges them, and trains all
weights on the pairs again. The first round starts from the baseline's best step, and the result is
scored beside that.
"""

import dataclasses

from kcode.environments.translation.rewards import languages
from kcode.execution.toolchains import Toolchains
from kcode.rollouts.benchmark import Benchmark
from kcode.tasks.translate import phases, tuning
from kcode.tasks.translate.data import load_pairs
from kcode.tasks.translate.memory import examples_of
from kcode.tasks.translate.presets import PRESETS
from kcode.tasks.translate.settings import TrainSettings
from kcode.tasks.translate.translator import policy_of, translation
from kcode.tasks.translate.validation import METRIC, BesideBaseline, validation_of
from kcode.training.driver import Recipe
from kcode.training.job import Job
from kcode.training.plan import Plan
from kcode.training.settings import OptimizerSettings


def plan(job: Job[TrainSettings]) -> Plan:
    settings, method, scoring = job.settings, job.settings.method, job.settings.scoring
    direction = settings.data.direction
    tools = Toolchains(settings.sandbox, languages(settings.rl.reward, direction))
    toolchains = job.stack.enter_context(tools)

    # Pairs of programs in the one-line form, and a model whose tokenizer has their keywords.
    data = load_pairs(settings.data)
    pairs = job.splits(examples_of(data), data.split, scoring.split, scoring.limit)
    model = tuning.load_translator(job, pairs.train)
    environment = translation(model, toolchains, direction, scoring.match)
    policy = policy_of(model, direction, settings)
    validate = validation_of(job, policy, environment, pairs.validation)
    stages = phases.Stages(job, policy, environment, pairs.train, validate)

    # The baseline: SFT on the pairs.
    planned = []
    if method.baseline_steps != 0:
        training = dataclasses.replace(settings.training, max_steps=method.baseline_steps)
        planned.append(stages.supervised("baseline", training, settings.optimizer))

    # The rounds: RL on adapters, and then SFT of all weights.
    one_round = [stages.reinforced()] if method.rounds else []
    if method.rounds and method.round_steps != 0:
        training = dataclasses.replace(
            settings.training,
            batch_size=method.round_batch_size,
            epochs=method.round_epochs,
            max_steps=method.round_steps,
        )
        optimizer = OptimizerSettings(
            method.round_learning_rate, 0, weight_decay=0, adam_epsilon=1e-8, max_grad_norm=1
        )
        one_round.append(stages.supervised("supervised", training, optimizer))
    schedule = stages.scheduled(planned + one_round * method.rounds)

    # Compile and run the translations of held-out programs.
    benchmark = Benchmark(
        environment,
        data.name,
        scoring.split,
        pairs.scored,
        lambda: direction.named() | pairs.notes(),
    )
    evaluation = BesideBaseline(
        benchmark, policy, scoring, scores_start=not planned, phases=schedule
    )
    counts = {"train programs": len(pairs.train), "validation programs": len(pairs.validation)}
    counts[f"{scoring.split} programs to score"] = len(pairs.scored)
    projects = method.project_duration and (not job.earlier or "project_duration" in job.call.given)
    return Plan(
        model, schedule, evaluation, counts, METRIC, trains_all=True, projects_duration=projects
    )


train = Recipe("translate", TrainSettings, PRESETS, plan, tuning.resolve)
