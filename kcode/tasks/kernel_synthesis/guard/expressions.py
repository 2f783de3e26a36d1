"""Parses expressions as they are written, and offers only what keeps their types right."""

import functools
import re
import string
from collections.abc import Callable

from kcode.tasks.kernel_synthesis.guard import types
from kcode.tasks.kernel_synthesis.guard.reader import SPELLED, Parser, Reader, Unfamiliar
from kcode.tasks.kernel_synthesis.guard.types import (
    ANY,
    DOUBLE,
    FLOAT,
    INT,
    INTEGER,
    NAMED,
    NUMBER,
    SCALAR,
    TYPES,
    ULONG,
    Type,
)

After = Callable[[Type], int]  # What may follow a value of a type.

_ARITHMETIC, _BITWISE = "+ - * /", "% << >> & | ^"
_TESTS = "< > <= >= == != && ||"
_ASSIGNING, _BITWISE_ASSIGNING = "= += -= *= /=", "%= <<= >>= &= |= ^="
_OPERATORS = f"? {_ARITHMETIC} {_BITWISE} {_TESTS} {_ASSIGNING} {_BITWISE_ASSIGNING}".split()
_CAST_WORDS = ("global", "local", "constant", "private", "const", "volatile")
_LONGEST_NUMBER = 24


