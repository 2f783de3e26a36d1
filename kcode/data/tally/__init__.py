"""The `tally` tasks: a library that no model has seen, and generated tasks that use it.

A seeded generator chains the library's methods, and words each chain from model-written phrases.
Any change to what is drawn makes earlier scores incomparable, so a test pins the fingerprint.
"""

import functools
import itertools
from pathlib import Path

from kcode.data.dice import Dice
from kcode.data.records import Record
from kcode.data.tally import phrases
from kcode.data.tally.checks import Check, draw_checks, is_solved_by
from kcode.data.tally.wording import Call, describe

LIBRARY = Path(__file__).with_name("library.py")

_SIZES = {"train": 640, "validation": 100, "test": 200}
_LENGTHS = (2, 2, 2, 3), (1, 2, 2, 3, 2, 2, 3, 2)  # Steps in turn: held out, and in training.
_GAPS = 3, 7  # Steps so far apart in their list are held out as a pair, which gives each three.


@functools.cache
def tally_records() -> tuple[Record, ...]:
    """Some pairs of steps are neighbours in no training task, and each other task has one.

    No held-out task calls the same methods as a task of another split, in any order, nor does
    a training solution pass its tests.
    """
    dice, prelude = Dice(0), LIBRARY.read_text(encoding="utf-8")
    ring = list(phrases.STEPS)
    held_out = {frozenset((one, ring[i - gap])) for i, one in enumerate(ring) for gap in _GAPS}
    records: list[Record] = []
    taught: list[list[Call]] = []
    owners: dict[frozenset[str], str] = {}
    texts: set[object] = set()
    for split, size in _SIZES.items():
        end, lengths = len(records) + size, _LENGTHS[is_train := split == "train"]
        while len(records) < end:
            chain = _draw_chain(dice, lengths[len(records) % len(lengths)])
            methods = [call.method for call in chain]
            is_new = not held_out.isdisjoint(map(frozenset, itertools.pairwise(methods)))
            owner = dice.pick(("validation", "test", "test")) if is_new else "train"
            if is_new == is_train or owners.setdefault(frozenset(methods), owner) != split:
                continue
            checks = draw_checks(dice, chain)
            if not checks or (is_new and is_solved_by(taught, chain, checks)):
                continue
            if (task := _task(dice, chain, checks))["text"] not in texts:
                texts.add(task["text"])
                taught += [chain] * (not is_new)
                name = f"tally/{len(records) + 1}"
                fields = {"task_id": name, "split": split, "prelude": prelude}
                records.append(Record(fields | task, f"task {name}"))
    return tuple(records)


def _draw_chain(dice: Dice, length: int) -> list[Call]:
    """So many different steps, and an ending."""
    chain: list[Call] = []
    for _ in range(length):
        method = dice.pick([m for m in phrases.STEPS if all(m != call.method for call in chain)])
        argument: int | str | None = None
        if kind := phrases.STEPS[method].argument:
            numbers, names = phrases.ARGUMENTS[kind]
            idioms = [n for name, n in phrases.IDIOMS if name == method]
            if dice.chance(0.3):
                argument = dice.pick([n for n in names if all(n != c.argument for c in chain)])
            else:
                argument = dice.pick(idioms if idioms and dice.chance(0.3) else numbers)
        chain.append(Call(method, argument))
    return [*chain, Call(dice.pick(("items", *phrases.ENDINGS)))]


def _task(dice: Dice, chain: list[Call], checks: list[Check]) -> dict[str, object]:
    subject, name = dice.pick(phrases.SUBJECTS), dice.pick(phrases.FUNCTIONS)
    parameters = ", ".join([f"{subject}s", *checks[0].arguments])
    calls = "".join(f".{method}({'' if n is None else n})" for method, n in chain)
    return {
        "text": describe(dice, chain[:-1], chain[-1].method, subject),
        "code": f"def {name}({parameters}):\n    return Tally({subject}s){calls}\n",
        "tests": [
            f"assert {name}({', '.join(map(str, [values, *arguments.values()]))}) == {answer}"
            for values, arguments, answer in checks
        ],
    }
