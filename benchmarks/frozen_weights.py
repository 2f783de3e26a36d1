"""What smaller frozen weights save in memory, and what they cost in perplexity.

    python benchmarks/frozen_weights.py [peak perplexity]

`peak` writes random weights in Qwen2.5-Coder-3B's shapes, and needs 13 GB of disk. The real
command then loads them, takes a LoRA step and exports. `perplexity` reads kcode's own metrics,
which are newer than the model.
"""

import argparse
import json
import math
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

import kcode
from kcode.data.tokenizer import Tokenizer
from kcode.models.hugging_face import build
from kcode.models.target import unallocated

CODE = Path(kcode.__file__).with_name("metrics")
QWEN_3B = {"model_type": "qwen2", "num_hidden_layers": 36, "vocab_size": 151936}
QWEN_3B |= {"hidden_size": 2048, "intermediate_size": 11008, "tie_word_embeddings": True}
QWEN_3B |= {"num_attention_heads": 16, "num_key_value_heads": 2, "eos_token_id": 2}


def command(*words: str) -> dict[str, Any]:
    line = [sys.executable, "-m", "kcode", "causal_lm", *words, f"--data={CODE}", "--json"]
    return json.loads(subprocess.run(line, stdout=subprocess.PIPE, check=True).stdout)


def write_random_model(folder: Path) -> None:
    """A file for each tensor, since a child's peak counts that of the process that started it."""
    model, random = unallocated(lambda: build(QWEN_3B, "", None)), np.random.default_rng(0)
    pool = random.normal(0, 0.02, 10_000_019).astype(ml_dtypes.bfloat16)
    files = {variable.name: f"model-{n}.safetensors" for n, variable in enumerate(model.variables)}
    for variable in model.variables:
        tensor = np.resize(np.roll(pool, random.integers(len(pool))), variable.shape)
        tensor = np.ones_like(tensor) if "norm" in variable.name else tensor
        save_file({variable.name: tensor}, folder / files[variable.name])
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    (folder / "config.json").write_text(json.dumps(QWEN_3B))
    Tokenizer.train([file.read_text() for file in CODE.glob("*.py")], 1024).save(folder)


def gigabytes(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.glob("*.safetensors")) / 1e9


def peak(scratch: Path, _: str) -> None:
    (base := scratch / "base").mkdir()
    write_random_model(base)
    flags = "--block-size=128 --batch-size=1 --max-steps=1 --max-validation-tokens=128"
    flags += " --lora-rank=16 --frozen-weights=bfloat16"
    results = command(f"--model={base}", f"--output-dir={scratch / 'run'}", *flags.split())
    assert math.isfinite(results["train_loss"])
    most = 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e9
    sizes = f"{gigabytes(base):.1f} GB read and {gigabytes(scratch / 'run/model'):.1f} GB exported"
    print(f"The process's peak is {most:.1f} GB, with {sizes}.", flush=True)


def perplexity(scratch: Path, model: str) -> None:
    for storage in "bfloat16", "int8", "nf4":
        flags = f"--model={model}", f"--frozen-weights={storage}", "--block-size=512"
        scores = command("evaluate", *flags, f"--output-dir={scratch / storage}")
        print(f"{storage}: {scores['perplexity']:.3f} on {scores['tokens']:,} tokens", flush=True)


def main() -> None:
    parser, parts = argparse.ArgumentParser(description=__doc__.splitlines()[0]), (peak, perplexity)
    parser.add_argument("parts", nargs="*", metavar="PART", help="peak, perplexity, or both")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M", help="for `perplexity`")
    flags = parser.parse_args()
    if unknown := set(flags.parts) - {part.__name__ for part in parts}:
        parser.error(f"{unknown.pop()} is neither peak nor perplexity")
    with tempfile.TemporaryDirectory() as scratch:
        for part in parts:
            if part.__name__ in flags.parts or not flags.parts:
                part(Path(scratch), flags.model)


if __name__ == "__main__":
    main()
