"""HumanEval's kind of task: complete a function, plainly or by a published protocol."""

from collections.abc import Sequence
from typing import Any

from kcode.environments.episode import Episode, Prompt, Turn
from kcode.environments.programs.environment import ProgramEnvironment
from kcode.environments.programs.humaneval_protocols import FUNCTION_ENDS, PROGRAM_ENDS, PROTOCOLS
from kcode.environments.programs.task import ProgramTask
from kcode.execution.sandbox import Sandbox
from kcode.judging.extraction import Completion, extract_code

_MESSAGE = "Complete this Python function. Reply with all of it in one code block.\n\n```python\n"
_EVALPLUS_MESSAGE = (
    "Please provide a self-contained Python script that solves the following problem in a markdown "
    "code block:\n```\n"
)
_EVALPLUS_REPLY = (
    "Below is a Python script with a self-contained function that solves the problem and passes "
    "corresponding tests:\n```python\n"
)


class HumanEval(ProgramEnvironment):
    """A task's `text` is the beginning of its program, and its `code` the rest."""

    code_field, id_prefix = "solution", "HumanEval/"  # So that EvalPlus reads the rows.

    def __init__(
        self, sandbox: Sandbox, ks: Sequence[int] = (), protocol: str = "", chat: bool = False
    ) -> None:
        super().__init__(sandbox, ks)
        self._stops = PROTOCOLS[protocol].stops if protocol else FUNCTION_ENDS
        self._is_evalplus, self._chat = protocol == "evalplus", chat

    def prompt(self, task: ProgramTask) -> Prompt:
        text = task.text.strip() + "\n" * self._is_evalplus
        if not self._chat:
            return Prompt(text, opening=text, stops=self._stops)
        if self._is_evalplus:
            message, stops = f"{_EVALPLUS_MESSAGE}{text}```\n", (*PROGRAM_ENDS, "\n```\n")
            return Prompt(message, chat=True, opening=_EVALPLUS_REPLY, stops=stops)
        return Prompt(f"{_MESSAGE}{text}\n```", chat=True)

    def opening(self, task: ProgramTask) -> str:
        return task.text

    def extract(self, task: ProgramTask, turn: Turn) -> Completion:
        text = turn.text.replace("\t", "    ") if self._is_evalplus else turn.text
        if self._chat and self._is_evalplus:  # It asks for a whole script, and adds nothing to it.
            return extract_code(turn.prompt.opening + text, turn.ended, names=task.called)
        return super().extract(task, turn._replace(text=text))

    def row(self, episode: Episode[ProgramTask]) -> dict[str, Any]:
        return super().row(episode) | ({"text": episode.turns[-1].text} if episode.turns else {})


class ServedEvalPlus(HumanEval):
    """As EvalPlus asks an endpoint, whose reply cannot be begun for it: no opening and no stops."""

    def prompt(self, task: ProgramTask) -> Prompt:
        return Prompt(f"{_EVALPLUS_MESSAGE.rstrip()}python\n{task.text.strip()}\n```", chat=True)
