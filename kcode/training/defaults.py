"""Where a setting that was not given comes from: a used run folder, or else a preset."""

import dataclasses
import functools
import logging
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from kcode.config.flags import REPEATED_RUN
from kcode.config.settings import Settings
from kcode.errors import InputError
from kcode.models.settings import LoraSettings
from kcode.models.sources import Source, locate
from kcode.rollouts.endpoint.settings import CHAT_TOKENS
from kcode.runs.folder import checked_config, read_config, run_folder_of
from kcode.training.rl_settings import RlSettings, algorithm_values
from kcode.training.settings import CommonSettings

logger = logging.getLogger(__name__)

Flat = Mapping[str, Any]

_UNRECORDED = {"notebooks": False}  # As in every run that does not record them.


class Resolved(NamedTuple):
    """A run's settings, and its starting model. If `afresh`, it does not resume what is there."""

    values: dict[str, Any]
    source: Source | None
    afresh: bool = False


@dataclasses.dataclass(frozen=True)
class Flags:
    """The flags that were given to `train`, and what stands behind them.

    Attributes:
        backend: JAX's, such as "cpu".
        afresh: whether to pass over the run in `--output-dir`.
        has_bfloat16: whether the device multiplies in it.
    """

    recipe: str
    kind: type[Settings]
    presets: Mapping[str, Flat]
    given: Flat
    backend: str = "cpu"
    afresh: bool = False
    has_bfloat16: bool = True

    @functools.cached_property
    def earlier(self) -> dict[str, Any] | None:
        """The config of the run in `--output-dir`."""
        return None if self.afresh else read_config(output_dir(self.recipe, self.given))

    @functools.cached_property
    def stored(self) -> dict[str, Any]:
        """The settings of the run that `--config` repeats, or else of that one."""
        if repeated := self.given.get(REPEATED_RUN):
            return checked_config(repeated, repeated["file"], "Give another --config.")["settings"]
        config = self.earlier
        return config["settings"] if config and config["recipe"] == self.recipe else {}

    def values(self, default: str | None = None) -> dict[str, Any]:
        """The flags that were given, over those `stored`, over a preset's."""
        given, stored, presets = self.given, self.stored, self.presets
        large = "accelerator" if "accelerator" in presets else "original"
        usual = "quick" if self.backend == "cpu" else large
        default = default or (usual if usual in presets else next(iter(presets)))
        if (preset := given.get("preset") or stored.get("preset") or default) not in presets:
            raise InputError(f"{self.recipe} has no --preset={preset}; use {' or '.join(presets)}.")
        values, note, folder = dict(presets[preset]), "", output_dir(self.recipe, given)
        if unknown := values.keys() - {field.name for _, field in self.kind.leaves()}:
            raise ValueError(
                f"The preset {preset} names {sorted(unknown)}, which are not settings."
            )
        if stored.get("preset") == preset:
            sticky = {field.name for _, field in self.kind.leaves() if field.metadata["sticky"]}
            values |= {"scale_rewards": True}  # As in every run that does not record it.
            values |= {
                name: value for name, value in (_UNRECORDED | stored).items() if name in sticky
            }
            if given.get("rl", stored.get("rl")) != stored.get("rl"):
                del values["scale_rewards"]
            where = given[REPEATED_RUN]["file"] if REPEATED_RUN in given else folder
            note = f", with the settings of the run in {where}"
        logger.info("Preset: %s%s.", preset, note)
        if "epochs" in given:
            values.pop("max_steps", None)
        if "model" in given and given["model"] != stored.get("model"):
            values.pop("revision", None)
        return values | expanded(given) | {"preset": preset, "output_dir": folder}

    def source(
        self, values: Flat, find: Callable[..., Source] = locate, earlier: Flat | None = None
    ) -> Source:
        """`--model`. A run resumes on the hub commit that it began on, and reads it as it did."""
        name, revision, earlier = values["model"], values.get("revision"), earlier or self.earlier
        was = tuple(map(earlier["settings"].get, ("model", "revision"))) if earlier else None
        if earlier and (name, revision) == was and not os.path.isdir(name):
            revision = earlier["inputs"].get("hub commit")
        source = find(name, revision, CommonSettings(cache_dir=values.get("cache_dir")).cache_path)
        return source.as_read_by(earlier["inputs"] if earlier else None)

    def usual(self) -> Resolved:
        """For a recipe whose presets say all."""
        values = algorithm_values(self.values())
        return Resolved(self.checked(values | absolute_paths(values, ())), self.source(values))

    def checked(self, values: dict[str, Any]) -> dict[str, Any]:
        """Refuses the flags that do not fit the rank, now that it is settled, and picks types."""
        settings = self.kind.from_flat(values)
        (adapters := settings.group(LoraSettings)).refuse_if_unused()
        settings.group(RlSettings).check(adapters.lora_rank)
        if not adapters.lora_rank and "frozen_weights" not in self.given:
            values = values | {"frozen_weights": "float32"}
        if self.stored.get("preset") == values["preset"]:
            return values
        values = with_frozen_weights(values)
        is_asked = any(map(self.given.get, ("precision", "fp16", "bf16")))
        return values if self.has_bfloat16 or is_asked else values | {"precision": "float32"}


