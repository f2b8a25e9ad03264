"""The logic of timing and metering on a GPU, against a simulated one. A launch costs 10 µs there."""

import re
from pathlib import Path

import pynvml
import pytest
import torch
from simulated_gpu import UUID, SimulatedGpu

import infermeter
from infermeter.core.analysis.group import analyse_group
from infermeter.core.analysis.measured import Context
from infermeter.core.measuring.energy import energy_counters, energy_pass
from infermeter.core.measuring.loop import Loop
from infermeter.core.measuring.side import Side
from infermeter.core.measuring.workers import Opened
from infermeter.core.spec import messages as m
from infermeter.core.spec.case import Case
from infermeter.core.spec.record import Run
from infermeter.core.spec.settings import Rules, SamplingSettings
from infermeter.core.spec.setup import Setup
from infermeter.core.worker.executor import CallExecutor
from infermeter.devices.cpu.clock import time_calls
from infermeter.devices.torch_devices import device_at
from infermeter.errors import Unsupported
from infermeter.runtimes.runner import Runner
from infermeter.sources.program import Program
from infermeter.workloads.interface import Prepared
from infermeter.workloads.op.worker.inputs import FreshCalls
from infermeter.workloads.op.worker.sampler import OperatorSampler

US = 1e-6
MS = 1e-3


@pytest.fixture
def gpu(monkeypatch):
    return SimulatedGpu(monkeypatch)


def device():
    return device_at(torch.device("cuda", 0))


def on_side_stream(gpu, seconds, is_joined=False):
    """A call that launches one kernel on a stream of its own."""
    stream = gpu.new_stream()

    def call():
        if is_joined:
            stream.wait_stream(gpu.current_stream)
        with gpu.on_stream(stream):
            gpu.launch(seconds)
        if is_joined:
            gpu.current_stream.wait_stream(stream)

    return call


def prepared_model(call):
    return Prepared(Runner(device().waiting(call), device=device()), Setup())


def prepared_operator(call, **options):
    program = Program(call)
    runner = Runner(program.bound(), device=device())
    sampler = OperatorSampler(Case("op", "op", **options), runner, FreshCalls(program), device())
    return Prepared(sampler.runner(), Setup(), sampler=sampler)


def time_operator(call, **options):
    """The calls to a sample, and the microseconds of a call by the host's clock and by the GPU's."""
    executor = CallExecutor(prepared_operator(call, **options), 0, True, None)
    executor.first_call(m.FirstCall())
    samples = executor.take_block(m.TakeBlock(m.Wanted(3, None, 1, 0, True))).samples
    (wall,) = {round(seconds / US, 3) for seconds in samples.values}
    (on_device,) = {round(seconds / US, 3) for (seconds,) in samples.parts["device_time"]}
    return samples.calls, wall, on_device


def test_a_call_waits_for_work_on_a_side_stream(gpu):
    call = on_side_stream(gpu, 3 * MS)
    assert time_calls(device().waiting(call), 2, None, 1) == pytest.approx([3010 * US] * 2)
    assert time_calls(call, 1, None, 1) == pytest.approx([10 * US])


def test_an_operators_device_time_leaves_out_the_launch_delay(gpu):
    # One call takes 12 µs, so 167 fill a batch of 2 ms. Only the last kernel runs after the launches.
    assert time_operator(lambda: gpu.launch(2 * US)) == (167, round(10 + 2 / 167, 3), 2)


def test_an_operator_inside_a_model_is_timed_without_its_launch(gpu):
    result, seconds = device().time_operator(lambda: gpu.launch(3 * US) or "output")
    assert (result, seconds) == ("output", pytest.approx(3 * US))


def test_an_operator_that_outlasts_its_launch_pays_for_one_launch_in_a_batch(gpu):
    assert time_operator(lambda: gpu.launch(490 * US)) == (4, 490 + 10 / 4, 490)


def test_an_operators_device_time_includes_work_on_another_stream(gpu):
    # No sleep can hold another stream back, so the first launch counts.
    assert time_operator(on_side_stream(gpu, 490 * US)) == (4, 492.5, 492.5)


def test_work_on_another_stream_that_is_joined_is_timed_without_its_launch(gpu):
    assert time_operator(on_side_stream(gpu, 490 * US, is_joined=True)) == (4, 492.5, 490)


