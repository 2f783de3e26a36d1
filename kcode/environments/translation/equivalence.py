"""Makes tests for a translation out of what its source prints. Imports no JAX.

Agreement on a few inputs is evidence, not proof: nothing here searches for an input that tells two
programs apart.
"""

import random
import re
from collections.abc import Sequence

from kcode.environments.translation.forms import compile_unit
from kcode.environments.translation.problem import Check, Problem
from kcode.execution.program import Script, Verdict
from kcode.execution.toolchains import Toolchains
from kcode.judging.matching import strict_mismatch

_VARIATIONS = 3
_REPEATS = 4  # At least. A source that prints one coin toss passes for steady 1 time in 16.
_POSITIVE = re.compile(r"(?<!\S)[1-9][0-9]{0,17}(?!\S)")


def observed_checks(
    toolchains: Toolchains, language: str, problems: Sequence[Problem]
) -> list[tuple[Check, ...]]:
    """For each problem, the inputs on which its source ends well, and what it prints for them.

    There are none if the source fails or prints nothing on each of the problem's own inputs, or if
    its output for any input varies between runs.
    """
    sources = [compile_unit(problem.source, language).source for problem in problems]

    def observe(inputs: Sequence[Sequence[str]], rehashed: bool = False) -> list[list[Check]]:
        """Runs each source on its inputs. A check accepts nothing where the source fails."""
        wanted = [index for index, stdins in enumerate(inputs) if stdins]
        scripts = [Script(sources[index], tuple(inputs[index])) for index in wanted]
        seen: list[list[Check]] = [[] for _ in inputs]
        results = toolchains.run(language, scripts, rehashed=rehashed)
        for index, runs in zip(wanted, results, strict=True):
            for stdin, run in zip(inputs[index], runs, strict=True):
                accepted = (run.output,) if run.verdict == Verdict.PASSED else ()
                seen[index].append(Check(stdin, accepted))
        return seen

    given = [list(dict.fromkeys(check.stdin for check in p.checks)) or [""] for p in problems]
    own = [[check for check in seen if check.accepted] for seen in observe(given)]
    own = [checks * any(check.accepted[0].strip() for check in checks) for checks in own]
    varied = observe([variations([check.stdin for check in checks]) for checks in own])
    kept = [a + [check for check in b if check.accepted] for a, b in zip(own, varied, strict=True)]
    repeats = [(checks * _REPEATS)[: max(_REPEATS, len(checks))] for checks in kept]
    again = observe([[check.stdin for check in checks] for checks in repeats], rehashed=True)
    return [
        tuple(checks) if all(map(_same, first, second)) else ()
        for checks, first, second in zip(kept, repeats, again, strict=True)
    ]


def variations(stdins: Sequence[str]) -> list[str]:
    r"""A few new inputs of the same shape, which depend on nothing but `stdins`.

    Positive integers shrink, so that none newly overflows or takes long. One that could be a count
    of lines, words or letters stays, as do zero and negative numbers, which often end an input.

    >>> variations(["3\n40 50 -1\n"])
    ['3\n26 12 -1\n', '3\n10 44 -1\n', '3\n30 21 -1\n']
    """
    generator = random.Random("\0".join(stdins))
    varied = [_varied(stdin, generator) for stdin in (list(stdins) * _VARIATIONS)[:_VARIATIONS]]
    return [stdin for stdin in dict.fromkeys(varied) if stdin not in stdins]


def _varied(stdin: str, generator: random.Random) -> str:
    lines = [line.split() for line in stdin.splitlines()]
    counts = set(range(len(lines) + 1)) | {len(word) for word in stdin.split()}
    counts |= {len(words) - skipped for words in lines for skipped in (0, 1, 2)}

    def shrunk(number: re.Match[str]) -> str:
        value = int(number[0])
        return str(value if value in counts else generator.randint(1, value))

    return _POSITIVE.sub(shrunk, stdin)


def _same(first: Check, second: Check) -> bool:
    return bool(second.accepted) and not strict_mismatch(second.accepted[0], first.accepted)
