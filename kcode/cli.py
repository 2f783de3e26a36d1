"""The `kcode` command: `kcode RECIPE [VERB] [flags]`, `kcode report` and `kcode doctor`."""

import contextlib
import importlib
import json
import os
import signal
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import NoReturn

from kcode.command import Verb
from kcode.console import console, print_result, printable, showing_messages
from kcode.errors import InputError, KcodeError
from kcode.flags import REPEATED_RUN, SWITCH_WORDS, read_flags
from kcode.training.allocator import share_one_arena
from kcode.training.interrupts import handling

RECIPES = {
    "mbpp": "Text to Python: tune a model, run what it writes and report pass@k.",
    "causal_lm": "Your own code: tune a causal model on it, and score perplexity and HumanEval.",
    "translate": "Java to Python and back: learn from pairs, the compiler and the tests.",
    "code_search": "Search code by meaning: index a repository, and train the model that does it.",
    "kernel_synthesis": "OpenCL benchmarks: write kernels that have the features you ask for.",
}
INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command. Returns 0, 2 for bad flags or input, 1 for any other failure, or 130."""
    try:
        verb, program, description, flags = _choose(
            sys.argv[1:] if arguments is None else arguments
        )
        given = read_flags(verb.settings, flags, program, description, verb.old_flags)
        if (run := given.get(REPEATED_RUN)) and program != f"kcode {run['recipe']} train":
            raise InputError(
                f"--config={run['file']} is a run's own, which only `kcode {run['recipe']} train` "
                "repeats. To use its model, give its folder as --model."
            )
        os.environ["KERAS_BACKEND"] = "jax"
        # SIGTERM unwinds as Ctrl-C does, so that locks and scratch folders are released.
        terminating_gently = handling(signal.default_int_handler, signal.SIGTERM)
        with showing_messages(), _stdout_to_stderr(), terminating_gently:
            result = verb.run(given)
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


def _choose(arguments: Sequence[str]) -> tuple[Verb, str, str, Sequence[str]]:
    """The verb, its name and description for help, and the arguments that are its flags."""
    name = arguments[0].replace("-", "_") if arguments else ""
    if name not in RECIPES:
        from kcode.compare import REPORT
        from kcode.doctor import DOCTOR

        tools = {"report": REPORT, "doctor": DOCTOR}
        if name in tools:
            return tools[name], f"kcode {name}", tools[name].help, arguments[1:]
        commands = RECIPES | {name: tool.help for name, tool in tools.items()}
        if name not in ("", "_h", "__help"):
            raise InputError(f"{arguments[0]} is not a command; use {', '.join(commands)}.")
        print(f"usage: kcode COMMAND [VERB] [flags]\n\n{_listed(commands)}")
        raise SystemExit(0)

    verbs: Mapping[str, Verb] = importlib.import_module(f"kcode.tasks.{name}.commands").VERBS
    flags, verb = list(arguments[1:]), "train"
    # The verb is the first word that is neither a flag nor a flag's value.
    fields = [field for one in verbs.values() for _, field in one.settings.leaves()]
    switches = {field.name for field in fields if field.type is bool} | {"h", "help"}
    for index, (before, word) in enumerate(zip(["", *flags], flags, strict=False)):
        previous = before.replace("-", "_").lstrip("_").removeprefix("no_")
        is_value = before.startswith("-") and "=" not in before and previous not in switches
        is_value |= before.startswith("-") and word.lower() in SWITCH_WORDS
        if not word.startswith("-") and not is_value:
            if word not in verbs:
                raise InputError(f"{word} is not a verb of {name}; use {', '.join(verbs)}.")
            verb = flags.pop(index)
            break
    others = _listed({other: verbs[other].help for other in verbs})
    notes = "Defaults in [brackets] give way to a preset's, and to a used run folder's."
    description = f"{verbs[verb].help}\n\nVerbs:\n{others}\n\n{notes}"
    return verbs[verb], f"kcode {name} {verb}", description, flags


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
