"""What earlier releases stored must open whole, and go on as it would have."""

import json
import shutil
from pathlib import Path

import pytest

from kcode.cli import main
from kcode.runs.provenance import Provenance
from kcode.tasks.code_search import memory
from kcode.tasks.code_search.data import load_data
from kcode.tasks.code_search.settings import DataSettings
from tests.training import two_phases
from tests.training.test_trainer import records

STORED = Path(__file__).with_name("format-1")
EXPECTED = json.loads((STORED / "expected.json").read_text())


def check_losses(folder, steps=None):
    for record, expected in zip(records(folder), steps or EXPECTED[folder.name], strict=True):
        losses = [record[key] for key in ("loss", "validation_loss") if key in record]
        wanted = [loss for loss in expected if loss is not None]
        assert losses == pytest.approx(wanted, rel=1e-4, abs=1e-6)  # A policy's loss is near 0.


def test_a_finished_run_is_evaluated_and_extended(tmp_path, capfd):
    run = shutil.copytree(STORED / "mbpp", tmp_path / "mbpp")
    assert main(["mbpp", "evaluate", f"--model={run}", "--limit=2"]) == 0
    assert (run / "evaluations/1/samples.jsonl").read_text() == (run / "samples.jsonl").read_text()
    capfd.readouterr()
    flags = f"--output-dir={run}", f"--model={STORED / 'base'}", "--max-steps=7", "--json"
    assert main(["mbpp", *flags]) == 0
    assert json.loads(capfd.readouterr().out)["resumed_from_step"] == 4
    check_losses(run)


@pytest.mark.parametrize(
    ("name", "step", "flags"),
    [
        ("causal_lm", 4, ["causal_lm", "--max-steps=6"]),
        pytest.param("grpo", 2, ["mbpp"], marks=pytest.mark.slow),
        pytest.param("translate", 4, ["translate"], marks=pytest.mark.slow),
    ],
)
def test_each_kind_of_run_goes_on_as_it_would_have(tmp_path, capfd, name, step, flags):
    run = shutil.copytree(STORED / name, tmp_path / name)
    assert main([*flags, f"--output-dir={run}", f"--model={STORED / 'base'}", "--json"]) == 0
    results = json.loads(capfd.readouterr().out)
    assert results["resumed_from_step"] == step
    check_losses(run)
    if name != "causal_lm":  # Which scores no tasks.
        assert json.loads((run / "baseline.json").read_text())["judge"] == 2
        assert (results["comparison"]["tasks"], results["comparison"]["p_value"]) == (2, 1)
        assert "on the same 2 tasks: +0.000" in (run / "report.html").read_text()
    assert f"Steps: {results['steps']}," in (run / "model/README.md").read_text()


def test_a_run_that_a_wrong_reward_has_paid_is_refused_and_left_as_it_is(tmp_path, capfd):
    run = shutil.copytree(STORED / "translate", tmp_path / "translate")
    log = run / "metrics.jsonl"
    log.write_text(log.read_text().replace('"reward/compiler": 0.0', '"reward/compiler": 0.7'))
    before = {file: file.read_bytes() for file in run.rglob("*") if file.is_file()}
    assert main(["translate", f"--output-dir={run}", f"--model={STORED / 'base'}"]) == 2
    message = capfd.readouterr().err
    assert "--max-steps=4 to end it" in message
    assert f"--model {run} " in message
    assert before == {file: file.read_bytes() for file in run.rglob("*") if file.is_file()}


def test_a_run_resumes_inside_its_second_phase(tmp_path):
    run = shutil.copytree(STORED / "two-phases", tmp_path / "two-phases")
    assert two_phases.run(run)[0].resumed_from_step == 6
    check_losses(run)


def test_a_search_run_keeps_the_pairs_of_its_extractor(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(shutil.copytree(STORED / "search-run", tmp_path / "search-run"))
    run, config = Path("run"), json.loads(Path("run/config.json").read_text())
    config["settings"]["data"] = str(Path("source").absolute())
    (run / "config.json").write_text(json.dumps(config))
    data = load_data(DataSettings.from_flat(config["settings"]))
    assert data.fingerprint != config["inputs"]["data"]
    # A run that starts from its model reads the source anew, and knows what that has learned.
    provenance = Provenance.of_model("run", memory.examples_of(data))
    pairs = [*data.train, *(pair for one in data.held_out.values() for pair in one.codes)]
    assert provenance.is_trained_on(pairs).sum() == 8

    assert main(["code_search", "evaluate", "--model=run"]) == 0
    assert (run / "evaluations/1/samples.jsonl").read_text() == (run / "samples.jsonl").read_text()
    capfd.readouterr()
    assert main(["code_search", "--output-dir=run", "--max-steps=7", "--json"]) == 0
    results = json.loads(capfd.readouterr().out)
    assert (results["resumed_from_step"], results["best_step"]) == (4, 4)
    check_losses(run, json.loads(Path("expected.json").read_text()))

    Path("source/queue.ts").unlink()
    assert main(["code_search", "--output-dir=run"]) == 2
    assert "the data has changed" in capfd.readouterr().err


@pytest.mark.parametrize("version", [1, 2])
def test_an_index_gives_its_hits_and_takes_a_new_file(tmp_path, monkeypatch, capfd, version):
    monkeypatch.chdir(shutil.copytree(STORED / "search", tmp_path / "search"))
    expected = json.loads(Path("expected.json").read_text())

    def run(*words):
        assert main(["code_search", *words, "--index=index", "--model=model", "--json"]) == 0
        return json.loads(capfd.readouterr().out)

    def check(name, *flags):
        hits = run("query", "deletes the lines of a file", *flags)["hits"]
        found = [[hit[key] for key in ("path", "line", "name", "score")] for hit in hits]
        assert found == [[*hit[:3], pytest.approx(hit[3], abs=1e-4)] for hit in expected[name]]

    if version == 2:
        later = STORED.with_name("format-2") / "search"
        shutil.rmtree("index")
        shutil.copytree(later / "index", "index")
        expected |= json.loads((later / "expected.json").read_text())
        check("hybrid", "--ranker=hybrid")
    check("plain")
    check("blended", "--bm25-weight=0.5")
    new = "class New { void deleteLines(File file) { file.delete(); } }"
    Path("source/New.java").write_text(new)
    assert run("index", "source")["embedded"] == 1
    check("updated")
