"""kcode's sandbox. Every round starts its workers anew, and probes their confinement."""

from serving import Job, Round, serve

from kcode.execution.program import Program, Verdict
from kcode.execution.sandbox import Sandbox
from kcode.execution.settings import SandboxSettings


def run_solutions(job: Job) -> Round:
    programs = [
        Program(
            t["prompt"] + t["canonical_solution"],
            tests=(f"{t['test']}\ncheck({t['entry_point']})",),
        )
        for t in job.tasks
    ]

    def take(_: int) -> tuple[float, list[bool]]:
        with Sandbox(SandboxSettings(workers=job.workers)) as sandbox:
            return len(programs), [one.verdict == Verdict.PASSED for one in sandbox.run(programs)]

    return take


if __name__ == "__main__":
    serve(globals())
