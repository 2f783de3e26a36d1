"""What one function's code is, and how it uses the names around it."""

import ast
import contextlib
import dataclasses
import functools
import hashlib
import linecache
import platform
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

CODE = "code"  # The first word of a function's fingerprint.

_NO_SOURCE, _MOST_SCRIPT_BYTES = "-", 1_000_000
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_MUTATORS = {
    *("append", "appendleft", "extend", "extendleft", "insert", "add", "update", "setdefault"),
    *("pop", "popleft", "popitem", "remove", "discard", "clear", "subtract", "move_to_end"),
    *("sort", "reverse", "rotate", "fill"),
}
_UNREAD_FIELDS = {"annotation", "returns", "decorator_list", "type_comment", "kind", "simple"}


@dataclasses.dataclass
class Uses:
    """What code does with names. `a.b` counts as both `a` and `b`."""

    mentioned: set[str] = dataclasses.field(default_factory=set)
    written: set[str] = dataclasses.field(default_factory=set)  # Assigned, or changed in place.
    keyed: set[str] = dataclasses.field(default_factory=set)  # Read as `name["key"]`.
    whole: set[str] = dataclasses.field(default_factory=set)  # Read in any other way.
    keys: set[str] = dataclasses.field(default_factory=set)  # Every constant string.

    def add(self, other: "Uses") -> None:
        for field in dataclasses.fields(self):
            getattr(self, field.name).update(getattr(other, field.name))


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]


def read_code(function: FunctionType) -> tuple[str, Uses]:
    """A fingerprint of the syntax tree, and one of the bytecode for where there is no source."""
    code = function.__code__
    lines = linecache.getlines(code.co_filename, function.__globals__)
    return _read(code, "".join(lines))


def read_script(path: Path) -> str:
    """A fingerprint of a script's own text, without its comments."""
    with path.open("rb") as file:
        content = file.read(_MOST_SCRIPT_BYTES)
    first = content.partition(b"\n")[0]
    if path.suffix == ".py" or (first.startswith(b"#!") and b"python" in first):
        with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            return digest(syntax(ast.parse(content)))
    lines = map(bytes.strip, content.splitlines())
    return digest([line for line in lines if line and not line.startswith(b"#")])


def same_code(old: str, new: str) -> bool | None:
    """None if there is no telling: one has no source, and another Python compiled it."""
    (_, old_tree, *old_bytecode), (_, new_tree, *new_bytecode) = old.split(), new.split()
    if _NO_SOURCE not in (old_tree, new_tree):
        return old_tree == new_tree
    return old_bytecode == new_bytecode if old_bytecode[0] == new_bytecode[0] else None


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def syntax(node: Any) -> Any:
    """A tree as plain lists, the same in every Python, without docstrings or annotations."""
    if isinstance(node, list):
        return [syntax(item) for item in node if not _is_docstring(item)]
    if isinstance(node, ast.JoinedStr):  # Some releases of Python leave empty pieces in it.
        return [syntax(piece) for piece in node.values if getattr(piece, "value", None) != ""]
    if not isinstance(node, ast.AST):
        return node
    fields = [(name, value) for name, value in ast.iter_fields(node) if name not in _UNREAD_FIELDS]
    # A later Python adds fields, which are empty in code that an earlier one could run.
    return [type(node).__name__, *((n, syntax(v)) for n, v in fields if v is not None and v != [])]


@functools.lru_cache(1024)
def _read(code: CodeType, source: str) -> tuple[str, Uses]:
    names = {name for part in nested(code) for name in part.co_names}
    if node := _definition(code, source):
        tree, uses = digest(syntax([node.args, node.body])), _uses(node)
    else:
        tree, uses = _NO_SOURCE, Uses(whole={*names, *code.co_freevars, *code.co_varnames})
    uses.mentioned = names
    return f"{CODE} {tree} {platform.python_version()} {digest(_bytecode(code))}", uses


def _bytecode(value: Any) -> Any:
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, [*map(_bytecode, value.co_consts)]
    return sorted(map(ascii, value)) if isinstance(value, frozenset) else value


def _definition(code: CodeType, source: str) -> _Definition | None:
    """None unless the source compiles to this code, as a file may be edited after its import."""
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(source)
            found = [node for node in ast.walk(module) if _starts_at(node, code.co_firstlineno)]
            # A notebook compiles each statement of a cell alone, which can give other bytecode.
            alone = [ast.Module([one], []) for one in module.body if set(found) & {*ast.walk(one)}]
            flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            compiled = (compile(unit, "", "exec", flags, True) for unit in (module, *alone))
            parts = (part for unit in compiled for part in nested(unit))
            if not any(_bytecode(part) == _bytecode(code) for part in parts):
                return None
    except (SyntaxError, ValueError, RecursionError):
        return None
    places = {(line, column) for line, _, column, _ in code.co_positions() if line and column}

    def covered(node: Any) -> int:
        first, last = (node.body[0], node) if isinstance(node.body, list) else (node.body,) * 2
        start, end = (first.lineno, first.col_offset), (last.end_lineno, last.end_col_offset)
        return sum(start <= place < end for place in places)

    # Several lambdas may start on one line. Of those that hold the code, the innermost is last.
    return max(reversed(found), key=covered, default=None)  # type: ignore[return-value]


def _starts_at(node: ast.AST, line: int) -> bool:
    if not isinstance(node, _Definition):
        return False
    return line == [*getattr(node, "decorator_list", ()), node][0].lineno


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _uses(definition: _Definition) -> Uses:
    uses, nodes = Uses(), list(ast.walk(definition))
    targets, assigned, keyed = list[ast.expr](), set[str](), set[ast.expr]()
    for node in nodes:
        match node:
            case ast.Global(names) | ast.Nonlocal(names):
                uses.written.update(names)
            case ast.Name(name, ast.Store()):
                assigned.add(name)
            case ast.Attribute(ctx=ast.Store() | ast.Del()):
                targets.append(node)
            case ast.Subscript(value, _, ast.Store() | ast.Del()):
                targets.append(value)
            case ast.Call(ast.Attribute(value, method)) if method in _MUTATORS:
                targets.append(value)
            case ast.Subscript(value, ast.Constant(str())):
                keyed.add(value)
            case ast.Constant(str() as text):
                uses.keys.add(text)
    for target in targets:
        while isinstance(target, ast.Subscript):
            target = target.value
        if isinstance(target, ast.Name) and target.id not in assigned:
            uses.written.add(target.id)
        elif isinstance(target, ast.Attribute) and getattr(definition, "name", "") != "__init__":
            uses.written.add(target.attr)
    for node in nodes:
        if isinstance(node, ast.Name | ast.Attribute):
            name = node.id if isinstance(node, ast.Name) else node.attr
            (uses.keyed if node in keyed else uses.whole).add(name)
    return uses
