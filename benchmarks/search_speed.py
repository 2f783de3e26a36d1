"""Code search's speed: embedding, indexing again, a query, and ranking a million vectors.

    python benchmarks/search_speed.py embed --data path/to/cosqa
    python benchmarks/search_speed.py index
    python benchmarks/search_speed.py query
    python benchmarks/search_speed.py rank

Run it on an idle machine.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
import timeit
from pathlib import Path
from typing import Any
from unittest import mock

import kcode  # First, to pick the Keras backend.

# isort: split
import numpy as np
from racing import race

from kcode.tasks.code_search import index_files, loading
from kcode.tasks.code_search.changes import Changes
from kcode.tasks.code_search.data import load_data
from kcode.tasks.code_search.ranker import BM25_WEIGHT, Ranker
from kcode.tasks.code_search.search import Search
from kcode.tasks.code_search.settings import DataSettings, EmbedderSettings
from kcode.training.devices.mesh import using_devices
from kcode.training.settings import DeviceSettings

# Prints the median seconds of a process's further queries, by the clock and of CPU.
FURTHER = """
import statistics, sys, time, kcode
def seconds(text):
    wall, cpu = time.perf_counter(), time.process_time()
    kcode.search(text, index=sys.argv[1])
    return time.perf_counter() - wall, time.process_time() - cpu
print(*map(statistics.median, zip(*[seconds(text) for text in sys.argv[2:]][1:])))
"""
QUERIES = "read a file line by line", "parse a date", "remove a directory tree", "quote a URL"


def embed(flags: argparse.Namespace) -> None:
    """Both sides tokenise, cut at the model's length, and compute in float32."""
    from sentence_transformers import SentenceTransformer

    functions = load_data(DataSettings(flags.data)).benchmark(None)[1].codes[: flags.functions]
    peer, found = SentenceTransformer(flags.model, device="cpu"), {}
    with using_devices(DeviceSettings(device="cpu")):
        model = loading.load_embedder(
            loading.find_model(flags.model, None, None), EmbedderSettings()
        )

        def ours() -> int:
            found["ours"] = model.vectors(model.codes(functions), is_code=True)
            return len(functions)

        def theirs() -> int:
            found["theirs"] = peer.encode([function.code for function in functions])
            return len(functions)

        contestants = {"kcode": ours, "the peer": theirs}
        print(*race("Functions per second", contestants, flags.rounds), sep="\n")
    np.testing.assert_allclose(found["ours"], found["theirs"], atol=1e-4)


def run_index(root: Path, folder: Path, model: str) -> tuple[float, dict]:
    command = [sys.executable, "-m", "kcode", "code_search", "index", root, f"--index={folder}"]
    start = time.perf_counter()
    result = json.loads(subprocess.check_output([*command, f"--model={model}", "--json"]))
    return time.perf_counter() - start, result


def library(flags: argparse.Namespace, scratch: str) -> Path:
    """A copy of the standard library, less installed packages and what `--without` names."""
    ignored = shutil.ignore_patterns("site-packages", "__pycache__", *flags.without)
    return Path(shutil.copytree(sysconfig.get_path("stdlib"), f"{scratch}/lib", ignore=ignored))


def add_a_function(root: Path) -> None:
    with (root / "argparse.py").open("a") as file:
        file.write("\n\ndef one_more():\n    return 1\n")


def index(flags: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        root = library(flags, scratch)
        first, result = run_index(root, Path(scratch, "index"), flags.model)
        add_a_function(root)
        second, again = run_index(root, Path(scratch, "index"), flags.model)
    print(f"{result['functions']:,} functions in {result['files']:,} files: {first:.0f} s")
    print(f"Again, embedding {again['embedded']}: {second:.1f} s, or {second / first:.1%}")


def query(flags: argparse.Namespace) -> None:
    """Whole commands, on the standard library. Its vectors are random, which changes no time."""

    def random_vectors(model: Any, windows: list[Any], _: object) -> list[np.ndarray]:
        return [random.standard_normal((len(one), model.width), np.float32) for one in windows]

    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        root, folder = library(flags, scratch), f"{scratch}/index"
        with mock.patch("kcode.tasks.code_search.unfinished.vectors_by_function", random_vectors):
            made = kcode.run("code_search index", path=root, index=folder, model=flags.model)
        print(made["functions"], "functions")
        time_queries(folder, "Unchanged", flags.rounds)
        add_a_function(root)
        time_queries(folder, "After an edit", flags.rounds)


def time_queries(folder: str, title: str, rounds: int) -> None:
    command = [sys.executable, "-m", "kcode", "code_search", "query", f"--index={folder}"]

    def seconds() -> tuple[float, float]:
        start = os.times()
        subprocess.check_output([*command, QUERIES[0]])
        end = os.times()
        return end.elapsed - start.elapsed, sum(end[2:4]) - sum(start[2:4])

    wall, cpu = np.median([seconds() for _ in range(rounds)], axis=0)
    further = subprocess.check_output([sys.executable, "-c", FURTHER, folder, *QUERIES])
    print(f"{title}: `query` takes {wall:.2f} s ({cpu:.2f} of CPU),", end=" ")
    print("and a further one {:.3f} s ({:.3f}).".format(*map(float, further.split())), flush=True)


def rank(flags: argparse.Namespace) -> None:
    """Random unit vectors, in an index that is the encoder's in every other way."""
    with tempfile.TemporaryDirectory() as scratch:
        (source := Path(scratch, "a.py")).write_text("def f():\n    return 1\n")
        run_index(source, folder := Path(scratch, "index"), flags.model)
        width = np.load(next(folder.glob("*/vectors.npy"))).shape[1]
        vectors = np.random.default_rng(0).standard_normal((10**6, 1, width), np.float32)
        vectors /= np.linalg.norm(vectors, axis=-1, keepdims=True)
        entries = [
            index_files.Entry(0, n, f"f{n}", f"def f{n}(): 1", "read file", "")
            for n in range(10**6)
        ]
        header, files = index_files.read_header(folder), [index_files.File("a.py", "python", "")]
        no_hubs = mock.patch.object(index_files, "own_hubness", return_value=np.zeros(10**6, "f"))
        with no_hubs, index_files.new_version(folder) as version:
            index_files.publish(version, header, files, entries, list(vectors))

        opened, ranker = index_files.Index.open(folder), Ranker("hybrid", BM25_WEIGHT)
        bare, query = vectors[:, 0], vectors[7, 0]

        def search() -> list[Any]:
            return Search(opened, Changes([], [], [], []), ranker).hits(QUERIES[0], query, 10)

        assert search()[0].name == "f7"
        contestants = search, lambda: bare @ query
        timers = [timeit.Timer(one, timer=time.process_time) for one in contestants]
        rounds = [[timer.timeit(1) for timer in timers] for _ in range(20)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        print(f"Ranking: {1e3 * ours:.0f} ms of CPU, or {ours / theirs:.2f} times a bare product")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parts = {"embed": embed, "index": index, "query": query, "rank": rank}
    parser.add_argument("part", choices=parts)
    parser.add_argument("--model", default=loading.DEFAULT_ENCODER)
    parser.add_argument("--data", default="starter")
    parser.add_argument("--functions", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--without", nargs="*", default=[], help="folders to leave out")
    flags = parser.parse_args()
    parts[flags.part](flags)


if __name__ == "__main__":
    main()
