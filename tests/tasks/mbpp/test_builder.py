"""The TFDS builder, against a loopback server. The published address is never contacted."""

import dataclasses
import hashlib
import http.server
import json
import socket
import subprocess
import sys
import threading

import pytest
from tensorflow_datasets.core.utils import gcs_utils

from kcode.data import named
from kcode.errors import InputError
from kcode.tasks.mbpp import builder
from kcode.tasks.mbpp.data import load_tasks
from kcode.tasks.mbpp.data_settings import DataSettings

PUBLISHED = dict(builder.DOWNLOADS)
MBPP = DataSettings(data="mbpp")
ROWS = [
    {"task_id": i, "text": f"Café {i}", "code": "x = 1\r\n", "test_list": ["assert x == 1"]}
    for i in (1, 11, 511, 601)
]
SMALL = "\n".join(map(json.dumps, ROWS)).encode()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        self.server.awake.wait(5)
        if self.path not in self.server.files:
            self.send_error(404)
            return
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.server.files[self.path])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    """Stands in for the publisher, and stops any look-up of, or connection to, another address."""
    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    server.files, server.requests, server.awake = {}, [], threading.Event()
    server.awake.set()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    for edition, file in PUBLISHED.items():
        url = f"http://127.0.0.1:{server.server_port}/{file.filename}"
        monkeypatch.setitem(builder.DOWNLOADS, edition, dataclasses.replace(file, url=url))
    monkeypatch.setenv("no_proxy", "*")
    # TensorFlow's own client for gs:// would go round Python's sockets.
    monkeypatch.setattr(gcs_utils, "exists", lambda path: pytest.fail(f"TFDS looked for {path}"))
    others, look_up, connect = [], socket.getaddrinfo, socket.socket.connect

    def only_ours(address):
        if tuple(address[:2]) != server.server_address:
            others.append(address)
            raise OSError("not the test's server")

    monkeypatch.setattr(socket, "getaddrinfo", lambda *a, **k: only_ours(a) or look_up(*a, **k))
    monkeypatch.setattr(socket.socket, "connect", lambda s, to: only_ours(to) or connect(s, to))
    yield server
    server.awake.set()
    server.shutdown()
    server.server_close()
    assert others == []


@pytest.fixture
def small(server, monkeypatch):
    """Publishes four tasks as the full edition."""
    server.files["/mbpp.jsonl"] = SMALL
    checksum = {"size": len(SMALL), "sha256": hashlib.sha256(SMALL).hexdigest()}
    file = dataclasses.replace(builder.DOWNLOADS["full"], **checksum)
    monkeypatch.setitem(builder.DOWNLOADS, "full", file)
    return file


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "edition", "sizes"),
    [
        ("mbpp", "full", "374 train, 90 validation, 500 test, 10 prompt"),
        ("mbpp_sanitized", "sanitized", "120 train, 43 validation, 257 test, 7 prompt"),
    ],
)
def test_the_real_files_pass_their_checksums(server, real_data, tmp_path, name, edition, sizes):
    path = real_data / "mbpp" / PUBLISHED[edition].filename
    server.files[f"/{path.name}"] = path.read_bytes()
    built = load_tasks(DataSettings(data=name), tmp_path)
    local = load_tasks(DataSettings(data=str(path)))
    assert (built.name, built.sizes()) == (f"MBPP ({edition})", sizes)
    assert (built.name, built.fingerprint) == (local.name, local.fingerprint)
    assert built.by_id["11"].code == local.by_id["11"].code


def test_a_second_load_needs_no_server(server, small, tmp_path, capfd):
    first = load_tasks(MBPP, tmp_path)
    server.files.clear()
    assert load_tasks(MBPP, tmp_path) == first
    assert server.requests == ["/mbpp.jsonl"]
    assert (first.by_id["11"].text, first.by_id["11"].code) == ("Café 11", "x = 1\r\n")
    assert list(tmp_path.rglob("mbpp-validation.array_record*"))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("sent", [SMALL.replace(b"== 1", b"== 2"), SMALL[:-1], SMALL * 999, b""])
def test_a_wrong_checksum_is_refused_and_not_cached(server, small, tmp_path, sent):
    server.files["/mbpp.jsonl"] = sent
    with pytest.raises(InputError, match=f"checksum is not {small.sha256}.*--data PATH"):
        load_tasks(MBPP, tmp_path)
    server.files["/mbpp.jsonl"] = SMALL
    assert load_tasks(MBPP, tmp_path).by_id["1"].tests == ("assert x == 1",)


def test_a_failed_download_says_how_to_pass_a_copy(server, tmp_path):
    with pytest.raises(InputError, match=r"did not download.*404.*mbpp\.jsonl.*--data PATH"):
        load_tasks(MBPP, tmp_path)


def test_a_silent_server_is_given_up_on(server, small, tmp_path, monkeypatch):
    monkeypatch.setattr(named, "TIMEOUT_SECONDS", 0.1)
    server.awake.clear()
    with pytest.raises(InputError, match=r"timed out.*--data PATH"):
        load_tasks(MBPP, tmp_path)


def test_a_cache_that_cannot_be_written(small, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="--cache-dir"):
        load_tasks(MBPP, tmp_path / "file")


@pytest.mark.parametrize("pattern", ["mbpp-test.array*", "dataset_info.json"])
def test_a_damaged_cache_is_named(small, tmp_path, pattern):
    load_tasks(MBPP, tmp_path)
    next(tmp_path.rglob(pattern)).write_text("{")
    with pytest.raises(InputError, match=f"{tmp_path}.*Delete"):
        load_tasks(MBPP, tmp_path)


def test_tfds_is_imported_only_for_a_name_and_jax_never(small, tmp_path):
    (tmp_path / "own.jsonl").write_bytes(SMALL)
    script = f"""
import pathlib, sys
from kcode.tasks.mbpp.data import DataSettings, load_tasks
load_tasks(DataSettings(data="own.jsonl"))
assert "tensorflow_datasets" not in sys.modules
from kcode.tasks.mbpp.builder import DOWNLOADS, Download
DOWNLOADS["full"] = {small!r}
load_tasks(DataSettings(data="mbpp"), pathlib.Path("cache"))
assert not {{"jax", "keras"}} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
