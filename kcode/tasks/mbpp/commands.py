"""The verbs of `kcode mbpp`."""

import functools

from kcode.config.command import Verb
from kcode.judging.protocols import with_protocol
from kcode.tasks.mbpp import settings

VERBS = {
    "train": Verb(
        "Tune a model, and score it before and after. This is the default.",
        settings.TrainSettings,
        "kcode.tasks.mbpp.recipe:train",
        check="kcode.tasks.mbpp.checks:train",
        examples=(
            "--preset=tiny --output-dir=runs/tiny",
            "--data=mbpp --model=google-t5/t5-small --epochs=2",
            "--rl=rft --data=mbpp --teacher=HuggingFaceTB/SmolLM2-360M-Instruct",
            "--rl=grpo --model=runs/mbpp --output-dir=runs/grpo",
        ),
    ),
    "generate": Verb(
        "Write a program for one task.",
        settings.GenerateSettings,
        "kcode.tasks.mbpp.inference:generate",
        check="kcode.tasks.mbpp.checks:generate",
        examples=('"Double a number." --test "assert double(2) == 4"',),
    ),
    "evaluate": Verb(
        "Write a program for each task of a split, run them and report pass@k.",
        settings.EvaluateSettings,
        "kcode.tasks.mbpp.inference:evaluate",
        implied=functools.partial(with_protocol, settings.PROTOCOLS, "mbpp"),
        check="kcode.tasks.mbpp.checks:evaluate",
        examples=("--model=runs/mbpp --num-samples=10 --temperature=0.8",),
    ),
    "score": Verb(
        "Run programs that were written elsewhere, and report pass@k.",
        settings.ScoreSettings,
        "kcode.tasks.mbpp.score:score",
        check="kcode.training.checks:check_flags",
        examples=("--data=mbpp --samples=samples.jsonl",),
    ),
}
