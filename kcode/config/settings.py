"""Settings are frozen dataclasses whose fields are the flags.

A command's settings nest groups, each owned by the layer that uses it. Field names are unique
across the groups, so a preset, a command line and `config.json` are all one flat mapping.
"""

import dataclasses
import inspect
import math
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any, Self, TypeVar, dataclass_transform

from kcode.errors import InputError

MASK = "REDACTED"  # What stands for a key, or for a setting that may hold one.

Group = TypeVar("Group", bound="Settings")


def setting(
    default: Any,
    help: str,
    *,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
    below: float | None = None,
    choices: tuple[str, ...] | None = None,
    free: bool = False,
    sticky: bool = False,
    secret: bool = False,
    positional: bool = False,
    separator: str | None = ",",
) -> Any:
    """Declares one field, and so one flag.

    A `free` setting does not change what is learned, so it may differ when a run resumes. Nor does
    a `sticky` one, but a run keeps its value where it is not given, as it does of all that are not
    free. A `secret` one may hold a credential, and is never recorded or shown, so it must be free.
    A tuple's flag may repeat, and its value is split at `separator`.
    """
    bounds = {"at least": at_least, "above": above, "at most": at_most, "below": below}
    metadata = {
        "help": help,
        "bounds": {word: bound for word, bound in bounds.items() if bound is not None},
        "choices": choices,
        "free": free or sticky,
        "sticky": sticky or not free,
        "secret": secret,
        "positional": positional,
        "separator": separator,
    }
    return dataclasses.field(default=default, metadata=metadata)


def flag(name: str) -> str:
    """The command-line spelling of a field's name."""
    return "--" + name.replace("_", "-")


def refuse_idle(given: Container[str], names: Iterable[str], when: str, instead: str = "") -> None:
    """A flag that would have no effect is refused, and never ignored.

    `when` goes on from "--flag does nothing". `instead` is a way out besides dropping it.
    """
    for name in names:
        if name in given:
            way_out = f"drop it, or {instead}" if instead else "drop it"
            raise InputError(f"{flag(name)} does nothing {when}; {way_out}.")


def group() -> Any:
    """Declares a field that is a group of settings, with its own defaults."""
    return dataclasses.field()


@dataclass_transform(frozen_default=True)
@dataclasses.dataclass(frozen=True)
class Settings:
    """A group of settings. A subclass is a frozen dataclass, checked as it is constructed."""

    def __init_subclass__(cls) -> None:
        for name, kind in inspect.get_annotations(cls).items():
            if isinstance(kind, type) and issubclass(kind, Settings) and name in vars(cls):
                vars(cls)[name].default_factory = kind
        dataclasses.dataclass(frozen=True)(cls)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.metadata and value is not None:
                for item in value if isinstance(value, tuple) else (value,):
                    _check(field, item)

    @classmethod
    def leaves(cls) -> Iterator[tuple[type["Settings"], dataclasses.Field[Any]]]:
        """Every flag of this group and of the groups inside it, with the group that owns it."""
        for field in dataclasses.fields(cls):
            if inner := _group(field):
                yield from inner.leaves()
            else:
                yield cls, field

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        return {field.name: field.default for _, field in cls.leaves()}

    @classmethod
    def from_flat(cls, values: Mapping[str, Any]) -> Self:
        """Builds the nested groups from a flat mapping, taking the names that they know."""
        arguments: dict[str, Any] = {}
        for field in dataclasses.fields(cls):
            if inner := _group(field):
                arguments[field.name] = inner.from_flat(values)
            elif field.name in values:
                value = values[field.name]
                arguments[field.name] = tuple(value) if isinstance(value, list) else value
        return cls(**arguments)

    def group(self, kind: type[Group]) -> Group:
        """The group of this kind among these settings, or else its defaults."""
        groups = [self]
        for one in groups:
            if isinstance(one, kind):
                return one
            groups += [value for value in vars(one).values() if isinstance(value, Settings)]
        return kind()

    def flat(self) -> dict[str, Any]:
        """The inverse of `from_flat`, ready for JSON. A secret setting has `MASK` for its value."""
        values: dict[str, Any] = {}
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if isinstance(value, Settings):
                values |= value.flat()
            elif value and field.metadata.get("secret"):
                values[field.name] = MASK
            else:
                values[field.name] = list(value) if isinstance(value, tuple) else value
        return values


def _group(field: dataclasses.Field[Any]) -> type[Settings] | None:
    return field.type if isinstance(field.type, type) and issubclass(field.type, Settings) else None


def _check(field: dataclasses.Field[Any], value: Any) -> None:
    choices, bounds = field.metadata["choices"], field.metadata["bounds"]
    if choices and value not in choices:
        raise InputError(f"{flag(field.name)}={value} is not known; use {' or '.join(choices)}.")
    if isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"{flag(field.name)}={value} is out of range; give a finite number.")
    for word, bound in bounds.items():
        holds = {
            "at least": value >= bound,
            "above": value > bound,
            "at most": value <= bound,
            "below": value < bound,
        }
        if not holds[word]:
            wanted = " and ".join(f"{word} {bound}" for word, bound in bounds.items())
            raise InputError(f"{flag(field.name)}={value} is out of range; it must be {wanted}.")
