"""A small policy with adapters, and a run that rewards it for the letters a to m."""

import dataclasses
import json

import numpy as np

from kcode.data.tokenizer import Tokenizer
from kcode.decoding.settings import DecodingSettings
from kcode.environments.environment import Environment
from kcode.environments.episode import Prompt, Task
from kcode.environments.rewards import named_rewards
from kcode.models import lora
from kcode.models.language_model import LanguageModel
from kcode.models.settings import LoraSettings
from kcode.rollouts.engine_policy import EnginePolicy
from kcode.runs.folder import RunFolder
from kcode.training.plan import LOWEST_LOSS
from kcode.training.rl import Reinforcement
from kcode.training.rl_settings import RlSettings, algorithm_values
from kcode.training.settings import TrainingSettings
from kcode.training.trainer import Trainer
from tests import toys

CONFIGS = {
    "t5": toys.CONFIGS["flan"] | {"num_layers": 1},
    "llama": toys.CONFIGS["llama"] | {"num_hidden_layers": 1},
}


def policy(family, moved=False):
    """If `moved`, the adapters change the model. They have dropout, which RL must leave off."""
    generator = toys.build(CONFIGS[family], family, seed=0)
    lora.add_adapters(generator, LoraSettings(lora_rank=4, lora_dropout=0.3), seed=0)
    random = np.random.RandomState(1)
    for variable in generator.variables:
        if moved and variable.name in lora.adapter_outputs(generator):
            variable.assign(random.normal(0, 0.05, variable.shape))
    return LanguageModel(generator, Tokenizer.train(["def add(a, b): return a"], toys.VOCAB), (2,))


def settings_of(rl, **values):
    return RlSettings.from_flat(algorithm_values({"rl": rl, **values}))


def early_letters(outputs, examples):
    return [sum("a" <= letter <= "m" for letter in output[:4]) / 4 for output in outputs]


class Unjudged(Environment):
    """Asks a task's text. Training on a reward of one's own needs nothing more."""

    judge = summarize = row = table = examples = None

    def prompt(self, task):
        return Prompt(task.text)

    def rewards(self):
        return {}


class OfIds(EnginePolicy):
    """Reads a prompt as a list of ids."""

    def encode(self, task, prompt):
        return json.loads(prompt.text)


def learner(model, settings, reward=early_letters, count=10):
    """It may write lower-case letters alone, and end. Half of them earn a reward."""
    wanted = {2, *(model.tokenizer.token_id(chr(code)) for code in range(ord("a"), ord("z") + 1))}
    decoding = DecodingSettings(banned_ids=tuple(set(range(toys.VOCAB)) - wanted))
    pairs = toys.random_pairs(count, longest=9)
    tasks = [Task(str(index), json.dumps(prompt)) for index, (prompt, _) in enumerate(pairs)]
    rewards = named_rewards(["toy:reward"], Unjudged(), {"toy:reward": reward})
    return Reinforcement(OfIds(model, decoding, seed=0), Unjudged(), tasks, rewards, settings)


def run(folder, family, settings, steps, reward=early_letters, edit=lambda phase: phase):
    """Trains a phase of each length in `steps`. Returns the trainer and the final weights."""
    model = policy(family)
    source, training = learner(model, settings, reward), TrainingSettings(save_steps=1000)

    def phase(number, count):
        plain = source.phase(number, count, count, lambda: {"validation_loss": -trainer_step()})
        begin = lambda: lora.restart_adapters(model.generator, 0, number)  # noqa: E731
        return edit(dataclasses.replace(plain, begin=begin))

    def trainer_step():  # So that the last step is the best.
        return trainer.progress.step

    with RunFolder(str(folder)) as run_folder:
        run_folder.start("toy", training, {})
        phases = [phase(*each) for each in enumerate(steps)]
        trainer = Trainer(model.generator, phases, run_folder, training, LOWEST_LOSS.key)
        trainer.train()
    return trainer, {v.name: np.asarray(v.value) for v in model.generator.variables}
