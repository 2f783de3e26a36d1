"""The share of the functions that an independent tool lists which a search index would hold.

    python benchmarks/index_recall.py REPOSITORY... [--node-modules FOLDER]

Python's are listed by `ast`, JavaScript's and TypeScript's by the TypeScript compiler, and the
others by Universal Ctags. One is held if kcode has a function of its file, line and name; a window
does not count, and nor does a function that lies around it. Files that kcode leaves out as
generated are counted apart. Every miss is printed, and the exit status is 1 below 99%. A miss is
"renamed" if kcode has a function with the same last line, as when Ctags takes a macro for the name.

FOLDER needs the npm packages typescript@5 and flow-remove-types.

`--damage` first breaks one line of each file, other than a function's first.
"""

import argparse
import ast
import collections
import json
import random
import re
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from kcode.data.functions.extractor import searchable_in
from kcode.data.functions.function import Function
from kcode.data.functions.languages import language_of
from kcode.data.source_folders import Skipped, files_in, read_source_file

TARGET = 0.99
CTAGS = [
    "ctags",
    "--options=NONE",
    "--output-format=json",
    "--fields=NFnKle",
    "--sort=no",
    "-L",
    "-",
]
CTAGS += ["--langmap=C++:+.h.ipp.tcc.tpp", "--extras=-{anonymous}", "-o", "-"]
KINDS = {"function", "func", "method"}
COMMENT = re.compile(r"//.*|/\*[\s\S]*?\*/")
DAMAGE = [" (", " {", " }", " )", ' "', " @@ ?? ", " <<<<<<< HEAD"]
COLUMNS = ["Listed", "Held", "Renamed", "Others", "Windows", "Generated"]


class Listed(NamedTuple):
    path: Path
    names: Sequence[tuple[int, str]]  # Each with its line. `a = function b() {}` has two.
    end: int = 0  # Its last line, where the tool gives it.


def by_ast(paths: Sequence[Path]) -> Iterator[Listed]:
    for path in paths:
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(path.read_bytes())
        except SyntaxError:
            print(f"Python cannot parse {path}, so it lists nothing there.")
            continue
        for node in ast.walk(tree):
            match node:
                case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
                    yield Listed(path, [(node.lineno, name)])
                case ast.Assign([ast.Name(name) | ast.Attribute(attr=name)], ast.Lambda()):
                    yield Listed(path, [(node.lineno, name)])


def by_typescript(paths: Sequence[Path], modules: str) -> Iterator[Listed]:
    script = Path(__file__).with_suffix(".js")
    for path, names in rows_of(["node", str(script), modules], paths):
        yield Listed(Path(path), names)


def by_ctags(paths: Sequence[Path]) -> Iterator[Listed]:
    """In C and C++, Ctags itself tells a definition from a prototype."""
    lines: dict[str, list[str]] = {}
    for tag in rows_of(CTAGS, paths):
        if tag["kind"] not in KINDS:
            continue
        if tag["path"] not in lines:
            lines = {tag["path"]: Path(tag["path"]).read_text(errors="replace").split("\n")}
        text = "\n".join(lines[tag["path"]][tag["line"] - 1 : tag["line"] + 60])
        if tag["language"] in ("C", "C++") or has_body(text, tag["language"]):
            yield Listed(Path(tag["path"]), [(tag["line"], tag["name"])], tag.get("end", 0))


def has_body(text: str, language: str) -> bool:
    """Whether a brace comes, outside brackets, before the declaration is over."""
    if language == "Java" and re.match(r".*\brecord \w+ ?[(<]", text):
        return False  # Ctags takes a record for a method.
    depth, ends = 0, "\n" if language == "Go" else ";"
    for mark in COMMENT.sub("", text):
        depth += (mark in "([") - (mark in ")]")
        if depth <= 0 and mark in "{" + ends:
            return mark == "{"
    return True


def rows_of(command: Sequence[str], paths: Sequence[Path]) -> list:
    given = "\n".join(map(str, paths))
    done = subprocess.run(command, input=given.encode(), capture_output=True)
    if done.returncode:
        sys.exit(done.stderr.decode())
    return [json.loads(line) for line in done.stdout.splitlines()]


