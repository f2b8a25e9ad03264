"""Meters, on stand-ins for the hardware that a test machine lacks."""

import sys
from types import SimpleNamespace

import pytest

import infermeter
from infermeter.core.analysis.metrics import trace_metrics
from infermeter.core.measuring import energy
from infermeter.core.measuring.metering import Metering
from infermeter.core.running.machine import describe_machine
from infermeter.core.spec.record import Block
from infermeter.core.spec.settings import SamplingSettings
from infermeter.core.spec.trace import Trace
from infermeter.devices.cpu import host, rapl

COUNTING = """
import os, pathlib, time
def burn():
    def call():
        time.sleep(0.002)
        for zone, used in (("0", 300_000), ("0:0", 999), ("0:1", 50_000), ("1", 200_000)):
            file = pathlib.Path(f"powercap/intel-rapl:{zone}/energy_uj")
            file.write_text(str((int(file.read_text()) + used) % 40_000_000))
    return call
"""


def test_rapl_sums_sockets_survives_a_wrap_and_has_a_pass_of_its_own(folder, monkeypatch):
    for zone, name in (("0", "package-0"), ("0:0", "core"), ("0:1", "dram"), ("1", "package-1")):
        path = folder / "powercap" / f"intel-rapl:{zone}"
        path.mkdir(parents=True)
        for file, text in (("name", name), ("energy_uj", "38000000"), ("max_energy_range_uj", "40000000")):
            (path / file).write_text(text)
    (folder / "burn.py").write_text(COUNTING)
    monkeypatch.setattr(rapl, "POWERCAP", folder / "powercap")
    monkeypatch.setattr(energy, "_PASS_SECONDS", 0.1)
    report = infermeter.run("burn.py:burn", energy=True, iterations=1, warmup=0, vs="env=A=1")
    metrics = report.results[0].metrics
    assert [metrics[name].value for name in ("cpu_energy", "ram_energy", "energy")] == pytest.approx([0.5, 0.05, 0.55])
    assert (metrics["energy"].basis, metrics["latency"].count) == ("measured", 1)
    assert metrics["gpu_energy"].value is None
    assert "6,545,000" in report.render(details=True)  # calls a kWh
    assert [each.verdict for each in report.comparisons if each.metric == "energy"] == ["same"]


@pytest.fixture
def gpu(monkeypatch):
    """Two GPUs, of which the case's is NVML's second."""
    device = SimpleNamespace(uuid="GPU-b", processes=[(100, 700)], millijoules=0)
    devices = [SimpleNamespace(uuid="GPU-a", millijoules=0), device]
    library = SimpleNamespace(
        NVMLError=LookupError,
        nvmlInit=lambda: None,
        nvmlShutdown=lambda: None,
        nvmlSystemGetDriverVersion=lambda: "580.1",
        nvmlDeviceGetCount=lambda: 2,
        nvmlDeviceGetHandleByIndex=devices.__getitem__,
        nvmlDeviceGetHandleByUUID={each.uuid: each for each in devices}.__getitem__,
        nvmlDeviceGetName=lambda handle: "Card",
        nvmlDeviceGetUUID=lambda handle: handle.uuid,
        nvmlDeviceGetMemoryInfo=lambda handle: SimpleNamespace(used=1200, total=8000),
        nvmlDeviceGetComputeRunningProcesses=lambda handle: [
            SimpleNamespace(pid=pid, usedGpuMemory=size) for pid, size in handle.processes
        ],
        nvmlDeviceGetTotalEnergyConsumption=lambda handle: handle.millijoules,
    )
    pytest.importorskip("pynvml")
    assert all(hasattr(sys.modules["pynvml"], name) for name in vars(library))
    monkeypatch.setitem(sys.modules, "pynvml", library)
    return device


@pytest.mark.parametrize(
    ("processes", "own", "shared"),
    [
        ([(100, 700)], [700], False),
        ([(54321, 700)], [700], False),
        ([(100, 700), (200, 300)], [700], True),
        ([(54321, 700), (200, 300)], None, True),
        ([(100, None)], None, False),
    ],
)
def test_device_memory_is_never_a_false_zero_and_company_is_a_finding(gpu, processes, own, shared):
    gpu.processes, trace = processes, Trace()
    Metering(["GPU-b"]).add_to(trace, 100, our_processes=1)
    assert (trace.readings.get("process_device_memory"), trace.readings["whole_device_memory"]) == (own, [1200])
    assert ("process_device_memory" in trace.reasons) == (own is None)
    assert ("gpu_shared" in trace.findings) == shared


def test_the_energy_of_every_gpu_in_use_is_counted(gpu):
    trace = Trace(facts={"device_uuid": "GPU-a", "device_uuids": ["GPU-a", "GPU-b"]})
    assert [each.uuid for each in energy.energy_counters(trace) if each.part == "gpu"] == ["GPU-a", "GPU-b"]


def test_gpu_energy_and_memory_become_metrics(gpu):
    def keep_calling(seconds):
        gpu.millijoules += 500_000
        return 1000

    trace = Trace([Block("timed", 1, 0, [0.01])], {"device": "cuda:0"}, {"device_uuid": "GPU-b"})
    trace.readings.update(weight_memory=[400], peak_device_memory=[500], peak_memory=[9000])
    counters = [each for each in energy.energy_counters(trace) if each.part == "gpu"]
    energy.energy_pass(
        SimpleNamespace(trace=trace, keep_calling=keep_calling, calibrate_sampler=lambda: None), counters
    )
    metrics = trace_metrics(trace, 4, SamplingSettings(energy=True), 0.95)
    assert (metrics["energy"].value, metrics["energy"].source, metrics["efficiency"].value) == (0.5, "gpu", 8)
    assert metrics["rest_memory"].value == 100
    assert describe_machine()["gpus"][1] == {"name": "Card", "uuid": "GPU-b", "memory": 8000}


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/job/step",
            {
                "job/cpu.max": "150000 100000",
                "job/step/cpu.max": "max 100000",
                "job/memory.max": "1000",
                "job/step/memory.max": "max",
                "job/memory.current": "900",
                "job/memory.stat": "inactive_file 200\nactive_file 100",
            },
        ),
        (
            "4:memory:/job\n3:cpu,cpuacct:/job",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "-1",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "cpu,cpuacct/job/cpu.cfs_quota_us": "150000",
                "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "9223372036854771712",
                "memory/job/memory.limit_in_bytes": "1000",
                "memory/job/memory.usage_in_bytes": "900",
                "memory/job/memory.stat": "total_inactive_file 200\ntotal_active_file 100",
            },
        ),
    ],
    ids=["version 2", "version 1"],
)
def test_container_limits(tmp_path, monkeypatch, membership, files):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(host, "CGROUPS", tmp_path)
    monkeypatch.setattr(host, "MEMBERSHIP", tmp_path / "membership")
    assert (host.cpu_limit(), host.memory_limit(), host.free_memory()) == (1.5, 1000, 400)
