"""A model that fills holes in kernels, with its tokenizer, and the folder that holds them."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from kcode.errors import InputError
from kcode.models.generator import Generator
from kcode.models.hole_bert import HoleBert
from kcode.models.hugging_face import fill_weights, save_generator
from kcode.models.llama import Llama
from kcode.models.sources import Source
from kcode.models.weight_files import read_weights
from kcode.tasks.kernel_synthesis.layouts import LAYOUTS, Layout
from kcode.tasks.kernel_synthesis.settings import ArchitectureSettings
from kcode.tasks.kernel_synthesis.stores import digest
from kcode.tasks.kernel_synthesis.tokenizer import META, KernelTokenizer

FORMAT_VERSION = 1
FILE = "synthesis.json"

_GENERATORS = {"causal": Llama, "bert": HoleBert}


@dataclasses.dataclass
class Synthesizer:
    generator: Generator
    tokenizer: KernelTokenizer
    layout: Layout
    fingerprint: str
    stop_ids = tuple(range(len(META)))  # Any meta token closes a hole.

    @classmethod
    def new(cls, words: Sequence[str], sizes: ArchitectureSettings, seed: int | None) -> Self:
        """With no seed, its weights are zero."""
        tokenizer = KernelTokenizer(words)
        layout = LAYOUTS[sizes.filler](tokenizer.vocab_size, sizes)
        generator = _GENERATORS[sizes.filler](layout.config(), seed)
        return cls(generator, tokenizer, layout, f"seed {seed}")

    @classmethod
    def load(cls, source: Source) -> Self:
        words, sizes = described(source)
        model, weights = cls.new(words, sizes, None), read_weights(source.with_weights())
        filled = fill_weights(model.generator, weights, source.name, kind="kernel_synthesis")
        return dataclasses.replace(model, fingerprint=digest([filled, words])[:16])

    def save(self, folder: Path) -> None:
        save_generator(self.generator, folder)
        sizes = {name: v for name, v in self.layout.sizes.flat().items() if name != "model"}
        content = {"format_version": FORMAT_VERSION, **sizes, "words": self.tokenizer.words}
        (folder / FILE).write_text(json.dumps(content) + "\n")


def described(source: Source) -> tuple[list[str], ArchitectureSettings]:
    """A saved model's words and sizes."""
    content = source.read_json(FILE)
    if "words" not in content:
        raise InputError(f"{source.name} has no {FILE}. Give a run of kernel_synthesis as --model.")
    if content.get("format_version") != FORMAT_VERSION:
        raise InputError(
            f"{source.name} has the format {content.get('format_version')}. Upgrade kcode."
        )
    return content["words"], ArchitectureSettings.from_flat(content)
