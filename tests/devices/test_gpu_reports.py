"""What a user is told about a GPU: where its time goes, and how much of its memory a model takes."""

import socket
from dataclasses import replace
from types import SimpleNamespace

import pytest
import records
from torch.autograd import DeviceType

import infermeter
from infermeter.core.analysis.causes import with_explanations
from infermeter.core.exchange import protocol
from infermeter.core.spec.gpu_use import COPY_TO_GPU
from infermeter.core.spec.messages import Profiled
from infermeter.core.spec.record import Metric
from infermeter.devices.cuda.timeline import gpu_use

US = 1e-6
LAYERS = 4


def event(name, start, end, parent=None, on=DeviceType.CPU, kernels=(), is_label=False):
    """An event of torch's profiler, with its times in microseconds."""
    return SimpleNamespace(
        name=name,
        time_range=SimpleNamespace(start=start, end=end),
        cpu_parent=parent,
        device_type=on,
        kernels=[SimpleNamespace(name=kernel) for kernel in kernels],
        is_user_annotation=is_label,
    )


def side(kernel_us, gap_us, wait=None, copy_us=0):
    """The seconds and the profile of a call whose layers each have one product, a copy or none, and then a gap."""
    events = []
    layer_us = kernel_us + copy_us + gap_us
    for start in range(0, LAYERS * layer_us, layer_us):
        end = start + kernel_us + copy_us
        events.append(event("gemm", start, start + kernel_us, on=DeviceType.CUDA))
        if copy_us:
            events.append(event("Memcpy HtoD (Pageable -> Device)", end - copy_us, end, on=DeviceType.CUDA))
        if wait == "item":
            operator = event("aten::_local_scalar_dense", start, end, event("aten::item", start, end))
        else:
            operator = event("aten::copy_", start, end, event("aten::to", start, end), kernels=["Memcpy HtoD"])
        if wait:
            events.append(event("cudaStreamSynchronize", start, end + 5, operator))
    events.append(event("a label over all kernels", 0, LAYERS * layer_us, on=DeviceType.CUDA, is_label=True))
    seconds = LAYERS * layer_us * US
    operators = {"addmm": LAYERS * kernel_us * US, COPY_TO_GPU: LAYERS * copy_us * US}
    use = gpu_use(events, 1, ["m.py:7"] * LAYERS if wait else [])
    return seconds, Profiled(seconds, operators, is_eager=True, gpu=use)


def as_sent_by_a_worker(message):
    sender, receiver = socket.socketpair()
    with sender, receiver:
        protocol.send(sender, message)
        return protocol.receive(receiver)[0]


def explained(*sides):
    results = []
    for index, (seconds, _) in enumerate(sides):
        result = records.result(seconds, device="cuda:0", dtype="float32")
        results.append(replace(result, side=index, metrics={**result.metrics, "mean_latency": Metric(seconds, "s")}))
    profiles = {index: as_sent_by_a_worker(profile) for index, (_, profile) in enumerate(sides)}
    return [result.explanation for result in with_explanations(records.report(*results), profiles, []).results]


def test_a_gpu_that_mostly_waits_for_launches_is_said_to():
    (explanation,) = explained(side(kernel_us=10, gap_us=90))
    assert explanation.gpu.startswith("The GPU computes for 40 us, or 10% of a call, in 4 kernels. It mostly waits")
    assert [(cause.code, cause.share) for cause in explanation.causes] == [("launches", 0.9), ("products", 0.1)]


@pytest.mark.parametrize("wait", [None, "item"])
def test_long_work_on_the_host_is_blamed_neither_on_launches_nor_on_a_wait(wait):
    _, explanation = explained(side(100, 900, wait), side(100, 19_900, wait))
    assert [(cause.code, cause.share) for cause in explanation.causes] == [("outside", 0.95)]


def test_a_wait_for_a_value_is_named_even_where_it_costs_little():
    _, explanation = explained(side(970, 0), side(970, 30, "item"))
    (cause,) = explanation.causes
    assert (cause.code, cause.share) == ("synchronisation", 0.03)
    assert "4 times a call (item at m.py:7)" in cause.message


def test_a_wait_that_the_baseline_has_too_is_not_blamed():
    _, explanation = explained(side(970, 30, "item"), side(970, 60, "item"))
    assert not explanation.causes


def test_a_copy_from_the_host_is_named_with_the_gap_that_follows_it():
    _, explanation = explained(side(200, 0), side(200, 100, "to", copy_us=700))
    (cause,) = explanation.causes
    assert (cause.code, cause.share) == ("transfers", 0.8)
    assert "4 times a call (to at m.py:7)" in cause.message
    assert "800 us, or 20% of a call" in explanation.gpu


def test_kernels_that_overlap_on_two_streams_count_once():
    events = [event("gemm", start, start + 100, on=DeviceType.CUDA) for start in (0, 50)]
    assert gpu_use(events, 1, []).busy_seconds == pytest.approx(150 * US)


def with_memory(gpu_bytes):
    result = records.result(device="cuda:0")
    peaks = {"peak_memory": 10**9, "peak_device_memory": gpu_bytes}
    metrics = {name: Metric(size, "B", values=[size] * 5) for name, size in peaks.items()}
    return replace(result, metrics={**result.metrics, **metrics})


@pytest.mark.parametrize("workload", ["call", "generate", "queue"])
def test_the_first_screen_shows_the_memory_of_the_gpu(workload):
    result = replace(with_memory(16_100_000_000), asked={"workload": workload})
    assert "16.1 GB" in records.report(result).render()


@pytest.mark.parametrize(
    ("gates", "state"),
    [({"peak_memory": 0.1}, "tripped"), ({"peak_memory": 0.1, "peak_device_memory": 0.9}, "passed")],
)
def test_a_gate_on_memory_covers_the_gpu_unless_that_has_its_own(gates, state):
    before, after = (records.report(with_memory(size)) for size in (2 * 10**9, 3 * 10**9))
    comparisons = infermeter.compare(before, after, fail_if_worse=gates).comparisons
    states = {comparison.metric: comparison.gate.state for comparison in comparisons if comparison.gate}
    assert states == {"peak_memory": "passed", "peak_device_memory": state}
