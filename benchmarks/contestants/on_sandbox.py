"""kcode's sandbox. Every round starts its workers anew, and probes their confinement."""

from serving import Job, Round, serve

from kcode.execution.program import Verdict
from kcode.execution.sandbox import Sandbox
from kcode.execution.settings import SandboxSettings
from kcode.tasks.causal_lm.humaneval import Task


def run_solutions(job: Job) -> Round:
    fields = "task_id", "prompt", "entry_point", "canonical_solution", "test"
    tasks = [Task(*(task[field] for field in fields)) for task in job.tasks]
    programs = [task.program(f"{task.prompt}{task.solution}") for task in tasks]

    def take(_: int) -> tuple[float, list[bool]]:
        with Sandbox(SandboxSettings(workers=job.workers)) as sandbox:
            return len(tasks), [one.verdict == Verdict.PASSED for one in sandbox.run(programs)]

    return take


if __name__ == "__main__":
    serve(globals())
