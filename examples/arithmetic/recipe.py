import random
from collections.abc import Mapping
from itertools import product
from typing import Any

from kcode.config.command import Result
from kcode.decoding.text_model import TextModel
from kcode.execution import program, sandbox, settings
from kcode.models import language_model, sources
from kcode.runs.reports import files
from kcode.training import before, defaults, lifecycle, preview, sft
from kcode.training.devices import mesh
from kcode.training.trainer import Trainer

from .commands import PRESETS, TrainSettings

SENTENCES = {"+": "Add {} and {}.", "-": "From {} take {}.", "*": "Multiply {} by {}."}
PROBLEMS = [
    (SENTENCES[sign].format(a, b), f"answer = {a} {sign} {b}")
    for sign, a, b in product(SENTENCES, range(10), range(10))
]


def judge(tuned: TextModel, problems: list[tuple[str, str]]) -> list[dict[str, Any]]:
    """Run the model's program for each problem, against the answer of the right one."""
    codes = tuned.generate([text for text, _ in problems], max_new_tokens=16)
    tests = [(f"assert {code.replace('=', '==')}",) for _, code in problems]
    with sandbox.Sandbox(settings.SandboxSettings()) as box:
        outcomes = box.run([program.Program(c, tests=t) for c, t in zip(codes, tests, strict=True)])
    return [
        {"id": text, "completion": code, "verdict": outcome.verdict, "detail": outcome.detail}
        for (text, _), code, outcome in zip(problems, codes, outcomes, strict=True)
    ]


def train(given: Mapping[str, Any]) -> Result:
    with mesh.for_training(given):
        values = defaults.training_values("arithmetic", TrainSettings, given, PRESETS, "tiny")
        flags = TrainSettings.from_flat(values)
        with lifecycle.open_run(values) as run:
            seed = flags.common.seed
            problems = random.Random(seed).sample(PROBLEMS, len(PROBLEMS))
            held = flags.held_out
            counts = {"train": len(problems) - held, "held_out": held}

            source = sources.locate(values["model"])
            texts = [text for problem in problems[held:] for text in problem]
            model = language_model.load_model(source, flags.model, texts, seed)
            examples = [
                model.generator.example(model.encode_prompt(text), model.encode_target(code))
                for text, code in problems
            ]
            validate = sft.loss_validation(model.generator, examples[:held], flags.training)
            phase = sft.supervised_phase(
                model.generator, examples[held:], validate, flags.training, flags.optimizer, seed
            )
            if flags.training.dry_run:
                batch = preview.first_batch(phase, model.tokenizer.spelled)
                return preview.preview(flags, counts, batch)

            inputs = before.model_inputs(model, source)
            lifecycle.begin(run, "arithmetic", flags, inputs, phase.steps)
            tuned = TextModel(model)
            trainer = Trainer(tuned, [phase], run, flags.training)
            trainer.train()
            lifecycle.export(run, tuned)

            samples = judge(tuned, problems[:held])
            rate = sum(sample["verdict"] == "passed" for sample in samples) / held
            results = {**trainer.results(), "data": "generated sentences", "pass_rate": rate}
            files.finish(run, results, samples)
            return Result(results, f"{rate:.0%} of {held} held-out programs pass.")
