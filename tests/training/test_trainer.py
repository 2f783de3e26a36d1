import dataclasses
import json
import logging
import os
import shutil
import signal

import jax
import numpy as np
import pytest

from kcode.errors import KcodeError
from kcode.training.devices.mesh import using_devices
from kcode.training.settings import DeviceSettings
from tests.training.two_phases import run


def records(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def saved(folder):
    return sorted(path.name for path in (folder / "checkpoints").iterdir())


def signalling(name, step, number):
    """Sends a signal as the batch of a phase's step is read."""

    def edit(phase):
        def rate(index):
            if (phase.name, index) == (name, step):
                os.kill(os.getpid(), number)
            return phase.rate(index)

        return dataclasses.replace(phase, rate=rate)

    return edit


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    return folder, *run(folder)


def test_a_run_learns_and_logs_each_step_once(unbroken):
    folder, trainer, _ = unbroken
    log, progress = records(folder), trainer.progress
    assert [(r["step"], r["phase"][-1]) for r in log] == list(enumerate("0001111", 1))
    assert [r["step"] for r in log if "validation_loss" in r] == [2, 3, 5, 7]
    assert progress.best["validation_loss"] == log[-1]["validation_loss"]
    assert progress.best["validation_loss"] < progress.initial["validation_loss"] - 0.1
    losses, tokens = ([r[key] for r in log[-2:]] for key in ("loss", "tokens"))
    assert progress.train_loss == pytest.approx(np.average(losses, weights=tokens))
    assert saved(folder) == ["5", "7"]


@pytest.mark.parametrize("ahead", [False, True])
def test_interrupts_inside_and_between_phases_change_nothing(
    ahead, unbroken, tmp_path, monkeypatch
):
    monkeypatch.setattr("kcode.training.steps._packs_ahead", lambda: ahead)
    stops = [
        ("phase 0", 0, signal.SIGTERM),
        ("phase 0", 2, signal.SIGINT),
        ("phase 1", 2, signal.SIGTERM),
    ]
    for stop, step in zip(stops, "136", strict=True):
        with pytest.raises(KeyboardInterrupt):
            run(tmp_path, edit=signalling(*stop))
        assert saved(tmp_path)[-1] == step
    trainer, weights = run(tmp_path)
    assert (trainer.resumed_from_step, trainer.progress) == (6, unbroken[1].progress)
    np.testing.assert_equal(weights, unbroken[2])
    assert records(tmp_path) == records(unbroken[0])


def test_a_damaged_newest_checkpoint_is_set_aside_and_its_steps_taken_again(
    unbroken, tmp_path, caplog
):
    folder = shutil.copytree(unbroken[0], tmp_path / "run")
    largest = max((folder / "checkpoints/7").rglob("*"), key=lambda path: path.stat().st_size)
    os.truncate(largest, 100)
    with caplog.at_level(logging.WARNING):
        trainer, weights = run(folder)
    assert "checkpoints/7 is damaged" in caplog.text
    assert (trainer.resumed_from_step, saved(folder)) == (5, ["5", "7", "damaged-7"])
    np.testing.assert_equal(weights, unbroken[2])
    assert records(folder) == records(unbroken[0])


def test_a_finished_run_takes_no_step(unbroken, tmp_path):
    folder = shutil.copytree(unbroken[0], tmp_path / "run")
    trainer, weights = run(folder, edit=lambda p: dataclasses.replace(p, batch=None, begin=None))
    assert trainer.resumed_from_step == 7
    np.testing.assert_equal(weights, unbroken[2])


def test_the_best_weights_are_kept_and_restored(tmp_path):
    losses = iter([9.0, 5.0, 4.0, 6.0, 7.0, 8.0])

    def scripted(phase):
        return dataclasses.replace(phase, validate=lambda: {"validation_loss": next(losses)})

    trainer, weights = run(tmp_path / "long", (3, 6), scripted, keep_checkpoints=1)
    assert (trainer.progress.best_step, saved(tmp_path / "long")) == (3, ["3", "9"])
    np.testing.assert_equal(weights, run(tmp_path / "short", (3,))[1])


@pytest.mark.parametrize(("later_wins", "best"), [(False, 2), (True, 3)])
def test_which_of_two_equal_steps_is_the_best(later_wins, best, tmp_path):
    def level(phase):
        return dataclasses.replace(phase, validate=lambda: {"validation_loss": 1.0})

    assert run(tmp_path, (3,), level, later_wins=later_wins)[0].progress.best_step == best


def test_saves_by_minutes_and_one_compilation_for_each_start(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("tests.training.two_phases.TRAIN_STEPS", {})
    with using_devices(DeviceSettings()), jax.log_compiles():
        run(tmp_path, (3,), save_minutes=1e-9, keep_checkpoints=9)
        assert saved(tmp_path) == ["1", "2", "3"]
        run(tmp_path, (7,))
    assert caplog.text.count("Finished XLA compilation of jit(train_step)") == 2


def test_a_non_finite_loss_stops_the_run_with_its_last_checkpoint_whole(unbroken, tmp_path):
    def poisoned(phase):
        def batch(step):  # With no real token, the mean is 0 / 0.
            empty = (phase.name, step) == ("phase 1", 2)
            return jax.tree.map(np.zeros_like, phase.batch(step)) if empty else phase.batch(step)

        return dataclasses.replace(phase, batch=batch)

    with pytest.raises(KcodeError, match=r"at step 6, where the \w+.* is nan.*step 5 is whole"):
        run(tmp_path, edit=poisoned, save_steps=1)
    assert saved(tmp_path)[-1] == "5"
    np.testing.assert_equal(run(tmp_path)[1], unbroken[2])


def test_a_run_may_end_at_a_checkpoint_that_was_never_validated(unbroken, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, edit=signalling("phase 1", 2, signal.SIGTERM))
    progress = run(tmp_path, steps=(3, 3))[0].progress
    at_5, at_7 = (records(unbroken[0])[step - 1]["validation_loss"] for step in (5, 7))
    assert progress.best_step == progress.step == 6
    assert at_5 > progress.best["validation_loss"] > at_7
