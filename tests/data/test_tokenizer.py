"""One table of tokenizers meets every property. The hub's are slow; the rest are built here."""

import copy
import json
import shutil

import numpy as np
import pytest
import tokenizers
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tokenizers import models, pre_tokenizers

from kcode.data.tokenizer import Tokenizer
from kcode.errors import InputError
from tests.data.tokenizer_folders import (
    BUILDERS,
    CODE,
    PROSE,
    codet5,
    edit_json,
    llama,
    prefixed,
    t5,
    write_json,
)

SMOLLM2, T5_SMALL = "HuggingFaceTB/SmolLM2-135M", "google-t5/t5-small"
# Whether it holds code as it comes, its frame, and its end-of-text id.
FACTS = {
    "trained": (True, (), (), 2),
    "codet5": (True, (1,), (2,), 2),
    "codegen": (True, (), (), 0),
    "prefixed": (False, (0,), (), 0),
    "llama": (False, (1,), (), 2),
    "llama-metaspace": (False, (1,), (), 2),
    "t5": (False, (), (1,), 1),
    T5_SMALL: (False, (), (1,), 1),
    "google/flan-t5-small": (False, (), (1,), 1),
    SMOLLM2: (True, (), (), 0),
    "distilbert/distilgpt2": (True, (), (), 50256),
}


@pytest.fixture(
    scope="module",
    params=[pytest.param(k, marks=[] if k in BUILDERS else [pytest.mark.slow]) for k in FACTS],
)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def folder(kind, hub_folder, tmp_path_factory):
    if kind not in BUILDERS:
        return hub_folder(kind)
    path = tmp_path_factory.mktemp(kind)
    BUILDERS[kind](path)
    return path


@pytest.fixture(scope="module")
def original(folder):
    return Tokenizer.load(folder)


@pytest.fixture(scope="module")
def tokenizer(original):
    return original.repaired()


@pytest.fixture(scope="module")
def in_transformers(folder, transformers):
    return transformers.AutoTokenizer.from_pretrained(folder)


@pytest.fixture(scope="module")
def mbpp(real_data):
    lines = (real_data / "mbpp" / "mbpp.jsonl").read_text("utf-8").splitlines()
    return [json.loads(line) for line in lines]


def test_frame_and_end_id_are_the_tokenizers_own(kind, original, tokenizer):
    holds_code, *facts = FACTS[kind]
    assert original.holds_code() == holds_code
    assert (tokenizer is original) == holds_code
    for each in (original, tokenizer):
        assert [each.prefix_ids, each.suffix_ids, each.eos_id] == facts
        assert each.eos_id in each.special_ids


FRAGMENTS = [" ", "    ", "\n", "\r\n", "\r", "\t", "\f", "▁", "Ġ", "<0x41>", "<", "lambda", "x"]
FRAGMENTS += ["</s>", "<unk>", "<pad>", "<mask>", "<|endoftext|>", "<extra_id_0>", " .", " n't"]


@settings(max_examples=100)
@given(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=4), max_size=12).map("".join))
@example("")
@example(" ")
@example("\n" + " " * 41 + "x\t \n")
def test_any_text_survives(kind, tokenizer, text):
    lacking = [char for char in text if char in "\x04\x06\x13\x14\x16\x1d"]
    lacking += [char for char in text if char.encode()[0] in (0xF1, 0xF2)]
    if kind == SMOLLM2 and lacking:
        with pytest.raises(InputError, match="has no id for the character"):
            tokenizer.encode(text)
        return
    ids = tokenizer.encode(text)
    assert tokenizer.decode(ids) == text
    assert not tokenizer.special_ids & set(ids)
    assert tokenizer.encode_batch([text]) == [ids]


def test_every_mbpp_solution_survives(tokenizer, mbpp):
    solutions = [row["code"] for row in mbpp]
    assert len(solutions) == 974
    assert [tokenizer.decode(ids) for ids in tokenizer.encode_batch(solutions)] == solutions


def test_a_literal_end_token_is_text_even_before_repair_and_in_a_copy(original):
    for each in (original, copy.deepcopy(original)):
        assert each.eos_id not in each.encode("a </s> b</s><|endoftext|>")


def test_decode_drops_special_and_unknown_ids(tokenizer):
    outside = [tokenizer.vocab_size, 2**40, -100]
    ids = [*tokenizer.special_ids, *tokenizer.encode(CODE[0]), tokenizer.eos_id, *outside]
    assert tokenizer.decode(np.array(ids)) == CODE[0]
    assert tokenizer.decode([]) == ""


