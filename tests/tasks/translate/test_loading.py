import argparse
import collections
import json
import os
import pathlib
import shutil
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file

from kcode.data.tokenizer import Tokenizer
from kcode.environments.translation.problem import Direction
from kcode.errors import InputError
from kcode.models.language_model import load_model
from kcode.models.settings import ModelSettings
from kcode.models.sources import locate
from kcode.models.torch_pickle import read_state_dict
from kcode.tasks.translate.compat import baseline_direction, baseline_folder, is_baseline
from kcode.tasks.translate.keywords import with_keywords
from kcode.tasks.translate.translator import banned_ids
from tests import toys
from tests.data import tokenizer_folders

ADDED = ["+=", "<<=", ">=", "DEDENT", "INDENT", "NEW_LINE", "goto"]
TO_JAVA, TO_PYTHON = Direction("python", "java"), Direction("java", "python")
PROGRAM = 'if a >= b : NEW_LINE INDENT gotoNext += " a ▁ b " NEW_LINE DEDENT'


def load(folder, keywords=True, texts=None, **settings):
    extend = with_keywords if keywords else None
    return load_model(locate(str(folder)), ModelSettings(**settings), texts, 0, extend)


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.fixture(scope="module")
def trained(tmp_path_factory, torch, transformers):
    """A baseline's folder, the model in it, and its tokenizer without the added tokens."""
    folder = tmp_path_factory.mktemp("baseline")
    (folder / "tokenizer").mkdir()
    tokenizer_folders.codet5(folder / "tokenizer")
    (folder / "tokenizer" / "config.json").unlink()
    plain = Tokenizer.load(folder / "tokenizer")
    added = {word: index for index, word in enumerate(ADDED, plain.vocab_size)}
    tokenizer_folders.write_json(folder / "tokenizer" / "added_tokens.json", added)

    torch.manual_seed(0)
    sizes = {"d_model": 16, "d_ff": 24, "d_kv": 4, "num_heads": 3, "num_decoder_layers": 2}
    config = transformers.T5Config(
        vocab_size=plain.vocab_size + len(ADDED), num_layers=1, decoder_start_token_id=0, **sizes
    )
    model = transformers.T5ForConditionalGeneration(config).eval()
    content = {
        "hyper_parameters": argparse.Namespace(rate=np.float32(1e-4), out=pathlib.Path("out")),
        "state_dict": torch.nn.ModuleDict({"model": model}).state_dict(),
        "optimizer_states": [{"state": {0: {"exp_avg": torch.ones(3, dtype=torch.complex64)}}}],
        "callbacks": {MakesFolder: MakesFolder(folder / "ran"), "seen": {1, 2}},
        "loops": [collections.deque([1]), collections.defaultdict(list, a=[1]), torch.nn.ReLU()],
    }
    torch.save(content, folder / "bestModel.ckpt")
    return folder, model, plain


@pytest.fixture
def baseline(trained, tmp_path):
    return shutil.copytree(trained[0], tmp_path / "java2python")


def test_a_baseline_computes_what_transformers_does(trained, torch):
    folder, reference, _ = trained
    model = load(folder)
    prompt, target = model.encode_prompt(PROGRAM), model.encode_target("goto x NEW_LINE")
    expected = toys.torch_logits(torch, reference, prompt, target).detach()
    toys.assert_close(toys.logits_alone(model.generator, prompt, target), expected)
    assert not (folder / "ran").exists()


def test_a_baseline_and_its_export_keep_the_ids_it_was_trained_on(trained, tmp_path, transformers):
    folder, _, plain = trained
    word = {text: index for index, text in enumerate(ADDED, plain.vocab_size)}
    ids = [1, *plain.encode("if a"), word[">="], *plain.encode("b :"), word["NEW_LINE"]]
    ids += [word["INDENT"], *plain.encode("gotoNext"), word["+="], *plain.encode('" a ▁ b "')]
    ids += [word["NEW_LINE"], word["DEDENT"], 2]
    first = load(folder)
    first.save(tmp_path)
    assert (is_baseline(locate(str(folder))), is_baseline(locate(str(tmp_path)))) == (True, False)
    for model in first, load(tmp_path):
        tokenizer = model.tokenizer
        assert model.encode_prompt(PROGRAM) == model.encode_target(PROGRAM) == ids
        assert model.encode_prompt(PROGRAM.replace(" INDENT ", "   INDENT  ")) == ids
        assert tokenizer.decode(ids) == PROGRAM
        assert tokenizer.decode([word["goto"], *plain.encode(" x "), word["+="]]) == "goto x +="
        assert tokenizer.decode(tokenizer.encode("x\n    goto y")) == "x\n    goto y"
        assert banned_ids(model, TO_JAVA) == (word["DEDENT"], word["INDENT"], word["NEW_LINE"])
        assert tokenizer.vocab_size == plain.vocab_size + len(ADDED)
        assert not model.has_new_rows
    assert transformers.AutoTokenizer.from_pretrained(tmp_path).encode(PROGRAM) == ids


