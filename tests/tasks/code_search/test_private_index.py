"""An index holds no key, even one that was made before keys were masked."""

from kcode.data import source_folders
from tests import embedders
from tests.data.test_private_files import TOKEN


def test_indexing_again_takes_keys_out_of_an_index(search, tmp_path, monkeypatch):
    def holders():
        files = [path for path in (tmp_path / ".kcode-index").rglob("*") if path.is_file()]
        return [path for path in files if TOKEN[4:].lower().encode() in path.read_bytes().lower()]

    embedders.joint().export_to(tmp_path / "joint")
    (tmp_path / "src").mkdir()
    (tmp_path / "src/a.py").write_text(f"def ce():\n    di()\n\n\ndef ba():\n    fo('{TOKEN}')\n")
    with monkeypatch.context() as patch:
        patch.setattr(source_folders, "masked", lambda text: (text, []), raising=False)
        search("index", "src", "--model=joint")
    assert holders()
    again, _ = search("index", "src")
    assert (again["embedded"], again["skipped"]) == (1, {"keys, which are masked": 1})
    assert not holders()
    hits = {hit["line"]: hit["code"] for hit in search("query", "ba")[0]["hits"]}
    assert hits[5] == "def ba():\n    fo('REDACTED')"
