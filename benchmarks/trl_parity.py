"""DPO's and GRPO's losses and gradients, beside those of TRL's trainers.

    pip install trl && HF_HUB_OFFLINE=1 python benchmarks/trl_parity.py

Both sides get the same tiny random Llama, the same LoRA adapters, which have moved away from the
reference, and the same token ids. A gradient's error is relative to its largest element.
GRPO's KL term is the paper's, so TRL's later correction of it is switched off.
"""

import tempfile
from pathlib import Path
from typing import Any

import datasets
import jax
import numpy as np
import peft
import torch
import transformers
import trl

from kcode.data.packing import PairPacker
from kcode.data.tokenizer import Tokenizer
from kcode.models import hugging_face, lora
from kcode.models.generator import Generator
from kcode.models.language_model import LanguageModel
from kcode.models.settings import LoraSettings
from kcode.training.objectives.dpo import DPO
from kcode.training.objectives.formulas import group_advantages
from kcode.training.objectives.grpo import GRPO
from kcode.training.objectives.layout import Layout
from kcode.training.rl_settings import RlSettings, algorithm_values

VOCAB, END, GROUP, BETA, TEMPERATURE = 264, 2, 4, 0.1, 0.8
CONFIG = {"model_type": "llama", "vocab_size": VOCAB, "hidden_size": 32, "intermediate_size": 48}
CONFIG |= {"num_attention_heads": 4, "num_hidden_layers": 2, "initializer_range": 0.2}
CONFIG |= {"eos_token_id": END}
TRAINER = {"use_cpu": True, "bf16": False, "report_to": "none", "gradient_checkpointing": False}

Gradients = dict[str, np.ndarray]
RANDOM = np.random.RandomState(0)


def ids(most: int, *end: int) -> list[int]:
    return [*RANDOM.randint(3, VOCAB, RANDOM.randint(2, most)).tolist(), *end]


def saved(folder: Path) -> Generator:
    generator = hugging_face.build(CONFIG, "", seed=0)
    LanguageModel(generator, Tokenizer.train(["def f(): pass"], VOCAB), (END,)).save(folder)
    lora.add_adapters(generator, LoraSettings(4), seed=0)
    for variable in generator.trainable_variables:
        variable.assign(RANDOM.normal(0, 0.05, variable.shape))
    return generator


