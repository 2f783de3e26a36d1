"""Checks that tasks still tell right from wrong, in their repositories as those are now."""

import functools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from kcode.console import progress_bar
from kcode.environments.programs.vetting import Vetted, nothing_usable, warn_of
from kcode.environments.repository.files import digest_of, suite_of, view_files
from kcode.environments.repository.task import RepositoryTask
from kcode.environments.repository.task_file import trust_mark
from kcode.errors import InputError
from kcode.execution.program import Outcome, Program, Repository, Verdict
from kcode.execution.sandbox import Sandbox

logger = logging.getLogger(__name__)


def vet(
    tasks: Sequence[RepositoryTask], sandbox: Sandbox, unread: Mapping[str, str] | None = None
) -> Vetted:
    """Runs each reference, and each blank if the repository has changed. Warns of what fails.

    `Vetted.kept(tasks)` gives those to use. `unread` has the rows of their file that gave no task.
    """
    tasks = list(dict.fromkeys(tasks))
    found = zip(tasks, faults(tasks, sandbox), strict=True)
    left_out = {task.id: f"{task.place}: {fault}" for task, fault in found if fault}
    if tasks and len(left_out) == len(tasks):
        raise nothing_usable(list(left_out.values()))
    warn_of(left_out, len(tasks))
    usable = {task.id: task for task in tasks if task.id not in left_out}
    return Vetted(usable, {**(unread or {}), **left_out})


def faults(tasks: Sequence[RepositoryTask], sandbox: Sandbox, label: str = "checking") -> list[str]:
    """Why each cannot be used, or nothing."""

    @functools.cache
    def digest(repository: Repository) -> str:
        return digest_of(root := Path(repository.root), view_files(root))

    references = run([task.program(str(task.code)) for task in tasks], sandbox, label)
    changed = [task for task in tasks if task.digest != digest(task.repository)]
    for root in dict.fromkeys(task.repository.root for task in changed):
        logger.info(
            "%s has changed since its tasks were made, so their blanks are run again.", root
        )
    blanks = [(task, task.program(blank)) for task in changed for blank in task.blanks]
    outcomes = zip(blanks, run([one for _, one in blanks], sandbox, label), strict=True)
    weak = {task for (task, _), outcome in outcomes if outcome.verdict == Verdict.PASSED}
    return [
        f"the real body fails ({outcome.detail}). Give --python the environment in which the tests "
        "pass, or run `kcode tasks` again."
        if outcome.verdict != Verdict.PASSED
        else "a blank body now passes; run `kcode tasks` again." * (task in weak)
        for task, outcome in zip(tasks, references, strict=True)
    ]


def run(programs: Sequence[Program], sandbox: Sandbox, label: str) -> list[Outcome]:
    """`Sandbox.run` with their repositories opened, and with a progress bar if given a `label`."""
    for repository in {program.site.repository for program in programs if program.site}:
        python = None if sandbox.settings.python else repository.python
        if python and not (trust_mark(python).exists() and Path(python).exists()):
            raise InputError(
                f"The tasks of {repository.root} were made with {python}, which is gone or which "
                "you have not given to `kcode tasks` here. Give --python an environment for them."
            )
        suite_of(sandbox, repository)
    if not label:
        return sandbox.run(programs)
    with progress_bar(label, len(programs)) as advance:
        return sandbox.run(programs, lambda index, outcome: advance())
