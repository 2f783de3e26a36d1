"""Reads tests that are written in Python. `environments.programs.vetting` runs them."""

import ast
import builtins
import functools
import itertools
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
_ALWAYS_TRUE = {ast.Tuple: "tuple", ast.GeneratorExp: "generator", ast.Lambda: "function"}
_MAY_RAISE = (ast.With, ast.Try)  # A bare comparison in one of these may be there to raise.
_PREDICATE = re.compile(r"(all|any|callable|hasattr|isinstance|issubclass)$|.*(close|equal|with$)")
_LOOKS_UP = re.compile(r"\b(?:eval|exec|globals|locals|vars|dir|__import__)\(")
_TABLE = re.compile(r"^([ \t]*\w+ = )\[.{2000,}\]$", re.MULTILINE)
_LONG_INTEGER = re.compile(r"(?<![0-9])[0-9]{4000,}")


class Outline(NamedTuple):
    """A test less its long tables and numbers, with the same lines, and its syntax tree."""

    source: str
    tree: ast.Module


def parse(source: str, what: str, mode: str = "exec") -> Any:
    """The syntax tree of `source`, or a `ValueError` that calls it `what`."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Such as for "\d" in a pattern.
            return ast.parse(source, mode=mode)
    except SyntaxError as error:
        reason = f"{error.msg}: {(error.text or '').strip()[:80]!r}"
    except (ValueError, RecursionError, MemoryError) as error:
        reason = str(error) or "nested too deeply"
    raise ValueError(f"{what} is not valid Python ({reason}); mend it.")


@functools.lru_cache(64)
def outline(test: str, what: str = "a test") -> Outline:
    """Published scripts hold megabytes of data, which would take seconds to parse."""
    source = _LONG_INTEGER.sub("0" * 4000, _TABLE.sub(r"\1[...]", test))
    return Outline(source, parse(source, what))


def never_called(tests: Sequence[str], setup: str) -> list[ast.FunctionDef]:
    """The functions named `check` or `test…` that no statement calls, nor another of them."""
    body = [
        node for n, test in enumerate(tests, 1) for node in outline(test, f"test {n}").tree.body
    ]
    everything = outline(setup, "the setup").tree.body + body
    idle = [node for node in body if isinstance(node, ast.FunctionDef) and _is_test(node.name)]
    if not idle:
        return []
    definitions = [node for node in everything if isinstance(node, _DEFINITIONS)]
    used = _names(everything)
    idle = [node for node in idle if node.name not in used]
    for node in idle if idle[1:] else ():
        used |= _names([*definitions, *node.body]) - {node.name}
    return [node for node in idle if node.name not in used]


def idle_statement(tests: Sequence[str]) -> str | None:
    """Why a statement that is written as a check is none. Beside a real one, no run shows that.

    >>> idle_statement(["assert f(0) == 0", "f(1) == 2"])
    'the test `f(1) == 2` cannot fail; put `assert` in front of it.'
    """
    nodes = [node for test in tests for node in statements(outline(test).tree)]
    tried = {inner for node in nodes if isinstance(node, _MAY_RAISE) for inner in node.body}
    for node in nodes:
        if isinstance(node, ast.Expr) and _is_comparison(node.value) and node not in tried:
            return f"the test `{ast.unparse(node)[:80]}` cannot fail; put `assert` in front of it."
        if isinstance(node, ast.Expr) and getattr(node.value, "attr", "").startswith("assert_"):
            return f"the test `{ast.unparse(node)[:80]}` cannot fail; call it, with parentheses."
        if (asserted := _asserted(node)) and (kind := _always_true(asserted[0])):
            mend = "remove the outer parentheses" if kind == "tuple" else "assert its results"
            return (
                f"the test `{ast.unparse(node)[:80]}` asserts a {kind}, which cannot fail; {mend}."
            )
        if asserted[1:] and (message := _lost_value(*asserted[:2])):
            return (
                f"the test `{ast.unparse(node)[:80]}` takes {message[:40]} for a message, and does "
                "not compare with it; use `==`."
            )
    for comparison, fate in _unheeded(nodes):
        return f"the check `{ast.unparse(comparison)[:80]}` is only {fate}; assert it."
    return None


def states_an_answer(tests: Sequence[str]) -> bool:
    """Whether an assert has a value written out after `==`, which spares some runs of vetting.

    >>> states_an_answer(["assert f(1) == [2]"]), states_an_answer(["assert type(f(1)) == list"])
    (True, False)
    """
    written = (ast.Constant, ast.List, ast.Tuple, ast.Dict, ast.Set)
    return any(
        isinstance(node, ast.Assert)
        and isinstance(node.test, ast.Compare)
        and isinstance(node.test.ops[0], ast.Eq)
        and isinstance(node.test.comparators[0], written)
        and _callee(node.test.left) not in ("", *vars(builtins))
        for test in tests
        for node in statements(outline(test).tree)
    )


def mentioned(tests: Sequence[str]) -> set[str]:
    """The variables and functions that they name, but for built-ins."""
    nodes = (node for test in tests for node in ast.walk(outline(test).tree))
    return {node.id for node in nodes if isinstance(node, ast.Name)} - set(vars(builtins))


def sole_built_in(tests: Sequence[str]) -> str | None:
    """The built-in that they call on written values, if they name nothing else to be tested.

    >>> sole_built_in(["assert len(max(1, 2)) == 3"]), sole_built_in(["assert f(max(1, 2))"])
    ('max', None)
    >>> sole_built_in(["assert eval('f()') == 1"])
    """
    if mentioned(tests) or any(map(_LOOKS_UP.search, tests)):
        return None
    sides = [
        test.left if isinstance(test := each[0], ast.Compare) else test
        for each in (_asserted(node) for one in tests for node in statements(outline(one).tree))
        if each
    ]
    calls = [[each for each in ast.walk(side) if isinstance(each, ast.Call)] for side in sides]
    innermost = {getattr(some[-1].func, "id", None) for some in calls if some}
    return innermost.pop() if len(innermost) == 1 else None


def statements(node: ast.AST) -> Iterator[ast.AST]:
    """Those inside `node`, at any depth, in order."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield child
            yield from statements(child)


