"""The flags of `explore`."""

from kcode.config.settings import Settings, flag, group, setting
from kcode.errors import InputError
from kcode.execution.settings import TimingSettings
from kcode.tasks.kernel_synthesis.settings import SearchingSettings

# For each labeller, the flags that belong to it alone.
_OWN_FLAGS = {
    "timings": ("cpu_device", "gpu_device"),
    "table": ("label_table",),
    "command": ("label_command",),
}


class LearningSettings(Settings):
    """Active learning."""

    rounds: int = setting(10, "The most rounds.", at_least=1, free=True)
    min_entropy: float = setting(
        0.25,
        "Stops when no query's vote entropy reaches this.",
        at_least=0,
        at_most=0.69,
        free=True,
    )
    patience: int = setting(
        3, "Stops after so many rounds in a row with no new example.", at_least=1, free=True
    )
    queries: int = setting(256, "Points that are voted on in a round.", at_least=1, at_most=10**5)
    kernels_per_round: int = setting(3, "The nearest so many that run are labelled.", at_least=1)
    initial_kernels: int = setting(16, "Kernels labelled before the first round.", at_least=1)
    held_out_kernels: int = setting(16, "Kernels on which the heuristic is scored.", at_least=1)
    max_global_size: int = setting(
        2**20, "Work items double from one work group up to this.", at_least=512, at_most=2**30
    )
    nearest_size: bool = setting(False, "Keeps only the size nearest to the queried bytes.")


class LabelSettings(Settings):
    """Labels."""

    # These are free because a resumed run compares the devices, rows or command that they lead to.
    labeller: str | None = setting(
        None,
        "Default: table or command if its flag is given, else timings.",
        choices=("timings", "table", "command", "cost-model"),
        sticky=True,
    )
    cpu_device: str | None = setting(
        None,
        "An OpenCL device's number, or a part of its name. Default: the first CPU.",
        sticky=True,
    )
    gpu_device: str | None = setting(None, "Likewise. Default: the first GPU.", sticky=True)
    label_table: str | None = setting(None, "A record file of features and times.", sticky=True)
    label_command: str | None = setting(
        None, "Reads a kernel as JSON, and prints its times. No shell.", sticky=True
    )
    label_timeout: float = setting(
        600.0, "Seconds that the command has for a kernel.", above=0, at_most=86_400, free=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for kind, names in _OWN_FLAGS.items():
            given = [name for name in names if getattr(self, name) is not None]
            if given and kind != self.kind:
                raise InputError(
                    f"{flag(given[0])} does not go with the {self.kind} labeller; use one of them."
                )
            if not given and kind == self.kind != "timings":
                raise InputError(f"--labeller={kind} needs {flag(names[0])}.")

    @property
    def kind(self) -> str:
        implied = (k for k in ("table", "command") if getattr(self, f"label_{k}") is not None)
        return self.labeller or next(implied, "timings")


class ExploreSettings(Settings):
    learning: LearningSettings = group()
    labels: LabelSettings = group()
    timing: TimingSettings = group()
    searching: SearchingSettings = group()
