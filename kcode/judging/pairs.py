"""Pairs of an input and an output, as calls of a function or as cases for a script."""

import ast
import contextlib
import decimal
import reprlib
from typing import Any

from kcode.execution.program import Case
from kcode.judging.assertions import FUNCTIONS, parse
from kcode.judging.oracles import about, carried
from kcode.judging.values import source

SHAPES = "a list of asserts, one script, or a list of [input, output] pairs"
_INPUT_NAMES = ("input", "inputs", "stdin", "args", "in")
_OUTPUT_NAMES = ("output", "outputs", "expected", "expected_output", "stdout", "out")

Pair = tuple[Any, Any]


def pair(test: Any) -> Pair:
    if isinstance(test, list | tuple) and len(test) == 2:
        return test[0], test[1]
    if isinstance(test, dict):
        fields = {str(name).lower(): value for name, value in test.items()}
        inputs, outputs = _named(fields, _INPUT_NAMES), _named(fields, _OUTPUT_NAMES)
        if len(inputs) == len(outputs) == 1:
            return inputs[0], outputs[0]
    raise ValueError(
        f'the test {reprlib.repr(test)} is not [input, output] or {{"input": ..., "output": ...}}; '
        f"give {SHAPES}."
    )


def rows(tests: dict[str, Any]) -> list[Any]:
    """`{"inputs": [...], "outputs": [...]}` is a column of each. Any other object is one pair."""
    inputs, outputs = pair(tests)
    if "inputs" not in {str(name).lower() for name in tests}:
        return [tests]
    if not (isinstance(inputs, list) and isinstance(outputs, list) and len(inputs) == len(outputs)):
        raise ValueError("`inputs` and `outputs` do not match; make them lists of one length.")
    return list(zip(inputs, outputs, strict=True))


def definition(reference: str, name: str, is_method: bool) -> ast.FunctionDef | None:
    """The function under test: the named one, or that of a reference which only defines things."""
    try:
        body = parse(reference, "the reference").body
    except ValueError:
        return None  # Reported with the other references that fail.
    classes = [node for node in body if getattr(node, "name", None) == "Solution"]
    scope = [method for node in classes for method in node.body] if is_method else body
    functions = {node.name: node for node in scope if isinstance(node, ast.FunctionDef)}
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
        used
        for statement in scope
        for node in ast.walk(statement)
        if (used := getattr(node, "attr" if is_method else "id", None))
        != getattr(statement, "name", None)
    }
    outermost = [node for name, node in functions.items() if name not in helpers | {"__init__"}]
    if len(outermost) != 1:
        raise ValueError(
            f"the pairs could be for any of {', '.join(functions)}; "
            "name the function in a field `entry_point`."
        )
    return outermost[0]


def calls(
    pairs: list[Pair], function: str, definition: ast.FunctionDef | None, is_apps: bool
) -> tuple[tuple[str, ...], tuple[str, ...], str]:
    """The asserts to run, the same without their tolerance, and what the first need defined.

    APPS takes a tuple for a list, and in some tasks has a list around every output.
    """
    outputs = [output for _, output in pairs]
    is_wrapped = is_apps and all(isinstance(one, list) and len(one) == 1 for one in outputs)
    inputs = [_with_integer_keys(given) if is_apps else given for given, _ in pairs]
    run, written = [], []
    for arguments, output in zip(_arguments(inputs, function, definition), outputs, strict=True):
        start, expected = f"assert {function}({arguments}) == ", source(output)
        written.append(start + expected)
        if is_wrapped:
            expected = f"_About({source(output[0])}, {expected})"
        elif _has_decimals(output) or (is_apps and isinstance(output, list | dict)):
            expected = f"_About({expected})"
        run.append(start + expected)
    return tuple(run), tuple(written), carried(about, "About") * (run != written)


def cases(pairs: list[Pair]) -> tuple[Case, ...]:
    """Each side is text, a number, or a list of lines."""
    found = []
    for pair in pairs:
        stdin, expected = map(_text, pair)
        if stdin is None or expected is None:
            raise ValueError(
                f"the pair {reprlib.repr(list(pair))} is not the text of standard input and "
                "output; if it is a function's arguments and result, name the function in a "
                "field `entry_point`."
            )
        found.append(Case(stdin, expected))
    if not any(case.expected.strip() for case in found):
        raise ValueError(
            "no test expects output, so an empty program would pass; add one that does."
        )
    return tuple(found)


def _named(fields: dict[str, Any], names: tuple[str, ...]) -> list[Any]:
    """Arrow gives each object the fields of all the others too, as None."""
    values = [fields[name] for name in names if name in fields]
    return [value for value in values if value is not None] or values[:1]


def _text(side: Any) -> str | None:
    if isinstance(side, list) and all(isinstance(line, str) for line in side):
        return "".join(line.removesuffix("\n") + "\n" for line in side)
    if type(side) in (int, decimal.Decimal):
        return str(decimal.Decimal(side))
    return str(side) if type(side) in (str, float) else None


def _arguments(inputs: list[Any], function: str, definition: ast.FunctionDef | None) -> list[str]:
    """Whether `[1, 2]` is two arguments or one is decided once for all of a task's pairs."""
    names: list[str] = []
    fewest, most = 0, float("inf")
    if definition:
        signature = definition.args
        positional = [argument.arg for argument in signature.posonlyargs + signature.args]
        positional = positional["." in function and not definition.decorator_list :]  # Less `self`.
        names = positional + [argument.arg for argument in signature.kwonlyargs]
        fewest = len(positional) - len(signature.defaults)
        most = most if signature.vararg else len(positional)

    if all(isinstance(given, list | tuple) and fewest <= len(given) <= most for given in inputs):
        return [", ".join(map(source, given)) for given in inputs]
    if all(isinstance(given, dict) and given and set(given) <= set(names) for given in inputs):
        return [", ".join(f"{key}={source(given[key])}" for key in given) for given in inputs]
    if fewest <= 1 <= most:
        return [source(given) for given in inputs]
    raise ValueError(
        f"the inputs {reprlib.repr(inputs)} do not fit {function}({', '.join(names)}); "
        "make each a list of its arguments."
    )


def _with_integer_keys(arguments: Any) -> Any:
    """JSON made strings of a dictionary's keys, and APPS turns back those of a first argument."""
    if isinstance(arguments, list) and arguments and isinstance(arguments[0], dict):
        with contextlib.suppress(ValueError, TypeError):
            return [{int(key): value for key, value in arguments[0].items()}, *arguments[1:]]
    return arguments


def _has_decimals(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return any(map(_has_decimals, value.values() if isinstance(value, dict) else value))
    return isinstance(value, float)
