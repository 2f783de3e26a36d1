"""The flags of every verb but `explore`."""

from kcode.config.settings import Settings, group, setting
from kcode.errors import InputError
from kcode.metrics.features import SPACES
from kcode.training.settings import (
    CommonSettings,
    DeviceSettings,
    OptimizerSettings,
    TrainingSettings,
)

EMPTY_PROMPT = "[START]kernel void [HOLE]}[END]"


class ToolSettings(Settings):
    """Compilers."""

    clang: str | None = setting(
        None, "The program that preprocesses and makes IR. Default: clang, on PATH.", free=True
    )
    workers: int | None = setting(
        None, "Kernels compiled at once. Default: one per usable core.", at_least=1, free=True
    )


class DataSettings(Settings):
    """Data."""

    # These two are free because a resumed run compares the contents, so that they may move.
    data: tuple[str, ...] = setting(
        ("starter",),
        "starter, or a folder, archive, record file or file of kernels. May repeat.",
        sticky=True,
        separator=None,
    )
    pretrain_data: tuple[str, ...] = setting(
        (),
        "Likewise, to pre-train on. Its .c files give their functions.",
        sticky=True,
        separator=None,
    )
    test_fraction: float = setting(0.05, "Held out as targets for search.", at_least=0, below=1)
    validation_fraction: float = setting(0.05, "Held out for validation.", above=0, below=1)
    split_seed: int = setting(0, "Draws the splits.", at_least=0, below=2**32)


class ArchitectureSettings(Settings):
    """The model."""

    model: str | None = setting(
        None, "A run to go on from, with its sizes and words. Default: a new model.", sticky=True
    )
    filler: str = setting(
        "causal",
        "Learns every token and fills from a cache, or is the original's BERT.",
        choices=("causal", "bert"),
    )
    layers: int = setting(2, "Transformer layers.", at_least=1, at_most=96)
    hidden_size: int = setting(768, "Their width.", at_least=8, at_most=8192)
    heads: int = setting(12, "Attention heads.", at_least=1, at_most=128)
    intermediate_size: int = setting(768, "The feed-forward width.", at_least=8, at_most=65536)
    dropout: float = setting(0.1, "On attention, and in BERT on states too.", at_least=0, below=1)
    sequence_length: int = setting(768, "Ids in a row.", at_least=32, at_most=8192)
    directed: tuple[str, ...] = setting(
        (), "BenchDirect: the model also reads features of these spaces.", choices=tuple(SPACES)
    )


