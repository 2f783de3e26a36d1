"""libclang's syntax tree of one text. It runs in a worker, since a text can crash or hang it."""

import ctypes
import itertools
import string
from collections.abc import Sequence

from clang import cindex
from clang.cindex import Cursor, CursorKind

from kcode.execution.opencl.lexer import variable_names

_lib = cindex.conf.lib
_INDEX = cindex.Index.create()
_KERNEL_CONVENTION = 200  # libclang has no name for it.
_SKIP, _ENTER = 1, 2
_STORING = ("atomic_", "atom_", "vstore", "write_image")

# The wheel's bindings lack these.
for _name, _arguments, _result in [
    ("clang_getCursorBinaryOperatorKind", [Cursor], ctypes.c_int),
    ("clang_getFunctionTypeCallingConv", [cindex.Type], ctypes.c_int),
    ("clang_getFileLocation", [cindex.SourceLocation, *[ctypes.c_void_p] * 4], None),
    ("clang_Cursor_Evaluate", [Cursor], ctypes.c_void_p),
    ("clang_EvalResult_getAsUnsigned", [ctypes.c_void_p], ctypes.c_ulonglong),
    ("clang_EvalResult_dispose", [ctypes.c_void_p], None),
]:
    getattr(_lib, _name).argtypes, getattr(_lib, _name).restype = _arguments, _result

# In the order of CXBinaryOperatorKind, from 3.
_OPERATORS = "* / % + - << >> <=> < > <= >= == != & ^ | && || = *= /= %= += -= <<= >>= &= ^= |= ,"
_OPERATOR = dict(enumerate(_OPERATORS.split(), 3))


class Rejected(Exception):
    """The text is not a program. The message is the compiler's first error."""


def parse(path: str, text: str, arguments: Sequence[str]) -> cindex.TranslationUnit:
    try:
        unit = _INDEX.parse(path, arguments, [(path, text)])
    except cindex.TranslationUnitLoadError:
        raise Rejected("the compiler crashed") from None
    for diagnostic in unit.diagnostics:
        if diagnostic.severity >= cindex.Diagnostic.Error:
            raise Rejected(f"line {diagnostic.location.line}: {diagnostic.spelling}")
    return unit


def functions(unit: cindex.TranslationUnit) -> list[Cursor]:
    """Those with a body, in order."""
    return [f for f in nodes(unit.cursor, [CursorKind.FUNCTION_DECL], _SKIP) if f.is_definition()]


def is_kernel(function: Cursor) -> bool:
    return _lib.clang_getFunctionTypeCallingConv(function.type) == _KERNEL_CONVENTION


def nodes(root: Cursor, kinds: Sequence[CursorKind], then: int = _ENTER) -> list[Cursor]:
    """Those of some kinds beneath `root`, in one pass. Asking each for its children is slower."""
    wanted, found = {kind.value for kind in kinds}, []

    def visit(node: Cursor, parent: Cursor, data: object) -> int:
        if node._kind_id in wanted:
            node._tu = root._tu
            found.append(node)
        return then

    _lib.clang_visitChildren(root, cindex.callbacks["cursor_visit"](visit), found)
    return found


def operator(node: Cursor) -> str | None:
    """Of a binary operator or an assignment."""
    return _OPERATOR.get(_lib.clang_getCursorBinaryOperatorKind(node))


def integer(node: Cursor) -> int | None:
    """The value of an integer literal."""
    if node._kind_id != CursorKind.INTEGER_LITERAL.value:
        return None
    result = _lib.clang_Cursor_Evaluate(node)
    value = _lib.clang_EvalResult_getAsUnsigned(result)
    _lib.clang_EvalResult_dispose(result)
    return value


def writes_memory(unit: cindex.TranslationUnit) -> bool:
    """Whether the text assigns to global memory, or calls a built-in that stores."""
    kinds = (
        CursorKind.BINARY_OPERATOR,
        CursorKind.COMPOUND_ASSIGNMENT_OPERATOR,
        CursorKind.CALL_EXPR,
    )
    for node in (node for function in functions(unit) for node in nodes(function, kinds)):
        if node.kind == CursorKind.CALL_EXPR:
            if node.spelling.startswith(_STORING) and not node.spelling.startswith("atomic_load"):
                return True
        elif node.kind != CursorKind.BINARY_OPERATOR or operator(node) == "=":
            written = next(node.get_children()).type.get_canonical().spelling
            if "__global" in written and "*" not in written:
                return True
    return False


def renamed(unit: cindex.TranslationUnit, tokens: Sequence[str]) -> list[str]:
    """`tokens`, which were parsed with one space after each, with what they declare renamed.

    Functions become A, B, …, and each one's variables a, b, …, in the order of declaration.
    """
    starts = itertools.accumulate((len(token.encode()) + 1 for token in tokens), initial=0)
    places, result = {start: place for place, start in enumerate(starts)}, list(tokens)
    names: dict[int, str] = {}
    declared = CursorKind.PARM_DECL, CursorKind.VAR_DECL
    for function, name in zip(functions(unit), string.ascii_uppercase, strict=False):
        names[_offset(function)], unused = name, variable_names()
        for node in (function, *nodes(function, [*declared, CursorKind.DECL_REF_EXPR])):
            place = places.get(offset := _offset(node))
            if place is None or tokens[place] != node.spelling:  # Unnamed, or a macro's own.
                continue
            if node.kind in declared and offset not in names:
                names[offset] = next(unused)
            result[place] = names.get(_offset(node.referenced), tokens[place])
    return result


def _offset(node: Cursor) -> int:
    """Where the main file spells it, even as a macro's argument, or else -1."""
    file, offset = cindex.c_object_p(), ctypes.c_uint()
    _lib.clang_getFileLocation(node.location, ctypes.byref(file), None, None, ctypes.byref(offset))
    is_own = file and cindex.File(file).name == node._tu.spelling
    return offset.value if is_own else -1
