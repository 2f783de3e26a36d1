"""A tokenizer from and to KerasHub's assets: a SentencePiece model, or pieces and merges."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from kcode.data.tokenizer import QWEN2_WORDS, Tokenizer
from kcode.errors import InputError

SENTENCEPIECE, PIECES, MERGES = "vocabulary.spm", "vocabulary.json", "merges.txt"
# Each class's BOS and EOS, and then the other pieces that it cannot do without.
CLASSES: dict[str, tuple[str | None, ...]] = {
    "GemmaTokenizer": ("<bos>", "<eos>", "<pad>"),
    "Gemma3Tokenizer": ("<bos>", "<eos>", "<pad>"),
    "LlamaTokenizer": ("<s>", "</s>"),
    "Llama3Tokenizer": (
        *("<|begin_of_text|>", "<|end_of_text|>", "<|eot_id|>"),
        *("<|start_header_id|>", "<|end_header_id|>"),
    ),
    "QwenTokenizer": (None, "<|endoftext|>"),
    "Qwen3Tokenizer": (None, "<|im_end|>", "<|endoftext|>"),
    "BartTokenizer": ("<s>", "</s>", "<pad>"),
}
_LLAMA3_WORDS = QWEN2_WORDS.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
_MARKER = re.compile(r"<\|[\w-]+\|>|<(start|end)_of_turn>")
_BYTES = [f"<0x{byte:02X}>" for byte in range(256)]


def has_sentencepiece(kind: str) -> bool:
    return kind in ("GemmaTokenizer", "Gemma3Tokenizer", "LlamaTokenizer")


def read_tokenizer(kind: str, arguments: Mapping[str, Any], assets: Path) -> Tokenizer:
    """That of a class of `CLASSES`."""
    bos, eos, *_ = CLASSES[kind]
    bos, eos = arguments.get("bos_token", bos), arguments.get("eos_token", eos)
    if has_sentencepiece(kind):
        backend = _from_sentencepiece((assets / SENTENCEPIECE).read_bytes())
    else:
        backend = tokenizers.Tokenizer(
            models.BPE.from_file(str(assets / PIECES), str(assets / MERGES))
        )
        words = tokenizers.Regex(QWEN2_WORDS if "Qwen" in kind else _LLAMA3_WORDS)
        spelling = pre_tokenizers.ByteLevel(bool(arguments.get("add_prefix_space")), False, False)
        steps = [pre_tokenizers.Split(words, "isolated"), spelling]
        backend.pre_tokenizer, backend.decoder = (
            pre_tokenizers.Sequence(steps),
            decoders.ByteLevel(),
        )
        backend.add_tokens(sorted(arguments.get("unsplittable_tokens") or ()))
    pieces, names = backend.get_vocab(), {"eos_token": eos} | ({"bos_token": bos} if bos else {})
    for name in set(names.values()) - pieces.keys():
        raise ValueError(f"it has no {name}")
    backend.add_special_tokens(sorted({*names.values(), *filter(_MARKER.fullmatch, pieces)}))
    if bos:
        backend.post_processor = processors.TemplateProcessing(
            single=[bos, "$A"], special_tokens=[(bos, pieces[bos])]
        )
    return Tokenizer(json.loads(backend.to_str()), names)


def nearest_class(
    tokenizer: Tokenizer, stop_ids: Sequence[int], family: str
) -> tuple[str, dict[str, Any]] | None:
    """A class that has this tokenizer's end, and its BOS if one does, with its arguments."""
    model, pieces = tokenizer.contents[0]["model"], tokenizer.vocabulary()
    bos = next((piece for piece in pieces if (pieces[piece],) == tokenizer.prefix_ids), None)
    usable = [
        (stop_ids.index(pieces[str(eos)]), start != bos, kind != f"{family}Tokenizer", kind)
        for kind, (start, eos, *others) in CLASSES.items()
        if has_sentencepiece(kind) != tokenizer.is_byte_level
        and {start or eos, eos, *others} <= pieces.keys()
        and pieces[str(eos)] in stop_ids
    ]
    if model["type"] != "BPE" or not usable:
        return None
    if has_sentencepiece(kind := min(usable)[-1]):
        own = {"has_vision_tokens": False} if kind == "Gemma3Tokenizer" else {}
        return kind, own | {"proto": _to_sentencepiece(tokenizer)}
    added = [token["content"] for token in tokenizer.contents[0]["added_tokens"]]
    merges = [" ".join(pair) for pair in model["merges"]]
    return kind, {"vocabulary": pieces, "merges": merges, "unsplittable_tokens": added}


