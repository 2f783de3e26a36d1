"""Whether one model scores higher than another on the same tasks, by more than chance."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_NORMAL = statistics.NormalDist()
_FLIPS = 9999  # So no p-value of random flips is below 1e-4.
_DIGITS = 12  # 0.3 − 0.2 and 0.1 − 0 are one difference.


class Paired(NamedTuple):
    """The mean over tasks of after − before, its 95% interval, and a two-sided p-value.

    `differences` has each task's.
    """

    difference: float
    interval: tuple[float, float]
    p_value: float
    differences: np.ndarray


def paired(before: Sequence[Sequence[float]], after: Sequence[Sequence[float]]) -> Paired:
    """Each side has, for each task, its samples' scores in [0, 1]. Tasks are the unit of chance.

    >>> found = paired([[0]] * 20 + [[1]] * 480, [[1]] * 500)
    >>> found.difference, [round(end, 3) for end in found.interval], found.p_value == 2 / 2**20
    (0.04, [0.022, 0.058], True)
    """
    tasks = list(zip(before, after, strict=True))
    differences = np.round([statistics.fmean(b) - statistics.fmean(a) for a, b in tasks], _DIGITS)
    p_value, largest = sign_flip_test(differences), np.abs(differences).max() or 1.0
    if any(len(a) != len(b) for a, b in tasks):
        # Chance then makes skewed differences: many small gains, say, and a rare large loss.
        p_value, largest = max(p_value, _stratified_test(tasks, differences.sum())), 1.0
    return Paired(float(differences.mean()), _interval(differences, largest), p_value, differences)


def mcnemar(fixed: int, broken: int) -> float:
    """The exact two-sided p-value: how often a fair coin would split these tasks as unevenly.

    >>> mcnemar(fixed=6, broken=0), mcnemar(fixed=3, broken=3)
    (0.03125, 1.0)
    """
    changed, ways, tail = fixed + broken, 1, 1
    for count in range(min(fixed, broken)):
        ways = ways * (changed - count) // (count + 1)
        tail += ways
    return min(1.0, 2 * tail / 2**changed)


def sign_flip_test(differences: np.ndarray) -> float:
    """The paired permutation test: how often random signs give a sum as far from 0.

    Where all differences have one size, as with one sample a task, that is McNemar's test.
    Otherwise the signs are drawn, from a fixed seed.
    """
    sizes, counts = np.unique(np.abs(differences[differences != 0]), return_counts=True)
    if len(sizes) < 2:
        return mcnemar(int((differences > 0).sum()), int((differences < 0).sum()))
    generator, sums = np.random.default_rng(0), np.zeros(_FLIPS)
    for size, count in zip(sizes, counts, strict=True):
        sums += size * (2 * generator.binomial(count, 0.5, _FLIPS) - count)
    as_far = np.abs(sums) >= abs(differences.sum()) - 1e-7
    return float(1 + as_far.sum()) / (1 + _FLIPS)


def _stratified_test(
    tasks: Sequence[tuple[Sequence[float], Sequence[float]]], total: float
) -> float:
    """Sets the differences' sum against its spread if each task's samples were dealt at random."""
    variance = sum(np.var([*a, *b], ddof=1) * (1 / len(a) + 1 / len(b)) for a, b in tasks)
    return 2 * _NORMAL.cdf(-abs(total) / math.sqrt(variance)) if variance else 1.0


def _interval(differences: np.ndarray, largest: float) -> tuple[float, float]:
    """Wald's, after adding a task that gains `largest` and one that loses it.

    For pass or fail, that is Bonett and Price's interval. Wald's alone is far too narrow where few
    tasks differ, and a point where none does.
    """
    padded = np.append(differences, [largest, -largest])
    half = _NORMAL.inv_cdf(0.975) * padded.std() / math.sqrt(len(padded))
    return max(float(padded.mean() - half), -1.0), min(float(padded.mean() + half), 1.0)
