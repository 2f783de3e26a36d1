"""What `--model` stands for: a hub repository, a folder, a run, a preset or a scratch model.

Imports no JAX.
"""

import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from kcode.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from kcode.data.tokenizer import Tokenizer

# Small enough to learn something from the starter tasks in seconds. The vocabulary is filled in.
SCRATCH: dict[str, dict[str, Any]] = {
    "scratch-t5": {
        "model_type": "t5",
        "d_model": 128,
        "d_ff": 384,
        "d_kv": 32,
        "num_heads": 4,
        "num_layers": 2,
        "dropout_rate": 0.1,
        "decoder_start_token_id": 0,
    },
    "scratch-llama": {
        "model_type": "llama",
        "hidden_size": 128,
        "intermediate_size": 384,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "num_hidden_layers": 3,
        "attention_dropout": 0.1,
        "tie_word_embeddings": True,
    },
}

# A run or an index records how it read its model, and goes on so. One that has no record used 1.
# 2 adds: `add_bos_token` and `add_eos_token` beside a `tokenizer.json`, a BOS before every block,
# sentinels as stop ids, and the settings that sentence-transformers 6 saves.
READING = 2

_SMALL_FILES = ["*.json", "merges.txt", "chat_template.jinja"]
_POOLING = "*_Pooling/config.json"
_WEIGHTS = (["model.safetensors", "model-*.safetensors"], ["pytorch_model*.bin"])


@dataclasses.dataclass(frozen=True)
class Source:
    """A model's small files. The weights are fetched only by `with_weights`.

    A subclass reads another layout than Hugging Face's. Once it is imported, `locate` gives it
    every local folder that it `recognizes`.
    """

    opens_in_transformers: ClassVar[bool] = True

    name: str  # As the user gave it.
    folder: Path | None  # None for a model from scratch.
    commit: str | None = None  # Set for a hub repository.
    cache_dir: Path | None = None
    reading: int = READING

    @staticmethod
    def recognizes(folder: Path) -> bool:
        raise NotImplementedError

    def as_read_by(self, record: Mapping[str, Any] | None) -> Self:
        """For a stored run's `inputs` or index's `model`, or for None if there is none yet."""
        reading = str(READING if record is None else record.get("reading", 1))
        if reading not in map(str, range(1, READING + 1)):
            raise InputError(f"A newer kcode read {self.name} for this folder. Upgrade kcode.")
        return dataclasses.replace(self, reading=int(reading))

    def read_json(self, name: str) -> dict[str, Any]:
        """One of the folder's JSON objects, or an empty one if there is no such file."""
        if self.folder is None:
            return dict(SCRATCH[self.name]) if name == "config.json" else {}
        path = self.folder / name
        try:
            content = json.loads(path.read_bytes()) if path.exists() else {}
        except (OSError, ValueError) as error:
            raise InputError(f"{path} cannot be read ({error}). Copy the model again.") from None
        if not isinstance(content, dict):
            raise InputError(f"{path} is not a JSON object. Copy the model again.")
        return content

    def has_tokenizer(self) -> bool:
        files = ("tokenizer.json", "vocab.json")
        return self.folder is not None and any((self.folder / file).exists() for file in files)

    def read_tokenizer(self) -> "Tokenizer":
        from kcode.data.tokenizer import Tokenizer

        assert self.folder is not None
        return Tokenizer.load(self.folder, adds_ends=self.reading > 1)

    def read_weights(self) -> Mapping[str, "np.ndarray"]:
        from kcode.models.weight_files import read_weights

        return read_weights(self.with_weights())

    def with_weights(self) -> Path:
        """The folder, after downloading the weights in one format if they are on the hub."""
        assert self.folder is not None
        cached = (self.folder / "model.safetensors").exists()
        for patterns in _WEIGHTS if self.commit and not cached else ():
            download(self.name, self.commit, self.cache_dir, patterns)
            if any(next(self.folder.glob(pattern), None) for pattern in patterns):
                break
        return self.folder

    def fetch_pooling(self) -> None:
        """Downloads what sentence-transformers keeps in a subfolder, if the model is on the hub."""
        if self.commit and self.folder and not any(self.folder.glob(_POOLING)):
            download(self.name, self.commit, self.cache_dir, [_POOLING])