class Expressions(Reader):
    """Operators are read from left to right, so a few that precedence allows are not offered."""

    def expression(self, wanted: Type, end: After) -> Parser[Type]:
        left: Type | None = None  # Of the arithmetic since the last test.
        is_test, taken = False, wanted

        def whole(kind: Type) -> Type:
            return Type(INT) if is_test else left.joined(kind) if left else kind

        def after(kind: Type) -> int:
            if not kind.fits(taken):
                return 0
            own, allowed = left.joined(kind) if left else kind, (ends := end(whole(kind)))
            if own.rank > DOUBLE or own.depth:
                steps = "+=" if taken.depth < 0 and not (left or own.is_array) else "+ -"
                return allowed | self.of(steps) * (own.depth == 1)
            is_integer = own.rank <= ULONG
            allowed |= self.of(_ARITHMETIC) | self.of(_BITWISE) * (is_integer and bool(ends))
            if own.width == 1 and end(Type(INT)):
                allowed |= self.of(_TESTS) | self.of("?") * (is_test or is_integer)
            if kind.is_variable and wanted.depth < 0 and not (left or is_test):
                allowed |= self.of(_ASSIGNING) | self.of(_BITWISE_ASSIGNING) * is_integer
            return allowed

        while True:
            kind = yield from self._operand(taken, after)
            if (sign := (yield from self.peek(after(kind)))) not in _OPERATORS:
                return whole(kind)
            yield from self.take()
            left = left.joined(kind) if left else kind.value()
            if sign == "?":
                branch = wanted if wanted.depth >= 0 else NUMBER
                first = yield from self.closed(branch, ":")
                branch = first if first.width > 1 else branch
                other = yield from self.expression(
                    branch, functools.partial(_as_joined, end, first)
                )
                return first.joined(other)
            if sign.endswith("=") and sign not in _TESTS.split():
                right = INTEGER if sign in _BITWISE_ASSIGNING.split() else SCALAR
                right = (left if sign == "=" else INTEGER) if left.depth else right
                yield from self.expression(
                    left if left.width > 1 and not left.depth else right, _always(end(left))
                )
                return left
            if sign in _TESTS.split():
                left, is_test, taken = None, True, SCALAR
            elif left.depth or left.width > 1:
                taken = INTEGER if left.depth else left
            else:
                rank = min(taken.rank, ULONG) if sign in _BITWISE.split() else taken.rank
                taken = Type(rank, taken.width if rank == taken.rank else 1)

    def closed(self, wanted: Type, closer: str) -> Parser[Type]:
        kind = yield from self.expression(wanted, lambda _: self.of(closer))
        yield from self.expect(closer)
        return kind

    def beginnings(self, wanted: Type) -> int:
        """The ids with which an operand may begin."""
        allowed = self.named(lambda kind: kind.may_begin(wanted))
        if wanted.depth > 0:
            return allowed | self.of("&") * bool(self._addressable(wanted))
        if wanted.rank > DOUBLE:
            return allowed
        allowed |= self.of("( - !") | self._digits("", wanted.rank)
        allowed |= self.of("*") * bool(self._pointers(wanted))
        constants = self.words.constants.items()
        allowed |= self.words.where(
            ("constants", wanted.rank), lambda: (n for n, k in constants if k.rank <= wanted.rank)
        )
        return allowed | self.functions(wanted)

    def functions(self, wanted: Type) -> int:
        """Those whose result will do, and whose pointers and images are at hand."""
        kinds = self.variables().values()
        needs = ("a", "p", "image", "canvas", "sampler_t")
        lacking = frozenset(n for n in needs if not any(k.may_begin(_fixed(n)) for k in kinds))

        widths = frozenset(kind.width for kind in kinds) | {1}

        def is_fit(result: str, *arguments: str) -> bool:
            least = FLOAT if arguments[0] == "f" else INT if wanted.width == 1 else 0
            rank = NAMED[result].rank if result in NAMED else least
            is_wide = result[0] != "p" or wanted.width in (0, int(result[1:]))
            is_wide &= not arguments[0][1:].isdigit() or int(arguments[0][1:]) in widths
            return is_wide and rank <= wanted.rank and lacking.isdisjoint(arguments)

        known = self.words.signatures.items()
        return self.words.where(
            (wanted[:2], lacking, widths), lambda: (n for n, s in known if is_fit(*s))
        )

    def _addressable(self, wanted: Type) -> int:
        return self.named(lambda kind: kind.may_begin(wanted) and not kind.is_const)

    def _pointers(self, wanted: Type) -> int:
        return self.named(lambda k: k.depth == k.width == 1 and k.may_begin(wanted))

    def _operand(self, wanted: Type, after: After) -> Parser[Type]:
        token = yield from self.take(self.beginnings(wanted) if self._next is None else 0)
        number = wanted if wanted.depth >= 0 else NUMBER
        if token in ("-", "+", "~", "++", "--"):
            return (yield from self._operand(number, lambda kind: after(kind.value()))).value()
        if token == "!":
            yield from self._operand(SCALAR, lambda _: after(Type(INT)))
            return Type(INT)
        if token == "&":
            yield from self.peek(self._addressable(wanted))
            pointed = Type(DOUBLE, max(wanted.width, 1))

            def pointer(kind: Type) -> int:
                is_whole = kind.is_variable and kind.width == pointed.width
                return after(kind._replace(depth=1)) * is_whole

            return (yield from self._operand(pointed, pointer))._replace(depth=1).value()
        if token == "*":
            name = yield from self.peek(self._pointers(wanted))
            if name in (variables := self.variables()):
                yield from self.take()
                return (yield from self._postfixes(variables[name].element(), after))
            return (yield from self._operand(ANY, lambda kind: after(kind.element()))).element()
        if token == "(":
            casts = self.words.where(
                ("casts", wanted.rank),
                lambda: (n for n, k in TYPES.items() if k.rank <= wanted.rank),
            )
            token = yield from self.peek(self.beginnings(number) | casts)
            if token in TYPES or token in _CAST_WORDS:
                return (yield from self._cast(after))
            kind = (yield from self.closed(number, ")")).value()
        elif token.startswith(SPELLED):
            kind = yield from self._spelled(token[1:], wanted, after)
        elif token in (variables := self.variables()):
            kind = variables[token]
        elif token in self.words.signatures:
            kind = yield from self._call(self.words.signatures[token], number)
        elif token.isidentifier():
            kind = self.words.constants.get(token) or (yield from self._unknown(wanted, after))
        else:
            raise Unfamiliar
        return (yield from self._postfixes(kind, after, max(0, wanted.depth)))

    def _postfixes(self, kind: Type, after: After, depth: int = 0) -> Parser[Type]:
        """No subscript takes it below `depth`."""
        while True:
            allowed = after(kind) | self.of("[") * (kind.depth > depth)
            allowed |= self.of(".") * (kind.width > 1 and not kind.depth)
            if kind.is_variable and kind.rank <= ULONG:
                allowed |= self.of("++ --") * bool(after(kind.value()))
            if (token := (yield from self.peek(allowed))) not in ("[", ".", "++", "--"):
                return kind
            yield from self.take()
            if token == "[":
                yield from self.closed(INTEGER, "]")
                kind = kind.element()
            elif token == ".":
                own = [name for name, place in types.COMPONENTS.items() if place < kind.width]
                own += ["xy", "xyz"][: kind.width - 2]
                name = yield from self.take(self.words.union(own))
                half = name in ("lo", "hi", "even", "odd")
                width = kind.width // 2 if half else len(name.removeprefix("s"))
                kind = kind._replace(width=max(1, width))
            else:
                kind = kind.value()

    def _cast(self, after: After) -> Parser[Type]:
        """Or a vector's literal. Its opening bracket has been read."""
        kind = Type(INT)
        while (token := (yield from self.take(self.of(")")))) != ")":
            is_unsigned = kind == TYPES["unsigned"]
            kind = kind._replace(depth=1) if token == "*" else TYPES.get(token, kind)
            kind = kind._replace(rank=kind.rank + 1) if is_unsigned and token in TYPES else kind
        if kind.depth or kind.width == 1:
            yield from self._operand(
                ANY if kind.depth else SCALAR, lambda k: after(kind) * k.fits(SCALAR)
            )
            return kind
        yield from self.expect("(")
        for count in range(1, kind.width + 1):
            ends = self.of(")" if count == kind.width else ", )" if count == 1 else ",")
            yield from self.expression(SCALAR, _always(ends))
            if (yield from self.take()) == ")":
                break
        return (yield from self._postfixes(kind, after))

    def _call(self, signature: list[str], wanted: Type) -> Parser[Type]:
        result, *arguments = signature
        yield from self.expect("(")
        kinds: list[Type] = []
        for place, code in enumerate(arguments, 1):
            closer, first = ")" if place == len(arguments) else ",", kinds[0] if kinds else wanted
            taken, is_whole = _argument(code, result, first, wanted)
            ends = functools.partial(_if_whole, self.of(closer), is_whole)
            kinds.append((yield from self.expression(taken, ends)))
            if (yield from self.take()) == ")":
                break
        if result[0] == "p":
            return Type(kinds[-1].rank, int(result[1:]))
        return Type(kinds[0].rank, kinds[0].width) if result == "=" else NAMED[result]

    def _spelled(self, text: str, wanted: Type, after: After) -> Parser[Type]:
        """A model may spell only numbers. A prompt has names and strings too."""
        while True:
            kind = types.literal(text)
            ends = after(kind) if kind and kind.rank <= max(wanted.rank, INT) else 0
            if not (yield from self.peek(ends | self._digits(text, wanted.rank))).startswith(
                SPELLED
            ):
                return kind or (yield from self._unknown(wanted, after))
            text += (yield from self.take())[1:]

    def _digits(self, text: str, rank: int) -> int:
        shape = re.sub("[2-7]", "1", text).replace("9", "8")
        shape = re.sub(r"(?<=\d)[08]", "1", shape) if types.literal(text) else shape
        return self.words.where((shape, rank), lambda: _going_on(shape, rank))

    def _unknown(self, wanted: Type, after: After) -> Parser[Type]:
        """A prompt's constant or call is taken to be what its place wants."""
        kind = Type(min(wanted.rank, FLOAT), wanted.width or 1)
        if (yield from self.peek(self.of("(") | after(kind))) == "(":
            while (yield from self.take()) != ")":
                if (yield from self.peek(self.beginnings(ANY))) != ")":
                    yield from self.expression(ANY, lambda _: self.of(", )"))
        return kind


