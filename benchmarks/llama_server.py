"""Scores a model behind a real `llama-server` on loopback, and on the same tasks in kcode's engine.

    pip install gguf                       # And llama.cpp, such as conda-forge's.
    python benchmarks/llama_server.py

Both decode the same float32 weights greedily, so they should write the same programs. The server
demands a key. The command is then repeated with the server stopped, on the replies that it kept.
"""

import argparse
import contextlib
import json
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

import gguf
import ml_dtypes  # noqa: F401  (NumPy then reads bfloat16)
import numpy as np
import requests
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

import kcode

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def write_gguf(folder: Path, path: Path) -> None:
    """A SmolLM2 folder as llama.cpp reads it."""
    config = json.loads((folder / "config.json").read_text())
    heads, shared_heads = config["num_attention_heads"], config["num_key_value_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(shared_heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocabulary, special = tokenizer["model"]["vocab"], {t["id"] for t in tokenizer["added_tokens"]}
    kinds = gguf.TokenType.NORMAL, gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types([kinds[number in special] for number in range(len(vocabulary))])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in load_file(folder / "model.safetensors").items():
        if count := {"q_proj": heads, "k_proj": shared_heads}.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring rows, and transformers a head's two halves.
            halves = weight.reshape(count, 2, -1, weight.shape[1])
            weight = halves.swapaxes(1, 2).reshape(weight.shape)
        writer.add_tensor(names.get_name(name, [".weight"]), weight.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextlib.contextmanager
def serving(program: str, model: Path, key: str, threads: int) -> Iterator[str]:
    """Yields the base URL, once the model is loaded."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [program, "--model", model, "--host", "127.0.0.1", "--port", str(port)]
    command += ["--ctx-size", "4096", "--parallel", "4", "--threads", str(threads)]
    log, environment = model.with_suffix(".log"), os.environ | {"LLAMA_API_KEY": key}
    with log.open("w") as file:
        process = subprocess.Popen(command, env=environment, stdout=file, stderr=file)
    try:
        while not is_healthy(port):
            if process.poll() is not None:
                sys.exit(f"{program} ended:\n{log.read_text()[-2000:]}")
            time.sleep(0.5)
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
    wanted = ["*.json", "model.safetensors"]
    weights = Path(snapshot_download(MODEL, allow_patterns=wanted, ignore_patterns="*/*"))
    os.environ["OPENAI_API_KEY"] = key = secrets.token_hex(16)
    with tempfile.TemporaryDirectory() as scratch:
        write_gguf(weights, model := Path(scratch, "smollm2.gguf"))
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
