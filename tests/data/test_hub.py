"""`hf://datasets/…` in every recipe, against a stand-in for the hub on loopback."""

import functools
import hashlib
import http.server
import json
import threading
import urllib.parse

import huggingface_hub
import pytest

from kcode import api
from kcode.data.corpus import find_corpus
from kcode.data.corpus_settings import CorpusSettings
from kcode.data.hub import absolute_name, data_path, downloading_to
from kcode.data.source_folders import Skipped
from kcode.errors import InputError
from kcode.tasks.causal_lm.humaneval import load_benchmark
from kcode.tasks.code_search import data as code_search
from kcode.tasks.kernel_synthesis.sources import read_sources
from kcode.tasks.mbpp import data as mbpp
from kcode.tasks.translate import data as translate

SET, COMMIT = "hf://datasets/me/set", "a" * 40
TASK = {"text": "Give 1.", "code": "def f(): return 1", "tests": ["assert f() == 1"]}
CHECK = "def check(f): assert f()"
ROWS = {
    "tasks/train.jsonl": [TASK | {"id": 1}],
    "tasks/test.jsonl": [TASK | {"id": 2}],
    "eval.jsonl": [{"task_id": 1, "prompt": "def f():\n", "entry_point": "f", "test": CHECK}],
    "pairs.jsonl": [{"java": f"class A{n} {{}}", "python": f"x = {n}"} for n in range(9)],
    "functions.jsonl": [
        {"docstring": f"Adds number {n} to it.", "code": f"def add(x): return x + {n}"}
        for n in range(30)
    ],
}
FILES = {name: "\n".join(map(json.dumps, rows)) for name, rows in ROWS.items()}
FILES["a.cl"] = "kernel void f(global int* a) { a[0] = 1; }"


class Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        path = urllib.parse.unquote(self.path.partition("?")[0])
        revision, _, name = path.removeprefix("/datasets/me/set/resolve/").partition("/")
        if path.startswith("/api/datasets/me/set/tree/"):
            files = [{"path": name, "size": len(FILES[name]), "oid": "b" * 40} for name in FILES]
            text = json.dumps([{"type": "file"} | file for file in files])
        elif path.startswith("/api/datasets/me/set"):
            siblings = [{"rfilename": name} for name in FILES]
            text = json.dumps({"id": "me/set", "sha": COMMIT, "siblings": siblings})
        elif revision in ("main", "v1", COMMIT) and name in FILES:
            text = FILES[name]
        else:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", f'"{hashlib.sha1(text.encode()).hexdigest()}"')
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode() * (self.command == "GET"))

    do_HEAD = do_GET


@pytest.fixture(scope="module")
def endpoint():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(autouse=True)
def hub(endpoint, monkeypatch, tmp_path):
    for name in "hf_hub_download", "snapshot_download":
        local = functools.partial(getattr(huggingface_hub, name), endpoint=endpoint, token=False)
        monkeypatch.setattr(huggingface_hub, name, local)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
    with downloading_to(str(tmp_path)):
        yield


def test_a_command_downloads_into_its_cache_and_names_the_data(tmp_path):
    data = f"{SET}@v1/tasks/test.jsonl"
    results = api.score("mbpp", {2: TASK["code"]}, data=data, cache_dir=tmp_path / "own", workers=1)
    assert (results["data"], results["pass@1"]) == (data, 1)
    assert [file.name for file in (tmp_path / "own").rglob("*.jsonl")] == ["test.jsonl"]


def test_a_folder_brings_its_splits_and_nothing_else(tmp_path):
    tasks = mbpp.load_tasks(mbpp.DataSettings(data=f"{SET}/tasks/"))
    assert tasks.split_by_id == {"1": "train", "2": "test"}
    assert len([*tmp_path.rglob("*.jsonl")]) == 2


def test_every_other_recipe_reads_it():
    assert list(load_benchmark(f"{SET}/eval.jsonl", None).tasks) == ["1"]
    assert len(find_corpus(f"{SET}/tasks/*.jsonl", CorpusSettings(), "--data").files) == 2
    pairs = translate.load_pairs(translate.DataSettings(data=f"{SET}/pairs.jsonl"))
    assert (pairs.name, len(pairs.split("all"))) == (f"{SET}/pairs.jsonl", 9)
    functions = code_search.load_data(code_search.DataSettings(data=f"{SET}/functions.jsonl"))
    assert len(functions.train) > 20
    assert [source.text for source in read_sources(f"{SET}/a.cl", Skipped())] == [FILES["a.cl"]]
    assert absolute_name(f"{SET}/a.cl") == f"{SET}/a.cl"


def test_a_copy_serves_offline(monkeypatch):
    first = data_path(f"{SET}/eval.jsonl")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert data_path(f"{SET}/eval.jsonl") == first


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (f"{SET}/none.jsonl", "did not download"),
        (f"{SET}@v2/eval.jsonl", "did not download"),
        ("hf://me/model/a.jsonl", "write hf://datasets/OWNER/NAME/PATH"),
        (f"{SET}/../../a", "names no data"),
    ],
)
def test_a_bad_name_is_one_message(name, message):
    with pytest.raises(InputError, match=message):
        data_path(name)
