"""The sandbox's flags."""

from typing import NamedTuple

from kcode.config.settings import Settings, setting


class Limits(NamedTuple):
    """What one run of a program may use."""

    seconds: float
    memory_mb: int


USUAL = Limits(10.0, 1024)


class SandboxSettings(Settings):
    """How generated programs are run."""

    python: str | None = setting(
        None,
        "The interpreter, or virtual environment, that runs programs. Default: kcode's own.",
        free=True,
    )
    timeout: float | None = setting(
        None,
        "CPU seconds that a program may use. Default: 10, or more if a task's reference is slow.",
        above=0,
        at_most=86_400,
        free=True,
    )
    memory_mb: int | None = setting(
        None,
        "Megabytes of memory that a program may use. Default: 1024, or more if a task's reference "
        "needs it.",
        at_least=64,
        at_most=2**30,
        free=True,
    )
    workers: int | None = setting(
        None, "Programs that run at once. Default: one per usable core.", at_least=1, free=True
    )
    allow_unconfined: bool = setting(
        False, "Run programs even where this machine cannot confine them.", free=True
    )

    @property
    def limits(self) -> Limits:
        """Those of a program whose task has no allowance."""
        return Limits(self.timeout or USUAL.seconds, self.memory_mb or USUAL.memory_mb)


class TimingSettings(Settings):
    """How OpenCL kernels are timed."""

    timing_runs: int = setting(
        10, "Timed runs of a kernel at each size.", at_least=1, at_most=10_000, free=True
    )
    kernel_timeout: float = setting(
        10.0, "CPU seconds for a kernel at one size.", above=0, at_most=86_400, free=True
    )
    kernel_memory_mb: int = setting(
        2048, "Megabytes for a kernel's arguments.", at_least=64, at_most=2**30, free=True
    )
    allow_unconfined: bool = setting(
        False, "Run kernels even where this machine cannot confine them.", free=True
    )
