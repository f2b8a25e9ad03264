"""`doctor --device` and the device check must be able to fail. That they pass is shown by `make cpu-check`."""

import json
from types import SimpleNamespace

import device_check
import pytest

from infermeter.core.running import device_checks

BLIND_CLOCK = """
import time
for name in ("perf_counter", "perf_counter_ns"):
    setattr(time, name, lambda clock=getattr(time, name): type(clock())(clock() / 2))
"""


@pytest.mark.parametrize(
    ("truth", "read", "state"),
    [
        (1.0, (0.99, 1.01, "same"), "passed"),
        (1.0, (0.8, 1.3, "inconclusive"), "unclear"),
        (1.0, (1.04, 1.08, "slower"), "failed"),
        (1.2, (1.19, 1.21, "slower"), "passed"),
        (1.2, (1.05, 1.1, "slower"), "failed"),
        (1.2, (0.99, 1.01, "same"), "failed"),
    ],
)
def test_only_a_sure_and_wrong_comparison_fails(truth, read, state):
    comparison = SimpleNamespace(ratio=read[0], low=read[0], high=read[1], verdict=read[2])
    assert device_checks.judge_comparison("check", comparison, truth, "same" if truth == 1 else "slower").state == state


@pytest.mark.slow
def test_a_clock_that_runs_slow_fails_the_proof(cli, folder, monkeypatch):
    (folder / "sitecustomize.py").write_text(BLIND_CLOCK)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=":")
    states = {each["name"]: each["state"] for each in cli.json("doctor --device cpu", 1)["checks"]}
    assert [states[name] for name in ("long call", "waiting", "memory")] == ["failed", "failed", "passed"]


def test_a_device_without_checks_is_refused(cli):
    assert "Give --device cpu" in cli.refusal("doctor --device tpu")


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({}, ""),
        ({"case": {"device": "cpu"}}, "it ran on cpu"),
        ({"metrics": {"latency": {"value": 1}}}, "no device_time: it is missing"),
        ({"findings": [{"code": "not_applied", "message": "no graph"}]}, "not_applied: no graph"),
        ({"status": "skipped", "error": {"message": "no GPU"}}, "skipped: no GPU"),
    ],
)
def test_a_step_that_exits_well_still_fails_if_it_measured_something_else(change, problem):
    metrics = {name: {"value": 1} for name in ("latency", "device_time")}
    out = json.dumps({"results": [{"status": "ok", "case": {"device": "cuda:0"}, "metrics": metrics, **change}]})
    step = device_check.Step("ops", "", on_gpu=("device_time",))
    assert device_check.judge(step, "cuda", 0, out, "") == ("failed" if problem else "passed", problem)
