"""Whether the reference solutions of published sets pass, and which tasks are left out.

    python benchmarks/references.py DATA [SET ...] [--every N] [--timeout S] [--python PYTHON]

DATA is the folder that KCODE_TEST_DATA names. Each set is read and vetted as the commands do it,
and is reported as soon as it ends. `--every` takes each Nth task. For APPS, every published
solution is also run by plain Python, outside the sandbox, and the two verdicts are compared.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kcode.environments.programs.task import ProgramTask
from kcode.environments.programs.vetting import examine
from kcode.execution.sandbox import Sandbox
from kcode.execution.settings import SandboxSettings
from kcode.tasks.mbpp.data import load_tasks
from kcode.tasks.mbpp.data_settings import DataSettings

SETS = {
    "apps": "apps/five-tasks.jsonl",
    "humaneval": "humaneval/HumanEval.jsonl.gz",
    "kodcode": "kodcode/KodCode_prefill_200.json",
    "kodcode-sft": "kodcode/SFT_KodCode_algorithm_100.json",
    "mbpp": "mbpp/mbpp.jsonl",
    "mbpp+": "evalplus/MbppPlus.jsonl.gz",
    "mbpp+scripts": "evalplus/MbppPlus-OriginFmt.jsonl.gz",
    "humaneval+": "evalplus/HumanEvalPlus.jsonl.gz",
    "humaneval+scripts": "evalplus/HumanEvalPlus-OriginFmt.jsonl.gz",
    "bigcodebench": "bigcodebench/BigCodeBench.jsonl.gz",
}
IMPORT = re.compile(r"(?m)^\s*(?:from (\w+)[\w.]* import |import (\w+))")
OUTSIDE = re.compile(  # The network, or a child process.
    r"\b(?:requests|urllib\.request|urlopen|socket|smtplib|ftplib|http\.(?:client|server)|ssl"
    r"|mechanize|wikipedia|sendgrid|geopy|download|fetch_\w+|load_dataset"
    r"|subprocess|multiprocessing|os\.(?:system|popen|fork))\b"
)
FIND = "import sys, importlib.util as u; print(*(n for n in sys.argv[1:] if not u.find_spec(n)))"
CALL = """
import json, sys
owner = globals() if {name!r} in globals() else {{{name!r}: getattr(Solution(), {name!r})}}
print("\\n" + json.dumps(owner[{name!r}](*json.load(sys.stdin))))
"""


def runnable(tasks: Sequence[ProgramTask], python: str) -> list[ProgramTask]:
    """Those whose packages are there, and whose source names no network and no child process."""
    sources = {task.id: "\n".join([str(task.code), *task.tests]) for task in tasks}
    needs = {key: {*map("".join, IMPORT.findall(text))} for key, text in sources.items()}
    command = [python, "-I", "-c", FIND, *set().union(*needs.values())]
    missing = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    installed = [task for task in tasks if needs[task.id].isdisjoint(missing)]
    kept = [task for task in installed if not OUTSIDE.search(sources[task.id])]
    print(f"Of {len(tasks)}, {len(installed)} have their packages, and {len(kept)} stay inside.")
    return kept


def passes_plainly(code: str, name: str | None, given: Any, expected: Any) -> bool:
    """As in APPS, `typing`'s names are there, and an output may have a list around it."""
    source = f"from typing import *\n{code}\n{CALL.format(name=name) if name else ''}"
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [sys.executable, "-I", "-S", "-c", f"import site; site.setquit()\n{source}"],
            input=json.dumps(given) if name else given,
            capture_output=True,
            text=True,
            cwd=folder,
            timeout=60,
        )
    if done.returncode:
        return False
    if not name:
        return done.stdout.split() == expected.split()
    answer = json.loads(done.stdout.splitlines()[-1])
    return expected in (answer, [answer])


def compare_apps(path: Path, tasks: Sequence[ProgramTask], sandbox: Sandbox) -> None:
    rows = {str(row["problem_id"]): row for row in map(json.loads, path.read_text().splitlines())}
    for task in tasks:
        codes, tests = (json.loads(rows[task.id][key]) for key in ("solutions", "input_output"))
        cases = list(zip(tests["inputs"], tests["outputs"], strict=True))
        plain = [all(passes_plainly(c, tests.get("fn_name"), *one) for one in cases) for c in codes]
        own = [one.verdict == "passed" for one in sandbox.run([*map(task.program, codes)])]
        differing = [place for place in range(len(codes)) if plain[place] != own[place]]
        print(f"  {task.id}: {sum(own)} of {len(codes)} pass; plain Python differs on {differing}")


def report(name: str, given: argparse.Namespace, sandbox: Sandbox) -> None:
    data = load_tasks(DataSettings(data=str(path := given.data / SETS[name])), quiet=True)
    tasks = data.split("all")
    if name == "bigcodebench":
        tasks = runnable(tasks, given.python)
    tasks = tasks[:: given.every]
    if name.endswith("+"):  # A reference's first run gives the answers that the second must match.
        sandbox.run([task.program(str(task.code)) for task in tasks])
    findings = examine(tasks, sandbox, data.is_published)
    outcomes = {task.id: outcome for task, _, outcome in findings if outcome}
    failed = {key: one for key, one in outcomes.items() if one.verdict != "passed"}
    faults = {**data.left_out, **{task.id: fault for task, fault, _ in findings if fault}}
    print(
        f"{name}: {len(outcomes) - len(failed)} of {len(tasks)} pass, {len(faults)} are left out, "
        f"{sum(one.is_shared for one in outcomes.values())} share the program's process"
    )
    for key, outcome in failed.items():
        print(f"  {key}: {outcome.verdict}: {outcome.detail[:200]}")
    slow = {key: round(one.needed) for key, one in outcomes.items() if one.needed > 5}
    print(f"  The seconds of those that need over 5: {slow}")
    for key, fault in faults.items():
        print(f"  {key} is left out: {fault}")
    if name == "apps":
        compare_apps(path, tasks, sandbox)
    sys.stdout.flush()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="*", metavar="SET", help=", ".join(SETS))
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--timeout", type=float)
    parser.add_argument("--python", default=sys.executable)
    flags = parser.parse_args()
    with Sandbox(SandboxSettings(python=flags.python, timeout=flags.timeout)) as opened:
        for chosen in flags.sets or SETS:
            report(chosen, flags, opened)
