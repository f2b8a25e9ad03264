"""Reading and writing optimum-benchmark's files, of every version."""

FORMAT = "optimum-benchmark"
JOULES_IN_KWH = 3.6e6
#: A report has a target for each thing that was measured, such as `forward`. Each target has these sections.
TARGET_SECTIONS = ("memory", "latency", "throughput", "energy", "efficiency")
#: These give our metric's name for each key of a target's `memory` and `energy`.
MEMORY_METRICS = {
    "max_ram": "peak_memory",
    "max_allocated": "peak_device_memory",
    "max_reserved": "reserved_device_memory",
    "max_process_vram": "process_device_memory",
    "max_global_vram": "whole_device_memory",
}
ENERGY_METRICS = {"total": "energy", "cpu": "cpu_energy", "ram": "ram_energy", "gpu": "gpu_energy"}
