"""A run of two phases at toy size: adapters alone, and then every weight."""

import dataclasses

import numpy as np

from kcode.models.lora import add_adapters
from kcode.models.settings import LoraSettings
from kcode.runs.folder import RunFolder
from kcode.training.plan import LOWEST_LOSS
from kcode.training.settings import OptimizerSettings, TrainingSettings
from kcode.training.sft import loss_validation, supervised_phase
from kcode.training.trainer import Trainer
from tests import toys

CONFIG = toys.CONFIGS["llama"] | {"num_hidden_layers": 1, "hidden_size": 16}
PAIRS = toys.random_pairs(10)
# A step takes all its state as arguments, so runs share it, and JAX need not trace it again.
TRAIN_STEPS = {}


def run(
    folder,
    steps=(3, 4),
    edit=lambda phase: phase,
    callbacks=(),
    optimizer=None,
    later_wins=False,
    **training,
):
    """Returns the trainer and the final weights. `edit` may wrap each phase's functions."""
    model = toys.build(CONFIG, "toy", seed=0)
    add_adapters(model, LoraSettings(lora_rank=2, lora_dropout=0.1), seed=0)
    examples = [model.example(*pair) for pair in PAIRS]
    settings = TrainingSettings(batch_size=4, eval_steps=2, accumulation=2, **training)
    loss = loss_validation(model, examples, settings)

    def phase(index, count):
        planned = dataclasses.replace(settings, max_steps=count)
        plain = supervised_phase(model, examples, loss, planned, OptimizerSettings(0.02), index)

        def objective():
            for variable in model.variables:
                variable.trainable = bool(index) or "lora_" in variable.name
            built = plain.objective()
            built.train_step = TRAIN_STEPS.setdefault((index, count, optimizer), built.train_step)
            return built

        def begin():  # Not idempotent, so it shows if it is skipped or repeated.
            model.norm.weight.assign(model.norm.weight.value * (1 + 0.1 * index))

        return edit(
            dataclasses.replace(plain, name=f"phase {index}", objective=objective, begin=begin)
        )

    with RunFolder(str(folder)) as run_folder:
        run_folder.start("toy", settings, {})
        phases = [phase(*pair) for pair in enumerate(steps)]
        own = {"callbacks": callbacks, "optimizer": optimizer, "later_wins": later_wins}
        trainer = Trainer(model, phases, run_folder, settings, LOWEST_LOSS.key, **own)
        trainer.train()
    return trainer, {variable.name: np.asarray(variable.value) for variable in model.variables}
