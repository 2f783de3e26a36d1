"""New processes that need not import JAX and Keras, which takes longer than a toy's whole run.

Each is forked from a server that has imported those, and nothing of kcode. It has its own devices,
signals and limits. Use `subprocess` for a variable that a library reads as it is imported.
"""

import atexit
import gc
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]

_FORKING = multiprocessing.get_context("forkserver")
_FORKING.set_forkserver_preload(
    ["jax", "keras", "optax", "orbax.checkpoint", "pytest", "scipy.optimize", "matplotlib.figure"]
)
_JAX_OPTIONS = {
    "jax_compilation_cache_dir": lambda value: value or None,
    "jax_disable_most_optimizations": lambda value: value == "True",
    "jax_platforms": lambda value: value,
    "jax_num_cpu_devices": lambda value: int(value or -1),
}
_CALL = """
import json, pkgutil, sys
print(json.dumps(pkgutil.resolve_name(sys.argv[1])(*sys.argv[2:])))
"""


def simulated(count):
    """The variables that give a new process so many devices."""
    return {"JAX_NUM_CPU_DEVICES": str(count)}


class Forked:
    """`python -c script arguments`, with the methods of `Popen`. `env` adds to the variables."""

    def __init__(self, script, *arguments, env=None, cwd="."):
        self._streams = [tempfile.NamedTemporaryFile("r") for _ in range(2)]  # noqa: SIM115
        paths, variables = [stream.name for stream in self._streams], os.environ | (env or {})
        job = script, list(map(str, arguments)), variables, Path(cwd).resolve(), paths
        self._process = _FORKING.Process(target=_run, args=job, daemon=True)
        self._process.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._process.join()

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def kill(self):
        self._process.kill()

    def send_signal(self, number):
        os.kill(self._process.pid, number)

    def communicate(self, timeout=300):
        self._process.join(timeout)
        if self.returncode is None:
            self.kill()
            raise subprocess.TimeoutExpired("a forked process", timeout)
        return tuple(stream.read() for stream in self._streams)

    def result(self):
        """The JSON on the last line that it prints."""
        output, errors = self.communicate()
        assert self.returncode == 0, errors
        return json.loads(output.splitlines()[-1])


def command(*words, prelude="", **options):
    """Starts `kcode` with these words, after the Python in `prelude`."""
    return Forked(f"{prelude}\nfrom kcode.cli import launch; launch()", *words, **options)


def calling(function, *arguments, env=None):
    """Starts a function of a module of tests. Its `result` is what that returns."""
    name = f"{function.__module__}:{function.__name__}"
    return Forked(_CALL, name, *arguments, env={"JAX_PLATFORMS": "cpu"} | (env or {}), cwd=ROOT)


def _run(script, arguments, variables, cwd, paths):
    import jax

    gc.freeze()  # Or each collection would go through the server's memory, and so copy it.
    gc.set_threshold(50_000)
    for descriptor, path in enumerate(paths, 1):
        os.dup2(os.open(path, os.O_WRONLY), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(variables)
    for name, read in _JAX_OPTIONS.items():
        jax.config.update(name, read(variables.get(name.upper())))
    sys.argv = ["-c", *arguments]
    try:
        exec(script, {"__name__": "__main__"})
    finally:
        atexit._run_exitfuncs()  # multiprocessing would skip them, and JAX leaves its hosts in one.
