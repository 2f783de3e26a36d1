"""kcode's models against transformers, through the files that users exchange."""

import json

import numpy as np
import pytest
from huggingface_hub import try_to_load_from_cache
from safetensors.numpy import load_file, save_file
from tokenizers import ByteLevelBPETokenizer

from kcode.decoding.engine import Engine, Request
from kcode.decoding.settings import DecodingSettings
from kcode.models.language_model import load_model
from kcode.models.lora import add_adapters
from kcode.models.settings import LoraSettings, ModelSettings
from kcode.models.sources import locate
from kcode.training.objectives.sft import Supervised
from tests import toys
from tests.toys import (
    assert_close,
    logits_alone,
    logits_together,
    torch_greedy,
    torch_logits,
    torch_model,
)

CODE = "def fib(n):\n\tif n < 2:\r\n        return n\n    return fib(n - 1) + {2: fib}[2](n - 2)\n"
CODEGEN = "Salesforce/codegen-350M-mono"
HAS_CODEGEN = isinstance(try_to_load_from_cache(CODEGEN, "pytorch_model.bin"), str)
TEXTS = [
    "translate English to German: The house is small, and the garden behind it is very old.",
    "def is_prime(n):",
    "Answer the question. " * 40 + "What is the capital of France?",
]


def load(folder):
    return load_model(locate(str(folder)), ModelSettings())


def check_against(torch, references, model, prompts, target, more=()):
    """Logits agree to 1e-4 of the largest, and greedy outputs are equal.

    Returns the logits of `more` pairs, which are compiled with the rest.
    """
    logits = logits_together(model.generator, [*((prompt, target) for prompt in prompts), *more])
    # A repaired vocabulary has new rows from where the original's pieces end.
    shared = 32100 if model.has_new_rows and references[0].config.vocab_size == 32128 else None
    banned = tuple(range(shared, model.generator.vocab_size)) if shared else ()
    engine = Engine(model, DecodingSettings(max_new_tokens=20, banned_ids=banned))
    outputs = engine.generate([Request(prompt) for prompt in prompts])
    for reference in references:
        for prompt, actual, (output,) in zip(prompts, logits, outputs, strict=False):
            with torch.no_grad():
                expected = torch_logits(torch, reference, prompt, target).numpy()
            assert_close(actual[:, :shared], expected[:, :shared], 1e-4)
            assert output.ids == torch_greedy(torch, reference, prompt, 20)
    return logits[len(prompts) :]


@pytest.mark.slow
@pytest.mark.parametrize("name", toys.CONFIGS | toys.VARIANTS)
def test_an_export_computes_the_same_in_transformers_and_comes_back_sharded(
    name, torch, transformers, tmp_path
):
    model = toys.toy_model(name)
    model.save(tmp_path / "ours")
    reference = torch_model(transformers, tmp_path / "ours")
    _, (prompt, target), (other, _) = toys.random_pairs(3, longest=40)
    check_against(torch, [reference], model, [prompt, other], target)

    reference.save_pretrained(tmp_path / "theirs", max_shard_size="40KB")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "ours")
    assert tokenizer.encode(CODE, add_special_tokens=False) == model.tokenizer.encode(CODE)
    # For Qwen2, AutoTokenizer has put Qwen's own class in place of the one that is named.
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(tmp_path / "ours")
    tokenizer.save_pretrained(tmp_path / "theirs")
    assert (tmp_path / "theirs/model.safetensors.index.json").exists()
    pairs = [(prompt, target), (other, target)]
    logits, _ = logits_together(load(tmp_path / "theirs").generator, pairs)
    assert_close(logits, torch_logits(torch, reference, prompt, target).detach())


