import contextlib
import gzip
import io
import json
import os
import random
import sqlite3
import sys
import tarfile
import zipfile

import pytest

from kcode.data.source_folders import Skipped
from kcode.errors import InputError
from kcode.execution.opencl.lexer import lex
from kcode.execution.opencl.toolchain import Report
from kcode.tasks.kernel_synthesis import corpus as corpora
from kcode.tasks.kernel_synthesis import samples, sources
from kcode.tasks.kernel_synthesis.stores import Store
from kcode.tasks.kernel_synthesis.tokenizer import KernelTokenizer

FILES = {
    "lib/sizes.h": "#define STEP 4\n",
    "src/a.cl": '#include "../lib/sizes.h"\n// é\n'
    "__kernel void first(__global int* out) { out[STEP] = 1; }\n"
    "kernel void broken(global int* out) { out[0] = missing; }\n"
    "kernel void again(global int* other) { other[4] = 1; }\nkernel void empty() { }\n",
    "src/b.cl": "kernel void shimmed(global real* v, int N) { v[N] = BLOCK_SIZE; }",
    "src/host.c": 'char* s = "kernel void quoted(global int* p) {\\n" "*p = 2; }";',
}
KEPT = {
    "src/a.cl:first": "kernel void A(global int* a) {\n  a[4] = 1;\n}",
    "src/b.cl:shimmed": "kernel void A(global float* a, int b) {\n  a[b] = 16;\n}",
    "src/host.c:quoted": "kernel void A(global int* a) {\n  *a = 2;\n}",
}


@pytest.fixture
def corpus(toolchain, tmp_path):
    with corpora.open_corpus(tmp_path / "out", toolchain) as opened:
        yield opened


def write_tar(path, files):
    with tarfile.open(path, "w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return path


def stored_as(kind, folder, encode=str.encode):
    if kind == "tar":
        return write_tar(folder / "k.TAR.gz", FILES)
    if kind == "jsonl":
        rows = [json.dumps({"Path": name, "contents": text}) for name, text in FILES.items()]
        (folder / "k.jsonl").write_text("\n".join(rows))
        return folder / "k.jsonl"
    if kind == "zip":
        with zipfile.ZipFile(folder / "k.zip", "w") as archive:
            for name, text in FILES.items():
                archive.writestr(name, text)
        return folder / "k.zip"
    for name, text in FILES.items():
        (folder / "k" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "k" / name).write_bytes(encode(text))
    return folder / "k"


@pytest.mark.parametrize("kind", ["folder", "tar", "zip", "jsonl"])
def test_every_container_gives_the_same_kernels(corpus, clang, tmp_path, kind):
    kernels, tally = corpus.prepare([str(stored_as(kind, tmp_path))])
    assert {kernel.name: kernel.text for kernel in kernels} == KEPT
    assert tally.rejected.counts == {
        "it defines no kernel": 1,
        "use of undeclared identifier …": 1,
        "it repeats another, once both are renamed": 1,
        "it has under 3 lines": 1,
    }


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode("cp1252"),
    ],
)
def test_files_as_editors_save_them(corpus, clang, tmp_path, encode):
    kernels, _ = corpus.prepare([str(stored_as("folder", tmp_path, encode))])
    assert {kernel.name: kernel.text for kernel in kernels} == KEPT


def test_a_file_is_prepared_again_only_when_it_or_a_header_changes(
    corpus, clang, tmp_path, monkeypatch
):
    folder, prepared, real = stored_as("folder", tmp_path), [], corpora.preparing.preparing
    corpus.prepare([str(folder)])
    (folder / "lib/sizes.h").write_text("#define STEP 5\n")
    monkeypatch.setattr(
        corpora.preparing, "preparing", lambda t, s, c: prepared.append(s.path) or real(t, s, c)
    )
    assert "a[5]" in corpus.prepare([str(folder)])[0][0].text
    assert prepared == ["lib/sizes.h", "src/a.cl"]


