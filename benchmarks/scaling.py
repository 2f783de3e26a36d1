"""What ten times the data costs each recipe, in time and in memory.

    python benchmarks/scaling.py [RECIPE ...] [--scale 2] [--repeats 3]

Each row runs the real command at `--preset=tiny`, in a new process, on generated data of a minimal
size, of N and of 10 N. The training steps and the decoded samples are few and fixed, so what grows
is the work on the data. No run finds anything cached, be it tokens, kernels or compiled steps.

Imports and compiling would hide the growth. So the line through the two smaller runs gives the cost
of no data, and a net ratio leaves that out: it is 10 for a linear cost, and 100 for a quadratic
one. The exit status is 1 if the net ratio of wall time is over 12. It divides by the few seconds
that N costs, so one second of noise can move it by 2. It needs an idle machine, and `--scale` and
`--repeats` steady it.

The compiler's memory varies between runs by more than most of this data takes. So the time and the
peak are also read when the data is ready, before a step compiles. That needs Linux's `/proc`.
"""

import argparse
import json
import operator
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

MOST_RATIO = 12

_SYLLABLES = [a + b for a in "bdfgklmnprstvz" for b in ("a", "e", "i", "o", "u", "an", "or")]
_OPERATORS = {"+": operator.add, "^": operator.xor, "|": operator.or_, "&": operator.and_}
_FUNCTIONS_IN_A_FILE = 20
_READY = ("Model:", "Training ")  # A command logs one of these once its data is ready to train on.


class Program(NamedTuple):
    """A function of integers, whose steps read the same in Python, Java and OpenCL."""

    name: str
    text: str
    argument: str
    steps: list[tuple[str, str]]  # A variable, and what it is set to.
    at_seven: int

    def python(self, docstring: bool = False) -> str:
        lines = [f'"""{self.text}"""'] * docstring + [f"{a} = {b}" for a, b in self.steps]
        head = f"def {self.name}({self.argument}):"
        return "\n    ".join([head, *lines, f"return {self.steps[-1][0]}\n"])

    def statements(self) -> str:
        return "".join(f"  int {a} = {b};\n" for a, b in self.steps)


