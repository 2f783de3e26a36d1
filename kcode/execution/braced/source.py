"""Finds braces in Java, JavaScript or C++ that need not compile."""

import re

_NOT_CODE = re.compile(
    r"""//[^\n]* | /\*.*?(?:\*/|\Z)
    | "(?:\\.|[^"\\\n])*+"? | (?<!\w)'(?:\\.|[^'\\\n])*+'? | `(?:\\.|[^`\\])*+`?
    | (?:(?<=[(=,])|(?<=[(=,]\ ))/(?:\\.|[^/\\\n])++/?  # A regular expression.""",
    re.DOTALL | re.VERBOSE,
)


def blanked(source: str) -> str:
    """`source` with a space for each character of a comment or a string, other than line feeds.

    >>> blanked('f("}"); // }')
    'f(   );     '
    """
    return _NOT_CODE.sub(lambda found: re.sub(r"[^\n]", " ", found[0]), source)


def closing_brace(source: str, start: int = 0) -> int | None:
    """Where the first block that opens at or after `start` closes.

    >>> closing_brace("f() { if (x) { s = '}'; } } g() {}")
    26
    """
    depth = 0
    for brace in re.compile("[{}]").finditer(blanked(source), start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.start()
    return None


def words(source: str) -> set[str]:
    """Its identifiers and keywords, and the words in its comments and strings."""
    return set(re.findall(r"(?<![\w$])[A-Za-z_$][\w$]*", source))
