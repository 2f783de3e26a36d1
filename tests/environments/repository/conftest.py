import os
import types

import pytest

from kcode.environments.repository.environment import RepositoryEnvironment
from kcode.environments.repository.task_file import read_task_file
from kcode.execution.sandbox import Sandbox
from kcode.execution.settings import SandboxSettings
from tests.environments.repository import projects


@pytest.fixture(scope="package")
def shop(tmp_path_factory):
    """The project, which its environment has installed, and what `kcode tasks` made of it."""
    folder = tmp_path_factory.mktemp("shop")
    root, file = projects.write(folder / "shop", projects.SHOP), folder / "shop" / "tasks.jsonl"
    (folder / "outside.py").write_text("def secret():\n    return 'hunter2'\n")
    os.symlink(folder / "outside.py", root / "src/shop/linked.py")
    installed = {"shop/__init__.py": "", "shop/prices.py": projects.PRICES}
    python, before = projects.environment(folder / "venv", installed), projects.contents(root)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        values = projects.make(root, file, python=str(python), test_fraction=0.3)
        read = read_task_file(file)
        tasks = {task.definition.name: task for task in read.tasks.values()}
        yield types.SimpleNamespace(**locals())


@pytest.fixture(scope="package")
def environment(shop):
    with Sandbox(SandboxSettings(workers=1, timeout=1)) as sandbox:
        yield RepositoryEnvironment(sandbox)
