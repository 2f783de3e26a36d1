"""The task's inputs, the queries, the votes and the heuristic's score."""

import collections
import math

import numpy as np
import pytest

pytest.importorskip("sklearn", reason="install the `opencl` extra")

from kcode.metrics.features import with_ratios
from kcode.tasks.kernel_synthesis.active import committee
from kcode.tasks.kernel_synthesis.active.heuristic import score, score_choices
from kcode.tasks.kernel_synthesis.active.task import CPU, GPU, Example, Point, draw_queries


def example(label, comp=10, coalesced=0, size=1000, **times):
    counts = {"comp": comp, "mem": 10, "coalesced": coalesced}
    return Example(with_ratios(counts), size, 64, label, **times)


def test_an_input_is_zero_where_its_denominator_is():
    assert Point(with_ratios({"comp": 4}), 100, 8).inputs == (25, 0, 0, 0)
    assert Point(with_ratios({}), 100, 8).inputs == (0, 0, 0, 0)


def test_queries_are_possible_and_cover_the_ranges():
    points = draw_queries(3000, np.random.default_rng(0))
    for point in points:
        counts = point.features
        assert counts["localmem"] + counts["coalesced"] <= counts["mem"] > counts["localmem"]
        assert counts["atomic"] <= counts["mem"]
        assert point.bytes > point.local_size
        assert counts["F4"] == pytest.approx(counts["comp"] / counts["mem"], rel=0.005)
    assert {point.features["comp"] for point in points} == set(range(1, 300))
    assert {point.local_size for point in points} == {2**n for n in range(1, 10)}
    assert max(point.bytes for point in points) == 2**30


def test_entropy_agrees_with_a_count():
    votes = np.random.default_rng(0).random((18, 40)) < np.linspace(0, 1, 40)
    shares = [[n / 18 for n in collections.Counter(column).values()] for column in votes.T]
    expected = [-sum(p * math.log(p) for p in column) for column in shares]
    assert committee.vote_entropy(votes).tolist() == pytest.approx(expected)


def test_the_members_are_the_shipped_eighteen():
    kinds = collections.Counter(kind for kind, _ in committee.MEMBERS)
    assert kinds == {"net": 4, "k-means": 6, "k-NN": 8}


def test_the_bytes_do_not_swamp_the_input_that_matters():
    """The label follows F2, which is at most 1, and ignores F1, which reaches 2**25."""
    random = np.random.default_rng(0)

    def drawn(count):
        sizes = 2 ** random.integers(4, 30, count)
        return [example(n % 2, 10, 9 * (n % 2), int(size)) for n, size in enumerate(sizes)]

    known, asked = drawn(48), drawn(30)
    votes = committee.votes(known, asked, random)
    right = (votes == [each.label for each in asked]).mean(axis=1)
    assert (np.delete(right, [4, 5]) > 0.9).all(), right  # Two clusters may split either input.


def test_the_nets_learn_what_no_line_divides():
    corners = [(1, 0, CPU), (1, 9, GPU), (200, 0, GPU), (200, 9, CPU)]
    known = [example(label, comp, coalesced, 0) for comp, coalesced, label in corners] * 16
    votes = committee.votes(known, known[:4], np.random.default_rng(0))
    assert votes[:4].tolist() == [[CPU, GPU, GPU, CPU]] * 4


def test_members_without_enough_examples_vote_at_random():
    points = draw_queries(200, np.random.default_rng(0))
    known = [example(GPU, comp) for comp in (1, 2, 3)]
    shares = committee.votes(known, points, np.random.default_rng(0)).mean(axis=1)
    for (_, arguments), share in zip(committee.MEMBERS, shares, strict=True):
        needed = arguments.get("n_clusters") or arguments.get("n_neighbors") or 1
        assert share == 1 if needed <= 3 else 0.35 < share < 0.65


def test_the_speed_up_is_a_geometric_mean_over_the_gpu():
    times = [(1, 8), (1, 4), (2, 1)]
    held_out = [example(int(cpu > gpu), cpu_ns=cpu, gpu_ns=gpu) for cpu, gpu in times]
    assert score_choices([GPU] * 3, held_out) == pytest.approx({"accuracy": 1 / 3, "speedup": 1})
    assert score_choices([CPU, GPU, CPU], held_out)["speedup"] == pytest.approx(4 ** (1 / 3))


def test_the_tree_is_scored_on_the_held_out_examples():
    training = [example(CPU, comp=1), example(GPU, comp=99)]
    held_out = [example(CPU, 2, cpu_ns=1, gpu_ns=9), example(CPU, 98, cpu_ns=1, gpu_ns=5)]
    assert score(training, held_out, 0) == pytest.approx({"accuracy": 0.5, "speedup": 3})
    assert score(training, training, 0) == {"accuracy": 1}
