"""`kcode export`: a model in another tool's format."""

from pathlib import Path

from kcode.config.command import Call, Result, Verb
from kcode.config.settings import Settings, setting
from kcode.errors import InputError


class ExportSettings(Settings):
    """General."""

    model: str | None = setting(None, "A run folder, or anything else that training takes.")
    format: str | None = setting(None, "What to write.", choices=("keras-hub", "transformers"))
    output: str | None = setting(None, "A new or empty folder.")
    revision: str | None = setting(None, "The hub branch, tag or commit to load.")
    cache_dir: str | None = setting(None, "Where downloads go.")
    json: bool = setting(False, "Prints the result as one JSON object.")

    def __post_init__(self) -> None:
        if not (self.model and self.format and self.output):
            raise InputError(
                "Give --model, --format and --output, as in: kcode export --model=runs/mbpp "
                "--format=keras-hub --output=preset"
            )


def export(call: Call) -> Result:
    from kcode.models.kerashub import export as keras_hub
    from kcode.models.language_model import LanguageModel, load_model
    from kcode.models.settings import ModelSettings
    from kcode.models.sources import locate
    from kcode.models.storable import unused_folder
    from kcode.runs.storage import reporting
    from kcode.training.devices.mesh import require_jax

    settings = ExportSettings.from_flat(call.given)
    folder = unused_folder(str(settings.output))
    cache = Path(settings.cache_dir).expanduser() if settings.cache_dir else None
    source = locate(str(settings.model), settings.revision, cache)
    require_jax()
    if is_preset := settings.format == "keras-hub":
        keras_hub.check(source)
    config = source.read_json("config.json")
    is_small = config.get("dtype", config.get("torch_dtype")) == "bfloat16"
    model = load_model(source, ModelSettings(frozen_weights="bfloat16" if is_small else "float32"))
    with reporting(f"write {folder}"):
        (keras_hub.write_preset if is_preset else LanguageModel.save)(model, folder)
    return Result({"model": str(folder), "format": settings.format}, f"The model is in {folder}.")


EXPORT = Verb(
    "Write a model in another library's format.",
    ExportSettings,
    f"{__name__}:export",
    examples=("--model=runs/mbpp --format=keras-hub --output=preset",),
)
