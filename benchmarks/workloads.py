"""The rows of `speed.py`'s table: what is to be done, and who does it. kcode comes first."""

import argparse
import functools
import json
import os
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from kcode.data.tokenizer import Tokenizer
from kcode.environments.programs import prompts
from kcode.models.sources import locate
from kcode.tasks.causal_lm.humaneval import load_benchmark
from kcode.tasks.mbpp.data import load_tasks
from kcode.tasks.mbpp.data_settings import DataSettings

T5, SMOL = "google-t5/t5-small", "HuggingFaceTB/SmolLM2-135M"
_BATCH, _LIMITS = 16, (48, 128)  # The original's.


class Entry(NamedTuple):
    """A contestant: a function of `contestants/on_LIBRARY.py`, and what it changes in the job."""

    name: str
    library: str
    function: str
    options: Mapping[str, Any] = MappingProxyType({})
    in_parts: bool = False  # Whether the counted rounds share out one round's work.


class Work(NamedTuple):
    title: str
    job: dict[str, Any]
    entries: list[Entry]
    flops: float = 0  # Of the matrix products that one unit needs, padding apart.


class Workloads:
    """Each public method is a row, or several."""

    def __init__(self, flags: argparse.Namespace) -> None:
        self._flags, self._precision = flags, flags.precision

    def train(self) -> list[Work]:
        """Every sixth batch of the training set, sorted by length."""
        pairs = sorted(self._pairs, key=lambda pair: len(pair[1]))
        batches = [pairs[start:][:_BATCH] for start in range(2 * _BATCH, len(pairs), 6 * _BATCH)]
        sizes = np.array([list(map(len, pair)) for batch in batches for pair in batch])
        entries = [
            Entry("kcode", "kcode", "train_t5"),
            Entry("PyTorch, padded float32", "pytorch", "train_t5_padded"),
            Entry("KerasHub, padded float32", "keras_hub", "train_t5_padded"),
            *_both_ways("PyTorch, sorted", "train_t5_sorted"),
        ]
        job = self._job(T5, batches=batches, limits=_LIMITS)
        return [Work("Train T5-small, examples/s", job, entries, _t5_flops(*sizes.T).mean())]

    def lora(self) -> list[Work]:
        """Two batches of four blocks of 256."""
        entries = [Entry("kcode", "kcode", "train_causal"), *_both_ways("PEFT", "train_causal")]
        job = self._job(SMOL, batches=self._blocks(4, 256), rank=16)
        return [Work("Train SmolLM2-135M with LoRA, tokens/s", job, entries, _smol_flops(16, 256))]

    def codegen(self) -> list[Work]:
        """All the weights of a random model of CodeGen-350M's shapes, on blocks of 1,024."""
        from memory import CODEGEN_350M  # Imports JAX, which the other rows leave to kcode.

        from kcode.models.hugging_face import build, save_generator

        if (
            not (folder := self._flags.folder / "codegen")
            .joinpath("model.safetensors.index.json")
            .exists()
        ):
            folder.mkdir(parents=True, exist_ok=True)
            Tokenizer.load(locate(SMOL).folder).save(folder)
            save_generator(build(CODEGEN_350M, "", seed=0), folder, eos_token_id=0)
        entries = [Entry("kcode", "kcode", "train_causal"), *_both_ways("PyTorch", "train_causal")]
        job = self._job(str(folder), batches=self._blocks(self._flags.blocks, 1024), rank=0)
        flops = 6 * (20 * (12 * 1024**2 + 1024 * 1024) + 51_200 * 1024)
        return [Work("Train CodeGen-350M's shapes, tokens/s", job, entries, flops)]

    def greedy(self) -> list[Work]:
        tokenizer = Tokenizer.load(locate(T5).folder)
        texts = [f"Generate Python: {task.text}" for task in self._tasks.split("train")]
        rows = [[*tokenizer.encode(text)[: _LIMITS[0] - 1], 1] for text in texts]
        entries = [Entry("kcode", "kcode", "greedy"), *_both_ways("transformers", "greedy")]
        entries += [Entry("CTranslate2", "ctranslate2", "greedy")] * (self._precision == "float32")
        jobs = {n: self._job(T5, prompts=rows[:n], new_tokens=_LIMITS[1]) for n in (1, 16, 64)}
        return [Work(f"Greedy T5-small, batch {n}, tokens/s", jobs[n], entries) for n in jobs]

    def sample(self) -> list[Work]:
        """The first 100 test tasks, with the recipe's prompt and stop strings."""
        tokenizer, form = Tokenizer.load(locate(SMOL).folder), prompts.NAMED["signature"]
        tasks = self._tasks.split("test")[:100]
        texts = [prompts.render(form.template, prompts.fields_of(task)) for task in tasks]
        job = self._job(SMOL, prompts=list(map(tokenizer.encode, texts)), samples=4, peer_rows=64)
        job |= {"stops": prompts.stop_strings(form, tasks[0], is_opened=True)}
        job |= {"new_tokens": 256, "temperature": 0.8}
        entries = [Entry("kcode", "kcode", "sample")]
        entries += [Entry("transformers", "pytorch", "sample", in_parts=True)]
        return [Work("Sample SmolLM2-135M to natural ends, samples/s", job, entries)]

    def ppo(self) -> list[Work]:
        """In the method's minibatches of one rollout, and in larger ones. TRL runs in float32."""
        rows = np.random.RandomState(0).randint(3, 32_000, (16, 64)).tolist()
        job = self._job(T5, prompts=rows, new_tokens=64, rank=16, passes=4)
        entries = [Entry("kcode", "kcode", "ppo"), Entry("TRL with javac", "trl", "ppo")]
        return [
            Work(f"PPO, minibatches of {n}, tokens/s", job | {"minibatch_size": n}, entries)
            for n in (1, 4)
            if self._precision == "float32"
        ]

    def grpo(self) -> list[Work]:
        """Steps of 4 tasks and 8 rollouts, under each side's own defaults."""
        job = self._on_tests(4 * self._flags.rounds, group_size=8, temperature=1.0)
        entries = [Entry("kcode", "kcode", "grpo_on_tests")]
        entries += [Entry("TRL", "trl_learning", "grpo_on_tests", in_parts=True)]
        return [Work("GRPO on MBPP's tests, rollouts/s", job, entries)]

    def rft(self) -> list[Work]:
        """There are about as many samples for each step as in a round of `quick`."""
        rounds = self._flags.rounds
        job = self._on_tests(12 * rounds, group_size=4, temperature=0.8, steps=2 * rounds)
        entries = [Entry("kcode", "kcode", "rejection_round")]
        entries += [Entry("TRL, human-eval", "trl_learning", "rejection_round", in_parts=True)]
        return [Work("A round of rejection sampling, samples/s", job | {"batch_size": 8}, entries)]

    def humaneval(self) -> list[Work]:
        fields = "task_id", "prompt", "entry_point", "canonical_solution", "test"
        tasks = load_benchmark(self._flags.humaneval, None).tasks.values()
        # A task's one test ends with a line that calls `check`, which `human-eval` adds itself.
        rows = [
            (t.id, t.text, t.entry_point, t.code, t.tests[0].rpartition("\n")[0]) for t in tasks
        ]
        job = {"tasks": [dict(zip(fields, row, strict=True)) for row in rows]}
        entries = [
            Entry("kcode", "sandbox", "run_solutions"),
            Entry("human-eval", "human_eval", "run_solutions"),
        ]
        job["workers"] = len(os.sched_getaffinity(0))
        return [Work("Run HumanEval's solutions, programs/s", job, entries)]

    def kodcode(self) -> list[Work]:
        rows = json.loads(self._flags.kodcode.read_text(encoding="utf-8"))
        fields = "question", "solution", "test_code"
        job = {"tasks": [{name: row[name] for name in fields} for row in rows]}
        entries = [
            Entry("kcode", "sandbox", "run_solutions"),
            Entry("pytest", "pytest", "run_solutions"),
        ]
        job["workers"] = len(os.sched_getaffinity(0))
        return [Work("Run KodCode's solutions, programs/s", job, entries)]

    def _job(self, model: str, **more: Any) -> dict[str, Any]:
        folder = str(locate(model).with_weights())
        return {"folder": folder, "precision": self._precision, "rounds": self._flags.rounds} | more

    def _on_tests(self, count: int, **more: Any) -> dict[str, Any]:
        """SmolLM2-135M with LoRA, on the first training tasks, with the recipe's prompt."""
        form, tasks = prompts.NAMED["signature"], self._tasks.split("train")[:count]
        rows = [
            {
                "prompt": prompts.render(form.template, fields),
                "opening": prompts.opening(form, fields),
                "tests": task.tests,
                "code": prompts.normalized(task.code, docstrings=False),
            }
            for task, fields in zip(tasks, map(prompts.fields_of, tasks), strict=True)
        ]
        more |= {"stops": prompts.stop_strings(form, tasks[0], is_opened=True), "new_tokens": 96}
        return self._job(SMOL, data=self._flags.mbpp, tasks=rows, rank=16, **more)

    def _blocks(self, rows: int, length: int) -> list[list[list[int]]]:
        """`[2, rows, length + 1]` ids, cut from MBPP's solutions."""
        text = "\n".join(task.code for task in self._tasks.split("train"))
        ids = Tokenizer.load(locate(SMOL).folder).encode(text)
        return np.resize(ids, (2, rows, length + 1)).tolist()

    @functools.cached_property
    def _tasks(self) -> Any:
        return load_tasks(DataSettings(data=self._flags.mbpp))

    @property
    def _pairs(self) -> list[list[list[int]]]:
        """As the original has them: a byte-level BPE, since T5's own loses white space."""
        texts = {t.id: (f"Generate Python: {t.text}", t.code) for t in self._tasks.split("all")}
        tokenizer = Tokenizer.train([text for pair in texts.values() for text in pair], 32_128)
        return [
            [
                [1, *tokenizer.encode(text)[: n - 2], 2]
                for text, n in zip(texts[t.id], _LIMITS, strict=True)
            ]
            for t in self._tasks.split("train")
        ]


def _both_ways(name: str, function: str) -> list[Entry]:
    return [
        Entry(name, "pytorch", function, {"compiled": False}),
        Entry(f"{name}, compiled", "pytorch", function, {"compiled": True}),
    ]


def _t5_flops(prompt: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Forward and backward, for T5-small: 6 + 6 layers of 512 and 2,048, and 32,128 logits."""
    square, feed_forward = 512 * 512, 2 * 512 * 2048
    weights = 6 * (6 * square + feed_forward) * (prompt + target) + 32_128 * 512 * target
    attention = 6 * 2 * 512 * (prompt**2 + prompt * target + target**2 / 2)
    return 6 * (weights + attention)


def _smol_flops(rank: int, block: int) -> float:
    """A token of SmolLM2-135M, whose frozen weights have no gradient to compute."""
    shapes = np.array([(576, 576)] * 2 + [(576, 192)] * 2 + [(576, 1536)] * 3)
    frozen = 30 * shapes.prod(axis=1).sum() + 49_152 * 576
    return 4 * frozen + 6 * 30 * (rank * shapes.sum() + 576 * block)
