"""The tokenizer files of a Hugging Face folder.

A tokenizer is two JSON objects: the pipeline (`tokenizer.json`) and the config (special tokens'
names, chat template). Older folders spread the same facts over five files.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import decoders, models, pre_tokenizers, processors

from kcode.data.tokenizer_repair import guard_control_pieces
from kcode.errors import InputError

_WAY_OUT = "Copy the model's tokenizer files again, or pass `--tokenizer train`."
_ROLES = tuple(f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))
HAS_WORDS = "kcode_whole_words"
SUFFIX_FIRST = "kcode_suffix_first"
_KEPT_SETTINGS = ("chat_template", "model_max_length", "padding_side", HAS_WORDS, SUFFIX_FIRST)
_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")

# What transformers' classes assume, in the order of `_ROLES`, and folders therefore leave out.
_GPT2_NAMES = ("<|endoftext|>",) * 3
_ROBERTA_NAMES = ("<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>")
_DEFAULT_NAMES: dict[str, tuple[str | None, ...]] = {
    "codegen": _GPT2_NAMES,
    "gpt2": _GPT2_NAMES,
    "llama": ("<s>", "</s>", "<unk>"),
    "roberta": _ROBERTA_NAMES,
    "t5": (None, "</s>", "<unk>", None, "<pad>"),
}


def read_tokenizer(folder: Path, adds_ends: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """The pipeline and the config of the tokenizer in `folder`.

    With `adds_ends`, `add_bos_token` and `add_eos_token` count beside a `tokenizer.json` too.
    """
    settings = _read_settings(folder)
    family = _family(folder, settings)
    if (folder / "tokenizer.json").exists():
        with _blame(folder / "tokenizer.json"):
            backend = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    else:
        backend = _read_byte_level_bpe(folder, family, settings)
    if not backend.get_vocab_size(with_added_tokens=False):
        raise InputError(f"The tokenizer in {folder} has an empty vocabulary. {_WAY_OUT}")
    backend.no_padding()
    backend.no_truncation()

    for role, name in zip(_ROLES, _DEFAULT_NAMES.get(family, ()), strict=False):
        if name and backend.token_to_id(name) is not None:
            settings.setdefault(role, name)
    listed = _read_json(folder / "added_tokens.json")
    with _blame(f"The list of added and special tokens in {folder}"):
        names = {role: _token(settings[role]).content for role in _ROLES if settings.get(role)}
        _add_tokens(backend, settings, listed)
        if not (folder / "tokenizer.json").exists():
            backend.post_processor = _frame(backend, family, settings, names)
        elif adds_ends:
            _complete_frame(backend, settings, names)

    config = names | {key: settings[key] for key in _KEPT_SETTINGS if settings.get(key)}
    pipeline = json.loads(backend.to_str())
    if pipeline["model"]["type"] == "Unigram":
        # The backend misreads some scores by a last bit, which would add up over saves and loads.
        pipeline["model"]["vocab"] = _read_json(folder / "tokenizer.json")["model"]["vocab"]
    return guard_control_pieces(pipeline), config


def write_tokenizer(folder: Path, pipeline: dict[str, Any], config: dict[str, Any]) -> None:
    """Writes `tokenizer.json` and `tokenizer_config.json`."""
    settings = config | {
        # A model's own class, such as T5Tokenizer, would keep the vocabulary and undo a repair.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(pipeline, ensure_ascii=False), "utf-8")
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2) + "\n", "utf-8")


@contextmanager
def _blame(source: Path | str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # `tokenizers` raises nothing narrower.
        raise InputError(f"{source} cannot be read: {error}. {_WAY_OUT}") from error


def _read_json(path: Path) -> dict[str, Any]:
    """The object in a side file. Every side file is optional."""
    if not path.exists():
        return {}
    with _blame(path):
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict):
            raise ValueError("it is not a JSON object")
    return content


def _read_settings(folder: Path) -> dict[str, Any]:
    """The side files as one object, with the precedence that transformers gives them."""
    settings = _read_json(folder / "tokenizer_config.json")
    if "added_tokens_decoder" not in settings:
        settings |= _read_json(folder / "special_tokens_map.json")
    if (template := folder / "chat_template.jinja").exists():
        with _blame(template):
            settings["chat_template"] = template.read_text("utf-8")
    return settings


def _family(folder: Path, settings: dict[str, Any]) -> str:
    """The kind of tokenizer, such as `roberta` for `RobertaTokenizerFast`."""
    model = _read_json(folder / "config.json")
    name = (
        settings.get("tokenizer_class") or model.get("tokenizer_class") or model.get("model_type")
    )
    return str(name).removesuffix("Fast").removesuffix("Tokenizer").lower()


def _read_byte_level_bpe(
    folder: Path, family: str, settings: dict[str, Any]
) -> tokenizers.Tokenizer:
    vocab, merges = folder / "vocab.json", folder / "merges.txt"
    if absent := [path.name for path in (vocab, merges) if not path.exists()]:
        if any(folder.glob("*.model")):
            raise InputError(
                f"{folder} has a SentencePiece model and no tokenizer.json. Write one with "
                "transformers' `AutoTokenizer.from_pretrained(folder).save_pretrained(folder)`."
            )
        raise InputError(
            f"{folder} has no tokenizer.json, and no {' or '.join(absent)}. {_WAY_OUT}"
        )
    # These two files do not say how text is split into words, and other families split otherwise.
    if family not in ("codegen", "gpt2", "roberta"):
        raise InputError(
            f"{folder} has no tokenizer.json, and its tokenizer_config.json gives tokenizer_class "
            f"as {settings.get('tokenizer_class')!r}. Add a tokenizer.json, or name the class: "
            "RobertaTokenizer, GPT2Tokenizer or CodeGenTokenizer."
        )
    if not merges.stat().st_size:  # It would load, and spell every text byte by byte.
        raise InputError(f"{merges} is empty. {_WAY_OUT}")
    with _blame(f"{vocab} with {merges.name}"):
        backend = tokenizers.Tokenizer(models.BPE.from_file(str(vocab), str(merges)))
    prefix_space = bool(settings.get("add_prefix_space"))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=prefix_space)
    backend.decoder = decoders.ByteLevel()
    return backend


def _token(entry: str | dict[str, Any], **overrides: bool) -> tokenizers.AddedToken:
    """Side files give a token as its text or as an object with flags."""
    fields = {"content": entry} if isinstance(entry, str) else entry
    flags = {flag: fields[flag] for flag in _TOKEN_FLAGS if flag in fields}
    return tokenizers.AddedToken(fields["content"], **(flags | overrides))


def _add_tokens(
    backend: tokenizers.Tokenizer, settings: dict[str, Any], listed: dict[str, int]
) -> None:
    """Adds the side files' tokens: first those with a stated id, then the special ones."""
    numbered = settings.get("added_tokens_decoder", {i: text for text, i in listed.items()})
    present = {token.content for token in backend.get_added_tokens_decoder().values()}
    for index in sorted(numbered, key=int):
        token = _token(numbered[index])
        if token.content not in present:
            backend.add_tokens([token])
        if (actual := backend.token_to_id(token.content)) != int(index):
            raise ValueError(f"{token.content!r} is listed as id {index} but falls at {actual}")

    entries = [settings[role] for role in _ROLES if settings.get(role)]
    for key in ("additional_special_tokens", "extra_special_tokens"):
        extra = settings.get(key) or []
        entries += extra.values() if isinstance(extra, dict) else extra
    marked = {t.content for t in backend.get_added_tokens_decoder().values() if t.special}
    specials = [_token(entry, special=True) for entry in entries]
    backend.add_special_tokens([token for token in specials if token.content not in marked])


