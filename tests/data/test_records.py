"""Files are written by the standard library and by pyarrow, and must come back as they went in."""

import csv
import gzip
import io
import json

import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from kcode.data import records
from kcode.data.records import Record, read_records
from kcode.errors import InputError

ROWS = [
    {"id": "1", "text": 'Say "café", twice; \u2028 then stop.', "code": "def f():\r\n\treturn 1\n"},
    {"id": "2", "text": "NA", "code": "    return [{}]"},
]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def table(rows=ROWS, **dialect):
    writer = csv.DictWriter(stream := io.StringIO(), list(rows[0]), **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return stream.getvalue()


@pytest.fixture
def read(tmp_path):
    def write_and_read(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_records(tmp_path / name))

    return write_and_read


FORMS = {
    "plain.jsonl": LINES,
    "no-last-newline.jsonl": LINES.rstrip(),
    "windows.JSONL": "\ufeff" + LINES.replace("\n", "\r\n"),
    "blank-lines.ndjson": "\n" + LINES.replace("\n", "\n  \n"),
    "joined.jsonl": "".join(f"\ufeff{json.dumps(row)}\n" for row in ROWS),
    "lines.json": LINES,
    "no-extension": LINES,
    "array.json": json.dumps(ROWS),
    "indented.json": json.dumps(ROWS, indent=2),
    "indented.jsonl": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "packed.jsonl.gz": gzip.compress(LINES.encode(), mtime=0),
    "plain.csv": table(),
    "excel.csv": "\ufeff" + table(delimiter=";") + ";;\r\n",
    "declared.csv": "sep=|\r\n" + table(delimiter="|"),
    "quoted.csv": "\n" + table(quoting=csv.QUOTE_ALL),
    "spaced.csv": table(quoting=csv.QUOTE_ALL, delimiter="|").replace("|", ", "),
    "typed.csv": table(delimiter="|").replace("|", ", ").replace('1, "', '1,   "'),
    "plain.tsv": table(delimiter="\t"),
    "joined.csv": "".join("\ufeff" + table([row], quoting=csv.QUOTE_ALL) for row in ROWS),
    "packed.csv.gz": gzip.compress(table().encode(), mtime=0),
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_same_records(read, name):
    assert [record.fields for record in read(name, FORMS[name])] == ROWS


def test_parquet_keeps_lists_and_names_rows(tmp_path):
    rows = [{"id": index, "tests": ["a", "b"]} for index in range(70)]
    parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "a.parquet")
    found = list(read_records(tmp_path / "a.parquet"))
    assert [record.fields for record in found] == rows
    assert found[-1].where.endswith("a.parquet, row 70")


@given(st.lists(st.text(st.characters(codec="utf-8")), min_size=1, max_size=4))
def test_any_text_survives(tmp_path_factory, texts):
    rows = [{"id": str(index), "text": text} for index, text in enumerate(texts)]
    forms = {"a.json": json.dumps(rows, ensure_ascii=False), "a.csv": table(rows)}
    for name, content in forms.items():
        (path := tmp_path_factory.getbasetemp() / name).write_bytes(content.encode())
        assert [record.fields for record in read_records(path)] == rows


@pytest.mark.parametrize(
    ("name", "content", "places"),
    [
        ("a.jsonl", '\n{"a": 1}\n\n{"a": 2}', ["line 2", "line 4"]),
        ("a.json", '[\n{"a":\n1}, {"a": 2}]', ["line 2, record 1", "line 3, record 2"]),
        ("a.csv", 'sep=,\na,b\n"1\n1",1\n\n2,2', ["line 3", "line 6"]),
    ],
)
def test_a_record_knows_its_line(read, tmp_path, name, content, places):
    assert [r.where for r in read(name, content)] == [f"{tmp_path / name}, {p}" for p in places]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", LINES + '{"id": 3,', "line 3: not valid JSON"),
        ("a.jsonl", LINES + "{'id': 3}", "line 3: not valid JSON.*double quotes"),
        ("a.jsonl", LINES + "3", "line 3: expected a JSON object, found '3'"),
        ("a.jsonl", "```json\n" + LINES, "line 1: expected a JSON object, found '```json'"),
        ("a.jsonl", '{"id": 1, "id": 2}', "line 1: the field `id` occurs twice"),
        ("a.jsonl", '{"a": ' + "[" * 100_000, "line 1: .*mend or remove"),
        ("a.json", json.dumps(ROWS)[:-1], "expected `,` or `]` after record 2"),
        ("a.jsonl", LINES.encode("utf-16"), "save it as UTF-8"),
        ("a.csv", "text\ncafé".encode("cp1252"), "0xe9.*save it as UTF-8"),
        ("a.jsonl", gzip.compress(b"{}", mtime=0), r"must end in \.gz"),
        ("a.jsonl.gz", LINES, "not a whole gzip file"),
        ("a.jsonl.gz", gzip.compress(LINES.encode(), mtime=0)[:-9], "not a whole gzip file"),
        ("a.parquet", LINES, "not a whole Parquet file"),
        ("a.xlsx", "PK", r"\.xlsx files are not read"),
        ("a.csv", "a,b\n1,f(1, 2)", "line 2: 3 cells under a header of 2"),
        ("a.csv", 'a,b\n1,2\n3,"4\n5', "line 3: the row is malformed"),
        ("a.csv", "a,a\n1,2", "repeats a name"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_a_bad_file_is_named_with_its_fault(read, tmp_path, name, content, message):
    with pytest.raises(InputError, match=message) as caught:
        read(name, content)
    assert str(caught.value).startswith(str(tmp_path / name))


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    for path in (tmp_path / "absent.jsonl", tmp_path / "absent.parquet", tmp_path):
        with pytest.raises(InputError, match=f"{path} cannot be read"):
            list(read_records(path))


@pytest.mark.parametrize("size", [1001, 1500, 50_000])
@pytest.mark.parametrize(
    ("name", "template"),
    [("a.jsonl", '{"a": 1}\n{"a": "%s"}\n'), ("a.json", '[\n{"a": "%s"}]'), ("a.csv", "a\n%s\n")],
)
def test_the_limit_is_on_one_record(read, monkeypatch, name, template, size):
    monkeypatch.setattr(records, "MAX_RECORD_CHARACTERS", 1000)
    assert read(name, template % ("x" * 980))[-1].get("a") == "x" * 980
    with pytest.raises(InputError, match=r"line 2.*limit of 1,000 characters"):
        read(name, template % ("x" * size))


def test_a_file_far_past_the_limit_is_streamed_with_its_lines_counted(read, monkeypatch):
    monkeypatch.setattr(records, "MAX_RECORD_CHARACTERS", 1000)
    found = read("a.jsonl", LINES * 500)
    assert [record.fields for record in found] == ROWS * 500
    assert found[-1].where.endswith("line 1000")


def test_an_oversized_record_is_refused_before_its_end_is_read(read, monkeypatch):
    monkeypatch.setattr(records, "MAX_RECORD_CHARACTERS", 1000)
    for name in ("a.jsonl", "a.csv"):
        with pytest.raises(InputError, match="longer than the limit"):
            read(name, b'{"a": "' + b"x" * 100_000 + b"\xff")  # The last byte is not UTF-8.


def test_field_names_match_loosely_and_null_is_absent():
    record = Record({" Test-List ": [], "text": None, "Prompt": "b", "id": 1, "ID": 2}, "here")
    assert record.get("test_list") == []
    assert record.text("text", "prompt") == "b"
    assert (record.get("id"), record.get("ID"), record.get("code")) == (1, 2, None)
    with pytest.raises(InputError, match=r"here: the fields \['id', 'ID'\] are all `Id`"):
        record.get("Id")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"a": 1, "text": None}, r"no field `text`; it has a, text \(null\)\..*--text-field"),
        ({"data": [{"text": "a"}]}, "inside `data`, save that list"),
        ({"Text": 5}, "`Text` is 5; make it a string, or pick another field with --text-field"),
        ({"text": "a\ud83d"}, r"half a character, '\\ud83d'"),
    ],
)
def test_a_bad_field_is_named(fields, message):
    with pytest.raises(InputError, match=f"^here: .*{message}"):
        Record(fields, "here").text("text", flag="--text-field")