class HoleSettings(Settings):
    """Holes."""

    hole_fraction: float = setting(
        0.9, "A hole's length is drawn up to this share of its kernel's.", above=0, at_most=1
    )
    hole_length: int | None = setting(None, "Up to so many tokens, in place of that.", at_least=0)
    hole_mean: float | None = setting(None, "Or normally, within --hole-length.", at_least=0)
    hole_deviation: float = setting(
        1.0, "That distribution's standard deviation.", above=0, at_most=1000
    )
    statement_holes: float = setting(
        0.0, "The share of holes that hide whole statements.", at_least=0, at_most=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hole_mean is None and self.hole_deviation != 1:
            raise InputError("--hole-deviation does nothing without --hole-mean; drop it.")
        if self.hole_mean is not None and (
            self.hole_length is None or self.hole_mean > self.hole_length
        ):
            raise InputError("--hole-mean needs a --hole-length that is at least as large.")


class ExampleSettings(Settings):
    """Training examples."""

    max_predictions: int = setting(1, "BERT's holes stop once they hide so many.", at_least=1)
    mask_prob: float = setting(0.6, "Or, in BERT, this share of the kernel.", above=0, at_most=1)
    open_holes: float = setting(
        0.0, "The share of holes that reach the closing brace.", at_least=0, at_most=1
    )
    slices: float = setting(
        0.0,
        "The share of visits that take only some of a kernel's statements.",
        at_least=0,
        at_most=1,
    )
    pack: bool = setting(False, "Puts several kernels in a row.")
    names: str = setting(
        "random",
        "Variables get letters anew at each visit, or keep a, b, c.",
        choices=("random", "ordered"),
    )
    long_kernels: str = setting(
        "cut", "For those that overfill a row.", choices=("cut", "drop", "slice")
    )
    pretrain_steps: int | None = setting(None, "Updates on --pretrain-data.", at_least=1)
    compile_reward_from: int | None = setting(
        None,
        "From this step of fine-tuning, an example whose fill compiles has no loss.",
        at_least=0,
    )


class RoundSettings(Settings):
    """Learning from the compiler."""

    rollouts: int = setting(
        0,
        "Holes filled after each validation. Fills that compile and are new join the data.",
        at_least=0,
    )
    rollout_temperature: float = setting(1.0, "They are sampled at this.", above=0)


class MethodSettings(Settings):
    """The update."""

    optimizer: str = setting(
        "adamw",
        "Muon updates the matrices, and leaves the rest to Adam.",
        choices=("adamw", "muon"),
    )


class ObserverSettings(Settings):
    """After each validation."""

    epoch_samples: int = setting(6, "Kernels to sample and store.", at_least=0, sticky=True)
    print_samples: bool = setting(False, "Prints them too.", free=True)
    notify: str | None = setting(
        None,
        "A command, or module:function, that is given each event as JSON.",
        free=True,
        secret=True,
    )


class FillingSettings(Settings):
    """Filling holes."""

    temperature: float = setting(0.7, "0 takes the likeliest token.", at_least=0, free=True)
    top_p: float = setting(
        1.0, "Draws from the likeliest tokens that add up to p.", above=0, at_most=1, free=True
    )
    max_new_tokens: int | None = setting(
        None,
        "The most tokens in a hole. Default: what the row has room for.",
        at_least=1,
        free=True,
    )
    decode_batch_size: int = setting(32, "Holes filled at once.", at_least=1, free=True)
    guard: bool = setting(
        True, "Draws only tokens that keep syntax, names and types right.", sticky=True
    )


class CountSettings(Settings):
    """Samples."""

    count: int = setting(100, "Kernels to sample.", at_least=1, at_most=10**7, free=True)
    spaces: tuple[str, ...] = setting(
        (), "Features to store with each, besides Grewe's.", choices=tuple(SPACES), free=True
    )


class TrainSettings(Settings):
    common: CommonSettings = group()
    data: DataSettings = group()
    architecture: ArchitectureSettings = group()
    holes: HoleSettings = group()
    examples: ExampleSettings = group()
    rounds: RoundSettings = group()
    training: TrainingSettings = group()
    optimizer: OptimizerSettings = group()
    method: MethodSettings = group()
    observers: ObserverSettings = group()
    filling: FillingSettings = group()
    count: CountSettings = group()
    tools: ToolSettings = group()
    devices: DeviceSettings = group()


class CorpusSettings(Settings):
    common: CommonSettings = group()
    data: DataSettings = group()
    tools: ToolSettings = group()


class TrainedSettings(Settings):
    """The model."""

    model: str | None = setting(None, "A run, or its model folder. Default: --output-dir.")
    checkpoint_step: int | None = setting(None, "Takes a run's weights at this step.", at_least=1)
    prompt: str = setting(EMPTY_PROMPT, "A kernel with one [HOLE] or more, or a file of one.")


class UsingSettings(Settings):
    """All that it takes to fill holes with a trained model."""

    common: CommonSettings = group()
    trained: TrainedSettings = group()
    filling: FillingSettings = group()
    tools: ToolSettings = group()
    devices: DeviceSettings = group()


class SampleSettings(Settings):
    using: UsingSettings = group()
    count: CountSettings = group()


class BeamSettings(Settings):
    """The beam."""

    beam_width: int = setting(8, "Kernels that survive a generation.", at_least=1, at_most=4096)
    workload: int = setting(16, "Holes filled in each of them.", at_least=1, at_most=65_536)
    depth: int = setting(10, "Generations after the first.", at_least=0)
    beam_dropout: float = setting(
        0.15, "The chance that a survivor gives way to another candidate.", at_least=0, at_most=1
    )
    insertions: float = setting(
        0.0,
        "The share of holes that hide nothing and must gain a statement.",
        at_least=0,
        at_most=1,
    )
    recombinations: float | None = setting(
        None,
        "The share of candidates made of measured statements. As many are filled afresh from the "
        "prompt. Default: 0.25 in Grewe's space, the only one that has them.",
        at_least=0,
        at_most=0.5,
    )
    must_write: bool = setting(
        True, "Keeps only kernels that write to global memory, and have no undefined or idle code."
    )
    start: str | None = setting(
        None,
        "From --prompt, the corpus's nearest kernels, its next one, or earlier searches' nearest. "
        "Default: nearest, unless there is a --prompt or no corpus.",
        choices=("prompt", "nearest", "corpus", "earlier"),
    )
    direct: bool | None = setting(
        None, "Shows the model the target. Default: if it was trained to read that space."
    )
    store_candidates: bool = setting(False, "Stores every candidate, and not only survivors.")


class SearchingSettings(Settings):
    """All that it takes to search, but the targets."""

    using: UsingSettings = group()
    beam: BeamSettings = group()
    holes: HoleSettings = group()


class TargetSettings(Settings):
    """Features."""

    space: str = setting("grewe", "The last two need clang.", choices=tuple(SPACES))
    target: str | None = setting(
        None,
        "NAME=N,… or a JSON file of them, or a kernel file. For search, also a suite's "
        "folder, grid, or the run's test or validation split.",
    )
    header: str | None = setting(None, "A file of declarations that the kernel files need.")
    limit: int | None = setting(None, "Only the first so many targets or kernels.", at_least=1)


class KnownSettings(Settings):
    """Targets that the corpus has."""

    skip_known: bool = setting(False, "Drops a target that a training kernel matches exactly.")


class SearchSettings(Settings):
    targets: TargetSettings = group()
    known: KnownSettings = group()
    searching: SearchingSettings = group()


class FileSettings(Settings):
    """What to measure."""

    file: str | None = setting(None, "A file, folder, archive or record file.", positional=True)


class FeaturesSettings(Settings):
    files: FileSettings = group()
    targets: TargetSettings = group()
    common: CommonSettings = group()
    tools: ToolSettings = group()

    def __post_init__(self) -> None:
        if not self.files.file:
            raise InputError("Give the file or the folder whose kernels are to be measured.")
