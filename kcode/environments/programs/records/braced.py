"""A record whose `language` is Java, JavaScript or C++. Nothing in it is parsed as Python."""

import dataclasses
import re
import reprlib
from typing import Any

from kcode.config.settings import flag
from kcode.data.records import Record
from kcode.environments.programs.braced import IMPORTS, is_body, signature_in
from kcode.environments.programs.records import mbxp
from kcode.environments.programs.records.fields import LANGUAGE, Fields
from kcode.environments.programs.task import ProgramTask
from kcode.execution.braced.assertions import plain_assert
from kcode.execution.languages import LANGUAGES
from kcode.judging import pairs
from kcode.judging.values import unpacked

_SHAPES = "a list of asserts, one script, or a list of [input, output] texts"
_COMMENT = re.compile(r"^[ \t]*/\*.*?\*/[ \t\r]*\n", re.MULTILINE | re.DOTALL)
# What may stand around a script's asserts and do nothing else.
_FRAMES = {
    "java": r"""(?:import\ java\.[\w.*]+;\s*)* (?:public\s+)? class\s+\w+\s*\{\s*
        public\ static\ void\ main\s*\([^()]*\)[\w\s]*\{ (.*) \}\s*\}""",
    "javascript": r"""(?:const|let|var)\ assert\ =\ require\(["'](?:node:)?assert["']\);? (.*)""",
    "cpp": r"""(?:(?:\#include\ ?<[^>]*>|\#undef\ NDEBUG|using\ namespace\ std;)\s*)*
        int\ main\s*\([^()]*\)\s*\{ (.*?) (?:return\ 0;\s*)?\}""",
}


def language_of(record: Record) -> str:
    """Its `language`, as the table names it. That column can also hold `en` or the like."""
    named = str(record.get(*LANGUAGE) or "").strip().lower()
    return next((name for name, one in LANGUAGES.items() if named in one.fences), "python")


def read(record: Record, fields: Fields, task: ProgramTask) -> ProgramTask:
    """`task` has its text, code and language, and gains its tests."""
    tests = record.require(*fields.names("tests_field"), flag=flag("tests_field"))
    setup = unpacked(next(filter(None, map(record.get, fields.names("setup_field"))), ""))
    setup = "\n".join(map(str, setup)) if isinstance(setup, list) else str(setup)
    prompt = record.get("prompt")
    if isinstance(prompt, str) and prompt.rstrip().endswith("{"):
        task = _opened(record, task, prompt.replace("\r\n", "\n"))
    return tested(dataclasses.replace(task, setup=setup), tests)


def tested(task: ProgramTask, tests: Any) -> ProgramTask:
    """The task with these tests, and with what they call. Bad ones raise `ValueError`."""
    tests = pairs.rows(found) if isinstance(found := unpacked(tests), dict) else found
    tests = [tests] if isinstance(tests, str) else tests
    if not isinstance(tests, list):
        raise ValueError(f"the tests are {reprlib.repr(tests)}; give {_SHAPES}.")
    if not (tests := [test for test in tests if not isinstance(test, str) or test.strip()]):
        raise ValueError(f"there are no tests, so any program would pass; give {_SHAPES}.")
    if not all(isinstance(test, str) for test in tests):
        if task.entry_point:
            raise ValueError(f"pairs of arguments and results are for Python only; give {_SHAPES}.")
        cases = pairs.cases([pairs.pair(test) for test in tests])
        return dataclasses.replace(task, cases=cases, is_generated=True)

    language, prelude = task.language, task.prelude
    if published := mbxp.asserts(tests[0], language):
        tests, prelude = (
            [*published, *tests[1:]],
            prelude + mbxp.LODASH * (language == "javascript"),
        )
    tests = [one for test in tests for one in _separate(test, task)]
    plain = [plain_assert(test, language, task.setup) for test in tests]
    callees = [one.callee.removeprefix("new ") for one in plain if one]
    called = list(dict.fromkeys(re.findall(r"[\w$]+", " ".join(callees))))
    entry_point = task.entry_point or (called[-1] if len(set(callees)) == 1 else "")
    return dataclasses.replace(
        task,
        tests=tuple(tests),
        prelude=prelude,
        entry_point=entry_point,
        names=tuple(dict.fromkeys(filter(None, [*called, entry_point]))),
        starter=task.starter or signature_in(task.code or "", entry_point),
        is_generated=bool(published) and all(plain),
    )


def _opened(record: Record, task: ProgramTask, prompt: str) -> ProgramTask:
    """A prompt that begins the program, as MBXP's does, is taken apart.

    Its comment shows every test with its answer, so the task's text is its `description`.
    """
    starter = _COMMENT.sub("", IMPORTS.sub("", prompt)).strip()
    text, code = task.text, task.code
    if text.replace("\r\n", "\n") == prompt and record.has("description"):
        text = record.text("description")
    if code and is_body(code):
        body = mbxp.mended(code, starter) if task.language == "javascript" else code
        code = f"{starter}\n{body}"
    prelude = "".join(IMPORTS.findall(prompt))
    return dataclasses.replace(
        task, text=text, code=code, starter=starter, opening=f"{starter}\n", prelude=prelude
    )


def _separate(test: str, task: ProgramTask) -> list[str]:
    """A script that is only a list of plain asserts, in a `main` or not, is that many tests."""
    framed = re.fullmatch(_FRAMES[task.language], test.strip(), re.VERBOSE | re.DOTALL)
    lines = [line.strip() for line in (framed[1] if framed else test).splitlines()]
    lines = [line for line in lines if line and not line.startswith("//")]
    are_plain = all(plain_assert(line, task.language, task.setup) for line in lines)
    return lines if lines and are_plain else [test]
