"""Makes one program of a reply's answer and what that needs from the reply's other blocks."""

import builtins
import collections
from collections.abc import Sequence

from kcode.judging.outlines.statement import Statement

Outline = Sequence[Statement]

_TALKS = {"print", "input", "console"}  # What a usage example calls, besides the answer.
_BUILT_IN = set(vars(builtins))  # An example's variable may have such a name, and is not needed.
_DRIVERS = {"main", "Main"}  # The tests of a compiled language bring their own.


def assembled(
    outlines: Sequence[Outline], answer: int, names: frozenset[str], language: str
) -> str:
    """The answer with its helpers. If there are `names` that tests call, its examples are dropped.

    A later definition of a helper is a correction, and takes the place of the first.
    """
    names &= {name for outline in outlines for one in outline for name in one.binds}
    own = _without_examples(outlines[answer], names, language) if names else [*outlines[answer]]
    later = {
        name: one
        for outline in outlines[answer + 1 :]
        for one in outline
        if one.kind == "function" and names.isdisjoint(one.reads | one.binds)
        for name in one.binds
    }
    for index, one in reversed([*enumerate(own)]):
        own[index] = later.pop(min(one.binds), one) if one.kind in ("function", "stub") else one
    if helpers := _helpers(outlines, answer, own, names):
        imports = {one.text.strip(): one for one in (*helpers, *own) if one.kind == "import"}
        if language == "python":  # Its own may depend on the statements before them.
            own = sorted([*helpers, *own], key=lambda one: "from __future__ " not in one.text)
        else:
            own = [*imports.values(), *(one for one in (*helpers, *own) if one.kind != "import")]
    if language == "java":
        own = _inside_class(own)
    *texts, last = [one.text for one in own]
    return "".join(text if text.endswith("\n") else f"{text}\n" for text in texts) + last


def _without_examples(outline: Outline, names: frozenset[str], language: str) -> list[Statement]:
    """Drops the statements that call the answer or print, unless a definition needs them."""
    needed, kept = set(names), []
    for one in outline:
        needed |= one.reads - _BUILT_IN if one.is_definition else set()
    used, is_defined = {*names, *_TALKS}, False
    for one in outline:
        is_answer = not names.isdisjoint(one.binds)
        is_example = not used.isdisjoint(one.reads)
        if language != "python" and not is_answer and not _DRIVERS.isdisjoint(one.binds):
            continue
        if one.kind == "other" and "__name__" in one.reads and is_defined:
            continue
        if one.kind == "other" and is_example and needed.isdisjoint(one.binds | one.changes):
            used |= one.binds
            continue
        used |= one.binds if one.is_definition and is_example else set()
        is_defined |= is_answer
        kept.append(one)
    return kept or [*outline]


def _helpers(
    outlines: Sequence[Outline], answer: int, own: Outline, names: frozenset[str]
) -> list[Statement]:
    """What gives each name that is lacking, from the last block that has it, in their order."""
    homes: dict[str, list[tuple[int, int]]] = {}
    taken: set[tuple[int, int]] = set()
    bound = {name for one in own for name in one.binds}
    for place, outline in enumerate(outlines):
        found = collections.defaultdict[str, list[tuple[int, int]]](list)
        for index, one in enumerate(outline if place != answer else ()):
            if one.kind == "import" and not one.binds and place < answer:
                taken.add((place, index))
            is_example = one.kind == "other" and not (
                names.isdisjoint(one.reads) and _TALKS.isdisjoint(one.reads - {"input"})
            )
            is_draft = one.is_definition and not bound.isdisjoint(one.binds)
            if not is_example and not is_draft:
                binds = one.binds - _BUILT_IN if one.kind == "other" else one.binds
                for name in (*binds, *(name for name in one.changes if name in found)):
                    found[name].append((place, index))
        for name, places in found.items():
            is_weak = outline[places[0][1]].kind == "stub" or (
                place > answer and not outline[places[0][1]].is_definition
            )
            homes[name] = homes.get(name, places) if is_weak else places
    wanted = [*names, *(name for one in own for name in one.reads)]
    for name in wanted:
        for place, index in homes.pop(name, ()) if name not in bound else ():
            if (place, index) not in taken:
                taken.add((place, index))
                wanted += outlines[place][index].reads
    helpers = [outlines[place][index] for place, index in sorted(taken)]
    return sorted(helpers, key=lambda one: one.kind != "import")


def _inside_class(statements: Outline) -> list[Statement]:
    """Java's methods and fields that stand beside a class go into the last one."""
    loose = [one for one in statements if one.kind in ("function", "other") and one.binds]
    rest = [one for one in statements if not (one.kind in ("function", "other") and one.binds)]
    if not loose or statements[-1].kind != "class":
        return [*statements]
    start, brace, end = rest[-1].text.rpartition("}")
    members = "".join(f"{one.text}\n" for one in loose)
    return [*rest[:-1], rest[-1]._replace(text=start + members + brace + end)]
