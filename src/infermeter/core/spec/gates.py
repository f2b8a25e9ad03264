"""Gates: which metrics can have one, and the threshold that the rules give each."""

from __future__ import annotations

from infermeter.core.spec import registry
from infermeter.core.spec.metrics import MEAN, PERCENTILES
from infermeter.core.spec.settings import Rules

#: They are compared only where they are gated, as each fresh process gives just one reading.
START_UP = ("import", "load", "first_call")
_SPEEDS = (("s", "lower"), ("1/s", "higher"))
_SHORT_NAMES = {"mean": MEAN, "median": "latency", "p50": "latency", "memory": "peak_memory", "tpot": "decode_step"}


def gate_names() -> dict[str, str]:
    """What a user may write, to the metric that is meant."""
    compared = [name for name, kind in registry.metrics().items() if kind.compared and kind.better == "lower"]
    tails = {f"{of}.p{percent}".removeprefix("latency."): name for name, (of, percent) in PERCENTILES.items()}
    return {**{name: name for name in (*compared, *START_UP, *PERCENTILES)}, **tails, **_SHORT_NAMES}


def threshold_of(metric: str, rules: Rules) -> float | None:
    """The stricter, where two gates apply."""
    kind = registry.metric(metric)
    found = [share for name, share in rules.fail_if_worse if name == metric]
    if rules.fail_if_slower is not None and kind.compared and (kind.unit, kind.better) in _SPEEDS:
        found.append(rules.fail_if_slower)
    return min(found, default=None)


def feels_stalls(metric: str) -> bool:
    return metric == MEAN or metric in PERCENTILES


def gates_stalls(rules: Rules) -> bool:
    """Whether a few slow calls among many can trip a gate."""
    return rules.fail_if_slower is not None or any(feels_stalls(name) for name, _ in rules.fail_if_worse)