def may_be_passed_over(test: str, line: int) -> bool:
    """Whether the assert on that line is skipped on purpose, or is one of several branches."""
    tree = outline(test).tree
    around = [
        node
        for node in statements(tree)
        if getattr(node, "lineno", line + 1) <= line <= getattr(node, "end_lineno", 0)
    ]
    named = {getattr(node, "id", None) or getattr(node, "attr", None) for node in ast.walk(tree)}
    for node in (node for node in around if isinstance(node, _DEFINITIONS)):
        if any(re.search("skip|xfail", ast.unparse(mark)) for mark in node.decorator_list):
            return True
        if isinstance(node, FUNCTIONS) and not (_is_test(node.name) or node.name in named):
            return _is_helper(node)
    return any(map(_depends_on_values, around))


def example_asserts(test: str) -> list[str]:
    """The asserts of a test as they were written, but for those inside its helpers."""
    try:
        text, tree = outline(test)
    except ValueError:
        return []
    helpers = [node for node in tree.body if isinstance(node, FUNCTIONS) and _is_helper(node)]
    own = ast.Module([node for node in tree.body if node not in helpers], [])
    # `ast.get_source_segment` would split the whole test again for each. Columns count bytes.
    source = text.encode()
    starts = [0, 0, *itertools.accumulate(map(len, source.splitlines(keepends=True)))]
    spans = [
        (starts[n.lineno] + n.col_offset, starts[n.end_lineno or 0] + (n.end_col_offset or 0))
        for n in statements(own)
        if isinstance(n, ast.Assert)
    ]
    return [source[start:end].decode().replace("\r\n", "\n") for start, end in spans]


def _is_comparison(node: ast.expr) -> bool:
    is_close = getattr(getattr(node, "func", None), "attr", "") in ("isclose", "allclose")
    return is_close or isinstance(node, ast.Compare)


def _always_true(node: ast.expr) -> str | None:
    """What an asserted expression is, if it holds whatever the program answers."""
    if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.Or):
        is_true = any(isinstance(one, ast.Constant) and one.value for one in node.values)
        return "constant after `or`" if is_true else None
    if isinstance(node, ast.ListComp):
        is_whole = _is_comparison(node.elt) and not any(each.ifs for each in node.generators)
        return "list of comparisons" if is_whole else None
    if isinstance(node, ast.Call) and (name := getattr(node.func, "id", "")) and node.args:
        if name in ("map", "filter") and node.args[1:]:
            return name
        item = getattr(node.args[0], "elt", None) if name == "all" else None
        if isinstance(item, ast.List | ast.Tuple) and any(map(_is_comparison, item.elts)):
            return "list for each item"
    if isinstance(node, ast.Constant) and isinstance(node.value, str) and "==" in node.value:
        return "string"
    return _ALWAYS_TRUE.get(type(node))


def _asserted(node: ast.AST) -> list[ast.expr]:
    """What an `assert` or an `assertTrue` takes for true, and then any message."""
    if isinstance(node, ast.Assert):
        return [node.test, *filter(None, [node.msg])]
    call = node.value if isinstance(node, ast.Expr) else None
    return call.args if isinstance(call, ast.Call) and _callee(call) == "assertTrue" else []


def _lost_value(test: ast.expr, message: ast.expr) -> str | None:
    """The 3 of `assert f(1), 3` or `assertTrue(f(1), 3)`. An input makes a fair message."""
    if not isinstance(test, ast.Call | ast.Name | ast.Attribute | ast.Subscript):
        return None
    text = ast.unparse(message)
    if _PREDICATE.match(_callee(test)) or text in map(ast.unparse, getattr(test, "args", ())):
        return None
    if isinstance(message, ast.Compare):
        return text
    try:
        value = ast.literal_eval(message)
    except (ValueError, TypeError):
        return text if re.fullmatch(r"(?i)(expected|want)\w*(?<!msg)(?<!message)", text) else None
    return None if isinstance(value, str) or value is True or value is None else text