def _complete_frame(
    backend: tokenizers.Tokenizer, settings: dict[str, Any], names: dict[str, str]
) -> None:
    """Adds a BOS or an EOS that the config asks for, on a side where the template puts nothing.

    DeepSeek-Coder asks for its BOS only there. transformers 4 gave it one, and 5 does not. Both
    follow the template, which is where an export has it.
    """
    framed = backend.encode("a")
    text = [place for place, source in enumerate(framed.sequence_ids) if source is not None]
    own = framed.tokens[: text[0]], framed.tokens[text[-1] + 1 :]
    before, after = (
        side or ([names[role]] if settings.get(f"add_{role}") and role in names else [])
        for side, role in zip(own, ("bos_token", "eos_token"), strict=True)
    )
    if (before, after) != own:
        backend.post_processor = _template(backend, before, after)


def _frame(
    backend: tokenizers.Tokenizer, family: str, settings: dict[str, Any], names: dict[str, str]
) -> processors.PostProcessor:
    """The ids that go round a text, which `vocab.json` and `merges.txt` leave to the class."""
    ids = backend.get_vocab()
    pairs = {role: (name, ids[name]) for role, name in names.items()}
    if family == "roberta":
        return processors.RobertaProcessing(
            pairs["sep_token"], pairs["cls_token"], add_prefix_space=False
        )
    before = [names["bos_token"]] if settings.get("add_bos_token") else []
    after = [names["eos_token"]] if settings.get("add_eos_token") else []
    return _template(backend, before, after)


def _template(
    backend: tokenizers.Tokenizer, before: list[str], after: list[str]
) -> processors.PostProcessor:
    pairs = [(name, backend.token_to_id(name)) for name in (*before, *after)]
    return processors.TemplateProcessing(single=[*before, "$A", *after], special_tokens=pairs)
