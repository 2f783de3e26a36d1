"""Pairs as a run remembers them."""

from kcode.data.splits import SPLITS
from kcode.environments.translation.problem import Problem
from kcode.runs.provenance import Examples
from kcode.tasks.translate.data import PairSet, load_pairs
from kcode.tasks.translate.data_settings import DataSettings


def examples_of(pair_set: PairSet) -> Examples[Problem]:
    filled = {pair.split for pair in pair_set.pairs}
    return Examples(
        "translate",
        pair_set.fingerprint,
        {split: pair_set.split(split) for split in SPLITS if split in filled},
        parts=lambda problem: sorted([problem.source, problem.reference]),
        label=lambda problem: problem.id,
        reread=lambda run: examples_of(load_pairs(DataSettings.from_flat(run.settings))),
        drawn=pair_set.drawn,
    )
