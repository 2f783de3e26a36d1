"""Against SciPy, exact sums over every possible table, and seeded simulations."""

import itertools

import numpy as np
import pytest
from scipy import stats

from kcode.metrics.paired import mcnemar, paired, sign_flip_test


def table(fixed, broken, tasks):
    same = [[0]] * (tasks - fixed - broken)
    return paired([[0]] * fixed + [[1]] * broken + same, [[1]] * fixed + [[0]] * broken + same)


@pytest.mark.parametrize(("fixed", "broken"), [(20, 0), (0, 1), (3, 9), (7, 7), (1100, 1000)])
def test_one_sample_a_task_is_mcnemars_exact_test(fixed, broken):
    found = table(fixed, broken, 3000)
    assert found.p_value == pytest.approx(stats.binomtest(fixed, fixed + broken).pvalue, rel=1e-9)
    assert found.difference == pytest.approx((fixed - broken) / 3000)
    gains, losses = (fixed + 1) / 3002, (broken + 1) / 3002  # Bonett and Price's formula.
    error = ((gains + losses - (gains - losses) ** 2) / 3002) ** 0.5
    assert found.interval == pytest.approx(stats.norm.interval(0.95, gains - losses, error))


def test_no_change_is_no_certainty():
    assert mcnemar(0, 0) == table(0, 0, 50).p_value == 1
    assert table(0, 0, 50).interval == pytest.approx((-0.0533, 0.0533), abs=1e-4)


@pytest.mark.parametrize(
    ("tasks", "gains", "losses"),
    [(20, 0.1, 0), (20, 0.1, 0.1), (50, 0.02, 0.02), (50, 0.06, 0.01), (164, 0.02, 0.005)],
)
def test_the_interval_covers_where_few_tasks_differ(tasks, gains, losses):
    covered = 0
    for fixed, broken in itertools.product(range(13), range(8)):
        counts = [fixed, broken, tasks - fixed - broken]
        low, high = table(fixed, broken, tasks).interval
        if low <= gains - losses <= high:
            covered += stats.multinomial.pmf(counts, tasks, [gains, losses, 1 - gains - losses])
    assert covered > 0.94


def test_several_samples_get_the_permutation_test():
    differences = np.array([0.1, 0.3, -0.2, 0.5, 0.1, 0, 0.4, -0.1, 0.2, 0.3])
    exact = stats.permutation_test((differences,), np.sum, permutation_type="samples").pvalue
    assert sign_flip_test(differences) == pytest.approx(exact, abs=0.006)
    assert sign_flip_test(-differences) == sign_flip_test(differences)


@pytest.mark.parametrize(
    ("samples", "shape", "is_shared"),
    [
        ((1, 1), (1, 1), True),
        ((5, 5), (0.3, 0.6), True),
        ((5, 5), (0.3, 0.3), False),  # Each model is good at other tasks.
        ((1, 30), (20, 500), True),  # The sign-flip test alone finds a gain 1 time in 4.
    ],
)
def test_no_true_difference_is_seldom_found(samples, shape, is_shared):
    generator, found = np.random.default_rng(0), []
    for _ in range(200):
        rates = generator.beta(*shape, (1 if is_shared else 2, 40, 1))
        sides = [generator.random((40, n)) < rates[-i] for i, n in enumerate(samples)]
        found.append(paired(*(side.tolist() for side in sides)))
    assert np.mean([one.p_value < 0.05 for one in found]) < 0.075
    assert np.mean([one.interval[0] <= 0 <= one.interval[1] for one in found]) > 0.925


@pytest.mark.parametrize("samples", [(5, 5), (2, 10)])
def test_a_true_difference_is_found(samples):
    generator = np.random.default_rng(0)
    rates = generator.uniform(0, 0.8, (200, 1))
    before, after = (generator.random((200, n)) < rates + 0.15 * i for i, n in enumerate(samples))
    found = paired(before.tolist(), after.tolist())
    assert found.p_value < 0.01
    assert found.difference == pytest.approx(after.mean() - before.mean())
    assert 0 < found.interval[0] < found.difference < found.interval[1] < found.difference + 0.06
