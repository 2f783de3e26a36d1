"""Fill in the middle (Bavarian et al., arXiv 2207.14255): the sentinels, and the prompt for a hole.

A text is cut into a prefix, a middle and a suffix, and the middle is moved to the end:

    PSM    <PRE> prefix <SUF> suffix <MID>           middle <end>
    SPM    <PRE> <SUF> suffix <MID> prefix           middle <end>

In SPM the middle follows the prefix directly, so typing only adds to the prompt's end.
"""

import bisect
import copy
import itertools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from kcode.data.tokenizer import Tokenizer
from kcode.data.tokenizer_files import SUFFIX_FIRST
from kcode.errors import InputError

UNNAMED = "filename"  # What llama.cpp calls every file that is edited.
_CHARACTERS = 8  # No more text than this for each id of room is ever tokenised.

_QWEN = ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>")
_STARCODER = ("<fim_prefix>", "<fim_suffix>", "<fim_middle>")
_DEEPSEEK = tuple(f"<\uff5cfim▁{name}\uff5c>" for name in ("begin", "hole", "end"))
# SmolLM2's vocabulary has spare special tokens, but most of them have one and the same row. These
# three differ, so an adapter can tell them apart, and no weight has to change.
_SPARE = ("<repo_name>", "<gh_stars>", "<filename>")


class _Layout(NamedTuple):
    """Templates of what names the files. A field is the `path`, or one of the `Sentinels`."""

    opening: str
    before_related: str
    after_related: str
    before_hole: str


_REPOSITORY = _Layout("{repository}myproject\n", "{file}{path}\n", "", "{file}{path}\n{prefix}")
# By the spellings of the three sentinels and of the file separator. The first that fits counts.
_LAYOUTS: dict[tuple[str, ...], _Layout] = {
    (*_QWEN, "<|file_sep|>"): _REPOSITORY,  # Qwen2.5-Coder.
    (*_QWEN, "<|file_separator|>"): _Layout("", "{path}\n", "{file}", "{path}\n{prefix}"),  # Gemma.
    (*_QWEN, "<file_sep>"): _REPOSITORY,  # SmolLM2, once kcode has tuned it.
    (*_STARCODER, "<file_sep>"): _Layout(  # StarCoder2.
        "{repository}myproject", "{file}{path}\n", "", "{file}{prefix}{path}\n"
    ),
    (*_STARCODER, "<filename>"): _Layout("{prefix}", "{file}{path}\n", "", "{file}{path}\n"),
    **dict.fromkeys(
        [_DEEPSEEK, _QWEN, _STARCODER], _Layout("{prefix}", "#{path}\n", "\n", "#{path}\n")
    ),
}


class Sentinels(NamedTuple):
    """The ids that mark a hole, and those before a file's path and a repository's name."""

    prefix: int
    suffix: int
    middle: int
    file: int | None = None
    repository: int | None = None

    @classmethod
    def of(cls, tokenizer: Tokenizer) -> Self | None:
        """Those of Qwen2.5-Coder, CodeGemma, StarCoder, DeepSeek-Coder, or `with_sentinels`."""
        if not (spellings := _spellings(tokenizer)):
            return None
        ids = tokenizer.special_tokens()
        prefix, suffix, middle, *file = (ids[spelling] for spelling in spellings)
        names = "<|repo_name|>", "<repo_name>", "<reponame>"
        repository = next((ids[name] for name in names if name in ids), None)
        return cls(prefix, suffix, middle, file[0] if file else None, repository)


def needs_no_rows(tokenizer: Tokenizer) -> bool:
    """Whether `with_sentinels` adds no id."""
    return bool(_spellings(tokenizer)) or {*_SPARE} <= tokenizer.special_tokens().keys()


def with_sentinels(tokenizer: Tokenizer, suffix_first: bool) -> Tokenizer:
    """A tokenizer that has sentinels, and with `suffix_first` records that its model knows SPM."""
    pipeline, config = copy.deepcopy(tokenizer.contents)
    added, vocab = pipeline["added_tokens"], pipeline["model"]["vocab"]
    if Sentinels.of(tokenizer):
        pass
    elif needs_no_rows(tokenizer):
        names = dict(zip(_SPARE, _QWEN, strict=True))
        for token in added:
            token["content"] = names.get(token["content"], token["content"])
        pipeline["model"]["vocab"] = {names.get(piece, piece): i for piece, i in vocab.items()}
    else:
        known, new_ids = tokenizer.vocabulary(), itertools.count(tokenizer.vocab_size)
        flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
        for name in sorted({*_QWEN, "<|file_sep|>"} - tokenizer.special_tokens().keys()):
            index = known[name] if name in known else next(new_ids)
            added.append({"id": index, "content": name, "special": True} | flags)
    return Tokenizer(pipeline, config | ({SUFFIX_FIRST: True} if suffix_first else {}))


def overlap(tokenizer: Tokenizer, prefix: str) -> str:
    r"""The last character of the indentation that ends `prefix`, if a word would be one id with it.

    `\n    return` is often `\n   ` and ` return`. After all four spaces, a model expects no word.
    """
    tail = prefix[-256:]
    space = tail[len(tail.rstrip()) :]
    if "\n" not in space or space.endswith("\n"):
        return ""
    alone, followed = (tokenizer.encode(f"a{space}{word}") for word in ("", "return"))
    return "" if followed[: len(alone)] == alone else space[-1]


