"""The four kinds of data, their splits, and the pools."""

import json
import math
import pickle

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kcode.data.vocabularies import read_vocabularies
from kcode.errors import InputError
from kcode.tasks.code_search import compat
from kcode.tasks.code_search.benchmark import Benchmark
from kcode.tasks.code_search.bm25 import Bm25, words_of
from kcode.tasks.code_search.data import load_data
from kcode.tasks.code_search.settings import DataSettings
from tests import embedders

PAIRS = embedders.pairs(40)


def load(path, **settings):
    return load_data(DataSettings(str(path), **settings))


def assert_nothing_is_shared(data):
    held = [pair for benchmark in data.held_out.values() for pair in benchmark.codes]
    for side in (lambda pair: pair.description.lower()), (lambda pair: pair.code):
        assert set(map(side, data.train)).isdisjoint(map(side, held))


@given(st.integers(2, 40), st.integers(2, 50), st.integers(1, 50))
def test_every_query_is_in_one_full_pool_with_its_answer(count, size, limit):
    queries = [(str(n), n * 3 % count) for n in range(count)]
    pools = list(Benchmark(PAIRS[:count], queries).pools(size, limit, seed=0))
    assert {len(set(pool.candidates)) for pool in pools} == {min(size, count)}
    found = [q for p in pools for q in zip(p.queries, p.candidates[p.answers], strict=True)]
    assert sorted(found) == sorted(queries[:limit])


def test_bm25_is_lucenes():
    bm25 = Bm25.of(map(words_of, ["readFile(file)", "write_file", "()"]))
    weight = math.log(1 + 1.5 / 2.5)  # Two of three documents have "file"; their mean length is 2.
    expected = [[weight * 2 / (2 + 1.5 * (0.25 + 0.75 * 3 / 2)), weight / 2.5, 0], [0, 0, 0]]
    np.testing.assert_allclose(bm25.scores(["a File?", "nothing"]), expected, rtol=1e-6)


@pytest.mark.parametrize(("name", "part"), [("name", "valid"), ("methname", "test")])
def test_both_namings_of_a_deepcs_folder(name, part, deepcs_folder):
    folder = deepcs_folder({"train": PAIRS[:30], part: PAIRS[30:]}, name)
    if name == "methname":
        path = folder / "vocab.methname.json"
        path.with_suffix(".pkl").write_bytes(pickle.dumps(json.loads(path.read_text()), 2))
        path.unlink()
    data = load(folder)
    found = [*data.train, *data.benchmark(None)[1].codes]
    assert [(f.features, f.description) for f in found] == [
        (p.features, p.description.strip()) for p in PAIRS
    ]


def test_a_deepcs_folders_names_may_be_in_capitals(deepcs_folder):
    expected = load(folder := deepcs_folder({"train": PAIRS, "valid": PAIRS[:9]})).fingerprint
    for path in list(folder.iterdir()):
        path.rename(path.with_name(path.name.upper()))
    assert load(folder).fingerprint == expected


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_raw_code_with_any_line_end(end, tmp_path):
    (tmp_path / "use.rawcode.TXT").write_bytes(f"\ufeffa\fb{end}c{end}{end}".encode())
    assert compat.raw_code(tmp_path) == ["a\fb", "c"]


def test_held_out_files_that_repeat_training_are_not_used(deepcs_folder):
    assert_nothing_is_shared(load(deepcs_folder({"train": PAIRS, "test": PAIRS})))


def test_files_that_do_not_belong_together_are_refused(deepcs_folder):
    folder = deepcs_folder({"train": PAIRS, "valid": PAIRS[:9]})
    (folder / "valid.desc.h5").replace(folder / "train.desc.h5")
    with pytest.raises(InputError, match=r"train.name.h5 has 40.*train.desc.h5 has 9"):
        load(folder)
    (folder / "vocab.name.json").write_text('{"<unk>": 3, "ba": 4}')
    with pytest.raises(InputError, match="has the id 5, which is not in its vocabulary"):
        load(folder)
    (folder / "vocab.name.json").unlink()
    (folder / "vocab.name.pkl").write_bytes(pickle.dumps(print))
    with pytest.raises(InputError, match="never loaded"):
        load(folder)