def plain(name: str) -> str:
    """Without its scope, arguments and spaces, which the tools write differently."""
    name = re.sub(r"\s|^r#", "", name)
    if operator := re.search(r"(?:^|::)(operator.*)", name):
        return operator[1]
    while (shorter := re.sub(r"<[^<>]*>|\(.*\)", "", name)) != name:
        name = shorter
    return re.split(r"::|\.", name)[-1]


def ends_at(function: Function, lines: Sequence[str], end: int) -> bool:
    """Whether its code, laid over the file's lines so as to finish at line `end`, fits them."""
    code = function.code.split("\n")
    start = end - len(code)
    return 0 <= start < function.line <= end and all(
        own.strip() in line for own, line in zip(code, lines[start:end], strict=True)
    )


def damaged(text: str, spared: set[int], dice: random.Random) -> str:
    lines = text.split("\n")
    places = [at for at, line in enumerate(lines) if line.strip() and at + 1 not in spared]
    for place in dice.sample(places, min(1, len(places))):
        lines[place] += dice.choice(DAMAGE)
    return "\n".join(lines)


def measure(root: Path, modules: str, is_damaged: bool) -> dict[str, collections.Counter]:
    languages = {path: one for path in files_in(root, Skipped()) if (one := language_of(path))}
    python = [path for path, one in languages.items() if one.name == "python"]
    scripts = [path for path, one in languages.items() if one.name.endswith("script")]
    others = sorted(languages.keys() - {*python, *scripts})
    listed = collections.defaultdict(list)
    for one in (
        *by_ast(python),
        *(by_typescript(scripts, modules) if scripts else ()),
        *(by_ctags(others) if others else ()),
    ):
        listed[one.path].append(one._replace(names=[(at, plain(name)) for at, name in one.names]))

    counts: dict[str, collections.Counter] = collections.defaultdict(collections.Counter)
    dice = random.Random(0)
    for path, language in languages.items():
        count, skipped = counts[language.name], Skipped()
        text = read_source_file(path, skipped) or ""
        if "generated" in skipped.counts:
            count["Generated"] += len(listed[path])
            continue
        if is_damaged:
            text = damaged(text, {at for one in listed[path] for at, _ in one.names}, dice)
        lines = text.split("\n")
        started = time.process_time()
        found = searchable_in(text, language, str(path))
        count["seconds"] += time.process_time() - started
        unmatched = collections.Counter((one.line, plain(one.name)) for one in found if one.name)
        for _, names, end in listed[path]:
            if held := next((name for name in names if unmatched[name]), None):
                unmatched[held] -= 1
            elif ending := [one.name for one in found if one.name and ends_at(one, lines, end)]:
                print(f"Renamed {path}:{names[0][0]} {names[0][1]} as {ending[0]}")
                count["Renamed"] += 1
            else:
                print(f"Missed {path}:{names[0][0]} {names[0][1]}", *skipped.counts)
            count.update(Listed=1, Held=bool(held))
        count.update(Others=unmatched.total(), Windows=sum(not one.name for one in found))
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("repositories", nargs="+", type=Path)
    parser.add_argument("--node-modules", type=Path, default="node_modules")
    parser.add_argument("--damage", action="store_true")
    given = parser.parse_args()
    rows, shares = [], []
    for root in given.repositories:
        for language, count in measure(
            root, str(given.node_modules.resolve()), given.damage
        ).items():
            if count["Listed"]:
                shares.append(count["Held"] / count["Listed"])
                cells = [f"{shares[-1]:.2%}", *(f"{count[column]:,}" for column in COLUMNS)]
                rows.append([root.name, language, *cells, f"{count['seconds']:.1f}"])
    titles = ["Repository", "Language", "Recall", *COLUMNS, "CPU seconds"]
    for row in titles, ["---"] * len(titles), *rows:
        print(f"| {' | '.join(row)} |")
    return int(min(shares, default=0) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
