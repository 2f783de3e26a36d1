"""The environment that suits a run's tasks. Imports no JAX."""

from collections.abc import Callable, Mapping, Sequence

from kcode.environments.programs import prompts
from kcode.environments.programs.environment import ProgramEnvironment
from kcode.environments.programs.functions import Functions
from kcode.environments.programs.task import ProgramTask
from kcode.environments.repository.environment import RepositoryEnvironment
from kcode.errors import InputError
from kcode.execution.sandbox import Sandbox
from kcode.models.prompt_format import PromptFormat
from kcode.tasks.mbpp.data import TaskSet
from kcode.tasks.mbpp.settings import PromptSettings


def environment_of(
    data: TaskSet,
    sandbox: Sandbox,
    ks: Sequence[int],
    form: PromptFormat,
    prompt_tokens: int = 0,
    fields: Callable[[ProgramTask], Mapping[str, str]] = prompts.fields_of,
) -> ProgramEnvironment:
    """A repository's tasks take from `form` only whether to chat."""
    if data.is_of_repository:
        return RepositoryEnvironment(sandbox, ks, form.chat, prompt_tokens)
    return Functions(sandbox, ks, form, fields)


def check_prompt(data: TaskSet, settings: PromptSettings) -> None:
    if data.is_of_repository and settings.prompt not in (None, "signature", "chat"):
        raise InputError(
            f"--prompt={settings.prompt} does nothing on a repository's tasks, whose prompt is the "
            "function's file; drop it, or give signature or chat."
        )


def prompt_note(data: TaskSet, form: PromptFormat) -> dict[str, str]:
    """What a score says of its prompt."""
    own = "the function's file" + ", in a message" * form.chat
    return {"prompt": own if data.is_of_repository else form.template}
