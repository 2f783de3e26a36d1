"""KerasHub's presets in both directions, against KerasHub's own computation."""

import io
import json
import shutil

import jax
import numpy as np
import pytest
import tokenizers

import kcode
from kcode.data.tokenizer import Tokenizer
from kcode.errors import InputError
from kcode.models import hugging_face
from kcode.models.kerashub import preset, vocabularies
from kcode.models.language_model import LanguageModel, load_model
from kcode.models.prompt_format import PromptFormat
from kcode.models.settings import ModelSettings
from kcode.models.sources import locate
from tests import toys

pytestmark = pytest.mark.slow

CODE = "def fib(n):\n    if n < 20:\n\t\treturn  'é'\n\n    return fib(n - 1) + fib(n - 2)\n"
IDS = np.random.RandomState(0).randint(3, toys.VOCAB, (1, 24))
SIZES = {"vocabulary_size": 320, "num_layers": 1, "num_query_heads": 4, "num_key_value_heads": 2}
SIZES |= {"hidden_dim": 32, "intermediate_dim": 48}
GEMMA2 = {"use_post_ffw_norm": True, "use_post_attention_norm": True, "head_dim": 16}
GEMMA2 |= {"use_sliding_window_attention": True, "sliding_window_size": 5}
LLAMA3 = {"rope_frequency_adjustment_factor": 8, "rope_pretraining_sequence_length": 128}
BACKBONES = {
    "gemma": ("Gemma", {"head_dim": 16}),
    "gemma2": (
        "Gemma",
        GEMMA2
        | {"num_layers": 2, "query_head_dim_normalize": False}
        | {"attention_logit_soft_cap": 2, "final_logit_soft_cap": 3},
    ),
    "gemma3": (
        "Gemma3",
        GEMMA2 | {"num_layers": 6, "image_size": None, "global_rope_scaling_factor": 8.0},
    ),
    "qwen2": (
        "Qwen",
        {"tie_word_embeddings": False, "rope_scaling_factor": 4.0, "layer_norm_epsilon": 0.01},
    ),
    "qwen3": ("Qwen3", {"head_dim": 16, "rope_max_wavelength": 50}),
    "llama": (
        "Llama3",
        LLAMA3
        | {"rope_low_freq_factor": 1, "rope_high_freq_factor": 4, "tie_word_embeddings": True},
    ),
}


@pytest.fixture(scope="module")
def hub():
    return pytest.importorskip("keras_hub")


@pytest.fixture(scope="module")
def proto():
    """A SentencePiece model that is set up as Gemma's is."""
    import sentencepiece

    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*CODE.splitlines(), "def add(a, b): return a + b"] * 4),
        model_writer=(file := io.BytesIO()),
        **{"model_type": "bpe", "vocab_size": 320, "byte_fallback": True, "split_digits": True},
        **{"pad_id": 0, "eos_id": 1, "bos_id": 2, "unk_id": 3, "minloglevel": 2},
        **{"eos_piece": "<eos>", "bos_piece": "<bos>", "normalization_rule_name": "identity"},
        **{"add_dummy_prefix": False, "remove_extra_whitespaces": False},
        user_defined_symbols=["<end_of_turn>", "\n", "\n\n", "▁▁", "▁▁▁▁"],
    )
    return file.getvalue()


def qwens_tokenizer():
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    steps = tokenizers.pre_tokenizers
    words = steps.Split(tokenizers.Regex(toys.QWEN2_WORDS), "isolated")
    backend.pre_tokenizer = steps.Sequence([words, steps.ByteLevel(False, use_regex=False)])
    backend.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=toys.VOCAB - 2, initial_alphabet=steps.ByteLevel.alphabet(), show_progress=False
    )
    backend.train_from_iterator([CODE], trainer)
    backend.add_special_tokens(["<|endoftext|>", "<|im_end|>"])
    return Tokenizer(json.loads(backend.to_str()), {"eos_token": "<|endoftext|>"})


