"""A whole step of PPO and of GRPO, against loops over one unpadded rollout at a time."""

import dataclasses
import statistics

import jax
import jax.numpy as jnp
import keras
import numpy as np
import optax
import pytest

from kcode.data.packing import pack
from kcode.models import lora
from kcode.models.arithmetic import device_count, replicate, shard_rows
from kcode.training.devices.mesh import using_devices
from kcode.training.objectives.grpo import GRPO
from kcode.training.objectives.layout import Layout
from kcode.training.objectives.ppo import PPO
from kcode.training.optimizer import OptaxOptimizer
from kcode.training.settings import DeviceSettings
from tests import toys
from tests.processes import calling, simulated
from tests.training.rl.toy_rl import policy, settings_of

LONGEST = 9
_DRAWN = toys.random_pairs(7, longest=LONGEST)
# Some share a prompt, and the last is a copy of the third.
PAIRS = [
    (_DRAWN[i][0], _DRAWN[j][1]) for i, j in zip([0, 1, 0, 1, 2, 3, 0], [*range(6), 2], strict=True)
]
SCORES = [2.0, 0.3, -1.0, 0.0, 1.5, 0.7, -1.0]
ALLOWED = np.isin(np.arange(toys.VOCAB), [0, 1], invert=True)
RATE = 0.05  # Large enough for the later updates to be clipped.
COMMON = {"rollouts": 7, "group_size": 7, "rollout_temperature": 0.8, "kl_weight": 0.3}
PPO_VALUES = {"gamma": 0.9, "gae_lambda": 0.8, "value_clip": 0.05, "kl_horizon": 10}


def objective_of(family, rl, moved=True, **values):
    settings = settings_of(rl, **COMMON | (PPO_VALUES if rl == "ppo" else {}) | values)
    arguments = policy(family, moved).generator, settings, ALLOWED
    objective = PPO(*arguments) if rl == "ppo" else GRPO(*arguments)
    for variable in objective.value_head.variables if rl == "ppo" else ():
        variable.assign(np.random.RandomState(0).uniform(-0.2, 0.2, variable.shape))
    objective.compile(optimizer=OptaxOptimizer(optax.sgd(RATE)))
    objective.optimizer.build(objective.trainable_variables)
    return objective


def take_step(objective, longest=LONGEST):
    """The logs, and every weight by name, after one `train_step` on `PAIRS`."""
    examples = [objective.generator.example(*pair) for pair in PAIRS]
    rollouts = Layout.planned(objective.settings, longest, longest).arrange(examples, SCORES)
    groups = [objective.trainable_variables, objective.non_trainable_variables]
    groups += [objective.optimizer.variables, objective.metrics_variables]

    @jax.jit
    def step(state, rollouts):
        result = objective.train_step(state, (jax.tree.map(shard_rows, rollouts),))
        return jax.tree.map(replicate, result)

    logs, state = step([[v.value for v in group] for group in groups], rollouts)
    weights = zip(groups[0] + groups[1], state[0] + state[1], strict=True)
    return jax.tree.map(float, logs), {v.name: np.asarray(value) for v, value in weights}


