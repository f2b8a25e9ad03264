"""The energy pass. Counters tick slowly, so it runs for seconds, apart from the timed calls."""

from __future__ import annotations

from collections import defaultdict

from infermeter.core.analysis.pairing import pair_up
from infermeter.core.measuring.metering import gpus_of
from infermeter.core.measuring.side import Side
from infermeter.core.spec.gates import threshold_of
from infermeter.core.spec.settings import Rules
from infermeter.core.spec.trace import Trace
from infermeter.core.stats.sequential import gate_state
from infermeter.devices.meter import EnergyCounter, Unavailable
from infermeter.devices.meters import meter_types

_PASS_SECONDS = 2.5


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
    side.calibrate_sampler()
    try:
        before = [counter.read() for counter in counters]
        calls = side.keep_calling(_PASS_SECONDS)
        for counter, start in zip(counters, before):
            used = counter.read() - start
            if used < 0:
                used += counter.wrap
            joules[counter.part] += used
    except (Unavailable, OSError, ValueError) as error:
        for counter in counters:
            side.trace.reasons[f"{counter.part}_energy"] = f"the counter stopped answering: {error}"
        return
    for part, used in joules.items():
        if used > 0:
            side.trace.read(f"{part}_energy", used / calls)
        else:
            side.trace.reasons[f"{part}_energy"] = "the counter did not move, as in many virtual machines"


def is_energy_gate_undecided(traces: list[Trace], rules: Rules, alpha: float) -> bool:
    """Return whether a gate on energy is still undecided for any candidate. The first trace is the baseline's."""
    threshold = threshold_of("energy", rules)
    if threshold is None:
        return False
    for candidate in traces[1:]:
        pair = pair_up(traces[0], candidate, candidate.alpha or alpha, rules).get("energy")
        if pair and gate_state(pair.ratio, threshold) == "undecided":
            return True
    return False
