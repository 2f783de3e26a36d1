"""The files in which a sentence-transformers folder says how its vectors are made."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from kcode.errors import InputError
from kcode.metrics.similarity import MEASURES
from kcode.models.config import ConfigReader
from kcode.models.sources import Source

_POOLINGS = {
    "cls": "pooling_mode_cls_token",
    "mean": "pooling_mode_mean_tokens",
    "max": "pooling_mode_max_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
}
# `euc` is 1 / (1 + distance), and so ranks as the negative distance does.
_MEASURES = {"cosine": "cos", "dot": "dot", "euclidean": "euc"}
_NAMES = {measure: name for name, measure in _MEASURES.items()} | {"sigmoid": "dot"}
_ENCODER_FILES = ("sentence_bert_config.json", "sentence_roberta_config.json")
# Any other value would give other vectors.
_IMPLEMENTED: dict[str, Any] = {
    "model_type": "SentenceTransformer",
    "transformer_task": "feature-extraction",
    "module_output_name": "token_embeddings",
    "truncation_side": "right",
    "query_length": None,
    "document_length": None,
    "query_expansion": None,
    "tokenizer_name_or_path": None,
    "processing_kwargs": {},
    "processor_kwargs": {},
    "tokenizer_args": {},
    "config_kwargs": {},
    "config_args": {},
}


class SentenceConfig(NamedTuple):
    """The defaults are what sentence-transformers gives a plain Hugging Face model."""

    pooling: str = "mean"
    normalizes: bool = False
    max_tokens: int | None = None
    lowers_case: bool = False
    query_prompt: str = ""
    document_prompt: str = ""
    measure: str = "cos"
    dimensions: int | None = None  # A vector is cut to its first so many, after any normalizing.

    @classmethod
    def read(cls, source: Source, measure: str | None = None) -> Self:
        """`measure` replaces the folder's own."""
        modules = _modules(source)
        names = _ENCODER_FILES if source.reading > 1 else _ENCODER_FILES[:1]
        encoder = next(filter(None, map(source.read_json, names)), {}) if modules else {}
        general = source.read_json("config_sentence_transformers.json") if modules else {}
        length, dimensions = encoder.get("max_seq_length"), None
        measure = measure or general.get("kcode_sim_measure")
        if source.reading > 1:
            tokenizer = source.read_json("tokenizer_config.json")
            cutting = {key: tokenizer.get(key) for key in ("model_max_length", "truncation_side")}
            try:
                read = ConfigReader(general | encoder | cutting)
                read.only(**_IMPLEMENTED)
                # A tokenizer with no limit stores 1e30.
                most = len(usable_positions(source.read_json("config.json")))
                length = length or int(min(read.number("model_max_length", most), most))
                dimensions = read.size("truncate_dim") if general.get("truncate_dim") else None
                measure = (
                    measure or _MEASURES[read.choice("similarity_fn_name", "cosine", _MEASURES)]
                )
            except InputError as error:
                raise InputError(f"{source.name}: {error}") from None
        if measure not in (None, *MEASURES):
            raise InputError(f"{source.name} has the measure {measure!r}; upgrade kcode.")
        prompts, pooling = general.get("prompts") or {}, "mean"
        default = prompts.get(general.get("default_prompt_name"), "")
        document = next(filter(None, map(prompts.get, ("document", "passage", "corpus"))), default)
        if modules:
            pooling = _pooling(source.read_json(f"{modules['Pooling']}/config.json"), source.name)
        return cls(
            pooling,
            "Normalize" in modules,
            length,
            bool(encoder.get("do_lower_case")),
            prompts.get("query") or default,
            document,
            measure or "cos",
            dimensions,
        )

    def write(self, folder: Path, width: int) -> None:
        paths = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
        modules = [
            {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for i, (kind, path) in enumerate(paths.items())
        ]
        files = {
            "modules.json": modules[: 2 + self.normalizes],
            "1_Pooling/config.json": {"word_embedding_dimension": width}
            | {key: mode == self.pooling for mode, key in _POOLINGS.items()},
            "sentence_bert_config.json": {
                "max_seq_length": self.max_tokens,
                "do_lower_case": self.lowers_case,
            },
            "config_sentence_transformers.json": {
                "prompts": {"query": self.query_prompt, "document": self.document_prompt},
                "kcode_sim_measure": self.measure,
                "similarity_fn_name": _NAMES.get(self.measure),
                "truncate_dim": self.dimensions,
            },
        }
        for name, content in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(json.dumps(content, indent=2) + "\n")


def usable_positions(config: Mapping[str, Any]) -> range:
    """Of an encoder's `config.json`. All but BERT's begin after the padding id."""
    read = ConfigReader(config)
    first = 0 if config["model_type"] == "bert" else int(read.number("pad_token_id", 1)) + 1
    return range(first, read.size("max_position_embeddings", 512))


def _modules(source: Source) -> dict[str, str]:
    """Each module's folder, by its kind. A plain Hugging Face model has none."""
    assert source.folder is not None
    if not (path := source.folder / "modules.json").exists():
        return {}
    try:
        modules = {m["type"].split(".")[-1]: m["path"] for m in json.loads(path.read_bytes())}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} cannot be read ({error!r}). Copy the model again.") from None
    if list(modules) not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        raise InputError(
            f"{source.name} has the modules {', '.join(modules)}. kcode implements "
            "Transformer, Pooling and Normalize; choose another model."
        )
    return modules


def _pooling(config: dict[str, Any], where: str) -> str:
    """Older folders have a switch for each mode, and newer ones name it."""
    named = {key: mode for mode, key in _POOLINGS.items()}
    modes = config.get("pooling_mode") or [
        named.get(key, key) for key, is_on in config.items() if "pooling_mode_" in key and is_on
    ]
    modes = [modes] if isinstance(modes, str) else modes
    if len(modes) != 1 or modes[0] not in _POOLINGS or config.get("include_prompt") is False:
        raise InputError(
            f"{where} pools by {' and '.join(modes) or 'nothing'}. kcode implements one of "
            f"{', '.join(_POOLINGS)}, over the prompt too; choose another model."
        )
    return modes[0]
