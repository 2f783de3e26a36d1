"""A task's tests, from the shapes that people store them in to what the sandbox runs.

Nothing is run here. Bad tests raise `ValueError`, to which the caller adds the file and line.
"""

import ast
import re
import reprlib
from typing import Any, NamedTuple

from kcode.execution.program import Case
from kcode.judging import pairs
from kcode.judging.assertions import never_called, outline
from kcode.judging.values import unpacked

_METHOD = "Solution()."


class Tests(NamedTuple):
    """The fields of a `ProgramTask` that these decide."""

    setup: str
    entry_point: str
    tests: tuple[str, ...] = ()
    cases: tuple[Case, ...] = ()
    written: tuple[str, ...] = ()
    harness: str = ""
    is_generated: bool = False


def read_tests(
    tests: Any, setup: Any = "", reference: str = "", function: Any = None, is_apps: bool = False
) -> Tests:
    """`function` names the one under test, and `is_apps` reads pairs as `pairs.calls` says.

    >>> read_tests([[[1, 2], 3]], reference="def add(a, b): return a + b").tests
    ('assert add(1, 2) == 3',)
    """
    tests, setup = unpacked(tests), unpacked(setup)
    if isinstance(setup, list) and all(isinstance(line, str) for line in setup):
        setup = "\n".join(setup)
    if not isinstance(setup, str):
        raise ValueError(f"the setup is {reprlib.repr(setup)}; make it a string of Python.")
    if isinstance(tests, dict):
        function = function or tests.get("fn_name")
        tests = pairs.rows(tests)
    name = str(function or "").strip().removeprefix(_METHOD)
    if function and not (isinstance(function, str) and name.isidentifier()):
        raise ValueError(f"the entry point is {reprlib.repr(function)}; give a function's name.")
    tests = [tests] if isinstance(tests, str) else tests
    if not isinstance(tests, list):
        raise ValueError(f"the tests are {reprlib.repr(tests)}; give {pairs.SHAPES}.")
    tests = [test for test in tests if not isinstance(test, str) or test.strip()]
    if not tests:
        raise ValueError(f"there are no tests, so any program would pass; give {pairs.SHAPES}.")
    is_method = _METHOD in str(function) or _is_method(name, reference)
    if all(isinstance(test, str) for test in tests):
        return _scripts(tests, setup, name, name and _METHOD * is_method + name)

    outline(setup, "the setup")
    given = [pairs.pair(test) for test in tests]
    definition = None if is_apps and not name else pairs.definition(reference, name, is_method)
    if not (name := name or (definition.name if definition else "")):
        return Tests(setup, "", cases=pairs.cases(given), is_generated=True)
    run, written, harness = pairs.calls(given, _METHOD * is_method + name, definition, is_apps)
    if is_apps and not (definition or is_method):  # Nothing says which of the two is asked for.
        harness += f"try:\n    {name}\nexcept NameError:\n    {name} = {_METHOD}{name}\n"
    return Tests(setup, name, run, (), written * (written != run), harness, is_generated=True)


def _is_method(name: str, reference: str) -> bool:
    """Whether the reference is a class `Solution`, with no function of that name, or any."""
    has_class = re.search(r"(?m)^class Solution\b", reference)
    return bool(has_class) and not re.search(rf"(?m)^def {name}\b", reference)


def _scripts(tests: list[str], setup: str, name: str, function: str) -> Tests:
    """The sandbox runs what pytest would. Any other test function gets its call here."""
    tests = [test if "\n" in test.strip() else test.lstrip() for test in tests]
    calls = [call for node in never_called(tests, setup) if (call := _call(node, function))]
    ending = "".join(f"\n{call}" for call in calls if not call.startswith("test"))
    run = (*tests[:-1], tests[-1] + ending)
    return Tests(setup, name, run, written=(*tests, *calls) if calls else ())


def _call(node: ast.FunctionDef, function: str) -> str | None:
    needed = len(node.args.posonlyargs + node.args.args) - len(node.args.defaults)
    if needed == 0:
        return f"{node.name}()"
    if node.name != "check" or needed > 1:
        return None
    if not function:
        raise ValueError(
            "the tests define `check` and never run it; add a call, or name the function to check "
            "in a field `entry_point`."
        )
    return f"check({function})"
