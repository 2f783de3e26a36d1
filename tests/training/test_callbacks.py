"""A user's callbacks and optimizer, on two phases that validate at steps 2, 3, 5 and 7."""

import jax
import jax.numpy as jnp
import keras
import numpy as np
import optax
import pytest

from kcode.errors import InputError
from kcode.training.optimizer import OptaxOptimizer
from tests.training.test_trainer import records, saved
from tests.training.two_phases import run


class Watcher(keras.callbacks.Callback):
    def __init__(self, stop_at=None):
        super().__init__()
        self.stop_at, self.events, self.steps, self.epochs = stop_at, [], [], []
        self.weights = {}

    def on_train_begin(self, logs):
        self.events.append("begin")

    def on_epoch_begin(self, epoch, logs):
        self.events.append(f"({epoch}")

    def on_train_batch_end(self, batch, logs):
        self.events.append(f"b{batch}")
        self.steps.append((logs["loss"], float(self.model.optimizer.learning_rate.value)))
        self.weights[logs["step"]] = {v.name: np.array(v.value) for v in self.model.variables}
        self.model.stop_training = logs["step"] == self.stop_at

    def on_epoch_end(self, epoch, logs):
        self.events.append(f"{epoch})")
        self.epochs.append(logs["val_loss"])

    def on_train_end(self, logs):
        self.events.append("end")
        self.model.set_weights([0 * weight for weight in self.model.get_weights()])


def run_with(folder, *callbacks, **more):
    return run(folder, callbacks=callbacks, **more)


def test_callbacks_see_one_fit_change_nothing_and_can_stop_it(tmp_path):
    _, plain = run(tmp_path / "plain")
    log, first, second = records(tmp_path / "plain"), Watcher(stop_at=4), Watcher()
    trainer, weights = run_with(tmp_path / "run", first)
    assert " ".join(first.events) == "begin (0 b0 b1 0) (1 b0 1) (2 b0 end"
    assert trainer.progress.step == 4
    np.testing.assert_equal(weights, first.weights[trainer.progress.best_step])

    _, weights = run_with(tmp_path / "run", second)
    assert " ".join(second.events) == "begin (2 b1 2) (3 b0 b1 3) end"
    np.testing.assert_equal(weights, plain)
    expected = [(record["loss"], record["learning_rate"]) for record in log]
    np.testing.assert_allclose(first.steps + second.steps, expected, rtol=1e-6)
    assert first.epochs + second.epochs == [log[n - 1]["validation_loss"] for n in (2, 3, 5, 7)]


def test_keras_own_callbacks(tmp_path):
    stopping = keras.callbacks.EarlyStopping(min_delta=9, restore_best_weights=True)
    table = keras.callbacks.CSVLogger(tmp_path / "epochs.csv")
    assert run_with(tmp_path / "run", stopping, table)[0].progress.step == 3
    assert (tmp_path / "epochs.csv").read_text().splitlines()[0] == "epoch,loss,val_loss"
    with pytest.raises(InputError, match="cannot set the learning rate"):
        run_with(tmp_path / "run", keras.callbacks.LearningRateScheduler(lambda epoch: 0.1))
    assert saved(tmp_path / "run")[-1] == "4"  # The step on which a callback raised.


@pytest.mark.slow
def test_an_optimizer_replaces_the_phases_own_and_resumes(tmp_path):
    watcher, noisy = (
        Watcher(stop_at=1),
        optax.chain(optax.add_noise(0.01, 0, key=1), optax.sgd(0.1)),
    )
    _, whole = run_with(tmp_path / "whole", optimizer=noisy, steps=(3,))
    run_with(tmp_path / "parts", watcher, optimizer=noisy, steps=(3,))
    for other in optax.lion, optax.identity():
        with pytest.raises(InputError, match="does not fit this run"):
            run_with(tmp_path / "parts", optimizer=other, steps=(3,))
    np.testing.assert_equal(run_with(tmp_path / "parts", optimizer=noisy, steps=(3,))[1], whole)
    assert "learning_rate" not in records(tmp_path / "whole")[0]


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.adafactor(0.1, min_dim_size_to_factor=2),
        optax.inject_hyperparams(optax.adamw)(optax.linear_schedule(0.1, 0, 9)),
        optax.MultiSteps(optax.lion(0.1), 2),
        optax.noisy_sgd(0.1, key=0),
        optax.contrib.schedule_free_adamw(0.1),
    ],
)
def test_any_optimizer_takes_the_steps_that_optax_alone_takes(optimizer):
    variable, wrapped = (
        keras.Variable(np.arange(6.0).reshape(2, 3), name="w"),
        OptaxOptimizer(optimizer),
    )
    wrapped.build([variable])
    ours, weights = [variable.value], {"w": variable.value}
    held, state = [one.value for one in wrapped.variables], optimizer.init(weights)
    apply, update = jax.jit(wrapped.stateless_apply), jax.jit(optimizer.update)
    for _ in range(3):
        ours, held = apply(held, [jnp.cos(ours[0])], ours)
        updates, state = update({"w": jnp.cos(weights["w"])}, state, weights)
        weights = optax.apply_updates(weights, updates)
    np.testing.assert_allclose(ours[0], weights["w"], rtol=1e-5)
    assert not np.allclose(ours[0], variable.value)
