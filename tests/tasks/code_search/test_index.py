"""`index` and `query`, against scoring every function by hand."""

import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import bm25s
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kcode.cli import main
from kcode.console import console
from kcode.data.functions.extractor import searchable_in, source_files
from kcode.data.functions.words import split_words
from kcode.data.source_folders import Skipped
from kcode.data.vocabularies import read_vocabularies
from kcode.metrics.similarity import similarities
from kcode.models.deepcs import JointEmbedder
from kcode.tasks.code_search import changes, indexing, presets, unfinished
from kcode.tasks.code_search.query import _listing
from kcode.tasks.code_search.search import Hit, _descending
from tests import embedders
from tests.embedders import WORDS
from tests.environments.repository.projects import KEY
from tests.processes import command
from tests.training.kill_points import contents

QUERY = "ba ce di"
FILES = {
    "a.py": "".join(
        f"def {a}():\n    return {b}({a})\n" for a, b in zip(WORDS[:9], WORDS[9:], strict=False)
    ),
    "lib/long.py": f"def fo():\n    {'; '.join(f'{word}()' for word in WORDS * 3)}\n",
    "lib/B.java": "class B { /** Ba \x1b[2J. */ void gu() { ho(zebra); } }",
    "lib/copy.py": "def ba():\n    return cu(ba)\n",
    "ignored.py": "def ignored(): 1",
    "broken.py": "ba ce ) ( di",
    ".gitignore": "ignored.py",
}


@pytest.fixture(scope="module")
def joint(tmp_path_factory):
    embedders.joint().export_to(folder := tmp_path_factory.mktemp("joint"))
    return folder


@pytest.fixture
def source(tmp_path):
    (tmp_path / "src/lib").mkdir(parents=True)
    for name, text in FILES.items():
        (tmp_path / "src" / name).write_text(text)
    return tmp_path / "src"


def by_hand(model, root, hubness=0.0, bm25=0.0):
    query, best = model.vectors(model.queries([QUERY]), is_code=False), {}
    files = source_files(root, Skipped())
    functions = [f for path, text, kind in files for f in searchable_in(text, kind, path)]
    windows = [model.vectors(pieces, is_code=True) for pieces in model.windows(functions)]
    lexical = trigram_scores([function.code for function in functions], QUERY)
    for function, own, words in zip(functions, windows, lexical / lexical.max(), strict=True):
        others = similarities("cos", own, np.concatenate([w for w in windows if w is not own]))
        hubs = [np.mean(sorted(row[row < 0.999])[-10:] or [0]) for row in others]
        score = (similarities(model.measure, query, own) - hubness * np.array(hubs)).max()
        score = (1 - bm25) * score + bm25 * words
        best.setdefault(function.code, (score, function.path, function.line))
    return sorted(best.values(), reverse=True)


def trigram_scores(codes, query):
    def trigrams(text):
        return [f"<{word}>"[i : i + 3] for word in split_words(text) for i in range(len(word))]

    reference = bm25s.BM25()
    reference.index(list(map(trigrams, codes)), show_progress=False)
    return reference.get_scores(trigrams(query))


def assert_hits(result, expected):
    assert [(hit["path"], hit["line"]) for hit in result["hits"]] == [one[1:] for one in expected]
    scores = [hit["score"] for hit in result["hits"]]
    assert scores == pytest.approx([one[0] for one in expected], abs=1e-5)


@pytest.mark.parametrize("kind", ["encoder", "joint"])
def test_hits_are_those_of_scoring_every_function_before_and_after_a_change(
    kind, search, source, request
):
    folder, measure = request.getfixturevalue(kind), "cos" if kind == "encoder" else "aesd"
    model = embedders.load(folder, sim_measure=measure)
    made, _ = search("index", "src", "--model", folder, "--sim-measure", measure)
    assert (made["functions"], made["unparsed"], made["embedded"]) == (12, 1, 12)
    weights = (0.35, 0.1) if kind == "encoder" else ()
    assert_hits(search("query", QUERY, "--top=99")[0], by_hand(model, source, *weights))

    (source / "lib/copy.py").write_text(f"def hu(): ga()\n\n{FILES['lib/copy.py']}")
    (source / "lib/B.java").unlink()
    (source / "lib/long.py").rename(source / "lib/moved.py")
    before = contents(Path(".kcode-index"))
    assert_hits(search("query", QUERY, "--top=99", "--ranker=plain")[0], by_hand(model, source))
    (new,) = (hit for hit in search("query", QUERY, "--top=99")[0]["hits"] if hit["name"] == "hu")
    assert contents(Path(".kcode-index")) == before

    again, _ = search("index", "src")
    assert (again["functions"], again["embedded"], again["skipped"]) == (12, 1, made["skipped"])
    expected = by_hand(model, source, *weights)
    assert_hits(search("query", QUERY, "--top=12")[0], expected)
    assert (pytest.approx(new["score"], abs=1e-5), "lib/copy.py", 1) in expected


