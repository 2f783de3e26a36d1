"""kcode's sandbox. Every round starts its workers anew, and probes their confinement."""

from serving import Job, Round, serve

from kcode.data.records import Record
from kcode.environments.programs.records.reader import read_task
from kcode.execution.program import Verdict
from kcode.execution.sandbox import Sandbox
from kcode.execution.settings import SandboxSettings


def run_solutions(job: Job) -> Round:
    tasks = [read_task(Record(row, "a task")) for row in job.tasks]
    programs = [task.program(task.code) for task in tasks]

    def take(_: int) -> tuple[float, list[bool]]:
        with Sandbox(SandboxSettings(workers=job.workers)) as sandbox:
            return len(programs), [one.verdict == Verdict.PASSED for one in sandbox.run(programs)]

    return take


if __name__ == "__main__":
    serve(globals())
