"""GGUF files in a real `llama-server`, against what kcode computes."""

import random
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.special import log_softmax

from kcode.data.infilling import UNNAMED, Infiller, with_sentinels
from kcode.data.tokenizer import Tokenizer
from tests import toys
from tests.data import tokenizer_folders
from tests.models import gguf_files
from tests.models.gguf_files import TEXTS, byte_level, model_for, served, written

pytestmark = gguf_files.needs_server

GREEDY = {"temperature": 0, "return_tokens": True, "cache_prompt": False}
ASCII = "root ::= [ -~]*"  # The server fails on an output that is not UTF-8, as a toy's would be.
# llama.cpp has no window for these, so theirs is longer than the test's text.
CHANGES = {"qwen3-yarn": {"sliding_window": 256}, "starcoder2": {"sliding_window": 256}}
FAMILIES = sorted({*toys.CONFIGS, *toys.VARIANTS} - {"t5", "flan", "codegen"})


def next_log_probs(post, model, ids):
    """`[vocab]`. The server says nothing of an id that ends within a character: force `a`."""
    forced = [[model.tokenizer.token_id("a"), 1000]]
    reply = post("completion", prompt=ids, n_predict=1, n_probs=999, logit_bias=forced, **GREEDY)
    (step,) = reply["completion_probabilities"]
    return [one["logprob"] for one in sorted(step["top_logprobs"], key=lambda one: one["id"])]


@pytest.mark.parametrize("name", FAMILIES)
def test_greedy_tokens_and_their_probabilities_are_kcodes(name, tmp_path, monkeypatch):
    if name in CHANGES:
        monkeypatch.setitem(toys.VARIANTS, name, toys.VARIANTS[name] | CHANGES[name])
    model, prompt = toys.toy_model(name), np.random.RandomState(0).randint(3, 264, 40).tolist()
    is_plain = [(model.tokenizer.decode([i]) or "\ufffd").isascii() for i in range(264)]
    banned = [[index, False] for index, plain in enumerate(is_plain) if not plain]
    with served(written(model, tmp_path)) as post:
        reply = post("completion", prompt=prompt, n_predict=12, logit_bias=banned, **GREEDY)
        tokens = reply["tokens"]
        last = next_log_probs(post, model, prompt + tokens[:-1])
    logits = toys.logits_alone(model.generator, prompt, tokens)
    assert len(tokens) == 12
    assert tokens == np.where(is_plain, logits, -np.inf).argmax(-1).tolist()
    # On a CPU, llama.cpp looks GELU up in a table of float16.
    is_silu = model.generator.blocks[0].mlp.activation is jax.nn.silu
    toys.assert_close(last, log_softmax(logits[-1]), 1e-5 if is_silu else 1e-3)


@pytest.mark.parametrize("storage", ["bfloat16", "int8"])
def test_smaller_weights_give_nearly_the_same_probabilities(storage, tmp_path):
    model, prompt = toys.toy_model("llama"), np.random.RandomState(0).randint(3, 264, 40).tolist()
    with served(written(model, tmp_path, storage)) as post:
        theirs = next_log_probs(post, model, prompt)
    ours = log_softmax(toys.logits_together(model.generator, [(prompt, [3] * 12)])[0][0])
    assert 1e-4 < np.abs(theirs - ours).max() < 0.2


def published(builder):
    def make(folder, _):
        tokenizer_folders.BUILDERS[builder](folder)
        return Tokenizer.load(folder).repaired()

    return make


def deepseek_coder(folder, request):
    if not (
        file := request.getfixturevalue("real_data") / "tokenizers/deepseek-coder.json"
    ).exists():
        pytest.skip(f"there is no {file}")
    shutil.copy(file, folder / "tokenizer.json")
    ends = {
        f"{a}_token": f"<\uff5c{b}▁of▁sentence\uff5c>"
        for a, b in [("bos", "begin"), ("eos", "end")]
    }
    tokenizer_folders.write_json(folder / "tokenizer_config.json", ends | {"add_bos_token": True})
    return Tokenizer.load(folder).repaired()


def llama3(ignore_merges):
    specials = ["<|end_of_text|>", "<|begin_of_text|>"]
    return byte_level(gguf_files.LLAMA3_WORDS, specials, bos=True, ignore_merges=ignore_merges)


