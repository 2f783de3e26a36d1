"""TRL 0.11, the last to have PPO for encoder-decoder models, with a `javac` for each rollout."""

import os
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import peft
import torch
import transformers
import trl
from serving import Job, Round, serve

if torch.cuda.is_available():
    torch.set_float32_matmul_precision("high")  # TF32, as JAX has by default.


def ppo(job: Job) -> Round:
    adapters = peft.LoraConfig(
        task_type="SEQ_2_SEQ_LM", r=job.rank, lora_alpha=2 * job.rank, target_modules=["q", "v"]
    )
    model = trl.AutoModelForSeq2SeqLMWithValueHead.from_pretrained(job.folder, peft_config=adapters)
    tokenizer = transformers.AutoTokenizer.from_pretrained(job.folder)
    count = len(job.prompts)
    config = trl.PPOConfig(
        batch_size=count, mini_batch_size=job.minibatch_size, ppo_epochs=job.passes
    )
    trainer = trl.PPOTrainer(config, model, None, tokenizer)
    prompts = [torch.tensor(ids) for ids in job.prompts]
    lengths = {"min_new_tokens": job.new_tokens, "max_new_tokens": job.new_tokens}

    def take(_: int) -> tuple[float, None]:
        model.eval()
        outputs = trainer.generate(prompts, batch_size=count, do_sample=True, top_k=0, **lengths)
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            rewards = list(pool.map(_reward, tokenizer.batch_decode(outputs)))
        trainer.step(prompts, outputs, list(map(torch.tensor, rewards)))
        return sum(len(ids) - 1 for ids in outputs), None  # Each begins with a start id.

    return take


def _reward(text: str) -> float:
    words = text.split()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "Main.java").write_text("\n".join(words))
        said = subprocess.run(["javac", "-proc:none", "Main.java"], cwd=folder, capture_output=True)
    error = re.search(rb"Main.java:(\d+): error", said.stderr)
    return int(error[1]) / (len(words) + 1) if error else 2.0


if __name__ == "__main__":
    serve(globals())
