"""The `benchmark` fixture and marker, as suites for pytest-benchmark and pytest-codspeed use them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pytest

#: Each is the name of both a fixture and a marker.
_NAMES = ("benchmark", "codspeed_benchmark")


@dataclass(frozen=True)
class Target:
    """What a test asks to have timed."""

    function: Callable[..., Any]
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    #: Untimed, around each call. `setup` may return the call's arguments, as a tuple and a dict.
    setup: Callable[[], Any] | None = None
    teardown: Callable[..., Any] | None = None

    def arguments(self) -> tuple[Sequence[Any], Mapping[str, Any]]:
        made = self.setup() if self.setup else None
        return made or (self.args, self.kwargs)


class Benchmark:
    """It tells `on_call` of the target, and then calls it for the sake of the test's assertions."""

    # Suites read `stats` only where benchmarks are enabled, and the statistics are not in this process.
    enabled, disabled, stats = False, True, None

    def __init__(self, item: pytest.Item, on_call: Callable[[pytest.Item, Benchmark, Target], None]) -> None:
        marker = _marker(item)
        self.name, self.fullname, self.group = item.name, item.nodeid, marker.kwargs.get("group") if marker else None
        callspec = getattr(item, "callspec", None)
        self.params = callspec.params if callspec else None
        self.param = callspec.id if callspec else None
        self.extra_info: dict[str, Any] = {}
        self._item, self._on_call = item, on_call
        self._is_used = False

    def __call__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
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
        """The counts hold for the test's own run. How many calls are timed is the measuring loop's choice."""
        if self._is_used:
            pytest.fail("The benchmark fixture can time one call in a test. Give the other a test of its own.")
        self._is_used = True
        wanted = Target(target, args, kwargs or {}, setup, teardown)
        self._on_call(self._item, self, wanted)
        result = None
        for _ in range(warmup_rounds + rounds):
            positional, named = wanted.arguments()
            for _ in range(iterations):
                result = target(*positional, **named)
            if teardown:
                teardown(*positional, **named)
        return result


def _marker(item: pytest.Item) -> pytest.Mark | None:
    return next((marker for marker in item.iter_markers() if marker.name in _NAMES), None)


def _has_fixture(item: pytest.Item) -> bool:
    return any(name in getattr(item, "fixturenames", ()) for name in _NAMES)


def is_benchmark(item: pytest.Item) -> bool:
    return _has_fixture(item) or _marker(item) is not None


class Fixtures:
    """A pytest plug-in. It notes what becomes of each test."""

    def __init__(self) -> None:
        #: By test id: the fixture of each test that reached its target, and why a test failed or was skipped.
        self.reached: dict[str, Benchmark] = {}
        self.faults: dict[str, str] = {}

    def on_call(self, item: pytest.Item, fixture: Benchmark, target: Target) -> None:
        self.reached[item.nodeid] = fixture

    def objection(self, test: str) -> str:
        """Why a test that has run cannot be measured, if so."""
        return self.faults.get(test) or ("" if test in self.reached else "it never calls the benchmark fixture")

    def pytest_configure(self, config: pytest.Config) -> None:
        for name in _NAMES:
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
        """A test with the marker and without the fixture is timed whole."""
        if _marker(pyfuncitem) and not _has_fixture(pyfuncitem):
            taken = inspect.signature(pyfuncitem.obj).parameters
            kwargs = {name: value for name, value in pyfuncitem.funcargs.items() if name in taken}
            self.on_call(pyfuncitem, Benchmark(pyfuncitem, self.on_call), Target(pyfuncitem.obj, (), kwargs))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not report.passed:
            self.faults.setdefault(report.nodeid, "it is skipped" if report.skipped else f"it fails: {cause(report)}")


def cause(report: pytest.TestReport | pytest.CollectReport) -> str:
    lines = [line[1:].strip() for line in report.longreprtext.splitlines() if line.startswith("E ")]
    crash = getattr(getattr(report.longrepr, "reprcrash", None), "message", "")
    return (crash or (lines or [report.longreprtext])[0]).partition("\n")[0][:300]