def test_repair_keeps_old_ids_and_prose(original, tokenizer):
    assert tokenizer.encode_batch(PROSE) == original.encode_batch(PROSE)
    assert tokenizer.special_ids == original.special_ids
    anchor = original.encode("a")
    rows = [[*anchor, index] for index in range(original.vocab_size)]
    # A byte-level vocabulary that adds a space takes it off again only once it is repaired.
    before = [original.decode(row).removeprefix(" ") for row in rows]
    assert [tokenizer.decode(row) for row in rows] == before


def test_the_vocabulary_lists_every_id_that_transformers_does(original, in_transformers):
    assert original.vocabulary() == in_transformers.get_vocab()


@pytest.mark.slow
def test_saving_and_loading_change_nothing(original, tokenizer, tmp_path):
    fingerprints = {each: each.fingerprint() for each in dict.fromkeys((original, tokenizer))}
    for each, fingerprint in fingerprints.items():
        each.save(tmp_path / "new")
        loaded = Tokenizer.load(tmp_path / "new")
        assert loaded.fingerprint() == fingerprint
        assert loaded.encode_batch(CODE) == each.encode_batch(CODE)
        assert (loaded.eos_id, loaded.special_ids) == (each.eos_id, each.special_ids)
    assert loaded.repaired() is loaded
    assert (fingerprints[original] == fingerprints[tokenizer]) == (original is tokenizer)


def assert_same_ids(ours, theirs, texts):
    framed = [[*ours.prefix_ids, *ids, *ours.suffix_ids] for ids in ours.encode_batch(texts)]
    assert framed == theirs(texts).input_ids
    assert (ours.eos_id, ours.vocab_size) == (theirs.eos_token_id, len(theirs))


@pytest.fixture(scope="module")
def as_published(kind, folder, transformers, in_transformers):
    """transformers' model classes split words their own way, whatever tokenizer.json says."""
    if kind not in ("t5", "google/flan-t5-small", SMOLLM2):
        return in_transformers
    eos = in_transformers.eos_token
    return transformers.PreTrainedTokenizerFast.from_pretrained(folder, eos_token=eos)


def test_ids_equal_transformers(original, as_published, in_transformers):
    assert_same_ids(original, as_published, CODE)
    assert_same_ids(original, in_transformers, PROSE)
    assert original.special_ids == set(in_transformers.all_special_ids)


@pytest.mark.slow
def test_ids_equal_transformers_on_mbpp(kind, original, as_published, mbpp):
    texts = [row[field] for row in mbpp for field in ("text", "code")]
    if kind == "prefixed":  # It lacks the other bytes.
        texts = [text for text in texts if text.isascii()]
    assert_same_ids(original, as_published, texts)


@pytest.mark.parametrize("model_type", ["t5", "llama"])
def test_transformers_opens_the_export(
    tokenizer, transformers, in_transformers, tmp_path, model_type
):
    tokenizer.save(tmp_path)
    write_json(tmp_path / "config.json", {"model_type": model_type})
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)
    texts = [*PROSE, *CODE, " x . y ,z ▁ <0x41>"]
    assert_same_ids(tokenizer, theirs, texts)
    assert theirs.batch_decode(theirs(texts).input_ids, skip_special_tokens=True) == texts

    literal = "a</s>b<|endoftext|>"
    as_text = theirs.encode(literal, add_special_tokens=False, split_special_tokens=True)
    assert as_text == tokenizer.encode(literal)
    for role in ("bos_token", "eos_token", "pad_token"):
        assert getattr(theirs, role) == getattr(in_transformers, role)


@pytest.mark.parametrize("own_file", [False, True])
def test_the_export_keeps_a_chat_template(transformers, tmp_path, own_file):
    template = "{% for message in messages %}[{{ message.content }}]{% endfor %}"
    codet5(tmp_path)
    if own_file:
        (tmp_path / "chat_template.jinja").write_text(template)
    else:
        edit_json(tmp_path / "tokenizer_config.json", chat_template=template)
    Tokenizer.load(tmp_path).save(tmp_path / "export")
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path / "export")
    assert theirs.apply_chat_template([{"role": "user", "content": "a"}], tokenize=False) == "[a]"


@pytest.mark.parametrize("indent", ["\n", "\n    ", "\n" + " " * 12, "\n\t\t", "\r\n\t", "\r\n  "])
def test_a_repaired_line_break_is_one_new_id_between_the_old_words(tmp_path, indent):
    t5(tmp_path)
    original = Tokenizer.load(tmp_path)
    first, line_break, second = original.repaired().encode(f"function{indent}Return")
    assert [first, second] == original.encode("function Return")
    assert line_break >= original.vocab_size


def test_repairing_llama_adds_no_ids(tmp_path):
    llama(tmp_path)
    original = Tokenizer.load(tmp_path)
    assert original.repaired().vocab_size == original.vocab_size
    assert original.repaired().encode_batch(CODE) == original.encode_batch(CODE)


