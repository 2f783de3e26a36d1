"""What watches a run: validation, each epoch's samples, and the notification hook."""

import json
import logging
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from kcode.config.settings import MASK
from kcode.config.user_functions import import_function
from kcode.data.batch import Batch
from kcode.errors import InputError
from kcode.models.arithmetic import log_probs_of, replicate, shard_rows
from kcode.tasks.kernel_synthesis.batches import HoleBatches
from kcode.tasks.kernel_synthesis.stores import Store
from kcode.tasks.kernel_synthesis.synthesizer import Synthesizer

logger = logging.getLogger(__name__)

Notify = Callable[[Mapping[str, Any]], object]

_PASSES, _MOST_BATCHES = 4, 100  # A pass has one draw of holes in each kernel.
_HOOK_SECONDS = 60
_URL = re.compile(r"\w+://\S+|(?<=url: )\S+")  # A webhook's is its password.


class Validator:
    """Scores the same holes each time, without dropout."""

    def __init__(self, model: Synthesizer, batches: HoleBatches) -> None:
        self._model, self._batches, generator = model, batches, model.generator

        def scores(weights: Sequence[jax.Array], batch: Batch) -> tuple[jax.Array, jax.Array]:
            batch = jax.tree.map(shard_rows, batch)
            with generator.using(weights):
                both = generator.from_logits(
                    lambda logits, labels: (log_probs_of(logits, labels), logits.argmax(axis=-1)),
                    generator.hidden(batch.context, batch.target),
                    batch,
                )
            return jax.tree.map(replicate, both)

        self._scores = jax.jit(scores)
        self._rows: list[dict[str, Any]] = []

    def __call__(self) -> dict[str, float]:
        weights, self._rows = [v.value for v in self._model.generator.variables], []
        for step in range(min(_MOST_BATCHES, _PASSES * self._batches.steps_per_epoch)):
            batch, chosen = self._batches.packed(draws := self._batches.draws(step), None)
            log_probs, predictions = map(np.asarray, self._scores(weights, batch))
            for segment, number in enumerate(chosen, 1):
                own = batch.scored & (batch.target.segments == segment)
                self._rows.append(
                    {
                        "original": draws[number].row,
                        "spans": [[int(place) for place in span] for span in draws[number].spans],
                        "targets": batch.labels[own].tolist(),
                        "predictions": predictions[own].tolist(),
                        "loss": -float(log_probs[own].sum()),
                    }
                )
        targets = np.concatenate([row["targets"] for row in self._rows])
        said = np.concatenate([row["predictions"] for row in self._rows])
        return {
            "validation_loss": sum(row["loss"] for row in self._rows) / len(targets),
            "validation_accuracy": float(np.mean(targets == said)),
        }

    def store(self, store: Store, step: int) -> None:
        """Each example of the last validation."""
        with store.transaction():
            for place, row in enumerate(self._rows):
                text = " ".join(self._model.tokenizer.pieces[i] for i in row["original"])
                store.add("validation", step=step, place=place, **(row | {"original": text}))


def notifier(hook: str | None) -> Notify:
    """`module:function` is called with each event, and any other command gets it as its input.

    A hook that fails is reported, and does not stop a run. No message repeats a command, which may
    hold a token.
    """
    if not hook:
        return lambda event: None
    try:
        if re.fullmatch(r"[\w.]+:[\w.]+", hook):
            if not callable(call := import_function(hook)):
                raise ValueError("it is not a function")
        elif shutil.which((command := shlex.split(hook))[0]):

            def call(event: Mapping[str, Any]) -> None:
                subprocess.run(
                    command, input=json.dumps(event), text=True, timeout=_HOOK_SECONDS, check=True
                )
        else:
            raise ValueError("there is no such program")
    except Exception as error:  # Importing runs the user's module.
        raise InputError(f"--notify cannot be used: {error}.") from None

    def notify(event: Mapping[str, Any]) -> None:
        try:
            call(event)
        except subprocess.CalledProcessError as error:
            logger.warning("--notify failed with the status %d.", error.returncode)
        except subprocess.TimeoutExpired:
            logger.warning("--notify failed: it took over %d seconds.", _HOOK_SECONDS)
        except Exception as error:
            logger.warning("--notify failed: %s", _URL.sub(MASK, str(error)))

    return notify
