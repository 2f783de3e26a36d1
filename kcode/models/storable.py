"""What the models that users hold share: `.keras` files, and export to a folder."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np

from kcode.errors import InputError

FORMAT_VERSION = 1
NAMES = "names"  # Among the stored weights, a digest of all their names.


class Storable(keras.Model):
    """A model that is saved together with its tokenizer or vocabularies.

    Keras files a weight under the attributes and classes that lead to it, so their names are part
    of the format. A test pins them.
    """

    def described(self) -> dict[str, Any]:
        """The model's description, which is all but its weights, as JSON values."""
        raise NotImplementedError

    @classmethod
    def rebuilt(cls, description: dict[str, Any]) -> Self:
        """Builds a model from its description, with weights that are yet to be loaded."""
        raise NotImplementedError

    def write_files(self, folder: Path) -> None:
        """Writes the exported folder. With several processes, all call it together."""
        raise NotImplementedError

    def export_to(self, folder: str | os.PathLike[str]) -> None:
        """Fills a new or empty folder, which `load_model` and `--model` then take."""
        path = unused_folder(folder)
        path.mkdir(parents=True, exist_ok=True)
        self.write_files(path)

    def save_own_variables(self, store: Any) -> None:
        store[NAMES] = self._names_digest()

    def load_own_variables(self, store: Any) -> None:
        """Keras would pass over the weights that have no place here, such as adapters."""
        if not np.array_equal(store[NAMES], self._names_digest()):
            raise InputError(
                "The file is of a model with other weights, such as adapters. Save the whole model "
                "as .keras, and open that with kcode.load_model."
            )

    def _names_digest(self) -> np.ndarray:
        names = " ".join(sorted(variable.name for variable in self.weights))
        return np.frombuffer(hashlib.sha256(names.encode()).digest(), np.uint8)

    def get_config(self) -> dict[str, Any]:
        # One string, as Keras would take a vocabulary that has `class_name` in it for a layer.
        return {"format_version": FORMAT_VERSION, "description": json.dumps(self.described())}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        if config["format_version"] != FORMAT_VERSION:
            raise InputError(f"The model has the format {config['format_version']}. Upgrade kcode.")
        return cls.rebuilt(json.loads(config["description"]))


def unused_folder(folder: str | os.PathLike[str]) -> Path:
    path = Path(folder).expanduser()
    if "://" in str(folder) or (path.exists() and (path.is_file() or any(path.iterdir()))):
        raise InputError(f"Cannot export to {folder}; give a new or empty local folder.")
    return path
