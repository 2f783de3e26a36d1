"""The loop, over a search that is given its answers and a labeller with a known rule."""

import contextlib
import dataclasses

import numpy as np
import pytest

pytest.importorskip("sklearn", reason="install the `opencl` extra")

from kcode.errors import InputError
from kcode.metrics.features import with_ratios
from kcode.tasks.kernel_synthesis.active import committee
from kcode.tasks.kernel_synthesis.active.labeller import Labeller, Labels
from kcode.tasks.kernel_synthesis.active.ledger import TABLES, Ledger
from kcode.tasks.kernel_synthesis.active.report import report
from kcode.tasks.kernel_synthesis.active.rounds import Rounds
from kcode.tasks.kernel_synthesis.active.settings import LearningSettings
from kcode.tasks.kernel_synthesis.active.task import Example, Kernel, faster
from kcode.tasks.kernel_synthesis.stores import Store

SETTINGS = LearningSettings(
    rounds=2, min_entropy=0, kernels_per_round=2, held_out_kernels=3, max_global_size=1024
)


def kernel(features):
    return Kernel(str(features := with_ratios(features)), features)


CORPUS = [kernel({"comp": comp, "mem": 2}) for comp in range(2, 26, 2)]


class Rule(Labeller):
    """The GPU wins from 12 operations on, and a kernel with an odd count of them is rejected."""

    description = "a rule"

    def __init__(self, dies_at=None):
        self.identity, self.asked, self.dies_at = {"kind": "rule"}, [], dies_at

    def label(self, kernel, local_size, global_sizes):
        if len(self.asked) == self.dies_at:
            raise KeyboardInterrupt
        self.asked.append((kernel.text, local_size))
        if (comp := kernel.features["comp"]) % 2:
            return Labels((), "odd")
        label = faster(comp, 11)
        return Labels(
            [Example(kernel.features, 4 * n, local_size, label, n, comp, 11) for n in global_sizes]
        )


def beside(name, features, number):
    return [kernel(features | {"comp": features["comp"] + gap}) for gap in (5, 4, 3, 2, 1, 0)]


@pytest.fixture(autouse=True)
def few_members(monkeypatch):
    """The nets take nearly all of the time."""
    monkeypatch.setattr(committee, "MEMBERS", committee.MEMBERS[4::2])


@contextlib.contextmanager
def explored(folder, labeller=None, search=beside, corpus=(CORPUS,), **changes):
    with Store(folder / "explore.sqlite", TABLES) as store:
        ledger = Ledger(store, labeller or Rule())
        rounds = Rounds(ledger, search, dataclasses.replace(SETTINGS, **changes), seed=0)
        rounds.start(corpus)
        yield ledger, report(ledger, rounds.run(), 0).values


def contents(ledger):
    tables = [ledger.store.rows(f"SELECT * FROM {name}") for name in TABLES]
    return [[dict(row) | {"date": ""} for row in rows] for rows in tables]


def test_the_nearest_kernels_that_run_are_labelled_at_every_size(tmp_path):
    with explored(tmp_path) as (ledger, values):
        for arm, key in ("active", "targets"), ("passive", "passive_targets"):
            query, examples = values[key][0], ledger.examples(arm, through=1)
            comp, local_size = query["features"]["comp"], query["local_size"]
            sizes = [2**n for n in range(11) if 2**n >= local_size]
            even = [comp + comp % 2, comp + comp % 2 + 2]
            found = [(each.features["comp"], each.global_size) for each in examples]
            assert found == [(count, size) for count in even for size in sizes]
            assert (query["distance"], query["proximity"], query["examples"]) == (0, 1, len(found))


def test_the_query_is_the_most_disputed_and_every_round_is_remembered(tmp_path, monkeypatch):
    calls, real = [], committee.votes

    def votes(examples, points, random):
        calls.append((examples, points, real(examples, points, random)))
        return calls[-1][-1]

    monkeypatch.setattr(committee, "votes", votes)
    with explored(tmp_path, rounds=3) as (ledger, values):
        examples, points, cast = calls[2]
        assert examples == ledger.examples("initial", "active", through=2)
        assert len(calls[0][0]) < len(calls[1][0]) < len(examples)
        margins = np.abs(cast.mean(axis=0) - 0.5)
        chosen = [point.features for point in points].index(values["targets"][2]["features"])
        assert margins[chosen] == pytest.approx(margins.min())
        assert margins.min() < np.median(margins)


def test_nearest_size_keeps_one_example(tmp_path):
    with explored(tmp_path, nearest_size=True, rounds=1, max_global_size=2**30) as (ledger, values):
        (query,) = values["targets"]
        wanted = max(query["bytes"], 4 * query["local_size"])
        assert [each.bytes for each in ledger.examples("active")] == [wanted] * 2


def test_held_out_kernels_come_first_and_are_never_learned(tmp_path):
    groups = CORPUS[:3], CORPUS[3:] + CORPUS[:3]
    with explored(tmp_path, None, lambda *_: CORPUS, groups, kernels_per_round=12) as (ledger, _):
        assert {each.features["comp"] for each in ledger.examples("held out")} == {2, 4, 6}
        learned = ledger.examples("initial", "active")
        assert {each.features["comp"] for each in learned} == set(range(8, 26, 2))
        assert len({(e.features["comp"], e.bytes, e.local_size) for e in learned}) == len(learned)


def test_kernels_that_look_alike_count_as_one(tmp_path):
    with explored(tmp_path, corpus=[CORPUS[:3] * 20], rounds=1) as (ledger, _):
        sets = [
            {e.features["comp"] for e in ledger.examples(arm)} for arm in ("held out", "initial")
        ]
    assert [len(sets[0]), len(sets[1] - sets[0])] == [1, 1]


@pytest.mark.parametrize("dies_at", [2, 8, 12])
def test_an_interrupted_run_resumes_to_the_same_rows(tmp_path, dies_at):
    whole, first, second = Rule(), Rule(dies_at), Rule()
    with explored(tmp_path / "whole", whole) as (ledger, values):
        expected = contents(ledger), values["targets"], values["heuristic"]
    with pytest.raises(KeyboardInterrupt), explored(tmp_path, first):
        pass
    with explored(tmp_path, second) as (ledger, values):
        assert (contents(ledger), values["targets"], values["heuristic"]) == expected
    assert first.asked + second.asked == whole.asked


def test_it_stops_when_nothing_new_comes(tmp_path):
    with explored(tmp_path, search=lambda *_: [], rounds=9, patience=2) as (_, values):
        assert (values["rounds"], "--patience=2" in values["stopped"]) == (2, True)
        assert [target["distance"] for target in values["targets"]] == [None, None]


def test_it_stops_when_the_committee_agrees(tmp_path, caplog):
    corpus = [kernel({"comp": comp, "mem": 2}) for comp in range(20, 100, 2)]
    with explored(tmp_path, corpus=[corpus], min_entropy=0.25) as (_, values):
        assert (values["rounds"], "agrees" in values["stopped"]) == (0, True)
    assert "Every initial label is GPU" in caplog.text


def test_a_corpus_with_nothing_to_label_is_an_error_and_is_tried_again(tmp_path):
    labeller, corpus = Rule(), [[kernel({"comp": 1})]]
    for _ in range(2):
        with pytest.raises(InputError, match=r"No kernel.*\(odd\)"):
            explored(tmp_path, labeller, corpus=corpus).__enter__()
    assert len(labeller.asked) == 2
