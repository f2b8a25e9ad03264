"""Load on a model or a server: its arrivals, the limits that it must keep to, and the lengths of its requests."""

from __future__ import annotations

import itertools
import math
import random
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

#: `--rate max` and `--concurrency max`.
MOST: Any = "max"
#: The phase of the waves by which that is searched. Only those of one request at a time are `timed`.
SEARCH = "search"
#: With the names that vLLM has for them.
LIMITED = {"tpot": "decode_step", "e2el": "latency", **{name: name for name in ("ttft", "decode_step", "latency")}}
# Two samples then lie beyond a percentile with 99% probability, as MLPerf asks.
_EXPECTED_BEYOND = 6.5
_FEWEST = 30


class Limit(NamedTuple):
    #: As in a case: `p95`, `ttft.p99`.
    name: str
    metric: str
    #: None for the mean.
    percent: float | None
    seconds: float

    @property
    def tail(self) -> float:
        """The share of requests that may take longer."""
        return 1 - (self.percent or 50) / 100

    @property
    def requests_needed(self) -> int:
        return max(_FEWEST, math.ceil(round(_EXPECTED_BEYOND / self.tail, 6)))


def limit_name(text: str) -> str | None:
    """The one spelling of a limit's name, if it is one."""
    found = re.fullmatch(r"(?:(\w+)\.)?(mean|median|p[1-9]\d(?:\.\d{1,2})?)", text.strip().lower().replace("-", "_"))
    if not found or (metric := LIMITED.get(found[1] or "latency")) is None:
        return None
    return f"{metric}.{found[2].replace('median', 'p50')}".removeprefix("latency.")


def limits_of(given: Mapping[str, float]) -> list[Limit]:
    limits = []
    for name, seconds in given.items():
        metric, _, statistic = name.partition(".") if name.partition(".")[0] in LIMITED else ("latency", "", name)
        limits.append(Limit(name, metric, None if statistic == "mean" else float(statistic[1:]), seconds))
    return limits


def searched(case: Mapping[str, Any]) -> str | None:
    """The option whose highest value is sought, if there is one."""
    return next((name for name in ("rate", "concurrency") if case.get(name) == MOST), None)


def arrivals(rate: float, seed: int, round: int, most: int, seconds: float | None) -> list[float]:
    """A Poisson process that begins with an arrival. All sides of a round get the same one, scaled to their rates."""
    chance = random.Random(f"{seed} {round}")
    due: Iterator[float] = itertools.accumulate((chance.expovariate(rate) for _ in range(most - 1)), initial=0.0)
    return list(itertools.takewhile(lambda at: not at or seconds is None or at <= seconds, due))


def length_range(length: int | str) -> tuple[int, int]:
    """Of `64`, or of `32-256`."""
    least, _, most = str(length).partition("-")
    return int(least), int(most or least)