def _from_sentencepiece(content: bytes) -> tokenizers.Tokenizer:
    """SentencePiece's BPE joins the neighbours whose piece scores highest, however it is cut."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec

    proto, piece = ModelProto.FromString(content), ModelProto.SentencePiece
    # These are found in the text before anything else, so there they have their spaces.
    texts = [
        p.piece.replace("▁", " ") if p.type == piece.USER_DEFINED else p.piece for p in proto.pieces
    ]
    kinds = dict(zip(texts, (one.type for one in proto.pieces), strict=True))
    scores = dict(zip(texts, (one.score for one in proto.pieces), strict=True))
    spec, normal = proto.trainer_spec, {text for text in texts if kinds[text] == piece.NORMAL}
    model: models.Model
    if spec.model_type == TrainerSpec.BPE:
        merges = [
            (text[:cut], text[cut:])
            for text in sorted(normal, key=lambda text: (-scores[text], text))
            for cut in range(1, len(text))
            if text[:cut] in normal and text[cut:] in normal
        ]
        ids, unknown = {text: index for index, text in enumerate(texts)}, texts[spec.unk_id]
        model = models.BPE(ids, merges, unk_token=unknown, byte_fallback=spec.byte_fallback)
    elif spec.model_type == TrainerSpec.UNIGRAM:
        model = models.Unigram(list(scores.items()), spec.unk_id, spec.byte_fallback)
    else:
        raise InputError("its SentencePiece model is neither BPE nor Unigram")
    backend, has_prefix = tokenizers.Tokenizer(model), proto.normalizer_spec.add_dummy_prefix
    backend.normalizer = normalizers.Sequence(
        [*[normalizers.Prepend("▁")] * has_prefix, normalizers.Replace(" ", "▁")]
    )
    joining = decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()
    backend.decoder = decoders.Sequence([*joining, *[decoders.Strip(" ", 1, 0)] * has_prefix])
    whole = [text for text in texts if kinds[text] == piece.USER_DEFINED]
    backend.add_tokens([tokenizers.AddedToken(text, normalized=False) for text in whole])
    backend.add_special_tokens([t for t in texts if kinds[t] in (piece.CONTROL, piece.UNKNOWN)])
    return backend


def _to_sentencepiece(tokenizer: Tokenizer) -> bytes:
    """A piece scores the higher, the earlier the first merge that makes it."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec

    pipeline, proto, piece = tokenizer.contents[0], ModelProto(), ModelProto.SentencePiece
    model, ids = pipeline["model"], tokenizer.vocabulary()
    ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(model["merges"])))}
    texts = {index: text for text, index in ids.items()}
    if _BYTES[0] in ids:  # Hugging Face's Gemma has a tab in that byte's place.
        texts |= {ids[_BYTES[0]] + n: name for n, name in enumerate(_BYTES) if name not in ids}
    kinds = {token["content"]: piece.USER_DEFINED for token in pipeline["added_tokens"]}
    kinds |= dict.fromkeys(("<bos>", "<eos>", "<pad>", "<s>", "</s>"), piece.CONTROL)
    kinds |= dict.fromkeys(_BYTES, piece.BYTE) | {"<unk>": piece.UNKNOWN}
    ordered = [texts.get(index, f"<unused_{index}>") for index in range(tokenizer.vocab_size)]
    for text in ordered + ["<unk>"] * ("<unk>" not in ids):
        score, kind = -ranks.get(text, len(model["merges"])), kinds.get(text, piece.NORMAL)
        proto.pieces.add(piece=text.replace(" ", "▁"), score=score, type=kind)
    proto.trainer_spec.model_type, proto.trainer_spec.byte_fallback = TrainerSpec.BPE, True
    proto.trainer_spec.unk_id = ids.get("<unk>", len(ordered))
    proto.normalizer_spec.name, proto.normalizer_spec.remove_extra_whitespaces = "identity", False
    first = texts[tokenizer.encode("a")[0]]
    proto.normalizer_spec.add_dummy_prefix = first.startswith((" ", "▁"))
    return proto.SerializeToString()
