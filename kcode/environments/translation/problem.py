"""A program to translate, in one direction."""

import dataclasses
from typing import NamedTuple

from kcode.environments.episode import Task

LANGUAGES = ("java", "python")
DEFAULT_REWARD = ("compiler", "tests=4")  # So whatever passes beats whatever does not.


class Direction(NamedTuple):
    """Each is one of `LANGUAGES`."""

    source: str
    target: str

    def named(self) -> dict[str, str]:
        """As the flags and the results have it."""
        return {"src_lang": self.source, "dest_lang": self.target}

    def __str__(self) -> str:
        return f"{self.source.capitalize()} to {self.target.capitalize()}"


class Check(NamedTuple):
    """One input, and the outputs that are right for it. With none, no output can be judged."""

    stdin: str
    accepted: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Problem(Task):
    """Both programs are in the one-line form. A user's reward knows them by the names below."""

    checks: tuple[Check, ...] = ()

    @property
    def source(self) -> str:
        return self.text

    @property
    def reference(self) -> str:
        """Empty if there is none."""
        return self.code or ""

    @property
    def tests(self) -> list[Check]:
        """The checks whose output can be judged."""
        return [check for check in self.checks if check.accepted]

    @property
    def place(self) -> str:
        return f"Program {self.id}"
