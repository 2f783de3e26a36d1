"""Translation by an instruction model, which reads and writes ordinary source."""

import bisect
import dataclasses
import re
from collections.abc import Callable

from kcode.environments.episode import Prompt, Turn
from kcode.environments.translation.environment import Build, Episodes, Translation
from kcode.environments.translation.forms import formatted, to_one_line
from kcode.environments.translation.problem import Problem
from kcode.execution.program import Compilation
from kcode.judging.extraction import Completion, extract_code, fenced
from kcode.judging.outlines import braces, python

_MESSAGE = (
    "Translate this {} program to {}. For the same input, it must print exactly the same. "
    "Reply with the whole program in one code block.\n\n"
)


@dataclasses.dataclass(frozen=True)
class SourceFile(Problem):
    """A program that is also at hand as it was `written`, with its comments and its layout."""

    written: str = ""


class _Translated(Completion):
    """The one-line form of a reply's `source`, unless a `fault` keeps that from being lexed."""

    source = fault = ""


class ChatTranslation(Translation):
    """A reply's program is put in the one-line form, so that it is scored as any other."""

    def prompt(self, task: Problem) -> Prompt:
        language = self.direction.source
        source = task.written if isinstance(task, SourceFile) else formatted(task.source, language)
        message = _MESSAGE.format(*(name.capitalize() for name in self.direction))

        def asked(length: int) -> str:
            return message + fenced(source[:length], language)

        def shorten(fits: Callable[[str], bool]) -> str:
            lengths = range(1, len(source) + 1)
            return asked(bisect.bisect(lengths, False, key=lambda n: not fits(asked(n))))

        return Prompt(asked(len(source)), chat=True, shorten=shorten)

    def extract(self, task: Problem, turn: Turn) -> Completion:
        """A reply that is only talk gives an empty program."""
        target, reply = self.direction.target, turn.prompt.opening + turn.text
        source = extract_code(reply, turn.ended, language=target, is_script=True)
        if source == reply and not _is_program(source, target):
            return _Translated("", source.ended)
        try:
            code = _Translated(to_one_line(source, target), source.ended)
        except ValueError as error:
            code = _Translated(" ".join(source.split()), source.ended)
            code.fault = str(error)
        code.source = source
        return code

    def builds(self, episodes: Episodes) -> list[Build]:
        faults = [getattr(one.code, "fault", "") * one.code.ended for one in episodes]
        return [
            Build(Compilation(False, None, fault)) if fault else build
            for fault, build in zip(faults, super().builds(episodes), strict=True)
        ]

    def as_source(self, code: Completion) -> Completion:
        if isinstance(code, _Translated):
            return Completion(code.source, code.ended)
        return super().as_source(code)

    def _shown(self, code: Completion) -> str:
        return str(self.as_source(code))


class OpenedChatTranslation(ChatTranslation):
    """For a local model, whose reply can be begun inside the code block and ended with it."""

    def prompt(self, task: Problem) -> Prompt:
        opening = f"```{self.direction.target}\n"
        return dataclasses.replace(super().prompt(task), opening=opening, stop_rule=_closing_fence)

    def demonstration(self, task: Problem, solution: str) -> tuple[Prompt, str]:
        return self.prompt(task), formatted(solution, self.direction.target).rstrip("\n") + "\n```"


def _closing_fence(text: str) -> int | None:
    return found.start() if (found := re.search("^ {,3}```", text, re.MULTILINE)) else None


def _is_program(text: str, language: str) -> bool:
    """A word such as "Sorry" parses too, but calls nothing."""
    return "(" in text and bool(
        python.tree(text) if language == "python" else braces.is_program(text)
    )
