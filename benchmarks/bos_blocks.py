"""What a BOS before each block does to a model's perplexity.

    python benchmarks/bos_blocks.py distilbert/distilgpt2 HuggingFaceTB/SmolLM2-135M

The text is two modules of the standard library. Each model is scored with no BOS, with one before
each document, and with one before each block too, whether or not its tokenizer asks for one.
"""

import argparse
import json
import sysconfig
import tempfile
from pathlib import Path

from kcode.data.blocks import Stream
from kcode.data.corpus import find_corpus
from kcode.data.corpus_settings import CorpusSettings
from kcode.data.token_cache import tokenized
from kcode.models.language_model import load_model
from kcode.models.settings import ModelSettings
from kcode.models.sources import locate
from kcode.tasks.causal_lm.perplexity import perplexity

MODULES = ("bisect.py", "colorsys.py")


def measure(name: str, block_size: int, folder: Path) -> None:
    model = load_model(locate(name), ModelSettings())
    library, data = Path(sysconfig.get_path("stdlib")), folder / "modules.jsonl"
    data.write_text(
        "".join(json.dumps({"code": (library / m).read_text()}) + "\n" for m in MODULES)
    )
    corpus = find_corpus(str(data), CorpusSettings(), "--data")
    bos = (model.generator.config["bos_token_id"],)
    cases = {"no BOS": ((), ()), "each document": (bos, ()), "each block": (bos, bos)}
    for label, (model.tokenizer.prefix_ids, prefix) in cases.items():
        stream = Stream(tokenized(corpus, model.tokenizer, model.stop_ids[0], folder))
        scores = perplexity(model, stream, block_size, 1, prefix)()
        print(
            f"{name}, {label}: perplexity {scores['perplexity']:.3f}, "
            f"{scores['bits_per_byte']:.4f} bits per byte, {stream.predicted(prefix)} tokens",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--block-size", type=int, default=256)
    arguments = parser.parse_args()
    for name in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            measure(name, arguments.block_size, Path(folder))


if __name__ == "__main__":
    main()
