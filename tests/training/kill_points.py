"""Runs code in another interpreter, and kills it at each change that it makes to a folder."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import traceback
from pathlib import Path

_CALL = """
import importlib, json, sys
print(json.dumps(getattr(importlib.import_module(sys.argv[1]), sys.argv[2])(*sys.argv[3:])))
"""
_CHANGES = {"os.mkdir", "os.remove", "os.rename", "os.rmdir"}


def start(function, *arguments, env=None, prefix=()):
    """Calls a function of `tests`, given as `module.name`, in a new interpreter."""
    module, name = function.rsplit(".", 1)
    command = [*prefix, sys.executable, "-c", _CALL, f"tests.{module}", name, *arguments]
    return subprocess.Popen(
        list(map(str, command)),
        cwd=Path(__file__).parents[2],
        env=os.environ | {"JAX_PLATFORMS": "cpu"} | (env or {}),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def result(process):
    """What the function given to `start` returned."""
    try:
        output, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return json.loads(output.splitlines()[-1])


def call(function, *arguments, **options):
    return result(start(function, *arguments, **options))


def contents(folder):
    """Every file under a folder, with its bytes."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def killed_at_each_change(original, action):
    """Runs `action` on copies of a folder, each killed one change later. The last runs to its end.

    It forks, so call it in an interpreter that has started no threads.
    """
    copies = []
    while True:
        survived = len(copies)
        copies.append(shutil.copytree(original, f"{original}-{survived}"))
        if (child := os.fork()) == 0:
            try:
                sys.addaudithook(_killer(copies[-1], survived))
                action(copies[-1])
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status == 0:
            return copies
        assert status == -signal.SIGKILL


def _killer(folder, survived):
    changes = itertools.count()

    def hook(event, arguments):
        inside = bool(arguments) and str(arguments[0]).startswith(folder)
        if event == "open" and inside and arguments[2] & os.O_TRUNC:
            if next(changes) == survived:  # The worst moment: emptied, and not yet written.
                with open(arguments[0], "ab") as file:
                    file.truncate(0)
                os.kill(os.getpid(), signal.SIGKILL)
        elif event in _CHANGES and inside and next(changes) == survived:
            os.kill(os.getpid(), signal.SIGKILL)

    return hook
