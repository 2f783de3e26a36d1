"""The calls that a function makes, in the order in which they end: arguments before their call."""

import collections
import re
import sys

from tree_sitter import Node

from kcode.data.functions.languages import Language, matches, text_of

_IDENTIFIER = re.compile(r"[^\W\d]\w*")
_TYPE_WORD = re.compile(r"\w+(?![\w\s]*\.)|\[\]|[<>,?]")
_DECLARATIONS = """
    (local_variable_declaration type: (_) @type declarator: (_ name: (_) @name))
    (formal_parameter type: (_) @type name: (_) @name)
    (enhanced_for_statement type: (_) @type name: (_) @name)
    (spread_parameter (_) @type . (variable_declarator name: (_) @name)) @many
    (instanceof_expression right: (_) @type name: (_) @name)
    (resource type: (_) @type name: (_) @name)
    (catch_formal_parameter (catch_type) @type name: (_) @name)
"""
_CLASSES = ("class_declaration", "enum_declaration", "interface_declaration", "record_declaration")

Scopes = dict[int, dict[str, str]]  # By a node's id, the type of each field that it declares.


def api_sequence(
    function: Node, span: tuple[int, int], language: Language, scopes: Scopes
) -> tuple[str, ...]:
    """Of the calls in a `span` of the node's bytes.

    The functions of one tree share `scopes`, so a class is read once for all its methods.
    """
    calls = matches(language, language.calls, function, span)
    calls = [match for match in calls if span[0] <= match["call"].start_byte]
    calls.sort(key=lambda match: (match["call"].end_byte, -match["call"].start_byte))
    if language.name == "java":
        types = _JavaTypes(function, span, language, scopes)
        words = (word for match in calls for word in types.words(match["call"]))
    else:
        words = (word for match in calls for word in _dotted_name(text_of(match["callee"])))
    return tuple(map(sys.intern, words))


def _dotted_name(callee: str) -> list[str]:
    """Other languages need not declare a receiver's type, so the name itself stands for it."""
    callee = re.sub(r"<[^()]*>", "", callee)  # Type arguments.
    tail = callee[max(callee.rfind(end) for end in ")]}\"'") + 1 :]
    return [word for word in _IDENTIFIER.findall(tail) if word not in ("self", "this")]


class _JavaTypes:
    """What one method and the classes around it declare."""

    def __init__(
        self, method: Node, span: tuple[int, int], language: Language, scopes: Scopes
    ) -> None:
        self._locals: dict[str, list[tuple[int, str]]] = {}
        for match in matches(language, _DECLARATIONS, method, span):
            name, kind = match["name"], text_of(match["type"])
            if kind == "var":  # A constructor or a cast shows the type.
                kind = _field(name.next_named_sibling or name, "type")
            declared = name.start_byte, kind + "[]" * ("many" in match)
            self._locals.setdefault(text_of(name), []).append(declared)
        self._fields = collections.ChainMap[str, str]()
        self._own_class, outer = "", method.parent
        while outer:
            if outer.type in _CLASSES:
                self._own_class = self._own_class or _field(outer, "name")
            if outer.id not in scopes:
                scopes[outer.id] = _declared_fields(outer)
            self._fields.maps.append(scopes[outer.id])
            outer = outer.parent

    def words(self, call: Node) -> list[str]:
        """The type, if it can be known without compiling, and then the member."""
        if call.type == "method_invocation":
            kind, member = self._type_of(call.child_by_field_name("object")), _field(call, "name")
        else:
            kind, member = _field(call, "type"), "cast" if call.type == "cast_expression" else "new"
        return [*_TYPE_WORD.findall(kind.replace("[ ]", "[]").replace("<>", "")), member]

    def _type_of(self, receiver: Node | None) -> str:
        while receiver and receiver.type == "parenthesized_expression":
            receiver = receiver.named_children[-1]
        if receiver is None or receiver.type == "this":
            return self._own_class
        if receiver.type == "identifier":
            name = text_of(receiver)
            earlier = [one for one in self._locals.get(name, ()) if one[0] < receiver.start_byte]
            kind = max(earlier)[1] if earlier else self._fields.get(name)
            is_class = name[:1].isupper() and not name.isupper()
            return (name if is_class else "") if kind is None else kind
        if receiver.type == "field_access" and _field(receiver, "object") == "this":
            return self._fields.get(_field(receiver, "field"), "")
        return "String" if receiver.type == "string_literal" else _field(receiver, "type")


def _declared_fields(node: Node) -> dict[str, str]:
    fields: dict[str, str] = {}
    if node.type == "record_declaration":
        for part in node.children_by_field_name("parameters")[0].named_children:
            fields.setdefault(_field(part, "name"), _field(part, "type"))
    for field in (n for n in node.named_children if n.type == "field_declaration"):
        for one in field.children_by_field_name("declarator"):
            fields.setdefault(_field(one, "name"), _field(field, "type"))
    return fields


def _field(node: Node, name: str) -> str:
    return text_of(node.child_by_field_name(name))
