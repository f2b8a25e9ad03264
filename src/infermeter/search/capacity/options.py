"""The options that put a local model or a server under load."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from infermeter.core.spec.load import MOST, limits_of, searched
from infermeter.core.spec.options import (
    BUILT,
    option,
)

if TYPE_CHECKING:
    from infermeter.core.spec.case import Case

#: The fewest arrivals in which a queue can build up.
ARRIVALS_FOR_A_QUEUE = 32
_LOADED: dict[str, Any] = {"sources": (*BUILT, "url", "started")}


@dataclass(frozen=True)
class LoadOptions:
    rate: float | None = option(
        "rate", "Load: Poisson arrivals a second, or max for the most that keep to --limit.", "RATE",
        changes=("work",), **_LOADED,
    )  # fmt: skip
    concurrency: int | None = option(
        "streams", "Load: requests at once, or max. Default: a batch for each instance; on a server, 1.", "N",
        changes=("work",), **_LOADED,
    )  # fmt: skip
    limit: dict[str, float] = option(
        "statistics", "What the load must keep to, such as p95=50ms or ttft.p99=1s. Repeatable.",
        "[METRIC.]STATISTIC=TIME", **_LOADED,
    )  # fmt: skip


def wave_size(case: Case) -> int:
    """The fewest requests that put a server or the instances under the load that the case asks for."""
    streams = 1 if case.concurrency == MOST else case.concurrency or (case.instances or 1) * (case.batch or 1)
    return max(ARRIVALS_FOR_A_QUEUE if case.rate else 1, streams)


def load_objection(case: Case) -> str | None:
    if (name := searched(case.given())) and not case.limit:
        return f"--{name} max needs a limit to keep to. Add one, such as --limit p95=100ms."
    if case.rate and case.concurrency == MOST:
        return "--concurrency max searches a closed load, which has no --rate. Leave one of them out."
    is_one_answer = case.instances or case.api == "embeddings"
    for limit in (each for each in limits_of(case.limit) if each.metric != "latency" and is_one_answer):
        return (
            f"These answers come whole, and have no {limit.metric}. Write --limit {limit.name.partition('.')[2]}=TIME."
        )
    return None
