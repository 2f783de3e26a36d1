import random
from itertools import product

from kcode.environments.episode import Prompt
from kcode.environments.programs.environment import ProgramEnvironment
from kcode.environments.programs.task import ProgramTask
from kcode.rollouts.benchmark import Benchmark
from kcode.rollouts.engine_policy import EnginePolicy
from kcode.training import driver, sft
from kcode.training.job import Job
from kcode.training.plan import OnBenchmark, Plan
from kcode.training.tuning_settings import TuningSettings

SENTENCES = {"+": "Add {} and {}.", "-": "From {} take {}.", "*": "Multiply {} by {}."}
TINY = {"model": "scratch-llama", "epochs": 12, "learning_rate": 3e-3, "max_new_tokens": 16}


class Arithmetic(ProgramEnvironment):
    """The prompt opens the program, and the model finishes the line."""

    def prompt(self, task: ProgramTask) -> Prompt:
        return Prompt(f"# {task.text}\nanswer =", opening="answer =", stops=("\n",))


def problem(a: int, sign: str, b: int) -> ProgramTask:
    text, value = SENTENCES[sign].format(a, b), f"{a} {sign} {b}"
    return ProgramTask(value, text, f"answer = {value}", tests=(f"assert answer == {value}",))


def plan(job: Job[TuningSettings]) -> Plan:
    settings, environment = job.settings, Arithmetic(job.sandbox)
    tasks = [problem(*parts) for parts in product(range(10), SENTENCES, range(10))]
    random.Random(0).shuffle(tasks)
    test, validation, train = tasks[:32], tasks[32:64], tasks[64:]

    model = job.load_model(f"# {task.text}\n{task.code}" for task in train)
    policy = EnginePolicy(model, settings.decoding, job.seed)
    examples, held_out = (
        sft.demonstrations(policy, environment, {task: task.code or "" for task in split}, name)
        for name, split in (("training", train), ("validation", validation))
    )
    validate = sft.loss_validation(model.generator, held_out, settings.training)
    phase = sft.supervised_phase(
        model.generator, examples, validate, settings.training, settings.optimizer, job.seed
    )
    evaluation = OnBenchmark(Benchmark(environment, "arithmetic", "test", test), policy)
    counts = {"train": len(train), "validation": len(validation), "test": len(test)}
    return Plan(model, [phase], evaluation, counts)


train = driver.Recipe("arithmetic", TuningSettings, {"tiny": TINY}, plan)