def test_an_empty_cell_gives_way_to_a_filled_one_and_is_otherwise_empty_text(read):
    filled, empty = read("a.csv", "id,text,prompt\n1,,b\n2,,")
    assert (filled.text("text", "prompt"), empty.text("text", "prompt")) == ("b", "")
    assert (filled.has("text", "prompt"), empty.has("text", "prompt")) == (True, False)
    assert Record({"text": "", "prompt": "b"}, "here").text("text", "prompt") == ""


@pytest.mark.parametrize(
    ("values", "expected"),
    [([11, "11", 11.0, "11.0", " 11 "], "11"), (["011"], "011"), (["v1.0"], "v1.0"), ([0], "0")],
)
def test_ids_are_text(values, expected):
    assert {Record({"id": value}, "here").key("id") for value in values} == {expected}


@pytest.mark.parametrize("value", [True, [1], " ", float("nan")])
def test_a_bad_id_is_refused(value):
    with pytest.raises(InputError, match=r"^here: `id` is .*; give a name or a number"):
        Record({"id": value}, "here").key("id")


def test_a_title_above_the_header_is_named_as_the_cause(read):
    with pytest.raises(InputError, match=r"it has My tasks\..*remove any rows above"):
        read("a.csv", "My tasks,,\n" + table())[0].require("text")