def locate(
    name: str, revision: str | None = None, cache_dir: Path | None = None, flag: str = "--model"
) -> Source:
    """Finds a model. A folder of that name comes before the hub."""
    from kcode.models.kerashub.preset import Preset

    name = name.removeprefix("hf://")
    scratch, path = name.replace("_", "-"), Path(os.path.expanduser(name))
    is_folder = bool(name) and os.path.isdir(path)
    if revision and (is_folder or scratch in SCRATCH):
        raise InputError(f"--revision={revision} applies to the hub, which {name} is not on.")
    if scratch in SCRATCH:
        return Source(scratch, None, None, cache_dir)
    if name.startswith("gs://"):
        raise InputError(f"{flag}={name} is in a bucket. Copy it to a local folder, and give that.")
    if is_folder:
        kind = next((kind for kind in Source.__subclasses__() if kind.recognizes(path)), Source)
        return kind(name, _model_folder(kind(name, path)), None, cache_dir)
    if name.endswith(".keras"):
        raise InputError(f"{flag} takes a folder. Make one with kcode.load_model(…).export_to(…).")
    if not revision and (preset := Preset.named(name, cache_dir)):
        return preset
    if os.path.exists(path) or name.startswith(("/", ".", "~")) or name.count("/") > 1:
        raise InputError(
            f"{flag}={name} is not a folder. Give the folder that holds config.json, or a hub name."
        )
    from huggingface_hub.utils import disable_progress_bars

    with disable_progress_bars():
        folder = download(name, revision, cache_dir, _SMALL_FILES, flag)
    return (Preset if Preset.recognizes(folder) else Source)(name, folder, folder.name, cache_dir)


def _model_folder(source: Source) -> Path:
    assert source.folder is not None
    config = source.read_json("config.json")
    if not config and source.read_json("adapter_config.json"):
        raise InputError(f"{source.name} holds an adapter alone. Give its run, or a merged model.")
    if "recipe" not in config:
        return source.folder
    if not (source.folder / "model" / "config.json").exists():
        raise InputError(
            f"The run in {source.name} has not finished, so it has no model yet. Run its training "
            "command again to finish it."
        )
    return source.folder / "model"


def download(
    name: str,
    revision: str | None,
    cache_dir: Path | None,
    patterns: list[str],
    flag: str = "--model",
) -> Path:
    """The cache's folder of a hub repository, with these of its files."""
    import huggingface_hub

    try:
        folder = huggingface_hub.snapshot_download(
            name,
            revision=revision,
            cache_dir=cache_dir and cache_dir / "hub",
            allow_patterns=patterns,
            ignore_patterns=None if "/" in "".join(patterns) else "*/*",
        )
    except Exception as error:  # The hub's client lets its HTTP library's own errors through.
        cause = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise InputError(
            f"{flag}={name} is not a folder, and did not download from the Hugging Face hub "
            f"({cause[:200]}). {_advice(error)}, or pass a local copy with {flag} FOLDER."
        ) from error
    return Path(folder)


def _advice(error: BaseException | None) -> str:
    """The hub's client wraps some refusals in an error about its cache."""
    from huggingface_hub import errors

    log_in = "log in with `hf auth login` or by setting HF_TOKEN"
    while error and not isinstance(error, errors.HfHubHTTPError):
        error = error.__cause__
    if isinstance(error, errors.GatedRepoError):
        return f"The model is gated: ask for access on its page on the hub, and {log_in}"
    if isinstance(error, errors.RepositoryNotFoundError):
        return f"Check the name. If the model is private or gated, {log_in}"
    if isinstance(error, errors.RevisionNotFoundError):
        return "Check --revision"
    if isinstance(error, errors.HfHubHTTPError) and error.response.status_code in (401, 403):
        return f"Access was refused: {log_in}, with a token that may read this model"
    return "Check the name and the connection"
