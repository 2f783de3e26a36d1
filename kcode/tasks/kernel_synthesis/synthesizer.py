"""A model that fills holes in kernels, with its tokenizer, and the folder that holds them."""

import dataclasses
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import keras

from kcode.errors import InputError
from kcode.models.generator import Generator
from kcode.models.hole_bert import HoleBert
from kcode.models.hugging_face import fill_weights, save_generator
from kcode.models.llama import Llama
from kcode.models.sources import Source
from kcode.models.storable import Storable
from kcode.models.weight_files import read_weights
from kcode.tasks.kernel_synthesis.corpus import skeleton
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
    learned: set[str] = dataclasses.field(default_factory=set)  # `_mark`s of its own fills.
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
        model.learned.update(source.read_json(FILE).get("learned", ()))
        return dataclasses.replace(model, fingerprint=digest([filled, words])[:16])

    def learn(self, texts: Iterable[str]) -> None:
        """Notes that it is trained on these fills, so that none of them counts as novel again."""
        self.learned.update(map(_mark, texts))

    def has_learned(self, text: str) -> bool:
        return _mark(text) in self.learned

    def description(self) -> dict[str, Any]:
        sizes = {name: v for name, v in self.layout.sizes.flat().items() if name != "model"}
        learned = {"learned": sorted(self.learned)} if self.learned else {}
        return {"format_version": FORMAT_VERSION, **sizes, "words": self.tokenizer.words, **learned}

    def save(self, folder: Path) -> None:
        save_generator(self.generator, folder)
        (folder / FILE).write_text(json.dumps(self.description()) + "\n")


@keras.saving.register_keras_serializable("kcode")
class KernelModel(Storable):
    """A synthesizer as its user holds it."""

    def __init__(self, model: Synthesizer) -> None:
        super().__init__(name="kernel_model")
        self.network, self._model = model.generator, model
        self.built = True

    def described(self) -> dict[str, Any]:
        return self._model.description()

    @classmethod
    def rebuilt(cls, description: dict[str, Any]) -> Self:
        sizes = ArchitectureSettings.from_flat(description)
        model = Synthesizer.new(description["words"], sizes, seed=None)
        model.learned.update(description.get("learned", ()))
        return cls(model)

    def write_files(self, folder: Path) -> None:
        self._model.save(folder)


def _mark(text: str) -> str:
    return digest(skeleton(text))[:12]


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
