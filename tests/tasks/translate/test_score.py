import json
import subprocess
import sys

import pytest

from kcode.config.command import Call
from kcode.environments.translation.problem import Direction, Problem
from kcode.environments.translation.summary import examples, score_table
from kcode.errors import InputError
from kcode.tasks.translate.commands import VERBS

DIRECTION = Direction("java", "python")
PREDICTIONS = [
    "print ( 1 ) NEW_LINE",
    "print ( 2.0 ) NEW_LINE",
    "print ( NEW_LINE",
    "pass NEW_LINE",
]


def score(given):
    return VERBS["score"].run(Call(given))


@pytest.fixture
def given(tmp_path):
    """Four programs that print their number. The last has neither a test nor a reference."""
    rows = [{"id": n, "java": f"class C{n} {{ }}", "split": "test"} for n in (1, 2, 3, 4)]
    for n, row in enumerate(rows[:3], 1):
        row |= {"python": f"print({n})", "tests": [["", str(n)]]}
    (tmp_path / "pairs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (tmp_path / "out.txt").write_text("\n".join(PREDICTIONS))
    return {
        "data": str(tmp_path / "pairs.jsonl"),
        "predictions": str(tmp_path / "out.txt"),
        "output_dir": str(tmp_path),
        "src_lang": "java",
        "workers": 1,
        "allow_unconfined": True,
    }


def test_scores_are_printed_saved_and_read_back(given, tmp_path):
    values, text, *_ = score(given)
    assert (values["programs"], values["compile_rate"], values["pass_rate"]) == (4, 3 / 4, 1 / 3)
    assert values["exact_match"] == 1 / 3
    assert "test, Java to Python: 4 programs, 3 with tests, 3 with references" in text
    table = {line[:26].strip(): line[26:] for line in text.splitlines()[1:]}
    assert table["pass rate, strict"] == "0.333 (0.061 to 0.792)"
    assert table["pass rate, lax"] == "0.667"
    assert table["does not compile"] == table["compiles, has no test"] == "1"
    saved = tmp_path / "evaluations" / "1"
    assert json.loads((saved / "results.json").read_text()).items() >= values.items()
    assert score(given | {"predictions": str(saved / "samples.jsonl")}).values == values
    assert score(given | {"match": "lax"}).values["pass_rate"] == 2 / 3


def test_cotrans_bleu_matches_no_space_in_a_literal(given, tmp_path):
    row = {"java": "class C { }", "python": "x = 'a b'", "split": "test"}
    (tmp_path / "pairs.jsonl").write_text(json.dumps(row))
    (tmp_path / "out.txt").write_text("x = ' a ▁ b ' NEW_LINE", encoding="utf-8")
    values, text, *_ = score(given)
    assert values["bleu"] == 1
    assert values["escaped_bleu"] == pytest.approx((8 / 9 * 6 / 8 * 4 / 7 * 2 / 6) ** 0.25)
    assert "BLEU, CoTran's way      0.597" in text


@pytest.mark.slow
def test_the_published_python_has_its_published_figures(real_data, given, tmp_path):
    """The folder has no test cases, so that nothing is run."""
    avatar, folder = real_data / "avatar-tc", tmp_path / "avatar"
    folder.mkdir()
    for path in avatar.glob("test.*"):
        (folder / path.name).symlink_to(path.resolve())
    outputs = avatar / "published-outputs" / "CoTranBaseline-java-python.python"
    values = score(given | {"data": str(folder), "predictions": str(outputs)}).values
    assert values["compile_rate"] == pytest.approx(1684 / 1746, abs=0.01)
    assert values["escaped_bleu"] == pytest.approx(0.5973, abs=0.0002)


def test_a_limit_takes_the_whole_splits_predictions_or_its_own(given, tmp_path):
    values = score(given | {"limit": 2}).values
    assert (values["programs"], values["pass_rate"]) == (2, 1 / 2)
    short = given | {"predictions": str(tmp_path / "evaluations" / "1" / "samples.jsonl")}
    assert score(short | {"limit": 2}).values == values
    with pytest.raises(InputError, match=r"2 predictions for 4 programs.*2 predictions for 3"):
        score(short | {"limit": 3})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"predictions": None}, "Give --predictions"),
        ({"predictions": "absent.txt"}, "absent.txt"),
        ({"match": "loose"}, "use strict or lax"),
        ({"split": "testing set"}, "is not known"),
    ],
)
def test_bad_flags(given, change, message):
    with pytest.raises(InputError, match=message):
        score(given | change)


def test_line_counts_that_differ_are_refused(given, tmp_path):
    (tmp_path / "out.txt").write_text("\n".join(PREDICTIONS[:3]))
    with pytest.raises(InputError, match="3 lines for 4 programs"):
        score(given)


def test_scoring_imports_no_jax():
    code = "import sys, kcode.tasks.translate.score, kcode.environments.translation.rewards; "
    subprocess.run([sys.executable, "-c", code + "assert 'jax' not in sys.modules"], check=True)


def test_a_table_has_a_column_for_each_phase_and_no_row_for_what_was_not_measured(given):
    scores = score(given).values | {"bleu": None, "escaped_bleu": None}
    columns = {"before": scores | {"codebleu": None}, "after": scores | {"codebleu": 0.25}}
    lines = score_table(columns, "pairs", "test", DIRECTION).splitlines()
    assert lines[1].split() == ["before", "after"]
    [row] = [line for line in lines if "CodeBLEU" in line]
    assert row.index("0.250") == lines[1].index("after")
    assert not any(line.startswith("  BLEU") for line in lines)


def test_examples_are_the_shortest_success_and_failure_as_source():
    problems = [Problem(str(n), f"class C {{ {'int x ; ' * n}}}", "") for n in (3, 2, 30)]
    verdicts = [("passed", ""), ("passed", ""), ("wrong_answer", "line 1 is '2.0'")]
    rows = [
        {"id": problem.id, "prediction": line, "verdict": verdict, "detail": detail}
        for problem, line, (verdict, detail) in zip(
            problems, ["", *PREDICTIONS[:2]], verdicts, strict=True
        )
    ]
    success, failure = examples(list(zip(problems, rows, strict=True)), DIRECTION).split("\n\n")
    assert success.startswith("Program 2, in Java:\n  | class C {\n  |     int x;\n")
    assert success.endswith("Translated to Python:\n  | print(1)\n  passed")
    assert "  | ...\n" in failure
    assert failure.endswith("wrong answer: line 1 is '2.0'")
