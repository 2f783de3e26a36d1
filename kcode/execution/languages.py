"""The languages that programs can be written in, and what their source looks like."""

import dataclasses

from kcode.errors import InputError


@dataclasses.dataclass(frozen=True)
class Language:
    """One row of the table. `runners.py` names its toolchain.

    Attributes:
        fences: what a fenced block or a task file may call it. The first is its name.
        after_function: what a model goes on to write once a function is complete.
    """

    title: str
    fences: tuple[str, ...]
    after_function: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.fences[0]


LANGUAGES = {
    language.name: language
    for language in (
        Language("Python", ("python", "py", "python3"), ("\nclass", "\nprint", "\nif")),
        Language("Java", ("java",)),
        Language("JavaScript", ("javascript", "js", "node", "nodejs"), ("\nconsole.log",)),
        Language("C++", ("cpp", "c++", "cxx", "cc"), ("\nint main",)),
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