def encode_open(tokenizer: Tokenizer, text: str) -> list[int]:
    """The ids of a text that goes on. Blank lines have other ids at the end than before a word."""
    if text.endswith("\n"):
        *ids, last = tokenizer.encode(f"{text}x")
        if tokenizer.decode([last]) == "x":
            return ids
    return tokenizer.encode(text)


def last_ids(
    tokenizer: Tokenizer, text: str, room: int, encode: Callable[[Tokenizer, str], list[int]]
) -> list[int]:
    """At most `room` ids of the end of `text`, from the start of a line.

    Where they begin moves in jumps as the text grows, so that a KV cache mostly stays of use.
    """
    jump = max(room // 2, 1)

    def from_mark(mark: int) -> list[int]:
        start = mark * jump
        line = text.find("\n", start - 1, min(start + jump, len(text) - 1)) + 1 if mark else 0
        return encode(tokenizer, text[line or start :])

    last = max(len(text) - 1, 0) // jump
    marks = range(max(last - 2 * _CHARACTERS, 0), last)
    mark = marks.start + bisect.bisect(marks, False, key=lambda i: len(from_mark(i)) <= room)
    return from_mark(mark)[-room:]


class Infiller:
    """Lays holes out for a tokenizer that has sentinels.

    Attributes:
        suffix_first: whether its model is prompted in SPM, as kcode tuned it.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        sentinels = Sentinels.of(tokenizer)
        assert sentinels is not None
        self.tokenizer, self.sentinels = tokenizer, sentinels
        self.suffix_first = SUFFIX_FIRST in tokenizer.contents[1]
        self._layout = _LAYOUTS[_spellings(tokenizer)]

    def prompt(
        self,
        prefix: str,
        suffix: str,
        room: int,
        path: str = "",
        related: Sequence[tuple[str, str]] = (),
    ) -> list[int]:
        """At most `room` ids. The suffix may have a quarter, and so may the last of `related`."""
        tokenizer, share = self.tokenizer, room // 4
        if room < (least := 2 * len(tokenizer.prefix_ids) + 8):
            raise InputError(
                f"A hole needs a prompt of {least} tokens, and {room} are left for it."
            )
        files: list[tuple[str, list[int]]] = []
        left = share
        for name, text in reversed(related):
            if (left := left - sum(map(len, self._around(name[: _CHARACTERS * share])))) <= 0:
                break
            files.insert(0, (name, ids := self._first_ids(text, left)))
            left -= len(ids)
        head, _ = self.head(path[-_CHARACTERS * share :], files, self.suffix_first)
        if len(head) > room // 2:
            head, _ = self.head("", (), self.suffix_first)
        after = self._first_ids(suffix, share)
        room -= len(tokenizer.prefix_ids) + len(head) + len(after) + 2
        encode = encode_open if self.suffix_first else Tokenizer.encode
        body = self.body(last_ids(tokenizer, prefix, room, encode), after, self.suffix_first)
        return [*tokenizer.prefix_ids, *head, *body]

    def head(
        self, path: str, related: Sequence[tuple[str, Sequence[int]]], suffix_first: bool
    ) -> tuple[list[int], list[bool]]:
        """The ids before `body`, and a mask that is true on those of the related files' texts."""
        if not path and not related:
            return [self.sentinels.prefix], [False]
        opening = self._layout.opening
        if "{repository}" in opening and (suffix_first or self.sentinels.repository is None):
            opening = ""
        parts = [(self._filled(opening), False)]
        for name, ids in related:
            before, after = self._around(name)
            parts += [(before, False), (list(ids), True), (after, False)]
        parts.append((self._filled(self._layout.before_hole, path), False))
        return [i for ids, _ in parts for i in ids], [mask for ids, mask in parts for _ in ids]

    def body(self, prefix: Sequence[int], suffix: Sequence[int], suffix_first: bool) -> list[int]:
        hole = [self.sentinels.suffix, *suffix, self.sentinels.middle]
        return [*hole, *prefix] if suffix_first else [*prefix, *hole]

    def _first_ids(self, text: str, room: int) -> list[int]:
        return self.tokenizer.encode_continuation(text[: _CHARACTERS * room])[:room]

    def _around(self, path: str) -> tuple[list[int], list[int]]:
        layout = self._layout
        return self._filled(layout.before_related, path), self._filled(layout.after_related)

    def _filled(self, template: str, path: str = "") -> list[int]:
        ids: list[int] = []
        for place, part in enumerate(re.split("{(prefix|file|repository)}", template)):
            if place % 2:
                ids.append(getattr(self.sentinels, part))
            elif part:
                ids += self.tokenizer.encode_continuation(part.replace("{path}", path or UNNAMED))
        return ids


def _spellings(tokenizer: Tokenizer) -> tuple[str, ...]:
    known = tokenizer.special_tokens().keys()
    return next((spellings for spellings in _LAYOUTS if {*spellings} <= known), ())
