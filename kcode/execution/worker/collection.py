"""Finds pytest's and unittest's tests by reading, so that no program changes their number."""

from __future__ import annotations

import ast

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def uncalled_tests(trees: dict[str, ast.Module]) -> dict[str, list[str]]:
    """For each source with tests that only a runner would call, a name for each of its tests."""
    defined = {
        name: [node for node in tree.body if _is_test(node)]
        for name, tree in trees.items()
        if name != "setup"
    }
    if not any(defined.values()):
        return {}
    nodes = (node for tree in trees.values() for node in ast.walk(tree))
    used = {node.id for node in nodes if isinstance(node, ast.Name)}
    return {
        name: [each for node in tests for each in _names(node, trees[name], "")] or [""]
        for name, tests in defined.items()
        if any(_is_case(node) or vars(node)["name"] not in used for node in tests)
    }


def _is_case(node: ast.stmt) -> bool:
    return any("TestCase" in ast.unparse(base) for base in getattr(node, "bases", ()))


def _is_test(node: ast.stmt) -> bool:
    if isinstance(node, ast.ClassDef):
        return _is_case(node) or (node.name.startswith("Test") and any(map(_is_test, node.body)))
    if not isinstance(node, _FUNCTIONS) or not node.name.startswith("test"):
        return False
    return not any("fixture" in ast.unparse(each) for each in _marks(node))


def _marks(node: ast.stmt) -> list[ast.expr]:
    return [getattr(each, "func", each) for each in vars(node)["decorator_list"]]


def _names(node: ast.stmt, module: ast.Module, prefix: str) -> list[str]:
    """Once for each set of parameters that is written out."""
    name, count = prefix + vars(node)["name"], 1
    for mark, whole in zip(_marks(node), vars(node)["decorator_list"]):  # noqa: B905
        if getattr(mark, "attr", "") in ("skip", "xfail", "expectedFailure"):
            return []
        if getattr(mark, "attr", "") == "parametrize" and getattr(whole, "args", [])[1:]:
            count *= _length(whole.args[1], module)
    if not isinstance(node, ast.ClassDef):
        return [name] * count
    methods = {vars(each)["name"]: each for each in node.body if _is_test(each)}
    return [one for each in methods.values() for one in _names(each, module, f"{name}::")] * count


def _length(values: ast.expr, module: ast.Module) -> int:
    if isinstance(values, ast.Name):
        name = values.id
        for node in module.body:
            if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", "") == name:
                values = node.value
    if isinstance(values, ast.Call) and getattr(values.func, "id", "") == "range":
        ends = [getattr(each, "value", None) for each in values.args]
        return len(range(*ends)) if ends and all(type(end) is int for end in ends) else 1  # type: ignore[arg-type]
    return len(getattr(values, "elts", [None]))
