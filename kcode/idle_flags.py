"""A flag that would have no effect is refused, and never ignored."""

from collections.abc import Container, Iterable

from kcode.errors import InputError
from kcode.settings import flag


def refuse_idle(given: Container[str], names: Iterable[str], when: str, instead: str = "") -> None:
    """`when` goes on from "--flag does nothing". `instead` is a way out besides dropping it."""
    for name in names:
        if name in given:
            way_out = f"drop it, or {instead}" if instead else "drop it"
            raise InputError(f"{flag(name)} does nothing {when}; {way_out}.")
