"""Version 1 of the extractor, which gives a run that began with it the same pairs and splits.

A run's fingerprint covers all that this returns, so it must never change.
"""

import re
import textwrap
from collections.abc import Callable
from pathlib import PurePath

from tree_sitter import Node, Parser

from kcode.data.functions.api_sequences import Scopes, api_sequence
from kcode.data.functions.extractor import ATTRIBUTES, docstring_of, joined
from kcode.data.functions.function import Features, Function
from kcode.data.functions.languages import Language, grammar, matches, named, text_of
from kcode.data.functions.words import body_tokens, first_sentence, split_words
from kcode.data.source_folders import Skipped

_LAMBDA = """[
    (arrow_function body: (_) @body)
    (function_expression body: (_) @body)
    (generator_function body: (_) @body)
]"""
_WRAPPED = f"(call_expression function: (identifier) arguments: (arguments . {_LAMBDA}))"
_SCRIPT = f"""
    {named("function_declaration", "generator_function_declaration", "method_definition")}
    {named("function_expression", "generator_function")}
    (variable_declarator name: (identifier) @name value: {_LAMBDA}) @function
    (variable_declarator name: (identifier) @name value: {_WRAPPED}) @function
    (export_statement "default" @name value: {_LAMBDA}) @function
    (assignment_expression left: (_) @name right: {_LAMBDA}) @function
    (pair key: (_) @name value: {_LAMBDA}) @function
"""
_GO = f"""
    {named("function_declaration", "method_declaration")}
    (var_spec name: (_) @name value: (expression_list (func_literal body: (_) @body))) @function
"""
# With no parameter list, it is a class or a namespace that a macro disguises.
_C = '(function_definition declarator: (_) @name body: (_) @body (#match? @name "[(]")) @function'
_QUERIES = {
    "python": named("function_definition"),
    "java": named(
        "method_declaration", "constructor_declaration", "compact_constructor_declaration"
    ),
    "javascript": f"{_SCRIPT} (field_definition property: (_) @name value: {_LAMBDA}) @function",
    "typescript": f"{_SCRIPT} (public_field_definition name: (_) @name value: {_LAMBDA}) @function",
    "go": _GO,
    "rust": named("function_item"),
    "c": _C,
    "cpp": _C,
}
_UNREAD = ".hxx", ".inl", ".ipp", ".tcc", ".tpp"
# What may stand between a function and its doc comment.
_WRAPPERS = {
    *("decorated_definition", "export_statement", "template_declaration"),
    *("lexical_declaration", "variable_declaration", "var_declaration", "expression_statement"),
    *("friend_declaration", "linkage_specification"),
}
_C_NAME = re.compile(r"(?:operator\s*\(\)|[^(])*")


def functions_in(text: str, language: Language, path: str, skipped: Skipped) -> list[Function]:
    """Every named function with a body, nested ones too, in order."""
    if PurePath(path).suffix.lower() in _UNREAD:
        return []
    source = text.encode()
    root = Parser(grammar(language)).parse(source).root_node
    if root.has_error and not language.has_macros:
        skipped.add("files that do not parse", path)
        return []
    functions, scopes = [], Scopes()
    for match in _matches(root, language):
        function = _function(source, match, language, scopes)._replace(path=path)
        if match["function"].has_error:
            skipped.add("functions that do not parse", f"{path}:{function.line}")
        else:
            functions.append(function)
    return functions


def from_snippet(
    code: str,
    language: Language | None,
    name: str = "",
    on_fault: Callable[[], None] = lambda: None,
) -> Function:
    parts, end, has_error = [], 0, False
    if language:
        is_java = language.name == "java"  # A constructor parses only in a class.
        source = (f"class $ {{\n{code}\n}}" if is_java else code).encode()
        root = Parser(grammar(language)).parse(source).root_node
        has_error, scopes = root.has_error, Scopes()
        for match in _matches(root, language):
            if match["function"].start_byte >= end:
                parts.append(_function(source, match, language, scopes))
                end = match["function"].end_byte
    if has_error or not parts:
        on_fault()
    return joined(parts, code, language, name)


def _matches(root: Node, language: Language) -> list[dict[str, Node]]:
    """A function with two names, as in `const a = function b() {}`, has the first."""
    found = matches(language, _QUERIES[language.name], root)
    bodies: dict[int, dict[str, Node]] = {}
    for match in sorted(found, key=lambda match: match["function"].start_byte):
        bodies.setdefault(match["body"].id, match)
    return list(bodies.values())


def _function(
    source: bytes, match: dict[str, Node], language: Language, scopes: Scopes
) -> Function:
    node = whole = match["function"]
    body = match["body"]
    while whole.parent and whole.parent.type in _WRAPPERS:
        whole = whole.parent

    def span(start: int, end: int) -> str:
        return source[start:end].decode(errors="ignore")

    if language.name == "python":
        start = whole.start_byte
        first = next((n for n in body.named_children if n.type != "comment"), None)
        documentation, cut, resumed = docstring_of(first, body.end_byte)
        inner = span(body.start_byte, cut) + span(resumed, body.end_byte)
        bare = span(start, cut) + span(resumed, whole.end_byte).lstrip()
    else:
        above = _above(whole, language)
        start = (above[0] if above else whole).start_byte
        documentation = "\n".join(text_of(n).rstrip() for n in above if n.type not in ATTRIBUTES)
        kept = [*(n for n in above if n.type in ATTRIBUTES), whole]
        inner, bare = text_of(body), "\n".join(map(text_of, kept))
    indent = re.sub(r"\S", " ", span(source.rfind(b"\n", 0, start) + 1, start)[:200])
    name = _name(match["name"], language)
    api = api_sequence(node, node.byte_range, language, scopes)
    features = Features(tuple(split_words(name)), api, body_tokens(inner, language.name))
    return Function(
        code=textwrap.dedent(indent + span(start, whole.end_byte)),
        bare=textwrap.dedent(indent + bare).rstrip(),
        description=first_sentence(documentation),
        features=features,
        name=name,
        language=language.name,
        line=match["name"].start_point.row + 1,
    )


def _name(node: Node, language: Language) -> str:
    """In C and C++, it lies within the pointers and parameters of a declarator."""
    if not language.has_macros:
        return text_of(node).strip("\"'")
    while node.type.endswith("_declarator"):
        node = node.child_by_field_name("declarator") or node.named_children[-1]
    return " ".join(_C_NAME.findall(text_of(node))[0].split())


def _above(node: Node, language: Language) -> list[Node]:
    """Its attributes, and the comments just above on lines of their own. In Java, a `/**` alone."""
    found: list[Node] = []
    while (before := node.prev_named_sibling) and before.type.endswith(("comment", *ATTRIBUTES)):
        text, node_row, node = text_of(before), node.start_point.row, before
        if language.name == "java":
            if text.startswith("/**"):
                return [before]
            continue
        is_apart = before.start_point.row + text.rstrip().count("\n") < node_row - 1
        code = before.prev_named_sibling
        is_trailing = code and not code.is_extra and code.end_point.row == before.start_point.row
        is_of_module = language.name == "rust" and text.startswith(("//!", "/*!"))
        if before.is_extra and (is_apart or is_trailing or is_of_module):
            break
        found.insert(0, before)
    return found
