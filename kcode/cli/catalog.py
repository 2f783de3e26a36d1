"""Finds the commands. Every package under `kcode.tasks` is a recipe."""

import importlib
import pkgutil
from collections.abc import Mapping

from kcode import tasks
from kcode.config.command import Verb
from kcode.errors import InputError
from kcode.tasks.translate import compat  # noqa: F401  (any --model may be one of its baselines)


def recipes() -> dict[str, str]:
    """The first line of each package's docstring, by the package's name."""
    names = [module.name for module in pkgutil.iter_modules(tasks.__path__) if module.ispkg]
    docs = {name: importlib.import_module(f"kcode.tasks.{name}").__doc__ or "" for name in names}
    return {name: doc.partition("\n")[0] for name, doc in docs.items()}


def verbs(recipe: str) -> Mapping[str, Verb]:
    return importlib.import_module(f"kcode.tasks.{recipe}.commands").VERBS


def tools() -> dict[str, Verb]:
    """The commands that belong to no recipe."""
    from kcode.cli.doctor import DOCTOR
    from kcode.cli.export import EXPORT
    from kcode.cli.report import REPORT
    from kcode.cli.tasks import TASKS
    from kcode.serving.settings import SERVE
    from kcode.training.memory.settings import PLAN

    found = {"tasks": TASKS, "plan": PLAN, "serve": SERVE, "export": EXPORT}
    return found | {"report": REPORT, "doctor": DOCTOR}


def find(name: str, verb: str | None) -> tuple[str, Verb]:
    """A command, and its full name such as `kcode mbpp train`."""
    if (command := name.replace("-", "_")) in recipes():
        if (verb := verb or "train") not in (known := verbs(command)):
            raise InputError(f"{verb} is not a verb of {command}; use {', '.join(known)}.")
        return f"kcode {command} {verb}", known[verb]
    if command not in tools():
        raise InputError(f"{name} is not a command; use {', '.join([*recipes(), *tools()])}.")
    if verb:
        raise InputError(f"{name} has no verbs; drop {verb}.")
    return f"kcode {name}", tools()[command]