def test_a_graph_takes_out_the_cost_of_launches(gpu):
    assert time_operator(lambda: gpu.launch(2 * US), graph=True) == (167, round(2 + 10 / 167, 3), 2)


def test_a_graph_is_captured_on_the_stream_of_the_first_call(gpu):
    time_operator(lambda: gpu.launch(2 * US), graph=True)  # a backward pass makes its forward pass in the first call
    (stream,) = set(gpu.launch_streams)
    assert stream is not gpu.default_stream


def test_an_operator_that_waits_for_the_gpu_is_refused_a_graph(gpu):
    with pytest.raises(Unsupported, match=r"stream is capturing\. Leave --graph out"):
        time_operator(gpu.synchronize, graph=True)


@pytest.mark.parametrize("graph", [False, True])
def test_the_flush_of_a_cold_cache_is_outside_the_timed_span(gpu, graph):
    def call():
        gpu.launch(20 * US, cold_seconds=70 * US)

    assert time_operator(call, cache="cold", graph=graph) == (1, 80, 70)


def test_the_layers_clock_gives_each_layer_its_kernels_and_waits_only_at_the_end(gpu):
    clock = device().clock()
    for _ in range(2):  # the second pass reuses the events
        began = gpu.clock.seconds()
        marks = [clock.mark()]
        for seconds in (300 * US, 100 * US, 700 * US):
            gpu.launch(seconds)
            marks.append(clock.mark())
        assert gpu.clock.seconds() - began == pytest.approx(30 * US)
        # Only the first layer finds the GPU idle, and so waits for its launch.
        assert clock.spans(marks) == pytest.approx([310 * US, 100 * US, 700 * US])


def test_the_peak_of_device_memory_is_that_since_the_reset(gpu):
    for size in (9000, -8000):
        gpu.allocate(size)
    device().reset_peak_memory()
    for size in (500, -500):
        gpu.allocate(size)
    assert (device().memory_in_use(), device().peak_memory()) == (1000, {"allocated": 1500, "reserved": 3000})


class InProcessWorkers:
    """Gives a side the worker's real executor, in this process, where the simulated GPU is."""

    isolated = True
    pid = 1

    def __init__(self, gpu, prepare):
        self.clock = gpu.clock.seconds
        self._prepare = prepare

    def open(self, case, fingerprint):
        self._executor = CallExecutor(self._prepare(), 0, True, None)
        return Opened(self, m.Ready(Setup(), UUID))

    def ask(self, request, expect=0.0):
        executor = self._executor
        handlers = {m.FirstCall: executor.first_call, m.TakeBlock: executor.take_block, m.Finish: executor.finish}
        if isinstance(request, m.Review):
            return m.Reviewed(Setup(), 0.0)
        return handlers[type(request)](request)

    def close(self):
        pass


def side_of(gpu, prepare, warmup=0):
    return Side(0, Case("simulated"), InProcessWorkers(gpu, prepare), SamplingSettings(warmup=warmup), Rules(), False)


@pytest.mark.parametrize("warmup", [0, 2])
@pytest.mark.parametrize("kind", ["model", "operator", "graph"])
def test_the_energy_pass_counts_exactly_the_calls_that_are_made(gpu, kind, warmup):
    def call():
        gpu.launch(700 * US)

    def prepare():
        return prepared_model(call) if kind == "model" else prepared_operator(call, graph=kind == "graph")

    side = side_of(gpu, prepare, warmup)
    side.open(0)
    energy_pass(side, [counter for counter in energy_counters(side.trace) if counter.part == "gpu"])
    assert side.trace.readings["gpu_energy"] == pytest.approx([0.07], rel=1e-5)  # 700 µs at 100 W


@pytest.mark.parametrize("workload", ["op", "check"])
def test_the_time_on_the_device_reaches_the_result(gpu, workload):
    case = Case("add", workload, direction="forward")
    settings = SamplingSettings(iterations=5, warmup=1)
    workers = InProcessWorkers(gpu, lambda: prepared_operator(lambda: gpu.launch(4 * US)))
    workers.busy = workers.idle_on_gpus = lambda: 0
    outcome = Loop([case], workers, settings, Rules(), 0.05).run()
    context = Context(Run("run", {}), "group", [""], (), settings, Rules(), [])
    (result,) = analyse_group([case], [{}], outcome, context).results
    assert result.metrics["device_time"].value == pytest.approx(4 * US)
    assert result.metrics["latency"].value == pytest.approx(10 * US, rel=0.01)


