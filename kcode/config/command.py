"""A command: what it is called with, what it gives, and how a recipe declares one."""

import dataclasses
import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from rich.text import Text

from kcode.config.settings import Settings

OWN_OPTIMIZER = "the caller's"  # A run's `optimizer` input, if it was passed one.
OWN_OBJECTIVE = "objective"  # The input that has the fingerprint of a caller's objectives.


@dataclasses.dataclass(frozen=True)
class Call:
    """The flags that were given, and the objects from Python that no flag can name.

    Attributes:
        optimizer: an Optax transformation, or a function from a schedule to one.
        objectives: subclasses of those that the phases would use.
        rewards: the functions that some words of `--reward` stand for.
        samples: the records that `score` judges, in place of a file's.
    """

    given: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    callbacks: Sequence[Any] = ()
    optimizer: Any = None
    objectives: Sequence[type] = ()
    rewards: Mapping[str, Callable[..., Any]] = dataclasses.field(default_factory=dict)
    samples: Sequence[Mapping[str, Any]] | None = None


def is_transformation(optimizer: Any) -> bool:
    """Whether an optimizer is ready made, so that kcode's schedule has no say."""
    return hasattr(optimizer, "init") and hasattr(optimizer, "update")


class Result(NamedTuple):
    """A command prints `values` with `--json`, and otherwise `text`. `rows` are what it judged."""

    values: dict[str, Any]
    text: str | Text
    exit_status: int = 0
    rows: Sequence[dict[str, Any]] = ()


@dataclasses.dataclass(frozen=True)
class Verb:
    """One command. Its code is imported only when it runs, so help and flag errors are instant.

    Attributes:
        help: one sentence.
        settings: its flags.
        function: `module:name` of a function from a `Call` to a `Result`.
        old_flags: the original program's names for some of the settings.
        implied: the flags that were given, with those that follow from them.
        check: `module:name` of a function that refuses those flags where `settings` cannot, as
            when it matters which were given. Its module imports no JAX.
        examples: flags that `--help` shows in use.
    """

    help: str
    settings: type[Settings]
    function: str
    old_flags: Mapping[str, str] = dataclasses.field(default_factory=dict)
    implied: Callable[[Mapping[str, Any]], Mapping[str, Any]] = dict
    check: str | None = None
    examples: tuple[str, ...] = ()

    def run(self, call: Call) -> Result:
        given = self.implied(call.given)
        self.settings.from_flat(given)  # Refuses a bad value before anything slow is imported.
        if self.check:
            _imported(self.check)(given)
        return _imported(self.function)(dataclasses.replace(call, given=given))


def _imported(function: str) -> Any:
    module, name = function.split(":")
    return getattr(importlib.import_module(module), name)
