"""The memory of a planned run's steps by XLA's GPU compiler, which needs no GPU.

It is a program of its own, since JAX loads that compiler without a GPU only if it is told to run
on the CPU before it starts. It reads the plan's settings, and prints the parts, both as JSON.
"""

import dataclasses
import json
import math
import sys
from collections.abc import Sequence
from typing import Any

import jax
import keras
import numpy as np
import optax
from jax.experimental import topologies

from kcode.data.batch import Batch
from kcode.data.packing import pack, pack_sharing
from kcode.decoding.loop import Loop, Rows, Weights
from kcode.decoding.prefill import prefill_shape
from kcode.decoding.settings import DecodingSettings
from kcode.models import lora
from kcode.models.arithmetic import device_count
from kcode.models.sources import locate
from kcode.models.target import tracing_for, unallocated
from kcode.training.memory.settings import HARDWARE, Hardware, PlanSettings
from kcode.training.memory.work import Work, distribution
from kcode.training.objectives.dpo import DPO
from kcode.training.objectives.grpo import GRPO
from kcode.training.objectives.layout import Layout
from kcode.training.objectives.ppo import PPO
from kcode.training.objectives.sft import Supervised
from kcode.training.optimizer import OptaxOptimizer, adamw
from kcode.training.settings import CommonSettings, OptimizerSettings

# The rates in it steer how operations are fused, and hardly the memory. They are an H100's.
_TARGET = """
gpu_device_info {{
  cuda_compute_capability {{ major: {capability[0]} minor: {capability[1]} }}
  device_memory_size: {memory} core_count: {cores} fpus_per_core: 128 clock_rate_ghz: 1.98
  memory_bandwidth: 3352320000000 l2_cache_size: 52428800
  shared_memory_per_block: 49152 shared_memory_per_block_optin: {shared}
  shared_memory_per_core: {shared} registers_per_block_limit: 65536 registers_per_core_limit: 65536
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
}}
platform_name: "CUDA" dnn_version_info {{ major: 9 minor: 10 }} device_description_str: "{name}"
"""


def gpus(name: str, chip: Hardware, count: int) -> list[jax.Device]:
    """Devices that can be compiled for, and not run on."""
    sizes = {"memory": chip.mebibytes * 2**20, "shared": chip.shared_kibibytes * 2**10}
    target = _TARGET.format(name=name, **sizes, **chip._asdict())
    shape = f"1x1x{count}"
    return topologies.get_topology_desc(name, "cuda", target_config=target, topology=shape).devices