def _always(allowed: int) -> After:
    return lambda _: allowed


def _as_joined(end: After, first: Type, other: Type) -> int:
    return end(first.joined(other))


def _if_whole(closer: int, is_whole: Callable[[Type], bool], kind: Type) -> int:
    return closer * is_whole(kind)


def _fixed(code: str) -> Type:
    """What an argument takes, where no other argument matters."""
    pointers = {"a": Type(INT + 1, -1, 1), "p": Type(DOUBLE, 0, 1, is_const=True)}
    return pointers.get(code) or NAMED.get(code, INTEGER)


def _argument(
    code: str, result: str, first: Type, wanted: Type
) -> tuple[Type, Callable[[Type], bool]]:
    """What it takes, and whether a value settles which overload is meant."""
    if code in ("f", "u", "n"):
        taken = Type(wanted.rank, wanted.width) if result == "=" else NUMBER
        taken = taken if code != "u" or taken.rank <= ULONG else INTEGER
        return taken, lambda kind: code != "f" or kind.rank >= FLOAT
    if code in ("=", "~"):
        return Type(first.rank, first.width), lambda kind: code == "~" or kind.rank == first.rank
    if code[0] == "n":
        width = int(code[1:])
        return NUMBER if width > 1 else SCALAR, lambda kind: kind.width == width
    if code == "p" and result == "void":
        return Type(first.rank, 1, 1), lambda _: True
    if code == "p" and wanted.width > 1:
        return Type(wanted.rank, 1, 1, is_const=True), lambda _: True
    return _fixed(code), lambda kind: code != "int" or kind.rank == INT


def _going_on(text: str, rank: int) -> list[str]:
    """The characters after which `text` can still become a number of that rank at most."""

    def is_hopeful(begun: str) -> bool:
        kinds = (types.literal(begun + ending) for ending in ("", "0", "f", "0f", ".f"))
        return any(kind and kind.rank <= max(rank, INT) for kind in kinds)

    characters = string.hexdigits + ".xuUlL+-" if len(text) < _LONGEST_NUMBER else ".f"
    return [SPELLED + one for one in characters if is_hopeful(text + one)]
