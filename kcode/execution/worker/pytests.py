"""Runs a module's tests with pytest, which is set up once and then forked.

No file is read: the module is already in memory, and there is no configuration and no plugin.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from types import CoroutineType, ModuleType
from typing import Any

from .checks import Checks, is_from_program
from .handles import Mirror

_UNUSED = (
    "terminal cacheprovider faulthandler junitxml doctest pastebin stepwise warnings "
    "unraisableexception threadexception setuponly setupplan"
)
_OPTIONS = ["-c", os.devnull, "--rootdir=/", "--noconftest", "--capture=no", "--assert=plain"]

_runner: Any = None


def within_session(serve: Callable[[], object]) -> None:
    """Calls `serve` where pytest would collect. Returns only if there is no pytest."""
    global _runner
    if not import_module("importlib.util").find_spec("pytest"):
        return
    _runner = _make_runner(pytest := import_module("pytest"), serve)
    import_module("unittest")
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    unused = [f"-pno:{name}" for name in _UNUSED.split()]
    status = pytest.main([*_OPTIONS, *unused], plugins=[_runner])
    raise RuntimeError(f"pytest ended with {status!r}")


def prepare(namespace: dict[str, Any]) -> dict[str, Any]:
    """Names the module as pytest would. Returns what is there before it runs."""
    namespace["__name__"] = "test_solution"
    return dict(namespace)


def run(place: Any, earlier: dict[str, Any], checks: Checks) -> None:
    """Tells a result for each test in `place.module` that is not among the `earlier` names."""
    _runner.run(place, earlier, checks)


def _make_runner(pytest: Any, serve: Callable[[], object]) -> Any:
    class Module(pytest.Module):
        def _getobj(self) -> Any:
            return _runner.module

    class Runner:
        def pytest_collection(self, session: Any) -> None:
            del os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"]
            self._session = session
            for name in ("pytest", "unittest"):  # A module may end by starting a runner of its own.
                vars(sys.modules[name])["main"] = lambda *arguments, **keywords: 0
            self.run(_Rehearsal(), {}, _Rehearsal())
            serve()

        def run(self, place: Any, earlier: dict[str, Any], checks: Any) -> None:
            self.module, self._earlier, self._checks = place.module, earlier, checks
            path, step = import_module("pathlib").Path("/test_solution.py"), checks.name
            module = Module.from_parent(self._session, path=path, nodeid=step)
            checks.is_deaf = True  # pytest looks at the attributes of all that the module holds.
            own = [name for name, value in vars(self.module).items() if not _is_theirs(value)]
            vars(self.module)["__dir__"] = lambda: own  # Where it looks for fixtures.
            items = [item for item in self._session.genitems(module) if not _is_left_out(item)]
            del vars(self.module)["__dir__"]
            checks.is_deaf = False
            if checks.failure:
                return
            names = [item.nodeid.partition("::")[2] for item in items]
            checks.tell("collected", names)
            count = 0
            for item, following, name in zip(items, [*items[1:], None], names):  # noqa: B905
                checks.name, self._contacts, self._is_skipped = name, checks.contacts, False
                item.repr_failure = item._repr_failure_py = lambda *_, **__: ""  # Slow, and unused.
                vars(item)["location"] = path.name, 0, name  # Likewise.
                try:
                    place.before_test()
                    item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
                except BaseException as error:
                    checks.fail(error)
                place.after_test()
                if self._is_skipped and not checks.failure:
                    checks.tell("skipped")
                else:
                    checks.end_test(name)
                    count += 1
            checks.name = step
            if not count:
                checks.settle("error", f"{step}: pytest ran no test")

        @pytest.hookimpl(tryfirst=True)
        def pytest_pycollect_makeitem(self, collector: Any, name: str, obj: Any) -> Any:
            """What the module imports, or the program defines, is no test whatever its name."""
            if _is_theirs(obj):
                return []
            is_own = getattr(obj, "__module__", "") == "test_solution"
            is_new = is_own and self._earlier.get(name) is not obj
            return None if is_new or collector.obj is not self.module else []

        def pytest_collectreport(self, report: Any) -> None:
            if report.failed:
                reason = report.longreprtext.strip().rpartition("\n")[2].removeprefix("E ").strip()
                self._checks.settle("error", f"{self._checks.name}: {reason}")

        @pytest.hookimpl(hookwrapper=True)
        def pytest_pyfunc_call(self, pyfuncitem: Any) -> Iterator[None]:
            if import_module("inspect").iscoroutinefunction(test := pyfuncitem.obj):
                pyfuncitem.obj = lambda **keywords: _finish(test(**keywords))
            yield

        @pytest.hookimpl(hookwrapper=True, tryfirst=True)
        def pytest_runtest_makereport(self, call: Any) -> Any:
            report, checks = (yield).get_result(), self._checks
            error = call.excinfo.value if call.excinfo else None
            if report.failed:
                checks.fail(error or AssertionError(str(report.longrepr)))
            elif report.skipped:
                self._is_skipped = True
                if checks.contacts != self._contacts or _involves_program(error):
                    checks.settle("error", f"{checks.name}: the program made the test skip", error)

    return Runner()


class _Rehearsal:
    """A place and its checks, for one run that fills pytest's caches before any fork."""

    name, contacts, failure = "rehearsal", 0, None

    def __init__(self) -> None:
        self.module = ModuleType("test_solution")
        exec("".join(f"def test_{n}(): pass\n" for n in range(8)), vars(self.module))

    def __getattr__(self, name: str) -> Any:
        return lambda *_: None


def _is_theirs(value: Any) -> bool:
    return isinstance(value, Mirror) or isinstance(type(value), Mirror)


def _finish(coroutine: CoroutineType[Any, Any, Any]) -> None:
    import_module("asyncio").run(coroutine)


def _is_left_out(item: Any) -> bool:
    """A test that is marked to be skipped or to fail says nothing of the program."""
    for mark in item.iter_markers():
        conditions = (each and not isinstance(each, str) for each in mark.args)
        if mark.name == "skip" or (mark.name in ("xfail", "skipif") and all(conditions)):
            return mark.name != "skipif" or bool(mark.args)
    owners = (item.cls, getattr(item.cls, item.name, None))
    flags = ("__unittest_skip__", "__unittest_expecting_failure__")
    return any(getattr(owner, flag, False) for owner in owners for flag in flags)


def _involves_program(error: BaseException | None) -> bool:
    return error is not None and (is_from_program(error) or _involves_program(error.__context__))