def program(number: int) -> Program:
    """Each is distinct. Its words have a long tail, so the vocabulary grows with the data."""
    dice = random.Random(number)

    def word() -> str:
        rank = int(len(_SYLLABLES) ** (3 * dice.random()))
        return "".join(_SYLLABLES[rank // len(_SYLLABLES) ** i % len(_SYLLABLES)] for i in range(3))

    argument, steps = word(), []
    values = {argument: 7}
    for place in range(dice.randint(3, 9)):
        (a, x), (b, y) = dice.choices(list(values.items()), k=2)
        name, factor, modulus = f"{word()}{place}", dice.randint(2, 99), dice.randint(100, 999)
        sign, combine = dice.choice(list(_OPERATORS.items()))
        steps.append((name, f"({a} * {factor} {sign} {b}) % {modulus}"))
        values[name] = combine(x * factor, y) % modulus
    text = " ".join([argument, *(word() for _ in range(9)), str(number)]) + "."
    return Program(f"{word()}_{word()}", text, argument, steps, values[name])


def write_records(path: Path, records: Iterable[dict]) -> str:
    with path.open("w") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)
    return f"--data={path}"


def tasks(path: Path, count: int) -> list[str]:
    records = (
        {"text": p.text, "code": p.python(), "tests": [f"assert {p.name}(7) == {p.at_seven}"]}
        for p in map(program, range(count))
    )
    return [write_records(path, records)]


def documents(path: Path, count: int) -> list[str]:
    """With one tokenizer: a new one learns from the first 20 MB alone, which would hide growth."""
    texts = [program(number).python(docstring=True) for number in range(10_000)]
    if not (tokenizer := path.parent.with_name("tokenizer")).exists():
        from kcode.data.tokenizer import Tokenizer

        tokenizer.mkdir()
        Tokenizer.train(texts, 1024).save(tokenizer)
    records = ({"code": "\n\n".join(random.Random(n).sample(texts, 8))} for n in range(count))
    return [write_records(path, records), f"--tokenizer={tokenizer}"]


def pairs(path: Path, count: int) -> list[str]:
    def pair(p: Program) -> dict:
        java = (
            f"public class Main {{\nstatic int {p.name}(int {p.argument}) {{\n{p.statements()}"
            f"  return {p.steps[-1][0]};\n}}\npublic static void main(String[] args) {{\n"
            f"  System.out.println({p.name}(7));\n}}\n}}\n"
        )
        python = f"{p.python()}\nprint({p.name}(7))\n"
        return {"java": java, "python": python, "tests": [["", p.at_seven]]}

    return [write_records(path, (pair(program(number)) for number in range(count)))]


def described_functions(path: Path, count: int) -> list[str]:
    return [write_records(path, ({"code": program(n).python(True)} for n in range(count)))]


def source_files(path: Path, count: int) -> list[str]:
    """With the model of a short run on the starter data."""
    if not (run := path.parent.with_name("embedder")).exists():
        measure(["code_search", "--preset=tiny", "--max-steps=1", f"--output-dir={run}"])
    for start in range(0, count, _FUNCTIONS_IN_A_FILE):
        texts = (program(n).python(True) for n in range(start, start + _FUNCTIONS_IN_A_FILE))
        path.with_name(f"{start}.py").write_text("\n\n".join(texts))
    return [str(path.parent), f"--model={run}"]


def kernels(path: Path, count: int) -> list[str]:
    def kernel(p: Program) -> str:
        return (
            f"kernel void {p.name}(global int* out) {{\n  int {p.argument} = get_global_id(0);\n"
            f"{p.statements()}  out[{p.argument}] = {p.steps[-1][0]};\n}}\n"
        )

    return [write_records(path, ({"code": kernel(program(n))} for n in range(count)))]


class Case(NamedTuple):
    command: str
    write: Callable[[Path, int], list[str]]  # Returns the arguments that name what it wrote.
    unit: str
    least: int
    size: int


_TRAIN = "--preset=tiny --output-dir={work}/run --cache-dir={work}/cache"
CASES = {
    "mbpp": Case(
        f"mbpp {_TRAIN} --max-steps=4 --batch-size=8 --max-new-tokens=4 --limit=4",
        *(tasks, "tasks", 100, 1000),
    ),
    "causal_lm": Case(
        f"causal_lm {_TRAIN} --max-steps=4 --max-validation-tokens=4000",
        *(documents, "files", 40, 2500),
    ),
    "translate": Case(
        f"translate {_TRAIN} --baseline-steps=4 --rounds=0 --batch-size=4 --max-new-tokens=4 "
        "--limit=4 --validation-limit=4",
        *(pairs, "pairs", 100, 1000),
    ),
    "code_search": Case(
        f"code_search {_TRAIN} --max-steps=4 --validation-limit=100 --validation-pool=100",
        *(described_functions, "functions", 500, 10_000),
    ),
    "code_search index": Case(
        "code_search index --index={work}/index", source_files, "functions", 200, 10_000
    ),
    "kernel_synthesis": Case(
        f"kernel_synthesis {_TRAIN} --max-steps=4 --count=4 --epoch-samples=0 --max-new-tokens=4",
        *(kernels, "kernels", 100, 600),
    ),
}


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float  # With those of the processes that it waited for.
    megabytes: float  # The peak resident size of the largest process.
    ready_seconds: float  # These two are the whole run's where nothing is trained.
    ready_megabytes: float


def measure(arguments: list[str]) -> Cost:
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    command, start = [sys.executable, "-m", "kcode", *arguments], time.perf_counter()
    log, ready = [], None
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, env=environment
    ) as process:
        for line in process.stderr:
            log.append(line)
            if not ready and line.startswith(_READY):
                ready = time.perf_counter() - start, peak_so_far(process.pid)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{''.join(log)}")
    seconds, peak = time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6
    return Cost(seconds, usage.ru_utime + usage.ru_stime, peak, *(ready or (seconds, peak)))


def peak_so_far(pid: int) -> float:
    found = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024 / 1e6 if found else 0


