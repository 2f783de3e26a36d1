"""Source for a compiler, with the way back from its lines to places in the one-line form."""

import dataclasses
from collections.abc import Iterable


@dataclasses.dataclass(frozen=True)
class Unit:
    """`places` has the 1-based place of each line of `source`: a Java token or a Python line."""

    source: str
    places: tuple[int, ...]

    @classmethod
    def of(cls, pieces: Iterable[tuple[int, str]]) -> "Unit":
        """Starts each (place, text) on a line of its own. A text may span several."""
        lines = [(place, line) for place, text in pieces for line in text.split("\n")]
        return cls("\n".join(line for _, line in lines), tuple(place for place, _ in lines))

    @property
    def length(self) -> int:
        """The compiler reward's h. It is 1 for an empty program."""
        return self.places[-1]

    def position(self, error_line: int | None) -> int:
        """The compiler reward's e, from 1 to `length`, for an error on that line of `source`."""
        if error_line is None or error_line < 1:
            return 1
        return self.places[min(error_line, len(self.places)) - 1]
