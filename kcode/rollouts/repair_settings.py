"""The flag of repair. It is quick to import."""

from kcode.config.settings import Settings, setting


class RepairSettings(Settings):
    """Repair."""

    repair_turns: int = setting(
        0,
        "Further turns for a program that fails a visible test, which see it and the error.",
        at_least=0,
        at_most=16,
    )
