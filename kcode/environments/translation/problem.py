"""A program to translate, in one direction."""

import dataclasses
from typing import NamedTuple

LANGUAGES = ("java", "python")


class Direction(NamedTuple):
    """Each is one of `LANGUAGES`."""

    source: str
    target: str

    def __str__(self) -> str:
        return f"{self.source.capitalize()} to {self.target.capitalize()}"


class Check(NamedTuple):
    """One input, and the outputs that are right for it. With none, no output can be judged."""

    stdin: str
    accepted: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Problem:
    """`source` and `reference` are in the one-line form. `reference` is empty if there is none."""

    id: str
    source: str
    reference: str
    checks: tuple[Check, ...] = ()
