"""Links, ignored files and keys stay out of what is read from a folder. All keys are made up."""

import ast
import base64
import io
import json
import random
import shutil
import string
import subprocess
import tarfile
from pathlib import Path

import pytest

from kcode.data import token_cache
from kcode.data.corpus import find_corpus
from kcode.data.corpus_settings import CorpusSettings
from kcode.data.functions.extractor import source_files
from kcode.data.source_folders import Skipped, file_named, files_in, read_source_file
from kcode.data.tokenizer import Tokenizer
from kcode.errors import InputError
from kcode.tasks.code_search import data as search_data
from kcode.tasks.code_search import settings as search_settings
from kcode.tasks.kernel_synthesis.sources import read_sources
from kcode.tasks.translate.pair_files import read_pair_files, visible
from kcode.tasks.translate.pair_records import read_pair_records

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")

RANDOM = random.Random(0)
MASKED = "keys, which are masked"


def drawn(count, letters=string.ascii_letters + string.digits):
    return "".join(RANDOM.choices(letters, k=count))


TOKEN = "ghp" + "_" + drawn(36)
BEGIN, END = (f"-----{word} RSA PRIVATE" + " KEY-----" for word in ("BEGIN", "END"))
BODY = base64.encodebytes(RANDOM.randbytes(57 * 4 + 7)).decode().split()


@pytest.fixture(autouse=True)
def own_git_config(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))


def git(folder, *words):
    command = ["git", "-c", "user.name=a", "-c", "user.email=a@b", *map(str, words)]
    return subprocess.check_output(command, cwd=folder, text=True)


def write(folder, files):
    """A `Path` as content makes a link."""
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(content) if isinstance(content, Path) else path.write_text(content)
    return folder


def repository(folder, files):
    git(write(folder, files), "init", "-q")
    return folder


def names(folder, skipped=None):
    return sorted(str(p.relative_to(folder)) for p in files_in(folder, skipped or Skipped()))


def corpus(name):
    return find_corpus(str(name), CorpusSettings(), "--data")


def texts(name):
    return [text for text, _ in corpus(name).documents(Skipped())]


def read(folder, text):
    path, skipped = write(folder, {"a.py": text}) / "a.py", Skipped()
    return read_source_file(path, skipped), skipped


@pytest.mark.parametrize("start", ["", "src"])
@pytest.mark.parametrize("where", ["default", "global", "included", "local", "worktree"])
def test_every_source_of_ignore_patterns_counts_as_in_git(where, start, tmp_path):
    files = dict.fromkeys(["a.py", "src/b.py", "src/x_mine.py", "src/kept_mine.py"], "x")
    files |= {"src/notes/c.py": "x", "src/clone.py": "x", "src/unused.py": "x"}
    files |= {".gitignore": "!kept_mine.py"}
    root = repository(tmp_path / "r", files)
    write(root, {".git/info/exclude": "clone.py"})
    patterns, named = "*_mine.py\nnotes/\n!clone.py", f"[core]\nexcludesFile = {tmp_path}/mine"
    write(tmp_path, {"mine": patterns, "config/git/ignore": "unused.py"})
    configs = {
        "default": {"config/git/ignore": patterns},
        "included": {"gitconfig": f'[includeIf "gitdir:{root}/"]\npath = more', "more": named},
        "local": {},
    }
    write(tmp_path, configs.get(where, {"gitconfig": named}))
    if where == "local":
        git(root, "config", "core.excludesFile", "../mine")
    if where == "worktree":
        git(root, "commit", "-q", "--allow-empty", "-m", "First")
        git(root, "worktree", "add", "-q", root := tmp_path / "tree")
        write(root, files)
    listed = git(root / start, "ls-files", "--others", "--exclude-standard").split()
    assert names(root / start) == sorted(set(listed) - {".gitignore"})
    assert len(names(root / "src")) == 3
    assert names(root / "src/notes") == ["c.py"]  # Whoever names an ignored folder means it.


def test_each_repository_in_a_folder_has_its_own_rules(tmp_path):
    write(tmp_path, {"config/git/ignore": "mine.py", "all/mine.py": "x"})
    repository(tmp_path / "all/r", {"a.py": "x", "mine.py": "x", "b.py": "x"})
    write(tmp_path, {"all/r/.git/info/exclude": "b.py"})
    assert names(tmp_path / "all") == ["mine.py", "r/a.py"]


def test_reading_runs_nothing_that_the_config_names(tmp_path):
    root = repository(tmp_path / "r", {"a.py": "x", ".gitattributes": "* filter=f"})
    git(root, "add", ".")
    for name in "core.fsmonitor", "core.pager", "pager.config", "filter.f.clean":
        git(root, "config", name, f"touch {tmp_path}/ran; true")
    assert (names(root), (tmp_path / "ran").exists()) == (["a.py"], False)
    git(root, "ls-files", "--others")
    assert (tmp_path / "ran").exists()


