"""Tiny models, and the slow, plain ways of running them that tests compare against."""

import jax
import numpy as np

from kcode.data.packing import pack
from kcode.data.tokenizer import Tokenizer
from kcode.models.hugging_face import build
from kcode.models.language_model import LanguageModel

VOCAB = 264
QWEN2_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)

_T5 = {
    "model_type": "t5",
    "vocab_size": VOCAB,
    "d_model": 32,
    "d_ff": 48,
    "d_kv": 8,
    "num_heads": 3,
    "num_layers": 2,
    "relative_attention_num_buckets": 8,
    "relative_attention_max_distance": 12,
    "decoder_start_token_id": 0,
    "pad_token_id": 0,
    "eos_token_id": 2,
}
_LLAMA = {
    "model_type": "llama",
    "vocab_size": VOCAB,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 4,
    "num_hidden_layers": 2,
    "initializer_range": 0.2,
    "attention_dropout": 0.1,
    "eos_token_id": 2,
}
_GEMMA = _LLAMA | {"num_key_value_heads": 2, "head_dim": 16, "bos_token_id": 1}
_GEMMA2 = _GEMMA | {"query_pre_attn_scalar": 9, "sliding_window": 5}
_GPT = {
    "vocab_size": VOCAB,
    "n_embd": 32,
    "n_head": 4,
    "n_layer": 2,
    "n_positions": 128,
    "initializer_range": 0.2,
    "resid_pdrop": 0.1,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
CONFIGS = {
    "t5": _T5,
    "flan": _T5
    | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "num_decoder_layers": 1},
    "llama": _LLAMA | {"num_key_value_heads": 2, "tie_word_embeddings": True, "rope_theta": 500.0},
    "llama-biased": _LLAMA | {"attention_bias": True, "mlp_bias": True, "head_dim": 16},
    # With four heads, a shard's order of heads would not show.
    "codegen": _GPT | {"model_type": "codegen", "n_embd": 64, "n_head": 8, "rotary_dim": 4},
    "gpt2": _GPT | {"model_type": "gpt2"},
    "qwen3": _LLAMA | {"model_type": "qwen3", "num_key_value_heads": 2, "head_dim": 16},
    # Caps so low that they bite.
    "gemma2": _GEMMA2
    | {"model_type": "gemma2", "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
}
# These take no path that one above does not.
_LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
VARIANTS = {
    "qwen2": _LLAMA | {"model_type": "qwen2", "num_key_value_heads": 2, "sliding_window": 4},
    "linear": _LLAMA | {"rope_scaling": {"type": "linear", "factor": 4.0}},
    # Of its four frequencies, one stays, one is blended and two are slowed.
    "llama3": _LLAMA
    | {"rope_scaling": _LLAMA3 | {"rope_type": "llama3", "original_max_position_embeddings": 128}},
    # Of its eight frequencies, one stays, three are blended and four are slowed.
    "qwen3-yarn": CONFIGS["qwen3"]
    | {"use_sliding_window": True, "sliding_window": 6, "max_window_layers": 1}
    | {"rope_scaling": {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512}},
    "gemma": _GEMMA | {"model_type": "gemma", "hidden_act": "gelu"},
    "gemma3": _GEMMA2
    | {"model_type": "gemma3_text", "sliding_window_pattern": 2, "rope_local_base_freq": 50.0}
    | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    "starcoder2": _LLAMA | {"model_type": "starcoder2", "sliding_window": 7, "bos_token_id": 1},
}

# For tests of a whole run, whose time goes into tracing, compiling and running each layer and head.
SMALL = {
    "small": CONFIGS["llama"]
    | {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 1},
    "small-flan": CONFIGS["flan"] | {"num_layers": 1},
}


def toy_generator(name, seed=0):
    """Every weight is random, norms and biases too, so that none can be misplaced unnoticed."""
    model = build((CONFIGS | VARIANTS | SMALL)[name], name, seed)
    random = np.random.RandomState(seed)
    for variable in model.variables:
        if variable.ndim == 1:
            variable.assign(variable.value + random.normal(0, 0.2, variable.shape))
    if model.is_encoder_decoder:  # Or a tied T5 only ever repeats its input.
        model.embedding.weight.assign(model.embedding.weight.value * 0.3)
    return model


def toy_model(name, stop_ids=(2,), seed=0):
    tokenizer = Tokenizer.train(["def add(a, b): return a + b"], VOCAB)
    if name == "qwen2":  # With any other rule for words, it is exported as a Llama.
        pipeline, config = tokenizer.contents
        words = {"type": "Split", "pattern": {"Regex": QWEN2_WORDS}}
        words |= {"behavior": "Isolated", "invert": False}
        steps = [words, pipeline["pre_tokenizer"] | {"use_regex": False}]
        pipeline |= {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}
        tokenizer = Tokenizer(pipeline, config)
    return LanguageModel(toy_generator(name, seed), tokenizer, stop_ids)


def random_pairs(count, seed=0, longest=20):
    """Prompts and targets of many lengths, the first of one id each."""
    random = np.random.RandomState(seed)
    lengths = [(1, 1), *random.randint(2, longest, (count - 1, 2))]
    return [tuple(random.randint(3, VOCAB, n).tolist() for n in pair) for pair in lengths]


def alone(example):
    """A batch of one example and no padding."""
    return pack([example], [0], (1, len(example.context), len(example.target)))


def compile_quickly():
    """For the rest of a test that runs a published model too briefly to repay optimising it."""
    jax.config.update("jax_disable_most_optimizations", True)


def compiled(model, method):
    """`method` of the model under `jit`, with the weights that the model has at each call."""

    @jax.jit
    def call(weights, *arguments):
        with model.using(weights):
            return method(*arguments)

    return lambda *arguments: call([v.value for v in model.variables], *arguments)


def logits_alone(model, prompt, target):
    """`[target_length, vocab]`."""
    return np.asarray(compiled(model, model.call)(alone(model.example(prompt, target)))[0])


def logits_together(model, pairs):
    """`[target_length, vocab]` for each prompt and target. They share a row, to compile once."""
    examples = [model.example(*pair) for pair in pairs]
    lengths = np.sum([(len(one.context), len(one.target)) for one in examples], axis=0)
    batch = pack(examples, [0] * len(examples), (1, *lengths))
    logits = np.asarray(compiled(model, model.call)(batch))
    return [logits[batch.target.segments == i + 1] for i in range(len(examples))]


def assert_close(actual, expected, tolerance=1e-5):
    """Relative to the largest expected value."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() <= tolerance * np.abs(expected).max()


def torch_model(transformers, folder):
    encoder_decoder = transformers.AutoConfig.from_pretrained(folder).is_encoder_decoder
    kind = "AutoModelForSeq2SeqLM" if encoder_decoder else "AutoModelForCausalLM"
    model, report = getattr(transformers, kind).from_pretrained(
        folder, dtype="float32", output_loading_info=True
    )
    assert not report["missing_keys"]
    return model.eval()


def torch_logits(torch, model, prompt, target):
    """`[target_length, vocab]`, by transformers' own shifting of the labels."""
    if model.config.is_encoder_decoder:
        return model(torch.tensor([prompt]), labels=torch.tensor([target])).logits[0]
    return model(torch.tensor([prompt + target])).logits[0, len(prompt) - 1 : -1]


def torch_greedy(torch, model, prompt, new_tokens, **options):
    ids = torch.tensor([prompt])
    output = model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=new_tokens,
        do_sample=False,
        pad_token_id=0,
        **options,
    )
    return output[0, 1 if model.config.is_encoder_decoder else len(prompt) :].tolist()
