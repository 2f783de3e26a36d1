"""The one function that a task's tests call, where there is just one."""

import ast
import builtins

from kcode.environments.programs.task import ProgramTask
from kcode.judging.assertions import FUNCTIONS, parse


def signature(task: ProgramTask) -> str:
    """The reference's `def` line, or without a reference `def NAME(`.

    It is empty where the tests need more than one plain function, as of a class or a script.
    """
    called = _called(task)
    if task.code is None:
        names = called - set(vars(builtins))
        return f"def {names.pop()}(" if len(names) == 1 else ""
    try:
        body = parse(task.code, "the solution").body
    except ValueError:
        return ""
    needed = [node for node in body if getattr(node, "name", None) in called]
    if len(needed) != 1 or not isinstance(needed[0], FUNCTIONS) or needed[0].decorator_list:
        return ""
    return ast.unparse(needed[0]).partition("\n")[0]


def _called(task: ProgramTask) -> set[str]:
    """The names that the tests and their setup call, and do not define themselves."""
    nodes = [node for part in (task.setup, *task.tests) for node in ast.walk(parse(part, "a test"))]
    calls = [node.func for node in nodes if isinstance(node, ast.Call)]
    own = {getattr(node, "name", None) for node in nodes}
    return {call.id for call in calls if isinstance(call, ast.Name)} - own
