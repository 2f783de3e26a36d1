"""Checks what kcode does only on an accelerator, and then times it beside transformers with PEFT.

    python benchmarks/accelerator.py [checks sft decode grpo] [--size toy]

It needs no network: the weights are random, in the shapes of Qwen2.5-Coder-1.5B. The peers are
those of the `reference` extra. A failed check ends it with status 1, before anything is timed.
"""

import argparse
import contextlib
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The contestants share a GPU.

import accelerator_checks
import jax
import keras
import numpy as np
import safetensors.flax
import speed
from workloads import Entry, Work

from kcode.data.tokenizer import Tokenizer
from kcode.models import hugging_face
from kcode.training.devices.mesh import describe

PARTS = "checks", "sft", "decode", "grpo"
_RANK = 16


class Size(NamedTuple):
    layers: int
    width: int
    inner: int
    heads: int
    vocab: int
    block: int  # The tokens in a row of SFT. A prompt and an output each have an eighth of it.
    rows: int  # Of decoding, and of a GRPO step.

    @property
    def config(self) -> dict[str, Any]:
        return {
            "model_type": "qwen2",
            "num_hidden_layers": self.layers,
            "hidden_size": self.width,
            "intermediate_size": self.inner,
            "num_attention_heads": self.heads,
            "num_key_value_heads": 2,
            "vocab_size": self.vocab,
            "tie_word_embeddings": True,
            "eos_token_id": 0,
        }

    def flops(self, context: int, learns: bool) -> float:
        """Of a token's products, in a row of `context`. Only adapters have gradients."""
        kv = 2 * self.width // self.heads
        shapes = np.array([(self.width, n) for n in [self.width, kv] * 2 + [self.inner] * 3])
        frozen = self.layers * shapes.prod(axis=1).sum() + self.vocab * self.width
        attention, adapters = self.layers * self.width * context, self.layers * _RANK * shapes.sum()
        return 4 * frozen + 6 * (adapters + attention) if learns else 2 * (frozen + attention)


SIZES = {"1.5b": Size(28, 1536, 8960, 12, 151_936, 1024, 64), "toy": Size(1, 32, 64, 4, 512, 64, 8)}


def write_model(size: Size, folder: Path) -> None:
    with keras.StatelessScope(initialize_variables=False):
        variables = hugging_face.build(size.config, "", seed=None).variables
    weights = {
        v.name: ("norm" in v.name)
        + 0.02 * jax.random.normal(jax.random.key(i), v.shape, "bfloat16")
        for i, v in enumerate(variables)
    }
    safetensors.flax.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(size.config))
    Tokenizer.train([__doc__], 300).save(folder)


def works(size: Size, folder: str, precision: str) -> Iterator[tuple[str, Work]]:
    random, short = np.random.RandomState(0), size.block // 8
    job = {"folder": folder, "precision": precision, "rank": _RANK, "new_tokens": short}
    job["storage"] = precision  # As the recipes and the peers hold frozen weights.
    prompts = random.randint(1, size.vocab, (size.rows, short)).tolist()
    blocks = random.randint(1, size.vocab, (8, 4, size.block + 1)).tolist()

    def entries(peer: str, function: str, ways: tuple[bool, ...] = (False, True)) -> list[Entry]:
        peers = [
            Entry(peer + ", compiled" * way, "pytorch", function, {"compiled": way}) for way in ways
        ]
        return [Entry("kcode", "kcode", function), *peers]

    title = f"SFT with LoRA, 4 rows of {size.block}, tokens/s"
    flops = size.flops(size.block, True)
    yield "sft", Work(title, job | {"batches": blocks}, entries("PEFT", "train_causal"), flops)
    title = f"Greedy, {size.rows} rows of {short} + {short}, tokens/s"
    # For each sampled token, its share of its prompt counts too.
    forward, peers = size.flops(2 * short, False), entries("transformers", "greedy")
    yield "decode", Work(title, job | {"prompts": prompts}, peers, 2 * forward)
    job |= {"prompts": prompts[::8], "group_size": 8, "part_tokens": 4 * size.block}
    title = f"A GRPO step, {size.rows} rollouts of {short} + {short}, sampled tokens/s"
    flops = (1 + 1 / 8) * (forward + size.flops(2 * short, True))
    yield "grpo", Work(title, job, entries("PEFT", "grpo", (False,)), flops)


def race(work: Work, flags: argparse.Namespace) -> list[speed.Contestant]:
    """The contestants load and compile side by side, and take their counted rounds by turns."""
    entries = [e for e in work.entries if not any(word in e.name for word in flags.without)]
    entries += [Entry("peak", "kcode", "peak")] * bool(work.flops)
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(len(entries)) as threads:

        def warm(entry: Entry) -> speed.Contestant:
            contestant = stack.enter_context(speed.started(entry, work.job, flags))
            contestant.take_round()
            return contestant

        contestants = list(threads.map(warm, entries))
        for contestant in contestants * flags.rounds:
            contestant.take_round()
    return contestants


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--size", choices=SIZES, default="1.5b")
    parser.add_argument("--precision", choices=("float32", "bfloat16"), default="bfloat16")
    parser.add_argument("--rounds", type=int, default=3, help="after one that is not counted")
    parser.add_argument("--without", nargs="+", default=[], help="words of contestants' names")
    parser.set_defaults(folder=None, keep_compiled=False)
    flags = parser.parse_args()
    if unknown := set(flags.parts) - set(PARTS):
        parser.error(f"{unknown.pop()} is none of {', '.join(PARTS)}")
    size, parts = SIZES[flags.size], flags.parts or PARTS
    print(f"{describe()}, JAX {jax.__version__}\n", flush=True)
    if "checks" in parts:
        small = size._replace(layers=min(size.layers, 2), vocab=512)
        if not accelerator_checks.report(small.config, size.block // 4):
            sys.exit(1)
    with tempfile.TemporaryDirectory() as folder:
        write_model(size, Path(folder))
        print(*speed.HEADING, sep="\n")
        for name, work in works(size, folder, flags.precision):
            if name in parts:
                print(*speed.table_rows(work, race(work, flags)), sep="\n", flush=True)


if __name__ == "__main__":
    main()
