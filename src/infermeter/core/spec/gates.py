"""Gates: which metrics can have one, and the threshold that the rules give each."""

from __future__ import annotations

from collections.abc import Container

from infermeter.core.spec import registry
from infermeter.core.spec.metrics import MEAN, PERCENTILES
from infermeter.core.spec.settings import Rules

#: These are compared only where they are gated, as each fresh process gives just one reading.
_START_UP_METRICS = ("import", "load", "first_call")
#: The units and directions of the metrics that `--fail-if-slower` covers.
_SPEED_KINDS = (("s", "lower"), ("1/s", "higher"))
_ALIASES = {"mean": MEAN, "median": "latency", "p50": "latency", "memory": "peak_memory", "tpot": "decode_step"}


def gate_names() -> dict[str, str]:
    """Return each name that `--fail-if-worse` accepts, with the metric that it stands for."""
    compared = [name for name, kind in registry.metrics().items() if kind.compared and kind.better == "lower"]
    names = {name: name for name in (*compared, *_START_UP_METRICS, *PERCENTILES)}
    for metric, (timing, percent) in PERCENTILES.items():
        names[f"{timing}.p{percent}".removeprefix("latency.")] = metric
    return {**names, **_ALIASES}


def gates_among(measured: Container[str], rules: Rules) -> dict[str, float]:
    """Return the thresholds of `--fail-if-worse` by metric, with the one that they imply for these measured metrics.

    A model on a GPU keeps its memory there, so a gate on the host's memory alone would pass any growth.
    """
    gates = dict(rules.fail_if_worse)
    if "peak_memory" in gates and "peak_device_memory" in measured:
        gates.setdefault("peak_device_memory", gates["peak_memory"])
    return gates


def threshold_of(metric: str, rules: Rules) -> float | None:
    """Return the share by which a metric may get worse, or None if it has no gate. Of two gates the stricter counts."""
    kind = registry.metric(metric)
    gates = gates_among([metric], rules)
    thresholds = [gates[metric]] if metric in gates else []
    if rules.fail_if_slower is not None and kind.compared and (kind.unit, kind.better) in _SPEED_KINDS:
        thresholds.append(rules.fail_if_slower)
    return min(thresholds, default=None)


def feels_stalls(metric: str) -> bool:
    """Return whether a few slow calls among many can move a metric, as they do the mean and the tails."""
    return metric == MEAN or metric in PERCENTILES


def gates_stalls(rules: Rules) -> bool:
    """Return whether a few slow calls among many can trip any gate of these rules."""
    return rules.fail_if_slower is not None or any(feels_stalls(name) for name, _ in rules.fail_if_worse)
