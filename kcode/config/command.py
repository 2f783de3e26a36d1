"""What a recipe offers to the command line."""

import dataclasses
import importlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from rich.text import Text

from kcode.config.settings import Settings


class Result(NamedTuple):
    """What a command prints: `values` with `--json`, and otherwise `text`."""

    values: dict[str, Any]
    text: str | Text
    exit_status: int = 0


@dataclasses.dataclass(frozen=True)
class Verb:
    """One command. Its code is imported only when it runs, so help and flag errors are instant.

    Attributes:
        help: one sentence.
        settings: its flags.
        function: `module:name` of a function from the flags that were given to a `Result`.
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

    def run(self, given: Mapping[str, Any]) -> Result:
        given = self.implied(given)
        self.settings.from_flat(given)  # Refuses a bad value before anything slow is imported.
        if self.check:
            _imported(self.check)(given)
        return _imported(self.function)(given)


def _imported(function: str) -> Any:
    module, name = function.split(":")
    return getattr(importlib.import_module(module), name)
