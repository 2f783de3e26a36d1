"""A loss of one's own. Each here is simple enough that its logged value can be foretold."""

import json
from pathlib import Path

import jax.numpy as jnp
import pytest

import kcode
from kcode.training.objectives import subclasses
from kcode.training.phases import Phase
from tests.api.test_api import SMALL, elsewhere  # noqa: F401


def losses(folder):
    rows = Path(folder, "metrics.jsonl").read_text().splitlines()
    return [json.loads(row)["loss"] for row in rows]


def shifted(by):
    class Shifted(kcode.Supervised):
        shift = by

        def token_loss(self, logits, labels):
            return super().token_loss(logits, labels) + self.shift

    return Shifted


@pytest.mark.slow
def test_a_shifted_loss_learns_the_same_and_resumes_only_with_itself():
    plain = kcode.train("mbpp", output_dir="plain", **SMALL)
    own = kcode.train("mbpp", objective=shifted(3), **SMALL)
    assert losses("runs/mbpp") == pytest.approx([loss + 3 for loss in losses("plain")])
    assert own["validation_loss"] == pytest.approx(plain["validation_loss"])
    assert "a loss that the command" in Path("runs/mbpp/model/README.md").read_text()
    assert "a loss that the command" not in Path("plain/model/README.md").read_text()

    longer = SMALL | {"max_steps": 3}
    for more, message in [
        ({"objective": shifted(4)}, "`Supervised.shift` was 3 and is now 4"),
        ({}, "the objective has changed"),
        ({"objective": shifted(3), "output_dir": "plain"}, "the objective has changed"),
        ({"config": "runs/mbpp/config.json", "output_dir": "new"}, "an objective of its own"),
        ({"objective": kcode.DPO}, "would do nothing: this run trains by kcode.Supervised"),
    ]:
        with pytest.raises(kcode.InputError, match=message):
            kcode.train("mbpp", **longer, **more)
    assert kcode.train("mbpp", objective=shifted(3), **longer)["resumed_from_step"] == 2
    config = json.loads((file := Path("runs/mbpp/config.json")).read_text())
    config["inputs"]["objective"] = {}  # As the refusal advises.
    file.write_text(json.dumps(config))
    assert kcode.train("mbpp", objective=shifted(4), **longer)["resumed_from_step"] == 3


@pytest.mark.slow
@pytest.mark.parametrize("rl", ["grpo", "ppo"])
def test_a_policy_loss(rl):
    class Seven(getattr(kcode, rl.upper())):
        def policy_loss(self, ratios, advantages):
            return jnp.full_like(ratios, 7)

    def by_place(outputs, tasks):
        return list(range(len(outputs)))

    flags = {"rl": rl, "rollouts": 8, "max_new_tokens": 4, "max_steps": 1}
    flags |= {"value_weight": 0} if rl == "ppo" else {}
    kcode.train("mbpp", objective=[Seven], reward=by_place, **SMALL | flags)
    assert losses("runs/mbpp") == [pytest.approx(7)]


@pytest.mark.slow
def test_the_loss_of_a_pair():
    class Seven(kcode.DPO):
        def pair_loss(self, margins, likelihoods):
            return 7 + margins  # The adapters start at nothing.

    flags = {"rl": "dpo", "rollouts": 8, "max_new_tokens": 4, "max_steps": 1}
    kcode.train("mbpp", objective=Seven, **SMALL | flags)
    assert losses("runs/mbpp") == [pytest.approx(7, abs=1e-4)]


@pytest.mark.slow
def test_a_contrastive_loss():
    class Seven(kcode.Contrastive):
        def batch_loss(self, scores, alike):
            return 7 * jnp.diagonal(alike).mean() + 0 * scores.sum()

    kcode.train("code_search", objective=Seven, preset="tiny", max_steps=1, output_dir="run")
    assert losses("run") == [pytest.approx(7)]


def test_each_class_goes_to_the_phases_of_its_nearest_base():
    preference, plain = type("Preference", (kcode.DPO,), {}), shifted(1)
    phases = [
        Phase("", 1, 1, lambda own=kind: own, *[None] * 4, kind=kind)
        for kind in (kcode.Supervised, kcode.DPO, kcode.PPO)
    ]
    built = [phase.objective() for phase in subclasses.in_phases(phases, [preference, plain])]
    assert built == [plain, preference, kcode.PPO]
    for given, message in ([dict], "subclasses one of"), ([plain, shifted(2)], "two kinds"):
        with pytest.raises(kcode.InputError, match=message):
            subclasses.in_phases(phases, given)
