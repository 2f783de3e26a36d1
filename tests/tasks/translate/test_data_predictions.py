import json

import pytest

from kcode.environments.translation.problem import Problem
from kcode.errors import InputError
from kcode.tasks.translate.predictions import read_predictions

PROBLEMS = [Problem(name, "source", "") for name in ("1", "b", "c")]
LINES = ['print ( " a ▁ é \\n \\\\ " ) NEW_LINE', "", "x = ' \\ d ' NEW_LINE"]


@pytest.fixture
def read(tmp_path):
    def read(content, name="out.txt"):
        if not isinstance(content, str):
            content = "".join(json.dumps(row) + "\n" for row in content)
        (tmp_path / name).write_bytes(content.encode())
        return read_predictions(tmp_path / name, PROBLEMS, "python")

    return read


@pytest.mark.parametrize("end", ["", "\n", "\n\n\n"])
@pytest.mark.parametrize(("mark", "newline"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
@pytest.mark.parametrize("encoding", ["utf-8", "unicode_escape"])
def test_lines_plain_or_escaped(read, encoding, mark, newline, end):
    text = "\n".join(line.encode(encoding).decode() for line in LINES) + end
    assert read(mark + text.replace("\n", newline)) == LINES


def test_a_carriage_return_among_line_feeds_ends_no_line(read):
    assert read("a\rb\nc\nd") == ["a\rb", "c", "d"]


def test_blank_lines_at_the_end_are_predictions(read):
    assert read("a\n\n\n") == ["a", "", ""]


@pytest.mark.parametrize(
    ("line", "doubtful"),
    [(r'" \n "', False), (r'" \\ \" "', False), (r'" ▁ \u2581 "', False), (r'" \\n "', True)],
)
def test_backslashes_are_kept_without_a_sure_sign_of_escaping(read, caplog, line, doubtful):
    assert read(f"{line}\nb\nc") == [line, "b", "c"]
    assert ("unicode_escape" in caplog.text) == doubtful


@pytest.mark.parametrize("name", ["samples.jsonl", "samples.txt"])
def test_records_are_matched_by_id(read, caplog, name):
    rows = [
        {"id": "c", "code": "x = '"},
        {"id": 1, "prediction": LINES[0], "code": "other"},
        {"id": "b", "code": "f(1)  # one\r\n"},
    ]
    assert read(rows, name) == [LINES[0], "f ( 1 ) NEW_LINE", ""]
    assert "line 1: `code` counts as empty" in caplog.text


def test_an_empty_cell_is_a_prediction_whatever_stands_beside_it(read):
    assert read("id,prediction,code\n1,,x\nb,y,x\nc,,", "out.csv") == ["", "y", ""]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("a\nb\n", "out.txt", "2 lines for 3 programs"),
        ("a\nb\nc\nd", "out.txt", "4 lines for 3 programs"),
        ("a\nb\nc", "out.java", "give --dest-lang=java"),
        ([{"id": "b", "prediction": ""}], "out.jsonl", "1 predictions for 3 .* of 1, c"),
        ([{"id": "b", "prediction": ""}] * 2, "out.jsonl", "line 2: .* already"),
        ([{"id": "z", "prediction": ""}], "out.jsonl", "the id z is not among 1, b, c"),
        ([{"id": "b", "text": ""}], "out.jsonl", "no field `prediction`"),
    ],
)
def test_predictions_that_do_not_line_up_are_refused(read, content, name, message):
    with pytest.raises(InputError, match=message):
        read(content, name)


@pytest.mark.parametrize("language", ["java", "python"])
def test_the_published_outputs_plain_or_escaped(real_data, tmp_path, language):
    (path,) = (real_data / "avatar-tc" / "published-outputs").glob(f"*.{language}")
    lines = path.read_text(encoding="utf-8").split("\n")
    problems = PROBLEMS * (1746 // 3)
    assert read_predictions(path, problems, language) == lines
    (tmp_path / "out").write_bytes(b"\n".join(line.encode("unicode_escape") for line in lines))
    assert read_predictions(tmp_path / "out", problems, language) == lines
