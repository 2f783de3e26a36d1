"""The sandbox's flags."""

from kcode.config.settings import Settings, setting


class SandboxSettings(Settings):
    """How generated programs are run."""

    python: str | None = setting(
        None,
        "The interpreter, or virtual environment, that runs programs. Default: kcode's own.",
        free=True,
    )
    timeout: float = setting(
        10.0, "CPU seconds that a program may use.", above=0, at_most=86_400, free=True
    )
    memory_mb: int = setting(
        1024, "Megabytes of memory that a program may use.", at_least=64, at_most=2**30, free=True
    )
    workers: int | None = setting(
        None, "Programs that run at once. Default: one per usable core.", at_least=1, free=True
    )
    allow_unconfined: bool = setting(
        False, "Run programs even where this machine cannot confine them.", free=True
    )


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
