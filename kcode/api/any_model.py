"""Opens whichever kind of model a name stands for, as a Keras model."""

import importlib
import json
import zipfile
from pathlib import Path

import keras

from kcode.data.archives import check_zip
from kcode.decoding.text_model import TextModel
from kcode.errors import InputError
from kcode.models.language_model import load_model
from kcode.models.settings import ModelSettings
from kcode.models.sources import locate
from kcode.tasks.code_search import loading
from kcode.tasks.code_search.settings import EmbedderSettings
from kcode.tasks.kernel_synthesis import synthesizer
from kcode.training.devices.mesh import require_jax

# The module that registers each class of a `.keras` file. One of them is slow to import.
_REGISTERED = {
    "kcode>TextModel": "kcode.decoding.text_model",
    "kcode>JointEmbedder": "kcode.models.deepcs",
    "kcode>TextEncoder": "kcode.models.text_encoder",
    "kcode>KernelModel": "kcode.tasks.kernel_synthesis.synthesizer",
}


def load_any_model(
    name: str, revision: str | None, precision: str | None, cache_dir: Path | None
) -> keras.Model:
    require_jax()
    if name.endswith(".keras"):
        _refuse(name, revision=revision, precision=precision)
        return _from_file(Path(name).expanduser())
    source = locate(name, revision, cache_dir)
    if source.read_json(synthesizer.FILE):
        _refuse(name, precision=precision)
        return synthesizer.KernelModel(synthesizer.Synthesizer.load(source))
    kind = source.read_json("config.json").get("model_type")
    if kind in loading.MODEL_TYPES:
        _refuse(name, precision=precision)
        source = loading.find_model(name, revision, cache_dir)
        return loading.load_embedder(source, EmbedderSettings())
    return TextModel(load_model(source, ModelSettings(precision=precision or "float32")))


def _refuse(name: str, **idle: str | None) -> None:
    for key in filter(idle.get, idle):
        raise InputError(f"{key} does nothing for {name}; drop it.")


def _from_file(path: Path) -> keras.Model:
    try:
        with zipfile.ZipFile(path) as archive:
            check_zip(archive, path)
            module = _REGISTERED[json.loads(archive.read("config.json"))["registered_name"]]
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except InputError:
        raise
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError):
        raise InputError(f"{path} is not a whole model that this kcode can have saved.") from None
    importlib.import_module(module)
    try:
        return keras.saving.load_model(path)
    except (zipfile.BadZipFile, OSError, TypeError, ValueError) as error:
        cause = error.__context__ if isinstance(error.__context__, InputError) else error
        raise InputError(f"{path} does not load: {str(cause)[:300]}") from error
