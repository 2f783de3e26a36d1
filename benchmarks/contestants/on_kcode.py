"""kcode's models, through the same phases, `fit` and engine as the recipes, with their defaults."""

# ruff: noqa: E402

import contextlib
import itertools
import json
from collections.abc import Callable, Sequence
from pathlib import Path

from kcode.machine.allocator import share_one_arena

share_one_arena()  # As the command does, before any library starts a thread.

import jax
import numpy as np
from serving import Job, Round, serve

from kcode.data.batch import Batch, Example
from kcode.data.packing import Packer, pack
from kcode.data.tokenizer import Tokenizer
from kcode.decoding.engine import Engine, Request
from kcode.decoding.settings import DecodingSettings
from kcode.environments.episode import Episode, Prompt, Task
from kcode.environments.programs.environment import ProgramEnvironment
from kcode.environments.programs.functions import Functions
from kcode.environments.programs.prompts import NAMED
from kcode.environments.programs.task import ProgramTask
from kcode.environments.rewards import Rewards, named_rewards
from kcode.environments.translation.environment import Translation
from kcode.environments.translation.problem import Direction, Problem
from kcode.execution.sandbox import Sandbox
from kcode.execution.settings import SandboxSettings
from kcode.execution.toolchains import Toolchains
from kcode.judging.extraction import Completion
from kcode.models import hugging_face, lora
from kcode.models.language_model import LanguageModel
from kcode.models.settings import LoraSettings
from kcode.models.sources import locate
from kcode.models.weight_files import read_weights
from kcode.rollouts.engine_policy import EnginePolicy
from kcode.rollouts.pool import Pool
from kcode.rollouts.rollout import rollout
from kcode.tasks.causal_lm.settings import BlockSettings
from kcode.tasks.causal_lm.streams import rows_at_once
from kcode.tasks.mbpp.data import load_tasks
from kcode.tasks.mbpp.data_settings import DataSettings
from kcode.training.devices.mesh import using_devices
from kcode.training.phases import Phase, Progress
from kcode.training.rl import Reinforcement
from kcode.training.rl_settings import RlSettings, algorithm_values
from kcode.training.sampler import tidied_attempts
from kcode.training.settings import DeviceSettings, OptimizerSettings, TrainingSettings
from kcode.training.sft import demonstration, phase_on, supervised_phase
from kcode.training.steps import Steps

_OPEN = contextlib.ExitStack()


def train_t5(job: Job) -> Round:
    """A round is an epoch over the peers' examples, shuffled and packed."""
    generator = _loaded(job).generator
    examples = [generator.example(*pair) for batch in job.batches for pair in batch]
    settings = TrainingSettings(batch_size=len(job.batches[0]), max_steps=1000)
    fit = _fitter(supervised_phase(generator, examples, dict, settings, OptimizerSettings(), 0))

    def take(_: int) -> tuple[float, None]:
        fit(len(job.batches))
        return len(examples), None

    return take


