"""Fill in the middle, end to end, on files whose middle can only be told from what follows."""

import itertools
import json
import shutil
from unittest import mock

import pytest

import kcode as package
from kcode.config.command import Call
from kcode.data.corpus_settings import CorpusSettings
from kcode.data.source_folders import Skipped
from kcode.errors import InputError
from kcode.models.sources import SCRATCH
from kcode.runs.corpora import corpora_of
from kcode.runs.reports.files import read_run
from kcode.runs.reports.pairing import pairings
from kcode.tasks.causal_lm.commands import VERBS
from kcode.tasks.causal_lm.holes import File, held_out_holes, scores_of
from kcode.tasks.causal_lm.presets import PRESETS
from kcode.tasks.causal_lm.recipe import RECIPE
from kcode.tasks.causal_lm.settings import TrainSettings
from kcode.tasks.causal_lm.tuning import resolve
from kcode.training.defaults import Flags
from tests import toys
from tests.environments.repository import projects
from tests.short_runs import SMALL_SCRATCH
from tests.tasks.mbpp.test_commands import read_rows, write_rows

WORDS = "red", "green", "blue", "black"
TEXT = """\
class Shape:
    def area(self, scale):
        width = self.right - self.left

        return width * self.height * scale
    name = "a line that training has"
    width = self.right - self.left
"""


def parts(first, second):
    middle = f"{first}_value = compute_the_colour({second})"
    return "def paint():\n    ", middle, f"\n    return {second}, {first}_value\n"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    (source := tmp_path_factory.mktemp("filling") / "src").mkdir()
    for number, words in enumerate(itertools.product(WORDS, WORDS)):
        (source / f"m{number}.py").write_text("".join(parts(*words)))
    given = {"preset": "tiny", "data": str(source), "block_size": 64, "batch_size": 4}
    given |= {"max_steps": 6, "eval_steps": 3, "validation_fraction": 0.25}
    given |= {"cache_dir": str(source.with_name("cache"))}
    folder = source.with_name("run")
    with mock.patch.dict(SCRATCH["scratch-llama"], SMALL_SCRATCH["scratch-llama"]):
        yield folder, VERBS["train"].run(Call(given | {"output_dir": str(folder)})), given


def test_holes_are_new_long_enough_and_cut_as_an_editor_would():
    training = ['x = name="a line that\n  training has"']
    holes = held_out_holes([File("a.py", "a.py", TEXT)], training, 10)
    by_id = {hole.id: hole for hole in holes}
    assert sorted(by_id) == ["a.py:2", "a.py:2-7", "a.py:3", "a.py:3-5", "a.py:5"]
    assert all(hole.prefix + hole.middle + hole.suffix == TEXT for hole in holes)
    assert held_out_holes([File("a.py", "a.py", TEXT)], [TEXT], 10) == []
    line, block = by_id["a.py:3"], by_id["a.py:3-5"]
    assert (line.end_of("\n  a b"), line.end_of("\n  a b\nc\n")) == (None, 6)
    assert block.end_of(block.middle + "\n        ") is None
    assert block.end_of(block.middle + block.suffix) == len(block.middle)
    rows = [line.row(f" {line.middle} "), by_id["a.py:2"].row("def area(self, scope):")]
    scores = scores_of([*rows, block.row(block.middle.replace("\n\n", "\n"))])
    assert (scores["exact_match"], scores["block_exact_match"]) == (0.5, 1)
    assert scores["edit_similarity"] == pytest.approx((1 + 20 / 22) / 2)


def test_a_run_scores_holes_before_and_after_and_evaluate_agrees(finished, kcode, tmp_path):
    values, text, *_ = finished[1]
    run = shutil.copytree(finished[0], tmp_path / "run")
    rows = read_rows(run / "samples.jsonl")
    assert (values["before"]["reads_suffix"], values["reads_suffix"]) == (False, True)
    assert values["comparison"]["metric"] == "exact_match"
    assert values["comparison"]["tasks"] == values["lines"] == len(rows) - values["blocks"] > 0
    assert f"{values['edit_similarity']:.3f}" in text
    assert pairings([read_run(str(run))])[0].comparison == values["comparison"]
    evaluated, _ = kcode("evaluate", "--model", run)
    assert read_rows(run / "evaluations/1/samples.jsonl") == rows
    assert evaluated["perplexity"] == pytest.approx(values["perplexity"], rel=1e-5)
    whole, _ = kcode("evaluate", "--model", run, "--split=all")
    assert whole["lines"] == values["lines"]  # The others are in training.


def test_edited_files_give_lines_only_if_they_were_held_out(finished, kcode, tmp_path):
    source = shutil.copytree(finished[2]["data"], tmp_path / "edited")
    for path in source.iterdir():
        path.write_text(path.read_text() + "x = 1\n")
    run = shutil.copytree(finished[0], tmp_path / "run")
    kcode("evaluate", "--model", run, "--data", source, "--split=all")
    before, after = (read_rows(one / "samples.jsonl") for one in (run, run / "evaluations/1"))
    assert {row["task_id"] for row in after} == {row["task_id"] for row in before}


