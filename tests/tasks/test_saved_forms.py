"""Each loader of records gives the same result, however its file was saved.

Rows differ in their fields, so a table has empty cells and Parquet has nulls.
"""

import csv
import gzip
import io
import json

import pyarrow
import pytest
from pyarrow import parquet

from kcode.config.command import Call
from kcode.data.corpus import find_corpus
from kcode.data.corpus_settings import CorpusSettings
from kcode.data.source_folders import Skipped
from kcode.environments.programs.humaneval import HumanEval
from kcode.environments.programs.task import ProgramTask
from kcode.environments.translation.problem import Problem
from kcode.rollouts.samples import read_samples
from kcode.tasks.causal_lm import humaneval
from kcode.tasks.code_search import data as search
from kcode.tasks.kernel_synthesis.active.supplied import Table
from kcode.tasks.kernel_synthesis.active.task import CPU, GPU
from kcode.tasks.kernel_synthesis.settings import TargetSettings
from kcode.tasks.kernel_synthesis.sources import read_sources
from kcode.tasks.kernel_synthesis.targets import read_targets
from kcode.tasks.mbpp import data as mbpp
from kcode.tasks.translate import data as translate
from kcode.tasks.translate.predictions import read_predictions
from tests.tasks.mbpp.task_files import samples_in


def filled(rows, empty=None, change=lambda value: value):
    names = dict.fromkeys(name for row in rows for name in row)
    return [{name: change(row[name]) if name in row else empty for name in names} for row in rows]


def lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def table(rows, spell=json.dumps, **dialect):
    rows = filled(rows, "", lambda value: value if isinstance(value, str) else spell(value))
    csv.writer(stream := io.StringIO(), **dialect).writerows([rows[0], *map(dict.values, rows)])
    return stream.getvalue()


def columns(rows):
    parquet.write_table(pyarrow.Table.from_pylist(filled(rows)), stream := io.BytesIO())
    return stream.getvalue()


def capitals(rows):
    return [{name.upper().replace("_", " "): v for name, v in row.items()} for row in rows]


def floats(rows):
    return [{name: float(v) if type(v) is int else v for name, v in row.items()} for row in rows]


FORMS = {
    "plain.jsonl": lines,
    "plain.json": lambda rows: json.dumps(rows, indent=2),
    "plain.csv": table,
    "plain.tsv": lambda rows: table(rows, delimiter="\t"),
    "plain.parquet": columns,
    "packed.jsonl.gz": lambda rows: gzip.compress(lines(rows).encode()),
    "packed.CSV.GZ": lambda rows: gzip.compress(table(rows).encode()),
    "windows.JSONL": lambda rows: "\ufeff" + lines(capitals(rows)).replace("\n", "\r\n\r\n"),
    "excel.CSV": lambda rows: "\ufeff" + table([{}, *capitals(rows), {}], delimiter=";"),
    "gaps.PARQUET": lambda rows: columns([{}, *capitals(rows), {}]),
    "frame.json": lambda rows: json.dumps(filled(floats(rows))),
    "frame.csv": lambda rows: table(floats(rows), repr, lineterminator="\n"),
    "joined.csv": lambda rows: "".join("\ufeff" + table([row]) for row in filled(rows, "")),
}

TEXT = 'Say "café", twice; stop'
CODE = "def f(x):\n\treturn x, 'é'\n"
KERNEL = 'kernel void A(global int* a) {\n\tprintf("%d;", a[0]);\n}\n'
COUNTS = {"rational": 0, "mem": 2, "localmem": 0, "coalesced": 1, "atomic": 0}


def mbpp_tasks(path):
    tasks = mbpp.load_tasks(mbpp.DataSettings(str(path))).by_id.values()
    return [(task.id, task.text, task.code, task.tests) for task in tasks]


def mbpp_samples(path):
    tasks = {"1": ProgramTask("1", "first"), "2": ProgramTask("2", "second")}
    return [(task.text, code) for task, code in samples_in(path, mbpp.TaskSet("", "", tasks, {}))]


def humaneval_tasks(path):
    tasks = humaneval.load_benchmark(str(path), None).tasks.values()
    return [(task.id, task.text, task.entry_point, task.code, *task.tests) for task in tasks]


def humaneval_samples(path):
    tasks = {"HumanEval/3": ProgramTask("HumanEval/3", "def f():\n")}
    return [one.code for one in read_samples(Call(), str(path), HumanEval(None), tasks, "")]


def corpus(path):
    return [text for text, _ in find_corpus(str(path), CorpusSettings(), "").documents(Skipped())]


def translation_pairs(path):
    return [pair[:4] for pair in translate.load_pairs(translate.DataSettings(str(path))).pairs]


def predictions(path):
    return read_predictions(path, [Problem(name, "", "") for name in "12"], "python")


def search_pairs(path):
    pairs = search.load_data(search.DataSettings(str(path))).held_out["validation"].codes
    return [(pair.description, pair.code) for pair in pairs]


