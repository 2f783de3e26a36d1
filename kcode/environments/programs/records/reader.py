"""A record, in any form that a task file may have, as a task."""

import dataclasses
import re
from typing import Any

from kcode.config.settings import flag
from kcode.data.records import Record
from kcode.environments.programs.records import (
    apps,
    braced,
    evalplus,
    humaneval,
    leetcode,
    messages,
)
from kcode.environments.programs.records.fields import ENTRY_POINT, LANGUAGE, PRELUDE, USUAL, Fields
from kcode.environments.programs.task import ProgramTask
from kcode.errors import InputError
from kcode.execution.languages import LANGUAGES
from kcode.judging.assertions import example_asserts, sole_built_in
from kcode.judging.extraction import extract_code
from kcode.judging.task_tests import read_tests
from kcode.judging.values import unpacked

_DEFINED = re.compile(r"(?m)^(?:(?:def|class|async def) +(\w+)|(\w+) *= *lambda\b)")
_IMPORTED = re.compile(r"from solution import +(\([^)]*|.*)")


def read_task(record: Record, fields: Fields = USUAL, needs_text: bool = True) -> ProgramTask:
    """Nothing is run. The id is empty if the record has none, and a bad record is an `InputError`.

    >>> read_task(Record({"tests": "assert f(1) == 2"}, "task 1"), needs_text=False).tests
    ('assert f(1) == 2',)
    """
    if is_leetcode := leetcode.fits(record):
        fields = leetcode.fields_of(record, fields)
    try:
        task = _untested(record, fields, needs_text)
        if task.language != "python":
            return braced.read(record, fields, task)
        if evalplus.has_inputs(record) and not fields.chosen.get("tests_field"):
            task = evalplus.read_inputs(record, task)
        else:
            task = _tested(record, fields, task)
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise record.error(f"{error}{_other_language(record)}") from None
    names, own = _names(task), leetcode.helpers(record) if is_leetcode else ""
    tests = "".join(task.tests)
    harness = own + humaneval.helpers(task.opening, task.entry_point, tests) + task.harness
    prelude = apps.PRELUDE * (apps.fits(record) or "Solution" in names) + own
    prelude += given_prelude(record)
    return dataclasses.replace(task, names=names, prelude=prelude, harness=harness)


def given_prelude(record: Record) -> str:
    """The code that the record has run before each Python program, such as a library."""
    return record.text(PRELUDE) if record.has(PRELUDE) else ""


def _other_language(record: Record) -> str:
    """A likely cause of an error, for a record whose language is unknown."""
    named = str(record.get(*LANGUAGE) or "python").strip()
    if any(named.lower() in language.fences for language in LANGUAGES.values()):
        return ""
    return f" It was read as Python, since {named[:40]!r} is none of {', '.join(LANGUAGES)}."


def _untested(record: Record, fields: Fields, needs_text: bool) -> ProgramTask:
    """All but the tests."""
    text, reply, names = "", "", fields.names("text_field")
    if chat := messages.conversation(record.get(*names)):
        text, reply = chat
    elif needs_text or isinstance(record.get(*names), str):
        text = record.text(*names, flag=flag("text_field"))
    if needs_text and not text.strip():
        raise record.error("the task's text is empty; describe the task, or remove it.")

    language, has_code = braced.language_of(record), re.search(r"```|(?m:^(?:def|class) )", reply)
    code = str(extract_code(reply, language=language)) if has_code else ""
    if name := record.find(*fields.names("code_field")):
        is_list = name.lower() == "solutions"
        code = (
            apps.first_solution(record, name) if is_list else record.text(name, flag="--code-field")
        )
    entry_point = str(record.get(*ENTRY_POINT) or "").strip()
    opening = humaneval.opening(record, entry_point, code) if language == "python" else ""
    return ProgramTask(
        record.key(*names) if record.has(*(names := fields.names("id_field"))) else "",
        text,
        opening + code if code.strip() else None,
        where=record.where,
        entry_point=entry_point,
        language=language,
        opening=opening,
        starter=record.text("starter_code").rstrip() if record.has("starter_code") else "",
    )


def _tested(record: Record, fields: Fields, task: ProgramTask) -> ProgramTask:
    names = fields.names("tests_field")
    tests = record.require(*names, flag=flag("tests_field"))
    examples: tuple[str, ...] | None = None
    is_apps = apps.fits(record) and record.find(*names) == record.find("input_output")
    if task.opening or leetcode.fits(record) or (is_apps and apps.hides_tests(record)):
        examples = ()
    # MBPP+ lists a few tests to show, and has them all in a script.
    script = record.get("test") if names[1:] and record.find(*names) != record.find("test") else ""
    if isinstance(script, str) and "assert" in script and (shown := _scripts(tests)):
        examples = tuple(example for test in shown for example in example_asserts(test))
        tests = script if evalplus.is_script(script) else [*shown, script]
    found = read_tests(
        evalplus.mended(tests) if evalplus.is_script(tests) else tests,
        # A table that serves both editions of MBPP has both columns, one of them empty.
        setup=next(filter(None, map(record.get, fields.names("setup_field"))), ""),
        reference=task.code or (task.starter and f"{task.starter} ..."),
        function=record.get(*ENTRY_POINT),
        is_apps=is_apps,
    )
    return dataclasses.replace(task, **found._asdict(), examples=examples)


def _scripts(tests: Any) -> list[str] | None:
    """Tests that are written in Python, as a list. None for any others."""
    tests = [found] if isinstance(found := unpacked(tests), str) else found
    return tests if isinstance(tests, list) and all(isinstance(t, str) for t in tests) else None


def _names(task: ProgramTask) -> tuple[str, ...]:
    """What the tests use of what the task says that a program defines."""
    tests = "\n".join((task.setup, *task.tests))
    names = ["".join(found) for found in _DEFINED.findall(f"{task.code or ''}\n{task.starter}")]
    names = [name for name in names if name in tests and re.search(rf"\b{name}\b", tests)]
    for imported in _IMPORTED.findall(tests):
        names += re.findall(r"(?:^|[(,])\s*(\w+)", re.sub("#.*", "", imported))
    names += ["Solution"] * ("Solution()" in tests) or [task.entry_point] * bool(task.entry_point)
    if not (names or task.code) and (name := sole_built_in(task.tests)):
        names = [name]
    return tuple(dict.fromkeys(names))