def test_do_eval_reads_the_corpus_as_a_run_without_notebooks_did(finished, tmp_path):
    run = shutil.copytree(finished[0], tmp_path / "run")
    config = json.loads((run / "config.json").read_text())
    del config["settings"]["notebooks"]
    (run / "config.json").write_text(json.dumps(config))
    given = {"do_eval": True, "data": finished[2]["data"], "output_dir": str(run)}
    with RECIPE.job(Call(given)) as job:
        assert not job.settings.corpus.notebooks


def test_a_run_with_holes_resumes_bit_for_bit(finished, tmp_path):
    run = shutil.copytree(finished[0], tmp_path / "run")
    for name in "checkpoints/6", "model":
        shutil.rmtree(run / name)
    (run / "results.json").unlink()
    again = VERBS["train"].run(Call(finished[2] | {"output_dir": str(run)})).values
    assert again["resumed_from_step"] == 3
    weights = (one / "model/model.safetensors" for one in (run, finished[0]))
    assert len({file.read_bytes() for file in weights}) == 1


def test_generate_writes_what_transformers_does_after_the_documented_prompt(
    finished, kcode, torch, transformers
):
    folder, (prefix, _, suffix) = finished[0] / "model", parts("red", "blue")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    prompt = f"<|fim_prefix|><|fim_suffix|>{suffix}<|fim_middle|>{prefix[:-1]}"
    ids = tokenizer(prompt, return_tensors="pt").input_ids
    written = toys.torch_model(transformers, folder).generate(ids, max_new_tokens=8)
    expected = tokenizer.decode(written[0, ids.shape[1] :], skip_special_tokens=True)
    flags = "--model", folder, f"--suffix={suffix}", "--max-new-tokens=8"
    result, _ = kcode("generate", prefix, *flags)
    assert result["code"] == prefix + expected.removeprefix(" ") + suffix != prefix + suffix
    model = package.load_model(folder)
    assert model.generate([prefix], suffix=suffix, max_new_tokens=8) == [result["text"]]
    with pytest.raises(InputError, match="1 prompts and 2 suffixes"):
        model.generate([prefix], suffix=[suffix, suffix])


def test_holes_are_the_default_only_where_they_need_no_new_rows(finished, kcode, tmp_path):
    def rates(**given):
        values = resolve(Flags("causal_lm", TrainSettings, PRESETS, given)).values
        return values.get("fim_rate"), values.get("spm_rate")

    toys.toy_model("llama").save(tmp_path / "base")
    assert "no sentinels" in kcode("generate", "a", "--suffix=b", "--model=base", status=2)[0]
    assert rates(model="base") == rates(model="scratch-llama", preset="original") == (None, None)
    assert rates(model="base", fim_rate=0.5) == (0.5, 0.7)
    with pytest.raises(InputError, match="--spm-rate does nothing without holes"):
        rates(model="base", spm_rate=0.5)
    assert rates(model=str(shutil.copytree(finished[0] / "model", "tuned"))) == (0.9, 0.7)
    config = json.loads((file := tmp_path / "tuned/tokenizer_config.json").read_text())
    del config["kcode_suffix_first"]
    file.write_text(json.dumps(config))
    assert rates(model="tuned") == (0.9, 0)


@pytest.mark.slow
def test_tasks_are_held_out_with_their_copies_and_noticed_if_they_were_not(
    finished, kcode, tmp_path
):
    twice, half = "def twice(x):\n    return x + x\n", "def half(x):\n    return x / 2\n"
    root = shutil.copytree(finished[2]["data"], tmp_path / "project")
    test = "from sums import *\ndef test_it():\n    assert (twice(3), half(3)) == (6, 1.5)\n"
    files = {"sums.py": f"{twice}\n\n{half}", "test_sums.py": test}
    projects.write(root, files | {"copy.py": "A = 1\n" + twice.replace("x", "y")})
    projects.make(root, file := tmp_path / "tasks.jsonl")
    rows = [r | {"split": "test" if r["name"] == "twice" else "train"} for r in read_rows(file)]
    write_rows(file, rows)
    (root / "held.py").write_text("print('the one file that is held out')\n")
    flags = ["--model", finished[0], "--preset=tiny", "--data=project", "--block-size=64"]
    flags += ["--batch-size=4", "--max-steps=1", "--lines=0", "--validation-file=project/held.py"]
    corpus, _ = corpora_of(CorpusSettings("project", tasks=str(file)))
    texts = "".join(text for text, _ in corpus.documents(Skipped()))
    assert ("x + x" in texts, "y + y" in texts, half in texts) == (False, False, True)

    clean, _ = kcode(*flags, "--lora-rank=0", "--tasks", file, "--output-dir=clean")
    assert clean["tasks"] == clean["before"]["tasks"] == clean["comparison"]["tasks"] == 1
    assert (clean["comparison"]["metric"], clean["seen_in_training"]) == ("pass@1", [])
    scored = "--max-new-tokens=8", "--model"
    assert kcode("evaluate", *scored, "clean")[0]["seen_in_training"] == []
    kcode(*flags, "--lora-rank=0", "--output-dir=leaky")
    leaked, _ = kcode("evaluate", *scored, "leaky", "--tasks", file)
    by_mbpp, _ = kcode("evaluate", *scored, "leaky", "--data", file, recipe="mbpp")
    assert leaked["seen_in_training"] == by_mbpp["seen_in_training"] == ["sums.py::twice"]
