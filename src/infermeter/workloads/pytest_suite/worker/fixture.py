"""The `benchmark` fixture and marker, as suites for pytest-benchmark and pytest-codspeed use them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pytest

#: Each is the name of both a fixture and a marker.
_FIXTURE_NAMES = ("benchmark", "codspeed_benchmark")
_MAX_CAUSE_LENGTH = 300


@dataclass(frozen=True)
class Target:
    """What a test asks to have timed."""

    function: Callable[..., Any]
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    #: These run around each call, and are not timed. `setup` may return the call's arguments, as a tuple and a dict.
    setup: Callable[[], Any] | None = None
    teardown: Callable[..., Any] | None = None

    def set_up(self) -> tuple[Sequence[Any], Mapping[str, Any]]:
        """Run any setup, and return the arguments for the next call: those that it gave, or else the fixed ones."""
        arguments = self.setup() if self.setup else None
        return arguments or (self.args, self.kwargs)


class Benchmark:
    """The `benchmark` fixture. It passes a test's call to `on_call`, and then makes it for the test's assertions."""

    # Suites read `stats` only where benchmarks are enabled, and the statistics are not in this process.
    enabled = False
    disabled = True
    stats = None

    def __init__(self, item: pytest.Item, on_call: Callable[[pytest.Item, Benchmark, Target], None]) -> None:
        marker = _marker(item)
        self.name = item.name
        self.fullname = item.nodeid
        self.group = marker.kwargs.get("group") if marker else None
        callspec = getattr(item, "callspec", None)  # only a parametrised test has one
        self.params = callspec.params if callspec else None
        self.param = callspec.id if callspec else None
        self.extra_info: dict[str, Any] = {}
        self._item = item
        self._on_call = on_call
        self._is_used = False

    def __call__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Have a function measured with these arguments, and return its result."""
        return self.pedantic(function, args, kwargs)

    def pedantic(
        self,
        target: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        setup: Callable[[], Any] | None = None,
        teardown: Callable[..., Any] | None = None,
        rounds: int = 1,
        warmup_rounds: int = 0,
        iterations: int = 1,
    ) -> Any:
        """Have a function measured, with a setup and a teardown around each call, and return its last result.

        The counts hold for the test's own run. How many calls are timed is the measuring loop's choice.
        """
        if self._is_used:
            pytest.fail("The benchmark fixture can time one call in a test. Give the other a test of its own.")
        self._is_used = True
        timed_call = Target(target, args, kwargs or {}, setup, teardown)
        self._on_call(self._item, self, timed_call)
        result = None
        for _ in range(warmup_rounds + rounds):
            call_args, call_kwargs = timed_call.set_up()
            for _ in range(iterations):
                result = target(*call_args, **call_kwargs)
            if teardown:
                teardown(*call_args, **call_kwargs)
        return result


def _marker(item: pytest.Item) -> pytest.Mark | None:
    """Return the benchmark marker that is closest to a test, or None if it has none."""
    return next((marker for marker in item.iter_markers() if marker.name in _FIXTURE_NAMES), None)


def _has_fixture(item: pytest.Item) -> bool:
    """Return whether a test takes the benchmark fixture as an argument, directly or through another fixture."""
    return any(name in getattr(item, "fixturenames", ()) for name in _FIXTURE_NAMES)


def is_benchmark(item: pytest.Item) -> bool:
    """Return whether a test has the benchmark fixture or the benchmark marker."""
    return _has_fixture(item) or _marker(item) is not None


class FixturePlugin:
    """A pytest plug-in that provides the fixtures and the markers, and notes what becomes of each test."""

    def __init__(self) -> None:
        #: The fixture of each test that has called it, by the test's id.
        self.called_fixtures: dict[str, Benchmark] = {}
        #: Why each test failed or was skipped, by its id.
        self._failures: dict[str, str] = {}

    def on_call(self, item: pytest.Item, fixture: Benchmark, target: Target) -> None:
        """Note that a test has handed a call to its fixture."""
        self.called_fixtures[item.nodeid] = fixture

    def obstacle(self, test: str) -> str:
        """Return why a test that has run cannot be measured, or an empty text if it can."""
        if test in self._failures:
            return self._failures[test]
        if test not in self.called_fixtures:
            return "it never calls the benchmark fixture"
        return ""

    def pytest_configure(self, config: pytest.Config) -> None:
        """Register the markers, so that `--strict-markers` accepts them."""
        for name in _FIXTURE_NAMES:
            config.addinivalue_line("markers", f"{name}(group=None): a test that infermeter measures")

    @pytest.fixture
    def benchmark(self, request: pytest.FixtureRequest) -> Benchmark:
        """Have a call measured by infermeter."""
        return Benchmark(request.node, self.on_call)

    @pytest.fixture
    def codspeed_benchmark(self, request: pytest.FixtureRequest) -> Benchmark:
        """Have a call measured by infermeter, under pytest-codspeed's name for the fixture."""
        return Benchmark(request.node, self.on_call)

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> None:
        """Take the whole test function as the call to time, if it has the marker and not the fixture."""
        if _marker(pyfuncitem) and not _has_fixture(pyfuncitem):
            parameters = inspect.signature(pyfuncitem.obj).parameters
            kwargs = {name: value for name, value in pyfuncitem.funcargs.items() if name in parameters}
            self.on_call(pyfuncitem, Benchmark(pyfuncitem, self.on_call), Target(pyfuncitem.obj, (), kwargs))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Note the first reason why a test did not pass."""
        if not report.passed:
            reason = "it is skipped" if report.skipped else f"it fails: {failure_cause(report)}"
            self._failures.setdefault(report.nodeid, reason)


def failure_cause(report: pytest.TestReport | pytest.CollectReport) -> str:
    """Return one short line on why a test or a file failed: the exception's message, if pytest's report has it."""
    # Only the report of an exception has `reprcrash`. In any other, pytest marks the error's lines with an `E`.
    crash = getattr(report.longrepr, "reprcrash", None)
    error_lines = [line[1:].strip() for line in report.longreprtext.splitlines() if line.startswith("E ")]
    message: str
    if crash and crash.message:
        message = crash.message
    elif error_lines:
        message = error_lines[0]
    else:
        message = report.longreprtext
    return message.partition("\n")[0][:_MAX_CAUSE_LENGTH]
