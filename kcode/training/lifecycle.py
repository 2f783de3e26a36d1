"""What every recipe's `train` does around the `Trainer`: open a folder, begin, and export."""

import logging
import math
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import keras

from kcode.config.call import OWN_OPTIMIZER, current_call
from kcode.config.flags import REPEATED_RUN, overridden
from kcode.config.settings import Settings
from kcode.errors import InputError
from kcode.models import lora
from kcode.models.language_model import LanguageModel
from kcode.models.peft import save_adapter
from kcode.models.storable import Storable
from kcode.runs.folder import RunFolder, read_config
from kcode.training.devices import mesh
from kcode.training.fingerprints import callers_code
from kcode.training.settings import DeviceSettings, TrainingSettings
from kcode.training.trainer import check_length

logger = logging.getLogger(__name__)

# Flags that say where a run was made, and not how. A model card is public, so it has none of them.
_PRIVATE = {"output_dir", "cache_dir", "json", "notify", "dry_run", *DeviceSettings().flat()}
_PRIVATE |= {"allow_unconfined", "python", "workers"}


def open_run(values: Mapping[str, Any], spare: Iterable[str] = ()) -> RunFolder:
    """The first host writes to it, and in a dry run none does."""
    writer = jax.process_index() == 0 and not values.get("dry_run")
    return RunFolder(values["output_dir"], writer=writer, spare=spare)


def begin(
    run: RunFolder,
    recipe: str,
    settings: Settings,
    inputs: Mapping[str, str],
    steps: int,
    steps_per_epoch: int | None = None,
) -> None:
    """Refuses a used folder whose run this one would not continue, or else records this one.

    Args:
        run: an open folder.
        recipe: its name.
        settings: all of them, resolved.
        inputs: fingerprints of the data and the model.
        steps: the length of the run.
        steps_per_epoch: given for a run of one phase, which is told of a change in its length.
    """
    call, earlier = current_call(), read_config(str(run.path))
    inputs = {**inputs, "optimizer": "built in" if call.optimizer is None else OWN_OPTIMIZER}
    run.check(settings, inputs)
    repeated = call.given.get(REPEATED_RUN, {})
    if call.optimizer is None and repeated.get("inputs", {}).get("optimizer") == OWN_OPTIMIZER:
        raise InputError(
            f"--config={repeated['file']} is of a run with an optimizer of its own; pass that "
            "to kcode.train as well."
        )
    fingerprints = callers_code.checked(run, settings)
    was = None
    if earlier and steps_per_epoch:
        kind = next(group for group, _ in settings.leaves() if issubclass(group, TrainingSettings))
        was = kind.from_flat(earlier["settings"]).steps(steps_per_epoch)
    check_length(run, was, steps)
    values, before = settings.flat(), repeated or earlier or {}
    given = {k: v for k, v in call.given.items() if k in values and k not in _PRIVATE}
    flags = overridden(before.get("flags", {}), {"preset": values["preset"]} | given)
    run.start(recipe, settings, inputs, flags)
    callers_code.record(run, fingerprints)
    mesh.require_shared(str(run.path))
    logger.info("Model: %s, on %s.", values.get("model") or "a new one", mesh.describe())


def log_plan(model: keras.Model, steps: int, step_text: str, rate: float) -> None:
    """`step_text` says what one step is of."""
    logger.info(
        "Training %s of %s weights for %d steps of %s, at %s.",
        f"{sum(math.prod(v.shape) for v in model.trainable_variables):,}",
        f"{model.count_params():,}",
        steps,
        step_text,
        "your optimizer's rate" if current_call().has_own_rate else f"a peak rate of {rate:g}",
    )


def export(run: RunFolder, model: Storable) -> None:
    with run.replacing("model") as folder:
        model.write_files(folder)


def export_adapter(run: RunFolder, model: LanguageModel) -> None:
    """For a run that has trained its adapters, if it has any, and never merged them."""
    if not lora.adapted(model.generator):
        return
    if model.base is None:
        logger.info("The adapter is not exported alone, as it fits no stored model's weights.")
        return
    with run.replacing("adapter") as folder:
        save_adapter(model.generator, model.base, folder)
