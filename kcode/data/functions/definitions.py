"""Where a function lies in a file, and the ones that a syntax tree shows."""

import enum
import functools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tree_sitter import Node

from kcode.data.functions.languages import Language, matches, text_of

# What may stand between a function and its doc comment.
_DECLARATIONS = {
    *("decorated_definition", "export_statement", "expression_statement", "assignment"),
    *("lexical_declaration", "variable_declaration", "var_declaration", "assignment_expression"),
    *("field_declaration", "local_variable_declaration"),
}
# What gives its name to a function literal, and the fields that may hold the name.
_BINDERS = {
    *("variable_declarator", "assignment_expression", "augmented_assignment_expression", "pair"),
    *("field_definition", "public_field_definition", "export_statement", "assignment"),
    *("var_spec", "short_var_declaration", "assignment_statement", "keyed_element"),
    *("let_declaration", "static_item", "const_item", "field_initializer", "enum_constant"),
}
_NAME_FIELDS = "name", "left", "key", "property", "pattern", "field"
# What leaves a value as it is, or chooses among values.
_SAME_VALUE = {
    *("parenthesized_expression", "as_expression", "satisfies_expression", "non_null_expression"),
    *("type_assertion", "cast_expression", "type_cast_expression", "reference_expression"),
    *("ternary_expression", "conditional_expression", "binary_expression", "boolean_operator"),
    *("expression_list", "literal_element", "sequence_expression", "await_expression"),
}
_ARGUMENTS = "arguments", "argument_list"
_HOLDERS = {
    *(*_ARGUMENTS, "call_expression", "new_expression", "call", "method_invocation", "array"),
    *("object_creation_expression", "member_expression", "selector_expression", "attribute"),
    *("field_expression", "keyword_argument", "list", "tuple", "array_initializer"),
}
# These call the function that they are given, and return something else.
_CONSUMER = re.compile(
    r"(?:\.(?:map|flatMap|filter|find(?:Last)?(?:Index)?|some|every|reduce(?:Right)?|forEach|sort"
    r"|toSorted|from|replace(?:All)?|then|catch|finally)|\b(?:Promise|set(?:Timeout|Interval"
    r"|Immediate)|requestAnimationFrame|useState|sorted|min|max|map|filter|defaultdict))$"
)
_DOTTED_TAIL = re.compile(r"[\w$]+(?:(?:\??\.|::)[\w$]+)*$")
_LONGEST_NAME = 100
_MOST_WRAPPERS = 40  # Nodes between a literal and its name. A chain of calls may be any length.


class Definition(NamedTuple):
    """Each number is a byte's offset."""

    start: int  # With what declares it, but not its doc comment.
    end: int
    name: str
    name_start: int
    body_start: int
    body_end: int
    node: Node | None = None  # Whose calls it makes. With none, they are those after its name.


class _Role(enum.IntEnum):
    """Of a function literal. All but the first count only outside other functions."""

    NAMED = enum.auto()  # `f = () => {}`, or `f = wrap(() => {})` where wrappers are common.
    WRAPPED = enum.auto()  # `f = wrap(options, () => {})`
    LABELLED = enum.auto()  # `get("/users", () => {})`
    CALLBACK = enum.auto()  # Any other, if it has several lines.


def definitions_in(root: Node, language: Language) -> list[Definition]:
    """Declared functions, literals that are bound to a name, and callbacks in no other function."""
    named: dict[int, Definition] = {}  # By where the name starts.
    others: dict[int, tuple[Definition, _Role]] = {}
    parent = functools.cache(lambda node: node.parent)  # Tree-sitter seeks it from the root.
    for match in matches(language, language.functions, root):
        if "literal" not in match:
            one = _definition(match["function"], match["name"], match["body"])
            named[one.name_start] = one
            continue
        one, role = _literal(match["literal"], match["body"], language, parent)
        if role == _Role.NAMED and one.name_start in named and (own := _own_name(match["literal"])):
            one = _definition(match["literal"], own, match["body"])
        if role == _Role.NAMED:
            first = named.get(one.name_start, one)
            named[one.name_start] = first._replace(body_end=max(first.body_end, one.body_end))
        elif role != _Role.CALLBACK or b"\n" in (match["literal"].text or b""):
            others.setdefault(one.name_start, (one, role))
    found = [one for one in named.values() if one.name]
    return found + list(_outermost(found, list(others.values())))