@pytest.mark.parametrize("name", toys.CONFIGS)
def test_gradients_of_a_packed_batch(name, torch, transformers, tmp_path):
    model, pairs = toys.toy_model(name), toys.random_pairs(5)
    model.save(tmp_path)
    reference = torch_model(transformers, tmp_path)
    logits = torch.cat([torch_logits(torch, reference, *pair) for pair in pairs])
    expected = torch.nn.functional.cross_entropy(
        logits, torch.tensor([i for _, target in pairs for i in target])
    )
    expected.backward()

    generator = model.generator
    batch = toys.pack([generator.example(*pair) for pair in pairs], [0, 1, 0, 1, 0], (2, 64, 64))
    weights = [variable.value for variable in generator.variables]
    loss, gradients = toys.jax.jit(Supervised(generator).loss_and_gradients)(weights, [], batch)
    assert_close(loss, expected.detach())
    parameters = dict(reference.named_parameters(remove_duplicate=False))
    for variable, gradient in zip(generator.variables, gradients, strict=True):
        assert_close(gradient, parameters[variable.name].grad, 1e-4)


@pytest.mark.parametrize("name", ["flan", "llama", "gpt2"])
def test_adapters_are_merged_into_the_export(name, torch, transformers, tmp_path):
    model, (prompt, target) = toys.toy_model(name), toys.random_pairs(2)[1]
    plain = logits_alone(model.generator, prompt, target)
    add_adapters(model.generator, LoraSettings(lora_rank=2, lora_alpha=3), seed=0)
    for variable in model.generator.trainable_variables:
        variable.assign(np.random.RandomState(0).normal(0, 0.1, variable.shape))
    adapted = logits_alone(model.generator, prompt, target)
    assert np.abs(adapted - plain).max() > 0.1
    model.save(tmp_path)
    reference = torch_model(transformers, tmp_path)
    assert_close(adapted, torch_logits(torch, reference, prompt, target).detach())


def test_codet5_file_layout(torch, transformers, tmp_path):
    """`pytorch_model.bin`, `vocab.json` and `merges.txt`, a RoBERTa frame, and eos 2."""
    trainer = ByteLevelBPETokenizer()
    specials = ["<pad>", "<s>", "</s>", "<unk>", "<mask>"]
    trainer.train_from_iterator([CODE, *TEXTS], 320, 1, False, specials)
    trainer.save_model(str(tmp_path))
    sentinels = [f"<extra_id_{number}>" for number in range(99, -1, -1)]
    names = dict(zip(["pad", "bos", "eos", "unk", "mask"], specials, strict=True))
    special_map = {f"{role}_token": token for role, token in names.items()}
    config = toys.CONFIGS["t5"] | {"vocab_size": 420, "bos_token_id": 1, "n_positions": 512}
    files = {
        "config.json": config | {"architectures": ["T5ForConditionalGeneration"]},
        "added_tokens.json": {token: 320 + index for index, token in enumerate(sentinels)},
        "special_tokens_map.json": special_map | {"additional_special_tokens": sentinels},
        "tokenizer_config.json": {"tokenizer_class": "RobertaTokenizer", "add_prefix_space": False},
    }
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content))
    torch.manual_seed(0)
    reference = transformers.T5ForConditionalGeneration(
        transformers.AutoConfig.from_pretrained(tmp_path)
    ).eval()
    reference.shared.weight.data *= 0.3
    stray = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"
    torch.save(reference.state_dict() | {stray: torch.ones(8, 3)}, tmp_path / "pytorch_model.bin")

    model = load(tmp_path)
    prompts, target = [model.encode_prompt(text) for text in TEXTS], model.encode_target(CODE)
    assert target == transformers.AutoTokenizer.from_pretrained(tmp_path)(CODE).input_ids
    assert (target[0], target[-1], model.has_new_rows) == (1, 2, False)
    model.save(tmp_path / "export")
    exported = torch_model(transformers, tmp_path / "export")
    check_against(torch, [reference, exported], model, prompts, target)


@pytest.mark.slow
def test_gemma3_with_vision_is_its_text_model(torch, transformers, tmp_path):
    toys.toy_model("gemma3").tokenizer.save(tmp_path)
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    vision |= {"num_hidden_layers": 1, "image_size": 8, "patch_size": 4}
    text = {key: value for key, value in toys.VARIANTS["gemma3"].items() if key != "model_type"}
    config = transformers.Gemma3Config(
        text_config=text, vision_config=vision, mm_tokens_per_image=4
    )
    torch.manual_seed(0)
    reference = transformers.Gemma3ForConditionalGeneration(config).eval()
    reference.save_pretrained(tmp_path)
    model, pair = load(tmp_path), toys.random_pairs(2)[1]
    assert model.base is None  # PEFT would not find the projections by their names.
    model.save(tmp_path / "export")
    for one in reference, torch_model(transformers, tmp_path / "export"):
        expected = torch_logits(torch, one, *pair).detach()
        assert_close(logits_alone(model.generator, *pair), expected, 1e-4)


