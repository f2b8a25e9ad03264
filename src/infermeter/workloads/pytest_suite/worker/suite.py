"""A test suite as a model source: a pytest process of one revision, which has collected its tests and then waits."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from pathlib import Path

import pytest

from infermeter.errors import Unsupported
from infermeter.workloads.pytest_suite.worker.fixture import (
    Benchmark,
    FixturePlugin,
    Target,
    failure_cause,
    is_benchmark,
)

#: The environment variable that holds pytest's arguments, as JSON. It also tells our plug-in that it is in a worker.
ARGUMENTS_VARIABLE = "INFERMETER_PYTEST_ARGUMENTS"


class Suite(FixturePlugin):
    """The pytest plug-in of a worker. Once the tests are collected, it serves requests and runs a test when asked."""

    def __init__(self, serve: Callable[[], None]) -> None:
        super().__init__()
        self._serve = serve
        #: The path of each of pytest's arguments, with the name of a test or a class in it, or else an empty name.
        self._selections: list[tuple[str, str]] = []
        self._benchmarks: dict[str, pytest.Item] = {}
        #: Why each file that could not be collected failed, by its id.
        self._collection_errors: dict[str, str] = {}
        self._measure: Callable[[Target], None] | None = None

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        """Have pytest collect whole files, and only those that exist.

        A file or a test that this revision lacks would end the collection, so tests are selected afterwards.
        """
        for argument in session.config.args:
            path, _, name = argument.partition("::")
            self._selections.append((path, name))
        if not session.config.getoption("pyargs"):
            existing_paths = [path for path, _ in self._selections if os.path.exists(path)]
            session.config.args[:] = list(dict.fromkeys(existing_paths))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        """Note why a file could not be collected."""
        if report.failed:
            self._collection_errors[report.nodeid] = f"it cannot be imported: {failure_cause(report)}"

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        """Keep the selected benchmarks, and serve the controller's requests in place of running the tests."""
        global _collected_suite
        # If none of the paths exists at this revision, pytest has collected tests that nobody asked for.
        items = session.items if session.config.args else []
        self._benchmarks = {item.nodeid: item for item in items if is_benchmark(item) and self._is_selected(item)}
        _collected_suite = self
        self._serve()

    def on_call(self, item: pytest.Item, fixture: Benchmark, target: Target) -> None:
        """Note that a test has handed a call to its fixture. If that is to be measured, do so and end the test."""
        super().on_call(item, fixture, target)
        if self._measure:
            self._measure(target)
            pytest.skip("it has been measured")  # its assertions may count the calls, and have had their own run

    def try_all(self) -> dict[str, str]:
        """Run each benchmark once. Return why it, or its file, cannot be measured, by id. It is empty if it can."""
        items = list(self._benchmarks.values())
        for item, next_item in zip(items, [*items[1:], None]):
            item.ihook.pytest_runtest_protocol(item=item, nextitem=next_item)
        obstacles = {test: self.obstacle(test) for test in self._benchmarks}
        return {**self._collection_errors, **obstacles}

    def measure(self, test: str, measure: Callable[[Target], None]) -> None:
        """Run a test up to its call of the fixture, and pass that call to `measure`. Then tear its fixtures down."""
        if test not in self._benchmarks:
            raise Unsupported("this revision has no such test")
        self._measure = measure
        item = self._benchmarks[test]
        item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        if test not in self.called_fixtures:
            raise Unsupported(self.obstacle(test))

    def _is_selected(self, item: pytest.Item) -> bool:
        """Return whether the arguments ask for a test: by its file or folder, its class, its function or its id."""
        locations = (item.path, *item.path.parents)
        selected_names = [name for path, name in self._selections if Path(path).absolute() in locations]
        if not selected_names or "" in selected_names:
            return True
        test_name = item.nodeid.partition("::")[2]
        return any(test_name == name or test_name.startswith((f"{name}::", f"{name}[")) for name in selected_names)


_collected_suite: Suite | None = None


def collected_suite() -> Suite:
    """Return the suite that this process has collected."""
    assert _collected_suite is not None
    return _collected_suite


class _LateRegistration:
    """Registers the suite after all other plug-ins, because of two fixtures of one name the later plug-in's holds."""

    def __init__(self, suite: Suite) -> None:
        self._suite = suite

    def pytest_configure(self, config: pytest.Config) -> None:
        """Register the suite, now that the installed plug-ins are loaded."""
        config.pluginmanager.register(self._suite)


def within(serve: Callable[[], None]) -> None:
    """Start pytest, and call `serve` from inside it once the tests are collected. Raise an error if pytest ends."""
    arguments = [*json.loads(os.environ[ARGUMENTS_VARIABLE]), "--capture=no"]
    status = pytest.main(arguments, plugins=[_LateRegistration(Suite(serve))])
    raise RuntimeError(f"pytest ended with status {int(status)}, before it had collected the tests")
