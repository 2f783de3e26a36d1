"""kcode beside its peers, in one run. `docs/performance.md` has the table and its method.

    python benchmarks/speed.py [train lora greedy sample ppo humaneval] [--precision bfloat16]
    python benchmarks/speed.py codegen --precision bfloat16    # For an accelerator.
    python benchmarks/speed.py kodcode --kodcode KodCode_prefill_200.json
    pip install trl human-eval && python benchmarks/speed.py grpo rft

Each contestant is a process of its own, and they take their rounds by turns. All use an accelerator
if they find one. The peers are installed in `--folder`. Run it on an idle machine.
"""

import argparse
import contextlib
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from workloads import Entry, Work, Workloads

WORKS = "train", "lora", "greedy", "sample", "ppo", "humaneval"
_ON_REQUEST = "codegen", "kodcode", "grpo", "rft"
HEADING = (
    "| Work | Contestant | Median (range) | kcode's lead | First round, s | Peak GB | |",
    "|---|---|---|---|---|---|---|",
)
_PYTORCH = "torch==2.13.0 transformers==5.27.1 peft==0.22.0 ctranslate2==4.9.4"
_TRL = "torch==2.13.0 transformers==4.45.2 peft==0.13.2 trl==0.11.4 rich"
# The others run in this environment: KerasHub is the `search` extra, and so has the same JAX.
_ENVIRONMENTS = dict.fromkeys(["pytorch", "ctranslate2"], ("pytorch", _PYTORCH))
_ENVIRONMENTS["human_eval"] = "human_eval", "human-eval==1.0.3"
_ENVIRONMENTS["trl"] = "trl", _TRL
_PEAK = Entry("kcode", "kcode", "peak")


class Contestant:
    """A running process, and what its rounds gave."""

    def __init__(self, entry: Entry, process: subprocess.Popen[str]) -> None:
        self.name, self._process, self._in_parts = entry.name, process, entry.in_parts
        self.rounds: list[dict[str, Any]] = []
        self._answer()  # It is ready.

    def take_round(self) -> None:
        time.sleep(0.5)  # The last contestant's threads spin for a while.
        start = time.perf_counter()
        print(file=self._process.stdin, flush=True)
        self.rounds.append(self._answer() | {"seconds": time.perf_counter() - start})
        print(f"  {self.name}: {self.rounds[-1]['seconds']:.2f} s", file=sys.stderr)

    @property
    def rates(self) -> list[float]:
        if self._in_parts:
            return [self.total("units") / self.total("seconds")]
        return [one["units"] / one["seconds"] for one in self.rounds[1:]]

    def total(self, key: str) -> float:
        return sum(one[key] for one in self.rounds[1:])

    def _answer(self) -> dict[str, Any]:
        if not (line := self._process.stdout.readline()):
            raise SystemExit(f"{self.name} ended; see above. --without leaves a contestant out.")
        return json.loads(line)


@functools.cache
def interpreter(folder: Path, name: str, requirements: str) -> Path:
    python = folder / name / "bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", folder / name], check=True)
    install = [python, "-m", "pip", "install", "-q", *requirements.split()]
    subprocess.run(install, check=True, stdout=sys.stderr)
    return python


@contextlib.contextmanager
def started(entry: Entry, job: dict[str, Any], flags: argparse.Namespace) -> Iterator[Contestant]:
    """Without a `flags.folder` to install them in, the peers are those of this environment."""
    own = flags.folder and _ENVIRONMENTS.get(entry.library)
    python = interpreter(flags.folder, *own) if own else sys.executable
    script = Path(__file__).with_name("contestants") / f"on_{entry.library}.py"
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "job.json").write_text(json.dumps({**job, **entry.options}))
        caches = flags.folder.resolve() if flags.keep_compiled else scratch
        environment = os.environ | {
            "JAX_COMPILATION_CACHE_DIR": f"{caches}/jax",
            "TORCHINDUCTOR_CACHE_DIR": f"{caches}/inductor",
            "KERAS_BACKEND": "jax",
        }
        command = [python, "-Wignore", script, entry.function, f"{scratch}/job.json"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env=environment, text=True, **pipes) as process:
            yield Contestant(entry, process)


def race(work: Work, flags: argparse.Namespace) -> list[Contestant]:
    print(work.title, file=sys.stderr)
    entries = [e for e in work.entries if not any(word in e.name for word in flags.without)]
    entries += [_PEAK._replace(name="peak")] * bool(work.flops)
    with contextlib.ExitStack() as stack:
        contestants = [stack.enter_context(started(entry, work.job, flags)) for entry in entries]
        for _ in range(flags.rounds + 1):
            for contestant in contestants:
                contestant.take_round()
    return contestants


def table_rows(work: Work, contestants: list[Contestant]) -> Iterator[str]:
    peak = max(contestants.pop().rates) if work.flops else None
    ours = contestants[0]
    for one in contestants:
        median, notes = statistics.median(one.rates), []
        form = ".3g" if max(one.rates) < 999 else ".0f"
        spread = f" ({min(one.rates):{form}} to {max(one.rates):{form}})" * (len(one.rates) > 1)
        if peak:
            notes.append(f"{median * work.flops / peak:.0%} of {peak / 1e9:.0f} GFLOP/s")
        if isinstance(results := one.rounds[-1]["result"], int):
            notes.append(f"{one.total('result') / one.total('units'):.0f} tokens a sample")
        elif results and one is not ours:
            same = sum(a == b for a, b in zip(results, ours.rounds[-1]["result"], strict=True))
            notes.append(f"{same} of {len(results)} results are kcode's")
        cells = [
            work.title if one is ours else "",
            one.name,
            f"{median:{form}}{spread}",
            "" if one is ours else f"**{statistics.median(ours.rates) / median:.2f}**",
            f"{one.rounds[0]['seconds']:.0f}",
            f"{one.rounds[-1]['peak'] / 1e9:.2f}",
            "; ".join(notes),
        ]
        yield f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("works", nargs="*", metavar="WORK", help=f"of {', '.join(WORKS)}")
    parser.add_argument("--mbpp", default="mbpp", help="or a local mbpp.jsonl")
    parser.add_argument("--humaneval", default="humaneval", help="or a local HumanEval.jsonl.gz")
    parser.add_argument("--kodcode", type=Path, help="a JSON file of KodCode's")
    parser.add_argument("--precision", choices=("float32", "bfloat16"), default="float32")
    parser.add_argument("--rounds", type=int, default=3, help="after one that is not counted")
    parser.add_argument("--blocks", type=int, default=8, help="in a batch of `codegen`")
    parser.add_argument("--without", nargs="+", default=[], help="words of contestants' names")
    parser.add_argument("--folder", type=Path, default=Path("runs/peers"))
    parser.add_argument("--keep-compiled", action="store_true", help="reuse compiled programs")
    flags = parser.parse_args()
    if unknown := set(flags.works) - {*WORKS, *_ON_REQUEST}:
        parser.error(f"{unknown.pop()} is none of {', '.join(WORKS + _ON_REQUEST)}")
    if "kodcode" in flags.works and not flags.kodcode:
        parser.error("kodcode needs --kodcode FILE")
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The contestants share a GPU.
    workloads = Workloads(flags)
    print(*HEADING, sep="\n")
    for name in flags.works or WORKS:
        for work in getattr(workloads, name)():
            print(*table_rows(work, race(work, flags)), sep="\n", flush=True)


if __name__ == "__main__":
    main()
