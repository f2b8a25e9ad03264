"""Hardware stays behind the interfaces of `devices/`."""

import ast
import re
from pathlib import Path

import pytest
from simulation import Machine, Virtual, experiment

import infermeter
from infermeter.core.spec import registry
from infermeter.core.spec.settings import SamplingSettings
from infermeter.devices import meters

FAN_METER = """
from infermeter.core.spec.metrics import MetricKind
from infermeter.core.spec.setup import Setup
from infermeter.devices.meter import Meter


class FanMeter(Meter):
    metrics = {"fan_speed": MetricKind("Hz", "fan")}
    hertz = 0

    def after_block(self):
        self.hertz += 10

    def report(self, pid, our_processes):
        return Setup(readings={"fan_speed": self.hertz})
"""


@pytest.fixture
def fan_meter(tmp_path, monkeypatch):
    """One new file, and one more line in the list of meters."""
    (tmp_path / "fan.py").write_text(FAN_METER)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(meters, "_METERS", (*meters._METERS, "fan:FanMeter"))
    tables = (meters.meter_types, registry.metrics)
    for table in tables:
        table.cache_clear()
    yield
    for table in tables:
        table.cache_clear()


def test_a_new_meters_reading_reaches_the_result_as_a_metric(fan_meter):
    # Five processes take one block each.
    (result,) = experiment(Virtual(Machine(), 0), [1], SamplingSettings(iterations=5, warmup=1)).results
    metric = result.metrics["fan_speed"]
    assert (metric.value, metric.unit, metric.values) == (30, "Hz", [10, 20, 30, 40, 50])


def code_without_texts(source):
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            node.value = ""
    return ast.unparse(tree)


def test_cuda_and_nvml_are_used_only_in_their_own_folder():
    package = Path(infermeter.__file__).parent
    uses_cuda = re.compile(r"torch\.cuda\b|from torch import .*\bcuda\b|pynvml|libcuda\.so")
    users = set()
    for file in package.rglob("*.py"):
        source = file.read_text()
        if file.is_relative_to(package / "shipping"):  # its texts become saved scripts, which run without us
            source = code_without_texts(source)
        if uses_cuda.search(source):
            users.add(file.parent.relative_to(package).as_posix())
    assert users == {"devices/cuda"}
