"""How many of MBXP's published solutions pass, in Java, JavaScript and C++.

    KCODE_TEST_DATA=FOLDER python benchmarks/mbxp.py

One that fails is also run as MBXP runs it: its prompt, solution and test as one script, with none
of kcode's harness. If that fails too, the solution is at fault.
"""

import argparse
import os
from pathlib import Path

from kcode.data.records import Record, read_records
from kcode.environments.programs.records.reader import read_task
from kcode.execution.program import Case, Program, Verdict
from kcode.execution.sandbox import Sandbox
from kcode.execution.settings import SandboxSettings

FILES = {"java": "mbjp", "javascript": "mbjsp", "cpp": "mbcpp"}
EXITED_WELL = (Verdict.PASSED, Verdict.WRONG_ANSWER)  # Whatever it printed.


def as_published(record: Record) -> Program:
    script = "".join(map(record.text, ("prompt", "canonical_solution", "test")))
    return Program(script, cases=(Case("", ""),), language=record.text("language"))


def measure(sandbox: Sandbox, language: str, records: list[Record]) -> None:
    tasks = list(map(read_task, records))
    outcomes = sandbox.run([task.program(str(task.code)) for task in tasks])
    failed = [place for place, one in enumerate(outcomes) if one.verdict != Verdict.PASSED]
    passed, shared = len(tasks) - len(failed), sum(one.is_shared for one in outcomes)
    print(f"{language}: {passed} of {len(tasks)} pass ({passed / len(tasks):.1%}), {shared} shared")
    mended = [
        place
        for place, task in enumerate(tasks)
        if not str(task.code).endswith(records[place].text("canonical_solution"))
        if place not in failed
    ]
    scripts = sandbox.run([as_published(records[place]) for place in failed + mended])
    for place, script in zip(failed, scripts, strict=False):
        theirs = "passes" if script.verdict in EXITED_WELL else "fails too"
        print(f"  {tasks[place].id} (its script {theirs}): {outcomes[place].detail}")
    if needed := sum(script.verdict not in EXITED_WELL for script in scripts[len(failed) :]):
        print(f"  {needed} pass only with their parameters spelled as their prompts have them.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--languages", nargs="+", choices=FILES, default=list(FILES))
    parser.add_argument("--every", type=int, default=1, help="Takes one solution in so many.")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    flags = parser.parse_args()
    folder = Path(os.environ["KCODE_TEST_DATA"], "mbxp")
    with Sandbox(SandboxSettings(workers=flags.workers)) as sandbox:
        for language in flags.languages:
            records = read_records(folder / f"{FILES[language]}_release_v1.2.jsonl.gz")
            solved = [record for record in records if record.get("canonical_solution")]
            measure(sandbox, language, solved[:: flags.every])


if __name__ == "__main__":
    main()
