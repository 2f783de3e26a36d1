"""transformers and PEFT, on a GPU if there is one."""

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
        model = _with_adapters(model, job.rank)
    step = _stepper(model, torch.compile(model) if job.compiled else model, job.precision)

    def take(_: int) -> tuple[float, None]:
        batches = torch.tensor(job.batches, device=DEVICE)[..., :-1]
        for ids in batches:
            step(input_ids=ids, labels=ids)
        return batches.numel(), None

    return take


def greedy(job: Job) -> Round:
    is_t5 = transformers.AutoConfig.from_pretrained(job.folder).is_encoder_decoder
    kind = transformers.AutoModelForSeq2SeqLM if is_t5 else transformers.AutoModelForCausalLM
    model = _loaded(kind, job.folder, job.precision)
    options = {"min_new_tokens": job.new_tokens, "max_new_tokens": job.new_tokens}
    if job.compiled:
        options["cache_implementation"] = "static"
        if DEVICE == "cpu":  # On a GPU, `generate` compiles its steps for such a cache itself.
            model.forward = torch.compile(model.forward)

    def take(_: int) -> tuple[float, list[list[int]]]:
        ids = _padded(job.prompts)
        with torch.inference_mode():
            outputs = model.generate(ids, attention_mask=ids > 0, do_sample=False, **options)
        outputs = outputs[:, -job.new_tokens :]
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


def grpo(job: Job) -> Round:
    """One update from a step's rollouts, in microbatches. All the prompts are of one length."""
    model = _loaded(transformers.AutoModelForCausalLM, job.folder, job.precision)
    model, length = _with_adapters(model, job.rank), job.new_tokens
    optimizer = torch.optim.Adam([w for w in model.parameters() if w.requires_grad], fused=True)
    prompts = _padded(job.prompts).repeat_interleave(job.group_size, dim=0)
    options = {"min_new_tokens": length, "max_new_tokens": length, "do_sample": True, "top_k": 0}

    def log_probs(ids: torch.Tensor) -> torch.Tensor:
        with _autocast(job.precision):
            logits = model(ids[:, :-1], logits_to_keep=length, use_cache=False).logits
        return logits.float().log_softmax(-1).gather(-1, ids[:, -length:, None])[..., 0]

    def take(_: int) -> tuple[float, None]:
        with torch.no_grad():
            rollouts = model.generate(prompts, attention_mask=prompts > 0, **options)
        rewards = (rollouts[:, -length:] % 2).float().mean(1).view(-1, job.group_size)
        spread = rewards.std(1, keepdim=True) + 1e-4
        advantages = ((rewards - rewards.mean(1, keepdim=True)) / spread).view(-1, 1)
        rows = max(1, job.part_tokens // rollouts.shape[1])
        for ids, advantage in zip(rollouts.split(rows), advantages.split(rows), strict=True):
            with torch.no_grad(), model.disable_adapter():
                reference = log_probs(ids)
            new = log_probs(ids)
            kl = (reference - new).exp() - (reference - new) - 1
            losses = 0.04 * kl - advantage * (new - new.detach()).exp()
            (losses.sum() / (len(rollouts) * length)).backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.sum().item()  # Waits for the device.
        return len(rollouts) * length, None

    return take


def _with_adapters(model: Any, rank: int) -> Any:
    adapters = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
    return peft.get_peft_model(model, adapters).train()


def _autocast(precision: str) -> torch.autocast:
    return torch.autocast(DEVICE, torch.bfloat16, enabled=precision == "bfloat16")


def _loaded(kind: Any, folder: str, precision: str = "float32") -> Any:
    return kind.from_pretrained(folder, dtype=precision).to(DEVICE)


def _stepper(model: Any, forward: Any, precision: str, fused: bool = True) -> Callable[..., float]:
    trainable = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trainable, 5e-4, eps=1e-6, weight_decay=1e-3, fused=fused)

    def step(**inputs: torch.Tensor) -> float:
        with _autocast(precision):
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
    serve(globals(), torch.cuda.max_memory_allocated if DEVICE == "cuda" else int)
