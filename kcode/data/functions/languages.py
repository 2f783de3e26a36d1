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
    # A query that captures each @function with its @name, or each @literal, and their @body.
    functions: str = ""
    head: str = ""  # A pattern of how one starts a line. Its one named group to match is the name.
    calls: str = _CALLS
    has_macros: bool = False  # They defeat the grammar, so the functions are found without it.
    has_wrappers: bool = False  # What a call makes of a function is commonly a function.


def named(*kinds: str) -> str:
    return " ".join(f"({kind} name: (_) @name body: (_) @body) @function" for kind in kinds)


def _literals(*kinds: str) -> str:
    return " ".join(f"({kind} body: (_) @body) @literal" for kind in kinds)


def _bracketed(opener: str, closer: str, depth: int = 5) -> str:
    inner = f"|{_bracketed(opener, closer, depth - 1)}" if depth else ""
    return f"[{opener}](?:=>|[^{opener}{closer}]{inner})*+[{closer}]"


_PARAMETERS, _GENERICS = _bracketed("(", ")"), rf"(?:{_bracketed('<', '>')}\s*)?"
_WORD = r"[\w$\x80-\xff]++"
_NO_STATEMENT = r"(?!(?:if|else|for|while|switch|catch|try|return|new|with|synchronized)\b)"
_RESULT = rf"(?:\s*:(?:[^;{{}}=]|{_bracketed('{', '}')}|=>)+?)?(?:\s*%checks)?"
_SCRIPT_HEAD = rf"""
    (?:(?:export|default(?=\s+(?:async\s+)?function[\s*]+\w)|const|let|var|async|static|public
        |private|protected|override|readonly|accessor|get|set|@\w+(?:{_PARAMETERS})?)\s+)*
    (?: function\b[\s*]*(?P<declared>{_WORD})(?![^\n{{]*;)
      | (?P<bound>default(?=\s)|\#?{_WORD}(?:\.{_WORD})*|"[^"\n]*"|'[^'\n]*')
        (?:(?<=default)|\s*(?::[^=;]+)?=|(:))\s*
        (?:(?![\w$.]*\.(?:map|filter|find|reduce|then)\()[\w$.]+{_GENERICS}\(\s*)*(?:async\s*)?
        (?:function\b|(?:{_GENERICS}{_PARAMETERS}{_RESULT}|{_WORD})\s*=>
          (?(3)(?![^\n(={{]*[;,]\n)))  # After a colon, `() => Name,` is a type.
      | \*?\s*{_NO_STATEMENT}(?!function\b)(?P<method>\#?{_WORD}|\[[\w.]+\])\s*{_GENERICS}
        {_PARAMETERS}{_RESULT}\s*\{{
    )"""
_SCRIPT = Language(
    "javascript",
    (".js", ".jsx", ".mjs", ".cjs"),
    "tree_sitter_javascript:language",
    named("function_declaration", "generator_function_declaration", "method_definition")
    + _literals("arrow_function", "function_expression", "generator_function"),
    _SCRIPT_HEAD,
    f"{_CALLS} (new_expression constructor: (_) @callee) @call",
    has_wrappers=True,
)
TSX = _SCRIPT._replace(
    name="typescript", extensions=(".tsx",), grammar="tree_sitter_typescript:language_tsx"
)

LANGUAGES = (
    Language(
        "python",
        (".py", ".pyw"),
        "tree_sitter_python:language",
        named("function_definition") + _literals("lambda"),
        rf"(?:async\s+)?def\s+(?P<name>{_WORD})(?:[^(\n]*{_PARAMETERS}[^:\n]*:)?",
        "(call function: (_) @callee) @call",
    ),
    Language(
        "java",
        (".java",),
        "tree_sitter_java:language",
        named("method_declaration", "constructor_declaration", "compact_constructor_declaration")
        + _literals("lambda_expression"),
        rf"""(?:(?!(?:new|return|else|record)\b)@?[\w$.]++(?:(?<=\w){_PARAMETERS}(?=\s+\w))?
                (?:\[\]|[ \t]|{_bracketed("<", ">")})++)*?{_GENERICS}
            {_NO_STATEMENT}(?P<name>{_WORD})\s*{_PARAMETERS}\s*(?:throws[\w\s.,]+)?\{{""",
        "[(method_invocation) (object_creation_expression) (cast_expression)] @call",
    ),
    _SCRIPT,
    TSX._replace(
        extensions=(".ts", ".mts", ".cts"), grammar="tree_sitter_typescript:language_typescript"
    ),
    TSX,
    Language(
        "go",
        (".go",),
        "tree_sitter_go:language",
        named("function_declaration", "method_declaration") + _literals("func_literal"),
        rf"""func\s*(?:{_PARAMETERS}\s*)?(?P<name>{_WORD})[(\[]
            | (?:var\s+)?(?P<bound>[\w.]+)\s*(?::?=|(:))\s*func\(""",
    ),
    Language(
        "rust",
        (".rs",),
        "tree_sitter_rust:language",
        named("function_item") + _literals("closure_expression"),
        rf"""(?:(?:pub(?:\([^)]*\))?|const|async|unsafe|default|extern|"\w+"|\$\w+|\#\[.*?\])\s+)*+
            fn\s+(?P<name>(?:r\#)?{_WORD})(?:[^;{{\[]|\[[^\]]*\])*+\{{""",
        f"{_CALLS} (macro_invocation macro: (_) @callee) @call",
    ),
    Language("c", (".c",), "tree_sitter_c:language", has_macros=True),
    Language(
        "cpp",
        (".cpp", ".cc", ".cxx", ".h", ".hh", ".hpp", ".hxx", ".inl", ".ipp", ".tcc", ".tpp"),
        "tree_sitter_cpp:language",
        has_macros=True,
    ),
)
NAMES = tuple(dict.fromkeys(language.name for language in LANGUAGES))


def language_of(path: PurePath) -> Language | None:
    suffix = path.suffix.lower()
    return next((one for one in LANGUAGES if suffix in one.extensions), None)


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
    language: Language, pattern: str, node: tree_sitter.Node, span: tuple[int, int] | None = None
) -> list[dict[str, tree_sitter.Node]]:
    """The captures of each match of a query under `node`, and that meets a `span` of bytes."""
    cursor = tree_sitter.QueryCursor(_query(language, pattern))
    if span:
        cursor.set_byte_range(*span)
    found = cursor.matches(node)
    return [{name: nodes[0] for name, nodes in captures.items()} for _, captures in found]


def text_of(node: tree_sitter.Node | None) -> str:
    return (node.text or b"").decode() if node else ""
