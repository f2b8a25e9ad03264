"""An asynchronous GPU on a virtual clock, behind the functions of `torch.cuda` and `pynvml`.

Launching a kernel costs the host `LAUNCH_SECONDS`. The kernel then runs once its stream is free, while the host goes
on. Streams do not wait for each other. Events and waiting for an idle GPU cost nothing.
"""

import math
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pynvml
import torch
from virtual_clock import VirtualClock

LAUNCH_SECONDS = 10e-6
FLUSH_SECONDS = 500e-6
TOP_MHZ = 2000
THROTTLED_MHZ = 1000
#: It draws this while a kernel runs, and nothing otherwise.
WATTS = 100
L2_CACHE_BYTES = 1 << 20
UUID = "GPU-simulated"


class Stream:
    def __init__(self, gpu):
        self._gpu = gpu
        self.busy_until_ns = 0

    def synchronize(self):
        self._gpu.wait_until(self.busy_until_ns)

    def wait_stream(self, other):
        self.busy_until_ns = max(self.busy_until_ns, other.busy_until_ns)


class Event:
    def __init__(self, gpu, enable_timing):
        self._gpu = gpu
        self._enable_timing = enable_timing
        self._reached_ns = None

    def record(self):
        self._reached_ns = max(self._gpu.clock.now_ns, self._gpu.current_stream.busy_until_ns)

    def query(self):
        return self._reached_ns <= self._gpu.clock.now_ns

    def synchronize(self):
        self._gpu.wait_until(self._reached_ns)

    def elapsed_time(self, end):
        if not (self._enable_timing and self.query() and end.query()):
            raise RuntimeError("Both events must be completed, with timing enabled")
        return (end._reached_ns - self._reached_ns) / 1e6


class Graph:
    def __init__(self, gpu):
        self._gpu = gpu
        self.kernels = []

    def replay(self):
        """Queue all the kernels, for the cost of one launch."""
        self._gpu.clock.advance(LAUNCH_SECONDS)
        for kernel in self.kernels:
            self._gpu.enqueue(*kernel)


