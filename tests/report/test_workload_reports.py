"""How a workload's declaration adds its report to the page."""

from dataclasses import replace

import pytest
import records

from infermeter.core.spec import registry
from infermeter.core.spec.parts import import_named
from infermeter.report.columns import metric_column
from infermeter.report.workload import WorkloadReport, workload_reports


class LapReport(WorkloadReport):
    def recognizes(self, result):
        return "laps" in result.case

    def tables(self):
        return [{"lap time": metric_column("latency")}]


@pytest.fixture
def add_workload(monkeypatch):
    """Return a function that declares one more workload, with the report of this name."""

    def add(report):
        workloads = {**registry.workloads(), "laps": replace(registry.workload("call"), name="laps", report=report)}
        monkeypatch.setattr(registry, "workloads", lambda: workloads)
        workload_reports.cache_clear()

    yield add
    workload_reports.cache_clear()


@pytest.mark.parametrize("name", registry.workloads())
def test_each_workload_names_a_report_that_exists(name):
    assert issubclass(import_named(registry.workload(name).report), WorkloadReport)


def test_a_new_workload_gets_its_own_table_and_leaves_the_others_alone(add_workload):
    add_workload(f"{__name__}:LapReport")
    assert "lap time" in records.report(records.result(laps=3)).render()
    assert "lap time" not in records.report(records.result()).render()


def test_a_broken_report_of_a_plugin_does_not_hide_the_results(add_workload):
    add_workload(f"{__name__}:Missing")
    with pytest.warns(UserWarning, match="The report of the plug-in laps cannot be used"):
        assert "10.0 ms" in records.report(records.result()).render()
