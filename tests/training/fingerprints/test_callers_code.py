"""A run's start, with the rewards and the optimizers that `kcode.train` is passed."""

import json
import sys

import optax
import pytest

from kcode.config.command import Call
from kcode.config.flags import REPEATED_RUN
from kcode.config.settings import Settings, group, setting
from kcode.environments.episode import Episode, Task
from kcode.errors import InputError
from kcode.judging.extraction import Completion
from kcode.runs.folder import read_config
from kcode.training import driver
from kcode.training.defaults import Resolved
from kcode.training.plan import Plan
from kcode.training.rl_settings import RlSettings
from tests.training.rl.toy_rl import Unjudged


class Toy(Settings):
    preset: str = setting("tiny", "")
    rl: RlSettings = group()


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "check_length", lambda *_: None)

    def train(optimizer=None, reward=None, folder="run", given=(), saves=True):
        name = reward if isinstance(reward, str) else "mine:reward"
        passed = {name: reward} if callable(reward) else {}
        values = {"reward": [f"{name}=2"] if reward else []}
        recipe = driver.Recipe("toy", Toy, {}, None, lambda flags: Resolved(values, None))
        given = dict(given, output_dir=str(tmp_path / folder))
        with recipe.job(Call(given, optimizer=optimizer, rewards=passed)) as job:
            driver._start("toy", job, Plan(None, [], None, {}))
            if reward:
                job.rewards(Unjudged())([Episode(Task("1", ""), Completion("x"))])
            if saves:
                (job.run.checkpoints_path / "1").mkdir(parents=True, exist_ok=True)
        return read_config(given["output_dir"])

    return train


def scaled(scale):
    return lambda outputs, _: [scale * len(text) for text in outputs]


def by_name(rate):
    """No probe has these weights."""
    return optax.partition({"a": optax.sgd(rate), "b": optax.sgd(1)}, {"q": "a", "v": "b"})


@pytest.mark.parametrize(
    ("make", "old", "new", "message"),
    [
        (optax.sgd, 1e-5, 1e-1, "`step_size` was -1e-05 and is now -0.1"),
        (lambda b2: lambda rate: optax.adam(rate, b2=b2), 0.999, 0.998, "`b2` was 0.999 and"),
        (lambda n: optax.sgd(optax.linear_schedule(1, 0, 9, n)), 5000, 6000, "was 5000 and"),
        (by_name, 1, 2, "was -1 and is now -2"),
    ],
)
def test_another_optimizer_is_refused(train, tmp_path, make, old, new, message):
    first = train(make(old))
    with pytest.raises(InputError, match=f"the optimizer has changed .*{message}"):
        train(make(new))
    assert read_config(str(tmp_path / "run")) == first == train(make(old))


def test_under_another_optax_only_the_updates_count(train, monkeypatch):
    train(optax.sgd(1e-3))
    monkeypatch.setattr(optax, "__version__", "9")
    with pytest.raises(InputError, match="it makes other updates from the same gradients"):
        train(optax.sgd(1.1e-3))
    train(optax.chain(optax.scale(-0.1), optax.scale(0.01)))


def test_a_flipped_reward_is_refused_until_its_entry_is_deleted(train, tmp_path):
    config = train(reward=scaled(1))
    with pytest.raises(InputError, match=r"mine:reward has changed \(`scale` was 1 and is now -1"):
        train(reward=scaled(-1))
    del config["inputs"]["reward mine:reward"]
    (tmp_path / "run/config.json").write_text(json.dumps(config))
    train(reward=scaled(-1))


def test_a_run_without_fingerprints_resumes_and_gains_them(train, tmp_path):
    config = train(optax.sgd(1), scaled(1))
    config["inputs"] = {"optimizer": "the caller's"}
    (tmp_path / "run/config.json").write_text(json.dumps(config))
    train(optax.sgd(1), scaled(2))
    with pytest.raises(InputError, match=r"reward has changed.*optimizer has changed"):
        train(optax.sgd(2), scaled(1))


def test_a_reward_may_be_mended_before_anything_is_saved(train):
    train(reward=scaled(1), saves=False)
    train(reward=scaled(2))
    with pytest.raises(InputError, match="was 2 and is now 1"):
        train(reward=scaled(1))


def test_state_that_shows_only_as_the_reward_runs_is_no_change(train):
    def noting(log, scale):
        def reward(outputs, _):
            alias = log
            alias += outputs
            return [scale]

        return reward

    reward = noting(["from an earlier run"], 1)
    assert train(reward=reward) == train(reward=reward) == train(reward=noting([], 1))
    with pytest.raises(InputError, match="`scale` was 1"):
        train(reward=noting([], 2))


def test_a_flags_module_is_checked_on_resuming_and_on_repeating(train, tmp_path, monkeypatch):
    def write(sign, folder):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "own_sign.py").write_text(f"def f(o, e): return [{sign}len(o)]")
        monkeypatch.syspath_prepend(tmp_path / folder)
        sys.modules.pop("own_sign", None)

    write("", "here")
    repeat = {REPEATED_RUN: train(reward="own_sign:f") | {"file": "config.json"}}
    write("", "moved")
    train(reward="own_sign:f")
    train(reward="own_sign:f", folder="again", given=repeat)
    write("-", "flipped")
    with pytest.raises(InputError, match="its code is different"):
        train(reward="own_sign:f")
    with pytest.raises(InputError, match="would not be repeated"):
        train(reward="own_sign:f", folder="new", given=repeat)
    train(reward="own_sign:f", folder="new", given=repeat | {"reward": ["own_sign:f=2"]})
