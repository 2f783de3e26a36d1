"""Checks that every kernel kept from a corpus survives encoding, decoding and compiling.

    python benchmarks/corpus_round_trip.py --data path/to/kernels

The tokenizer is learned from the starter kernels, so the corpus has words that it has not seen.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from kcode.execution.opencl.lexer import lex
from kcode.execution.opencl.toolchain import Toolchain
from kcode.tasks.kernel_synthesis.corpus import open_corpus
from kcode.tasks.kernel_synthesis.tokenizer import KernelTokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="A file, folder or archive of kernels.")
    data = parser.parse_args().data
    with Toolchain(os.cpu_count() or 1) as toolchain:
        with (
            tempfile.TemporaryDirectory() as folder,
            open_corpus(Path(folder), toolchain) as corpus,
        ):
            kernels, tally = corpus.prepare([data])
            tokenizer = KernelTokenizer.learned(one.text for one in corpus.prepare(["starter"])[0])
        texts = [tokenizer.decode(tokenizer.encode(lex(kernel.text))) for kernel in kernels]
        reports = toolchain.measure(texts)
    changed = [
        kernel.name
        for kernel, text, report in zip(kernels, texts, reports, strict=True)
        if lex(text) != lex(kernel.text) or report.error or report.features["grewe"] != kernel.grewe
    ]
    print(tally, f"{len(changed)} changed in their tokens or features.", *changed, sep="\n")
    sys.exit(bool(changed))


if __name__ == "__main__":
    main()
