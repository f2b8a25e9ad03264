"""pytest under `--infermeter-vs`: the suite runs as usual, and then each benchmark is measured on both revisions."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from infermeter.core.processes.checkout import commit_of, repository
from infermeter.core.processes.pool import open_pool
from infermeter.core.running.execution import Delivery, execute
from infermeter.core.spec.record import Finding, Record
from infermeter.errors import UsageError
from infermeter.formats import choose_format, native
from infermeter.formats.saving import check_writable, save
from infermeter.formats.table import render
from infermeter.pytest_plugin import SETTINGS
from infermeter.workloads.pytest_suite.analysis import failed_tests, tests_that_stopped_working
from infermeter.workloads.pytest_suite.marks import UNCOMPARED_CODES
from infermeter.workloads.pytest_suite.planning import plan_tests, request_for_tests, try_tests
from infermeter.workloads.pytest_suite.report import suite_page
from infermeter.workloads.pytest_suite.worker.fixture import Fixtures, is_benchmark
from infermeter.workloads.pytest_suite.worker.suite import ARGUMENTS


class Gate(Fixtures):
    def __init__(self, config: pytest.Config) -> None:
        super().__init__()
        self._config, self._revision = config, config.getoption("infermeter_vs")
        self._record: Record | None = None
        self._error = self._kept = ""
        if config.getoption("numprocesses", None) or config.getoption("dist", "no") != "no":
            raise pytest.UsageError("--infermeter-vs cannot measure beside xdist's workers. Add -n 0.")
        given = {
            name: config.getoption(f"infermeter_{name}") or config.getini(f"infermeter_{name}") for name in SETTINGS
        }
        self._output = Path(output).absolute() if (output := given.pop("output")) else None
        self._build = given.pop("build") or None
        try:
            self._tree = repository([config.invocation_params.dir])
            commit_of(self._tree, self._revision)
            self._request = request_for_tests({name: value for name, value in given.items() if value})
            if self._output:
                check_writable(self._output, choose_format(None, self._output))
        except UsageError as error:
            raise pytest.UsageError(_in_our_flags(error)) from None

    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        if "--benchmark-only" in config.invocation_params.args or config.getoption("benchmark_only", False):
            config.hook.pytest_deselected(items=[item for item in items if not is_benchmark(item)])
            items[:] = filter(is_benchmark, items)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, Any, None]:
        outcome = yield
        if outcome.excinfo or session.config.getoption("collectonly"):
            return
        os.environ[ARGUMENTS] = json.dumps(self._arguments_of_a_side())
        try:
            self._measure(self._objections(session.items))
        except UsageError as error:
            self._error = _in_our_flags(error)
        finally:
            del os.environ[ARGUMENTS]
        failed = failed_tests(self._record) if self._record else {}
        for item in (item for item in session.items if item.nodeid in failed):  # for pytest's count and its XML
            report = pytest.TestReport(item.nodeid, item.location, {}, "failed", failed[item.nodeid], "call")
            session.config.hook.pytest_runtest_logreport(report=report)

    def _objections(self, items: list[pytest.Item]) -> dict[str, str]:
        """Return, for each benchmark of the working tree, why it cannot be measured. It is empty if it can."""
        objections = {}
        for item in items:
            if is_benchmark(item):
                objections[item.nodeid] = self.objection(item.nodeid)
            elif item.nodeid in self.reached:
                objections[item.nodeid] = "it takes the fixture while it runs, and not as an argument"
        return objections

    def _arguments_of_a_side(self) -> list[str]:
        """Paths are made relative, as they would lead from a checkout back to the working tree."""
        here = self._config.invocation_params.dir

        def relative(word: str) -> str:
            option, equals, value = word.partition("=") if word.startswith("--") else ("", "", word)
            is_ours = os.path.isabs(value) and Path(value).resolve().is_relative_to(self._tree)
            return option + equals + (os.path.relpath(value, here) if is_ours else value)

        without_tracing = ["--no-cov"] * self._config.pluginmanager.has_plugin("_cov")
        # A worker has imported this plug-in before pytest starts, which a suite may count as an error.
        quiet = ["-W", "ignore::pytest.PytestAssertRewriteWarning"]
        return [*without_tracing, *quiet, *map(relative, map(str, self._config.invocation_params.args))]

    def _measure(self, now: dict[str, str]) -> None:
        os.chdir(self._config.invocation_params.dir)
        with open_pool(self._request.effort.timeout) as pool:
            baseline = plan_tests({"": (None, {})}, self._revision, self._build, self._request).groups[0].cases[0]
            before = try_tests(pool, baseline)
            tests = {test: self.reached[test] for test in now if not now[test] and before.get(test) == ""}
            notes = list(_not_compared(before, now, self._revision))
            if not tests:
                self._record = Record(findings=notes)
                return
            delivery = Delivery(self._output, command=["pytest", *map(str, self._config.invocation_params.args)])
            about = {test: (fixture.group, fixture.extra_info) for test, fixture in tests.items()}
            done = execute(plan_tests(about, self._revision, self._build, self._request), delivery, pool=pool)
        self._record = replace(done.record, findings=[*done.record.findings, *notes])
        # The summary shows these as failures. Whoever reads the file must not take their verdicts at face value.
        void = tests_that_stopped_working(done.record)
        stored = [*notes, *(Finding("work_not_timed", f"{test}: {reason}") for test, reason in void.items())]
        if done.kept:
            self._kept = f"Kept in {done.journal}."
            with done.journal.open("a") as journal:
                journal.write(native.write_jsonl(Record(findings=stored)))
        if done.unwritten:
            record = replace(done.record, findings=[*done.record.findings, *stored])
            self._kept += " ".join(["", *save(record, done.format, done.unwritten, self._request.view)])
        if done.interrupt:
            raise done.interrupt

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._record is None and not self._error:
            return
        terminalreporter.section(f"infermeter: the working tree against {self._revision}")
        width = max(80, terminalreporter._tw.fullwidth)
        lines = []
        if self._record:
            lines.append(render(suite_page(self._record), width, terminalreporter.hasmarkup).rstrip())
            lines.append(self._conclusion(self._record))
        terminalreporter.write_line("\n".join(filter(None, (*lines, self._error, self._kept))))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.exitstatus != pytest.ExitCode.OK:
            return
        if self._error:
            session.exitstatus = pytest.ExitCode.USAGE_ERROR
        elif self._record:
            is_undecided = _count_uncompared(self._record) > 0
            if not self._record.comparisons or (is_undecided and self._request.rules.fail_if_undecided):
                session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _conclusion(self, record: Record) -> str:
        """Return a sentence on the benchmarks that were not compared, if there are any."""
        if not record.results:
            return f"The gate fails: no benchmark runs both here and at {self._revision}, so nothing was compared."
        if not record.comparisons:
            return "The gate fails: no benchmark could be measured at both revisions, so nothing was compared."
        if count := _count_uncompared(record):
            return f"The gate is undecided for {count} benchmark(s) that could not be compared."
        return ""


def _count_uncompared(record: Record) -> int:
    """Return how many benchmarks were added, removed, skipped or could not be measured at the other revision."""
    unmeasured = sum(1 for result in record.results if not result.side and result.error)
    return unmeasured + sum(finding.code in UNCOMPARED_CODES for finding in record.findings)


def _not_compared(before: dict[str, str], now: dict[str, str], revision: str) -> Generator[Finding, None, None]:
    for test, objection in now.items():
        then = next((why for name, why in before.items() if test == name or test.startswith(f"{name}::")), None)
        if objection:
            yield Finding("not_compared", f"{test} is not compared, as {objection}")
        elif then is None:
            yield Finding("missing_in_base", f"Added since {revision}: {test}")
        elif then:
            yield Finding("not_compared", f"{test} is not compared, as at {revision} {then}")
    for test in (test for test in before if "::" in test and test not in now):
        yield Finding("missing_in_new", f"Removed since {revision}: {test}")


def _in_our_flags(error: UsageError) -> str:
    message = str(error)
    for name in (name.replace("_", "-") for name in SETTINGS):
        message = re.sub(rf"--{name}(?![\w-])", f"--infermeter-{name}", message)
    return message
