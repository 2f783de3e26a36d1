"""The memory that each recipe's full-size model needs. The weights are zeros; nothing downloads.

    python benchmarks/memory.py mbpp

For `mbpp` and `causal_lm`, one step is run and the process's peak is read. An accelerator's steps
are too much work for a CPU, so they are compiled at their fullest, and XLA says what each
would hold: arguments, results and scratch memory.
"""

import argparse
import resource
from typing import Any

import kcode  # noqa: F401  (picks the Keras backend)

# isort: split
import jax
import keras
import numpy as np
import optax

from kcode.decoding.loop import Loop, Rows
from kcode.models import lora
from kcode.models.generator import Generator
from kcode.models.hugging_face import build
from kcode.models.settings import LoraSettings
from kcode.tasks.translate.presets import PRESETS
from kcode.tasks.translate.settings import TrainSettings
from kcode.training.devices.mesh import using_devices
from kcode.training.objectives.layout import Layout
from kcode.training.objectives.ppo import PPO
from kcode.training.optimizer import OptaxOptimizer
from kcode.training.settings import DeviceSettings, OptimizerSettings, TrainingSettings
from kcode.training.sft import supervised_phase

CODET5_BASE = {
    "model_type": "t5",
    "vocab_size": 32132,
    "d_model": 768,
    "d_ff": 3072,
    "d_kv": 64,
    "num_heads": 12,
    "num_layers": 12,
    "decoder_start_token_id": 0,
}
CODEGEN_350M = {
    "model_type": "codegen",
    "vocab_size": 51200,
    "n_embd": 1024,
    "n_head": 16,
    "n_layer": 20,
    "rotary_dim": 32,
}
LONGEST = 750
ACCELERATOR_DEFAULTS = {"part_tokens": 4096, "decode_batch_size": 64}  # A CPU has smaller ones.


def state_of(objective: keras.Model) -> tuple[list[jax.Array], ...]:
    if not objective.optimizer.built:
        objective.optimizer.build(objective.trainable_variables)
    groups = [objective.trainable_variables, objective.non_trainable_variables]
    groups += [objective.optimizer.variables, objective.metrics_variables]
    return tuple([variable.value for variable in group] for group in groups)


def supervised(
    model: Generator, prompt: int, target: int, training: TrainingSettings
) -> tuple[keras.Model, Any]:
    examples = [model.example([5] * prompt, [6] * target)] * training.batch_size
    phase = supervised_phase(model, examples, dict, training, OptimizerSettings(), seed=0)
    return phase.compiled(), (phase.batch(0),)


def held(function: Any, *arguments: Any) -> int:
    memory = function.lower(*arguments).compile().memory_analysis()
    results = memory.output_size_in_bytes - memory.alias_size_in_bytes
    return memory.argument_size_in_bytes + results + memory.temp_size_in_bytes


def peak_of_step(objective: keras.Model, batch: Any) -> int:
    step = jax.jit(objective.train_step, donate_argnums=0)
    jax.block_until_ready(step(state_of(objective), batch))
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def mbpp() -> dict[str, int]:
    model, training = build(CODET5_BASE, "", seed=None), TrainingSettings(batch_size=16)
    return {
        "16 × (48 + 128), the process's peak": peak_of_step(*supervised(model, 48, 128, training))
    }


def causal_lm() -> dict[str, int]:
    """A CPU computes a block at a time, so two of them need as much as any larger batch."""
    model = build(CODEGEN_350M, "", seed=None)
    on_cpu = TrainingSettings(batch_size=2, accumulation=2, remat=True)
    objective, batch = supervised(model, 1, 1024, on_cpu)
    step, state = jax.jit(objective.train_step, donate_argnums=0), state_of(objective)
    eight = jax.tree.map(lambda x: x.repeat(4, axis=0), batch)
    return {
        "8 × 1024 in two parts, by XLA": held(step, state, eight),
        f"{model.count_params():,} weights, the process's peak": peak_of_step(objective, batch),
    }


def translate() -> dict[str, int]:
    model = build(CODET5_BASE, "", seed=None)
    settings = TrainSettings.from_flat(PRESETS["accelerator"] | ACCELERATOR_DEFAULTS)
    model.set_precision(settings.model.precision)
    lora.add_adapters(model, LoraSettings(lora_rank=16, lora_targets=("q", "v")), seed=0)
    allowed, model.remat = np.ones(model.vocab_size, bool), settings.training.remat

    ppo = PPO(model, settings.rl, allowed)
    ppo.compile(optimizer=OptaxOptimizer(optax.adam(1e-4)))
    rollouts = Layout.planned(settings.rl, LONGEST, LONGEST).arrange([], [])
    found = {"PPO": held(jax.jit(ppo.train_step, donate_argnums=0), state_of(ppo), (rollouts,))}

    lora.train_only(model, adapters=False)
    objective, batch = supervised(model, LONGEST, LONGEST, settings.training)
    state = state_of(objective)
    found["supervised"] = held(jax.jit(objective.train_step, donate_argnums=0), state, batch)

    loop, rows = (
        Loop(model, settings.decoding, [2], allowed),
        settings.decoding.decode_batch_size,
    )
    cache = jax.eval_shape(lambda: model.empty_state(rows, LONGEST, LONGEST))
    weights = jax.eval_shape(loop.weights)
    decoding = held(loop.run, weights, cache, Rows.idle(rows, LONGEST, LONGEST), 8)
    waiting = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(cache)) // 2
    moments = sum(x.nbytes for x in state[2])
    return found | {"decoding, with waiting prompts and Adam's state": decoding + waiting + moments}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    recipes = {"mbpp": mbpp, "causal_lm": causal_lm, "translate": translate}
    parser.add_argument("recipe", choices=recipes)
    with using_devices(DeviceSettings(device="cpu")):
        for name, size in recipes[parser.parse_args().recipe]().items():
            print(f"{name}: {size / 1e9:.1f} GB")


if __name__ == "__main__":
    main()
