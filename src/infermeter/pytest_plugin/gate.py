"""Implements `--infermeter-vs`: the suite runs as usual, and then each benchmark is measured on both revisions."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Generator, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from infermeter.core.processes.checkout import commit_of, repository_root
from infermeter.core.processes.pool import open_pool
from infermeter.core.running.execution import Delivery, Execution, execute
from infermeter.core.spec.record import Finding, Record
from infermeter.errors import UsageError
from infermeter.formats import choose_format, native
from infermeter.formats.saving import check_writable, save
from infermeter.formats.table import render
from infermeter.pytest_plugin.settings import SETTINGS
from infermeter.workloads.pytest_suite.analysis import failed_tests, tests_that_stopped_working
from infermeter.workloads.pytest_suite.declaration import UNCOMPARED_CODES
from infermeter.workloads.pytest_suite.planning import plan_tests, request_for_tests, try_tests
from infermeter.workloads.pytest_suite.report import suite_page
from infermeter.workloads.pytest_suite.worker.fixture import FixturePlugin, is_benchmark
from infermeter.workloads.pytest_suite.worker.suite import ARGUMENTS_VARIABLE

_MIN_SUMMARY_COLUMNS = 80


class GatePlugin(FixturePlugin):
    """The pytest plug-in that compares each benchmark with another revision, and fails the tests whose gate trips."""

    def __init__(self, config: pytest.Config) -> None:
        """Check the settings, the repository and the output file, so that bad usage is reported before any test."""
        super().__init__()
        if config.getoption("numprocesses", None) or config.getoption("dist", "no") != "no":
            raise pytest.UsageError("--infermeter-vs cannot measure beside xdist's workers. Add -n 0.")
        self._config = config
        self._revision = config.getoption("infermeter_vs")
        self._record: Record | None = None
        #: For the summary, these say why nothing could be measured, and where the results are kept.
        self._error_message = ""
        self._storage_message = ""

        settings = _given_settings(config)
        output = settings.pop("output", None)
        self._output = Path(output).absolute() if output else None
        self._build_command = settings.pop("build", None)
        try:
            self._working_tree = repository_root([config.invocation_params.dir])
            commit_of(self._working_tree, self._revision)
            self._request = request_for_tests(settings)
            if self._output:
                check_writable(self._output, choose_format(None, self._output))
        except UsageError as error:
            raise pytest.UsageError(_with_plugin_flags(error)) from None

    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        """Under pytest-benchmark's `--benchmark-only`, deselect the tests that are no benchmarks."""
        if "--benchmark-only" in config.invocation_params.args or config.getoption("benchmark_only", False):
            config.hook.pytest_deselected(items=[item for item in items if not is_benchmark(item)])
            items[:] = [item for item in items if is_benchmark(item)]

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, Any, None]:
        """Let the suite run as usual, then measure its benchmarks and report those that fail the gate."""
        outcome = yield
        if outcome.excinfo or session.config.getoption("collectonly"):
            return
        os.environ[ARGUMENTS_VARIABLE] = json.dumps(self._worker_arguments())
        try:
            self._measure(self._obstacles(session.items))
        except UsageError as error:
            self._error_message = _with_plugin_flags(error)
        finally:
            del os.environ[ARGUMENTS_VARIABLE]
        if self._record:
            _report_failures(session, failed_tests(self._record))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        """Add a section with the verdicts, any error, and where the results are kept."""
        if self._record is None and not self._error_message:
            return
        terminalreporter.section(f"infermeter: the working tree against {self._revision}")
        width = max(_MIN_SUMMARY_COLUMNS, terminalreporter._tw.fullwidth)
        paragraphs = []
        if self._record:
            paragraphs.append(render(suite_page(self._record), width, terminalreporter.hasmarkup).rstrip())
            paragraphs.append(self._describe_uncompared(self._record))
        paragraphs += [self._error_message, self._storage_message]
        terminalreporter.write_line("\n".join(paragraph for paragraph in paragraphs if paragraph))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Fail a run that would pass, if nothing was compared, or if something was not and that is not allowed."""
        if session.exitstatus != pytest.ExitCode.OK:
            return
        if self._error_message:
            session.exitstatus = pytest.ExitCode.USAGE_ERROR
        elif self._record:
            is_undecided = _count_uncompared(self._record) > 0
            if not self._record.comparisons or (is_undecided and self._request.rules.fail_if_undecided):
                session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _obstacles(self, items: list[pytest.Item]) -> dict[str, str]:
        """Return, for each benchmark of the working tree, why it cannot be measured. It is empty if it can."""
        obstacles = {}
        for item in items:
            if is_benchmark(item):
                obstacles[item.nodeid] = self.obstacle(item.nodeid)
            elif item.nodeid in self.called_fixtures:
                obstacles[item.nodeid] = "it takes the fixture while it runs, and not as an argument"
        return obstacles

    def _worker_arguments(self) -> list[str]:
        """Return the arguments with which each worker starts pytest: the user's own, without coverage tracing."""
        arguments = []
        if self._config.pluginmanager.has_plugin("_cov"):
            arguments.append("--no-cov")
        # A worker has imported this plug-in before pytest starts, which a suite may count as an error.
        arguments += ["-W", "ignore::pytest.PytestAssertRewriteWarning"]
        for word in map(str, self._config.invocation_params.args):
            if word.startswith("--"):
                flag, equals, value = word.partition("=")
                arguments.append(flag + equals + self._relative_if_in_tree(value))
            else:
                arguments.append(self._relative_if_in_tree(word))
        return arguments

    def _relative_if_in_tree(self, word: str) -> str:
        """Make an absolute path into the working tree relative, as it would lead out of a revision's checkout."""
        if os.path.isabs(word) and Path(word).resolve().is_relative_to(self._working_tree):
            return os.path.relpath(word, self._config.invocation_params.dir)
        return word

    def _measure(self, obstacles_now: dict[str, str]) -> None:
        """Measure the benchmarks that run at both revisions, and keep the record with a finding for each other one."""
        os.chdir(self._config.invocation_params.dir)
        with open_pool(self._request.sampling_settings.timeout) as pool:
            obstacles_before = try_tests(pool, self._revision, self._build_command)
            uncompared = list(_uncompared_findings(obstacles_before, obstacles_now, self._revision))
            labels = {}
            for test, obstacle in obstacles_now.items():
                if not obstacle and obstacles_before.get(test) == "":
                    fixture = self.called_fixtures[test]
                    labels[test] = (fixture.group, fixture.extra_info)
            if not labels:
                self._record = Record(findings=uncompared)
                return
            plan = plan_tests(labels, self._revision, self._build_command, self._request)
            command_line = ["pytest", *map(str, self._config.invocation_params.args)]
            execution = execute(plan, Delivery(self._output, command=command_line), pool=pool)
        self._record = _with_findings(execution.record, uncompared)
        self._store(execution, uncompared)
        if execution.interrupt:
            raise execution.interrupt

    def _store(self, execution: Execution, uncompared: list[Finding]) -> None:
        """Add the findings on uncompared and void benchmarks to the journal, and write any other output file."""
        findings = list(uncompared)
        # The summary shows these as failures. Whoever reads the file must not take their verdicts at face value.
        for test, reason in tests_that_stopped_working(execution.record).items():
            findings.append(Finding("work_not_timed", f"{test}: {reason}"))
        if execution.kept:
            self._storage_message = f"Kept in {execution.journal}."
            with execution.journal.open("a") as journal:
                journal.write(native.write_jsonl(Record(findings=findings)))
        if execution.unwritten:
            record = _with_findings(execution.record, findings)
            for loss in save(record, execution.format, execution.unwritten, self._request.view):
                self._storage_message += f" {loss}"

    def _describe_uncompared(self, record: Record) -> str:
        """Return a sentence on the benchmarks that were not compared, if there are any."""
        if not record.results:
            return f"The gate fails: no benchmark runs both here and at {self._revision}, so nothing was compared."
        if not record.comparisons:
            return "The gate fails: no benchmark could be measured at both revisions, so nothing was compared."
        if count := _count_uncompared(record):
            return f"The gate is undecided for {count} benchmark(s) that could not be compared."
        return ""


