"""transformers and PEFT, on a GPU if there is one."""

import contextlib
import itertools
from collections.abc import Callable
from typing import Any

import peft
import torch
import transformers
from serving import Job, Round, serve

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
if DEVICE == "cuda":
    torch.set_float32_matmul_precision("high")  # TF32, as JAX has by default.


def train_t5_padded(job: Job) -> Round:
    """The original's loop: float32, with every row padded to the limits."""
    model = _loaded(transformers.AutoModelForSeq2SeqLM, job.folder).train()
    step = _stepper(model, model, "float32", fused=False)
    batches = itertools.cycle(job.batches)

    def take(_: int) -> tuple[float, None]:
        batch = next(batches)  # All cost the same, so one is a round.
        step(**_pairs(batch, *job.limits))
        return len(batch), None

    return take


def train_t5_sorted(job: Job) -> Round:
    model = _loaded(transformers.AutoModelForSeq2SeqLM, job.folder).train()
    step = _stepper(model, torch.compile(model) if job.compiled else model, job.precision)

    def take(_: int) -> tuple[float, None]:
        for batch in job.batches:
            step(**_pairs(batch))
        return sum(map(len, job.batches)), None

    return take


def train_causal(job: Job) -> Round:
    """Frozen weights are kept at the job's precision, and trained ones in float32."""
    precision = job.precision if job.rank else "float32"
    model = _loaded(transformers.AutoModelForCausalLM, job.folder, precision).train()
    if job.rank:
        adapters = peft.LoraConfig(r=job.rank, lora_alpha=2 * job.rank, target_modules="all-linear")
        model = peft.get_peft_model(model, adapters).train()
    step = _stepper(model, torch.compile(model) if job.compiled else model, job.precision)

    def take(_: int) -> tuple[float, None]:
        batches = torch.tensor(job.batches, device=DEVICE)[..., :-1]
        for ids in batches:
            step(input_ids=ids, labels=ids)
        return batches.numel(), None

    return take


def greedy(job: Job) -> Round:
    model = _loaded(transformers.AutoModelForSeq2SeqLM, job.folder, job.precision)
    options = {"min_new_tokens": job.new_tokens, "max_new_tokens": job.new_tokens}
    if job.compiled:
        options["cache_implementation"] = "static"
        model.forward = torch.compile(model.forward)

    def take(_: int) -> tuple[float, list[list[int]]]:
        ids = _padded(job.prompts)
        with torch.inference_mode():
            outputs = model.generate(ids, attention_mask=ids > 0, do_sample=False, **options)[:, 1:]
        return outputs.numel(), outputs.tolist()

    return take


def sample(job: Job) -> Round:
    """Batches are of similar prompts, and independent. So the counted rounds share them out."""
    model = _loaded(transformers.AutoModelForCausalLM, job.folder, job.precision)
    tokenizer = transformers.AutoTokenizer.from_pretrained(job.folder, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    stops = transformers.StoppingCriteriaList(
        [transformers.StopStringCriteria(tokenizer, job.stops)]
    )
    prompts, size = sorted(job.prompts, key=len), job.peer_rows // job.samples
    batches = [prompts[start : start + size] for start in range(0, len(prompts), size)]
    torch.manual_seed(0)

    def take(number: int) -> tuple[float, int]:
        chosen, tokens = batches[number - 1 :: job.rounds] if number else batches[:1], 0
        for batch in chosen:
            inputs = tokenizer.pad({"input_ids": batch}, return_tensors="pt").to(DEVICE)
            with torch.inference_mode():
                ids = model.generate(
                    **inputs,
                    max_new_tokens=job.new_tokens if number else 2,
                    do_sample=True,
                    temperature=job.temperature,
                    top_k=0,
                    num_return_sequences=job.samples,
                    stopping_criteria=stops,
                    pad_token_id=tokenizer.eos_token_id,
                )
            tokens += int((ids[:, inputs.input_ids.shape[1] :] != tokenizer.eos_token_id).sum())
        return job.samples * sum(map(len, chosen)), tokens

    return take


def _loaded(kind: Any, folder: str, precision: str = "float32") -> Any:
    return kind.from_pretrained(folder, dtype=precision).to(DEVICE)


def _stepper(model: Any, forward: Any, precision: str, fused: bool = True) -> Callable[..., float]:
    trainable = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trainable, 5e-4, eps=1e-6, weight_decay=1e-3, fused=fused)

    def step(**inputs: torch.Tensor) -> float:
        narrow = precision == "bfloat16"
        with torch.autocast(DEVICE, torch.bfloat16) if narrow else contextlib.nullcontext():
            loss = forward(**inputs, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


def _pairs(batch: list[list[list[int]]], *limits: int) -> dict[str, torch.Tensor]:
    prompts, targets = zip(*batch, strict=True)
    ids, labels = _padded(prompts, 0, *limits[:1]), _padded(targets, -100, *limits[1:])
    return {"input_ids": ids, "attention_mask": ids > 0, "labels": labels}


def _padded(rows: Any, value: int = 0, length: int = 0) -> torch.Tensor:
    length = length or max(map(len, rows))
    return torch.tensor([ids + [value] * (length - len(ids)) for ids in rows], device=DEVICE)


if __name__ == "__main__":
    serve(globals())