def cosqa_queries(path):
    path.rename(path.with_name(f"CoSQA-Retrieval-Test-{path.name}"))
    path.with_name("code_idx_map.TXT").write_text('{"def f(): 1": 0, "def g(): 2": 1}')
    return search.load_data(search.DataSettings(str(path.parent))).held_out["test"].queries


def kernel_sources(path):
    return [source.text for source in read_sources(str(path), Skipped())]


def targets(path):
    return [target[:2] for target in read_targets(None, TargetSettings(target=str(path)))]


def labels(path):
    labeller = Table(path)
    (kernels,) = labeller.starting_kernels([])
    examples = [one for kernel in kernels for one in labeller.label(kernel, 1, [1]).examples]
    return [(one.features["comp"], one.bytes, one.label) for one in examples]


# For each loader, its rows and what it must make of them.
CASES = {
    mbpp_tasks: (
        [
            {"task_id": 1, "text": TEXT, "code": CODE, "tests": ["assert f('a')", "assert f(1)"]},
            {"task_id": 2, "prompt": "NA", "test_list": ["assert g()"]},
        ],
        [("1", TEXT, CODE, ("assert f('a')", "assert f(1)")), ("2", "NA", None, ("assert g()",))],
    ),
    mbpp_samples: (
        [{"task_id": 2, "completion": CODE}, {"task_id": 1, "completion": ""}],
        [("second", CODE), ("first", "")],
    ),
    humaneval_tasks: (
        [
            {"task_id": 1, "prompt": CODE, "entry_point": "f", "test": "t"},
            {"task_id": 2, "prompt": "p", "entry_point": "g", "test": "u"}
            | {"canonical_solution": "    return 1\n"},
        ],
        [("1", CODE, "f", None, "t"), ("2", "p", "g", "p    return 1\n", "u")],
    ),
    humaneval_samples: (
        [{"task_id": 3, "solution": CODE}, {"task_id": 3, "completion": "    return 1"}],
        [CODE, "def f():\n    return 1"],
    ),
    corpus: ([{"code": CODE, "stars": 1}, {"code": "  NA"}], [CODE, "  NA"]),
    translation_pairs: (
        [
            {"id": 1, "java": "int a;", "python": "f(1,\n2)", "tests": [["1\n", "é"], ["", "2"]]},
            {"id": 2, "python": "b"},
        ],
        [
            ("1", "int a ;", "f ( 1 , 2 ) NEW_LINE", (("1\n", ("é",)), ("", ("2",)))),
            ("2", "", "b NEW_LINE", ()),
        ],
    ),
    predictions: (
        [{"id": 2, "prediction": '" a ▁ b " , 1'}, {"id": 1, "prediction": ""}],
        ["", '" a ▁ b " , 1'],
    ),
    search_pairs: (
        [
            {"code": CODE, "docstring": TEXT, "split": "dev"},
            {"code": "def g():\n    'Its own.'\n    return 1", "partition": "valid"},
        ],
        [(TEXT, CODE.rstrip()), ("Its own", "def g():\n    return 1")],
    ),
    cosqa_queries: (
        [{"doc": TEXT, "retrieval_idx": 1}, {"doc": "no", "retrieval_idx": 0, "label": 0}],
        [(TEXT, 1)],
    ),
    kernel_sources: ([{"contents": KERNEL, "path": "a.cl"}, {"code": "// é"}], [KERNEL, "// é"]),
    targets: (
        [
            {"name": "a", "comp": 5, "mem": 6},
            {"name": "b", "comp": 0},
            {"name": "c", "features": {"mem": 1}},
            {"name": "d", "features": {"atomic": 2}},
        ],
        [("a", {"comp": 5, "mem": 6}), ("b", {"comp": 0}), ("c", {"mem": 1}), ("d", {"atomic": 2})],
    ),
    labels: (
        [{"comp": n, **COUNTS, "bytes": 8 * n, "local_size": 2, "label": n % 2} for n in (1, 2, 3)],
        [(1, 8, GPU), (2, 16, CPU), (3, 24, GPU)],
    ),
}
TAKE_FOLDERS = mbpp_tasks, humaneval_tasks, corpus, translation_pairs, search_pairs, kernel_sources


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("load", CASES, ids=lambda load: load.__name__)
def test_each_loader_reads_each_form(load, name, tmp_path):
    rows, expected = CASES[load]
    content = FORMS[name](rows)
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    assert load(tmp_path / name) == expected
    if load in TAKE_FOLDERS:
        assert load(tmp_path) == expected


@pytest.mark.parametrize("name", ["a.cl", "a.jsonl"])
def test_a_table_beside_kernels_is_counted_and_not_read(name, tmp_path):
    (tmp_path / name).write_text(KERNEL if name == "a.cl" else lines([{"code": KERNEL}]))
    (tmp_path / "input.csv").write_text("x,y\n1,2\n")
    skipped = Skipped()
    found = [source.text for source in read_sources(str(tmp_path), skipped)]
    assert (found, skipped.counts) == ([KERNEL], {"files of other kinds": 1})
