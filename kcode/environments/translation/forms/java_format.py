"""Java laid out for people. The parse tree decides what goes between each two tokens."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import tree_sitter
import tree_sitter_java

from kcode.environments.translation.forms.java import to_one_line, to_source

_JAVA = tree_sitter.Language(tree_sitter_java.language())
_BLOCKS = {
    *("block", "switch_block", "constructor_body", "class_body", "interface_body", "enum_body"),
    *("annotation_type_body", "module_body"),
}
_LISTS = {*_BLOCKS, "program", "enum_body_declarations", "switch_block_statement_group"}
_SPACED_OUT = {
    *("method_declaration", "constructor_declaration", "class_declaration", "enum_declaration"),
    *("interface_declaration", "record_declaration", "package_declaration"),
}
_CALLED = {"argument_list", "formal_parameters", "annotation_argument_list"}
_GENERIC = {"type_arguments", "type_parameters"}
_ARRAYS = {"array_initializer", "element_value_array_initializer"}


class _Token(NamedTuple):
    """`breaks` counts the line breaks before it, and `level` is the indentation they lead to."""

    text: str
    parent: str
    grandparent: str
    first: bool
    breaks: int
    level: int


def formatted(line: str) -> str:
    source = to_source(line)
    root = tree_sitter.Parser(_JAVA).parse(source.encode(errors="replace")).root_node
    if root.has_error or not source:
        return source
    tokens = list(_tokens(root))
    text = tokens[0].text
    for before, token in itertools.pairwise(tokens):
        if token.breaks:
            text += "\n" * token.breaks + "    " * token.level + token.text
        else:
            text += token.text if _touch(before, token) else " " + token.text
    try:
        same = to_source(to_one_line(text)) == to_source(to_one_line(source))
    except ValueError:
        same = False
    return text + "\n" if same else source


def _tokens(root: tree_sitter.Node) -> Iterator[_Token]:
    stack = [(root, "", "", True, 0, 0)]
    while stack:
        node, parent, grandparent, first, breaks, level = stack.pop()
        if not node.children or node.type == "string_literal":
            yield _Token((node.text or b"").decode(), parent, grandparent, first, breaks, level)
            continue
        placed, before = [], None
        for child in node.children:
            own = _breaks(node, before, child) if before else breaks
            nested = node.type in _BLOCKS and child.type not in ("{", "}")
            in_case = node.type == "switch_block_statement_group" and child.type != "switch_label"
            placed.append((child, node.type, parent, not before, own, level + (nested or in_case)))
            before = child
        stack += reversed(placed)


def _breaks(parent: tree_sitter.Node, before: tree_sitter.Node, node: tree_sitter.Node) -> int:
    if node.type == "else":
        return int(before.type != "block")
    if before.type == "modifiers" or parent.type == "modifiers":
        last = before.children[-1] if before.type == "modifiers" else before
        declaration = parent.parent if parent.type == "modifiers" else parent
        on_member = declaration is not None and declaration.type in _SPACED_OUT
        return int(on_member and last.type.endswith("annotation"))
    if parent.type not in _LISTS or node.type in (",", ":", ";", "enum_body_declarations"):
        return 0
    if before.type == "{" or node.type == "}":
        return int(node.type != "}" or before.type != "{")
    return 2 if {before.type, node.type} & _SPACED_OUT else 1


def _touch(left: _Token, right: _Token) -> bool:
    if right.text in (";", ",", ")", "[", "]", ".", "::", "..."):
        return True
    if left.text in ("(", "[", ".", "::", "@"):
        return True
    if left.parent in ("unary_expression", "update_expression") and left.first:
        is_operator = left.text in ("+", "-", "!", "~", "++", "--")
        if is_operator:
            return not (left.text[0] in "+-" and right.text[0] == left.text[0])
    if right.text in ("++", "--") and not right.first:
        return True
    if right.text == "(":
        return right.parent in _CALLED and right.grandparent != "lambda_expression"
    if right.text == "<" and right.parent in _GENERIC:
        return right.grandparent not in ("method_declaration", "constructor_declaration")
    if left.parent in _GENERIC and left.text in ("<", ">"):
        closes_call = left.grandparent == "method_invocation"
        return left.text == "<" or right.text == ">" or closes_call
    if right.text == ":":
        return right.parent in ("switch_block_statement_group", "labeled_statement")
    if left.text == "{":
        return left.parent in _ARRAYS or right.text == "}"
    return right.parent in (_ARRAYS if right.text == "}" else _GENERIC if right.text == ">" else ())
