"""The functions of a Python file, and where a function ends in any text."""

import ast
import collections
import functools
import hashlib
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kcode.data.keys import masked
from kcode.judging.assertions import parse
from kcode.judging.outlines import python

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef

_STRING = r"""'''(?:\\.|[^\\])*?(?:'''|\Z)|'(?:\\.|[^\\'\n])*+'?"""
_TOKEN = re.compile(
    "|".join([_STRING, _STRING.replace("'", '"'), r"#[^\n]*|\\\n|[][(){}]|\n[ \t]*+(?=[^\s#])"]),
    re.DOTALL,
)


class Definition(NamedTuple):
    """A function that is inside no other.

    Attributes:
        name: with its classes, and a number if an earlier one of the file has the same.
        first, last: its lines, from 1, with its decorators.
        opening: its `code` to the end of its docstring, or else of its signature.
    """

    name: str
    classes: tuple[str, ...]
    first: int
    last: int
    code: str
    opening: str
    node: FunctionNode


class Part(NamedTuple):
    """A statement and the comments above it, or the line that opens a block, as `lines[start:end]`.

    `inside` has the places of the parts that open the blocks around it.
    """

    start: int
    end: int
    inside: tuple[int, ...]
    kind: type[ast.stmt]


class SourceFile:
    """A module, whose text has plain line ends. Raises `ValueError` if it does not parse."""

    def __init__(self, text: str) -> None:
        self.text, self._tree = text, parse(text, "it")
        self._lines, self.digest = text.split("\n"), hashlib.sha256(text.encode()).hexdigest()

    @functools.cached_property
    def shown_lines(self) -> list[str]:
        """With any keys masked."""
        return masked(self.text)[0].split("\n")

    @functools.cached_property
    def definitions(self) -> dict[str, Definition]:
        found, counts = {}, collections.Counter[str]()
        for node, blocks in _statements(self._tree.body):
            if isinstance(node, FunctionNode):
                classes = tuple(block.name for block in blocks if isinstance(block, ast.ClassDef))
                counts[name := ".".join([*classes, node.name])] += 1
                name += f"#{counts[name]}" * (counts[name] > 1)
                first, last = first_line(node), node.end_lineno or 0
                code = "\n".join(self._lines[first - 1 : last]) + "\n"
                opening = _opening(node, self._lines)
                found[name] = Definition(name, classes, first, last, code, opening, node)
        return found

    @functools.cached_property
    def parts(self) -> list[Part]:
        """All of the file, in order."""
        parts, places = list[Part](), dict[ast.stmt, int]()
        for node, blocks in _statements(self._tree.body):
            start, places[node] = parts[-1].end if parts else 0, len(parts)
            end = first_line(inner[0]) - 1 if (inner := _inner(node)) else node.end_lineno or 0
            inside = tuple(places[block] for block in blocks)
            parts.append(Part(start, max(start, end), inside, type(node)))
        return parts

    @functools.cached_property
    def names(self) -> set[str]:
        """The functions, classes and variables of the module itself."""
        return {name for node in self._tree.body for name in bound_by(node)}


def first_line(node: ast.stmt) -> int:
    return min(one.lineno for one in [node, *getattr(node, "decorator_list", ())])


def bound_by(node: ast.stmt) -> set[str]:
    """The names that a definition or an assignment makes."""
    if isinstance(node, FunctionNode | ast.ClassDef):
        return {node.name}
    names = (one for one in ast.walk(node) if isinstance(one, ast.Name))
    is_assignment = isinstance(node, ast.Assign | ast.AnnAssign)
    return {one.id for one in names if is_assignment and isinstance(one.ctx, ast.Store)}


def body_of(node: FunctionNode) -> list[ast.stmt]:
    """Without its docstring."""
    return node.body[ast.get_docstring(node, clean=False) is not None :]


def margin_of(code: str) -> str:
    """The indentation of the first line that has a statement."""
    return found[1] if (found := re.search(r"(?m)^([ \t]*+)[^\s#]", code)) else ""


def statements_of(code: str) -> list[ast.stmt] | None:
    """Those of code at any indentation, if it parses."""
    if not margin_of(code):
        return module.body if (module := python.tree(code)) else None
    module = python.tree(f"if 1:\n{code}")
    if module and isinstance(block := module.body[0], ast.If):
        return block.body + module.body[1:]
    return None


def end_of_body(margin: int, text: str, start: int = 0) -> int | None:
    r"""The line end after which code is no deeper than `margin`, outside strings and brackets.

    >>> end_of_body(0, "\n    return (\n1)\ndef g(): pass")
    16
    """
    depth = 0
    for token in _TOKEN.finditer(text, start):
        first = token[0][0]
        depth += (first in "([{") - (first in ")]}")
        if first == "\n" and depth <= 0 and len(token[0]) - 1 <= margin:
            return token.start()
    return None


def without_trailer(body: str, margin: int) -> str:
    """Less the blank lines at its end, and the comments there that belong to what follows."""
    lines = body.rstrip().split("\n")
    while lines[1:] and re.fullmatch(rf"\s*|[ \t]{{0,{margin}}}#(?!.*(\"\"\"|''')).*", lines[-1]):
        lines.pop()
    return "\n".join(lines)


def _statements(
    body: Sequence[ast.stmt], blocks: tuple[ast.stmt, ...] = ()
) -> Iterator[tuple[ast.stmt, tuple[ast.stmt, ...]]]:
    for node in body:
        yield node, blocks
        yield from _statements(_inner(node), (*blocks, node))


def _inner(node: ast.stmt) -> list[ast.stmt]:
    """The statements of a class, or of a block such as an `if`, where it has a function."""
    if isinstance(node, FunctionNode):
        return []
    branches = [getattr(node, "body", []), *(one.body for one in getattr(node, "handlers", ()))]
    branches += [getattr(node, name, []) for name in ("orelse", "finalbody")]
    inner = [one for branch in branches for one in branch]
    has_function = any(isinstance(one, FunctionNode) for each in inner for one in ast.walk(each))
    return inner if has_function else []


def _opening(node: FunctionNode, lines: Sequence[str]) -> str:
    if not (body := body_of(node)):
        return "\n".join(lines[first_line(node) - 1 : node.end_lineno])
    *above, own = lines[first_line(node) - 1 : first_line(body[0])]
    before = own.encode()[: body[0].col_offset].decode(errors="ignore")
    return without_trailer("\n".join([*above, before]), len(own))
