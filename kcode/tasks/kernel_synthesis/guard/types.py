"""As much of OpenCL C's types as it takes to foresee the compiler's commonest errors."""

import re
from typing import NamedTuple

from kcode.execution.opencl.prelude import SCALARS, WIDTHS

# In the order of the usual arithmetic conversions.
RANKS = "bool char uchar short ushort int uint long ulong half float double".split()  # noqa: SIM905
INT, ULONG, FLOAT, DOUBLE = map(RANKS.index, ("int", "ulong", "float", "double"))
IMAGE, SAMPLER, VOID = range(len(RANKS), len(RANKS) + 3)


class Type(NamedTuple):
    """Of a value, or else the most that a place takes: no higher rank, and no other vector."""

    rank: int
    width: int = 1  # 0 takes any. A pointer of 0 takes any scalars, and of -1 what atomics do.
    depth: int = 0  # Stars and array bounds. -1 takes any.
    space: str = ""  # Of what it points to, or an image's access.
    is_const: bool = False  # Of what it points to, if it is a pointer.
    is_array: bool = False
    is_variable: bool = False  # It can be assigned to.

    def element(self) -> "Type":
        depth = max(0, self.depth - 1)
        return self._replace(depth=depth, is_variable=not depth and not self.is_const)

    def value(self) -> "Type":
        return self._replace(is_variable=False)

    def fits(self, wanted: "Type") -> bool:
        if wanted.depth < 0 or (self.depth and self.depth == wanted.depth):
            return True
        is_same = self.width == wanted.width and self.rank == wanted.rank
        return not (self.depth or wanted.depth) and (self.width == 1 or not wanted.width or is_same)

    def may_begin(self, wanted: "Type") -> bool:
        """Whether subscripts and components can make of it what is wanted."""
        if wanted.depth > 0:
            ranks = {0: range(IMAGE), -1: (INT, INT + 1)}.get(wanted.width, (wanted.rank,))
            is_alike = self.rank in ranks and self.width == max(wanted.width, 1)
            is_alike &= wanted.space in ("", self.space) and bool(self.space or wanted.width >= 0)
            return is_alike and self.depth >= wanted.depth and self.is_const <= wanted.is_const
        if wanted.rank in (IMAGE, SAMPLER):
            return self.rank == wanted.rank and self.space == wanted.space
        return self.rank <= wanted.rank

    def joined(self, other: "Type") -> "Type":
        """Of arithmetic on the two."""
        if self.depth or self.width > 1 or other.width > 1:
            return (self if self.depth or self.width > 1 else other).value()
        return Type(max(self.rank, other.rank, INT))


ANY, NUMBER, SCALAR, INTEGER = Type(DOUBLE, 0, -1), Type(DOUBLE, 0), Type(DOUBLE), Type(ULONG)

TYPES = {
    f"{name}{width if width > 1 else ''}": Type(RANKS.index(name), width)
    for name in SCALARS
    for width in (1, *WIDTHS)
    if name != "half"
} | {"bool": Type(0), "size_t": INTEGER, "unsigned": Type(INT + 1)}
HANDLES = {"image2d_t": Type(IMAGE), "sampler_t": Type(SAMPLER)}
CONSTANTS = {
    r"CLK_\w+_FENCE|U?INT_M..|true|false": Type(INT),
    r"M_\w+_F|FLT_(MAX|MIN|EPSILON)|INFINITY|MAXFLOAT": Type(FLOAT),
    r"M_(PI|E)|DBL_(MAX|MIN|EPSILON)": Type(DOUBLE),
}
COMPONENTS = {"x": 0, "y": 1, "z": 2, "w": 3} | {f"s{n:x}": n for n in range(16)}

# A result, and each argument. The first may be f: floating, u: integer, or n: any number, of the
# width that follows it. Then = is of its rank, and ~ may be lower. i is a scalar integer, p a
# pointer, and a one that atomics take. Anything else is `NAMED`.
_SIGNATURES = {
    "size_t i": "get_(global|local|group)_(id|size)|get_num_groups|get_global_offset",
    "void i": "barrier|mem_fence",
    "= f": "a?(sin|cos|tan)h?|(sin|cos)pi|cbrt|ceil|erfc?|exp(2|10|m1)?|fabs|floor|log(2|10|1p)?"
    "|rint|round|(r|half_)?sqrt|trunc|degrees|radians|sign|normalize"
    "|native_(cos|sin|exp|log|recip|r?sqrt)",
    "= f ~": "atan2|copysign|fdim|fmax|fmin|fmod|hypot|powr?|step|native_(divide|powr)",
    "= f ~ ~": "fma|mad|mix|smoothstep",
    "float f": "(fast_)?length",
    "float f ~": "dot|distance",
    "= n =": "max|min",
    "= n = =": "clamp",
    "= u": "abs|popcount|clz",
    "int int int": "mul24",
    "int int int int": "mad24",
    "= a": "atomic_(inc|dec)|atom_(inc|dec)",
    "= a i": "atom(ic)?_(add|sub|xchg|min|max|and|or|xor)",
    "= a i i": "atomic_cmpxchg",
    "int image": "get_image_(width|height)",
    "float4 image sampler_t int2": "read_imagef",
    "uint4 image sampler_t int2": "read_imageui",
    "void canvas int2 float4": "write_imagef",
    "void canvas int2 uint4": "write_imageui",
}
NAMED = TYPES | HANDLES | {"void": Type(VOID)}
NAMED |= {"image": Type(IMAGE, space="read_only"), "canvas": Type(IMAGE, space="write_only")}


def signature(name: str) -> list[str]:
    """Of a built-in function that the guard knows, or else empty.

    >>> signature("pow"), signature("convert_int4"), signature("printf")
    (['=', 'f', '~'], ['int4', 'n4'], [])
    """
    if (found := re.fullmatch(r"convert_([a-z]+(\d*))", name)) and found[1] in TYPES:
        return [found[1], f"n{found[2] or 1}"]
    if found := re.fullmatch(r"v(load|store)(\d+)", name):
        return [f"p{found[2]}", "i", "p"] if found[1] == "load" else ["void", f"n{found[2]}", *"ip"]
    return next((k.split() for k, names in _SIGNATURES.items() if re.fullmatch(names, name)), [])


def literal(text: str) -> Type | None:
    """Of a whole number as C spells it.

    >>> [kind and RANKS[kind.rank] for kind in map(literal, ["7", "0xffu", "1e3", ".5f", "2f"])]
    ['int', 'uint', 'double', 'float', None]
    """
    if found := re.fullmatch(r"(?i)(?:0[0-7]*|[1-9]\d{0,9}|0x[\da-f]{1,16})(u?)(l?)", text):
        return Type(INT + bool(found[1]) + 2 * bool(found[2]))
    found = re.fullmatch(r"(?i)(?:(?:\d+\.\d*|\.\d+)(?:e[+-]?\d\d?)?|\d+e[+-]?\d\d?)(f?)", text)
    return found and Type(FLOAT if found[1] else DOUBLE)