def test_nothing_outside_the_corpus_is_read_or_written(corpus, clang, tmp_path):
    kernel = "kernel void k(global int* a) { a[0] = VALUE_; }"
    (tmp_path / "outside.h").write_text("#define VALUE_ 1\n")
    (folder := tmp_path / "k").mkdir()
    (folder / "link.h").symlink_to(tmp_path / "outside.h")
    for name in "../outside.h", "link.h", tmp_path / "outside.h":
        (folder / f"{len(str(name))}.cl").write_text(f'#include "{name}"\n{kernel}')
    write_tar(folder / "k.tgz", {"../escaped.cl": kernel, f"{tmp_path}/escaped.cl": kernel})
    with pytest.raises(InputError, match="No kernel in") as error:
        corpus.prepare([str(folder)])
    for reason in "3 … file not found", "2 names that lead outside", "links that lead outside":
        assert reason in str(error.value)
    assert not list(tmp_path.rglob("escaped.cl"))


def test_bad_archives_are_named(corpus, tmp_path, monkeypatch):
    path = stored_as("tar", tmp_path)
    monkeypatch.setattr(sources, "MOST_ARCHIVE_BYTES", 100)
    with pytest.raises(InputError, match="holds over 1 GB"):
        corpus.prepare([str(path)])
    path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(InputError, match="cannot be unpacked"):
        corpus.prepare([str(path)])


@pytest.mark.parametrize("cut", [1024, 1100])
def test_a_tar_that_ends_at_a_member_is_not_taken_for_whole(corpus, tmp_path, cut):
    whole = gzip.decompress(stored_as("tar", tmp_path).read_bytes())
    (path := tmp_path / "k.tar").write_bytes(whole[:cut])
    with pytest.raises(InputError, match="ends early"):
        corpus.prepare([str(path)])


@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_a_changed_byte_in_an_archive_never_changes_a_text(tmp_path, kind):
    def texts():
        return {source.text for source in sources.read_sources(str(path), Skipped())}

    whole = (path := stored_as(kind, tmp_path)).read_bytes()
    expected = texts()
    for place in range(0, len(whole), 3):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x88]) + whole[place + 1 :])
        with contextlib.suppress(InputError):
            assert texts() <= expected


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "a.c",
            'char* s = "kernel void k(global int* p) { *p = 2; }"; void f(cl_kernel kernel) {}',
        ),
        ("a.cpp", 'auto s = R"CL(\nkernel void k(global int* p) {\n\t*p = 2; // ")\n})CL";'),
        ("a.h", "kernel __attribute__((vec_type_hint(int))) void k(global int* p) { *p = 2; }"),
        ("a.c", 'char* s = "\\n__kernel\\n" "void k(global int* p) { *p = 2; }";'),
        ("a.h", "void __kernel k(global int* p) { *p = 2; }"),
        ("a.c", 'f("#error\\nkernel void j() {}", "kernel void k(global int* p) { *p = 2; }");'),
        ("a.cl", "/* */ #define TWO 2\nkernel void k(global int* p) { *p = TWO; }"),
    ],
)
def test_kernels_are_found_as_programs_hold_them(corpus, clang, tmp_path, name, text):
    (path := tmp_path / name).write_text(text)
    (kernel,), _ = corpus.prepare([str(path)])
    assert kernel.text == KEPT["src/host.c:quoted"]


def test_a_name_that_is_not_text_costs_its_file_alone(corpus, clang, tmp_path):
    folder = stored_as("folder", tmp_path)
    (folder / os.fsdecode(b"caf\xe9.cl")).write_text("kernel void k(int i) { i = 1; }")
    kernels, tally = corpus.prepare([str(folder)])
    assert (len(kernels), tally.skipped.counts) == (3, {"names that a compiler cannot take": 1})


def test_corpus_refuses_the_flags_of_a_split(synthesis):
    assert "drop --test-fraction" in synthesis("corpus", "--test-fraction=0.2", status=2)[0]


def test_a_prompt_loses_its_comments_and_may_have_no_macro():
    encode = KernelTokenizer.learned([]).encode_prompt
    assert encode("// Fill the [HOLE].\na /* [HOLE] b */ [HOLE] }") == encode("a [HOLE] }")
    with pytest.raises(InputError, match="has `#define N 4`"):
        encode("#define N 4\nkernel void A() { [HOLE] }")


