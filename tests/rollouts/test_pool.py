"""What rejection sampling keeps, and where it spends its samples."""

import collections

from kcode.environments.episode import Task
from kcode.rollouts.pool import Attempt, Pool

A, B, C = TASKS = [Task(name, name) for name in "abc"]


def test_the_first_distinct_passes_are_kept_and_a_reference_counts():
    pool = Pool(TASKS, {A: "given"}, keep=2)
    codes = "given", "long one", "long one", "x", "y"
    assert pool.add(Attempt(id, code, True) for id in "ab" for code in codes) == 3
    assert pool.verified() == [(A, "long one"), (B, "given"), (B, "long one")]
    assert pool.solutions() == [(A, "given"), *pool.verified()]
    assert pool.wanted(3, 4) == [C]


def test_the_latest_failures_meet_the_solutions_in_turn():
    pool = Pool(TASKS, {A: "given"}, keep=3)
    pool.add([Attempt("a", "own", True), Attempt("c", "right", True)])
    pool.add(Attempt(id, code, False) for id in "ab" for code in "12342")
    assert pool.pairs() == [(A, "given", "3"), (A, "own", "4"), (A, "given", "2")]


def test_an_unsolved_task_gets_four_times_the_samples_of_one_with_a_program():
    pool, tries = Pool([A, B], {A: "given"}, keep=4), collections.Counter()
    for _ in range(50):
        (task,) = pool.wanted(1, 4)
        pool.add([Attempt(task.id, "wrong", False)] * 4)
        tries[task] += 1
    assert tries == {B: 40, A: 10}


def test_a_task_is_mastered_until_a_sample_of_it_fails():
    pool = Pool(TASKS, {A: "given", C: "untried"}, keep=4)
    pool.add([Attempt("a", "own", True), Attempt("b", "right", True), Attempt("b", "no", False)])
    assert pool.solutions(with_mastered=False) == [(C, "untried"), (B, "right")]
    pool.add([Attempt("a", "no", False)])
    assert pool.solutions(with_mastered=False) == pool.solutions()
