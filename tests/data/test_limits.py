"""Bad and oversized files are refused early. What was read is counted, and nothing is timed."""

import gzip
import json
import tarfile
import zipfile

import pyarrow
import pytest
from pyarrow import parquet

import kcode
from kcode.config.command import Call
from kcode.data import limits, records
from kcode.data.records import read_records, stream_records
from kcode.data.source_folders import Skipped
from kcode.environments.programs.environment import ProgramEnvironment
from kcode.environments.programs.records import rows
from kcode.errors import InputError
from kcode.rollouts.samples import read_samples
from kcode.tasks.causal_lm import humaneval
from kcode.tasks.code_search import compat, record_files
from kcode.tasks.code_search.settings import DataSettings as SearchSettings
from kcode.tasks.kernel_synthesis.active.supplied import Command, Table
from kcode.tasks.kernel_synthesis.active.task import Kernel
from kcode.tasks.kernel_synthesis.sources import read_sources
from kcode.tasks.mbpp import data as mbpp
from kcode.tasks.mbpp.data_settings import DataSettings
from kcode.tasks.translate.pair import read_lines
from kcode.tasks.translate.pair_records import read_pair_records
from kcode.tasks.translate.predictions import read_predictions

TASK = {"task_id": 1, "text": "Set x.", "code": "x = 1", "test_list": ["assert x == 1"]}
LOADERS = {
    "tasks": lambda path: mbpp.load_tasks(DataSettings(data=str(path))),
    "samples": lambda path: read_samples(Call(), str(path), ProgramEnvironment(None), {}, ""),
    "humaneval": lambda path: humaneval.load_benchmark(str(path), None),
    "pairs": lambda path: read_pair_records({path: ""}, "java"),
    "predictions": lambda path: read_predictions(path, [], "java"),
    "functions": lambda path: [*record_files.read_pairs(path, SearchSettings(), Skipped())],
    "kernels": lambda path: [*read_sources(str(path), Skipped())],
    "labels": Table,
    "command": lambda path: Command(f"gzip -dc {path}", 60).label(Kernel("", {}), 1, [1]),
}


@pytest.fixture
def made(monkeypatch):
    """The records that the reader has made."""
    made, real = [], records.Record
    monkeypatch.setattr(records, "Record", lambda *a, **k: made.append(a) or real(*a, **k))
    return made


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(limits, "FREE_BYTES", 200_000)
    monkeypatch.setattr(limits, "FREE_ENTRIES", 100)


def packed(path, text):
    path.write_bytes(gzip.compress(text.encode()))
    return path


@pytest.mark.parametrize("loader", LOADERS)
def test_every_loader_stops_at_the_first_bad_record(loader, made, tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "_MOST_BEFORE_A_TASK", 1)  # Tasks are looked for a little further.
    with pytest.raises(InputError, match="line 1: "):
        LOADERS[loader](packed(tmp_path / "empty.jsonl.gz", "{}\n" * 1000))
    assert len(made) <= 2  # One may look at the first, to tell what the file holds.


def test_tasks_stop_at_the_first_repeated_id(made, tmp_path):
    with pytest.raises(InputError, match="line 2: the task id 1 is already used"):
        LOADERS["tasks"](packed(tmp_path / "same.jsonl.gz", f"{json.dumps(TASK)}\n" * 1000))
    assert len(made) == 2


@pytest.mark.parametrize(
    ("name", "start", "repeated"),
    [
        *(("a.jsonl.gz", "", text) for text in ('{"a": 1}\n', " ", "\n", "[]", "\ufeff")),
        *(("a.csv.gz", "a,b\n", text) for text in ("1,2\n", ",\n", "\n", "a,b\n", "x")),
        ("a.json.gz", "[", "{},"),
        ("a.csv.gz", "", "\n"),
    ],
)
def test_a_gzip_bomb_is_refused_before_its_end(small, made, tmp_path, name, start, repeated):
    path = packed(tmp_path / name, start + repeated * 500_000)
    path.write_bytes(path.read_bytes()[:-8])  # Whoever reads to the end finds it cut short.
    with pytest.raises(InputError, match="unpacks to over 250 times its size"):
        [*stream_records(path, lambda where: None)]
    assert len(made) <= path.stat().st_size


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.csv", "a.parquet"])
def test_what_is_held_has_a_limit_and_what_is_streamed_has_none(name, tmp_path, monkeypatch):
    path, rows = tmp_path / name, [{"a": str(n)} for n in range(10)]
    texts = {"a.json": json.dumps(rows), "a.csv": "a\n" + "1\n" * 10}
    path.write_text(texts.get(name, "\n".join(map(json.dumps, rows))))
    if name == "a.parquet":
        parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    monkeypatch.setattr(limits, "MAX_ENTRIES", 10)
    assert len([*read_records(path)]) == 10
    monkeypatch.setattr(limits, "MAX_ENTRIES", 9)
    with pytest.raises(InputError, match="holds over 9 entries"):
        [*read_records(path)]
    monkeypatch.setattr(limits, "MAX_BYTES", 20)
    with pytest.raises(InputError, match="holds over 20 bytes"):
        next(read_records(path))
    assert len([*stream_records(path, print)]) == 10


def test_a_file_of_lines_has_the_same_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ENTRIES", 9)
    (tmp_path / "a.java").write_text("\n" * 10)
    with pytest.raises(InputError, match="holds over 9 entries"):
        read_lines(tmp_path / "a.java")


@pytest.mark.parametrize(
    ("column", "most"),
    [(["x" * 10**6], 0), ([[0] * 10**6], 0), ([None] * 10**6, 0), (["x" * 10**4] * 100, 40)],
    ids=["one value", "one list", "no values", "one value in every row"],
)
def test_a_parquet_bomb_is_refused(small, made, tmp_path, column, most):
    parquet.write_table(pyarrow.table({"a": column}), tmp_path / "a.parquet", compression="zstd")
    with pytest.raises(InputError, match="unpacks to over 250 times"):
        [*stream_records(tmp_path / "a.parquet", pytest.fail)]
    assert len(made) <= most


@pytest.mark.parametrize("kind", ["folders", "one file", "one header"])
def test_a_tar_bomb_is_refused(small, tmp_path, kind):
    info = tarfile.TarInfo("a.cl")
    info.type = {"folders": tarfile.DIRTYPE, "one header": tarfile.XHDTYPE}.get(kind, info.type)
    info.size = 0 if kind == "folders" else 10**8
    blocks = info.tobuf() * (1 if info.size else 2000) + bytes(2 * 10**6)
    (tmp_path / "a.tar.gz").write_bytes(gzip.compress(blocks))
    with pytest.raises(InputError, match=r"over 250 times|a header of over"):
        LOADERS["kernels"](tmp_path / "a.tar.gz")


@pytest.mark.parametrize(("name", "load"), [("a.zip", LOADERS["kernels"]), ("a.keras", None)])
def test_a_zip_bomb_is_refused(small, tmp_path, name, load):
    with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("config.json", " " * 10**6)
    with pytest.raises(InputError, match="unpacks to over 250 times"):
        (load or kcode.load_model)(tmp_path / name)


def test_an_hdf5_table_that_stores_nothing_is_refused(small, tmp_path):
    import h5py

    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("phrases", (10**6,), "i4", chunks=True)
        file.create_dataset("indices", (1,), [("pos", "i4"), ("length", "i4")])
    with pytest.raises(InputError, match="unpacks to over 250 times"):
        compat._read(tmp_path / "a.h5", None)
