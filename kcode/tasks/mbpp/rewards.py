"""What `--rl` rewards in a program. Imports no JAX."""

import dataclasses
from collections.abc import Sequence

from kcode.environments.python import prompts
from kcode.execution.program import Program, Verdict
from kcode.execution.sandbox import Sandbox
from kcode.judging.rewards import Completion, Reward, Rewards, import_reward, read_weights
from kcode.tasks.mbpp.task import Task

REWARDS = ("tests", "compile")


def build_rewards(words: Sequence[str], template: str, sandbox: Sandbox) -> Rewards:
    """The rewards that `--reward` names, for prompts made from `template`."""

    def tests(outputs: Sequence[Completion], tasks: Sequence[Task]) -> list[float]:
        """The share of the hidden tests that pass, each run after those that the prompt shows."""
        trials = [
            [dataclasses.replace(trial, code=str(code)) for trial in hidden_trials(task, template)]
            * code.can_succeed
            for code, task in zip(outputs, tasks, strict=True)
        ]
        distinct = list(dict.fromkeys(trial for own in trials for trial in own))
        outcomes = dict(zip(distinct, sandbox.run(distinct), strict=True))
        return [
            sum(outcomes[trial].verdict == Verdict.PASSED for trial in own) / max(len(own), 1)
            for own in trials
        ]

    def compiles(outputs: Sequence[Completion], tasks: Sequence[Task]) -> list[float]:
        outcomes = sandbox.run([Program(str(code), tests=("pass",)) for code in outputs])
        return [
            float(code.can_succeed and outcome.verdict != Verdict.SYNTAX_ERROR)
            for code, outcome in zip(outputs, outcomes, strict=True)
        ]

    own: dict[str, Reward] = {"tests": tests, "compile": compiles}
    weights = read_weights(words, REWARDS)
    return Rewards({name: (w, own.get(name) or import_reward(name)) for name, w in weights.items()})


def hidden_trials(task: Task, template: str) -> list[Program]:
    """For each test that the prompt does not show, a program of that test and the shown ones.

    A program that only repeats the answers in its prompt then earns nothing, and so does one that
    contradicts them.
    """
    shown = prompts.shown_examples(template, task)
    tests = [test for test in task.tests if set() < set(prompts.assertions(test)) <= shown]
    cases = [case for case in task.cases if prompts.case_text(case) in shown]
    base = task.program("")
    return [
        dataclasses.replace(base, tests=(*tests, test), cases=tuple(cases))
        for test in task.tests
        if test not in tests
    ] + [
        dataclasses.replace(base, tests=tuple(tests), cases=(*cases, case))
        for case in task.cases
        if case not in cases
    ]
