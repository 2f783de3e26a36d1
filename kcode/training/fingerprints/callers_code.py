"""Keeps a run from going on with another reward or optimizer than the caller first gave it.

Their fingerprints are among the run's `inputs`. A run that lacks one gains it when it resumes.
"""

import functools
import logging
import sys
from collections.abc import Mapping
from typing import Any

from kcode.config.call import current_call
from kcode.config.flags import REPEATED_RUN
from kcode.config.settings import Settings
from kcode.errors import InputError
from kcode.judging.rewards import import_reward
from kcode.runs import storage
from kcode.runs.folder import RunFolder, read_config
from kcode.training.fingerprints import functions, optimizers
from kcode.training.fingerprints.functions import Fingerprint
from kcode.training.optimizer import callers_optimizer

logger = logging.getLogger(__name__)

_OPTIMIZER, _REWARD = "optimizer as passed", "reward "


def checked(run: RunFolder, settings: Settings) -> dict[str, Fingerprint]:
    """The fingerprints by their names as inputs, unless the run or the one repeated had others."""
    names = [word.partition("=")[0].strip() for word in settings.flat().get("reward", ())]
    found = {_REWARD + name: _of_reward(name) for name in names if ":" in name}
    if optimizer := callers_optimizer(optimizers.probe_schedule):
        found[_OPTIMIZER] = optimizers.fingerprint(optimizer)
    if not found:
        return {}
    config, given = read_config(str(run.path)) or {}, current_call().given
    # Before anything is saved, the caller may still mend a reward that raised.
    config = config if storage.names(run.checkpoints_path) else {}
    if changes := _changes(config, found):
        entries = " and ".join(f'"{name}"' for name in changes)
        raise InputError(
            f"{run.path} holds a run that this command would not continue: "
            f"{'; '.join(changes.values())}. Go back to what it had to resume it, or pass another "
            "--output-dir to start a new run. If it computes the same as before, delete "
            f'{entries} from "inputs" in {run.path / "config.json"}.'
        )
    repeated = given.get(REPEATED_RUN, {})
    for name, change in _changes(repeated, found).items():
        # What is passed beside `--config` takes the place of the file's, as a flag does.
        if name != _OPTIMIZER and "reward" not in given:
            raise InputError(
                f"--config={repeated['file']} would not be repeated: {change}. Go back to what it "
                "had, or give --reward as well to use it as it is now."
            )
        logger.info("This run differs from that of --config: %s.", change)
    # What an earlier call found to be state still is.
    return {
        name: parts | {path: None for path, was in _stored(config, name).items() if was is None}
        for name, parts in found.items()
    }


def record(run: RunFolder, found: Mapping[str, Fingerprint]) -> None:
    """Stores them, and again whenever a reward turns out to change some more of what it holds."""
    if found and run.writer:
        run.record_inputs(found)
        current_call().after_rewards.append(functools.partial(_note_state, run, dict(found)))


def _note_state(run: RunFolder, known: dict[str, Fingerprint]) -> None:
    for name in (name for name in known if name != _OPTIMIZER):
        parts = functions.with_state(known[name], _of_reward(name.removeprefix(_REWARD)))
        if parts != known[name]:
            known[name] = parts
            run.record_inputs({name: parts})


def _of_reward(name: str) -> Fingerprint:
    """The package that a reward is named for is the caller's own, even if it is installed."""
    package = name.partition(":")[0].partition(".")[0]
    return functions.fingerprint(import_reward(name), {package} - sys.stdlib_module_names)


def _changes(config: Mapping[str, Any], found: Mapping[str, Fingerprint]) -> dict[str, str]:
    changes = {}
    for name, parts in found.items():
        kind, what = (optimizers, "optimizer") if name == _OPTIMIZER else (functions, name)
        if ways := list(dict.fromkeys(kind.differences(_stored(config, name), parts))):
            changes[name] = f"the {what} has changed ({', '.join(ways[:3])})"
    return changes


def _stored(config: Mapping[str, Any], name: str) -> Fingerprint:
    parts = config.get("inputs", {}).get(name)
    return parts if isinstance(parts, dict) else {}
