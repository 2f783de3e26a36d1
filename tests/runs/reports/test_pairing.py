"""Which runs are paired, and what `kcode report` then says."""

import json
import shutil
from pathlib import Path

import pytest

import kcode
from kcode.runs.reports.page import page
from kcode.runs.reports.pairing import pairings
from kcode.runs.reports.run import Run
from tests.runs.reports.test_page import HOSTILE, SPELLED, STORED, Parsed, change


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scored(name, programs, text="Add {}.", data="tasks.jsonl"):
    """Scores programs for tasks 1, 2, …, each of which adds its own number."""
    tasks = [
        {"task_id": n, "text": text.format(n), "test_list": [f"assert f(10) == {10 + n}"]}
        for n in range(1, len(programs) + 1)
    ]
    Path(data).write_text("".join(json.dumps(task) + "\n" for task in tasks))
    samples = {n: f"def f(x): return x + {step}" for n, step in enumerate(programs, 1)}
    kcode.score("mbpp", samples, data=data, output_dir=name, workers=1)
    return f"{name}/evaluations/1"


def test_scores_are_paired_by_what_their_tasks_hold():
    a, b = scored("a", [1, 0, 0, 4]), scored("b", [0, 2, 3, 4, 5], data="copy.jsonl")
    found = kcode.run("report", runs=[a, b])
    assert found["comparison"] == {
        "metric": "pass@1",
        "tasks": 4,
        "difference": 0.25,
        "interval": pytest.approx([-0.5515, 0.8849], abs=1e-4),
        "p_value": 1,
        "fixed": ["2", "3"],
        "broken": ["1"],
    }
    assert "Fixed: 2 (2, 3).\nBroken: 1 (1).\nLeft out: 1 tasks that only one" in str(found)
    shown = [e["text"] for e in Parsed(Path("report.html").read_text()).all("pre")]
    assert shown[:2] == ["Add 2.", "def f(x): return x + 0"]
    assert shown[3] == "def f(x): return x + 2"

    other = scored("c", [1, 2, 3, 4], text="Increase by {}.")  # In a file of a's name.
    first, second = kcode.run("report", runs=[a, b, other])["comparisons"]
    assert first["comparison"] == found["comparison"]
    assert (second["run"], second["comparison"]) == (other, None)
    assert "share ids, but have other texts or tests" in Path("report.html").read_text()


def test_released_runs_are_paired_unless_their_data_differ():
    a, b = (shutil.copytree(STORED / "mbpp", Path(name)) for name in "ab")
    samples = (b / "samples.jsonl").read_text()
    (b / "samples.jsonl").write_text(samples.replace("syntax_error", "passed", 1))
    for runs in [a, b], [b]:  # Alone, a run is set against its baseline.
        assert kcode.run("report", runs=runs)["comparison"]["fixed"] == ["starter/251"]
    change(b / "config.json", lambda config: config | {"inputs": {"data": "0"}})
    assert "fingerprints differ" in kcode.run("report", runs=[a, b])["comparison_note"]
    (b / "config.json").unlink()  # As in an evaluation.
    assert "by the data's name" in kcode.run("report", runs=[a, b])["comparison_note"]
    change(b / "results.json", lambda results: results | {"data": "mine.jsonl"})
    found = kcode.run("report", runs=[a, b])
    assert found["comparison"] is None
    assert "--data is kcode's starter tasks in one and mine.jsonl in the other" in str(found)


def run_of(samples, digests="", **results):
    tasks = [{"id": str(n), "text": HOSTILE, "digest": d} for n, d in enumerate(digests, 1)]
    return Run("run", {}, {"data": "d"} | results, [], samples, tasks)


def test_several_samples_are_shown_as_text_and_a_changed_task_is_left_out():
    def rows(*verdicts):
        return [
            {"task_id": task, "completion": f"{HOSTILE}{n}", "verdict": verdict}
            for task in (1, 2)
            for n, verdict in enumerate(verdicts)
        ]

    runs = run_of(rows("passed", "error"), "xy"), run_of(rows("error", "passed", "passed"), "xz")
    ((_, _, comparison, note),) = pairings(runs)
    assert (comparison["fixed"], comparison["difference"]) == (["1"], pytest.approx(1 / 6))
    assert note == "Left out: 1 tasks whose text or tests differ (2)."
    parsed = Parsed(page(runs))
    assert parsed.texts("pre")[:3] == [SPELLED, f"{SPELLED}1", f"{SPELLED}1"]
    assert "run: passed; 2 of 3 samples pass" in parsed.texts("small")
    assert not parsed.all("script")


def test_translations_are_compared_by_one_rule_and_on_what_has_tests():
    def compared(before, after, *matches):
        keys = "compiles", "passes_strict", "passes_lax"
        sides = [[dict(zip(keys, row, strict=True)) for row in rows] for rows in (before, after)]
        runs = [run_of(rows, match=match) for rows, match in zip(sides, matches, strict=True)]
        return [pairings(runs)[0].comparison[key] for key in ("metric", "tasks", "fixed")]

    before, after = [(False, None, None), (True, False, False)], [(True, None, None), (1, 0, 1)]
    assert compared(before, after, "lax", "lax") == ["pass_rate", 1, ["2"]]
    assert compared(before, after, "strict", "lax") == ["pass_rate", 1, []]
    assert compared(before[:1], after[:1], "lax", "lax") == ["compile_rate", 1, ["1"]]


def test_searches_are_compared_by_reciprocal_rank_in_the_same_pools():
    def search(ranks, plain=(2, 2)):
        pairs = zip(ranks, plain, strict=True)
        return run_of([{"query": "q", "rank": a, "bm25_rank": b} for a, b in pairs], pool=9)

    found = pairings([search([4, 1]), search([1, 2])])[0].comparison
    assert (found["difference"], found["fixed"], found["broken"]) == (0.125, ["1"], ["2"])
    assert pairings([search([4, 1]), search([1, 2], (2, 3))])[0].comparison is None
    assert (
        "from BM25's in MRR on the same 2 queries: +0.125"
        in Parsed(page([search([4, 1])])).texts("p")[1]
    )
