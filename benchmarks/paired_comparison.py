"""How often the paired comparison errs: `python benchmarks/paired_comparison.py`."""

import itertools

import numpy as np
from scipy import stats

from kcode.metrics.paired import paired

TRIALS = 1000


def false_alarms(tasks: int, samples: tuple[int, int]) -> float:
    """The share of p < 0.05 for two models with the same pass rate on each task."""
    generator, alarms = np.random.default_rng(0), 0
    for _ in range(TRIALS):
        rates = generator.beta(0.5, 1, (tasks, 1))
        before, after = ((generator.random((tasks, n)) < rates).tolist() for n in samples)
        alarms += paired(before, after).p_value < 0.05
    return alarms / TRIALS


def coverages(tasks: int) -> list[float]:
    """Exactly, for one sample a task, where 0 to 8 tasks are expected to be fixed, and broken."""
    counts = np.array([(a, b, tasks - a - b) for a in range(25) for b in range(25)])
    ends = [
        paired([[0]] * a + [[1]] * b + [[0]] * c, [[1]] * a + [[0]] * (b + c)).interval
        for a, b, c in counts
    ]
    low, high = np.transpose(ends)
    return [
        stats.multinomial.pmf(counts, tasks, [a, b, 1 - a - b]) @ ((low <= a - b) & (a - b <= high))
        for a, b in itertools.product(np.arange(0, 8.1, 0.5) / tasks, repeat=2)
    ]


if __name__ == "__main__":
    for samples in (1, 1), (10, 10), (1, 10):
        print(f"{samples} samples of 164 tasks: p < 0.05 in {false_alarms(164, samples):.1%}")
    for tasks in 50, 500:
        found = coverages(tasks)
        print(f"{tasks} tasks: coverage of {np.mean(found):.1%}, and at least {min(found):.1%}")
