"""Turns what a model wrote into a function that can take the place of a task's."""

import ast
import copy
import itertools
import textwrap
from collections.abc import Sequence

from kcode.environments.repository.source import (
    FunctionNode,
    body_of,
    bound_by,
    end_of_body,
    margin_of,
    statements_of,
    without_trailer,
)
from kcode.environments.repository.task import RepositoryTask
from kcode.judging.extraction import Completion, extract_code
from kcode.judging.replies import blocks, without_reasoning


def continued(task: RepositoryTask, output: str) -> str:
    """The function whose text goes on so after its opening, up to where its body ends."""
    output, margin = _plain(output), len(task.margin)
    return task.opening + without_trailer(output[: end_of_body(margin, output)], margin) + "\n"


def function_in(task: RepositoryTask, reply: str, ended: bool = True) -> Completion:
    """From the whole function or its body, at any indentation, alone or in a reply.

    The imports and helpers that come with it move into its body. It keeps the task's docstring,
    and the task's signature and decorators unless it has others.
    """
    if (found := _read(task, reply := _plain(reply))) is not None:
        return Completion(found, ended)
    fenced = [one for one in blocks(without_reasoning(reply, ended)) if one.is_fenced]
    for block in reversed([one for one in fenced if f"def {task.entry_point}" in one.text]):
        if (found := _read(task, block.text)) is not None:
            return Completion(found, ended or block.is_closed)
    code = extract_code(reply, ended, names=[task.entry_point])
    if (found := _read(task, code)) is None:  # It is left to the repository's Python to refuse.
        is_whole = f"def {task.entry_point}" in code
        margin = task.margin if is_whole else task.indent
        found = textwrap.indent(textwrap.dedent(code), margin).strip("\n") + "\n"
        found = found if is_whole else f"{task.opening}\n{found}"
    return Completion(found, code.ended)


def tidied(task: RepositoryTask, code: str) -> str:
    """With its body in one layout, and without comments."""
    nodes = statements_of(code) or ()
    if len(nodes) != 1 or not isinstance(nodes[0], FunctionNode):
        return code
    return _written(task, nodes[0], [])


def bare(code: str) -> str:
    """A function as a reply gives it: at the margin, and without its docstring."""
    nodes = statements_of(code) or ()
    if len(nodes) != 1 or not isinstance(nodes[0], FunctionNode):
        return textwrap.dedent(code)
    nodes[0].body = body_of(nodes[0]) or [ast.Pass()]
    return _unparsed(nodes, "") or code


def _read(task: RepositoryTask, text: str) -> str | None:
    """None unless the text is all code."""
    if (whole := text.lstrip("\n")).startswith(task.opening):
        own = continued(task, whole.removeprefix(task.opening))
        if whole.strip() == own.strip():
            return own
    if (nodes := statements_of(text)) is None:
        own = continued(task, f"\n{whole}")  # A body may run on into the rest of a file.
        return own if margin_of(text) == task.indent and statements_of(own) else None
    if function := _named(task, nodes):
        return _written(task, function, _needed(task, function, nodes))
    if margin_of(text) == task.indent or not nodes:
        return continued(task, f"\n{whole}")
    return f"{task.opening}\n{_unparsed(nodes, task.indent)}"


def _named(task: RepositoryTask, nodes: Sequence[ast.stmt]) -> FunctionNode | None:
    """The last of that name, but a property's own half. A body may have a helper of that name."""
    if any(isinstance(node, ast.Return) for node in nodes):
        return None
    classes = [node for node in nodes if isinstance(node, ast.ClassDef)]
    members = itertools.chain(nodes, *(one.body for one in classes if task.definition.classes))
    own = [n for n in members if isinstance(n, FunctionNode) and n.name == task.entry_point]
    wanted = _dumped(task.definition.node.decorator_list)
    return max(reversed(own), key=lambda n: _dumped(n.decorator_list) == wanted, default=None)


def _needed(
    task: RepositoryTask, function: FunctionNode, nodes: Sequence[ast.stmt]
) -> list[ast.stmt]:
    """The statements beside a function that it uses, and that its module does not have already."""

    def made(node: ast.stmt) -> set[str]:
        if not isinstance(node, ast.Import | ast.ImportFrom):
            return bound_by(node) - task.file.names
        return {(one.asname or one.name).partition(".")[0] for one in node.names} - task.file.names

    kept, count = list[ast.stmt](), -1
    while len(kept) > count:
        inner = (one for node in [*body_of(function), *kept] for one in ast.walk(node))
        used = {one.id for one in inner if isinstance(one, ast.Name)} - {function.name}
        used -= {one.arg for one in ast.walk(function.args) if isinstance(one, ast.arg)}
        kept, count = [node for node in nodes if made(node) & used], len(kept)
    return kept


def _written(task: RepositoryTask, function: FunctionNode, helpers: list[ast.stmt]) -> str:
    own, body = task.definition.node, [*helpers, *body_of(function)] or [ast.Pass()]
    function = copy.copy(function)
    function.decorator_list = function.decorator_list or own.decorator_list
    if _header(function) == _header(own):
        return f"{task.opening}\n{_unparsed(body, task.indent)}"
    # Annotations would be evaluated on import, and the reply's own imports are in the body.
    function.body, function.returns, function.args = (
        [ast.Pass()],
        None,
        copy.deepcopy(function.args),
    )
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    head = _unparsed([function], task.margin).removesuffix("\n").rpartition("\n")[0]
    has_docstring = len(body_of(own)) < len(own.body)
    docstring = f"{task.indent}{ast.get_docstring(own, clean=False)!r}\n" * has_docstring
    return f"{head}\n{docstring}{_unparsed(body, task.indent)}"


def _header(function: FunctionNode) -> list[object]:
    """Without annotations, which replies often leave out."""
    given = function.args
    groups = given.posonlyargs, given.args, [given.vararg], given.kwonlyargs, [given.kwarg]
    names = [[one and one.arg for one in group] for group in groups]
    values = _dumped([*given.defaults, *given.kw_defaults])
    return [type(function), names, values, _dumped(function.decorator_list)]


def _dumped(nodes: Sequence[ast.expr | None]) -> list[str]:
    return [_unparsed([node], "") if node else "" for node in nodes]


def _unparsed(nodes: Sequence[ast.AST], margin: str) -> str:
    try:
        return "".join(textwrap.indent(ast.unparse(node).strip(), margin) + "\n" for node in nodes)
    except (RecursionError, ValueError):
        return f"{margin}raise RecursionError('the code is nested too deeply')\n"


def _plain(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
