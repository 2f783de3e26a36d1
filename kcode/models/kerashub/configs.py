"""A backbone's arguments from and to a Hugging Face `config.json`. Imports no JAX."""

from collections.abc import Mapping
from typing import Any

from kcode.errors import InputError

Config = dict[str, Any]

# KerasHub's name of each family that has a counterpart, by `model_type`.
FAMILIES = {
    "gemma": "Gemma",
    "gemma2": "Gemma",
    "gemma3_text": "Gemma3",
    "llama": "Llama3",
    "qwen2": "Qwen",
    "qwen3": "Qwen3",
}
_SIZES = {
    "vocabulary_size": "vocab_size",
    "num_layers": "num_hidden_layers",
    "num_query_heads": "num_attention_heads",
    "num_key_value_heads": "num_key_value_heads",
    "hidden_dim": "hidden_size",
    "intermediate_dim": "intermediate_size",
}
_LLAMA3_ROPE = {
    "rope_frequency_adjustment_factor": "factor",
    "rope_low_freq_factor": "low_freq_factor",
    "rope_high_freq_factor": "high_freq_factor",
    "rope_pretraining_sequence_length": "original_max_position_embeddings",
}
_POST_NORMS = "use_post_attention_norm", "use_post_ffw_norm"
_GEMMA_EPSILON, _HEAD_EPSILON, _QWEN_POSITIONS = 1e-6, 1e-5, 32768


def config_of(backbone: str, arguments: Mapping[str, Any], where: str) -> Config:
    """The config of the model that computes what this class does with these arguments."""
    family = backbone.removesuffix("Backbone")
    if family not in (known := dict.fromkeys([*FAMILIES.values(), "Llama"])):
        raise InputError(
            f"{where} is KerasHub's {backbone}, which has no counterpart in kcode. Choose one of "
            f"these families: {', '.join(sorted(known))}."
        )
    read = _gemma if "Gemma" in family else _qwen if "Qwen" in family else _llama
    try:
        config = {ours: arguments[theirs] for theirs, ours in _SIZES.items()}
        config["rms_norm_eps"] = arguments.get("layer_norm_epsilon", 1e-6)
        return config | read(family, arguments) | {"dtype": _dtype(arguments)}
    except KeyError as error:
        raise InputError(f"{where}: config.json lacks {error}. Save the preset again.") from None
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def arguments_of(config: Mapping[str, Any], head_dim: int, windows: set[int]) -> Config:
    """The nearest backbone's. Scores that are not scaled by `head_dim` need other weights."""
    kind = config["model_type"]
    arguments = {theirs: config[ours] for theirs, ours in _SIZES.items()}
    if kind.startswith("gemma"):
        is_first = kind == "gemma"
        arguments |= dict.fromkeys(_POST_NORMS, not is_first) | {"head_dim": head_dim}
        arguments["attention_logit_soft_cap"] = config["attn_logit_softcapping"]
        arguments["final_logit_soft_cap"] = config["final_logit_softcapping"]
        arguments["use_sliding_window_attention"] = not is_first
        arguments["sliding_window_size"] = max(windows, default=4096)
        if kind != "gemma3_text":  # It counts the gate's width too.
            return arguments | {"intermediate_dim": 2 * config["intermediate_size"]}
        by_kind = config.get("rope_parameters") or {}
        scaling = (by_kind.get("full_attention") or {}) | (config.get("rope_scaling") or {})
        rope = {"global_rope_scaling_factor": scaling.get("factor", 1.0)}
        return arguments | rope | {"image_size": None}
    rope = {**config, **(config.get("rope_scaling") or config.get("rope_parameters") or {})}
    scaling = rope.get("rope_type", rope.get("type"))
    factor = rope["factor"] if scaling == "linear" else 1.0
    arguments["rope_max_wavelength"] = rope.get("rope_theta") or 10_000
    arguments["layer_norm_epsilon"] = config.get("rms_norm_eps", 1e-6)
    if kind == "llama":  # Its saved config has no word for a tied output matrix, so it gets none.
        usual = {"low_freq_factor": 1, "high_freq_factor": 4} | rope
        own = {a: usual[b] for a, b in _LLAMA3_ROPE.items()} if scaling == "llama3" else {}
        return arguments | own
    arguments["tie_word_embeddings"] = config["tie_word_embeddings"]
    own = {"head_dim": head_dim, "sliding_window_size": None} if kind == "qwen3" else {}
    return arguments | own | {"rope_scaling_factor": factor}


