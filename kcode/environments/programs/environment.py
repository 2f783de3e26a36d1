"""Judges Python programs by their tasks' tests, and scores them by pass@k."""

import collections
import dataclasses
import functools
import textwrap
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

from kcode.console import progress_bar
from kcode.environments.cache import Cache
from kcode.environments.environment import Environment, Reward
from kcode.environments.episode import Behaviour, Episode, Failure, Prompt, Turn
from kcode.environments.programs import prompts, visible
from kcode.environments.programs.rewards import ProgramRewards, are_plain
from kcode.environments.programs.task import ProgramTask
from kcode.environments.rewards import without
from kcode.execution.program import CaseResult, Outcome, Program, Verdict
from kcode.execution.sandbox import Sandbox
from kcode.judging import scoring, summary
from kcode.judging.extraction import Completion, extract_code
from kcode.judging.protocols import caveats

REWARDS = ("tests", "compile")

Episodes = Sequence[Episode[ProgramTask]]


class ProgramEnvironment(Environment[ProgramTask]):
    """Asks with a task's text alone. A subclass has its own `prompt`, and perhaps `extract`.

    Args:
        sandbox: an open one.
        ks: the k of each pass@k, or nothing for the usual ones.
    """

    code_field: ClassVar[str] = "completion"  # In a row.
    id_prefix: ClassVar[str] = ""  # A samples file may have it before an id, or lack it.
    takes_whole_programs: ClassVar[bool] = True  # Whether a sample that parses needs no `read`.

    def __init__(self, sandbox: Sandbox, ks: Sequence[int] = ()) -> None:
        self._sandbox, self._ks, self._outcomes = sandbox, ks, Cache(self._run)
        self._rewards = ProgramRewards(self._outcomes, lambda task: self.prompt(task).text)
        self._shown = functools.lru_cache(1024)(prompts.shown_tests)

    def prompt(self, task: ProgramTask) -> Prompt:
        return Prompt(task.text)

    def opening(self, task: ProgramTask) -> str:
        """The code that an answer may continue."""
        return task.opening

    def extract(self, task: ProgramTask, turn: Turn) -> Completion:
        text = turn.prompt.opening + turn.text
        return (
            self.read(task, text, turn.ended) if turn.prompt.chat else Completion(text, turn.ended)
        )

    def read(self, task: ProgramTask, reply: str, ended: bool = True) -> Completion:
        """The program in a reply, whoever wrote it."""
        return extract_code(
            reply,
            ended,
            language=task.language,
            names=task.called,
            opening=self.opening(task),
            is_script=bool(task.cases),
        )

    def judge(self, episodes: Episodes) -> list[Episode[ProgramTask]]:
        outcomes = self._outcomes([episode.task.program(episode.code) for episode in episodes])
        judged = []
        for episode, outcome in zip(episodes, outcomes, strict=True):
            if episode.turns:
                marks = self._marks(episode)
                tests = tuple(
                    one._replace(is_shown=marks[one.source_index]) for one in outcome.tests
                )
                outcome = dataclasses.replace(outcome, tests=tests)
            judged.append(dataclasses.replace(episode, outcome=outcome))
        return judged

    def behaviours(self, episodes: Episodes, sees_all: bool = False) -> list[Behaviour]:
        tasks, varied = self._visible(episodes, sees_all), functools.cache(visible.varied)
        seen = self._run_through(episodes, tasks)
        passing = {i: varied(tasks[i]) for i in seen if seen[i].verdict == Verdict.PASSED}
        further = self._run_through(episodes, passing)
        return [
            Behaviour(1.0, tuple(map(_answer, further[place].tests)))
            if place in further
            else Behaviour(standing(seen[place]) if place in seen else one.code.can_succeed / 2)
            for place, one in enumerate(episodes)
        ]

    def hides_tests(self, episode: Episode[ProgramTask]) -> bool:
        return not all(self._marks(episode))

    def failures(self, episodes: Episodes, sees_all: bool = False) -> list[Failure | None]:
        tasks, found = self._visible(episodes, sees_all), dict[int, Failure]()
        for place, outcome in self._run_through(episodes, tasks).items():
            if outcome.verdict != Verdict.PASSED:
                task, code = tasks[place], episodes[place].code
                found[place] = Failure(_bare(task, code), visible.complaint(task, outcome))
        return [found.get(place) for place in range(len(episodes))]

    def comment(self, task: ProgramTask) -> str:
        return "#" if task.language == "python" else "//"

    def tidied(self, task: ProgramTask, code: Completion) -> Completion:
        if task.language == "python" and task.opening == task.text != "":  # As HumanEval's are.
            return Completion(prompts.continuing(task.text, code, task.called), code.ended)
        return Completion(_bare(task, code), code.ended)

    def summarize(self, episodes: Episodes) -> dict[str, Any]:
        outcomes, codes = collections.defaultdict(list), collections.defaultdict(list)
        for episode in episodes:
            outcomes[episode.task.id].append(episode.judged)
            codes[episode.task.id].append(episode.code)
        scores = scoring.summarize(outcomes, self._ks or None, codes)
        if turns := [episode.turns[-1] for episode in episodes if episode.turns]:
            scores["outputs_at_length_limit"] = sum(not turn.ended for turn in turns)
        return scores

    def row(self, episode: Episode[ProgramTask]) -> dict[str, Any]:
        row = {"task_id": episode.task.id, self.code_field: episode.code}
        row |= {"verdict": episode.judged.verdict.value, "detail": episode.judged.detail}
        return row | ({"ended_by": episode.turns[-1].ended_by} if episode.turns else {})

    def table(self, columns: summary.Columns, data: str, split: str, *notes: str) -> str:
        first, *_ = each = list(columns.values())
        heading = f"{data}, {split}: {first['tasks']} tasks, {first['samples']} samples"
        rates = (key for key in first if key.startswith("pass@") and key[5:].isdigit())
        labels = {key: f"{key} (95% interval)" for key in rates}
        labels |= {key: key.replace("_", " ") for key in ("validation_loss", "validation_reward")}
        labels["selected_pass_rate"] = "selected sample passes"
        labels["repaired_pass_rate"] = "passes after repair"
        labels["resampled_pass_rate"] = "or by sampling again"
        labels["validation_pass_rate"] = "validation pass@1"
        labels["parse_rate"] = "share that parses"
        verdicts = {verdict: verdict.replace("_", " ") for verdict in first["outcomes"]}
        return summary.table([heading, *caveats(each[-1]), *notes], columns, labels, verdicts)

    def examples(self, episodes: Episodes) -> str:
        """Passes and failures both, where there are both."""
        firsts = list({one.task.id: one for one in reversed(episodes)}.values())[::-1]
        passed = [one for one in firsts if one.passed][:2]
        blocks = []
        for one in passed + [one for one in firsts if not one.passed][: 3 - len(passed)]:
            text = textwrap.shorten(one.task.text, 300, placeholder=" ...")
            code = summary.listing(one.code.strip("\n").splitlines())
            verdict = summary.verdict_line(one.judged.verdict, one.judged.detail)
            blocks.append("\n".join([f"Task {one.task.id}: {text}", *code, f"  {verdict}"]))
        return "\n\n".join(blocks)

    def rewards(self) -> Mapping[str, Reward]:
        return {"tests": self._rewards.tests, "compile": self._rewards.compile}

    def first_rewards(self, tasks: Sequence[ProgramTask]) -> Mapping[str, Reward]:
        added = {name: reward for name, reward in self.rewards().items() if name not in REWARDS}
        return added | ({"tests": self._rewards.first_tests} if are_plain(tasks) else {})

    def rewardable(
        self, tasks: Sequence[ProgramTask], names: Collection[str]
    ) -> Sequence[ProgramTask]:
        if "tests" not in names:
            return tasks
        reason = "tasks show all of their tests in the prompt, so that they can earn no reward"
        shown = [task for task in tasks if all(self._rewards.shown_whole(task))]
        return without(tasks, shown, reason, "Add tests or tasks, or change --prompt")

    def _marks(self, episode: Episode[ProgramTask]) -> Sequence[bool]:
        """Whether each of its tests is visible."""
        return self._shown(episode.task, self._asked(episode))

    def _asked(self, episode: Episode[ProgramTask]) -> str:
        return (episode.turns[0].prompt if episode.turns else self.prompt(episode.task)).text

    def _visible(self, episodes: Episodes, sees_all: bool) -> dict[int, ProgramTask]:
        """By an episode's place, its task with only the visible tests, if there are any."""
        part = functools.cache(visible.visible_part)
        tasks = [one.task if sees_all else part(one.task, self._asked(one)) for one in episodes]
        return {place: task for place, task in enumerate(tasks) if task.tests or task.cases}

    def _run_through(
        self, episodes: Episodes, tasks: Mapping[int, ProgramTask]
    ) -> dict[int, Outcome]:
        """Runs the episodes at these places on all of these tasks' tests."""
        programs = [task.program(episodes[place].code) for place, task in tasks.items()]
        going = [dataclasses.replace(program, keep_going=True) for program in programs]
        return dict(zip(tasks, self._outcomes(going), strict=True))

    def _run(self, programs: Sequence[Program]) -> list[Outcome]:
        with progress_bar("running", len(programs)) as advance:
            return self._sandbox.run(programs, lambda index, outcome: advance())


def _bare(task: ProgramTask, code: str) -> str:
    return prompts.normalized(code, docstrings=False) if task.language == "python" else code


def standing(failure: Outcome) -> float:
    """By the tests passed, and then a wrong answer over an error, over a syntax error."""
    nearness = {Verdict.SYNTAX_ERROR: 0, Verdict.WRONG_ANSWER: 2}.get(failure.verdict, 1)
    return (failure.passed_tests + nearness / 3) / (failure.total_tests + 1)


def _answer(result: CaseResult) -> str | None:
    has_answered = result.verdict in (Verdict.PASSED, Verdict.WRONG_ANSWER)
    return "".join(check.answer for check in result.checks) if has_answered else None