def plain_step(objective):
    """The method's formulas, a rollout and a token at a time."""
    settings, model, is_ppo = objective.settings, objective.generator, isinstance(objective, PPO)
    variables = {variable.name: variable for variable in objective.trainable_variables}
    weights = {name: variable.value for name, variable in variables.items()}

    @jax.jit
    def forward(weights, row):
        with keras.StatelessScope([(variables[name], x) for name, x in weights.items()]):
            hidden = model.hidden(row.context, row.target)[0]
            logits = model.logits(hidden)[:, ALLOWED] / settings.rollout_temperature
        table = jax.nn.log_softmax(logits)
        head = weights.get("value_head.weight", jnp.zeros((1, hidden.shape[1])))
        values = hidden @ head[0] + weights.get("value_head.bias", 0)
        entropies = -(jnp.exp(table) * table).sum(axis=1)
        return table[jnp.arange(len(table)), row.labels[0] - 2], values, entropies

    # One rollout in each batch. The padding after it only saves compiling a shape for each.
    rows = [pack([model.example(*pair)], [0], (1, LONGEST, LONGEST)) for pair in PAIRS]
    off = {n: x * (n not in lora.adapter_outputs(model)) for n, x in weights.items()}
    tokens, kls = [], []
    for row, (_, target), score in zip(rows, PAIRS, SCORES, strict=True):
        (old, values, entropies), reference = forward(weights, row), forward(off, row)[0]
        old, values, reference = old.tolist(), values.tolist(), reference.tolist()
        own, advantage, next_value = [], 0.0, 0.0
        for t in reversed(range(len(target))):
            reward = score * (t == len(target) - 1) - settings.kl_weight * (old[t] - reference[t])
            delta = reward + settings.gamma * next_value - values[t]
            advantage = delta + settings.gamma * settings.gae_lambda * advantage
            next_value = values[t]
            token = {"t": t, "old": old[t], "reference": reference[t], "value": values[t]}
            token |= {"return": advantage + values[t], "entropy": float(entropies[t])}
            own.append(token | {"advantage": advantage if is_ppo else score})
        tokens.append(own)
        kls.append(sum(token["old"] - token["reference"] for token in own))

    def column(name):
        return [token[name] for own in tokens for token in own]

    mean, variance = statistics.mean(column("advantage")), statistics.variance(column("advantage"))
    logs = {"kl": statistics.mean(kls), "entropy": statistics.mean(column("entropy"))}
    if is_ppo:
        logs["explained_variance"] = 1 - variance / statistics.variance(column("return"))
        for token in (token for own in tokens for token in own):
            token["advantage"] = (token["advantage"] - mean) / (variance + 1e-8) ** 0.5

    def loss(weights, members):
        losses, clipped = [], []
        for index in members:
            new, values, _ = forward(weights, rows[index])
            for token in tokens[index]:
                log_prob, value = new[token["t"]], values[token["t"]]
                ratio, gain = jnp.exp(log_prob - token["old"]), token["advantage"]
                free, held = -gain * ratio, -gain * jnp.clip(ratio, 0.8, 1.2)
                if is_ppo:
                    near = jnp.clip(value, token["value"] - 0.05, token["value"] + 0.05)
                    errors = (value - token["return"]) ** 2, (near - token["return"]) ** 2
                    extra = 0.1 * 0.5 * jnp.maximum(*errors)
                else:
                    odds = jnp.exp(token["reference"] - log_prob)
                    extra = settings.kl_weight * (odds - jnp.log(odds) - 1)
                losses.append(jnp.maximum(free, held) + extra)
                clipped.append(held > free)
        return sum(losses) / len(losses), sum(clipped) / len(losses)

    count, history = -(-len(PAIRS) // settings.minibatch_size), []
    for first in list(range(count)) * settings.rl_passes:
        members = range(first, len(PAIRS), count)
        terms, gradients = jax.value_and_grad(loss, has_aux=True)(weights, members)
        weights = jax.tree.map(lambda x, gradient: x - RATE * gradient, weights, gradients)
        history.append(terms)
    logs["loss"], logs["clip_fraction"] = np.mean(history, axis=0)
    return logs | {"tokens": len(column("t"))}, weights


@pytest.mark.parametrize(
    ("family", "rl"),
    [pytest.param("t5", "ppo", marks=pytest.mark.slow), ("llama", "ppo"), ("llama", "grpo")],
)
def test_a_step_matches_the_plain_loop(family, rl):
    objective = objective_of(family, rl, minibatch_size=4, rl_passes=2, part_tokens=1)
    before = {variable.name: np.asarray(variable.value) for variable in objective.variables}
    (logs, weights), (plain_logs, plain_weights) = take_step(objective), plain_step(objective)
    assert 0 < plain_logs["clip_fraction"] < 1
    assert {name: logs[name] for name in plain_logs} == pytest.approx(plain_logs, rel=2e-4)
    for name, expected in plain_weights.items():
        toys.assert_close(weights[name] - before[name], expected - before[name], 1e-3)
    frozen = weights.keys() - plain_weights.keys() - {"kl_weight"}
    assert all(np.array_equal(weights[name], before[name]) for name in frozen)
    if rl == "ppo":
        error = min(max(logs["kl"] / 6 - 1, -0.2), 0.2)
        assert weights["kl_weight"] == pytest.approx(0.3 * (1 + error * 7 / 10))


@pytest.mark.parametrize("family", [pytest.param("t5", marks=pytest.mark.slow), "llama"])
def test_one_update_without_a_penalty_needs_no_recording(family):
    objective = objective_of(family, "grpo", minibatch_size=7, kl_weight=0.0)
    before = {variable.name: np.asarray(variable.value) for variable in objective.variables}
    (logs, weights), (plain_logs, plain_weights) = take_step(objective), plain_step(objective)
    assert plain_logs.keys() - logs.keys() == {"kl"}
    for name in "loss", "entropy", "tokens":
        assert logs[name] == pytest.approx(plain_logs[name], rel=2e-4)
    for name, expected in plain_weights.items():
        toys.assert_close(weights[name] - before[name], expected - before[name], 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("family", "rl"), [("t5", "grpo"), ("llama", "ppo")])
def test_at_the_reference_kl_is_zero_and_the_ratio_one_whatever_the_padding(family, rl):
    tight, weights = take_step(objective_of(family, rl, False, rl_passes=1, part_tokens=1))
    loose, others = take_step(objective_of(family, rl, False, rl_passes=1), longest=4 * LONGEST)
    for logs in tight, loose:
        assert (logs["kl"], logs["clip_fraction"]) == (0, 0)
        assert logs["ratio"] == pytest.approx(1, abs=2e-6)
    assert loose == pytest.approx(tight, rel=1e-4, abs=1e-6)
    for name in weights:
        toys.assert_close(others[name], weights[name], 1e-4)


def test_a_minibatch_with_a_wild_ratio_gives_no_gradient():
    objective = objective_of("llama", "grpo")
    examples = [objective.generator.example(*pair) for pair in PAIRS]
    rollouts = Layout.planned(objective.settings, LONGEST, LONGEST).arrange(examples, SCORES)
    batch, scores, copies = jax.tree.map(lambda x: np.moveaxis(x, 0, 2), rollouts)
    groups = objective.trainable_variables, objective.non_trainable_variables
    weights = [[variable.value for variable in group] for group in groups]

    @jax.jit
    def at_ratio(ratio):
        old = objective.record(*weights, batch)[0].log_probs
        targets = {"log_probs": old - jnp.log(ratio), "reference": old, "advantages": scores}
        targets["copies"] = copies
        minibatch = jax.tree.map(lambda x: jnp.asarray(x)[0], (batch, targets))
        means, gradients = objective.loss_and_gradients(*weights, *minibatch)
        return means["skipped"], optax.tree.norm(gradients) > 0

    assert (at_ratio(9.9), at_ratio(10.1)) == ((0, True), (1, False))


def measure(mode):
    """With SGD and one update, a weight's change is its gradient."""
    with using_devices(DeviceSettings(shard_weights=mode == "sharded")):
        found = {"devices": device_count()}
        for family in "t5", "llama":
            objective = objective_of(family, "ppo", rl_passes=1)
            # Or the values' errors cancel, and the bias' gradient is small beside its rounding.
            objective.value_head.bias.assign(np.ones(1))
            objective.compile(optimizer=OptaxOptimizer(optax.sgd(1024)))
            objective.optimizer.build(objective.trainable_variables)
            logs, weights = take_step(objective)
            changes = [weights[v.name] - v.value for v in objective.trainable_variables]
            found[family] = logs, [(change / 1024).tolist() for change in changes]
        return found


def measure_both():
    return [measure("replicated"), measure("sharded")]


@pytest.mark.slow
def test_eight_devices_agree_with_one():
    one = measure("replicated")
    for eight in calling(measure_both, env=simulated(8)).result():
        assert (one["devices"], eight["devices"]) == (1, 8)
        for family in "t5", "llama":
            assert eight[family][0] == pytest.approx(one[family][0], rel=1e-5, abs=1e-6)
            for ours, theirs in zip(eight[family][1], one[family][1], strict=True):
                toys.assert_close(ours, theirs, 1e-5)


def test_a_layout_holds_each_rollout_once_and_fills_its_first_microbatches():
    model = policy("llama").generator
    examples = [model.example(*pair) for pair in toys.random_pairs(23, longest=30)]
    settings = dataclasses.replace(settings_of("ppo"), rollouts=32, minibatch_size=8, part_tokens=9)
    batch, scores, _ = Layout.planned(settings, 30, 30).arrange(examples, list(range(1, 24)))
    assert np.array_equal(scores, batch.target.segments)
    for number, example in enumerate(examples, 1):
        assert batch.labels[batch.target.segments == number].tolist() == list(example.target)
        [parent] = np.unique(batch.target.parents[batch.target.segments == number])
        assert batch.context.ids[batch.context.segments == parent].tolist() == list(example.context)
    sizes = [len(np.unique(scores[:, minibatch])) - 1 for minibatch in range(4)]
    used = scores.any(axis=(0, 3)).astype(int)
    assert sizes == [8, 8, 7, 0]
    assert (np.diff(used) <= 0).all()
    assert used.sum() < 23


def test_a_group_shares_its_prompt_and_its_equal_rollouts():
    model, prompt = policy("llama").generator, list(range(3, 23))
    outputs = [[5, 2], [6, 7, 2], [5, 2], [5, 2], [8, 2], [6, 7, 2], [5, 2], [5, 2]]
    examples = [model.example(prompt, output) for output in outputs]
    layout = Layout.planned(settings_of("grpo", rollouts=8), 20, 4)
    batch, scores, copies = layout.arrange(examples, [output[0] for output in outputs])
    assert batch.context.ids[batch.context.segments != 0].tolist() == prompt[:-1]
    real = batch.target.segments > 0
    assert batch.labels[real].tolist() == [5, 2, 6, 7, 2, 8, 2]
    assert scores[real].tolist() == [5, 5, 6, 6, 6, 8, 8]
    assert copies[real].tolist() == [5, 5, 2, 2, 2, 1, 1]
