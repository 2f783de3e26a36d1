"""A statement at the top level of a program, in any language."""

from typing import Literal, NamedTuple


class Statement(NamedTuple):
    """Its text has the comments and blank lines above it. Together, the texts are the program.

    Attributes:
        kind: a stub is a definition with no body to speak of.
        binds: the names that it gives a value. An import of names unknown has none.
        reads: the names that it takes from outside itself.
        changes: those of them whose value it alters in place.
    """

    text: str
    kind: Literal["import", "function", "class", "stub", "other"]
    binds: set[str]
    reads: set[str]
    changes: set[str]

    @property
    def is_definition(self) -> bool:
        return self.kind in ("function", "class", "stub")
