"""Takes one source file to its kernels: preprocess, split, compile, rename, format, compile."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from kcode.execution.opencl.formatting import formatted
from kcode.execution.opencl.lexer import DIRECTIVE, without_comments
from kcode.execution.opencl.splitting import (
    definitions,
    embedded_programs,
    mentions_kernel,
    without_raw_strings,
)
from kcode.execution.opencl.toolchain import Report, Source, Toolchain
from kcode.execution.pool import Job, Message
from kcode.tasks.kernel_synthesis.sources import HOSTS

VERSION = 1  # Raise it when a file would give other kernels, so that stored ones are made anew.

MOST_TOKENS, _FEWEST_LINES = 20_000, 3
_MISSING = re.compile(r"(?:undeclared identifier|unknown type name) '(\w+)'")
# What a host program commonly defines as it builds a kernel.
_SHIM = {
    r"(?i:real|float|dtype|scalar|value|data|fp)(_?(?i:t|type))?|T|TYPE|CL_DTYPE": "float",
    r"(?i:index|idx|int|count)_?(?i:t|type)|u?int32_t": "int",
    r"[A-Z\d_]*(SIZE|WIDTH|HEIGHT|DEPTH|LENGTH|DIM|COUNT|THREADS|TILE|BLOCK|NUM_)[A-Z\d_]*": "16",
    r"[KMN]|N[IJKLXYZ]": "16",
}


class Prepared(NamedTuple):
    """A kernel, or with no `name` a whole file, that gave a `text` or an `error`."""

    name: str
    error: str = ""
    text: str = ""
    tokens: int = 0
    grewe: dict[str, float] | None = None  # None for a function of plain C.


def preparing(toolchain: Toolchain, source: Source, takes_c: bool) -> Job[list[Prepared]]:
    """With `takes_c`, a `.c` file gives its functions. Other files give their kernels."""
    is_c = takes_c and source.path.lower().endswith(".c")
    results = []
    for program in programs(source, is_c):
        reply = yield from expanding(toolchain, program, is_c)
        if "error" in reply:
            results.append(Prepared("", reply["error"]))
        for name, tokens, _ in definitions(reply.get("text", ""), kernels_only=not is_c):
            results.append((yield from _kernel(toolchain, name, tokens, is_c)))
    return results or [Prepared("", "it defines no function" if is_c else "it defines no kernel")]


def programs(source: Source, is_c: bool = False) -> list[Source]:
    """The file itself, or the programs in a host file's strings. Plain C loses its includes."""
    if is_c:
        return [source._replace(text=re.sub(r"(?m)^[ \t]*#[ \t]*include\b.*", "", source.text))]
    text = without_raw_strings(source.text) if "kernel" in source.text else ""
    if not any(definitions(text)) and (texts := embedded_programs(text)):
        return [source._replace(text=text) for text in texts]
    return [source] if mentions_kernel(text) or not source.path.lower().endswith(HOSTS) else []


def expanding(toolchain: Toolchain, source: Source, is_c: bool = False) -> Job[Message]:
    """The `text` after preprocessing, or an `error`. Without directives it needs no clang."""
    if not DIRECTIVE.search(without_comments(source.text)):
        return {"text": source.text}
    return (yield from toolchain.preprocessing(source, is_c))


def reason_of(error: str) -> str:
    """An error without what is particular to its text.

    >>> reason_of("line 1: use of undeclared identifier 'x'; did you mean 'y'?")
    'use of undeclared identifier …'
    """
    plain = re.sub(r"^line \d+( of .*?)?: | \(aka '.*?'\)|; [^']{4}.*| \([^)]*\)$", "", error)
    return re.sub(r"'[^']{2,}'|'\w'", "…", plain)


def _kernel(toolchain: Toolchain, name: str, tokens: list[str], is_c: bool) -> Job[Prepared]:
    if len(tokens) > MOST_TOKENS:
        return Prepared(name, f"it has over {MOST_TOKENS:,} tokens")
    report = yield from _shimmed(toolchain, tokens, is_c)
    if report.error:
        return Prepared(name, report.error)
    text = formatted(report.tokens)
    if text.count("\n") + 1 < _FEWEST_LINES:
        return Prepared(name, f"it has under {_FEWEST_LINES} lines")
    if not all(token.isascii() and token.isprintable() for token in report.tokens):
        return Prepared(name, "it has a character that is not printable ASCII")
    again = yield from toolchain.renaming(report.tokens, is_c=is_c)
    if again.error:
        return Prepared(name, "it does not compile once renamed")
    return Prepared(name, "", text, len(report.tokens), again.features.get("grewe"))


def _shimmed(toolchain: Toolchain, tokens: Sequence[str], is_c: bool) -> Job[Report]:
    """The shim supplies only a name that the compiler misses, so it can spoil no kernel."""
    while True:
        report = yield from toolchain.renaming(tokens, is_c=is_c)
        name = found[1] if (found := _MISSING.search(report.error)) else ""
        values = [value for pattern, value in _SHIM.items() if re.fullmatch(pattern, name)]
        if not values or name not in tokens or name in values:
            return report
        tokens = [values[0] if token == name else token for token in tokens]
