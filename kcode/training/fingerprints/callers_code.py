"""Keeps a run from going on with another reward, optimizer or objective than it began with.

Their fingerprints are among the run's `inputs`. A run that lacks a reward's or an optimizer's
gains it when it resumes.
"""

import logging
import sys
from collections.abc import Mapping
from typing import Any

from kcode.config.command import OWN_OBJECTIVE, Call
from kcode.config.flags import REPEATED_RUN
from kcode.config.settings import Settings
from kcode.environments.rewards import import_reward
from kcode.errors import InputError
from kcode.runs import storage
from kcode.runs.folder import RunFolder, read_config
from kcode.training.fingerprints import functions, optimizers
from kcode.training.fingerprints.code import digest
from kcode.training.fingerprints.functions import Fingerprint
from kcode.training.objectives.subclasses import definitions
from kcode.training.optimizer import callers_optimizer

logger = logging.getLogger(__name__)

_OPTIMIZER, _REWARD = "optimizer as passed", "reward "


class CallersCode:
    """The rewards, optimizer and objectives of one call, against those of the run in a folder."""

    def __init__(self, call: Call, run: RunFolder) -> None:
        self._call, self._run, self._known = call, run, dict[str, Fingerprint]()

    def check(self, settings: Settings) -> None:
        """Refuses them if the run, or the one that `--config` repeats, had others."""
        run, given = self._run, self._call.given
        names = [word.partition("=")[0].strip() for word in settings.flat().get("reward", ())]
        found = {_REWARD + name: self._of_reward(name) for name in names if ":" in name}
        if optimizer := callers_optimizer(self._call.optimizer, optimizers.probe_schedule):
            found[_OPTIMIZER] = optimizers.fingerprint(optimizer)
        repeated, earlier = given.get(REPEATED_RUN, {}), read_config(str(run.path)) or {}
        had_one = any(OWN_OBJECTIVE in one.get("inputs", {}) for one in (repeated, earlier))
        if (own := definitions(self._call.objectives)) or had_one:
            found[OWN_OBJECTIVE] = _of_objectives(own)
        # Before anything is saved, the caller may still mend a reward that raised.
        has_saved = found and storage.names(run.checkpoints_path)
        config = earlier if has_saved else {}
        if changes := _changes(config, found):
            steps = (
                f'put {{}} for "{name}" in' if name == OWN_OBJECTIVE else f'delete "{name}" from'
                for name in changes
            )
            raise InputError(
                f"{run.path} holds a run that this command would not continue: "
                f"{'; '.join(changes.values())}. Go back to what it had to resume it, or pass "
                "another --output-dir to start a new run. If it computes the same as before, "
                f'{" and ".join(steps)} "inputs" in {run.path / "config.json"}.'
            )
        for name, change in _changes(repeated, found).items():
            # What is passed beside `--config` takes the place of the file's, as a flag does.
            if name == OWN_OBJECTIVE and not own:
                raise InputError(
                    f"--config={repeated['file']} is of a run with an objective of its own; pass "
                    "that to kcode.train as well."
                )
            if name.startswith(_REWARD) and "reward" not in given:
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
        for name in self._known.keys() - {_OPTIMIZER, OWN_OBJECTIVE} if self._run.writer else ():
            now = self._of_reward(name.removeprefix(_REWARD))
            if (parts := functions.with_state(self._known[name], now)) != self._known[name]:
                self._known[name] = parts
                self.record()

    def _of_reward(self, name: str) -> Fingerprint:
        """The package that a reward is named for is the caller's own, even if it is installed."""
        packages = {name.partition(":")[0].partition(".")[0]} - sys.stdlib_module_names
        return functions.fingerprint(import_reward(name, self._call.rewards), packages)


def _of_objectives(members: Mapping[str, Any]) -> Fingerprint:
    """Of no members too, so that an objective which comes or goes is a change."""
    parts: Fingerprint = {"overrides": f"names {digest(sorted(members))}"}
    for name, member in members.items():
        for path, part in functions.fingerprint(member).items():
            parts[f"{name}.{path}".rstrip(".")] = part
    return parts


def _changes(config: Mapping[str, Any], found: Mapping[str, Fingerprint]) -> dict[str, str]:
    changes = {}
    for name, parts in found.items():
        kind, what = (optimizers, "optimizer") if name == _OPTIMIZER else (functions, name)
        if ways := list(dict.fromkeys(kind.differences(_stored(config, name), parts))):
            changes[name] = f"the {what} has changed ({', '.join(ways[:3])})"
    return changes


def _stored(config: Mapping[str, Any], name: str) -> Fingerprint:
    parts = config.get("inputs", {}).get(name)
    if config and parts is None and name == OWN_OBJECTIVE:
        return _of_objectives({})
    return parts if isinstance(parts, dict) else {}
