"""Finds the copies of a function, whatever their layout, comments, annotations and own names."""

import ast
import functools
import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from kcode.environments.episode import Task
from kcode.environments.repository.source import (
    FunctionNode,
    body_of,
    end_of_body,
    margin_of,
    statements_of,
    without_trailer,
)

_DEF = re.compile(r"(?m)^\ufeff?([ \t]*+)(?:async[ \t]+)?def[ \t]+\w+[ \t]*[(\[]")
_DECORATOR_LINES = 30
_MOST_CHARACTERS = 100_000  # Of a function.
_IGNORED = ("annotation", "returns", "type_comment", "type_params", "ctx", "kind", "simple")


class Copy(NamedTuple):
    """A function in a text, as `lines[start:end]` with its decorators."""

    start: int
    end: int
    shape: str


def without_tasks(text: str, tasks: Iterable[Task]) -> str:
    r"""`text` without these tasks' functions and their copies, also if reformatted or renamed.

    The text need not parse: it may be a part of a file, or a page with code in it. A function goes
    whole, with its decorators, and leaves `pass` if its block would be empty.

    >>> task = Task("", "", "def mean(xs):\n    return sum(xs) / len(xs)\n")
    >>> without_tasks("A = 1\ndef avg(v: list):  # Mine.\n  return (sum(v)/len(v))\n", [task])
    'A = 1\n'
    """
    shapes = {shape_of(task.code) for task in tasks if task.code}
    found = [one for one in functions_in(text) if one.shape in shapes] if shapes else []
    lines, kept, done = text.split("\n"), list[str](), 0
    for start, end, _ in found:
        if start < done:
            continue
        kept += lines[done:start]
        done, margin = end, margin_of(lines[start])
        before = next(filter(_is_code, reversed(kept)), "")
        after = next(filter(_is_code, lines[end:]), "")
        if len(margin_of(before)) < len(margin) > len(margin_of(after)) and before:
            kept.append(f"{margin}pass" + "\r" * lines[start].endswith("\r"))
    return "\n".join(kept + lines[done:])


@functools.lru_cache(2**14)
def shape_of(code: str) -> str:
    """A digest that a function shares with its copies. Empty if `code` does not begin with one."""
    node = next(iter(statements_of(code) or ()), None)
    if not isinstance(node, FunctionNode):
        return ""
    return hashlib.sha256(ascii([*_words(node)]).encode()).hexdigest()[:16]


def functions_in(text: str) -> Iterator[Copy]:
    """Every one that parses by itself, nested ones too, in order."""
    text = text.replace("\r\n", "\n")
    lines, line, counted = text.split("\n"), 0, 0
    for found in _DEF.finditer(text):
        line, counted = line + text.count("\n", counted, found.start()), found.start()
        rest, margin = text[found.start(1) : counted + _MOST_CHARACTERS], found[1]
        code = without_trailer(rest[: end_of_body(len(margin), rest)], len(margin))
        if shape := shape_of.__wrapped__(code):
            yield Copy(_decorated_from(lines, line, margin), line + code.count("\n") + 1, shape)


def _decorated_from(lines: list[str], line: int, margin: str) -> int:
    start = line
    for above in reversed(range(max(line - _DECORATOR_LINES, 0), line)):
        if lines[above].startswith(f"{margin}@"):
            whole = "\n".join([*lines[above:line], f"{margin}def f(): pass"])
            if len(statements_of(whole) or ()) != 1:
                break
            start = above
    return start


def _is_code(line: str) -> bool:
    return line.strip()[:1] not in ("", "#")


def _words(function: FunctionNode) -> Iterator[Any]:
    """Its tree, with a number for each name of its own."""
    own = {function.name}
    for node in ast.walk(function):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            own.add(node.id)
        elif isinstance(node, ast.arg):
            own.add(node.arg)
        elif isinstance(node, FunctionNode | ast.ExceptHandler) and node.name:
            own.add(node.name)
    numbers: dict[str, int] = {}
    body = body_of(function)
    if not body[1:] and all(
        isinstance(getattr(n, "value", 0), ast.Name | ast.Constant) for n in body
    ):
        yield function.name  # Any function may be `return True`.
    pending: list[Any] = [function]
    while pending:
        if isinstance(node := pending.pop(), list):
            yield len(node)
            pending += reversed(node)
        elif isinstance(node, ast.Constant):
            yield [node.value]
        elif isinstance(node, ast.AST):
            kind, fields = _fields(node, function.name)
            yield kind
            pending += reversed(fields)
        else:
            yield numbers.setdefault(node, len(numbers)) if node in own else node


def _fields(node: ast.AST, name: str) -> tuple[str, list[Any]]:
    """A name that is in a tuple is somebody else's, even if the function has one like it."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            names = [one.arg for one in ast.walk(node.args) if isinstance(one, ast.arg)]
            return "def", [node.name, names, body_of(node)]
        case ast.AnnAssign():
            return "Assign", [[node.target], node.value]
        case ast.Attribute(value=ast.Name(id="self" | "cls")) if node.attr == name:
            return "Attribute", [node.value, name]
        case ast.Attribute():
            return "Attribute", [node.value, (node.attr,)]
        case ast.keyword():
            return "keyword", [(node.arg,), node.value]
    return type(node).__name__, [v for field, v in ast.iter_fields(node) if field not in _IGNORED]
