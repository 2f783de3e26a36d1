"""Scores a model behind a real `llama-server` on loopback, and on the same tasks in kcode's engine.

    python benchmarks/llama_server.py      # It needs llama.cpp, such as conda-forge's.

Both decode the same float32 weights greedily, so they should write the same programs. The server
demands a key. The command is then repeated with the server stopped, on the replies that it kept.
"""

import argparse
import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import requests

import kcode

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# By default llama.cpp rounds keys, values and attention to float16, whatever the weights are.
FLOAT32 = "--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"


@contextlib.contextmanager
def serving(program: str, model: Path, key: str, threads: int, *flags: str) -> Iterator[str]:
    """Yields the base URL, once the model is loaded."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [program, "--model", model, "--host", "127.0.0.1", "--port", str(port)]
    command += ["--ctx-size", "4096", "--parallel", "4", "--threads", str(threads), *flags]
    log, environment = model.with_suffix(".log"), os.environ | {"LLAMA_API_KEY": key}
    with log.open("w") as file:
        process = subprocess.Popen(command, env=environment, stdout=file, stderr=file)
    try:
        while not is_healthy(port):
            if process.poll() is not None:
                sys.exit(f"{program} ended:\n{log.read_text()[-2000:]}")
            time.sleep(0.05)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.terminate()
        process.wait()


def is_healthy(port: int) -> bool:
    with contextlib.suppress(requests.ConnectionError):
        return requests.get(f"http://127.0.0.1:{port}/health", timeout=60).ok
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--server", default="llama-server", help="Its program.")
    parser.add_argument("--data", default="mbpp")
    parser.add_argument("--limit", type=int, default=12)
    parser.add_argument("--max-new-tokens", type=int, default=160)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    flags = parser.parse_args()
    if not shutil.which(flags.server):
        sys.exit(f"{flags.server} is not found. Install llama.cpp, or give --server.")
    os.environ["OPENAI_API_KEY"] = key = secrets.token_hex(16)
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "smollm2.gguf")
        kcode.run("export", model=MODEL, format="gguf", frozen_weights="float32", output=model)
        shared = {"data": flags.data, "limit": flags.limit, "output_dir": Path(scratch, "run")}
        shared["max_new_tokens"] = flags.max_new_tokens
        with serving(flags.server, model, key, flags.threads) as url:
            served = kcode.run("mbpp evaluate", base_url=url, **shared)
        again = kcode.run("mbpp evaluate", base_url=url, model=served["model"], **shared)
        local = kcode.run("mbpp evaluate", model=MODEL, **shared)
        files = [path for path in Path(scratch, "run").rglob("*") if path.is_file()]
        assert not any(key in path.read_text() for path in files), "The key was stored."
    assert again.rows == served.rows, "The kept replies gave other rows."
    print(served, end="\n\n")
    print(f"pass@1 is {served['pass@1']:.3f} served, and {local['pass@1']:.3f} in kcode's engine.")
    for field in "completion", "verdict":
        same = sum(a[field] == b[field] for a, b in zip(served.rows, local.rows, strict=True))
        print(f"{same} of {len(local.rows)} {field}s are the same.")


if __name__ == "__main__":
    main()