def trainer_of(kind: Any, folder: Path, generator: Generator, **arguments: Any) -> Any:
    """TRL adds the adapters itself, so that its reference is the model without them."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    trainer = kind(
        transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32),
        processing_class=tokenizer,
        peft_config=peft.LoraConfig(r=4, lora_alpha=8, target_modules="all-linear"),
        **arguments,
    )
    own = {variable.name: np.array(variable.value) for variable in generator.trainable_variables}
    for name, weight in adapters(trainer.model).items():
        weight.data, weight.requires_grad = torch.tensor(own[name]), True
    trainer.current_gradient_accumulation_steps = 1
    return trainer


def adapters(model: Any) -> dict[str, Any]:
    return {
        name.removeprefix("base_model.model.").replace(".default", ""): weight
        for name, weight in model.named_parameters()
        if "lora_" in name and ".default." in name
    }


def compare(
    method: str, objective: Any, loss: Any, gradients: Any, trainer: Any, peer: Any
) -> None:
    peer.backward()
    theirs = {name: weight.grad.numpy() for name, weight in adapters(trainer.model).items()}
    ours = zip(objective.trainable_variables, gradients, strict=True)
    error = max(np.abs(g - theirs[v.name]).max() / np.abs(theirs[v.name]).max() for v, g in ours)
    print(f"{method}: loss {float(loss):.6f}, TRL's {peer.item():.6f}. Gradient error {error:.1e}.")
    assert abs(float(loss) - peer.item()) < 1e-5
    assert error < 1e-3


def values(objective: Any) -> tuple[list[jax.Array], ...]:
    groups = objective.trainable_variables, objective.non_trainable_variables
    return tuple([variable.value for variable in group] for group in groups)


def dpo(folder: Path, generator: Generator) -> None:
    rows = [(ids(8), ids(9, END), ids(9, END)) for _ in range(6)]
    pairs = [(generator.example(p, good), generator.example(p, bad)) for p, good, bad in rows]
    objective = DPO(generator, beta=BETA, nll_weight=0)
    batch = PairPacker(pairs, len(pairs)).batch(0)
    loss, gradients = jax.jit(objective.loss_and_gradients)(*values(objective), batch)

    texts = datasets.Dataset.from_list([{"prompt": "a", "chosen": "b", "rejected": "c"}])
    settings = trl.DPOConfig(str(folder / "out"), beta=BETA, **TRAINER)
    trainer = trainer_of(trl.DPOTrainer, folder, generator, args=settings, train_dataset=texts)
    names = "prompt_ids", "chosen_ids", "rejected_ids"
    inputs = trainer.data_collator([dict(zip(names, row, strict=True)) for row in rows])
    compare("DPO", objective, loss, gradients, trainer, trainer.compute_loss(trainer.model, inputs))


def grpo(folder: Path, generator: Generator) -> None:
    prompts = [prompt for prompt in (ids(8), ids(8)) for _ in range(GROUP)]
    outputs = [ids(9, END) for _ in prompts]
    advantages = group_advantages(RANDOM.rand(2, GROUP)).ravel()
    flags = {"rl": "grpo", "rollouts": len(prompts), "group_size": GROUP, "kl_weight": BETA}
    own = RlSettings.from_flat(algorithm_values(flags | {"rollout_temperature": TEMPERATURE}))
    objective = GRPO(generator, own, np.ones(VOCAB, bool))
    examples = list(map(generator.example, prompts, outputs))
    rollouts = Layout.planned(own, 8, 10).arrange(examples, advantages.tolist())

    @jax.jit
    def step(trainable: Any, frozen: Any, rollouts: Any) -> Any:
        rollouts = jax.tree.map(lambda x: jax.numpy.moveaxis(x, 0, 2), rollouts)
        targets = objective.prepared(trainable, frozen, rollouts)[0] | {"copies": rollouts.copies}
        first = jax.tree.map(lambda x: x[0], (rollouts.batch, targets))
        return objective.loss_and_gradients(trainable, frozen, *first)

    means, gradients = step(*values(objective), rollouts)

    settings = trl.GRPOConfig(
        str(folder / "out"),
        beta=BETA,
        temperature=TEMPERATURE,
        num_generations=GROUP,
        use_bias_correction_kl=False,
        **TRAINER,
    )
    trainer = trainer_of(
        trl.GRPOTrainer,
        folder,
        generator,
        args=settings,
        train_dataset=datasets.Dataset.from_list([{"prompt": "a"}] * 8),
        reward_funcs=lambda completions, **others: [0.0] * len(completions),
    )
    inputs: dict[str, Any] = {"advantages": torch.tensor(advantages, dtype=torch.float32)}
    for name, rows, side in ("prompt", prompts, "left"), ("completion", outputs, "right"):
        tensors = [torch.tensor(row) for row in rows]
        padded = torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_side=side)
        inputs |= {f"{name}_ids": padded, f"{name}_mask": (padded > 0).long()}
    inputs["num_items_in_batch"] = inputs["completion_mask"].sum()
    whole = torch.cat([inputs["prompt_ids"], inputs["completion_ids"]], dim=1)
    with torch.no_grad(), trainer.model.disable_adapter():
        inputs["ref_per_token_logps"] = trainer._get_per_token_logps_and_entropies(
            trainer.model, whole, (whole > 0).long(), inputs["completion_ids"].shape[1]
        )[0]
    peer = trainer.compute_loss(trainer.model, inputs)
    compare(f"GRPO ({settings.loss_type})", objective, means["loss"], gradients, trainer, peer)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        model = saved(Path(name))
        print(f"TRL {trl.__version__}")
        dpo(Path(name), model)
        grpo(Path(name), model)
