"""A test suite as a model source: a pytest process of one revision, which has collected its tests and then waits."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from pathlib import Path

import pytest

from infermeter.errors import Unsupported
from infermeter.workloads.pytest_suite.worker.fixture import Benchmark, Fixtures, Target, cause, is_benchmark

#: The variable that holds pytest's arguments, as JSON. With it, our own plug-in knows that this process is a side.
ARGUMENTS = "INFERMETER_PYTEST_ARGUMENTS"


class Suite(Fixtures):
    def __init__(self, serve: Callable[[], None]) -> None:
        super().__init__()
        self._serve = serve
        self._items: dict[str, pytest.Item] = {}
        self._uncollected: dict[str, str] = {}
        self._measure: Callable[[Benchmark, Target], None] | None = None

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        """A file or a test that this revision lacks would end the collection, so tests are picked afterwards."""
        self._picked = [each.partition("::") for each in session.config.args]
        if not session.config.getoption("pyargs"):
            session.config.args[:] = list(dict.fromkeys(file for file, _, _ in self._picked if os.path.exists(file)))

    def _is_picked(self, item: pytest.Item) -> bool:
        own = item.nodeid.partition("::")[2]
        names = [name for file, _, name in self._picked if Path(file).absolute() in (item.path, *item.path.parents)]
        return not names or any(not name or f"{own}::".startswith((f"{name}::", f"{name}[")) for name in names)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._uncollected[report.nodeid] = f"it cannot be imported: {cause(report)}"

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        items = session.items if session.config.args else []
        self._items = {item.nodeid: item for item in items if is_benchmark(item) and self._is_picked(item)}
        _collected.append(self)
        self._serve()

    def on_call(self, item: pytest.Item, fixture: Benchmark, target: Target) -> None:
        super().on_call(item, fixture, target)
        if self._measure:
            self._measure(fixture, target)
            pytest.skip("it has been measured")  # its assertions may count the calls, and have had their own run

    def try_all(self) -> dict[str, str]:
        items = list(self._items.values())
        for item, following in zip(items, [*items[1:], None]):
            item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
        return {**self._uncollected, **{test: self.objection(test) for test in self._items}}

    def measure(self, test: str, measure: Callable[[Benchmark, Target], None]) -> None:
        """Run the test, with its fixtures, up to its target. They are torn down when `measure` returns."""
        self._measure = measure
        if test in self._items:
            self._items[test].ihook.pytest_runtest_protocol(item=self._items[test], nextitem=None)
        if test not in self.reached:
            raise Unsupported(self.objection(test) if test in self._items else "this revision has no such test")


_collected: list[Suite] = []


def collected() -> Suite:
    return _collected[0]


class _Last:
    """Of two fixtures of one name, that of the later plug-in holds."""

    def __init__(self, suite: Suite) -> None:
        self._suite = suite

    def pytest_configure(self, config: pytest.Config) -> None:
        config.pluginmanager.register(self._suite)


def within(serve: Callable[[], None]) -> None:
    """It never returns once the tests are collected, as the worker then serves from within pytest."""
    status = pytest.main([*json.loads(os.environ[ARGUMENTS]), "--capture=no"], plugins=[_Last(Suite(serve))])
    raise RuntimeError(f"pytest ended with status {int(status)}, before it had collected the tests")