def causal_lm(hub, proto, name):
    """Every weight is random, and every family has Gemma's tokenizer."""
    family, arguments = BACKBONES[name]
    backbone = getattr(hub.models, f"{family}Backbone")(**SIZES | arguments)
    random = np.random.RandomState(0)
    for variable in backbone.weights:
        variable.assign(variable.value + random.normal(0, 0.2, variable.shape))
    tokenizer = hub.tokenizers.GemmaTokenizer(proto)
    preprocessor = getattr(hub.models, f"{family}CausalLMPreprocessor")(tokenizer)
    return getattr(hub.models, f"{family}CausalLM")(backbone=backbone, preprocessor=preprocessor)


def logits(model):
    return jax.jit(model)({"token_ids": IDS, "padding_mask": np.ones_like(IDS)})


def export(model, folder, format="keras-hub"):
    return kcode.run("export", model=model, format=format, output=folder)["model"]


def load(name):
    return load_model(locate(str(name)), ModelSettings())


@pytest.mark.parametrize("name", BACKBONES)
def test_a_model_of_keras_hub_computes_the_same_in_kcode(name, hub, proto):
    theirs = causal_lm(hub, proto, name)
    ours = kcode.load_model(theirs)
    toys.assert_close(logits(ours), logits(theirs), 1e-4)
    assert ours.tokenize(CODE) == [2, *np.asarray(theirs.preprocessor.tokenizer(CODE))]


EXPORTED = {
    "gemma": {},
    "gemma2": {},  # Its scores are not scaled by the size of a head.
    "gemma3": {"sliding_window_pattern": 6, "rope_local_base_freq": 10_000},
    "qwen2": {},
    "qwen3": {"tie_word_embeddings": True},
    "llama": {},
    "llama3": {},
}


@pytest.mark.parametrize("name", EXPORTED)
def test_an_export_computes_the_same_in_keras_hub(name, hub, tmp_path, monkeypatch):
    config = (toys.CONFIGS | toys.VARIANTS)[name] | EXPORTED[name]
    monkeypatch.setitem(toys.SMALL, name, config | {"num_hidden_layers": 1 + (name == "gemma2")})
    toys.toy_model(name).save(tmp_path / "ours")
    theirs = hub.models.CausalLM.from_preset(export(tmp_path / "ours", tmp_path / "preset"))
    toys.assert_close(logits(theirs), logits(kcode.load_model(tmp_path / "ours")), 1e-4)


def test_a_tuned_model_goes_there_and_back(hub, proto, tmp_path, caplog):
    theirs = causal_lm(hub, proto, "gemma")
    flags = {"preset": "tiny", "max_steps": 2, "lora_rank": 2, "block_size": 64}
    flags |= {"max_validation_tokens": 64, "learning_rate": 0.01, "output_dir": tmp_path / "run"}
    results = kcode.train("causal_lm", model=theirs, **flags)
    assert kcode.train("causal_lm", model=theirs, **flags)["train_loss"] == results["train_loss"]
    back = hub.models.CausalLM.from_preset(export(tmp_path / "run", tmp_path / "preset"))
    assert np.abs(logits(back) - logits(theirs)).max() > 0.01
    toys.assert_close(logits(back), logits(kcode.load_model(tmp_path / "run")), 1e-4)
    text = f"{CODE}<end_of_turn>"
    assert [*back.preprocessor.tokenizer(text)] == [*theirs.preprocessor.tokenizer(text)]
    assert "in another way" not in caplog.text


def test_qwens_tokenizer_and_prompt_survive(hub, tmp_path):
    tokenizer, prompt = qwens_tokenizer(), PromptFormat("# {text}\n", ("\n#",))
    ends = tokenizer.eos_id, tokenizer.token_id("<|im_end|>")
    LanguageModel(toys.toy_generator("qwen2"), tokenizer, ends, prompt).save(tmp_path / "ours")
    theirs = hub.models.CausalLM.from_preset(export(tmp_path / "ours", tmp_path / "preset"))
    assert type(theirs.preprocessor.tokenizer) is hub.tokenizers.QwenTokenizer
    assert theirs.preprocessor.tokenizer.detokenize(tokenizer.encode(CODE)) == CODE
    kept = load(tmp_path / "preset")
    assert (kept.stop_ids, kept.prompt) == (ends, prompt)
    shutil.rmtree(tmp_path / "preset" / preset.OWN_TOKENIZER)
    converted = load(export(tmp_path / "preset", tmp_path / "again", "transformers")).tokenizer
    assert converted.encode(CODE) == tokenizer.encode(CODE)
    assert converted.special_tokens() == tokenizer.special_tokens()
    assert converted.splits_as_qwen2


