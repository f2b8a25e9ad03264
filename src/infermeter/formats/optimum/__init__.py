"""optimum-benchmark's files, of every version."""

FORMAT = "optimum-benchmark"
JOULES_IN_KWH = 3.6e6
#: Its keys of memory, with our names.
MEMORY = {
    "max_ram": "peak_memory",
    "max_allocated": "peak_device_memory",
    "max_reserved": "reserved_device_memory",
    "max_process_vram": "process_device_memory",
    "max_global_vram": "whole_device_memory",
}
ENERGY = {"total": "energy", "cpu": "cpu_energy", "ram": "ram_energy", "gpu": "gpu_energy"}
