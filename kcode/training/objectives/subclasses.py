"""The caller's subclasses of the objectives, each of which takes its base's place in a run."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from kcode.errors import InputError
from kcode.training.objectives.contrastive import Contrastive
from kcode.training.objectives.dpo import DPO
from kcode.training.objectives.grpo import GRPO
from kcode.training.objectives.ppo import PPO
from kcode.training.objectives.sft import Supervised
from kcode.training.phases import Phase

_BASES = Supervised, DPO, GRPO, PPO, Contrastive


def by_base(subclasses: Sequence[Any]) -> dict[type, type]:
    found: dict[type, type] = {}
    for one in subclasses:
        lineage = one.__mro__ if isinstance(one, type) else ()
        if (base := next((kind for kind in lineage if kind in _BASES), None)) is None:
            names = ", ".join(f"kcode.{kind.__name__}" for kind in _BASES)
            raise InputError(f"objective is {one!r}. Give a class that subclasses one of {names}.")
        if found.setdefault(base, one) is not one:
            raise InputError(f"objective holds two kinds of kcode.{base.__name__}; give one.")
    return found


def in_phases(phases: Sequence[Phase], subclasses: Sequence[Any]) -> list[Phase]:
    own, used = by_base(subclasses), dict.fromkeys(phase.kind for phase in phases)
    for base in own.keys() - used.keys():
        names = " and ".join(f"kcode.{kind.__name__}" for kind in used if kind)
        raise InputError(
            f"objective is a kcode.{base.__name__}, which would do nothing: this run trains by "
            f"{names or 'its own'}. Subclass that, or see --rl."
        )
    return [
        dataclasses.replace(phase, objective=functools.partial(phase.objective, own[phase.kind]))
        if phase.kind in own
        else phase
        for phase in phases
    ]


def definitions(subclasses: Sequence[Any]) -> dict[str, Any]:
    """The methods and constants that they add to their bases."""
    return {
        f"{base.__name__}.{'super.' * depth}{name}": member
        for base, one in by_base(subclasses).items()
        for name in dir(one)
        if name == "__init__" or not name.startswith("__")
        for depth, member in enumerate(
            vars(kind)[name]
            for kind in one.__mro__
            if kind not in base.__mro__ and name in vars(kind)
        )
    }
