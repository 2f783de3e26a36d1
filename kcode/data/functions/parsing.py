"""From a file's bytes to its functions' places, by whichever means its language needs."""

import re
from typing import NamedTuple

from tree_sitter import Node, Parser, Range

from kcode.data.functions.c_definitions import c_definitions
from kcode.data.functions.definitions import Definition, definitions_in
from kcode.data.functions.languages import TSX, Language, grammar, matches
from kcode.data.functions.recovery import doubtful_spans, recovered

_MACRO_BODIES = """
    (macro_invocation (token_tree) @body)
    (macro_rule right: (token_tree) @body)
"""
_RUST_FUNCTION = re.compile(rb"\bfn\s+[\w$]")
_DEEPEST_MACRO = 8


class Parsed(NamedTuple):
    root: Node
    language: Language  # Whose grammar made the tree.
    definitions: list[Definition]  # In order.
    doubts: list[tuple[int, int]]  # The spans of bytes that were not understood.


def parse(source: bytes, language: Language) -> Parsed:
    root = Parser(grammar(language)).parse(source).root_node
    if root.has_error and language.name == "javascript":  # Flow's types are nearly TypeScript's.
        typed = Parser(grammar(TSX)).parse(source).root_node
        if _errors(typed, TSX) < _errors(root, language):
            root, language = typed, TSX
    if language.has_macros:
        found, doubts = c_definitions(source, language.name == "cpp")
    else:
        found, is_whole = definitions_in(root, language), not root.has_error
        for body in _macro_bodies(source, root, language) if language.name == "rust" else ():
            known = {one.name_start for one in found}
            found += (one for one in definitions_in(body, language) if one.name_start not in known)
            is_whole &= not body.has_error
        found = found if is_whole else recovered(source, root, language, found)
        doubts = list(doubtful_spans(root, found)) if root.has_error else []
    return Parsed(root, language, sorted(found, key=lambda one: (one.start, -one.end)), doubts)


def _errors(root: Node, language: Language) -> int:
    return sum(len(one["error"].text or b"") for one in matches(language, "(ERROR) @error", root))


def _macro_bodies(source: bytes, root: Node, language: Language) -> list[Node]:
    """Rust's grammar leaves them as tokens. Each that has a function is parsed anew, in place."""
    trees = [(root, 0)]
    for tree, depth in trees:
        for match in matches(language, _MACRO_BODIES, tree) if depth < _DEEPEST_MACRO else ():
            first, last = match["body"].children[0], match["body"].children[-1]
            if _RUST_FUNCTION.search(source, first.end_byte, last.start_byte):
                inside = Range(first.end_point, last.start_point, first.end_byte, last.start_byte)
                parser = Parser(grammar(language), included_ranges=[inside])
                trees.append((parser.parse(source).root_node, depth + 1))
    return [tree for tree, _ in trees[1:]]
