"""`kcode serve` against `llama-server` with the same model in 8 bits, on replayed typing.

    python benchmarks/serving_speed.py --model runs/causal_lm --files path/to/repository

A typist retypes lines of real files, and asks for the rest of the line at each keystroke. Both
servers get the same token ids, and keep a KV cache for each typist. They take turns, first with one
typist and then with 16. It needs llama.cpp, such as conda-forge's, and an idle machine. Flags that
are not its own go to `llama-server`.
"""

import argparse
import concurrent.futures
import os
import random
import secrets
import statistics
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import openai
from kcode_server import client_of, kcode_server
from llama_server import serving

import kcode
from kcode.models.language_model import LanguageModel, load_model
from kcode.models.settings import ModelSettings
from kcode.models.sources import locate

CLIENTS, NEW_TOKENS = 16, 32
Typing = list[list[int]]  # The prompt at each keystroke in a line.


class Reply(NamedTuple):
    seconds: float
    tokens: int
    text: str


def typings(model: LanguageModel, flags: argparse.Namespace, count: int) -> list[Typing]:
    """Each is in a line of at least 20 characters, from a random place in that line on."""
    dice, found = random.Random(0), []
    texts = [path.read_text(encoding="utf-8") for path in sorted(flags.files.rglob("*.py"))]
    files = [lines for text in texts if len(lines := text.splitlines(keepends=True)) >= 100]
    while len(found) < count:
        at = dice.randrange(50, len(lines := dice.choice(files)))
        line, before, after = lines[at].rstrip(), "".join(lines[:at]), "".join(lines[at + 1 :])
        if len(line.strip()) < max(20, flags.keystrokes + 1):
            continue
        first = dice.randrange(len(line) - len(line.lstrip()), len(line) - flags.keystrokes)
        prefixes = [before + line[: first + n] for n in range(flags.keystrokes + 1)]
        if model.sentinels:
            holes = (p.removesuffix(model.infill_overlap(p)) for p in prefixes)
            found.append([model.encode_infill(p, f"\n{after}", flags.tokens) for p in holes])
        else:
            cut = max(0, len(model.encode_prompt(before)) - flags.tokens)
            found.append([model.encode_prompt(prefix)[cut:] for prefix in prefixes])
    return found


def typed(client: openai.OpenAI, typing: Typing) -> list[Reply]:
    replies = []
    for ids in typing:
        start = time.perf_counter()
        reply = client.completions.create(
            model="any", prompt=ids, max_tokens=NEW_TOKENS, temperature=0, stop=["\n"]
        )
        seconds = time.perf_counter() - start
        replies.append(Reply(seconds, reply.usage.completion_tokens, reply.choices[0].text))
    return replies


def alone(clients: dict[str, openai.OpenAI], lines: list[Typing]) -> None:
    replies: dict[str, list[list[Reply]]] = {name: [] for name in clients}
    for typing in lines:
        for name, client in clients.items():
            replies[name].append(typed(client, typing))
    for title, part in ("At a new place", slice(1)), ("At a keystroke", slice(1, None)):
        each = {name: [r for line in replies[name] for r in line[part]] for name in clients}
        medians = [statistics.median(r.seconds for r in some) for some in each.values()]
        same = sum(a.text == b.text for a, b in zip(*each.values(), strict=True))
        print(f"{title}: {medians[0] / medians[1]:.2f} of its time; {same} texts are the same.")
        for (name, some), median in zip(each.items(), medians, strict=True):
            slow = statistics.quantiles([r.seconds for r in some], n=10)[-1]
            tokens = statistics.fmean(r.tokens for r in some)
            times = f"median {median:.3f} s, 90th percentile {slow:.3f} s"
            print(f"  {name}: {times}, of {len(some)} with {tokens:.1f} tokens each.", flush=True)


def together(clients: dict[str, openai.OpenAI], lines: list[Typing]) -> None:
    for title, part in ("At new places", slice(1)), ("At keystrokes", slice(1, None)):
        rates = {}
        for name, client in clients.items():
            start = time.perf_counter()
            with concurrent.futures.ThreadPoolExecutor(CLIENTS) as pool:
                done = pool.map(typed, [client] * CLIENTS, [typing[part] for typing in lines])
                replies = [reply for some in done for reply in some]
            seconds = time.perf_counter() - start
            rates[name] = len(replies) / seconds, sum(r.tokens for r in replies) / seconds
        (ours, our_tokens), (theirs, their_tokens) = rates.values()
        ratios = (
            f"{ours / theirs:.2f} times its requests, {our_tokens / their_tokens:.2f} its tokens"
        )
        print(f"{title}, {CLIENTS} clients: {ratios}.")
        for name, (requests, tokens) in rates.items():
            print(
                f"  {name}: {requests:.2f} requests and {tokens:.1f} tokens a second.", flush=True
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--files", type=Path, default=Path(os.__file__).with_name("asyncio"))
    parser.add_argument("--tokens", type=int, default=512, help="in a prompt")
    parser.add_argument("--lines", type=int, default=12, help="for the one typist")
    parser.add_argument("--keystrokes", type=int, default=8)
    flags, others = parser.parse_known_args()
    model = load_model(locate(flags.model), ModelSettings())
    lines, context = typings(model, flags, flags.lines + CLIENTS), 2 * flags.tokens
    with tempfile.TemporaryDirectory() as folder:
        gguf = Path(folder, "model.gguf")
        kcode.run("export", model=flags.model, format="gguf", frozen_weights="int8", output=gguf)
        theirs = "--parallel", str(CLIENTS), "--ctx-size", str(CLIENTS * context)
        threads, key = len(os.sched_getaffinity(0)), secrets.token_hex(16)
        with (
            kcode_server(flags.model) as (ours, _),
            serving("llama-server", gguf, key, threads, *theirs, *others) as url,
        ):
            clients = {"kcode": ours, "llama-server": client_of(url, key)}
            alone(clients, lines[CLIENTS:])
            together(clients, lines[:CLIENTS])


if __name__ == "__main__":
    main()