def test_a_config_that_git_cannot_read_is_refused(tmp_path):
    repository(tmp_path / "r", {"a.py": "x"})
    write(tmp_path, {"gitconfig": "[core"})
    with pytest.raises(InputError, match="which files it ignores"):
        names(tmp_path / "r")


@pytest.mark.parametrize("make", [repository, write])
def test_a_link_leads_only_to_what_would_be_read_anyway(make, tmp_path):
    files = {".env": "secret", ".gitignore": "local*", "local.py": "secret", "a.py": "a = 1"}
    files |= {".keys/a.py": "secret", "local/a.py": "secret", "chain.py": Path("out.py")}
    files |= {"envlink.sh": Path(".env"), "b.py": Path("local.py"), "c.py": Path(".keys/a.py")}
    files |= {"d.py": Path("local/a.py"), "out.py": Path("../out.py"), "same.py": Path("a.py")}
    root = make(write(tmp_path, {"out.py": "secret"}) / "r", files | {"loop.py": Path("loop.py")})
    assert texts(root) == texts(root / "**/*.py") == ["a = 1"] * 2
    skipped = Skipped()
    assert [text for _, text, _ in source_files(root, skipped)] == ["a = 1"] * 2
    assert skipped.counts["links that lead outside"] == 2
    assert skipped.counts["links to what is hidden or ignored"] == 4
    assert texts(root / "out.py") == ["secret"]  # It is named.


def test_links_within_a_repository_and_a_hub_snapshot_are_followed(tmp_path):
    root = repository(tmp_path / "r", {"lib/a.py": "a", "src/a.py": Path("../lib/a.py")})
    assert texts(root / "src") == ["a"]
    files = {
        "blobs/1": "a",
        "blobs/2": Path("../../blobs/2f/2"),
        "snapshots/c/c.py": root / "lib/a.py",
    }
    files |= {f"snapshots/c/{n}.py": Path(f"../../blobs/{n}") for n in (1, 2)}
    cached = write(write(tmp_path / ".hub", {"blobs/2f/2": "b"}) / "datasets--me--code", files)
    assert texts(cached / "snapshots/c") == ["a", "b"]


def test_links_to_record_files_are_followed_unless_a_repository_carries_them(tmp_path):
    write(tmp_path, {f"far/{name}": '{"code": "far"}' for name in ("a.jsonl", ".a.jsonl")})
    files = {"a.jsonl": tmp_path / "far/a.jsonl", "b.jsonl": tmp_path / "far/.a.jsonl"}
    files |= {"own.jsonl": '{"code": "own"}', "more": tmp_path / "far"}
    root = repository(tmp_path / "r", {".gitignore": "mine"})
    for folder in tmp_path / "plain", root / "mine":
        assert texts(write(folder, files)) == texts(folder / "*.jsonl") == ["far", "own"]
    folder = write(root / "carried", files)
    assert texts(folder) == texts(folder / "**/*.jsonl") == ["own"]
    assert (visible(folder), file_named(folder, "a.jsonl")) == ([folder / "own.jsonl"], None)


def test_a_kernel_includes_nothing_private(tmp_path):
    private = {".env": "secret", "local.h": "secret", ".more/a.h": "secret", "local/b.cl": "secret"}
    kernel = "".join(f'#include "{name}"\n' for name in [*private, "link.h", "open.h"])
    files = private | {".gitignore": "local*", "a.cl": kernel, "open.h": "open"}
    root = repository(tmp_path / "r", files | {"link.h": Path(".env")})
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for name, text in files.items():
            (member := tarfile.TarInfo(f"./top/{name}")).size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    for name in root, root / "a.cl", tmp_path / "a.tar":
        found = list(read_sources(str(name), Skipped()))
        assert {t for s in found for t in (s.text, *s.headers.values())} == {kernel, "open"}
    assert [s.text for s in read_sources(str(root / "local/b.cl"), Skipped())] == ["secret"]


def test_translation_pairs_hold_nothing_private(tmp_path):
    java = {f"{name}.java": "class A {}" for name in ("a", "b", "local", "../far/c")}
    files = {"a.py": f"x = '{TOKEN}'", "a.out": "1", "a.in": Path(".env"), ".env": "secret"}
    files |= {"b.py": Path(".env"), "local.py": "secret", "../far/c.py": "secret"}
    files |= {"far": Path("../far"), ".gitignore": "local.*\n*.out"}
    (tmp_path / "r").mkdir()
    (pair,) = read_pair_files(repository(tmp_path / "r", java | files))
    assert ("REDACTED" in pair.python, pair.checks) == (True, (("", ("1",)),))
    write(tmp_path, {"a.jsonl": json.dumps({"python": files["a.py"]})})
    assert read_pair_records({tmp_path / "a.jsonl": ""}, "python")[0].python == pair.python


