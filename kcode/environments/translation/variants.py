"""Changes a literal in a source and in its translation alike, where no input can be varied.

A program that reads nothing has one answer, and printing that constant matches it on every run.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from kcode.environments.translation.forms import compile_unit
from kcode.environments.translation.problem import Check
from kcode.execution.program import Script, Verdict
from kcode.execution.toolchains import Toolchains
from kcode.judging.matching import strict_mismatch

_TRIED = 4
# A number or a quoted word that is assigned, passed or listed, in the one-line form. Smaller
# numbers, and those in an expression, are the method and not its data.
_DATUM = re.compile(
    r"""(?<=[ ][=(,[{][ ])(?:([3-9]|[1-9][0-9]{1,8})|"[ ](\w{3,})[ ]?"|'[ ](\w{3,})[ ]?')"""
    r"(?=[ ](?:[;,)\]}]|NEW_LINE))"
)
# An index, a size and a bound are often one off in the other language, and a message is no datum.
_NO_DATA = re.compile(r"""(?<=[\w\]] )\[ \d+ \]|range \( [^()]*\)|print\w* \( ["'] \w+""")
_QUOTED = r"""(?<=["'] )""", r"""(?= ?["'])"""


class Variant(NamedTuple):
    """A changed literal, and what the source then prints."""

    old: str
    new: str
    check: Check


def changes(line: str) -> list[tuple[str, str]]:
    """Literals of a one-line program, each with a smaller one. The last come first, as `main` does.

    >>> changes('f ( 2 , x [ 7 ] , " hello " ) ; n = 40 ; print ( " Yes " )')
    [('40', '39'), ('hello', 'hell'), ('40', '21'), ('hello', 'hel')]
    """
    found = ["".join(groups) for groups in _DATUM.findall(_NO_DATA.sub("?", line))]
    data = dict.fromkeys(reversed(found))
    near = [(old, str(int(old) - 1) if old.isdecimal() else old[:-1]) for old in data]
    far = [(old, str(int(old) // 2 + 1) if old.isdecimal() else old[:-2]) for old in data]
    return list(dict.fromkeys(near + far))[:_TRIED]


def changed(line: str, old: str, new: str) -> str:
    """A one-line program with every such literal replaced. A name that is spelled alike stays."""
    before, after = (r"(?<!\S)", r"(?=[lL]?(?!\S))") if old.isdecimal() else _QUOTED
    return re.sub(before + old + after, new, line)


def observed_variants(
    toolchains: Toolchains, language: str, sources: Sequence[tuple[str, Check]]
) -> list[tuple[Variant, ...]]:
    """For each one-line source and its check, the changes after which it prints something else."""
    tried = [(i, *change) for i, (line, _) in enumerate(sources) for change in changes(line)]
    scripts = [
        Script(
            compile_unit(changed(sources[i][0], old, new), language).source, (sources[i][1].stdin,)
        )
        for i, old, new in tried
    ]
    found: list[list[Variant]] = [[] for _ in sources]
    for (i, old, new), (run,) in zip(tried, toolchains.run(language, scripts), strict=True):
        stdin, accepted = sources[i][1]
        if run.verdict == Verdict.PASSED and strict_mismatch(run.output, accepted):
            found[i].append(Variant(old, new, Check(stdin, (run.output,))))
    return list(map(tuple, found))