@pytest.mark.parametrize("entry", ["kcode.cli", "kcode.api"])
def test_every_command_and_function_takes_a_baseline(trained, entry):
    program = f"import {entry}, sys; from kcode.models.sources import locate; "
    program += "assert locate(sys.argv[1]).read_json('config.json')['d_ff'] == 24"
    subprocess.run([sys.executable, "-c", program, trained[0]], check=True)


def test_a_baselines_fingerprint_follows_its_weights_alone(trained, baseline, torch):
    fingerprint, weights = load(trained[0]).fingerprint, trained[1].state_dict()
    state = {f"model.{name}": tensor.clone() for name, tensor in weights.items()}
    torch.save({"state_dict": state}, baseline / "bestModel.ckpt")
    assert load(baseline).fingerprint == fingerprint
    state["model.encoder.final_layer_norm.weight"][0] += 1e-3
    torch.save({"state_dict": state}, baseline / "bestModel.ckpt")
    assert load(baseline).fingerprint != fingerprint


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("bestModel.ckpt", lambda old: old[: len(old) // 2], "not a whole PyTorch file"),
        ("bestModel.ckpt", lambda _: b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("tokenizer/added_tokens.json", lambda _: b"{}", "lacks the added tokens"),
        (
            "tokenizer/added_tokens.json",
            lambda old: old[:-1] + b', "more": %d}' % (max(json.loads(old).values()) + 1),
            r"has \d+ ids, but bestModel.ckpt has rows for",
        ),
        (
            "tokenizer/tokenizer_config.json",
            lambda old: old[:-1] + b', "add_prefix_space": true}',
            "not CodeT5's kind",
        ),
    ],
)
def test_a_damaged_baseline_is_refused(baseline, name, change, message):
    (baseline / name).write_bytes(change((baseline / name).read_bytes()))
    with pytest.raises(InputError, match=message):
        load(baseline)


def test_a_checkpoint_of_something_else_is_refused(baseline, torch):
    path = baseline / "bestModel.ckpt"
    torch.save({"state_dict": {"model.weight": torch.ones(2, 2)}}, path)
    with pytest.raises(InputError, match=r"no matrix model\.shared\.weight"):
        load(baseline)
    for content in {"weight": torch.ones(2)}, {"state_dict": {"a": MakesFolder(baseline / "ran")}}:
        torch.save(content, path)
        with pytest.raises(InputError, match="no `state_dict` of plain tensors"):
            read_state_dict(path)
    assert not (baseline / "ran").exists()


def test_the_baseline_folder_is_named_for_the_direction(baseline):
    root, direction = str(baseline.parent), Direction("java", "python")
    assert baseline_folder(root, direction) == str(baseline)
    assert baseline_direction(locate(str(baseline)).as_read_by({})) == direction
    assert baseline_direction(locate(str(shutil.copytree(baseline, f"{root}/java2java")))) is None
    with pytest.raises(InputError, match=r"no Python to Java baseline.*python2java is not a fold"):
        baseline_folder(root, Direction("python", "java"))
    shutil.rmtree(baseline / "tokenizer")
    with pytest.raises(InputError, match=r"java2python has no tokenizer\."):
        baseline_folder(root, direction)


def test_a_keywords_rows_start_as_the_mean_of_its_old_pieces(tmp_path):
    toy = toys.toy_model("flan")
    toy.save(tmp_path / "before")
    assert banned_ids(load(tmp_path / "before", keywords=False), TO_JAVA) == ()
    model = load(tmp_path / "before")
    model.save(tmp_path / "after")
    before, after = (load_file(tmp_path / n / "model.safetensors") for n in ("before", "after"))
    (index,), pieces = model.tokenizer.word_ids("NEW_LINE"), toy.tokenizer.encode("NEW_LINE")
    for table in "shared.weight", "lm_head.weight":
        assert np.array_equal(after[table][: toys.VOCAB], before[table])
        toys.assert_close(after[table][index], before[table][pieces].mean(axis=0))
    again = load(tmp_path / "after")
    assert (model.has_new_rows, again.has_new_rows) == (True, False)
    assert again.tokenizer.fingerprint() == model.tokenizer.fingerprint()


def test_a_model_from_scratch_bans_layout_words_for_java_alone():
    model = load("scratch-llama", texts=[PROGRAM])
    assert model.tokenizer.decode(banned_ids(model, TO_JAVA)) == "DEDENT INDENT NEW_LINE"
    assert banned_ids(model, TO_PYTHON) == ()
    assert model.generator.config["vocab_size"] == model.tokenizer.vocab_size
