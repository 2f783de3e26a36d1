"""The starter pairs: short generated programs, the same on every machine.

Any change to what is drawn makes earlier scores incomparable, so a test pins the fingerprint.
"""

import itertools
from collections.abc import Iterator

from kcode.data.dice import Dice
from kcode.environments.translation.problem import Check
from kcode.tasks.translate.pair import Pair
from kcode.tasks.translate.starter.drawing import draw_program
from kcode.tasks.translate.starter.printers import as_java, as_python
from kcode.tasks.translate.starter.tree import Body, UnfitError, output_of

_VALIDATION, _TEST = 200, 400
_MOST_JAVA_TOKENS = 110
_CHECKS, _TRIES = 3, 8


def starter_pairs(training: int) -> list[Pair]:
    """Held-out programs are drawn first, so `training` only adds pairs after the others."""
    programs = _programs()
    drawn = {
        split: [
            Pair(f"{split}-{number}", *program, split)
            for number, program in enumerate(itertools.islice(programs, count), 1)
        ]
        for split, count in (("test", _TEST), ("validation", _VALIDATION), ("train", training))
    }
    return drawn["train"] + drawn["validation"] + drawn["test"]


def _programs() -> Iterator[tuple[str, str, tuple[Check, ...]]]:
    """Distinct programs without end, each as Java, as Python and with its checks."""
    dice, seen = Dice(0), set()
    while True:
        reads = dice.pick((0, 0, 0, 0, 0, 0, 1, 1, 1, 2))
        try:
            program = draw_program(dice, reads)
        except UnfitError:
            continue
        java = as_java(program)
        # A string is one token, and three words.
        if java in seen or len(java.split()) - java.count('"') > _MOST_JAVA_TOKENS:
            continue
        if checks := _checks(program, reads, dice):
            seen.add(java)
            yield java, as_python(program), checks


def _checks(program: Body, reads: int, dice: Dice) -> tuple[Check, ...]:
    """Inputs that each give another output. There are none if the input makes no difference."""
    by_output: dict[str, Check] = {}
    for _ in range(_TRIES if reads else 1):
        inputs = [dice.pick(range(1, 13)) for _ in range(reads)]
        try:
            output = output_of(program, inputs)
        except UnfitError:
            continue
        if output:
            by_output.setdefault(output, Check("".join(f"{n}\n" for n in inputs), (output,)))
        if len(by_output) == _CHECKS:
            break
    return tuple(by_output.values()) if len(by_output) > bool(reads) else ()
