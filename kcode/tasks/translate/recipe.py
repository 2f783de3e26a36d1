"""CoTran (Jana et al., arXiv 2306.06755): `kcode translate train`.

A supervised baseline comes first. Each round then gives the model fresh adapters, trains them by
reinforcement learning on the compiler's and the tests' verdicts, merges them, and trains all
weights on the pairs again. The first round starts from the baseline's best step, and the result is
scored beside that. With `--rl=rft` or `--rl=dpo`, a model learns instead from those of its own
translations that behave like their sources.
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
from kcode.tasks.translate.validation import METRIC, BesideBaseline, reference_loss, validation_of
from kcode.training.driver import Recipe
from kcode.training.job import Job
from kcode.training.plan import OnBenchmark, Plan
from kcode.training.rl_settings import IN_ROUNDS
from kcode.training.rounds import Rounds
from kcode.training.settings import OptimizerSettings
from kcode.training.validation import by_execution


def plan(job: Job[TrainSettings]) -> Plan:
    settings, method, scoring = job.settings, job.settings.method, job.settings.scoring
    direction = settings.data.direction
    in_rounds = settings.rl.rl in IN_ROUNDS
    needed = direction if in_rounds else languages(settings.rl.reward, direction)
    toolchains = job.stack.enter_context(Toolchains(settings.sandbox, needed))

    # Programs with or without translations, and a model that reads them.
    data = load_pairs(settings.data)
    pairs = job.splits(examples_of(data), data.split, scoring.split, scoring.limit)
    model = tuning.load_translator(job, pairs.train)
    environment = translation(model, toolchains, direction, scoring.match)
    policy = policy_of(model, direction, settings)

    # Compile and run the translations of held-out programs.
    benchmark = Benchmark(
        environment,
        data.name,
        scoring.split,
        pairs.scored,
        lambda: direction.named() | pairs.notes(),
    )
    counts = {"train programs": len(pairs.train), "validation programs": len(pairs.validation)}
    counts[f"{scoring.split} programs to score"] = len(pairs.scored)

    if in_rounds:  # Sample, compare with the source, and learn from what behaves alike.
        references = {problem: problem.reference for problem in pairs.train if problem.reference}
        most, teacher = method.max_target_tokens, tuning.teacher(job, toolchains)
        rounds = Rounds(job, policy, environment, pairs.train, references, most, teacher)
        held_out = pairs.validation[: method.validation_limit]
        loss = reference_loss(job, policy, environment, held_out)
        validate, metric = by_execution(job, policy, environment, held_out, loss)
        phase = rounds.phase(validate, settings.training, settings.optimizer)
        return Plan(model, [phase], OnBenchmark(benchmark, policy, scoring), counts, metric)

    # The baseline: SFT on the pairs.
    validate = validation_of(job, policy, environment, pairs.validation)
    stages = phases.Stages(job, policy, environment, pairs.train, validate)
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

    evaluation = BesideBaseline(
        benchmark, policy, scoring, scores_start=not planned, phases=schedule
    )
    projects = method.project_duration and (not job.earlier or "project_duration" in job.call.given)
    return Plan(
        model, schedule, evaluation, counts, METRIC, trains_all=True, projects_duration=projects
    )


train = Recipe("translate", TrainSettings, PRESETS, plan, tuning.resolve)
