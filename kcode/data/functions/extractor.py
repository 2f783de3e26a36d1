"""Finds the functions in source text, with tree-sitter."""

import ast
import re
import textwrap
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

from tree_sitter import Node, Parser

from kcode.data.functions.api_sequences import Scopes, api_sequence
from kcode.data.functions.function import Features, Function
from kcode.data.functions.languages import Language, grammar, language_of, matches, text_of
from kcode.data.functions.words import body_tokens, first_sentence, split_words
from kcode.data.source_folders import Skipped, files_in, read_source_file

# What may stand between a function and its doc comment.
_WRAPPERS = {
    *("decorated_definition", "export_statement", "template_declaration"),
    *("lexical_declaration", "variable_declaration", "var_declaration", "expression_statement"),
    *("friend_declaration", "linkage_specification"),
}
_ATTRIBUTES = "attribute_item", "decorator"  # Rust's and TypeScript's stand beside their function.
_STRINGS = "string", "concatenated_string", "parenthesized_expression"
_C_NAME = re.compile(r"(?:operator\s*\(\)|[^(])*")


def source_files(root: Path, skipped: Skipped) -> Iterator[tuple[str, str, Language]]:
    """The relative path, text and language of each file under `root`, which may be one file."""
    for path in files_in(root, skipped) if root.is_dir() else [root]:
        if not (language := language_of(path)):
            skipped.add("in no supported language", path)
        elif (text := read_source_file(path, skipped)) is not None:
            relative = path.relative_to(root).as_posix() if root.is_dir() else path.name
            yield relative.encode(errors="replace").decode(), text, language


def functions_in(text: str, language: Language, path: str, skipped: Skipped) -> list[Function]:
    """Every named function with a body, nested ones too, in order."""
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
    """A data set's function, with any beside it. The one called `name`, or the first, names it.

    If none can be found, it has only its words. `on_fault` hears of that, and of a syntax error.
    """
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
    if not parts:
        kind = language.name if language else ""
        features = Features(tuple(split_words(name)), (), body_tokens(code, kind))
        return Function(code, code, "", features, name, kind)
    main = next((part for part in parts if part.name == name), parts[0])
    features = main.features._replace(
        api=tuple(word for part in parts for word in part.features.api),
        tokens=tuple(dict.fromkeys(word for part in parts for word in part.features.tokens)),
    )
    bare = "\n\n".join(part.bare for part in parts)
    return main._replace(code=code, bare=bare, features=features, line=0)


def _matches(root: Node, language: Language) -> list[dict[str, Node]]:
    """A function with two names, as in `const a = function b() {}`, has the first."""
    found = matches(language, language.functions, root)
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
        documentation, cut, resumed = _docstring(body)
        inner = span(body.start_byte, cut) + span(resumed, body.end_byte)
        bare = span(start, cut) + span(resumed, whole.end_byte).lstrip()
    else:
        above = _above(whole, language)
        start = (above[0] if above else whole).start_byte
        documentation = "\n".join(text_of(n).rstrip() for n in above if n.type not in _ATTRIBUTES)
        kept = [*(n for n in above if n.type in _ATTRIBUTES), whole]
        inner, bare = text_of(body), "\n".join(map(text_of, kept))
    indent = re.sub(r"\S", " ", span(source.rfind(b"\n", 0, start) + 1, start)[:200])
    name = _name(match["name"], language)
    api = api_sequence(node, language, scopes)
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


def _docstring(body: Node) -> tuple[str, int, int]:
    """Its text, and the bytes at which it starts and ends."""
    first = next((node for node in body.named_children if node.type != "comment"), None)
    if first and first.type == "expression_statement":
        value = first.children[0].type in _STRINGS and _literal(text_of(first))
        if isinstance(value, str):
            return value.encode(errors="replace").decode(), first.start_byte, first.end_byte
    return "", body.end_byte, body.end_byte


def _literal(text: str) -> object:
    try:
        with warnings.catch_warnings(action="ignore"):  # Of escapes such as `\d`.
            return ast.literal_eval(text)
    except (SyntaxError, ValueError, TypeError):
        return None


def _above(node: Node, language: Language) -> list[Node]:
    """Its attributes, and the comments just above on lines of their own. In Java, a `/**` alone."""
    found: list[Node] = []
    while (before := node.prev_named_sibling) and before.type.endswith(("comment", *_ATTRIBUTES)):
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


def searchable_in(text: str, language: Language, path: str, skipped: Skipped) -> list[Function]:
    """What an index holds of a file."""
    return functions_in(text, language, path, skipped)
