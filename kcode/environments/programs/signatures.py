"""The one function that a task's tests call, where there is just one."""

import ast
import builtins

from kcode.environments.programs.task import ProgramTask
from kcode.judging.assertions import FUNCTIONS, outline, parse


def signature(task: ProgramTask) -> str:
    """The task's starter, else the reference's `def` line, or without a reference `def NAME(`.

    It is empty where the tests need more than one plain function, as of a class or a script.
    """
    if task.starter or task.language != "python":
        return task.starter
    names = called(task)
    if task.code is None:
        names -= set(vars(builtins)) - set(task.names) | {"Solution"}
        return f"def {names.pop()}(" if len(names) == 1 else ""
    try:
        body = parse(task.code, "the solution").body
    except ValueError:
        return ""
    needed = [node for node in body if getattr(node, "name", None) in names]
    if len(needed) != 1 or not isinstance(needed[0], FUNCTIONS) or needed[0].decorator_list:
        return ""
    return ast.unparse(needed[0]).partition("\n")[0]


def called(task: ProgramTask) -> set[str]:
    """The names that the tests and their setup call, and neither define nor import elsewhere."""
    if (task.is_generated or task.opening) and task.names:
        return set(task.names)
    nodes = [node for part in (task.setup, *task.tests) for node in ast.walk(outline(part).tree)]
    calls = [node.func for node in nodes if isinstance(node, ast.Call)]
    own = {
        getattr(node, "asname", None) or getattr(node, "name", None) or getattr(node, "arg", None)
        for node in nodes
        if not isinstance(node, ast.keyword)
    }
    names = {call.id for call in calls if isinstance(call, ast.Name)} - own
    for call in (call for call in calls if isinstance(call, ast.Attribute)):
        names |= {call.attr} if getattr(call.value, "id", None) == "solution" else set()
    defined = {node.name for node in nodes if isinstance(node, FUNCTIONS)}
    return names | (set(task.names) - defined)
