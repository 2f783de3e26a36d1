"""Keeps compiled programs on disk, so that a second run of a command compiles nothing."""

import logging
import os
import tempfile
from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache

from kcode.data.token_cache import default_cache_dir

logger = logging.getLogger(__name__)

# What the user chose through JAX's own variable, or in Python before kcode was imported.
_CHOSEN = jax.config.values["jax_compilation_cache_dir"]


def keep_compiled(cache_dir: Path | None) -> None:
    """Turns on JAX's persistent cache. Nothing is evicted, since a kill can break JAX's index."""
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if _CHOSEN or not jax.config.values["jax_enable_compilation_cache"]:
        return
    folder = (cache_dir or default_cache_dir()).absolute() / "compiled"
    compilation_cache.reset_cache()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        logger.warning(
            "Compiled programs cannot be kept in %s (%s), so every run compiles them again. "
            "--cache-dir chooses another folder.",
            *(folder, error.strerror),
        )
        jax.config.update("jax_compilation_cache_dir", None)
    else:
        jax.config.update("jax_compilation_cache_dir", str(folder))
