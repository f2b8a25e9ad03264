"""What the driver can tell about a worker's GPU."""

from __future__ import annotations

from infermeter.meters import Unavailable, nvml
from infermeter.spec.trace import Trace


def observe_gpu(trace: Trace, uuid: str, pid: int, ours: int) -> None:
    """`ours` is how many of our processes are on this GPU, this one included."""
    try:
        usage = nvml.usage(uuid)
    except Unavailable as reason:
        trace.reasons.update(dict.fromkeys(("process_device_memory", "whole_device_memory"), str(reason)))
        return
    trace.read("whole_device_memory", usage.used)
    own = [size for process, size in usage.processes if process == pid]
    if not own and len(usage.processes) == 1:  # in a container it goes by another id
        own = [usage.processes[0][1]]
    if own and own[0]:
        trace.read("process_device_memory", own[0])
    else:
        trace.reasons["process_device_memory"] = "the driver does not name this process, as in a container"
    if len(usage.processes) > ours:
        trace.findings["gpu_shared"] = (
            f"{len(usage.processes) - ours} other process(es) were on this GPU, and may have slowed it. "
            "Wait for them (see nvidia-smi), or pick a free GPU with --device cuda:INDEX."
        )
