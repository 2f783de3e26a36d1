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
    ast.In: "in",
    ast.NotIn: "not in",
}
_RELATED = re.compile(r"assert((Not)?In|(Greater|Less)(Equal)?)")
_REDUCTIONS = ("all", "norm", "sum")
_ANY_ERROR = re.compile(r"\b(Base)?Exception\b")
_EXPECTING = re.compile(r"(?i)raise|expect|suppress\((?!(Base)?Exception\b)")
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

    def mark(body: list[ast.stmt], scope: Any, may_fail: bool, is_optional: bool) -> None:
        name, first = getattr(scope, "name", "<module>"), getattr(scope, "lineno", 0)
        watched = []
        for place, node in enumerate(body):
            handlers, count = getattr(node, "handlers", []), len(found)
            swallowing = [each for each in handlers if _swallows(node, each, scope)]
            goes_on = any(_goes_on(each, scope) for each in handlers)
            for block in _blocks(node):
                tries_again = block is vars(node).get("body") and goes_on
                is_aside = any(block is handler.body for handler in handlers) or _is_raising(node)
                inner = node if hasattr(node, "name") else scope
                mark(block, inner, may_fail or tries_again, is_optional or is_aside)
            for handler in swallowing:
                handler.body.insert(0, _statement("swallowed", handler, handlers[0].lineno))
            if isinstance(node, ast.With) and found[count:] and not _expects_error(node):
                node.items.append(ast.withitem(_call("escaping", node)))
                watched.append((place, _statement("went_on", node, node.end_lineno)))
            if _is_check(node):
                last = node.lineno if isinstance(node, ast.With) else node.end_lineno
                text = " ".join(line.strip() for line in lines[node.lineno - 1 : last])
                is_trap = type(node) is ast.Raise or type(vars(node).get("test")) is ast.Constant
                if not isinstance(node, ast.With) and any(f"{n}(" in text for n in _REDUCTIONS):
                    _Broadcast().visit(node)
                body[place] = _checked(node, start + len(found))
                flags = may_fail, may_raise, is_optional or is_trap
                span = first, node.end_lineno or node.lineno
                found.append(Assert(step, node.lineno, text[:_TEXT_CHARACTERS], *flags, name, span))
        for place, sequel in reversed(watched):
            body.insert(place + 1, sequel)

    mark(tree.body, tree, "AssertionError" in whole and bool(_EXPECTS_FAILURE.search(whole)), False)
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


def _goes_on(handler: ast.ExceptHandler, scope: Any) -> bool:
    """Whether it takes a failed assert for something other than the end of the matter."""
    if not handler.type or "AssertionError" not in ast.unparse(handler.type):
        return False
    return any(map(_is_check, statements(handler.body))) or _answers_no(handler, scope)


def _answers_no(handler: ast.ExceptHandler, scope: Any) -> bool:
    """Whether it returns from a helper, which tells its caller whether some argument is good."""
    returns = any(isinstance(each, ast.Return) for each in statements(handler.body))
    if not (returns and hasattr(scope, "args")):
        return False
    has_arguments = any(isinstance(a, ast.arg) and a.arg != "self" for a in ast.walk(scope.args))
    return has_arguments and "test" not in scope.name.lower()


def _swallows(node: Any, handler: ast.ExceptHandler, scope: Any) -> bool:
    """Whether it takes any exception, with no sign that the test was waiting for one."""
    if handler.type and not _ANY_ERROR.search(ast.unparse(handler.type)):
        return False
    is_judged = any(_is_check(each) or _always_fails(each) for each in statements(handler.body))
    is_awaited = _answers_no(handler, scope) or any(map(_always_fails, [*node.body, *node.orelse]))
    return not (is_judged or is_awaited)


def _always_fails(node: ast.stmt) -> bool:
    if isinstance(node, ast.Assert):
        return isinstance(node.test, ast.Constant) and not node.test.value
    return isinstance(node, ast.Raise) or _called(vars(node).get("value")) == "fail"


def _expects_error(node: ast.With) -> bool:
    is_named = any(_EXPECTING.search(ast.unparse(item.context_expr)) for item in node.items)
    return is_named or _is_raising(node)


def _called(node: ast.AST | None) -> str:
    function = node.func if isinstance(node, ast.Call) else None
    return str(getattr(function, "attr", None) or getattr(function, "id", ""))


def _is_raising(node: ast.stmt) -> bool:
    return isinstance(node, ast.With) and _called(node.items[0].context_expr) in _RAISING


def _is_check(node: ast.stmt) -> bool:
    if isinstance(node, ast.Expr):
        return _called(node.value).startswith("assert")
    if isinstance(node, ast.Raise):
        return "AssertionError" in (_called(node.exc), getattr(node.exc, "id", ""))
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


def _call(method: str, at: ast.AST, *arguments: ast.expr) -> ast.expr:
    place = _place(at)
    function = ast.Attribute(ast.Constant(CHECKS, **place), method, ast.Load(), **place)
    return ast.Call(function, list(arguments), [], **place)


def _statement(method: str, at: ast.AST, number: int | None) -> ast.stmt:
    return ast.Expr(_call(method, at, ast.Constant(number, **_place(at))), **_place(at))


def _operation(method: str, name: str, node: ast.expr, *sides: ast.expr) -> ast.AST:
    return _call(method, node, ast.Constant(name, **_place(node)), *sides)


class _Broadcast(ast.NodeTransformer):
    """Finds each `==` and `-` under one of `_REDUCTIONS`, which hold of any empty array."""

    _is_inside = False

    def visit_Call(self, node: ast.Call) -> ast.AST:
        was_inside = self._is_inside
        self._is_inside |= _called(node) in _REDUCTIONS
        self.generic_visit(node)
        self._is_inside = was_inside
        return node

    def visit_GeneratorExp(self, node: ast.expr) -> ast.AST:
        was_inside, self._is_inside = self._is_inside, False
        self.generic_visit(node)
        self._is_inside = was_inside
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if self._is_inside and [*map(type, node.ops)] == [ast.Eq]:
            return _operation("broadcast", "eq", node, node.left, *node.comparators)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if self._is_inside and isinstance(node.op, ast.Sub):
            return _operation("broadcast", "sub", node, node.left, node.right)
        return node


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
        names = [_DISTRUSTED.get(type(each)) for each in node.ops]
        if names[0] and not names[1:]:
            return _operation("operate", names[0], node, node.left, *node.comparators)
        if all(names):
            sides = [_call("side", node, each) for each in (node.left, *node.comparators)]
            node.left, *node.comparators = sides
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        is_difference = isinstance(node.op, ast.Sub)
        return _operation("operate", "sub", node, node.left, node.right) if is_difference else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        pair = node.args[:2]
        is_pair = len(pair) == 2 and not any(isinstance(each, ast.Starred) for each in pair)
        if is_pair and _PAIRED.fullmatch(_called(node)):
            node.args[:2] = [ast.Starred(_call("sides", node, *pair), ast.Load(), **_place(node))]
        elif is_pair and _RELATED.fullmatch(_called(node)) and isinstance(node.func, ast.Attribute):
            node.args[:2] = [_call("side", node, each) for each in pair]
        return node
