"""How weights lie on a mesh of two axes: FSDP along one, and tensor parallelism along the other."""

import jax
import keras

from kcode.errors import InputError
from kcode.models.arithmetic import axes_of

BATCH, MODEL = "batch", "model"

# As in Megatron-LM (arXiv 1909.08053), a block's first projections are split by their outputs and
# its last by their inputs, so that only the block's result is summed over devices.
_FIRST = r".*(\.([qkv](_proj)?|gate_proj|up_proj|wi(_[01])?|fc_in)|layers\.\d+\.mlp\.c_fc)"
_LAST = r".*(\.(o|o_proj|out_proj|down_proj|wo|fc_out)|layers\.\d+\.mlp\.c_proj)"
_SPLIT = {
    rf"{_FIRST}\.(weight|scales|lora_B\.weight)$": (MODEL, None),
    rf"{_FIRST}\.bias$": (MODEL,),
    rf"{_LAST}\.(weight|scales|lora_A\.weight)$": (None, MODEL),
    r".*\b(embed_tokens|shared|wte|lm_head)\.weight$": (MODEL, None),
}


class Sharded(keras.distribution.ModelParallel):
    """The rows of a batch lie along the mesh's first axis, and each layer's heads along its second.

    Args:
        devices: those to use. Neighbours share a layer, since they talk the most.
        tensor_parallel: the length of the second axis.
        shard_weights: FSDP (ZeRO-3), which splits every variable along the first axis too, by the
            longest of its other axes that divides evenly.
    """

    def __init__(
        self, devices: list[jax.Device], tensor_parallel: int = 1, shard_weights: bool = False
    ) -> None:
        replicas, rest = divmod(len(devices), tensor_parallel)
        if rest:
            raise InputError(
                f"--tensor-parallel={tensor_parallel} does not divide the number of devices, which "
                f"is {len(devices)}. Give a number that does."
            )
        mesh = keras.distribution.DeviceMesh((replicas, tensor_parallel), (BATCH, MODEL), devices)
        layouts = keras.distribution.LayoutMap(mesh)
        layouts.update(_SPLIT if tensor_parallel > 1 else {})
        super().__init__(layout_map=layouts, batch_dim_name=BATCH, auto_shard_dataset=False)
        self.tensor_parallel = tensor_parallel
        self._shards_weights = shard_weights and replicas > 1

    def get_variable_layout(self, variable: keras.Variable) -> keras.distribution.TensorLayout:
        """An axis that does not divide, such as CodeT5's 32,100 rows, stays whole."""
        (replicas, parts), shape = self.device_mesh.shape, variable.shape
        wanted = zip(axes_of(super().get_variable_layout(variable)), shape, strict=True)
        axes = [None if name == MODEL and size % parts else name for name, size in wanted]
        free = [i for i, size in enumerate(shape) if not axes[i] and size % replicas == 0]
        if self._shards_weights and free and BATCH not in axes:
            axes[max(free, key=shape.__getitem__)] = BATCH
        return keras.distribution.TensorLayout(axes, self.device_mesh)
