"""`train` and `evaluate`, end to end."""

import json
import shutil
import signal
import time

import numpy as np
import pytest

from kcode.cli import main
from kcode.data.vocabularies import read_vocabularies
from kcode.models.deepcs import JointEmbedder
from kcode.tasks.code_search import tuning
from kcode.tasks.code_search.data import load_data
from kcode.tasks.code_search.payoff import payoff, payoff_lines
from kcode.tasks.code_search.presets import OLD_FLAGS, PRESETS
from kcode.tasks.code_search.scoring import Scorer, warn_if_collapsed
from kcode.tasks.code_search.settings import DataSettings, TrainSettings
from kcode.training.defaults import Flags
from tests import embedders
from tests.processes import command
from tests.tasks.mbpp.test_commands import read_rows, write_rows
from tests.training.kill_points import contents

PAIRS = embedders.pairs(400)
ROWS = [{"code": pair.code, "docstring": pair.description} for pair in PAIRS]
SMALL = "--embedding-size=16", "--lstm_dims=8", "--n_hidden=32"


def test_an_encoder_learns_and_evaluate_agrees(search, encoder, tmp_path):
    flags = "--data", write_rows(tmp_path / "a.jsonl", ROWS), "--model", encoder, "--output-dir=run"
    result, _ = search(*flags, "--learning-rate=0.01", "--epochs=10", "--eval-steps=50")
    assert result["validation_mrr"] > result["before"]["validation_mrr"] + 0.2
    assert json.loads((tmp_path / "run/results.json").read_text()) == result
    again, _ = search("evaluate", "--model=run")
    for key in "queries", "pool", "mrr", "bm25_mrr", "accuracy@5", "ndcg":
        assert again[key] == pytest.approx(result[key])
    ranks = np.array([row["rank"] for row in read_rows(tmp_path / "run/samples.jsonl")])
    assert (1 / ranks).mean() == pytest.approx(result["mrr"])

    assert (result["ranker"], result["bm25_weight"]) == ("hybrid", 0.1)
    untuned, _ = search("evaluate", *flags[:4], "--ranker=plain", "--output-dir=untuned")
    rivals = {
        "untuned": untuned["mrr"],
        "bm25": result["bm25_mrr"],
        "blend": result["before"]["mrr"],
    }
    for name, mrr in rivals.items():
        assert result["tuning"][name]["difference"] == pytest.approx(result["mrr"] - mrr)

    reworded = [row | {"docstring": f"{row['docstring']} too"} for row in ROWS]
    search("evaluate", "--model=run", "--data", write_rows(tmp_path / "b.jsonl", reworded))
    asked = [read_rows(tmp_path / f"run/evaluations/{n}/samples.jsonl") for n in (1, 2)]
    assert {f"{row['query']} too" for row in asked[0]} == {row["query"] for row in asked[1]}

    shutil.copytree(tmp_path / "run", tmp_path / "old")
    config = json.loads((tmp_path / "old/config.json").read_text())
    del config["settings"]["ranker"]
    (tmp_path / "old/config.json").write_text(json.dumps(config))
    assert search("evaluate", "--model=old", "--limit=2")[0]["ranker"] == "plain"

    before = contents(tmp_path / "run")
    for flag, message in [
        ("--temperature=1", "--temperature was 0.05 and is now 1.0"),
        ("--margin=1", "does nothing with --loss=infonce"),
        ("--lstm_dims=3", "does nothing to a trained model"),
        ("--data=starter", "the data has changed"),
        ("--model=scratch-t5", "is not an embedder"),
    ]:
        assert message in search("--output-dir=run", flag, status=2)[0]
    assert contents(tmp_path / "run") == before