@pytest.mark.parametrize(
    ("line", "key"),
    [
        ("login('{}')  # é", TOKEN),
        ("é = '{}'", "hf" + "_" + drawn(34, string.ascii_letters)),
        ("x = '{}'", "sk" + "_live_" + drawn(24)),
        ("x = '{}'", "AK" + "IA" + drawn(16, string.ascii_uppercase + "234567")),
        ("x = '{}'", "sk-" + drawn(20) + "T3Bl" + "bkFJ" + drawn(20)),  # Two rules find it.
        ("AWS_SECRET_ACCESS_KEY = '{}'", drawn(38) + "12"),
        ("api_key: str = '{}'", drawn(30) + "12"),
        ("export MY_TOKEN={}", drawn(30) + "12"),
        ("f(password='{}')", drawn(12) + "1"),
        ("x = 'postgres://me:{}@db.internal/a'", drawn(16)),
        ("x = ['Authorization', 'Bearer {}']", drawn(30) + "12"),
    ],
    ids=range(11),
)
def test_a_key_is_masked_and_counted_and_nothing_else_changes(line, key, tmp_path):
    text, skipped = read(tmp_path, f"import os\n{line.format(key)}\ny = 1\n")
    assert text == f"import os\n{line.format('REDACTED')}\ny = 1\n"
    assert (skipped.counts, skipped.firsts) == ({MASKED: 1}, {MASKED: f"{tmp_path}/a.py:2"})


@pytest.mark.parametrize(
    "form",
    [
        lambda lines: '"""' + "\n".join(lines) + '\n"""',
        lambda lines: repr("\n".join(lines)),
        lambda lines: repr(" ".join(lines)),
        lambda lines: "(" + " +\n  ".join(f'b"{line}\\n"' for line in lines) + ")",
        lambda lines: "1\n" + "".join(f"# {line}\n" for line in lines),
        lambda lines: '"""' + "\n".join([lines[0], "Proc-Type: 4,ENCRYPTED\n", *lines[1:]]) + '"""',
        lambda lines: '"""' + "\n".join(lines[:3]) + '"""',  # Cut short.
    ],
    ids=range(7),
)
def test_a_private_key_goes_whole_and_the_code_around_it_stays(form, tmp_path):
    parser = f'def body(text):\n    return text.removeprefix("{BEGIN}").strip()\n\n\n'
    parser += f'def head(text):\n    return text.removesuffix("{END}")\n'
    source = f"{parser}key = {form([BEGIN, *BODY, END])}\n{parser}"
    text, skipped = read(tmp_path, source)
    middle = text.removeprefix(parser).removesuffix(parser)
    assert not [line for line in ("PRIVATE", *BODY) if line[:6] in middle or line[-6:] in middle]
    assert (text.count("\n"), skipped.counts) == (source.count("\n"), {MASKED: 1})
    assert len(ast.parse(text).body) == 5


def test_ordinary_code_is_untouched():
    paths = sorted(Path(json.__file__).parents[1].glob("*.py"))
    assert len(paths) > 100
    for path in paths:
        assert read_source_file(path, Skipped()) in (None, path.read_text("utf-8-sig")), path


def test_every_reader_masks(tmp_path):
    code = f'def f():\n    """Log in with {TOKEN} now."""\n    return "{TOKEN}"\n'
    write(tmp_path, {"src/a.py": code, "a.jsonl": json.dumps({"code": code, "text": TOKEN})})
    write(tmp_path, {"a.cl": code})
    found = [list(read_sources(str(tmp_path / name), Skipped())) for name in ("a.cl", "a.jsonl")]
    for name in "src", "a.jsonl":
        settings = search_settings.DataSettings(data=str(tmp_path / name))
        found += [texts(tmp_path / name), search_data.load_data(settings)]
    for one in found:
        assert ("REDACTED" in repr(one), TOKEN[4:].lower() in repr(one).lower()) == (True, False)


def test_a_token_cache_from_before_keys_were_masked_is_made_again(tmp_path, monkeypatch):
    found = corpus(write(tmp_path / "src", {"a.py": f"x = '{TOKEN}'\n"}))
    tokenizer = Tokenizer.train(["x = 1"], 300)
    token_cache.tokenized(found, tokenizer, 2, tmp_path)
    (path,) = tmp_path.glob("corpora/*.tokens")
    with monkeypatch.context() as patch:
        patch.setattr("kcode.data.corpus.read_source_file", lambda path, _: path.read_text())
        state = token_cache._digest([token_cache._state(file) for file in found.files])
        token_cache._write(path, state, found, tokenizer, 2)
    for _ in "made", "reused":
        ids, _, skipped, *_ = vars(token_cache.tokenized(found, tokenizer, 2, tmp_path)).values()
        assert (tokenizer.decode(ids), skipped.counts) == ("x = 'REDACTED'\n", {MASKED: 1})
    assert list(tmp_path.glob("corpora/*.tokens")) == [path]
