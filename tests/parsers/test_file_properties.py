"""The readers of files, against the programs that write those files."""

import csv
import gzip
import io
import json
import shutil
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from kcode.data import records
from kcode.data.records import read_records
from kcode.data.source_folders import Skipped, files_in
from kcode.environments.translation.problem import Problem
from kcode.errors import InputError
from kcode.models.torch_pickle import read_torch_file
from kcode.tasks.translate.predictions import read_predictions
from tests.parsers.strategies import JSON_VALUES, joined


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")

    def written(name, content):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return folder / name

    return written


@given(
    st.lists(st.dictionaries(st.text(max_size=3), JSON_VALUES, max_size=3), max_size=4),
    st.sampled_from([None, 0, 2]),
    st.booleans(),
)
def test_json_is_read_wherever_a_buffer_ends(write, rows, indent, is_array):
    rows *= 6
    texts = [json.dumps(row, indent=indent) for row in rows]
    path = write("a.json", "[" + ",\n".join(texts) + "]" if is_array else "\n".join(texts))
    with (
        mock.patch.object(records, "MAX_RECORD_CHARACTERS", max(map(len, texts), default=1)),
        mock.patch.object(records, "_AHEAD", 1),
    ):
        found = list(read_records(path))
    assert [record.fields for record in found] == rows
    for place, record in enumerate(found):
        line = 1 + sum(text.count("\n") + 1 for text in texts[:place])
        assert record.where.split(", ")[1] == f"line {line}"


@given(
    st.lists(st.lists(joined(*',;\t"\n\r a', "é", "\u2028"), min_size=2, max_size=2), max_size=4),
    st.sampled_from([",", ";", "\t", ", ", "; "]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["a.csv", "A.TSV", "a.csv.gz"]),
    st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_a_table_is_read_in_any_dialect(write, cells, delimiter, quoting, name, encoding):
    def quoted(cell):
        csv.writer(stream := io.StringIO(), delimiter=delimiter[0], quoting=quoting).writerow(
            [cell]
        )
        return stream.getvalue().removesuffix("\r\n")

    rows = [delimiter.join(map(quoted, row)) for row in [["x", "y"], *cells]]
    content = "\r\n".join(rows).encode(encoding)
    path = write(name, gzip.compress(content) if name.endswith(".gz") else content)
    expected = [{"x": x, "y": y} for x, y in cells if (x + y).strip()]
    assert [record.fields for record in read_records(path)] == expected


@settings(max_examples=300)
@given(
    joined(*'{}[]:,;"\\\n\r\t\0 1', '"a"', '{"a":', "sep=", "\ufeff", "PAR1").map(str.encode)
    | st.binary(max_size=9),
    st.sampled_from(["a.jsonl", "a.csv", "a.tsv", "a.json.gz", "a.parquet"]),
)
def test_any_bytes_are_records_or_an_error_that_names_the_file(write, content, name):
    path = write(name, content)
    try:
        places = [record.where for record in read_records(path)]
    except InputError as error:
        places = [str(error)]
    assert all(place.startswith(str(path)) for place in places)


@given(
    st.lists(joined(*"a \\n'é▁\f\u2028😀", "\\u2581", "\\x").map(str.strip), max_size=4),
    st.sampled_from(["utf-8", "unicode_escape"]),
)
def test_lines_of_predictions_come_back_plain_or_escaped(write, lines, encoding):
    lines = [*lines, '" ▁ "']
    path = write("out.txt", b"\n".join(line.encode(encoding) for line in lines))
    assert read_predictions(path, [Problem("", "", "")] * len(lines), "java") == lines


NAMES = ["a.py", "b.log", "a/a.py", "a/b.log", "a/b/a.py", "a/b/c", "b/a/b.log", "b/c"]
PATTERNS = st.builds(
    "{}{}{}".format,
    st.sampled_from(["", "!", "/", "!/"]),
    st.lists(
        st.sampled_from(["a", "b", "c", "*", "**", "*.py", "b.log"]), min_size=1, max_size=2
    ).map("/".join),
    st.sampled_from(["", "/"]),
)


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@settings(max_examples=25)
@example([], ["b/**/"])
@example(["a", "!a/"], [])
@example(["*.py"], ["!b/"])
@given(st.lists(PATTERNS, max_size=4), st.lists(PATTERNS, max_size=2))
def test_any_rules_ignore_what_git_ignores(outer, inner):
    rules = {".gitignore": "\n".join(outer), "a/.gitignore": "\n".join(inner)}
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["git", "init", "-q", "--template=", folder], check=True)
        for name, text in (dict.fromkeys(NAMES, "") | rules).items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_text(text)
        command = ["git", "ls-files", "--others", "--exclude-per-directory=.gitignore"]
        listed = subprocess.check_output(command, cwd=folder, text=True).split()
        found = {str(path.relative_to(folder)) for path in files_in(Path(folder), Skipped())}
    assert found == set(listed) - set(rules)


@given(
    st.lists(st.builds(slice, st.integers(0, 3), st.none(), st.integers(1, 3)), max_size=3),
    st.permutations(range(3)),
    st.sampled_from(["float32", "float16", "int64", "uint8", "bool"]),
    st.booleans(),
    st.floats(0, 1, exclude_max=True),
)
def test_a_view_is_read_as_pytorch_saved_it_and_never_from_a_part(
    torch, write, cuts, axes, dtype, is_zip, share
):
    base = torch.arange(60).reshape(3, 4, 5).to(getattr(torch, dtype))
    view = base.permute(axes)[tuple(cuts)]
    torch.save({"view": view}, stream := io.BytesIO(), _use_new_zipfile_serialization=is_zip)
    whole = stream.getvalue()
    read = read_torch_file(write("a.bin", whole))
    np.testing.assert_array_equal(read["view"], view.numpy(), strict=True)
    with pytest.raises(InputError, match=r"a\.bin"):
        read_torch_file(write("a.bin", whole[: int(share * len(whole))]))
