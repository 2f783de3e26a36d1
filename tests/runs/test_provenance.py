"""A run remembers what it trained on, whatever becomes of its data. No model is trained here."""

import dataclasses
import json
import random
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kcode.config.settings import Settings, setting
from kcode.data.marks import RECOGNISED, Marks
from kcode.errors import InputError
from kcode.runs.folder import RunFolder
from kcode.runs.provenance import FILE, Provenance
from kcode.tasks.code_search import data as search
from kcode.tasks.code_search import memory as search_memory
from kcode.tasks.kernel_synthesis import memory as kernel_memory
from kcode.tasks.kernel_synthesis.corpus import Kernel
from kcode.tasks.mbpp import memory as mbpp_memory
from kcode.tasks.translate import data as translate
from kcode.tasks.translate import memory as translate_memory
from tests.stored.test_formats import STORED
from tests.tasks.mbpp.task_files import load, row, write


class Flags(Settings):
    """What a run is here."""

    data: str = setting("", "Its file.")
    model: str = setting("", "What it starts from.")


def record(folder, examples, data="", model="", released=False):
    """Begins a run as a recipe does, or as the first release did."""
    with RunFolder(str(folder)) as run:
        provenance = Provenance.of_run(run, str(model), examples)
        run.start(examples.recipe, Flags(str(data), str(model)), {"data": examples.fingerprint})
        if not released:
            provenance.store(run)
    return provenance


def tasks(path, rows):
    return mbpp_memory.examples_of(load(path, rows), None)


def pairs(path, rows):
    return translate_memory.examples_of(
        translate.load_pairs(translate.DataSettings(str(write(path, rows))))
    )


def functions(path, rows):
    return search_memory.examples_of(search.load_data(search.DataSettings(str(write(path, rows)))))


def scored(model, examples, split="test"):
    provenance = Provenance.of_model(str(model), examples)
    kept = provenance.held_out(split, examples.splits[split])
    return kept.examples, provenance.notes(kept)


def numbers(examples):
    """Each example of these tests has its own number of four digits, which no edit changes."""
    return {int(str(example).split("return ")[1].lstrip("( ")[:4]) for example in examples}


# A reader, a row, and the row after an edit of one part and a new layout of another.
RECIPES = {
    "mbpp": (
        tasks,
        row,
        lambda n: row(n, task_id=-n, text=f"Give {n}!", code=f"def f( ):\r\n\treturn ({n})"),
    ),
    "translate": (
        pairs,
        lambda n: {"java": f"int f() {{ return {n}; }}", "python": f"def f(): return {n}"},
        lambda n: {"java": f"long g() {{ return {n}; }}", "python": f"def f(): return ({n})"},
    ),
    "code_search": (
        functions,
        lambda n: {"docstring": f"Returns {n}", "code": f"def f():\n    return {n}"},
        lambda n: {"docstring": f"Gives you {n}", "code": f"def f(): return ({n})"},
    ),
}
OLD = range(1000, 1040)
REWORDED = [RECIPES["mbpp"][2](n) for n in OLD]


@pytest.mark.parametrize("recipe", RECIPES)
@settings(max_examples=8)
@given(seed=st.integers(0, 1000))
def test_after_any_edits_what_was_held_out_is_scored_and_nothing_else_that_is_old(
    recipe, seed, tmp_path_factory
):
    (read, plain, edited), folder = RECIPES[recipe], tmp_path_factory.mktemp("edits")
    before = read(folder / "a.jsonl", list(map(plain, OLD)))
    record(folder / "run", before, folder / "a.jsonl")
    (folder / "a.jsonl").unlink()
    draw = random.Random(seed)
    present = draw.sample(range(1000, 1060), 55)  # Some are gone, some are new, all have moved.
    after = read(folder / "b.jsonl", [draw.choice([plain, edited])(n) for n in present])
    new, drawn = set(present) - set(OLD), numbers(after.splits["test"])
    expected = numbers(before.splits["test"]) & set(present) | drawn & new
    if expected:
        kept, notes = scored(folder / "run", after)
        assert (numbers(kept), len(kept)) == (expected, len(expected))
        assert notes == {"seen_in_training": [], "left_out_as_seen": len(drawn - expected)}
    kept, notes = scored(folder / "run", after, "train")
    trained = numbers(before.splits["train"])
    assert kept == after.splits["train"]
    assert notes["seen_in_training"] == [after.label(x) for x in kept if numbers([x]) <= trained]


@pytest.fixture
def data(tmp_path):
    return tasks(tmp_path / "a.jsonl", list(map(row, OLD)))


def test_the_record_holds_no_text_and_a_damaged_one_is_refused(data, tmp_path):
    record(tmp_path / "run", data)
    text = (path := tmp_path / "run" / FILE).read_text()
    assert "return" not in text.lower()
    for content in text[:99], "[]", text.replace('"train": "', '"train": "?'):
        path.write_text(content)
        with pytest.raises(InputError, match="is damaged"):
            scored(tmp_path / "run", data)


