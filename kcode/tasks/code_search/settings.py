"""The flags of every verb."""

from kcode.config.settings import Settings, group, setting
from kcode.errors import InputError
from kcode.metrics.similarity import MEASURES
from kcode.tasks.code_search.presets import names_joint
from kcode.training.settings import (
    CommonSettings,
    DeviceSettings,
    OptimizerSettings,
    TrainingSettings,
)


class EmbedderSettings(Settings):
    """Model."""

    # These three are free because a run compares the contents, so that a folder may move.
    model: str | None = setting(
        None,
        "A BERT, RoBERTa or MPNet on the hub or in a folder, a run folder, JointEmbeder to train "
        "that from scratch, or SelfAttnModel for all-MiniLM-L6-v2, which `quick` tunes. `index` "
        "and `evaluate` default to all-mpnet-base-v2, which ranks better and is slower.",
        sticky=True,
    )
    revision: str | None = setting(None, "The hub branch, tag or commit to load.", sticky=True)
    reload_from: str | None = setting(
        None, "The original's saved weights: a file, or N for trained_model/stepN.h5.", sticky=True
    )
    sim_measure: str | None = setting(
        None, "Compares two vectors. Default: the model's own, or cos.", choices=MEASURES
    )
    max_tokens: int | None = setting(
        None, "The most ids that a Transformer reads at once. Default: the model's own.", at_least=8
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reloads and self.model and not names_joint(self.model):
            raise InputError(f"--reload-from and --model={self.model} are two models; drop one.")
        if self.reloads or names_joint(self.model):
            self.refuse_max_tokens()

    @property
    def reloads(self) -> bool:
        """The original's -1 stands for no file."""
        return self.reload_from not in (None, "-1")

    def refuse_max_tokens(self) -> None:
        """Call this once the model is known to be a joint embedder."""
        if self.max_tokens:
            raise InputError("--max-tokens does nothing to the joint embedder; drop it.")


class JointSettings(Settings):
    """A new joint embedder."""

    embedding_size: int = setting(512, "The width of a word's vector.", at_least=1, at_most=8192)
    lstm_dims: int = setting(1024, "An LSTM's units in each direction.", at_least=1, at_most=8192)
    n_hidden: int = setting(512, "The width of the joint space.", at_least=1, at_most=8192)
    dropout: float = setting(0.25, "On the words' vectors.", at_least=0, below=1)
    vocab_size: int = setting(10_000, "The most words in a learned vocabulary.", at_least=5)


class DataSettings(Settings):
    """Data."""

    data: str = setting(
        "starter",
        "starter, source code, CodeSearchNet or other records, or a CoSQA or DeepCS folder.",
        sticky=True,  # A resumed run compares the contents, so that they may move.
    )
    code_field: str = setting("code", "The field of a record that holds its function.")
    description_field: str | None = setting(
        None, "And its description. Default: docstring, description or text, else the code's own."
    )
    test_fraction: float = setting(0.15, "Drawn where the data has no splits.", at_least=0, below=1)
    validation_fraction: float = setting(0.05, "Likewise.", above=0, below=1)
    split_seed: int = setting(0, "Draws the splits and the pools.", at_least=0, below=2**32)


class LossSettings(Settings):
    """The loss."""

    loss: str = setting(
        "infonce",
        "Against all codes in the batch, or by a margin against drawn descriptions.",
        choices=("infonce", "margin"),
    )
    temperature: float = setting(0.05, "InfoNCE divides similarities by this.", above=0)
    margin: float = setting(0.413, "The margin loss's.", at_least=0)
    hard_negatives: int = setting(0, "Mined negatives for each pair.", at_least=0, at_most=16)
    miner: str = setting("bm25", "Or the model as it starts.", choices=("bm25", "model"))
    query_noise: float = setting(
        0.0, "The share of descriptions that are put as web searches are.", at_least=0, at_most=1
    )


class RankingSettings(Settings):
    """Ranking."""

    ranker: str | None = setting(
        None,
        "hybrid lowers the scores of hubs and blends in BM25 of trigrams. Default: hybrid for a "
        "Transformer under cos.",
        choices=("hybrid", "plain"),
        sticky=True,
    )
    bm25_weight: float | None = setting(
        None,
        "BM25's share in a score. Default: 0.1 under hybrid, and 0 under plain.",
        at_least=0,
        at_most=1,
        sticky=True,
    )


class ScoringSettings(Settings):
    """What is scored."""

    split: str | None = setting(
        None,
        "Default: test, or validation where there is none.",
        choices=("test", "validation", "train"),
        free=True,
    )
    limit: int | None = setting(None, "Only the first so many queries.", at_least=1, free=True)
    pool: int | None = setting(
        None,
        "Candidates for each query. Default: 1000, and all of CoSQA's.",
        at_least=2,
        sticky=True,
    )


class ValidationSettings(Settings):
    """Validation."""

    validation_pool: int | None = setting(
        None, "Candidates for each query. Default: 1000, and all of CoSQA's.", at_least=2
    )
    validation_limit: int = setting(1000, "Only the first so many queries.", at_least=1)


class OriginalSettings(Settings):
    """Flags of the original program. Each selects the original preset."""

    data_path: str | None = setting(None, "--data is this folder's --dataset. [data]", free=True)
    dataset: str | None = setting(None, "A folder in --data-path. [example]", free=True)
    gpu_id: int | None = setting(None, "Uses that GPU alone.", at_least=0, free=True)
    log_every: int | None = setting(None, "Not needed: every step is logged.", free=True)
    visual: bool = setting(False, "Not needed: TensorBoard logs are always written.", free=True)
    automl: bool = setting(False, "Not needed: a flag applies whenever it is given.", free=True)


class TrainSettings(Settings):
    common: CommonSettings = group()
    model: EmbedderSettings = group()
    joint: JointSettings = group()
    data: DataSettings = group()
    loss: LossSettings = group()
    training: TrainingSettings = group()
    optimizer: OptimizerSettings = group()
    validation: ValidationSettings = group()
    scoring: ScoringSettings = group()
    ranking: RankingSettings = group()
    devices: DeviceSettings = group()
    original: OriginalSettings = group()


class EvaluateSettings(Settings):
    common: CommonSettings = group()
    model: EmbedderSettings = group()
    data: DataSettings = group()
    scoring: ScoringSettings = group()
    ranking: RankingSettings = group()
    devices: DeviceSettings = group()


class IndexChoice(Settings):
    """The index."""

    index: str = setting(".kcode-index", "The folder that holds it.")


class SourceSettings(Settings):
    """What to index."""

    path: str = setting(
        ".", "A folder or a file of source code, or a DeepCS folder.", positional=True
    )
    rebuild: bool = setting(
        False, "Replaces an index of another model or folder, or a damaged one."
    )
    vocabularies: str | None = setting(None, "The DeepCS folder of --reload-from. Default: PATH.")


class IndexSettings(Settings):
    source: SourceSettings = group()
    choice: IndexChoice = group()
    common: CommonSettings = group()
    model: EmbedderSettings = group()
    devices: DeviceSettings = group()

    def __post_init__(self) -> None:
        if "://" in self.choice.index or not self.choice.index:
            raise InputError(f"--index={self.choice.index} is not a local folder; give one.")
        if self.source.vocabularies and not self.model.reload_from:
            raise InputError("--vocabularies does nothing without --reload-from; drop it.")


class SearchSettings(Settings):
    """The search."""

    text: str | None = setting(None, "What to find. Without it, kcode asks.", positional=True)
    top: int = setting(10, "The most hits.", at_least=1)
    path: tuple[str, ...] = setting(
        (), "Only these paths, as in a .gitignore: src/ or '*_test.go'."
    )
    language: tuple[str, ...] = setting((), "Only these languages, such as python,java.")
    lines: int = setting(8, "The most lines of a hit's code to print.", at_least=0)
    model: str | None = setting(None, "Where the index's model is, if it has moved.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.text is not None and not self.text.strip():
            raise InputError("The query is empty; say what to find, or give none to be asked.")


class QuerySettings(Settings):
    search: SearchSettings = group()
    choice: IndexChoice = group()
    ranking: RankingSettings = group()
    common: CommonSettings = group()
    devices: DeviceSettings = group()
