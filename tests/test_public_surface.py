"""What programs may rely on. A line of `public_surface.txt` may be added, and never taken away."""

import collections
import inspect
import subprocess
import sys
import typing
from pathlib import Path

import kcode
from kcode.cli import catalog
from kcode.config.settings import flag


def signature(name, function):
    bare = inspect.signature(function).parameters.values()
    return f"{name}{inspect.Signature([one.replace(annotation=one.empty) for one in bare])}"


def names():
    for name in kcode.__all__:
        value = getattr(kcode, name)
        if inspect.isfunction(value):
            yield signature(f"kcode.{name}", value)
        else:
            public = (k for k in value.__mro__[1:] if k.__name__ not in ("Storable", "object"))
            yield f"kcode.{name} < {next(public, object).__name__}"
    for name in "__init__", "run", "reward", "is_usable", "close":
        yield signature(f"kcode.Judge.{name}", getattr(kcode.Judge, name))
    for name in "generate", "tokenize", "export_to":
        yield signature(f"kcode.TextModel.{name}", getattr(kcode.TextModel, name))
    hooks = {"Supervised": "token", "DPO": "pair", "GRPO": "policy", "PPO": "policy"}
    for name, hook in (hooks | {"Contrastive": "batch"}).items():
        yield signature(f"kcode.{name}.{hook}_loss", getattr(getattr(kcode, name), f"{hook}_loss"))


def flags():
    """A flag with its type, choices and default, and then the commands that take it so."""
    commands = {f"{r}.{v}": verb for r in catalog.recipes() for v, verb in catalog.verbs(r).items()}
    takers = collections.defaultdict(list)
    for command, verb in (commands | catalog.tools()).items():
        for _, field in verb.settings.leaves():
            kind = next(iter(typing.get_args(field.type)), field.type).__name__
            kind = "|".join(field.metadata["choices"] or [kind])
            name = field.name.upper() if field.metadata["positional"] else flag(field.name)
            takers[f"{name} {kind} = {field.default!r}"].append(command)
        for old, new in verb.old_flags.items():
            takers[f"--{old} is {flag(new)}"].append(command)
    return [f"{name}: {' '.join(commands)}" for name, commands in sorted(takers.items())]


def test_names_signatures_and_flags():
    pinned = Path(__file__).with_name("public_surface.txt").read_text().splitlines()
    assert [*names(), *flags()] == pinned


def test_importing_kcode_is_cheap_and_offers_nothing_else():
    script = "import sys, kcode; kcode.train; print('jax' in sys.modules, dir(kcode))"
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.strip() == f"False {sorted(kcode.__all__)}"
