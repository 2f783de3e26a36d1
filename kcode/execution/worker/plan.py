"""Reads a task's tests, and decides from them alone how they are run. Nothing is run here."""

from __future__ import annotations

import ast
import builtins
import functools
import re
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from . import collection, rewriting
from .checks import Assert
from .isolation import ALIASES, TAME_MODULES
from .judge import described

# Their objects are no plain data, and their own functions must compare them.
_DATA_LIBRARIES = {
    "pandas",
    "matplotlib",
    "seaborn",
    "sklearn",
    "PIL",
    "sympy",
    "networkx",
    "torch",
}
# These look at the process that they run in.
_PROBING_MODULES = {
    *("threading", "concurrent", "inspect", "tracemalloc", "gc", "weakref", "runpy"),
    *("pickle", "doctest", "importlib"),
}
# And these at how the program's objects are made, or at two of its coroutines at once.
_PROBING_WORDS = {
    *("__code__", "__annotations__", "__defaults__", "__closure__", "__bases__", "__mro__"),
    *("__slots__", "__subclasses__", "__abstractmethods__", "__cause__", "__context__"),
    *("FunctionType", "is_dataclass(", "asdict(", "astuple(", "dataclasses.fields(", "globals()"),
    *("dir(solution)", "addHandler(", "gather(", "create_task(", "patch as "),
}
_PROBING_NAMES = {
    "caplog",
    "assertLogs",
    "assertWarns",
    "warns",
    "recwarn",
    "catch_warnings",
    "environ",
}
_PATCH = re.compile(r"\b(?:patch(?:\.\w+)?|monkeypatch\.(?!chdir)\w+|mocker\.\w+)\((\s*[^)]{0,30})")
_CONSOLE = re.compile(r"""\s*['"]?(builtins\W+(input|print)|sys\W+std(in|out|err))\b""")
_ATTRIBUTE = re.compile(r"\.(?<=\w\.)([^\W\d]\w*)")
_WILD = re.compile(
    r"\.__|__import__|__del__|__builtins__|seed|(exec|eval|attr|vars|globals|open)\("
)
_RECORD_METHODS = ("__init__", "__repr__", "__str__", "__eq__", "__lt__", "__hash__")


class Step(NamedTuple):
    """The setup or a test. `functions` has a name for each test that pytest should find in it."""

    name: str
    code: CodeType
    functions: list[str]


class Plan(NamedTuple):
    """What the processes are told, and `needs`: `pytest`, `numpy` or nothing, loaded beforehand."""

    steps: list[Step]
    asserts: list[Assert]
    is_shared: bool
    is_tame: bool  # The tests leave their process as they found it.
    needs: str
    modules: dict[str, list[str]]  # By a name that may be a module's, the attributes used.
    definitions: list[tuple[str, str]]  # For `host.run`.
    twins: list[str]  # For `Link.twins`.


class Uncompilable(Exception):
    """Its argument says which test, and why."""


@functools.lru_cache(maxsize=16)
def plan(
    prelude: str, setup: str, tests: tuple[str, ...], names: tuple[str, ...], is_shared: bool
) -> Plan:
    """The arguments are a `Program`'s."""
    sources = named_sources(setup, tests)
    trees = {name: _compiled(ast.parse, source, name) for name, source in sources.items()}
    given = _compiled(ast.parse, prelude, "the prelude").body if prelude else []
    statements = [each for tree in trees.values() for each in rewriting.statements(tree.body)]
    functions = collection.uncalled_tests(trees)
    text = "\n".join(sources.values())

    imported = _imported(statements)
    modules = {name: used for name, used in _modules(text).items() if name not in names}
    libraries = {ALIASES.get(name, name) for name in modules if name in ALIASES}
    libraries = {name.partition(".")[0] for name in (*libraries, *imported.values())}
    is_shared = is_shared or _needs_sharing(text, statements, imported, given, libraries)

    definitions = [
        *_imports(trees["setup"].body if setup else []),
        *(each for tree in trees.values() for each in _records(tree.body)),
    ]
    classes = [each.name for each in given if isinstance(each, ast.ClassDef)]
    asserts: list[Assert] = []
    steps = []
    for name, tree in trees.items():
        asserts += rewriting.mark_asserts(tree, name, sources[name], text, len(asserts))
        if is_shared:
            rewriting.distrust(tree, {*names, *_bound(trees)})
        code = _compiled(compile, tree, name, "exec", dont_inherit=True)
        steps.append(Step(name, code, functions.get(name, [])))
    needs = "pytest" if functions or "pytest" in libraries else "numpy" * ("numpy" in libraries)
    twins = [*classes, *(name for name, _ in definitions)]
    used = {
        module.partition(".")[0] for module in _imported([*rewriting.statements(given)]).values()
    }
    changed = {each.partition(".")[0] for node in statements for each in _attributes_set(node)}
    is_tame = libraries | used <= TAME_MODULES and not changed & TAME_MODULES
    is_tame = is_tame and not _WILD.search(prelude + text)
    return Plan(steps, asserts, is_shared, is_tame, needs, modules, definitions, twins)


