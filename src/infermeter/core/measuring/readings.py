"""Adds what a worker reports about itself to its side's trace: phases, readings, facts and peaks of memory."""

from __future__ import annotations

from infermeter.core.spec import applicability, registry
from infermeter.core.spec.messages import Finished
from infermeter.core.spec.settings import Rules
from infermeter.core.spec.setup import Setup
from infermeter.core.spec.trace import Trace

_METRIC_BY_DEVICE_PEAK = {"allocated": "peak_device_memory", "reserved": "reserved_device_memory"}


def add_setup(trace: Trace, setup: Setup, rules: Rules, earlier_workers: int) -> None:
    """Add a worker's report on one step to the trace. Facts are taken only from a side's first worker."""
    trace.findings.update(setup.findings)
    _add_phases(trace, setup, rules)
    for name, value in setup.readings.items():
        if registry.metric(name).compared:  # one from each process, which is what a verdict needs
            trace.readings[name] = [*trace.readings.get(name, [])[:earlier_workers], value]
        elif not earlier_workers:
            trace.readings[name] = [value]
    if not earlier_workers:
        _add_facts(trace, setup)


def _add_phases(trace: Trace, setup: Setup, rules: Rules) -> None:
    """Add the seconds of each phase, such as loading. Those that only a first process really pays are added once."""
    for phase, seconds in setup.phases.items():
        is_gated = rules.gates(phase)
        if phase == "import" and not is_gated:  # a fork has most of its imports already
            continue
        # A load that forks inherit is reported again by each of them.
        is_new_for_gate = is_gated and seconds not in trace.readings.get(phase, ())
        if not registry.metric(phase).once or phase not in trace.readings or is_new_for_gate:
            trace.read(phase, seconds)
            if phase in setup.cached:
                trace.cached[phase] = setup.cached[phase]


def _add_facts(trace: Trace, setup: Setup) -> None:
    """Add the options as really used, the other facts, the reasons for missing metrics, and the weights' size."""
    trace.used.update(setup.used)
    for name, fact in setup.facts.items():
        if applicability.reads_back(trace.used.get("runtime"), name):
            trace.used[name] = fact
        else:
            trace.facts[name] = fact
    trace.reasons.update(setup.reasons)
    if setup.weight_bytes is not None:
        trace.readings["weight_memory"] = [setup.weight_bytes]


def add_memory_peaks(trace: Trace, reply: Finished, is_isolated: bool, is_shared: bool) -> None:
    """Add a worker's peaks of host and device memory, or why there are none.

    A worker that `is_shared` serves other cases too, so its peaks are left out.
    """
    if not is_isolated:
        trace.reasons["peak_memory"] = "a live object shares its process; use file.py:factory"
    elif not reply.peak:
        trace.reasons.setdefault("peak_memory", "it ends too soon to be watched")
    elif "peak_memory" not in trace.reasons and not is_shared:
        trace.read("peak_memory", reply.peak)
    for kind, metric in _METRIC_BY_DEVICE_PEAK.items():
        if kind in reply.device_peaks and not is_shared:
            trace.read(metric, reply.device_peaks[kind])
