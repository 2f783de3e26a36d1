"""Which split each task is in: the given one, else MBPP's official one, else a seeded one."""

import logging
from collections.abc import Mapping, Sequence

from kcode.data import splits
from kcode.environments.programs.task import ProgramTask
from kcode.tasks.mbpp.data_settings import DataSettings
from kcode.tasks.mbpp.official import official_split

logger = logging.getLogger(__name__)

SPLITS = (*splits.SPLITS, "prompt")


def assign_splits(
    tasks: Sequence[ProgramTask],
    given: Mapping[str, str],
    settings: DataSettings,
    keys: Mapping[str, str],
) -> tuple[dict[str, str], str]:
    """Each id's split, and how they were decided, in words. `given` has every id or none.

    `keys` are `Rows.keys`, which tell apart tasks of one text.
    """

    def draw(tasks: Sequence[ProgramTask], test: float) -> dict[str, str]:
        texts = {keys[task.id]: task.text for task in tasks}
        drawn = splits.draw_splits(texts, test, settings.validation_fraction, settings.split_seed)
        return {task.id: drawn[keys[task.id]] for task in tasks}

    official = {task.id: split for task in tasks if (split := official_split(task))}
    if len(official) == len(tasks) and (not given or given == official):
        return official, "MBPP's official splits"
    seed = f"--split-seed={settings.split_seed}"
    if not given:
        own = [task for task in tasks if task.id not in official]
        drawn = draw(own, settings.test_fraction)
        if official:
            return official | drawn, (
                f"MBPP's official splits for its {len(official)} tasks, {seed} for the others"
            )
        return drawn, f"split by {seed}, since none is given and the tasks are not MBPP's"

    if leaked := sum(given[key] == "train" for key, split in official.items() if split == "test"):
        logger.warning(
            "The given train split holds %d of MBPP's test tasks, so a model trained on it has no "
            "honest MBPP score.",
            leaked,
        )
    if "validation" not in given.values():
        train = [task for task in tasks if given[task.id] == "train"]
        drawn = draw(train, 0)
        if "validation" in drawn.values():
            return {**given, **drawn}, f"splits as given, validation drawn from train by {seed}"
    return dict(given), "splits as given"
