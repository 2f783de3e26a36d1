"""libclang's syntax tree of one text. It runs in a worker, since a text can crash or hang it."""

import ctypes
import itertools
import posixpath
import string
from collections.abc import Sequence

from clang import cindex
from clang.cindex import Cursor, CursorKind, TypeKind

from kcode.execution.opencl.lexer import variable_names

_lib = cindex.conf.lib
_INDEX = cindex.Index.create()
_KERNEL_CONVENTION = 200  # libclang has no name for it.
_SKIP, _ENTER = 1, 2
_SPACES = {1: "global", 2: "local"}  # Of Clang's LangAS.
_STEPPING = range(1, 5)  # The ++ and -- of CXUnaryOperatorKind.
# The built-ins that store, each with the place of the argument that says where.
_STORING = {"atomic_": 0, "atom_": 0, "async_work_group": 0, "vstore": -1}

# Of code that is undefined, or that only pads the counts.
WARNINGS = (
    *("-Wuninitialized", "-Wsometimes-uninitialized", "-Wdivision-by-zero", "-Warray-bounds"),
    *("-Wunsequenced", "-Wunused-value", "-Wunused-comparison", "-Wtautological-compare"),
)

# The wheel's bindings lack these.
for _name, _arguments, _result in [
    ("clang_getCursorBinaryOperatorKind", [Cursor], ctypes.c_int),
    ("clang_getCursorUnaryOperatorKind", [Cursor], ctypes.c_int),
    ("clang_getAddressSpace", [cindex.Type], ctypes.c_uint),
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
            file, line = diagnostic.location.file, diagnostic.location.line
            raise Rejected(located(diagnostic.spelling, file.name if file else path, line, path))
    return unit


def warning(unit: cindex.TranslationUnit) -> str:
    """The first of `WARNINGS`, if it was parsed with them."""
    return next((one.spelling for one in unit.diagnostics if one.option in WARNINGS), "")


def located(error: str, file: str, line: int | str, main: str) -> str:
    """With its line, and its file's name if that is a header."""
    return f"line {line}{f' of {posixpath.basename(file)}' * (file != main)}: {error}"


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


def address_space(kind: cindex.Type) -> str | None:
    """global, local, or None for any other."""
    return _SPACES.get(_lib.clang_getAddressSpace(kind.get_canonical()))


def pointed_space(kind: cindex.Type) -> str | None:
    """The same of what a pointer points to."""
    kind = kind.get_canonical()
    return address_space(kind.get_pointee()) if kind.kind == TypeKind.POINTER else None


def writes_memory(unit: cindex.TranslationUnit) -> bool:
    """Whether the text stores to global memory or to an image, itself or through a built-in."""
    kinds = (
        *(CursorKind.BINARY_OPERATOR, CursorKind.COMPOUND_ASSIGNMENT_OPERATOR),
        *(CursorKind.UNARY_OPERATOR, CursorKind.CALL_EXPR),
    )
    return any(_writes(node) for function in functions(unit) for node in nodes(function, kinds))


def _writes(node: Cursor) -> bool:
    if node.kind != CursorKind.CALL_EXPR:
        assigns = node.kind == CursorKind.COMPOUND_ASSIGNMENT_OPERATOR or operator(node) == "="
        assigns = assigns or _lib.clang_getCursorUnaryOperatorKind(node) in _STEPPING
        return assigns and address_space(next(node.get_children()).type) == "global"
    name = node.spelling
    places = [place for start, place in _STORING.items() if name.startswith(start)]
    if not places or name.startswith("atomic_load") or node.get_definition():
        return name.startswith("write_image")
    where = list(node.get_arguments())[places[0] :][:1]
    while where and where[0].kind == CursorKind.UNEXPOSED_EXPR:
        if pointed_space(where[0].type) == "global":
            break
        where = list(where[0].get_children())  # Through the conversion to a generic pointer.
    return bool(where) and pointed_space(where[0].type) == "global"


def places_of(tokens: Sequence[str]) -> dict[int, int]:
    """Each one's place by its offset, in a text with one space after each."""
    starts = itertools.accumulate((len(token.encode()) + 1 for token in tokens), initial=0)
    return dict(zip(starts, range(len(tokens)), strict=False))


def renamed(unit: cindex.TranslationUnit, tokens: Sequence[str]) -> list[str]:
    """`tokens`, which were parsed with one space after each, with what they declare renamed.

    Functions become A, B, …, and each one's variables a, b, …, in the order of declaration. What
    the text declares outside its functions keeps its name, which nothing else is then given.
    """
    places, result = places_of(tokens), list(tokens)
    names: dict[int, str] = {}
    declared = CursorKind.PARM_DECL, CursorKind.VAR_DECL
    defined, outside = functions(unit), places
    for function in defined:
        first, last = function.extent.start.offset, function.extent.end.offset
        outside = {start: n for start, n in outside.items() if not first <= start < last}
    taken = {tokens[place] for place in outside.values()}
    capitals = itertools.filterfalse(taken.__contains__, string.ascii_uppercase)
    for function in defined:
        if function.spelling not in taken:
            names[_offset(function)] = next(capitals, function.spelling)
        unused = itertools.filterfalse(taken.__contains__, variable_names())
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