def test_gpt2_weights_without_their_prefix_and_with_masks(tmp_path):
    model, pair = toys.toy_model("gpt2"), toys.random_pairs(2)[1]
    model.save(tmp_path)
    stored = load_file(tmp_path / "model.safetensors")
    bare = {name.removeprefix("transformer."): value for name, value in stored.items()}
    save_file(bare | {"h.0.attn.bias": np.ones((1, 1, 4, 4))}, tmp_path / "model.safetensors")
    expected = logits_alone(model.generator, *pair)
    assert_close(logits_alone(load(tmp_path).generator, *pair), expected)


def test_codegen_file_layout(torch, transformers, tmp_path):
    """`pytorch_model.bin` with masks, spare rows, and added tokens for runs of spaces and tabs."""
    trainer = ByteLevelBPETokenizer()
    trainer.train_from_iterator(TEXTS, 299, 1, False)
    trainer.save_model(str(tmp_path))
    vocabulary = json.loads((tmp_path / "vocab.json").read_text()) | {"<|endoftext|>": 299}
    runs = [" " * count for count in range(31, 1, -1)] + ["\t" * count for count in range(9, 1, -1)]
    files = {
        "config.json": toys.CONFIGS["codegen"] | {"vocab_size": 352, "eos_token_id": 299},
        "vocab.json": vocabulary,
        "added_tokens.json": {token: 300 + index for index, token in enumerate(runs)},
        "tokenizer_config.json": {"tokenizer_class": "CodeGenTokenizer"},
    }
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content))
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(tmp_path)
    reference = transformers.CodeGenForCausalLM(config).eval()
    reference.lm_head.bias.data[338:] = -100  # transformers would generate the spare rows.
    mask = {"transformer.h.0.attn.causal_mask": torch.ones(1, 1, 8, 8, dtype=torch.uint8)}
    torch.save(reference.state_dict() | mask, tmp_path / "pytorch_model.bin")

    model, text = load(tmp_path), f"a{' ' * 35}b\n\t\t\tc  "
    ids = model.tokenizer.encode(text)
    # The longest run first: 31 spaces and then 4, three tabs, and two spaces.
    assert [index for index in ids if index >= 300] == [300, 327, 336, 329]
    assert (model.tokenizer.decode(ids), model.stop_ids, model.has_new_rows) == (
        text,
        (299,),
        False,
    )
    target = model.encode_target(CODE)
    assert target[:-1] == transformers.AutoTokenizer.from_pretrained(tmp_path)(CODE).input_ids
    check_against(torch, [reference], model, [ids], target)
    model.save(tmp_path / "export")
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "export")(text).input_ids == ids


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "google-t5/t5-small",
        "google/flan-t5-small",
        "HuggingFaceTB/SmolLM2-135M",
        "distilbert/distilgpt2",
        # 800 MB, and so only for those who have it already: `hf download` it first.
        pytest.param(CODEGEN, marks=pytest.mark.skipif(not HAS_CODEGEN, reason=f"no {CODEGEN}")),
    ],
)
def test_published_models(name, torch, transformers, hub_folder, tmp_path):
    if name != "distilbert/distilgpt2":  # This one compiles as for users.
        toys.compile_quickly()
    folder = hub_folder(name)
    model, original = load(folder), transformers.AutoTokenizer.from_pretrained(folder)
    prompts = [original(text).input_ids for text in TEXTS]
    code = prompts[0], model.encode_target(CODE)
    (logits,) = check_against(
        torch, [torch_model(transformers, folder)], model, prompts, prompts[0], [code]
    )

    model.save(tmp_path)
    exported = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert exported.decode(exported(CODE).input_ids, skip_special_tokens=True) == CODE
    with torch.no_grad():
        expected = torch_logits(torch, torch_model(transformers, tmp_path), *code)
    assert_close(logits, expected, 1e-4)
