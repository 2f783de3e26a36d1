"""C and C++ as tokens nested by their brackets, with every branch of the preprocessor."""

import dataclasses
import re

_COMMENT = rb"//(?:[^\n\\]|\\.)*+|/\*.*?(?:\*/|\Z)"
_STRING = rb""""(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'"""
_TOKEN = re.compile(
    rb"(?P<comment>%b)" % _COMMENT
    + rb"|(?P<directive>\#(?:%b|%b|\\.|[^\n])*+)" % (_COMMENT, _STRING)
    + rb'|(?:u8|[uUL])?R"(?P<mark>[^\s()\\]{0,16})\(.*?(?:\)(?P=mark)"|\Z)|%b' % _STRING
    + rb"|\d(?:'?[\w.])*+|[\w$\x80-\xff]++|::|->|<<|[<=!>]=|[^\s\\]",
    re.DOTALL,
)
_CONDITIONAL = re.compile(rb"#\s*(?:(?P<never>if\s+0\b)|(?P<if>if)|(?P<else>el)|endif)")
_OPENERS = {b")": b"(", b"]": b"[", b"}": b"{"}
_CPP_ONLY = {b"new", b"try", b"catch", b"throw", b"final", b"override", b"operator", b"template"}
_CPP_ONLY |= {b"class", b"namespace", b"requires", b"explicit", b"mutable"}  # Mere names in C.
BRANCH = b"#"


@dataclasses.dataclass(slots=True)
class Token:
    """A group's `text` is its opening bracket, or `BRANCH`."""

    text: bytes
    start: int
    end: int
    inside: list["Token"] | None = None
    is_closed: bool = True

    @property
    def is_word(self) -> bool:
        first = self.text[:1]
        return first.isalpha() or first in b"_$" or first >= b"\x80"


def nested_tokens(source: bytes, is_cpp: bool) -> tuple[list[Token], list[tuple[int, int]]]:
    """The top level, and the spans before stray brackets and of macros that hold a block.

    The first branch of a conditional, or the second after `#if 0`, is read in line. Each other
    one is a group, so that the brackets which it leaves open do not reach past it.
    """
    top: list[Token] = []
    stack, inside, doubts = [Token(BRANCH, 0, 0, top)], top, []
    conditionals: list[str] = []  # For each, which branch is being read: never, main or other.

    def close(depth: int, end: int) -> list[Token]:
        for group in stack[depth:]:
            group.end = end
        del stack[depth:]
        return _inside(stack[-1])

    def innermost(text: bytes) -> int:
        """The depth of the open group of that kind, or 0. Only a brace closes what is in it."""
        for depth in range(len(stack) - 1, 0, -1):
            if stack[depth].text == text:
                return depth
            if text != BRANCH and stack[depth].text in (BRANCH, b"{"):
                break
        return 0

    for found in _TOKEN.finditer(source):
        if found.lastgroup == "comment":
            continue
        text, (start, end) = found[0], found.span()
        if found.lastgroup == "directive":
            if not (conditional := _CONDITIONAL.match(text)):
                doubts += [(start, end)] * bool(re.search(rb"\)[\s\\\w]*(?<!do )\{", text))
                continue
            kind, was = conditional.lastgroup, "main"
            if kind not in ("if", "never"):
                if not conditionals:
                    continue
                if (was := conditionals.pop()) != "main":
                    inside = close(innermost(BRANCH), start)
            if not kind:
                continue
            is_main = kind == "if" or was == "never"
            conditionals.append("main" if is_main else kind)
            if is_main:
                continue
            text = BRANCH
        if text in (b"(", b"[", b"{", BRANCH):
            inside.append(group := Token(text, start, len(source), [], is_closed=False))
            stack.append(group)
            inside = _inside(group)
        elif text not in _OPENERS:
            inside.append(Token(text if is_cpp or text not in _CPP_ONLY else b"name", start, end))
        elif depth := innermost(_OPENERS[text]):
            stack[depth].is_closed = True
            inside = close(depth, end)
        elif not conditionals:
            doubts.append((0, end))  # Any bracket before it may be the one too many.
    return top, doubts


def _inside(group: Token) -> list[Token]:
    assert group.inside is not None
    return group.inside
