"""Makes tasks of a repository's functions, and keeps those whose tests fail a blank."""

import ast
import collections
import dataclasses
import hashlib
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from kcode.data.keys import masked
from kcode.data.scope import Scope
from kcode.data.source_folders import Skipped, read_source_file
from kcode.data.splits import draw_splits
from kcode.environments.repository import vetting
from kcode.environments.repository.copies import functions_in, shape_of
from kcode.environments.repository.source import Definition, SourceFile, body_of
from kcode.environments.repository.survey import QUICK_SECONDS, Survey
from kcode.environments.repository.task import RepositoryTask
from kcode.execution.program import Outcome, Repository, Verdict
from kcode.execution.sandbox import Sandbox

LEAST_TESTS, MOST_TESTS = 3, 50  # Of those that reach a function. Slow ones only make up the first.

_OF_TESTS = re.compile(r"(.*/)?(tests?/.*|(conftest|tests?|test_[^/]*|[^/]*_tests?)\.py)")


def candidates(
    repository: Repository, files: Sequence[str], survey: Survey, all_tests: bool, skipped: Skipped
) -> Iterator[RepositoryTask]:
    """A task for each function of the project itself that a passing test reaches."""
    tests = list(survey.passing)
    shown = masked("\n".join(tests))[0].split("\n")
    tests = [test for test, line in zip(tests, shown, strict=True) if test == line]
    reaching = collections.defaultdict[str, dict[int, list[str]]](dict)  # By file and line.
    for test in tests:
        for path, line, name in survey.passing[test].reached:
            if name != "<module>":
                reaching[path].setdefault(line, []).append(test)
    root, order = Path(repository.root), {test: place for place, test in enumerate(tests)}
    scope, named = Scope(root), {test.partition("[")[0] for test in survey.passing}
    for path in (path for path in files if path.endswith(".py") and not _OF_TESTS.fullmatch(path)):
        is_own = (root / path).is_file() and not (root / path).is_symlink()
        if (
            not is_own
            or scope.full_refusal(root / path)
            or not (file := _read(root, path, skipped))
        ):
            continue
        if any(f"{path}::{name.replace('.', '::')}" in named for name in file.definitions):
            continue  # It holds tests, whatever it is called.
        for one in file.definitions.values():
            task, lines = RepositoryTask.of(repository, path, file, one.name), reaching[path]
            own = {test for line in range(one.first, one.last + 1) for test in lines.get(line, ())}
            if not own and (path, one.first, one.node.name) in survey.early:
                own = set(itertools.chain(*lines.values()))  # They may use what it has made.
            if _is_empty(one):
                skipped.add("with no body to write", task.id)
            elif "\n".join([*file.shown_lines[one.first - 1 : one.last], ""]) != one.code:
                skipped.add("with a key in them", task.id)
            elif not own:
                skipped.add("that no passing test reaches", task.id)
            else:
                chosen = tuple(sorted(own, key=order.__getitem__))
                chosen = chosen if all_tests else _affordable(chosen, survey)
                yield dataclasses.replace(task, tests=chosen)


def sound(
    tasks: Sequence[RepositoryTask],
    sandbox: Sandbox,
    limit: int | None,
    seed: int,
    skipped: Skipped,
) -> list[RepositoryTask]:
    """Up to `limit` tasks whose body passes and whose blanks fail, in a seeded order of trying."""
    waiting = sorted(tasks, key=lambda task: hashlib.sha256(f"{seed} {task.id}".encode()).digest())
    kept: dict[str, RepositoryTask] = {}
    while waiting and (count := (limit or len(tasks)) - len(kept)):
        some, waiting = waiting[:count], waiting[count:]
        kept |= {task.id: task for task in _checked(some, sandbox, skipped)}
    return [kept[task.id] for task in tasks if task.id in kept]


