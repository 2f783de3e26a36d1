"""`kcode export --format=gguf` without llama.cpp: transformers reads the files."""

import json
import os
import re

import gguf
import numpy as np
import pytest

import kcode
from kcode.data.infilling import with_sentinels
from kcode.data.tokenizer import Tokenizer
from kcode.errors import InputError, KcodeError
from kcode.models.gguf.architecture import Architecture
from kcode.models.gguf.modelfile import modelfile
from kcode.models.gguf.pieces import Pieces
from kcode.models.gguf.tensors import Tensor
from kcode.models.hugging_face import build
from kcode.models.lora import add_adapters
from kcode.models.settings import LoraSettings
from kcode.models.target import unallocated
from tests import toys
from tests.data import tokenizer_folders
from tests.data.tokenizer_folders import edit_json
from tests.models import gguf_files
from tests.models.gguf_files import TEXTS, edited, model_for, values, written

CONFIGS = toys.CONFIGS | toys.VARIANTS


def export(model, output, **flags):
    return kcode.run("export", model=model, format="gguf", output=output, **flags)


def types(file):
    return {one.name: one.tensor_type.name for one in gguf.GGUFReader(file).tensors}


@pytest.fixture
def folder(tmp_path):
    toys.toy_model("llama").save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("name", ["llama", "qwen2", "gpt2"])
def test_transformers_computes_the_same_with_adapters_merged_in(
    name, torch, transformers, tmp_path, monkeypatch
):
    monkeypatch.setitem(toys.CONFIGS["gpt2"], "n_positions", 1024)  # transformers assumes it.
    model, (prompt, target) = toys.toy_model(name), toys.random_pairs(2)[1]
    add_adapters(model.generator, LoraSettings(lora_rank=2), seed=0)
    for variable in model.generator.trainable_variables:
        variable.assign(np.random.RandomState(0).normal(0, 0.1, variable.shape))
    file = written(model, tmp_path)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, gguf_file=file.name)
    expected = toys.torch_logits(torch, theirs.eval(), prompt, target).detach()
    toys.assert_close(toys.logits_alone(model.generator, prompt, target), expected)


def test_transformers_gets_the_ids_of_a_trained_tokenizer(transformers, tmp_path):
    model = toys.toy_model("gpt2")
    file = written(model, tmp_path)
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path, gguf_file=file.name)
    assert theirs(TEXTS).input_ids == model.tokenizer.encode_batch(TEXTS)


def test_weights_stay_as_they_are_stored_unless_a_flag_says_otherwise(folder, tmp_path):
    assert {*types(export(folder, tmp_path / "a.gguf")["model"]).values()} == {"F32"}
    found = types(export(folder, tmp_path / "new/b.gguf", frozen_weights="int8")["model"])
    assert found["token_embd.weight"] == found["blk.0.attn_q.weight"] == "Q8_0"
    # A row of 48 is no whole number of blocks.
    assert found["blk.0.ffn_down.weight"] == found["output_norm.weight"] == "F32"
    edit_json(folder / "config.json", dtype="bfloat16")
    assert types(export(folder, tmp_path / "c.gguf")["model"])["blk.0.ffn_down.weight"] == "BF16"
    assert sorted(os.listdir(tmp_path / "new")) == ["b.Modelfile", "b.gguf"]
    with pytest.raises(InputError, match="does nothing"):
        kcode.run("export", model=folder, format="transformers", output="x", frozen_weights="int8")


def test_rows_that_no_token_has_are_left_out(tmp_path):
    tokenizer = gguf_files.qwen()
    file = written(model_for(tokenizer, spare_rows=7), tmp_path)
    (table,) = (one for one in gguf.GGUFReader(file).tensors if one.name == "token_embd.weight")
    assert len(table.data) == len(values(file)["tokenizer.ggml.tokens"]) == tokenizer.vocab_size


def test_the_context_ends_where_a_window_that_llama_cpp_lacks_would_matter(tmp_path):
    assert values(written(toys.toy_model("starcoder2"), tmp_path))["starcoder2.context_length"] == 7


@pytest.mark.parametrize("taken", ["a.gguf", "a.Modelfile"])
def test_no_file_is_written_over(taken, folder, tmp_path, monkeypatch):
    stored = Tensor.stored

    def meanwhile(tensor):
        (tmp_path / taken).write_text("mine")
        return stored(tensor)

    monkeypatch.setattr(Tensor, "stored", meanwhile)
    for _ in "made meanwhile", "there before":
        with pytest.raises(InputError, match=f"{taken} exists"):
            export(folder, tmp_path / "a.gguf")
        assert sorted(os.listdir(tmp_path)) == [taken, "model"]
        assert (tmp_path / taken).read_text() == "mine"


def test_a_full_disk_leaves_nothing(folder, tmp_path, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Tensor, "stored", fail)
    with pytest.raises(KcodeError, match=r"a\.gguf"):
        export(folder, tmp_path / "a.gguf")
    assert os.listdir(tmp_path) == ["model"]


