"""Sixteen clients of `kcode serve`, some of which hang up: equal replies, and flat memory.

    python benchmarks/serving_soak.py --model runs/causal_lm

They use OpenAI's client on pieces of real files, with a suffix where the model has sentinels. Each
greedy reply, streamed or whole, is compared with `generate`'s. For one that differs, it prints how
far apart the two best logits are where the texts part.
"""

import argparse
import concurrent.futures
import os
import random
from pathlib import Path

import numpy as np
import psutil
from kcode_server import kcode_server

import kcode
from kcode.decoding.engine import LONGEST_PROMPT, Request
from kcode.decoding.holes import with_suffix
from kcode.decoding.text_model import TextModel
from kcode.models.language_model import LanguageModel, load_model
from kcode.models.settings import ModelSettings
from kcode.models.sources import locate

CLIENTS, QUARTERS, HANGING_UP = 16, 4, 0.2


def pieces(folder: Path, count: int) -> list[tuple[str, str]]:
    """Some lines up to a random place, and the two lines after that one."""
    dice, found = random.Random(0), []
    files = [path.read_text("utf-8").splitlines(True) for path in sorted(folder.rglob("*.py"))]
    while len(found) < count:
        if len(lines := dice.choice(files)) > 20:
            at = dice.randrange(8, len(lines))
            before = lines[at - dice.randint(1, 8) : at]
            prefix = "".join(before) + lines[at][: dice.randrange(len(lines[at]))]
            found.append((prefix, "\n" + "".join(lines[at + 1 : at + 3])))
    return found


def margin(model: LanguageModel, prefix: str, suffix: str | None, texts: list[str]) -> float:
    """Between the two best logits, at the id where the `texts` part."""
    ids, overlap = model.encode_prompt(prefix), ""
    if suffix is not None:
        request, overlap = with_suffix(model, prefix, suffix, LONGEST_PROMPT, "", Request(()))
        ids = list(request.prompt)
    start = len(ids)
    while True:
        logits = np.asarray(TextModel(model)({"token_ids": np.array([ids])}))[0, -1]
        ids.append(int(logits.argmax()))
        text = model.tokenizer.decode_continuation(ids[start:]).removeprefix(overlap)
        if ids[-1] in model.stop_ids or not all(one.startswith(text) for one in texts):
            return float(np.diff(np.sort(logits)[-2:])[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--files", type=Path, default=Path(os.__file__).with_name("asyncio"))
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--prompts", type=int, default=100)
    parser.add_argument("--max-tokens", type=int, default=8)
    flags = parser.parse_args()
    model = load_model(locate(flags.model), ModelSettings())
    prefixes, ends = map(list, zip(*pieces(flags.files, flags.prompts), strict=True))
    suffixes = ends if model.sentinels else [None] * len(ends)
    generate = kcode.load_model(flags.model).generate
    wanted = generate(prefixes, suffix=model.sentinels and ends, max_new_tokens=flags.max_tokens)

    with kcode_server(flags.model) as (client, pid):

        def ask(number: int) -> tuple[int, str | None]:
            dice = random.Random(number)
            which = dice.randrange(flags.prompts)
            asked = {"model": "any", "prompt": prefixes[which], "suffix": suffixes[which]}
            asked |= {"temperature": 0, "max_tokens": flags.max_tokens}
            if dice.random() < HANGING_UP:
                with client.completions.create(**asked | {"max_tokens": 500}, stream=True) as some:
                    next(some)
                return which, None
            if dice.random() < 0.5:
                return which, client.completions.create(**asked).choices[0].text
            chunks = client.completions.create(**asked, stream=True)
            return which, "".join(chunk.choices[0].text for chunk in chunks)

        replies = []
        with concurrent.futures.ThreadPoolExecutor(CLIENTS) as pool:
            for reply in pool.map(ask, range(flags.requests)):
                replies.append(reply)
                if len(replies) % (flags.requests // QUARTERS) == 0:
                    memory = psutil.Process(pid).memory_info().rss / 1e6
                    print(f"After {len(replies)} requests: {memory:.0f} MB.", flush=True)
    whole = [(which, text) for which, text in replies if text is not None]
    different = [(which, text) for which, text in whole if text != wanted[which]]
    same = len(whole) - len(different)
    print(f"{len(replies) - len(whole)} hung up. {same} of {len(whole)} replies are generate's.")
    for which, text in set(different):
        gap = margin(model, prefixes[which], suffixes[which], [text, wanted[which]])
        print(f"  {text!r} for {wanted[which]!r}: the logits are {gap:.1e} apart.")


if __name__ == "__main__":
    main()
