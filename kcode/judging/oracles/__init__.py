"""What generated tests compare answers with.

The sandbox's Python need not have kcode, so a task carries these modules as source.
"""

import functools
import inspect
from types import ModuleType


@functools.cache
def carried(module: ModuleType, name: str) -> str:
    """Source that defines the module's `name`, with `_` before it, and nothing else of it."""
    own = f"(lambda names: exec({inspect.getsource(module)!r}, names) or names)({{}})"
    return f"_{name} = {own}[{name!r}]\n"
