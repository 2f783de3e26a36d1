"""Cuts preprocessed text into its kernels. It works on tokens, so a brace in a string is text."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from kcode.execution.opencl.lexer import closing, lex, without_comments

QUALIFIERS = """
    kernel global local constant const private restrict read_only write_only read_write
""".split()  # noqa: SIM905

_PLAIN = {f"__{word}": word for word in QUALIFIERS} | {"__restrict__": "restrict"}
_DIRECTIVE = re.compile(r"^[ \t]*#.*", re.MULTILINE)  # What is left of them: pragmas.
_KERNEL = re.compile(r"\b(?:(?:__)?kernel\s+(?:void\b|__attribute)|void\s+(?:__)?kernel\s+\w)")
_RAW = re.compile(r'\b(?:u8)?R"([^\s()\\]{0,16})\((.*?)(?:\)\1"|\Z)', re.DOTALL)
_ESCAPES = {"n": "\n", "t": "\t", "r": ""}


class Definition(NamedTuple):
    name: str
    tokens: list[str]
    header: list[str]  # All before it that is not a kernel.


def plain_tokens(text: str) -> list[str]:
    """With each qualifier in its short spelling."""
    return [_PLAIN.get(token, token) for token in lex(_DIRECTIVE.sub("", without_comments(text)))]


def definitions(text: str, kernels_only: bool = True) -> Iterator[Definition]:
    """Each kernel that has a body, from `kernel void` on, or else each function that has one.

    >>> (one,) = definitions("int f(); void __kernel g(__local int* a) { }")
    >>> one.name, " ".join(one.tokens), " ".join(one.header)
    ('g', 'kernel void g ( local int * a ) { }', 'int f ( ) ;')
    """
    tokens, head, header = plain_tokens(text), list[str](), list[str]()
    start = place = 0
    while place < len(tokens):
        token, end = tokens[place], place
        if token.startswith("__attribute") and tokens[place + 1 : place + 2] == ["("]:
            end = closing(tokens, place + 1) or place
        elif token in ("{", ";"):
            end = closing(tokens, place) or len(tokens) if token == "{" else place
            name = head.index("(") - 1 if "(" in head[1:] and token == "{" else -1
            body = tokens[place : end + 1]
            if "kernel" in (lead := head[: max(0, name)]):
                lead = ["kernel", "void"] if "void" in lead else lead
                yield Definition(head[name], [*lead, *head[name:], *body], header[:])
            else:
                if name >= 0 and not kernels_only and head[-1] == ")" and "=" not in head:
                    yield Definition(head[name], [*head, *body], header[:])
                header += tokens[start : end + 1]
            head, start = [], end + 1
        else:
            head.append(token)
        place = end + 1


def mentions_kernel(text: str) -> bool:
    """Roughly, before preprocessing."""
    return bool(_KERNEL.search(text))


def without_raw_strings(text: str) -> str:
    r"""With each raw string of C++ written as an ordinary one, which the lexer knows.

    >>> print(without_raw_strings('s = R"CL(f("x");)CL";'))
    s = "f(\"x\");";
    """
    return _RAW.sub(lambda raw: json.dumps(raw[2], ensure_ascii=False), text)


def embedded_programs(text: str) -> list[str]:
    r"""The contents of each run of string literals that holds a kernel.

    >>> embedded_programs('char* s = "kernel void f() {\\n" "}";')
    ['kernel void f() {\n}']
    """
    runs = [""]
    for token in lex(text):
        if len(token) > 1 and token[0] == token[-1] == '"':
            runs[-1] += re.sub(r"\\(.)", lambda m: _ESCAPES.get(m[1], m[1]), token[1:-1])
        elif runs[-1]:
            runs.append("")
    return [run for run in runs if _KERNEL.search(run) and "{" in run]
