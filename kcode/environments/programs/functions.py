"""Text to code: a task's text and examples go into a template, and a program comes out."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kcode.environments.episode import Episode, Prompt
from kcode.environments.programs import braced, prompts
from kcode.environments.programs.environment import Episodes, ProgramEnvironment
from kcode.environments.programs.humaneval_protocols import FUNCTION_ENDS
from kcode.environments.programs.task import ProgramTask
from kcode.execution.sandbox import Sandbox
from kcode.judging.extraction import fenced
from kcode.judging.summary import Columns
from kcode.models.prompt_format import PromptFormat

_NO_FORMAT = PromptFormat("{text}")


class Functions(ProgramEnvironment):
    """MBPP's kind of task.

    Args:
        form: the template, and where outputs stop.
        fields: what the template's fields stand for in a task.
        start: a program is made to begin with this, if its prompt does not open it.
    """

    id_prefix = "Mbpp/"  # EvalPlus's.

    def __init__(
        self,
        sandbox: Sandbox,
        ks: Sequence[int] = (),
        form: PromptFormat = _NO_FORMAT,
        fields: Callable[[ProgramTask], Mapping[str, str]] = prompts.fields_of,
        start: str = "",
    ) -> None:
        super().__init__(sandbox, ks)
        self.form, self._fields, self._start = form, fields, start

    def prompt(self, task: ProgramTask) -> Prompt:
        form = prompts.in_language(self.form, task.language)
        fields, start = self._fields(task), self._start
        if self._is_continued(task):
            return Prompt(task.text.strip(), opening=task.text.strip(), stops=FUNCTION_ENDS)
        opening = prompts.opening(form, fields)
        is_braced = opening and task.language != "python"
        return Prompt(
            prompts.render(form.template, fields),
            form.chat,
            opening=f"```{task.language}\n{start}" if form.chat and start else opening,
            start="" if form.chat or opening else start,
            stops=prompts.stop_strings(form, task, bool(opening)),
            stop_rule=functools.partial(braced.end_of_function, opening) if is_braced else None,
            shorten=functools.partial(prompts.shortened, form.template, fields),
        )

    def demonstration(self, task: ProgramTask, solution: str) -> tuple[Prompt, str]:
        if self._is_continued(task):
            if solution != task.code and solution.startswith(opening := task.text.strip()):
                return Prompt(opening), solution.removeprefix(opening)
            return Prompt(task.text), str(task.code).removeprefix(task.text)
        prompt = Prompt(prompts.training_prompt(self.form, task), self.form.chat)
        return prompt, fenced(solution, task.language) if prompt.chat else solution

    def summarize(self, episodes: Episodes) -> dict[str, Any]:
        scores = super().summarize(episodes)
        if any(episode.turns for episode in episodes):
            cut = {one.task.id for one in episodes if any(t.is_shortened for t in one.turns)}
            scores["prompts_shortened"] = len(cut)
        return scores

    def row(self, episode: Episode[ProgramTask]) -> dict[str, Any]:
        row = super().row(episode)
        for turn in episode.turns:
            row["prompt_shortened"] = turn.is_shortened
            row |= {"reply": turn.prompt.opening + turn.text} if turn.prompt.chat else {}
        return row

    def table(self, columns: Columns, data: str, split: str, *notes: str) -> str:
        if "{signature}" in self.form.template:
            notes += ("Prompts give the function's signature, which --prompt=docstring does not.",)
        return super().table(columns, data, split, *notes)

    def _is_continued(self, task: ProgramTask) -> bool:
        """A text that begins the program, as HumanEval's does, would not do inside a docstring."""
        return task.opening == task.text != "" and self.form.template.startswith('"""')
