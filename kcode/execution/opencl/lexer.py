"""The tokens of C and OpenCL C, as Clang's lexer cuts them."""

import itertools
import re
import string
from collections.abc import Iterator

PUNCTUATION = """
    ... <<= >>= -> ++ -- << >> <= >= == != && || ^^ *= /= %= += -= &= ^= |= ##
    [ ] ( ) { } . & * + - ~ ! / % < > ^ | ? : ; = , #
""".split()  # noqa: SIM905
NAME = re.compile(r"(?!\d)[\w$]+")
VARIABLE = re.compile(r"[a-z]|(?!do|if)[a-z]{2}|v\d+")  # One of `variable_names`.
DIRECTIVE = re.compile(r"^[ \t]*#(?!\s*pragma\b).*", re.MULTILINE)  # One that changes the text.

_NUMBER = r"\.?\d(?:[eEpP][+-]|[\w.])*"
_QUOTED = r"""(?:u8|[uUL])?(?:"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')"""
_LITERAL = re.compile(f"{_NUMBER}|{_QUOTED}")
_TOKEN = re.compile(
    r"//[^\n]*|/\*[\s\S]*?(?:\*/|\Z)"
    rf"|({_LITERAL.pattern}|{NAME.pattern}|{'|'.join(map(re.escape, PUNCTUATION))}|\S)"
)


def lex(text: str) -> list[str]:
    """Without comments or white space.

    >>> lex('a[i++] = 1e-3f; /* } */ f("}")')
    ['a', '[', 'i', '++', ']', '=', '1e-3f', ';', 'f', '(', '"}"', ')']
    """
    return [token for token in _TOKEN.findall(text.replace("\\\n", "")) if token]


def without_comments(text: str) -> str:
    """Each becomes a space, and continued lines are joined."""
    return _TOKEN.sub(lambda found: found[1] or " ", text.replace("\\\n", ""))


def is_literal(token: str) -> bool:
    return bool(_LITERAL.fullmatch(token))


def variable_names() -> Iterator[str]:
    """a, b, … z, aa, ab, … zz, less the two keywords, and then v0, v1, …"""
    letters = string.ascii_lowercase
    yield from letters
    yield from (a + b for a in letters for b in letters if a + b not in ("do", "if"))
    yield from (f"v{number}" for number in itertools.count())


def closing(tokens: list[str], start: int) -> int | None:
    """The place of the bracket that closes the one at `start`."""
    opener, depth = tokens[start], 0
    closer = {"(": ")", "[": "]", "{": "}"}[opener]
    for place in range(start, len(tokens)):
        depth += (tokens[place] == opener) - (tokens[place] == closer)
        if not depth:
            return place
    return None
