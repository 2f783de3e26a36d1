"""Where a setting that was not given comes from: a used run folder, or else a preset."""

import logging
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from kcode.config.flags import REPEATED_RUN
from kcode.config.settings import Settings
from kcode.errors import InputError
from kcode.models.settings import ModelSettings
from kcode.models.sources import Source, locate
from kcode.runs.folder import checked_config, read_config

logger = logging.getLogger(__name__)

Flat = Mapping[str, Any]


def stored_settings(recipe: str, given: Flat, afresh: bool = False) -> dict[str, Any]:
    """Those of the run that `--config` repeats or, unless it starts `afresh`, of `--output-dir`."""
    if repeated := given.get(REPEATED_RUN):
        return checked_config(repeated, repeated["file"], "Give another --config.")["settings"]
    config = None if afresh else read_config(output_dir(recipe, given))
    return config["settings"] if config and config["recipe"] == recipe else {}


def training_values(
    recipe: str,
    kind: type[Settings],
    given: Flat,
    presets: Mapping[str, Flat],
    default: str,
    afresh: bool = False,
) -> dict[str, Any]:
    """The flags that were given, over the `stored_settings`, over a preset's."""
    folder, stored = output_dir(recipe, given), stored_settings(recipe, given, afresh)
    preset = given.get("preset") or stored.get("preset") or default
    if preset not in presets:
        raise InputError(f"{recipe} has no --preset={preset}; use {' or '.join(presets)}.")
    values, note = dict(presets[preset]), ""
    if unknown := values.keys() - {field.name for _, field in kind.leaves()}:
        raise ValueError(f"The preset {preset} names {sorted(unknown)}, which are not settings.")
    if stored.get("preset") == preset:
        sticky = {field.name for _, field in kind.leaves() if field.metadata["sticky"]}
        values |= {name: value for name, value in stored.items() if name in sticky}
        where = given[REPEATED_RUN]["file"] if REPEATED_RUN in given else folder
        note = f", with the settings of the run in {where}"
    logger.info("Preset: %s%s.", preset, note)
    if "epochs" in given:
        values.pop("max_steps", None)
    if "model" in given and given["model"] != stored.get("model"):
        values.pop("revision", None)
    return values | expanded(given) | {"preset": preset, "output_dir": folder}


def inference_values(
    recipe: str,
    given: Flat,
    presets: Mapping[str, Flat],
    inherited: Sequence[str],
    data: type[Settings] | None = None,
) -> dict[str, Any]:
    """Finds the model. A run's model reads data as the run did, so its split stays held out.

    It takes the `inherited` settings from its run, and those of `data` unless `--data` is other.
    """
    folder, preset = output_dir(recipe, given), presets.get(given.get("preset", ""), {})
    values = {key: value for key, value in preset.items() if key in ("data", "max_new_tokens")}
    if (name := given.get("model")) is None:
        name = folder if read_config(folder) else preset.get("model")
    if name is None:
        raise InputError(f"There is no run in {folder}; train one first, or give --model.")
    if (run := run_folder_of(name)) and (config := read_config(run)) and config["recipe"] == recipe:
        stored, folder = config["settings"], given.get("output_dir", run)
        if data and same_data(given.get("data", stored.get("data")), stored.get("data")):
            inherited = [*inherited, *(field.name for _, field in data.leaves())]
        values |= {key: stored[key] for key in inherited if key in stored}
    return values | expanded(given) | {"model": name, "output_dir": folder}


def absolute_paths(values: Flat, data_names: Collection[str]) -> dict[str, str]:
    """So that a run can be resumed and evaluated from any working directory."""
    paths = {name: values.get(name) or "" for name in ("data", "model", "tokenizer")}
    return {
        name: os.path.abspath(path)
        for name, path in paths.items()
        if os.path.exists(path) and path.lower().replace("_", "-") not in {*data_names, "train"}
    }


def starting_model(settings: ModelSettings, cache_dir: Path | None, earlier: Flat | None) -> Source:
    name = str(settings.model)
    source = locate(name, resumed_revision(name, settings.revision, earlier), cache_dir)
    return source.as_read_by(earlier["inputs"] if earlier else None)


def resumed_revision(name: str, revision: str | None, earlier: Flat | None) -> str | None:
    """A run resumes on the hub commit that it began on, though the branch may have moved."""
    if earlier and (name, revision) == tuple(map(earlier["settings"].get, ("model", "revision"))):
        revision = earlier["inputs"].get("hub commit") if not os.path.isdir(name) else revision
    return revision


def output_dir(recipe: str, given: Flat) -> str:
    return given.get("output_dir") or os.path.join("runs", recipe)


def expanded(given: Flat) -> dict[str, Any]:
    """`given`, with `--fp16` spelled out."""
    values = dict(given)
    if values.pop("fp16", False):
        values["precision"] = "bfloat16"
        logger.info("--fp16 selects bfloat16, which needs no loss scaling. Weights stay float32.")
    return values


def run_folder_of(model: str) -> str | None:
    """Where the run of a local model would be: the folder itself, or the parent of `model/`."""
    path = os.path.normpath(os.path.expanduser(model))
    if not model or not os.path.isdir(path):
        return None
    parent, name = os.path.split(path)
    return (parent or ".") if name == "model" else path


def same_data(one: str | None, other: str | None) -> bool:
    paths = [os.path.realpath(os.path.expanduser(name or "")) for name in (one, other)]
    return paths[0] == paths[1]