def test_a_query_reads_only_the_files_that_were_written(search, source, joint, monkeypatch):
    def names():
        return {hit["name"] for hit in search("query", QUERY, "--top=99")[0]["hits"]}

    monkeypatch.setattr(changes, "_COARSEST_CLOCK", 0)
    search("index", "src", "--model", joint)
    with monkeypatch.context() as patch:
        patch.setattr(changes, "digest_of", None)
        assert "gu" in names()
    was = (path := source / "lib/B.java").stat()
    path.write_text(FILES["lib/B.java"].replace("gu", "hi"))
    os.utime(path, ns=(was.st_atime_ns, was.st_mtime_ns))  # As `cp -p` leaves it.
    (source / ".gitignore").write_text("long.py")
    assert names() & {"gu", "hi", "fo", "ignored"} == {"hi", "ignored"}


def test_a_query_keeps_out_what_an_index_would(search, source, joint, tmp_path):
    search("index", "src", "--model", joint)
    (tmp_path / "private.py").write_text("def outside(): ba()")
    (source / "lib/copy.py").unlink()
    (source / "lib/copy.py").symlink_to(tmp_path / "private.py")
    (source / "alias.py").symlink_to("ignored.py")
    (source / "new.py").write_text(f"\n\ndef log_in(): ba('{KEY}')")
    (source / "a.py").write_text("\n" + FILES["a.py"])
    hits = search("query", QUERY, "--top=99")[0]["hits"]
    assert {"outside", "ignored", "log_in"} & {hit["name"] for hit in hits} == {"log_in"}
    assert KEY not in str(hits)
    search("index", "src")
    again = search("query", QUERY, "--top=99")[0]["hits"]
    assert hits == [hit | {"score": pytest.approx(hit["score"], abs=1e-5)} for hit in again]


def test_a_new_extractor_parses_every_file_again(search, source, joint, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(indexing, "EXTRACTOR_VERSION", 1)
        patch.setattr(indexing, "searchable_in", lambda *given: searchable_in(*given)[:1])
        assert search("index", "src", "--model", joint)[0]["functions"] == 4
    again, _ = search("index", "src")
    assert (again["functions"], again["embedded"]) == (12, 8)


def test_an_encoders_query_imports_no_framework(search, source, encoder):
    search("index", "src", "--model", encoder)
    (source / "new.py").write_text("def hu(): ga()")
    script = """if True:
        import sys, kcode
        assert [hit["name"] for hit in kcode.search("hu", path="new.py")] == ["hu"]
        print(*{"jax", "keras", "scipy", "tensorflow"} & sys.modules.keys())"""
    assert not subprocess.check_output([sys.executable, "-c", script]).strip()


def test_filters_the_blend_the_listing_and_several_queries(
    search, source, joint, capfd, monkeypatch, tmp_path
):
    search("index", "src", "--model", joint, "--index=src/.i")
    source.rename("moved")

    def found(text, *flags):
        return [hit["path"] for hit in search("query", text, "--index=moved/.i", *flags)[0]["hits"]]

    assert sorted(found(QUERY, "--path=./lib", "--language=Python")) == [
        "lib/copy.py",
        "lib/long.py",
    ]
    assert found("zebra'); DROP TABLE files; --", "--bm25-weight=0.9")[0] == "lib/B.java"
    monkeypatch.setattr(sys, "stdin", io.StringIO("ba\n\n?\n[bold]ce\n"))
    assert main(["code_search", "query", "--index=moved/.i", "--path=*.java"]) == 0
    lines = capfd.readouterr().out.splitlines()
    assert [line for line in lines if line[:1] == ">"] == ["> ba", "> [bold]ce"]
    assert lines[1].startswith("moved/lib/B.java:1  gu  ")
    assert lines[2] == r"    /** Ba \x1b[2J. */ void gu() { ho(zebra); }"


def test_a_refused_command_leaves_the_index(search, source, joint, encoder, tmp_path):
    shutil.copytree(joint, "model")
    search("index", "src", "--model=model")
    before = contents(tmp_path / ".kcode-index")
    for words, message in [
        (["index", "src", "--model", encoder], "made by another model"),
        (["index", "src/lib"], "is an index of"),
        (["index", "model", "--rebuild", "--model=model"], "holds no function"),
        (["index", "src", "--rebuild", "--model=JointEmbeder"], "random weights"),
        (["index", "src", "--index=src"], "is not an index"),
        (["index", "src", "--vocabularies=model"], "does nothing without --reload-from"),
        (["query", "ba", "--model", encoder], "made by another model"),
        (["query", " "], "The query is empty"),
        (["query", "how to ?"], "reads nothing"),
        (["query", "ba", "--language=cobol"], "is not known"),
        (["query", "ba", "--path=none"], "No function"),
        (["query", "ba", "--index=none"], "no index in none"),
    ]:
        assert message in search(*words, status=2)[1], words
    assert contents(tmp_path / ".kcode-index") == before
    Path("model").rename("elsewhere")
    assert search("query", "ba", "--model=elsewhere")[0]["hits"]

    (vectors,) = tmp_path.glob(".kcode-index/*/vectors.npy")
    np.save(vectors, np.load(vectors)[1:])
    assert "different numbers of rows" in search("query", "ba", status=2)[0]
    header = json.loads((path := tmp_path / ".kcode-index/index.json").read_text())
    for change, message in [
        ({"format_version": 3}, "Upgrade kcode"),
        ({"measure": "l1"}, "its measure is 'l1'"),
        ({"model": {}}, "its model has no"),
    ]:
        path.write_text(json.dumps(header | change))
        assert message in search("query", "ba", status=2)[0]


def test_queries_that_the_model_cannot_read(search, source, joint, monkeypatch):
    search("index", "src", "--model", joint)
    assert "knows no word" in search("query", "zebra")[1]
    assert "knows no word" not in search("query", "ba zebra")[1]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"caf\xe9\n"), "utf-8"))
    assert "not utf-8 text" in search("query", status=2)[0]


