"""Puts a chain of calls into English."""

from collections.abc import Sequence
from typing import NamedTuple

from kcode.data.dice import Dice
from kcode.data.tally import phrases


class Call(NamedTuple):
    """A step, and its argument: a number, a parameter's name, or none."""

    method: str
    argument: int | str | None = None


def describe(dice: Dice, steps: Sequence[Call], ending: str, subject: str) -> str:
    """The first and the last step may be said by what they give, and the others are commands."""
    words = {"x": subject, "xs": f"{subject}s"}

    def say(step: Call, as_result: bool = False) -> str:
        own = phrases.STEPS[step.method]
        if isinstance(n := step.argument, int):
            own = phrases.IDIOMS.get((step.method, n), own)
            n = phrases.NUMBERS[n] if dice.chance(0.1) else n
        options = own.results if as_result else own.commands
        return dice.pick(options.split("|")).format(n=n, **words)

    of_result, of_rest = (dice.pick(each.split("|")) for each in phrases.ENDINGS[ending])
    returns = dice.pick(phrases.RETURNS)
    if dice.chance(0.15):
        *steps, last = steps
        wanted = of_result.format(of=say(last, as_result=True))
    else:
        wanted = of_rest.format(**words)
    if not steps:
        return f"{returns.capitalize()} {wanted}."

    commands = [say(step) for step in steps]
    if dice.chance(0.2):
        commands[0] = f"{dice.pick(('start from', 'collect'))} {say(steps[0], True)}"
    text = commands[0] + "".join(f"{dice.pick(phrases.JOINS)} {one}" for one in commands[1:])
    parts = {"steps": text, "returns": returns}
    parts |= {name.capitalize(): part.capitalize() for name, part in parts.items()}
    return dice.pick(phrases.FRAMES).format(ending=wanted, **parts, **words)
