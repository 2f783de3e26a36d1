from typing import Any


def checked(run: Any, settings: Any) -> Any:
    return None


def record(run: Any, found: Any) -> None:
    pass
