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
_LENGTHS = (2, 2, 3), (1, 2, 2, 3, 2, 2, 3, 2)  # Steps in turn: held out, and in training.
_HELD_OUT_PAIRS = 0.15


@functools.cache
def tally_records() -> tuple[Record, ...]:
    """Some pairs of methods follow each other in no training task, and each other task has one.

    No held-out task calls the same methods as a task of another split, in any order, nor does
    a training solution pass its tests.
    """
    dice, prelude = Dice(0), LIBRARY.read_text(encoding="utf-8")
    pairs = itertools.product(phrases.STEPS, [*phrases.STEPS, *phrases.ENDINGS])
    held_out = {pair for pair in pairs if pair[1] != "items" and dice.chance(_HELD_OUT_PAIRS)}
    records: list[Record] = []
    taught: list[list[Call]] = []
    chains: set[tuple[str, ...]] = set()
    owners: dict[frozenset[str], str] = {}
    for split, size in _SIZES.items():
        end, lengths = len(records) + size, _LENGTHS[split == "train"]
        while len(records) < end:
            chain = _draw_chain(dice, lengths[len(records) % len(lengths)])
            methods = tuple(call.method for call in chain)
            if (
                methods not in chains
                and held_out.isdisjoint(itertools.pairwise(methods)) == (split == "train")
                and owners.get(frozenset(methods), split) == split
                and (checks := draw_checks(dice, chain))
                and (split == "train" or not is_solved_by(taught, chain, checks))
            ):
                taught += [chain] * (split == "train")
                chains.add(methods)
                owners[frozenset(methods)] = split
                name = f"tally/{len(records) + 1}"
                fields = {"task_id": name, "split": split, "prelude": prelude}
                records.append(Record(fields | _task(dice, chain, checks), f"task {name}"))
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
            if dice.chance(0.4):
                argument = dice.pick([n for n in names if all(n != c.argument for c in chain)])
            else:
                argument = dice.pick(idioms if idioms and dice.chance(0.3) else numbers)
        chain.append(Call(method, argument))
    return [*chain, Call(dice.pick(("items", "items", "total", *phrases.ENDINGS)))]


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
