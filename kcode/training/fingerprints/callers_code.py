"""Keeps a run from going on with another reward or optimizer than the caller first gave it.

Their fingerprints are among the run's `inputs`. A run that lacks one gains it when it resumes.
"""

import logging
import sys
from collections.abc import Mapping
from typing import Any

from kcode.config.command import Call
from kcode.config.flags import REPEATED_RUN
from kcode.config.settings import Settings
from kcode.environments.rewards import import_reward
from kcode.errors import InputError
from kcode.runs import storage
from kcode.runs.folder import RunFolder, read_config
from kcode.training.fingerprints import functions, optimizers
from kcode.training.fingerprints.functions import Fingerprint
from kcode.training.optimizer import callers_optimizer

logger = logging.getLogger(__name__)

_OPTIMIZER, _REWARD = "optimizer as passed", "reward "


class CallersCode:
    """The reward functions and the optimizer of one call, against those of the run in a folder."""

    def __init__(self, call: Call, run: RunFolder) -> None:
        self._call, self._run, self._known = call, run, dict[str, Fingerprint]()

    def check(self, settings: Settings) -> None:
        """Refuses them if the run, or the one that `--config` repeats, had others."""
        run, given = self._run, self._call.given
        names = [word.partition("=")[0].strip() for word in settings.flat().get("reward", ())]
        found = {_REWARD + name: self._of_reward(name) for name in names if ":" in name}
        if optimizer := callers_optimizer(self._call.optimizer, optimizers.probe_schedule):
            found[_OPTIMIZER] = optimizers.fingerprint(optimizer)
        # Before anything is saved, the caller may still mend a reward that raised.
        has_saved = found and storage.names(run.checkpoints_path)
        config = (read_config(str(run.path)) if has_saved else None) or {}
        if changes := _changes(config, found):
            entries = " and ".join(f'"{name}"' for name in changes)
            raise InputError(
                f"{run.path} holds a run that this command would not continue: "
                f"{'; '.join(changes.values())}. Go back to what it had to resume it, or pass "
                "another --output-dir to start a new run. If it computes the same as before, "
                f'delete {entries} from "inputs" in {run.path / "config.json"}.'
            )
        repeated = given.get(REPEATED_RUN, {})
        for name, change in _changes(repeated, found).items():
            # What is passed beside `--config` takes the place of the file's, as a flag does.
            if name != _OPTIMIZER and "reward" not in given:
                raise InputError(
                    f"--config={repeated['file']} would not be repeated: {change}. Go back to what "
                    "it had, or give --reward as well to use it as it is now."
                )
            logger.info("This run differs from that of --config: %s.", change)
        for name, parts in found.items():  # What an earlier call found to be state still is.
            state = (path for path, was in _stored(config, name).items() if was is None)
            self._known[name] = parts | dict.fromkeys(state)

    def record(self) -> None:
        if self._known:
            self._run.record_inputs(self._known)

    def note_state(self) -> None:
        """Records them again if a reward turns out to change some more of what it holds."""
        for name in self._known.keys() - {_OPTIMIZER} if self._run.writer else ():
            now = self._of_reward(name.removeprefix(_REWARD))
            if (parts := functions.with_state(self._known[name], now)) != self._known[name]:
                self._known[name] = parts
                self.record()

    def _of_reward(self, name: str) -> Fingerprint:
        """The package that a reward is named for is the caller's own, even if it is installed."""
        packages = {name.partition(":")[0].partition(".")[0]} - sys.stdlib_module_names
        return functions.fingerprint(import_reward(name, self._call.rewards), packages)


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
