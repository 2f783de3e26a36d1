"""JAX's persistent compilation cache, so that a second run of a command compiles nothing."""

import logging
import os
import tempfile
from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache

from kcode.machine.cache import default_cache_dir
from kcode.training.devices.cache_entries import prune

logger = logging.getLogger(__name__)

# What the user chose through JAX's own variable, or in Python before kcode was imported.
_CHOSEN = jax.config.values["jax_compilation_cache_dir"]


def keep_compiled(cache_dir: Path | None) -> None:
    """Turns on JAX's persistent cache, and prunes it unless the user chose its folder."""
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if _CHOSEN or not jax.config.values["jax_enable_compilation_cache"]:
        return
    folder = (cache_dir or default_cache_dir()).absolute() / "compiled"
    compilation_cache.reset_cache()
    jax.config.update("jax_compilation_cache_dir", None)
    if jax.process_count() > 1:
        # Only the first host writes entries. If it alone found one, the others could wait for it.
        logger.info(
            "To keep compiled programs, set JAX_COMPILATION_CACHE_DIR to a folder all hosts see."
        )
    elif fault := _fault_of(folder):
        logger.warning(
            "Compiled programs cannot be kept in %s (%s), so every run compiles them again. "
            "--cache-dir chooses another folder.",
            *(folder, fault),
        )
    else:
        prune(folder)
        jax.config.update("jax_compilation_cache_dir", str(folder))


def _fault_of(folder: Path) -> str | None:
    """Makes the folder, and says why it is unusable. It holds machine code, so must be private."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        status = folder.stat()
    except OSError as error:
        return error.strerror or str(error)
    is_shared = os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o022)
    return "other users can write there" if is_shared else None