def run(case: Case, count: int, repeats: int, scratch: Path) -> tuple[float, Cost]:
    """The megabytes of input, and the least of each cost over the repeats."""
    with tempfile.TemporaryDirectory(dir=scratch) as data:
        given = case.write(Path(data, "data.jsonl"), count)
        size = sum(file.stat().st_size for file in Path(data).iterdir()) / 1e6
        costs = []
        for _ in range(repeats):
            with tempfile.TemporaryDirectory(dir=scratch) as work:
                command = [word.format(work=work) for word in case.command.split()]
                costs.append(measure(command + given))
    cost = Cost(*map(min, zip(*costs, strict=True)))
    figures = "{:.1f} s, {:.1f} s of CPU, {:.0f} MB; ready after {:.1f} s, {:.0f} MB".format(*cost)
    print(f"{count:,} {case.unit} ({size:.1f} MB): {figures}", file=sys.stderr)
    return size, cost


def net_ratio(counts: Sequence[int], costs: Sequence[float]) -> float:
    """Infinite if N costs no more than the minimal size does, since nothing is then shown."""
    slope = (costs[1] - costs[0]) / (counts[1] - counts[0])
    fixed = costs[0] - slope * counts[0]
    return (costs[2] - fixed) / (costs[1] - fixed) if slope > 0 else float("inf")


def rows(
    name: str, scale: float, repeats: int, scratch: Path
) -> tuple[dict[str, str], dict[str, str], float]:
    """The cells of the table of time and of that of memory, and the net ratio of wall time."""
    case = CASES[name]
    size = max(2 * case.least, round(case.size * scale))
    counts = case.least, size, 10 * size
    inputs, costs = zip(*(run(case, count, repeats, scratch) for count in counts), strict=True)
    seconds, cpu_seconds, peaks, ready_seconds, ready_peaks = zip(*costs, strict=True)
    net, added = net_ratio(counts, seconds), inputs[2] - inputs[1]
    times = {
        "Command": f"`{name}`",
        "N": f"{size:,} {case.unit}",
        "Seconds: minimal / N / 10 N": " / ".join(f"{value:.1f}" for value in seconds),
        "Ratio": f"{seconds[2] / seconds[1]:.1f}",
        "Net ratio": f"{net:.1f}",
        "Net, of CPU time": f"{net_ratio(counts, cpu_seconds):.1f}",
        "Net, until the data is ready": f"{net_ratio(counts, ready_seconds):.1f}",
    }
    memory = {
        "Command": f"`{name}`",
        "Input MB: N / 10 N": f"{inputs[1]:.1f} / {inputs[2]:.1f}",
        "Peak MB: minimal / N / 10 N": " / ".join(f"{value:,.0f}" for value in peaks),
        "Ratio": f"{peaks[2] / peaks[1]:.2f}",
        "Growth for each MB of input": f"{(peaks[2] - peaks[1]) / added:.1f}",
        "The same, until the data is ready": f"{(ready_peaks[2] - ready_peaks[1]) / added:.1f}",
    }
    return times, memory, net


def table(cells: Sequence[dict[str, str]]) -> str:
    lines = [cells[0], ["---"] * len(cells[0]), *(row.values() for row in cells)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recipes", nargs="*", metavar="RECIPE", help="default: all")
    parser.add_argument("--scale", type=float, default=1, help="multiplies each N")
    parser.add_argument("--repeats", type=int, default=1, help="keeps the least of so many runs")
    options, known = parser.parse_args(), list(dict.fromkeys(name.split()[0] for name in CASES))
    for name in (name for name in options.recipes if name not in known):
        parser.error(f"{name} is not a recipe; use {', '.join(known)}")
    names = [name for name in CASES if name.split()[0] in (options.recipes or known)]
    # So that the first run does not pay for reading the libraries from disk.
    modules = {f"kcode.tasks.{name.split()[0]}.recipe" for name in names}
    subprocess.run([sys.executable, "-c", f"import {', '.join(modules)}"], check=True)
    with tempfile.TemporaryDirectory() as scratch:
        found = [
            rows(name, options.scale, max(1, options.repeats), Path(scratch)) for name in names
        ]
    times, memory, ratios = zip(*found, strict=True)
    print(table(times), table(memory), sep="\n\n")
    if over := [name for name, ratio in zip(names, ratios, strict=True) if ratio > MOST_RATIO]:
        raise SystemExit(f"The net ratio is over {MOST_RATIO} for {', '.join(over)}.")


if __name__ == "__main__":
    main()
