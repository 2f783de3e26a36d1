"""What the models that users hold share: `.keras` files, and export to a folder."""

import json
import os
from pathlib import Path
from typing import Any, Self

import keras

from kcode.errors import InputError
from kcode.models.sources import Source

FORMAT_VERSION = 1


class Storable(keras.Model):
    """A model with all that turns text into its ids.

    Keras files a weight under the attributes that lead to it, so those are part of the format.
    """

    def described(self) -> dict[str, Any]:
        """All but the weights, ready for JSON."""
        raise NotImplementedError

    @classmethod
    def rebuilt(cls, description: dict[str, Any]) -> Self:
        """With weights that are yet to be loaded."""
        raise NotImplementedError

    def write_files(self, folder: Path) -> None:
        """With several processes, all call it together."""
        raise NotImplementedError

    def export_to(self, folder: str | os.PathLike[str]) -> None:
        """Writes a folder that `load_model` and `--model` take, as a run's `model/` is."""
        path = Path(folder).expanduser()
        if "recipe" in Source(str(path), path).read_json("config.json"):
            raise InputError(f"{folder} holds a run, whose config.json would be lost; use another.")
        path.mkdir(parents=True, exist_ok=True)
        self.write_files(path)

    def get_config(self) -> dict[str, Any]:
        # One string, as Keras would take a vocabulary that has `class_name` in it for a layer.
        return {"format_version": FORMAT_VERSION, "description": json.dumps(self.described())}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        if config["format_version"] != FORMAT_VERSION:
            raise InputError(f"The model has the format {config['format_version']}. Upgrade kcode.")
        return cls.rebuilt(json.loads(config["description"]))
