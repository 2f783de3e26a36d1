"""A task's tests, from the shapes that people store them in to what the sandbox runs.

Nothing is run here. Bad tests raise `ValueError`, to which the caller adds the file and line.
"""

import ast
import json
import re
import reprlib
from typing import Any

from kcode.execution.program import Case, Program
from kcode.judging.assertions import FUNCTIONS, parse, runnable

_INPUT_NAMES = ("input", "inputs", "stdin", "args", "in")
_OUTPUT_NAMES = ("output", "outputs", "expected", "expected_output", "stdout", "out")
_SHAPES = "a list of asserts, one script, or a list of [input, output] pairs"
_STRING = r"'(?:[^'\\\n]|\\.)*+'|" + r'"(?:[^"\\\n]|\\.)*+"'


def read_tests(tests: Any, setup: Any = "", reference: str = "", function: Any = None) -> Program:
    """The reference under its tests. `function` names the one that pairs are arguments of.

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
        tests = _rows(tests)
    if function and not (isinstance(function, str) and function.isidentifier()):
        raise ValueError(f"the entry point is {reprlib.repr(function)}; give a function's name.")
    tests = [tests] if isinstance(tests, str) else tests
    if not isinstance(tests, list):
        raise ValueError(f"the tests are {reprlib.repr(tests)}; give {_SHAPES}.")
    tests = [test for test in tests if not isinstance(test, str) or test.strip()]
    if not tests:
        raise ValueError(f"there are no tests, so any program would pass; give {_SHAPES}.")
    if all(isinstance(test, str) for test in tests):
        return Program(reference, setup, tests=runnable(tests, setup, function))

    parse(setup, "the setup")
    pairs = [_pair(test) for test in tests]
    definition = _definition(reference, function)
    if function := function or (definition and definition.name):
        return Program(reference, setup, tests=_asserts(pairs, function, definition))
    return Program(reference, setup, cases=_cases(pairs))


def unpacked(value: Any) -> Any:
    """A table's cell holds a list or an object as text, as JSON, NumPy or Python spells it."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        for load in (json.loads, _python_value):
            try:
                return load(value.strip())
            except (ValueError, TypeError, RecursionError):
                continue  # A script may open with a bracket too, and is checked as one.
    return value


def _python_value(text: str) -> Any:
    # NumPy writes a list of strings without commas, and Python would join those into one.
    if re.fullmatch(rf"\[\s*+(?:(?:{_STRING})\s*+)++\]", text):
        text = f"[{', '.join(re.findall(_STRING, text))}]"
    return ast.literal_eval(parse(text, "the list", mode="eval"))


def _source(value: Any) -> str:
    """As `repr`, which spells infinity as a name that no program has."""
    return re.sub(rf"({_STRING})|\binf\b", lambda match: match[1] or "float('inf')", repr(value))


def _pair(test: Any) -> tuple[Any, Any]:
    if isinstance(test, list | tuple) and len(test) == 2:
        return test[0], test[1]
    if isinstance(test, dict):
        fields = {str(name).lower(): value for name, value in test.items()}
        inputs = [fields[name] for name in _INPUT_NAMES if name in fields]
        outputs = [fields[name] for name in _OUTPUT_NAMES if name in fields]
        if len(inputs) == len(outputs) == 1:
            return inputs[0], outputs[0]
    raise ValueError(
        f'the test {reprlib.repr(test)} is not [input, output] or {{"input": ..., "output": ...}}; '
        f"give {_SHAPES}."
    )


def _rows(tests: dict[str, Any]) -> list[Any]:
    """`{"inputs": [...], "outputs": [...]}` is a column of each. Any other object is one pair."""
    inputs, outputs = _pair(tests)
    if "inputs" not in {str(name).lower() for name in tests}:
        return [tests]
    if not (isinstance(inputs, list) and isinstance(outputs, list) and len(inputs) == len(outputs)):
        raise ValueError("`inputs` and `outputs` do not match; make them lists of one length.")
    return list(zip(inputs, outputs, strict=True))


def _definition(reference: str, name: str | None) -> ast.FunctionDef | None:
    """The function under test: the named one, or that of a reference which only defines things."""
    try:
        body = parse(reference, "the reference").body
    except ValueError:
        return None  # Reported with the other references that fail.
    functions = {node.name: node for node in body if isinstance(node, ast.FunctionDef)}
    if name:
        return functions.get(name)
    quiet = (*FUNCTIONS, ast.ClassDef, ast.Import, ast.ImportFrom, ast.Assign, ast.AnnAssign)
    is_library = all(
        isinstance(node, quiet) or isinstance(getattr(node, "value", None), ast.Constant)
        for node in body
    )
    if not functions or not is_library:
        return None
    helpers = {
        node.id
        for statement in body
        for node in ast.walk(statement)
        if isinstance(node, ast.Name) and node.id != getattr(statement, "name", None)
    }
    outermost = [function for function in functions.values() if function.name not in helpers]
    if len(outermost) != 1:
        raise ValueError(
            f"the pairs could be for any of {', '.join(functions)}; "
            "name the function in a field `entry_point`."
        )
    return outermost[0]


def _asserts(
    pairs: list[tuple[Any, Any]], function: str, definition: ast.FunctionDef | None
) -> tuple[str, ...]:
    """Whether `[1, 2]` is two arguments or one is decided once for all of a task's pairs."""
    inputs = [given for given, _ in pairs]
    names: list[str] = []
    fewest, most = 0, float("inf")
    if definition:
        signature = definition.args
        positional = [argument.arg for argument in signature.posonlyargs + signature.args]
        names = positional + [argument.arg for argument in signature.kwonlyargs]
        fewest = len(positional) - len(signature.defaults)
        most = most if signature.vararg else len(positional)

    if all(isinstance(given, list | tuple) and fewest <= len(given) <= most for given in inputs):
        calls = [", ".join(map(_source, given)) for given in inputs]
    elif all(isinstance(given, dict) and given and set(given) <= set(names) for given in inputs):
        calls = [", ".join(f"{key}={_source(given[key])}" for key in given) for given in inputs]
    elif fewest <= 1 <= most:
        calls = [_source(given) for given in inputs]
    else:
        raise ValueError(
            f"the inputs {reprlib.repr(inputs)} do not fit {function}({', '.join(names)}); "
            "make each a list of its arguments."
        )
    return tuple(
        f"assert {function}({call}) == {_source(expected)}"
        for call, (_, expected) in zip(calls, pairs, strict=True)
    )


def _cases(pairs: list[tuple[Any, Any]]) -> tuple[Case, ...]:
    for pair in pairs:
        if any(type(side) not in (str, int, float) for side in pair):
            raise ValueError(
                f"the pair {reprlib.repr(list(pair))} is not the text of standard input and "
                "output; if it is a function's arguments and result, name the function in a "
                "field `entry_point`."
            )
    cases = tuple(Case(str(stdin), str(expected)) for stdin, expected in pairs)
    if not any(case.expected.strip() for case in cases):
        raise ValueError(
            "no test expects output, so an empty program would pass; add one that does."
        )
    return cases
