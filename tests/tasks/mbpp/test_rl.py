"""`--rl`: what the tests reward, and a run that needs no solutions."""

import pytest
from kcode.tasks.mbpp.rewards import build_rewards

from kcode.execution.sandbox import Sandbox
from kcode.execution.settings import SandboxSettings
from kcode.judging.extraction import Completion
from kcode.tasks.mbpp.data import load_tasks
from kcode.tasks.mbpp.data_settings import DataSettings
from tests import toys
from tests.tasks.mbpp.test_commands import kcode, read_rows, write_rows  # noqa: F401  (a fixture)

ASSERTS = ["assert f(1) == 2", "assert f(2) == 4", "assert f(3) == 6"]


def task_file(folder, tests):
    rows = [{"text": "Double.", "tests": tests, "split": s} for s in ("train", "valid", "test")]
    return write_rows(folder / "tasks.jsonl", rows)


def rewards_of(folder, tests, template, outputs, words=("tests",)):
    task = load_tasks(DataSettings(data=task_file(folder, tests))).split("train")[0]
    with Sandbox(SandboxSettings(timeout=60)) as sandbox:
        return build_rewards(words, template, sandbox)(
            outputs, [task] * len(outputs)
        ).total.tolist()


@pytest.mark.parametrize(
    ("template", "expected"),
    [("{text}\n{test}", [1, 0, 0.5, 0, 0, 0]), ("{text}", [1, 1 / 3, 2 / 3, 2 / 3, 0, 0])],
)
def test_a_shown_test_earns_nothing_alone_and_may_not_fail(template, expected, tmp_path):
    bodies = "2 * x", "2", "2 ** x", "2 * x * (x > 1)"
    outputs = [Completion(f"def f(x): return {body}") for body in bodies]
    outputs += [Completion(outputs[0], ended=False), Completion("")]
    assert rewards_of(tmp_path, ASSERTS, template, outputs) == pytest.approx(expected)


def test_a_shown_input_and_output_earns_nothing_alone(tmp_path):
    cases = [{"input": "1", "output": "2"}, {"input": "4", "output": "8"}]
    outputs = [Completion("print(2 * int(input()))"), Completion("print(2)")]
    assert rewards_of(tmp_path, cases, "{text}\n{test}", outputs) == [1, 0]


def test_compiling_is_no_success_for_nothing_or_for_half_a_program(tmp_path):
    outputs = [Completion("1 / 0"), Completion("x ="), Completion(" "), Completion("x", False)]
    assert rewards_of(tmp_path, ASSERTS, "{text}", outputs, ["compile=2"]) == [2, 0, 0, 0]


@pytest.mark.slow
@pytest.mark.parametrize("rl", ["ppo", "grpo"])
def test_a_run_without_solutions_learns_from_its_reward(rl, kcode, tmp_path):  # noqa: F811
    toys.toy_model("llama").save(tmp_path / "base")
    (tmp_path / "ascii_reward.py").write_text(
        "def plain(outputs, tasks): return [code.isascii() for code in outputs]"
    )
    flags = "--model=base", "--data", task_file(tmp_path, ASSERTS), "--prompt={text}", f"--rl={rl}"
    flags += "--max-steps=60", "--eval-steps=60", "--rl-learning-rate=0.003", "--kl-weight=0.001"
    sizes = "--rollout-tokens=2", "--max-new-tokens=2", "--rollouts=64"
    result, _ = kcode(*flags, *sizes, "--reward=tests,ascii_reward:plain")
    log = read_rows(tmp_path / "runs/mbpp/metrics.jsonl")
    assert log[0]["reward"] < 0.7 < log[-1]["reward"]
    assert (log[-1]["phase"], log[-1]["reward/tests"]) == (rl, 0)
    assert (result["validation_reward"], result["validation_loss"]) == (1, None)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--rl=ppo --learning-rate=1", "see --rl-learning-rate"),
        ("--rl=ppo --reward=compiler", "use tests, compile or module:function"),
        ("--rl=grpo --prompt={text}{tests}", "show all of their tests in the prompt"),
        ("--rollouts=4", "add --rl=ppo or --rl=grpo"),
    ],
)
def test_what_cannot_work_is_refused(flags, message, kcode, tmp_path):  # noqa: F811
    assert message in kcode("--preset=tiny", *flags.split(), status=2)[0]
    assert not (tmp_path / "runs").exists()
