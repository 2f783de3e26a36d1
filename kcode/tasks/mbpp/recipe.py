"""Text to Python (Austin et al., arXiv 2108.07732): `kcode mbpp train`.

A model learns to write a task's solution from its text and one test, by SFT on the references or,
with `--rl`, from verdicts. Its programs for held-out tasks are run, before and after.
"""

from kcode.rollouts.benchmark import Benchmark
from kcode.rollouts.engine_policy import Budget, EnginePolicy
from kcode.tasks.mbpp import asking, tuning
from kcode.tasks.mbpp.data import load_tasks
from kcode.tasks.mbpp.memory import examples_of
from kcode.tasks.mbpp.settings import PRESETS, TrainSettings
from kcode.training.driver import Recipe
from kcode.training.job import Job
from kcode.training.memory.fitting import Fitter
from kcode.training.plan import HIGHEST_REWARD, OnBenchmark, Plan
from kcode.training.rl import Reinforcement, reward_validation
from kcode.training.rl_settings import IN_ROUNDS
from kcode.training.rounds import Rounds
from kcode.training.sft import demonstrations, lengths_of, loss_validation, supervised_phase
from kcode.training.validation import by_execution


def plan(job: Job[TrainSettings]) -> Plan:
    settings, sandbox, seed, optimizer = job.settings, job.sandbox, job.seed, job.settings.optimizer
    training, scoring, cache = settings.training, settings.scoring, settings.common.cache_path

    # The tasks whose tests tell right from wrong. Their reference solutions should pass them.
    asking.check_prompt(data := load_tasks(settings.data, cache), settings.prompt)
    tasks = job.splits(examples_of(data, cache), data.split, scoring.split, scoring.limit)
    tasks, vetted = tuning.usable(job, data, tasks)
    solutions = tuning.solutions(tasks.train, "train", settings)
    held_out = tuning.solutions(tasks.validation, "validation", settings)

    # The model, and how it is asked.
    model, form = tuning.load_prompted(job, data, tasks.train, solutions)
    budget, most = Budget(settings.prompt.max_prompt_tokens), settings.targets.max_target_tokens
    policy = EnginePolicy.budgeted(model, settings.decoding, seed, budget)
    environment = asking.environment_of(data, sandbox, scoring.k, form, budget.tokens)
    taught = {} if settings.rl.rl else solutions
    train = demonstrations(policy, environment, taught, "train", most, budget)
    validation = demonstrations(policy, environment, held_out, "validation", most, budget)
    validate = loss_validation(model.generator, validation, training)
    fitter = Fitter.of(model.generator, settings)

    if settings.rl.rl in IN_ROUNDS:  # Sample, judge, and learn from the programs that pass.
        teacher = tuning.teacher(job, data)
        rounds = Rounds(job, policy, environment, tasks.train, solutions, most, teacher)
        validate, metric = by_execution(job, policy, environment, tasks.validation, validate)
        phase = rounds.phase(validate, training, optimizer)
        used, too_long = len(rounds.tasks), rounds.too_long
    elif settings.rl.rl:  # Learn from rewards, by a policy gradient.
        rewards = job.rewards(environment)
        learner = Reinforcement(policy, environment, tasks.train, rewards, settings.rl, fitter)
        validate = reward_validation(policy, environment, tasks.validation, rewards, validate)
        steps, epoch = training.steps(learner.steps_per_epoch), learner.steps_per_epoch
        phase = learner.phase(0, steps, training.eval_steps or epoch, validate)
        metric, used, too_long = HIGHEST_REWARD, len(learner.tasks), learner.too_long
    else:  # Learn to predict each solution's tokens.
        validate, metric = by_execution(job, policy, environment, tasks.validation, validate)
        training = fitter.training(training, lengths_of(train))
        phase = supervised_phase(model.generator, train, validate, training, optimizer, seed)
        used, too_long = len(train), len(solutions) - len(train)

    # Score pass@k on the held-out tasks.
    notes = {**asking.prompt_note(data, form), "of_tasks": tasks.total, **vetted.notes()}
    notes["too_long"] = {"train": too_long, "validation": len(held_out) - len(validation)}
    turns = settings.repair.repair_turns
    benchmark = Benchmark(
        environment, data.name, scoring.split, tasks.scored, lambda: notes | tasks.notes(), turns
    )
    counts = {"train tasks": used, "validation tasks": len(tasks.validation)}
    counts[f"{scoring.split} tasks to score"] = len(tasks.scored)
    return Plan(model, [phase], OnBenchmark(benchmark, policy, scoring), counts, metric)


train = Recipe("mbpp", TrainSettings, PRESETS, plan, tuning.resolve)
