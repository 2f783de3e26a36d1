"""Sentinels, the prompt for a hole, and blocks with holes."""

import ast
import collections
import json
import re
import textwrap
from pathlib import Path

import numpy as np
import pytest

from kcode.data.blocks import Blocks, Stream
from kcode.data.corpus import find_corpus
from kcode.data.corpus_settings import CorpusSettings
from kcode.data.dice import Dice
from kcode.data.functions.languages import language_named
from kcode.data.infill_blocks import InfillBlocks
from kcode.data.infilling import Infiller, Sentinels, encode_open, overlap, with_sentinels
from kcode.data.related_files import imported_names, related_order
from kcode.data.source_folders import Skipped
from kcode.data.spans import echoed_span, node_span
from kcode.data.token_cache import tokenized
from kcode.data.tokenizer import Tokenizer
from kcode.errors import InputError
from tests.data import tokenizer_folders

SOURCE = Path(textwrap.__file__).read_text()
QWEN = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
STARCODER = ["<fim_prefix>", "<fim_suffix>", "<fim_middle>"]
BEGIN, HOLE, END = (f"<\uff5cfim▁{name}\uff5c>" for name in ("begin", "hole", "end"))
FILES = {
    f"pkg/m{n}.py": "".join(f"def f{n}_{i}(é):\n    return é * {i}\n\n\n" for i in range(size))
    for n, size in enumerate([40, 1, 2, 25, 3, 1, 30])
}


@pytest.fixture(scope="module")
def plain():
    return Tokenizer.train([SOURCE, *FILES.values()], 700)


def with_added(tokenizer, names, special=False):
    pipeline, config = tokenizer.contents
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    added = [
        {"id": index, "content": name, "special": special} | flags
        for index, name in enumerate(names, tokenizer.vocab_size)
    ]
    return Tokenizer(pipeline | {"added_tokens": pipeline["added_tokens"] + added}, config)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (
            [*QWEN, "<|file_sep|>", "<|repo_name|>"],
            "<|repo_name|>myproject\n<|file_sep|>b.py\nB\n<|file_sep|>a.py\n"
            "<|fim_prefix|>P<|fim_suffix|>S<|fim_middle|>",
        ),
        (
            [*QWEN, "<|file_separator|>"],
            "b.py\nB\n<|file_separator|>a.py\n<|fim_prefix|>P<|fim_suffix|>S<|fim_middle|>",
        ),
        (
            [*STARCODER, "<file_sep>", "<repo_name>"],
            "<repo_name>myproject<file_sep>b.py\nB\n<file_sep>"
            "<fim_prefix>a.py\nP<fim_suffix>S<fim_middle>",
        ),
        (
            [*STARCODER, "<filename>", "<reponame>"],
            "<fim_prefix><filename>b.py\nB\n<filename>a.py\nP<fim_suffix>S<fim_middle>",
        ),
        ([BEGIN, HOLE, END], f"{BEGIN}#b.py\nB\n\n#a.py\nP{HOLE}S{END}"),
    ],
)
def test_each_family_has_its_layout_and_a_spelled_sentinel_stays_text(plain, names, expected):
    tokenizer = with_added(plain, names)
    ids = list(range(plain.vocab_size, tokenizer.vocab_size))
    assert list(Sentinels.of(tokenizer)) == [*ids, None, None][:5]
    prompt = Infiller(tokenizer).prompt
    assert tokenizer.spelled(prompt("P", "S", 200, "a.py", [("b.py", "B\n")])) == expected
    assert tokenizer.spelled(prompt("P", "S", 200)) == "{}P{}S{}".format(*names)
    text = " ".join(names)
    assert [i for i in prompt(text, text, 400) if i in ids] == ids[:3]
    assert tokenizer.decode(tokenizer.encode(text)) == text
    assert with_sentinels(tokenizer, False).contents == tokenizer.contents


