"""What generated tests compare answers with.

The sandbox's Python need not have kcode, so a task carries these modules as source.
"""

import functools
import inspect
from types import ModuleType


@functools.cache
def carried(module: ModuleType, name: str) -> str:
    """Source that defines the module's `name`, with `_` before it, and nothing else of it."""
    # Under the name `<string>`, a shared process would take its `__eq__` for the program's.
    code = f"compile({inspect.getsource(module)!r}, 'oracle', 'exec')"
    own = f"(lambda names: exec({code}, names) or names)({{}})"
    return f"_{name} = {own}[{name!r}]\n"