def inference_values(
    recipe: str,
    given: Flat,
    presets: Mapping[str, Flat],
    inherited: Sequence[str],
    data: type[Settings] | None = None,
    chat: bool = True,
) -> dict[str, Any]:
    """Finds the model. A run's model reads data as the run did, so its split stays held out.

    It takes the `inherited` settings from its run, and those of `data` unless `--data` is other.
    A served model has no run. If it is asked in a `chat`, it gets room for a whole reply.
    """
    folder, preset = output_dir(recipe, given), presets.get(given.get("preset", ""), {})
    if "base_url" in given:
        return ({"max_new_tokens": CHAT_TOKENS} if chat else {}) | {**given, "output_dir": folder}
    values = {key: value for key, value in preset.items() if key in ("data", "max_new_tokens")}
    if (name := given.get("model")) is None:
        name = folder if read_config(folder) else preset.get("model")
    if name is None:
        raise InputError(f"There is no run in {folder}; train one first, or give --model.")
    if (run := run_folder_of(name)) and (config := read_config(run)) and config["recipe"] == recipe:
        stored, folder = _UNRECORDED | config["settings"], given.get("output_dir", run)
        if data and same_data(given.get("data", stored.get("data")), stored.get("data")):
            inherited = [*inherited, *(field.name for _, field in data.leaves())]
        values |= {key: stored[key] for key in inherited if key in stored}
        if stored.get("frozen_weights", "float32") != "float32":  # Its export has no more bits.
            values |= {"frozen_weights": "bfloat16", "precision": stored["precision"]}
    return with_frozen_weights(values | expanded(given) | {"model": name, "output_dir": folder})


def with_frozen_weights(values: dict[str, Any]) -> dict[str, Any]:
    """Matrices that are only ever multiplied in bfloat16 need no more bits."""
    is_narrow = values.get("precision") == "bfloat16"
    return ({"frozen_weights": "bfloat16"} if is_narrow else {}) | values


def absolute_paths(values: Flat, data_names: Collection[str]) -> dict[str, str]:
    """So that a run can be resumed and evaluated from any working directory."""
    paths = {name: values.get(name) or "" for name in ("data", "model", "tokenizer")}
    paths |= {} if values.get("base_url") else {"teacher": values.get("teacher") or ""}
    return {
        name: os.path.abspath(path)
        for name, path in paths.items()
        if os.path.exists(path) and path.lower().replace("_", "-") not in {*data_names, "train"}
    }


def output_dir(recipe: str, given: Flat) -> str:
    return given.get("output_dir") or os.path.join("runs", recipe)


def expanded(given: Flat) -> dict[str, Any]:
    """`given`, with `--fp16` spelled out."""
    values = dict(given)
    if values.pop("fp16", False):
        values["precision"] = "bfloat16"
        logger.info("--fp16 selects bfloat16, which needs no loss scaling.")
    return values


def same_data(one: str | None, other: str | None) -> bool:
    paths = [os.path.realpath(os.path.expanduser(name or "")) for name in (one, other)]
    return paths[0] == paths[1]
