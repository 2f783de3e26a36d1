"""`human-eval`, as its own evaluation calls it. It confines nothing, and gets only HumanEval's
published solutions.
"""

from concurrent.futures import ThreadPoolExecutor

from human_eval.execution import check_correctness
from serving import Job, Round, serve


def run_solutions(job: Job) -> Round:
    def passes(task: dict[str, str]) -> bool:
        return check_correctness(task, task["canonical_solution"], timeout=3.0)["passed"]

    def take(_: int) -> tuple[float, list[bool]]:
        with ThreadPoolExecutor(job.workers) as pool:
            return len(job.tasks), list(pool.map(passes, job.tasks))

    return take


if __name__ == "__main__":
    serve(globals())