def _definition(node: Node, name: Node, body: Node) -> Definition:
    start, end, whole = node.start_byte, node.end_byte, node
    while (outer := whole.parent) and outer.type in _DECLARATIONS:
        before, after = whole.prev_sibling, whole.next_sibling
        if before and before.type == ",":
            break
        start, whole = outer.start_byte, outer
        if after and after.type == ",":
            break
        end = outer.end_byte
    text = " ".join(text_of(name).strip("\"'`").split())
    return Definition(start, end, text, name.start_byte, body.start_byte, body.end_byte, node)


def _literal(
    literal: Node, body: Node, language: Language, parent: Callable[[Node], Node | None]
) -> tuple[Definition, _Role]:
    node, is_direct, is_first, is_consumed = literal, True, False, False
    call: Node | None = None  # The first that it is passed to.
    for _ in range(_MOST_WRAPPERS):
        if not (outer := parent(node)) or not (outer.type in _SAME_VALUE or outer.type in _HOLDERS):
            break
        if outer.type in _ARGUMENTS and not call:
            call = parent(outer)
            given = filter(None, map(outer.named_child, range(outer.named_child_count)))
            is_first = node == next(one for one in given if not one.is_extra)
            is_consumed |= bool(_CONSUMER.search(_callee(outer)[0]))
        elif is_direct and outer.child_by_field_name("function") == node:
            is_consumed = True  # It is called on the spot.
        is_direct &= outer.type in _SAME_VALUE
        node = outer
    name = _bound_name(outer, node) if outer and outer.type in _BINDERS else None
    own = _own_name(literal)
    is_named = is_direct or (language.has_wrappers and is_first and not is_consumed)
    if outer and name and (is_named or not own):
        role = _Role.NAMED if is_named else _Role.CALLBACK if is_consumed else _Role.WRAPPED
        return _definition(outer, name, body), role
    if own:
        return _definition(literal, own, body), _Role.NAMED
    if not call or not (arguments := call.child_by_field_name("arguments")):
        one = _definition(node if is_consumed else literal, literal.children[0], body)
        return one._replace(name="anonymous"), _Role.CALLBACK
    callee, start = _callee(arguments)
    label = arguments.named_child(0) or literal
    is_labelled = "string" in label.type
    text = " ".join(text_of(label).split())[:_LONGEST_NAME]
    one = _definition(call, arguments.child(0) or arguments, body)
    one = one._replace(name=f"{callee}({text})" if is_labelled else callee, name_start=start)
    if callee.startswith("."):  # One of a chain of calls.
        one = one._replace(start=start, name=one.name[1:], node=None)
    return one, _Role.LABELLED if is_labelled else _Role.CALLBACK


def _own_name(literal: Node) -> Node | None:
    return literal.child_by_field_name("name")


def _bound_name(binder: Node, value: Node) -> Node | None:
    """None for a pattern that takes the value apart, and for `_`."""
    if binder.type == "export_statement":
        return next((one for one in binder.children if one.type == "default"), None)
    name = next(filter(None, map(binder.child_by_field_name, _NAME_FIELDS)), None)
    return (
        name
        if name and name != value and "pattern" not in name.type and name.text != b"_"
        else None
    )


def _callee(arguments: Node) -> tuple[str, int]:
    """The dotted name before a call's arguments, and where it starts."""
    before = arguments.prev_named_sibling
    if before and before.type == "type_arguments":
        before = before.prev_named_sibling
    tail = (before.text or b"")[-_LONGEST_NAME:].decode(errors="ignore") if before else ""
    if not before or not (found := _DOTTED_TAIL.search(tail)):
        return "anonymous", arguments.start_byte
    name = "." * tail[: found.start()].endswith(".") + found[0]
    return name, before.end_byte - len(name.encode())


def _outermost(
    named: list[Definition], others: list[tuple[Definition, _Role]]
) -> Iterator[Definition]:
    """Those of `others` in no function, less any that is mostly functions, as a test suite is."""
    marked = [*((one, _Role.NAMED) for one in named), *others]
    marked.sort(key=lambda row: (row[0].start, -row[0].end))
    covered = 0
    for place, (one, role) in enumerate(marked):
        if one.end <= covered:
            continue
        if role > _Role.WRAPPED:
            inside, end = 0, one.start
            for inner, inner_role in map(marked.__getitem__, range(place + 1, len(marked))):
                if inner.start >= one.end:
                    break
                if inner_role != _Role.CALLBACK and inner.end > end:
                    inside, end = inside + inner.end - max(inner.start, end), inner.end
            if 2 * inside > one.end - one.start:
                continue
        if role != _Role.NAMED:
            yield one
        covered = one.end
