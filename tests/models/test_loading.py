import http.server
import json
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from kcode.data.tokenizer import Tokenizer
from kcode.errors import InputError
from kcode.models.language_model import load_model
from kcode.models.prompt_format import PromptFormat
from kcode.models.settings import ModelSettings
from kcode.models.sources import locate
from tests import toys


def load(folder, texts=None, **settings):
    return load_model(locate(str(folder)), ModelSettings(**settings), texts)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def llama(tmp_path):
    toys.toy_model("llama").save(tmp_path / "llama")
    return tmp_path / "llama"


def test_an_export_carries_its_prompt_and_stop_ids(tmp_path):
    model = toys.toy_model("t5", stop_ids=(2, 7))
    model.prompt = PromptFormat("# {text}\n", ("\n#",))
    model.save(tmp_path)
    again = load(tmp_path)
    assert (again.prompt, again.stop_ids) == (model.prompt, (2, 7))
    assert json.loads((tmp_path / "generation_config.json").read_text())["eos_token_id"] == [2, 7]
    edit_json(tmp_path / "kcode.json", format_version=2)
    with pytest.raises(InputError, match=r"format 2.*Upgrade kcode"):
        load(tmp_path)


def test_the_fingerprint_follows_the_weights_and_not_the_folder(llama):
    fingerprint = load(llama).fingerprint
    moved = llama.rename(llama.with_name("moved"))
    assert load(moved).fingerprint == fingerprint
    weights = load_file(moved / "model.safetensors")
    weights["model.norm.weight"][3] += 1e-3
    save_file(weights, moved / "model.safetensors")
    assert load(moved).fingerprint != fingerprint


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "mamba"}, "'mamba', which kcode does not implement.*llama, qwen2"),
        ({"rope_scaling": {"rope_type": "longrope", "factor": 4}}, "`rope_type` is 'longrope'"),
        ({"rope_scaling": {"rope_type": "yarn", "factor": 4, "mscale": 1}}, "`mscale` is 1"),
        ({"model_type": "gemma", "use_bidirectional_attention": True}, "bidirectional.* is True"),
        ({"model_type": "gemma2", "layer_types": ["full_attention"]}, "names 1 of 2 layers"),
        ({"model_type": "gemma3", "rope_parameters": {"factor": 2}}, "for each type of layer"),
        ({"rope_parameters": {"rope_type": "llama3"}}, "llama3 rotary scaling has no `factor`"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "`type` is 'dynamic'"),
        ({"model_type": "qwen3", "layer_types": ["sliding_attention"]}, "'sliding_attention'"),
        (toys.CONFIGS["codegen"] | {"rotary_dim": 16, "tie_word_embeddings": None}, "head's 8"),
        (toys.CONFIGS["codegen"] | {"n_head": 2, "tie_word_embeddings": None}, "divide by 4"),
        (toys.CONFIGS["gpt2"] | {"scale_attn_weights": False}, "`scale_attn_weights` is False"),
        ({"head_dim": 7}, "need an even one"),
        ({"partial_rotary_factor": 0.5}, "`partial_rotary_factor` is 0.5"),
        ({"sliding_window": 64}, "`sliding_window` is 64"),
        ({"hidden_act": "mish"}, "`hidden_act` is 'mish'"),
        ({"quantization_config": {"bits": 4}}, "`quantization_config`"),
        ({"hidden_size": None}, "`hidden_size` is missing"),
        ({"vocab_size": "many"}, "`vocab_size` is 'many'"),
        ({"num_hidden_layers": 3}, "lack model.layers.2"),
        ({"num_hidden_layers": 1}, "hold model.layers.1"),
        ({"tie_word_embeddings": False}, "lack lm_head.weight"),
        ({"intermediate_size": 40}, r"is float32\[32, 48\], not float\[32, 40\]"),
    ],
)
def test_a_config_that_is_not_implemented_or_does_not_fit_is_refused(llama, change, message):
    edit_json(llama / "config.json", **change)
    with pytest.raises(InputError, match=message) as refusal:
        load(llama)
    assert str(llama) in str(refusal.value)


def test_bad_folders_are_named(llama, tmp_path):
    with pytest.raises(InputError, match="is not a folder"):
        load(tmp_path / "absent")
    with pytest.raises(InputError, match=r"has no config\.json"):
        load(tmp_path)
    (tmp_path / "config.json").write_text('{"recipe": "mbpp", "format_version": 1}')
    with pytest.raises(InputError, match="has not finished"):
        load(tmp_path)
    (llama / "config.json").write_text("{")
    with pytest.raises(InputError, match=r"config\.json cannot be read"):
        load(llama)


def test_another_tokenizer_keeps_the_rows_of_the_pieces_that_it_shares(llama):
    old = load(llama)
    new = load(
        llama,
        ["while x: x -= 1", "def add(a, b): return a + b"] * 3,
        tokenizer="train",
        vocab_size=300,
    )
    rows = [np.asarray(model.generator.embedding.weight.value) for model in (old, new)]
    known, pieces = old.tokenizer.vocabulary(), new.tokenizer.vocabulary()
    assert any(known.get(piece, index) != index for piece, index in pieces.items())
    assert new.has_new_rows
    assert len(rows[1]) == new.tokenizer.vocab_size
    for piece, index in pieces.items():
        same = (rows[0] == rows[1][index]).all(axis=1).nonzero()[0].tolist()
        assert same == ([known[piece]] if piece in known else [])


def test_a_tokenizer_may_come_from_another_folder(llama, tmp_path):
    (tmp_path / "other").mkdir()
    Tokenizer.load(llama).save(tmp_path / "other")
    (llama / "tokenizer.json").unlink()
    assert not load(llama, tokenizer=str(tmp_path / "other")).has_new_rows
    with pytest.raises(InputError, match="only `train` does"):
        load("scratch-t5")


@pytest.mark.slow
def test_a_model_that_will_not_download_is_one_message(tmp_path):
    class Refusing(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(403)

    with http.server.HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_OFFLINE": "0"}
        command = [
            "mbpp",
            "--model=no/model",
            f"--cache-dir={tmp_path}",
            f"--output-dir={tmp_path}/r",
        ]
        result = subprocess.run(
            [sys.executable, "-m", "kcode", *command],
            env=os.environ | hub,
            capture_output=True,
            text=True,
        )
        server.shutdown()
    assert result.returncode == 2
    assert "Traceback" not in result.stderr
    assert "--model=no/model" in result.stderr.splitlines()[-1]
    assert "--model FOLDER" in result.stderr.splitlines()[-1]
    assert not (tmp_path / "r").exists()
