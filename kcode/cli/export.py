"""`kcode export`: a model in another tool's format."""

import shlex
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from kcode.config.command import Call, Result, Verb
from kcode.config.settings import Settings, setting
from kcode.errors import InputError

if TYPE_CHECKING:
    from kcode.models.language_model import LanguageModel


class ExportSettings(Settings):
    """General."""

    model: str | None = setting(None, "A run folder, or anything else that training takes.")
    format: str | None = setting(
        None, "What to write.", choices=("gguf", "keras-hub", "transformers")
    )
    output: str | None = setting(None, "A new or empty folder, or for gguf a new .gguf file.")
    frozen_weights: str | None = setting(
        None,
        "How a GGUF file holds the matrices; int8 is Q8_0. Default: as the model's own files do.",
        choices=("float32", "bfloat16", "int8"),
    )
    revision: str | None = setting(None, "The hub branch, tag or commit to load.")
    cache_dir: str | None = setting(None, "Where downloads go.")
    json: bool = setting(False, "Prints the result as one JSON object.")

    def __post_init__(self) -> None:
        if not (self.model and self.format and self.output):
            raise InputError(
                "Give --model, --format and --output, as in: kcode export --model=runs/mbpp "
                "--format=keras-hub --output=preset"
            )
        if self.frozen_weights and self.format != "gguf":
            raise InputError(f"--frozen-weights does nothing with --format={self.format}; drop it.")


def export(call: Call) -> Result:
    from kcode.models.gguf import export as gguf
    from kcode.models.kerashub import export as keras_hub
    from kcode.models.language_model import LanguageModel, load_model
    from kcode.models.settings import ModelSettings
    from kcode.models.sources import locate
    from kcode.models.storable import unused_folder
    from kcode.runs.storage import reporting
    from kcode.training.devices.mesh import require_jax

    settings = ExportSettings.from_flat(call.given)
    is_file, is_preset = settings.format == "gguf", settings.format == "keras-hub"
    path = (
        _unused_files(str(settings.output))[0] if is_file else unused_folder(str(settings.output))
    )
    cache = Path(settings.cache_dir).expanduser() if settings.cache_dir else None
    source = locate(str(settings.model), settings.revision, cache)
    require_jax()
    if is_file or is_preset:
        (gguf if is_file else keras_hub).check(source)
    config = source.read_json("config.json")
    is_small = config.get("dtype", config.get("torch_dtype")) == "bfloat16"
    storage = "bfloat16" if is_small else "float32"
    model = load_model(source, ModelSettings(frozen_weights=storage))
    with reporting(f"write {path}"):
        if is_file:
            return _write_gguf(model, path, settings.frozen_weights or storage)
        (keras_hub.write_preset if is_preset else LanguageModel.save)(model, path)
    return Result({"model": str(path), "format": settings.format}, f"The model is in {path}.")


def _unused_files(output: str) -> tuple[Path, Path]:
    """The GGUF file, and Ollama's beside it."""
    file = Path(output).expanduser()
    if "://" in output or file.suffix != ".gguf":
        raise InputError(f"Cannot export to {output}; give a new local file, such as model.gguf.")
    for path in (both := (file, file.with_suffix(".Modelfile"))):
        if path.exists() or path.is_symlink():
            raise InputError(f"{path} exists. Remove it, or give another --output.")
    return both


def _write_gguf(model: "LanguageModel", file: Path, storage: str) -> Result:
    """Neither file has its name until both are whole."""
    from kcode.models.gguf.export import write_gguf
    from kcode.models.gguf.modelfile import modelfile

    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", f".{file.name}.", file.parent) as staging:
        Path(staging, "Modelfile").write_text(modelfile(model, file.name), "utf-8")
        write_gguf(model, Path(staging, "weights"), storage)
        _, beside = _unused_files(str(file))  # Writing may have taken minutes.
        shutil.move(Path(staging, "weights"), file)
        shutil.move(Path(staging, "Modelfile"), beside)
    return Result(
        {"model": str(file), "format": "gguf", "weights": storage, "modelfile": str(beside)},
        f"The model is in {file}, with {storage} weights. Run it with either of:\n"
        f"  llama-server --model {shlex.quote(str(file))}\n"
        f"  ollama create NAME --file {shlex.quote(str(beside))}",
    )


EXPORT = Verb(
    "Write a model in another library's format.",
    ExportSettings,
    f"{__name__}:export",
    examples=(
        "--model=runs/mbpp --format=gguf --frozen-weights=int8 --output=model.gguf",
        "--model=runs/mbpp --format=keras-hub --output=preset",
    ),
)
