"""How a program in Java, JavaScript or C++ begins and ends, in a prompt and in an answer."""

import itertools
import re

from kcode.execution.braced.source import blanked, closing_brace, words

IMPORTS = re.compile(
    r"^(?:import\s+[\w.* ]+;|#[ \t]*include\b.*|using namespace \w+;)[ \t\r]*\n", re.MULTILINE
)
_TYPE = re.compile(r"\b(?:class|interface|enum|record)\s++[\w$]++[^;{}]{0,300}+\{")


def signature_in(code: str, function: str) -> str:
    r"""The code up to the brace that opens `function`, if no other block ends before that.

    >>> signature_in("class A {\n  static int f(int x) { return x; } }", "f")
    'class A {\n  static int f(int x) {'
    """
    name = re.escape(function)
    found = re.match(rf"[^}}]*?(?<![\w$]){name}\s*(?:=\s*)?\([^;{{}}]*\{{", blanked(code))
    return code[: found.end()].strip() if found and function else ""


def end_of_function(opening: str, output: str) -> int | None:
    """Where an output has closed every brace of its opening. In Java that ends the class."""
    end = closing_brace(opening + output)
    return None if end is None else max(end + 1 - len(opening), 0)


def is_body(code: str) -> bool:
    """Whether it closes a brace that it has not opened."""
    braces = re.findall("[{}]", blanked(code))
    return -1 in itertools.accumulate(1 if brace == "{" else -1 for brace in braces)


def signature_of(text: str) -> str:
    """`int add(int a) {`, from that or from `int add(int a)`."""
    return f"{text.strip().removesuffix('{').removesuffix(';').rstrip()} {{"


def whole(code: str, language: str, opening: str, names: tuple[str, ...]) -> str:
    r"""A body after its `opening`, or Java's methods in the class that `names` begin with.

    >>> whole("return 1; }", "cpp", "int f() {\n", ("f",))
    'int f() {\nreturn 1; }'
    >>> whole("static int f() { return 1; }", "java", "", ("A", "f"))
    'class A { static int f() { return 1; }\n}'
    """
    bare = blanked(code)
    if opening and is_body(code):
        return opening + code
    if opening and "return" in words(bare) and words(bare).isdisjoint(names):
        return opening + code + "\n}" * blanked(opening).count("{")
    if language == "java" and names[1:] and names[-1] in words(bare) and not _TYPE.search(bare):
        imports = "".join(f"{line.strip()} " for line in IMPORTS.findall(code))
        members = IMPORTS.sub("\n", code)
        return f"{imports}class {names[0]} {{ {members}\n}}"
    return code
