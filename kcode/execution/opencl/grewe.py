"""Grewe's features by BenchPress's rules, which `docs/kernel-features.md` gives."""

import collections
import re
from collections.abc import Iterator, Mapping

from clang.cindex import Cursor, CursorKind, TranslationUnit

from kcode.execution.opencl import tree
from kcode.metrics.features import with_ratios

_ARITHMETIC = frozenset("+-*/%")
_COMPUTING = _ARITHMETIC | {"<<", ">>", "&", "|", "^", "<<=", ">>="}
_RELATIONAL = frozenset(["<", ">", "<=", ">=", "==", "!="])
_COSTLY, _COST = ("exp", "log", "sqrt"), 15
_ATOMIC = re.compile(
    r"atomic_(add|sub|xchg|inc|dec|cmpxchg|min|max|and|or|xor|init|work_item_fence|store|load"
    r"|exchange|compare_exchange_\w+|fetch_\w+|flag_\w+)(_explicit)?"
)
_COUNTED = (
    *(CursorKind.BINARY_OPERATOR, CursorKind.COMPOUND_ASSIGNMENT_OPERATOR, CursorKind.CALL_EXPR),
    *(CursorKind.DECL_REF_EXPR, CursorKind.ARRAY_SUBSCRIPT_EXPR),
)

Counted = list[tuple[Cursor, str, int]]  # A node, a feature, and what the one adds to the other.


def kernel_features(unit: TranslationUnit) -> Iterator[tuple[Cursor, dict[str, float], Counted]]:
    """Each kernel, with its features and what they were counted on."""
    earlier: dict[str, collections.Counter[str]] = {}
    for function in tree.functions(unit):
        earlier[function.get_usr()] = counts = collections.Counter[str]()
        counted = [one for one in _occurrences(function, earlier) if one[2]]
        for _, name, amount in counted:
            counts[name] += amount
        if tree.is_kernel(function):
            yield function, with_ratios(counts), counted


def _occurrences(
    function: Cursor, earlier: Mapping[str, Mapping[str, int]]
) -> Iterator[tuple[Cursor, str, int]]:
    # libclang visits the `a` of `a ?: b` three times. `data[1]` is an expression's address.
    for node in {node.data[1]: node for node in tree.nodes(function, _COUNTED)}.values():
        if node.kind == CursorKind.DECL_REF_EXPR:
            space = _address_space(variable := node.referenced)
            is_parameter = variable.kind == CursorKind.PARM_DECL
            yield node, "mem", space == "local" or (space == "global" and is_parameter)
        elif node.kind == CursorKind.ARRAY_SUBSCRIPT_EXPR:
            base, index = node.get_children()
            while base.kind == CursorKind.UNEXPOSED_EXPR and (inner := list(base.get_children())):
                base = inner[0]  # Through the implicit conversions.
            if base.kind == CursorKind.DECL_REF_EXPR:
                space = _address_space(base.referenced)
                yield node, "localmem", space == "local"
                yield node, "coalesced", space == "global" and _is_coalesced(index)
        elif node.kind == CursorKind.CALL_EXPR:
            if called := node.get_definition():
                yield from ((node, *pair) for pair in earlier.get(called.get_usr(), {}).items())
            else:
                yield node, "comp", _COST * (node.spelling in _COSTLY)
                yield node, "atomic", bool(_ATOMIC.fullmatch(node.spelling))
        else:
            yield node, "comp", (operator := tree.operator(node)) in _COMPUTING
            yield node, "rational", operator in _RELATIONAL


def _address_space(variable: Cursor) -> str | None:
    """Of a local variable, or else of what a pointer points to."""
    if variable.kind not in (CursorKind.PARM_DECL, CursorKind.VAR_DECL):
        return None
    own = tree.address_space(variable.type)
    # A parameter that is written `global int a[]` is a pointer, though its type says otherwise.
    is_own = own == "local" or (own and variable.kind == CursorKind.PARM_DECL)
    return own if is_own else tree.pointed_space(variable.type)


def _is_coalesced(index: Cursor) -> bool:
    if (operator := tree.operator(index)) is None:
        return index.kind != CursorKind.CALL_EXPR
    values = [tree.integer(operand) for operand in index.get_children()]
    return operator in _ARITHMETIC and (None not in values or 0 in values or 1 in values)