class Steps:
    """The programs of a run, each traced with arguments that have a shape and a layout."""

    def __init__(self, work: Work) -> None:
        self._work, self._mesh = work, keras.distribution.distribution()
        self._new = work.settings.rl.rollout_tokens or work.length // 2
        self._objective = objective = unallocated(self._built)
        weights = {variable.name: self._of(variable) for variable in objective.variables}
        moments = [self._of(variable) for variable in objective.optimizer.variables[:2]]
        for name, variable in objective.optimizer.state().items():
            moments.append(weights.get(name.rpartition("/")[2]) or self._of(variable))
        self.trainable = [weights[variable.name] for variable in objective.trainable_variables]
        self.frozen = [weights[variable.name] for variable in objective.non_trainable_variables]
        self.moments = moments
        self._weights: list[Any] = [weights[variable.name] for variable in work.model.variables]

    def training(self) -> jax.stages.Traced:
        metrics = [self._of(variable) for variable in self._objective.metrics_variables]
        state = self.trainable, self.frozen, self.moments, metrics
        layouts = None, jax.tree.map(lambda x: x.sharding, state)
        step = jax.jit(self._objective.train_step, donate_argnums=0, out_shardings=layouts)
        return step.trace(state, (self._by_rows(self._batch()),))

    def decoding(self) -> tuple[Any, list[jax.stages.Traced]]:
        """The KV caches, and the programs that fill them and decode."""
        work, rl, prompt = self._work, self._work.settings.rl, self._work.length - self._new
        sampling, allowed = rl.sampling(DecodingSettings(self._new)), self._allowed()
        loop, rows = Loop(work.model, sampling, [0], allowed), work.decoding_rows * device_count()
        waiting_rows, shape = prefill_shape(rows, rl.group_size, prompt)

        weights, casts = self._for_decoding(loop)
        state = self._by_rows(loop.empty_state.eval_shape(rows, prompt, self._new))
        waiting = self._by_rows(loop.empty_state.eval_shape(waiting_rows, prompt, 0))
        context = self._by_rows(pack([], [], (*shape, 0)).context)
        prefill = loop.prefill.trace(weights, waiting, context)
        run = loop.run.trace(weights, state, self._by_rows(Rows.idle(rows, prompt, self._new)), 8)
        return (casts, state, waiting), [prefill, run]

    def _for_decoding(self, loop: Loop) -> tuple[Weights, list[jax.ShapeDtypeStruct]]:
        """The loop's weights, and those of them that are copies in another type."""
        model = self._work.model

        def cast(values: Sequence[jax.Array]) -> Weights:
            with model.using(values):
                return loop.weights()

        output = [variable.name for variable in model.variables].index(model.output_matrix.name)
        stored = Weights(self._weights, self._weights[output])
        made = jax.eval_shape(cast, self._weights)
        weights = jax.tree.map(lambda old, new: old.update(dtype=new.dtype), stored, made)
        pairs = zip(jax.tree.leaves(stored), jax.tree.leaves(weights), strict=True)
        return weights, [new for old, new in pairs if old.dtype != new.dtype]

    def _built(self) -> keras.Model:
        model, settings = self._work.model, self._work.settings
        model.remat, kind = self._work.remat, settings.rl.rl
        if settings.lora.lora_rank:
            lora.add_adapters(model, settings.lora, seed=0)
        else:
            lora.train_only(model, adapters=False)
        if kind in ("grpo", "ppo"):
            objective = (GRPO if kind == "grpo" else PPO)(model, settings.rl, self._allowed())
        else:
            objective = (DPO if kind == "dpo" else Supervised)(model, self._work.microbatches)
        update = adamw(OptimizerSettings(max_grad_norm=1), optax.constant_schedule(1e-4))
        objective.compile(optimizer=OptaxOptimizer(update), jit_compile=True)
        objective.optimizer.build(objective.trainable_variables)
        return objective

    def _batch(self) -> Any:
        work, rl = self._work, self._work.settings.rl
        context = work.length - self._new if rl.rl or work.model.is_encoder_decoder else 0
        if rl.rl in ("grpo", "ppo"):
            fitted = dataclasses.replace(rl, part_tokens=work.rows * work.length)
            return Layout.planned(fitted, context, self._new).arrange([], [])
        shape = work.rows * work.microbatches * device_count(), context, work.length - context
        batch: Batch = pack_sharing([], [], shape) if rl.rl == "dpo" else pack([], [], shape, [])
        return batch

    def _allowed(self) -> np.ndarray:
        return np.ones(self._work.model.vocab_size, bool)

    def _of(self, variable: keras.Variable) -> jax.ShapeDtypeStruct:
        layout = self._mesh.get_variable_layout(variable).backend_layout
        return jax.ShapeDtypeStruct(variable.shape, variable.dtype, sharding=layout)

    def _by_rows(self, tree: Any) -> Any:
        def placed(x: Any) -> jax.ShapeDtypeStruct:
            layout = self._mesh.get_data_layout(x.shape).backend_layout
            return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=layout)

        return jax.tree.map(placed, tree)


def measured(work: Work) -> dict[str, float]:
    """What `Work.estimate` estimates."""
    steps, decoding = Steps(work), 0
    if work.decoding_rows:
        held, programs = steps.decoding()
        decoding = _bytes(held) + max(map(_scratch, programs))
    return {
        "weights": _bytes([steps.trainable, steps.frozen]),
        "optimizer": _bytes(steps.moments),
        "step": _scratch(steps.training()),
        "decoding": decoding,
    }


def _bytes(tree: Any) -> int:
    shards = ((x.sharding.shard_shape(x.shape), x.dtype) for x in jax.tree.leaves(tree))
    return sum(math.prod(shape) * dtype.itemsize for shape, dtype in shards)


def _scratch(program: jax.stages.Traced) -> int:
    """All that it takes beside its arguments."""
    # Of a program that does not fit, that pass would spend many minutes on saving a little.
    options = {"xla_disable_hlo_passes": "rematerialization"}
    sizes = program.lower().compile(options).memory_analysis()
    return sizes.temp_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes


def main() -> None:
    settings = PlanSettings.from_flat(json.load(sys.stdin))
    name, model = str(settings.work.hardware), settings.model
    cache = CommonSettings(cache_dir=settings.work.cache_dir).cache_path
    source = locate(str(model.model), model.revision, cache)
    devices = gpus(name, HARDWARE[name], settings.work.devices)
    with distribution(settings, devices).scope(), tracing_for("gpu"):
        print(json.dumps(measured(Work.of(source, settings))))


if __name__ == "__main__":
    main()
