"""Which version of the built-in rewards a run learns from, when it began under an earlier one."""

import logging
from collections.abc import Collection, Mapping
from typing import NamedTuple

from kcode.environments.environment import Reward
from kcode.runs.folder import RunFolder
from kcode.runs.reports.files import read_run
from kcode.training.trainer import saved_progress

logger = logging.getLogger(__name__)

# A run's input. One that lacks it began under version 1, in which junk earned much.
REWARD_VERSION = {"reward version": "2"}


class Continuation(NamedTuple):
    """`rewards` take the place of today's. With a `refusal`, the run may take no more RL steps."""

    rewards: Mapping[str, Reward]
    refusal: str = ""


def continuation(
    run: RunFolder, names: Collection[str], sound: Mapping[str, Reward]
) -> Continuation | None:
    """How a run of version 1 goes on, or None if nothing that it has done depends on the version.

    Args:
        names: the built-in rewards that it uses.
        sound: those of version 1 that ranked right on its data.
    """
    progress = saved_progress(run)
    steps = [row for row in read_run(str(run.path)).metrics if row["step"] <= progress.step]
    selects = "validation_reward" in progress.initial  # So its best step is by these rewards.
    if not selects and not any("reward" in row for row in steps):
        return None
    if not (wrong := [name for name in names if name not in sound]):
        return Continuation(sound)
    if selects or any(row.get(f"reward/{name}") for row in steps for name in wrong):
        return Continuation(
            sound,
            f"{run.path} has learned from an earlier kcode's --reward={','.join(wrong)}, which on "
            "this data pays junk as much as honest programs. It takes no more steps of RL. Add "
            f"--max-steps={progress.step} to end it where it is, and then train on with "
            f"--model {run.path} and another --output-dir.",
        )
    logger.info(
        "--reward=%s has been mended since this run began. It has paid nothing so far, so the run "
        "goes on under today's rewards.",
        ",".join(wrong),
    )
    return None