def _given_settings(config: pytest.Config) -> dict[str, Any]:
    """Return the plug-in's settings that have a value, from the command line or else from pytest's configuration."""
    settings = {}
    for name in SETTINGS:
        value = config.getoption(f"infermeter_{name}") or config.getini(f"infermeter_{name}")
        if value:
            settings[name] = value
    return settings


def _report_failures(session: pytest.Session, reasons: dict[str, str]) -> None:
    """Report each test that has a reason as failed, so that pytest counts it and writes it to its XML."""
    for item in session.items:
        if item.nodeid in reasons:
            report = pytest.TestReport(item.nodeid, item.location, {}, "failed", reasons[item.nodeid], "call")
            session.config.hook.pytest_runtest_logreport(report=report)


def _with_findings(record: Record, findings: list[Finding]) -> Record:
    """Return a copy of the record that has these findings too."""
    return replace(record, findings=[*record.findings, *findings])


def _count_uncompared(record: Record) -> int:
    """Return how many benchmarks were added, removed, skipped or could not be measured at the other revision."""
    unmeasured = sum(1 for result in record.results if not result.side and result.error)
    return unmeasured + sum(finding.code in UNCOMPARED_CODES for finding in record.findings)


def _uncompared_findings(
    obstacles_before: dict[str, str], obstacles_now: dict[str, str], revision: str
) -> Iterator[Finding]:
    """Yield a finding for each benchmark that was added or removed, or that has an obstacle at either revision."""
    for test, obstacle_now in obstacles_now.items():
        obstacle_before = _obstacle_of(test, obstacles_before)
        if obstacle_now:
            yield Finding("not_compared", f"{test} is not compared, as {obstacle_now}")
        elif obstacle_before is None:
            yield Finding("missing_in_base", f"Added since {revision}: {test}")
        elif obstacle_before:
            yield Finding("not_compared", f"{test} is not compared, as at {revision} {obstacle_before}")
    for node_id in obstacles_before:
        is_test = "::" in node_id  # the others are files that could not be imported
        if is_test and node_id not in obstacles_now:
            yield Finding("missing_in_new", f"Removed since {revision}: {node_id}")


def _obstacle_of(test: str, obstacles: dict[str, str]) -> str | None:
    """Return the entry of a test, or of the file or class that holds it, or None if there is no such entry."""
    for node_id, obstacle in obstacles.items():
        if test == node_id or test.startswith(f"{node_id}::"):
            return obstacle
    return None


def _with_plugin_flags(error: UsageError) -> str:
    """Return an error's message with the plug-in's flags, such as `--infermeter-time`, in place of the command's."""
    message = str(error)
    for name in SETTINGS:
        flag_name = name.replace("_", "-")
        message = re.sub(rf"--{flag_name}(?![\w-])", f"--infermeter-{flag_name}", message)
    return message
