"""What the sandbox was seen to prevent on this machine, and the way to get what is missing."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

_FILES = (
    "use Linux 5.13 or later with Landlock enabled (`lsm=landlock,...` at boot), "
    "or allow user namespaces"
)
_SECCOMP = "use Linux on x86-64 or arm64 with seccomp filters, not under emulation"
_FIXES = {
    "file reads": _FILES,
    "file writes": _FILES,
    "network": _SECCOMP,
    "signals": _SECCOMP,
    "processes": _SECCOMP,
    "memory": "use Linux, which enforces a limit on address space",
}


@dataclasses.dataclass(frozen=True)
class Guard:
    """One confinement: the `mechanisms` that enforce it, or else why none does and the `fix`."""

    name: str
    mechanisms: tuple[str, ...] = ()
    fix: str = ""

    @property
    def holds(self) -> bool:
        """Whether a program's attempt to break it was seen to fail."""
        return bool(self.mechanisms)


@dataclasses.dataclass(frozen=True)
class Confinement:
    """Every guard, whether it holds or not.

    >>> print(Confinement((Guard("network", ("seccomp",)), Guard("memory"))))
    network by seccomp; NOT confined: memory
    """

    guards: tuple[Guard, ...]

    @classmethod
    def from_greeting(cls, greeting: Mapping[str, Any]) -> Self:
        """Reads the report of a worker, which tries to break each guard when it starts."""
        guards = []
        for name, fix in _FIXES.items():
            report = greeting["guards"][name]
            if report["by"]:
                guards.append(Guard(name, tuple(report["by"])))
            else:
                fix = fix if greeting["platform"] == "linux" else "run kcode on Linux, or in Docker"
                guards.append(Guard(name, fix=f"{report['why']}; {fix}"))
        return cls(tuple(guards))

    @classmethod
    def none(cls, fix: str) -> Self:
        """For a machine on which no worker starts."""
        return cls(tuple(Guard(name, fix=fix) for name in _FIXES))

    @property
    def missing(self) -> tuple[Guard, ...]:
        """The guards that do not hold."""
        return tuple(guard for guard in self.guards if not guard.holds)

    def without(self, name: str) -> Self:
        """For a worker that is meant to lack that guard."""
        return type(self)(tuple(guard for guard in self.guards if guard.name != name))

    def describe_missing(self) -> str:
        """Each missing guard with its fix, those that share one together."""
        names = _grouped([(guard.fix, guard.name) for guard in self.missing])
        return "; ".join(f"{group} ({fix})" for fix, group in names.items())

    def __str__(self) -> str:
        names = _grouped([(" and ".join(g.mechanisms), g.name) for g in self.guards if g.holds])
        parts = [f"{group} by {mechanisms}" for mechanisms, group in names.items()]
        if self.missing:
            parts.append("NOT confined: " + ", ".join(guard.name for guard in self.missing))
        return "; ".join(parts)


def _grouped(pairs: list[tuple[str, str]]) -> dict[str, str]:
    return {key: ", ".join(name for other, name in pairs if other == key) for key, _ in pairs}
