"""The languages that programs can be written in, and what their source looks like."""

import dataclasses
import re

from kcode.errors import InputError

_NAME = r"[A-Za-z_$][\w$]*"
_NOT_A_FUNCTION = r"(?!(?:if|for|while|switch|catch|synchronized|try)\b)"
_TYPED_FUNCTION = (
    rf"(?:[\w>\]]\s|[*&])\s{{0,80}}(?<!new\s){_NOT_A_FUNCTION}NAME\s*\([^;()]*(?:\([^;()]*\)[^;()]*)*\)"
    r"[\w\s,.:<>*&-]{0,200}\{"
)


@dataclasses.dataclass(frozen=True)
class Language:
    """One row of the table. `runners.py` names its toolchain.

    Attributes:
        fences: what a fenced block or a task file may call it. The first is its name.
        definition: a pattern for where NAME is defined.
        after_function: what a model goes on to write once a solution is complete.
    """

    title: str
    fences: tuple[str, ...]
    definition: str
    after_function: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.fences[0]

    def defines(self, code: str, name: str | None = None) -> bool:
        """Whether `code` defines the function or class of that name, or any. It need not compile.

        >>> cpp = LANGUAGES["cpp"]
        >>> cpp.defines("int f(int x) {", "f"), cpp.defines("if (f(1)) { return f(2); }")
        (True, False)
        """
        wanted = re.escape(name) + r"(?![\w$])" if name else _NAME
        return bool(re.search(self.definition.replace("NAME", wanted), code, re.MULTILINE))


LANGUAGES = {
    language.name: language
    for language in (
        Language(
            "Python",
            ("python", "py", "python3"),
            r"^[ \t]*(?:def|class|async def) NAME",
            ("\nclass", "\nprint", "\nif"),
        ),
        Language(
            "Java",
            ("java",),
            rf"{_TYPED_FUNCTION}|\b(?:class|interface|enum|record) NAME[^;{{\n]*\s*\{{",
        ),
        Language(
            "JavaScript",
            ("javascript", "js", "node", "nodejs"),
            r"\b(?:function[\s*]+NAME\s*\(|class NAME[^;{\n]*\s*\{)"
            r"|(?<![\w$])NAME\s*=\s*(?:async\s*)?(?:function\b|(?:\([^()]*\)|[\w$]+)\s*=>)"
            r"|^(?:const|let|var) NAME\s*=",
            ("\nconsole.log",),
        ),
        Language(
            "C++",
            ("cpp", "c++", "cxx", "cc"),
            rf"{_TYPED_FUNCTION}|\b(?:class|struct) NAME[^;{{\n]*\s*\{{",
            ("\nint main",),
        ),
    )
}


def language_named(name: str) -> Language:
    """The language that goes by that name, in any case.

    >>> language_named("C++").name
    'cpp'
    """
    for language in LANGUAGES.values():
        if name.strip().lower() in language.fences:
            return language
    raise InputError(f"kcode runs no language called {name!r}; use one of {', '.join(LANGUAGES)}.")
