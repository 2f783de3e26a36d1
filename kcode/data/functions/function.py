"""A function as code search sees it."""

from typing import NamedTuple

EXTRACTOR_VERSION = 2  # Goes up when a text gives other functions, so that an index is read anew.


class Words(str):
    """A description that was stored as words, and so is split at its spaces and nowhere else."""


class Features(NamedTuple):
    name: tuple[str, ...]
    api: tuple[str, ...]
    tokens: tuple[str, ...]


class Function(NamedTuple):
    code: str  # With its doc comment or docstring.
    bare: str  # Without.
    description: str  # The first sentence of that, or "".
    features: Features
    name: str = ""
    language: str = ""
    path: str = ""
    line: int = 0  # Of its name, from 1.

    def undescribed(self) -> "Function":
        """As one side of a pair, which must not hold the other."""
        return self._replace(code=self.bare)