def test_hits_keep_their_folder_when_it_is_gone(search, source, joint, capfd):
    search("index", "src", "--model", joint)
    shutil.rmtree(source)
    assert main(["code_search", "query", "ba", "--language=java"]) == 0
    assert capfd.readouterr().out.startswith("src/lib/B.java:1")
    source.mkdir()
    (source / "other.py").write_text("def zebra(): 1")
    result, messages = search("query", "ba", "--top=99")
    assert "None of the indexed files" in messages
    assert "other.py" not in {hit["path"] for hit in result["hits"]}


def test_raw_code_alone_is_indexed_by_line(search, joint, tmp_path):
    (tmp_path / "use.rawcode.txt").write_text(text := "void ba ( ) { }\n\nint ce ( ) { }\n")
    search("index", "--model", joint)
    hits = search("query", "ba")[0]["hits"]
    assert sorted((hit["line"], hit["name"]) for hit in hits) == [(1, "ba"), (3, "ce")]
    (tmp_path / "use.rawcode.txt").write_text(text, "utf-16")
    assert "must be UTF-8" in search("index", status=2)[0]


@pytest.mark.slow
def test_a_kill_at_the_last_moment_leaves_the_old_index(search, source, joint, tmp_path):
    search("index", "src", "--model", joint)
    (source / "a.py").unlink()
    before, _ = search("query", QUERY)
    dying = "import os; os.replace = lambda *_: os.kill(os.getpid(), 9)"
    process = command("code_search", "index", "src", prelude=dying)
    _, errors = process.communicate()
    assert process.returncode == -9, errors
    assert len(list(tmp_path.glob(".kcode-index/version-*"))) == 2
    assert search("query", QUERY)[0] == before
    assert search("index", "src")[0]["functions"] == 3
    assert len(list(tmp_path.glob(".kcode-index/version-*"))) == 1


@pytest.fixture
def interrupted(search, source, joint, monkeypatch):
    """Stops `index` in its third part of 4 functions. Returns the sizes of the later parts."""
    parts = []

    def embed(model, windows, advance):
        parts.append(len(windows))
        if parts == [4, 4, 4]:
            raise KeyboardInterrupt
        return changes.vectors_by_function(model, windows, advance)

    monkeypatch.setattr(unfinished, "vectors_by_function", embed)
    monkeypatch.setattr(unfinished, "_FUNCTIONS_AT_ONCE", 4)
    monkeypatch.setattr(unfinished, "_SAVE_SECONDS", 0)
    assert main(["code_search", "index", "src", f"--model={joint}"]) == 130
    return lambda: parts[3:]


