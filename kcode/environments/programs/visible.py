"""What selection and repair may run: the tests that a prompt shows, and inputs made from those."""

import dataclasses
import random
import re
from collections.abc import Iterator

from kcode.environments.programs import prompts
from kcode.environments.programs.task import ProgramTask
from kcode.execution.program import Case, Outcome, Verdict
from kcode.judging.assertions import parse

FURTHER_INPUTS = 8
_LONGEST_QUOTE = 400  # Characters.

_DOCTEST = re.compile(r"(?m)^[ \t]*>>> *(\w+\(.*)\n(?=(.*))")
_VALUE = re.compile(r"""[-\d\[({]|True|False|None|["'](?!["']{2})""")
_NUMBER = r"(?<![\w.])(?P<number>\d{1,9})(?![\w.])"
_IN_CODE = re.compile(
    rf"""(?P<quote>["'])(?P<text>(?:\\.|(?!(?P=quote)).)*+)(?P=quote)|{_NUMBER}"""
)
_IN_INPUT = re.compile(rf"(?P<quote>)(?P<text>[A-Za-z]+)|{_NUMBER}")


def visible_part(task: ProgramTask, prompt: str) -> ProgramTask:
    """The task with only the asserts, doctests and cases that a prompt has."""
    cases = {prompts.case_text(case): case for case in task.cases}
    shown = [example for example in prompts.examples(task) if example in prompt]
    asserts = [example for example in shown if example not in cases]
    asserts += _doctests(task.text) if task.language == "python" and not task.cases else ()
    own = tuple(cases[example] for example in shown if example in cases)
    return dataclasses.replace(task, tests=tuple(dict.fromkeys(asserts)), cases=own)


def complaint(task: ProgramTask, outcome: Outcome) -> str:
    """The first test of a task that a program failed, and the error."""
    tests = [*task.tests, *map(prompts.case_text, task.cases)]
    failed = (one for one in outcome.tests if one.verdict not in (None, Verdict.PASSED))
    test = next((tests[one.source_index] for one in failed), "")
    is_needless = test in outcome.detail or outcome.verdict == Verdict.SYNTAX_ERROR
    quotes = [outcome.detail] if is_needless else [test, outcome.detail]
    return "\n".join(quote[:_LONGEST_QUOTE] for quote in quotes) or outcome.verdict.value


def varied(task: ProgramTask) -> ProgramTask:
    """The task with other literals in its tests, whose expected values then mean nothing.

    A list keeps its length, and of an input only the last line changes, as others may count it.
    """
    draw, tests, cases = random.Random(0), [], []
    for index in range(FURTHER_INPUTS):
        if task.tests:
            tests.append(_varied(task.tests[index % len(task.tests)], _IN_CODE, draw))
        elif task.cases:
            *lines, last = task.cases[index % len(task.cases)].stdin.rstrip("\n").split("\n")
            cases.append(Case("\n".join([*lines, _varied(last, _IN_INPUT, draw), ""]), ""))
    own = dataclasses.replace(task, code=None)  # The reference cannot pass these.
    return dataclasses.replace(own, tests=(*dict.fromkeys(tests),), cases=(*dict.fromkeys(cases),))


def _varied(text: str, literals: re.Pattern[str], draw: random.Random) -> str:
    numbers = [int(match["number"]) for match in literals.finditer(text) if match["number"]]

    def other(match: re.Match[str]) -> str:
        if draw.random() < 0.4:
            return match[0]
        if match["number"]:  # Not much larger, which could take for ever. Repeats matter too.
            number = int(match["number"])
            near = [draw.randint(1, number + 2), number + 1, min(draw.choice(numbers), 2 * number)]
            return str(draw.choice(near))
        if len(own := match["text"]) < 2 or re.search(r"[\\{]", own):
            return match[0]
        cut = draw.randrange(1, len(own))
        changed = [own[cut:] + own[:cut], own[:cut], own[:cut] + own[:cut].swapcase(), own + own]
        return match["quote"] + draw.choice(changed) + match["quote"]

    return literals.sub(other, text)


def _doctests(text: str) -> Iterator[str]:
    r"""The examples that say what a call returns, as asserts.

    >>> list(_doctests(">>> f(1)\n[2]\n>>> f(2) == 3\n>>> f(3)\nis odd\n"))
    ['assert f(1) == [2]', 'assert f(2) == 3']
    """
    for match in _DOCTEST.finditer(text):
        call, result = match[1].strip(), match[2].strip()
        test = f"assert {call} == {result}" if _VALUE.match(result) else f"assert {call}"
        try:
            parse(test, "an example")
        except ValueError:
            continue
        if "==" in test:
            yield test
