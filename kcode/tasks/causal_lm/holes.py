"""The held-out lines and blocks that a model is asked to fill in, and how an answer is scored."""

import dataclasses
import hashlib
import heapq
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ahocorasick_rs import AhoCorasick

from kcode.data.spans import LINE
from kcode.metrics.edit_similarity import edit_similarity
from kcode.metrics.pass_at_k import interval

SHORTEST, LONGEST = 20, 240  # Characters in a middle.
LINES_TO_A_BLOCK = 5  # So many lines are scored for each block.
LABELS = {
    "exact_match": "lines: exact match",
    "edit_similarity": "lines: edit similarity",
    "block_exact_match": "blocks: exact match",
    "block_edit_similarity": "blocks: edit similarity",
}

_MOST_LINES = 8  # In a block.
_CANDIDATES = 50  # For each hole that is wanted, so many are looked for in training.


class File(NamedTuple):
    """A held-out document. A record has a `name`, but no `path` to tell the model."""

    name: str
    path: str
    text: str


@dataclasses.dataclass(frozen=True)
class Hole:
    """A line, or the whole of an indented block, with the cursor after its indentation."""

    kind: str
    file: File
    start: int
    stop: int

    @property
    def id(self) -> str:
        first, last = (self.file.text.count("\n", 0, at) + 1 for at in (self.start, self.stop))
        return f"{self.file.name}:{first}" + f"-{last}" * (last > first)

    @property
    def prefix(self) -> str:
        return self.file.text[: self.start]

    @property
    def middle(self) -> str:
        return self.file.text[self.start : self.stop]

    @property
    def suffix(self) -> str:
        return self.file.text[self.stop :]

    def end_of(self, output: str) -> int | None:
        """Where an editor would cut an output: at its first line's end, or where it dedents."""
        indent = self.start - self.file.text.rfind("\n", 0, self.start) - 1
        rest = r".*(\n)" if self.kind == "line" else rf"(?s:.*?)(\n)[ \t]{{0,{indent - 1}}}\S"
        found = re.match(rf"\s*\S{rest}", output)
        return found.start(1) if found else None

    def summary(self) -> dict[str, str]:
        """As a task's, to pair runs by."""
        digest = hashlib.sha256(f"{self.start} {self.stop} {self.file.text}".encode()).hexdigest()
        return {"id": self.id, "text": self.middle, "digest": digest[:16]}

    def row(self, output: str) -> dict[str, Any]:
        """A line of `samples.jsonl`. Blank lines and the spaces at a line's end do not count."""
        expected, written = _tidy(self.middle), _tidy(output)
        is_same = expected == written
        row = {"task_id": self.id, "hole": self.kind, "completion": output, "middle": self.middle}
        return row | {
            "verdict": "passed" if is_same else "wrong_answer",
            "detail": "" if is_same else f"The file has: {self.middle}",
            "edit_similarity": edit_similarity(expected, written),
        }


def held_out_holes(files: Iterable[File], training: Iterable[str], lines: int) -> list[Hole]:
    """Up to so many lines, and then some blocks, that no `training` text holds in any spacing.

    They are drawn by a hash of their text, so every model gets the same, and a text only once.
    """
    counts = {"line": lines, "block": lines // LINES_TO_A_BLOCK}
    distinct: dict[str, Hole] = {}
    for file in files if lines else ():
        for hole in _holes(file):
            if SHORTEST <= hole.stop - hole.start <= LONGEST:
                distinct.setdefault("".join(hole.middle.split()), hole)
        if len(distinct) > 4 * _CANDIDATES * lines:
            distinct = _first(distinct, 2 * _CANDIDATES * lines)
    distinct = _first(distinct, 2 * _CANDIDATES * lines)
    matcher, seen = AhoCorasick(list(distinct)), set[int]()
    for text in training if distinct else ():
        found = matcher.find_matches_as_indexes("".join(text.split()), overlapping=True)
        seen.update(place for place, _, _ in found)
    new = [hole for place, hole in enumerate(distinct.values()) if place not in seen]
    return [
        hole
        for kind, count in counts.items()
        for hole in [one for one in new if one.kind == kind][:count]
    ]


def scores_of(rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
    scores: dict[str, Any] = {}
    for kind, key in ("line", ""), ("block", "block_"):
        scores[f"{kind}s"] = len(own := [row for row in rows if row["hole"] == kind])
        if matches := [float(row["verdict"] == "passed") for row in own]:
            scores[f"{key}exact_match"] = statistics.fmean(matches)
            scores[f"{key}exact_match_interval"] = list(interval(matches))
            scores[f"{key}edit_similarity"] = statistics.fmean(r["edit_similarity"] for r in own)
    return scores


def _holes(file: File) -> Iterator[Hole]:
    lines = list(LINE.finditer(file.text))
    indents = [line.start(1) - line.start() for line in lines] + [0]
    for place, line in enumerate(lines):
        yield Hole("line", file, *line.span(1))
        if place and indents[place] > indents[place - 1]:
            later = indents[place : place + _MOST_LINES + 1]
            size = next((i for i, indent in enumerate(later) if indent < later[0]), 0)
            if size > 1:
                yield Hole("block", file, line.start(1), lines[place + size - 1].end(1))


def _first(holes: dict[str, Hole], count: int) -> dict[str, Hole]:
    texts = heapq.nsmallest(count, holes, key=lambda text: hashlib.md5(text.encode()).digest())
    return {text: holes[text] for text in texts}


def _tidy(text: str) -> str:
    return "\n".join(line.rstrip() for line in text.strip().split("\n") if line.strip())
