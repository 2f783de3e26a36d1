"""From tasks to judged episodes, with a policy that follows a script."""

import threading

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

    def write(self, tasks, prompts, keys=None, on_turn=None):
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


class Announcing(Scripted):
    """It tells of its last sample first, waits for an event, and then tells of one more."""

    def __init__(self, event, **outputs):
        super().__init__(**outputs)
        self._event = event

    def write(self, tasks, prompts, keys=None, on_turn=None):
        written = super().write(tasks, prompts)
        on_turn(1, 0, written[1][0])
        assert self._event.wait(300)
        on_turn(0, 1, written[0][1])
        return written


def test_programs_are_judged_while_others_are_written_with_the_same_results(sandbox, monkeypatch):
    outputs = {"function": ["x): return 2 * x", "x): return 2", "x"], "script": ["print(input())"]}
    environment = Functions(sandbox, form=PromptFormat("{text}\n{test}\n{signature}"))
    expected = rollout(Scripted(**outputs), environment, [FUNCTION, SCRIPT])
    judge, began, seen = environment.judge, threading.Event(), []
    monkeypatch.setattr(
        environment, "judge", lambda some: began.set() or seen.extend(some) or judge(some)
    )
    episodes = rollout(Announcing(began, **outputs), environment, [FUNCTION, SCRIPT])
    assert [(e.code, e.outcome) for e in episodes] == [(e.code, e.outcome) for e in expected]
    assert (seen[0].task, len(seen)) == (SCRIPT, 4)

    monkeypatch.setattr(environment, "judge", lambda some: began.set() or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        rollout(Announcing(began, **outputs), environment, [FUNCTION, SCRIPT])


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
