"""The energy pass. Counters tick slowly, so it runs for seconds, apart from the timed calls."""

from __future__ import annotations

from collections import defaultdict

from infermeter.engine.measuring.side import Side
from infermeter.meters import Unavailable, nvml, rapl
from infermeter.spec.trace import Trace

_SECONDS = 2.5


def energy_counters(trace: Trace) -> list[rapl.Counter | nvml.Counter]:
    """The counters that work for this side. The trace gets the reason for each part that has none."""
    found: list[rapl.Counter | nvml.Counter] = []
    if "cpu_energy" in trace.reasons:  # the work is done elsewhere
        return found
    try:
        found += rapl.counters()
        if not any(counter.part == "ram" for counter in found):
            trace.reasons["ram_energy"] = "this processor's RAPL has no memory domain"
    except Unavailable as reason:
        trace.reasons.update(dict.fromkeys(("cpu_energy", "ram_energy"), str(reason)))
    try:
        if "device_uuid" not in trace.facts:
            raise Unavailable("this case used no NVIDIA GPU that could be identified")
        cards = list(map(nvml.Counter, trace.facts.get("device_uuids") or [trace.facts["device_uuid"]]))
        for counter in cards:
            counter.read()
        found += cards
    except Unavailable as reason:
        trace.reasons["gpu_energy"] = str(reason)
    return found


def energy_pass(side: Side, counters: list[rapl.Counter | nvml.Counter]) -> None:
    joules: dict[str, float] = defaultdict(float)
    try:
        before = [counter.read() for counter in counters]
        calls = side.keep_calling(_SECONDS)
        for counter, start in zip(counters, before):
            used = counter.read() - start
            joules[counter.part] += used + counter.wrap if used < 0 else used
    except (Unavailable, OSError, ValueError) as error:
        side.trace.reasons.update({f"{c.part}_energy": f"the counter stopped answering: {error}" for c in counters})
        return
    for part, used in joules.items():
        if used > 0:
            side.trace.read(f"{part}_energy", used / calls)
        else:
            side.trace.reasons[f"{part}_energy"] = "the counter did not move, as in many virtual machines"