def _unheeded(nodes: Sequence[ast.AST]) -> Iterator[tuple[ast.expr, str]]:
    """Comparisons of an answer that are printed, or returned to no one, and never asserted."""
    printed = [(each, "printed") for node in nodes for each in _printed(node)]
    tallied = [node for node in nodes if isinstance(node, ast.If) and _tallies(node)]
    functions = [node for node in nodes if isinstance(node, FUNCTIONS) and _is_test(node.name)]
    returned = [
        (function.name, node.value)
        for function in functions
        for node in function.body
        if isinstance(node, ast.Return) and isinstance(node.value, ast.Compare)
    ]
    if not (printed or returned or tallied):
        return
    shown = {each for node in nodes if _is_print(node) for each in ast.walk(node)}
    if tallied:
        read = {each for node in nodes for each in ast.walk(node)} - shown
        used = {getattr(n, "id", "") for n in read if type(vars(n).get("ctx")) is ast.Load}
        tests = [node.test for node in tallied if used.isdisjoint(_tallies(node))]
        printed += [(each, "counted") for each in tests if isinstance(each, ast.Compare)]
    shown |= {each for comparison, _ in printed for each in ast.walk(comparison)}
    shown |= {each for _, comparison in returned for each in ast.walk(comparison)}
    shown |= {getattr(node.value, "func", node) for node in nodes if isinstance(node, ast.Expr)}
    heeded = {
        ast.unparse(each)
        for each in {each for node in nodes for each in ast.walk(node)} - shown
        if isinstance(each, ast.Call) or isinstance(getattr(each, "ctx", None), ast.Load)
    }
    own = {node.name for node in nodes if isinstance(node, _DEFINITIONS)} | set(vars(builtins))

    def is_answer(node: ast.expr) -> bool:
        return isinstance(getattr(node, "func", None), ast.Name) and _callee(node) not in own

    variables = {
        ast.unparse(node.targets[0])
        for node in nodes
        if isinstance(node, ast.Assign) and is_answer(node.value)
    }
    lost = [(each, "returned") for name, each in returned if name not in heeded]
    for comparison, fate in [*printed, *lost]:
        sides = {ast.unparse(side): side for side in (comparison.left, *comparison.comparators)}
        answers = {text for text, side in sides.items() if is_answer(side) or text in variables}
        if answers and answers.isdisjoint(heeded):
            yield comparison, fate


def _printed(node: ast.AST) -> list[ast.Compare]:
    if isinstance(node, ast.If) and all(map(_is_print, node.body + node.orelse)):
        node = node.test
    elif not _is_print(node):
        return []
    return [each for each in ast.walk(node) if isinstance(each, ast.Compare)]


def _tallies(node: ast.If) -> set[str]:
    """The variables that its branches add to, if they do no more than that and print."""
    targets = [
        each.target if isinstance(each, ast.AugAssign) else None
        for each in node.body + node.orelse
        if not _is_print(each)
    ]
    names = [each.id for each in targets if isinstance(each, ast.Name)]
    return set(names) if len(names) == len(targets) else set()


def _is_print(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and _callee(node.value) == "print"


def _callee(node: ast.AST) -> str:
    function = getattr(node, "func", None)
    return str(getattr(function, "attr", None) or getattr(function, "id", ""))


def _depends_on_values(node: ast.AST) -> bool:
    if isinstance(node, ast.For) and isinstance(node.iter, ast.Call):  # Over an answer.
        return not hasattr(builtins, getattr(node.iter.func, "id", "iter"))
    if isinstance(node, ast.If | ast.While):
        names = {part.id for part in ast.walk(node.test) if isinstance(part, ast.Name)}
        return any(name != "__name__" and not name.isupper() for name in names)
    if isinstance(node, ast.Assert):
        return isinstance(node.test, ast.Constant) and not node.test.value
    return isinstance(node, ast.ExceptHandler | ast.Match)


def _is_test(name: str) -> bool:
    return name == "check" or name.lower().startswith("test")


def _is_helper(node: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    return len(node.args.args) > 1 and not node.name.lower().startswith("test")


def _names(body: list[ast.stmt]) -> set[str]:
    """Those in the top-level statements, and in the definitions that these lead to."""
    waiting = [node for node in body if isinstance(node, _DEFINITIONS)]
    pending = [node for node in body if not isinstance(node, _DEFINITIONS)]
    names: set[str] = set()
    while pending:
        names |= {node.id for node in ast.walk(pending.pop()) if isinstance(node, ast.Name)}
        pending += [node for node in waiting if node.name in names]
        waiting = [node for node in waiting if node.name not in names]
    return names
