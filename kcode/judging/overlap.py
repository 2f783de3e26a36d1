"""Finds a benchmark's tasks and solutions in training data."""

from collections.abc import Iterable, Mapping

from ahocorasick_rs import AhoCorasick

_SHORTEST = 50  # Anyone might write a passage with fewer characters, such as `return x + y`.


def found_in(texts: Iterable[str], passages: Mapping[str, Iterable[str | None]]) -> list[str]:
    """The ids that have a passage in any of `texts`, whatever its white space. Streams them."""
    owners: dict[str, list[str]] = {}  # A passage that many share is looked for once.
    for key, own in passages.items():
        for passage in own:
            if len(squeezed := _squeezed(passage or "")) >= _SHORTEST:
                owners.setdefault(squeezed, []).append(key)
    matcher, met = AhoCorasick(list(owners)), set[int]()
    for text in texts if owners else ():
        matches = matcher.find_matches_as_indexes(_squeezed(text), overlapping=True)
        met.update(index for index, _, _ in matches)
    found = {key for index, keys in enumerate(owners.values()) if index in met for key in keys}
    return [key for key in passages if key in found]


def _squeezed(text: str) -> str:
    return "".join(text.split())
