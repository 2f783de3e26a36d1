"""Today's TRL, learning from tests. It runs in this environment: pip install trl human-eval

`human-eval` confines nothing. So it is timed on a task's reference solution for each sample, and
the samples' own verdicts are kcode's, which take a fraction of that time.
"""

import functools
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import datasets
import peft
import torch
import transformers
import trl
from human_eval.execution import check_correctness
from serving import Job, Round, serve

import kcode

_TRAINER = {"bf16": False, "gradient_checkpointing": False, "save_strategy": "no"}
_TRAINER |= {"report_to": "none", "use_cpu": not torch.cuda.is_available(), "disable_tqdm": True}


class _Learner:
    """The model with its adapters. Its outputs end at the stop strings, as kcode's do."""

    def __init__(self, job: Job) -> None:
        transformers.set_seed(0)
        self.stops, self.judge = job.stops, kcode.Judge()
        self.folder = tempfile.TemporaryDirectory()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(job.folder, padding_side="left")
        self.tokenizer.pad_token = self.tokenizer.eos_token
        model = transformers.AutoModelForCausalLM.from_pretrained(job.folder, dtype="float32")
        adapters = peft.LoraConfig(r=job.rank, lora_alpha=2 * job.rank, target_modules="all-linear")
        self.model = peft.get_peft_model(model, adapters)
        criteria = [transformers.StopStringCriteria(self.tokenizer, job.stops)]
        stops = transformers.StoppingCriteriaList(criteria)
        model.generate = functools.partial(model.generate, stopping_criteria=stops)

    def program(self, opening: str, text: str) -> str:
        return opening + functools.reduce(
            lambda so_far, end: so_far.split(end)[0], self.stops, text
        )

    def train(self, kind: Any, rows: list[dict[str, Any]], settings: Any, **more: Any) -> None:
        data = datasets.Dataset.from_list(rows)
        more |= {"args": settings, "train_dataset": data, "processing_class": self.tokenizer}
        kind(self.model, **more).train()


def grpo_on_tests(job: Job) -> Round:
    """The counted rounds share out the tasks. The first samples only a few tokens."""
    learner = _Learner(job)

    def reward(prompts: list[str], completions: list[str], **columns: Any) -> list[float]:
        programs = list(map(learner.program, columns["opening"], completions))
        return learner.judge.reward(prompts, programs, tests=columns["tests"])

    def take(number: int) -> tuple[float, None]:
        tasks = job.tasks[max(number - 1, 0) :: job.rounds]
        settings = trl.GRPOConfig(
            learner.folder.name,
            max_steps=1,
            per_device_train_batch_size=job.group_size,
            gradient_accumulation_steps=len(tasks),
            num_generations=job.group_size,
            max_completion_length=job.new_tokens if number else 2,
            temperature=job.temperature,
            learning_rate=1e-4,
            **_TRAINER,
        )
        rows = tasks if number else [task | {"prompt": "def"} for task in tasks]
        learner.train(trl.GRPOTrainer, rows, settings, reward_funcs=reward)
        return len(tasks) * job.group_size, None

    return take


def rejection_round(job: Job) -> Round:
    """The counted rounds share out the tasks, and the steps."""
    learner = _Learner(job)
    tokenizer, model = learner.tokenizer, learner.model

    def timed_check(task: dict[str, Any]) -> None:
        test = "\n".join([*task["tests"], "def check(candidate): pass"])
        problem = {"task_id": "", "prompt": "", "test": test, "entry_point": "None"}
        check_correctness(problem, task["code"], timeout=3.0)

    def take(number: int) -> tuple[float, None]:
        size = len(job.tasks) // job.rounds
        tasks = sorted(job.tasks, key=lambda task: len(task["prompt"]))
        tasks = tasks[(number - 1) * size :][:size] if number else tasks[:1]
        inputs = tokenizer([task["prompt"] for task in tasks], padding=True, return_tensors="pt")
        with torch.no_grad():
            ids = model.eval().generate(
                **inputs.to(model.device),
                max_new_tokens=job.new_tokens if number else 2,
                do_sample=True,
                temperature=job.temperature,
                top_k=0,
                num_return_sequences=job.group_size,
                pad_token_id=tokenizer.eos_token_id,
            )
        texts = tokenizer.batch_decode(
            ids[:, inputs.input_ids.shape[1] :], skip_special_tokens=True
        )
        each = [task for task in tasks for _ in range(job.group_size)]
        programs = list(map(learner.program, (task["opening"] for task in each), texts))
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            list(pool.map(timed_check, each))
        outcomes = learner.judge.run(programs, [{"tests": task["tests"]} for task in each])
        lessons = {
            (task["prompt"].removesuffix(task["opening"]), code)
            for task, program, outcome in zip(each, programs, outcomes, strict=True)
            for code in [task["code"], *[program] * (outcome.verdict == "passed")]
        }
        settings = trl.SFTConfig(
            learner.folder.name,
            max_steps=job.steps // job.rounds if number else 1,
            per_device_train_batch_size=job.batch_size,
            learning_rate=5e-4,
            **_TRAINER,
        )
        rows = [{"prompt": prompt, "completion": code} for prompt, code in sorted(lessons)]
        learner.train(trl.SFTTrainer, rows, settings)
        return len(programs), None

    return take


if __name__ == "__main__":
    serve(globals())