@pytest.mark.parametrize(("measure", "parts"), [(None, [4]), ("dot", [4, 4, 4])])
def test_an_interrupted_index_keeps_its_vectors_for_the_same_model(
    measure, parts, interrupted, search, source, joint
):
    assert "no index" in search("query", QUERY, status=2)[0]
    Path(".kcode-index/.lock").unlink(missing_ok=True)
    search("index", "src", "--model", joint, *["--sim-measure", measure] * bool(measure))
    assert interrupted() == parts
    expected = by_hand(embedders.load(joint, sim_measure=measure), source)
    assert_hits(search("query", QUERY, "--top=99")[0], expected)
    if measure:  # The other model's vectors are still there.
        search("index", "src", "--model", joint, "--rebuild")
        assert interrupted() == [*parts, 4]
    assert not list(Path(".kcode-index").glob(".unfinished*"))


def test_unfinished_vectors_that_are_damaged_or_a_link_are_refused(interrupted, search, joint):
    (store := Path(".kcode-index/.unfinished.sqlite")).write_text("mine " * 99)
    assert "Delete it, and index again" in search("index", "src", "--model", joint, status=2)[0]
    store.symlink_to(store.rename("mine").absolute())
    assert "is not an index" in search("index", "src", "--model", joint, status=2)[0]
    assert Path("mine").read_text() == "mine " * 99


def test_an_index_of_vectors_that_are_all_alike_is_announced(search, source, joint, monkeypatch):
    def alike(model, windows, advance):
        return [np.ones((len(one), model.width), np.float32) for one in windows]

    assert "collapsed" not in search("index", "src", "--model", joint)[1]
    monkeypatch.setattr(unfinished, "vectors_by_function", alike)
    assert "collapsed" in search("index", "src", "--model", joint, "--rebuild")[1]


def test_an_index_keeps_its_model_where_the_default_is_another(
    search, source, joint, encoder, monkeypatch
):
    monkeypatch.setattr(presets, "DEFAULT_ENCODER", str(joint))
    search("index", "src", "--model", encoder, "--max-tokens=40")
    again, _ = search("index", "src", "--max-tokens=40")
    assert (again["model"], again["embedded"]) == (str(encoder), 0)
    assert search("index", "src", "--rebuild")[0]["model"] == str(joint)
    monkeypatch.setattr(presets, "FAST_ENCODER", str(encoder))
    assert search("index", "src", "--rebuild", "--preset=quick")[0]["model"] == str(encoder)


def test_a_hit_is_cut_to_its_lines_and_a_cut_comment_stays_one():
    code = "/** Is for a new\n class?\n\n */\nvoid f() {}"
    hit = Hit("A.java", 1, "f", 1.0, "java", code)
    cut, whole = (_listing([hit], Path("/src"), count) for count in (3, 9))
    assert cut.plain.split("\n")[1:5] == ["    /** Is for a new", "     class?", "    ", "    ..."]
    assert whole.plain.endswith("    void f() {}\n\n")
    place = cut.plain.index("class")
    assert cut.get_style_at_offset(console, place) == whole.get_style_at_offset(console, place)


def test_the_originals_folder_and_weights_are_indexed(search, deepcs_folder, torch, tmp_path):
    folder = deepcs_folder({"use": (pairs := embedders.pairs(5))})
    lines = [f'void m{n} ( ) {{ f ( "\x85\x0c" ) ; }}' for n in range(5)]
    (folder / "use.rawcode.txt").write_text("\r\n".join(lines), "utf-8")
    sizes = {"embedding_size": 8, "lstm_dims": 4, "n_hidden": 8}
    model = JointEmbedder(sizes, read_vocabularies(folder), seed=0)
    torch.save(embedders.torch_joint(torch, model)[0].state_dict(), "step1.h5")
    search("index", folder, "--reload_from=step1.h5")
    Path("step1.h5").unlink()
    assert search("index", folder)[0]["embedded"] == 0
    query = model.vectors(model.queries([QUERY]), is_code=False)
    scores = [
        similarities("cos", query, model.vectors(w, True)).max() for w in model.windows(pairs)
    ]
    hits = search("query", QUERY)[0]["hits"]
    assert [hit["code"] for hit in hits] == [lines[i] for i in np.argsort(scores)[::-1]]
    (folder / "use.rawcode.txt").write_text("\n".join(lines[1:]), "utf-8")
    assert "has 4 methods" in search("index", folder, status=2)[0]


@given(st.lists(st.integers(-3, 3), min_size=1), st.integers(1, 5))
def test_scores_come_in_order_a_few_at_a_time(scores, count):
    expected = sorted(enumerate(scores), key=lambda pair: -pair[1])
    assert list(_descending(np.array(scores, np.float32), count)) == expected