def test_given_splits_lose_what_was_learned_and_a_published_one_names_it(data, tmp_path):
    record(tmp_path / "run", data)
    learned = [min(numbers(data.splits[split])) for split in ("train", "validation")]
    rows = [row(n, split="test" if n in (*learned, 2000) else "train") for n in (*OLD, 2000)]
    moved = tasks(tmp_path / "b.jsonl", rows)
    kept, notes = scored(tmp_path / "run", moved)
    assert (numbers(kept), notes["left_out_as_seen"]) == ({2000}, 2)
    kept, notes = scored(tmp_path / "run", dataclasses.replace(moved, is_published=True))
    assert (len(kept), notes["seen_in_training"]) == (3, [str(learned[0])])
    with pytest.raises(InputError, match=r"none is held out.*--split=all"):
        scored(tmp_path / "run", tasks(tmp_path / "b.jsonl", rows[:-1]))


@pytest.mark.parametrize("released", [False, True])
def test_a_run_inherits_from_the_run_that_made_its_model(released, data, tmp_path):
    record(tmp_path / "first", data, tmp_path / "a.jsonl", released=released)
    (tmp_path / "first/model").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "first/model")
    more = tasks(tmp_path / "b.jsonl", REWORDED + list(map(row, range(2000, 2040))))
    expected = numbers(more.splits["test"]) - numbers(data.splits["train"])
    expected -= numbers(data.splits["validation"])
    assert expected < numbers(more.splits["test"])
    second = record(tmp_path / "second", more, model=tmp_path / "link")
    assert numbers(second.held_out("test", more.splits["test"]).examples) == expected
    shutil.rmtree(tmp_path / "first")
    (tmp_path / "a.jsonl").unlink()
    assert numbers(scored(tmp_path / "second", more)[0]) == expected


def test_a_released_run_is_exact_while_its_data_lasts_and_claims_nothing_after(data, tmp_path):
    run, path, reworded = tmp_path / "run", tmp_path / "a.jsonl", tmp_path / "b.jsonl"
    record(run, data, path, released=True)
    for examples in data, tasks(reworded, REWORDED):
        kept, notes = scored(run, examples)
        assert (numbers(kept), notes["seen_in_training"]) == (numbers(data.splits["test"]), [])
    with pytest.raises(InputError, match="has changed since the run"):
        scored(run, changed := tasks(path, REWORDED))
    assert scored(run, changed, "train")[1]["seen_in_training"] is None
    marked = tasks(path, [one | {"split": "test"} for one in REWORDED])
    assert scored(run, marked)[1]["seen_in_training"] is None
    record(tmp_path / "second", changed, model=run)
    assert scored(tmp_path / "second", changed)[1]["seen_in_training"] is None


def test_a_released_run_gains_a_record_and_resumes_with_its_splits_whole(data, tmp_path):
    record(tmp_path / "first", data)
    more, run = tasks(tmp_path / "b.jsonl", REWORDED), tmp_path / "second"
    record(run, more, model=tmp_path / "first", released=True)
    (run / "checkpoints").mkdir()
    for _ in range(2):
        resumed = record(run, more, model=tmp_path / "first")
        kept = resumed.held_out("validation", more.splits["validation"])
        assert kept.examples == more.splits["validation"]
        assert resumed.notes(kept)["seen_in_training"]
    assert len(json.loads((run / FILE).read_text())["runs"]) == 2


def test_a_model_of_no_run_or_of_another_recipe_is_unknown(data, tmp_path):
    record(tmp_path / "run", dataclasses.replace(data, recipe="translate", splits={}))
    for model in "org/name", tmp_path, tmp_path / "run":
        assert scored(model, data)[1]["seen_in_training"] is None


def test_a_placeholder_that_many_tasks_share_identifies_none(tmp_path):
    data = tasks(tmp_path / "a.jsonl", [row(n, code="pass") for n in OLD])
    record(tmp_path / "run", data)
    assert scored(tmp_path / "run", data)[1]["seen_in_training"] == []


def test_a_document_is_recognised_by_most_of_its_lines_and_not_by_its_licence():
    def lines(name, count):
        return [f"{name}_{n} = compute({n}, factor='{name}')" for n in range(count)]

    def marks(*documents):
        texts = [["\n".join(document)] for document in documents]
        return Marks.of(len(texts), enumerate(texts), lines=True)

    licence, body = lines("licence", 15), lines("old", 300)
    edited = licence + body[:250] + lines("added", 50)
    rewrapped = [line.replace("(", "(\n  ").replace("'", '"') for line in licence + body]
    scores = marks(edited, body[100:], rewrapped, licence + lines("new", 100)).scores(
        marks(licence + body).table()
    )
    assert (scores > RECOGNISED).tolist() == [True, True, True, False]


def test_kernels_of_a_released_run_are_known_through_the_run_that_follows_it(tmp_path):
    first = shutil.copytree(STORED / "synthesis", tmp_path / "first")
    with kernel_memory.Store(first / "corpus.sqlite", kernel_memory.TABLES) as store:
        old = dict(map(tuple, store.rows("SELECT split, text FROM members")))
    new = "kernel void A(global int* a) {\n  barrier(1);\n  a[0] = abs(a[1]);\n}"
    examples = kernel_memory.examples_of({"train": [Kernel("", new, 0, None)]}, "other")
    record(tmp_path / "second", examples, model=first)
    shutil.rmtree(first)
    texts = [old["train"], old["test"], new.replace("1", "7")]
    found = kernel_memory.trained_on(str(tmp_path / "second"), texts)
    assert [kernel.text for kernel in found] == [texts[0], texts[2]]