def test_added_sentinels_take_spare_ids_and_are_stored_with_their_order(
    plain, transformers, tmp_path
):
    spare = with_added(plain, ["<repo_name>", "<file_sep>", "<filename>", "<gh_stars>"], True)
    assert Sentinels.of(plain) is Sentinels.of(spare) is None
    for old, added in (plain, 4), (spare, 0):
        with_sentinels(old, True).save(tmp_path)
        new = Tokenizer.load(tmp_path)
        assert (new.vocab_size - old.vocab_size, new.encode(SOURCE)) == (added, old.encode(SOURCE))
        theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)
        spm = theirs("<|fim_prefix|><|fim_suffix|>S<|fim_middle|>P").input_ids
        assert Infiller(new).prompt("P", "S", 50) == spm


def test_a_prompt_keeps_its_beginning_while_a_user_types(plain):
    infiller, related = Infiller(with_sentinels(plain, True)), [("b.py", SOURCE)]
    typed = [
        infiller.prompt(SOURCE[:end], SOURCE[9000:], 256, "a.py", related)
        for end in range(8000, 8600)
    ]
    assert 200 < min(map(len, typed)) <= max(map(len, typed)) <= 256
    middle = infiller.sentinels.middle
    assert len({tuple(ids[: ids.index(middle)]) for ids in typed}) == 1
    starts = {tuple(ids[: ids.index(middle) + 20]) for ids in typed}
    assert 1 < len(starts) <= 12
    for end, ids in enumerate(typed, 8000):
        assert SOURCE[:end].endswith("\n" + plain.decode(ids[ids.index(middle) + 1 :]))


@pytest.mark.parametrize("text", ["", "\n" * 999, "\U0001f40d" * 999, "x" * 10**6], ids=len)
@pytest.mark.parametrize("room", [8, 9, 33, 100])
def test_a_prompt_keeps_to_its_room_and_reads_little_of_a_long_text(plain, text, room, monkeypatch):
    infiller, sizes = Infiller(with_sentinels(plain, room % 2 == 0)), []
    encode = Tokenizer.encode
    monkeypatch.setattr(Tokenizer, "encode", lambda t, x: sizes.append(len(x)) or encode(t, x))
    assert len(infiller.prompt(text, text, room, text, [(text, text), ("b", text)] * 3)) <= room
    assert max(sizes) < 10 * room + 10
    with pytest.raises(InputError, match="needs a prompt of 8 tokens"):
        infiller.prompt(text, text, 7)


@pytest.mark.parametrize("prefix", ["if x:\n    ", "if x:\n        y\n\n\n", "x\n", "x\n\t\t"])
def test_a_prefix_ends_where_a_token_of_the_whole_text_does(plain, prefix):
    ids = encode_open(plain, prefix.removesuffix(overlap(plain, prefix)))
    assert plain.encode(f"{prefix}return")[: len(ids)] == ids
    assert plain.decode(ids) + overlap(plain, prefix) == prefix


def test_nodes_are_those_of_pythons_own_parser():
    before, text, after = 'x = """é\n', '"""\nif é:\n    y = f(é, [1, 2])\n    z = 3\n', "else: 4\n"
    tree, python = ast.parse(source := before + text + after), language_named("python")
    nodes = {ast.get_source_segment(source, node) for node in ast.walk(tree)}
    spans = (node_span(Dice(seed), text, python, before, after) for seed in range(200))
    drawn = {text[start:stop] for start, stop in spans}
    assert {"y = f(é, [1, 2])", "f(é, [1, 2])", "[1, 2]", "z = 3"} <= drawn
    assert drawn - nodes == {"(é, [1, 2])", '"""'}  # Nodes that only tree-sitter has.


def test_an_echoed_line_has_a_name_that_only_the_suffix_tells():
    lines = [
        "first = 1",  # Too early.
        "other = first",
        "  total = first + other  ",  # Echoed.
        "_size = total",  # Echoed, two lines on.
        "far = other + x",
        "x = size",
        "x = total + first",
        "x = far",
    ]
    text = "\n".join(lines)
    drawn = {text[slice(*echoed_span(Dice(seed), text))] for seed in range(50)}
    assert drawn == {"total = first + other", "_size = total"}
    assert echoed_span(Dice(0), "one = 1\ntwo = 2\nsix = one\nten = two\n") is None


