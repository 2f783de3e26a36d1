"""What Python programs earn, and how seldom they are run."""

import dataclasses

import pytest

from kcode.environments import cache
from kcode.environments.episode import Episode
from kcode.environments.programs.functions import Functions
from kcode.environments.programs.task import ProgramTask
from kcode.environments.rewards import named_rewards
from kcode.execution.program import Case
from kcode.execution.sandbox import Sandbox
from kcode.execution.settings import SandboxSettings
from kcode.judging.extraction import Completion
from kcode.models.prompt_format import PromptFormat

ASSERTS = ("assert f(1) == 2", "assert f(2) == 4", "assert f(3) == 6")
DOUBLE = ProgramTask("double", "Double.", tests=ASSERTS)
RIGHT, WRONG = Completion("def f(x): return 2 * x"), Completion("def f(x): return 2")


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox(SandboxSettings(timeout=60, workers=1)) as sandbox:
        yield sandbox


@pytest.fixture
def ran(sandbox, monkeypatch):
    """Every program that reaches the sandbox."""
    programs, run = [], sandbox.run
    monkeypatch.setattr(sandbox, "run", lambda new, *rest: programs.extend(new) or run(new, *rest))
    return programs


def rewards_of(sandbox, task, template, outputs, words=("tests",)):
    rewards = named_rewards(words, Functions(sandbox, form=PromptFormat(template)), {})
    return [one.reward for one in rewards([Episode(task, code) for code in outputs])]


@pytest.mark.parametrize(
    ("template", "expected"),
    [("{text}\n{test}", [1, 0, 0.5, 2 / 3, 0, 0]), ("{text}", [1, 0, 2 / 3, 2 / 3, 0, 0])],
)
def test_a_shown_test_and_a_constant_earn_nothing(template, expected, sandbox):
    bodies = "2 * x", "2", "2 ** x", "2 * x * (x > 1)"
    outputs = [Completion(f"def f(x): return {body}") for body in bodies]
    outputs += [Completion(outputs[0], ended=False), Completion("")]
    assert rewards_of(sandbox, DOUBLE, template, outputs) == pytest.approx(expected)


def test_version_1_of_tests_goes_on_only_where_each_test_stands_alone(sandbox):
    environment = Functions(sandbox, form=PromptFormat("{text}\n{test}"))
    ((name, reward),) = environment.first_rewards([DOUBLE]).items()
    bodies = "2 * x", "2", "2 ** x", "2 * x * (x > 1)", "("
    earned = reward([Episode(DOUBLE, Completion(f"def f(x): return {b}")) for b in bodies])
    assert (name, earned) == ("tests", [1, 0, 0.5, 0, 0])
    for tests in ("def check(f):\n    assert f(1) == 2", "check(f)"), ("\n".join(ASSERTS),):
        assert not environment.first_rewards([DOUBLE, dataclasses.replace(DOUBLE, tests=tests)])


def test_a_shown_input_and_output_earns_nothing_alone(sandbox):
    task = ProgramTask("double", "Double.", cases=(Case("1", "2"), Case("4", "8")))
    outputs = [Completion("print(2 * int(input()))"), Completion("print(2)")]
    assert rewards_of(sandbox, task, "{text}\n{test}", outputs) == [1, 0]


def test_compiling_is_no_success_for_nothing_or_for_half_a_program(sandbox):
    outputs = [Completion("def f(x): return -x"), Completion("x = 1"), Completion(RIGHT, False)]
    assert rewards_of(sandbox, DOUBLE, "{text}", outputs, ["compile=2"]) == [0.25, 0, 0]


def test_equal_programs_are_run_once_and_other_tests_make_another_program(sandbox, ran):
    environment, twin = Functions(sandbox), dataclasses.replace(DOUBLE, id="twin")
    easy = dataclasses.replace(DOUBLE, id="easy", tests=ASSERTS[:1])
    attempts = [(DOUBLE, RIGHT), (DOUBLE, WRONG), (DOUBLE, RIGHT), (twin, WRONG), (easy, WRONG)]
    for _ in range(2):
        judged = environment.judge([Episode(*attempt) for attempt in attempts])
        assert [one.passed for one in judged] == [True, False, True, False, True]
        assert ran == [DOUBLE.program(RIGHT), DOUBLE.program(WRONG), easy.program(WRONG)]


def test_rewards_run_equal_programs_once_and_still_tell_one_that_was_cut_off(sandbox, ran):
    outputs = [RIGHT, RIGHT, Completion(RIGHT, ended=False)]
    assert rewards_of(sandbox, DOUBLE, "{text}\n{test}", outputs, ["tests", "compile"]) == [2, 2, 0]
    assert [program.tests for program in ran] == [ASSERTS]


def test_a_full_cache_drops_what_was_least_recently_used(monkeypatch):
    monkeypatch.setattr(cache, "MOST_CHARACTERS", 2500)  # Room for two.
    computed = []
    upper = cache.Cache(lambda keys: computed.extend(keys) or [key.upper() for key in keys])
    assert ["".join(upper(keys)) for keys in ("abc", "b", "d", "bc")] == ["ABC", "B", "D", "BC"]
    assert computed == list("abcdc")
