"""Parses a kernel's parameters, declarations and statements as they are written."""

from kcode.execution.opencl.lexer import VARIABLE
from kcode.tasks.kernel_synthesis.guard.expressions import Expressions
from kcode.tasks.kernel_synthesis.guard.reader import Parser, Unfamiliar, Words
from kcode.tasks.kernel_synthesis.guard.types import (
    ANY,
    HANDLES,
    IMAGE,
    NAMED,
    SCALAR,
    TYPES,
    ULONG,
    VOID,
    Type,
)

_SPACES = ("global", "local", "constant", "read_only", "write_only")
_QUALIFIERS = frozenset([*_SPACES, "private", "const", "volatile", "restrict", "signed"])
_SIGNED = "char short int long"


class Statements(Expressions):
    """`reserved` are the names that the text after the hole declares."""

    def __init__(self, words: Words, reserved: int = 0) -> None:
        super().__init__(words)
        self._reserved, self._loops = reserved, 0
        self._is_conditional = False  # A jump anywhere else would leave what follows it dead.
        self._initialized = ""  # Its own value is not yet of any use.
        self._types = words.where("types", lambda: TYPES)

    def names(self) -> set[str]:
        """Those that the next statement could use."""
        return {*self.variables(), self._initialized}

    def kernel(self) -> Parser[None]:
        yield from self.expect("kernel void")
        allowed = self.of("A")
        while (yield from self.take(allowed)) != "(":
            allowed = self.of("(")
        while (yield from self._parameter()) != ")":
            pass
        yield from self.expect("{")
        yield from self._block()

    def _parameter(self) -> Parser[str]:
        """With the comma or bracket after it."""
        plain = self._types & ~self.of("bool size_t")
        first = plain | self.of("const volatile " + " ".join([*_SPACES, *HANDLES]))
        if (yield from self.peek(first)) != ")":
            kind = yield from self._specifiers(plain, is_parameter=True)
            yield from self._declarator(kind, is_parameter=True)
        return (yield from self.take(self.of(", )")))

    def _specifiers(self, names: int, is_parameter: bool = False) -> Parser[Type]:
        seen: list[str] = []
        kind: Type | None = None
        while True:
            space = next((word for word in seen if word in _SPACES), "")
            is_const = "const" in seen or space == "constant"
            if kind:
                kind = kind._replace(space=space or "read_only" * (kind.rank == IMAGE))
                allowed = self._declarators(kind, is_parameter)
                allowed |= self.of(_SIGNED) * (seen[-1] == "unsigned")
            elif space.endswith("only"):
                allowed = self.of("image2d_t")
            else:
                allowed = names if is_parameter or space != "global" else self._pointed()
                allowed |= self.of("const") * (not is_const) | self.of("volatile") * is_parameter
                allowed |= self.of("global") * (is_parameter and not space)
            token = yield from self.peek(allowed)
            if token in TYPES or token in HANDLES:
                kind = NAMED[token]
                kind = kind._replace(rank=kind.rank + 1) if "unsigned" in seen else kind
            elif token not in _QUALIFIERS:
                if not kind:
                    raise Unfamiliar
                return kind._replace(is_const=is_const)
            seen.append((yield from self.take()))

    def _declarators(self, kind: Type, is_parameter: bool) -> int:
        """What is global or constant is a pointer, and so is a local parameter."""
        is_pointer = kind.space in ("global", "constant") or (
            is_parameter and kind.space == "local"
        )
        return self.of("*") if is_pointer else self._fresh()

    def _pointed(self) -> int:
        """The types of global memory that a new pointer could be given."""
        kinds = {k[:2] for k in self.variables().values() if k.space == "global" and not k.is_const}
        return self.words.union(name for name, kind in TYPES.items() if kind[:2] in kinds)

    def _fresh(self) -> int:
        return self.words.names & ~self._reserved & ~self.words.union(self.variables())

    def _declarator(self, kind: Type, is_parameter: bool = False) -> Parser[tuple[str, Type]]:
        allowed = self._declarators(kind, is_parameter)
        while (name := (yield from self.take(allowed))) == "*" or name in _QUALIFIERS:
            kind = kind._replace(depth=kind.depth + (name == "*"))
            allowed = self._fresh() | self.of("restrict const") * (name == "*")
        if not VARIABLE.fullmatch(name):
            raise Unfamiliar
        kind = kind._replace(is_variable=not kind.depth and not kind.is_const)
        self.scopes[-1][name] = kind
        return name, kind

    def _declaration(self) -> Parser[None]:
        base = yield from self._specifiers(self._types)
        while True:
            name, kind = yield from self._declarator(base)
            ends = self.of("=") if kind.depth or kind.is_const else self.of("[ , ;")
            while True:
                is_plain = kind.space != "local" and not kind.is_array
                if (token := (yield from self.take(ends | self.of("=") * is_plain))) != "[":
                    break
                yield from self._bound()
                kind = kind._replace(depth=kind.depth + 1, is_array=True, is_variable=False)
                self.scopes[-1][name] = kind
            if token == "=":
                del self.scopes[-1][name]
                self._initialized = name
                yield from self._initializer(kind if kind.depth or kind.width > 1 else SCALAR)
                self.scopes[-1][name], self._initialized = kind, ""
                token = yield from self.take(self.of(", ;"))
            if token != ",":
                return

    def _bound(self) -> Parser[None]:
        """A model may write only a number."""
        yield from self.peek(digits := self.of(" ".join(f"'{digit}" for digit in range(1, 10))))
        while (yield from self.take(digits | self.of("'0 ]"))) != "]":
            pass

    def _initializer(self, wanted: Type) -> Parser[None]:
        if (yield from self.peek(self.beginnings(wanted))) != "{":
            yield from self.expression(wanted, lambda _: self.of(", ;"))
            return
        while (yield from self.take()) != "}":
            if (yield from self.peek(self.beginnings(SCALAR) | self.of("}"))) != "}":
                yield from self.expression(SCALAR, lambda _: self.of(", }"))

    def _block(self) -> Parser[None]:
        """After its opening brace."""
        self.scopes.append({})
        while (yield from self.peek(self._in_block())) != "}":
            yield from self._statement()
        yield from self.take()
        self.scopes.pop()

    def _in_block(self) -> int:
        declaring = self._types | self.of("const") | self.of("local") * (len(self.scopes) == 2)
        declaring |= self.of("global") * bool(self._pointed())
        return self._beginnings() | declaring * bool(self._fresh()) | self.of("}")

    def _beginnings(self) -> int:
        """Of a statement that declares nothing. One that could have no effect is not offered."""
        allowed = self.named(lambda k: k.is_variable or (k.depth > 0 and not k.is_const))
        acting = self.words.where(
            "acting", lambda: (n for n, s in self.words.signatures.items() if {"void", "a"} & {*s})
        )
        allowed |= self.of("*") * bool(self._pointers(SCALAR))
        allowed |= acting & self.functions(Type(VOID))
        jumps = self.of("return break continue" if self._loops else "return")
        return allowed | self.of("if for while {") | jumps * self._is_conditional

    def _statement(self) -> Parser[None]:
        token = yield from self.peek(self._beginnings() if self._next is None else 0)
        if token in TYPES or token in HANDLES or token in _QUALIFIERS:
            yield from self._declaration()
        elif token in ("{", ";"):
            yield from self.take()
            if token == "{":
                yield from self._block()
        elif token in ("return", "break", "continue"):
            yield from self.expect(f"{token} ;")
        elif token == "if":
            yield from self.expect("if (")
            yield from self.closed(SCALAR, ")")
            yield from self._inner(is_conditional=True)
            if (yield from self.peek(self._in_block() | self.of("else"))) == "else":
                yield from self.take()
                yield from self._inner(is_conditional=True)
        elif token in ("for", "while", "do"):
            yield from self._loop(token)
        elif token in ("switch", "goto", "struct", "union", "typedef", "enum"):
            raise Unfamiliar
        else:
            yield from self._effects(";")

    def _inner(self, is_conditional: bool) -> Parser[None]:
        outer, self._is_conditional = self._is_conditional, is_conditional
        yield from self._statement()
        self._is_conditional = outer

    def _loop(self, keyword: str) -> Parser[None]:
        self.scopes.append({})
        yield from self.expect(keyword + " (" * (keyword != "do"))
        if keyword == "while":
            yield from self.closed(SCALAR, ")")
        elif keyword == "for":
            counters = self.named(lambda kind: kind.is_variable)
            yield from self.peek(counters | self._types * bool(self._fresh()) | self.of(";"))
            yield from self._statement()
            if (yield from self.peek(self.beginnings(SCALAR))) != ";":
                yield from self.expression(SCALAR, lambda _: self.of(";"))
            yield from self.expect(";")
            yield from self._effects(")")
        self._loops += 1
        yield from self._inner(is_conditional=False)
        self._loops -= 1
        self.scopes.pop()
        if keyword == "do":
            yield from self.expect("while (")
            yield from self.closed(SCALAR, ")")
            yield from self.expect(";")

    def _effects(self, closer: str) -> Parser[None]:
        """Expressions with commas between them, such as the step of a loop."""
        counters = self.named(lambda kind: kind.is_variable and kind.width == 1)
        token = yield from self.peek(counters | self.of(closer) | self.of("++ --") * bool(counters))
        while token != closer:
            if token in ("++", "--"):
                yield from self.take()
                yield from self.peek(self.named(lambda k: k.is_variable and k.rank <= ULONG))
            yield from self.expression(ANY, lambda _: self.of(closer))
            if (token := (yield from self.peek(0))) != closer:
                yield from self.expect(",")
        yield from self.take()