TOKENIZERS = {
    "trained": lambda *_: with_sentinels(Tokenizer.train(TEXTS, 500), True),
    "bytes": lambda *_: Tokenizer.train(["a"], 259),
    "codegen": published("codegen"),
    "llama2": published("llama"),
    "gemma": lambda *_: gguf_files.gemma(),
    "llama3": lambda *_: llama3(True),
    "llama3-merging": lambda *_: llama3(False),
    "qwen": lambda *_: gguf_files.qwen(),
    "starcoder2": lambda *_: gguf_files.starcoder2(),
    "smollm2-tuned": lambda *_: with_sentinels(gguf_files.smollm2(), True),
    "smollm2": lambda _, request: Tokenizer.load(
        request.getfixturevalue("hub_folder")("HuggingFaceTB/SmolLM2-135M")
    ).repaired(),
    "deepseek-coder": deepseek_coder,
}
# With these, `/infill` names the files, as the model's own layout does.
NAMES_FILES = "trained", "qwen", "smollm2-tuned"
# A file has too few keys to stop at these too.
UNENDED = {"gemma": "<|fim_middle|>", "starcoder2": "<fim_middle>"}


@pytest.mark.parametrize("name", TOKENIZERS)
def test_the_server_splits_frames_and_ends_a_text_as_kcode_does(name, tmp_path, request):
    tokenizer, dice = TOKENIZERS[name](tmp_path, request), random.Random(0)
    model, whole = model_for(tokenizer), "".join(TEXTS)
    starts = [dice.randrange(len(whole)) for _ in range(2000)]
    shuffled = "".join(whole[start : start + dice.randint(1, 9)] for start in starts)
    with served(written(model, tmp_path)) as post:
        for text in *TEXTS, shuffled, Path(__file__).read_text().replace("▁", ""):
            ids = post("tokenize", content=text, add_special=True, parse_special=False)["tokens"]
            assert ids == model.encode_prompt(text)
            spelled = post("detokenize", tokens=tokenizer.encode(text))["content"]
            assert spelled == tokenizer.decode_continuation(tokenizer.encode(text))

        for index in *model.stop_ids, tokenizer.token_id("a"):
            reply = post(
                "completion", prompt="a", n_predict=2, logit_bias=[[index, 1000]], **GREEDY
            )
            goes_on = tokenizer.spelled([index]) in ("a", UNENDED.get(name))
            assert reply["tokens"] == [index] * (1 + goes_on)

        if model.sentinels:
            check_infill(post, model, name in NAMES_FILES)


def check_infill(post, model, names_files):
    tokenizer, infiller = model.tokenizer, Infiller(model.tokenizer)
    prefix, suffix, other = "def add(a, b):\n", "\nprint(add(1, 2))\n", "x = 1\n"
    related = [("a.py", tokenizer.encode(other))] * names_files
    head, _ = infiller.head(UNNAMED * names_files, related, suffix_first=False)
    body = infiller.body(tokenizer.encode(prefix), tokenizer.encode(suffix), suffix_first=False)
    ids = [*tokenizer.prefix_ids, *head, *body]
    extra = [{"filename": "a.py", "text": other}] * names_files
    hole = {"input_prefix": prefix, "input_suffix": suffix, "input_extra": extra}
    filled = post("infill", **hole, n_predict=6, grammar=ASCII, **GREEDY)
    asked = post("completion", prompt=ids, n_predict=6, grammar=ASCII, **GREEDY)
    assert filled["tokens_evaluated"] == len(ids)
    assert (filled["prompt"], filled["tokens"]) == (asked["prompt"], asked["tokens"])


def test_a_chat_gets_kcodes_ids_and_ends_with_its_turn(tmp_path):
    model = model_for(gguf_files.qwen(), "<|im_end|>")
    messages = [("user", "Add two numbers."), ("assistant", "a + b"), ("user", "And three?")]
    listed = [{"role": role, "content": text} for role, text in messages]
    with served(written(model, tmp_path)) as post:
        text = post("apply-template", messages=listed)["prompt"]
        ids = post("tokenize", content=text, add_special=True)["tokens"]
        forced = [[model.chat.turn_end(), 1000]]
        reply = post("v1/chat/completions", messages=listed, max_tokens=3, logit_bias=forced)
    assert ids == model.chat.conversation(messages)
    assert reply["choices"][0]["finish_reason"] == "stop"