def test_a_stored_sample_gains_the_spaces_that_are_asked_for_later(tmp_path):
    first, later = {"grewe": {"mem": 1}}, {"grewe": {"mem": 1}, "instcount": {"Ret": 1}}
    with Store(tmp_path / samples.FILE, samples.TABLES) as store:
        for features in first, later, first:
            sample = "text", [], [], Report({"A": features})
            samples.store_samples(store, "samples", [sample], step=0, model="m", prompt="p")
        assert [row[0] for row in store.rows("SELECT features FROM samples")] == [later]


def test_a_hook_that_cannot_be_called_is_refused(tmp_path, monkeypatch):
    from kcode.tasks.kernel_synthesis.observers import notifier

    (tmp_path / "broken_hook.py").write_text("def f(:")
    monkeypatch.syspath_prepend(tmp_path)
    for hook in "math:pi", "broken_hook:f":
        with pytest.raises(InputError, match="cannot be used"):
            notifier(hook)


def test_a_hook_is_found_in_the_working_directory(tmp_path, monkeypatch):
    from kcode.tasks.kernel_synthesis.observers import notifier

    (tmp_path / "nearby_hook.py").write_text("events = []")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", [path for path in sys.path if path not in ("", ".")])
    for module in "nearby_hook", "nearby_hook.py":
        notifier(f"{module}:events.append")({"event": "end"})
    assert sys.modules.pop("nearby_hook").events == [{"event": "end"}] * 2


def test_plain_c_gives_its_functions_for_pre_training(corpus, tmp_path):
    (path := tmp_path / "a.c").write_text(
        "#include <stdio.h>\nint t[] = {1};\nstatic int twice(int *n) { return 2 * *n; }\n"
    )
    (kernel,), _ = corpus.prepare([str(path)], takes_c=True)
    assert (kernel.text, kernel.grewe) == ("static int A(int* a) {\n  return 2 * *a;\n}", None)


def test_kernels_that_differ_only_in_literals_share_a_split():
    texts = [f"a[{n}] = b{' + b' * length};" for length in range(40) for n in range(3)]
    splits = corpora.split([corpora.Kernel("", t, 0, None) for t in texts], corpora.DataSettings())
    assert [len(kernels) for kernels in splits.values()] == [108, 6, 6]
    assert all(len({k.text.count("+") for k in part}) * 3 == len(part) for part in splits.values())


def test_a_store_refuses_what_it_cannot_read(tmp_path):
    with Store(path := tmp_path / "a.sqlite", {"t": "x"}) as store:
        store.rows("PRAGMA user_version = 2")
    with pytest.raises(InputError, match="has format 2"), Store(path, {}):
        pass
    sqlite3.connect(path := tmp_path / "b.sqlite").execute(
        "CREATE TABLE mine (x)"
    ).connection.close()
    with pytest.raises(InputError, match="is not kcode's"), Store(path, {}):
        pass
    path.write_text("not a database, but long enough to be looked at")
    with pytest.raises(InputError, match="is damaged"), Store(path, {}):
        pass


@pytest.mark.slow
def test_every_kept_kernel_survives_encoding_decoding_and_compiling(
    corpus, toolchain, clang, real_data, monkeypatch
):
    """Of the starter and a tenth of CLgen's files. benchmarks/corpus_round_trip.py takes all."""
    files = list(sources.read_sources(str(real_data / "opencl/clgen"), Skipped()))
    assert len(files) == 1500
    with monkeypatch.context() as patch:
        patch.setattr(corpora, "read_sources", lambda *_: random.Random(0).sample(files, 150))
        kernels, tally = corpus.prepare(["a sample"])
    assert tally.kept > 120
    starter, tally = corpus.prepare(["starter"])
    assert len(starter) > 300
    assert not tally.rejected.counts
    tokenizer = KernelTokenizer.learned(kernel.text for kernel in starter)
    texts = [tokenizer.decode(tokenizer.encode(lex(kernel.text))) for kernel in kernels + starter]
    for kernel, text, report in zip(
        kernels + starter, texts, toolchain.measure(texts), strict=True
    ):
        assert lex(text) == lex(kernel.text)
        assert report.features["grewe"] == kernel.grewe
