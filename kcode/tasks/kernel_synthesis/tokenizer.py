"""BenchPress's tokens: whole words where they are known, and characters for all else."""

import itertools
import re
import string
from collections.abc import Iterable, Sequence
from typing import Self

from kcode.errors import InputError
from kcode.execution.opencl.lexer import DIRECTIVE, NAME, PUNCTUATION, lex, without_comments
from kcode.execution.opencl.prelude import SCALARS, WIDTHS
from kcode.execution.opencl.splitting import QUALIFIERS, plain_tokens

META = ("[PAD]", "[START]", "[END]", "[HOLE]", "[ENDHOLE]", "[MASK]")
PAD, START, END, HOLE, END_HOLE, MASK = range(len(META))

_CHARACTERS = [chr(code) for code in range(32, 127)]
_FIRST_WORD = len(META) + len(_CHARACTERS)
_META = re.compile(f"({'|'.join(map(re.escape, META))})")
_KEYWORDS = """
    bool break case continue default do else enum false for goto if inline return signed sizeof
    static struct switch true typedef union unsigned void volatile while size_t ptrdiff_t image1d_t
    image2d_t image3d_t sampler_t event_t __attribute__ A
"""
_BUILT_INS = """
    get_work_dim get_global_size get_global_id get_local_size get_local_id get_num_groups
    get_group_id get_global_offset barrier mem_fence read_mem_fence write_mem_fence
    CLK_LOCAL_MEM_FENCE CLK_GLOBAL_MEM_FENCE async_work_group_copy wait_group_events prefetch
    acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh cospi erf erfc exp exp2 exp10
    expm1 fabs fdim floor fma fmax fmin fmod fract frexp hypot ldexp lgamma log log2 log10 log1p mad
    modf pow pown powr remainder rint round rsqrt sin sincos sinh sinpi sqrt tan tanh trunc
    native_cos native_divide native_exp native_log native_powr native_recip native_rsqrt native_sin
    native_sqrt half_sqrt abs abs_diff add_sat clamp clz hadd mad24 max min mul24 mul_hi popcount
    rotate sub_sat upsample degrees mix radians sign smoothstep step cross distance dot fast_length
    fast_normalize length normalize isequal isfinite isinf isnan all any bitselect select shuffle
    printf read_imagef read_imagei read_imageui write_imagef write_imagei write_imageui
    get_image_width get_image_height get_image_dim
"""
_ATOMICS = "add sub xchg inc dec cmpxchg min max and or xor"
_FIXED = [
    *string.ascii_lowercase,
    *(PUNCTUATION + QUALIFIERS + SCALARS + _KEYWORDS.split() + _BUILT_INS.split()),
    *(f"{scalar}{width}" for scalar in SCALARS for width in WIDTHS),
    *(f"{family}_{name}" for family in ("atomic", "atom") for name in _ATOMICS.split()),
    *(f"{move}{width}" for move in ("vload", "vstore") for width in WIDTHS),
    *(
        f"{how}_{to}{n}"
        for how in ("as", "convert")
        for to in ("int", "uint", "uchar", "float")
        for n in ("", 2, 4)
    ),
]


class KernelTokenizer:
    """Its ids are the meta tokens', then the printable characters', then the `words`'.

    >>> tokenizer = KernelTokenizer.learned(["speed = f1(speed);"])
    >>> [tokenizer.pieces[i] for i in tokenizer.encode(lex("speed = f1(10);"))]
    ['speed', '=', 'f', '1', '(', '1', '0', ')', ';']
    """

    def __init__(self, words: Sequence[str]) -> None:
        self.words, self.pieces = list(words), [*META, *_CHARACTERS, *words]
        self.ids = {word: index for index, word in enumerate(words, _FIRST_WORD)}
        self.vocab_size = len(self.pieces)

    @classmethod
    def learned(cls, texts: Iterable[str]) -> Self:
        """The fixed words, and every name in `texts` that is not only called."""
        names = set[str]()
        for tokens in map(lex, texts):
            names.update(a for a, b in itertools.pairwise(tokens) if b != "(")
        return cls([*_FIXED, *sorted(filter(NAME.fullmatch, names.difference(_FIXED)))])

    def encode(self, tokens: Iterable[str]) -> list[int]:
        """A space is spelled between two spelled tokens, so that they cannot fuse."""
        ids: list[int] = []
        for token in tokens:
            if token in self.ids:
                ids.append(self.ids[token])
            elif token.isascii() and token.isprintable():
                follows = bool(ids) and len(META) <= ids[-1] < _FIRST_WORD
                ids += [len(META) + ord(character) - 32 for character in " " * follows + token]
            else:
                raise InputError(
                    f"{token!a} is not printable ASCII, which is all that the model reads."
                )
        return ids

    def encode_prompt(self, text: str) -> list[int]:
        """A row, with one start and one end whether or not they were written."""
        ids, text = [START], without_comments(text)
        if directive := DIRECTIVE.search(text):
            raise InputError(
                f"The prompt has `{directive[0].strip()}`, and a prompt is not preprocessed. "
                "Write its macros out."
            )
        for part in _META.split(text):
            if part in ("[HOLE]", "[MASK]"):
                ids.append(META.index(part))
            elif part not in META:
                ids += self.encode(plain_tokens(part))
        return [*ids, END]

    def decode(self, ids: Iterable[int]) -> str:
        """Without the meta tokens, and with a space on each side of a word."""
        pieces = ((i, self.pieces[i]) for i in ids if i >= len(META))
        return "".join(piece if i < _FIRST_WORD else f" {piece} " for i, piece in pieces)

    decode_continuation = decode
