"""Counts what commands compile, in new processes."""

import os
import subprocess
import sys

import jax
import pytest
from jax._src.compilation_cache import compress_executable, decompress_executable

from kcode.training.devices import compile_cache
from tests import toys
from tests.processes import Forked

COUNTING = """
import sys
from kcode.cli import main
from tests import short_runs

short_runs.count_compilations()
assert main(sys.argv[1:]) == 0
print(short_runs.compiled())
"""


@pytest.mark.slow
@pytest.mark.optimised
def test_new_prompts_seeds_and_weights_compile_nothing_and_a_torn_entry_is_replaced(tmp_path):
    for seed in 0, 1:
        toys.toy_model("llama", seed=seed).save(tmp_path / str(seed))

    def generate(prompt, seed):
        flags = f"--model={seed}", f"--seed={seed}", "--temperature=1", "--max-new-tokens=8"
        words = "causal_lm", "generate", prompt, *flags, "--cache-dir=cache"
        process = Forked(COUNTING, *words, env={"JAX_COMPILATION_CACHE_DIR": ""}, cwd=tmp_path)
        output, messages = process.communicate()
        assert process.returncode == 0, messages
        return int(output.splitlines()[-1]), messages

    first, first_messages = generate("def add(", 0)
    second, second_messages = generate("import os, sys; print(os.getcwd())", 1)
    assert first > second == 0
    assert second_messages.count("\n") == first_messages.count("\n")

    (entry,) = tmp_path.glob("cache/compiled/jit__run-*")
    entry.write_bytes(entry.read_bytes()[:100])
    assert generate("def add(", 0)[0] == 1
    assert entry.stat().st_size > 100


@pytest.fixture
def kept_in(monkeypatch):
    """Where JAX keeps programs, given a `--cache-dir` and no variable of its own."""
    monkeypatch.setattr(compile_cache, "_CHOSEN", None)
    before = jax.config.jax_compilation_cache_dir
    yield lambda folder: compile_cache.keep_compiled(folder) or jax.config.jax_compilation_cache_dir
    jax.config.update("jax_compilation_cache_dir", before)
    compile_cache.compilation_cache.reset_cache()


def test_a_folder_that_cannot_be_written_is_named(kept_in, tmp_path, caplog):
    (tmp_path / "file").touch()
    assert kept_in(tmp_path / "file") is None
    assert f"cannot be kept in {tmp_path}/file/compiled (Not a directory)" in caplog.text


def test_no_program_is_taken_from_where_others_can_write(kept_in, tmp_path, monkeypatch, caplog):
    folder, umask = tmp_path / "compiled", os.umask(0)
    try:
        assert kept_in(tmp_path) == str(folder)
    finally:
        os.umask(umask)
    folder.chmod(0o770)
    assert kept_in(tmp_path) is None
    folder.chmod(0o755)
    assert kept_in(tmp_path) == str(folder)
    monkeypatch.setattr(os, "getuid", lambda: folder.stat().st_uid + 1)
    assert kept_in(tmp_path) is None
    assert caplog.text.count("other users can write there") == 2


def entry(folder, name, content, used=0):
    folder.mkdir(0o700, exist_ok=True)
    (path := folder / f"jit_{name}-{'0' * 64}-cache").write_bytes(content)
    os.utime(path, (used, used))
    return path


@pytest.mark.parametrize("kept", [0, 1, 100, -1])
def test_a_torn_entry_is_replaced(kept_in, tmp_path, kept):
    def compile_anew():
        kept_in(tmp_path)
        jax.jit(lambda x: x * 3).lower(1.0).compile()
        (path,) = tmp_path.glob("compiled/*-cache")
        return path

    whole = compile_anew().read_bytes()
    path = compile_anew()  # By now it has been found whole once.
    path.write_bytes(whole[:kept])
    assert decompress_executable(compile_anew().read_bytes())


def test_the_entries_used_longest_ago_go_until_the_rest_fit(kept_in, tmp_path, monkeypatch):
    from kcode.training.devices import cache_entries

    content, unpacked = compress_executable(b"a program"), []
    monkeypatch.setattr(cache_entries, "MAX_BYTES", 3 * len(content) - 1)
    monkeypatch.setattr(cache_entries, "decompress_executable", unpacked.append)
    paths = [entry(tmp_path / "compiled", name, content, used) for used, name in enumerate("abcd")]
    os.utime(paths[0], (9, 0))
    for _ in range(2):
        kept_in(tmp_path)
        assert [path.exists() for path in paths] == [True, False, False, True]
        assert len(unpacked) == 2


def test_nothing_but_entries_is_deleted_and_none_through_a_link(kept_in, tmp_path, monkeypatch):
    torn, folder = compress_executable(b"a program")[:-3], tmp_path / "compiled"
    outside = entry(tmp_path / "outside", "a", torn)
    others = [outside, entry(folder, "b", b"My notes."), entry(folder / "inner", "c", torn)]
    others += [entry(folder, "d", torn).rename(folder / "my-cache"), folder / outside.name]
    others[-1].symlink_to(outside)
    own = entry(folder, "e", torn)
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/compiled").symlink_to(outside.parent)
    kept_in(tmp_path / "linked")
    with monkeypatch.context() as patch:
        patch.setattr(compile_cache, "_CHOSEN", str(folder))
        kept_in(tmp_path)
    assert own.exists()
    kept_in(tmp_path)
    assert not own.exists()
    assert [(path.exists(), path.stat().st_mtime) for path in others] == [(True, 0)] * 5


def test_several_hosts_keep_nothing_in_a_folder_of_one(kept_in, tmp_path, monkeypatch):
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    assert kept_in(tmp_path) is None


@pytest.mark.slow
def test_importing_a_verb_starts_no_device():
    """Or hosts could not join, `--device` would come too late, and the cache too."""
    script = """
import importlib, jax, kcode.cli
for recipe in kcode.cli.catalog.recipes():
    for verb in importlib.import_module(f"kcode.tasks.{recipe}.commands").VERBS.values():
        importlib.import_module(verb.function.partition(":")[0])
jax.config.update("jax_num_cpu_devices", 3)  # Refused once they have started.
assert jax.device_count("cpu") == 3
"""
    subprocess.run([sys.executable, "-c", script], check=True)
