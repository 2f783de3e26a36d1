"""The real command in processes of its own, and the run that broken ones must equal."""

import os
import subprocess
import sys

import pytest

from tests import toys
from tests.processes import ROOT, command
from tests.tasks.mbpp.test_commands import task_rows, write_rows
from tests.tasks.mbpp.test_survival import STEPS, finish


@pytest.fixture(scope="session")
def launch(tmp_path_factory):
    inputs, processes = tmp_path_factory.mktemp("inputs"), []
    toys.toy_model("small").save(inputs / "base")
    common = [
        f"--model={inputs / 'base'}",
        f"--data={write_rows(inputs / 'tasks.jsonl', task_rows())}",
        *f"--text-field=ask --max-steps={STEPS} --eval-steps=30 --save-steps=10".split(),
        *["--max-new-tokens=4", "--batch-size=3", "--lora-rank=8", "--device=cpu", "--json"],
    ]

    def start(folder, *flags, env=None, prelude="", fresh=False):
        """`fresh` starts an interpreter, whose libraries read `env` as they are imported."""
        words = "mbpp", *common, f"--output-dir={folder}", *flags
        if fresh:
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            line = [sys.executable, "-m", "kcode", *words]
            processes.append(subprocess.Popen(line, cwd=ROOT, env=os.environ | env, **pipes))
        else:
            processes.append(command(*words, prelude=prelude, env=env, cwd=ROOT))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()


@pytest.fixture(scope="session")
def unbroken(launch, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    finish(launch(folder))
    return folder
