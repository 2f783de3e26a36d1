"""Greedy pass@1 on HumanEval: kcode beside transformers with `human-eval`, on the same prompts.

    pip install human-eval
    python benchmarks/humaneval_parity.py --data HumanEval.jsonl.gz

`human-eval` runs programs unconfined, so here it is itself run in kcode's sandbox: its own
`unsafe_execute`, with its guards and its 3 seconds, judges each of transformers' completions.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import torch
import transformers

from kcode.data.records import read_records
from kcode.environments.programs.humaneval_protocols import FUNCTION_ENDS
from kcode.execution.program import Program, Verdict
from kcode.execution.sandbox import Sandbox
from kcode.execution.settings import SandboxSettings

BATCH = 12
JUDGE = """
from human_eval.execution import unsafe_execute
result = []
unsafe_execute({task!r}, {completion!r}, 3.0, result)
"""


def peer_completions(name: str, prompts: list[str], new_tokens: int) -> list[str]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    order, texts = sorted(set(prompts), key=len), {}
    for start in range(0, len(order), BATCH):
        batch = order[start : start + BATCH]
        inputs = tokenizer(batch, return_tensors="pt", padding=True)
        outputs = model.generate(
            **inputs,
            max_new_tokens=new_tokens,
            do_sample=False,
            stop_strings=list(FUNCTION_ENDS),
            tokenizer=tokenizer,
            pad_token_id=tokenizer.eos_token_id,
        )
        for prompt, ids in zip(batch, outputs[:, inputs.input_ids.shape[1] :], strict=True):
            text = tokenizer.decode(ids, skip_special_tokens=True)
            texts[prompt] = min((text.partition(end)[0] for end in FUNCTION_ENDS), key=len)
    return [texts[prompt] for prompt in prompts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--max-new-tokens", type=int, default=128)
    parser.add_argument("--folder", type=Path, default=Path("runs/humaneval-parity"))
    flags = parser.parse_args()
    command = [sys.executable, "-m", "kcode", "causal_lm", "evaluate", f"--model={flags.model}"]
    command += [f"--data={flags.data}", f"--max-new-tokens={flags.max_new_tokens}"]
    subprocess.run([*command, f"--output-dir={flags.folder}"], stdout=sys.stderr, check=True)
    newest = max(flags.folder.glob("evaluations/*"), key=lambda folder: int(folder.name))
    ours = [json.loads(line) for line in (newest / "samples.jsonl").read_text().splitlines()]

    tasks = [dict(record.fields) for record in read_records(flags.data)]
    tasks = [task | {"prompt": task["prompt"].strip()} for task in tasks]
    texts = peer_completions(flags.model, [task["prompt"] for task in tasks], flags.max_new_tokens)
    programs = [
        Program(JUDGE.format(task=task, completion=text), tests=("assert result == ['passed']",))
        for task, text in zip(tasks, texts, strict=True)
    ]
    with Sandbox(SandboxSettings()) as sandbox:
        theirs = [outcome.verdict == Verdict.PASSED for outcome in sandbox.run(programs)]
    passed = [row["verdict"] == "passed" for row in ours]
    print(f"Of {len(tasks)} tasks, kcode passes {sum(passed)} and the peers {sum(theirs)}.")
    print(f"{sum(a != b for a, b in zip(passed, theirs, strict=True))} verdicts differ.")
    print(f"{sum(r['text'] != t for r, t in zip(ours, texts, strict=True))} completions differ.")


if __name__ == "__main__":
    main()
