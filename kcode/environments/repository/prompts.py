"""What a model sees of a task's file: the code around the function, less what is held out."""

import ast
import bisect
import functools
import itertools
import textwrap
from collections.abc import Callable

from kcode.environments.episode import Failure, Prompt
from kcode.environments.repository.copies import Copy, functions_in, shape_of
from kcode.environments.repository.source import SourceFile, end_of_body
from kcode.environments.repository.task import RepositoryTask

_MESSAGE = (
    "Complete the last function of this excerpt. Reply with that function alone, in one code "
    "block.\n\n```python\n{}\n```"
)
_MOST_MISSES = 3  # After so many parts that do not fit, no further one is tried.

Fits = Callable[[str], bool]


def prompt_of(
    task: RepositoryTask, chat: bool, most_characters: int, failure: Failure | None = None
) -> Prompt:
    """It ends with the function's signature and docstring. A `failure` stands above those."""
    excerpt = _Excerpt(task, failure, _MESSAGE if chat else "{}")

    def shorten(fits: Fits) -> str:
        return excerpt.fitted(lambda text: len(text) <= most_characters and fits(text))

    text = shorten(lambda text: True)
    if chat:
        return Prompt(text, chat=True, shorten=shorten, is_elastic=True)
    return Prompt(
        text,
        opening=task.opening,
        stop_rule=functools.partial(end_of_body, len(task.margin)),
        shorten=shorten,
        is_elastic=True,
        suffix=excerpt.after()[:most_characters],
        path=task.path,
    )


class _Excerpt:
    def __init__(self, task: RepositoryTask, failure: Failure | None, frame: str) -> None:
        self._task, self._frame, self._parts = task, frame, task.file.parts
        self._own = bisect.bisect_left(self._parts, task.definition.last, key=lambda one: one.end)
        hidden = _hidden(task)
        self._shown = [
            place
            for place, part in enumerate(self._parts)
            if not any(start < part.end and part.start < end for start, end in hidden)
        ]
        self._note = ""
        if failure:
            note = f"This attempt:\n{failure.code.rstrip()}\nfails with:\n{failure.error}\n"
            self._note = textwrap.indent(note, f"{task.margin}# ", lambda line: True)

    def after(self) -> str:
        return "\n" + "".join(self._text(place) for place in self._shown if place > self._own)

    def fitted(self, fits: Fits) -> str:
        """The nearest statements and the imports take turns, for as long as they fit."""
        chosen = set(self._parts[self._own].inside)
        if not fits(text := self._written(chosen, self._note + self._task.opening)):
            return self._cut(chosen, fits)
        openers = {place for part in self._parts for place in part.inside}
        before = [place for place in self._shown if place < self._own and place not in openers]
        imports = [p for p in before if self._parts[p].kind in (ast.Import, ast.ImportFrom)]
        turns, misses = itertools.zip_longest(reversed(before), imports), 0
        for place in dict.fromkeys(p for pair in turns for p in pair if p is not None):
            more = chosen | {place, *self._parts[place].inside}
            if fits(longer := self._written(more, self._note + self._task.opening)):
                chosen, text = more, longer
            elif (misses := misses + 1) == _MOST_MISSES:
                break
        return text

    def _cut(self, chosen: set[int], fits: Fits) -> str:
        """First the docstring loses its last lines, then the failure goes, and then the start."""
        own, lines = self._task.definition, self._task.opening.split("\n")
        least = min(own.node.body[0].lineno - own.first + 1, len(lines) - 1)
        quotes = lines[-1].rstrip()[-3:]
        last = self._task.indent + quotes if quotes in ('"""', "'''") else lines[-1]
        openings = ["\n".join([*lines[:count], last]) for count in range(least, len(lines) - 1)]
        openings.append(self._task.opening)
        for note in dict.fromkeys([self._note, ""]):
            texts = [self._written(chosen, note + opening) for opening in openings]
            if count := bisect.bisect(texts, False, key=lambda text: not fits(text)):
                return texts[count - 1]
        tails = [self._frame.format(openings[0][-size:]) for size in range(1, len(openings[0]) + 1)]
        return tails[max(bisect.bisect(tails, False, key=lambda text: not fits(text)) - 1, 0)]

    def _written(self, chosen: set[int], opening: str) -> str:
        lines, start = self._task.file.shown_lines, self._parts[self._own].start
        above = "".join(f"{line}\n" for line in lines[start : self._task.definition.first - 1])
        before = ("".join(map(self._text, sorted(chosen))) + above).lstrip("\n")
        return self._frame.format(f"# {self._task.path}\n{before}{opening}")

    def _text(self, place: int) -> str:
        part = self._parts[place]
        return "".join(f"{line}\n" for line in self._task.file.shown_lines[part.start : part.end])


def _hidden(task: RepositoryTask) -> list[tuple[int, int]]:
    """The slices of lines that have its own function, a held-out one, or a copy of either."""
    names, known = [task.definition.name, *task.held_out], task.file.definitions
    named = [known[name] for name in names if name in known]
    shapes = task.hidden_shapes.union(shape_of(one.code) for one in named)
    copies = {(start, end) for start, end, shape in _functions(task.file) if shape in shapes}
    return sorted(copies.union((one.first - 1, one.last) for one in named))


@functools.lru_cache(1024)
def _functions(file: SourceFile) -> list[Copy]:
    return list(functions_in(file.text))