def named_sources(setup: str, tests: tuple[str, ...]) -> dict[str, str]:
    """By the file names that tracebacks give them."""
    numbered = {f"test {number}": test for number, test in enumerate(tests, 1)}
    return {"setup": setup, **numbered} if setup else numbered


def _compiled(compiler: Any, source: Any, name: str, *more: Any, **options: Any) -> Any:
    try:
        return compiler(source, name, *more, **options)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise Uncompilable(f"{name} does not compile: {described(error)}") from None


def _modules(text: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for match in _ATTRIBUTE.finditer(text):
        before = re.search(r"[\w.]+\Z", text[max(match.start() - 40, 0) : match.start()])
        if before and before[0].isidentifier():
            found.setdefault(before[0], []).append(match[1])
    return found


def _imported(statements: list[ast.stmt]) -> dict[str, str]:
    """By each name that an import binds, its module."""
    found = {}
    for node in statements:
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            for alias in node.names:
                module = getattr(node, "module", None) or alias.name
                name = alias.asname or alias.name.partition(".")[0]
                found[f"* {module}" if name == "*" else name] = module
    return found


def _needs_sharing(
    text: str,
    statements: list[ast.stmt],
    imported: dict[str, str],
    prelude: list[ast.stmt],
    libraries: set[str],
) -> bool:
    """Whether the tests patch the program or a library, or handle what cannot cross."""
    given = {module.partition(".")[0] for module in _imported(prelude).values()}
    if (libraries | given) & _DATA_LIBRARIES or libraries & _PROBING_MODULES:
        return True
    if any(name in text and re.search(rf"[.(, ]{name}\b[.(,)\[]", text) for name in _PROBING_NAMES):
        return True
    if any(w in text and re.search(rf"\b{re.escape(w)}", text) for w in _PROBING_WORDS):
        return True
    can_patch = libraries & {"unittest", "mock"} or "monkeypatch" in text or "mocker" in text
    if can_patch and not all(map(_CONSOLE.match, _PATCH.findall(text))):
        return True
    if "numpy" in libraries and ".random.seed(" in text:
        return True
    own = {name for name, module in imported.items() if module != "solution"} - {"solution"}
    classes = {node.name for node in (*statements, *prelude) if isinstance(node, ast.ClassDef)}
    for node in statements:
        for written in _attributes_set(node):
            if written.partition(".")[0] in own and not _CONSOLE.match(written):
                return True
        for base in [*node.bases, *node.decorator_list] if isinstance(node, ast.ClassDef) else ():
            name = re.split(r"\W", ast.unparse(base))[0]
            if name not in {*own, *classes, *_imported(prelude), *vars(builtins)}:
                return True  # The program has a hand in a class of the tests'.
    return False


def _attributes_set(node: ast.stmt) -> list[str]:
    if not isinstance(node, (ast.Expr, ast.Assign, ast.AugAssign, ast.Delete)):
        return []
    call = node.value if isinstance(node, ast.Expr) else None
    if isinstance(call, ast.Call) and getattr(call.func, "id", "") == "setattr":
        return [".".join(map(ast.unparse, call.args[:2]))]
    targets = [node.target] if isinstance(node, ast.AugAssign) else getattr(node, "targets", [])
    parts = (part for target in targets for part in getattr(target, "elts", [target]))
    return [ast.unparse(part) for part in parts if isinstance(part, ast.Attribute)]


def _imports(body: list[ast.stmt]) -> Iterator[tuple[str, str]]:
    for node in body:
        for name, module in _imported([node]).items():
            if module not in ("solution", "__future__", "kcode_tests"):
                yield name.partition(" ")[0], ast.unparse(node)


def _records(body: list[ast.stmt]) -> Iterator[tuple[str, str]]:
    """Classes such as `ListNode`, which only hold what they are given, and so no answers."""
    for node in body:
        if isinstance(node, ast.ClassDef) and not node.bases and all(map(_is_field, node.body)):
            source = ast.unparse(node)
            needed = [line for name, line in _imports(body) if name in source]
            yield node.name, "\n".join([*needed, source])


def _is_field(node: ast.stmt) -> bool:
    if isinstance(node, ast.AnnAssign):
        return node.value is None or ast.unparse(node.value) in ("None", "0")
    return getattr(node, "name", "") in _RECORD_METHODS or isinstance(node, (ast.Expr, ast.Pass))


def _bound(trees: dict[str, ast.Module]) -> Iterator[str]:
    """Every name that the tests bind, in any scope."""
    for tree in trees.values():
        for node in ast.walk(tree):
            if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
                yield node.id
            elif not isinstance(node, ast.keyword):
                yield from (str(getattr(node, field, "")) for field in ("name", "asname", "arg"))
