"""Checks that tasks still tell right from wrong, in their repositories as those are now."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from kcode.console import progress_bar
from kcode.environments.programs.vetting import Vetted, nothing_usable, warn_of
from kcode.environments.repository.files import digest_of, suite_of, view_files
from kcode.environments.repository.task import RepositoryTask
from kcode.environments.repository.task_file import trust_mark
from kcode.errors import InputError
from kcode.execution.allowances import FACTOR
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

    outcomes = run([task.program(task.definition.code) for task in tasks], sandbox, label)
    changed = {
        task: outcome
        for task, outcome in zip(tasks, outcomes, strict=True)
        if task.digest != digest(task.repository) and outcome.verdict == Verdict.PASSED
    }
    for root in dict.fromkeys(task.repository.root for task in changed):
        logger.info("%s has changed since its tasks were made, so blanks are run again.", root)
    weak = {
        task
        for task, own in blanks(changed, sandbox, label).items()
        if any(outcome.verdict == Verdict.PASSED for outcome in own)
    }
    return [
        f"the real body fails ({outcome.detail}). Give --python the environment in which the tests "
        "pass, or run `kcode tasks` again."
        if outcome.verdict != Verdict.PASSED
        else "a blank body now passes; run `kcode tasks` again." * (task in weak)
        for task, outcome in zip(tasks, outcomes, strict=True)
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
    with _progress(label, len(programs)) as advance:
        return sandbox.run(programs, lambda index, outcome: advance())


def blanks(
    references: Mapping[RepositoryTask, Outcome], sandbox: Sandbox, label: str
) -> dict[RepositoryTask, list[Outcome]]:
    """The outcomes of each task's blanks. Many loop for ever, so they get little more time."""
    found, usual = dict[RepositoryTask, list[Outcome]](), sandbox.settings.limits
    with _progress(label, 2 * len(references)) as advance:
        for repository in {task.repository for task in references}:
            tasks = [task for task in references if task.repository == repository]
            programs = [
                dataclasses.replace(task.program(blank), limits=usual._replace(seconds=seconds))
                for task in tasks
                for seconds in [1 + FACTOR * references[task].needed]
                for blank in task.blanks
            ]
            ran = iter(suite_of(sandbox, repository).run(programs, lambda *_: advance()))
            found |= {task: [next(ran) for _ in task.blanks] for task in tasks}
    return found


def _progress(label: str, total: int) -> contextlib.AbstractContextManager[Callable[[], None]]:
    return progress_bar(label, total) if label else contextlib.nullcontext(lambda: None)
