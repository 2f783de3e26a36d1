"""Orders source files so that each comes soon after those that it imports, in any language."""

import collections
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath

_IMPORT = re.compile(r"^[ \t]*(?:import|from|use|mod|#[ \t]*include)\b(.*)|\brequire\b(.*)", re.M)
_TOP = 8000  # The characters in which imports are looked for.
_OF_A_FOLDER = ("__init__", "index", "mod")


def imported_names(text: str) -> list[str]:
    """The words of a file's imports, some of which are the names of files.

    >>> imported_names('from .models import lora\\n#include "util.h"\\nx = 1')
    ['models', 'import', 'lora', 'util', 'h']
    """
    lines = map("".join, _IMPORT.findall(text[:_TOP]))
    return list(dict.fromkeys(re.findall(r"[\w-]+", " ".join(lines))))


def related_order(
    members: Iterable[int], paths: Sequence[str], imports: Sequence[Sequence[str]]
) -> list[int]:
    """The `members`, depth first. Of files with one name, that in the same folder is meant."""
    files = {member: PurePosixPath(paths[member]) for member in members}
    named, beside = collections.defaultdict(list), {}
    for member, path in files.items():
        module = path.parent if path.stem in _OF_A_FOLDER else path
        named[module.stem].append(member)
        beside[module.parent, module.stem] = member

    def needed(member: int) -> Iterator[int]:
        for name in imports[member]:
            if len(found := named.get(name, [])) == 1:
                yield found[0]
            elif (place := (files[member].parent, name)) in beside:
                yield beside[place]

    order, met = list[int](), set[int]()
    stack = [(-1, iter(files))]
    while stack:
        if (other := next((one for one in stack[-1][1] if one not in met), None)) is None:
            order.append(stack.pop()[0])
        else:
            met.add(other)
            stack.append((other, needed(other)))
    return order[:-1]
