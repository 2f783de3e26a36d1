"""Exports toy models as GGUF, with tokenizers of the published kinds, and serves them."""

import contextlib
import copy
import json
import shutil

import gguf
import pytest
import requests
import tokenizers
from tokenizers import Regex, normalizers, pre_tokenizers, processors

from benchmarks.llama_server import FLOAT32, serving
from kcode.data.tokenizer import Tokenizer
from kcode.models.gguf.export import write_gguf
from kcode.models.hugging_face import build
from kcode.models.language_model import LanguageModel
from tests import toys
from tests.data.tokenizer_folders import CODE, PROSE

# `/infill` has room for other files only in what a batch leaves of the context.
QUICK = "--no-warmup", "--fit", "off", "--batch-size", "512"
needs_server = pytest.mark.skipif(not shutil.which("llama-server"), reason="install llama.cpp")

# Each rule for cutting a text into words cuts these in its own way.
TEXTS = [
    *CODE,
    *PROSE,
    "x = 1234567 + 0x1F  # IT'S (it's)\n\n\n\tself.a_b[10:200] += 3.25e-10;\r\n\r\n",
    "    if (a):\n            return {'k': \"v\"}  \n   \n  1  22 ",
    "Müller ÷ e\u0301 \ufb01\u00a0x\u2003 ²½ ٣ Жук 中文 한글 \U0001f40d",
]
LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN_SENTINELS = [f"<|fim_{name}|>" for name in ("prefix", "middle", "suffix", "pad")]
QWEN_SENTINELS += ["<|repo_name|>", "<|file_sep|>"]
CHATML = (
    '{% if messages[0].role != \'system\' %}<|im_start|>system\nSay "{" or "}".<|im_end|>\n'
    "{% endif %}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def byte_level(cut, specials, added=(), bos=False, ignore_merges=False, **config):
    """Its merges know no words, so that only the same cuts give the same ids.

    `cut` is a pattern, or a step before GPT-2's. The first of `specials` ends a text.
    """
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(ignore_merges=ignore_merges))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=480, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    backend.train_from_iterator(TEXTS, trainer)
    content = json.loads(backend.to_str())
    content["model"]["vocab"]["Ġpalindrome"] = len(content["model"]["vocab"])  # It has no merge.
    backend = tokenizers.Tokenizer.from_str(json.dumps(content))
    is_pattern = isinstance(cut, str)
    first = pre_tokenizers.Split(Regex(cut), "isolated") if is_pattern else cut
    last = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not is_pattern)
    backend.pre_tokenizer = pre_tokenizers.Sequence([first, last])
    backend.decoder = tokenizers.decoders.ByteLevel()
    backend.normalizer = normalizers.NFC() if cut == toys.QWEN2_WORDS else None
    backend.add_special_tokens(specials)
    backend.add_tokens(list(added))
    if bos:
        pair = specials[1], backend.token_to_id(specials[1])
        backend.post_processor = processors.TemplateProcessing(f"{pair[0]} $A", None, [pair])
    return Tokenizer(json.loads(backend.to_str()), config | {"eos_token": specials[0]}).repaired()


def qwen():
    specials = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    return byte_level(toys.QWEN2_WORDS, specials, QWEN_SENTINELS, chat_template=CHATML)


def with_digits(*specials):
    return byte_level(pre_tokenizers.Digits(individual_digits=True), ["<|endoftext|>", *specials])


def starcoder2():
    names = "fim_prefix", "fim_middle", "fim_suffix", "fim_pad", "repo_name", "file_sep"
    return with_digits(*(f"<{name}>" for name in names))


def smollm2():
    names = "repo_name", "reponame", "file_sep", "filename", "gh_stars"
    return with_digits("<|im_start|>", "<|im_end|>", *(f"<{name}>" for name in names))


def gemma():
    """SentencePiece's BPE with no first space. As in a converted one, any two parts may merge."""
    learner = tokenizers.Tokenizer(tokenizers.models.BPE())
    learner.normalizer = normalizers.Replace(" ", "▁")
    reserved = ["<pad>", "<eos>", "<bos>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=560, special_tokens=reserved, show_progress=False
    )
    learner.train_from_iterator(filter(str.isascii, TEXTS), trainer)
    vocab = learner.get_vocab()
    cuts = ((p[:i], p[i:]) for p in sorted(vocab, key=vocab.get)[259:] for i in range(1, len(p)))
    merges = [pair for pair in cuts if {*pair} <= vocab.keys()]
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, merges, byte_fallback=True))
    backend.normalizer = learner.normalizer
    backend.add_special_tokens(reserved[:3])
    backend.add_tokens([*QWEN_SENTINELS[:3], "<|file_separator|>", "\n\n", "\n\n\n", "(it"])
    backend.post_processor = processors.TemplateProcessing("<bos> $A", None, [("<bos>", 2)])
    return Tokenizer(json.loads(backend.to_str()), {"eos_token": "<eos>"}).repaired()


def edited(tokenizer, **parts):
    pipeline, config = copy.deepcopy(tokenizer.contents)
    return Tokenizer(
        pipeline | parts | {"model": pipeline["model"] | parts.get("model", {})}, config
    )


def model_for(tokenizer, *ends, spare_rows=0):
    """A small Llama whose stop ids are those that loading would find."""
    config = toys.SMALL["small"] | {"vocab_size": tokenizer.vocab_size + spare_rows}
    stop_ids = tokenizer.eos_id, *map(tokenizer.token_id, ends), *tokenizer.sentinel_ids
    return LanguageModel(build(config, "toy", 0), tokenizer, tuple(dict.fromkeys(stop_ids)))


def written(model, folder, storage="float32"):
    write_gguf(model, file := folder / f"{storage}.gguf", storage)
    return file


def values(file):
    return {key: field.contents() for key, field in gguf.GGUFReader(file).fields.items()}


@contextlib.contextmanager
def served(file):
    """Yields a function that posts to a `llama-server`."""
    with serving("llama-server", file, "key", 1, *FLOAT32, *QUICK) as url:

        def post(path, **body):
            headers = {"Authorization": "Bearer key"}
            reply = requests.post(
                url.removesuffix("v1") + path, json=body, headers=headers, timeout=60
            )
            assert reply.ok, reply.text
            return reply.json()

        yield post