def _gemma(family: str, arguments: Mapping[str, Any]) -> Config:
    given = dict.fromkeys(_POST_NORMS, False) | dict(arguments)
    _only(given, layer_norm_epsilon=_GEMMA_EPSILON, use_post_ffw_norm=given[_POST_NORMS[0]])
    config = {"head_dim": given["head_dim"], "tie_word_embeddings": True}
    is_windowed, period = given.get("use_sliding_window_attention"), 2 if family == "Gemma" else 6
    if family == "Gemma":
        config["intermediate_size"] = given["intermediate_dim"] // 2
    if family == "Gemma" and not given["use_post_ffw_norm"]:
        _only(given, attention_logit_soft_cap=None, final_logit_soft_cap=None)
        _only(given, use_sliding_window_attention=False)
        return config | {"model_type": "gemma"}
    slide = [is_windowed and (i + 1) % period for i in range(given["num_layers"])]
    config |= {
        "query_pre_attn_scalar": given["head_dim"],
        "sliding_window": given.get("sliding_window_size", 4096 if family == "Gemma" else 1024),
        "layer_types": ["sliding_attention" if one else "full_attention" for one in slide],
        "attn_logit_softcapping": given.get("attention_logit_soft_cap"),
        "final_logit_softcapping": given.get("final_logit_soft_cap"),
    }
    if family == "Gemma":
        return config | {"model_type": "gemma2"}
    _only(given, use_post_ffw_norm=True, use_query_key_norm=True, attention_logit_soft_cap=None)
    _only(given, use_bidirectional_attention=False, is_embedding_model=False)
    _only(given, local_rope_scaling_factor=1)
    rope = _linear(1e6, given.get("global_rope_scaling_factor", 1))
    return config | rope | {"model_type": "gemma3_text", "rope_local_base_freq": 1e4}


def _qwen(family: str, arguments: Mapping[str, Any]) -> Config:
    window = arguments.get("sliding_window_size") or _QWEN_POSITIONS
    if window < _QWEN_POSITIONS and arguments.get("use_sliding_window_attention", family != "Qwen"):
        raise InputError(
            f"`sliding_window_size` is {window}, which KerasHub applies on some backends and not "
            "on others. Save the model without a window."
        )
    if family == "Qwen3" and arguments.get("layer_norm_epsilon", 0) > _HEAD_EPSILON:
        raise InputError(
            f"`layer_norm_epsilon` is over {_HEAD_EPSILON}, which KerasHub gives the norms of a "
            "Qwen3's heads whatever its config says. kcode has one value for all norms."
        )
    theta = arguments.get("rope_max_wavelength", 10_000)
    rope = _linear(theta, arguments.get("rope_scaling_factor", 1))
    own = {"model_type": "qwen3", "head_dim": arguments["head_dim"]} if family == "Qwen3" else {}
    tied = {"tie_word_embeddings": arguments.get("tie_word_embeddings", True)}
    return {"model_type": "qwen2"} | rope | tied | own


def _llama(family: str, arguments: Mapping[str, Any]) -> Config:
    """A preset does not say how many positions it has, so they are its family's."""
    _only(arguments, rope_position_scaling_factor=1)  # KerasHub 0.32 takes it, and ignores it.
    rope = _linear(arguments.get("rope_max_wavelength", 10_000), 1)
    positions = 4096 if family == "Llama" else 8192
    if arguments.get("rope_low_freq_factor") is not None:
        scaling = {ours: arguments[theirs] for theirs, ours in _LLAMA3_ROPE.items()}
        rope, positions = rope | {"rope_scaling": scaling | {"rope_type": "llama3"}}, 2**17
    config = rope | {"model_type": "llama", "max_position_embeddings": positions}
    return config | {"tie_word_embeddings": arguments.get("tie_word_embeddings", False)}


def _linear(theta: float, factor: float) -> Config:
    """Under the keys that transformers 4 reads too."""
    scaling = {"rope_type": "linear", "factor": factor} if factor != 1 else None
    return {"rope_theta": theta, "rope_scaling": scaling}


def _dtype(arguments: Mapping[str, Any]) -> str:
    policy = arguments.get("dtype") or "float32"
    name = policy if isinstance(policy, str) else policy["config"].get("name")
    if not name or "_from_" in name or name.startswith("map"):
        raise InputError("Its weights are quantised. Give the whole ones, with --frozen-weights.")
    return "bfloat16" if name == "bfloat16" else "float32"


def _only(arguments: Mapping[str, Any], **implemented: Any) -> None:
    for key, value in implemented.items():
        if arguments.get(key, value) != value:
            raise InputError(
                f"`{key}` is {arguments[key]!r}, which no published model of its family has beside "
                f"its other settings. kcode implements only {value!r}."
            )
