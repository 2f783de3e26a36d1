"""Catches a value that claims to equal everything, which would pass any `assert f(x) == y`.

Tests are compiled so that what they compare passes through a `Referee` first. It leaves the
comparison itself alone, so a Counter, an array or a class with an honest `__eq__` is unaffected.
"""

from __future__ import annotations

import ast
import builtins
from gc import get_referents
from types import CodeType
from typing import Any

globals()["__builtins__"] = dict(vars(builtins))  # A copy, as a program may change the real ones.

_REFEREE = "<the referee>"  # A constant, replaced after compiling: no program can rebind it.
_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range})
_HONEST = frozenset(kind.__eq__ for kind in (*_ATOMS, list, tuple, dict, set, frozenset))
_MOST_PROBED = 100  # Instances of one type in one value.

# No honest value equals both of a pair.
_DECOYS = (
    *((True, False), (-(10**9), 10**9), (-1e9, 1e9), ("a", "b"), (b"a", b"b")),
    *(([0], [1]), ((0,), (1,)), ({0}, {1}), ({0: 0}, {1: 1}), (object(), object())),
)


class Referee:
    """`objection` outlasts a test that swallows the exception."""

    def __init__(self) -> None:
        self.objection = ""
        self.got: tuple[int, Any] | None = None  # The line and left side of the latest assert.

    def compile(self, source: str, name: str) -> CodeType:
        """Compiles a test whose comparisons this referee sees."""
        tree = ast.parse(source, name)
        _Rewriter("ANY" in source).visit(tree)
        return self._bound(compile(tree, name, "exec", dont_inherit=True))

    def check(self, value: Any, line: int = 0) -> Any:
        """Returns the value, or fails the test."""
        if type(value) not in _ATOMS and (liar := find_liar(value)):
            self.objection = f"got an object of type {liar.__name__} that equals everything"
            raise AssertionError(self.objection)
        if line:
            self.got = line, value
        return value

    def _bound(self, code: CodeType) -> CodeType:
        constants: list[Any] = []
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                constant = self._bound(constant)
            elif type(constant) is str and constant == _REFEREE:
                constant = self
            constants.append(constant)
        return code.replace(co_consts=tuple(constants))


def find_liar(value: object) -> type | None:
    """The type of an object, at any depth of `value`, that equals two different things.

    >>> from unittest.mock import ANY
    >>> find_liar({"a": [1, (ANY,)]}).__name__, find_liar({"a": [1, (2.0,)]})
    ('_ANY', None)
    """
    pending, seen = [value], set()
    probed: dict[int, int] = {}
    while pending:
        item = pending.pop()
        kind: Any = type(item)
        equals, differs = _method(kind, "__eq__"), _method(kind, "__ne__")
        if id(item) in seen or (equals is object.__eq__ and differs is object.__ne__):
            continue  # What compares by identity cannot lie, whatever it holds.
        seen.add(id(item))
        if equals not in _HONEST or type(differs) is not type(object.__ne__):
            probed[id(kind)] = probed.get(id(kind), 0) + 1
            if probed[id(kind)] <= _MOST_PROBED and any(_equals_both(item, *d) for d in _DECOYS):
                return kind
        # The collector sees into any container, without trusting its `__iter__`.
        pending += [part for part in get_referents(item) if type(part) not in _ATOMS]
    return None


def _method(kind: type, name: str) -> Any:
    return next(vars(base)[name] for base in kind.__mro__ if name in vars(base))


def _equals_both(item: Any, first: object, second: object) -> bool:
    try:
        return bool(item == first and item == second) or not (item != first or item != second)
    except Exception:  # An honest `__eq__` may assume its own type, and an array has no truth.
        return False


class _Rewriter(ast.NodeVisitor):
    """Wraps the sides of each comparison, and the results of calls inside an assertion."""

    def __init__(self, seeks_wildcards: bool) -> None:
        self._seeks_wildcards = seeks_wildcards
        self._asserted: list[ast.expr] = []

    def visit_Constant(self, node: ast.Constant) -> None:
        """Most of a test is constants, and the inherited method is slow."""

    def visit_Assert(self, node: ast.Assert) -> None:
        self._asserted.append(node.test)
        self.generic_visit(node)
        self._asserted.pop()

    def visit_Compare(self, node: ast.Compare) -> None:
        self.generic_visit(node)
        is_whole_assert = bool(self._asserted) and self._asserted[-1] is node
        node.left = self._checked(node.left, node.lineno if is_whole_assert else 0)
        node.comparators = [self._checked(side) for side in node.comparators]

    def visit_Call(self, node: ast.Call) -> None:
        self.generic_visit(node)
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        if self._asserted or name.startswith("assert"):  # Such as `assert_equal(f(1), 2)`.
            node.args = [self._checked(argument) for argument in node.args]

    def visit_BinOp(self, node: ast.BinOp) -> None:
        self.generic_visit(node)
        if self._asserted:  # Such as `abs(f(1) - 2) < 1e-6`.
            node.left, node.right = self._checked(node.left), self._checked(node.right)

    def _checked(self, node: ast.expr, line: int = 0) -> ast.expr:
        if isinstance(node, (ast.Constant, ast.Starred)):
            return node
        if self._seeks_wildcards and _is_wildcard(node):
            return node
        place: dict[str, Any] = {name: getattr(node, name) for name in node._attributes}
        check = ast.Attribute(ast.Constant(_REFEREE, **place), "check", ast.Load(), **place)
        return ast.Call(check, [node, ast.Constant(line, **place)], [], **place)


def _is_wildcard(node: ast.expr) -> bool:
    """Whether the test itself writes `mock.ANY` here."""
    names = (getattr(part, "id", None) or getattr(part, "attr", None) for part in ast.walk(node))
    return "ANY" in names