@pytest.mark.slow
def test_repaired_t5_small_is_compact_and_reads_mbpp_tasks_as_before(hub_folder, mbpp):
    original = Tokenizer.load(hub_folder(T5_SMALL))
    repaired = original.repaired()
    assert np.mean([len(repaired.encode(row["code"])) for row in mbpp]) < 85
    tasks = [row["text"] for row in mbpp if row["text"].isascii() and "<" not in row["text"]]
    assert repaired.encode_batch(tasks) == original.encode_batch(tasks)


def test_wordpiece_cannot_be_repaired(tmp_path):
    backend = tokenizers.Tokenizer(models.WordPiece({"[UNK]": 0, "a": 1, "##a": 2}))
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.save(str(tmp_path / "tokenizer.json"))
    with pytest.raises(InputError, match=r"WordPiece.*--tokenizer train"):
        Tokenizer.load(tmp_path).repaired()


def test_stored_padding_and_truncation_are_switched_off(tmp_path):
    trained = Tokenizer.train(CODE, 300)
    trained.save(tmp_path)
    backend = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    backend.enable_truncation(4)
    backend.enable_padding(length=4)
    backend.save(str(tmp_path / "tokenizer.json"))
    texts = ["a", CODE[1]]
    assert Tokenizer.load(tmp_path).encode_batch(texts) == trained.encode_batch(texts)


def test_training_is_deterministic_and_learns_merges():
    first, second = (Tokenizer.train(iter(PROSE + CODE), 330) for _ in range(2))
    assert first.fingerprint() == second.fingerprint()
    assert first.fingerprint() != Tokenizer.train(PROSE, 330).fingerprint()
    assert first.vocab_size == 330
    assert [first.token_id(name) for name in ("<pad>", "<s>", "</s>", "<no>")] == [0, 1, 2, None]
    assert len(first.encode(" the")) == 1


def test_too_small_a_vocabulary_is_refused():
    with pytest.raises(InputError, match=r"100 ids.*at least 259"):
        Tokenizer.train(CODE, 100)


def test_a_character_without_an_id_is_refused_not_dropped(tmp_path):
    prefixed(tmp_path)
    with pytest.raises(InputError, match=r"character '\\u0416' in 'a\\xe9\\u0416'"):
        Tokenizer.load(tmp_path).encode_batch(["a", "a\u00e9\u0416"])
    with pytest.raises(InputError, match=r"character '\\ud800'"):
        Tokenizer.train(CODE, 300).encode("a\ud800")
    with pytest.raises(InputError, match=r"character '\\ud800'"):
        Tokenizer.train(["a\ud800"], 300)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("vocab.json", None, "no tokenizer.json, and no vocab.json"),
        ("merges.txt", None, "no tokenizer.json, and no merges.txt"),
        ("vocab.json", "{", "vocab.json with merges.txt cannot be read"),
        ("merges.txt", "not known\n", "vocab.json with merges.txt cannot be read"),
        ("merges.txt", "", "merges.txt is empty"),
        ("tokenizer.json", '{"model": ', "tokenizer.json cannot be read"),
        ("tokenizer_config.json", "[]", "tokenizer_config.json cannot be read"),
        ("tokenizer_config.json", '{"tokenizer_class": "Qwen2Tokenizer"}', "'Qwen2Tokenizer'"),
        ("special_tokens_map.json", "nope", "special_tokens_map.json cannot be read"),
        ("special_tokens_map.json", '{"eos_token": 2}', "special tokens in .* cannot be read"),
        ("added_tokens.json", '{"<new>": 9999}', "'<new>' is listed as id 9999"),
    ],
)
def test_a_bad_file_is_named(tmp_path, name, content, message):
    codet5(tmp_path)
    if content is None:
        (tmp_path / name).unlink()
    else:
        (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message) as caught:
        Tokenizer.load(tmp_path)
    assert str(tmp_path) in str(caught.value)


def test_a_bare_sentencepiece_model_is_refused_with_the_conversion(tmp_path):
    (tmp_path / "spiece.model").touch()
    with pytest.raises(InputError, match=r"SentencePiece.*save_pretrained"):
        Tokenizer.load(tmp_path)


@pytest.mark.slow
def test_gpt2s_two_layouts_give_the_same_ids(hub_folder, tmp_path):
    source = hub_folder("distilbert/distilgpt2")
    for name in ("vocab.json", "merges.txt", "config.json"):
        shutil.copy(source / name, tmp_path)
    old, new = Tokenizer.load(tmp_path), Tokenizer.load(source)
    assert old.encode_batch(PROSE + CODE) == new.encode_batch(PROSE + CODE)
    assert old.special_ids == {old.eos_id} == {50256}