def split(
    tasks: Sequence[RepositoryTask], test: float, validation: float, seed: int
) -> tuple[list[RepositoryTask], dict[str, str]]:
    """The tasks with what each may not show, and their splits by id.

    Those that have a function in common, as copies do, are drawn as one, under the first's id.
    """
    shapes = {task.id: shape_of(task.definition.code) for task in tasks}
    groups = {shape: key for key, shape in sorted(shapes.items(), reverse=True)}
    for task in tasks:
        inner = {groups.get(one.shape) for one in functions_in(task.definition.code)} - {None}
        if len(inner) > 1:
            first = min(map(str, inner))
            groups = {shape: first if key in inner else key for shape, key in groups.items()}
    drawn = draw_splits({key: key for key in groups.values()}, test, validation, seed)
    splits = {task.id: drawn[groups[shapes[task.id]]] for task in tasks}
    held_out = {shape for key, shape in shapes.items() if splits[key] != "train"}
    names = {
        file: tuple(
            name for name, one in file.definitions.items() if shape_of(one.code) in held_out
        )
        for file in {task.file for task in tasks}
    }
    return [
        dataclasses.replace(task, held_out=names[task.file] if splits[task.id] == "train" else ())
        for task in tasks
    ], splits


def _checked(
    tasks: Sequence[RepositoryTask], sandbox: Sandbox, skipped: Skipped
) -> Iterator[RepositoryTask]:
    def bodies(some: Sequence[RepositoryTask]) -> dict[RepositoryTask, Outcome]:
        programs = [task.program(task.definition.code) for task in some]
        going = [dataclasses.replace(program, keep_going=True) for program in programs]
        return dict(zip(some, vetting.run(going, sandbox, "running bodies"), strict=True))

    real = bodies(tasks)
    # A test may need an earlier one that is not the task's.
    fewer = [_with_passing(task, real[task]) for task in tasks if not _passed(real[task])]
    real |= bodies([task for task in fewer if task.tests])
    passing = {task.id: task for task, outcome in real.items() if _passed(outcome)}
    blanks = vetting.blanks(
        {task: real[task] for task in passing.values()}, sandbox, "running blanks"
    )
    for key in (task.id for task in tasks):
        if not (task := passing.get(key)):
            skipped.add("whose tests fail by themselves", key)
        elif any(one.verdict in (Verdict.PASSED, Verdict.SYNTAX_ERROR) for one in blanks[task]):
            skipped.add("whose tests pass a blank", key)
        else:
            failed = [one.name for one in blanks[task][0].tests if one.verdict != Verdict.PASSED]
            yield dataclasses.replace(task, visible=tuple(failed[:1] if task.tests[1:] else ()))


def _passed(outcome: Outcome) -> bool:
    return outcome.verdict == Verdict.PASSED


def _with_passing(task: RepositoryTask, outcome: Outcome) -> RepositoryTask:
    tests = tuple(one.name for one in outcome.tests if one.verdict == Verdict.PASSED)
    return dataclasses.replace(task, tests=tests)


def _affordable(tests: Sequence[str], survey: Survey) -> tuple[str, ...]:
    """Those that reach the fewest other functions go first, and each one's cases take turns."""
    cases = collections.defaultdict(list)
    for test in sorted(tests, key=lambda test: len(survey.passing[test].reached)):
        cases[test.partition("[")[0]].append(test)
    turns = [test for turn in itertools.zip_longest(*cases.values()) for test in turn if test]
    quick = [test for test in turns if survey.passing[test].seconds < QUICK_SECONDS]
    kept = {*quick[:MOST_TESTS], *list(dict.fromkeys(quick + turns))[:LEAST_TESTS]}
    return tuple(test for test in tests if test in kept)


def _is_empty(definition: Definition) -> bool:
    """`pass`, `...` or `raise NotImplementedError`, as in an abstract method."""
    body = "\n".join(map(ast.unparse, body_of(definition.node)[:2]))
    return bool(re.fullmatch(r"|pass|\.\.\.|return( None)?|raise NotImplementedError.*", body))


def _read(root: Path, path: str, skipped: Skipped) -> SourceFile | None:
    if read_source_file(root / path, own := Skipped()) is None:
        skipped.add(f"files that are {next(iter(own.counts))}", path)
        return None
    try:
        return SourceFile((root / path).read_text("utf-8-sig"))
    except ValueError:
        skipped.add("files that kcode's own Python cannot parse", path)
        return None