@pytest.mark.slow
def test_the_originals_command_line_trains_from_its_saved_weights(
    search, deepcs_folder, torch, tmp_path
):
    folder = deepcs_folder({"train": PAIRS[:340], "valid": PAIRS[340:]})
    sizes = {"embedding_size": 16, "lstm_dims": 8, "n_hidden": 32}
    model = JointEmbedder(sizes, read_vocabularies(folder), seed=0)
    (tmp_path / "trained_model").mkdir()
    torch.save(embedders.torch_joint(torch, model)[0].state_dict(), "trained_model/step7.h5")
    expected = Scorer(load_data(DataSettings(str(folder))).held_out["validation"], None, None, 0)
    flags = "--data_path ./data/ --dataset example --model JointEmbeder --reload_from 7 --visual"
    flags += " --log_every 5 --valid_every 50 --save_every 60 --automl --learning_rate 0.01"
    result, messages = search(*flags.split(), "--margin=0.3", "--sim_measure=cos")
    assert messages.startswith("Preset: original.")
    assert result["before"]["validation_mrr"] == pytest.approx(expected.scores(model)["mrr"])
    assert (result["steps"], result["pool"]) == (15 * 5, 60)
    assert result["validation_loss"] < result["before"]["validation_loss"] - 0.05
    loaded, _ = search("evaluate", "--reload_from=7", "--data", folder)
    assert loaded["mrr"] == pytest.approx(result["before"]["validation_mrr"])


@pytest.mark.parametrize(
    ("blend", "verdict"),
    [
        ([2] * 20, "Tuning paid"),
        (
            [1] * 17 + [2] * 3,
            "did not pay: its MRR is within chance of that of the untuned model bl",
        ),
        ([1] * 20, "did not pay: its MRR is no higher than that of the untuned model blended"),
    ],
)
def test_tuning_pays_only_if_it_beats_every_rival(blend, verdict):
    rivals = {"untuned": [3] * 20, "bm25": [4] * 20, "blend": blend}
    for split in "validation", "train":
        found = payoff([1] * 20, rivals, split)
        assert not found["paid"]
        assert not payoff_lines(found)[-1].startswith("Tuning paid")
    found = payoff([1] * 20, rivals, "test")
    assert found["paid"] == (verdict == "Tuning paid")
    assert verdict in payoff_lines(found)[-1]


def test_a_run_keeps_its_ranker_and_its_microbatches(encoder):
    def resolved(stored):
        flags = Flags("code_search", TrainSettings, PRESETS, {"model": str(encoder)}, afresh=True)
        vars(flags)["stored"] = stored
        return tuple(map(tuning.resolve(flags).values.get, ("ranker", "accumulation")))

    released = {"preset": "quick", "bm25_weight": 0.0, "accumulation": 1}
    assert resolved({}) == (None, 8)
    assert resolved(released) == ("plain", 1)
    assert resolved(released | {"ranker": None, "accumulation": 8}) == (None, 8)


def test_self_attn_model_is_the_fast_encoder_and_its_run_names_the_default(
    encoder, tmp_path, capfd, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(encoder, "sentence-transformers/all-MiniLM-L6-v2")
    data = write_rows(tmp_path / "a.jsonl", ROWS)
    assert main(["code_search", "--model=SelfAttnModel", f"--data={data}", "--max-steps=1"]) == 0
    assert "--model=sentence-transformers/all-mpnet-base-v2" in capfd.readouterr().out


def test_a_collapse_is_announced(caplog):
    vectors = np.random.RandomState(0).normal(size=(9, 8))
    warn_if_collapsed(vectors + 3, "code")
    assert not caplog.text
    warn_if_collapsed(vectors + 300, "code")
    assert "collapsed" in caplog.text


def test_presets_and_old_flags_name_real_settings():
    names = [field.name for _, field in TrainSettings.leaves()]
    assert len(set(names)) == len(names)
    assert all(set(keys) <= set(names) for keys in [*PRESETS.values(), OLD_FLAGS.values()])


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_weights(search, deepcs_folder, tmp_path):
    flags = ["--preset=tiny", f"--data={deepcs_folder({'train': PAIRS})}", *SMALL, "--epochs=8"]
    flags += ["--hard-negatives=1", "--miner=model", "--query-noise=0.5", "--accumulation=2"]
    flags += ["--eval-steps=14", "--save-steps=7", "--keep-checkpoints=99"]
    with command("code_search", *flags, "--output-dir=killed") as process:
        while not (tmp_path / "killed/checkpoints/14").exists() and process.poll() is None:
            time.sleep(0.01)
    assert process.returncode == -signal.SIGKILL
    resumed, _ = search(*flags, "--output-dir=killed")
    search(*flags, "--output-dir=whole")
    assert 0 < resumed["resumed_from_step"] < resumed["best_step"]
    for name in "model/model.safetensors", "metrics.jsonl":
        assert (tmp_path / "killed" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