def test_a_file_comes_after_those_that_it_imports():
    files = {
        "a.py": "from pkg import util\nimport z",
        "other/util.py": "",
        "pkg/__init__.py": "from .util import x",
        "pkg/util.py": "import a",
        "y.c": '#include "z.h"',
        "z.h": "",
    }
    paths, imports = list(files), list(map(imported_names, files.values()))
    order = [paths[place] for place in related_order(range(6), paths, imports)]
    assert order == ["pkg/util.py", "pkg/__init__.py", "z.h", "a.py", "other/util.py", "y.c"]


def blocks_of(tokenizer, folder, records=False, seed=3, rate=1.0):
    (folder / "src/pkg").mkdir(parents=True, exist_ok=True)
    for name, text in FILES.items():
        (folder / "src" / name).write_text(text, "utf-8")
    (folder / "a.jsonl").write_text("\n".join(json.dumps({"code": t}) for t in FILES.values()))
    corpus = find_corpus(str(folder / ("a.jsonl" if records else "src")), CorpusSettings(), "")
    stream = Stream(tokenized(corpus, tokenizer, tokenizer.eos_id, folder / "cache"))
    options = {"infiller": Infiller(tokenizer), "rate": rate, "spm_rate": 0.5}
    return InfillBlocks(stream, 128, 4, 1, seed, False, **options), stream


@pytest.mark.parametrize("kind", ["files", "records", "with a BOS and a leading space"])
def test_every_hole_puts_its_file_together_again(plain, tmp_path, kind):
    if "BOS" in kind:
        tokenizer_folders.llama(tmp_path)
        plain = Tokenizer.load(tmp_path).repaired()
    tokenizer = with_sentinels(plain, True)
    blocks, _ = blocks_of(tokenizer, tmp_path, kind == "records")
    marks, seen = {*tokenizer.sentinel_ids, *tokenizer.prefix_ids}, collections.Counter()
    pre, suf, mid = map(re.escape, QWEN)
    for step in range(6 * blocks.steps_per_epoch):
        batch = blocks.batch(step)
        assert not marks & set(batch.labels[batch.scored].tolist())
        for ids, labels, real in zip(
            batch.target.ids, batch.labels, batch.target.segments > 0, strict=True
        ):
            ids, labels = ids[real], labels[real]
            assert ((labels[:-1] == ids[1:]) | (labels[:-1] < 0)).all()
            assert not len(ids) or tuple(ids[: len(plain.prefix_ids)]) == plain.prefix_ids
            row = tokenizer.spelled([*ids, *labels[-1:][labels[-1:] >= 0]])
            holes = re.findall(f"{pre}(.*?){suf}(.*?){mid}(.*?)</s>", row, re.DOTALL)
            is_cut = len(ids) == 128 and row.rfind(QWEN[0]) > row.rfind("</s>")
            assert len(holes) + is_cut == row.count(QWEN[0])
            for prefix, suffix, middle in holes:
                text = (prefix + middle + suffix).strip("\ufffd").strip(" ")
                assert any(text in whole for whole in FILES.values())
                seen["psm" if prefix else "spm"] += 1
            for path, text in re.findall(r"sep\|>(pkg/m\d.py)\n([^<]+)(?=<\|file)", row):
                assert FILES[path].endswith(text.strip("\ufffd").lstrip(" "))
                seen["related"] += 1
    assert min(seen["psm"], seen["spm"]) > blocks.count
    assert bool(seen["related"]) == (kind != "records")


