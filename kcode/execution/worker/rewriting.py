"""Changes the tests' syntax trees, so that `Checks` sees each assert."""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Iterator
from typing import Any

from .checks import CHECKS, Assert

_LITERALS = (ast.Constant, ast.List, ast.Tuple, ast.Dict, ast.Set, ast.UnaryOp)
_RAISING = ("raises", "assertRaises", "assertRaisesRegex")
_EXPECTS_FAILURE = re.compile(r"aises(Regex)?\(\s*\(?\s*AssertionError")
_CATCHES = re.compile(r"\bexcept\b|aises(Regex)?\(|suppress\(")
_PAIRED = re.compile(r"assert(Not)?(Almost|List|Tuple|Dict|Set|Sequence|Count)?Equals?")
_DISTRUSTED = {
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}
_TEXT_CHARACTERS = 2000


def statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """At any depth. Most of a test is expressions, which are left alone."""
    for node in body:
        yield node
        for block in _blocks(node):
            yield from statements(block)


def mark_asserts(tree: ast.Module, step: str, source: str, whole: str, start: int) -> list[Assert]:
    """Puts each in a `with` of `Checks.check`, numbered from `start`. `whole` is all the tests."""
    lines = re.split(r"\r\n?|\n", source)
    found: list[Assert] = []
    may_raise = ("except" in whole or "aises" in whole or "suppress" in whole) and bool(
        _CATCHES.search(whole)
    )

    def mark(body: list[ast.stmt], may_fail: bool, is_optional: bool) -> None:
        for place, node in enumerate(body):
            handlers = getattr(node, "handlers", [])
            for block in _blocks(node):
                tries_again = block is vars(node).get("body") and any(map(_goes_on, handlers))
                is_handler = any(block is handler.body for handler in handlers)
                mark(block, may_fail or tries_again, is_optional or is_handler or _is_raising(node))
            if _is_check(node):
                last = node.lineno if isinstance(node, ast.With) else node.end_lineno
                text = " ".join(line.strip() for line in lines[node.lineno - 1 : last])
                is_trap = isinstance(node, ast.Assert) and isinstance(node.test, ast.Constant)
                body[place] = _checked(node, start + len(found))
                text = text[:_TEXT_CHARACTERS]
                found.append(
                    Assert(step, node.lineno, text, may_fail, may_raise, is_optional or is_trap)
                )

    mark(tree.body, "AssertionError" in whole and bool(_EXPECTS_FAILURE.search(whole)), False)
    return found


def distrust(tree: ast.Module, free: set[str]) -> None:
    """Sends comparisons, and built-ins but those in `free`, through `SharedChecks`."""
    _Distrust(free).visit(tree)


def _blocks(node: Any) -> list[list[ast.stmt]]:
    members = vars(node)
    if "body" not in members and "cases" not in members:
        return []
    clauses = (*members.get("handlers", ()), *members.get("cases", ()))
    own = [members[name] for name in ("body", "orelse", "finalbody") if name in members]
    return [*own, *(clause.body for clause in clauses)]


def _goes_on(handler: ast.ExceptHandler) -> bool:
    """Whether it takes a failed assert for something other than the end of the matter."""
    if not handler.type or "AssertionError" not in ast.unparse(handler.type):
        return False
    return any(_is_check(node) or isinstance(node, ast.Return) for node in statements(handler.body))


def _called(node: ast.AST | None) -> str:
    function = node.func if isinstance(node, ast.Call) else None
    return str(getattr(function, "attr", None) or getattr(function, "id", ""))


def _is_raising(node: ast.stmt) -> bool:
    return isinstance(node, ast.With) and _called(node.items[0].context_expr) in _RAISING


def _is_check(node: ast.stmt) -> bool:
    if isinstance(node, ast.Expr):
        return _called(node.value).startswith("assert")
    return isinstance(node, ast.Assert) or _is_raising(node)


def _checked(node: ast.stmt, index: int) -> ast.stmt:
    if isinstance(node, ast.Assert) and isinstance(test := node.test, ast.Compare):
        test.left = _call("got", test, test.left)
        if isinstance(test.ops[0], ast.Eq) and not isinstance(test.comparators[0], _LITERALS):
            test.comparators[0] = _call("wanted", test, test.comparators[0])
    elif isinstance(node, ast.Expr) and (arguments := vars(node.value)["args"]):
        is_single = not isinstance(arguments[0], ast.Starred)
        arguments[0] = _call("got", node, arguments[0]) if is_single else arguments[0]
    place = _place(node)
    context = _call("check", node, ast.Constant(index, **place))
    return ast.With([ast.withitem(context)], [node], **place)


def _place(node: Any) -> dict[str, Any]:
    line, column = node.lineno, node.col_offset
    return {"lineno": line, "col_offset": column, "end_lineno": line, "end_col_offset": column}


def _call(method: str, at: ast.AST, *arguments: ast.expr) -> ast.Call:
    place = _place(at)
    function = ast.Attribute(ast.Constant(CHECKS, **place), method, ast.Load(), **place)
    return ast.Call(function, list(arguments), [], **place)


class _Distrust(ast.NodeTransformer):
    def __init__(self, free: set[str]) -> None:
        self._built_in = {name for name in vars(builtins) if name[0] != "_"} - free - {"super"}

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return node

    def visit_match_case(self, node: Any) -> ast.AST:
        node.body = [self.visit(each) for each in node.body]  # A pattern can hold no call.
        return node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id not in self._built_in:
            return node
        return _call("built_in", node, ast.Constant(node.id, **_place(node)))

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if [*map(type, node.ops)] == [ast.In] and type(node.comparators[0]) in _LITERALS:
            return self._operation("in", node, node.left, node.comparators[0])
        if len(node.ops) > 1 or type(node.ops[0]) not in _DISTRUSTED:
            return node
        return self._operation(_DISTRUSTED[type(node.ops[0])], node, node.left, node.comparators[0])

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        is_difference = isinstance(node.op, ast.Sub)
        return self._operation("sub", node, node.left, node.right) if is_difference else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        pair = node.args[:2]
        is_pair = len(pair) == 2 and not any(isinstance(each, ast.Starred) for each in pair)
        if is_pair and _PAIRED.fullmatch(_called(node)):
            node.args[:2] = [ast.Starred(_call("sides", node, *pair), ast.Load(), **_place(node))]
        return node

    def _operation(self, name: str, node: ast.expr, *sides: ast.expr) -> ast.AST:
        return _call("operate", node, ast.Constant(name, **_place(node)), *sides)
