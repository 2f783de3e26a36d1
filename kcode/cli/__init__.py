"""The `kcode` command: `kcode RECIPE [VERB] [flags]`, and the tools such as `kcode report`."""

import contextlib
import gc
import json
import os
import signal
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

from kcode.cli import catalog
from kcode.cli.execute import execute
from kcode.config.command import Call, Verb
from kcode.config.command_line import read_flags
from kcode.config.flags import SWITCH_WORDS
from kcode.console import console, print_result, printable
from kcode.errors import KcodeError
from kcode.machine.allocator import share_one_arena
from kcode.training.interrupts import handling

INTERRUPTED = 130
_FIRST_STEPS = """Examples:
  kcode mbpp --preset=tiny    A whole run, offline, in about a minute.
  kcode mbpp --help           A recipe's verbs and flags."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command. Returns 0, 2 for bad flags or input, 1 for any other failure, or 130."""
    try:
        program, verb, given = _read(sys.argv[1:] if arguments is None else arguments)
        os.environ["KERAS_BACKEND"] = "jax"
        # SIGTERM unwinds as Ctrl-C does, so that locks and scratch folders are released.
        with _stdout_to_stderr(), handling(signal.default_int_handler, signal.SIGTERM):
            result = execute(program, verb, Call(given))
    except SystemExit as request:  # Help was printed.
        return int(request.code or 0)
    except KcodeError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return INTERRUPTED
    if given.get("json"):
        print(json.dumps(result.values))
    elif not console.quiet:  # On several hosts, one speaks for all.
        print_result(result.text)
    return result.exit_status


def launch(*prefix: str) -> NoReturn:
    """Runs the process's command line, after the words of `prefix`, and exits."""
    share_one_arena()
    gc.set_threshold(50_000)  # At Python's own, collections take an eighth of importing Keras.
    status = main([*prefix, *sys.argv[1:]])
    if status and "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
        # JAX's own exit waits minutes for hosts that have died, or that have not failed with us.
        sys.stderr.flush()
        if status == 1:
            os._exit(status)
        deadline = threading.Timer(10, os._exit, [status])
        deadline.daemon = True
        deadline.start()
    sys.exit(status)


def _read(arguments: Sequence[str]) -> tuple[str, Verb, dict[str, Any]]:
    """The command's full name, its verb, and the flags that were given."""
    name, *flags = arguments or ["--help"]
    if name in ("-h", "--help"):
        helps = catalog.recipes() | {key: tool.help for key, tool in catalog.tools().items()}
        print(f"usage: kcode COMMAND [VERB] [flags]\n\n{_listed(helps)}\n\n{_FIRST_STEPS}")
        raise SystemExit(0)
    recipe = name.replace("-", "_")
    verbs = catalog.verbs(recipe) if recipe in catalog.recipes() else {}
    place = _place_of_verb(verbs, flags) if verbs else None
    program, verb = catalog.find(name, None if place is None else flags.pop(place))
    parts = [verb.help]
    if verb.examples:
        parts.append("\n  ".join(["Examples:", *(f"{program} {one}" for one in verb.examples)]))
    if verbs:
        parts += [
            f"Verbs:\n{_listed({other: verbs[other].help for other in verbs})}",
            "Defaults in [brackets] give way to a preset's, and to a used run folder's.",
        ]
    given = read_flags(verb.settings, flags, program, "\n\n".join(parts), verb.old_flags)
    return program, verb, given


def _place_of_verb(verbs: Mapping[str, Verb], flags: Sequence[str]) -> int | None:
    """That of the first word which is neither a flag nor a flag's value."""
    fields = [field for one in verbs.values() for _, field in one.settings.leaves()]
    switches = {field.name for field in fields if field.type is bool} | {"h", "help"}
    for index, (before, word) in enumerate(zip(["", *flags], flags, strict=False)):
        previous = before.replace("-", "_").lstrip("_").removeprefix("no_")
        is_value = before.startswith("-") and "=" not in before and previous not in switches
        is_value |= before.startswith("-") and word.lower() in SWITCH_WORDS
        if not word.startswith("-") and not is_value:
            return index
    return None


def _listed(helps: Mapping[str, str]) -> str:
    return "\n".join(f"  {name:18}{text}" for name, text in helps.items())


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Keeps standard output for the result, whatever libraries print from Python or from C."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