def test_a_prefix_is_predicted_in_psm_and_only_read_in_spm(plain, tmp_path):
    tokenizer, layouts = with_sentinels(plain, True), set()
    blocks, _ = blocks_of(tokenizer, tmp_path)
    for batch in map(blocks.batch, range(blocks.steps_per_epoch)):
        for ids, labels in zip(batch.target.ids.tolist(), batch.labels, strict=True):
            if Sentinels.of(tokenizer).middle not in ids:
                continue
            pre, suf, mid = map(ids.index, Sentinels.of(tokenizer)[:3])
            end = mid + [*labels[mid:].tolist(), tokenizer.eos_id].index(tokenizer.eos_id)
            layouts.add(is_spm := suf == pre + 1)
            assert (labels[pre : suf - 1] >= 0).all()
            assert (labels[suf : mid - 1] >= 0).all()
            given = int((labels[mid:end] < 0).sum())
            assert (labels[mid + given : end] >= 0).all()
            assert bool(given) == is_spm
    assert layouts == {False, True}


def test_no_position_tells_where_a_middle_ends(plain, tmp_path):
    tokenizer, ends = with_sentinels(plain, True), collections.Counter()
    (tmp_path / "src").mkdir()
    (tmp_path / "src/long.py").write_text(SOURCE, "utf-8")
    blocks, _ = blocks_of(tokenizer, tmp_path)
    for batch in map(blocks.batch, range(2 * blocks.steps_per_epoch)):
        for ids, labels in zip(batch.target.ids.tolist(), batch.labels.tolist(), strict=True):
            if (mark := Sentinels.of(tokenizer).middle) in ids:
                later = range(ids.index(mark), 128)
                ends[next((at for at in later if labels[at] == tokenizer.eos_id), None)] += 1
    assert 0 < ends.pop(None) < 0.5 * ends.total()  # Those that the block's end cuts.
    assert max(ends.values()) < 0.1 * ends.total()


def test_holes_follow_from_the_seed_and_the_step_and_differ_by_epoch(plain, tmp_path):
    tokenizer = with_sentinels(plain, True)
    (one, stream), (again, _) = blocks_of(tokenizer, tmp_path), blocks_of(tokenizer, tmp_path)
    epochs = [
        {row.tobytes() for step in range(n) for row in one.batch(first + step).labels if row.any()}
        for n in [one.steps_per_epoch]
        for first in (0, n)
    ]
    assert len(epochs[0] & epochs[1]) <= 1 < len(epochs[0])
    np.testing.assert_equal(again.batch(7), one.batch(7))
    other, none = blocks_of(tokenizer, tmp_path, seed=4)[0], blocks_of(tokenizer, tmp_path, rate=0)
    assert (other.batch(7).labels != one.batch(7).labels).any()
    np.testing.assert_equal(none[0].batch(7), Blocks(stream, 128, 4, 1, 3).batch(7))


def notebook(*sources, output=""):
    cells = [{"cell_type": "markdown", "source": "Words."}]
    cells += [{"cell_type": "code", "source": s, "outputs": [{"text": output}]} for s in sources]
    return json.dumps({"cells": cells, "nbformat": 4})


def test_a_notebook_is_its_code_unless_it_only_shows_a_data_set(tmp_path):
    def texts(name="", **settings):
        corpus = find_corpus(str(tmp_path / name), CorpusSettings(**settings), "")
        return [text for text, _ in corpus.documents(skipped)]

    skipped, code = Skipped(), "a = 1\nb = 2\n\nprint(a)\n"
    large = notebook(["a = 1\r\n", "b = 2"], "", "print(a)", output="secret " * 200_000)
    (tmp_path / "a.ipynb").write_text(large, "utf-8-sig")
    (tmp_path / "b.ipynb").write_text(notebook("x")[:-5])
    (tmp_path / "table.csv").write_text("x,y\n1,2\n")
    assert texts() == texts("a.ipynb") == texts("*.ipynb") == texts(extensions=("ipynb",)) == [code]
    assert list(skipped.counts) == ["damaged notebooks"]
    (tmp_path / "table.csv").write_text("code,y\nrecord,2\n")
    assert texts() == ["record"]
    (tmp_path / "c.py").write_text("c = 3\n")
    assert texts() == [code, "c = 3\n"]
    assert texts(notebooks=CorpusSettings.of_run({}).notebooks) == ["c = 3\n"]
