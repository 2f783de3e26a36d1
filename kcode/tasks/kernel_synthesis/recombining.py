"""Makes kernels of the statements of those that a search has measured, with no model.

Grewe's counts add up over statements. So what a deletion or an added slice will do is known
beforehand, and a few can be chosen that together supply what is missing.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kcode.execution.opencl.formatting import formatted
from kcode.execution.opencl.lexer import lex, variable_names
from kcode.metrics.features import GREWE_COUNTS, Features
from kcode.tasks.kernel_synthesis.donors import Donor
from kcode.tasks.kernel_synthesis.preparing import MOST_TOKENS
from kcode.tasks.kernel_synthesis.slices import variables_in

_DELETIONS, _PIECES = 12, 192  # The most that one move chooses among.
_MOST_MOVES, _MOST_CUTS = 24, 128
_TOKEN_COST = 1e-4  # Beside a squared distance, so that of two equal moves the shorter wins.


class Piece(NamedTuple):
    parameters: list[list[str]]
    body: list[str]


class Recombiner:
    """Keeps the shortest slice for each vector of counts."""

    def __init__(self, target: Features) -> None:
        self._target, self._donors = target, dict[str, Donor]()
        self._pieces: dict[tuple[float, ...], Piece] = {}

    def add(self, text: str, counted: Sequence[Sequence[int]]) -> None:
        self._donors[text] = donor = Donor(lex(text), counted)
        for parts in donor.pieces():
            counts, piece = tuple(donor.counts[sorted(parts)].sum(axis=0)), _piece(donor, parts)
            if counts not in self._pieces or len(piece.body) < len(self._pieces[counts].body):
                self._pieces[counts] = piece

    def has_measured(self, tokens: Sequence[str]) -> bool:
        return formatted(tokens) in self._donors

    def can_change(self, text: str) -> bool:
        return text in self._donors and bool(self._donors[text].stores)

    def missing(self, text: str) -> dict[str, float]:
        """How far each count of a kernel that it `can_change` is below the target's."""
        counts = self._donors[text].counts.sum(axis=0)
        goal, is_named = self._goal(counts)
        return dict(zip(GREWE_COUNTS, np.maximum(0, (goal - counts) * is_named), strict=True))

    def changed(self, text: str, random: np.random.RandomState) -> list[str]:
        """Its tokens after some moves, each the best of up to one deletion and two added slices."""
        host, unused, added = self._donors[text], list(self._pieces), list[Piece]()
        goal, is_named = self._goal(host.counts.sum(axis=0))
        alive, is_store = np.ones(len(host.effects), bool), np.isin(host.effects, host.stores)
        size, vectors = len(host.tokens), host.counts * is_named
        goal = goal * is_named
        for _ in range(_MOST_MOVES):
            cuts = random.permutation(np.flatnonzero(host.needed[alive].any(axis=0)))[:_MOST_CUTS]
            # [choices, effects], what is left by no deletion, that of all, and each part's.
            left = np.vstack([alive, alive & False, alive & (host.needed[:, cuts].T == 0)])
            gaps = goal - (left @ host.needed > 0) @ vectors
            best = 1 + np.argsort((gaps[1:] ** 2).sum(axis=1), kind="stable")[: _DELETIONS // 3]
            rows = list(dict.fromkeys([0, *best, *range(len(left))]))[:_DELETIONS]

            room = (MOST_TOKENS // 2 - size) // 2
            fitting = [one for one in unused if len(self._pieces[one].body) <= room]
            count = min(_PIECES, -(-3 * len(fitting) // 4))
            offered = [fitting[n] for n in random.permutation(len(fitting))[:count]]
            counts = np.array([np.zeros_like(goal), *offered]) * is_named
            costs = _TOKEN_COST * np.array([0, *(len(self._pieces[o].body) for o in offered)])
            is_idle = ~(left[rows] & is_store).any(axis=1) & (not added)
            row, *chosen = _best_move(gaps[rows], counts, costs, is_idle)
            if not (row or any(chosen)):
                break
            alive = left[rows[row]]
            for number in filter(None, chosen):
                unused.remove(offered[number - 1])
                added.append(self._pieces[offered[number - 1]])
                goal, size = goal - counts[number], size + len(added[-1].body)
        kept = _piece(host, np.flatnonzero(host.needed[alive].any(axis=0)))
        return _joined([kept, *added])

    def _goal(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`[6]` counts, and whether each matters. A ratio stands for its count if that is free."""
        goal = {name: self._target[name] for name in GREWE_COUNTS if name in self._target}
        for ratio, name in ("F2", "coalesced"), ("F4", "comp"):
            if ratio in self._target and name not in goal:
                memory = goal.setdefault("mem", counts[GREWE_COUNTS.index("mem")])
                goal[name] = self._target[ratio] * max(1, memory)
        wanted = [goal.get(name, 0.0) for name in GREWE_COUNTS]
        return np.array(wanted, float), np.array([name in goal for name in GREWE_COUNTS])


def _best_move(
    gaps: np.ndarray, counts: np.ndarray, costs: np.ndarray, is_idle: np.ndarray
) -> tuple[int, int, int]:
    """A row of `gaps: [deletions, 6]`, and two of `counts: [pieces, 6]` that best fill it.

    The first of each is to do nothing, and no other piece is taken twice. A deletion that
    leaves a kernel `is_idle`, with no store, needs a piece.
    """
    alone = (counts**2).sum(axis=1) + costs - 2 * gaps @ counts.T  # [deletions, pieces]
    together = 2 * counts @ counts.T + np.diag([0, *[np.inf] * (len(counts) - 1)])
    errors = (gaps**2).sum(axis=1)[:, None, None] + alone[:, :, None] + alone[:, None] + together
    errors[is_idle, 0, 0] = np.inf
    row, first, second = np.unravel_index(errors.argmin(), errors.shape)
    return int(row), int(first), int(second)


def _piece(donor: Donor, parts: Iterable[int]) -> Piece:
    kept = sorted(parts)
    places = sorted(p for n in kept if n >= donor.parameters for p in donor.parts[n].places)
    parameters = [donor.own(n)[:-1] for n in kept if n < donor.parameters]
    return Piece(parameters, [donor.tokens[place] for place in places])


def _joined(pieces: Sequence[Piece]) -> list[str]:
    """One after another. A piece shares the earlier ones' parameters that are declared alike."""
    parameters, body, fresh = list[list[str]](), list[str](), variable_names()
    for piece in pieces:
        names, free = dict[str, str](), list(parameters)
        for own in piece.parameters:
            if twin := next((one for one in free if one[:-1] == own[:-1] and own[-1] != "]"), None):
                free.remove(twin)
                names[own[-1]] = twin[-1]
            else:
                parameters.append(_renamed(own, names, fresh))
        body += _renamed(piece.body, names, fresh)
    listed = [*itertools.chain.from_iterable([*one, ","] for one in parameters)][:-1]
    return ["kernel", "void", "A", "(", *listed, ")", "{", *body, "}"]


def _renamed(tokens: Sequence[str], names: dict[str, str], fresh: Iterator[str]) -> list[str]:
    result = list(tokens)
    for place in variables_in(tokens):
        result[place] = names[tokens[place]] = names.get(tokens[place]) or next(fresh)
    return result
