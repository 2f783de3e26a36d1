"""Samples as a person reads them."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from kcode.judging.summary import listing, verdict_line
from kcode.tasks.mbpp.task import Task


def examples(rows: Sequence[Mapping[str, Any]], tasks: Mapping[str, Task]) -> str:
    """A few tasks beside the generated code: passes and failures both, where there are both."""
    firsts = list({row["task_id"]: row for row in reversed(rows)}.values())[::-1]
    passed = [row for row in firsts if row["verdict"] == "passed"][:2]
    failed = [row for row in firsts if row["verdict"] != "passed"][: 3 - len(passed)]
    blocks = []
    for row in passed + failed:
        text = textwrap.shorten(tasks[row["task_id"]].text, 300, placeholder=" ...")
        code = listing(row["completion"].strip("\n").splitlines())
        verdict = verdict_line(row["verdict"], row["detail"])
        blocks.append("\n".join([f"Task {row['task_id']}: {text}", *code, f"  {verdict}"]))
    return "\n\n".join(blocks)
