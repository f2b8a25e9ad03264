"""The energy pass. Counters tick slowly, so it runs for seconds, apart from the timed calls."""

from __future__ import annotations

from collections import defaultdict

from infermeter.core.measuring.metering import gpus_of
from infermeter.core.measuring.side import Side
from infermeter.core.spec.trace import Trace
from infermeter.devices.meter import EnergyCounter, Unavailable
from infermeter.devices.meters import meter_types

_SECONDS = 2.5


def energy_counters(trace: Trace) -> list[EnergyCounter]:
    """Return the counters that work for this side. The trace gets the reason for each part that has none."""
    if "cpu_energy" in trace.reasons:  # the work is done elsewhere
        return []
    counters: list[EnergyCounter] = []
    for meter_type in meter_types():
        offered = meter_type(gpus_of(trace, trace.facts.get("device_uuid"))).energy_counters()
        counters += offered.counters
        trace.reasons.update(offered.reasons)
    return counters


def energy_pass(side: Side, counters: list[EnergyCounter]) -> None:
    """Read the counters around one long block of calls, and add the joules of a call to the side's trace."""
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
