"""Loads a function of the user's own, which a flag names."""

import importlib
import operator
import os
import sys
from typing import Any


def import_function(name: str) -> Any:
    """What `module:function` names. The working directory is searched too, last.

    Importing runs the user's module, so this may raise anything.
    """
    module, _, function = name.rpartition(":")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    return operator.attrgetter(function)(importlib.import_module(module.removesuffix(".py")))
