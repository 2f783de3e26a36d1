"""Starts `kcode serve` on loopback, for the benchmarks of serving."""

import contextlib
import re
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator

import openai

warnings.filterwarnings("ignore", "deprecated", DeprecationWarning)  # OpenAI's, of completions.


def client_of(url: str, key: str = "none") -> openai.OpenAI:
    return openai.OpenAI(base_url=url, api_key=key, max_retries=0)


@contextlib.contextmanager
def kcode_server(model: str, *flags: str) -> Iterator[tuple[openai.OpenAI, int]]:
    """Yields a client and the server's process id, once it is ready."""
    command = [sys.executable, "-m", "kcode", "serve", f"--model={model}", "--port=0", *flags]
    with tempfile.NamedTemporaryFile("r") as log, open(log.name, "w") as written:
        process, said = subprocess.Popen([*command, "--api-key=none"], stderr=written), ""
        try:
            while not (found := re.search(r" at (\S+/v1) ", said := said + log.read())):
                if process.poll() is not None:
                    sys.exit(f"kcode serve ended:\n{said}{log.read()}")
                time.sleep(0.1)
            yield client_of(found[1]), process.pid
        finally:
            process.terminate()
            process.wait()
