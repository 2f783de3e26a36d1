"""From tasks to judged episodes, with a policy that follows a script."""

import pytest

from kcode.environments.episode import Turn
from kcode.environments.programs.functions import Functions
from kcode.environments.programs.humaneval import HumanEval
from kcode.environments.programs.task import ProgramTask
from kcode.execution.program import Case, Verdict
from kcode.execution.sandbox import Sandbox
from kcode.execution.settings import SandboxSettings
from kcode.models.prompt_format import PromptFormat
from kcode.rollouts.rollout import rollout

FUNCTION = ProgramTask("function", "Double.", tests=("assert f(1) == 2", "assert f(2) == 4"))
SCRIPT = ProgramTask("script", "Echo.", cases=(Case("a", "a"), Case("b", "b")))


class Scripted:
    """A policy with ready outputs for each task id."""

    def __init__(self, **outputs):
        self._outputs = outputs

    def write(self, tasks, prompts, keys=None):
        return [
            [Turn(prompt, [], [], text, "stop_id") for text in self._outputs[task.id]]
            for task, prompt in zip(tasks, prompts, strict=True)
        ]


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox(SandboxSettings(timeout=60, workers=1)) as sandbox:
        yield sandbox


def test_each_sample_is_an_episode_with_its_turn_its_code_and_each_tests_result(sandbox):
    policy = Scripted(function=["x): return 2 * x", "x): return 2"], script=["print(input())"])
    environment = Functions(sandbox, form=PromptFormat("{text}\n{test}\n{signature}"))
    right, wrong, script = rollout(policy, environment, [FUNCTION, SCRIPT])
    assert [one.task for one in (right, wrong, script)] == [FUNCTION, FUNCTION, SCRIPT]
    (turn,) = wrong.turns
    assert (turn.prompt.text, turn.text) == ("Double.\nassert f(1) == 2\ndef f(", "x): return 2")
    assert (wrong.code, script.code) == ("def f(x): return 2", "print(input())")
    assert [one.passed for one in (right, wrong, script)] == [True, False, True]
    results = [(test.verdict, test.is_shown) for test in wrong.outcome.tests]
    assert results == [(Verdict.PASSED, True), (Verdict.WRONG_ANSWER, False)]
    assert "assert f(2) == 4" in wrong.outcome.error
    assert [test.is_shown for test in script.outcome.tests] == [True, False]


@pytest.mark.parametrize(("template", "is_shown"), [("{text}", False), ("{text} {tests}", True)])
def test_the_template_decides_which_tests_are_shown(sandbox, template, is_shown):
    environment = Functions(sandbox, form=PromptFormat(template))
    (episode,) = rollout(Scripted(function=["x ="]), environment, [FUNCTION])
    assert episode.outcome.verdict == Verdict.SYNTAX_ERROR
    assert [test.is_shown for test in episode.outcome.tests] == [is_shown] * 2


def test_a_test_that_does_not_parse_is_hidden_and_fails(sandbox):
    task = ProgramTask("broken", 'def f():\n    """assert f()"""', tests=("assert f(",))
    (episode,) = rollout(Scripted(broken=["\n    return 1"]), HumanEval(sandbox), [task])
    assert (episode.passed, [test.is_shown for test in episode.outcome.tests]) == (False, [False])


def test_without_judging_a_reply_gives_its_code_and_needs_no_sandbox():
    environment = Functions(None, form=PromptFormat("{text}", chat=True))
    policy = Scripted(function=["Here:\n```python\nx = 1\n```\nDone."])
    (episode,) = rollout(policy, environment, [FUNCTION], judge=False)
    assert (episode.code, episode.outcome) == ("x = 1\n", None)
