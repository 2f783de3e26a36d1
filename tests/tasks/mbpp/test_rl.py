"""`--rl`: a run that needs no solutions, and what is refused."""

import pytest

from tests import toys
from tests.tasks.mbpp.test_commands import kcode, read_rows, write_rows  # noqa: F401  (a fixture)

ASSERTS = ["assert f(1) == 2", "assert f(2) == 4", "assert f(3) == 6"]


def task_file(folder, tests):
    rows = [{"text": "Double.", "tests": tests, "split": s} for s in ("train", "valid", "test")]
    return write_rows(folder / "tasks.jsonl", rows)


@pytest.mark.slow
@pytest.mark.parametrize(("rl", "more"), [("ppo", ""), ("grpo", "tests,")])
def test_a_run_without_solutions_learns_from_its_reward(rl, more, kcode, tmp_path):  # noqa: F811
    toys.toy_model("llama").save(tmp_path / "base")
    (tmp_path / "ascii_reward.py").write_text(
        "def plain(outputs, tasks): return [code.isascii() for code in outputs]"
    )
    flags = "--model=base", "--data", task_file(tmp_path, ASSERTS), "--prompt={text}", f"--rl={rl}"
    flags += "--max-steps=60", "--eval-steps=60", "--rl-learning-rate=0.003", "--kl-weight=0.001"
    sizes = "--rollout-tokens=2", "--max-new-tokens=2", "--rollouts=64"
    result, _ = kcode(*flags, *sizes, f"--reward={more}ascii_reward:plain")
    log = read_rows(tmp_path / "runs/mbpp/metrics.jsonl")
    assert log[0]["reward"] < 0.7 < log[-1]["reward"]
    assert (log[-1]["phase"], log[-1].get("reward/tests")) == (rl, 0 if more else None)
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
