"""A KerasHub preset as a `--model`. Only its weights need KerasHub."""

import contextlib
import dataclasses
import importlib.util
import json
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from kcode.errors import InputError
from kcode.models.kerashub.configs import config_of
from kcode.models.sources import Source, download

if TYPE_CHECKING:
    import numpy as np

    from kcode.data.tokenizer import Tokenizer

# KerasHub's tokenizers have no chat template, and one way each to split words. So an export also
# keeps the tokenizer as it was.
OWN_TOKENIZER = "assets/kcode"
_ASSETS, _KAGGLE = "assets/tokenizer", "kaggle://"
_ENDS = "<|endoftext|>", "<|im_end|>", "<|eot_id|>", "<end_of_turn>"


@dataclasses.dataclass(frozen=True)
class Preset(Source):
    """A folder that `save_to_preset` wrote, or its copy on the hub or on Kaggle."""

    opens_in_transformers = False

    kaggle: str | None = None  # Its handle, if it is there.

    @staticmethod
    def recognizes(folder: Path) -> bool:
        return "registered_name" in Source(str(folder), folder).read_json("config.json")

    @classmethod
    def named(cls, name: str, cache_dir: Path | None) -> Self | None:
        """For a Kaggle handle, or one of KerasHub's own names such as `gemma2_2b_en`."""
        handle = name if name.startswith(_KAGGLE) else None
        if handle or (
            re.fullmatch(r"[\w.]+_[\w.]+", name) and importlib.util.find_spec("keras_hub")
        ):
            from kcode.models.kerashub.backbones import library

            listed = library().models.Backbone.presets
            handle = handle or listed.get(name, {}).get("kaggle_handle")
        if handle is None:
            return None
        return cls(name, _from_kaggle(handle, "config.json").parent, None, cache_dir, kaggle=handle)

    def read_json(self, name: str) -> dict[str, Any]:
        content = super().read_json(name)
        if name != "config.json":
            return content
        return config_of(str(content.get("class_name")), content.get("config") or {}, self.name)

    def has_tokenizer(self) -> bool:
        assert self.folder is not None
        if self.commit and not (self.folder / _ASSETS).exists():
            download(self.name, self.commit, self.cache_dir, ["assets/*"])
        return bool(self.kaggle) or (self.folder / "assets").exists()

    def read_tokenizer(self) -> "Tokenizer":
        from kcode.data.tokenizer import Tokenizer
        from kcode.models.kerashub import vocabularies

        assert self.folder is not None
        if not self.has_tokenizer():
            raise InputError(
                f"{self.name} is a backbone alone. Give its CausalLM, or to a recipe --tokenizer."
            )
        if (self.folder / OWN_TOKENIZER).exists():
            return Tokenizer.load(self.folder / OWN_TOKENIZER)
        if self.kaggle:
            _from_kaggle(self.kaggle, "tokenizer.json")
        saved = self.read_json("tokenizer.json")
        if (kind := str(saved.get("class_name"))) not in vocabularies.CLASSES:
            raise InputError(
                f"{self.name} has a {kind}, which kcode cannot read. Give --tokenizer."
            )
        pair = vocabularies.PIECES, vocabularies.MERGES
        files = [vocabularies.SENTENCEPIECE] if vocabularies.has_sentencepiece(kind) else pair
        for file in files if self.kaggle else ():
            _from_kaggle(str(self.kaggle), f"{_ASSETS}/{file}")
        try:
            return vocabularies.read_tokenizer(kind, saved["config"], self.folder / _ASSETS)
        except Exception as error:  # `tokenizers` raises nothing narrower.
            raise InputError(
                f"The tokenizer of {self.name} cannot be read: {error}. Save the preset again, or "
                "give --tokenizer."
            ) from error

    def unlisted_ends(self, tokenizer: "Tokenizer") -> list[int | None]:
        """Only kcode's exports list theirs. KerasHub's classes stop at these."""
        is_listed = self.read_json("generation_config.json")
        return [] if is_listed else [*map(tokenizer.vocabulary().get, _ENDS)]

    def with_weights(self) -> Path:
        assert self.folder is not None
        if self.commit:
            download(self.name, self.commit, self.cache_dir, ["model*.weights.h5"])
        return self.folder

    def read_weights(self) -> Mapping[str, "np.ndarray"]:
        from kcode.models.kerashub.backbones import library, on_host, weights_of

        config, backbones = self.read_json("config.json"), library().models.Backbone
        where = self.kaggle or str(self.with_weights().absolute())
        try:
            with on_host():
                backbone = backbones.from_preset(where, dtype=config["dtype"])
        except (OSError, ValueError, TypeError, KeyError) as error:
            cause = " ".join(str(error).split())[:300]
            raise InputError(f"KerasHub cannot load {self.name}: {cause}") from error
        return weights_of(backbone, config["model_type"])


def is_keras_hub(model: object) -> bool:
    return any(kind.__module__.startswith("keras_hub.") for kind in type(model).__mro__)


@contextlib.contextmanager
def saved(model: Any) -> Iterator[str]:
    """A `CausalLM` or a backbone as a preset, with any LoRA merged, while the block lasts."""
    backbone = getattr(model, "backbone", model)
    own = next(kind for kind in type(backbone).__mro__ if kind.__module__.startswith("keras_hub."))
    config_of(own.__name__, backbone.get_config(), "The model")
    with tempfile.TemporaryDirectory(prefix="kcode-") as temporary:
        folder = Path(temporary, type(model).__name__)
        backbone.save_to_preset(str(folder))
        # The saved configs of a Llama and of its tokenizer leave these out.
        if hasattr(backbone, "tie_word_embeddings"):
            _amend(folder / "config.json", tie_word_embeddings=backbone.tie_word_embeddings)
        if tokenizer := getattr(getattr(model, "preprocessor", None), "tokenizer", None):
            tokenizer.save_to_preset(str(folder))
            ends = {"bos_token": tokenizer.start_token, "eos_token": tokenizer.end_token}
            _amend(folder / "tokenizer.json", **ends)
        yield str(folder)


def _amend(file: Path, **arguments: Any) -> None:
    content = json.loads(file.read_bytes())
    file.write_text(json.dumps(content | {"config": content["config"] | arguments}))


def _from_kaggle(handle: str, file: str) -> Path:
    import kagglehub

    try:
        return Path(kagglehub.model_download(handle.removeprefix(_KAGGLE), file))
    except Exception as error:  # Its client lets its HTTP library's own errors through.
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"{handle} did not download from Kaggle ({cause}). Accept the model's terms there and "
            "set KAGGLE_USERNAME and KAGGLE_KEY, or give a folder that `save_to_preset` wrote."
        ) from error