def take_round(side, round, blocks):
    """A fresh worker makes its first call, and blocks of one call."""
    side.open(round)
    for cycle in range(blocks):
        side.sample(cycle, 1, None, None)
    side.finish(1)


def model_side(gpu):
    return side_of(gpu, lambda: prepared_model(lambda: gpu.launch(0.5)))


@pytest.mark.parametrize(
    ("reason", "cause"),
    [
        ("SwPowerCap", "its power limit"),
        ("HwSlowdown", "a hardware slowdown"),
        ("SwThermalSlowdown", "its temperature"),
        ("HwThermalSlowdown", "its temperature"),
        ("HwPowerBrakeSlowdown", "its power supply"),
    ],
)
def test_a_gpu_that_throttles_under_load_is_a_finding(gpu, reason, cause):
    gpu.throttle_reason = getattr(pynvml, f"nvmlClocksThrottleReason{reason}")
    gpu.throttles_after_seconds = 2.0  # the first call and three blocks
    side = model_side(gpu)
    take_round(side, 0, blocks=5)
    assert f"throttled by {cause} in 3 of 5 blocks, down to 1000 MHz from 2000." in side.trace.findings["gpu_throttled"]
    timed = [block.values[0] for block in side.trace.blocks if block.phase == "timed"]
    assert timed == pytest.approx([0.5, 0.5, 0.5, 1.0, 1.0], abs=20 * US)
    assert gpu.open_nvml_sessions == 0


def test_a_gpu_at_full_speed_is_no_finding(gpu):
    side = model_side(gpu)
    take_round(side, 0, blocks=5)
    assert (side.trace.findings, side.trace.facts["gpu_clock_mhz"]) == ({}, [2000, 2000])


@pytest.mark.parametrize("reason", ["GpuIdle", "ApplicationsClocksSetting"])
def test_a_clock_that_is_low_by_choice_is_no_finding(gpu, reason):
    gpu.throttle_reason = getattr(pynvml, f"nvmlClocksThrottleReason{reason}")
    gpu.throttles_after_seconds = 0.0
    side = model_side(gpu)
    take_round(side, 0, blocks=5)
    assert (side.trace.findings, side.trace.facts["gpu_clock_mhz"]) == ({}, [1000, 1000])


def test_a_clock_that_cannot_be_read_is_no_finding(gpu):
    gpu.has_readable_clock = False
    gpu.throttles_after_seconds = 0.0
    side = model_side(gpu)
    take_round(side, 0, blocks=5)
    assert (side.trace.findings, "gpu_clock_mhz" in side.trace.facts, gpu.open_nvml_sessions) == ({}, False, 0)


def test_an_older_driver_gives_its_reasons_under_their_older_name(gpu):
    del gpu.nvml.nvmlDeviceGetCurrentClocksEventReasons
    gpu.throttles_after_seconds = 0.0
    side = model_side(gpu)
    take_round(side, 0, blocks=1)
    assert "gpu_throttled" in side.trace.findings


@pytest.mark.parametrize(("cool_workers", "finding"), [(3, "in 1 of 4 blocks"), (11, None)])
def test_the_clock_and_the_throttling_are_those_of_all_a_sides_workers(gpu, cool_workers, finding):
    side = model_side(gpu)
    gpu.throttles_after_seconds = 0.0
    take_round(side, 0, blocks=1)
    gpu.throttles_after_seconds = 1e9
    for round in range(1, cool_workers + 1):
        take_round(side, round, blocks=1)
    assert side.trace.facts["gpu_clock_mhz"] == [1000, 2000]
    if finding:
        assert finding in side.trace.findings["gpu_throttled"]
    else:
        assert side.trace.findings == {}


def test_every_name_of_nvmls_that_is_used_exists():
    sources = (Path(infermeter.__file__).parent / "devices" / "cuda").glob("*.py")
    names = {name for file in sources for name in re.findall(r"nvml\.((?:nvml|NVML)\w+)", file.read_text())}
    assert len(names) > 10
    assert [name for name in names if not hasattr(pynvml, name)] == []
