import math
import sys

import numpy as np
import pytest

from kcode.environments.episode import Episode, Task
from kcode.environments.programs.environment import ProgramEnvironment
from kcode.environments.rewards import import_reward, named_rewards, read_weights
from kcode.errors import InputError, KcodeError
from kcode.judging.extraction import Completion

OUTPUTS = [Completion("a"), Completion("bbb"), Completion("cc", ended=False)]
EXAMPLES = [Task(name, "") for name in ("first", "second", "third")]


def rewarded(**parts):
    """The episodes, under a user's functions of `(outputs, examples)` with their weights."""
    words = [f"own:{name}={weight}" for name, (weight, _) in parts.items()]
    passed = {f"own:{name}": reward for name, (_, reward) in parts.items()}
    rewards = named_rewards(words, ProgramEnvironment(None), passed)
    return rewards(list(map(Episode, EXAMPLES, OUTPUTS)))


def lengths(outputs, examples):
    return [len(output) for output in outputs]


def failure(reward):
    with pytest.raises(KcodeError) as caught:
        rewarded(mine=(1.0, reward))
    return str(caught.value)


def test_the_total_is_weighted_and_the_components_are_not():
    ended = lambda outputs, _: (output.ended for output in outputs)  # noqa: E731
    episodes = rewarded(length=(0.5, lengths), ended=(-2, ended))
    assert [one.reward for one in episodes] == [-1.5, -0.5, 1.0]
    assert [one.rewards["own:length"] for one in episodes] == [1, 3, 2]
    assert [one.rewards["own:ended"] for one in episodes] == [1, 1, 0]


def test_a_reward_that_empties_its_lists_harms_no_other():
    def popping(outputs, examples):
        return [len(outputs.pop(0)) for _ in examples]

    episodes = rewarded(a=(1, popping), b=(1, lengths))
    assert [one.reward for one in episodes] == [2, 6, 4]


def test_only_output_that_ended_and_is_not_blank_can_succeed():
    outputs = [Completion("x"), Completion(""), Completion(" \n"), Completion("x", ended=False)]
    assert [output.can_succeed for output in outputs] == [True, False, False, False]


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, 1e30, None])
def test_a_value_that_is_not_finite_names_its_example(value):
    message = failure(lambda outputs, _: [0, value, 0])
    assert "mine" in message
    assert "example second, for the output 'bbb'" in message


@pytest.mark.parametrize(
    "values", [1.0, None, [1, 2], ["a", "b", "c"], np.ones((3, 1)), [10**400] * 3]
)
def test_anything_but_a_number_for_each_output_is_refused(values):
    assert "one number for each" in failure(lambda outputs, _: values)


@pytest.mark.parametrize("collect", [list, iter])
def test_a_reward_that_raises_names_its_example(collect):
    message = failure(lambda outputs, _: collect(1 / (len(output) - 3) for output in outputs))
    assert "ZeroDivisionError" in message
    assert "example second" in message


def test_a_reward_that_raises_on_a_batch_alone_names_them_all():
    message = failure(lambda outputs, _: [1 / (len(outputs) - 3)])
    assert "first, second, third" in message


def test_weights():
    words = ["Tests", " my_module:Short = -0.5", "code_bleu=2"]
    weights = read_weights(words, ["tests", "code-bleu"])
    assert weights == {"tests": 1, "my_module:Short": -0.5, "code-bleu": 2}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "not known; use tests or module:function"),
        (["test"], "--reward=test is not known"),
        (["tests", "TESTS=2"], "twice"),
        (["tests=much"], "no finite weight"),
        (["tests=nan"], "no finite weight"),
        (["tests="], "no finite weight"),
    ],
)
def test_bad_words(words, message):
    with pytest.raises(InputError, match=message):
        read_weights(words, ["tests"])


def test_a_reward_is_imported_from_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    (tmp_path / "own_rewards.py").write_text("seven = lambda outputs, _: [7]\nnumber = 1\n")
    (tmp_path / "broken_rewards.py").write_text("1 / 0\n")
    assert import_reward("own_rewards:seven", {})([], []) == [7]
    assert import_reward("own_rewards.py:seven", {})([], []) == [7]
    for name, message in [
        ("own_rewards:number", "is not a function"),
        ("own_rewards:eight", "AttributeError"),
        ("absent_rewards:f", "No module named"),
        ("broken_rewards:f", "ZeroDivisionError"),
        (":f", "did not load"),
    ]:
        with pytest.raises(InputError, match=message):
            import_reward(name, {})
