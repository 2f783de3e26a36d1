"""CoTran's baselines: a CodeT5 that PyTorch Lightning saved, in a folder with no config.

Every command imports this, so NumPy and the tokenizer are imported only to read a baseline.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kcode.environments.episode import Episode
from kcode.environments.translation.problem import LANGUAGES, Direction, Problem
from kcode.errors import InputError
from kcode.metrics.bleu import bleu
from kcode.models.sources import Source

if TYPE_CHECKING:
    import numpy as np

    from kcode.data.tokenizer import Tokenizer

MODEL_PATH = "FINETUNED_MODELS"  # Where the original looks for them.
_WEIGHTS, _TOKENIZER = "bestModel.ckpt", "tokenizer"


class Baseline(Source):
    """A folder that holds a Lightning checkpoint in place of a Hugging Face model."""

    folder: Path
    opens_in_transformers = False

    @staticmethod
    def recognizes(folder: Path) -> bool:
        return os.path.lexists(folder / _WEIGHTS) and not (folder / "config.json").exists()

    def read_json(self, name: str) -> dict[str, Any]:
        return _config(self.folder / _WEIGHTS) if name == "config.json" else super().read_json(name)

    def has_tokenizer(self) -> bool:
        return True

    def read_tokenizer(self) -> "Tokenizer":
        """Its added tokens are whole words, and take the spaces beside them."""
        from kcode.data.tokenizer import Tokenizer
        from kcode.data.tokenizer_files import HAS_WORDS
        from kcode.data.tokenizer_words import swallow_spaces

        tokenizer = Tokenizer.load(folder := self.folder / _TOKENIZER)
        if tokenizer.vocab_size > (rows := self.read_json("config.json")["vocab_size"]):
            fault = f"has {tokenizer.vocab_size} ids, but {_WEIGHTS} has rows for {rows}"
        elif not tokenizer.is_byte_level or tokenizer.decode(tokenizer.encode("a")) != "a":
            fault = "is not CodeT5's kind of tokenizer, a byte-level one that adds no space"
        elif tokenizer.vocab_size < rows and tokenizer.token_id("NEW_LINE") is None:
            fault = f"lacks the added tokens that {_WEIGHTS} has rows for (added_tokens.json)"
        else:
            pipeline, config = tokenizer.contents
            return Tokenizer(swallow_spaces(pipeline), config | {HAS_WORDS: True})
        raise InputError(f"{folder} {fault}. Put the one that the model was trained with there.")

    def read_weights(self) -> Mapping[str, "np.ndarray"]:
        from kcode.models.torch_pickle import read_state_dict

        return _read_checkpoint(self.folder / _WEIGHTS, read_state_dict)


def is_baseline(source: Source) -> bool:
    return isinstance(source, Baseline)


def baseline_direction(source: Source) -> Direction | None:
    """The way that a baseline translates, if its folder has a name such as `java2python`."""
    names = source.folder.resolve().name.split("2") if isinstance(source, Baseline) else []
    return Direction(*names) if sorted(names) == sorted(LANGUAGES) else None


def baseline_folder(model_path: str, direction: Direction) -> str:
    """The folder under `--model-path` that holds the baseline for `direction`."""
    folder = os.path.join(os.path.expanduser(model_path), "2".join(direction))
    missing = [
        name for name in (_WEIGHTS, _TOKENIZER) if not os.path.exists(os.path.join(folder, name))
    ]
    if missing:
        fault = f"has no {' and no '.join(missing)}" if os.path.isdir(folder) else "is not a folder"
        raise InputError(
            f"--model-path={model_path} has no {direction} baseline: {folder} {fault}. Put "
            f"{_WEIGHTS} and the {_TOKENIZER} folder there, or start from --model."
        )
    return folder


def escaped_bleu(episodes: Sequence[Episode[Problem]]) -> float | None:
    """BLEU with CoTran's fault, which is here only to compare with its figures.

    Its scorer reads outputs still in `unicode_escape`, so no `▁` or backslash in them matches.
    """
    known = [episode for episode in episodes if episode.task.reference]
    escaped = [episode.code.encode("unicode_escape").decode() for episode in known]
    return bleu(escaped, [episode.task.reference for episode in known]) if known else None


def _read_checkpoint(path: Path, read: Callable[[Path], Mapping[str, Any]]) -> dict[str, Any]:
    """What `read` gives of each tensor, named from within the Lightning module's `model`."""
    from kcode.models.weight_files import refuse_pointer

    refuse_pointer(path)
    return {name.removeprefix("model."): value for name, value in read(path).items()}


def _config(path: Path) -> dict[str, Any]:
    """The sizes that the tensors show, and CodeT5's values for everything else."""
    from kcode.models.torch_pickle import state_dict_shapes

    shapes = _read_checkpoint(path, state_dict_shapes)

    def matrix(name: str) -> tuple[int, ...]:
        if len(shape := shapes.get(name, ())) != 2 or 0 in shape:
            raise InputError(
                f"{path} has no matrix model.{name}, so it is not a CodeT5. Save the model with "
                "transformers' `save_pretrained`, and give that folder as --model."
            )
        return shape

    def depth(stack: str) -> int:
        return len({name.split(".")[2] for name in shapes if name.startswith(f"{stack}.block.")})

    rows, width = matrix("shared.weight")
    layer = "encoder.block.0.layer"
    buckets, heads = matrix(f"{layer}.0.SelfAttention.relative_attention_bias.weight")
    return {
        "model_type": "t5",
        "vocab_size": rows,
        "d_model": width,
        "d_ff": matrix(f"{layer}.1.DenseReluDense.wi.weight")[0],
        "d_kv": matrix(f"{layer}.0.SelfAttention.q.weight")[0] // heads,
        "num_heads": heads,
        "num_layers": depth("encoder"),
        "num_decoder_layers": depth("decoder"),
        "relative_attention_num_buckets": buckets,
        "relative_attention_max_distance": 128,
        "feed_forward_proj": "relu",
        "layer_norm_epsilon": 1e-6,
        "dropout_rate": 0.1,
        "decoder_start_token_id": 0,
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