def train_causal(job: Job) -> Round:
    generator, ids = _loaded(job).generator, np.array(job.batches)
    if job.rank:
        lora.add_adapters(generator, LoraSettings(lora_rank=job.rank), seed=0)

    class Blocks:
        steps_per_epoch = len(ids)

        def batch(self, step: int) -> Batch:
            blocks = [Example([], row[0], row[1:], 0) for row in job.batches[step % len(ids)]]
            keys = [(step, row) for row in range(len(blocks))]
            return pack(blocks, range(len(blocks)), (len(blocks), 0, ids.shape[2] - 1), keys)

    rows = rows_at_once(BlockSettings(), ids.shape[2] - 1)  # The recipe's microbatches.
    settings = TrainingSettings(max_steps=1000, accumulation=max(1, ids.shape[1] // rows))
    fit = _fitter(phase_on(generator, Blocks(), dict, settings, OptimizerSettings()))

    def take(_: int) -> tuple[float, None]:
        fit(len(ids))
        return ids[..., 1:].size, None

    return take


def greedy(job: Job) -> Round:
    model = _loaded(job)
    model.tokenizer.vocab_size = model.generator.vocab_size  # The peers may choose spare rows too.
    rows, ends = len(job.prompts), model.stop_ids
    engine = Engine(
        model, DecodingSettings(job.new_tokens, banned_ids=ends, decode_batch_size=rows)
    )

    def take(_: int) -> tuple[float, list[list[int]]]:
        outputs = [output.ids for (output,) in engine.generate(list(map(Request, job.prompts)))]
        return sum(map(len, outputs)), outputs

    return take


def sample(job: Job) -> Round:
    settings = DecodingSettings(job.new_tokens, job.temperature, num_samples=job.samples)
    engine, keys = Engine(_loaded(job), settings), itertools.count()

    def take(number: int) -> tuple[float, int]:
        most = None if number else 2
        requests = [
            Request(ids, next(keys), stop_strings=job.stops, most_tokens=most, continues=True)
            for ids in job.prompts
        ]
        outputs = [output for samples in engine.generate(requests) for output in samples]
        return len(outputs), sum(len(output.ids) for output in outputs)

    return take


class _OnIds(EnginePolicy):
    """Its prompts spell out their ids, so that those are the peer's."""

    def encode(self, task: Task, prompt: Prompt) -> list[int]:
        return json.loads(prompt.text)


def ppo(job: Job) -> Round:
    model = _loaded(job)
    lora.add_adapters(model.generator, LoraSettings(job.rank, lora_targets=("q", "v")), seed=0)
    toolchains = _OPEN.enter_context(Toolchains(SandboxSettings(), ["java"]))

    def reward(episodes: Sequence[Episode]) -> list[float]:
        words = [episode.code.split() for episode in episodes]
        built = toolchains.compile("java", list(map("\n".join, words)))
        each = zip(words, built, strict=True)
        return [2.0 if one.ok else (one.line or 0) / (len(own) + 1) for own, one in each]

    settings = RlSettings(
        "ppo",
        rollouts=len(job.prompts),
        rollout_tokens=job.new_tokens,
        minibatch_size=job.minibatch_size,
        rl_passes=job.passes,
        rl_learning_rate=1.41e-5,  # TRL's.
    )
    problems = [Problem(text, text) for text in map(json.dumps, job.prompts)]
    policy = _OnIds(model, DecodingSettings(banned_ids=model.stop_ids), seed=0)
    environment = Translation(toolchains, Direction("python", "java"))
    rewards = Rewards({"compile": (1, reward)})
    fit = _fitter(
        Reinforcement(policy, environment, problems, rewards, settings).phase(0, 1, 1, dict)
    )

    def take(_: int) -> tuple[float, None]:
        return fit(1)["tokens"][0], None

    return take


def grpo(job: Job) -> Round:
    """The reward is the share of odd ids, which costs nothing and differs within a group."""
    model = _loaded(job)
    model.tokenizer.vocab_size = model.generator.vocab_size
    lora.add_adapters(model.generator, LoraSettings(job.rank), seed=0)

    def reward(episodes: Sequence[Episode]) -> list[float]:
        return [np.mean(np.array(one.turns[0].output_ids) % 2) for one in episodes]

    settings = RlSettings(
        "grpo",
        rollouts=len(job.prompts) * job.group_size,
        group_size=job.group_size,
        rollout_tokens=job.new_tokens,
        rl_passes=1,
        kl_weight=0.04,
        part_tokens=job.part_tokens,
    )
    tasks = [ProgramTask(text, text) for text in map(json.dumps, job.prompts)]
    policy = _OnIds(model, DecodingSettings(banned_ids=model.stop_ids), seed=0)
    environment = ProgramEnvironment(Sandbox(SandboxSettings()))
    learner = Reinforcement(policy, environment, tasks, Rewards({"odd": (1, reward)}), settings)
    fit = _fitter(learner.phase(0, 1, 1, dict))

    def take(_: int) -> tuple[float, None]:
        return fit(1)["tokens"][0], None

    return take


def _on_tests(job: Job) -> tuple[EnginePolicy, Functions, list[ProgramTask]]:
    model = _loaded(job)
    lora.add_adapters(model.generator, LoraSettings(job.rank), seed=0)
    sandbox = _OPEN.enter_context(Sandbox(SandboxSettings()))
    decoding = DecodingSettings(job.new_tokens, job.temperature, num_samples=job.group_size)
    tasks = load_tasks(DataSettings(data=job.data)).split("train")[: len(job.tasks)]
    return EnginePolicy(model, decoding, 0), Functions(sandbox, form=NAMED["signature"]), tasks


def grpo_on_tests(job: Job) -> Round:
    """A round is a pass over the tasks, in as many steps as the peer has rounds."""
    policy, environment, tasks = _on_tests(job)
    values = {"rl": "grpo", "rollouts": len(tasks) * job.group_size // job.rounds}
    values |= {"rollout_tokens": job.new_tokens, "rollout_temperature": job.temperature}
    settings = RlSettings.from_flat(algorithm_values(values | {"group_size": job.group_size}))
    rewards = named_rewards(["tests"], environment, {})
    fit = _fitter(Reinforcement(policy, environment, tasks, rewards, settings).phase(1, 1, 1, dict))

    def take(_: int) -> tuple[float, None]:
        for _step in range(job.rounds):
            fit(1)
        return len(tasks) * job.group_size, None

    return take


def rejection_round(job: Job) -> Round:
    """Each round begins with the references alone, as the peer's do."""
    policy, environment, tasks = _on_tests(job)
    references = {task: environment.tidied(task, Completion(task.code)) for task in tasks}
    packers: list[Packer] = []

    class Latest:
        steps_per_epoch = job.steps

        def batch(self, step: int) -> Batch:
            return packers[-1].batch(step % job.steps)

    settings, generator = TrainingSettings(max_steps=1000), policy.model.generator
    fit = _fitter(phase_on(generator, Latest(), dict, settings, OptimizerSettings()))

    def take(number: int) -> tuple[float, None]:
        keys = [number * len(tasks) + place for place in range(len(tasks))]
        episodes, pool = rollout(policy, environment, tasks, keys=keys), Pool(tasks, references, 4)
        pool.add(tidied_attempts(environment, episodes))
        examples = [demonstration(policy, environment, *each) for each in pool.solutions(False)]
        packers.append(Packer(examples, job.batch_size, 1, number, *packers[-1:]))
        fit(job.steps if number else 1)
        return len(episodes), None

    return take


def peak(job: Job) -> Round:
    """The operations of large square matrix products."""
    size = 1024 if jax.default_backend() == "cpu" else 8192
    a = jax.random.normal(jax.random.key(0), (size, size), job.precision)
    multiply = jax.jit(lambda a: jax.numpy.matmul(a, a, preferred_element_type="float32"))

    def take(_: int) -> tuple[float, None]:
        for _ in range(64):
            product = multiply(a)
        product.block_until_ready()
        return 64 * 2 * size**3, None

    return take


def _loaded(job: Job) -> LanguageModel:
    """With the model's own tokenizer, unrepaired, so that the vocabulary is the peers'."""
    folder, config = Path(job.folder), locate(job.folder).read_json("config.json")
    generator = hugging_face.build(config, job.folder, None, getattr(job, "storage", "float32"))
    hugging_face.load_weights(generator, read_weights(folder), job.folder)
    generator.set_precision(job.precision)
    return LanguageModel(generator, Tokenizer.load(folder), (config["eos_token_id"],))


def _fitter(phase: Phase) -> Callable[[int], dict[str, list[float]]]:
    """What takes the next so many steps of a phase."""
    objective, progress = phase.compiled(), Progress()

    def fit(count: int) -> dict[str, list[float]]:
        history = objective.fit(Steps(phase, progress, count, {}), shuffle=False, verbose=0).history
        progress.phase_step += count
        jax.block_until_ready(objective.trainable_variables[0].value)
        return history

    return fit


if __name__ == "__main__":
    with using_devices(DeviceSettings()), _OPEN:
        serve(
            globals(), lambda: (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0)
        )
