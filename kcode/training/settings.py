"""Where a command runs and writes, and how it trains."""

from pathlib import Path

from kcode.config.settings import Settings, setting
from kcode.errors import InputError


class CommonSettings(Settings):
    """General."""

    backend: str = setting("jax", "The Keras backend.", choices=("jax",), free=True)
    preset: str | None = setting(
        None,
        "Defaults for the other flags. Default: a used folder's own, else original on an "
        "accelerator, else quick.",
        choices=("tiny", "quick", "original"),
    )
    output_dir: str | None = setting(
        None, "The run folder, local or gs://. Default: runs/RECIPE.", free=True
    )
    seed: int = setting(
        0, "Seeds new weights, data order, dropout and sampling.", at_least=0, below=2**32
    )
    cache_dir: str | None = setting(
        None,
        "Where downloads, token ids and compiled programs go. Default: each one's usual place.",
        free=True,
    )
    json: bool = setting(False, "Prints the result as one JSON object.", free=True)

    @property
    def cache_path(self) -> Path | None:
        return Path(self.cache_dir).expanduser() if self.cache_dir else None


class DeviceSettings(Settings):
    """Devices."""

    device: str | None = setting(
        None,
        "The kind of device. Default: the best there is. All of that kind are used.",
        choices=("cpu", "gpu", "cuda", "tpu"),
        free=True,
    )
    shard_weights: bool = setting(
        False, "FSDP: shards weights and optimizer state over the devices.", free=True
    )
    tensor_parallel: int = setting(
        1, "Splits each layer's heads and inner width over so many devices.", at_least=1, free=True
    )
    multi_host: bool = setting(
        False, "Joins the other hosts of a TPU pod or a Slurm job, which JAX finds.", free=True
    )
    coordinator: str | None = setting(
        None, "HOST:PORT of process 0, to join several processes by hand.", free=True
    )
    num_processes: int | None = setting(None, "How many processes join.", at_least=1, free=True)
    process_id: int | None = setting(None, "This process's number, from 0.", at_least=0, free=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.coordinator, self.num_processes, self.process_id) == (None, None, None):
            return
        if self.coordinator is None or self.num_processes is None or self.process_id is None:
            raise InputError("Give --coordinator, --num-processes and --process-id together.")
        if not self.coordinator.rpartition(":")[2].isdigit() or ":" not in self.coordinator:
            raise InputError(f"--coordinator={self.coordinator} has no port; give HOST:PORT.")
        if self.process_id >= self.num_processes:
            raise InputError(
                f"--process-id={self.process_id} is out of range; with --num-processes="
                f"{self.num_processes} it must be below {self.num_processes}."
            )


class OptimizerSettings(Settings):
    """Optimizer: AdamW, with a linear warm-up."""

    learning_rate: float = setting(5e-4, "The peak rate.", above=0)
    warmup_fraction: float = setting(0.1, "The share of steps that warm up.", at_least=0, below=1)
    schedule: str = setting(
        "linear",
        "After the warm-up, the rate falls to zero in a line or along half a cosine, or stays.",
        choices=("linear", "cosine", "constant"),
    )
    weight_decay: float = setting(1e-3, "Decoupled decay, not on norms or biases.", at_least=0)
    adam_beta1: float = setting(0.9, "The decay of the gradient's mean.", at_least=0, below=1)
    adam_beta2: float = setting(0.999, "The decay of its mean square.", at_least=0, below=1)
    adam_epsilon: float = setting(1e-6, "Added to the root of the mean square.", above=0)
    max_grad_norm: float = setting(0.0, "Clips the gradient's norm; 0 for never.", at_least=0)
    warmup_steps: int = setting(0, "If above 0, in place of --warmup-fraction.", at_least=0)


class TrainingSettings(Settings):
    """Training."""

    batch_size: int = setting(16, "The most examples in one update, over all devices.", at_least=1)
    # These two are free because a run may be planned anew.
    epochs: int = setting(1, "Passes over the training data.", at_least=1, sticky=True)
    max_steps: int | None = setting(
        None, "Updates to take, in place of --epochs.", at_least=1, sticky=True
    )
    eval_steps: int | None = setting(
        None, "Steps between validations. Default: one epoch.", at_least=1
    )
    accumulation: int = setting(
        1,
        "Gradient accumulation: splits each batch into so many microbatches, to save memory.",
        at_least=1,
        free=True,
    )
    remat: bool = setting(
        False,
        "Gradient checkpointing: recomputes activations in the backward pass, to save memory.",
        free=True,
    )
    save_steps: int | None = setting(
        None, "Also saves every so many steps, besides at each validation.", at_least=1, free=True
    )
    save_minutes: float = setting(
        10.0, "Also saves when so long has passed without a save.", above=0, free=True
    )
    keep_checkpoints: int = setting(
        2, "How many of the last checkpoints stay, besides the best.", at_least=1, free=True
    )
    dry_run: bool = setting(
        False, "Shows the settings, the data's size and the first batch, and stops.", free=True
    )

    def steps(self, steps_per_epoch: int) -> int:
        """The length of the run."""
        return self.max_steps or self.epochs * steps_per_epoch
