"""The compile check beside libclang with all of `opencl-c.h`: its speed, and their verdicts.

    python benchmarks/opencl_check.py --data path/to/kernels --samples RUN/samples.sqlite

Both parse in this process, each kernel by turns. The full header is that of the `clang` on PATH.
"""

import argparse
import contextlib
import os
import random
import sqlite3
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from kcode.data.source_folders import Skipped
from kcode.execution.opencl import tree
from kcode.execution.opencl.splitting import definitions
from kcode.execution.opencl.toolchain import Toolchain
from kcode.execution.opencl.worker import Compilers
from kcode.tasks.kernel_synthesis.preparing import expanding, programs
from kcode.tasks.kernel_synthesis.sources import read_sources

# The original's flags. Clang would otherwise add declarations of its own.
FULL = "-x cl -cl-std=CL2.0 -target nvptx64-nvidia-nvcl -w -cl-no-stdinc -include opencl-c.h"


def real_kernels(name: str) -> list[str]:
    """As the corpus first compiles them, so about half fail."""
    with Toolchain(workers=2) as toolchain:
        sources = [one for source in read_sources(name, Skipped()) for one in programs(source)]
        replies = toolchain.run([expanding(toolchain, source) for source in sources])
    found = (one.tokens for reply in replies for one in definitions(reply.get("text", "")))
    return [" ".join(tokens) for tokens in found if len(tokens) <= 20_000]


def timed(text: str, flags: list[str]) -> tuple[str, float]:
    start = time.perf_counter()
    try:
        tree.parse("/corpus/kernel.cl", text, flags)
    except tree.Rejected as error:
        return str(error), time.perf_counter() - start
    return "", time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", default="starter")
    parser.add_argument("--samples", type=Path)
    parser.add_argument("--count", type=int, default=1000, help="of each kind, drawn at random")
    flags = parser.parse_args()
    os.environ["LIBCLANG_NOTHREADS"] = "1"
    kinds = {"real": real_kernels(flags.data)}
    if flags.samples:
        with contextlib.closing(sqlite3.connect(flags.samples)) as database:
            kinds["sampled"] = [text for (text,) in database.execute("SELECT text FROM samples")]
    headers = subprocess.check_output(["clang", "-print-resource-dir"], text=True).strip()
    full = [*FULL.split(), "-I", f"{headers}/include"]
    with tempfile.TemporaryDirectory() as folder:
        own = Compilers(Path(folder)).flags({})
        for kind, texts in kinds.items():
            texts = random.Random(0).sample(sorted(set(texts)), min(flags.count, len(set(texts))))
            pairs = [(timed(text, own), timed(text, full)) for text in texts]
            differing = [(a, b) for (a, _), (b, _) in pairs if bool(a) != bool(b)]
            ours, theirs = (statistics.fmean(pair[side][1] for pair in pairs) for side in (0, 1))
            print(
                f"{len(texts):,} {kind} kernels, of which {sum(not a[0] for a, _ in pairs):,} "
                f"compile: {1 - len(differing) / len(texts):.2%} have the same verdict. "
                f"{1e3 * ours:.2f} ms against {1e3 * theirs:.0f} ms, or {theirs / ours:.1f} times."
            )
            for a, b in differing:
                print(f"  kcode: {a or 'compiles'}; the full header: {b or 'compiles'}")


if __name__ == "__main__":
    main()
