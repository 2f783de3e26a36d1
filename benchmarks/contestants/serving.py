"""What every contestant of `speed.py` does: read a job, then take a round for each line of input.

    python contestants/on_NAME.py FUNCTION JOB.json

The function prepares, and returns what does one round. Round 0 is the one that is not counted.
"""

import json
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import SimpleNamespace as Job
from typing import Any

# From a round's number to how many units of work it did, and a list that its rivals must agree
# with, or the number of tokens that it sampled.
Round = Callable[[int], tuple[float, Any]]

__all__ = ["Job", "Round", "serve"]


def serve(functions: Mapping[str, Any], device_peak: Callable[[], int] = int) -> None:
    """`device_peak` gives the most bytes held on an accelerator, or 0 where there is none."""
    answers, sys.stdout = sys.stdout, sys.stderr
    take = functions[sys.argv[1]](Job(**json.loads(Path(sys.argv[2]).read_text())))
    print("{}", file=answers, flush=True)
    for number, _ in enumerate(sys.stdin):
        units, result = take(number)
        # Not `getrusage`, whose peak is at least that of the parent.
        peak = 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
        answer = {"units": units, "result": result, "peak": device_peak() or peak}
        print(json.dumps(answer), file=answers, flush=True)
