"""Whether `llama-server` writes kcode's greedy tokens from `kcode export --format=gguf`.

    python benchmarks/gguf_parity.py --model=RUN      # It needs llama.cpp, such as conda-forge's.

The prompts are cut from kcode's own source. The server gets text, and so tokenises it itself: a
prefix at `/completion` and, if the model has sentinels, a prefix and a suffix at `/infill`. This
fails unless every file's ids are the same and, in float32, every output.
"""

import argparse
import os
import random
import secrets
import sys
import tempfile
from pathlib import Path
from typing import Any

import requests
from llama_server import FLOAT32, serving

import kcode
from kcode.data.infilling import UNNAMED, Infiller
from kcode.decoding.engine import Engine, Request
from kcode.decoding.settings import DecodingSettings
from kcode.models.gguf.roles import headings
from kcode.models.language_model import LanguageModel, load_model
from kcode.models.settings import ModelSettings
from kcode.models.sources import locate

# `/infill` names the files only in what a batch leaves of the context.
SMALL_BATCH = "--batch-size", "512"
Case = tuple[str, dict[str, str], list[int]]  # The server's path, what it is sent, and kcode's ids.


def cases(model: LanguageModel, texts: list[str], count: int) -> list[Case]:
    """Each hole is one line, with eight before it and three after."""
    dice, made, encode = random.Random(0), list[Case](), model.tokenizer.encode
    for text in dice.sample([text for text in texts if text.count("\n") > 50], count):
        lines = text.splitlines(keepends=True)
        hole = dice.randrange(20, len(lines) - 4)
        prefix = "".join(lines[hole - 8 : hole])
        suffix = "\n" + "".join(lines[hole + 1 : hole + 4])
        made.append(("completion", {"prompt": prefix}, model.encode_prompt(prefix)))
        if model.sentinels:
            infiller = Infiller(model.tokenizer)
            head, _ = infiller.head(UNNAMED if headings(model.tokenizer) else "", (), False)
            ids = [*model.tokenizer.prefix_ids, *head]
            ids += infiller.body(encode(prefix), encode(suffix), suffix_first=False)
            made.append(("infill", {"input_prefix": prefix, "input_suffix": suffix}, ids))
    return made


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--server", default="llama-server", help="Its program.")
    parser.add_argument("--prompts", type=int, default=16)
    parser.add_argument("--max-new-tokens", type=int, default=24)
    parser.add_argument("--weights", nargs="+", default=["float32", "int8"])
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    flags = parser.parse_args()
    model = load_model(locate(flags.model), ModelSettings())
    files = sorted(Path(kcode.__file__).parent.rglob("*.py"))
    # llama.cpp takes a special token's spelling in a prompt for the token.
    spellings = ["▁", *model.tokenizer.special_tokens()]
    texts = [file.read_text("utf-8") for file in random.Random(0).sample(files, 100)]
    chosen = cases(model, [t for t in texts if not any(s in t for s in spellings)], flags.prompts)
    engine = Engine(model, DecodingSettings(max_new_tokens=flags.max_new_tokens))
    ours = [output.ids for (output,) in engine.generate([Request(ids) for *_, ids in chosen])]
    key, is_faithful = secrets.token_hex(16), True
    greedy = {"temperature": 0, "n_predict": flags.max_new_tokens, "return_tokens": True}

    def tokens(url: str, path: str, **body: Any) -> list[int]:
        headers, address = {"Authorization": f"Bearer {key}"}, url.removesuffix("v1") + path
        reply = requests.post(address, json=body, headers=headers, timeout=600)
        reply.raise_for_status()
        return reply.json()["tokens"]

    for storage in flags.weights:
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, "model.gguf")
            kcode.run(
                "export", model=flags.model, format="gguf", frozen_weights=storage, output=file
            )
            print(f"{storage}, {file.stat().st_size / 1e6:.0f} MB:")
            options = *SMALL_BATCH, *(FLOAT32 if storage == "float32" else ())
            with serving(flags.server, file, key, flags.threads, *options) as url:
                split = [tokens(url, "tokenize", content=t, parse_special=False) for t in texts]
                theirs = [tokens(url, path, **body, **greedy) for path, body, _ in chosen]
        same = sum(a == b for a, b in zip(split, model.tokenizer.encode_batch(texts), strict=True))
        print(f"  {same} of {len(texts)} files have the same ids, of {sum(map(len, split)):,}.")
        is_faithful &= same == len(texts) and (storage != "float32" or theirs == ours)
        for path in dict.fromkeys(path for path, *_ in chosen):
            pairs = [
                (a, b) for case, a, b in zip(chosen, ours, theirs, strict=True) if case[0] == path
            ]
            same, length = sum(a == b for a, b in pairs), sum(len(a) for a, _ in pairs)
            print(f"  /{path}: {same} of {len(pairs)} outputs are the same, of {length} tokens.")
    sys.exit(not is_faithful)


if __name__ == "__main__":
    main()
