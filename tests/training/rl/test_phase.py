"""Sampling, rewarding and learning together, through the trainer."""

import dataclasses
import os
import signal
import statistics

import jax
import numpy as np
import pytest

from kcode.errors import InputError, KcodeError
from kcode.training.objectives.formulas import group_advantages
from tests.training.rl.toy_rl import early_letters, learner, policy, run, settings_of
from tests.training.test_trainer import records

SMALL = {"rollouts": 32, "rollout_tokens": 4, "rl_learning_rate": 0.01, "kl_weight": 0.002}


@pytest.mark.slow
@pytest.mark.parametrize(("family", "rl"), [("t5", "grpo"), ("llama", "ppo")])
def test_a_toy_reward_is_solved_with_one_compilation(family, rl, tmp_path, caplog):
    """The other pairs' steps are compared with a plain loop in `test_objectives`."""
    with jax.log_compiles():
        run(tmp_path, family, settings_of(rl, **SMALL, rl_passes=2), [80])
    log = records(tmp_path)
    rewards = [record["reward"] for record in log]
    assert statistics.mean(rewards[:2]) < 0.7 < 0.95 < statistics.mean(rewards[-10:])
    assert log[0]["kl"] == 0 < log[10]["kl"]
    assert log[0]["reward/toy:reward"] == rewards[0]
    assert early_letters([log[0]["rollouts"][0]["output"]], []) == [log[0]["rollouts"][0]["reward"]]
    own = {"explained_variance", "kl_weight", "value_loss"} if rl == "ppo" else {"equal_groups"}
    assert own | {"entropy", "clip_fraction", "length", "distinct"} <= log[0].keys()
    for function in "train_step", "_run", "_prefill":
        assert caplog.text.count(f"Finished XLA compilation of jit({function})") == 1


@pytest.mark.slow
def test_interrupts_inside_and_between_phases_change_nothing(tmp_path):
    settings = settings_of("ppo", **SMALL, minibatch_size=16, kl_horizon=100)
    expected = run(tmp_path / "whole", "llama", settings, [3, 2])[1]
    stops = iter([False, True, True])  # After step 2, and after step 3, which ends the first phase.

    def stopping(phase):
        def rate(step):
            if next(stops, False):
                os.kill(os.getpid(), signal.SIGTERM)
            return phase.rate(step)

        return dataclasses.replace(phase, rate=rate)

    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            run(tmp_path / "cut", "llama", settings, [3, 2], edit=stopping)
    trainer, weights = run(tmp_path / "cut", "llama", settings, [3, 2])
    assert trainer.resumed_from_step == 3
    np.testing.assert_equal(weights, expected)
    assert records(tmp_path / "cut") == (log := records(tmp_path / "whole"))
    assert log[2]["kl_weight"] != log[0]["kl_weight"] == log[3]["kl_weight"]
    assert log[2]["kl"] != 0 == log[3]["kl"]  # The reference moves with each phase.


def test_a_new_value_head_expects_the_mean_reward_and_has_its_own_rate():
    source = learner(policy("llama"), settings_of("ppo", **SMALL, value_speed=7))
    phase = source.phase(0, 1, 1, dict)
    ppo, mean = phase.compiled(), phase.collect(0)["reward"]
    assert ppo.values(np.ones((3, ppo.value_head.inputs))).tolist() == pytest.approx([mean] * 3)
    ones = {variable.name: np.ones(variable.shape) for variable in ppo.trainable_variables}
    adam = ppo.optimizer.transformation
    for name, update in adam.update(ones, adam.init(ones))[0].items():
        np.testing.assert_allclose(update, -0.07 if "value_head" in name else -0.01, rtol=1e-4)


def test_groups_of_equal_rewards_are_counted_and_teach_nothing(tmp_path):
    settings = settings_of("grpo", **SMALL)
    by_prompt = lambda outputs, examples: [int(example.id) for example in examples]  # noqa: E731
    weights = run(tmp_path, "llama", settings, [2], by_prompt)[1]
    assert [(r["equal_groups"], r["tokens"]) for r in records(tmp_path)] == [(4, 0)] * 2
    start = {v.name: v.value for v in policy("llama").generator.variables if "lora_A" not in v.name}
    assert all(np.array_equal(weights[name], value) for name, value in start.items())


def test_a_run_whose_groups_never_differ_stops_early():
    source = learner(policy("llama"), settings_of("grpo", **SMALL), lambda a, b: [0.5] * len(a))
    phase = source.phase(0, 100, 100, dict)
    phase.objective()
    for step in range(15):
        phase.collect(step)
    with pytest.raises(KcodeError, match=r"first 64 groups .* same reward, lately 0\.5"):
        phase.collect(15)


def test_a_step_samples_its_own_prompts_and_leaves_out_equal_groups():
    asked = []

    def reward(outputs, examples):
        asked.append([int(example.id) for example in examples])
        return [index * (index < 16) for index in range(len(outputs))]

    source = learner(policy("llama"), settings_of("grpo", **SMALL), reward, count=8)
    (first, notes), (again, _), _ = (source.collect(0, step) for step in (0, 0, 1))
    assert asked[0] == np.repeat(asked[0][::8], 8).tolist()
    assert sorted(asked[0][::8] + asked[2][::8]) == list(range(8))
    np.testing.assert_equal(first, again)
    assert (notes["equal_groups"], first.batch.target.segments.max()) == (2, 16)
    assert notes["distinct"] > 0.8
    assert first.scores.max() == 3.5  # The rewards are 0 to 7, and 8 to 15. They are not scaled.


def test_group_advantages_match_a_plain_loop():
    rewards = np.random.RandomState(0).normal(size=(5, 8))
    for group, actual in zip(rewards.tolist(), group_advantages(rewards, True), strict=True):
        mean, spread = statistics.mean(group), statistics.stdev(group)
        assert actual == pytest.approx([(reward - mean) / spread for reward in group])
    assert not group_advantages(np.array([[0.1 + 0.2, 0.3, 0.3]])).any()


@pytest.mark.parametrize(
    ("rl", "values", "rank", "message"),
    [
        ("ppo", {}, 0, "use a --lora-rank above 0"),
        (None, {"kl_weight": 1.0}, 4, "--kl-weight does nothing here; add --rl"),
        ("grpo", {"value_weight": 1.0}, 4, "--value-weight does nothing here; drop it"),
        ("grpo", {"group_size": 1}, 4, "use --group-size=2 or more"),
        ("grpo", {"rollouts": 30}, 4, "use 32"),
        ("ppo", {"kl_horizon": 6}, 4, "make it more than 6"),
    ],
)
def test_settings_that_cannot_work_are_refused(rl, values, rank, message):
    with pytest.raises(InputError, match=message):
        settings_of(rl, **values).check(rank)