class SimulatedGpu:
    """Creating one puts it in the place of CUDA, NVML and the host's clock, until the test ends."""

    def __init__(self, monkeypatch):
        self.clock = VirtualClock(monkeypatch)
        self.streams = []
        self.default_stream = self.current_stream = self.new_stream()
        self._capturing = None
        #: How many of a test's kernels have been queued, and the stream that each was launched or captured on.
        self.kernels_run = 0
        self.launch_streams = []
        self.busy_seconds = 0.0
        #: After this many seconds of work the clock falls, and NVML gives this reason.
        self.throttles_after_seconds = math.inf
        self.throttle_reason = pynvml.nvmlClocksEventReasonSwThermalSlowdown
        self.has_readable_clock = True
        self.open_nvml_sessions = 0
        self.allocated_bytes = self.peak_bytes = 0
        self._is_cache_cold = False
        for name, function in self._cuda_functions().items():
            monkeypatch.setattr(torch.cuda, name, function)  # this fails on a name that torch lacks
        host_empty = torch.empty
        monkeypatch.setattr(torch, "empty", lambda *args, **kwargs: self._empty(host_empty, *args, **kwargs))
        self.nvml = self._nvml_library()
        assert all(hasattr(pynvml, name) for name in vars(self.nvml))
        monkeypatch.setitem(sys.modules, "pynvml", self.nvml)

    @property
    def megahertz(self):
        return THROTTLED_MHZ if self.busy_seconds >= self.throttles_after_seconds else TOP_MHZ

    def launch(self, seconds, cold_seconds=None):
        """Launch a kernel that takes `seconds` at the top clock, or `cold_seconds` just after a flush of the cache."""
        self.clock.advance(LAUNCH_SECONDS)
        self.launch_streams.append(self.current_stream)
        if self._capturing:
            self._capturing.kernels.append((seconds, cold_seconds))
        else:
            self.enqueue(seconds, cold_seconds)

    def enqueue(self, seconds, cold_seconds):
        if self._is_cache_cold and cold_seconds:
            seconds = cold_seconds
        self._is_cache_cold = False
        self.kernels_run += 1
        self._occupy_stream(seconds)

    def new_stream(self):
        self.streams.append(Stream(self))
        return self.streams[-1]

    @contextmanager
    def on_stream(self, stream):
        previous = self.current_stream
        self.current_stream = stream
        try:
            yield
        finally:
            self.current_stream = previous

    def wait_until(self, moment_ns):
        if self._capturing:
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing\nSearch for more")
        self.clock.wait_until(moment_ns)

    def synchronize(self, device=None):
        self.wait_until(max(stream.busy_until_ns for stream in self.streams))

    def allocate(self, size):
        """Allocate this many bytes, or free them if the size is negative."""
        self.allocated_bytes += size
        self.peak_bytes = max(self.peak_bytes, self.allocated_bytes)

    def _occupy_stream(self, seconds_at_top_clock):
        seconds = seconds_at_top_clock * TOP_MHZ / self.megahertz
        stream = self.current_stream
        stream.busy_until_ns = max(stream.busy_until_ns, self.clock.now_ns) + round(seconds * 1e9)
        self.busy_seconds += seconds

    def _sleep(self, cycles):
        self.clock.advance(LAUNCH_SECONDS)
        self._occupy_stream(cycles / (TOP_MHZ * 1e6))

    @contextmanager
    def _capture(self, graph, stream=None):
        if stream is self.default_stream:
            raise RuntimeError("CUDA graphs must be captured on a non-default stream")
        self.synchronize()
        self._capturing = graph
        try:
            with self.on_stream(stream or self.new_stream()):
                yield
        finally:
            self._capturing = None

    def _empty(self, host_empty, *args, **kwargs):
        """On the GPU, this makes only a buffer of bytes. Zeroing one that is as large as the cache flushes that."""
        if not str(kwargs.get("device")).startswith("cuda"):
            return host_empty(*args, **kwargs)
        (size,) = args
        self.allocate(size)

        def zero_():
            self.clock.advance(LAUNCH_SECONDS)
            self._occupy_stream(FLUSH_SECONDS)
            self._is_cache_cold = size >= L2_CACHE_BYTES

        return SimpleNamespace(zero_=zero_)

    def _reset_peak(self, device=None):
        self.peak_bytes = self.allocated_bytes

    def _cuda_functions(self):
        properties = SimpleNamespace(uuid=UUID.removeprefix("GPU-"), L2_cache_size=L2_CACHE_BYTES)
        return {
            "is_initialized": lambda: True,
            "device_count": lambda: 1,
            "current_device": lambda: 0,
            "set_device": lambda device: None,
            "get_device_properties": lambda device: properties,
            "Stream": self.new_stream,
            "stream": self.on_stream,
            "current_stream": lambda: self.current_stream,
            "Event": lambda enable_timing=False: Event(self, enable_timing),
            "synchronize": self.synchronize,
            "_sleep": self._sleep,
            "CUDAGraph": lambda: Graph(self),
            "graph": self._capture,
            "memory_allocated": lambda device: self.allocated_bytes,
            "max_memory_allocated": lambda device: self.peak_bytes,
            "max_memory_reserved": lambda device: 2 * self.peak_bytes,
            "reset_peak_memory_stats": self._reset_peak,
            "empty_cache": lambda: None,
        }

    def _nvml_library(self):
        def count_sessions(change):
            self.open_nvml_sessions += change

        def handle_of(uuid):
            if self.open_nvml_sessions <= 0:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_UNINITIALIZED)
            return {UUID: self}[uuid]

        def clock_reasons(handle):
            if not self.has_readable_clock:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
            return self.throttle_reason if self.megahertz < TOP_MHZ else pynvml.nvmlClocksEventReasonNone

        return SimpleNamespace(
            NVMLError=pynvml.NVMLError,
            NVML_CLOCK_SM=pynvml.NVML_CLOCK_SM,
            nvmlInit=lambda: count_sessions(1),
            nvmlShutdown=lambda: count_sessions(-1),
            nvmlDeviceGetHandleByUUID=handle_of,
            nvmlDeviceGetClockInfo=lambda handle, clock: self.megahertz,
            nvmlDeviceGetMaxClockInfo=lambda handle, clock: TOP_MHZ,
            nvmlDeviceGetCurrentClocksEventReasons=clock_reasons,
            nvmlDeviceGetCurrentClocksThrottleReasons=clock_reasons,
            nvmlDeviceGetTotalEnergyConsumption=lambda handle: round(self.busy_seconds * WATTS * 1e3),
            nvmlDeviceGetMemoryInfo=lambda handle: SimpleNamespace(used=self.allocated_bytes, total=1 << 30),
            nvmlDeviceGetComputeRunningProcesses=lambda handle: [SimpleNamespace(pid=1, usedGpuMemory=1 << 20)],
        )
