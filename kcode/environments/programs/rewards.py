"""What a program earns, from one run that goes on after its failures."""

import collections
import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from kcode.environments.episode import Episode
from kcode.environments.programs import prompts
from kcode.environments.programs.shown import Shown
from kcode.environments.programs.task import ProgramTask
from kcode.environments.rewards import earned_share
from kcode.execution.program import Check, Outcome, Program, Verdict
from kcode.metrics.likeness import likeness

Episodes = Sequence[Episode[ProgramTask]]

_REPEATS = re.compile(r"(?m)^\s*(?:for|while)\b|\bparametrize\b")  # One assert, many checks.
_ONE_ASSERT = re.compile(r"\s*assert\b.*(?:\n[\s)\]}].*)*\s*")
_UNKNOWN_LIKENESS = 0.25


class Answer(NamedTuple):
    """One check that the program had a say in, or failed."""

    held: bool
    answer: str
    is_shown: bool


@dataclasses.dataclass(frozen=True)
class ProgramRewards:
    """`run` gives outcomes, and runs equal programs once. `prompt` gives what a model is asked."""

    run: Callable[[Sequence[Program]], Sequence[Outcome]]
    prompt: Callable[[ProgramTask], str]

    def tests(self, episodes: Episodes) -> list[float]:
        """1 for a pass, and else the `earned_share` of the checks."""
        return [
            1.0 if verdict == Verdict.PASSED else earned_share(answers)
            for verdict, answers in self._answers(episodes)
        ]

    def compile(self, episodes: Episodes) -> list[float]:
        """1 for a pass. Else half of the share, and up to half of its likeness to the reference.

        That half is for a program that runs and whose answers vary. A constant has none of it, and
        any other a quarter. Running alone earns nothing, as `return x` does that.
        """
        rewards = []
        for one, (verdict, answers) in zip(episodes, self._answers(episodes), strict=True):
            if verdict in (None, Verdict.PASSED):
                rewards.append(float(verdict is not None))
                continue
            task, share = one.task, earned_share(answers)
            given = [each.answer for each in answers if each.answer and not each.is_shown]
            has_run = verdict == Verdict.WRONG_ANSWER and len(given) > 1
            weight = 0.5 if share or (has_run and len(set(given)) > 1) else 0.25 * (not has_run)
            if task.code:
                own, model = (code.removeprefix(task.opening) for code in (one.code, task.code))
                alike = likeness(own, task.language, model, task.language)
            else:  # Then running is all that there is to go by.
                alike = _UNKNOWN_LIKENESS * (weight == 0.5)
            rewards.append(share / 2 + weight * alike)
        return rewards

    def first_tests(self, episodes: Episodes) -> list[float]:
        """Version 1 of `tests`: the share of the hidden tests that pass, if all shown ones do."""
        rewards = []
        for one, outcome in zip(episodes, self._outcomes(episodes), strict=True):
            marks, passes = self.shown_whole(one.task), collections.defaultdict(list)
            for result in outcome.tests if outcome else ():
                passes[marks[result.source_index]].append(result.verdict == Verdict.PASSED)
            rewards.append(all(passes[True]) * sum(passes[False]) / max(len(passes[False]), 1))
        return rewards

    def shown_whole(self, task: ProgramTask) -> list[bool]:
        """For each test and then each case, whether the prompt has all of it, word for word."""
        marks = prompts.shown_tests(task, self.prompt(task))
        repeats = [bool(_REPEATS.search(test)) for test in task.tests] + [False] * len(task.cases)
        return [mark and not repeat for mark, repeat in zip(marks, repeats, strict=True)]

    def _outcomes(self, episodes: Episodes) -> list[Outcome | None]:
        """An empty or cut-off program is not run."""
        ran = iter(self.run([_going(e.task, e.code) for e in episodes if e.code.can_succeed]))
        return [next(ran) if one.code.can_succeed else None for one in episodes]

    def _answers(self, episodes: Episodes) -> list[tuple[Verdict | None, list[Answer]]]:
        outcomes, shown = self._outcomes(episodes), functools.cache(self._shown)
        found = [
            _answers(outcome, shown(one.task)) if outcome and outcome.verdict != "passed" else []
            for one, outcome in zip(episodes, outcomes, strict=True)
        ]
        # A loop that a program broke off has checks that it never met. Another counts them.
        looped = {
            place: _going(one.task, one.task.code or _stand_in(one.task))
            for place, one in enumerate(episodes)
            if one.task.language == "python" and earned_share(found[place])
            if any(map(_REPEATS.search, one.task.tests))
        }
        for place, whole in zip(looped, self.run(list(looped.values())), strict=True):
            unmet = len(_answers(whole, lambda index, source: False)) - len(found[place])
            found[place] += [Answer(False, "", False)] * unmet
        return [(one.verdict if one else None, found[i]) for i, one in enumerate(outcomes)]

    def _shown(self, task: ProgramTask) -> Callable[[int, str], bool]:
        """Tells, from a test's index and one assert of it, whether the prompt gives that away."""
        whole, examples = self.shown_whole(task), Shown(self.prompt(task), task.called)

        @functools.cache
        def is_shown(index: int, source: str) -> bool:
            if index >= len(task.tests):
                return whole[index] or examples.has_case(task.cases[index - len(task.tests)])
            return whole[index] or examples.has(source)

        return is_shown


def are_plain(tasks: Sequence[ProgramTask]) -> bool:
    """Whether each test is one assert, or an input and its output, and so can be run by itself."""
    return all(_ONE_ASSERT.fullmatch(test) for task in tasks for test in task.written or task.tests)


def _going(task: ProgramTask, code: str) -> Program:
    return dataclasses.replace(task.program(code), keep_going=True)


def _stand_in(task: ProgramTask) -> str:
    """A program that is wrong and never stops the tests, for a task without a reference."""
    return "".join(f"def {name}(*_, **__): return 0\n" for name in sorted(task.called))


def _answers(outcome: Outcome, is_shown: Callable[[int, str], bool]) -> list[Answer]:
    """Asserts with no new answer, such as `assert True`, can only take back the check before."""
    answers = []
    for result in outcome.tests:
        own: list[Answer] = []
        unchecked = [Check(False, "", "")] * (result.verdict != Verdict.PASSED)
        for held, source, answer in result.checks or unchecked:
            if own and not (held or answer) and result.verdict == Verdict.WRONG_ANSWER:
                own[-1] = own[-1]._replace(held=False)
            if answer or not held:
                own.append(Answer(held, answer, is_shown(result.source_index, source)))
        answers += own
    if all(one.is_shown for one in answers):  # Then examples are all that there is to go by.
        return [one._replace(is_shown=False) for one in answers]
    return answers
