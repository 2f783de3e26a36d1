"""Chooses a chain's tests, so that the chains which are nearly it fail."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from kcode.data.dice import Dice
from kcode.data.tally import phrases
from kcode.data.tally.library import Tally
from kcode.data.tally.wording import Call

_FEWEST, _TRIES = 5, 16


class Check(NamedTuple):
    """The list, the other arguments by name, and what is returned."""

    values: list[int]
    arguments: Mapping[str, int]
    answer: object


def draw_checks(dice: Dice, chain: Sequence[Call]) -> list[Check]:
    """The first is short, for the prompt. There are none if a step makes no difference."""
    shown = (_draw_check(dice, chain, 4) for _ in range(_TRIES))
    checks = list(itertools.islice((one for one in shown if one.answer), 1))
    drawn = (_draw_check(dice, chain, dice.pick(range(7, 12))) for _ in range(_TRIES))
    further = (c for c in drawn if c.answer and all(c.answer != one.answer for one in checks))
    while checks and len(checks) < _FEWEST and (check := next(further, None)):
        checks.append(check)
    fewer = ([*chain[:place], *chain[place + 1 :]] for place in range(len(chain) - 1))
    if len(checks) < _FEWEST or any(_passes(other, checks) for other in fewer):
        return []
    unrefuted = [other for other in _near_misses(chain) if _passes(other, checks)]
    while unrefuted and (check := next(further, None)):
        left = [other for other in unrefuted if _answer(other, check) == check.answer]
        checks += [check] * (len(left) < len(unrefuted))
        unrefuted = left
    return checks


def is_solved_by(others: Iterable[list[Call]], chain: list[Call], checks: list[Check]) -> bool:
    """Whether one of them passes the chain's checks, when it is given the chain's arguments."""
    own = [n for _, n in chain if n is not None]
    for other in others:
        is_alike = (other[-1].method == "items") == (chain[-1].method == "items")
        if is_alike and sum(n is not None for _, n in other) == len(own):
            given = iter(own)
            if _passes([Call(m, n if n is None else next(given)) for m, n in other], checks):
                return True
    return False


def _passes(chain: Sequence[Call], checks: Sequence[Check]) -> bool:
    """All but the one that is shown."""
    return all(_answer(chain, check) == check.answer for check in checks[1:])


def _near_misses(chain: Sequence[Call]) -> Iterator[list[Call]]:
    """With another method in one place, a number that is off by one, or two steps exchanged."""
    for place, (method, argument) in enumerate(chain):
        before, after = chain[:place], chain[place + 1 :]
        alike = [n for n, s in phrases.STEPS.items() if bool(s.argument) == (argument is not None)]
        others = [Call(n, argument) for n in (alike if after else phrases.ENDINGS) if n != method]
        if isinstance(argument, int):
            others += [Call(method, argument - 1), Call(method, argument + 1)]
        yield from ([*before, other, *after] for other in others)
        if after[1:]:
            yield [*before, after[0], chain[place], *after[1:]]


def _draw_check(dice: Dice, chain: Sequence[Call], length: int) -> Check:
    values: list[int] = []
    for _ in range(length):
        values.append(values[-1] if values and dice.chance(0.15) else dice.pick(range(-2, 10)))
    arguments = {
        name: dice.pick(phrases.ARGUMENTS[phrases.STEPS[method].argument][0])
        for method, name in chain
        if isinstance(name, str)
    }
    return Check(values, arguments, _answer(chain, Check(values, arguments, None)))


def _answer(chain: Sequence[Call], check: Check) -> object:
    """None where the ending needs a value, and none is left."""
    result = Tally(check.values)
    try:
        for method, argument in chain:
            n = check.arguments[argument] if isinstance(argument, str) else argument
            result = getattr(result, method)() if n is None else getattr(result, method)(n)
    except (ValueError, IndexError):
        return None
    return result
