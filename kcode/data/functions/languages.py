"""The languages that can be indexed. To add one, install its grammar and add an entry."""

import functools
import importlib
from pathlib import PurePath
from typing import NamedTuple

import tree_sitter

_CALLS = "(call_expression function: (_) @callee) @call"


class Language(NamedTuple):
    name: str
    extensions: tuple[str, ...]
    grammar: str  # `module:function` of tree-sitter's.
    functions: str  # A query that captures each @function, its @name and its @body.
    calls: str = _CALLS
    has_macros: bool = False  # They defeat the parser, so one error does not condemn a file.


def _named(*kinds: str) -> str:
    return " ".join(f"({kind} name: (_) @name body: (_) @body) @function" for kind in kinds)


_LAMBDA = """[
    (arrow_function body: (_) @body)
    (function_expression body: (_) @body)
    (generator_function body: (_) @body)
]"""
_WRAPPED = f"(call_expression function: (identifier) arguments: (arguments . {_LAMBDA}))"
_SCRIPT = f"""
    {_named("function_declaration", "generator_function_declaration", "method_definition")}
    {_named("function_expression", "generator_function")}
    (variable_declarator name: (identifier) @name value: {_LAMBDA}) @function
    (variable_declarator name: (identifier) @name value: {_WRAPPED}) @function
    (export_statement "default" @name value: {_LAMBDA}) @function
    (assignment_expression left: (_) @name right: {_LAMBDA}) @function
    (pair key: (_) @name value: {_LAMBDA}) @function
"""
_JAVASCRIPT = f"{_SCRIPT} (field_definition property: (_) @name value: {_LAMBDA}) @function"
_TYPESCRIPT = f"{_SCRIPT} (public_field_definition name: (_) @name value: {_LAMBDA}) @function"
_SCRIPT_CALLS = f"{_CALLS} (new_expression constructor: (_) @callee) @call"
_GO = f"""
    {_named("function_declaration", "method_declaration")}
    (var_spec name: (_) @name value: (expression_list (func_literal body: (_) @body))) @function
"""
# With no parameter list, it is a class or a namespace that a macro disguises.
_C = '(function_definition declarator: (_) @name body: (_) @body (#match? @name "[(]")) @function'
_JAVA = _named("method_declaration", "constructor_declaration", "compact_constructor_declaration")

LANGUAGES = (
    Language(
        "python",
        (".py", ".pyw"),
        "tree_sitter_python:language",
        _named("function_definition"),
        "(call function: (_) @callee) @call",
    ),
    Language(
        "java",
        (".java",),
        "tree_sitter_java:language",
        _JAVA,
        "[(method_invocation) (object_creation_expression) (cast_expression)] @call",
    ),
    Language(
        "javascript",
        (".js", ".jsx", ".mjs", ".cjs"),
        "tree_sitter_javascript:language",
        _JAVASCRIPT,
        _SCRIPT_CALLS,
    ),
    Language(
        "typescript",
        (".ts", ".mts", ".cts"),
        "tree_sitter_typescript:language_typescript",
        _TYPESCRIPT,
        _SCRIPT_CALLS,
    ),
    Language(
        "typescript", (".tsx",), "tree_sitter_typescript:language_tsx", _TYPESCRIPT, _SCRIPT_CALLS
    ),
    Language("go", (".go",), "tree_sitter_go:language", _GO),
    Language(
        "rust",
        (".rs",),
        "tree_sitter_rust:language",
        _named("function_item"),
        f"{_CALLS} (macro_invocation macro: (_) @callee) @call",
    ),
    Language("c", (".c",), "tree_sitter_c:language", _C, has_macros=True),
    Language(
        "cpp",
        (".cpp", ".cc", ".cxx", ".h", ".hh", ".hpp"),
        "tree_sitter_cpp:language",
        _C,
        has_macros=True,
    ),
)
NAMES = tuple(dict.fromkeys(language.name for language in LANGUAGES))


def language_of(path: PurePath) -> Language | None:
    return next((one for one in LANGUAGES if path.suffix.lower() in one.extensions), None)


def language_named(name: str) -> Language | None:
    name = name.strip().lower().replace("c++", "cpp")
    return next((one for one in LANGUAGES if one.name == name), None)


@functools.cache
def grammar(language: Language) -> tree_sitter.Language:
    module, function = language.grammar.split(":")
    return tree_sitter.Language(getattr(importlib.import_module(module), function)())


@functools.cache
def _query(language: Language, pattern: str) -> tree_sitter.Query:
    return tree_sitter.Query(grammar(language), pattern)


def matches(
    language: Language, pattern: str, node: tree_sitter.Node
) -> list[dict[str, tree_sitter.Node]]:
    """The captures of each match of a query under `node`."""
    found = tree_sitter.QueryCursor(_query(language, pattern)).matches(node)
    return [{name: nodes[0] for name, nodes in captures.items()} for _, captures in found]


def text_of(node: tree_sitter.Node | None) -> str:
    return (node.text or b"").decode() if node else ""