def test_source_files_and_records_give_the_same_pairs(tmp_path):
    codes = [
        f'def f{n}(x):\n    """Adds {n % 25}. Or not."""\n    return x + {n}' for n in range(30)
    ]
    for number, code in enumerate(codes):
        (tmp_path / f"{number:02}.py").write_text(f"{code}\n\ndef undescribed(): 1\n")
    rows = [{"Code": c.replace("\n", "\r\n"), "repo": f"{n:02}.py"} for n, c in enumerate(codes)]
    (tmp_path / "a.json").write_text(json.dumps(rows), "utf-8-sig")
    folder, records = load(tmp_path), load(tmp_path / "a.json")
    assert [pair._replace(line=0) for pair in folder.train] == records.train
    assert all("Adds" not in pair.code for pair in folder.train)
    assert_nothing_is_shared(folder)
    with pytest.raises(InputError, match="has no validation split"):
        load(tmp_path / "00.py").benchmark(None)


def test_damaged_and_missing_deepcs_files_are_named(deepcs_folder):
    folder = deepcs_folder({"train": PAIRS, "valid": PAIRS[:9]})
    with pytest.raises(InputError, match="has no test split, only train, validation"):
        load(folder).benchmark("test")
    with h5py.File(folder / "train.desc.h5", "r+") as file:
        del file["phrases"]
        file.create_group("phrases")
    with pytest.raises(InputError, match=r"train.desc.h5 is not an HDF5 file with /phrases"):
        load(folder)
    for path in folder.glob("train.*"):
        path.unlink()
    with pytest.raises(InputError, match=r"has no train.name.h5"):
        load(folder)
    (folder / "vocab.name.json").unlink()
    (folder / "vocab.name.pkl").write_bytes(b"}]Ns.")  # A list as a key.
    with pytest.raises(InputError, match=r"vocab.name.pkl cannot be read"):
        load(folder)


def test_records_that_cannot_be_used_are_reported(tmp_path, caplog):
    caplog.set_level("INFO")
    codes = ["def f(): 1", "def g(): 2", "int h() { return 3; }", " "]
    rows = [{"code": code, "text": f"Gives {n}", "split": "dev"} for n, code in enumerate(codes)]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert [pair.code for pair in load(tmp_path).benchmark(None)[1].codes] == codes[:3]
    assert "2 records do not parse" in caplog.text
    assert "a.jsonl, line 3" in caplog.text
    assert "1 descriptions with no code" in caplog.text
    (tmp_path / ".gitignore").write_text("*.jsonl")
    with pytest.raises(InputError, match=r"1 ignored by git"):
        load(tmp_path)


def test_cosqa_files_that_would_be_scored_wrongly_are_refused(tmp_path):
    (tmp_path / "code_idx_map.txt").write_text(json.dumps({"def f(): 1": 0, "# \ud800": 1}))
    path = tmp_path / "cosqa-retrieval-test.json"
    rows = [{"doc": "one", "retrieval_idx": 0, "label": label} for label in (1, 0, "0")]
    path.write_text(json.dumps(rows))
    assert load(tmp_path).benchmark(None)[1].queries == [("one", 0)]
    with pytest.raises(InputError, match="give their folder"):
        load(path)
    path.write_text(json.dumps([rows[0] | {"doc": " "}]))
    with pytest.raises(InputError, match="record 1: the query `doc` is empty"):
        load(tmp_path)


def test_the_deepcs_sample_reads_as_its_text_files(real_data):
    folder = real_data / "deepcs"
    rows = compat.Rows(folder, "train", read_vocabularies(folder))
    names = (folder / "train.methname.txt").read_text().splitlines()
    assert (len(rows), len(compat.raw_code(folder))) == (10_000, 10_000)
    assert all(row.name == name or "UNK" in row.name for row, name in zip(rows, names, strict=True))
    assert_nothing_is_shared(data := load(folder))
    assert len(data.held_out["test"].codes) > 1000


@pytest.mark.slow
def test_codesearchnet_is_split_by_repository(real_data):
    data = load(real_data / "codesearch/codesearchnet/java_train_15.jsonl.gz")
    assert {p.path for p in data.train}.isdisjoint(p.path for p in data.held_out["test"].codes)
    assert not any(mark in pair.description for pair in data.train for mark in ("{@link ", "\n"))
    assert sum(bool(pair.features.api) for pair in data.train) > 0.9 * len(data.train)
    assert_nothing_is_shared(data)


@pytest.mark.slow
def test_cosqas_answers_are_the_functions_that_its_files_name(real_data):
    folder = real_data / "codesearch/cosqa"
    _, test = load(folder).benchmark(None)
    rows = json.loads((folder / "cosqa-retrieval-test-500.json").read_bytes())
    assert (len(test.codes), test.usual_pool) == (6267, 6267)
    assert [(q, test.codes[a].code) for q, a in test.queries] == [
        (r["doc"], r["code"]) for r in rows
    ]