@pytest.mark.parametrize("output", ["folder", "gs://bucket/a.gguf"])
def test_the_output_is_a_local_gguf_file(output):
    with pytest.raises(InputError, match=r"such as model\.gguf"):
        export("scratch-llama", output)


YARN = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512}


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("t5", {}, "is a t5"),
        ("codegen", {}, "is a codegen"),
        ("llama", {"hidden_act": "relu"}, "activation"),
        ("gpt2", {"activation_function": "gelu"}, "activation"),
        ("llama", {"rope_scaling": YARN | {"beta_fast": 4}}, "rotary scaling"),
        ("llama", {"rope_scaling": YARN | {"attention_factor": 1.0}}, "rotary scaling"),
        ("qwen2", {"rope_scaling": toys.VARIANTS["llama3"]["rope_scaling"]}, "rotary scaling"),
        ("gemma3", {"rope_scaling": YARN}, "rotary scaling"),
        ("qwen2", {"head_dim": 16}, "head_dim"),
        ("qwen3", {"attention_bias": True}, "biases"),
        ("starcoder2", {"use_bias": False}, "biases"),
        ("gemma", {"tie_word_embeddings": False}, "output matrix"),
        ("gemma2", {"final_logit_softcapping": None}, "uncapped"),
        ("gemma2", {"layer_types": ["full_attention", "sliding_attention"]}, "layer_types"),
    ],
)
def test_what_llama_cpp_would_compute_otherwise_is_refused_before_any_weights(
    name, changes, message, tmp_path
):
    (tmp_path / "config.json").write_text(json.dumps(CONFIGS[name] | changes))
    with pytest.raises(InputError, match=message):
        export(tmp_path, tmp_path / "a.gguf")


def test_the_settings_that_transformers_5_saves_give_the_same_keys(transformers):
    for name in "linear", "llama3", "qwen3-yarn", "gemma2", "gemma3":
        saved = transformers.AutoConfig.for_model(**json.loads(json.dumps(CONFIGS[name]))).to_dict()
        assert "rope_theta" not in saved
        ours, theirs = (
            Architecture(unallocated(lambda one=one: build(one, "toy", None)), "toy")
            for one in (CONFIGS[name], saved)
        )
        assert ours.keys == theirs.keys


@pytest.mark.parametrize(("builder", "message"), [("t5", "Unigram"), ("prefixed", "first space")])
def test_a_tokenizer_of_another_kind_is_refused_before_any_weights(builder, message, tmp_path):
    tokenizer_folders.BUILDERS[builder](tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(CONFIGS["llama"]))
    with pytest.raises(InputError, match=message):
        export(tmp_path, tmp_path / "a.gguf")


def test_tokenizers_that_llama_cpp_would_not_follow_are_refused():
    trained, gemma = Tokenizer.train(TEXTS, 300), gguf_files.gemma()
    merges = gemma.contents[0]["model"]["merges"]
    refused = {
        "keywords": trained.with_words(["goto"]),
        "rule of its own": gguf_files.byte_level(r"\w+|\s+", ["</s>"]),
        "dropout": edited(trained, model={"dropout": 0.1}),
        "no merge for": edited(gemma, model={"merges": merges[1:]}),
    }
    for message, tokenizer in refused.items():
        with pytest.raises(InputError, match=message):
            Pieces(tokenizer, "toy")


def test_ollamas_template_has_a_suffix_only_where_the_model_has_sentinels():
    plain = model_for(gguf_files.smollm2())
    assert modelfile(plain, "a b.gguf") == 'FROM "./a b.gguf"\nTEMPLATE """{{ .Prompt }}"""\n'
    hole = "<|fim_prefix|>{{ .Prompt }}<|fim_suffix|>{{ .Suffix }}<|fim_middle|>"
    tuned = modelfile(model_for(with_sentinels(plain.tokenizer, True)), "a.gguf")
    assert '"""{{ if .Suffix }}' + hole + '{{ else }}{{ .Prompt }}{{ end }}"""' in tuned


def test_ollamas_chat_template_has_what_the_models_own_puts_round_the_messages():
    own = "{% if messages[0].role == 'system' %}{{ raise_exception('No.') }}{% endif %}"
    own += '<s>{% for m in messages %}{{ m.role[0] }}"""{{ m.content }}</s>{% endfor %}{{ "{{" }}'
    pipeline, config = Tokenizer.train(["a"], 259).contents
    template = modelfile(model_for(Tokenizer(pipeline, config | {"chat_template": own})), "a.gguf")
    assert template.count('"""') == 2
    opening, to_user, to_reply = '<s>u"""', '</s>u"""', '</s>a"""'
    literals = map(json.loads, re.findall(r'{{ (".*?") }}', template))
    assert [*literals] == [opening, "\n\n", opening, to_user, "</s>{{", to_reply]