def test_a_tab_in_place_of_its_byte_keeps_its_id_and_its_row(hub, proto, tmp_path):
    """Hugging Face's copy of Gemma's tokenizer has one."""
    (tmp_path / vocabularies.SENTENCEPIECE).write_bytes(proto)
    pipeline, config = vocabularies.read_tokenizer("GemmaTokenizer", {}, tmp_path).contents
    pipeline["model"]["vocab"]["\t"] = pipeline["model"]["vocab"].pop("<0x09>")
    tokenizer = Tokenizer(pipeline, config).repaired()
    tokenizer.save(tmp_path / "twin")
    causal_lm(hub, proto, "gemma").save_to_preset(str(tmp_path / "preset"))
    settings = ModelSettings(tokenizer=str(tmp_path / "twin"))
    assert not load_model(locate(str(tmp_path / "preset")), settings).has_new_rows
    assert load(tmp_path / "preset").stop_ids == (1, tokenizer.token_id("<end_of_turn>"))
    kind, arguments = vocabularies.nearest_class(tokenizer, [1], "Gemma3")
    theirs = getattr(hub.tokenizers, kind)(**arguments)
    assert (kind, np.asarray(theirs(CODE)).tolist()) == ("Gemma3Tokenizer", tokenizer.encode(CODE))


def test_a_name_of_keras_hub_is_fetched_from_kaggle(hub, proto, tmp_path, monkeypatch):
    theirs, asked = causal_lm(hub, proto, "gemma"), []
    theirs.save_to_preset(str(tmp_path / "kaggle"))

    def download(handle, path):
        asked.append((handle, path))
        (tmp_path / "cache" / path).parent.mkdir(parents=True, exist_ok=True)
        return str(shutil.copy(tmp_path / "kaggle" / path, tmp_path / "cache" / path))

    monkeypatch.setattr("kagglehub.model_download", download)
    planned = kcode.run("plan", model="gemma_2b_en", hardware="t4", length=8, estimate=True)
    assert planned["parts"]["weights"] * 1e9 == pytest.approx(4 * theirs.count_params())
    assert {path for _, path in asked} == {"config.json"}
    assert asked[0][0].startswith("keras/gemma/keras/gemma_2b_en")
    toys.assert_close(logits(kcode.load_model("gemma_2b_en")), logits(theirs), 1e-4)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("gpt2", "is a gpt2, which has no counterpart in KerasHub"),
        ("llama-biased", "Llama3Backbone cannot have the size of a head"),
        ("linear", "Llama3Backbone cannot have the rotary scaling"),
        ("qwen3-yarn", "Qwen3Backbone cannot have the sliding windows"),
        ("gemma3", "Gemma3Backbone cannot have the sliding windows"),
    ],
)
def test_what_keras_hub_would_compute_otherwise_is_refused_unread(name, message, hub, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps((toys.CONFIGS | toys.VARIANTS)[name]))
    with pytest.raises(InputError, match=message):
        export(tmp_path, tmp_path / "preset")
    assert not (tmp_path / "preset").exists()


def test_what_kcode_has_no_counterpart_of_is_refused(hub, proto, tmp_path):
    mistral = hub.models.MistralBackbone(**SIZES)
    with pytest.raises(InputError, match="KerasHub's MistralBackbone, which has no counterpart"):
        kcode.train("mbpp", model=mistral, output_dir=tmp_path / "run")
    with pytest.raises(InputError, match="`layer_norm_epsilon` is over 1e-05"):
        kcode.load_model(hub.models.Qwen3Backbone(**SIZES, head_dim=8, layer_norm_epsilon=0.01))
    backbone = causal_lm(hub, proto, "gemma").backbone
    backbone.save_to_preset(str(tmp_path))
    with pytest.raises(InputError, match="is a backbone alone"):
        load(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    config["config"]["final_logit_soft_cap"] = 30
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="`final_logit_soft_cap` is 30"):
        hugging_face.own_config(locate(str(tmp_path)))
    backbone.quantize("int8")
    with pytest.raises(InputError, match="quantised"):
        kcode.load_model(backbone)
